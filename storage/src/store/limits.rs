//! The sizes that a store works within.

use crate::log::Thresholds;

pub(super) const MAX_AHEAD_BYTES: u64 = 16 << 20;
const MAX_CLEANER_BYTES: usize = 32 << 20;

/// What a store may use, and when it changes how it writes.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// For tails and the read cache. A batch must be well below it.
    pub memory_bytes: usize,
    /// For a compaction's keys. More only saves it some I/O.
    pub cleaner_bytes: usize,
    /// Segment and index files kept open, and a bound on the writes in flight.
    pub open_files: usize,
    pub thresholds: Thresholds,
    /// Direct writes between checkpoints, which recovery has to check.
    pub unchecked_bytes: u64,
    /// The size below which the checkpoint file is not written afresh.
    pub checkpoint_file_bytes: u64,
    /// The journal is lengthened to have this much for each log that is awake, up to the longest.
    pub journal_bytes_per_log: u64,
    pub longest_journal_bytes: u64,
    /// A log with no append for this long is put to rest.
    pub idle_ms: u64,
}

impl Limits {
    /// The measured defaults, within a shard's memory and descriptors.
    pub fn within(memory_bytes: usize, open_files: usize) -> Self {
        Self {
            memory_bytes,
            cleaner_bytes: (memory_bytes / 4).min(MAX_CLEANER_BYTES),
            open_files,
            thresholds: Thresholds {
                direct_bytes: 128 << 10,
                drain_bytes: 128 << 10,
                index_entries: 96,
                ahead_bytes: MAX_AHEAD_BYTES,
            },
            unchecked_bytes: 32 << 20,
            checkpoint_file_bytes: 4 << 20,
            journal_bytes_per_log: 256 << 10,
            longest_journal_bytes: (2 * memory_bytes as u64).min(2 << 30),
            idle_ms: 10_000,
        }
    }
}
