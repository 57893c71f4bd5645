//! The transaction coordinator: each transactional id's producer, and its transaction.
//!
//! An id belongs to one partition of `__transaction_state`, and lives in that one's
//! [seat](crate::coordinator). A transaction's partitions and its decision are committed before they are
//! answered for. Markers then go to the partitions as letters, until each has said that it has its own.
//!
//! | Module | Owns |
//! |---|---|
//! | `state` | One id: what each request may do to it |
//! | `entry` | What the coordinator keeps beside that: its memory, its timeouts and the requests that wait |
//! | `marking` | Which partitions still lack a decision's marker |
//! | `table` | One partition's ids, and the order of their records, answers and markers |
//! | `record` | Kafka's format |

mod entry;
mod marking;
mod record;
mod request;
mod state;
mod table;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use dhara_replication::link::Envelope;
use dhara_replication::metadata::Image;

pub use self::request::*;
pub use self::state::{State, Status};
use crate::config::Settings;
use crate::coordinator::{Runtime, Setup, Surroundings};

pub const TRANSACTIONS_TOPIC: &str = "__transaction_state";
/// The format level at which every node knows of transactions.
pub const TRANSACTIONS_LEVEL: u32 = 2;

pub type Coordinator<T> = Runtime<table::Ids, T>;

/// What all of a shard's transactional ids share.
pub struct Own {
    pub image: Arc<Image>,
    id_expiration_ms: i64,
    /// For the caller to post.
    pub letters: Vec<Envelope>,
}

type Around = Surroundings<Own>;

pub fn coordinator<T>(setup: Setup, settings: &Settings) -> Coordinator<T> {
    let own = Own {
        image: Default::default(),
        id_expiration_ms: settings.transactions.id_expiration_ms,
        letters: Vec::new(),
    };
    Runtime::new(setup, own)
}
