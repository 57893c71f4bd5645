//! A group of the new protocol (KIP-848), which may also have members of the classic one.
//!
//! A change of members, subscriptions or topics raises the group's epoch, and each member gets a
//! target for it. A member reaches that epoch once it has given up what is no longer its own, and is
//! given a partition only when nobody holds it. All that must survive is changed by
//! [`Consumer::apply`] alone.

mod classic_members;
mod describe;
mod heartbeat;
mod migrate;
mod pattern;
mod plan;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use self::pattern::Pattern;
pub use self::pattern::compile as compile_pattern;
use super::catalog::Catalog;
use super::record::{Assignment, Current, Profile, Protocol, Record};
use super::turn::{Turn, after};
use super::{Claim, Commit, Denial};
use crate::config::GroupSettings;

const MEMBER_BYTES: usize = 2_048;
const NAME_BYTES: usize = 128;
/// A partition in a target, or with its holder.
const PARTITION_BYTES: usize = 72;

#[derive(Default)]
struct Member {
    profile: Profile,
    target: Assignment,
    current: Current,
    heard_ms: u64,
    /// When it is removed, unless it has done its part of a rebalance.
    deadline_ms: Option<u64>,
    /// A classic member that has been told its epoch, and has not asked for its assignment.
    owes_sync: bool,
    /// It has said that it owns what it is assigned. Until then each answer repeats that, since
    /// librdkafka does not ask again for one that timed out.
    has_confirmed: bool,
}

pub(super) struct Consumer {
    epoch: i32,
    topics_hash: i64,
    target_epoch: i32,
    members: BTreeMap<StrBytes, Member>,

    // The rest is derived.
    instances: BTreeMap<StrBytes, StrBytes>,
    /// How many members hold each partition. It is above one only while a log is replayed, or if
    /// classic members came with claims that overlap.
    holders: BTreeMap<(Uuid, i32), u32>,
    /// How many members name each topic.
    topics: BTreeMap<StrBytes, u32>,
    patterns: BTreeMap<StrBytes, Pattern>,
    classic_members: usize,
    /// The catalog's version for which `topics_hash` is known to hold.
    hashed_version: Option<u64>,
    member_bytes: usize,
}

impl Default for Consumer {
    /// Epoch zero is how a member asks to join, so none is ever given it.
    fn default() -> Self {
        Self {
            epoch: 1,
            topics_hash: 0,
            target_epoch: 1,
            members: BTreeMap::new(),
            instances: BTreeMap::new(),
            holders: BTreeMap::new(),
            topics: BTreeMap::new(),
            patterns: BTreeMap::new(),
            classic_members: 0,
            hashed_version: None,
            member_bytes: 0,
        }
    }
}

impl Profile {
    fn memory_bytes(&self) -> usize {
        let texts = [&self.instance, &self.rack, &self.pattern]
            .into_iter()
            .flatten();
        let texts = texts.chain(&self.topics).chain([&self.client.id]);
        let protocols = self.classic.iter().flat_map(|it| &it.protocols);
        texts.map(|text| NAME_BYTES + text.len()).sum::<usize>()
            + protocols.map(Protocol::memory_bytes).sum::<usize>()
    }
}

impl Current {
    fn held(&self) -> impl Iterator<Item = &(Uuid, i32)> {
        self.assigned.keys().chain(self.revoking.keys())
    }
}

impl Member {
    fn memory_bytes(&self, id: &str) -> usize {
        // What it has yet to be given is paid for with its target.
        let partitions = self.target.len()
            + self
                .target
                .len()
                .max(self.current.assigned.len() + self.current.revoking.len());
        MEMBER_BYTES + id.len() + self.profile.memory_bytes() + PARTITION_BYTES * partitions
    }

    fn session_ms(&self, settings: &GroupSettings) -> i32 {
        (self.profile.classic.as_ref()).map_or(settings.consumer_session_ms, |it| it.session_ms)
    }

    fn hear(&mut self, turn: &mut Turn) {
        self.heard_ms = turn.now.steady_ms;
        turn.wake_in(self.session_ms(&turn.settings()));
    }

    fn expires_ms(&self, settings: &GroupSettings) -> u64 {
        after(self.heard_ms, self.session_ms(settings)).min(self.deadline_ms.unwrap_or(u64::MAX))
    }

    /// Refuses a classic member's request from another generation.
    fn check_generation(&self, claim: &Claim) -> Result<(), ResponseError> {
        (claim.epoch == self.current.epoch)
            .then_some(())
            .ok_or(ResponseError::IllegalGeneration)
    }
}

/// Counts a key down, and removes it at zero.
fn release<K: Ord, V>(counts: &mut BTreeMap<K, V>, key: K, count: impl Fn(&mut V) -> &mut u32) {
    if let Entry::Occupied(mut entry) = counts.entry(key) {
        *count(entry.get_mut()) -= 1;
        if *count(entry.get_mut()) == 0 {
            entry.remove();
        }
    }
}

impl Consumer {
    fn write(&mut self, record: Record, turn: &mut Turn) {
        turn.log(&record);
        self.apply(record);
    }

    pub fn apply(&mut self, record: Record) {
        match record {
            Record::Epoch(Some(new)) => (self.epoch, self.topics_hash) = new,
            Record::TargetEpoch(Some(epoch)) => self.target_epoch = epoch,
            Record::Profile(id, Some(profile)) => self.edit(id, |group, id, member| {
                group.count_profile(&profile, id, &std::mem::take(&mut member.profile));
                member.profile = profile;
            }),
            Record::Target(id, Some(target)) => self.edit(id, |_, _, it| it.target = target),
            Record::Current(id, Some(current)) => self.edit(id, |group, _, member| {
                group.count_holdings(&current, &member.current);
                member.current = current;
            }),
            // A member's three tombstones are written together.
            Record::Profile(id, None) | Record::Target(id, None) | Record::Current(id, None) => {
                self.forget(&id);
            }
            _ => {}
        }
    }

    fn edit(&mut self, id: StrBytes, change: impl FnOnce(&mut Self, &StrBytes, &mut Member)) {
        let known = self.members.remove_entry(&id);
        self.member_bytes -= known.as_ref().map_or(0, |(id, it)| it.memory_bytes(id));
        let (id, mut member) = known.unwrap_or((id, Member::default()));
        change(self, &id, &mut member);
        self.member_bytes += member.memory_bytes(&id);
        self.members.insert(id, member);
    }

    fn forget(&mut self, id: &StrBytes) {
        if let Some(member) = self.members.remove(id) {
            self.member_bytes -= member.memory_bytes(id);
            self.count_profile(&Profile::default(), id, &member.profile);
            self.count_holdings(&Current::default(), &member.current);
        }
    }

    /// The new is counted first, so that a pattern which stays keeps its matches.
    fn count_profile(&mut self, new: &Profile, id: &StrBytes, old: &Profile) {
        (new.topics.iter()).for_each(|it| *self.topics.entry(it.clone()).or_default() += 1);
        (old.topics.iter()).for_each(|it| release(&mut self.topics, it.clone(), |count| count));
        if let Some(pattern) = &new.pattern {
            self.patterns.entry(pattern.clone()).or_default().users += 1;
        }
        if let Some(pattern) = &old.pattern {
            release(&mut self.patterns, pattern.clone(), |it| &mut it.users);
        }
        if let Some(instance) = old
            .instance
            .as_ref()
            .filter(|it| self.instances.get(*it) == Some(id))
        {
            self.instances.remove(instance);
        }
        (self.instances).extend(new.instance.clone().map(|it| (it, id.clone())));
        self.classic_members += usize::from(new.classic.is_some());
        self.classic_members -= usize::from(old.classic.is_some());
        self.hashed_version = None;
    }

    fn count_holdings(&mut self, new: &Current, old: &Current) {
        new.held()
            .for_each(|it| *self.holders.entry(*it).or_default() += 1);
        old.held()
            .for_each(|it| release(&mut self.holders, *it, |count| count));
    }

    fn member_tombstones(id: &StrBytes) -> [Record; 3] {
        [
            Record::Current(id.clone(), None),
            Record::Target(id.clone(), None),
            Record::Profile(id.clone(), None),
        ]
    }

    /// For every key of the group.
    pub fn tombstones(&self) -> impl Iterator<Item = Record> {
        let members = self.members.keys().flat_map(Self::member_tombstones);
        members.chain([Record::TargetEpoch(None), Record::Epoch(None)])
    }

    /// Has new targets worked out. It is written before its cause, so that no prefix of the log has
    /// the one without the other.
    fn raise_epoch(&mut self, turn: &mut Turn) {
        self.write(
            Record::Epoch(Some((self.epoch + 1, self.topics_hash))),
            turn,
        );
    }

    fn remove(&mut self, ids: &[StrBytes], turn: &mut Turn) {
        if !ids.is_empty() {
            self.raise_epoch(turn);
        }
        for record in ids.iter().flat_map(Self::member_tombstones) {
            self.write(record, turn);
        }
    }

    fn check_member(&self, claim: &Claim) -> Result<&Member, Denial> {
        let unknown = |what| Denial::new(ResponseError::UnknownMemberId, what);
        match claim.instance.as_ref().map(|it| self.instances.get(it)) {
            Some(None) => Err(unknown("The group has no member with this instance id.")),
            Some(Some(holder)) if *holder != claim.member => Err(Denial::new(
                ResponseError::FencedInstanceId,
                "Another member has joined with this instance id.",
            )),
            _ => (self.members.get(&claim.member)).ok_or(unknown("The group has no such member.")),
        }
    }

    /// A member may commit from an earlier epoch for partitions that it has held since then.
    pub fn check_commit(&self, commit: &Commit) -> Result<(), ResponseError> {
        let claim = &commit.claim;
        if claim.epoch < 0 && self.is_empty() {
            return Ok(());
        }
        let member = self
            .members
            .get(&claim.member)
            .ok_or(ResponseError::UnknownMemberId)?;
        let Current {
            epoch,
            assigned,
            revoking,
            ..
        } = &member.current;
        let has_held_all = || {
            commit.offsets.iter().all(|(_, partition, it)| {
                let key = (it.topic_id, *partition);
                (assigned.get(&key).or(revoking.get(&key)))
                    .is_some_and(|since| *since <= claim.epoch)
            })
        };
        match &member.profile.classic {
            None if !commit.knows_epochs => Err(ResponseError::UnsupportedVersion),
            _ if claim.epoch == *epoch || (claim.epoch < *epoch && has_held_all()) => Ok(()),
            None => Err(ResponseError::StaleMemberEpoch),
            Some(_) => Err(ResponseError::IllegalGeneration),
        }
    }

    pub fn check_fetch(&self, claim: &Claim) -> Result<(), ResponseError> {
        if claim.member.is_empty() && claim.epoch < 0 {
            return Ok(());
        }
        let member = self
            .members
            .get(&claim.member)
            .ok_or(ResponseError::UnknownMemberId)?;
        member
            .check_generation(claim)
            .map_err(|error| match member.profile.classic {
                Some(_) => error,
                None => ResponseError::StaleMemberEpoch,
            })
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn size(&self) -> usize {
        self.members.len()
    }

    /// Whether a member reads the topic, or may once its pattern has been tried on it.
    pub fn reads(&self, name: &StrBytes, catalog: &Catalog) -> bool {
        let id = catalog.by_name(name).map(|topic| topic.id);
        self.topics.contains_key(name)
            || (self.patterns.values()).any(|it| id.is_some_and(|id| it.may_match(id, catalog)))
    }

    pub fn memory_bytes(&self) -> usize {
        let matches: usize = self.patterns.values().map(|it| it.matches.len()).sum();
        self.member_bytes + PARTITION_BYTES * matches
    }

    /// Holds against nobody a time in which the coordinator could not be reached.
    pub fn renew(&mut self, now_ms: u64) {
        for member in self.members.values_mut() {
            let is_awaited = member.deadline_ms.is_some() || !member.current.revoking.is_empty();
            member.heard_ms = now_ms;
            member.deadline_ms = is_awaited.then(|| after(now_ms, member.profile.rebalance_ms));
        }
    }

    /// Removes the members whose time is up, and asks to be woken for the next.
    pub fn tick(&mut self, turn: &mut Turn) {
        let (settings, mut expired) = (turn.settings(), Vec::new());
        for (id, member) in &self.members {
            match member.expires_ms(&settings) {
                due_ms if due_ms <= turn.now.steady_ms => expired.push(id.clone()),
                due_ms => turn.wake_at(due_ms),
            }
        }
        self.remove(&expired, turn);
        self.resolve_patterns(turn);
    }
}
