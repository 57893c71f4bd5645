//! What controllers say to each other: a checksum, then an [`Envelope`] in postcard.
//!
//! Any message may be lost, delayed, repeated or reordered. One that is too long for the driver
//! travels in pieces.

mod blob;
mod parcels;
mod raft_message;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub(super) use blob::Blob;
pub(super) use parcels::{Parcels, Piece};
pub(super) use raft_message::{Entry, MAX_NUMBER, RaftMessage};

use super::roster::RaftId;
use crate::metadata::Profile;

/// The longest message that a controller sends or takes.
pub const MAX_MESSAGE_BYTES: usize = 1 << 20;

/// A host's longest name, with room for a port.
const MAX_ADDRESS_BYTES: usize = 300;

/// The limit of a [`Beat`], which is kept for each peer.
const MAX_BEAT_BYTES: usize = 8 << 10;

/// Why a message was not taken. Its connection should be closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Garbage(pub(super) &'static str);

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Envelope {
    /// `None` from a node that is in no cluster yet.
    pub cluster: Option<String>,
    pub from: Sender,
    pub body: Body,
}

/// One run of one node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Sender {
    pub id: RaftId,
    pub node: i32,
    pub disk_id: Uuid,
    pub incarnation: u64,
    /// Empty for a node with no peer port.
    pub address: Arc<str>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Body {
    Raft(RaftMessage),
    Beat(Beat),
    /// The voters' addresses, for a node that knows no leader.
    Referral(Vec<Arc<str>>),
    /// A founder asks an empty node for its vote in this term.
    Canvass {
        term: u64,
    },
    /// Why the leader does not register this run yet, or if `is_final`, why the run must end.
    Notice {
        incarnation: u64,
        reason: String,
        is_final: bool,
    },
    /// Is the leader there? A command leaves its node only after a [`Body::Grant`].
    Ask {
        asked_ms: u64,
    },
    Grant {
        asked_ms: u64,
        term: u64,
    },
    /// An encoded command, for the leader of `term` alone. Requests below `floor` are closed.
    Forward {
        number: u64,
        floor: u64,
        term: u64,
        command: Blob,
    },
    /// An encoded outcome, which rests on the log up to `index`.
    Answer {
        request: RequestId,
        index: u64,
        outcome: Blob,
    },
    /// The request has had no effect, and never will.
    Declined(RequestId),
    Piece(Piece),
    /// This much of a parcel has arrived.
    Received {
        parcel: u64,
        bytes: u64,
    },
}

/// One attempt at one command.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct RequestId {
    pub incarnation: u64,
    pub number: u64,
}

/// What each node tells each voter at each tick.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Beat {
    /// Zero from a joining run that has yet to store who it is and who votes.
    pub applied: u64,
    /// Its requests below this number are closed.
    pub floor: u64,
    pub knows_leader: bool,
    pub standing: Standing,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Standing {
    Joining(Box<Join>),
    Registered { epoch: i64, is_stopping: bool },
}

/// A run's wish to be registered.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Join {
    pub profile: Profile,
    pub clean_epoch: Option<i64>,
    /// The epoch of its node's registration, as it sees it. So a delayed wish of an earlier run
    /// cannot displace a later one.
    pub replaces: Option<i64>,
    /// The nodes in its `--voters`, in order.
    pub listed: Vec<i32>,
    /// Set while its log is empty.
    pub ballot: Option<Ballot>,
}

/// A durable term, and the vote cast in it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Ballot {
    pub term: u64,
    pub vote: RaftId,
}

/// Whom a message is for.
#[derive(Clone, Debug)]
pub(super) enum To {
    Member(RaftId),
    Address(Arc<str>),
}

pub(super) type Outbox = Vec<(To, Body)>;

impl Envelope {
    pub fn seal(cluster: Option<&str>, from: &Sender, body: &Body) -> Vec<u8> {
        let mut bytes = encode(&([0u8; 4], cluster, from, body));
        let checksum = crc32c::crc32c(&bytes[4..]);
        bytes[..4].copy_from_slice(&checksum.to_le_bytes());
        bytes
    }

    pub fn open(bytes: &[u8]) -> Result<Self, Garbage> {
        let (_, rest) = (bytes.split_first_chunk())
            .filter(|(checksum, rest)| u32::from_le_bytes(**checksum) == crc32c::crc32c(rest))
            .ok_or(Garbage("a controller message has a wrong checksum"))?;
        let envelope: Self = decode(rest).or(Err(Garbage("a controller message is malformed")))?;
        let from = &envelope.from;
        let is_sound = match &envelope.body {
            Body::Beat(beat) => bytes.len() <= MAX_BEAT_BYTES && beat.fits(from),
            Body::Referral(_) | Body::Notice { .. } => bytes.len() <= MAX_BEAT_BYTES,
            Body::Canvass { term } => *term < MAX_NUMBER,
            _ => true,
        };
        (is_sound && from.id.0 != 0 && (1..=MAX_ADDRESS_BYTES).contains(&from.address.len()))
            .then_some(envelope)
            .ok_or(Garbage("a controller message makes no sense"))
    }
}

impl Beat {
    fn fits(&self, from: &Sender) -> bool {
        let Standing::Joining(join) = &self.standing else {
            return true;
        };
        let profile = &join.profile;
        (profile.id, profile.disk_id, profile.incarnation)
            == (from.node, from.disk_id, from.incarnation)
            && (join.ballot).is_none_or(|ballot| ballot.term < MAX_NUMBER)
    }
}

pub(super) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("our types have a known length")
}

pub(super) fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> postcard::Result<T> {
    postcard::from_bytes(bytes)
}
