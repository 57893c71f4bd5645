//! Wins back journal space and tail memory before they run out, and lets idle logs go to rest.
//!
//! Pages that their segment's file has are the read cache, and go first, oldest first. Other memory
//! and the journal are freed by writing: the largest tails first, so that writes are large.

use std::cmp::Reverse;
use std::collections::VecDeque;

use super::{LogId, Store};
use crate::disk::Disk;
use crate::journal::Lsn;
use crate::log::write::{Purpose, Write};
use crate::log::{LogState, Request};

const SURVEY_MS: u64 = 1_000;
const PRESSED_SURVEY_MS: u64 = 10;
/// The cache grows past this only as readers miss it, since fresh memory is slow to touch.
const FIRST_CACHE_BYTES: usize = 16 << 20;

#[derive(Default)]
pub(super) struct Place {
    listed: bool,
    /// Stamped by the next survey, since the store's clock is stale between polls.
    last_append_ms: Option<u64>,
}

/// Pages that one write made clean.
struct Cached {
    log: LogId,
    segment: i64,
    end: u32,
    bytes: usize,
}

#[derive(Default)]
pub(super) struct Reclaim {
    /// Every log that is awake or still holds journal space, and some that no longer do.
    pub awake: Vec<LogId>,
    cache: VecDeque<Cached>,
    /// Counts pages that a seal or a rest has freed since, until their turn comes.
    cache_bytes: usize,
    missed_bytes: usize,
    last_survey_ms: u64,
    bytes_since_survey: usize,
    /// The size of the append that is waiting for room.
    refused_bytes: Option<usize>,
    /// Whether a truncation is waiting for room too.
    pub truncation_waits: bool,
    memory_is_short: bool,
    closing: bool,
}

impl Reclaim {
    pub fn note_admission(&mut self, admitted: bool, bytes: usize) {
        self.refused_bytes = (!admitted).then_some(bytes);
    }

    /// Notes a read from disk of bytes that a larger cache would have had.
    pub fn note_miss(&mut self, bytes: usize) {
        self.missed_bytes = self.missed_bytes.saturating_add(bytes);
    }

    pub fn close(&mut self) {
        (self.closing, self.bytes_since_survey) = (true, usize::MAX / 2);
    }

    /// Whether somebody is waiting for reclamation.
    pub fn is_pressed(&self) -> bool {
        self.closing || self.refused_bytes.is_some() || self.truncation_waits
    }
}

impl<D: Disk, S: LogState> Store<D, S> {
    pub(super) fn note_append(&mut self, id: LogId, bytes: usize) {
        let slot = &mut self.logs[id];
        slot.reclaim.last_append_ms = None;
        self.reclaim.bytes_since_survey += bytes;
        if slot.log.is_at_rest() {
            self.reclaim.bytes_since_survey += crate::BLOCK;
            if !std::mem::replace(&mut slot.reclaim.listed, true) {
                self.reclaim.awake.push(id);
            }
        }
    }

    pub(super) fn is_short_of_room(&self) -> bool {
        self.reclaim.memory_is_short
            || self.journal.used_bytes() > self.journal.ring_bytes() / 8 * 5
    }

    /// Evicts from the cache until `bytes` more fit, and says whether they do.
    pub(super) fn make_room(&mut self, bytes: usize) -> bool {
        while self.pool.bytes_in_use() + bytes > self.limits.memory_bytes {
            if !self.evict_oldest() {
                return false;
            }
        }
        true
    }

    pub(super) fn cache_written(&mut self, id: LogId, write: &Write) {
        let reclaim = &mut self.reclaim;
        if write.purpose != Purpose::Seal && !self.logs[id].log.is_at_rest() {
            let bytes = write.range.len().max(crate::BLOCK);
            reclaim.cache_bytes += bytes;
            reclaim.cache.push_back(Cached {
                log: id,
                segment: write.base_offset,
                end: write.range.end,
                bytes,
            });
        }
        let limit =
            (self.limits.memory_bytes).min(reclaim.missed_bytes.saturating_add(FIRST_CACHE_BYTES));
        while self.reclaim.cache_bytes > limit && self.evict_oldest() {}
    }

    fn evict_oldest(&mut self) -> bool {
        let Some(cached) = self.reclaim.cache.pop_front() else {
            return false;
        };
        self.reclaim.cache_bytes -= cached.bytes;
        let slot = self.logs.get_mut(cached.log);
        if let Some(segment) = slot.and_then(|slot| slot.log.segment_mut(cached.segment)) {
            // After a truncation, other bytes stand where the write's did.
            segment.tail.evict_before(cached.end.min(segment.synced));
        }
        true
    }

    /// Looks over the logs that are awake, each time that a good deal has been appended or some
    /// time has passed, and asks for the writes that are due.
    pub(super) fn plan_reclamation(&mut self) {
        let reclaim = &mut self.reclaim;
        let stride = self
            .limits
            .memory_bytes
            .min(self.journal.ring_bytes() as usize)
            / 32;
        let interval_ms = match reclaim.is_pressed() && !self.writes.has_background_work() {
            true => PRESSED_SURVEY_MS,
            false => SURVEY_MS,
        };
        if reclaim.bytes_since_survey < stride && self.now_ms < reclaim.last_survey_ms + interval_ms
        {
            return;
        }
        (reclaim.last_survey_ms, reclaim.bytes_since_survey) = (self.now_ms, 0);
        self.files.close_unused(self.now_ms);

        let closing = reclaim.closing;
        let horizon = Lsn((self.journal.next().0).saturating_sub(self.journal.ring_bytes() / 2));
        let (mut due, mut others) = (Vec::new(), Vec::new());
        let (mut unsynced_bytes, mut freed_bytes) = (0, 0);
        reclaim.awake.retain(|&id| {
            let Some(slot) = self.logs.get_mut(id) else {
                return false;
            };
            if slot.log.is_at_rest() {
                slot.reclaim.listed = slot.checkpoint.held.is_some();
                return slot.reclaim.listed;
            }
            let (whole, partial) = slot.log.unsynced_bytes();
            unsynced_bytes += whole + partial;
            let last_append_ms = *slot.reclaim.last_append_ms.get_or_insert(self.now_ms);
            if closing || self.now_ms >= last_append_ms + self.limits.idle_ms {
                due.push((slot.log.pin(), id, Request::Rest));
                freed_bytes += whole + partial;
            } else if slot.log.pin().is_some_and(|pin| pin < horizon) && !slot.log.is_busy() {
                due.push((slot.log.pin(), id, Request::Drain));
                freed_bytes += whole;
            } else {
                others.push((id, whole, partial, last_append_ms));
            }
            true
        });
        due.sort_unstable();
        for (_, id, request) in due {
            self.ask(id, request);
        }

        let wanted = self.reclaim.refused_bytes.unwrap_or(0) + 2 * crate::BLOCK;
        let memory = self.limits.memory_bytes;
        let ceiling = (memory / 4 * 3).min(memory.saturating_sub(wanted));
        self.reclaim.memory_is_short = unsynced_bytes > ceiling;
        self.free_memory(
            others,
            (unsynced_bytes - freed_bytes).saturating_sub(ceiling),
        );
    }

    /// Asks for writes that free `excess` bytes: the largest tails, and if those are not enough,
    /// the part-filled blocks of the logs that have been quiet for longest.
    fn free_memory(&mut self, mut logs: Vec<(LogId, usize, usize, u64)>, mut excess: usize) {
        if excess == 0 {
            return;
        }
        logs.sort_unstable_by_key(|&(_, whole, ..)| Reverse(whole));
        for &(id, whole, ..) in &logs {
            if excess == 0 || whole == 0 {
                break;
            }
            self.ask(id, Request::Drain);
            excess = excess.saturating_sub(whole);
        }
        if excess > 0 {
            logs.sort_unstable_by_key(|&(.., last_append_ms)| last_append_ms);
        }
        for &(id, _, partial, _) in &logs {
            if excess == 0 {
                break;
            }
            self.ask(id, Request::Rest);
            excess = excess.saturating_sub(partial);
        }
    }

    fn ask(&mut self, id: LogId, request: Request) {
        self.logs[id].log.request(request);
        self.review(id);
    }
}
