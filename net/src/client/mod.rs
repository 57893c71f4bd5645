//! The small Kafka client that our tools and tests share.
//!
//! [`Connection`] blocks and asks one question at a time. A caller that pipelines takes its
//! socket and uses [`wire`], which does no I/O. No call waits beyond the connection's timeout.

mod access;
mod cluster;
mod connection;
mod error;
mod features;
mod groups;
mod log_dirs;
mod login;
mod metadata;
mod offsets;
mod producer_id;
mod quorum;
mod records;
mod security;
mod settings;
mod topics;
pub mod wire;

#[cfg(test)]
mod tests;

pub use cluster::{Node, Placement};
pub use connection::Connection;
pub use error::{Error, error_name};
pub use metadata::{Leader, TopicMetadata, host_and_port};
pub use offsets::LogEdge;
pub use producer_id::ProducerIdentity;
pub use quorum::{Member, Quorum};
pub use security::{Login, Security, SecurityArgs, SecurityError};
pub use settings::{Resource, TopicSetting};
pub use topics::{NewTopic, partition_of_key, topic_name};
