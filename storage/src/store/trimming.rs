//! Moves a log's start, seals quiet segments, and removes the files of those that a log has given up.
//!
//! A segment first becomes *garbage* in a checkpoint, and only then are its files removed. It stays
//! listed there until that is durable, so a crash leaves no file behind that nobody knows of.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;

use super::{Done, LogId, Store};
use crate::disk::{Disk, sync_folder};
use crate::files::SegmentFiles;
use crate::layout::Name;
use crate::log::LogState;
use crate::log::sealed::{Sealed, bytes_of};
use crate::log::upkeep::{Aging, Retention};

/// More segments are dropped only as these go, since each of the log's entries lists them.
const MAX_GARBAGE: usize = 1_024;
const SEGMENTS_PER_SWEEP: usize = 64;
/// Rolls begin only while fewer logs than this wait to be written, so that they come a few at a time.
const MAX_QUEUED_WRITES: usize = 8;
const RETRY_MS: u64 = 1_000;

#[derive(Default)]
pub(super) struct Place {
    is_to_roll: bool,
    is_to_sweep: bool,
}

#[derive(Default)]
pub(super) struct Trimming {
    /// Each with the base offset of the segment to seal, and the wall clock.
    to_roll: VecDeque<(LogId, i64, i64)>,
    to_sweep: VecDeque<LogId>,
    pub sweeping: Option<LogId>,
    retry_ms: u64,
    /// A sweep that is under way looks at it too.
    is_closed: Rc<Cell<bool>>,
}

impl Trimming {
    /// Whether a roll waits for the queue of writes to be short.
    pub fn awaits_writes(&self) -> bool {
        !self.to_roll.is_empty()
    }

    pub fn has_work(&self) -> bool {
        !self.is_closed.get() && self.to_roll.len() + self.to_sweep.len() > 0
    }

    /// The next start goes on with what is left.
    pub fn close(&mut self) {
        self.is_closed.set(true);
    }
}

impl<D: Disk, S: LogState> Store<D, S> {
    /// Where a log's first segment begins, which is at or before its start.
    pub fn stored_from(&self, id: LogId) -> i64 {
        self.logs[id].log.boundary(0)
    }

    /// The start that a log would have after a crash.
    pub fn durable_start(&self, id: LogId) -> i64 {
        self.logs[id].checkpoint.durable.start
    }

    /// The start that retention calls for, which is not past `committed`.
    pub fn expiry(&self, id: LogId, retention: Retention, committed: i64, now_ms: i64) -> i64 {
        self.logs[id].log.expiry(retention, committed, now_ms)
    }

    /// Moves a log's start up to an acknowledged offset, and drops the segments before it. Not
    /// during a truncation.
    pub fn raise_start(&mut self, id: LogId, offset: i64, now_ms: i64) {
        let log = &mut self.logs[id].log;
        if offset <= log.upkeep.start {
            return;
        }
        assert!(offset <= log.acknowledged.next_offset && log.stage().is_none());
        log.upkeep.start = offset;
        if offset == log.end().next_offset {
            self.roll(id, now_ms);
        }
        self.allow_upkeep();
        self.note_hurried(id);
        self.review_trimming(id);
    }

    /// Has a log's active segment sealed soon, if it is old or all of it is before the start.
    pub fn roll_if_aged(&mut self, id: LogId, aging: Aging, now_ms: i64) {
        let log = &self.logs[id].log;
        if aging.has_passed(log.active(), now_ms) || log.upkeep.start == log.end().next_offset {
            self.roll(id, now_ms);
        }
    }

    /// Has a segment sealed soon if it is the active one, and says whether that is news.
    pub(super) fn seal(&mut self, id: LogId, segment: Name, now_ms: i64) -> bool {
        let queued = self.trimming.to_roll.len();
        if self.logs[id].log.active().base_offset == segment.base_offset {
            self.roll(id, now_ms);
        }
        self.trimming.to_roll.len() > queued
    }

    fn roll(&mut self, id: LogId, now_ms: i64) {
        let slot = &mut self.logs[id];
        let active = slot.log.active();
        if active.bytes > 0 && !std::mem::replace(&mut slot.trimming.is_to_roll, true) {
            (self.trimming.to_roll).push_back((id, active.base_offset, now_ms));
        }
    }

    /// Follows anything that may let a log drop segments or remove their files.
    pub(super) fn review_trimming(&mut self, id: LogId) {
        let slot = &self.logs[id];
        let (log, durable) = (&slot.log, slot.checkpoint.durable);
        let expired = log.sealed_by(log.upkeep.start.min(durable.sealed_before));
        let count = expired.min(MAX_GARBAGE.saturating_sub(log.upkeep.garbage.len()));
        // A long compaction could otherwise be cut short again and again.
        if count > 0 && log.stage().is_none() && !self.passing().contains(&Some(id)) {
            self.counters.expired_bytes += bytes_of(&log.sealed[..count]);
            self.discard(id, 0..count, None);
        }
        let slot = &mut self.logs[id];
        if durable.discarded > slot.log.upkeep.swept
            && !std::mem::replace(&mut slot.trimming.is_to_sweep, true)
        {
            self.trimming.to_sweep.push_back(id);
        }
    }

    /// Takes sealed segments out of a log. Reads of them in flight end in [`crate::Error::Moved`].
    pub(super) fn discard(
        &mut self,
        id: LogId,
        numbers: Range<usize>,
        replacement: Option<Sealed>,
    ) {
        let slot = &mut self.logs[id];
        let offsets = slot.log.boundary(numbers.start)..slot.log.boundary(numbers.end);
        for sealed in &slot.log.sealed[numbers.clone()] {
            SegmentFiles::named(&self.files, &slot.log.home, sealed.name()).close();
        }
        if replacement.is_some() {
            slot.checkpoint.relist_from(offsets.start);
        }
        (self.mending).retain(id, |hole| !offsets.contains(&hole.segment.base_offset));
        slot.permits.get().inspect(|it| it.revoke(offsets));
        slot.log.discard(numbers, replacement);
        self.note_hurried(id);
    }

    pub(super) fn start_trimming(&mut self) {
        if !self.trimming.has_work() {
            return;
        }
        while !self.trimming.to_roll.is_empty()
            && self.writes.queued() + self.commit.queue.len() < MAX_QUEUED_WRITES
            && self.has_room_to_wake(2)
        {
            let (id, base_offset, now_ms) = self.trimming.to_roll.pop_front().expect("not empty");
            let Some(slot) = self.logs.get_mut(id) else {
                continue;
            };
            slot.trimming.is_to_roll = false;
            let active = slot.log.active();
            if active.base_offset == base_offset && active.bytes > 0 && slot.log.stage().is_none() {
                self.note_append(id, 0);
                self.logs[id].log.roll(now_ms);
                self.review(id);
            }
        }
        if self.trimming.sweeping.is_none()
            && self.now_ms >= self.trimming.retry_ms
            && let Some(id) = self.trimming.to_sweep.pop_front()
        {
            self.start_sweep(id);
        }
    }

    fn start_sweep(&mut self, id: LogId) {
        let Some(slot) = self.logs.get(id) else {
            return;
        };
        if slot.has_writing_read() {
            return self.trimming.to_sweep.push_back(id);
        }
        let (home, upkeep) = (slot.log.home.clone(), &slot.log.upkeep);
        let count = (slot.checkpoint.durable.discarded - upkeep.swept) as usize;
        let names = upkeep.garbage[..count.min(SEGMENTS_PER_SWEEP)].to_vec();
        let (files, is_closed) = (self.files.clone(), Rc::clone(&self.trimming.is_closed));
        self.trimming.sweeping = Some(id);
        self.jobs.push(Box::pin(async move {
            for &name in &names {
                if is_closed.get() {
                    return Ok(Done::Swept(id, 0));
                }
                if let Err(error) = SegmentFiles::named(&files, &home, name).remove().await {
                    tracing::warn!("{error}");
                    return Ok(Done::Swept(id, 0));
                }
            }
            match sync_folder(files.disk(), &home.folder).await {
                Err(error) if error.is_shortage() => Ok(Done::Swept(id, 0)),
                Err(error) if !error.is_not_found() => Err(error),
                _ => Ok(Done::Swept(id, names.len())),
            }
        }));
    }

    pub(super) fn finish_sweep(&mut self, id: LogId, count: usize) {
        self.trimming.sweeping = None;
        if count == 0 {
            self.trimming.retry_ms = self.now_ms + RETRY_MS;
        }
        let Some(slot) = self.logs.get_mut(id) else {
            return;
        };
        let upkeep = &mut slot.log.upkeep;
        upkeep.garbage = upkeep.garbage.split_off(count);
        upkeep.swept += count as u64;
        slot.trimming.is_to_sweep = false;
        self.note_changed(id);
        self.review_trimming(id);
    }
}
