//! Raft's messages and entries in our own types.
//!
//! raft-rs panics on messages that no honest peer sends, and its protobuf parser recurses without
//! a limit. So nothing from a peer reaches that parser, and only the kinds and fields that we use
//! cross the wire.

use raft::eraftpb::{self, EntryType, MessageType};
use serde::{Deserialize, Serialize};

use super::Blob;
use crate::controller::roster::RaftId;
use crate::controller::state::Snapshot;

/// Above every honest term and index, and far from overflowing.
pub(in crate::controller) const MAX_NUMBER: u64 = 1 << 62;

/// On the wire a kind is its position here.
const KINDS: [MessageType; 10] = [
    MessageType::MsgAppend,
    MessageType::MsgAppendResponse,
    MessageType::MsgHeartbeat,
    MessageType::MsgHeartbeatResponse,
    MessageType::MsgRequestPreVote,
    MessageType::MsgRequestPreVoteResponse,
    MessageType::MsgRequestVote,
    MessageType::MsgRequestVoteResponse,
    MessageType::MsgSnapshot,
    MessageType::MsgTimeoutNow,
];

/// An entry, on the wire and on disk.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(in crate::controller) struct Entry {
    pub index: u64,
    pub term: u64,
    /// Raft lets only one such entry be in flight.
    pub changes_voters: bool,
    /// In raft-rs it is the entry's context, the one field that the library never parses.
    pub payload: Blob,
}

impl From<&eraftpb::Entry> for Entry {
    fn from(entry: &eraftpb::Entry) -> Self {
        Self {
            index: entry.index,
            term: entry.term,
            changes_voters: entry.entry_type != EntryType::EntryNormal,
            payload: Blob(entry.context.clone()),
        }
    }
}

impl From<&Entry> for eraftpb::Entry {
    fn from(entry: &Entry) -> Self {
        Self {
            index: entry.index,
            term: entry.term,
            entry_type: match entry.changes_voters {
                true => EntryType::EntryConfChange,
                false => EntryType::EntryNormal,
            },
            context: entry.payload.0.clone(),
            ..Self::default()
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(in crate::controller) struct RaftMessage {
    kind: u8,
    pub to: RaftId,
    term: u64,
    log_term: u64,
    index: u64,
    commit: u64,
    commit_term: u64,
    reject: bool,
    reject_hint: u64,
    context: Blob,
    entries: Vec<Entry>,
    pub snapshot: Option<Snapshot>,
}

impl RaftMessage {
    /// Without the snapshot, which is the caller's to add.
    pub fn of(message: eraftpb::Message) -> Self {
        let kind = KINDS.iter().position(|kind| *kind == message.msg_type);
        Self {
            kind: kind.expect("only a leader proposes or reads") as u8,
            to: RaftId(message.to),
            term: message.term,
            log_term: message.log_term,
            index: message.index,
            commit: message.commit,
            commit_term: message.commit_term,
            reject: message.reject,
            reject_hint: message.reject_hint,
            entries: message.entries.iter().map(Entry::from).collect(),
            context: Blob(message.context),
            snapshot: None,
        }
    }

    /// Whether it shows that its sender hears the leader.
    pub fn is_answer(&self) -> bool {
        use MessageType::{MsgAppendResponse, MsgHeartbeatResponse};
        matches!(self.kind(), Some(MsgAppendResponse | MsgHeartbeatResponse))
    }

    /// Without the snapshot. `None` if no honest peer would send it, whatever the receiver's state.
    pub fn to_raft(&self, from: RaftId) -> Option<eraftpb::Message> {
        let kind = self.kind()?;
        let numbers = [self.term, self.index, self.commit, self.reject_hint];
        let is_sound = self.term > 0
            && numbers.iter().all(|number| *number < MAX_NUMBER)
            && match kind {
                MessageType::MsgAppend => self.is_unbroken(),
                MessageType::MsgSnapshot => (self.snapshot.as_ref())
                    .is_some_and(|it| it.term <= self.term && it.index < MAX_NUMBER),
                _ => true,
            };
        is_sound.then(|| eraftpb::Message {
            msg_type: kind,
            from: from.0,
            to: self.to.0,
            term: self.term,
            log_term: self.log_term,
            index: self.index,
            commit: self.commit,
            commit_term: self.commit_term,
            reject: self.reject,
            reject_hint: self.reject_hint,
            context: self.context.0.clone(),
            entries: self.entries.iter().map(eraftpb::Entry::from).collect(),
            ..eraftpb::Message::default()
        })
    }

    fn kind(&self) -> Option<MessageType> {
        KINDS.get(usize::from(self.kind)).copied()
    }

    /// Every log begins with a snapshot, so an append follows an entry that has a term.
    fn is_unbroken(&self) -> bool {
        let mut last = (self.index, self.log_term);
        let follows = |entry: &Entry| {
            let (index, term) = std::mem::replace(&mut last, (entry.index, entry.term));
            entry.index == index + 1 && (term..=self.term).contains(&entry.term)
        };
        self.log_term > 0 && self.entries.iter().all(follows)
    }
}
