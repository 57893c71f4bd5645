//! What Metadata, DescribeCluster and DescribeTopicPartitions report alike.

use dhara_replication::metadata::{Image, Liveness, Partition, check_topic_name};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{BrokerId, TopicName};
use kafka_protocol::protocol::StrBytes;

// Authorized operations are a bit for each ACL operation. With no access control, a client may do
// all that applies to the resource.
const READ: i32 = 1 << 3;
const WRITE: i32 = 1 << 4;
const CREATE: i32 = 1 << 5;
const DELETE: i32 = 1 << 6;
const ALTER: i32 = 1 << 7;
const DESCRIBE: i32 = 1 << 8;
const CLUSTER_ACTION: i32 = 1 << 9;
const DESCRIBE_CONFIGS: i32 = 1 << 10;
const ALTER_CONFIGS: i32 = 1 << 11;
const IDEMPOTENT_WRITE: i32 = 1 << 12;
const ADMINISTER: i32 = CREATE | ALTER | DESCRIBE | DESCRIBE_CONFIGS | ALTER_CONFIGS;

pub(super) const TOPIC_OPERATIONS: i32 = ADMINISTER | READ | WRITE | DELETE;
pub(super) const CLUSTER_OPERATIONS: i32 = ADMINISTER | CLUSTER_ACTION | IDEMPOTENT_WRITE;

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
