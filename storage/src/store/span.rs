//! Chooses the stretch of a segment that a read is to give, from index entries alone. Free of I/O.

use std::ops::Range;

use crate::batch::HEADER_BYTES;
use crate::damage::holes::Clearing;
use crate::damage::outline::ANY_OFFSET;
use crate::index::INTERVAL;
use crate::index::file::Point;
use crate::index::search::Neighbours;
use crate::layout::Name;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    ByOffset,
    /// The offsets of its two ends are not known.
    ByTime,
    /// It is one batch of no records, which the file does not have.
    Lost,
}

/// Whole batches of one segment. The one that was asked for starts within 4 KiB of their start.
#[derive(Clone, Debug)]
pub struct Span {
    pub(super) generation: u32,
    pub(super) segment: Name,
    pub(super) kind: Kind,
    pub(super) start: Point,
    pub(super) end: Point,
    /// Whether the first batch is the one that was asked for.
    pub(super) is_exact: bool,
    /// Set if the range runs past the reader's bound, to that bound.
    pub(super) until: Option<i64>,
    /// For a span found by offset, the offset after its last batch within the reader's bound.
    pub next_offset: i64,
    /// Whether batches within the reader's bound follow the span.
    pub has_more: bool,
    /// Whether the segment is sealed and checkpointed, and the span within the reader's bound. Only
    /// then may it be read through the page cache, since no direct write can follow.
    pub is_sealed: bool,
}

impl Span {
    pub(super) fn range(&self) -> Range<u32> {
        self.start.position..self.end.position
    }

    pub fn bytes(&self) -> usize {
        self.range().len()
    }

    /// The most memory that [`Store::read`](super::Store::read) takes for it: aligned blocks, and the
    /// part in the tail.
    pub fn memory_bytes(&self) -> usize {
        self.bytes() + 3 * crate::BLOCK
    }

    /// The least that is left once the batches before the wanted one are dropped. It may count a few
    /// past the reader's bound.
    pub fn wanted_bytes(&self) -> usize {
        match self.is_exact {
            true => self.bytes(),
            false => self.bytes().saturating_sub(INTERVAL as usize),
        }
    }

    /// Whether offsets may be missing between its batches.
    pub fn may_have_gaps(&self) -> bool {
        self.segment.may_have_gaps()
    }
}

/// The part of a segment that a search looks at.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    pub generation: u32,
    pub name: Name,
    pub start: Point,
    pub end: Point,
    pub max_timestamp: i64,
    /// The reader's bound.
    pub until: i64,
    pub is_sealed: bool,
}

impl Extent {
    pub fn within(mut self, clearing: Clearing) -> Self {
        self.start = clearing.start.unwrap_or(self.start);
        self.end = self.clamp(clearing.end);
        self
    }

    /// An index entry, or the start if that comes later.
    fn first(self, entry: Option<Point>) -> Point {
        let within = entry.filter(|entry| entry.position > self.start.position);
        within.unwrap_or(self.start)
    }

    /// An index entry, or the end if that comes first.
    fn clamp(self, entry: Option<Point>) -> Point {
        let within = entry.filter(|entry| entry.position < self.end.position);
        within.unwrap_or(self.end)
    }

    /// The furthest position that a span from an entry may reach.
    pub fn reach(self, first: Option<Point>, max_bytes: usize) -> usize {
        max_bytes.saturating_add(self.first(first).position as usize)
    }

    /// Whether a span may go on past an index entry.
    pub fn may_pass(self, reach: usize) -> impl Fn(Point) -> bool {
        move |entry| entry.position as usize <= reach && entry.key < self.until
    }

    /// The span for an offset, from the entries `around` it and those where it must `stop`.
    pub fn span(self, offset: i64, around: Neighbours, stop: Neighbours, reach: usize) -> Span {
        let (least, furthest) = (self.clamp(around.1), self.clamp(stop.1));
        let end = match stop.0 {
            _ if furthest.position as usize <= reach => furthest,
            Some(last) if last.position > least.position => last,
            _ => least,
        };
        let start = self.first(around.0);
        Span {
            generation: self.generation,
            segment: self.name,
            kind: Kind::ByOffset,
            start,
            end,
            is_exact: start.key == offset,
            until: (end.key > self.until).then_some(self.until),
            next_offset: end.key.min(self.until),
            has_more: end.key < self.until,
            is_sealed: self.is_sealed && end.key <= self.until,
        }
    }

    /// The span for offsets that no replica has.
    pub fn lost(self, offsets: Range<i64>) -> Span {
        let next_offset = offsets.end.min(self.until);
        let point = |key, position| Point { key, position };
        Span {
            generation: self.generation,
            segment: self.name,
            kind: Kind::Lost,
            start: point(offsets.start, 0),
            end: point(next_offset, HEADER_BYTES as u32),
            is_exact: true,
            until: None,
            next_offset,
            has_more: next_offset < self.until,
            is_sealed: false,
        }
    }

    /// The span from one entry of the time index to the next.
    pub fn between(self, (before, after): Neighbours) -> Span {
        let (start, end) = (self.first(before).position, self.clamp(after).position);
        let point = |key, position| Point { key, position };
        Span {
            generation: self.generation,
            segment: self.name,
            kind: Kind::ByTime,
            start: point(self.name.base_offset, start),
            end: point(ANY_OFFSET, end),
            is_exact: false,
            until: None,
            next_offset: -1,
            has_more: end < self.end.position || self.end.key < self.until,
            is_sealed: false,
        }
    }
}
