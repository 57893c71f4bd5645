//! The faults that a log is known to have, free of I/O. They are not stored: a start finds them again.

use std::ops::Range;

use super::walk::{Cause, Fault};
use crate::index::file::Point;
use crate::layout::Name;

const FIRST_RETRY_MS: u64 = 100;
const LAST_RETRY_MS: u64 = 5_000;
/// A replica may yet be restored from a copy.
const LOST_RETRY_MS: u64 = 60_000;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Hole {
    pub segment: Name,
    pub fault: Fault,
    /// No replica has its records, so readers pass it. Until then they wait.
    pub is_lost: bool,
    /// When a repair is next tried.
    pub due_ms: u64,
    wait_ms: u64,
}

impl Hole {
    pub fn new(segment: Name, fault: Fault) -> Self {
        Self {
            segment,
            fault,
            is_lost: fault.cause == Cause::Lost,
            due_ms: 0,
            wait_ms: 0,
        }
    }

    /// Takes in that a repair has left it as it is.
    pub fn put_off(&mut self, now_ms: u64) {
        self.wait_ms = match self.is_lost {
            true => LOST_RETRY_MS,
            false => (2 * self.wait_ms).clamp(FIRST_RETRY_MS, LAST_RETRY_MS),
        };
        self.due_ms = now_ms + self.wait_ms;
    }
}

/// In order, and apart from each other.
#[derive(Debug, Default)]
pub(crate) struct Holes(Vec<Hole>);

/// What holes leave of a segment around an offset.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Clearing {
    pub start: Option<Point>,
    pub end: Option<Point>,
}

impl Holes {
    pub fn all(&self) -> &[Hole] {
        &self.0
    }

    fn numbers_in(&self, segment: Name) -> Range<usize> {
        let before = |offset| (self.0).partition_point(|it| it.segment.base_offset < offset);
        before(segment.base_offset)..before(segment.base_offset + 1)
    }

    pub fn of(&self, segment: Name) -> &[Hole] {
        &self.0[self.numbers_in(segment)]
    }

    /// Adds a hole, or widens it over those that it overlaps. Gives it unless it was known.
    pub fn add(&mut self, mut hole: Hole) -> Option<Hole> {
        let (within, new) = (self.numbers_in(hole.segment), hole.fault.positions());
        let others = &self.0[within.clone()];
        let first = others.partition_point(|it| it.fault.end.position <= new.start);
        let end = others.partition_point(|it| it.fault.start.position < new.end);
        if let overlapped @ [left, ..] = &others[first..end] {
            let (left, right) = (left.fault, overlapped[overlapped.len() - 1].fault);
            if left.covers(&hole.fault) {
                return None;
            }
            let position = |point: &Point| point.position;
            hole.fault.start = std::cmp::min_by_key(left.start, hole.fault.start, position);
            hole.fault.end = std::cmp::max_by_key(right.end, hole.fault.end, position);
        }
        (self.0).splice(within.start + first..within.start + end, [hole]);
        Some(hole)
    }

    pub fn retain(&mut self, is_kept: impl FnMut(&mut Hole) -> bool) {
        self.0.retain_mut(is_kept);
    }

    /// The sound stretch that holds an offset of a segment, or the hole that does.
    pub fn around(&self, segment: Name, offset: i64) -> Result<Clearing, &Hole> {
        let holes = self.of(segment);
        let (before, after) =
            holes.split_at(holes.partition_point(|it| it.fault.end.key <= offset));
        match after.first() {
            Some(hole) if hole.fault.start.key <= offset => Err(hole),
            next => Ok(Clearing {
                start: before.last().map(|it| it.fault.end),
                end: next.map(|it| it.fault.start),
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hole(base_offset: i64, offsets: Range<i64>) -> Hole {
        let point = |key: i64| Point {
            key,
            position: (key - base_offset) as u32 * 100,
        };
        let fault = Fault {
            start: point(offsets.start),
            end: point(offsets.end),
            cause: Cause::Broken,
        };
        Hole::new(Name::appended(base_offset), fault)
    }

    #[test]
    fn holes_that_overlap_become_one_and_those_that_touch_do_not() {
        let mut holes = Holes::default();
        for (base_offset, offsets, added) in [
            (50, 52..54, Some(52..54)),
            (0, 2..4, Some(2..4)),
            (0, 4..6, Some(4..6)),
            (0, 8..10, Some(8..10)),
            (0, 8..9, None),
            (0, 5..9, Some(4..10)),
        ] {
            let new = holes.add(hole(base_offset, offsets));
            assert_eq!(new.map(|it| it.fault.offsets()), added);
        }
        let all = Vec::from_iter(holes.all().iter().map(|it| it.fault.offsets()));
        assert_eq!(all, [2..4, 4..10, 52..54]);
        let around = |offset| {
            let found = holes.around(Name::appended(0), offset).ok()?;
            Some([found.start, found.end].map(|it| it.map(|point| point.key)))
        };
        assert_eq!(
            [1, 2, 9, 10].map(around),
            [Some([None, Some(2)]), None, None, Some([Some(10), None])]
        );
    }
}
