//! Agreement between nodes, free of I/O: replicated partitions and the Raft controller.

pub mod controller;
pub mod link;
pub mod metadata;
pub mod partitions;
pub mod replica;
