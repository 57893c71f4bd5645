//! The records of `__consumer_offsets`. Each belongs to one group, and `None` is a tombstone.
//!
//! The last record of each key is all that counts, and they may be replayed in any order of keys.

mod decode;
mod encode;

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::Assignor;

/// Kafka's numbers for the kinds of key.
mod kind {
    pub const OFFSET: i16 = 1;
    pub const GENERATION: i16 = 2;
    pub const EPOCH: i16 = 3;
    pub const PROFILE: i16 = 5;
    pub const TARGET_EPOCH: i16 = 6;
    pub const TARGET: i16 = 7;
    pub const CURRENT: i16 = 8;
}

/// The header of an offset's record that has its topic's id. Kafka's value has a field for that only
/// in a version which many lag monitors cannot read.
pub(super) const TOPIC_ID_HEADER: &[u8] = b"topic.id";

pub(super) type Assignment = BTreeSet<(Uuid, i32)>;
/// Partitions, each with the member epoch at which it was given.
pub(super) type Holdings = BTreeMap<(Uuid, i32), i32>;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Record {
    Offset(StrBytes, i32, Option<Committed>),
    /// A classic group, once it is stable or empty.
    Generation(Option<Generation>),
    /// The rest are a group of the new protocol. This is its epoch and the hash of its topics.
    Epoch(Option<(i32, i64)>),
    Profile(StrBytes, Option<Profile>),
    /// The group epoch for which the targets were worked out.
    TargetEpoch(Option<i32>),
    Target(StrBytes, Option<Assignment>),
    Current(StrBytes, Option<Current>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Committed {
    pub offset: i64,
    pub leader_epoch: i32,
    pub metadata: StrBytes,
    pub commit_ms: i64,
    /// Old clients may choose when it expires.
    pub expire_ms: Option<i64>,
    pub topic_id: Uuid,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Client {
    pub id: StrBytes,
    pub host: StrBytes,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Protocol {
    pub name: StrBytes,
    pub metadata: Bytes,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Generation {
    pub protocol_type: StrBytes,
    pub number: i32,
    pub protocol: Option<StrBytes>,
    pub leader: Option<StrBytes>,
    pub since_ms: i64,
    pub members: Vec<Enrolment>,
}

/// A member of a [`Generation`].
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Enrolment {
    pub id: StrBytes,
    pub instance: Option<StrBytes>,
    pub client: Client,
    pub rebalance_ms: i32,
    pub session_ms: i32,
    pub subscription: Bytes,
    pub assignment: Bytes,
}

/// What a member has said of itself.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Profile {
    pub instance: Option<StrBytes>,
    pub rack: Option<StrBytes>,
    pub client: Client,
    pub topics: BTreeSet<StrBytes>,
    pub pattern: Option<StrBytes>,
    pub rebalance_ms: i32,
    pub assignor: Option<Assignor>,
    /// For a member that speaks the classic protocol.
    pub classic: Option<ClassicProfile>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct ClassicProfile {
    pub session_ms: i32,
    /// Never empty.
    pub protocols: Vec<Protocol>,
}

/// What a member may be reading.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Current {
    pub epoch: i32,
    pub previous_epoch: i32,
    pub progress: Progress,
    pub assigned: Holdings,
    /// It has been told to give these up, and has not said that it has.
    pub revoking: Holdings,
}

/// With Kafka's numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Progress {
    #[default]
    Stable = 0,
    Revoking = 1,
    /// Others still have partitions of its target.
    Waiting = 2,
}

/// Groups what is sorted by topic.
pub(super) fn by_topic<T>(items: impl Iterator<Item = (Uuid, T)>) -> Vec<(Uuid, Vec<T>)> {
    let mut topics: Vec<(Uuid, Vec<T>)> = Vec::new();
    for (topic, item) in items {
        match topics.last_mut().filter(|(last, _)| *last == topic) {
            Some((_, items)) => items.push(item),
            None => topics.push((topic, vec![item])),
        }
    }
    topics
}

impl Protocol {
    pub(super) fn kept(&self) -> Self {
        Self {
            name: super::keep(&self.name),
            metadata: Bytes::copy_from_slice(&self.metadata),
        }
    }

    pub(super) fn memory_bytes(&self) -> usize {
        128 + self.name.len() + self.metadata.len()
    }
}
