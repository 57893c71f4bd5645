//! The records of the metadata log, and their encoding.
//!
//! A log entry or a snapshot is a format level followed by a list of records, in postcard. Postcard
//! writes variants by position and fields in order, so a variant is never edited or moved: a new
//! shape is a new variant at the end, under a higher format level.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Broker, Liveness, Overrides, Partition, PastDurability, Tombstone, Topic};

/// The newest encoding of records that this release reads. It writes the cluster's level.
pub const FORMAT_LEVEL: u32 = 1;

/// One decided change. It carries its result, so applying it involves no choice.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Record {
    FoundCluster {
        cluster_id: Arc<str>,
    },
    /// Every registered broker reads this format level, so it may be written.
    RaiseFormatLevel(u32),
    /// A broker has started. It takes the place of any earlier registration of its id.
    RegisterBroker(Broker),
    SetLiveness {
        node: i32,
        liveness: Liveness,
    },
    UnregisterBroker(i32),
    /// Every broker epoch up to `last` has been given out.
    SpendBrokerEpochs {
        last: i64,
    },
    /// Replaces the live settings of one node, or the cluster-wide ones.
    SetNodeOverrides {
        node: Option<i32>,
        overrides: Overrides,
    },
    CreateTopic(Arc<Topic>),
    /// Replaces these partitions of a topic. The number after the last adds one.
    SetPartitions {
        topic: Uuid,
        partitions: Vec<(u32, Partition)>,
    },
    SetTopicOverrides {
        topic: Uuid,
        overrides: Overrides,
        past_durability: PastDurability,
    },
    /// Removes the topic and leaves a tombstone.
    DeleteTopic {
        topic: Uuid,
        tombstone: Tombstone,
    },
    /// Takes a node off the holders of these tombstones. A tombstone goes with its last holder.
    ForgetTopics {
        node: i32,
        topics: Vec<Uuid>,
    },
    /// Every producer id below `end` has been given out.
    AllocateProducerIds {
        end: i64,
    },
}

/// Why bytes could not be read as records.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("records of format level {0}, which is newer than this release reads")]
    Newer(u32),
    #[error("malformed records: {0}")]
    Malformed(#[from] postcard::Error),
}

impl Record {
    /// Encodes records that take effect together, at this format level.
    pub fn encode_all(records: &[Record], level: u32) -> Vec<u8> {
        postcard::to_stdvec(&(level, records)).expect("records have a known length")
    }

    /// The inverse of [`Record::encode_all`], for format levels up to `newest_level`.
    pub fn decode_all(bytes: &[u8], newest_level: u32) -> Result<Vec<Record>, DecodeError> {
        match postcard::take_from_bytes::<u32>(bytes)? {
            (level, _) if level > newest_level => Err(DecodeError::Newer(level)),
            (_, records) => Ok(postcard::from_bytes(records)?),
        }
    }
}
