//! A log's sealed segments. Each costs one small entry, and no search goes through them all.

use std::ops::{Deref, Range};

use serde::{Deserialize, Serialize};

use crate::layout::Name;

/// A segment that will not change. Its last batch ends where the next segment begins.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Sealed {
    pub base_offset: i64,
    pub edition: u32,
    pub bytes: u32,
    pub index_entries: u32,
    pub max_timestamp: i64,
    /// The time of its first record.
    pub first_ms: i64,
    /// The wall clock at some time after its last append.
    pub sealed_ms: i64,
}

impl Sealed {
    pub fn name(&self) -> Name {
        Name {
            base_offset: self.base_offset,
            edition: self.edition,
        }
    }

    /// The time from which it ages.
    pub fn newest_ms(&self) -> i64 {
        match self.max_timestamp {
            ..0 => self.sealed_ms,
            timestamp => timestamp,
        }
    }
}

/// In order of offset.
#[derive(Default)]
pub(crate) struct Shelf {
    segments: Vec<Sealed>,
    /// For each, the greatest timestamp in it or before it.
    reaches: Vec<i64>,
    bytes: u64,
}

impl Deref for Shelf {
    type Target = [Sealed];

    fn deref(&self) -> &[Sealed] {
        &self.segments
    }
}

pub(crate) fn bytes_of(segments: &[Sealed]) -> u64 {
    segments.iter().map(|sealed| u64::from(sealed.bytes)).sum()
}

impl Shelf {
    pub fn of(mut segments: Vec<Sealed>) -> Self {
        segments.shrink_to_fit();
        let mut shelf = Self {
            bytes: bytes_of(&segments),
            reaches: Vec::with_capacity(segments.len()),
            segments,
        };
        shelf.work_out_reaches(0);
        shelf
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn push(&mut self, sealed: Sealed) {
        self.replace(self.len()..self.len(), Some(sealed));
    }

    pub fn replace(&mut self, numbers: Range<usize>, new: Option<Sealed>) {
        self.bytes = self.bytes + bytes_of(new.as_slice()) - bytes_of(&self[numbers.clone()]);
        self.segments.splice(numbers.clone(), new);
        self.work_out_reaches(numbers.start);
        if self.segments.capacity() > 4 * self.len() {
            self.segments.shrink_to_fit();
            self.reaches.shrink_to_fit();
        }
    }

    fn work_out_reaches(&mut self, from: usize) {
        self.reaches.truncate(from);
        let mut reach = self.max_timestamp().unwrap_or(i64::MIN);
        self.reaches
            .extend(self.segments[from..].iter().map(|sealed| {
                reach = reach.max(sealed.max_timestamp);
                reach
            }));
    }

    /// How many begin before an offset.
    pub fn count_before(&self, offset: i64) -> usize {
        self.partition_point(|sealed| sealed.base_offset < offset)
    }

    pub fn named(&self, name: Name) -> Option<&Sealed> {
        (self.get(self.count_before(name.base_offset))).filter(|sealed| sealed.name() == name)
    }

    /// The number of the first with a record at or after a time, or the number after the last.
    pub fn first_reaching(&self, timestamp_ms: i64) -> usize {
        self.reaches.partition_point(|reach| *reach < timestamp_ms)
    }

    pub fn max_timestamp(&self) -> Option<i64> {
        self.reaches.last().copied()
    }
}
