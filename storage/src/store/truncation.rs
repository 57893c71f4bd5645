//! Takes logs through the [stages](Stage) of a truncation. Those that are truncated together share
//! their journal frames and checkpoints, and a bounded number of them read or cut files at a time.

use std::collections::VecDeque;

use super::{Done, Event, LogId, Store};
use crate::disk::Disk;
use crate::error::Error;
use crate::files::SegmentFiles;
use crate::log::cut::{self, Cut, Kept};
use crate::log::truncation::Stage;
use crate::log::{LogState, Request};

const MAX_JOBS: usize = 32;
const RETRY_MS: u64 = 100;

pub(super) enum Outcome {
    Found(Kept),
    Cut,
    Starved(Error),
}

impl Outcome {
    fn of_failure(error: Error) -> Result<Self, Error> {
        match error.is_shortage() {
            true => Ok(Self::Starved(error)),
            false => Err(error),
        }
    }
}

#[derive(Default)]
pub(super) struct Truncations {
    /// Logs in any stage.
    pub count: usize,
    finding: VecDeque<LogId>,
    cutting: VecDeque<LogId>,
    running: usize,
    retry_ms: u64,
}

impl<D: Disk, S: LogState> Store<D, S> {
    /// Durably drops every batch that does not end at or before `offset`, and voids the log's spans
    /// and its reads in flight, unless there is no such batch. Nothing before the
    /// [floor](Store::truncation_floor) is dropped.
    ///
    /// Until [`Event::Truncated`], the caller appends nothing, starts no read and truncates no
    /// further. Meanwhile the log's offsets and state may be the old ones, and [`Event::Advanced`]
    /// may report batches that are about to go. A deletion ends the truncation without an event.
    pub fn truncate(&mut self, id: LogId, offset: i64) {
        let slot = &mut self.logs[id];
        assert!(slot.log.stage().is_none(), "already being truncated");
        let offset = offset.max(slot.log.truncation_floor());
        if offset >= slot.log.end().next_offset {
            return self.events.push(Event::Truncated(id));
        }
        slot.permits.get().inspect(|permits| permits.revoke_all());
        slot.log.enter(Stage::Resting { offset });
        self.wake_passes();
        self.truncations.count += 1;
        self.review(id);
    }

    /// The least offset that a log can be cut to. Before it, the log has expired or been compacted.
    pub fn truncation_floor(&self, id: LogId) -> i64 {
        self.logs[id].log.truncation_floor()
    }

    /// Has a log that ends at zero begin at `offset`, as the copy of one that has
    /// [purged](Store::purged) so far. Its state is checkpointed with it. The caller then waits as
    /// for a truncation.
    pub fn begin_at(&mut self, id: LogId, offset: i64, purged: i64) {
        self.allow_upkeep();
        let slot = &mut self.logs[id];
        slot.close_files(&self.files);
        slot.log.begin_at(offset, purged);
        slot.checkpoint.start_generation(&slot.log);
        self.truncations.count += 1;
        self.note_awaited(id);
    }

    /// Has a log that is to be truncated go to rest, and queues it once it has.
    pub(super) fn review_truncation(&mut self, id: LogId) {
        let log = &mut self.logs[id].log;
        if let Some(&Stage::Resting { offset }) = log.stage() {
            log.request(Request::Rest);
            if log.is_at_rest() {
                log.enter(Stage::Finding { offset });
                self.truncations.finding.push_back(id);
            }
        }
    }

    pub(super) fn start_truncations(&mut self) {
        self.reclaim.truncation_waits = false;
        if self.now_ms < self.truncations.retry_ms {
            return;
        }
        // A job holds up to three files, which are in the cache too, and a folder.
        let most = (self.limits.open_files / 8).clamp(1, MAX_JOBS);
        // Cuts go first, since they let go of the journal space and memory that others wait for.
        while self.truncations.running < most
            && let Some(id) = self.truncations.cutting.pop_front()
        {
            self.start_cutting(id);
        }
        for _ in 0..self.truncations.finding.len() {
            if self.truncations.running >= most {
                return;
            }
            if !self.has_room_to_wake(self.truncations.running + 1) {
                self.reclaim.truncation_waits = true;
                return;
            }
            let id = self.truncations.finding.pop_front().expect("counted");
            self.start_finding(id);
        }
    }

    fn start_finding(&mut self, id: LogId) {
        let Some(slot) = self.logs.get_mut(id) else {
            return;
        };
        let Some(&Stage::Finding { offset }) = slot.log.stage() else {
            unreachable!("queued in another stage");
        };
        if slot.has_writing_read() {
            return self.truncations.finding.push_back(id);
        }
        self.note_append(id, 0);
        let log = &mut self.logs[id].log;
        let whole = log.begin_finding(offset);
        let segment = SegmentFiles::new(&self.files, &log.home, whole.base_offset);
        self.review(id);
        self.truncations.running += 1;
        self.jobs.push(Box::pin(async move {
            let found = cut::find(segment, whole, offset).await;
            let outcome = found.map(Outcome::Found).or_else(Outcome::of_failure)?;
            Ok(Done::Truncation(id, outcome))
        }));
    }

    fn start_cutting(&mut self, id: LogId) {
        let Some(log) = self.logs.get_mut(id).map(|slot| &mut slot.log) else {
            return;
        };
        let Some(Stage::Cutting { dropped }) = log.stage() else {
            unreachable!("queued in another stage");
        };
        let (dropped, contents) = (dropped.clone(), log.begin_cutting());
        let segment = SegmentFiles::new(&self.files, &log.home, contents.base_offset);
        self.truncations.running += 1;
        self.jobs.push(Box::pin(async move {
            let outcome = match Cut::prepare(segment, &contents, &dropped).await {
                Ok(cut) => cut.finish(false).await.map(|()| Outcome::Cut)?,
                Err(error) => Outcome::of_failure(error)?,
            };
            Ok(Done::Truncation(id, outcome))
        }));
    }

    pub(super) fn finish_truncation_job(&mut self, id: LogId, outcome: Outcome) {
        let state = &mut self.truncations;
        state.running -= 1;
        let Some(slot) = self.logs.get_mut(id) else {
            return self.deletions.handle_write_ended(id);
        };
        match outcome {
            Outcome::Starved(error) => {
                slot.log.handle_put_off();
                match slot.log.is_cut() {
                    true => state.cutting.push_back(id),
                    false => state.finding.push_back(id),
                }
                state.retry_ms = self.now_ms + RETRY_MS;
                self.events.push(Event::Starved(error));
            }
            Outcome::Found(kept) => {
                slot.close_files(&self.files);
                slot.log.handle_found(kept, &self.pool);
                slot.checkpoint.start_generation(&slot.log);
                let end = slot.log.active().end();
                self.mending.retain(id, |hole| {
                    if hole.fault.end.key > end.key {
                        hole.fault.end = end;
                    }
                    hole.fault.start.key < end.key
                });
                self.note_awaited(id);
            }
            Outcome::Cut => {
                slot.log.handle_cut();
                self.note_awaited(id);
            }
        }
        self.review(id);
    }

    /// Takes in that an entry of the log's present generation is durable.
    pub(super) fn handle_entry_durable(&mut self, id: LogId, as_cut: bool) {
        if !self.logs[id].log.handle_checkpointed(as_cut) {
            return;
        }
        if as_cut {
            self.truncations.cutting.push_back(id);
        } else {
            self.truncations.count -= 1;
            self.events.push(Event::Truncated(id));
        }
    }
}
