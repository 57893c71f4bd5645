//! Agreement between nodes, free of I/O: replicated partitions and the Raft controller.

#![warn(clippy::disallowed_methods)]

pub mod controller;
pub mod hello;
pub mod link;
pub mod metadata;
pub mod partitions;
pub mod release;
pub mod replica;
pub mod simulator;
