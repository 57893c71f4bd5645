//! The Raft log in memory, as raft-rs reads it. It may be ahead of the disk.

use raft::eraftpb::{self, ConfState, HardState};
use raft::{GetEntriesContext, RaftState, Storage, StorageError};

use crate::controller::roster::Roster;
use crate::controller::state::State;
use crate::controller::wire::Entry;

/// The entries after a snapshot's index. The log is short, because snapshots replace it.
#[derive(Debug, Default)]
pub(in crate::controller) struct RaftLog {
    pub hard_state: HardState,
    /// Read only when Raft starts.
    pub conf_state: ConfState,
    /// The index and term of the entry before the first.
    base: (u64, u64),
    entries: Vec<Entry>,
}

pub(super) fn conf_state(roster: &Roster) -> ConfState {
    let ids = |is_voter| {
        let seats = roster.seats().filter(|seat| seat.is_voter() == is_voter);
        seats.map(|seat| seat.id.0).collect()
    };
    ConfState {
        voters: ids(true),
        learners: ids(false),
        ..ConfState::default()
    }
}

impl RaftLog {
    /// Drops every entry, to go on from `state`.
    pub fn restart_at(&mut self, state: &State) {
        self.base = (state.index, state.term);
        self.entries.clear();
    }

    /// Replaces any entry at or after this one's index. Returns `false` if it would leave a gap.
    #[must_use]
    pub fn append(&mut self, entry: Entry) -> bool {
        let fits = (self.start()..=self.end()).contains(&entry.index);
        if fits {
            self.entries.truncate(self.offset(entry.index));
            self.entries.push(entry);
        }
        fits
    }

    /// Drops the entries up to `index`.
    pub fn compact(&mut self, index: u64) {
        if let Some(last) = self.entries.drain(..self.offset_after(index)).next_back() {
            self.base = (last.index, last.term);
        }
    }

    pub fn entries_after(&self, index: u64) -> &[Entry] {
        &self.entries[self.offset_after(index)..]
    }

    /// Whether nothing has been proposed since the founding.
    pub fn is_unused(&self) -> bool {
        self.base.0 <= 1 && self.entries.iter().all(|entry| entry.payload.is_empty())
    }

    pub fn end(&self) -> u64 {
        self.start() + self.entries.len() as u64
    }

    fn start(&self) -> u64 {
        self.base.0 + 1
    }

    fn offset(&self, index: u64) -> usize {
        (index - self.start()) as usize
    }

    fn offset_after(&self, index: u64) -> usize {
        index.saturating_sub(self.base.0) as usize
    }
}

impl Storage for RaftLog {
    fn initial_state(&self) -> raft::Result<RaftState> {
        Ok(RaftState::new(
            self.hard_state.clone(),
            self.conf_state.clone(),
        ))
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        _: GetEntriesContext,
    ) -> raft::Result<Vec<eraftpb::Entry>> {
        if low < self.start() {
            return Err(StorageError::Compacted.into());
        }
        let entries = &self.entries[self.offset(low)..self.offset(high)];
        let mut entries = entries.iter().map(eraftpb::Entry::from).collect();
        raft::util::limit_size(&mut entries, max_size.into());
        Ok(entries)
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        match index {
            _ if index < self.base.0 => Err(StorageError::Compacted.into()),
            _ if index == self.base.0 => Ok(self.base.1),
            _ if index < self.end() => Ok(self.entries[self.offset(index)].term),
            _ => Err(StorageError::Unavailable.into()),
        }
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.start())
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.end() - 1)
    }

    /// A stand-in. The applied state, which is no older, takes its place when the message leaves.
    fn snapshot(&self, _request_index: u64, _to: u64) -> raft::Result<eraftpb::Snapshot> {
        let mut snapshot = eraftpb::Snapshot::default();
        let metadata = snapshot.mut_metadata();
        (metadata.index, metadata.term) = self.base;
        Ok(snapshot)
    }
}
