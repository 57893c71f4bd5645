//! Keeps account of the logs' holes, and has them repaired, one segment at a time.
//!
//! | A hole | Its readers | Its repair |
//! |---|---|---|
//! | Has just been found, or a replica has not answered | Get an error, and try again | Is tried every few seconds |
//! | Is lost: every replica has answered, and none has it | Get a batch of no records in its place | Is tried every minute |

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::task::{Context, Poll};

use super::passes::Pass;
use super::{Event, LogId, Store};
use crate::cleaner::mend::{self, Mended};
use crate::cleaner::{Desk, Supply, Want};
use crate::damage::holes::{Hole, Holes};
use crate::damage::walk::{Cause, Fault};
use crate::disk::Disk;
use crate::error::Error;
use crate::index::file::Point;
use crate::layout::{LogKey, Name, Part};
use crate::log::LogState;

/// Of one log. Further ones fail the reads that meet them, until some of these are repaired.
const MAX_HOLES: usize = 1_024;
const MAX_DAMAGED_LOGS: usize = 1_024;

/// Offsets that a log cannot give.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    pub key: LogKey,
    pub offsets: Range<i64>,
    pub cause: Cause,
    /// No replica has them.
    pub is_lost: bool,
}

struct Mend {
    pass: Pass<Mended>,
    segment: Name,
    holes: Vec<Hole>,
}

#[derive(Default)]
pub(super) struct Mending {
    pub holes: BTreeMap<LogId, Holes>,
    running: Option<Mend>,
    /// Of the last [`Want`].
    serial: u64,
    /// No hole is due before this.
    due_ms: Option<u64>,
    is_closed: bool,
}

impl Mending {
    /// The log that is being repaired.
    pub fn log(&self) -> Option<LogId> {
        self.running.as_ref().map(|mend| mend.pass.log)
    }

    pub fn of(&self, id: LogId) -> &[Hole] {
        self.holes.get(&id).map_or(&[], Holes::all)
    }

    /// When a repair is next to start.
    pub fn due_ms(&self) -> Option<u64> {
        (self.due_ms).filter(|_| self.running.is_none() && !self.is_closed)
    }

    pub fn close(&mut self) {
        self.is_closed = true;
        (self.running.as_ref()).inspect(|mend| mend.pass.desk.permit.revoke());
    }

    /// Changes or drops some of a log's holes.
    pub fn retain(&mut self, id: LogId, is_kept: impl FnMut(&mut Hole) -> bool) {
        let Some(holes) = self.holes.get_mut(&id) else {
            return;
        };
        holes.retain(is_kept);
        if holes.all().is_empty() {
            self.holes.remove(&id);
        }
    }

    /// Whether it can take another hole in a log.
    pub fn has_room(&self, id: LogId) -> bool {
        match self.holes.get(&id) {
            Some(holes) => holes.all().len() < MAX_HOLES,
            None => self.holes.len() < MAX_DAMAGED_LOGS,
        }
    }

    fn add(&mut self, id: LogId, hole: Hole) -> Option<Hole> {
        let added = (self.has_room(id)).then(|| self.holes.entry(id).or_default().add(hole))??;
        self.due_ms = Some(added.due_ms.min(self.due_ms.unwrap_or(u64::MAX)));
        Some(added)
    }
}

fn words(offsets: Range<i64>) -> String {
    format!("offsets {} to {}", offsets.start, offsets.end - 1)
}

impl<D: Disk, S: LogState> Store<D, S> {
    /// All that is known to be damaged, from each log's start on.
    pub fn damage(&self) -> impl Iterator<Item = Damage> {
        self.mending.holes.keys().flat_map(|id| {
            let start = self.logs[*id].log.upkeep.start;
            self.damage_of(*id).filter(move |it| it.offsets.end > start)
        })
    }

    /// The same of all that one log stores.
    pub fn damage_of(&self, id: LogId) -> impl Iterator<Item = Damage> {
        let key = self.logs[id].log.home.key;
        self.mending.of(id).iter().map(move |hole| Damage {
            key,
            offsets: hole.fault.offsets(),
            cause: hole.fault.cause,
            is_lost: hole.is_lost,
        })
    }

    /// Answers an [`Event::Wanted`]. An answer that comes too late is ignored.
    pub fn supply(&mut self, serial: u64, supply: Supply) {
        if let Some(mend) = &self.mending.running
            && serial == self.mending.serial
        {
            mend.pass.desk.supply.replace(Some(supply));
            self.wake_passes();
        }
    }

    pub(super) fn want(&mut self, id: LogId, offsets: Range<i64>, cleaned: i64) {
        self.mending.serial += 1;
        let want = Want {
            serial: self.mending.serial,
            offsets,
            cleaned,
        };
        self.events.push(Event::Wanted(id, want));
    }

    pub(super) fn add_hole(&mut self, id: LogId, hole: Hole) {
        if let Some(hole) = self.mending.add(id, hole) {
            self.report_hole(id, &hole);
        }
    }

    /// Takes in that a log's last batch stands for records that its source had lost.
    pub(super) fn note_lost_append(&mut self, id: LogId, key: i64, bytes: u32) {
        let active = self.logs[id].log.active();
        let (position, end) = (active.bytes - bytes, active.end());
        let fault = Fault {
            start: Point { key, position },
            end,
            cause: Cause::Lost,
        };
        let mut hole = Hole::new(Name::appended(active.base_offset), fault);
        hole.put_off(self.now_ms);
        self.add_hole(id, hole);
    }

    fn report_hole(&self, id: LogId, hole: &Hole) {
        let log = &self.logs[id].log;
        let path = Part::Log.path(&log.home.folder, hole.segment);
        let (offsets, cause) = (words(hole.fault.offsets()), hole.fault.cause);
        let place = format!("at byte {} of {path:?}", hole.fault.start.position);
        match hole.is_lost {
            // Other replicas cut their segments elsewhere, so they may have dropped these already.
            true if hole.fault.end.key <= log.upkeep.start => {
                tracing::info!("{offsets} were deleted, and need no repair, {place}")
            }
            true => tracing::error!(
                "{offsets} are lost, {place}: {cause}. No replica has a good copy, so readers skip them"
            ),
            false => tracing::warn!("{offsets} are damaged, {place}: {cause}"),
        }
    }

    /// Says whether [`Store::poll`] has to follow.
    pub(super) fn poll_mend(
        &mut self,
        cx: &mut Context<'_>,
        spare_bytes: u64,
        wall_ms: i64,
    ) -> bool {
        let is_due = (self.mending.due_ms()).is_some_and(|due_ms| due_ms <= self.now_ms);
        if is_due {
            self.start_mend(wall_ms);
        }
        let Some(mend) = &mut self.mending.running else {
            return is_due;
        };
        let outcome = mend.pass.poll(&self.logs, cx, spare_bytes);
        let (id, desk) = (mend.pass.log, Rc::clone(&mend.pass.desk));
        let has_asked = self.serve_desk(id, &desk);
        let Poll::Ready(outcome) = outcome else {
            return has_asked || is_due;
        };
        let mend = self.mending.running.take().expect("just polled");
        self.finish_mend(mend, outcome);
        true
    }

    fn start_mend(&mut self, wall_ms: i64) {
        let holes = self.mending.holes.iter();
        let all = holes.flat_map(|(id, holes)| holes.all().iter().map(|hole| (*id, *hole)));
        let next = all.min_by_key(|(_, hole)| hole.due_ms);
        self.mending.due_ms = next.map(|(_, hole)| hole.due_ms);
        let Some((id, hole)) = next.filter(|(_, hole)| hole.due_ms <= self.now_ms) else {
            return;
        };
        let (slot, name) = (&self.logs[id], hole.segment);
        let is_compacted = self.compacting() == Some(id);
        let is_sealed = name.base_offset < slot.checkpoint.durable.sealed_before;
        if !is_sealed || is_compacted || slot.log.stage().is_some() {
            if is_compacted && !hole.is_lost {
                self.stop_compacting();
            }
            self.seal(id, name, wall_ms);
            return self.put_off_holes(id, name);
        }
        let (log, desk) = (&slot.log, Desk::new(slot.permits().grant(None)));
        let (sealed, end) = log.numbered(log.segment_number(name.base_offset));
        let mut segment = self.permitted(id, name);
        segment.permit = Some(Rc::clone(&desk.permit));
        let holes = self.mending.holes[&id].of(name).to_vec();
        let job = mend::Job {
            desk: Rc::clone(&desk),
            segment,
            sealed,
            outline: log.outline(name, Point::start_of(name), end),
            holes: holes.clone(),
            cleaned: log.upkeep.cleaned,
            purged: log.upkeep.purged,
            is_committed: end.key <= log.state.committed(),
            memory_bytes: self.limits.cleaner_bytes,
        };
        self.mending.running = Some(Mend {
            pass: Pass::new(id, desk, mend::run(job)),
            segment: name,
            holes,
        });
    }

    fn put_off_holes(&mut self, id: LogId, segment: Name) {
        let now_ms = self.now_ms;
        self.mending.retain(id, |hole| {
            if hole.segment == segment {
                hole.put_off(now_ms);
            }
            true
        });
    }

    fn finish_mend(&mut self, mend: Mend, outcome: Result<Mended, Error>) {
        let (id, name) = (mend.pass.log, mend.segment);
        // A supply that is on its way is for nobody.
        self.mending.serial += 1;
        if !self.end_pass(id) {
            return;
        }
        // A descriptor that was opened meanwhile may be of the file that was replaced.
        if outcome.as_ref().map_or(true, |it| it.is_rewritten) {
            self.permitted(id, name).close();
            (self.logs[id].permits()).revoke(name.base_offset..name.base_offset + 1);
        }
        match mend.pass.desk.permit.check().and(outcome) {
            Ok(mended) => self.take_mended(id, name, &mend.holes, mended),
            Err(error) => {
                if !matches!(error, Error::Stale | Error::Moved) {
                    let folder = &self.logs[id].log.home.folder;
                    tracing::warn!("cannot repair {folder:?} for now: {error}");
                }
                self.put_off_holes(id, name);
            }
        }
        self.review_trimming(id);
    }

    fn take_mended(&mut self, id: LogId, name: Name, before: &[Hole], mended: Mended) {
        let earlier = |hole: &Hole| before.iter().find(|it| it.fault == hole.fault);
        self.mending.retain(id, |hole| {
            hole.segment != name || !(mended.is_rewritten || earlier(hole).is_some())
        });
        for mut hole in mended.holes {
            let was_lost = earlier(&hole).map(|it| it.is_lost);
            if was_lost.is_some() || hole.is_lost {
                hole.put_off(self.now_ms);
            }
            if self.mending.add(id, hole).is_some() && was_lost != Some(hole.is_lost) {
                self.report_hole(id, &hole);
            }
        }
        let log = &mut self.logs[id].log;
        let (now, _) = log.numbered(log.segment_number(name.base_offset));
        let folder = &log.home.folder;
        for offsets in mended.repaired {
            self.counters.repairs += 1;
            let offsets = words(offsets);
            tracing::info!("{offsets} of {folder:?} are repaired from another replica");
        }
        if mended.may_lack_tombstones {
            tracing::warn!(
                "that replica had dropped tombstones or markers which {folder:?} had yet to apply, so \
                 deleted keys may remain here. Reassign the partition away from this node and back"
            );
        }
        if now.name() != name {
            // The copies may have records that this log had dropped.
            log.upkeep.cleaned = log.upkeep.cleaned.min(name.base_offset);
        }
    }
}
