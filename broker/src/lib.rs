//! A Kafka-compatible broker whose every acknowledgement is on disk.
//!
//! `docs/architecture.md` traces a produce and a fetch through these modules.

mod access;
mod api;
pub mod cli;
mod clock;
pub mod config;
#[warn(clippy::disallowed_methods)]
mod coordinator;
mod executor;
#[warn(clippy::disallowed_methods)]
mod groups;
mod http;
mod inspect;
mod moment;
pub mod serve;
mod shard;
mod text;
#[warn(clippy::disallowed_methods)]
mod transactions;

/// What the targets in `fuzz/` enter by. It is no promise to anybody else.
#[doc(hidden)]
pub mod fuzzing {
    pub use crate::access::{TokenKeys, sasl};
    pub use crate::coordinator::{Runtime, Setup, Table};
    pub use crate::inspect::{Question, Report};
    pub use crate::moment::{parse as parse_moment, show as show_moment};

    pub mod groups {
        pub use crate::groups::{
            Claim, Commit, Committed, ConsumerHeartbeat, Join, Protocol, Reply, Request, Sync,
            coordinator,
        };
    }

    pub mod transactions {
        pub use crate::transactions::{Request, coordinator, one_partition};
    }
}
