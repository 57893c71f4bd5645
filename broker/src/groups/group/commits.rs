//! Who may commit, fetch and delete a group's offsets, and when they go by themselves.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

use super::{Group, Members};
use crate::groups::record::Record;
use crate::groups::turn::{Need, Turn};
use crate::groups::{Answer, Claim, Commit, PartitionsByTopic, Reply};

type TopicTest<'a> = Box<dyn Fn(&StrBytes) -> bool + 'a>;

impl Group {
    pub(super) fn commit(&mut self, commit: Commit, turn: &mut Turn) -> Answer {
        let (exists, claim) = (self.exists(), &commit.claim);
        let producer = commit.transaction.as_ref().map(|(_, producer)| *producer);
        let is_anonymous = claim.epoch < 0 && claim.member.is_empty() && claim.instance.is_none();
        let checked = match &mut self.members {
            // Before KIP-447 a producer did not say whose offsets these are.
            _ if producer.is_some() && is_anonymous => Ok(()),
            _ if !exists && claim.epoch >= 0 => {
                Err(match commit.knows_epochs && producer.is_none() {
                    true => ResponseError::GroupIdNotFound,
                    false => ResponseError::IllegalGeneration,
                })
            }
            Members::Classic(group) => group.check_commit(claim, turn),
            Members::Consumer(group) => group.check_commit(&commit),
        };
        match (checked, producer) {
            (Err(ResponseError::RebalanceInProgress), Some(_)) => Ok(()),
            (Err(ResponseError::StaleMemberEpoch), Some(_)) => {
                Err(ResponseError::IllegalGeneration)
            }
            (checked, _) => checked,
        }?;
        let growth = (commit.offsets.iter()).map(|(topic, at, new)| {
            self.offsets
                .growth_bytes(topic, *at, new, producer.is_some())
        });
        // A transaction's offsets always need room, and the usual error would end its producer.
        let refusal = match producer {
            Some(_) => ResponseError::CoordinatorNotAvailable,
            None => ResponseError::InvalidCommitOffsetSize,
        };
        turn.check_room(growth.sum(), Need::of(exists), refusal)?;
        let records = commit.offsets.into_iter();
        let records =
            Vec::from_iter(records.map(|(topic, at, new)| Record::Offset(topic, at, Some(new))));
        if !turn.log_whole(&records) {
            return Err(turn.deny_as_too_large(ResponseError::InvalidCommitOffsetSize));
        }
        turn.writer.transaction = producer;
        for record in records {
            match (record, producer) {
                (Record::Offset(topic, at, Some(new)), Some(producer)) => {
                    self.offsets.stage(producer.id, &topic, at, new)
                }
                (record, _) => self.apply(record),
            }
        }
        Ok(Reply::Done)
    }

    pub(super) fn fetch(
        &self,
        claim: &Claim,
        wanted: Option<PartitionsByTopic>,
        is_stable: bool,
        turn: &Turn,
    ) -> Answer {
        if let Members::Consumer(group) = &self.members {
            group.check_fetch(claim)?;
        }
        Ok(Reply::Offsets(self.offsets.fetch(
            wanted,
            is_stable,
            turn.catalog(),
        )))
    }

    /// Says of a topic whether the group reads it. `None` if its protocol does not tell.
    fn readings<'a>(&'a self, turn: &'a Turn) -> Option<TopicTest<'a>> {
        Some(match &self.members {
            Members::Consumer(group) => Box::new(|topic| group.reads(topic, turn.catalog())),
            Members::Classic(group) => {
                let topics = group.topics()?;
                Box::new(move |topic| topics.contains(topic))
            }
        })
    }

    pub(super) fn delete_offsets(&mut self, doomed: &PartitionsByTopic, turn: &mut Turn) -> Answer {
        let reads = self.readings(turn).ok_or(ResponseError::NonEmptyGroup)?;
        let subscribed = BTreeSet::from_iter(doomed.keys().filter(|topic| reads(topic)).cloned());
        drop(reads);
        let records = self.offsets.tombstones(|topic, partition, _, _| {
            !subscribed.contains(topic)
                && doomed
                    .get(topic)
                    .is_some_and(|all| all.contains(&partition))
        });
        self.write(records, turn);
        Ok(Reply::Subscribed(subscribed))
    }

    /// Deletes the offsets of topics that are gone.
    pub fn prune(&mut self, turn: &mut Turn) {
        let records = self
            .offsets
            .tombstones(|_, _, it, _| turn.catalog().by_id(it.topic_id).is_none());
        self.write(records, turn);
    }

    /// Deletes the old offsets of topics that nobody reads, and then the group if nothing is left.
    pub fn expire(&mut self, turn: &mut Turn) {
        let Some(reads) = self.readings(turn) else {
            return;
        };
        let emptied_ms = match &self.members {
            Members::Classic(group) if group.is_empty() => group.since_ms,
            _ => None,
        };
        let (now_ms, retention_ms) = (turn.now.wall_ms, turn.settings().offsets_retention_ms);
        let records = self.offsets.tombstones(|topic, _, it, is_pending| {
            let last_used_ms = it.commit_ms.max(emptied_ms.unwrap_or(0));
            now_ms
                >= it
                    .expire_ms
                    .unwrap_or(last_used_ms.saturating_add(retention_ms))
                && !reads(topic)
                && !is_pending
        });
        drop(reads);
        self.write(records, turn);
        if self.offsets.count() == 0 && !self.has_members() {
            self.write(self.member_tombstones(), turn);
        }
    }
}
