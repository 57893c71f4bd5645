//! The group coordinator: members, assignments and committed offsets.
//!
//! A group belongs to one partition of `__consumer_offsets`, and lives on the shard that leads it.
//! An answer waits in that one's [seat](crate::coordinator) until all of its group's records are committed.
//!
//! | Module | Owns |
//! |---|---|
//! | `table`, `group` | One partition's groups, their timers, the change of protocol, and who may commit |
//! | `classic` | JoinGroup, SyncGroup, Heartbeat and LeaveGroup |
//! | `consumer`, `assign` | KIP-848, and its assignors |
//! | `offsets` | What a group has committed, and what waits for a transaction |
//! | `roll` | A group as operators are shown it |
//! | `record`, `embedded` | Kafka's formats |

mod assign;
mod catalog;
mod classic;
mod consumer;
mod embedded;
mod group;
mod offsets;
mod record;
mod request;
mod roll;
mod table;
#[cfg(test)]
mod tests;
mod turn;

pub use self::assign::Assignor;
pub use self::consumer::compile_pattern;
pub use self::record::{Client, Committed, Protocol};
pub use self::request::*;
pub use self::roll::{Attendee, Standing};
use crate::config::GroupSettings;
pub use crate::coordinator::{Denial, keep};
use crate::coordinator::{Runtime, Setup};

pub const OFFSETS_TOPIC: &str = "__consumer_offsets";

pub type Coordinator<T> = Runtime<table::Groups, T>;

pub fn coordinator<T>(setup: Setup, settings: GroupSettings, seed: u64) -> Coordinator<T> {
    let own = turn::Own {
        catalog: Default::default(),
        settings,
        random: fastrand::Rng::with_seed(seed),
    };
    Runtime::new(setup, own)
}
