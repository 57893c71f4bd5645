//! One shard's partitions on disk: record batches, segments, indexes, the journal, the tail cache,
//! recovery, retention, compaction, the scrub and repair.
//!
//! A start opens the [`DataFolder`], runs [`recover`], and gives each shard's [`Handover`] to a
//! [`Store`]. `docs/storage.md` explains the design and the formats.

#![warn(clippy::disallowed_methods)]

pub mod batch;
mod block;
mod checkpoint;
mod cleaner;
mod courtesy;
mod damage;
pub mod disk;
mod error;
mod files;
#[expect(clippy::disallowed_methods, reason = "it draws a real disk's id")]
mod folder;
mod frame;
mod index;
mod journal;
mod layout;
mod log;
mod recovery;
mod snapshot;
mod soundness;
mod space;
mod store;
mod timings;
mod window;

pub use block::{BLOCK, Blocks};
pub use cleaner::{Supply, Want};
pub use courtesy::Courtesy;
pub use damage::outline::EpochStarts;
pub use damage::walk::Cause;
pub use error::Error;
pub use folder::DataFolder;
pub use layout::LogKey;
pub use log::contents::Rolling;
pub use log::upkeep::{Aging, Compaction, Retention, Spread};
pub use log::{LogState, Thresholds};
pub use recovery::{Handover, Plan, Report, Topic, recover, salvage};
pub use snapshot::{Fault, Finding, Snapshot, StoredLog, rehearse_salvage, walk_segment};
pub use space::{Allowance, SpaceKeeper};
pub use store::{Counters, Damage, Event, FileRange, Limits, LogId, Offsets, Span, Step, Store};
pub use timings::Timings;

/// How long a relaxed log's acknowledged records may stay unflushed, on a disk that keeps up.
pub const RELAXED_FLUSH_MS: u64 = 200;
