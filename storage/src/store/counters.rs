//! What a store has done since it was opened.

use crate::timings::Timings;

/// Running totals, in bytes unless the name says otherwise.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    /// Written to segments without passing through the journal.
    pub direct_bytes: u64,
    /// Written to segments after the journal had them.
    pub drained_bytes: u64,
    pub journal_bytes: u64,
    pub journal_frames: u64,
    pub journal_lengthenings: u64,
    pub checkpoints: u64,
    pub cached_read_bytes: u64,
    pub disk_read_bytes: u64,
    pub expired_bytes: u64,
    /// Of segments, for compaction. What repairs write counts too.
    pub cleaner_read_bytes: u64,
    pub cleaner_written_bytes: u64,
    pub scrubbed_bytes: u64,
    pub scrub_rounds: u64,
    /// Ranges that were fetched from other replicas.
    pub repairs: u64,
    /// How long the journal's writes and syncs have taken.
    pub commits: Timings,
}
