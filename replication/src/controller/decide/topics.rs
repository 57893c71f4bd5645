//! Creating, growing and deleting topics, and forgetting the deleted ones.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;
use uuid::Uuid;

use super::draft::Draft;
use super::settings::Rules;
use super::{placement, random_id};
use crate::controller::command::{
    CreatedTopic, DeletedTopic, Layout, MAX_PARTITIONS_PER_COMMAND, MAX_TOMBSTONES, MorePartitions,
    NewTopic, Outcome, Refusal, TopicRef,
};
use crate::metadata::{
    Image, Liveness, NodeIds, Partition, PastDurability, Record, Tombstone, Topic, check_topic_name,
};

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

impl Draft {
    pub fn create_topics(
        &mut self,
        topics: Vec<NewTopic>,
        validate_only: bool,
        rng: &mut Rng,
    ) -> Result<Outcome, Refusal> {
        check_total(topics.iter().map(|topic| match &topic.layout {
            Layout::Counts { partitions, .. } => usize::try_from(*partitions).unwrap_or(0),
            Layout::Assigned(partitions) => partitions.len(),
        }))?;
        // A deleted partition keeps its memory until its files are gone.
        let is_still_deleting = self.image.brokers().any(|broker| {
            let deleted = self.image.deleted_replica_count(broker.profile.id);
            broker.liveness == Liveness::Active && deleted > broker.profile.max_partitions / 4
        });
        if is_still_deleting && !validate_only {
            return Err(Refusal::StillDeleting);
        }
        let results = topics
            .into_iter()
            .map(|topic| self.create_topic(topic, rng));
        Ok(Outcome::CreatedTopics(results.collect()))
    }

    fn create_topic(&mut self, new: NewTopic, rng: &mut Rng) -> Result<CreatedTopic, Refusal> {
        check_new_name(&self.image, &new.name)?;
        let partitions = self.place(&[], &new.layout, self.rules(&new.overrides), rng)?;
        self.check_override_room(Image::bytes_of(&new.overrides))?;
        let id = std::iter::repeat_with(|| random_id(rng))
            .find(|&id| self.image.topic_by_id(id).is_none() && !self.image.is_deleted(id))
            .expect("the ids never end");
        let created = CreatedTopic {
            id,
            partitions: partitions.len() as i32,
            replication_factor: partitions[0].replicas.len() as i16,
        };
        self.push(Record::CreateTopic(Arc::new(Topic {
            id,
            name: new.name.into(),
            partitions,
            overrides: new.overrides,
            past_durability: PastDurability::default(),
        })));
        Ok(created)
    }

    pub fn create_partitions(
        &mut self,
        topics: &[MorePartitions],
        rng: &mut Rng,
    ) -> Result<Outcome, Refusal> {
        check_total(topics.iter().filter_map(|more| {
            let has = self.image.topic_by_name(&more.name)?.partitions.len();
            usize::try_from(more.total).ok()?.checked_sub(has)
        }))?;
        let mut seen = BTreeSet::new();
        let results = topics.iter().map(|more| {
            if !seen.insert(&more.name) {
                return Err(Refusal::Invalid(
                    "The request names this topic twice.".into(),
                ));
            }
            self.grow_topic(more, rng)
        });
        Ok(Outcome::Each(results.collect()))
    }

    fn grow_topic(&mut self, more: &MorePartitions, rng: &mut Rng) -> Result<(), Refusal> {
        let topic = self
            .image
            .topic_by_name(&more.name)
            .ok_or(Refusal::UnknownTopicName)?;
        if topic.is_internal() {
            return Err(Refusal::Invalid(
                "An internal topic cannot grow, as its keys would change partitions.".into(),
            ));
        }
        let has = topic.partitions.len();
        let added = usize::try_from(more.total).unwrap_or(0).saturating_sub(has);
        let layout = match &more.assigned {
            _ if added == 0 => {
                return Err(Refusal::NotMorePartitions {
                    has,
                    asked: more.total,
                });
            }
            Some(assigned) if assigned.len() != added => {
                return Err(Refusal::AssignmentCount {
                    added,
                    assigned: assigned.len(),
                });
            }
            Some(assigned) => Layout::Assigned(assigned.clone()),
            None => Layout::Counts {
                partitions: added as i32,
                replication_factor: topic.partitions[0].target().len() as i16,
            },
        };
        let partitions = self.place(
            &topic.partitions,
            &layout,
            self.rules(&topic.overrides),
            rng,
        )?;
        self.push(Record::SetPartitions {
            topic: topic.id,
            partitions: (has as u32..).zip(partitions).collect(),
        });
        Ok(())
    }

    /// New partitions to follow `existing`, on brokers that have room for them.
    fn place(
        &self,
        existing: &[Partition],
        layout: &Layout,
        rules: Rules,
        rng: &mut Rng,
    ) -> Result<Vec<Partition>, Refusal> {
        let placed = placement::place(&self.image, existing, layout, rng)?;
        for (node, asked) in count_replicas(&placed) {
            self.check_room(node, asked)?;
        }
        let pinned = matches!(layout, Layout::Assigned(_));
        Ok(placed
            .into_iter()
            .map(|replicas| self.new_partition(rules, replicas, pinned))
            .collect())
    }

    pub fn delete_topics(&mut self, topics: &[TopicRef]) -> Outcome {
        Outcome::DeletedTopics(
            topics
                .iter()
                .map(|topic| self.delete_topic(topic))
                .collect(),
        )
    }

    fn delete_topic(&mut self, topic: &TopicRef) -> Result<DeletedTopic, Refusal> {
        let topic = match topic {
            TopicRef::Name(name) => self
                .image
                .topic_by_name(name)
                .ok_or(Refusal::UnknownTopicName),
            TopicRef::Id(id) => self.image.topic_by_id(*id).ok_or(Refusal::UnknownTopicId),
        }?;
        // Every broker is a holder, since one may still have the files of a replica that moved.
        let holders: NodeIds = self.image.brokers().map(|it| it.profile.id).collect();
        // Dropping a tombstone instead would leave its files on a node for good.
        if self.image.tombstone_count() >= MAX_TOMBSTONES {
            let blame = |&node: &i32| {
                (
                    !self.image.is_active(node),
                    self.image.deleted_replica_count(node),
                )
            };
            let node = holders.into_iter().max_by_key(blame).unwrap_or_default();
            return Err(Refusal::TooManyTombstones { node });
        }
        let counts = count_replicas(topic.partitions.iter().map(|it| &it.replicas));
        let count_of = |node| counts.get(node).map_or(0, |&count| count as u32);
        let tombstone = Tombstone {
            partitions: topic.partitions.len() as u32,
            replica_counts: holders.iter().map(count_of).collect(),
            holders,
        };
        let deleted = DeletedTopic {
            id: topic.id,
            name: topic.name.clone(),
        };
        self.push(Record::DeleteTopic {
            topic: deleted.id,
            tombstone,
        });
        Ok(deleted)
    }

    pub fn forget_topics(&mut self, node: i32, mut topics: Vec<Uuid>) {
        topics.retain(|&id| {
            self.image
                .tombstone(id)
                .is_some_and(|it| it.holders.contains(&node))
        });
        topics.sort_unstable();
        topics.dedup();
        if !topics.is_empty() {
            self.push(Record::ForgetTopics { node, topics });
        }
    }
}

/// This comes before placement, because it bounds what placement allocates.
fn check_total(new_partitions: impl Iterator<Item = usize>) -> Result<(), Refusal> {
    if new_partitions.fold(0, usize::saturating_add) > MAX_PARTITIONS_PER_COMMAND {
        return Err(Refusal::TooManyPartitions);
    }
    Ok(())
}

fn count_replicas<'a>(partitions: impl IntoIterator<Item = &'a NodeIds>) -> BTreeMap<i32, usize> {
    let mut counts = BTreeMap::new();
    for &node in partitions.into_iter().flatten() {
        *counts.entry(node).or_default() += 1;
    }
    counts
}
