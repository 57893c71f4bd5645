//! The replicated state, and the entries and snapshots that carry it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::roster::Roster;
use super::wire::{Blob, RequestId, Sender, decode, encode};
use crate::metadata::{DecodeError, Image, Record};

/// What the log comes to at `index`. The default is that of a node in no cluster.
#[derive(Clone, Debug, Default)]
pub(super) struct State {
    pub index: u64,
    /// Of the entry at `index`.
    pub term: u64,
    pub roster: Arc<Roster>,
    pub image: Arc<Image>,
}

/// The payload of an entry.
#[derive(Debug, Default)]
pub(super) struct Proposal {
    pub records: Vec<Record>,
    pub roster: Option<Roster>,
    pub receipt: Option<Receipt>,
}

/// The request that led to an entry, and its encoded outcome. So the node that asked learns from
/// its own log whether the request took effect, whatever becomes of the leader.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Receipt {
    pub request: RequestId,
    pub outcome: Blob,
}

impl Proposal {
    /// The records come first, so that their format level covers the rest too.
    pub fn encode(&self, level: u32) -> Blob {
        let records = Blob::from(Record::encode_all(&self.records, level));
        encode(&(records, &self.roster, &self.receipt)).into()
    }

    /// Each new leader's first entry has no payload.
    pub fn decode(bytes: &[u8], newest_level: u32) -> Result<Self, DecodeError> {
        if bytes.is_empty() {
            return Ok(Self::default());
        }
        let (records, rest) = postcard::take_from_bytes::<&[u8]>(bytes)?;
        let records = Record::decode_all(records, newest_level)?;
        let (roster, receipt): (Option<Roster>, _) = decode(rest)?;
        if roster.as_ref().is_some_and(|roster| !roster.is_sound()) {
            return Err(postcard::Error::DeserializeBadEncoding.into());
        }
        Ok(Self {
            records,
            roster,
            receipt,
        })
    }
}

/// A [`State`], encoded as the one proposal that leads to it from nothing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Snapshot {
    pub index: u64,
    pub term: u64,
    pub payload: Blob,
}

impl State {
    /// The state that founds a cluster.
    pub fn founding(term: u64, roster: Roster, record: Record) -> Self {
        let mut image = Image::default();
        image.apply(&record, &mut Vec::new());
        Self {
            index: 1,
            term,
            roster: roster.into(),
            image: image.into(),
        }
    }

    pub fn is_blank(&self) -> bool {
        self.index == 0
    }

    pub fn founding_name(&self) -> Option<&str> {
        (!self.is_blank()).then(|| self.image.founding())
    }

    /// Why a run that registered in `epoch` is no longer part of the cluster.
    pub fn why_ended(&self, run: &Sender, epoch: i64) -> Option<String> {
        let node = run.node;
        match self.image.broker(node) {
            None => Some(format!(
                "Node {node} has been unregistered. Start it again to let it join anew."
            )),
            Some(broker) if broker.epoch != epoch || self.roster.seat(run.id).is_none() => Some(
                format!("Another process has taken this one's place as node {node}."),
            ),
            Some(_) => None,
        }
    }

    /// Adds the topics that it touches to `changed`.
    pub fn apply(&mut self, proposal: &Proposal, changed: &mut Vec<Uuid>) {
        for record in &proposal.records {
            Arc::make_mut(&mut self.image).apply(record, changed);
        }
        if let Some(roster) = &proposal.roster {
            self.roster = Arc::new(roster.clone());
        }
    }

    pub fn to_snapshot(&self) -> Snapshot {
        let proposal = Proposal {
            records: self.image.to_records(),
            roster: Some(Roster::clone(&self.roster)),
            receipt: None,
        };
        Snapshot {
            index: self.index,
            term: self.term,
            payload: proposal.encode(self.image.format_level()),
        }
    }

    pub fn from_snapshot(snapshot: &Snapshot, newest_level: u32) -> Result<Self, DecodeError> {
        let proposal = Proposal::decode(&snapshot.payload, newest_level)?;
        if proposal.roster.is_none() || snapshot.index == 0 || snapshot.term == 0 {
            return Err(postcard::Error::DeserializeBadEncoding.into());
        }
        let mut state = Self {
            index: snapshot.index,
            term: snapshot.term,
            ..Self::default()
        };
        state.apply(&proposal, &mut Vec::new());
        Ok(state)
    }
}

/// Adds to `changed` every topic and tombstone in which two images differ.
pub(super) fn differences(old: &Image, new: &Image, changed: &mut Vec<Uuid>) {
    for (one, other) in [(old, new), (new, old)] {
        let topics = (one.topics()).filter(|topic| other.topic_by_id(topic.id) != Some(topic));
        changed.extend(topics.map(|topic| topic.id));
    }
    changed.extend(new.deleted_topics().filter(|id| !old.is_deleted(*id)));
}
