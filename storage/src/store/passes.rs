//! What compaction and repair share: each is a *pass* that writes sealed segments anew, apart from the
//! store and at a low priority. A log has one at a time.
//!
//! Each new segment has a name of its own, which a checkpoint lists before the file is made. Once the
//! file is synced, one entry of the checkpoint swaps it for the old segments. So a crash leaves the
//! old or the new, and the other as garbage.

use std::rc::Rc;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use slotmap::SlotMap;

use super::scrubbing::{Scope, Suspect};
use super::{Event, LogId, Slot, Store};
use crate::cleaner::{Desk, Request};
use crate::damage::holes::Hole;
use crate::disk::Disk;
use crate::error::Error;
use crate::layout::Name;
use crate::log::LogState;
use crate::log::sealed::Sealed;

pub(super) struct Pass<T> {
    pub log: LogId,
    pub desk: Rc<Desk>,
    work: LocalBoxFuture<'static, Result<T, Error>>,
}

impl<T> Pass<T> {
    pub fn new(
        log: LogId,
        desk: Rc<Desk>,
        work: impl Future<Output = Result<T, Error>> + 'static,
    ) -> Self {
        let work = Box::pin(work);
        Self { log, desk, work }
    }

    /// [`Store::serve_desk`] must follow.
    pub fn poll<S>(
        &mut self,
        logs: &SlotMap<LogId, Slot<S>>,
        cx: &mut Context<'_>,
        spare_bytes: u64,
    ) -> Poll<Result<T, Error>> {
        if let Some(slot) = logs.get(self.log) {
            let is_recorded = |draft: &Name| draft.edition == slot.checkpoint.durable.edition;
            (self.desk.draft).set(slot.log.upkeep.draft.filter(is_recorded));
        }
        self.desk.spare_bytes.set(spare_bytes);
        self.work.poll_unpin(cx)
    }
}

impl<D: Disk, S: LogState> Store<D, S> {
    /// Does a fraction of a millisecond of compaction, of repair and of the scrub, and has `cx` woken when
    /// there is more. Says whether [`Store::poll`] has to follow. `spare_bytes` is the disk's allowance,
    /// and `now_ms` the wall clock.
    pub fn poll_background(&mut self, cx: &mut Context<'_>, spare_bytes: u64, now_ms: i64) -> bool {
        self.background = Some(cx.waker().clone());
        self.poll_scrub(cx, now_ms)
            | self.poll_mend(cx, spare_bytes, now_ms)
            | self.poll_compaction(cx, spare_bytes, now_ms)
    }

    pub(super) fn wake_background(&self) {
        self.background.as_ref().inspect(|it| it.wake_by_ref());
    }

    /// Has the passes look at their desks and permits.
    pub(super) fn wake_passes(&self) {
        if self.passing().iter().any(Option::is_some) {
            self.wake_background();
        }
    }

    /// The logs that have a pass.
    pub(super) fn passing(&self) -> [Option<LogId>; 2] {
        [self.compacting(), self.mending.log()]
    }

    /// Does what a pass has asked for, and says whether it has. It has only just checked its permit,
    /// so the log is as it expects.
    pub(super) fn serve_desk(&mut self, id: LogId, desk: &Desk) -> bool {
        self.counters.cleaner_read_bytes += desk.read_bytes.take();
        self.counters.cleaner_written_bytes += desk.written_bytes.take();
        let requests = desk.requests.take();
        let has_asked = !requests.is_empty();
        for request in requests {
            match request {
                Request::Draft { base_offset } => {
                    self.allow_upkeep();
                    self.logs[id].log.upkeep.begin_draft(base_offset);
                    self.note_hurried(id);
                }
                Request::Replace {
                    segment,
                    end,
                    purged,
                } => self.replace(id, segment, end, purged),
                Request::Repair(segment, fault) => self.add_hole(id, Hole::new(segment, fault)),
                Request::Copy { offsets, cleaned } => self.want(id, offsets, cleaned),
            }
        }
        has_asked
    }

    fn replace(&mut self, id: LogId, segment: Sealed, end: i64, purged: i64) {
        let offsets = segment.base_offset..end;
        if (self.damage_of(id)).any(|it| offsets.contains(&it.offsets.start)) {
            // This finds the batches that stand for lost ones, in their new places.
            self.scrub.suspects.add(Suspect {
                log: id,
                generation: self.logs[id].log.home.generation,
                segment: segment.name(),
                scope: Scope::Segment,
            });
        }
        let log = &mut self.logs[id].log;
        assert_eq!(log.upkeep.draft.take(), Some(segment.name()));
        if purged > log.upkeep.purged {
            log.upkeep.purged = purged;
            self.events.push(Event::Purged(id));
        }
        let numbers = log.sealed.count_before(segment.base_offset)..log.sealed_by(end);
        self.discard(id, numbers, Some(segment));
    }

    /// Follows the end of a log's pass, and says whether the log is still there.
    pub(super) fn end_pass(&mut self, id: LogId) -> bool {
        let Some(slot) = self.logs.get_mut(id) else {
            return false;
        };
        if slot.log.upkeep.draft.is_some() {
            slot.log.upkeep.abandon_draft();
            self.note_changed(id);
        }
        true
    }
}
