//! ConsumerGroupHeartbeat, by which a member joins, stays, learns its partitions and leaves.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ConsumerGroupHeartbeatResponse;
use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::protocol::StrBytes;

use super::pattern::Viewer;
use super::{Consumer, MEMBER_BYTES, Member, pattern};
use crate::groups::record::{Current, Holdings, Profile, Progress, Record, by_topic};
use crate::groups::turn::{Need, Turn};
use crate::groups::{AWAY, Answer, ConsumerHeartbeat, Denial, LEAVING, Reply, keep};

/// A member that waits for others is asked back this soon, so that a partition changes hands in one
/// heartbeat interval and not in two.
const HURRIED_INTERVAL_MS: i32 = 100;

impl ConsumerHeartbeat {
    /// The profile with what this changes, if it changes anything.
    fn amend(&self, old: &Profile) -> Option<Profile> {
        fn differs<T: PartialEq>(new: Option<&T>, old: Option<&T>) -> bool {
            new.is_some() && new != old
        }
        let pattern = self
            .pattern
            .as_ref()
            .map(|it| Some(it).filter(|it| !it.is_empty()));
        let has_news = self.claim.epoch == 0
            || differs(self.rack.as_ref(), old.rack.as_ref())
            || differs(self.rebalance_ms.as_ref(), Some(&old.rebalance_ms))
            || differs(self.topics.as_ref(), Some(&old.topics))
            || differs(pattern.as_ref(), Some(&old.pattern.as_ref()))
            || differs(self.assignor.as_ref(), old.assignor.as_ref());
        has_news.then(|| Profile {
            instance: (self.claim.instance.as_ref().or(old.instance.as_ref())).map(keep),
            rack: self.rack.as_ref().or(old.rack.as_ref()).map(keep),
            client: self.client.clone(),
            topics: self
                .topics
                .as_ref()
                .unwrap_or(&old.topics)
                .iter()
                .map(keep)
                .collect(),
            pattern: pattern.unwrap_or(old.pattern.as_ref()).map(keep),
            rebalance_ms: self.rebalance_ms.unwrap_or(old.rebalance_ms),
            assignor: self.assignor.or(old.assignor),
            classic: None,
        })
    }

    /// Whether the member sends all that it knows, as it does when it may have missed an answer.
    fn is_full(&self) -> bool {
        self.rebalance_ms.is_some()
            && self.owned.is_some()
            && (self.topics.is_some() || self.pattern.is_some())
    }

    /// Refuses a first member that would be refused once its group had been made for it.
    pub(in crate::groups) fn check_first(
        &self,
        group_bytes: usize,
        turn: &mut Turn,
    ) -> Result<(), Denial> {
        let profile = self.amend(&Profile::default()).expect("a join is news");
        let bytes = group_bytes + MEMBER_BYTES + profile.memory_bytes();
        turn.check_room(bytes, Need::Newcomer, ResponseError::GroupMaxSizeReached)?;
        let records = [
            Record::Epoch(Some((0, 0))),
            Record::Profile(self.claim.member.clone(), Some(profile)),
        ];
        (turn.fits(&records).then_some(()))
            .ok_or_else(|| turn.deny_as_too_large(ResponseError::InvalidRequest))
    }

    pub(in crate::groups) fn check_pattern(&self) -> Result<(), Denial> {
        let Some(Err(why)) = self.pattern.as_deref().map(pattern::compile) else {
            return Ok(());
        };
        let message =
            format!("The subscription is not a regular expression that can be used: {why}.");
        Err(Denial::new(
            ResponseError::InvalidRegularExpression,
            message,
        ))
    }
}

impl Consumer {
    /// The pattern of a member that joins has been checked.
    pub fn heartbeat(&mut self, beat: &ConsumerHeartbeat, turn: &mut Turn) -> Answer {
        let is_new = |text: &StrBytes| !text.is_empty() && !self.patterns.contains_key(text);
        let has_names = beat.topics.as_ref().is_some_and(|names| !names.is_empty());
        let names_go_first = has_names && beat.pattern.as_ref().is_some_and(is_new);
        let id = match beat.claim.epoch {
            LEAVING | AWAY => return self.leave(beat, turn),
            0 => self.join(beat, turn)?,
            _ => self.stay(beat, turn)?,
        };
        self.note_viewer(&id, beat);
        // As in Kafka, named topics are assigned before those of a new pattern beside them.
        if names_go_first {
            self.set_targets(turn);
            self.hashed_version = None;
        }
        let is_resolving = names_go_first || self.plan(turn);
        let has_changed = self.reconcile(&id, beat.owned.as_ref(), turn);
        let member = self.members.get_mut(&id).expect("has joined");
        member.hear(turn);
        let mut interval_ms = turn.settings().consumer_interval_ms;
        if is_resolving || member.current.progress == Progress::Waiting {
            interval_ms = interval_ms.min(HURRIED_INTERVAL_MS);
        }
        let assigned = &member.current.assigned;
        member.has_confirmed = match &beat.owned {
            Some(owned) => owned.iter().eq(assigned.keys()),
            None => member.has_confirmed && !has_changed,
        };
        let is_due = has_changed || beat.is_full() || !member.has_confirmed;
        let assignment = is_due.then(|| on_wire(assigned));
        let response = ConsumerGroupHeartbeatResponse::default()
            .with_member_id(Some(id))
            .with_member_epoch(member.current.epoch)
            .with_heartbeat_interval_ms(interval_ms)
            .with_assignment(assignment);
        Ok(Reply::Beat(response.into()))
    }

    fn note_viewer(&mut self, id: &StrBytes, beat: &ConsumerHeartbeat) {
        let text = self.members[id].profile.pattern.as_ref();
        if let Some(pattern) = text.and_then(|text| self.patterns.get_mut(text))
            && (beat.pattern.is_some() || pattern.viewer == Viewer::Unknown)
        {
            let viewer = (beat.caller.clone()).map_or(Viewer::Unrestricted, Viewer::Restricted);
            if pattern.viewer != viewer {
                (pattern.viewer, self.hashed_version) = (viewer, None);
            }
        }
    }

    fn join(&mut self, beat: &ConsumerHeartbeat, turn: &mut Turn) -> Result<StrBytes, Denial> {
        let id = match beat.claim.member.is_empty() {
            true => turn.new_member_id(&beat.client.id),
            false => keep(&beat.claim.member),
        };
        let holder = beat
            .claim
            .instance
            .as_ref()
            .and_then(|it| self.instances.get(it));
        let predecessor = holder.filter(|holder| **holder != id).cloned();
        let is_there = |it: &Member| it.current.epoch != AWAY && it.profile.classic.is_none();
        if predecessor
            .as_ref()
            .is_some_and(|it| is_there(&self.members[it]))
        {
            return Err(Denial::new(
                ResponseError::UnreleasedInstanceId,
                "Another member has this instance id, and has not left.",
            ));
        }
        let profile = beat.amend(&Profile::default()).expect("a join is news");
        self.admit(&id, predecessor, profile, turn)?;
        Ok(id)
    }

    fn stay(&mut self, beat: &ConsumerHeartbeat, turn: &mut Turn) -> Result<StrBytes, Denial> {
        let Member {
            profile, current, ..
        } = self.check_member(&beat.claim)?;
        // The answer that gave it its present epoch may have been lost.
        let has_missed_one = beat.claim.epoch == current.previous_epoch
            && current.epoch != AWAY
            && (beat.owned.as_ref()).is_some_and(|owned| {
                (owned.iter()).all(|it| {
                    current.assigned.contains_key(it) || current.revoking.contains_key(it)
                })
            });
        if profile.classic.is_some() || !(beat.claim.epoch == current.epoch || has_missed_one) {
            let message = format!(
                "The member's epoch is {}, not {}. It must give up its partitions and join again.",
                current.epoch, beat.claim.epoch
            );
            return Err(Denial::new(ResponseError::FencedMemberEpoch, message));
        }
        let (id, _) = self
            .members
            .get_key_value(&beat.claim.member)
            .expect("just checked");
        let id = id.clone();
        if let Some(new) = beat.amend(profile) {
            if new.pattern != profile.pattern {
                beat.check_pattern()?;
            }
            self.admit(&id, None, new, turn)?;
        }
        Ok(id)
    }

    /// Gives a member a profile. A static member takes over from its `predecessor`.
    pub(super) fn admit(
        &mut self,
        id: &StrBytes,
        predecessor: Option<StrBytes>,
        profile: Profile,
        turn: &mut Turn,
    ) -> Result<(), Denial> {
        let old = self.members.get(predecessor.as_ref().unwrap_or(id));
        if predecessor.is_some() && self.members.contains_key(id) {
            let message = "The member id belongs to a member with another instance id.";
            return Err(Denial::new(ResponseError::InvalidRequest, message));
        }
        let most = turn.settings().max_consumer_members;
        if old.is_none() && self.members.len() >= most {
            let message =
                format!("The group has {most} members, which is group.consumer.max.size.");
            return Err(Denial::new(ResponseError::GroupMaxSizeReached, message));
        }
        let growth = match old {
            Some(old) => profile
                .memory_bytes()
                .saturating_sub(old.profile.memory_bytes()),
            None => profile.memory_bytes() + MEMBER_BYTES,
        };
        turn.check_room(
            growth,
            Need::of(old.is_some()),
            ResponseError::GroupMaxSizeReached,
        )?;

        let mut records = Vec::new();
        let wishes = |it: &Profile| (it.topics.clone(), it.pattern.clone(), it.assignor);
        if old.is_none_or(|old| wishes(&old.profile) != wishes(&profile)) {
            records.push(Record::Epoch(Some((self.epoch + 1, self.topics_hash))));
        }
        if let (Some(old), Some(old_id)) = (old, &predecessor) {
            // The last holder has stopped reading, and the new one has yet to be told anything.
            let assigned = old.current.assigned.keys().map(|it| (*it, 0)).collect();
            let current = Current {
                assigned,
                ..Current::default()
            };
            records.extend(Self::member_tombstones(old_id));
            records.push(Record::Target(id.clone(), Some(old.target.clone())));
            records.push(Record::Current(id.clone(), Some(current)));
        }
        if predecessor.is_some() || old.is_none_or(|old| old.profile != profile) {
            records.push(Record::Profile(id.clone(), Some(profile)));
        }
        if !turn.log_whole(&records) {
            return Err(turn.deny_as_too_large(ResponseError::InvalidRequest));
        }
        records.into_iter().for_each(|record| self.apply(record));
        Ok(())
    }

    fn leave(&mut self, beat: &ConsumerHeartbeat, turn: &mut Turn) -> Answer {
        let (member, id) = (self.check_member(&beat.claim)?, keep(&beat.claim.member));
        if beat.claim.epoch == AWAY {
            let current = Current {
                epoch: AWAY,
                progress: Progress::Stable,
                revoking: Holdings::new(),
                ..member.current.clone()
            };
            self.write(Record::Current(id.clone(), Some(current)), turn);
            self.members.get_mut(&id).expect("just written").deadline_ms = None;
        } else {
            self.remove(std::slice::from_ref(&id), turn);
        }
        let response = ConsumerGroupHeartbeatResponse::default()
            .with_member_id(Some(id))
            .with_member_epoch(beat.claim.epoch);
        Ok(Reply::Beat(response.into()))
    }
}

fn on_wire(assigned: &Holdings) -> Assignment {
    let topics = by_topic(assigned.keys().copied()).into_iter();
    let topics = topics.map(|(id, all)| {
        TopicPartitions::default()
            .with_topic_id(id)
            .with_partitions(all)
    });
    Assignment::default().with_topic_partitions(topics.collect())
}
