//! Why the controller declines a command, in words for the client.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::command::{
    MAX_ACCESS_BYTES, MAX_BROKERS, MAX_OVERRIDE_BYTES, MAX_PARTITIONS_PER_COMMAND, MAX_TOMBSTONES,
};
use crate::metadata::NameFault;

/// What is wrong with a list of replicas.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum AssignmentFault {
    #[error("it names no broker")]
    Empty,
    #[error("it names broker {0} twice")]
    Repeated(i32),
    #[error("it names broker {0}, which is not registered")]
    Unregistered(i32),
    #[error("it has {found} replicas, and the topic's other partitions have {expected}")]
    OtherFactor { found: usize, expected: usize },
    #[error("none of its brokers is active")]
    NoneActive,
}

/// Why a change was not made. The text is meant for the client.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    #[error("The topic name is not valid: {0}.")]
    InvalidName(NameFault),
    #[error("The name collides with topic '{0}': '.' and '_' count as the same character.")]
    NameCollision(Arc<str>),
    #[error("Topic '{0}' already exists.")]
    TopicExists(Arc<str>),
    #[error("No topic has this name.")]
    UnknownTopicName,
    #[error("No topic has this id.")]
    UnknownTopicId,
    #[error("A topic needs at least 1 partition, not {0}.")]
    InvalidPartitions(i32),
    #[error(
        "The replication factor must be from 1 to the number of brokers ({brokers}), not {asked}."
    )]
    InvalidReplicationFactor { asked: i16, brokers: usize },
    #[error("The assignment of partition {partition} is not valid: {reason}.")]
    InvalidAssignment {
        partition: usize,
        reason: AssignmentFault,
    },
    #[error("One request may create or reassign at most {MAX_PARTITIONS_PER_COMMAND} partitions.")]
    TooManyPartitions,
    #[error(
        "Node {node_id} holds {held} partitions and has memory for {limit}, so it cannot take \
         {asked} more. Raise --memory, or delete topics."
    )]
    NodeFull {
        node_id: i32,
        held: usize,
        asked: usize,
        limit: usize,
    },
    #[error(
        "The settings of all topics, nodes and groups together may take {MAX_OVERRIDE_BYTES} bytes. Use shorter values, or delete topics."
    )]
    OverridesTooLarge,
    #[error(
        "The disk that holds the cluster's metadata is full. Free some space, or delete topics."
    )]
    DiskFull,
    #[error("The controller has too many requests waiting. Try again.")]
    Busy,
    #[error(
        "The controller has no quorum, so nothing was changed. Start the voters that are down, \
         and try again."
    )]
    NoQuorum,
    #[error(
        "The change was proposed but not confirmed in time, and may yet take effect. Look before \
         you try again."
    )]
    Unknown,
    #[error("Nodes are still removing the files of deleted topics. Try again.")]
    StillDeleting,
    #[error(
        "Node {node} has not removed the files of deleted topics, and the cluster remembers at \
         most {MAX_TOMBSTONES} of them. Start that node, or unregister it."
    )]
    TooManyTombstones { node: i32 },
    #[error("No broker is active, so new partitions would have no leader.")]
    NoActiveBroker,
    #[error("The topic has no partition {0}.")]
    UnknownPartition(i32),
    #[error("The topic already has {has} partitions, so it cannot grow to {asked}.")]
    NotMorePartitions { has: usize, asked: i32 },
    #[error("The request adds {added} partitions, but assigns brokers to {assigned}.")]
    AssignmentCount { added: usize, assigned: usize },
    #[error("The request forbids changing the replication factor, here from {from} to {to}.")]
    FactorChange { from: usize, to: usize },
    #[error("The partition is not being reassigned.")]
    NoReassignment,
    #[error(
        "This would drop the only replicas that may hold every committed record. Wait until one \
         of the partition's original replicas is in sync."
    )]
    UncleanCancel,
    #[error("The partition needs no election.")]
    ElectionNotNeeded,
    #[error("The preferred leader, node {0}, is not in sync.")]
    PreferredLeaderNotAvailable(i32),
    #[error("None of the partition's replicas is active.")]
    NoReplicaAvailable,
    #[error("Node {0} is not registered.")]
    UnknownNode(i32),
    #[error("Node {0} is still running. Stop it, and try again.")]
    NodeNotFenced(i32),
    #[error("This registration of node {0} has ended.")]
    StaleRegistration(i32),
    #[error(
        "The cluster writes format level {cluster}, and this node reads only up to {node}. Run a \
         newer release."
    )]
    FormatTooOld { cluster: u32, node: u32 },
    #[error("This data folder belongs to node {0}. Start with --node-id {0}.")]
    DiskOfOtherNode(i32),
    #[error("A cluster may have at most {MAX_BROKERS} brokers. Unregister those that are gone.")]
    TooManyBrokers,
    /// A request that makes no sense, with a whole sentence that says why.
    #[error("{0}")]
    Invalid(String),
    #[error("Other requests keep changing these settings, so this one changed nothing. Try again.")]
    SettingsChanged,
    #[error("All users, ACLs and quotas together may take {MAX_ACCESS_BYTES} bytes. Delete some.")]
    AccessTooLarge,
    #[error("The request changes or searches too much at once. Split it up.")]
    TooManyChanges,
    #[error("The user has no such credential.")]
    NoSuchCredential,
}

impl Refusal {
    /// For what the nodes of an older release would not understand or obey. It is spelled out, since
    /// those nodes have to read it too.
    pub fn needs_upgrade(what: &str) -> Self {
        Self::Invalid(format!(
            "Not every node is known to run a release that supports {what}. Upgrade every node \
             first, and unregister those that are gone."
        ))
    }
}
