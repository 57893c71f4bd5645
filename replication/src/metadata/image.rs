//! The cluster's metadata at one point of the log.
//!
//! An image is built from persistent maps. A clone shares everything, and a change copies only the
//! topics that it touches, so shards hold an `Arc<Image>` and read it without a lock.

use std::sync::Arc;

use imbl::{HashMap, OrdMap, OrdSet};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Record, Topic};

/// A registered broker. It is stored inside metadata records.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Broker {
    pub id: i32,
    /// Rises with each start of this broker.
    pub epoch: i64,
    /// The random id of its data folder, which tells a restart from a wiped disk.
    pub disk_id: Uuid,
    /// With `port`, the address that clients are told to use.
    pub host: String,
    pub port: u16,
    /// How many replicas it has memory for.
    pub max_partitions: usize,
}

/// The cluster's metadata. The default is the state before the first record.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Image {
    cluster_id: Arc<str>,
    brokers: OrdMap<i32, Broker>,
    topics: OrdMap<Arc<str>, Arc<Topic>>,
    tombstones: OrdSet<Uuid>,
    next_producer_id: i64,

    // The rest is derived from `topics`, by `insert_topic` and `remove_topic`.
    by_name: HashMap<Arc<str>, Arc<Topic>>,
    by_id: HashMap<Uuid, Arc<Topic>>,
    /// Names that hold '.' or '_', by their [`collision_key`].
    by_collision_key: HashMap<String, Arc<str>>,
    replica_counts: OrdMap<i32, usize>,
    override_bytes: usize,
}

impl Image {
    pub fn cluster_id(&self) -> &str {
        &self.cluster_id
    }

    /// The brokers, in order of id.
    pub fn brokers(&self) -> impl Iterator<Item = &Broker> {
        self.brokers.values()
    }

    pub fn broker(&self, id: i32) -> Option<&Broker> {
        self.brokers.get(&id)
    }

    pub fn topic_by_name(&self, name: &str) -> Option<&Arc<Topic>> {
        self.by_name.get(name)
    }

    pub fn topic_by_id(&self, id: Uuid) -> Option<&Arc<Topic>> {
        self.by_id.get(&id)
    }

    /// The topics, in order of name.
    pub fn topics(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.topics.values()
    }

    /// The topics whose names are `first` or later, in order of name.
    pub fn topics_from(&self, first: &str) -> impl Iterator<Item = &Arc<Topic>> + use<'_> {
        self.topics
            .range(Arc::<str>::from(first)..)
            .map(|(_, topic)| topic)
    }

    /// Topics that were deleted and whose files may remain. A node deletes data only for these,
    /// never because a topic is absent.
    pub fn deleted_topics(&self) -> impl Iterator<Item = Uuid> {
        self.tombstones.iter().copied()
    }

    /// Whether `id` is among [`Image::deleted_topics`].
    pub fn is_deleted(&self, id: Uuid) -> bool {
        self.tombstones.contains(&id)
    }

    /// How many partitions have a replica on this broker.
    pub fn replica_count(&self, broker_id: i32) -> usize {
        self.replica_counts.get(&broker_id).copied().unwrap_or(0)
    }

    /// The topic whose name equals `name` when '.' and '_' count as the same character.
    pub fn colliding_topic(&self, name: &str) -> Option<&Arc<str>> {
        self.by_collision_key.get(&collision_key(name)?)
    }

    /// The lowest producer id that has not been given out.
    pub fn next_producer_id(&self) -> i64 {
        self.next_producer_id
    }

    /// Roughly the memory that all topics' overrides take.
    pub fn override_bytes(&self) -> usize {
        self.override_bytes
    }

    /// Applies one record, and adds the topics that it creates, changes or deletes to `changed`.
    pub fn apply(&mut self, record: &Record, changed: &mut Vec<Uuid>) {
        match record {
            Record::FoundCluster { cluster_id } => self.cluster_id = cluster_id.clone(),
            Record::RegisterBroker(broker) => {
                self.brokers.insert(broker.id, broker.clone());
                self.raise_leader_epochs(broker.id, changed);
            }
            Record::CreateTopic(topic) => {
                self.insert_topic(topic.clone());
                changed.push(topic.id);
            }
            Record::DeleteTopic(id) => {
                self.remove_topic(*id);
                self.tombstones.insert(*id);
                changed.push(*id);
            }
            Record::ForgetTopic(id) => {
                self.tombstones.remove(id);
            }
            Record::AllocateProducerIds { end } => {
                assert!(
                    *end >= self.next_producer_id,
                    "producer ids moved backwards"
                );
                self.next_producer_id = *end;
            }
        }
    }

    /// The records that rebuild this image from the default one: a snapshot.
    pub fn to_records(&self) -> Vec<Record> {
        let mut records = vec![
            Record::FoundCluster {
                cluster_id: self.cluster_id.clone(),
            },
            Record::AllocateProducerIds {
                end: self.next_producer_id,
            },
        ];
        // Brokers come before topics, so that registering them raises no epoch.
        records.extend(self.brokers().cloned().map(Record::RegisterBroker));
        records.extend(self.topics().cloned().map(Record::CreateTopic));
        records.extend(self.deleted_topics().map(Record::DeleteTopic));
        records
    }

    fn raise_leader_epochs(&mut self, leader: i32, changed: &mut Vec<Uuid>) {
        for topic in self.topics.clone().values() {
            if !topic
                .partitions
                .iter()
                .any(|partition| partition.leader == leader)
            {
                continue;
            }
            let mut topic = Topic::clone(topic);
            for partition in topic.partitions.iter_mut().filter(|p| p.leader == leader) {
                partition.leader_epoch += 1;
            }
            changed.push(topic.id);
            self.index_topic(Arc::new(topic));
        }
    }

    fn insert_topic(&mut self, topic: Arc<Topic>) {
        let taken = self.by_id.contains_key(&topic.id) || self.by_name.contains_key(&topic.name);
        assert!(!taken, "topic {:?} was created twice", topic.name);
        for replica in topic
            .partitions
            .iter()
            .flat_map(|partition| &partition.replicas)
        {
            *self.replica_counts.entry(*replica).or_insert(0) += 1;
        }
        if let Some(key) = collision_key(&topic.name) {
            self.by_collision_key.insert(key, topic.name.clone());
        }
        self.override_bytes += topic.override_bytes();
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
        for replica in topic
            .partitions
            .iter()
            .flat_map(|partition| &partition.replicas)
        {
            match self.replica_count(*replica) - 1 {
                0 => self.replica_counts.remove(replica),
                count => self.replica_counts.insert(*replica, count),
            };
        }
        if let Some(key) = collision_key(&topic.name) {
            self.by_collision_key.remove(&key);
        }
        self.override_bytes -= topic.override_bytes();
    }
}

/// Kafka refuses names that differ only in '.' and '_', as they would share metric names.
fn collision_key(name: &str) -> Option<String> {
    name.contains(['.', '_']).then(|| name.replace('.', "_"))
}
