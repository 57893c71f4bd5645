//! Replica state and the Raft controller.
