//! The sockets on which a leader's shard pushes batches to a follower's shard.

use serde::{Deserialize, Serialize};

/// What a socket carries. Each kind has sockets of its own, so that none waits behind another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Lane {
    /// New batches, for followers that keep up.
    Live,
    /// Older batches, for followers that are behind.
    CatchUp,
    /// Older batches, under a rate limit.
    Paced,
}

/// The far end of a socket: one shard of one registration of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Route {
    pub node: i32,
    pub node_epoch: i64,
    pub shard: u32,
    pub lane: Lane,
}
