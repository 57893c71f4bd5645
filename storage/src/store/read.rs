//! Reads, in two steps: the index gives a [`Span`] of a segment, and then the span's bytes come from
//! the tail, from a direct read, or as a range of a sealed file to splice.
//!
//! A span starts and ends between batches. A step that needs the disk gives a future that borrows
//! nothing, so the store goes on meanwhile. A truncation or deletion makes the log's spans and
//! futures end in [`Error::Stale`], and the expiry or compaction of their segment in [`Error::Moved`].
//!
//! No span has known damage in it. Whatever is copied from the disk is checked, and so is a splice of
//! what the scrub has yet to reach, or that a reader keeps asking for. A read that fails has the scrub
//! look there.

use std::borrow::Cow;
use std::ops::Range;

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use zerocopy::IntoBytes;

use super::scrubbing::{Scope, Suspect};
use super::span::{Extent, Kind, Span};
use super::splices::Doubt;
use super::{LogId, Store};
use crate::batch::{self, Header};
use crate::block::{Blocks, ceil, floor};
use crate::damage::outline::{Outline, epoch_at};
use crate::damage::walk::{Piece, Walk};
use crate::disk::{Disk, File, Mode};
use crate::error::Error;
use crate::files::SegmentFiles;
use crate::index::file::Point;
use crate::index::search::{self, Search};
use crate::index::{Entry, INTERVAL, Index};
use crate::layout::{Name, Part};
use crate::log::{Log, LogState, Mark};
use crate::window::Window;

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

/// Whole batches in a sealed segment, with a descriptor that reads through the page cache.
pub struct FileRange<H> {
    pub file: H,
    pub range: Range<u64>,
}

impl<S: LogState> Log<S> {
    /// A segment, as far as it lies before a mark.
    fn extent(&self, number: usize, mark: Mark) -> Extent {
        let (whole, end) = self.numbered(number);
        let (key, position, max_timestamp) = match whole.base_offset == mark.segment {
            true => (mark.next_offset, mark.position, mark.max_timestamp),
            false => (end.key, end.position, whole.max_timestamp),
        };
        Extent {
            generation: self.home.generation,
            name: whole.name(),
            start: Point::start_of(whole.name()),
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

    /// Says why a segment can no longer be read, if it cannot.
    pub(super) fn check_segment(&self, generation: u32, name: Name) -> Result<(), Error> {
        if generation != self.home.generation || self.stage().is_some() {
            return Err(Error::Stale);
        }
        let is_there =
            name.base_offset >= self.open[0].base_offset() || self.sealed.named(name).is_some();
        is_there.then_some(()).ok_or(Error::Moved)
    }

    fn outline_of(&self, span: &Span) -> Outline {
        let mut outline = self.outline(span.segment, span.start, span.end);
        outline.may_have_gaps |= span.kind == Kind::ByTime;
        outline
    }

    /// Where a segment's batches end, as an entry of its index.
    pub(super) fn end_entry(&self, number: usize) -> Entry {
        let (whole, end) = self.numbered(number);
        Entry::at(end, whole.name(), whole.max_timestamp)
    }

    pub(super) fn index(&self, number: usize) -> Cow<'_, Index> {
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
        let mut extent = Extent {
            until,
            is_sealed: offset < self.logs[id].checkpoint.durable.sealed_before,
            ..log.extent(number, mark)
        };
        match (self.mending.holes.get(&id)).map(|holes| holes.around(extent.name, offset)) {
            None => {}
            Some(Ok(clearing)) => extent = extent.within(clearing),
            Some(Err(hole)) if hole.is_lost => {
                return Step::Ready(extent.lost(hole.fault.offsets()));
            }
            Some(Err(hole)) => {
                let path = Part::Log.path(&log.home.folder, extent.name);
                return Step::failed(hole.fault.error(&path));
            }
        }
        let (index, base_offset) = (log.index(number), extent.name.base_offset);
        let at_or_before = move |point: Point| point.key <= offset;

        if let Some(around) = search::in_memory(&index, Part::Index, base_offset, at_or_before) {
            let reach = extent.reach(around.0, max_bytes);
            let stop = search::in_memory(&index, Part::Index, base_offset, extent.may_pass(reach));
            let stop = stop.expect("the end is after the start");
            return Step::Ready(extent.span(offset, around, stop, reach));
        }
        let (index, end) = (index.into_owned(), log.end_entry(number));
        self.later(id, extent.name, None, async move |segment| {
            let mut search = Search::new(segment, index, end, Part::Index);
            let around = search.neighbours(at_or_before).await?;
            let reach = extent.reach(around.0, max_bytes);
            let stop = match extent.end.position as usize <= reach && extent.end.key <= until {
                true => (None, None),
                false => search.neighbours(extent.may_pass(reach)).await?,
            };
            unless_empty(extent.span(offset, around, stop, reach), &search)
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
        if (self.mending.of(id).iter()).any(|hole| hole.segment == extent.name) {
            return Some(self.locate(id, from.max(base_offset), until, SCAN_BYTES));
        }
        let earlier = move |point: Point| point.key < timestamp_ms;
        let by_time = match search::in_memory(&index, Part::TimeIndex, base_offset, earlier) {
            Some(found) => Step::Ready(extent.between(found)),
            None => {
                let (index, end) = (index.into_owned(), log.end_entry(number));
                self.later(id, extent.name, None, async move |segment| {
                    let mut search = Search::new(segment, index, end, Part::TimeIndex);
                    unless_empty(extent.between(search.neighbours(earlier).await?), &search)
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
                span.start.position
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
        let (log, Range { start, end }) = (&self.logs[id].log, span.range());
        if let Err(error) = log.check_segment(span.generation, span.segment) {
            return Step::failed(error);
        }
        if span.kind == Kind::Lost {
            let epoch = epoch_at(&log.outline_of(span).epochs, span.start.key).unwrap_or(0);
            let stand_in = batch::lost(span.start.key..span.end.key, epoch);
            return Step::Ready(Bytes::copy_from_slice(stand_in.as_bytes()));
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
        let (first, until) = (span.start, span.until);
        // A tail's first block may have been read back from the disk.
        if cached.start == start && first.key >= self.logs[id].unchecked_before {
            return Step::Ready(batches_before(from_tail.into(), until));
        }
        if tail.is_some() && !log.is_at_rest() {
            self.reclaim.note_miss((cached.start - start) as usize);
        }
        self.counters.disk_read_bytes += u64::from(cached.start - start);
        let outline = log.outline_of(span);
        self.later(id, span.segment, Some(span), async move |segment| {
            let mut bytes = Bytes::from(from_tail);
            if cached.start > start {
                let mut blocks = read_blocks(&segment, start..cached.start, end).await?;
                let within = |position: u32| (position - floor(start)) as usize;
                blocks[within(cached.start)..within(end)].copy_from_slice(&bytes);
                bytes = Bytes::from_owner(blocks).slice(within(start)..within(end));
            }
            match outline.holds_for(&bytes, first) {
                true => Ok(batches_before(bytes, until)),
                false => Err(Error::broken_batch(&segment.path(Part::Log), start)),
            }
        })
    }

    /// A [sealed](Span::is_sealed) span from the batch that holds `offset` on, as a range to splice.
    /// The kernel reads ahead in it, into larger pages than it would on our advice.
    pub fn open_sealed(&self, id: LogId, span: &Span, offset: i64) -> Step<FileRange<D::Handle>> {
        let (slot, log) = (&self.logs[id], &self.logs[id].log);
        assert!(span.is_sealed);
        if let Err(error) = log.check_segment(span.generation, span.segment) {
            return Step::failed(error);
        }
        let doubt = (self.scrub.splices.borrow_mut()).add(id, offset..span.end.key);
        let checks_all = doubt == Doubt::All || span.start.key < slot.unchecked_before;
        let outline = (checks_all || doubt == Doubt::FirstBatch).then(|| log.outline_of(span));
        let checked = offset..if checks_all { i64::MAX } else { offset + 1 };
        let (range, first, is_exact) = (span.range(), span.start, span.is_exact);
        self.later(id, span.segment, Some(span), async move |segment| {
            let file = segment.open(Part::Log, Mode::BUFFERED).await?;
            check_length(&file, file.len().await?, range.end)?;
            let start = match outline {
                Some(outline) => check_cached(file.clone(), first, outline, checked).await?,
                None if is_exact => range.start,
                None => position_of(&segment, &range, offset).await?,
            };
            Ok(FileRange {
                file: file.handle,
                range: start.into()..range.end.into(),
            })
        })
    }

    /// A segment's files, for as long as they are the log's.
    pub(super) fn permitted(&self, id: LogId, name: Name) -> SegmentFiles<D> {
        let slot = &self.logs[id];
        SegmentFiles {
            permit: Some(slot.permits().grant(Some(name.base_offset))),
            ..SegmentFiles::named(&self.files, &slot.log.home, name)
        }
    }

    /// I/O on a segment's files, whose outcome counts only if they were the log's throughout. If it
    /// fails, the scrub looks at its span, or with none at the segment.
    fn later<T: 'static>(
        &self,
        id: LogId,
        name: Name,
        span: Option<&Span>,
        io: impl AsyncFnOnce(SegmentFiles<D>) -> Result<T, Error> + 'static,
    ) -> Step<T> {
        let log = &self.logs[id].log;
        if log.stage().is_some() {
            return Step::failed(Error::Stale);
        }
        let suspect = Suspect {
            log: id,
            generation: log.home.generation,
            segment: name,
            scope: (span.filter(|it| it.kind == Kind::ByOffset))
                .map_or(Scope::Segment, |it| Scope::Stretch(it.start, it.end)),
        };
        let (segment, suspects) = (self.permitted(id, name), self.scrub.suspects.clone());
        let permit = segment.permit.clone().expect("permitted");
        Step::Later(Box::pin(async move {
            let outcome = io(segment).await;
            let outcome = permit.check().and(outcome);
            if outcome.as_ref().is_err_and(Error::casts_doubt) {
                suspects.add(suspect);
            }
            outcome
        }))
    }
}

/// A span that index files gave. Only wrong ones give one with no batch.
fn unless_empty<D: Disk>(span: Span, search: &Search<D>) -> Result<Span, Error> {
    match span.range().is_empty() {
        true => Err(search.out_of_order()),
        false => Ok(span),
    }
}

fn check_length<D: Disk>(file: &File<D>, len: u64, needed: u32) -> Result<(), Error> {
    match len < needed.into() {
        true => Err(Error::unsound(
            &file.path,
            len as u32,
            "the file ends early",
        )),
        false => Ok(()),
    }
}

/// Checks the batches up to the end of some offsets in the page cache, where a splice will take them
/// from, and says where the one that holds the first starts.
async fn check_cached<D: Disk>(
    file: File<D>,
    first: Point,
    outline: Outline,
    offsets: Range<i64>,
) -> Result<u32, Error> {
    let (path, mut start) = (file.path.clone(), first.position);
    let mut walk = Walk::over(Window::over(file).await?.in_pieces(), first, outline);
    while walk.at.key < offsets.end
        && let Some(piece) = walk.next().await?
    {
        match piece {
            Piece::Batch(..) if walk.at.key <= offsets.start => start = walk.at.position,
            Piece::Batch(..) => {}
            Piece::Fault(fault) => return Err(fault.error(&path)),
        }
    }
    Ok(start)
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
    check_length(&file, u64::from(first) + filled as u64, range.end)?;
    Ok(blocks)
}

/// Where in a span the batch that holds an offset starts. One read finds it, unless the index was made
/// while a stretch was damaged.
async fn position_of<D: Disk>(
    segment: &SegmentFiles<D>,
    span: &Range<u32>,
    offset: i64,
) -> Result<u32, Error> {
    let mut position = span.start;
    while position < span.end {
        let start = position;
        let end = (span.end).min(start + INTERVAL + batch::HEADER_BYTES as u32);
        let (blocks, first) = (read_blocks(segment, start..end, end).await?, floor(start));
        let read = &blocks[..(end - first) as usize];
        while let Some(header) = (read.get((position - first) as usize..)).and_then(Header::peek) {
            if header.last_offset() >= offset {
                return Ok(position);
            }
            position = position.saturating_add(header.total_bytes() as u32);
        }
        if position == start {
            break;
        }
    }
    Err(Error::broken_batch(&segment.path(Part::Log), span.start))
}
