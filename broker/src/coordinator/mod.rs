//! What the group and the transaction coordinator share, and the two side by side on one shard.
//!
//! Each keeps its state in an internal topic, and has a *seat* for every partition of it that the shard
//! leads. A request changes that seat's table at once and leaves records, and its answer waits until
//! they are committed. A new leader replays them. Nothing here does I/O or reads a clock.
//!
//! | Module | Owns |
//! |---|---|
//! | `runtime`, `seat` | Which partitions are led here, loading them, and when an answer may leave |
//! | `table`, `alarms` | What a coordinator's own logic must provide, and when each of its ids is woken |
//! | `writer`, `wire` | Batches of records, in Kafka's encodings |
//! | `pair` | A shard's two coordinators and the letters that they exchange with partitions. Only it imports them |

mod alarms;
mod pair;
mod runtime;
mod seat;
mod table;
pub mod wire;
pub mod writer;

pub use self::alarms::Alarms;
pub use self::pair::{Asker, Coordinators};
pub use self::runtime::{Returned, Runtime, Setup, log_of, partition_of};
pub use self::table::{Books, Denial, Surroundings, Table, Ticket, keep, kept_key};
