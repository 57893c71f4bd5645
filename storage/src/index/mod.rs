//! A segment's sparse indexes, by offset and by time.
//!
//! A batch gets an entry if it starts at least [`INTERVAL`] bytes after the last one that did, so
//! any batch starts within that distance of an entry. The newest entries live in memory and in the
//! checkpoint, and older ones in the `.index` and `.timeindex` files.

pub(crate) mod file;
pub(crate) mod rebuild;
pub(crate) mod search;

use serde::{Deserialize, Serialize};

pub(crate) const INTERVAL: u32 = 4096;

/// Entries that stay in memory after they are in the files, for readers close to the end.
const KEPT_ENTRIES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Entry {
    /// Where the batch before ends, less the segment's base offset. So a gap that compaction has
    /// left belongs to the batch after it.
    pub offset_delta: u32,
    pub position: u32,
    /// The greatest timestamp in the segment before this batch.
    pub earlier_max_timestamp: i64,
}

/// The index of a segment that is still growing.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Index {
    /// How many entries the files hold.
    pub stored: u32,
    /// The number of the first entry in `recent`. It is never above `stored`.
    pub first_recent: u32,
    pub recent: Vec<Entry>,
}

impl Index {
    /// The index of a segment whose entries are all in the files.
    pub fn all_stored(entries: u32) -> Self {
        Self {
            stored: entries,
            first_recent: entries,
            recent: Vec::new(),
        }
    }

    pub fn len(&self) -> u32 {
        self.first_recent + self.recent.len() as u32
    }

    /// Takes the entry for the segment's next batch, if one is due.
    pub fn offer(&mut self, entry: Entry) {
        let last = self.recent.last().map_or(0, |last| last.position);
        if entry.position - last >= INTERVAL {
            if self.recent.len() == self.recent.capacity() {
                self.recent.reserve_exact(self.recent.len() / 4 + 4);
            }
            self.recent.push(entry);
        }
    }

    /// The entries that the files lack, up to a position in the segment.
    pub fn unstored(&self, up_to: u32) -> &[Entry] {
        let unstored = &self.recent[(self.stored - self.first_recent) as usize..];
        &unstored[..unstored.partition_point(|entry| entry.position <= up_to)]
    }

    /// Notes that the files hold `count` more entries.
    pub fn handle_stored(&mut self, count: usize) {
        self.stored += count as u32;
        let spare = ((self.stored - self.first_recent) as usize).saturating_sub(KEPT_ENTRIES);
        if spare > 0 {
            self.recent.drain(..spare);
            self.recent.shrink_to_fit();
            self.first_recent += spare as u32;
        }
    }
}
