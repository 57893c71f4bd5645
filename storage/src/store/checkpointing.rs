//! Decides when to checkpoint, and releases journal space afterwards.
//!
//! A checkpoint copies the changed logs as they stand, waits until all that they hold is durable,
//! and only then is written. The journal is released only after that, so the order is always
//! segments, checkpoint, reuse.

use std::collections::VecDeque;

use super::{Done, Event, LogId, Store};
use crate::checkpoint::{self, Record, Writer};
use crate::disk::Disk;
use crate::error::Error;
use crate::frame;
use crate::journal::Lsn;
use crate::layout::LogKey;
use crate::log::write::{Purpose, Write};
use crate::log::{Log, LogState, Mark};

const INTERVAL_MS: u64 = 1_000;
const HURRIED_INTERVAL_MS: u64 = 10;
const RETRY_MS: u64 = 100;

/// What an entry says of a log that others wait to be durable.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Recorded {
    /// The segments before this are sealed. Only those are spliced, compacted or dropped.
    pub sealed_before: i64,
    pub start: i64,
    pub edition: u32,
    /// How many segments have become garbage, those that are gone included.
    pub discarded: u64,
}

impl Recorded {
    fn of<S: LogState>(log: &Log<S>) -> Self {
        Self {
            sealed_before: log.open[0].base_offset(),
            start: log.upkeep.start,
            edition: log.upkeep.edition,
            discarded: log.upkeep.swept + log.upkeep.garbage.len() as u64,
        }
    }
}

pub(super) struct Place {
    /// The oldest journal frame that recovery needs beside the log's latest entry.
    pub held: Option<Lsn>,
    pub durable: Recorded,
    /// The file being written has the sealed segments before this, as they are now.
    listed_before: i64,
    changed: bool,
}

impl Place {
    /// For a log that the checkpoint has, or that is empty.
    pub fn of_recorded<S: LogState>(log: &Log<S>) -> Self {
        let durable = Recorded::of(log);
        Self {
            held: None,
            durable,
            listed_before: durable.sealed_before,
            changed: false,
        }
    }

    /// Follows a truncation. A generation's first entry lists all of its sealed segments.
    pub fn start_generation<S: LogState>(&mut self, log: &Log<S>) {
        let (durable, now) = (&mut self.durable, Recorded::of(log));
        durable.sealed_before = durable.sealed_before.min(now.sealed_before);
        durable.start = durable.start.min(now.start);
        self.relist_from(0);
    }

    pub fn relist_from(&mut self, offset: i64) {
        self.listed_before = self.listed_before.min(offset);
    }
}

/// What the store is to learn once a log's entry is durable.
struct Receipt {
    log: LogId,
    generation: u32,
    recorded: Recorded,
    is_cut: bool,
}

/// The next frame of the checkpoint file.
#[derive(Default)]
pub(super) struct Draft {
    payload: Vec<u8>,
    /// None while a fresh file does not have every log yet.
    replay_from: Option<Lsn>,
    /// The ends that must be durable first, each of a log and its generation.
    awaited: Vec<(LogId, u32, Mark)>,
    /// For the logs that have something new to be [`Recorded`], or are being truncated.
    receipts: Vec<Receipt>,
    deleted: Vec<(LogKey, u32)>,
}

pub(super) struct Checkpoints<D: Disk> {
    /// Away while a frame is written.
    writer: Option<Box<Writer<D>>>,
    changed: VecDeque<LogId>,
    waiting: Option<Draft>,
    /// A frame that found no space.
    starved: Option<Draft>,
    /// Of entries that become durable with the next complete frame.
    receipts: Vec<Receipt>,
    /// While the file is written afresh, how many of `changed` it still lacks.
    missing: Option<usize>,
    fresh_file_bytes: u64,
    unchecked_bytes: u64,
    last_frame_bytes: u64,
    is_hurried: bool,
    /// The format that the file is to have.
    version: u32,
    /// A truncation waits for one of `changed`.
    is_awaited: bool,
    last_ms: u64,
    retry_ms: u64,
}

impl<D: Disk> Checkpoints<D> {
    pub fn new(writer: Writer<D>) -> Self {
        Self {
            fresh_file_bytes: writer.len(),
            version: writer.version(),
            writer: Some(Box::new(writer)),
            changed: VecDeque::new(),
            waiting: None,
            starved: None,
            last_frame_bytes: 0,
            receipts: Vec::new(),
            missing: None,
            unchecked_bytes: 0,
            is_hurried: false,
            is_awaited: false,
            last_ms: 0,
            retry_ms: 0,
        }
    }

    pub fn has_work(&self) -> bool {
        !self.changed.is_empty()
            || self.is_waiting()
            || self.starved.is_some()
            || self.missing.is_some()
            || self.is_outdated()
    }

    fn is_outdated(&self) -> bool {
        (self.writer.as_ref()).is_some_and(|writer| writer.version() < self.version)
    }

    pub fn is_waiting(&self) -> bool {
        self.waiting.is_some()
    }

    pub fn note_written(&mut self, write: &Write) {
        self.unchecked_bytes += write.range.len() as u64;
        self.is_hurried |= write.purpose == Purpose::Seal;
    }
}

impl<D: Disk, S: LogState> Store<D, S> {
    /// Has a log's entry written anew, because that saves recovery work or frees journal space.
    pub(super) fn note_changed(&mut self, id: LogId) {
        if !std::mem::replace(&mut self.logs[id].checkpoint.changed, true) {
            self.checkpoints.changed.push_back(id);
        }
    }

    /// The same, within a few milliseconds.
    pub(super) fn note_hurried(&mut self, id: LogId) {
        self.note_changed(id);
        self.checkpoints.is_hurried = true;
    }

    /// Moves to the format that retention and compaction need, which earlier releases refuse. The
    /// first change that needs it does this too.
    pub fn allow_upkeep(&mut self) {
        self.checkpoints.version = frame::VERSION;
    }

    /// Has a log's entry written at once, because a truncation waits for it.
    pub(super) fn note_awaited(&mut self, id: LogId) {
        self.note_changed(id);
        self.checkpoints.is_awaited = true;
    }

    pub(super) fn start_checkpoint(&mut self) {
        if self.checkpoints.writer.is_none() || self.now_ms < self.checkpoints.retry_ms {
            return;
        }
        let Some(mut draft) = self.next_draft() else {
            return;
        };
        for (key, generation) in self.deletions.take_unrecorded() {
            checkpoint::encode(
                &Record::<()>::Deleted { key, generation },
                &mut draft.payload,
            );
            draft.deleted.push((key, generation));
        }
        let mut writer = self.checkpoints.writer.take().expect("checked above");
        self.jobs.push(Box::pin(async move {
            match writer.reserve(draft.payload.len()).await {
                Err(error) if error.is_shortage() => {
                    return Ok(Done::Checkpoint(writer, draft, Some(error)));
                }
                reserved => reserved?,
            }
            writer.append(&draft.payload, draft.replay_from).await?;
            Ok(Done::Checkpoint(writer, draft, None))
        }));
    }

    /// The frame to write now, if there is one.
    fn next_draft(&mut self) -> Option<Draft> {
        if let Some(draft) = self.checkpoints.starved.take() {
            return Some(draft);
        }
        if !self.checkpoints.is_waiting() && self.checkpoint_is_due() {
            self.checkpoints.waiting = Some(self.draft_checkpoint());
        }
        let state = &mut self.checkpoints;
        let awaited = &mut state.waiting.as_mut()?.awaited;
        // A generation ends at rest, and its files stay as they are until a later frame.
        let is_durable = |(id, generation, end): &mut (LogId, u32, Mark)| {
            let log = self.logs.get(*id).map(|slot| &slot.log);
            log.is_none_or(|log| log.home.generation != *generation || log.covers(end, false))
        };
        while awaited.pop_if(is_durable).is_some() {}
        if awaited.is_empty() {
            return state.waiting.take();
        }
        // Deletions go ahead by themselves: the draft may be waiting for the space that they free.
        (self.deletions.has_unrecorded() && state.missing.is_none()).then(|| Draft {
            replay_from: Some(self.journal.reusable()),
            ..Draft::default()
        })
    }

    fn checkpoint_is_due(&self) -> bool {
        let state = &self.checkpoints;
        let hurried = self.reclaim.is_pressed()
            || self.is_short_of_room()
            || state.is_hurried
            || state.is_awaited;
        let interval_ms = if hurried {
            HURRIED_INTERVAL_MS
        } else {
            INTERVAL_MS
        };
        // A log with very many producers has a large entry, which is then written less often.
        let oversize = state.last_frame_bytes / (2 * checkpoint::FRAME_BYTES as u64);
        let unchecked_limit = self.limits.unchecked_bytes * (1 + oversize);
        let interval_ms = interval_ms + 100 * oversize;
        state.missing.is_some()
            || state.is_outdated()
            || self.longer_ring().is_some()
            // No other truncation is left to share the frame.
            || (state.is_awaited && state.changed.len() >= self.truncations.count)
            || self.deletions.has_unrecorded()
            || (!state.changed.is_empty()
                && (state.unchecked_bytes >= unchecked_limit
                    || self.now_ms >= state.last_ms + interval_ms))
            || (state.changed.is_empty() && self.is_held_up_by_nothing())
    }

    /// Whether appends wait for journal space that no log needs. That is so when the last
    /// checkpoint was cut short by frames that were not durable then.
    fn is_held_up_by_nothing(&self) -> bool {
        self.reclaim.is_pressed()
            && self.now_ms >= self.checkpoints.last_ms + HURRIED_INTERVAL_MS
            && self.oldest_needed_frame() > self.journal.reusable()
    }

    fn draft_checkpoint(&mut self) -> Draft {
        self.start_afresh_if_due();
        let state = &mut self.checkpoints;
        let (mut payload, mut awaited, mut receipts) = (Vec::new(), Vec::new(), Vec::new());
        while payload.len() < checkpoint::FRAME_BYTES
            && let Some(id) = state.changed.pop_front()
        {
            state.missing = state.missing.map(|count| count.saturating_sub(1));
            let Some(slot) = self.logs.get_mut(id) else {
                continue;
            };
            let (log, place) = (&slot.log, &mut slot.checkpoint);
            let record = Record::of_log(log.entry(place.listed_before), &log.upkeep, state.version);
            checkpoint::encode(&record, &mut payload);
            (place.changed, place.held) = (false, log.pin());
            let (generation, recorded) = (log.home.generation, Recorded::of(log));
            place.listed_before = recorded.sealed_before;
            if place.durable != recorded || log.stage().is_some() {
                receipts.push(Receipt {
                    log: id,
                    generation,
                    recorded,
                    is_cut: log.is_cut(),
                });
            }
            awaited.push((id, generation, log.end()));
        }
        if state.changed.is_empty() {
            (state.last_ms, state.unchecked_bytes, state.is_hurried) = (self.now_ms, 0, false);
            state.is_awaited = false;
        }
        let is_complete = state.missing.is_none_or(|count| count == 0);
        state.last_frame_bytes = payload.len() as u64;
        let replay_from = self.oldest_needed_frame();
        assert!(
            replay_from >= self.journal.reusable(),
            "a log needs a released frame"
        );
        Draft {
            payload,
            replay_from: is_complete.then_some(replay_from),
            awaited,
            receipts,
            deleted: Vec::new(),
        }
    }

    fn longer_ring(&self) -> Option<u64> {
        let longer = (self.journal).longer_ring(self.lengthening.file_bytes, self.journal_debt);
        longer.filter(|_| self.checkpoints.missing.is_none())
    }

    fn start_afresh_if_due(&mut self) {
        let longer_ring = self.longer_ring();
        let state = &mut self.checkpoints;
        let writer = state.writer.as_mut().expect("no frame in flight");
        let limit = (self.limits.checkpoint_file_bytes).max(3 * state.fresh_file_bytes);
        let is_due = state.missing.is_none() && writer.len() >= limit;
        if let Some(bytes) = longer_ring {
            self.journal.begin_lengthening(bytes);
            writer.set_journal_bytes(bytes);
            self.counters.journal_lengthenings += 1;
        } else if !is_due && writer.version() == state.version {
            return;
        }
        writer.start_afresh(state.version);
        for (id, slot) in &mut self.logs {
            slot.checkpoint.relist_from(0);
            // The entry of a log that a truncation emptied voids the journal's records of it.
            let is_used = slot.log.end().next_offset > 0 || slot.log.home.generation > 0;
            if is_used && !std::mem::replace(&mut slot.checkpoint.changed, true) {
                state.changed.push_back(id);
            }
        }
        state.missing = Some(state.changed.len());
        self.deletions.record_again();
    }

    pub(super) fn finish_checkpoint(
        &mut self,
        writer: Box<Writer<D>>,
        draft: Draft,
        shortage: Option<Error>,
    ) {
        let state = &mut self.checkpoints;
        let file_bytes = state.writer.insert(writer).len();
        if let Some(error) = shortage {
            (state.starved, state.retry_ms) = (Some(draft), self.now_ms + RETRY_MS);
            return self.events.push(Event::Starved(error));
        }
        self.deletions.handle_written(draft.deleted);
        state.receipts.extend(draft.receipts);
        let Some(replay_from) = draft.replay_from else {
            return;
        };
        if state.missing.take().is_some() {
            state.fresh_file_bytes = file_bytes;
            self.journal.finish_lengthening();
        }
        for receipt in std::mem::take(&mut state.receipts) {
            if let Some(slot) = self.logs.get_mut(receipt.log)
                && slot.log.home.generation == receipt.generation
            {
                let before = std::mem::replace(&mut slot.checkpoint.durable, receipt.recorded);
                if before.start < receipt.recorded.start {
                    self.events.push(Event::Trimmed(receipt.log));
                }
                self.handle_entry_durable(receipt.log, receipt.is_cut);
                self.review_trimming(receipt.log);
            }
        }
        self.wake_passes();
        self.journal.release(replay_from);
        self.deletions.handle_checkpointed(replay_from);
        self.counters.checkpoints += 1;
    }
}
