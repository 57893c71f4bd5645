//! What clients have been promised, and the checks that hold at every moment.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use dhara_storage::LogKey;
use dhara_storage::batch::{Header, Record, checksum_holds, visit_records};

use super::process::Process;
use super::{TOPIC, World};
use crate::controller::IsrChange;
use crate::metadata::{Image, Topic};
use crate::partitions::Position;

/// A committed record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Fact {
    pub key: u64,
    /// Of its value, unless it is a tombstone.
    pub checksum: Option<u32>,
    timestamp: i64,
}

pub(super) fn visit(batch: &[u8], mut take: impl FnMut(Record<'_>)) {
    let visited = visit_records(batch, batch.len(), |record| {
        take(record);
        ControlFlow::<()>::Continue(())
    });
    visited.expect("a sound batch");
}

#[derive(Default)]
pub(super) struct Ledger {
    /// The newest that any controller has given out.
    pub image: Arc<Image>,
    facts: BTreeMap<LogKey, BTreeMap<i64, Fact>>,
    committed: BTreeMap<LogKey, i64>,
    /// The highest end offset that a consumer has been told.
    ends: BTreeMap<LogKey, Position>,
    /// Which run of which node has led in each epoch.
    leaders: BTreeMap<(LogKey, i32), u64>,
}

impl Ledger {
    pub fn topic(&self) -> Option<&Arc<Topic>> {
        self.image.topic_by_name(TOPIC)
    }

    pub fn leader_epoch(&self, key: LogKey) -> Option<i32> {
        let topic = self.image.topic_by_id(key.topic)?;
        Some(topic.partition(key.partition)?.leader_epoch)
    }

    /// How far a log is known to be committed.
    pub fn end(&self, key: LogKey) -> i64 {
        self.committed.get(&key).copied().unwrap_or(0)
    }

    pub fn facts(&self, key: LogKey) -> impl Iterator<Item = (i64, Fact)> {
        (self.facts.get(&key).into_iter().flatten()).map(|(offset, fact)| (*offset, *fact))
    }

    pub fn timestamp(&self, key: LogKey, offset: i64) -> Option<i64> {
        Some(self.facts.get(&key)?.get(&offset)?.timestamp)
    }

    /// Takes in that a client knows a batch to be at an offset.
    pub fn note(&mut self, key: LogKey, offset: i64, batch: &[u8], how: &str) {
        assert!(checksum_holds(batch), "a damaged batch was {how}");
        let header = Header::peek(batch).expect("whole");
        let (shift, facts) = (
            offset - header.base_offset(),
            self.facts.entry(key).or_default(),
        );
        visit(batch, |record| {
            let (offset, name) = (record.offset + shift, record.key.expect("keyed"));
            let fact = Fact {
                key: u64::from_be_bytes(name.try_into().expect("a number")),
                checksum: record.value.map(crc32c::crc32c),
                timestamp: record.timestamp,
            };
            let known = *facts.entry(offset).or_insert(fact);
            assert!(
                known == fact,
                "a record has changed: {fact:?} was {how} at {offset} of {key:?}, after {known:?}"
            );
        });
        let end = self.committed.entry(key).or_default();
        *end = (*end).max(header.next_offset() + shift);
    }

    pub fn note_end(&mut self, key: LogKey, end: Position) {
        let told = self.ends.entry(key).or_insert(end);
        if end.leader_epoch >= told.leader_epoch {
            assert!(
                end.offset >= told.offset,
                "the end of {key:?} went back from {told:?} to {end:?}"
            );
            *told = end;
        }
    }
}

/// Rises with every change that the checks depend on.
fn age(image: &Image) -> i64 {
    let partitions = super::faults::lasting_topics(image).flat_map(|topic| &topic.partitions);
    let changes: i64 = partitions
        .map(|partition| i64::from(partition.epoch) + 1)
        .sum();
    changes + image.brokers().map(|broker| broker.epoch + 1).sum::<i64>()
}

impl World {
    pub(super) fn note_image(&mut self, image: Arc<Image>) {
        if age(&image) < age(&self.ledger.image) {
            return;
        }
        let before = std::mem::replace(&mut self.ledger.image, image);
        let Some(topic) = self.ledger.topic().cloned() else {
            return;
        };
        for (partition, described) in (0..).zip(&topic.partitions) {
            if before
                .topic_by_id(topic.id)
                .and_then(|it| it.partition(partition))
                != Some(described)
            {
                tracing::debug!("{}: {partition}: {described:?}", self.now_ms);
                let topic = topic.id;
                self.check_replicas(LogKey { topic, partition });
            }
        }
    }

    /// Checks that each member of an ISR which the present leader proposes has every committed record.
    pub(super) fn check_proposal(&mut self, change: &IsrChange) {
        let (key, end) = (change.key, self.ledger.end(change.key));
        let topic = self.ledger.topic().filter(|topic| topic.id == key.topic);
        if topic.is_none_or(|it| it.partitions[key.partition as usize].epoch != change.epoch) {
            return;
        }
        for &(node, node_epoch) in &change.isr {
            let is_meant = |it: &&mut Process| {
                it.image
                    .as_ref()
                    .is_some_and(|(_, epoch)| *epoch == node_epoch)
            };
            if let Some(process) = self.hosts[node as usize].process.as_mut().filter(is_meant) {
                let replica = process.owner(key).quietly().describe(key);
                let held = replica.map_or(0, |replica| replica.offsets.acknowledged);
                assert!(
                    held >= end,
                    "node {node} is proposed with {held} of {end} committed records: {change:?}"
                );
            }
        }
    }

    /// Checks that each replica which may be elected has every committed record on its disk, and that
    /// no epoch has had two leaders.
    pub(super) fn check_replicas(&mut self, key: LogKey) {
        let (image, end) = (Arc::clone(&self.ledger.image), self.ledger.end(key));
        let topic = image.topic_by_id(key.topic).expect("never deleted");
        let described = &topic.partitions[key.partition as usize];
        for node in 0..self.hosts.len() as i32 {
            let host = &mut self.hosts[node as usize];
            let Some(process) = host.process.as_mut() else {
                continue;
            };
            let (incarnation, replica) = (
                process.incarnation,
                process.owner(key).quietly().describe(key),
            );
            let is_whole = described.is_whole(node);
            let held = replica.map_or(0, |replica| replica.offsets.acknowledged);
            assert!(
                !is_whole || host.has_forgotten || held >= end,
                "node {node} may lead {key:?} with {held} of {end} committed records: {described:?}"
            );
            let may_lead = is_whole && !host.has_forgotten;
            replica.inspect(|replica| self.check_start(key, *replica, may_lead));
            if let Some(epoch) = replica.and_then(|replica| replica.leads_in) {
                let first = *self
                    .ledger
                    .leaders
                    .entry((key, epoch))
                    .or_insert(incarnation);
                assert_eq!(
                    first, incarnation,
                    "two leaders of {key:?} in epoch {epoch}"
                );
            }
        }
        self.report.leader_epochs = self.ledger.leaders.len() as u64;
    }
}
