//! What is known about a segment's batches without reading them. Appends and recovery build it
//! through the same function, and checkpoints store it.

use serde::{Deserialize, Serialize};

use super::sealed::Sealed;
use crate::batch::Header;
use crate::index::file::Point;
use crate::index::{Entry, Index};
use crate::layout::Name;

/// A segment that may still grow.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Contents {
    pub base_offset: i64,
    pub next_offset: i64,
    pub bytes: u32,
    pub max_timestamp: i64,
    /// The first batch's timestamp and the clock at its append, from which the segment ages. Until
    /// there is a batch, the clock is that of the roll.
    first_timestamp: i64,
    pub first_append_ms: i64,
    pub index: Index,
}

/// When a log starts a new segment.
#[derive(Clone, Copy, Debug)]
pub struct Rolling {
    /// At most `i32::MAX`.
    pub segment_bytes: u32,
    pub segment_ms: i64,
}

impl Contents {
    pub fn empty(base_offset: i64) -> Self {
        Self {
            base_offset,
            next_offset: base_offset,
            bytes: 0,
            max_timestamp: i64::MIN,
            first_timestamp: -1,
            first_append_ms: 0,
            index: Index::default(),
        }
    }

    pub fn add(&mut self, batch: &Header, now_ms: i64) {
        assert!(batch.base_offset() >= self.next_offset, "offsets go back");
        if self.bytes == 0 {
            (self.first_timestamp, self.first_append_ms) = (batch.max_timestamp(), now_ms);
        }
        let bytes = batch.total_bytes() as u32;
        self.extend(bytes, batch.next_offset(), batch.greatest_timestamp());
    }

    /// Adds a batch, or a damaged stretch that may have records up to `max_timestamp`.
    pub fn extend(&mut self, bytes: u32, next_offset: i64, max_timestamp: i64) {
        self.index.offer(self.end_entry());
        self.next_offset = next_offset;
        self.bytes += bytes;
        self.max_timestamp = self.max_timestamp.max(max_timestamp);
    }

    pub fn end(&self) -> Point {
        Point {
            key: self.next_offset,
            position: self.bytes,
        }
    }

    pub fn end_entry(&self) -> Entry {
        let name = Name::appended(self.base_offset);
        Entry::at(self.end(), name, self.max_timestamp)
    }

    /// Whether a batch belongs in a new segment. Age counts by the records' time, as in Kafka, and
    /// by the clock too, so that records with one timestamp also roll.
    pub fn is_closed_to(&self, batch: &Header, rolling: Rolling, now_ms: i64) -> bool {
        let mut age_ms = now_ms - self.first_append_ms;
        if self.first_timestamp >= 0 {
            age_ms = age_ms.max(batch.max_timestamp().saturating_sub(self.first_timestamp));
        }
        self.bytes > 0
            && (self.bytes as usize + batch.total_bytes() > rolling.segment_bytes as usize
                || batch.last_offset() - self.base_offset > i32::MAX.into()
                || age_ms > rolling.segment_ms)
    }

    /// An earlier segment, to be cut [back](Contents::back_to) and take this one's place and age.
    pub fn reopen(&self, sealed: &Sealed, next_offset: i64) -> Self {
        Self {
            base_offset: sealed.base_offset,
            next_offset,
            bytes: sealed.bytes,
            max_timestamp: sealed.max_timestamp,
            index: Index::all_stored(sealed.index_entries),
            ..*self
        }
    }

    /// The segment as it was before the batch that a first part of its index ends with.
    pub fn back_to(&self, index: Index) -> Self {
        let Some(&last) = index.recent.last() else {
            return Self::empty(self.base_offset);
        };
        Self {
            next_offset: self.base_offset + i64::from(last.offset_delta),
            bytes: last.position,
            max_timestamp: last.earlier_max_timestamp,
            index,
            ..*self
        }
    }

    /// The time of its first record, or the clock at that one's append if it has none.
    pub fn first_ms(&self) -> i64 {
        match self.first_timestamp {
            ..0 => self.first_append_ms,
            timestamp => timestamp,
        }
    }

    pub fn sealed(&self, sealed_ms: i64) -> Sealed {
        Sealed {
            base_offset: self.base_offset,
            edition: 0,
            first_ms: self.first_ms(),
            sealed_ms,
            max_timestamp: self.max_timestamp,
            bytes: self.bytes,
            index_entries: self.index.len(),
        }
    }
}
