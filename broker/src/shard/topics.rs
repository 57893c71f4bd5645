//! A shard's view of the topics.
//!
//! A change arrives in two steps. First every shard's partitions follow it, and only then does any
//! shard show it to clients, so a request never reaches an owner that lacks its partition.

use std::rc::Rc;
use std::sync::Arc;

use dhara_replication::metadata::{Image, Partition, Topic};
use dhara_storage::LogKey;
use kafka_protocol::ResponseError;
use rustc_hash::FxHashMap;
use uuid::Uuid;

use super::Shard;
use crate::clock;
use crate::config::TopicSettings;

/// A topic, as a request names it.
#[derive(Clone, Copy, Debug)]
pub enum TopicId<'a> {
    Name(&'a str),
    Id(Uuid),
}

/// A topic with its settings worked out.
pub struct Served {
    topic: Arc<Topic>,
    pub settings: TopicSettings,
}

impl Served {
    pub fn name(&self) -> &str {
        &self.topic.name
    }

    pub fn is_internal(&self) -> bool {
        self.topic.is_internal()
    }

    pub fn partition(&self, index: i32) -> Option<&Partition> {
        self.topic.partition(index)
    }

    pub fn key(&self, partition: i32) -> Result<LogKey, ResponseError> {
        let key = LogKey {
            topic: self.topic.id,
            partition,
        };
        (self.topic.partition(partition).map(|_| key)).ok_or(ResponseError::UnknownTopicOrPartition)
    }
}

#[derive(Default)]
pub(super) struct Topics {
    pub image: Arc<Image>,
    served: FxHashMap<Uuid, Rc<Served>>,
    /// The image whose first step is done.
    next: Option<(Arc<Image>, Arc<[Uuid]>)>,
}

impl Shard {
    pub fn topic(&self, named: TopicId<'_>) -> Result<Rc<Served>, ResponseError> {
        let find = |image: &Image| match named {
            TopicId::Name(name) => image.topic_by_name(name).cloned(),
            TopicId::Id(id) => image.topic_by_id(id).cloned(),
        };
        let topics = self.topics.borrow();
        let id = match named {
            TopicId::Name(name) => topics.image.topic_by_name(name).map(|topic| topic.id),
            TopicId::Id(id) => Some(id),
        };
        if let Some(served) = id.and_then(|id| topics.served.get(&id)) {
            return Ok(Rc::clone(served));
        }
        // Another shard may have taken the second step, and told a client of the topic.
        match (
            topics
                .next
                .as_ref()
                .and_then(|(image, _)| Some((image, find(image)?))),
            named,
        ) {
            (Some((image, topic)), _) => Ok(self.work_out(image, topic)),
            (None, TopicId::Name(_)) => Err(ResponseError::UnknownTopicOrPartition),
            (None, TopicId::Id(_)) => Err(ResponseError::UnknownTopicId),
        }
    }

    fn work_out(&self, image: &Image, topic: Arc<Topic>) -> Rc<Served> {
        let settings = self
            .node
            .settings
            .live(image, self.node.id)
            .topic(&topic.overrides);
        Rc::new(Served { topic, settings })
    }

    /// The first step: makes, changes and deletes this shard's partitions of the changed topics.
    pub fn follow_image(&self, image: Arc<Image>, changed: Arc<[Uuid]>) {
        (self.partitions()).follow_image(Arc::clone(&image), &changed, clock::now());
        (self.coordinators()).follow_image(&image, &changed, clock::now());
        let mut topics = self.topics.borrow_mut();
        let unserved = self.partitions().unserved();
        if unserved > 0 && topics.image.brokers().next().is_none() {
            tracing::warn!(
                "{unserved} partitions belong to no known topic. They are kept, and not served"
            );
        }
        topics.next = Some((image, changed));
    }

    /// The second step: shows the image to clients.
    pub fn show_image(&self) {
        let mut topics = self.topics.borrow_mut();
        let (image, changed) = topics.next.take().expect("the first step is done");
        for &id in changed.iter() {
            match image.topic_by_id(id) {
                Some(topic) => topics
                    .served
                    .insert(id, self.work_out(&image, Arc::clone(topic))),
                None => topics.served.remove(&id),
            };
        }
        if !image.has_same_settings(&topics.image, self.node.id) {
            for served in topics.served.values_mut() {
                *served = self.work_out(&image, Arc::clone(&served.topic));
            }
        }
        topics.image = image;
    }
}
