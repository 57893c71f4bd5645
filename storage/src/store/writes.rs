//! Schedules the logs' own I/O. Writes that an acknowledgement waits for go first, as far as
//! [courtesy](crate::courtesy) allows. The others stay out of the journal's way, since a commit's
//! flush waits for whatever else the disk has been given:
//!
//! | The store | Writes that nobody waits for |
//! |---|---|
//! | Is committing, and its tails are short | One at a time, each but a seal followed by a pause of twice its length |
//! | Is not, or has long tails, or retention waits for the queue | Two at a time |
//! | Is short of room | Many at a time |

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
/// A store counts as committing for this long after it last began to.
const COMMITTING_MS: u64 = 50;
const BULKY_MS: u64 = 1_000;
/// A tail is long from so many times the size at which it is drained.
const LONG_TAIL: usize = 4;
/// However slow a write was.
const LONGEST_PAUSE_MS: u64 = 20;

/// The most urgent queue that a log stands in.
#[derive(Default)]
pub(super) struct Place {
    queued: Option<Urgency>,
    /// With the write's size.
    running: Option<(Urgency, usize)>,
    /// When it last began a direct write.
    direct_ms: Option<u64>,
}

impl Place {
    /// Whether what the log has for the journal is only what its direct writes leave over.
    pub fn is_bulky(&self, now_ms: u64) -> bool {
        (self.direct_ms).is_some_and(|ms| now_ms < ms + BULKY_MS)
    }
}

#[derive(Default)]
struct Lane {
    queue: VecDeque<LogId>,
    running: usize,
    running_bytes: usize,
}

#[derive(Default)]
pub(super) struct Writes {
    now: Lane,
    background: Lane,
    /// Writes that lacked space, to be tried again as they were. They count as running.
    starved: Vec<(LogId, Write)>,
    retry_ms: u64,
    /// The write that a pause is to follow, and when it began.
    paced: Option<(LogId, u64)>,
    resume_ms: u64,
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
        if let Some((urgency, bytes)) = place.running.take() {
            self.lane(urgency).running -= 1;
            self.lane(urgency).running_bytes -= bytes;
        }
    }

    /// When the next write that is queued may start, as far as pauses go.
    pub fn paused_until(&self) -> Option<u64> {
        (!self.background.queue.is_empty()).then_some(self.resume_ms)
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
        let window = self
            .courtesy
            .window_bytes(self.now_ms)
            .unwrap_or(usize::MAX);
        self.start_lane(Urgency::Now, window, |store| {
            match store.writes.now.running_bytes {
                bytes if bytes >= window / 2 && !store.writes.has_starved() => 0,
                _ => most,
            }
        });
        let hurried = self.reclaim.is_pressed()
            || self.is_short_of_room()
            || self.writes.has_starved()
            || self.truncations.count > 0;
        self.start_lane(Urgency::Background, window, |store| {
            match store.writes.paced {
                _ if hurried => most,
                Some(_) => 1,
                None if store.now_ms < store.writes.resume_ms => 0,
                None => UNHURRIED_WRITES.min(most),
            }
        });
    }

    fn start_lane(&mut self, urgency: Urgency, window_bytes: usize, most: impl Fn(&Self) -> usize) {
        while most(self) > self.writes.lane(urgency).running
            && let Some(id) = self.writes.lane(urgency).queue.pop_front()
        {
            // A log that moved up to the urgent queue left its place in the other behind.
            let is_here = |slot: &&mut super::Slot<S>| slot.write.queued == Some(urgency);
            let Some(slot) = self.logs.get_mut(id).filter(is_here) else {
                continue;
            };
            slot.write.queued = None;
            let thresholds = &self.limits.thresholds;
            let most_bytes = u32::try_from(window_bytes).unwrap_or(u32::MAX);
            if slot.log.urgency(thresholds).is_none() {
                continue;
            }
            let copy_bytes = self.journal_debt + crate::journal::LONE_RECORD_BYTES;
            let (next_lsn, can_copy) = (self.journal.next(), self.journal.has_room(copy_bytes));
            match (slot.log).begin_write(thresholds, most_bytes, next_lsn, can_copy, &self.pool) {
                Some(write) => {
                    slot.write.running = Some((urgency, write.range.len()));
                    if write.purpose == Purpose::Direct {
                        slot.write.direct_ms = Some(self.now_ms);
                    }
                    self.writes.lane(urgency).running_bytes += write.range.len();
                    self.writes.lane(urgency).running += 1;
                    if urgency == Urgency::Background {
                        self.writes.paced = self.is_paced(&write).then_some((id, self.now_ms));
                    }
                    self.run_write(id, write);
                }
                None => self.note_changed(id),
            }
            self.review(id);
        }
    }

    fn is_paced(&self, write: &Write) -> bool {
        write.purpose != Purpose::Seal
            && !self.trimming.awaits_writes()
            && write.range.len() < LONG_TAIL * self.limits.thresholds.drain_bytes as usize
            && self.now_ms < self.commit.began_ms + COMMITTING_MS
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
        if let Some((_, began_ms)) = self.writes.paced.take_if(|(paced, _)| *paced == id) {
            // The clock may have been about to tick at either end.
            let pause_ms = 2 * (self.now_ms - began_ms).max(1);
            self.writes.resume_ms = self.now_ms + pause_ms.min(LONGEST_PAUSE_MS);
        }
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
                    Some((Urgency::Now, _)) => self.counters.direct_bytes += bytes,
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
