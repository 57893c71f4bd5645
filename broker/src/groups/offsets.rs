//! The offsets that one group has committed, and those that wait for a transaction to end.
//!
//! Of two offsets for a partition, the one whose record is later counts, whenever its transaction ends.
//! Compaction decides in the same way.

use std::collections::BTreeMap;

use dhara_storage::LogKey;
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

use super::catalog::Catalog;
use super::record::{Committed, Record};
use super::{PartitionsByTopic, TopicOffsets, keep};

/// A topic's map takes this much for its first entry.
const TOPIC_BYTES: usize = 1_280;
const OFFSET_BYTES: usize = 192;

#[derive(Default)]
pub(super) struct Offsets {
    topics: BTreeMap<StrBytes, BTreeMap<i32, Committed>>,
    /// Each with its producer's id, in the order of their records. All are later than the one above.
    pending: BTreeMap<(StrBytes, i32), Vec<(i64, Committed)>>,
    /// These two count the pending ones too.
    count: usize,
    bytes: usize,
}

/// The name counts for each, as it is in each one's tombstone.
fn bytes_of(topic: &str, committed: &Committed) -> usize {
    OFFSET_BYTES + topic.len() + committed.metadata.len()
}

impl Offsets {
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn memory_bytes(&self) -> usize {
        self.bytes + self.topics.len() * TOPIC_BYTES
    }

    pub fn committed(&self) -> impl Iterator<Item = (LogKey, i64)> {
        let all = self.topics.values().flatten();
        all.map(|(&partition, committed)| {
            let topic = committed.topic_id;
            (LogKey { topic, partition }, committed.offset)
        })
    }

    fn get(&self, topic: &StrBytes, partition: i32) -> Option<&Committed> {
        self.topics.get(topic)?.get(&partition)
    }

    /// About what storing this would add. It is zero for one that replaces another of its size.
    pub fn growth_bytes(
        &self,
        topic: &StrBytes,
        partition: i32,
        new: &Committed,
        is_pending: bool,
    ) -> usize {
        if is_pending {
            return 2 * bytes_of(topic, new);
        }
        let old = self
            .get(topic, partition)
            .map_or(0, |old| bytes_of(topic, old));
        bytes_of(topic, new).saturating_sub(old)
    }

    fn pending(&self, topic: &StrBytes, partition: i32) -> &[(i64, Committed)] {
        let found =
            (!self.pending.is_empty()).then(|| self.pending.get(&(topic.clone(), partition)));
        found.flatten().map_or(&[], Vec::as_slice)
    }

    /// Changes the pending offsets of one partition.
    fn edit_pending<T>(
        &mut self,
        key: (StrBytes, i32),
        change: impl FnOnce(&mut Vec<(i64, Committed)>) -> T,
    ) -> T {
        let (key, mut all) = self
            .pending
            .remove_entry(&key)
            .unwrap_or_else(|| ((keep(&key.0), key.1), Vec::new()));
        let bytes = |all: &[(i64, Committed)]| {
            all.iter()
                .map(|it| 2 * bytes_of(&key.0, &it.1))
                .sum::<usize>()
        };
        (self.count, self.bytes) = (self.count - all.len(), self.bytes - bytes(&all));
        let outcome = change(&mut all);
        (self.count, self.bytes) = (self.count + all.len(), self.bytes + bytes(&all));
        if !all.is_empty() {
            all.shrink_to_fit();
            self.pending.insert(key, all);
        }
        outcome
    }

    /// Takes in an offset that is part of a producer's transaction.
    pub fn stage(
        &mut self,
        producer_id: i64,
        topic: &StrBytes,
        partition: i32,
        mut new: Committed,
    ) {
        new.metadata = keep(&new.metadata);
        self.edit_pending((topic.clone(), partition), |all| {
            all.retain(|it| it.0 != producer_id);
            all.push((producer_id, new));
        });
    }

    pub fn end_transaction(&mut self, producer_id: i64, commits: bool) {
        let place = |(key, all): (&(StrBytes, i32), &Vec<(i64, _)>)| {
            Some((key.clone(), all.iter().position(|it| it.0 == producer_id)?))
        };
        for (key, at) in Vec::from_iter(self.pending.iter().filter_map(place)) {
            let first = if commits { 0 } else { at };
            let ended = self.edit_pending(key.clone(), |all| all.drain(first..=at).next_back());
            if let Some((_, committed)) = ended.filter(|_| commits) {
                self.store(&key.0, key.1, Some(committed));
            }
        }
    }

    /// Takes in an offset or a tombstone that is part of no transaction.
    pub fn apply(&mut self, topic: &StrBytes, partition: i32, new: Option<Committed>) {
        if !self.pending(topic, partition).is_empty() {
            self.edit_pending((topic.clone(), partition), Vec::clear);
        }
        self.store(topic, partition, new);
    }

    fn store(&mut self, topic: &StrBytes, partition: i32, new: Option<Committed>) {
        let partitions = match self.topics.get_mut(topic) {
            Some(partitions) => partitions,
            None => self.topics.entry(keep(topic)).or_default(),
        };
        let old = match new {
            Some(mut new) => {
                new.metadata = keep(&new.metadata);
                (self.count, self.bytes) = (self.count + 1, self.bytes + bytes_of(topic, &new));
                partitions.insert(partition, new)
            }
            None => partitions.remove(&partition),
        };
        if partitions.is_empty() {
            self.topics.remove(topic);
        }
        if let Some(old) = old {
            (self.count, self.bytes) = (self.count - 1, self.bytes - bytes_of(topic, &old));
        }
    }

    /// An offset of a deleted topic is never given for a new one of the same name.
    pub fn fetch(
        &self,
        wanted: Option<PartitionsByTopic>,
        is_stable: bool,
        catalog: &Catalog,
    ) -> Vec<TopicOffsets> {
        let is_live = |committed: &&Committed| catalog.by_id(committed.topic_id).is_some();
        let find = |topic: &StrBytes, partition| match is_stable
            && !self.pending(topic, partition).is_empty()
        {
            true => (partition, Err(ResponseError::UnstableOffsetCommit)),
            false => (
                partition,
                Ok(self.get(topic, partition).filter(is_live).cloned()),
            ),
        };
        let Some(wanted) = wanted else {
            let topics = self.topics.iter().map(|(topic, partitions)| {
                let live = partitions.iter().filter(|(_, it)| is_live(it));
                (
                    topic.clone(),
                    Vec::from_iter(live.map(|(partition, _)| find(topic, *partition))),
                )
            });
            return topics.filter(|(_, found)| !found.is_empty()).collect();
        };
        let topics = wanted.into_iter().map(|(topic, partitions)| {
            let found = partitions.into_iter().map(|it| find(&topic, it)).collect();
            (topic, found)
        });
        topics.collect()
    }

    /// Tombstones for the partitions all of whose offsets `is_doomed` picks, by topic, partition, value
    /// and whether it is pending.
    pub fn tombstones(
        &self,
        is_doomed: impl Fn(&StrBytes, i32, &Committed, bool) -> bool,
    ) -> Vec<Record> {
        let stored =
            (self.topics.iter()).flat_map(|(topic, all)| all.keys().map(move |at| (topic, *at)));
        let only_pending = (self.pending.keys().map(|(topic, at)| (topic, *at)))
            .filter(|(topic, at)| self.get(topic, *at).is_none());
        let doomed = stored.chain(only_pending).filter(|&(topic, at)| {
            self.get(topic, at)
                .is_none_or(|it| is_doomed(topic, at, it, false))
                && self
                    .pending(topic, at)
                    .iter()
                    .all(|it| is_doomed(topic, at, &it.1, true))
        });
        doomed
            .map(|(topic, at)| Record::Offset(topic.clone(), at, None))
            .collect()
    }
}
