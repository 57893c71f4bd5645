//! Replica state and the Raft controller.

pub mod controller;
pub mod link;
pub mod metadata;
pub mod replica;
