//! The Kafka APIs, one file each.

pub mod cluster;
