//! What the cluster has agreed on: its brokers, topics, partitions and producer ids.
//!
//! An [`Image`] is that state at one point of the metadata log. It changes only by applying a
//! [`Record`], the same way for live traffic, log replay and snapshots. Nothing here does I/O.

mod image;
mod record;
mod topic;

pub use image::{Broker, Image};
pub use record::{DecodeError, FORMAT_LEVEL, Record};
pub use topic::{NodeIds, Partition, Topic, check_topic_name};
