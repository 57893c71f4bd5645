//! What partitions and transaction coordinators tell each other. A letter is addressed to a log, and
//! goes to whichever shard of whichever node leads that. It may be lost, late or repeated.

use std::sync::Arc;

use dhara_storage::LogKey;
use dhara_storage::batch::{Marker, Producer, Stamp};
use serde::{Deserialize, Serialize};

/// Room for the longest transactional id.
pub(crate) const MAX_LETTER_BYTES: usize = 4_096;

/// Postcard writes variants by position, so a new one goes at the end, under a higher version.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Letter {
    /// From a partition, before a transaction's first write to it: is it part of that transaction?
    /// Under the new protocol, asking makes it so.
    Enrol {
        id: Arc<str>,
        producer: Producer,
        may_add: bool,
        nonce: u64,
    },
    /// The record that says so, or Kafka's code for why it is not.
    Enrolled {
        producer_id: i64,
        nonce: u64,
        verdict: Result<Stamp, i16>,
    },
    /// From a coordinator, once its decision is committed.
    Mark { id: Arc<str>, marker: Marker },
    /// The marker for that decision is committed.
    Marked { id: Arc<str>, serial: i64 },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Envelope {
    pub from: LogKey,
    pub to: LogKey,
    pub letter: Letter,
}

impl Envelope {
    pub fn reply(&self, letter: Letter) -> Self {
        Self {
            from: self.to,
            to: self.from,
            letter,
        }
    }
}
