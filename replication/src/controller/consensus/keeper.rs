//! What the disk lacks of the log in memory, and the one job at a time that makes up for it.
//!
//! Whatever changes while a job runs goes into the next, so a slow disk means larger writes and
//! never a queue.

use std::path::PathBuf;

use super::raft_log::RaftLog;
use crate::controller::Error;
use crate::controller::runs::Runs;
use crate::controller::state::State;
use crate::controller::store::{Change, Claim, Job, Owner, Room, Stored, Work};

/// The pause after a snapshot found no room.
pub(in crate::controller) const SNAPSHOT_RETRY_TICKS: u32 = 50;

/// Whether an append would find room.
pub(in crate::controller) enum Vacancy {
    Yes,
    /// Ask again when the keeper is idle.
    Later,
    No,
}

enum Running {
    /// It stores everything up to this `Ready`.
    Write {
        ready: u64,
        has_standing: bool,
    },
    Snapshot {
        index: u64,
    },
    Growth,
}

pub(in crate::controller) struct Keeper {
    pub path: PathBuf,
    owner: Owner,
    runs: Option<Runs>,
    room: Room,
    running: Option<Running>,
    is_dirty: bool,
    /// What is dirty has this run, or a change of the roster.
    is_standing_dirty: bool,
    /// The first entry that the disk lacks.
    dirty_from: Option<u64>,
    /// Set when the log no longer continues the one on disk.
    must_replace: bool,
    wanted_growth: Option<(usize, Claim)>,
    was_growth_refused: bool,
    snapshot_pause_ticks: u32,
    /// Entries are dropped from memory one snapshot late, for followers that are a little behind.
    last_snapshot_index: u64,
}

impl Keeper {
    /// `runs` has this one, which is yet to be stored.
    pub fn new(path: PathBuf, owner: Owner, runs: Option<Runs>, room: Room) -> Self {
        Self {
            path,
            owner,
            room,
            running: None,
            is_dirty: runs.is_some(),
            is_standing_dirty: runs.is_some(),
            runs,
            dirty_from: None,
            must_replace: false,
            wanted_growth: None,
            was_growth_refused: false,
            snapshot_pause_ticks: 0,
            last_snapshot_index: 0,
        }
    }

    /// Whether all that Raft has asked to have stored is durable.
    pub fn is_clean(&self) -> bool {
        !self.is_dirty && !matches!(self.running, Some(Running::Write { .. }))
    }

    /// Whether no job runs or is due, so that the room on disk is known.
    pub fn is_idle(&self) -> bool {
        !self.is_dirty
            && self.running.is_none()
            && self.wanted_growth.is_none()
            && !self.wants_snapshot()
    }

    /// Whether a restart would know of this run, and of the roster that is applied.
    pub fn is_standing_durable(&self) -> bool {
        let is_storing =
            matches!(self.running, Some(Running::Write { has_standing, .. }) if has_standing);
        !self.is_standing_dirty && !is_storing
    }

    pub fn runs(&self) -> Option<&Runs> {
        self.runs.as_ref()
    }

    pub fn note_registered(&mut self, epoch: i64) {
        // What is stored already, if anything is, stays true.
        self.is_dirty |= self.runs.replace(Runs::registered_in(epoch)).is_none();
    }

    /// The commit index must be stored, so that a restart knows its role, and where its peers are.
    pub fn note_roster(&mut self) {
        (self.is_dirty, self.is_standing_dirty) = (true, true);
    }

    pub fn note_hard_state(&mut self) {
        self.is_dirty = true;
    }

    pub fn note_entries(&mut self, first: u64) {
        self.is_dirty = true;
        self.dirty_from = Some(self.dirty_from.map_or(first, |from| from.min(first)));
    }

    pub fn note_restart(&mut self) {
        self.note_roster();
        self.must_replace = true;
    }

    pub fn find_room(&mut self, bytes: usize, claim: Claim) -> Vacancy {
        if self.room.fits(bytes, claim) {
            Vacancy::Yes
        } else if self.was_growth_refused {
            Vacancy::No
        } else {
            self.wanted_growth = Some((bytes, claim));
            Vacancy::Later
        }
    }

    pub fn tick(&mut self) {
        self.snapshot_pause_ticks = self.snapshot_pause_ticks.saturating_sub(1);
    }

    /// `log` holds everything up to the `Ready` with this number.
    pub fn next_job(&mut self, log: &RaftLog, state: &State, ready: u64) -> Option<Job> {
        // Space may be freed at any time, so a refusal is good for one poll.
        self.was_growth_refused = false;
        if self.running.is_some() {
            return None;
        }
        let (owner, runs) = (self.owner, &self.runs);
        let change_after = |index| Change {
            owner,
            term: log.hard_state.term,
            vote: log.hard_state.vote,
            commit: log.hard_state.commit,
            snapshot: None,
            entries: log.entries_after(index).to_vec(),
            runs: runs.clone(),
        };
        let write = Running::Write {
            ready,
            has_standing: self.is_standing_dirty,
        };
        let replacement = || Work::Replace(change_after(state.index), state.clone());
        let (running, work) = if std::mem::take(&mut self.must_replace) {
            (self.is_dirty, self.dirty_from) = (false, None);
            (write, replacement())
        } else if self.wants_snapshot() {
            // What is dirty stays so: a snapshot may find no room.
            (Running::Snapshot { index: state.index }, replacement())
        } else if std::mem::take(&mut self.is_dirty) {
            let first = self.dirty_from.take().unwrap_or(log.end());
            (write, Work::Append(change_after(first - 1)))
        } else {
            let (bytes, claim) = self.wanted_growth.take()?;
            (Running::Growth, Work::Grow(bytes, claim))
        };
        self.is_standing_dirty &= !matches!(running, Running::Write { .. });
        self.running = Some(running);
        Some(Job(work.into()))
    }

    /// Returns the number of the last `Ready` that the job has made durable.
    pub fn handle_stored(&mut self, done: Stored, log: &mut RaftLog) -> Result<Option<u64>, Error> {
        let found_room = done.result?;
        self.room = done.room;
        match self.running.take().expect("a job was given out") {
            Running::Write { ready, .. } if found_room => return Ok(Some(ready)),
            Running::Write { .. } => {
                let path = self.path.clone();
                return Err(Error::DiskFull { path });
            }
            Running::Snapshot { index } if found_room => {
                log.compact(std::mem::replace(&mut self.last_snapshot_index, index));
            }
            Running::Snapshot { .. } => {
                tracing::warn!(path = ?self.path, "no room for a metadata snapshot; will try again");
                self.snapshot_pause_ticks = SNAPSHOT_RETRY_TICKS;
            }
            Running::Growth => self.was_growth_refused = !found_room,
        }
        Ok(None)
    }

    fn wants_snapshot(&self) -> bool {
        self.snapshot_pause_ticks == 0 && self.room.wants_snapshot()
    }
}
