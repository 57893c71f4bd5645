//! The offsets that one group has committed.

use std::collections::BTreeMap;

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

    fn get(&self, topic: &StrBytes, partition: i32) -> Option<&Committed> {
        self.topics.get(topic)?.get(&partition)
    }

    /// About what storing this would add. It is zero for one that replaces another of its size.
    pub fn growth_bytes(&self, topic: &StrBytes, partition: i32, new: &Committed) -> usize {
        let old = self
            .get(topic, partition)
            .map_or(0, |old| bytes_of(topic, old));
        bytes_of(topic, new).saturating_sub(old)
    }

    pub fn apply(&mut self, topic: &StrBytes, partition: i32, new: Option<Committed>) {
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
    pub fn fetch(&self, wanted: Option<PartitionsByTopic>, catalog: &Catalog) -> Vec<TopicOffsets> {
        let is_live = |committed: &&Committed| catalog.by_id(committed.topic_id).is_some();
        let Some(wanted) = wanted else {
            let topics = self.topics.iter().map(|(topic, partitions)| {
                let live = partitions.iter().filter(|(_, it)| is_live(it));
                let found = live.map(|(partition, it)| (*partition, Some(it.clone())));
                (topic.clone(), Vec::from_iter(found))
            });
            return topics.filter(|(_, found)| !found.is_empty()).collect();
        };
        let topics = wanted.into_iter().map(|(topic, partitions)| {
            let find = |partition| {
                (
                    partition,
                    self.get(&topic, partition).filter(is_live).cloned(),
                )
            };
            let found = partitions.into_iter().map(find).collect();
            (topic, found)
        });
        topics.collect()
    }

    /// Tombstones for the offsets that `is_doomed` picks, by topic, partition and value.
    pub fn tombstones(
        &self,
        is_doomed: impl Fn(&StrBytes, i32, &Committed) -> bool,
    ) -> Vec<Record> {
        let mut records = Vec::new();
        for (topic, partitions) in &self.topics {
            let doomed = partitions
                .iter()
                .filter(|(at, it)| is_doomed(topic, **at, it));
            records.extend(doomed.map(|(at, _)| Record::Offset(topic.clone(), *at, None)));
        }
        records
    }
}
