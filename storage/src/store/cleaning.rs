//! Runs one compaction at a time, as a [pass](super::passes).

use std::rc::Rc;
use std::task::{Context, Poll};

use super::passes::Pass;
use super::{Event, LogId, Store};
use crate::batch::{Aborted, Header};
use crate::checkpoint::Preamble;
use crate::cleaner::{self, Desk, Job};
use crate::disk::Disk;
use crate::log::LogState;
use crate::log::upkeep::{Compaction, Due, Spread};

/// Compaction leaves the disk to a burst of segment writes, but not to one that lasts longer than this.
const COURTESY_MS: u64 = 400;

struct Running {
    /// Says whether it met tombstones for the first time.
    pass: Pass<bool>,
    end: i64,
    purge_before: i64,
}

pub(super) struct Cleaning {
    shard: u32,
    /// Keeps clients from choosing keys whose hashes collide.
    secret: u64,
    running: Option<Running>,
    /// Since when segment writes have been waiting.
    busy_since_ms: Option<u64>,
    is_held: bool,
}

impl Cleaning {
    pub fn new(preamble: Preamble) -> Self {
        Self {
            shard: preamble.shard,
            secret: preamble.salt,
            running: None,
            busy_since_ms: None,
            is_held: false,
        }
    }

    /// Holds the pass back or lets it go on, and says whether it has just been let go.
    pub fn follow_writes(&mut self, is_busy: bool, now_ms: u64) -> bool {
        self.busy_since_ms = is_busy.then(|| self.busy_since_ms.unwrap_or(now_ms));
        let is_held = (self.busy_since_ms).is_some_and(|it| now_ms < it + COURTESY_MS);
        std::mem::replace(&mut self.is_held, is_held) && !is_held
    }
}

impl<D: Disk, S: LogState> Store<D, S> {
    /// The log that is being compacted.
    pub fn compacting(&self) -> Option<LogId> {
        self.cleaning.running.as_ref().map(|it| it.pass.log)
    }

    /// Where a log's last compaction ended.
    pub fn cleaned(&self, id: LogId) -> i64 {
        self.logs[id].log.upkeep.cleaned
    }

    /// A log may lack tombstones before this. A copy that ends sooner may have what they deleted.
    pub fn purged(&self, id: LogId) -> i64 {
        self.logs[id].log.upkeep.purged
    }

    /// For a copy that is to go on from its own end, although it may not have got as far as its
    /// source had been purged.
    pub fn end_copying(&mut self, id: LogId) {
        let log = &mut self.logs[id].log;
        if log.upkeep.purged > log.end().next_offset {
            log.upkeep.purged = log.end().next_offset;
            self.note_hurried(id);
        }
    }

    fn due(&self, id: LogId, policy: Compaction, spread: Spread, now_ms: i64) -> Option<Due> {
        let slot = &self.logs[id];
        let sealed_before = slot.checkpoint.durable.sealed_before;
        let is_free = slot.log.stage().is_none()
            && self.mending.log() != Some(id)
            && self.mending.of(id).iter().all(|hole| hole.is_lost);
        (slot.log.due(policy, spread, sealed_before, now_ms)).filter(|_| is_free)
    }

    /// If a compaction is due, the share of what it would cover that has not been compacted yet.
    pub fn dirty_ratio(
        &self,
        id: LogId,
        policy: Compaction,
        spread: Spread,
        now_ms: i64,
    ) -> Option<f64> {
        Some(self.due(id, policy, spread, now_ms)?.dirty_ratio)
    }

    /// Starts a compaction if one is due, unless another is under way. It keeps the header of a batch
    /// that has no record left if `is_needed` holds for it, and drops the records of the `aborted`
    /// transactions, among which are all that reach past what is [cleaned](Store::cleaned).
    /// [`Event::Compacted`] tells of its end.
    pub fn compact(
        &mut self,
        id: LogId,
        policy: Compaction,
        spread: Spread,
        is_needed: impl Fn(&Header) -> bool + 'static,
        mut aborted: Vec<Aborted>,
        now_ms: i64,
    ) {
        let (None, Some(due)) = (self.compacting(), self.due(id, policy, spread, now_ms)) else {
            return;
        };
        let (slot, log) = (&self.logs[id], &self.logs[id].log);
        let (desk, end) = (
            Desk::new(slot.permits().grant(None)),
            log.boundary(due.segments),
        );
        aborted.sort_unstable();
        let job = Job {
            aborted,
            files: self.files.clone(),
            home: log.home.clone(),
            scratch: self.layout.scratch(self.cleaning.shard),
            desk: Rc::clone(&desk),
            inputs: log.sealed[..due.segments].to_vec(),
            end,
            cleaned: log.upkeep.cleaned,
            purge_before: due.purge_before,
            is_needed: Box::new(is_needed),
            epochs: log.state.epoch_starts(log.boundary(0)..end),
            lost: self.mending.of(id).to_vec(),
            segment_bytes: policy.segment_bytes,
            era_ms: policy.retention_ms.map_or(i64::MAX, |ms| (ms / 4).max(1)),
            memory_bytes: self.limits.cleaner_bytes,
            secret: self.cleaning.secret,
        };
        self.cleaning.running = Some(Running {
            pass: Pass::new(id, desk, cleaner::run(job)),
            end,
            purge_before: due.purge_before,
        });
        self.allow_upkeep();
        self.wake_passes();
    }

    /// Has the compaction that is under way end soon, as stale. What it has done stays.
    pub fn stop_compacting(&mut self) {
        (self.cleaning.running.as_ref()).inspect(|it| it.pass.desk.permit.revoke());
        self.wake_passes();
    }

    /// Says whether [`Store::poll`] has to follow.
    pub(super) fn poll_compaction(
        &mut self,
        cx: &mut Context<'_>,
        spare_bytes: u64,
        now_ms: i64,
    ) -> bool {
        let Some(running) = (self.cleaning.running.as_mut()).filter(|_| !self.cleaning.is_held)
        else {
            return false;
        };
        let outcome = running.pass.poll(&self.logs, cx, spare_bytes);
        let (id, desk) = (running.pass.log, Rc::clone(&running.pass.desk));
        let has_asked = self.serve_desk(id, &desk);
        let Poll::Ready(outcome) = outcome else {
            return has_asked;
        };
        let running = self.cleaning.running.take().expect("just polled");
        let outcome = desk.permit.check().and(outcome);
        if self.end_pass(id) {
            if let Ok(has_tombstones) = outcome {
                let upkeep = &mut self.logs[id].log.upkeep;
                upkeep.handle_cleaned(running.end, running.purge_before, has_tombstones, now_ms);
            }
            self.note_changed(id);
            self.review_trimming(id);
        }
        self.events.push(Event::Compacted(id, outcome.map(drop)));
        true
    }
}
