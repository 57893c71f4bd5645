//! The group coordinator: members, assignments and committed offsets.
//!
//! A group belongs to one partition of `__consumer_offsets`, and lives on the shard that leads it.
//! A request changes the group at once and leaves records, and its answer waits until all of
//! that group's are committed. A new leader replays those records. Nothing here does I/O or
//! reads a clock.
//!
//! | Module | Owns |
//! |---|---|
//! | `coordinator`, `seat`, `writer` | Which partitions are led here, loading them, and when an answer may leave |
//! | `table`, `group` | One partition's groups, their timers, and the change of protocol |
//! | `classic` | JoinGroup, SyncGroup, Heartbeat and LeaveGroup |
//! | `consumer`, `assign` | KIP-848, and its assignors |
//! | `offsets` | What a group has committed |
//! | `record`, `embedded` | Kafka's formats |

mod assign;
mod catalog;
mod classic;
mod consumer;
mod coordinator;
mod embedded;
mod group;
mod offsets;
mod record;
mod request;
mod seat;
mod table;
#[cfg(test)]
mod tests;
mod turn;
mod wire;
mod writer;

pub use self::assign::Assignor;
pub use self::coordinator::{Coordinator, Setup, partition_of};
pub use self::record::{Client, Committed, Protocol};
pub use self::request::*;

pub const OFFSETS_TOPIC: &str = "__consumer_offsets";
