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
use crate::metadata::{Image, Partition, Record, Topic, check_topic_name};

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
        Command::ForgetTopic(id) => {
            if image.is_deleted(id) {
                draft.push(Record::ForgetTopic(id));
            }
            Outcome::Done
        }
        Command::AllocateProducerIds => {
            let start = image.next_producer_id();
            let end = start + PRODUCER_ID_BLOCK;
            draft.push(Record::AllocateProducerIds { end });
            Outcome::ProducerIds(start..end)
        }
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
        };
        if self.image.override_bytes() + topic.override_bytes() > MAX_OVERRIDE_BYTES {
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
        self.push(Record::DeleteTopic(deleted.id));
        Ok(deleted)
    }
}

/// A random UUID. Kafka's tools print ids in base64 and would take a leading '-' for a flag, so
/// the top bit is cleared, which leaves the first character a letter.
fn random_id(rng: &mut Rng) -> Uuid {
    uuid::Builder::from_random_bytes((rng.u128(..) >> 1).to_be_bytes()).into_uuid()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metadata::Broker;

    fn topic(name: &str, partitions: i32) -> NewTopic {
        let layout = Layout::Counts {
            partitions,
            replication_factor: 1,
        };
        NewTopic {
            name: name.into(),
            layout,
            overrides: BTreeMap::new(),
        }
    }

    fn create(image: &Image, topics: Vec<NewTopic>, validate_only: bool) -> Decision {
        decide(
            Command::CreateTopics {
                topics,
                validate_only,
            },
            image,
            &mut Rng::with_seed(1),
        )
    }

    /// One broker with room for ten partitions, of which topic "a.b" takes four.
    fn image() -> Image {
        let broker = Broker {
            id: 1,
            epoch: 0,
            disk_id: Uuid::nil(),
            host: "h".into(),
            port: 1,
            max_partitions: 10,
        };
        let mut image = Image::default();
        image.apply(&Record::RegisterBroker(broker), &mut Vec::new());
        create(&image, vec![topic("a.b", 4)], false).image
    }

    #[test]
    fn a_topic_is_judged_against_the_image_and_the_topics_before_it() {
        let heavy = NewTopic {
            overrides: [("k".into(), "v".repeat(MAX_OVERRIDE_BYTES))].into(),
            ..topic("x", 1)
        };
        for (topics, expected) in [
            (vec![topic("x", 6)], None),
            (
                vec![topic("x", 7)],
                Some(Refusal::NodeFull {
                    node_id: 1,
                    held: 4,
                    asked: 7,
                    limit: 10,
                }),
            ),
            (
                vec![topic("y", 6), topic("x", 1)],
                Some(Refusal::NodeFull {
                    node_id: 1,
                    held: 10,
                    asked: 1,
                    limit: 10,
                }),
            ),
            (
                vec![topic("a.b", 1)],
                Some(Refusal::TopicExists("a.b".into())),
            ),
            (
                vec![topic("x", 1), topic("x", 1)],
                Some(Refusal::TopicExists("x".into())),
            ),
            (
                vec![topic("a_b", 1)],
                Some(Refusal::NameCollision("a.b".into())),
            ),
            (
                vec![topic("x_", 1), topic("x.", 1)],
                Some(Refusal::NameCollision("x_".into())),
            ),
            (
                vec![topic("", 1)],
                Some(Refusal::InvalidName("it is empty")),
            ),
            (vec![heavy], Some(Refusal::OverridesTooLarge)),
        ] {
            for validate_only in [false, true] {
                let decision = create(&image(), topics.clone(), validate_only);
                let Outcome::CreatedTopics(results) = decision.outcome else {
                    panic!("refused")
                };
                assert_eq!(results.last().unwrap().clone().err(), expected);
                let created = results
                    .iter()
                    .filter(|result| result.is_ok() && !validate_only)
                    .count();
                assert_eq!(decision.records.len(), created, "{expected:?}");
                assert_eq!(decision.image.topics().count(), 1 + created, "{expected:?}");
            }
        }
    }

    #[test]
    fn too_many_partitions_refuse_the_whole_command() {
        for counts in [[10_000, 1], [i32::MAX, i32::MAX], [-5, 10_001]] {
            let decision = create(
                &image(),
                vec![topic("x", counts[0]), topic("y", counts[1])],
                false,
            );
            assert_eq!(
                decision.outcome,
                Outcome::Refused(Refusal::TooManyPartitions)
            );
            assert_eq!(decision.records, []);
        }
    }

    #[test]
    fn deletion_frees_the_name_and_the_room_and_leaves_a_tombstone_until_forgotten() {
        let (image, rng) = (image(), &mut Rng::with_seed(2));
        let id = image.topic_by_name("a.b").unwrap().id;
        assert_eq!(
            decide(Command::ForgetTopic(id), &image, rng).records,
            [],
            "it is still live"
        );

        let name = TopicRef::Name("a.b".into());
        let deleted = decide(
            Command::DeleteTopics(vec![TopicRef::Id(id), name, TopicRef::Id(id)]),
            &image,
            rng,
        );
        let expected = vec![
            Ok(DeletedTopic {
                id,
                name: "a.b".into(),
            }),
            Err(Refusal::UnknownTopicName),
            Err(Refusal::UnknownTopicId),
        ];
        assert_eq!(deleted.outcome, Outcome::DeletedTopics(expected));

        // `create` draws the same ids each time, and must skip the tombstone's.
        let image = create(&deleted.image, vec![topic("a_b", 10)], false).image;
        assert_ne!(image.topic_by_name("a_b").unwrap().id, id);
        assert_eq!(image.deleted_topics().collect::<Vec<_>>(), [id]);
        assert_eq!(
            decide(Command::ForgetTopic(id), &image, rng)
                .image
                .deleted_topics()
                .count(),
            0
        );
    }
}
