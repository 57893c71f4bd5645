//! A cluster as one broker sees it, for scripts that wait for a state or count changes of it.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use dhara_net::client::{Connection, Quorum};
use kafka_protocol::messages::{BrokerId, MetadataRequest};
use serde::Serialize;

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
    let Quorum { leader, epoch, .. } = connection.quorum()?;
    ensure!(leader >= 0, "the controller has no leader");
    Ok(Controller { leader, epoch })
}
