//! What the controller can be asked, and what it answers.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use uuid::Uuid;

/// The most partitions that one command may create, as in Kafka.
pub const MAX_PARTITIONS_PER_COMMAND: usize = 10_000;

/// The most memory that the setting overrides of all topics may take.
pub const MAX_OVERRIDE_BYTES: usize = 8 << 20;

/// A request to change the cluster's metadata.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Command {
    /// Answered by [`Outcome::CreatedTopics`]. With `validate_only`, nothing changes.
    CreateTopics {
        topics: Vec<NewTopic>,
        validate_only: bool,
    },
    /// Answered by [`Outcome::DeletedTopics`].
    DeleteTopics(Vec<TopicRef>),
    /// Reports that this node has removed a deleted topic's files. Answered by [`Outcome::Done`].
    ForgetTopic(Uuid),
    /// Answered by [`Outcome::ProducerIds`].
    AllocateProducerIds,
}

/// A topic to create.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NewTopic {
    pub name: String,
    pub layout: Layout,
    /// The caller has validated these: the controller does not know the settings.
    pub overrides: BTreeMap<String, String>,
}

/// How a new topic's replicas are placed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Layout {
    /// The controller chooses the brokers. The caller has filled in any defaults.
    Counts {
        partitions: i32,
        replication_factor: i16,
    },
    /// The brokers of each partition, in order of partition.
    Assigned(Vec<Vec<i32>>),
}

/// A topic, as a client names it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TopicRef {
    Name(String),
    Id(Uuid),
}

/// The answer to a [`Command`]. Lists follow the order of the command's list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    CreatedTopics(Vec<Result<CreatedTopic, Refusal>>),
    DeletedTopics(Vec<Result<DeletedTopic, Refusal>>),
    /// Ids that no other block has held or will hold.
    ProducerIds(Range<i64>),
    Done,
    /// The whole command was refused, and nothing changed. Any command can get this.
    Refused(Refusal),
}

/// A topic that was created, or would have been but for `validate_only`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CreatedTopic {
    pub id: Uuid,
    pub partitions: i32,
    pub replication_factor: i16,
}

/// A topic that was deleted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeletedTopic {
    pub id: Uuid,
    pub name: Arc<str>,
}

/// Why a change was not made. The text is meant for the client.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("The topic name is not valid: {0}.")]
    InvalidName(&'static str),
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
        reason: &'static str,
    },
    #[error("One request may create at most {MAX_PARTITIONS_PER_COMMAND} partitions.")]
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
        "The settings of all topics together may take {MAX_OVERRIDE_BYTES} bytes. Use shorter values, or delete topics."
    )]
    OverridesTooLarge,
    #[error(
        "The disk that holds the cluster's metadata is full. Free some space, or delete topics."
    )]
    DiskFull,
    #[error("The controller has too many requests waiting. Try again.")]
    Busy,
}
