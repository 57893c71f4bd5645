//! What one command has decided so far.
//!
//! Records are applied as they are decided, so later steps take them into account. Changed
//! partitions are held back until the end, so that each topic is copied once, and a partition's
//! epochs rise by one however often the command touches it.

use std::collections::BTreeMap;
use std::sync::Arc;

use dhara_storage::LogKey;

use super::Decision;
use super::edit::Edit;
use super::settings::{ClusterDefaults, Rules};
use crate::controller::command::{Outcome, PartitionRef, Refusal};
use crate::metadata::{Broker, Image, Overrides, Partition, Record, Topic};

/// How many partitions a warning names.
const MAX_NAMED_PARTITIONS: usize = 10;

pub(super) struct Draft {
    /// Has every record, but not the partitions in `edited`.
    pub image: Image,
    records: Vec<Record>,
    defaults: ClusterDefaults,
    edited: BTreeMap<LogKey, Partition>,
    /// What `edited` adds to the image's counts of each node's partitions.
    extra_replicas: BTreeMap<i32, isize>,
    extra_leaders: BTreeMap<i32, isize>,
    /// Partitions whose new leader is not known to hold every committed record.
    unsure: Vec<(Arc<str>, i32, i32)>,
}

impl Draft {
    pub fn new(image: &Image) -> Self {
        Self {
            image: image.clone(),
            records: Vec::new(),
            defaults: ClusterDefaults::of(image),
            edited: BTreeMap::new(),
            extra_replicas: BTreeMap::new(),
            extra_leaders: BTreeMap::new(),
            unsure: Vec::new(),
        }
    }

    pub fn push(&mut self, record: Record) {
        self.image.apply(&record, &mut Vec::new());
        if matches!(
            record,
            Record::RegisterBroker(_)
                | Record::UnregisterBroker(_)
                | Record::SetNodeOverrides { node: None, .. }
        ) {
            self.defaults = ClusterDefaults::of(&self.image);
        }
        self.records.push(record);
    }

    pub fn finish(mut self, outcome: Outcome) -> Decision {
        let mut edited = std::mem::take(&mut self.edited).into_iter().peekable();
        while let Some(topic) = edited.peek().map(|(key, _)| key.topic) {
            let partitions = std::iter::from_fn(|| edited.next_if(|(key, _)| key.topic == topic))
                .map(|(key, partition)| (key.partition as u32, partition))
                .collect();
            self.push(Record::SetPartitions { topic, partitions });
        }
        if !self.unsure.is_empty() {
            let named = self.unsure.iter().take(MAX_NAMED_PARTITIONS);
            let named =
                named.map(|(topic, index, leader)| format!("{topic}-{index} on node {leader}"));
            tracing::warn!(
                count = self.unsure.len(),
                first = Vec::from_iter(named).join(", "),
                "electing leaders that are not known to hold every committed record; \
                 acknowledged records may be lost"
            );
        }
        Decision {
            records: self.records,
            outcome,
            image: self.image,
        }
    }

    /// Refuses `what` while the cluster's format is older than `level`.
    pub fn check_level(&self, level: u32, what: &str) -> Result<(), Refusal> {
        if self.image.format_level() < level {
            return Err(Refusal::needs_upgrade(what));
        }
        Ok(())
    }

    pub fn rules(&self, overrides: &Overrides) -> Rules {
        self.defaults.rules(overrides)
    }

    /// The broker, if `node_epoch` names its present registration.
    pub fn registration(&self, node: i32, node_epoch: i64) -> Result<&Broker, Refusal> {
        let broker = self.image.broker(node).ok_or(Refusal::UnknownNode(node))?;
        if broker.epoch == node_epoch {
            Ok(broker)
        } else {
            Err(Refusal::StaleRegistration(node))
        }
    }

    pub fn leader_count(&self, node: i32) -> usize {
        let extra = self.extra_leaders.get(&node).copied().unwrap_or(0);
        self.image.leader_count(node).saturating_add_signed(extra)
    }

    pub fn replica_count(&self, node: i32) -> usize {
        let extra = self.extra_replicas.get(&node).copied().unwrap_or(0);
        self.image.replica_count(node).saturating_add_signed(extra)
    }

    /// Checks that `node` has memory for `asked` more replicas.
    pub fn check_room(&self, node: i32, asked: usize) -> Result<(), Refusal> {
        let broker = self.image.broker(node).ok_or(Refusal::UnknownNode(node))?;
        let (held, limit) = (self.replica_count(node), broker.profile.max_partitions);
        if held + asked > limit {
            return Err(Refusal::NodeFull {
                node_id: node,
                held,
                asked,
                limit,
            });
        }
        Ok(())
    }

    /// The topic of a partition that a client names, if both exist.
    pub fn topic_of(&self, named: &PartitionRef) -> Result<Arc<Topic>, Refusal> {
        let topic = self
            .image
            .topic_by_name(&named.topic)
            .ok_or(Refusal::UnknownTopicName)?;
        topic
            .partition(named.partition)
            .ok_or(Refusal::UnknownPartition(named.partition))?;
        Ok(topic.clone())
    }

    /// The topic of a partition that a node names, if both exist.
    pub fn topic_of_log(&self, key: LogKey) -> Option<Arc<Topic>> {
        let topic = self.image.topic_by_id(key.topic)?;
        topic.partition(key.partition).map(|_| topic.clone())
    }

    /// A partition of `topic`, with this command's changes.
    pub fn partition<'a>(&'a self, topic: &'a Topic, index: i32) -> &'a Partition {
        let key = LogKey {
            topic: topic.id,
            partition: index,
        };
        self.edited
            .get(&key)
            .unwrap_or(&topic.partitions[index as usize])
    }

    /// Changes one partition, and then whatever the rules demand of it.
    pub fn edit<T>(&mut self, topic: &Topic, index: i32, change: impl FnOnce(&mut Edit) -> T) -> T {
        let before = self.partition(topic, index);
        let mut edit = Edit::new(self, self.rules(&topic.overrides), before.clone());
        let result = change(&mut edit);
        edit.settle();
        let Edit {
            partition: mut after,
            is_touched,
            starts_epoch,
            is_unsure,
            ..
        } = edit;
        let starts_epoch = starts_epoch || after.leader != before.leader;
        if !is_touched && !starts_epoch && after == *before {
            return result;
        }

        let committed = &topic.partitions[index as usize];
        after.epoch = committed.epoch.wrapping_add(1);
        if starts_epoch {
            after.leader_epoch = committed.leader_epoch.saturating_add(1);
            after.forget_reports();
        }
        let (old_leader, old_replicas) = (before.leader, before.replicas.clone());
        if after.leader != old_leader {
            count(&mut self.extra_leaders, &[old_leader], &[after.leader]);
        }
        if after.replicas != old_replicas {
            count(&mut self.extra_replicas, &old_replicas, &after.replicas);
        }
        if is_unsure {
            self.unsure.push((topic.name.clone(), index, after.leader));
        }
        self.edited.insert(
            LogKey {
                topic: topic.id,
                partition: index,
            },
            after,
        );
        result
    }

    /// Edits every partition that `is_affected`.
    pub fn edit_all(
        &mut self,
        is_affected: impl Fn(&Partition) -> bool,
        change: impl Fn(&Topic, &mut Edit),
    ) {
        for topic in self.image.clone().topics() {
            for (index, partition) in (0..).zip(&topic.partitions) {
                if is_affected(partition) {
                    self.edit(topic, index, |edit| change(topic, edit));
                }
            }
        }
    }
}

fn count(counts: &mut BTreeMap<i32, isize>, losers: &[i32], gainers: &[i32]) {
    for (nodes, step) in [(losers, -1), (gainers, 1)] {
        for &node in nodes {
            *counts.entry(node).or_default() += step;
        }
    }
}
