//! The Raft log in memory, as raft-rs reads it, and the [`Change`]s that build it.
//!
//! A change is applied here only after it is durable, and a restart replays the stored changes
//! through the same function. The log is short, because snapshots replace it.

use protobuf::{CodedInputStream, Message, ProtobufResult};
use raft::eraftpb::{Entry, HardState, Snapshot};
use raft::{GetEntriesContext, RaftState, Storage, StorageError};

/// One atomic write to the log.
#[derive(Debug, Default)]
pub(super) struct Change {
    pub hard_state: HardState,
    /// Unless it is empty, it replaces the whole log.
    pub snapshot: Snapshot,
    /// They replace any entries at or after the first one's index.
    pub entries: Vec<Entry>,
}

impl Change {
    /// The fields in order, each as a length-delimited protobuf message.
    pub fn encode(&self) -> Vec<u8> {
        let head: [&dyn Message; 2] = [&self.hard_state, &self.snapshot];
        let entries = self.entries.iter().map(|entry| entry as &dyn Message);
        let mut bytes = Vec::new();
        for message in head.into_iter().chain(entries) {
            let encoded = message.write_length_delimited_to_bytes();
            bytes.extend(encoded.expect("Raft's messages have no required field"));
        }
        bytes
    }

    /// The parser's recursion is not bounded: give it only our own, checksummed bytes.
    pub fn decode(bytes: &[u8]) -> ProtobufResult<Self> {
        let mut input = CodedInputStream::from_bytes(bytes);
        let mut change = Self {
            hard_state: input.read_message()?,
            snapshot: input.read_message()?,
            entries: Vec::new(),
        };
        while !input.eof()? {
            change.entries.push(input.read_message()?);
        }
        Ok(change)
    }
}

/// A snapshot, and every durable entry after it.
#[derive(Debug, Default)]
pub(super) struct RaftLog {
    hard_state: HardState,
    snapshot: Snapshot,
    entries: Vec<Entry>,
}

impl RaftLog {
    pub fn apply(&mut self, change: Change) {
        self.hard_state = change.hard_state;
        if !change.snapshot.is_empty() {
            self.snapshot = change.snapshot;
            self.entries.clear();
        }
        if let Some(first) = change.entries.first() {
            assert!(
                first.index <= self.end(),
                "a gap before entry {}",
                first.index
            );
            self.entries.truncate(self.offset(first.index));
            self.entries.extend(change.entries);
        }
    }

    pub fn last_snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    pub fn entries_after(&self, index: u64) -> &[Entry] {
        &self.entries[self.offset(index + 1)..]
    }

    fn start(&self) -> u64 {
        self.snapshot.get_metadata().index + 1
    }

    fn end(&self) -> u64 {
        self.start() + self.entries.len() as u64
    }

    fn offset(&self, index: u64) -> usize {
        index
            .checked_sub(self.start())
            .expect("the index is after the snapshot") as usize
    }
}

impl Storage for RaftLog {
    fn initial_state(&self) -> raft::Result<RaftState> {
        let conf_state = self.snapshot.get_metadata().get_conf_state();
        Ok(RaftState::new(self.hard_state.clone(), conf_state.clone()))
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        _: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        if low < self.start() {
            return Err(StorageError::Compacted.into());
        }
        let mut entries = self.entries[self.offset(low)..self.offset(high)].to_vec();
        raft::util::limit_size(&mut entries, max_size.into());
        Ok(entries)
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        let snapshot = self.snapshot.get_metadata();
        match index {
            _ if index < snapshot.index => Err(StorageError::Compacted.into()),
            _ if index == snapshot.index => Ok(snapshot.term),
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

    fn snapshot(&self, request_index: u64, _to: u64) -> raft::Result<Snapshot> {
        if self.snapshot.get_metadata().index < request_index {
            return Err(StorageError::SnapshotTemporarilyUnavailable.into());
        }
        Ok(self.snapshot.clone())
    }
}
