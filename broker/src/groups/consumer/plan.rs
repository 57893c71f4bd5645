//! From subscriptions to targets, and from each member's target to what it is told.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use twox_hash::XxHash64;
use uuid::Uuid;

use super::{Consumer, Member, PARTITION_BYTES};
use crate::groups::Assignor;
use crate::groups::assign::Subscriber;
use crate::groups::catalog::Catalog;
use crate::groups::record::{Assignment, Current, Holdings, Profile, Progress, Record};
use crate::groups::turn::{Need, Turn};

impl Consumer {
    /// Tries patterns on new topics. If some are left, it says so and has the group woken.
    pub(super) fn resolve_patterns(&mut self, turn: &mut Turn) -> bool {
        let around = &mut *turn.around;
        let is_resolving = !(self.patterns.iter_mut())
            .all(|(text, pattern)| pattern.resolve(text, &around.own.catalog, &mut around.effort));
        if is_resolving {
            turn.wake_in(1);
        }
        is_resolving
    }

    /// Brings the targets up to date as far as there is memory. Says whether that must wait a moment
    /// for patterns.
    pub(super) fn plan(&mut self, turn: &mut Turn) -> bool {
        let is_resolving = self.resolve_patterns(turn);
        if !is_resolving {
            self.set_targets(turn);
        }
        is_resolving
    }

    /// The same with what the patterns have matched so far.
    pub(super) fn set_targets(&mut self, turn: &mut Turn) {
        let version = turn.catalog().version;
        if self.hashed_version.replace(version) != Some(version) {
            let hash = hash_of(&self.subscribed(turn.catalog()));
            if hash != self.topics_hash {
                let epoch = self.epoch.max(self.target_epoch + 1);
                self.write(Record::Epoch(Some((epoch, hash))), turn);
            }
        }
        if self.epoch > self.target_epoch && self.has_room_for_targets(turn) {
            for record in self.new_targets(turn.catalog()) {
                self.write(record, turn);
            }
            self.write(Record::TargetEpoch(Some(self.epoch)), turn);
        }
    }

    fn has_room_for_targets(&self, turn: &mut Turn) -> bool {
        let wanted: usize = self
            .subscribed(turn.catalog())
            .iter()
            .map(|(_, size)| size)
            .sum();
        let given: usize = self.members.values().map(|it| it.target.len()).sum();
        let bytes = 2 * PARTITION_BYTES * wanted.saturating_sub(given);
        (turn.check_room(bytes, Need::Incumbent, ResponseError::GroupMaxSizeReached)).is_ok()
    }

    /// The topics that exist and are subscribed to, ascending by id, each with its size.
    fn subscribed(&self, catalog: &Catalog) -> Vec<(Uuid, usize)> {
        let named = self.topics.keys().filter_map(|name| catalog.by_name(name));
        let matched = self.patterns.values().flat_map(|it| it.topics(catalog));
        let topics = named.chain(matched);
        Vec::from_iter(BTreeSet::from_iter(
            topics.map(|it| (it.id, it.partitions.len())),
        ))
    }

    /// The one that most members ask for.
    pub(super) fn assignor(&self) -> Assignor {
        let votes = |assignor| {
            (self.members.values())
                .filter(|it| it.profile.assignor == Some(assignor))
                .count()
        };
        match votes(Assignor::Range) > votes(Assignor::Uniform) {
            true => Assignor::Range,
            false => Assignor::Uniform,
        }
    }

    /// A record for each target that changes.
    fn new_targets(&self, catalog: &Catalog) -> Vec<Record> {
        let topics = self.subscribed(catalog);
        let places_of = |profile: &Profile| {
            let named = profile
                .topics
                .iter()
                .filter_map(|name| Some(catalog.by_name(name)?.id));
            let matched = profile
                .pattern
                .iter()
                .flat_map(|it| self.patterns[it].topics(catalog));
            let place = |id| topics.binary_search_by_key(&id, |(id, _)| *id).ok();
            Rc::from_iter(BTreeSet::from_iter(
                named.chain(matched.map(|topic| topic.id)).filter_map(place),
            ))
        };
        // Most members have the same subscription.
        let mut known = BTreeMap::new();
        let subscribers = self.members.iter().map(
            |(
                id,
                Member {
                    profile, target, ..
                },
            )| {
                let places = known.entry((&profile.topics, &profile.pattern));
                Subscriber {
                    name: profile.instance.as_ref().unwrap_or(id),
                    topics: Rc::clone(places.or_insert_with(|| places_of(profile))),
                    previous: target,
                }
            },
        );
        let targets = self
            .assignor()
            .assign(&topics, &Vec::from_iter(subscribers));
        let changed = (self.members.iter().zip(targets)).filter(|((_, it), new)| it.target != *new);
        changed
            .map(|((id, _), new)| Record::Target(id.clone(), Some(new)))
            .collect()
    }

    /// Moves a member as far towards its target as it can go now, and says whether its assignment
    /// changed. `owned` is what it says that it reads, if it says.
    pub(super) fn reconcile(
        &mut self,
        id: &StrBytes,
        owned: Option<&Assignment>,
        turn: &mut Turn,
    ) -> bool {
        let member = &self.members[id];
        let Some(next) = self
            .next_step(member, owned)
            .filter(|next| *next != member.current)
        else {
            return false;
        };
        let has_changed = !next.assigned.keys().eq(member.current.assigned.keys());
        let deadline_ms =
            (!next.revoking.is_empty()).then(|| turn.wake_in(member.profile.rebalance_ms));
        let (id, _) = self.members.get_key_value(id).expect("a member");
        let id = id.clone();
        self.members.get_mut(&id).expect("a member").deadline_ms = deadline_ms;
        self.write(Record::Current(id, Some(next)), turn);
        has_changed
    }

    fn next_step(&self, member: &Member, owned: Option<&Assignment>) -> Option<Current> {
        let Member {
            current, target, ..
        } = member;
        let may_read = |held: &Holdings| {
            held.keys()
                .any(|it| owned.is_none_or(|all| all.contains(it)))
        };
        let is_settled = current.progress == Progress::Stable && current.epoch == self.target_epoch;
        if is_settled || may_read(&current.revoking) {
            return None;
        }
        let (mut assigned, revoking): (Holdings, Holdings) = current
            .assigned
            .iter()
            .partition(|(it, _)| target.contains(it));
        if may_read(&revoking) {
            let progress = Progress::Revoking;
            // A member that has come back is told its epoch with the rest.
            let epoch = current.epoch.max(1);
            return Some(Current {
                epoch,
                previous_epoch: current.previous_epoch,
                progress,
                assigned,
                revoking,
            });
        }
        for &partition in target.iter().filter(|it| self.is_free_for(member, it)) {
            assigned.entry(partition).or_insert(self.target_epoch);
        }
        Some(Current {
            epoch: self.target_epoch,
            previous_epoch: match current.epoch == self.target_epoch {
                true => current.previous_epoch,
                false => current.epoch,
            },
            progress: if assigned.len() < target.len() {
                Progress::Waiting
            } else {
                Progress::Stable
            },
            assigned,
            revoking: Holdings::new(),
        })
    }

    /// Whether nobody holds a partition, unless it is the member and it has given it up.
    pub(super) fn is_free_for(&self, member: &Member, partition: &(Uuid, i32)) -> bool {
        let own = u32::from(member.current.revoking.contains_key(partition));
        self.holders
            .get(partition)
            .is_none_or(|count| *count == own)
    }
}

/// It is stored, so it must stay the same from release to release.
fn hash_of(topics: &[(Uuid, usize)]) -> i64 {
    let hash = topics.iter().fold(0, |hash, (id, size)| {
        XxHash64::oneshot(hash ^ *size as u64, id.as_bytes())
    });
    hash.cast_signed()
}
