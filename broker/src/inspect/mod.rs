//! What a node tells of itself, to its own HTTP thread and to other nodes' for their consoles and metrics.
//!
//! [`HOST_SHARD`](crate::shard::HOST_SHARD) takes each question in its background queue, and gathers
//! the answer from all shards. An answer stays bytes until it reaches the HTTP thread that asked.

mod answer;
mod health;
mod report;
mod sockets;
mod vitals;

pub use self::health::{Copies, Health, Trouble};
pub use self::report::{Page, Pulse, Question, Report, Seek, ShardPulse, Share};
pub use self::sockets::{Sockets, adopt, ask};
pub use self::vitals::Vitals;
