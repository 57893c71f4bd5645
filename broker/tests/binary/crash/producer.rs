//! An idempotent producer that outlives its broker, and sends again whatever went unanswered.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::LazyLock;

use bytes::Bytes;
use dhara_net::client::{Connection, Error, ProducerIdentity};
use dhara_storage::batch::{Builder, Codec};
use fastrand::Rng;
use kafka_protocol::messages::ProduceRequest;

use super::history::Stamp;
use super::{Histories, TOPICS};
use crate::traffic::{Place, VERSION, now_ms, offset_in, produce_request};

/// As many as a broker remembers of each producer.
const IN_FLIGHT: usize = 5;
/// Most large batches go to the first few partitions of a topic, so that their segments roll.
const BUSY_PARTITIONS: i32 = 2;

/// Values are cut from this, so that bytes in the wrong place never look right.
static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut noise = vec![0; 1 << 20];
    Rng::with_seed(0).fill(&mut noise);
    noise
});

pub struct Producer {
    identity: ProducerIdentity,
    rng: Rng,
    sequences: HashMap<Place, i32>,
    unanswered: VecDeque<Vec<(Place, Bytes)>>,
}

impl Producer {
    pub fn new(identity: ProducerIdentity, rng: Rng) -> Self {
        Self {
            identity,
            rng,
            sequences: HashMap::new(),
            unanswered: VecDeque::new(),
        }
    }

    /// Repeats the unanswered requests, and adds a new one whenever `wants_more` says so. Returns
    /// when all are answered, or the connection fails.
    pub fn run(
        &mut self,
        connection: &mut Connection,
        histories: &Histories,
        mut wants_more: impl FnMut() -> bool,
    ) -> Result<(), Error> {
        let mut in_flight = VecDeque::new();
        loop {
            while self.unanswered.len() < IN_FLIGHT && wants_more() {
                let batches = self.draw_request();
                for (place, batch) in &batches {
                    histories.of(*place).sent.insert(Stamp::of(batch));
                }
                self.unanswered.push_back(batches);
            }
            for batches in self.unanswered.range(in_flight.len()..) {
                in_flight.push_back(connection.send(&produce_request(batches), VERSION)?);
            }
            let Some(correlation_id) = in_flight.pop_front() else {
                return Ok(());
            };
            let reply = connection.receive::<ProduceRequest>(VERSION, correlation_id)?;
            for (place, batch) in self.unanswered.pop_front().unwrap() {
                let entry = (offset_in(&reply, place), Stamp::of(&batch));
                histories.of(place).acknowledged.push(entry);
            }
        }
    }

    /// One batch that is large enough to bypass the journal, or small ones for many partitions.
    fn draw_request(&mut self) -> Vec<(Place, Bytes)> {
        let (places, bytes) = match self.rng.u8(..10) {
            0 => (1, 130_000..600_000),
            1 => (2, 20_000..200_000),
            2..6 => (self.rng.usize(1..12), 0..12_000),
            _ => (self.rng.usize(1..12), 0..300),
        };
        let draw_place = |_| {
            let (topic, partitions, _) = self.rng.choice(TOPICS).unwrap();
            let is_busy = self.rng.u8(..4) < if bytes.start > 0 { 3 } else { 1 };
            (
                topic,
                self.rng
                    .i32(0..if is_busy { BUSY_PARTITIONS } else { partitions }),
            )
        };
        let places: BTreeSet<Place> = (0..places).map(draw_place).collect();
        let draw_batch = |place| {
            let (records, bytes) = (self.rng.i32(1..5), self.rng.usize(bytes.clone()));
            let (sequence, value_bytes) = (
                self.sequences.entry(place).or_default(),
                bytes / records as usize,
            );
            let mut batch = Builder::new(Codec::None);
            batch.producer(self.identity.id, self.identity.epoch, *sequence);
            *sequence += records;
            for _ in 0..records {
                let start = self.rng.usize(..NOISE.len() - value_bytes);
                batch.push(now_ms(), None, Some(&NOISE[start..][..value_bytes]));
            }
            (place, batch.finish().into())
        };
        places.into_iter().map(draw_batch).collect()
    }
}
