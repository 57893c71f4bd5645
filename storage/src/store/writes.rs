//! Schedules the logs' own I/O. Writes that an acknowledgement waits for go first. The others run
//! two at a time, to stay out of the journal's way, and many at a time once room is short.

use std::collections::VecDeque;

use super::{Done, Event, LogId, Store};
use crate::disk::Disk;
use crate::files::SegmentFiles;
use crate::log::write::{Progress, Purpose, Write};
use crate::log::{LogState, Urgency};

/// Of each urgency.
const MAX_WRITES: usize = 32;
const UNHURRIED_WRITES: usize = 2;
const RETRY_MS: u64 = 100;

/// The most urgent queue that a log stands in.
#[derive(Default)]
pub(super) struct Place {
    queued: Option<Urgency>,
    running: Option<Urgency>,
}

#[derive(Default)]
struct Lane {
    queue: VecDeque<LogId>,
    running: usize,
}

#[derive(Default)]
pub(super) struct Writes {
    now: Lane,
    background: Lane,
    /// Writes that lacked space, to be tried again as they were. They count as running.
    starved: Vec<(LogId, Write)>,
    retry_ms: u64,
}

impl Writes {
    fn lane(&mut self, urgency: Urgency) -> &mut Lane {
        match urgency {
            Urgency::Now => &mut self.now,
            Urgency::Background => &mut self.background,
        }
    }

    pub fn enqueue(&mut self, id: LogId, place: &mut Place, urgency: Urgency) {
        if place.queued != Some(Urgency::Now) && place.queued != Some(urgency) {
            place.queued = Some(urgency);
            self.lane(urgency).queue.push_back(id);
        }
    }

    /// Stops counting a log's write, which has ended or no longer matters.
    pub fn release(&mut self, place: &mut Place) {
        if let Some(urgency) = place.running.take() {
            self.lane(urgency).running -= 1;
        }
    }

    pub fn has_starved(&self) -> bool {
        !self.starved.is_empty()
    }

    /// The logs that wait for a write or have one running.
    pub fn queued(&self) -> usize {
        let count = |lane: &Lane| lane.queue.len() + lane.running;
        count(&self.now) + count(&self.background)
    }

    /// Whether any is with the disk.
    pub fn is_under_way(&self) -> bool {
        self.now.running + self.background.running > self.starved.len()
    }

    pub fn has_background_work(&self) -> bool {
        self.background.running > 0 || !self.background.queue.is_empty()
    }
}

impl<D: Disk, S: LogState> Store<D, S> {
    pub(super) fn start_writes(&mut self) {
        if self.now_ms >= self.writes.retry_ms {
            for (id, write) in std::mem::take(&mut self.writes.starved) {
                self.run_write(id, write);
            }
        }
        // A write holds a file and perhaps a folder, beside the files in the cache.
        let most = (self.limits.open_files / 8).clamp(1, MAX_WRITES);
        self.start_lane(Urgency::Now, most);
        let hurried = self.reclaim.is_pressed()
            || self.is_short_of_room()
            || self.writes.has_starved()
            || self.truncations.count > 0;
        let allowed = if hurried { most } else { UNHURRIED_WRITES };
        self.start_lane(Urgency::Background, allowed.min(most));
    }

    fn start_lane(&mut self, urgency: Urgency, most: usize) {
        while self.writes.lane(urgency).running < most
            && let Some(id) = self.writes.lane(urgency).queue.pop_front()
        {
            // A log that moved up to the urgent queue left its place in the other behind.
            let is_here = |slot: &&mut super::Slot<S>| slot.write.queued == Some(urgency);
            let Some(slot) = self.logs.get_mut(id).filter(is_here) else {
                continue;
            };
            slot.write.queued = None;
            let thresholds = &self.limits.thresholds;
            if slot.log.urgency(thresholds).is_none() {
                continue;
            }
            let copy_bytes = self.journal_debt + crate::journal::LONE_RECORD_BYTES;
            let (next_lsn, can_copy) = (self.journal.next(), self.journal.has_room(copy_bytes));
            match (slot.log).begin_write(thresholds, next_lsn, can_copy, &self.pool) {
                Some(write) => {
                    slot.write.running = Some(urgency);
                    self.writes.lane(urgency).running += 1;
                    self.run_write(id, write);
                }
                None => self.note_changed(id),
            }
            self.review(id);
        }
    }

    fn run_write(&mut self, id: LogId, mut write: Write) {
        let Some(slot) = self.logs.get(id) else {
            return self.deletions.handle_write_ended(id);
        };
        let segment = SegmentFiles::new(&self.files, &slot.log.home, write.base_offset);
        self.jobs.push(Box::pin(async move {
            let progress = write.run(&segment).await?;
            if matches!(write.purpose, Purpose::Rest | Purpose::Seal) {
                segment.close();
            }
            Ok(Done::Write(id, write, progress))
        }));
    }

    pub(super) fn finish_write(&mut self, id: LogId, write: Write, progress: Progress) {
        let Some(slot) = self.logs.get_mut(id) else {
            return self.deletions.handle_write_ended(id);
        };
        match progress {
            Progress::Starved(error) => {
                if !self.writes.has_starved() {
                    self.events.push(Event::Starved(error));
                    self.writes.retry_ms = self.now_ms + RETRY_MS;
                }
                return self.writes.starved.push((id, write));
            }
            Progress::Loaded(block) => slot.log.handle_loaded(&block, &self.pool),
            Progress::Written => {
                slot.log.handle_written(&write);
                let bytes = write.range.len() as u64;
                match slot.write.running {
                    Some(Urgency::Now) => self.counters.direct_bytes += bytes,
                    _ => self.counters.drained_bytes += bytes,
                }
                self.checkpoints.note_written(&write);
                self.note_changed(id);
                self.cache_written(id, &write);
            }
        }
        self.writes.release(&mut self.logs[id].write);
        self.advance(id);
    }
}
