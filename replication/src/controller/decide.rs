//! The controller's decisions: a command and an image give records and an outcome.
//!
//! Nothing here does I/O, reads a clock or knows of Raft, and the only randomness is the caller's
//! generator. Each record is applied to the image as it is decided, so every later decision, in
//! the same command or the next, takes it into account.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use fastrand::Rng;
use uuid::Uuid;

use super::command::{
    Command, CreatedTopic, DeletedTopic, Layout, MAX_OVERRIDE_BYTES, MAX_PARTITIONS_PER_COMMAND,
    NewTopic, Outcome, Refusal, TopicRef,
};
use super::placement;
use crate::metadata::{
    Broker, Image, Liveness, Partition, Record, Tombstone, Topic, check_topic_name,
};

/// As in Kafka. A restart wastes the rest of a block, and 63 bits have blocks to spare.
const PRODUCER_ID_BLOCK: i64 = 1000;

/// What a command comes to. The outcome may be told once the records are committed.
pub(super) struct Decision {
    pub records: Vec<Record>,
    pub outcome: Outcome,
    /// The image with the records applied.
    pub image: Image,
}

pub(super) fn decide(command: Command, image: &Image, rng: &mut Rng) -> Decision {
    let mut draft = Draft {
        image: image.clone(),
        records: Vec::new(),
    };
    let outcome = match command {
        Command::CreateTopics {
            topics,
            validate_only,
        } => {
            let outcome = draft.create_topics(topics, rng);
            if validate_only {
                return Decision {
                    records: Vec::new(),
                    outcome,
                    image: image.clone(),
                };
            }
            outcome
        }
        Command::DeleteTopics(topics) => Outcome::DeletedTopics(
            topics
                .iter()
                .map(|topic| draft.delete_topic(topic))
                .collect(),
        ),
        Command::ForgetTopics { node, mut topics } => {
            topics.retain(|&id| image.is_deleted(id));
            if !topics.is_empty() {
                draft.push(Record::ForgetTopics { node, topics });
            }
            Outcome::Done
        }
        Command::Register { profile, .. } => {
            let epoch = image.last_broker_epoch() + 1;
            draft.push(Record::RegisterBroker(Broker {
                profile,
                epoch,
                liveness: Liveness::Active,
            }));
            for topic in image.topics() {
                let mut partitions: Vec<_> = (0..).zip(topic.partitions.clone()).collect();
                partitions
                    .iter_mut()
                    .for_each(|(_, partition)| partition.leader_epoch += 1);
                draft.push(Record::SetPartitions {
                    topic: topic.id,
                    partitions,
                });
            }
            Outcome::Done
        }
        Command::AllocateProducerIds => {
            let start = image.next_producer_id();
            let end = start + PRODUCER_ID_BLOCK;
            draft.push(Record::AllocateProducerIds { end });
            Outcome::ProducerIds(start..end)
        }
        _ => Outcome::Refused(Refusal::Busy),
    };
    Decision {
        records: draft.records,
        outcome,
        image: draft.image,
    }
}

/// The first record of a new cluster.
pub(super) fn found_cluster(rng: &mut Rng) -> Record {
    Record::FoundCluster {
        cluster_id: URL_SAFE_NO_PAD.encode(random_id(rng)).into(),
    }
}

/// Checks that a new topic could have this name.
pub fn check_new_name(image: &Image, name: &str) -> Result<(), Refusal> {
    check_topic_name(name).map_err(Refusal::InvalidName)?;
    if let Some(topic) = image.topic_by_name(name) {
        return Err(Refusal::TopicExists(topic.name.clone()));
    }
    image
        .colliding_topic(name)
        .map_or(Ok(()), |other| Err(Refusal::NameCollision(other.clone())))
}

/// Records that are decided but not proposed, and the image that they lead to.
struct Draft {
    image: Image,
    records: Vec<Record>,
}

impl Draft {
    fn push(&mut self, record: Record) {
        self.image.apply(&record, &mut Vec::new());
        self.records.push(record);
    }

    fn create_topics(&mut self, topics: Vec<NewTopic>, rng: &mut Rng) -> Outcome {
        // This comes first because it bounds what placement allocates.
        let asked = topics.iter().map(|topic| match &topic.layout {
            Layout::Counts { partitions, .. } => usize::try_from(*partitions).unwrap_or(0),
            Layout::Assigned(partitions) => partitions.len(),
        });
        if asked.fold(0, usize::saturating_add) > MAX_PARTITIONS_PER_COMMAND {
            return Outcome::Refused(Refusal::TooManyPartitions);
        }
        Outcome::CreatedTopics(
            topics
                .into_iter()
                .map(|topic| self.create_topic(topic, rng))
                .collect(),
        )
    }

    fn create_topic(&mut self, new: NewTopic, rng: &mut Rng) -> Result<CreatedTopic, Refusal> {
        check_new_name(&self.image, &new.name)?;
        let partitions = placement::place(&self.image, &new.layout)?;
        self.check_capacity(&partitions)?;
        let id = std::iter::repeat_with(|| random_id(rng))
            .find(|&id| self.image.topic_by_id(id).is_none() && !self.image.is_deleted(id))
            .expect("the ids never end");
        let created = CreatedTopic {
            id,
            partitions: partitions.len() as i32,
            replication_factor: partitions[0].replicas.len() as i16,
        };
        let topic = Topic {
            id,
            name: new.name.into(),
            partitions,
            overrides: new.overrides,
            past_durability: Default::default(),
        };
        if self.image.override_bytes() + Image::bytes_of(&topic.overrides) > MAX_OVERRIDE_BYTES {
            return Err(Refusal::OverridesTooLarge);
        }
        self.push(Record::CreateTopic(Arc::new(topic)));
        Ok(created)
    }

    fn check_capacity(&self, partitions: &[Partition]) -> Result<(), Refusal> {
        let mut asked_of = BTreeMap::<i32, usize>::new();
        for &node_id in partitions.iter().flat_map(|partition| &partition.replicas) {
            *asked_of.entry(node_id).or_default() += 1;
        }
        for (node_id, asked) in asked_of {
            let limit = self
                .image
                .broker(node_id)
                .expect("placed on a broker")
                .profile
                .max_partitions;
            let held = self.image.replica_count(node_id);
            if held + asked > limit {
                return Err(Refusal::NodeFull {
                    node_id,
                    held,
                    asked,
                    limit,
                });
            }
        }
        Ok(())
    }

    fn delete_topic(&mut self, topic: &TopicRef) -> Result<DeletedTopic, Refusal> {
        let topic = match topic {
            TopicRef::Name(name) => self
                .image
                .topic_by_name(name)
                .ok_or(Refusal::UnknownTopicName),
            TopicRef::Id(id) => self.image.topic_by_id(*id).ok_or(Refusal::UnknownTopicId),
        }?;
        let deleted = DeletedTopic {
            id: topic.id,
            name: topic.name.clone(),
        };
        let holders: crate::metadata::NodeIds = self
            .image
            .brokers()
            .map(|broker| broker.profile.id)
            .collect();
        let tombstone = Tombstone {
            partitions: topic.partitions.len() as u32,
            replica_counts: vec![0; holders.len()],
            holders,
        };
        self.push(Record::DeleteTopic {
            topic: deleted.id,
            tombstone,
        });
        Ok(deleted)
    }
}

/// A random UUID. Kafka's tools print ids in base64 and would take a leading '-' for a flag, so
/// the top bit is cleared, which leaves the first character a letter.
fn random_id(rng: &mut Rng) -> Uuid {
    uuid::Builder::from_random_bytes((rng.u128(..) >> 1).to_be_bytes()).into_uuid()
}
