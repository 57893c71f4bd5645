//! Decides which stored batches are checked next. What a read has failed on goes first, and at once.
//! A *round* then takes every log's segments, newest first and one of each log in turn, as fast as the
//! owner [allows](Store::allow_scrub).
//!
//! Until the first round has been over them, the batches that a start found are checked by each read.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use super::splices::Splices;
use super::{LogId, Store};
use crate::damage::audit::Audit;
use crate::damage::check::{Check, Slice};
use crate::damage::holes::Hole;
use crate::disk::Disk;
use crate::error::Error;
use crate::index::file::Point;
use crate::layout::{Name, Part};
use crate::log::{Log, LogState};

/// Further ones are dropped. Their readers will try again.
const MAX_SUSPECTS: usize = 64;
/// What a turn that came to nothing costs, so that its retries are paced too.
const PUT_OFF_BYTES: u64 = 64 << 10;

/// A segment that may be damaged.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Suspect {
    pub log: LogId,
    pub generation: u32,
    pub segment: Name,
    pub scope: Scope,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    /// Its index too.
    Segment,
    /// Only the batches between two places that the index gave. If they fail their check, either they or
    /// the index are wrong, which takes the whole segment to tell.
    Stretch(Point, Point),
}

/// Reads add to it while they run apart from the store.
#[derive(Clone, Default)]
pub(super) struct Suspects(Rc<RefCell<VecDeque<Suspect>>>);

impl Suspects {
    pub fn add(&self, suspect: Suspect) {
        let queue = &mut *self.0.borrow_mut();
        if queue.len() < MAX_SUSPECTS && !queue.contains(&suspect) {
            queue.push_back(suspect);
        }
    }

    /// For the next step with the one that was just taken. Others in its segment then find its holes known.
    fn add_first(&self, suspect: Suspect) {
        self.0.borrow_mut().push_front(suspect);
    }

    fn len(&self) -> usize {
        self.0.borrow().len()
    }
}

/// What a round has yet to check of one log.
#[derive(Clone, Copy)]
struct Turn {
    log: LogId,
    generation: u32,
    before: Point,
}

impl Turn {
    /// For all of a log that no write will change.
    fn first<S: LogState>(id: LogId, log: &Log<S>) -> Self {
        let (open, base_offset) = (&log.open[0], log.open[0].base_offset());
        let entries = open.contents.index.recent.iter();
        let settled = (entries.map(|entry| entry.point(Part::Index, base_offset)))
            .chain([open.contents.end()])
            .rfind(|point| point.position <= open.synced);
        Self {
            log: id,
            generation: log.home.generation,
            before: settled.unwrap_or(Point::start_of(Name::appended(base_offset))),
        }
    }
}

struct Task<D: Disk> {
    check: Check<D>,
    errand: Errand,
}

#[derive(Clone, Copy)]
enum Errand {
    Round(Turn),
    Suspect(Suspect),
}

impl Errand {
    fn log(self) -> LogId {
        match self {
            Errand::Round(turn) => turn.log,
            Errand::Suspect(suspect) => suspect.log,
        }
    }
}

type Running<D> = LocalBoxFuture<'static, (Box<Task<D>>, Result<Slice, Error>)>;

pub(super) struct Scrub<D: Disk> {
    pub suspects: Suspects,
    pub splices: RefCell<Splices>,
    turns: VecDeque<Turn>,
    /// The round's task, between slices.
    paused: Option<Box<Task<D>>>,
    running: Option<Running<D>>,
    is_in_round: bool,
    has_had_round: bool,
    is_allowed: bool,
    cost_bytes: u64,
}

impl<D: Disk> Default for Scrub<D> {
    fn default() -> Self {
        Self {
            suspects: Suspects::default(),
            splices: RefCell::default(),
            turns: VecDeque::new(),
            paused: None,
            running: None,
            is_in_round: false,
            has_had_round: false,
            is_allowed: false,
            cost_bytes: 0,
        }
    }
}

impl<D: Disk> Scrub<D> {
    /// Whether [`Store::poll_scrub`] has something to start.
    pub fn is_due(&self) -> bool {
        self.running.is_none() && (self.is_allowed || self.suspects.len() > 0)
    }

    fn run(&mut self, mut task: Box<Task<D>>) {
        self.running = Some(Box::pin(async move {
            let slice = task.check.next_slice().await;
            (task, slice)
        }));
    }

    fn put_off(&mut self, turn: Turn) {
        self.turns.push_back(turn);
        self.cost_bytes += PUT_OFF_BYTES;
    }
}

impl<S: LogState> Log<S> {
    fn audit(&self, number: usize) -> Audit {
        Audit::new(self.index(number).into_owned(), self.end_entry(number))
    }
}

impl<D: Disk, S: LogState> Store<D, S> {
    /// Begins a round, unless one is under way.
    pub fn begin_scrub(&mut self) {
        let scrub = &mut self.scrub;
        if std::mem::replace(&mut scrub.is_in_round, true) {
            return;
        }
        let is_first = !std::mem::replace(&mut scrub.has_had_round, true);
        for (id, slot) in &mut self.logs {
            let turn = Turn::first(id, &slot.log);
            if turn.before.key > slot.log.boundary(0) {
                scrub.turns.push_back(turn);
                if is_first {
                    slot.unchecked_before = turn.before.key;
                }
            }
        }
    }

    /// Ends the round that is under way. What it has not reached is then taken to be sound.
    pub fn stop_scrub(&mut self) {
        let scrub = &mut self.scrub;
        if std::mem::take(&mut scrub.is_in_round) {
            (scrub.turns, scrub.paused) = (VecDeque::new(), None);
            (self.logs.values_mut()).for_each(|slot| slot.unchecked_before = i64::MIN);
        }
    }

    pub fn is_scrubbing(&self) -> bool {
        self.scrub.is_in_round
    }

    /// Whether a round waits for [`Store::allow_scrub`].
    pub fn awaits_scrub(&self) -> bool {
        let scrub = &self.scrub;
        scrub.is_in_round && scrub.running.is_none() && !scrub.is_allowed
    }

    /// Lets the round read one slice more.
    pub fn allow_scrub(&mut self) {
        self.scrub.is_allowed = true;
    }

    /// What the scrub has cost since the last call, as so many bytes of a long read.
    pub fn take_scrub_cost(&mut self) -> u64 {
        std::mem::take(&mut self.scrub.cost_bytes)
    }

    /// Says whether [`Store::poll`] has to follow.
    pub(super) fn poll_scrub(&mut self, cx: &mut Context<'_>, wall_ms: i64) -> bool {
        let mut has_news = false;
        if self.scrub.running.is_none() {
            has_news = self.start_on_suspect(wall_ms);
        }
        if self.scrub.running.is_none() && std::mem::take(&mut self.scrub.is_allowed) {
            self.go_on_with_round();
            has_news |= self.scrub.running.is_none();
        }
        let running = self.scrub.running.as_mut();
        let Some(Poll::Ready((task, slice))) = running.map(|it| it.poll_unpin(cx)) else {
            return has_news;
        };
        self.scrub.running = None;
        let slice = task.check.segment.check_permit().and(slice);
        self.finish_slice(task, slice);
        if self.scrub.running.is_some() {
            cx.waker().wake_by_ref();
        }
        true
    }

    /// Starts on the first suspect whose bytes are all in its file. The others' segments are sealed
    /// first. Says whether it asked for that.
    fn start_on_suspect(&mut self, wall_ms: i64) -> bool {
        let mut has_rolled = false;
        for _ in 0..self.scrub.suspects.len() {
            let suspect = (self.scrub.suspects.0.borrow_mut().pop_front()).expect("counted");
            let Suspect {
                log: id, segment, ..
            } = suspect;
            let log = self.logs.get(id).map(|slot| &slot.log);
            let Some(log) =
                log.filter(|log| log.check_segment(suspect.generation, segment).is_ok())
            else {
                continue;
            };
            let number = log.segment_number(segment.base_offset);
            let (first, (_, last)) = (Point::start_of(segment), log.numbered(number));
            let (start, end) = match suspect.scope {
                Scope::Segment => (first, last),
                Scope::Stretch(start, end) => (start, end),
            };
            if (log.segment(segment.base_offset)).is_some_and(|open| open.synced < end.position) {
                has_rolled |= self.seal(id, segment, wall_ms);
                self.scrub.suspects.add(suspect);
                continue;
            }
            let outline = log.outline(segment, start, end);
            let audit = (suspect.scope == Scope::Segment).then(|| log.audit(number));
            let check = Check::new(self.permitted(id, segment), start, outline, audit);
            let errand = Errand::Suspect(suspect);
            self.scrub.run(Box::new(Task { check, errand }));
            break;
        }
        has_rolled
    }

    fn go_on_with_round(&mut self) {
        if let Some(task) = self.scrub.paused.take() {
            return self.scrub.run(task);
        }
        while let Some(mut turn) = self.scrub.turns.pop_front() {
            let Some(log) = self.logs.get(turn.log).map(|slot| &slot.log) else {
                continue;
            };
            if log.stage().is_some() {
                return self.scrub.put_off(turn);
            }
            if turn.generation != log.home.generation {
                turn = Turn::first(turn.log, log);
            }
            if turn.before.key <= log.boundary(0) {
                continue;
            }
            let number = log.segment_number(turn.before.key - 1);
            let (sealed, end) = log.numbered(number);
            let (name, start) = (sealed.name(), Point::start_of(sealed.name()));
            let (end, audit) = match number < log.sealed.len() {
                true => (end, Some(log.audit(number))),
                false => (turn.before, None),
            };
            let outline = log.outline(name, start, end);
            let check = Check::new(self.permitted(turn.log, name), start, outline, audit);
            let errand = Errand::Round(turn);
            return self.scrub.run(Box::new(Task { check, errand }));
        }
        self.scrub.turns.shrink_to_fit();
        self.counters.scrub_rounds += u64::from(std::mem::take(&mut self.scrub.is_in_round));
    }

    fn finish_slice(&mut self, task: Box<Task<D>>, slice: Result<Slice, Error>) {
        let (id, name) = (task.errand.log(), task.check.segment.name);
        let slice = match (slice, task.errand) {
            (Ok(slice), _) => slice,
            // It was overtaken or lacked a descriptor, or an index waits for a disk that cannot be read.
            (Err(error), Errand::Round(turn)) if self.scrub.is_in_round => {
                return match error.casts_doubt() {
                    true => self.finish_turn(turn, name),
                    false => self.scrub.put_off(turn),
                };
            }
            (Err(_), _) => return,
        };
        self.scrub.cost_bytes += slice.cost;
        self.counters.scrubbed_bytes += slice.bytes;
        if let Errand::Suspect(suspect) = task.errand
            && suspect.scope != Scope::Segment
            && self.mending.has_room(id)
        {
            let holes = self.mending.of(id);
            let is_known =
                |fault| (holes.iter()).any(|it| it.segment == name && it.fault.covers(fault));
            if !slice.faults.iter().all(is_known) {
                let scope = Scope::Segment;
                return self.scrub.suspects.add_first(Suspect { scope, ..suspect });
            }
        }
        for fault in slice.faults {
            self.add_hole(id, Hole::new(name, fault));
        }
        match (task.errand, slice.is_last) {
            (Errand::Round(_), _) if !self.scrub.is_in_round => {}
            (Errand::Round(turn), true) => self.finish_turn(turn, name),
            (Errand::Round(_), false) => self.scrub.paused = Some(task),
            (Errand::Suspect(_), false) => self.scrub.run(task),
            (Errand::Suspect(_), true) => {}
        }
    }

    fn finish_turn(&mut self, mut turn: Turn, checked: Name) {
        turn.before = Point::start_of(checked);
        let slot = &mut self.logs[turn.log];
        slot.unchecked_before = slot.unchecked_before.min(checked.base_offset);
        self.scrub.turns.push_back(turn);
    }
}
