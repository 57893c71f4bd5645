//! One partition's log, free of I/O: its segments, how far they can be acknowledged, and the next
//! write that it needs.
//!
//! A log is *at rest* when its files hold everything and it keeps no buffer. Recovery looks only at
//! logs that a checkpoint calls awake or that a journal mentions, so a log that wakes is announced
//! in the journal before anything is written to its files.

pub(crate) mod contents;
mod cover;
pub(crate) mod cut;
pub(crate) mod page;
pub(crate) mod sealed;
mod segment;
pub(crate) mod tail;
pub(crate) mod truncation;
pub(crate) mod upkeep;
pub(crate) mod write;

use std::collections::VecDeque;
use std::ops::Range;

use serde::Serialize;
use serde::de::DeserializeOwned;

use self::contents::{Contents, Rolling};
use self::page::Pool;
use self::sealed::{Sealed, Shelf};
pub(crate) use self::segment::OpenSegment;
use self::truncation::Stage;
use self::upkeep::Upkeep;
use self::write::{Purpose, Write};
use crate::batch::Header;
use crate::block::{BLOCK, floor};
use crate::checkpoint::{Entry, OpenEntry};
use crate::damage::outline::{EpochStarts, Outline};
use crate::files::Home;
use crate::index::file::Point;
use crate::journal::{self, Draft, Lsn};
use crate::layout::Name;
use zerocopy::IntoBytes;

/// While this many wait to be sealed, a segment rolls only by its size, which memory bounds.
const MAX_OPEN_SEGMENTS: usize = 16;

/// What a log's owner derives from its batches, such as its producers' sequences. Checkpoints store
/// it, and recovery brings it up to date through [`LogState::apply`].
pub trait LogState: Default + Serialize + DeserializeOwned {
    /// Takes in the next batch of the log, appended at `now_ms`. Only a marker's body is sure to be
    /// given.
    fn apply(&mut self, batch: &Header, body: &[u8], now_ms: i64);

    /// Forgets the batches at and after `offset`, which is where one of them starts.
    fn truncate(&mut self, offset: i64);

    /// Takes in that the batches before `offset` have been dropped.
    fn expire(&mut self, _offset: i64) {}

    /// Where the leader epochs of some offsets begin, as far as it knows. A batch of another is damaged.
    fn epoch_starts(&self, _offsets: Range<i64>) -> EpochStarts {
        Vec::new()
    }

    /// No truncation is expected to drop a record before this.
    fn committed(&self) -> i64 {
        i64::MAX
    }

    /// What it derives from transactional batches, which the first format of checkpoints has no
    /// place for. Empty if there is nothing.
    fn annex(&self) -> Vec<u8> {
        Vec::new()
    }

    /// Takes back an annex that was not empty, and says whether it could be read.
    fn restore(&mut self, _annex: &[u8]) -> bool {
        false
    }
}

/// The end of a batch.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Mark {
    pub segment: i64,
    pub position: u32,
    pub next_offset: i64,
    /// Of the segment, up to here.
    pub max_timestamp: i64,
}

impl Mark {
    fn start_of(contents: &Contents) -> Self {
        Self::end_of(&Contents::empty(contents.base_offset))
    }

    fn end_of(contents: &Contents) -> Self {
        Self {
            segment: contents.base_offset,
            position: contents.bytes,
            next_offset: contents.next_offset,
            max_timestamp: contents.max_timestamp,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    AtRest,
    /// The part-filled block has to be read back.
    Loading,
    Unannounced,
    /// The frame that announces the log is not durable yet.
    Announcing(Lsn),
    Awake,
}

/// A write that reclamation asks of a log. The later one includes the earlier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Request {
    Drain,
    Rest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Urgency {
    /// An acknowledgement waits for it.
    Now,
    Background,
}

/// The sizes at which a log changes how it writes.
#[derive(Clone, Copy, Debug)]
pub struct Thresholds {
    /// Pending bytes from which a log bypasses the journal. At least two blocks.
    pub direct_bytes: u32,
    /// Journalled bytes from which a log writes them to its segment unasked.
    pub drain_bytes: u32,
    /// Index entries from which they move to the index files.
    pub index_entries: usize,
    /// Writes that lengthen a file run one at a time, so space is reserved ahead: half of what the
    /// segment holds, up to this.
    pub ahead_bytes: u64,
}

pub(crate) struct Log<S> {
    pub home: Home,
    pub sealed: Shelf,
    pub upkeep: Upkeep,
    /// Never empty. The last takes appends, and the others are being sealed.
    pub open: VecDeque<OpenSegment>,
    pub state: S,
    /// Acknowledge what is written, without waiting until it is durable.
    pub relaxed: bool,
    pub acknowledged: Mark,
    unacknowledged: VecDeque<Mark>,
    phase: Phase,
    request: Option<Request>,
    /// A read or write of the segments is in flight. A log has one at a time.
    busy: bool,
    truncation: Option<Box<Stage>>,
}

impl<S: LogState> Log<S> {
    pub fn at_rest(home: Home, sealed: Vec<Sealed>, active: Contents, state: S) -> Self {
        Self {
            home,
            sealed: Shelf::of(sealed),
            upkeep: Upkeep::default(),
            acknowledged: Mark::end_of(&active),
            open: VecDeque::from([OpenSegment::at_rest(active)]),
            state,
            relaxed: false,
            unacknowledged: VecDeque::new(),
            phase: Phase::AtRest,
            request: None,
            busy: false,
            truncation: None,
        }
    }

    pub fn is_at_rest(&self) -> bool {
        self.phase == Phase::AtRest
    }

    pub fn is_busy(&self) -> bool {
        self.busy
    }

    /// The base offset of a sealed segment, or with the number after the last, where those end.
    pub fn boundary(&self, number: usize) -> i64 {
        let sealed = self.sealed.get(number).map(|sealed| sealed.base_offset);
        sealed.unwrap_or(self.open[0].base_offset())
    }

    pub fn active(&self) -> &Contents {
        &self.open[self.open.len() - 1].contents
    }

    pub fn end(&self) -> Mark {
        Mark::end_of(self.active())
    }

    pub fn names(&self) -> impl Iterator<Item = Name> {
        let open = self.open.iter().map(OpenSegment::base_offset);
        (self.sealed.iter().map(Sealed::name)).chain(open.map(Name::appended))
    }

    /// The number of the segment that holds an offset.
    pub fn segment_number(&self, offset: i64) -> usize {
        let sealed = (self.sealed).partition_point(|sealed| sealed.base_offset <= offset);
        let open = (self.open).partition_point(|open| open.base_offset() <= offset);
        sealed + open - 1
    }

    /// A segment by its number, as it stands now, and where it ends.
    pub fn numbered(&self, number: usize) -> (Sealed, Point) {
        match self.sealed.get(number) {
            Some(&sealed) => {
                let (key, position) = (self.boundary(number + 1), sealed.bytes);
                (sealed, Point { key, position })
            }
            None => {
                let contents = &self.open[number - self.sealed.len()].contents;
                (contents.sealed(0), contents.end())
            }
        }
    }

    /// What is known of the batches between two places in a segment.
    pub fn outline(&self, segment: Name, start: Point, end: Point) -> Outline {
        Outline {
            end,
            may_have_gaps: segment.may_have_gaps(),
            epochs: self.state.epoch_starts(start.key..end.key),
        }
    }

    pub fn segment(&self, base_offset: i64) -> Option<&OpenSegment> {
        (self.open.iter()).find(|segment| segment.base_offset() == base_offset)
    }

    pub fn segment_mut(&mut self, base_offset: i64) -> Option<&mut OpenSegment> {
        (self.open.iter_mut()).find(|segment| segment.base_offset() == base_offset)
    }

    /// The oldest journal frame that holds bytes which the files lack.
    pub fn pin(&self) -> Option<Lsn> {
        self.open.iter().filter_map(|segment| segment.pin).min()
    }

    /// Memory that only a write can free: in whole blocks, and in part-filled ones.
    pub fn unsynced_bytes(&self) -> (usize, usize) {
        let whole = |segment: &OpenSegment| floor(segment.end()).saturating_sub(segment.synced);
        let whole = self.open.iter().map(|s| whole(s) as usize).sum();
        (whole, self.open.len() * BLOCK)
    }

    fn wake(&mut self) {
        assert!(self.truncation.is_none(), "a write during a truncation");
        if self.is_at_rest() {
            self.open[0].wake();
            self.phase = match self.open[0].tail.missing_head().is_empty() {
                true => Phase::Unannounced,
                false => Phase::Loading,
            };
        }
    }

    /// Has the active segment sealed, which must not be empty.
    pub fn roll(&mut self, now_ms: i64) {
        assert!(self.active().bytes > 0);
        self.wake();
        let mut next = Contents::empty(self.end().next_offset);
        next.first_append_ms = now_ms;
        self.open.push_back(OpenSegment::at_rest(next));
    }

    /// Gives a batch its offsets and copies it to the tail.
    pub fn append(
        &mut self,
        mut header: Header,
        body: &[u8],
        mut rolling: Rolling,
        now_ms: i64,
        pool: &Pool,
    ) -> Range<i64> {
        self.wake();
        header.set_base_offset(self.end().next_offset);
        if self.open.len() >= MAX_OPEN_SEGMENTS {
            rolling.segment_ms = i64::MAX;
        }
        if self.active().is_closed_to(&header, rolling, now_ms) {
            self.roll(now_ms);
        }
        let active = self.open.back_mut().expect("never empty");
        active.contents.add(&header, now_ms);
        active.tail.append(header.as_bytes(), pool);
        active.tail.append(body, pool);
        assert_eq!(active.tail.end(), active.end(), "a batch's length is wrong");
        (self.unacknowledged).push_back(Mark::end_of(&active.contents));
        self.state.apply(&header, body, now_ms);
        header.base_offset()..header.next_offset()
    }

    /// Whether every byte up to a mark is covered, by written or by durable writes.
    pub fn covers(&self, mark: &Mark, relaxed: bool) -> bool {
        let mut up_to_mark = (self.open.iter()).filter(|s| s.base_offset() <= mark.segment);
        up_to_mark.all(|segment| {
            let cover = if relaxed {
                &segment.written
            } else {
                &segment.durable
            };
            match segment.base_offset() == mark.segment {
                true => cover.end() >= mark.position,
                false => cover.end() >= segment.end(),
            }
        })
    }

    /// Moves `acknowledged` as far as finished writes allow, and says whether it moved.
    pub fn advance(&mut self) -> bool {
        let before = self.acknowledged.next_offset;
        while let Some(&mark) = self.unacknowledged.front()
            && self.covers(&mark, self.relaxed)
        {
            self.acknowledged = mark;
            self.unacknowledged.pop_front();
        }
        // A sealed segment may be dropped or rewritten, so no mark stays in one.
        if self.acknowledged.segment < self.open[0].base_offset() {
            self.acknowledged = Mark::start_of(&self.open[0].contents);
        }
        if self.is_at_rest() || self.unacknowledged.capacity() > 16 {
            (self.unacknowledged).shrink_to(2 * self.unacknowledged.len());
        }
        self.acknowledged.next_offset > before
    }

    /// Whether [`Log::fill`] has something for the journal.
    pub fn needs_journal(&self, thresholds: &Thresholds) -> bool {
        let small = 1..thresholds.direct_bytes as usize;
        match self.phase {
            Phase::AtRest | Phase::Loading => false,
            Phase::Unannounced => true,
            _ => (self.open.iter()).any(|segment| small.contains(&segment.unrouted().len())),
        }
    }

    /// The most journal space that what has been appended so far can still take.
    pub fn journal_debt(&self, thresholds: &Thresholds) -> usize {
        let debt = |segment: &OpenSegment| match segment.unrouted().len() {
            0 => 0,
            large if large >= thresholds.direct_bytes as usize => journal::LONE_RECORD_BYTES,
            small => small + journal::RECORD_HEADER_BYTES,
        };
        let announcement = match self.phase {
            Phase::Loading | Phase::Unannounced => journal::LONE_RECORD_BYTES,
            _ => 0,
        };
        announcement + self.open.iter().map(debt).sum::<usize>()
    }

    /// Adds the log's small pending ranges to a journal frame, as far as it has room, and tells
    /// `added` the segment and the range of each.
    pub fn fill(
        &mut self,
        draft: &mut Draft,
        thresholds: &Thresholds,
        mut added: impl FnMut(i64, Range<u32>),
    ) {
        for segment in &mut self.open {
            let announces = self.phase == Phase::Unannounced;
            let mut range = segment.unrouted();
            if range.len() >= thresholds.direct_bytes as usize {
                // A direct write will follow. It needs only a copy of what it will overwrite.
                range.end = match announces {
                    true => segment.durable.end(),
                    false => range.start,
                };
            }
            if range.is_empty() && !announces {
                continue;
            }
            let base_offset = segment.base_offset();
            let Some(range) = draft.add(&self.home, base_offset, &segment.tail, range) else {
                return;
            };
            segment.route_to_journal(range.end, draft.lsn());
            if announces {
                self.phase = Phase::Announcing(draft.lsn());
            }
            draft.needs_sync |= announces || !self.relaxed;
            added(base_offset, range);
        }
    }

    /// Takes in that a record of the frame at `lsn` is durable, and says whether the pin moved.
    pub fn handle_journal_durable(&mut self, segment: i64, range: Range<u32>, lsn: Lsn) -> bool {
        if self.phase == Phase::Announcing(lsn) {
            self.phase = Phase::Awake;
        }
        self.segment_mut(segment).is_some_and(|segment| {
            segment.handle_journal_durable(range, lsn);
            segment.settle()
        })
    }

    pub fn request(&mut self, request: Request) {
        if !self.is_at_rest() {
            self.request = self.request.max(Some(request));
        }
    }

    /// How soon [`Log::begin_write`] should be called, if at all.
    pub fn urgency(&self, thresholds: &Thresholds) -> Option<Urgency> {
        let large = |s: &OpenSegment| s.unrouted().len() >= thresholds.direct_bytes as usize;
        let ripe = || self.open[0].drainable_bytes() >= thresholds.drain_bytes;
        match self.phase {
            _ if self.busy || self.is_cut() => None,
            Phase::Loading => Some(Urgency::Now),
            Phase::Awake if self.open.iter().any(large) => Some(Urgency::Now),
            Phase::Awake if self.open.len() > 1 || self.request.is_some() || ripe() => {
                Some(Urgency::Background)
            }
            _ => None,
        }
    }

    /// Plans the next I/O on the log's oldest open segment. `next_lsn` is where the journal's next
    /// frame goes, and `can_copy` whether it has room for a part-filled block.
    ///
    /// Gives none when carrying the tail forward in the journal is all there is to do.
    pub fn begin_write(
        &mut self,
        thresholds: &Thresholds,
        most_direct_bytes: u32,
        next_lsn: Lsn,
        can_copy: bool,
        pool: &Pool,
    ) -> Option<Write> {
        let (sealing, request) = (self.open.len() > 1, self.request.take());
        let segment = &mut self.open[0];
        let large = segment.unrouted().len() >= thresholds.direct_bytes as usize;
        let (purpose, end) = if self.phase == Phase::Loading {
            (Purpose::Load, segment.synced)
        } else if sealing {
            if large {
                segment.route_to_seal();
            }
            // The request was about the whole log, so it stands for the next segment.
            self.request = request;
            (Purpose::Seal, segment.end())
        } else if large {
            // What is left must be large too, since the journal was promised no room for it.
            let first = most_direct_bytes.max(thresholds.direct_bytes);
            let rest = (segment.unrouted().len() as u32).saturating_sub(first);
            let bytes = if rest < thresholds.direct_bytes {
                u32::MAX
            } else {
                first
            };
            (Purpose::Direct, segment.cut(bytes, next_lsn))
        } else if request == Some(Request::Rest) || !can_copy {
            (Purpose::Rest, segment.end())
        } else {
            (Purpose::Drain, segment.cut(0, next_lsn))
        };
        if purpose == Purpose::Drain && end == segment.synced {
            segment.settle();
            return None;
        }
        self.busy = true;
        Some(Write::plan(purpose, segment, end, thresholds, pool))
    }

    pub fn handle_loaded(&mut self, block: &[u8], pool: &Pool) {
        self.open[0].tail.restore_head(block, pool);
        (self.phase, self.busy) = (Phase::Unannounced, false);
    }

    pub fn handle_written(&mut self, write: &Write) {
        self.busy = false;
        let alone = self.open.len() == 1;
        let segment = &mut self.open[0];
        segment.allocated = write.allocated;
        (segment.contents.index).handle_stored(write.index_entries.len());
        match write.purpose {
            Purpose::Seal => {
                let contents = self.open.pop_front().expect("never empty").contents;
                let rolled_ms = self.open[0].contents.first_append_ms;
                self.sealed.push(contents.sealed(rolled_ms));
            }
            Purpose::Rest if alone && segment.end() == write.range.end => self.come_to_rest(),
            // If a rest was overtaken by an append, its last block will be written again.
            _ => {
                segment.handle_synced(floor(write.range.end));
                segment.settle();
            }
        }
    }

    fn come_to_rest(&mut self) {
        self.open[0] = OpenSegment::at_rest(self.open[0].contents.clone());
        self.open.shrink_to_fit();
        (self.phase, self.request) = (Phase::AtRest, None);
    }

    /// The log as a checkpoint stores it, leaving out the sealed segments before an offset.
    pub fn entry(&self, listed_before: i64) -> Entry<&S> {
        let open = |segment: &OpenSegment| OpenEntry {
            contents: segment.contents.clone(),
            synced: segment.synced,
        };
        Entry {
            key: self.home.key,
            generation: self.home.generation,
            sealed: self.sealed[self.sealed.count_before(listed_before)..].to_vec(),
            open: self.open.iter().map(open).collect(),
            at_rest: self.is_at_rest(),
            is_cut: self.is_cut(),
            state: &self.state,
        }
    }
}
