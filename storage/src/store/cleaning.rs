//! Runs one compaction at a time, and makes its changes to the log.
//!
//! Each new segment has a name of its own, which a checkpoint lists before the file is made. Once the
//! file is synced, one entry of the checkpoint swaps it for the old segments. So a crash leaves the
//! old or the new, and the other as garbage.

use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use super::{Event, LogId, Store};
use crate::batch::{Aborted, Header};
use crate::checkpoint::Preamble;
use crate::cleaner::{self, Desk, Job, Request};
use crate::disk::Disk;
use crate::error::Error;
use crate::layout::Name;
use crate::log::LogState;
use crate::log::upkeep::{Compaction, Due, Spread};

/// Compaction leaves the disk to a burst of segment writes, but not to one that lasts longer than this.
const COURTESY_MS: u64 = 400;

struct Pass {
    log: LogId,
    end: i64,
    purge_before: i64,
    desk: Rc<Desk>,
    /// Says whether it met tombstones for the first time.
    work: LocalBoxFuture<'static, Result<bool, Error>>,
}

pub(super) struct Cleaning {
    shard: u32,
    /// Keeps clients from choosing keys whose hashes collide.
    secret: u64,
    pass: Option<Pass>,
    waker: Option<Waker>,
    /// Since when segment writes have been waiting.
    busy_since_ms: Option<u64>,
    is_held: bool,
}

impl Cleaning {
    pub fn new(preamble: Preamble) -> Self {
        Self {
            shard: preamble.shard,
            secret: preamble.salt,
            pass: None,
            waker: None,
            busy_since_ms: None,
            is_held: false,
        }
    }

    /// Holds the pass back, or lets it go on.
    pub fn follow_writes(&mut self, is_busy: bool, now_ms: u64) {
        self.busy_since_ms = is_busy.then(|| self.busy_since_ms.unwrap_or(now_ms));
        let is_held = (self.busy_since_ms).is_some_and(|it| now_ms < it + COURTESY_MS);
        if std::mem::replace(&mut self.is_held, is_held) && !is_held {
            self.wake();
        }
    }

    pub fn wake(&self) {
        if let (Some(_), Some(waker)) = (&self.pass, &self.waker) {
            waker.wake_by_ref();
        }
    }
}

impl<D: Disk, S: LogState> Store<D, S> {
    /// The log that is being compacted.
    pub fn compacting(&self) -> Option<LogId> {
        self.cleaning.pass.as_ref().map(|pass| pass.log)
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
        (slot.log.due(policy, spread, sealed_before, now_ms)).filter(|_| slot.log.stage().is_none())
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
            segment_bytes: policy.segment_bytes,
            era_ms: policy.retention_ms.map_or(i64::MAX, |ms| (ms / 4).max(1)),
            memory_bytes: self.limits.cleaner_bytes,
            secret: self.cleaning.secret,
        };
        self.cleaning.pass = Some(Pass {
            log: id,
            end,
            purge_before: due.purge_before,
            desk,
            work: Box::pin(cleaner::run(job)),
        });
        self.allow_upkeep();
        self.cleaning.wake();
    }

    /// Has the compaction that is under way end soon, with [`Error::Stale`]. What it has done stays.
    pub fn stop_compacting(&mut self) {
        self.cleaning
            .pass
            .as_ref()
            .inspect(|pass| pass.desk.permit.revoke());
        self.cleaning.wake();
    }

    /// Does a fraction of a millisecond of compaction, and has `cx` woken when there is more. Says
    /// whether [`Store::poll`] has to follow. `spare_bytes` is the disk's allowance, and `now_ms` the
    /// wall clock.
    pub fn poll_compaction(&mut self, cx: &mut Context<'_>, spare_bytes: u64, now_ms: i64) -> bool {
        self.cleaning.waker = Some(cx.waker().clone());
        let Some(pass) = (self.cleaning.pass.as_mut()).filter(|_| !self.cleaning.is_held) else {
            return false;
        };
        let (id, desk) = (pass.log, Rc::clone(&pass.desk));
        if let Some(slot) = self.logs.get(id) {
            let is_recorded = |draft: &Name| draft.edition == slot.checkpoint.durable.edition;
            desk.draft.set(slot.log.upkeep.draft.filter(is_recorded));
        }
        desk.spare_bytes.set(spare_bytes);
        let outcome = pass.work.poll_unpin(cx);
        self.counters.cleaner_read_bytes += desk.read_bytes.take();
        self.counters.cleaner_written_bytes += desk.written_bytes.take();
        // It has only just checked its permit, so the log is as it expects.
        let requests = desk.requests.take();
        let has_news = !requests.is_empty() || outcome.is_ready();
        for request in requests {
            self.grant(id, request);
        }
        if let Poll::Ready(outcome) = outcome {
            self.finish_pass(outcome, now_ms);
        }
        has_news
    }

    fn grant(&mut self, id: LogId, request: Request) {
        let log = &mut self.logs[id].log;
        match request {
            Request::Draft { base_offset } => {
                log.upkeep.begin_draft(base_offset);
                self.note_hurried(id);
            }
            Request::Replace {
                segment,
                end,
                purged,
            } => {
                assert_eq!(log.upkeep.draft.take(), Some(segment.name()));
                if purged > log.upkeep.purged {
                    log.upkeep.purged = purged;
                    self.events.push(Event::Purged(id));
                }
                let numbers = log.sealed.count_before(segment.base_offset)..log.sealed_by(end);
                self.discard(id, numbers, Some(segment));
            }
        }
    }

    fn finish_pass(&mut self, outcome: Result<bool, Error>, now_ms: i64) {
        let pass = self.cleaning.pass.take().expect("just polled");
        let outcome = pass.desk.permit.check().and(outcome);
        if let Some(slot) = self.logs.get_mut(pass.log) {
            let upkeep = &mut slot.log.upkeep;
            upkeep.abandon_draft();
            if let Ok(has_tombstones) = outcome {
                upkeep.handle_cleaned(pass.end, pass.purge_before, has_tombstones, now_ms);
            }
            self.note_changed(pass.log);
            self.review_trimming(pass.log);
        }
        (self.events).push(Event::Compacted(pass.log, outcome.map(drop)));
    }
}
