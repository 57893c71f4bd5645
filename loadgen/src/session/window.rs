//! A producer's last five writes, and what has become of each batch in them.
//!
//! A *write* is what the workload calls a request: batches for different partitions, due at one
//! time. It travels as one request for each broker that leads some of them. The window moves on
//! only when its oldest write is settled, so a batch that is sent again is always among the
//! partition's last five, which is as many as a broker remembers.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;

use crate::clock::Time;
use crate::workload::IN_FLIGHT;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Unsent,
    /// In the request with this correlation id.
    Sent(i32),
    /// To be sent again.
    Returned,
    /// Acknowledged, or refused for good.
    Settled,
}

#[derive(Debug)]
pub struct Batch {
    pub partition: i32,
    pub sequence: i32,
    /// Its records' numbers among the producer's for the partition, which never start again.
    pub serials: Range<u64>,
    pub state: State,
    /// Empty for a copy of a template.
    pub bytes: Bytes,
}

impl Batch {
    pub fn is_waiting(&self) -> bool {
        matches!(self.state, State::Unsent | State::Returned)
    }
}

pub struct Write {
    pub due: Time,
    /// When it entered the window.
    pub begun: Time,
    pub batches: Vec<Batch>,
    /// How many batches are `Unsent` or `Returned`.
    pub waiting: usize,
    pub unsettled: usize,
    /// The code of each batch that was refused for good.
    pub refusals: Vec<i16>,
    pub is_dropped: bool,
}

#[derive(Default)]
pub struct Window {
    writes: VecDeque<Write>,
    /// The number of the oldest.
    first: u64,
    /// The allocations of settled writes.
    spare: Vec<Vec<Batch>>,
}

impl Window {
    pub fn is_empty(&self) -> bool {
        self.writes.is_empty()
    }

    pub fn has_room(&self) -> bool {
        self.writes.len() < IN_FLIGHT
    }

    pub fn oldest(&self) -> Option<&Write> {
        self.writes.front()
    }

    /// The number that the next write will have.
    pub fn next_number(&self) -> u64 {
        self.first + self.writes.len() as u64
    }

    /// Adds a write, whose batches `make` gives.
    pub fn push(&mut self, due: Time, now: Time, make: impl FnOnce(&mut Vec<Batch>)) {
        let mut batches = self.spare.pop().unwrap_or_default();
        make(&mut batches);
        self.writes.push_back(Write {
            due,
            begun: now,
            waiting: batches.len(),
            unsettled: batches.len(),
            batches,
            refusals: Vec::new(),
            is_dropped: false,
        });
    }

    pub fn write(&mut self, number: u64) -> &mut Write {
        &mut self.writes[(number - self.first) as usize]
    }

    /// Oldest first, each with its number.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = (u64, &mut Write)> {
        (self.first..).zip(&mut self.writes)
    }

    /// Whether a write before `number` has a batch for `partition` that is not settled.
    pub fn has_earlier_unsettled(&self, number: u64, partition: i32) -> bool {
        let earlier = self.writes.iter().take((number - self.first) as usize);
        earlier
            .flat_map(|write| &write.batches)
            .any(|batch| batch.partition == partition && batch.state != State::Settled)
    }

    /// Gives up every batch that is not in flight. Its write is then neither acknowledged nor failed.
    pub fn drop_waiting(&mut self) {
        for write in self.writes.iter_mut().filter(|write| write.waiting > 0) {
            for batch in write.batches.iter_mut().filter(|batch| batch.is_waiting()) {
                batch.state = State::Settled;
            }
            write.unsettled -= std::mem::take(&mut write.waiting);
            write.is_dropped = true;
        }
        self.slide();
    }

    /// Forgets the settled writes at the front.
    pub fn slide(&mut self) {
        while let Some(mut write) = self.writes.pop_front_if(|write| write.unsettled == 0) {
            self.first += 1;
            write.batches.clear();
            self.spare.push(write.batches);
        }
    }
}

impl Write {
    /// The batches of request `id`.
    pub fn sent_in(&self, id: i32) -> impl Iterator<Item = &Batch> + Clone {
        (self.batches.iter()).filter(move |batch| batch.state == State::Sent(id))
    }

    /// Has the batches of request `id`, which will get no reply, sent again.
    pub fn take_back(&mut self, id: i32) {
        for batch in &mut self.batches {
            if batch.state == State::Sent(id) {
                batch.state = State::Returned;
                self.waiting += 1;
            }
        }
    }
}
