//! Reads, in two steps: the index gives a [`Span`] of a segment, and then the span's bytes come from
//! the tail, from a direct read, or as a range of a sealed file to splice.
//!
//! A span starts and ends between batches. A step that needs the disk gives a future that borrows
//! nothing, so the store goes on meanwhile. A truncation or deletion makes the log's spans and
//! futures end in [`Error::Stale`], and the expiry or compaction of their segment in [`Error::Moved`].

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
use crate::layout::{Name, Part};
use crate::log::{Log, LogState, Mark};

/// What a search by time reads at once where the index cannot help it.
const SCAN_BYTES: usize = 256 << 10;

/// A result, or the I/O that will give it.
pub enum Step<T> {
    Ready(T),
    Later(LocalBoxFuture<'static, Result<T, Error>>),
}

impl<T: 'static> Step<T> {
    fn failed(error: Error) -> Self {
        Self::Later(Box::pin(async { Err(error) }))
    }

    async fn finish(self) -> Result<T, Error> {
        match self {
            Self::Ready(value) => Ok(value),
            Self::Later(io) => io.await,
        }
    }
}

/// Whole batches of one segment. The one that was asked for starts within 4 KiB of their start.
#[derive(Clone, Debug)]
pub struct Span {
    generation: u32,
    segment: Name,
    range: Range<u32>,
    /// Whether the first batch is the one that was asked for.
    is_exact: bool,
    /// Set if the range runs past the reader's bound, to that bound.
    until: Option<i64>,
    /// For a span found by offset, the offset after its last batch within the reader's bound.
    pub next_offset: i64,
    /// Whether batches within the reader's bound follow the span.
    pub has_more: bool,
    /// Whether the segment is sealed and checkpointed, and the span within the reader's bound. Only
    /// then may it be read through the page cache, since no direct write can follow.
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

    /// The least that is left once the batches before the wanted one are dropped. It may count a few
    /// past the reader's bound.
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

/// The part of a segment that a search looks at.
#[derive(Clone, Copy)]
struct Extent {
    generation: u32,
    name: Name,
    end: Point,
    max_timestamp: i64,
    /// The reader's bound.
    until: i64,
    is_sealed: bool,
}

impl Extent {
    /// An index entry, or the end if that comes first.
    fn clamp(self, entry: Option<Point>) -> Point {
        let within = entry.filter(|entry| entry.position < self.end.position);
        within.unwrap_or(self.end)
    }

    /// The furthest position that a span from an entry may reach.
    fn reach(first: Option<Point>, max_bytes: usize) -> usize {
        max_bytes.saturating_add(first.map_or(0, |first| first.position as usize))
    }

    /// Whether a span may go on past an index entry.
    fn may_pass(self, reach: usize) -> impl Fn(Point) -> bool {
        move |entry| entry.position as usize <= reach && entry.key < self.until
    }

    /// The span for an offset, from the entries `around` it and those where it must `stop`.
    fn span(self, offset: i64, around: Neighbours, stop: Neighbours, reach: usize) -> Span {
        let (least, furthest) = (self.clamp(around.1), self.clamp(stop.1));
        let end = match stop.0 {
            _ if furthest.position as usize <= reach => furthest,
            Some(last) if last.position > least.position => last,
            _ => least,
        };
        Span {
            generation: self.generation,
            segment: self.name,
            range: around.0.map_or(0, |first| first.position)..end.position,
            is_exact: around.0.map_or(self.name.base_offset, |first| first.key) == offset,
            until: (end.key > self.until).then_some(self.until),
            next_offset: end.key.min(self.until),
            has_more: end.key < self.until,
            is_sealed: self.is_sealed && end.key <= self.until,
        }
    }

    /// The span from one entry of the time index to the next.
    fn between(self, (before, after): Neighbours) -> Span {
        let end = self.clamp(after).position;
        Span {
            generation: self.generation,
            segment: self.name,
            range: before.map_or(0, |before| before.position)..end,
            is_exact: false,
            until: None,
            next_offset: -1,
            has_more: end < self.end.position || self.end.key < self.until,
            is_sealed: false,
        }
    }
}

impl<S: LogState> Log<S> {
    /// A segment, as far as it lies before a mark.
    fn extent(&self, number: usize, mark: Mark) -> Extent {
        let segment = |number: usize| match self.sealed.get(number) {
            Some(sealed) => *sealed,
            None => self.open[number - self.sealed.len()].contents.sealed(0),
        };
        let whole = segment(number);
        let (key, position, max_timestamp) = match whole.base_offset == mark.segment {
            true => (mark.next_offset, mark.position, mark.max_timestamp),
            false => (
                segment(number + 1).base_offset,
                whole.bytes,
                whole.max_timestamp,
            ),
        };
        Extent {
            generation: self.home.generation,
            name: whole.name(),
            end: Point { key, position },
            max_timestamp,
            until: mark.next_offset,
            is_sealed: false,
        }
    }

    /// The parts of the segments that have acknowledged batches, from a number on.
    fn acknowledged_extents(&self, first: usize) -> impl Iterator<Item = (usize, Extent)> {
        let numbers = first..=self.segment_number(self.acknowledged.segment);
        let extents = numbers.map(|number| (number, self.extent(number, self.acknowledged)));
        extents.take_while(|(_, extent)| extent.end.position > 0)
    }

    /// Says why a span can no longer be read, if it cannot.
    fn check_span(&self, span: &Span) -> Result<(), Error> {
        let Name { base_offset, .. } = span.segment;
        if span.generation != self.home.generation || self.stage().is_some() {
            return Err(Error::Stale);
        }
        let is_there =
            base_offset >= self.open[0].base_offset() || self.sealed.named(span.segment).is_some();
        is_there.then_some(()).ok_or(Error::Moved)
    }

    fn index(&self, number: usize) -> Cow<'_, Index> {
        match self.sealed.get(number) {
            Some(sealed) => Cow::Owned(Index::all_stored(sealed.index_entries)),
            None => Cow::Borrowed(&self.open[number - self.sealed.len()].contents.index),
        }
    }
}

impl<D: Disk, S: LogState> Store<D, S> {
    /// Finds the first batch that ends after a [stored](Store::stored_from) offset, and those after
    /// it in its segment, up to about `max_bytes` and up to `until`. That is the end of a later batch,
    /// acknowledged or not.
    ///
    /// The span may run past `until` to the next index entry. [`Store::read`] drops that part.
    pub fn locate(&self, id: LogId, offset: i64, until: i64, max_bytes: usize) -> Step<Span> {
        let log = &self.logs[id].log;
        assert!((log.boundary(0)..until).contains(&offset) && until <= log.end().next_offset);
        let mark = match until <= log.acknowledged.next_offset {
            true => log.acknowledged,
            false => log.end(),
        };
        let number = log.segment_number(offset);
        let extent = Extent {
            until,
            is_sealed: offset < self.logs[id].checkpoint.durable.sealed_before,
            ..log.extent(number, mark)
        };
        let (index, base_offset) = (log.index(number), extent.name.base_offset);
        let at_or_before = move |point: Point| point.key <= offset;

        if let Some(around) = search::in_memory(&index, Part::Index, base_offset, at_or_before) {
            let reach = Extent::reach(around.0, max_bytes);
            let stop = search::in_memory(&index, Part::Index, base_offset, extent.may_pass(reach));
            let stop = stop.expect("the end is after the start");
            return Step::Ready(extent.span(offset, around, stop, reach));
        }
        let index = index.into_owned();
        self.later(id, extent.name, async move |segment| {
            let mut search = Search::new(segment, index, Part::Index);
            let around = search.neighbours(at_or_before).await?;
            let reach = Extent::reach(around.0, max_bytes);
            let stop = match extent.end.position as usize <= reach && extent.end.key <= until {
                true => (None, None),
                false => search.neighbours(extent.may_pass(reach)).await?,
            };
            Ok(extent.span(offset, around, stop, reach))
        })
    }

    /// Finds a few batches that end after `from`, with none between them and `from` that has an
    /// acknowledged record at or after a time. Gives none if no batch from there on can have one.
    ///
    /// From the start of a segment on, that record is among them. From within one, the caller may
    /// have to ask again from where they end.
    pub fn locate_time(&self, id: LogId, timestamp_ms: i64, from: i64) -> Option<Step<Span>> {
        let log = &self.logs[id].log;
        let (from, until) = (from.max(log.boundary(0)), log.acknowledged.next_offset);
        if from >= until {
            return None;
        }
        let first = (log.sealed.first_reaching(timestamp_ms)).max(log.segment_number(from));
        let (number, extent) = (log.acknowledged_extents(first))
            .find(|(_, extent)| extent.max_timestamp >= timestamp_ms)?;
        let (index, base_offset) = (log.index(number), extent.name.base_offset);
        let earlier = move |point: Point| point.key < timestamp_ms;
        let by_time = match search::in_memory(&index, Part::TimeIndex, base_offset, earlier) {
            Some(found) => Step::Ready(extent.between(found)),
            None => {
                let index = index.into_owned();
                self.later(id, extent.name, async move |segment| {
                    let mut search = Search::new(segment, index, Part::TimeIndex);
                    Ok(extent.between(search.neighbours(earlier).await?))
                })
            }
        };
        if from <= base_offset {
            return Some(by_time);
        }
        // The index also counts the records before `from`.
        let by_offset = self.locate(id, from, until, SCAN_BYTES);
        Some(Step::Later(Box::pin(async move {
            let (by_time, by_offset) = (by_time.finish().await?, by_offset.finish().await?);
            Ok(std::cmp::max_by_key(by_time, by_offset, |span| {
                span.range.start
            }))
        })))
    }

    /// The greatest timestamp of an acknowledged record that the log still stores.
    pub fn max_timestamp(&self, id: LogId) -> Option<i64> {
        let log = &self.logs[id].log;
        let open = log.acknowledged_extents(log.sealed.len());
        let timestamps = open.map(|(_, extent)| extent.max_timestamp);
        timestamps.chain(log.sealed.max_timestamp()).max()
    }

    /// A copy of a span's bytes: from the tail as far as it has them, the rest by a direct read.
    pub fn read(&mut self, id: LogId, span: &Span) -> Step<Bytes> {
        let (log, Range { start, end }) = (&self.logs[id].log, span.range.clone());
        if let Err(error) = log.check_span(span) {
            return Step::failed(error);
        }
        let tail = log
            .segment(span.segment.base_offset)
            .map(|segment| &segment.tail);
        let cached = tail.map_or(end, |tail| tail.start().clamp(start, end))..end;
        let mut from_tail = Vec::with_capacity(cached.len());
        if let Some(tail) = tail.filter(|_| !cached.is_empty()) {
            (tail.slices(cached.clone())).for_each(|slice| from_tail.extend_from_slice(slice));
        }
        self.counters.cached_read_bytes += cached.len() as u64;
        let until = span.until;
        if cached.start == start {
            return Step::Ready(batches_before(from_tail.into(), until));
        }
        if tail.is_some() && !log.is_at_rest() {
            self.reclaim.note_miss((cached.start - start) as usize);
        }
        self.counters.disk_read_bytes += u64::from(cached.start - start);
        self.later(id, span.segment, async move |segment| {
            let mut blocks = read_blocks(&segment, start..cached.start, end).await?;
            let within = |position: u32| (position - floor(start)) as usize;
            blocks[within(cached.start)..within(end)].copy_from_slice(&from_tail);
            let bytes = Bytes::from_owner(blocks).slice(within(start)..within(end));
            Ok(batches_before(bytes, until))
        })
    }

    /// A [sealed](Span::is_sealed) span from the batch that holds `offset` on, as a range to splice.
    /// The kernel reads ahead in it, into larger pages than it would on our advice.
    pub fn open_sealed(&self, id: LogId, span: &Span, offset: i64) -> Step<FileRange<D::Handle>> {
        let log = &self.logs[id].log;
        assert!(span.is_sealed);
        if let Err(error) = log.check_span(span) {
            return Step::failed(error);
        }
        let segment_bytes = log.sealed.named(span.segment).expect("checked").bytes;
        let (mut range, is_exact) = (span.range.clone(), span.is_exact);
        self.later(id, span.segment, async move |segment| {
            if !is_exact {
                range.start += distance_to(&segment, &range, offset).await?;
            }
            let file = segment.open(Part::Log, Mode::BUFFERED).await?;
            file.check_length(file.len().await?, segment_bytes.into())?;
            Ok(FileRange {
                file: file.handle,
                range: range.start.into()..range.end.into(),
            })
        })
    }

    /// I/O on a segment's files, whose outcome counts only if they were the log's throughout.
    fn later<T: 'static>(
        &self,
        id: LogId,
        name: Name,
        io: impl AsyncFnOnce(SegmentFiles<D>) -> Result<T, Error> + 'static,
    ) -> Step<T> {
        let slot = &self.logs[id];
        if slot.log.stage().is_some() {
            return Step::failed(Error::Stale);
        }
        let permit = slot.permits().grant(Some(name.base_offset));
        let mut segment = SegmentFiles::named(&self.files, &slot.log.home, name);
        segment.permit = Some(permit.clone());
        Step::Later(Box::pin(async move {
            let outcome = io(segment).await;
            permit.check().and(outcome)
        }))
    }
}

/// Drops the batches from `until` on.
fn batches_before(mut bytes: Bytes, until: Option<i64>) -> Bytes {
    if let Some(until) = until {
        let kept = batch::batches(&bytes).take_while(|(header, _)| header.base_offset() < until);
        let len = kept.map(|(_, batch)| batch.len()).sum();
        bytes.truncate(len);
    }
    bytes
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
    file.check_length(u64::from(first) + filled as u64, range.end.into())?;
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
    Err(Error::broken_batch(
        &segment.path(Part::Log),
        span.start.into(),
    ))
}
