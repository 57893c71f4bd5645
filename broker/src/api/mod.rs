//! The Kafka APIs, one file each.

pub mod cluster;
pub mod create_topics;
pub mod delete_topics;
pub mod describe_cluster;
pub mod describe_configs;
pub mod describe_topic_partitions;
#[cfg(test)]
mod fake;
pub mod find_coordinator;
pub mod init_producer_id;
pub mod list_partition_reassignments;
mod listing;
pub mod metadata;
mod refusal;
