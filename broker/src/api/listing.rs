//! What Metadata, DescribeCluster and DescribeTopicPartitions report alike.

use dhara_replication::metadata::{Image, check_topic_name};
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

pub(super) fn topic_name(name: &str) -> TopicName {
    TopicName(name.to_owned().into())
}

pub(super) fn broker_ids(ids: &[i32]) -> Vec<BrokerId> {
    ids.iter().copied().map(BrokerId).collect()
}
