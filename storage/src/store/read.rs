//! Reads, in two steps: the index gives a [`Span`] of a segment, and then the span's bytes come from
//! the tail, from a direct read, or as a range of a sealed file to splice.
//!
//! A span starts and ends between batches and never passes the acknowledged end. A step that needs
//! the disk gives a future that borrows nothing, so the store goes on meanwhile.

use std::borrow::Cow;
use std::ops::Range;

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;

use super::{LogId, Store};
use crate::batch::{self, Header};
use crate::block::{Blocks, ceil, floor};
use crate::disk::{Disk, Mode};
use crate::error::Error;
use crate::files::SegmentFiles;
use crate::index::file::Point;
use crate::index::search::{self, Neighbours, Search};
use crate::index::{INTERVAL, Index};
use crate::layout::Part;
use crate::log::{Log, LogState};

/// A result, or the I/O that will give it.
pub enum Step<T> {
    Ready(T),
    Later(LocalBoxFuture<'static, Result<T, Error>>),
}

/// Whole batches of one segment. The one that was asked for starts within 4 KiB of their start.
#[derive(Clone, Debug)]
pub struct Span {
    segment: i64,
    range: Range<u32>,
    /// Whether the first batch is the one that was asked for.
    is_exact: bool,
    /// Whether acknowledged batches follow the span.
    pub has_more: bool,
    /// Whether the segment is sealed and checkpointed. Only then may it be read through the page
    /// cache, since no direct write can follow.
    pub is_sealed: bool,
}

impl Span {
    pub fn bytes(&self) -> usize {
        self.range.len()
    }

    /// The most memory that [`Store::read`] takes for it: aligned blocks, and the part in the tail.
    pub fn memory_bytes(&self) -> usize {
        self.bytes() + 3 * crate::BLOCK
    }

    /// The least that is left once the batches before the wanted one are dropped.
    pub fn wanted_bytes(&self) -> usize {
        match self.is_exact {
            true => self.bytes(),
            false => self.bytes().saturating_sub(INTERVAL as usize),
        }
    }
}

/// Whole batches in a sealed segment, with a descriptor that reads through the page cache.
pub struct FileRange<H> {
    pub file: H,
    pub range: Range<u64>,
}

/// The acknowledged part of a segment.
#[derive(Clone, Copy)]
struct Extent {
    base_offset: i64,
    bytes: u32,
    max_timestamp: i64,
    is_last: bool,
    is_sealed: bool,
}

impl Extent {
    /// The span from one index entry to the next, which the search has narrowed its batch to.
    fn between(self, (before, after): Neighbours, is_exact: bool) -> Span {
        let end = after.map_or(self.bytes, |after| after.position.min(self.bytes));
        Span {
            segment: self.base_offset,
            range: before.map_or(0, |before| before.position)..end,
            is_exact,
            has_more: end < self.bytes || !self.is_last,
            is_sealed: self.is_sealed,
        }
    }

    fn around(self, offset: i64, found: Neighbours) -> Span {
        let first_offset = found.0.map_or(self.base_offset, |before| before.key);
        self.between(found, first_offset == offset)
    }

    /// The furthest that a span may reach, unless that is the end, which needs no search.
    fn reach(self, span: &Span, max_bytes: usize) -> Option<u32> {
        let reach = span.range.start as usize + max_bytes;
        (reach < self.bytes as usize).then_some(reach as u32)
    }

    /// Lengthens a span to an index entry, or else to the end.
    fn extend(self, mut span: Span, last_in_reach: Option<Neighbours>) -> Span {
        let end = last_in_reach.map_or(self.bytes, |(last, _)| last.map_or(0, |p| p.position));
        span.range.end = span.range.end.max(end);
        span.has_more = span.range.end < self.bytes || !self.is_last;
        span
    }
}

impl<S: LogState> Log<S> {
    /// How many segments have acknowledged batches.
    fn segment_count(&self) -> usize {
        self.segment_number(self.acknowledged.segment) + 1
    }

    fn extent(&self, number: usize) -> Extent {
        let segment = match self.sealed.get(number) {
            Some(sealed) => *sealed,
            None => self.open[number - self.sealed.len()].contents.sealed(),
        };
        let (end, base_offset) = (self.acknowledged, segment.base_offset);
        let is_last = base_offset == end.segment;
        let (bytes, max_timestamp) = match is_last {
            true => (end.position, end.max_timestamp),
            false => (segment.bytes, segment.max_timestamp),
        };
        Extent {
            base_offset,
            bytes,
            max_timestamp,
            is_last,
            is_sealed: false,
        }
    }

    fn index(&self, number: usize) -> Cow<'_, Index> {
        match self.sealed.get(number) {
            Some(sealed) => Cow::Owned(Index::all_stored(sealed.index_entries)),
            None => Cow::Borrowed(&self.open[number - self.sealed.len()].contents.index),
        }
    }

    /// The number of the segment that holds an offset.
    fn segment_number(&self, offset: i64) -> usize {
        let sealed = (self.sealed).partition_point(|sealed| sealed.base_offset <= offset);
        sealed
            + self
                .open
                .partition_point(|open| open.base_offset() <= offset)
            - 1
    }
}

impl<D: Disk, S: LogState> Store<D, S> {
    /// Finds the batch that holds an acknowledged offset, and those after it in its segment, up to
    /// about `max_bytes`.
    pub fn locate(&self, id: LogId, offset: i64, max_bytes: usize) -> Step<Span> {
        let log = &self.logs[id].log;
        assert!((log.start_offset()..log.acknowledged.next_offset).contains(&offset));
        let number = log.segment_number(offset);
        let (mut extent, index) = (log.extent(number), log.index(number));
        extent.is_sealed = number < self.logs[id].checkpoint.durable_sealed;
        let at_or_before = move |point: Point| point.key <= offset;
        let within = |reach: u32| move |point: Point| point.position <= reach;

        if let Some(found) =
            search::in_memory(&index, Part::Index, extent.base_offset, at_or_before)
        {
            let span = extent.around(offset, found);
            let last = (extent.reach(&span, max_bytes)).map(|reach| {
                search::in_memory(&index, Part::Index, extent.base_offset, within(reach))
                    .expect("the end is after the start")
            });
            return Step::Ready(extent.extend(span, last));
        }
        let segment = SegmentFiles::new(&self.files, &log.home, extent.base_offset);
        let mut search = Search::new(segment, index.into_owned(), Part::Index);
        Step::Later(Box::pin(async move {
            let span = extent.around(offset, search.neighbours(at_or_before).await?);
            let last = match extent.reach(&span, max_bytes) {
                Some(reach) => Some(search.neighbours(within(reach)).await?),
                None => None,
            };
            Ok(extent.extend(span, last))
        }))
    }

    /// Finds a few batches, among them the first acknowledged one with a timestamp at or after the
    /// given one, if there is such a batch.
    pub fn locate_time(&self, id: LogId, timestamp_ms: i64) -> Option<Step<Span>> {
        let log = &self.logs[id].log;
        let number = (0..log.segment_count())
            .find(|number| log.extent(*number).max_timestamp >= timestamp_ms)?;
        let (extent, index) = (log.extent(number), log.index(number));
        let earlier = move |point: Point| point.key < timestamp_ms;
        if let Some(found) = search::in_memory(&index, Part::TimeIndex, extent.base_offset, earlier)
        {
            return Some(Step::Ready(extent.between(found, false)));
        }
        let segment = SegmentFiles::new(&self.files, &log.home, extent.base_offset);
        let mut search = Search::new(segment, index.into_owned(), Part::TimeIndex);
        Some(Step::Later(Box::pin(async move {
            Ok(extent.between(search.neighbours(earlier).await?, false))
        })))
    }

    /// The greatest timestamp of an acknowledged record.
    pub fn max_timestamp(&self, id: LogId) -> Option<i64> {
        let log = &self.logs[id].log;
        let extents = (0..log.segment_count()).map(|number| log.extent(number));
        let filled = extents.filter(|extent| extent.bytes > 0);
        filled.map(|extent| extent.max_timestamp).max()
    }

    /// A copy of a span's bytes: from the tail as far as it has them, the rest by a direct read.
    pub fn read(&mut self, id: LogId, span: &Span) -> Step<Bytes> {
        let (log, Range { start, end }) = (&self.logs[id].log, span.range.clone());
        let tail = log.segment(span.segment).map(|segment| &segment.tail);
        let cached = tail.map_or(end, |tail| tail.start().clamp(start, end))..end;
        let mut from_tail = Vec::with_capacity(cached.len());
        if let Some(tail) = tail.filter(|_| !cached.is_empty()) {
            (tail.slices(cached.clone())).for_each(|slice| from_tail.extend_from_slice(slice));
        }
        self.counters.cached_read_bytes += cached.len() as u64;
        if cached.start == start {
            return Step::Ready(from_tail.into());
        }
        if tail.is_some() && !log.is_at_rest() {
            self.reclaim.note_miss((cached.start - start) as usize);
        }
        self.counters.disk_read_bytes += u64::from(cached.start - start);
        let segment = SegmentFiles::new(&self.files, &log.home, span.segment);
        Step::Later(Box::pin(async move {
            let mut blocks = read_blocks(&segment, start..cached.start, end).await?;
            let within = |position: u32| (position - floor(start)) as usize;
            blocks[within(cached.start)..within(end)].copy_from_slice(&from_tail);
            Ok(Bytes::from_owner(blocks).slice(within(start)..within(end)))
        }))
    }

    /// A [sealed](Span::is_sealed) span from the batch that holds `offset` on, as a range to splice.
    /// The kernel reads ahead in it, into larger pages than it would on our advice.
    pub fn open_sealed(&self, id: LogId, span: &Span, offset: i64) -> Step<FileRange<D::Handle>> {
        let slot = &self.logs[id];
        assert!(span.is_sealed);
        let sealed = &slot.log.sealed[slot.log.segment_number(span.segment)];
        let segment = SegmentFiles::new(&self.files, &slot.log.home, span.segment);
        let (mut range, is_exact, segment_bytes) =
            (span.range.clone(), span.is_exact, sealed.bytes);
        Step::Later(Box::pin(async move {
            if !is_exact {
                range.start += distance_to(&segment, &range, offset).await?;
            }
            let file = segment.open(Part::Log, Mode::BUFFERED).await?;
            let file_bytes = file.len().await?;
            if file_bytes < segment_bytes.into() {
                return Err(Error::damaged(
                    &file.path,
                    file_bytes,
                    "the file ends early",
                ));
            }
            Ok(FileRange {
                file: file.handle,
                range: range.start.into()..range.end.into(),
            })
        }))
    }
}

/// Reads the blocks that hold a range, into a buffer that has room up to `buffer_end`.
async fn read_blocks<D: Disk>(
    segment: &SegmentFiles<D>,
    range: Range<u32>,
    buffer_end: u32,
) -> Result<Blocks, Error> {
    let (file, first) = (segment.log().await?, floor(range.start));
    let buffer = Blocks::holding((buffer_end - first) as usize);
    let target = 0..(ceil(range.end) - first) as usize;
    let (blocks, filled) = file.read_into(first.into(), buffer, target).await?;
    let end = u64::from(first) + filled as u64;
    if end < range.end.into() {
        return Err(Error::damaged(&file.path, end, "the file ends early"));
    }
    Ok(blocks)
}

/// How far into a span the batch that holds an offset starts.
async fn distance_to<D: Disk>(
    segment: &SegmentFiles<D>,
    span: &Range<u32>,
    offset: i64,
) -> Result<u32, Error> {
    let end = (span.end).min(span.start + INTERVAL + batch::HEADER_BYTES as u32);
    let blocks = read_blocks(segment, span.start..end, end).await?;
    let window = &blocks[(span.start - floor(span.start)) as usize..];
    let mut distance = 0;
    while let Some(header) = window.get(distance..).and_then(Header::peek) {
        if header.last_offset() >= offset {
            return Ok(distance as u32);
        }
        distance += header.total_bytes();
    }
    let path = Part::Log.path(&segment.home.folder, segment.base_offset);
    Err(Error::damaged(
        &path,
        span.start.into(),
        "a batch is broken",
    ))
}
