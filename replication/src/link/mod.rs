//! Links: the sockets between a leader's shard and a follower's, as bytes and free of I/O.

pub(crate) mod letter;
pub(crate) mod message;
mod output;
mod pacer;

use serde::{Deserialize, Serialize};

pub use self::letter::{Envelope, Letter};
pub use self::message::LinkError;
pub use self::output::Output;
pub(crate) use self::pacer::Pacer;

/// Each pair of shards has a socket for each of these, so that a backlog never delays a commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Lane {
    /// For followers that are in step with their leader.
    Live,
    /// For followers with a backlog.
    CatchUp,
    /// The same, at a limited rate.
    Paced,
}

/// Where a link leads: to one shard of one run of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Route {
    pub node: i32,
    pub node_epoch: i64,
    pub shard: u32,
    pub lane: Lane,
}
