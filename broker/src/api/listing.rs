//! What Metadata, DescribeCluster and DescribeTopicPartitions report alike.

use dhara_replication::metadata::{Image, Liveness, Operation, Partition, check_topic_name};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{BrokerId, TopicName};
use kafka_protocol::protocol::StrBytes;

use super::cluster::Cluster;
use crate::access::On;

/// One that may not describe the cluster is not told what else it may do.
pub(super) fn cluster_operations(cluster: &impl Cluster) -> i32 {
    match cluster.may(Operation::Describe, On::Cluster) {
        true => cluster.operations(On::Cluster),
        false => 0,
    }
}

/// The error for a name that no topic has.
pub(super) fn missing_topic_error(name: &str) -> ResponseError {
    match check_topic_name(name) {
        Ok(()) => ResponseError::UnknownTopicOrPartition,
        Err(_) => ResponseError::InvalidTopicException,
    }
}

pub(super) fn cluster_id(image: &Image) -> StrBytes {
    image.cluster_id().to_owned().into()
}

/// Whether clients are told of a node. One that is stopping may still lead.
pub(super) fn is_listed(image: &Image, node: i32) -> bool {
    image
        .broker(node)
        .is_some_and(|broker| broker.liveness != Liveness::Fenced)
}

/// Clients send admin requests to the "controller". Any node takes them, so this is the node that
/// has just answered, unless it is leaving and another is not.
pub(super) fn controller_id(image: &Image, this_node: i32) -> BrokerId {
    let nodes = [this_node]
        .into_iter()
        .chain(image.brokers().map(|broker| broker.profile.id));
    let listed = nodes.filter(|&node| is_listed(image, node));
    BrokerId(
        listed
            .min_by_key(|&node| !image.is_active(node))
            .unwrap_or(-1),
    )
}

pub(super) fn offline_replicas(image: &Image, partition: &Partition) -> Vec<BrokerId> {
    // The members of the ISR need no look-up.
    let is_offline = |node: &i32| !partition.isr.contains(node) && !is_listed(image, *node);
    partition
        .replicas
        .iter()
        .copied()
        .filter(is_offline)
        .map(BrokerId)
        .collect()
}

pub(super) fn topic_name(name: &str) -> TopicName {
    TopicName(name.to_owned().into())
}

pub(super) fn broker_ids(ids: &[i32]) -> Vec<BrokerId> {
    ids.iter().copied().map(BrokerId).collect()
}

pub(super) fn node_ids(ids: &[BrokerId]) -> Vec<i32> {
    ids.iter().map(|id| id.0).collect()
}
