//! The group commit: everything small that is pending on the shard goes into one journal write, as
//! soon as the last one has finished. There is no linger timer.
//!
//! Each frame says how far the journal was durable, which is how recovery tells damage from a torn
//! write. When no frame follows soon, a voucher says that of the last one.

use std::collections::VecDeque;
use std::ops::Range;

use super::{Done, LogId, Store};
use crate::RELAXED_FLUSH_MS;
use crate::block::Blocks;
use crate::courtesy::SMALL_COMMIT_BYTES;
use crate::disk::{Disk, Flush};
use crate::journal::Lsn;
use crate::log::LogState;

/// A relaxed journal is synced early when this many records wait for it.
const MAX_UNSYNCED_RECORDS: usize = 16_384;
/// So long after the last commit began, the next is unlikely to have to wait for a voucher.
const VOUCH_MS: u64 = 5;

/// A record in a frame that is not durable yet.
struct Piece {
    log: LogId,
    generation: u32,
    segment: i64,
    range: Range<u32>,
    lsn: Lsn,
}

#[derive(Default)]
pub(super) struct Commit {
    /// Logs with something for the journal, oldest first.
    pub queue: VecDeque<LogId>,
    pieces: Vec<Piece>,
    /// How many of `pieces` are written.
    written: usize,
    first_piece_ms: u64,
    /// When the last commit began.
    pub began_ms: u64,
    /// The same by the disk's finer clock.
    began_us: u64,
    /// Whether the frame in flight is small, and has a log that does not make direct writes.
    is_small: bool,
    /// Set while a job is in flight, to whether it makes the journal durable.
    syncing: Option<bool>,
    /// Nothing on the disk says that the last frame is durable.
    is_unvouched: bool,
}

impl Commit {
    pub fn has_unsynced(&self) -> bool {
        !self.pieces.is_empty()
    }

    pub fn is_unvouched(&self) -> bool {
        self.is_unvouched
    }
}

impl<D: Disk, S: LogState> Store<D, S> {
    pub(super) fn start_commit(&mut self) {
        if self.commit.syncing.is_some() {
            return;
        }
        let follows_unsynced = self.commit.has_unsynced();
        if !follows_unsynced {
            self.commit.first_piece_ms = self.now_ms;
        }
        // Half of the promised interval is left for the tick and the sync itself.
        let mut sync = follows_unsynced
            && (self.now_ms >= self.commit.first_piece_ms + RELAXED_FLUSH_MS / 2
                || self.commit.pieces.len() >= MAX_UNSYNCED_RECORDS
                || self.checkpoints.is_waiting()
                || self.reclaim.is_pressed());
        self.commit.is_small = false;
        let frame = self.fill_frame(&mut sync);
        if frame.is_none() && !sync {
            return self.start_voucher();
        }
        (self.commit.syncing, self.commit.began_ms) = (Some(sync), self.now_ms);
        self.commit.began_us = self.files.disk().now_us();
        // A durable write flushes only itself, and replay stops at the first frame that is lost.
        let flush = match sync && !follows_unsynced {
            true => Flush::Now,
            false => Flush::Later,
        };
        let file = self.journal_file.clone();
        self.jobs.push(Box::pin(async move {
            let buffer = match frame {
                Some((position, buffer)) => Some(file.write(position, buffer, flush).await?),
                None => None,
            };
            if sync && flush == Flush::Later {
                file.sync().await?;
            }
            Ok(Done::Committed(buffer))
        }));
    }

    fn start_voucher(&mut self) {
        if !self.commit.is_unvouched || self.now_ms < self.commit.began_ms + VOUCH_MS {
            return;
        }
        self.commit.is_unvouched = false;
        let Some((position, buffer)) = self.journal.voucher() else {
            return;
        };
        self.commit.syncing = Some(false);
        let file = self.journal_file.clone();
        self.jobs.push(Box::pin(async move {
            (file.write(position, buffer, Flush::Later).await).map(Done::Vouched)
        }));
    }

    pub(super) fn finish_voucher(&mut self, buffer: Blocks) {
        self.commit.syncing = None;
        self.journal.handle_written(buffer);
    }

    fn fill_frame(&mut self, sync: &mut bool) -> Option<(u64, Blocks)> {
        if self.commit.queue.is_empty() {
            return None;
        }
        let mut draft = self.journal.draft()?;
        let (lsn, thresholds) = (draft.lsn(), self.limits.thresholds);
        while let Some(&id) = self.commit.queue.front() {
            if let Some(slot) = self.logs.get_mut(id) {
                if slot.log.needs_journal(&thresholds) {
                    self.commit.is_small |= !slot.write.is_bulky(self.now_ms);
                    let generation = slot.log.home.generation;
                    slot.log.fill(&mut draft, &thresholds, |segment, range| {
                        slot.checkpoint.held.get_or_insert(lsn);
                        self.commit.pieces.push(Piece {
                            log: id,
                            generation,
                            segment,
                            range,
                            lsn,
                        });
                    });
                }
                slot.in_commit_queue = slot.log.needs_journal(&thresholds);
                let frame_is_full = slot.in_commit_queue;
                self.review(id);
                if frame_is_full {
                    break;
                }
            }
            self.commit.queue.pop_front();
        }
        *sync |= draft.needs_sync;
        let (position, frame) = self.journal.seal(draft)?;
        self.counters.journal_frames += 1;
        let frame_bytes = self.journal.next().0 - lsn.0;
        self.counters.journal_bytes += frame_bytes;
        self.commit.is_small &= frame_bytes <= SMALL_COMMIT_BYTES;
        Some((position, frame))
    }

    pub(super) fn finish_commit(&mut self, buffer: Option<Blocks>) {
        let synced = self.commit.syncing.take().expect("a commit in flight");
        (self.counters.commits).record(self.files.disk().now_us() - self.commit.began_us);
        if self.commit.is_small {
            let is_followed = !self.commit.queue.is_empty();
            (self.courtesy).handle_commit(self.commit.began_ms, self.now_ms, is_followed);
        }
        if let Some(buffer) = buffer {
            self.journal.handle_written(buffer);
        }
        let mut pieces = std::mem::take(&mut self.commit.pieces);
        let first = if synced { 0 } else { self.commit.written };
        for (number, piece) in pieces.iter().enumerate().skip(first) {
            let slot = self.logs.get_mut(piece.log);
            let Some(slot) = slot.filter(|slot| slot.log.home.generation == piece.generation)
            else {
                continue;
            };
            let (log, range) = (&mut slot.log, &piece.range);
            if number >= self.commit.written
                && let Some(segment) = log.segment_mut(piece.segment)
            {
                segment.written.add(range.clone());
            }
            if synced && log.handle_journal_durable(piece.segment, range.clone(), piece.lsn) {
                self.note_changed(piece.log);
            }
            self.advance(piece.log);
        }
        if synced {
            self.journal.handle_synced();
            pieces.clear();
        }
        self.commit.is_unvouched = synced;
        (self.commit.written, self.commit.pieces) = (pieces.len(), pieces);
    }
}
