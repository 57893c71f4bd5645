//! Creating and deleting topics.

use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::{CreateTopicsRequest, DeleteTopicsRequest, TopicName};
use kafka_protocol::protocol::StrBytes;

use super::{Connection, Error};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NewTopic {
    pub name: String,
    pub partitions: i32,
    /// -1 takes the broker's default.
    pub replication_factor: i16,
    pub configs: Vec<(String, String)>,
}

impl NewTopic {
    /// A topic with the broker's default replication and settings.
    pub fn new(name: &str, partitions: i32) -> Self {
        Self {
            name: name.to_owned(),
            partitions,
            replication_factor: -1,
            configs: Vec::new(),
        }
    }

    #[must_use]
    pub fn with_config(mut self, name: &str, value: &str) -> Self {
        self.configs.push((name.to_owned(), value.to_owned()));
        self
    }
}

/// Where Kafka's Java client puts a record with this key.
pub fn partition_of_key(key: &[u8], partitions: usize) -> usize {
    (murmur2::murmur2(key, murmur2::KAFKA_SEED) & 0x7fff_ffff) as usize % partitions
}

pub fn topic_name(name: &str) -> TopicName {
    TopicName(StrBytes::from_string(name.to_owned()))
}

impl Connection {
    /// Creates a topic. Apache Kafka answers before the new leaders are ready to serve.
    pub fn create_topic(&mut self, topic: &NewTopic) -> Result<(), Error> {
        let configs = topic.configs.iter().map(|(name, value)| {
            CreatableTopicConfig::default()
                .with_name(name.clone().into())
                .with_value(Some(value.clone().into()))
        });
        let creatable = CreatableTopic::default()
            .with_name(topic_name(&topic.name))
            .with_num_partitions(topic.partitions)
            .with_replication_factor(topic.replication_factor)
            .with_configs(configs.collect());
        let request = CreateTopicsRequest::default()
            .with_topics(vec![creatable])
            .with_timeout_ms(self.timeout_ms());
        let reply = self.call(&request)?;
        let [result] = &reply.topics[..] else {
            return Err(self.malformed("it does not answer for the one topic to create"));
        };
        Error::check(result.error_code, result.error_message.as_ref(), || {
            format!("create topic {}", topic.name.escape_debug())
        })
    }

    pub fn delete_topic(&mut self, name: &str) -> Result<(), Error> {
        let request = DeleteTopicsRequest::default()
            .with_topic_names(vec![topic_name(name)])
            .with_timeout_ms(self.timeout_ms());
        // v6 only moves the names to another field, to sit beside ids.
        let version = self.version_up_to::<DeleteTopicsRequest>(5)?;
        let reply = self.call_at(&request, version)?;
        let [result] = &reply.responses[..] else {
            return Err(self.malformed("it does not answer for the one topic to delete"));
        };
        Error::check(result.error_code, result.error_message.as_ref(), || {
            format!("delete topic {name}")
        })
    }
}
