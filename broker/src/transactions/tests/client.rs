//! One instance of a transactional producer, which does one thing at a time as a careful client would.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use dhara_storage::batch::{Builder, Codec, Producer};
use fastrand::Rng;
use kafka_protocol::ResponseError::{self, *};

use super::ledger::{Fate, Ledger, SHARED_KEY, Transaction};

pub const PARTITIONS: i32 = 2;

#[derive(Clone, Debug)]
pub enum Act {
    Init(Option<Producer>),
    /// With the least that the group's offset may be.
    FetchOffset(Option<usize>),
    /// Every partition, and the group's.
    Add,
    Produce(i32, Bytes),
    CommitOffset(usize),
    End(bool),
}

pub enum Told {
    Done,
    Producer(Producer),
    Offset(Option<usize>),
}

pub struct Client {
    /// Which transactional id and group it has.
    pub owner: usize,
    /// It speaks the new protocol.
    pub bumps: bool,
    pub producer: Producer,
    /// The first is under way.
    pub acts: VecDeque<Act>,
    /// Counts the acts that are over, so that a late answer is known.
    pub turn: u64,
    pub send_ms: u64,
    pub is_fenced: bool,
    pub commits: u64,
    pub aborts: u64,
    number: usize,
    sequences: BTreeMap<i32, i32>,
}

impl Client {
    pub fn new(owner: usize, bumps: bool) -> Self {
        Self {
            owner,
            bumps,
            producer: Producer { id: -1, epoch: -1 },
            acts: [Act::Init(None)].into(),
            turn: 0,
            send_ms: 0,
            is_fenced: false,
            commits: 0,
            aborts: 0,
            number: 0,
            sequences: BTreeMap::new(),
        }
    }

    pub fn begin(&mut self, ledger: &mut Ledger, random: &mut Rng) {
        self.number = ledger.transactions.len();
        let batches = Vec::from_iter((0..random.usize(1..4)).map(|_| random.i32(0..PARTITIONS)));
        self.acts.extend((!self.bumps).then_some(Act::Add));
        for (index, &partition) in batches.iter().enumerate() {
            let (sequence, value) = (
                self.sequences.entry(partition).or_default(),
                self.number.to_be_bytes(),
            );
            let batch = Builder::new(Codec::None)
                .producer(self.producer.id, self.producer.epoch, *sequence)
                .transactional()
                .push(
                    0,
                    Some(format!("{}-{index}", self.number).as_bytes()),
                    Some(&value),
                )
                .push(0, Some(SHARED_KEY), Some(&value))
                .finish();
            *sequence += 2;
            self.acts.push_back(Act::Produce(partition, batch.into()));
        }
        self.acts
            .extend([Act::CommitOffset(self.number), Act::End(random.u8(..3) > 0)]);
        ledger.transactions.push(Transaction {
            owner: self.owner,
            batches,
            ..Default::default()
        });
    }

    /// The act to send now.
    pub fn next_act(&mut self, ledger: &mut Ledger) -> Act {
        if let (Act::End(true), Some(it)) =
            (&self.acts[0], ledger.transactions.get_mut(self.number))
            && it.fate == Fate::Unasked
        {
            it.fate = Fate::InDoubt;
        }
        self.acts[0].clone()
    }

    /// Aborts, although a write may still be on its way. The old protocol then needs a new epoch.
    pub fn give_up(&mut self) {
        if let Some(Act::Produce(..) | Act::CommitOffset(_)) = self.acts.front() {
            self.acts = [Act::End(false)].into();
            self.acts
                .extend((!self.bumps).then_some(Act::Init(Some(self.producer))));
            (self.turn, self.send_ms) = (self.turn + 1, 0);
        }
    }

    pub fn handle(
        &mut self,
        answer: Result<Told, ResponseError>,
        ledger: &mut Ledger,
        now_ms: u64,
    ) {
        let told = match answer {
            Ok(told) => told,
            Err(ProducerFenced | InvalidProducerIdMapping) => return self.is_fenced = true,
            Err(InvalidProducerEpoch | TransactionAbortable | OutOfOrderSequenceNumber) => {
                return self.give_up();
            }
            Err(error) => {
                assert!(
                    error.is_retriable() || error == ConcurrentTransactions,
                    "{error} for {:?}",
                    self.acts[0]
                );
                return self.send_ms = self.send_ms.min(now_ms + 50);
            }
        };
        (self.turn, self.send_ms) = (self.turn + 1, 0);
        match (self.acts.pop_front().expect("under way"), &told) {
            (Act::Init(_), _) => self
                .acts
                .push_front(Act::FetchOffset(ledger.last_committed(self.owner))),
            (Act::FetchOffset(_), &Told::Offset(Some(number))) => ledger.note_seen(number),
            (Act::End(true), _) => {
                ledger.note_seen(self.number);
                self.commits += 1;
            }
            (Act::End(false), _) => self.aborts += 1,
            _ => {}
        }
        if let Told::Producer(next) = told
            && std::mem::replace(&mut self.producer, next) != next
        {
            self.sequences.clear();
        }
    }
}
