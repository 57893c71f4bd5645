//! A cluster as one broker sees it, for scripts that wait for a state or count changes of it.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use dhara_net::client::{Connection, Error, topic_name};
use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::{BrokerId, DescribeQuorumRequest, MetadataRequest};
use serde::Serialize;

/// The name under which Kafka describes its controller's log.
const METADATA_TOPIC: &str = "__cluster_metadata";

#[derive(Serialize)]
pub struct Cluster {
    brokers: Vec<i32>,
    controller: Option<Controller>,
    topics: BTreeMap<String, Vec<Partition>>,
}

#[derive(Serialize)]
struct Controller {
    leader: i32,
    epoch: i32,
}

#[derive(Serialize)]
struct Partition {
    index: i32,
    leader: i32,
    epoch: i32,
    replicas: Vec<i32>,
    isr: Vec<i32>,
}

pub fn describe(connection: &mut Connection, with_controller: bool) -> Result<Cluster> {
    let reply = connection.call(&MetadataRequest::default().with_topics(None))?;
    let ids = |nodes: Vec<BrokerId>| nodes.into_iter().map(|node| node.0).collect();
    let topics = reply.topics.into_iter().filter_map(|topic| {
        let partitions = topic.partitions.into_iter().map(|partition| Partition {
            index: partition.partition_index,
            leader: partition.leader_id.0,
            epoch: partition.leader_epoch,
            replicas: ids(partition.replica_nodes),
            isr: ids(partition.isr_nodes),
        });
        Some((topic.name?.to_string(), partitions.collect()))
    });
    Ok(Cluster {
        brokers: reply.brokers.iter().map(|b| b.node_id.0).collect(),
        controller: (with_controller.then(|| controller(connection))).transpose()?,
        topics: topics.collect(),
    })
}

/// Metadata names a controller too, but Kafka picks any broker for that.
fn controller(connection: &mut Connection) -> Result<Controller> {
    let log = TopicData::default()
        .with_topic_name(topic_name(METADATA_TOPIC))
        .with_partitions(vec![PartitionData::default()]);
    let reply = connection.call(&DescribeQuorumRequest::default().with_topics(vec![log]))?;
    let action = || "describe the controller".to_owned();
    Error::check(reply.error_code, reply.error_message.as_ref(), action)?;
    let mut logs = reply.topics.iter().flat_map(|topic| &topic.partitions);
    let log = logs.next().context("a reply to DescribeQuorum is empty")?;
    Error::check(log.error_code, log.error_message.as_ref(), action)?;
    ensure!(log.leader_id.0 >= 0, "the controller has no leader");
    Ok(Controller {
        leader: log.leader_id.0,
        epoch: log.leader_epoch,
    })
}
