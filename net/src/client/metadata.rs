//! A topic's id, and the broker that leads each of its partitions.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::MetadataRequest;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use uuid::Uuid;

use super::{Connection, Error, topic_name};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicMetadata {
    pub name: String,
    /// Nil on a broker from before topic ids.
    pub id: Uuid,
    /// In order of node id. Every partition is under exactly one.
    pub leaders: Vec<Leader>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leader {
    pub node_id: i32,
    /// `HOST:PORT`, as advertised.
    pub address: String,
    /// Ascending, and never empty.
    pub partitions: Vec<i32>,
}

impl TopicMetadata {
    pub fn partition_count(&self) -> usize {
        self.leaders
            .iter()
            .map(|leader| leader.partitions.len())
            .sum()
    }

    pub fn leader_of(&self, partition: i32) -> Option<&Leader> {
        self.leaders
            .iter()
            .find(|leader| leader.partitions.binary_search(&partition).is_ok())
    }
}

impl Connection {
    /// Describes a topic without creating it. While a partition has no leader, the answer is a
    /// retriable refusal.
    pub fn topic_metadata(&mut self, name: &str) -> Result<TopicMetadata, Error> {
        let wanted = MetadataRequestTopic::default().with_name(Some(topic_name(name)));
        let request = MetadataRequest::default()
            .with_topics(Some(vec![wanted]))
            .with_allow_auto_topic_creation(false);
        let reply = self.call(&request)?;
        let [topic] = &reply.topics[..] else {
            return Err(self.malformed("it does not describe the one topic asked for"));
        };
        let action = || format!("find the leaders of topic {name}");
        Error::check(topic.error_code, None, action)?;

        let mut led = BTreeMap::<i32, Vec<i32>>::new();
        for partition in &topic.partitions {
            led.entry(partition.leader_id.0)
                .or_default()
                .push(partition.partition_index);
        }
        let leaderless = || Error::Refused {
            action: action(),
            code: ResponseError::LeaderNotAvailable.code(),
            detail: String::new(),
        };
        if led.is_empty() {
            return Err(leaderless());
        }
        let mut leaders = Vec::new();
        for (node_id, mut partitions) in led {
            let broker = reply
                .brokers
                .iter()
                .find(|broker| broker.node_id.0 == node_id);
            let broker = broker.ok_or_else(leaderless)?;
            partitions.sort_unstable();
            leaders.push(Leader {
                node_id,
                address: host_and_port(&broker.host, broker.port),
                partitions,
            });
        }
        Ok(TopicMetadata {
            name: name.to_owned(),
            id: topic.topic_id,
            leaders,
        })
    }
}

/// `HOST:PORT`, with an IPv6 address in brackets.
pub fn host_and_port(host: &str, port: i32) -> String {
    if host.contains(':') && !host.starts_with('[') {
        format!("[{host}]:{port}")
    } else {
        format!("{host}:{port}")
    }
}
