//! Producers and consumers. They take any node's word for who leads, so they often have it wrong.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use dhara_storage::batch::{Batch, Builder, Codec, HEADER_BYTES, Header};
use dhara_storage::disk::SimDisk;
use dhara_storage::{Error, LogKey, Span, Step};
use kafka_protocol::ResponseError;

use super::World;
use super::faults::SCRATCH_TOPIC;
use super::upkeep::Cleanup;
use crate::partitions::{Acks, Append, AppendResult, Found, Position, Reach};

const MAX_IN_FLIGHT: usize = 5;
const REQUEST_TIMEOUT_MS: u64 = 1_000;
const BACKOFF_MS: u64 = 50;

/// The idempotent producer of one partition.
#[derive(Default)]
struct Producer {
    /// Batches that are not acknowledged, in order.
    window: VecDeque<Bytes>,
    next_sequence: i32,
    /// How many of `window` are on the present connection, which has a number and a node.
    sent: usize,
    connection: (u64, usize),
    /// When it gives that connection up, or if nothing is sent, when it may make the next.
    due_ms: u64,
}

struct Request {
    key: LogKey,
    batch: Bytes,
    acks: Acks,
    /// The idempotent producer's connection, if it is that producer's.
    connection: Option<u64>,
    /// The epoch in which the node that took it believed that it led.
    leader_epoch: Option<i32>,
}

#[derive(Default)]
pub(super) struct Clients {
    producers: BTreeMap<LogKey, Producer>,
    /// Requests that wait for a paused node, with that node.
    waiting: Vec<(usize, u64)>,
    requests: BTreeMap<u64, Request>,
    last_ticket: u64,
    /// No new batches are made.
    pub is_quiet: bool,
}

impl Clients {
    pub fn unacknowledged(&self) -> usize {
        self.producers.values().map(|it| it.window.len()).sum()
    }

    /// The sequence after the last that a partition's producer has used.
    pub fn next_sequence(&self, key: LogKey) -> i32 {
        self.producers.get(&key).map_or(0, |it| it.next_sequence)
    }
}

impl World {
    pub(super) fn step_clients(&mut self) {
        let Some(topic) = self.ledger.topic().map(|topic| topic.id) else {
            return;
        };
        for partition in 0..self.scenario.partitions {
            let key = LogKey { topic, partition };
            self.step_producer(key);
            match self.random.u8(..64) {
                0 if !self.clients.is_quiet => self.produce_once(key, Acks::Leader),
                1 if !self.clients.is_quiet => self.produce_once(key, Acks::All),
                2 | 3 => self.consume(key),
                4 | 5 => self.list_offset(key),
                6..10 => self.check_replicas(key),
                10..14 if self.scenario.has_deletions => self.delete_records(key),
                _ => {}
            }
        }
        if self.random.u8(..32) == 0
            && !self.clients.is_quiet
            && let Some(scratch) = self.ledger.image.topic_by_name(SCRATCH_TOPIC)
        {
            let (topic, partition) = (scratch.id, 0);
            self.produce_once(LogKey { topic, partition }, Acks::Leader);
        }
        let mut waiting = std::mem::take(&mut self.clients.waiting);
        waiting.retain(|&(node, ticket)| !self.hand_over(node, ticket));
        self.clients.waiting = waiting;
    }

    /// The leader, by the metadata of any node.
    pub(super) fn believed_leader(&mut self, key: LogKey) -> Option<usize> {
        let host = &self.hosts[self.random.usize(..self.hosts.len())];
        let (image, _) = host.process.as_ref()?.image.as_ref()?;
        image
            .topic_by_id(key.topic)?
            .partition(key.partition)?
            .leader
            .try_into()
            .ok()
    }

    fn new_batch(&mut self, producer: Option<i32>) -> Bytes {
        let mut builder = Builder::new(Codec::None);
        if let Some(sequence) = producer.filter(|_| self.scenario.cleanup != Cleanup::Retention) {
            builder.producer(1, 0, sequence);
        }
        let most = if self.random.u8(..16) == 0 {
            12_000
        } else {
            300
        };
        for _ in 0..self.random.usize(1..3) {
            let mut value = vec![0; self.random.usize(8..most)];
            self.random.fill(&mut value[..8]);
            // Only batches whose outcome will be known share keys, and each key is soon left alone.
            let (key, is_tombstone) = match producer {
                Some(sequence) => (
                    sequence as u64 / 3 + self.random.u64(..12),
                    self.random.u8(..3) == 0,
                ),
                None => (self.random.u64(1 << 32..), false),
            };
            let value = Some(&value[..]).filter(|_| !is_tombstone);
            builder.push(self.now_ms as i64, Some(&key.to_be_bytes()), value);
        }
        builder.finish().into()
    }

    pub(super) fn add_to_window(&mut self, key: LogKey) {
        let batch = self.new_batch(Some(self.clients.next_sequence(key)));
        let producer = self.clients.producers.entry(key).or_default();
        producer.next_sequence += header(&batch).record_count();
        producer.window.push_back(batch);
    }

    fn step_producer(&mut self, key: LogKey) {
        let now_ms = self.now_ms;
        let in_flight = self.clients.producers.entry(key).or_default().window.len();
        if in_flight < MAX_IN_FLIGHT && !self.clients.is_quiet && self.random.u8(..12) == 0 {
            self.add_to_window(key);
        }
        let producer = &self.clients.producers[&key];
        if producer.window.is_empty() || (producer.sent == 0 && now_ms < producer.due_ms) {
            return;
        }
        if producer.sent == 0 || now_ms >= producer.due_ms {
            let Some(node) = self.believed_leader(key) else {
                return;
            };
            let producer = self.clients.producers.get_mut(&key).expect("made above");
            producer.connection = (producer.connection.0 + 1, node);
            (producer.sent, producer.due_ms) = (0, now_ms + REQUEST_TIMEOUT_MS);
        }
        let producer = self.clients.producers.get_mut(&key).expect("made above");
        let unsent: Vec<_> = producer
            .window
            .iter()
            .skip(producer.sent)
            .cloned()
            .collect();
        producer.sent = producer.window.len();
        let (connection, node) = producer.connection;
        for batch in unsent {
            let request = Request {
                key,
                batch,
                acks: Acks::All,
                connection: Some(connection),
                leader_epoch: None,
            };
            self.request(node, request);
        }
    }

    fn produce_once(&mut self, key: LogKey, acks: Acks) {
        if let Some(node) = self.believed_leader(key) {
            let request = Request {
                key,
                batch: self.new_batch(None),
                acks,
                connection: None,
                leader_epoch: None,
            };
            self.request(node, request);
        }
    }

    fn request(&mut self, node: usize, request: Request) {
        let clients = &mut self.clients;
        clients.last_ticket += 1;
        clients.requests.insert(clients.last_ticket, request);
        clients.waiting.push((node, clients.last_ticket));
    }

    /// Gives a request to its node, and says whether it has stopped waiting.
    fn hand_over(&mut self, node: usize, ticket: u64) -> bool {
        if self.hosts[node].process.is_none() {
            self.handle_produced(ticket, Err(ResponseError::NetworkException));
            return true;
        }
        let Some(process) = self.hosts[node].running(self.now_ms) else {
            return false;
        };
        let request = self.clients.requests.get_mut(&ticket).expect("waiting");
        let now = process.now(self.now_ms);
        let partitions = process.owner(request.key).partitions();
        request.leader_epoch = partitions.describe(request.key).and_then(|it| it.leads_in);
        let append = Append {
            key: request.key,
            batch: Batch {
                header: *header(&request.batch),
                body: request.batch.slice(HEADER_BYTES..),
            },
            claim: None,
        };
        partitions.produce(vec![append], request.acks, 0, ticket, now);
        true
    }

    pub(super) fn handle_produced(&mut self, ticket: u64, result: AppendResult) {
        let request = self
            .clients
            .requests
            .remove(&ticket)
            .expect("answered once");
        let Request { key, ref batch, .. } = request;
        if let (Ok(appended), Acks::All) = (result, request.acks) {
            self.report.acknowledged_batches += 1;
            self.ledger
                .note(key, appended.base_offset, batch, "acknowledged");
            self.check_replicas(key);
        }
        let is_current =
            |producer: &&mut Producer| request.connection == Some(producer.connection.0);
        let Some(producer) = self.clients.producers.get_mut(&key).filter(is_current) else {
            return;
        };
        let is_first = producer.window.front() == Some(batch);
        // One that has been replaced lacks the batches before. Clients avoid it by its epoch.
        let is_from_leader = request.leader_epoch == self.ledger.leader_epoch(key);
        match result {
            Ok(appended) if is_first => {
                self.deletions.entry(key).or_default().allowed = appended.base_offset;
                producer.window.pop_front();
                producer.sent -= 1;
                producer.due_ms = self.now_ms
                    + if producer.sent == 0 {
                        0
                    } else {
                        REQUEST_TIMEOUT_MS
                    };
            }
            Ok(_) => {}
            Err(ResponseError::OutOfOrderSequenceNumber) if is_first && is_from_leader => {
                panic!(
                    "{key:?} refuses the sequence that is due: {:?}",
                    header(batch)
                )
            }
            Err(_) => {
                producer.connection.0 += 1;
                (producer.sent, producer.due_ms) = (0, self.now_ms + BACKOFF_MS);
            }
        }
    }

    /// Reads near the end of any replica, and notes what it shows.
    fn consume(&mut self, key: LogKey) {
        let node = self.random.usize(..self.hosts.len());
        let offset = (self.ledger.end(key) - self.random.i64(0..6)).max(0);
        self.read(node, key, offset);
    }

    /// Where a consumer finds an offset on a node.
    pub(super) fn locate(
        &mut self,
        node: usize,
        key: LogKey,
        offset: i64,
        bytes: usize,
    ) -> Option<Span> {
        let process = self.hosts[node].running(self.now_ms)?;
        let reader = Position {
            offset,
            leader_epoch: -1,
        };
        let reach = Reach {
            may_follow: true,
            is_stable: false,
        };
        let partitions = process.owner(key).partitions();
        match partitions.locate(key.into(), reader, Some(bytes), reach) {
            Ok((_, Found::Records(step))) => self.finish_unless_rotten(node, step),
            _ => None,
        }
    }

    fn finish_unless_rotten<T>(&self, node: usize, step: Step<T>) -> Option<T> {
        match try_finish(&self.hosts[node].disk, step) {
            Err(Error::Unsound { .. }) if self.scenario.has_rot => None,
            outcome => Some(outcome.expect("a read succeeds")),
        }
    }

    /// The batches that a consumer gets from a node, which the ledger has then taken in.
    fn read(&mut self, node: usize, key: LogKey, offset: i64) -> Option<Bytes> {
        let span = self.locate(node, key, offset, 50_000)?;
        let process = self.hosts[node].running(self.now_ms)?;
        let step = process.owner(key).partitions().copy(key, &span).ok()?;
        let bytes = self.finish_unless_rotten(node, step)?;
        for (header, batch) in dhara_storage::batch::batches(&bytes) {
            self.ledger.note(key, header.base_offset(), batch, "read");
        }
        Some(bytes)
    }

    /// Where a node's replica starts, and its committed batches from the one that holds that.
    pub(super) fn read_whole(&mut self, node: usize, key: LogKey) -> Option<(i64, Vec<u8>)> {
        let process = self.hosts[node].running(self.now_ms)?;
        let replica = process.owner(key).quietly().describe(key)?;
        let (mut offset, mut log) = (replica.offsets.start, Vec::new());
        while offset < replica.high_watermark {
            let bytes = self.read(node, key, offset)?;
            for (header, batch) in dhara_storage::batch::batches(&bytes) {
                if header.next_offset() > offset {
                    offset = header.next_offset();
                    log.extend_from_slice(batch);
                }
            }
        }
        Some((replica.offsets.start, log))
    }

    fn list_offset(&mut self, key: LogKey) {
        let leader = self.believed_leader(key);
        let process = leader.and_then(|node| self.hosts[node].running(self.now_ms));
        if let Some(Ok(end)) = process.map(|it| it.owner(key).quietly().end(key.into(), false)) {
            self.ledger.note_end(key, end);
        }
    }
}

fn header(batch: &[u8]) -> &Header {
    Header::peek(batch).expect("a batch")
}

fn try_finish<T>(disk: &SimDisk, step: Step<T>) -> Result<T, Error> {
    match step {
        Step::Ready(value) => Ok(value),
        Step::Later(io) => disk.run(io),
    }
}

pub(super) fn finish<T>(disk: &SimDisk, step: Step<T>) -> T {
    try_finish(disk, step).expect("a read succeeds")
}
