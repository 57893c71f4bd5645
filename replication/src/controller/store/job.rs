//! The controller's writes, as work that another thread can do.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Claim, Room, Store};
use crate::controller::Error;
use crate::controller::roster::RaftId;
use crate::controller::runs::Runs;
use crate::controller::state::{Snapshot, State};
use crate::controller::wire::{Entry, MAX_NUMBER, decode, encode};

/// Far above any index or term that a peer may send, and far from overflowing.
const MAX_STORED_NUMBER: u64 = 2 * MAX_NUMBER;

/// Whose log this is.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(in crate::controller) struct Owner {
    pub id: RaftId,
    pub node: i32,
    pub disk_id: Uuid,
}

/// One atomic write: the payload of one frame.
#[derive(Debug, Serialize, Deserialize)]
pub(in crate::controller) struct Change {
    pub owner: Owner,
    pub term: u64,
    pub vote: u64,
    pub commit: u64,
    /// It replaces the whole log.
    pub snapshot: Option<Snapshot>,
    /// They replace any entries at or after the first one's index.
    pub entries: Vec<Entry>,
    /// It follows the rest, where releases that do not keep it do not look. Their own frames then
    /// lack it, which rightly says that nothing is known.
    #[serde(skip)]
    pub runs: Option<Runs>,
}

impl Change {
    /// What a new log begins with. It has a state if its owner founds a cluster.
    pub fn first(owner: Owner, state: Option<&State>) -> Self {
        Self {
            owner,
            term: state.map_or(0, |state| state.term),
            vote: 0,
            commit: state.map_or(0, |state| state.index),
            snapshot: state.map(State::to_snapshot),
            entries: Vec::new(),
            runs: None,
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        encode(&(self, &self.runs))
    }

    pub fn decode(bytes: &[u8]) -> postcard::Result<Self> {
        let (mut change, rest) = postcard::take_from_bytes::<Self>(bytes)?;
        if !rest.is_empty() {
            change.runs = decode(rest)?;
        }
        let snapshot = change.snapshot.iter().map(|it| it.index.max(it.term));
        let entries = change.entries.iter().map(|it| it.index.max(it.term));
        let mut numbers = snapshot.chain(entries).chain([change.term, change.commit]);
        match numbers.all(|number| number < MAX_STORED_NUMBER) {
            true => Ok(change),
            false => Err(postcard::Error::DeserializeBadEncoding),
        }
    }
}

/// Something for [`Store::run`] to do.
#[derive(Debug)]
pub struct Job(pub(in crate::controller) Box<Work>);

#[derive(Debug)]
pub(in crate::controller) enum Work {
    Append(Change),
    /// Replaces the file with the change and a snapshot of the state, if there is room. Encoding
    /// the snapshot is left to the job, as it may take a while.
    Replace(Change, State),
    /// Tries to make room for an append of this size.
    Grow(usize, Claim),
}

/// The result of a [`Job`], for the controller that gave it out.
#[derive(Debug)]
pub struct Stored {
    /// Whether the job found room.
    pub(in crate::controller) result: Result<bool, Error>,
    pub(in crate::controller) room: Room,
}

impl Store {
    /// Blocks until the job is durable, or has failed.
    pub fn run(&mut self, job: Job) -> Stored {
        let result = match *job.0 {
            Work::Append(change) => self.append(&change.encode()).map(|()| true),
            Work::Replace(mut change, state) => {
                change.snapshot = (!state.is_blank()).then(|| state.to_snapshot());
                self.replace(&change.encode())
            }
            Work::Grow(bytes, claim) => self.make_room(bytes, claim),
        };
        Stored {
            result,
            room: self.room(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_that_could_overflow_is_damage() {
        let is_read = |[term, commit, index]: [u64; 3]| {
            let (id, node, disk_id) = (RaftId(1), 1, Uuid::nil());
            let payload = Vec::new().into();
            let change = Change {
                term,
                commit,
                snapshot: Some(Snapshot {
                    index,
                    term: 1,
                    payload,
                }),
                ..Change::first(Owner { id, node, disk_id }, None)
            };
            Change::decode(&change.encode()).is_ok()
        };
        let max = u64::MAX;
        let cases = [[1 << 62; 3], [max, 1, 1], [1, max, 1], [1, 1, max]];
        assert_eq!(cases.map(is_read), [true, false, false, false]);
    }
}
