//! What a leader's shard and a follower's say to each other.
//!
//! A link is a stream of postcard-encoded messages. One that has `bytes` is followed by that many.
//! Postcard writes variants by position, so a new one goes at the end, under a higher version.

use dhara_storage::LogKey;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const MAX_MESSAGE_BYTES: usize = 80;

/// One attempt to replicate one partition to one follower. A leader's shard numbers them upwards,
/// and whatever arrives for an earlier one is ignored.
pub(crate) type Session = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum ToFollower {
    /// Starts a session, and asks for a [`ToLeader::Position`].
    Open {
        session: Session,
        key: LogKey,
        leader_epoch: i32,
    },
    /// The leader's latest epoch that the follower may share ended at `end`. The follower cuts what
    /// lies beyond that, or beyond its own end of the epoch, and gives its position again.
    Truncate {
        session: Session,
        epoch: i32,
        end: i64,
    },
    Push {
        session: Session,
        high_watermark: i64,
        bytes: u32,
    },
    Commit {
        session: Session,
        high_watermark: i64,
    },
    /// Since version 2. The leader's log starts at `start`, and every replica has had the records
    /// before `everywhere`.
    Trim {
        session: Session,
        start: i64,
        everywhere: i64,
    },
    /// Since version 2. The follower's log is of no use. It deletes it and refuses, or if it is
    /// empty, has it begin at `offset` after a batch of `epoch`, and gives its position again. What
    /// follows may lack tombstones before `purged`.
    Restart {
        session: Session,
        offset: i64,
        epoch: i32,
        purged: i64,
    },
    /// Since version 2. It belongs to no session, and an [`Envelope`](super::Envelope) follows.
    Letter { bytes: u32 },
    /// Since version 4. A push of batches that the leader has not looked at. They are those from `from`
    /// on, with no gap and all of `epoch`, which their checksums do not show.
    Splice {
        session: Session,
        high_watermark: i64,
        from: i64,
        epoch: i32,
        bytes: u32,
    },
    /// Since version 4, from any replica to any other. It asks for a log's batches to repair its own
    /// with, if that log has been compacted as far as `cleaned`.
    Ask {
        nonce: u64,
        key: LogKey,
        from: i64,
        until: i64,
        cleaned: i64,
        max_bytes: u32,
    },
    /// Since version 4. The answer, on a link the other way.
    Lend { nonce: u64, loan: Loan, bytes: u32 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Loan {
    /// They follow, from the first offset on. The log may lack tombstones before `purged`.
    Batches {
        purged: i64,
    },
    /// It has no sound batch from the first offset up to this one.
    Nothing {
        until: i64,
    },
    NotNow,
}

impl ToFollower {
    /// How many bytes follow it.
    pub fn payload_bytes(&self) -> usize {
        match *self {
            Self::Push { bytes, .. }
            | Self::Letter { bytes }
            | Self::Splice { bytes, .. }
            | Self::Lend { bytes, .. } => bytes as usize,
            _ => 0,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum ToLeader {
    /// The leader may push `bytes` more, and no push may be larger than `max_push_bytes`.
    Credit { bytes: u32, max_push_bytes: u32 },
    /// Where the follower's log ends, and the epoch of its last batch or -1.
    Position {
        session: Session,
        last_epoch: i32,
        end: i64,
    },
    /// The follower's log is durable up to `end`, or written if it is relaxed.
    Acknowledge { session: Session, end: i64 },
    /// The session is over. `leader_epoch` is the newest that the follower knows of, or -1.
    Refuse { session: Session, leader_epoch: i32 },
    /// Since version 2. The start that the follower's log would have after a crash.
    Started { session: Session, start: i64 },
}

/// Why a link has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LinkError {
    #[error("it is no longer needed")]
    Closed,
    #[error("the peer sent {0}")]
    Garbage(&'static str),
}

pub(crate) fn encode(message: &impl Serialize, bytes: &mut Vec<u8>) {
    *bytes = postcard::to_extend(message, std::mem::take(bytes)).expect("plain data");
}

/// The message at the start of `bytes` with what follows it, or none if it is not all there yet.
pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<Option<(T, &[u8])>, LinkError> {
    match postcard::take_from_bytes(bytes) {
        Ok(taken) => Ok(Some(taken)),
        Err(postcard::Error::DeserializeUnexpectedEnd) if bytes.len() < MAX_MESSAGE_BYTES => {
            Ok(None)
        }
        Err(_) => Err(LinkError::Garbage("a malformed message")),
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;

    #[test]
    fn the_longest_message_is_awaited_until_it_is_whole() {
        let ask = ToFollower::Ask {
            nonce: u64::MAX,
            key: LogKey {
                topic: Uuid::max(),
                partition: i32::MIN,
            },
            from: i64::MIN,
            until: i64::MIN,
            cleaned: i64::MIN,
            max_bytes: u32::MAX,
        };
        let mut bytes = Vec::new();
        encode(&ask, &mut bytes);
        for len in 0..bytes.len() {
            assert_eq!(decode::<ToFollower>(&bytes[..len]), Ok(None));
        }
        assert_eq!(decode(&bytes), Ok(Some((ask, &[][..]))));
    }

    #[test]
    fn a_length_cannot_make_a_reader_wait_for_more() {
        let mut bytes = vec![0, 0, 0xff, 0xff, 0xff, 0x7f];
        bytes.resize(MAX_MESSAGE_BYTES, 0);
        assert!(decode::<ToFollower>(&bytes).is_err());
    }
}
