use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use dhara_net::client::ProducerIdentity;
use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::records::RecordBatchDecoder;

use super::*;
use crate::routes::tests::{answer, topic};
use crate::session::BatchTemplate;
use crate::verify::Author;
use crate::workload::{Extent, Name, Workload};

const VERSION: i16 = 13;
const MS: u64 = 1_000_000;

const NOT_LEADER: i16 = 6;
const TOO_LARGE: i16 = 10;
const NOT_ENOUGH_REPLICAS: i16 = 19;
const OUT_OF_ORDER: i16 = 45;
const DUPLICATE: i16 = 46;

/// A request's broker, and the partition and first sequence number of each batch.
type Sent = (Broker, Vec<(i32, i32)>);

/// Producer 1, which goes round the first `partitions` with copies of one batch.
pub fn copying_source(workload: &Workload, partitions: i32) -> Source {
    let identity = ProducerIdentity { id: 1, epoch: 0 };
    let author = Author {
        run: 0,
        producer: 0,
    };
    let random = &mut fastrand::Rng::with_seed(1);
    let template = Some(Arc::new(BatchTemplate::of(workload, random)));
    Source::new(
        workload,
        identity,
        author,
        template,
        (&Vec::from_iter(0..partitions), 0),
    )
}

/// A producer of batches of two 10-byte records, with a timeout of ten seconds.
struct Rig {
    producer: Producer,
    shared: Shared,
    lines: Lines,
    unanswered: VecDeque<(i32, Sent)>,
}

impl Rig {
    /// Three batches a request, over 7 partitions.
    fn new(rate: Option<u32>, duration_ms: Option<u64>, bytes: Option<u64>) -> Self {
        let extent = Extent {
            warm_up: Duration::ZERO,
            duration: duration_ms.map(Duration::from_millis),
            bytes,
        };
        Self::shaped(7, 3, rate, extent)
    }

    /// It makes `writes` writes, each to both of 2 partitions.
    fn of_writes(writes: u64) -> Self {
        let extent = Extent {
            bytes: Some(40 * writes),
            ..Extent::default()
        };
        Self::shaped(2, 2, None, extent)
    }

    fn shaped(partitions: i32, batches: u32, rate: Option<u32>, extent: Extent) -> Self {
        let topic = topic(partitions);
        let workload = Workload {
            batches_per_request: batches,
            records_per_batch: 2,
            record_bytes: 10,
            ..Workload::named(Name::Bulk)
        };
        let template = RequestTemplate::new(&topic, VERSION, Acks::All, None);
        let schedule = rate.map(|rate| Schedule::new(rate, 0, 1));
        let mut lines = Lines::default();
        lines.open(Peer::Leader(0));
        Self {
            producer: Producer::new(
                template,
                copying_source(&workload, partitions),
                schedule,
                None,
            ),
            shared: Shared {
                routes: Routes::new(&topic, &[]),
                ledger: Ledger::alone(extent, 1),
                timeout: Duration::from_secs(10),
            },
            lines,
            unanswered: VecDeque::new(),
        }
    }

    /// What is sent at `ms`. Connections are made at once.
    fn advance(&mut self, ms: u64) -> Vec<Sent> {
        let mut sent = Vec::new();
        for _ in 0..2 {
            (self.producer)
                .advance(Time(ms * MS), &mut self.shared, &mut self.lines)
                .unwrap();
            for (broker, id, request) in self.lines.take_requests::<ProduceRequest>(VERSION) {
                let batches = request.topic_data[0].partition_data.iter().map(|data| {
                    let batch = RecordBatchDecoder::decode(&mut data.records.clone().unwrap());
                    (data.index, batch.unwrap().records[0].sequence)
                });
                let request = (broker, batches.collect::<Vec<_>>());
                self.unanswered.push_back((id, request.clone()));
                sent.push(request);
            }
        }
        sent
    }

    /// Answers the oldest request.
    fn answer(&mut self, ms: u64, codes: &[i16]) -> Result<()> {
        let (id, (broker, batches)) = self.unanswered.pop_front().unwrap_or_default();
        let partitions = batches.iter().map(|batch| batch.0);
        let answers: Vec<_> = partitions.zip(codes.iter().copied()).collect();
        let payload = produce_reply::tests::encode(id, &answers, VERSION);
        (self.producer).handle_reply(
            Time(ms * MS),
            Peer::Leader(broker),
            payload.into(),
            &mut self.shared,
        )
    }

    fn acknowledge_all(&mut self, ms: u64) {
        while !self.unanswered.is_empty() {
            self.answer(ms, &[0; 3]).unwrap();
        }
    }

    fn wants_metadata(&mut self, ms: u64) -> bool {
        self.shared.routes.next_question(Time(ms * MS)).is_some()
    }

    fn learn(&mut self, ms: u64, leaders: &[i32], epoch: i32) {
        (self.shared.routes).learn(Time(ms * MS), &answer(leaders, epoch));
    }

    /// Writes acknowledged, writes failed, and batches sent again.
    fn counts(&self) -> (u64, u64, u64) {
        let tally = &self.shared.ledger.tally;
        let retried = tally.retries.batches;
        (tally.produced.requests, tally.failed_requests, retried)
    }
}

#[test]
fn keeps_five_requests_in_flight() {
    let mut rig = Rig::new(None, None, None);
    assert_eq!(rig.advance(0).len(), 5);
    assert_eq!(rig.advance(1).len(), 0);
    rig.answer(2, &[0; 3]).unwrap();
    rig.answer(2, &[0; 3]).unwrap();
    assert_eq!(rig.advance(2).len(), 2);
    assert!(!rig.wants_metadata(2));
}

#[test]
fn every_partition_gets_an_equal_share_in_unbroken_sequence() {
    let mut rig = Rig::new(None, None, None);
    let mut sequences = BTreeMap::<i32, i32>::new();
    for _ in 0..7 {
        for (_, batches) in rig.advance(0) {
            let partitions: BTreeSet<_> = batches.iter().map(|batch| batch.0).collect();
            assert_eq!(partitions.len(), 3);
            for (partition, sequence) in batches {
                let next = sequences.entry(partition).or_default();
                assert_eq!(sequence, *next);
                *next += 2;
            }
        }
        rig.acknowledge_all(0);
    }
    assert_eq!(sequences.into_values().collect::<Vec<_>>(), [30; 7]);
}

#[test]
fn without_acknowledgements_a_write_counts_once_the_socket_has_it() {
    let mut rig = Rig::new(None, None, None);
    rig.producer.template.acks = Acks::None;
    assert_eq!(rig.advance(0).len(), 5);
    assert_eq!(rig.producer.next_due(&rig.shared.ledger), None);
    (rig.producer).handle_sent(Time(MS), Peer::Leader(0), &mut rig.shared);
    assert_eq!(rig.counts(), (5, 0, 0));
    assert_eq!(rig.producer.next_due(&rig.shared.ledger), Some(Time(0)));
}

#[test]
fn a_stall_counts_against_the_requests_that_it_held_up() {
    let mut rig = Rig::new(Some(1000), Some(6), None);
    assert_eq!(rig.advance(0).len(), 1);
    assert_eq!(rig.producer.next_due(&rig.shared.ledger), Some(Time(MS)));
    assert_eq!(rig.advance(4).len(), 4);
    assert_eq!(rig.producer.next_due(&rig.shared.ledger), None);
    rig.acknowledge_all(105);
    // This one is sent and answered at once, but was due at 5 ms.
    assert_eq!(rig.advance(105).len(), 1);
    rig.acknowledge_all(105);
    let latency = &rig.shared.ledger.tally.produced.latency.0;
    assert!(latency.equivalent(latency.min(), 100 * MS));
    assert!(rig.advance(105).is_empty() && !rig.shared.ledger.board.is_producing());
}

#[test]
fn a_paced_rate_is_taken_over_the_whole_duration() {
    let mut rig = Rig::new(Some(1), Some(2000), None);
    for ms in [0, 1000] {
        rig.advance(ms);
        rig.acknowledge_all(ms + 1);
    }
    rig.advance(1001);
    let produced = &rig.shared.ledger.tally.produced;
    assert_eq!(
        (produced.requests, produced.elapsed().as_millis()),
        (2, 2000)
    );
}

#[test]
fn requests_that_never_found_room_are_counted() {
    let mut rig = Rig::new(Some(1000), Some(100), None);
    assert_eq!(rig.advance(50).len(), 5);
    rig.acknowledge_all(2000);
    assert!(rig.advance(2000).is_empty());
    assert_eq!(rig.shared.ledger.tally.unsent_requests, 95);
}

#[test]
fn stops_at_the_byte_total_once_all_is_answered() {
    let mut rig = Rig::new(None, None, Some(121));
    assert_eq!(rig.advance(0).len(), 3);
    assert!(!rig.producer.is_finished());
    rig.acknowledge_all(1);
    assert!(rig.advance(1).is_empty() && rig.producer.is_finished());
    assert_eq!(rig.shared.ledger.tally.produced.volume.bytes, 180);
}

#[test]
fn a_refusal_for_good_is_counted_and_stops_the_sending() {
    for code in [TOO_LARGE, OUT_OF_ORDER] {
        let mut rig = Rig::new(None, None, None);
        rig.advance(0);
        rig.answer(1, &[code, 0, code]).unwrap();
        assert!(rig.advance(100).is_empty());
        assert_eq!(rig.counts(), (0, 1, 0));
        assert_eq!(rig.shared.ledger.tally.errors, BTreeMap::from([(code, 2)]));
    }
}

#[test]
fn a_retry_waits_for_the_replies_behind_it_and_keeps_the_order() {
    let mut rig = Rig::of_writes(2);
    rig.advance(0);
    rig.answer(1, &[0, NOT_ENOUGH_REPLICAS]).unwrap();
    assert!(rig.wants_metadata(1));
    assert_eq!(rig.advance(100), []);
    rig.answer(100, &[0, OUT_OF_ORDER]).unwrap();
    assert_eq!(rig.advance(101), [], "it backs off");
    assert_eq!(rig.advance(120), [(0, vec![(1, 0)]), (0, vec![(1, 2)])]);
    rig.acknowledge_all(121);
    assert_eq!(rig.counts(), (2, 0, 2));
    assert!(rig.shared.ledger.tally.errors.is_empty());
}

#[test]
fn no_sixth_batch_overtakes_one_that_must_be_sent_again() {
    let mut rig = Rig::of_writes(6);
    rig.advance(0);
    rig.answer(1, &[NOT_LEADER, 0]).unwrap();
    rig.acknowledge_all(1);
    assert_eq!(rig.advance(50), [(0, vec![(0, 0)])]);
    rig.answer(51, &[DUPLICATE]).unwrap();
    assert_eq!(rig.advance(51), [(0, vec![(0, 10), (1, 10)])]);
    assert_eq!(rig.counts(), (5, 0, 1));
}

#[test]
fn a_broken_connections_requests_are_sent_again_as_they_were() {
    let mut rig = Rig::of_writes(3);
    let first = rig.advance(0);
    rig.answer(1, &[0, 0]).unwrap();
    rig.lines.close(Peer::Leader(0));
    rig.producer
        .handle_broken(Time(MS), Peer::Leader(0), "gone".to_owned());
    assert_eq!(rig.advance(2), []);
    assert_eq!(rig.advance(21), first[1..]);
}

#[test]
fn a_frozen_leaders_batches_go_to_its_successors() {
    let mut rig = Rig::of_writes(2);
    rig.advance(0);
    rig.advance(249);
    assert!(!rig.wants_metadata(249));
    rig.advance(250);
    assert!(rig.wants_metadata(250));

    rig.unanswered.clear();
    rig.learn(1000, &[1, -1], 1);
    assert_eq!(rig.advance(1000), [(1, vec![(0, 0)]), (1, vec![(0, 2)])]);
    rig.acknowledge_all(1001);
    rig.learn(1500, &[1, 2], 2);
    assert_eq!(rig.advance(1500), [(2, vec![(1, 0)]), (2, vec![(1, 2)])]);
    rig.answer(1501, &[0]).unwrap();
    rig.answer(1502, &[0]).unwrap();

    assert_eq!(rig.counts(), (2, 0, 4));
    let tally = &rig.shared.ledger.tally;
    assert_eq!(tally.longest_wait, Some((Time(0), Time(1502 * MS))));
    assert_eq!(tally.resumed_at, Some(Time(1501 * MS)));
}

#[test]
fn a_silent_connection_is_replaced_and_then_its_writes_expire() {
    let mut rig = Rig::new(None, None, None);
    let first = rig.advance(0);
    assert_eq!(rig.advance(5000), []);
    assert_eq!(rig.advance(5001), first);
    assert_eq!(rig.advance(10_001), []);
    assert_eq!(rig.counts(), (0, 5, 15));
    assert_eq!(
        rig.shared.ledger.tally.longest_wait,
        Some((Time(0), Time(10_001 * MS)))
    );
    assert!(rig.producer.is_finished());
    let cause = rig.shared.ledger.tally.expiry.unwrap();
    assert!(cause.contains("node:0 made no progress"), "{cause}");
}

#[test]
fn a_write_with_no_leader_expires_and_says_so() {
    let mut rig = Rig::of_writes(1);
    rig.learn(0, &[0, -1], 1);
    assert_eq!(rig.advance(0), [(0, vec![(0, 0)])]);
    rig.acknowledge_all(1);
    rig.advance(10_001);
    let cause = rig.shared.ledger.tally.expiry.unwrap();
    assert!(cause.contains("partition 1 has no leader"), "{cause}");
}

#[test]
fn a_reply_that_does_not_match_its_request_is_an_error() {
    let mut rig = Rig::new(None, None, None);
    let error = |rig: &mut Rig, codes: &[i16]| rig.answer(0, codes).unwrap_err().to_string();
    assert!(error(&mut rig, &[0; 3]).contains("no request"));
    rig.advance(0);
    assert!(error(&mut rig, &[0; 2]).contains("answered for 2"));
    rig.unanswered[0].1.1[0].0 = 99;
    assert!(error(&mut rig, &[NOT_LEADER, 0, 0]).contains("partition 99, unasked"));
    rig.unanswered.pop_front();
    assert!(error(&mut rig, &[0; 3]).contains("reply to 3"));
}
