//! How records change an image, and how an image becomes records again.
//!
//! Records come from another node, so one that does not fit the image never panics: it is
//! skipped, or replaces what is there, the same way on every node.

use std::collections::BTreeMap;
use std::sync::Arc;

use uuid::Uuid;

use super::{Image, Load, collision_key};
use crate::metadata::{Liveness, NO_LEADER, Overrides, Partition, Record, Tombstone, Topic};

impl Image {
    /// Applies one record, and adds the topic that it creates, changes or deletes to `changed`.
    pub fn apply(&mut self, record: &Record, changed: &mut Vec<Uuid>) {
        match record {
            Record::FoundCluster { cluster_id } => self.founding = cluster_id.clone(),
            Record::RaiseFormatLevel(level) => {
                if *level > self.format_level() {
                    self.raised_format_level = Some(*level);
                }
            }
            Record::RegisterBroker(broker) => {
                self.last_broker_epoch = self.last_broker_epoch.max(broker.epoch);
                self.brokers.insert(broker.profile.id, broker.clone());
                self.stopped.remove(&broker.profile.id);
                self.set_liveness(broker.profile.id, broker.liveness);
            }
            Record::SetLiveness { node, liveness } => self.set_liveness(*node, *liveness),
            Record::UnregisterBroker(node) => {
                self.brokers.remove(node);
                self.stopped.remove(node);
                self.endpoints.remove(node);
            }
            Record::SetEndpoints { node, endpoints } => {
                match endpoints.is_empty() {
                    true => self.endpoints.remove(node),
                    false => self.endpoints.insert(*node, endpoints[..].into()),
                };
            }
            Record::Access(change) => self.access.apply(change),
            Record::SpendBrokerEpochs { last } => {
                self.last_broker_epoch = self.last_broker_epoch.max(*last);
            }
            Record::SetNodeOverrides { node, overrides } => {
                self.set_node_overrides(*node, overrides);
            }
            Record::SetGroupOverrides { group, overrides } => {
                self.set_group_overrides(group, overrides);
            }
            Record::CreateTopic(topic) if self.is_deleted(topic.id) => {}
            Record::CreateTopic(topic) => {
                let namesake = self.by_name.get(&topic.name).map(|other| other.id);
                for id in namesake.into_iter().chain([topic.id]) {
                    self.remove_topic(id);
                    changed.push(id);
                }
                self.insert_topic(topic.clone());
            }
            Record::SetPartitions { topic, partitions } => {
                self.set_partitions(*topic, partitions);
                changed.push(*topic);
            }
            Record::SetTopicOverrides {
                topic,
                overrides,
                past_durability,
            } => {
                if let Some(mut topic) = self.by_id.get(topic).map(|it| Topic::clone(it)) {
                    self.override_bytes -= Self::bytes_of(&topic.overrides);
                    self.override_bytes += Self::bytes_of(overrides);
                    topic.overrides = overrides.clone();
                    topic.past_durability = *past_durability;
                    changed.push(topic.id);
                    self.index_topic(Arc::new(topic));
                }
            }
            Record::DeleteTopic { topic, tombstone } => {
                self.remove_topic(*topic);
                self.set_tombstone(*topic, tombstone.clone());
                changed.push(*topic);
            }
            Record::ForgetTopics { node, topics } => {
                topics.iter().for_each(|&topic| self.forget(topic, *node));
            }
            Record::AllocateProducerIds { end } => {
                self.next_producer_id = self.next_producer_id.max(*end);
            }
        }
    }

    /// The records that rebuild this image from the default one: a snapshot.
    pub fn to_records(&self) -> Vec<Record> {
        let mut records = vec![
            Record::FoundCluster {
                cluster_id: self.founding.clone(),
            },
            Record::RaiseFormatLevel(self.format_level()),
            Record::SpendBrokerEpochs {
                last: self.last_broker_epoch,
            },
            Record::AllocateProducerIds {
                end: self.next_producer_id,
            },
        ];
        records.extend(self.brokers().cloned().map(Record::RegisterBroker));
        for broker in self.stopped.iter().filter_map(|&node| self.broker(node)) {
            let node = broker.profile.id;
            let steps = [Liveness::Stopping, broker.liveness];
            records.extend(steps.map(|liveness| Record::SetLiveness { node, liveness }));
        }
        for (&node, overrides) in &self.node_overrides {
            let overrides = Overrides::clone(overrides);
            records.push(Record::SetNodeOverrides { node, overrides });
        }
        for (group, overrides) in &self.group_overrides {
            let (group, overrides) = (group.clone(), Overrides::clone(overrides));
            records.push(Record::SetGroupOverrides { group, overrides });
        }
        for (&node, endpoints) in &self.endpoints {
            let endpoints = endpoints.to_vec();
            records.push(Record::SetEndpoints { node, endpoints });
        }
        records.extend(self.access.records());
        records.extend(self.topics().cloned().map(Record::CreateTopic));
        for (&topic, tombstone) in &self.tombstones {
            let tombstone = Tombstone::clone(tombstone);
            records.push(Record::DeleteTopic { topic, tombstone });
        }
        records
    }

    /// What these overrides add to [`Image::override_bytes`].
    pub(crate) fn bytes_of(overrides: &Overrides) -> usize {
        const ENTRY_OVERHEAD_BYTES: usize = 64;
        let entries = overrides.iter();
        entries
            .map(|(name, value)| name.len() + value.len() + ENTRY_OVERHEAD_BYTES)
            .sum()
    }

    /// The same for a group, which takes memory only for its overrides.
    pub(crate) fn bytes_of_group(group: &str, overrides: &Overrides) -> usize {
        /// Mostly the first node of its map.
        const GROUP_OVERHEAD_BYTES: usize = 640;
        match overrides.is_empty() {
            true => 0,
            false => GROUP_OVERHEAD_BYTES + group.len() + Self::bytes_of(overrides),
        }
    }

    fn set_liveness(&mut self, node: i32, liveness: Liveness) {
        if let Some(broker) = self.brokers.get_mut(&node) {
            broker.liveness = liveness;
            if liveness == Liveness::Stopping {
                self.stopped.insert(node);
            }
        }
    }

    fn set_node_overrides(&mut self, node: Option<i32>, overrides: &Overrides) {
        let old = if overrides.is_empty() {
            self.node_overrides.remove(&node)
        } else {
            self.node_overrides.insert(node, overrides.clone().into())
        };
        self.override_bytes -= old.map_or(0, |old| Self::bytes_of(&old));
        self.override_bytes += Self::bytes_of(overrides);
    }

    fn set_group_overrides(&mut self, group: &Arc<str>, overrides: &Overrides) {
        self.override_bytes -= Self::bytes_of_group(group, self.group_overrides(group));
        self.override_bytes += Self::bytes_of_group(group, overrides);
        if overrides.is_empty() {
            self.group_overrides.remove(group);
        } else {
            (self.group_overrides).insert(group.clone(), overrides.clone().into());
        }
    }

    fn insert_topic(&mut self, topic: Arc<Topic>) {
        self.add_loads(Loads::of(&topic, 1));
        if let Some(key) = collision_key(&topic.name) {
            self.by_collision_key.insert(key, topic.name.clone());
        }
        self.override_bytes += Self::bytes_of(&topic.overrides);
        self.index_topic(topic);
    }

    fn index_topic(&mut self, topic: Arc<Topic>) {
        self.topics.insert(topic.name.clone(), topic.clone());
        self.by_name.insert(topic.name.clone(), topic.clone());
        self.by_id.insert(topic.id, topic);
    }

    fn remove_topic(&mut self, id: Uuid) {
        // A snapshot's tombstones have no topic to remove.
        let Some(topic) = self.by_id.remove(&id) else {
            return;
        };
        self.topics.remove(&topic.name);
        self.by_name.remove(&topic.name);
        self.add_loads(Loads::of(&topic, -1));
        if let Some(key) = collision_key(&topic.name) {
            self.by_collision_key.remove(&key);
        }
        self.override_bytes -= Self::bytes_of(&topic.overrides);
    }

    fn set_partitions(&mut self, id: Uuid, partitions: &[(u32, Partition)]) {
        let Some(mut topic) = self.by_id.get(&id).map(|it| Topic::clone(it)) else {
            return;
        };
        let mut loads = Loads::default();
        for (index, new) in partitions {
            let index = *index as usize;
            if let Some(old) = topic.partitions.get_mut(index) {
                loads.count(old, -1);
                *old = new.clone();
            } else if index == topic.partitions.len() {
                topic.partitions.push(new.clone());
            } else {
                continue;
            }
            loads.count(new, 1);
        }
        self.add_loads(loads);
        self.index_topic(Arc::new(topic));
    }

    fn forget(&mut self, id: Uuid, node: i32) {
        let Some(old) = self.tombstone(id) else {
            return;
        };
        let others = old.held().filter(|&(holder, _)| holder != node);
        let (holders, replica_counts) = others.map(|(holder, n)| (holder, n as u32)).unzip();
        let partitions = old.partitions;
        self.set_tombstone(
            id,
            Tombstone {
                partitions,
                holders,
                replica_counts,
            },
        );
    }

    fn set_tombstone(&mut self, id: Uuid, new: Tombstone) {
        let mut loads = Loads::default();
        loads.count_deleted(&new, 1);
        let old = if new.holders.is_empty() {
            self.tombstones.remove(&id)
        } else {
            self.tombstones.insert(id, new.into())
        };
        if let Some(old) = old {
            loads.count_deleted(&old, -1);
        }
        self.add_loads(loads);
    }

    fn add_loads(&mut self, loads: Loads) {
        for (node, change) in loads.0 {
            let old = self.load(node);
            let new = Load {
                replicas: old.replicas + change.replicas,
                leaders: old.leaders + change.leaders,
                preferred: old.preferred + change.preferred,
                deleted: old.deleted + change.deleted,
            };
            if new == Load::default() {
                self.loads.remove(&node);
            } else if new != old {
                self.loads.insert(node, new);
            }
        }
    }
}

/// Differences to the nodes' loads, gathered so that the shared map changes once for each node.
#[derive(Default)]
struct Loads(BTreeMap<i32, Load>);

impl Loads {
    fn of(topic: &Topic, sign: isize) -> Self {
        let mut loads = Self::default();
        for partition in &topic.partitions {
            loads.count(partition, sign);
        }
        loads
    }

    fn count(&mut self, partition: &Partition, sign: isize) {
        for (position, &node) in partition.replicas.iter().enumerate() {
            let load = self.0.entry(node).or_default();
            load.replicas += sign;
            load.preferred += if position == 0 { sign } else { 0 };
        }
        if partition.leader != NO_LEADER {
            self.0.entry(partition.leader).or_default().leaders += sign;
        }
    }

    fn count_deleted(&mut self, tombstone: &Tombstone, sign: isize) {
        for (node, replicas) in tombstone.held() {
            self.0.entry(node).or_default().deleted += sign * replicas as isize;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metadata::NodeIds;

    #[test]
    fn a_deleted_topic_does_not_come_back_under_its_id() {
        let (id, holders) = (Uuid::max(), NodeIds::from_slice(&[1]));
        let create = Record::CreateTopic(Arc::new(Topic {
            id,
            name: "t".into(),
            partitions: vec![Partition::new(holders.clone())],
            overrides: Overrides::new(),
            past_durability: Default::default(),
        }));
        let tombstone = Tombstone {
            partitions: 1,
            holders,
            replica_counts: vec![1],
        };
        let delete = Record::DeleteTopic {
            topic: id,
            tombstone,
        };
        let mut image = Image::default();
        let are_there = [&create, &delete, &create].map(|record| {
            image.apply(record, &mut Vec::new());
            image.topic_by_id(id).is_some()
        });
        assert_eq!(are_there, [true, false, false]);
    }
}
