//! The questions and their answers.
//!
//! They travel between nodes in postcard's format, so a later release adds a question and changes none.

use std::collections::BTreeMap;

use dhara_replication::partitions::{Led, Volume};
use dhara_storage::{LogKey, Timings};
use serde::{Deserialize, Serialize};

use crate::groups::Standing;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Question {
    /// For a [`Report`].
    Report { with_groups: bool },
    /// For a group's members, from its coordinator.
    Members(String),
    /// For a `Page` or an error code, from the partition's leader.
    Records(LogKey, Seek),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Seek {
    /// Or the nearest that the log has.
    Offset(i64),
    Time(i64),
    /// So many offsets before the end.
    Last(i64),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    pub pulse: Pulse,
    pub led: Vec<Led>,
    pub groups: Vec<Standing>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Pulse {
    /// By the wall clock. Counters began then.
    pub started_ms: i64,
    /// By the node's steady clock.
    pub taken_ms: u64,
    /// `None` if it has none that it hears from.
    pub controller: Option<i32>,
    pub resident_bytes: u64,
    pub memory_limit_bytes: u64,
    pub disk_bytes: u64,
    pub disk_free_bytes: u64,
    pub is_disk_full: bool,
    pub shards: Vec<ShardPulse>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ShardPulse {
    /// Its CPU time, less what it spent spinning.
    pub busy_us: u64,
    pub connections: usize,
    pub memory: Vec<Share>,
    pub commits: Timings,
    pub io_bytes: Vec<(String, u64)>,
    pub volume: Volume,
    /// By API.
    pub requests: BTreeMap<i16, Timings>,
    /// By API and code.
    pub errors: BTreeMap<(i16, i16), u64>,
}

/// One of a shard's budgets.
#[derive(Debug, Serialize, Deserialize)]
pub struct Share {
    pub name: String,
    pub used_bytes: usize,
    pub limit_bytes: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Page {
    pub start: i64,
    pub high_watermark: i64,
    /// Where the seek led. The batches may begin before it.
    pub offset: i64,
    pub batches: Vec<u8>,
}

impl Pulse {
    pub fn volume(&self) -> Volume {
        let mut all = Volume::default();
        self.shards.iter().for_each(|shard| all += shard.volume);
        all
    }

    pub fn requests(&self) -> BTreeMap<i16, Timings> {
        summed(self.shards.iter().flat_map(|shard| &shard.requests))
    }

    pub fn errors(&self) -> BTreeMap<(i16, i16), u64> {
        summed(self.shards.iter().flat_map(|shard| &shard.errors))
    }

    pub fn connections(&self) -> usize {
        self.shards.iter().map(|shard| shard.connections).sum()
    }
}

fn summed<'a, K: Copy + Ord + 'a, V: Copy + Default + std::ops::AddAssign + 'a>(
    entries: impl Iterator<Item = (&'a K, &'a V)>,
) -> BTreeMap<K, V> {
    let mut sums = BTreeMap::<K, V>::new();
    entries.for_each(|(key, value)| *sums.entry(*key).or_default() += *value);
    sums
}
