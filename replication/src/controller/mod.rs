//! The controller: decides changes to the metadata and makes them durable through Raft.

mod command;

pub use command::{
    Command, CreatedTopic, DeletedTopic, Layout, MAX_OVERRIDE_BYTES, MAX_PARTITIONS_PER_COMMAND,
    NewTopic, Outcome, Refusal, TopicRef,
};
