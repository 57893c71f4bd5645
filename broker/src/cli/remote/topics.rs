//! Topics as the commands need them: where each partition is led, and its offsets.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, ensure};
use dhara_net::client::{Error, host_and_port, topic_name};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{BrokerId, MetadataRequest};
use uuid::Uuid;

use super::{Passing, Remote};
use crate::config::likely_meant;
use crate::text::counted;

/// These two stand for a time in [`Remote::offsets`].
pub const START: i64 = -2;
pub const END: i64 = -1;

#[derive(Clone)]
pub struct Topic {
    pub name: String,
    pub id: Uuid,
    pub is_internal: bool,
    /// In order, from 0. There is at least one.
    pub partitions: Vec<Partition>,
}

#[derive(Clone)]
pub struct Partition {
    pub index: i32,
    /// With its address.
    pub leader: Option<(i32, String)>,
    pub replicas: Vec<i32>,
    pub isr: Vec<i32>,
}

impl Topic {
    /// The partitions that the user chose, or all if none.
    pub fn choose(&self, chosen: &[i32]) -> Result<Vec<i32>> {
        let count = self.partitions.len();
        for index in chosen {
            ensure!(
                (0..count as i32).contains(index),
                "topic {:?} has no partition {index}: it has {}, numbered from 0",
                self.name,
                counted(count, "partition")
            );
        }
        Ok((0..count as i32)
            .filter(|it| chosen.is_empty() || chosen.contains(it))
            .collect())
    }

    /// Those of the partitions that have a leader.
    pub fn led(&self, partitions: impl IntoIterator<Item = i32>) -> Vec<i32> {
        partitions
            .into_iter()
            .filter(|it| self.leader_of(*it).is_ok())
            .collect()
    }

    fn leader_of(&self, index: i32) -> Result<&str> {
        let leader = self
            .partitions
            .get(index as usize)
            .and_then(|it| it.leader.as_ref());
        let lack = || {
            Passing(format!(
                "partition {index} of topic {:?} has no leader",
                self.name
            ))
        };
        Ok(&leader.ok_or_else(lack)?.1)
    }

    /// The partitions under their leaders' addresses.
    pub fn by_leader(
        &self,
        partitions: impl IntoIterator<Item = i32>,
    ) -> Result<BTreeMap<&str, Vec<i32>>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for index in partitions {
            groups
                .entry(self.leader_of(index)?)
                .or_default()
                .push(index);
        }
        Ok(groups)
    }
}

impl Remote {
    /// Those that the user may see, in order of name.
    pub fn topics(&mut self) -> Result<Vec<Topic>> {
        self.describe(None, false)
    }

    /// Fails at once, and for good, if there is no such topic.
    pub fn topic(&mut self, name: &str) -> Result<Topic> {
        self.find_topic(name, false)
    }

    /// If the topic is missing and `may_create`, the cluster's settings decide whether it is made.
    pub fn find_topic(&mut self, name: &str, may_create: bool) -> Result<Topic> {
        if let Some(topic) = self.describe(Some(name), may_create)?.pop() {
            return Ok(topic);
        }
        let all = self.topics()?;
        Err(match likely_meant(name, all.iter().map(|it| &*it.name)) {
            Some(near) if near == name => {
                Passing(format!("topic {name:?} is being created")).into()
            }
            Some(near) => anyhow!("there is no topic {name:?}; did you mean {near}?"),
            None => anyhow!("there is no topic {name:?}"),
        })
    }

    fn describe(&mut self, name: Option<&str>, may_create: bool) -> Result<Vec<Topic>> {
        let named = |name| vec![MetadataRequestTopic::default().with_name(Some(topic_name(name)))];
        let request = MetadataRequest::default()
            .with_topics(name.map(named))
            .with_allow_auto_topic_creation(may_create);
        let reply = self.any()?.call(&request)?;
        let nodes =
            (reply.brokers.iter()).map(|it| (it.node_id.0, host_and_port(&it.host, it.port)));
        let nodes = BTreeMap::from_iter(nodes);
        self.bootstrap.learn(nodes.values());
        let ids = |all: &[BrokerId]| Vec::from_iter(all.iter().map(|it| it.0));
        let mut topics = Vec::new();
        for topic in reply.topics {
            let name = topic.name.unwrap_or_default().to_string();
            if topic.error_code != ResponseError::UnknownTopicOrPartition.code() {
                Error::check(topic.error_code, None, || format!("find topic {name:?}"))?;
            }
            let mut partitions = Vec::from_iter(topic.partitions.iter().map(|it| Partition {
                index: it.partition_index,
                leader:
                    (nodes.get(&it.leader_id.0)).map(|address| (it.leader_id.0, address.clone())),
                replicas: ids(&it.replica_nodes),
                isr: ids(&it.isr_nodes),
            }));
            partitions.sort_by_key(|it| it.index);
            let (id, is_internal) = (topic.topic_id, topic.is_internal);
            topics.extend((!partitions.is_empty()).then_some(Topic {
                name,
                id,
                is_internal,
                partitions,
            }));
        }
        topics.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(topics)
    }

    /// For each partition, its first record from a time on, or else its end.
    pub fn offsets(
        &mut self,
        topic: &Topic,
        partitions: &[i32],
        time_ms: i64,
    ) -> Result<BTreeMap<i32, i64>> {
        // The end comes first, or a record that arrives between the two questions would be passed over.
        let mut offsets = match time_ms {
            START | END => BTreeMap::new(),
            _ => self.offsets(topic, partitions, END)?,
        };
        for (address, own) in topic.by_leader(partitions.iter().copied())? {
            let found = self.at(address)?.offsets_at(&topic.name, &own, time_ms)?;
            offsets.extend(
                own.into_iter()
                    .zip(found)
                    .filter(|(_, offset)| *offset >= 0),
            );
        }
        ensure!(
            offsets.len() == partitions.len(),
            "a leader of topic {:?} gave no offset",
            topic.name
        );
        Ok(offsets)
    }
}
