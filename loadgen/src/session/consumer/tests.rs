use dhara_net::client::ProducerIdentity;
use dhara_storage::batch::{Builder, Codec};
use kafka_protocol::messages::fetch_response::{
    AbortedTransaction, FetchableTopicResponse, PartitionData,
};
use kafka_protocol::messages::{FetchResponse, ResponseHeader};
use kafka_protocol::protocol::Encodable;

use super::*;
use crate::routes::tests::{answer, topic};
use crate::session::{BatchTemplate, Outbox};
use crate::workload::Extent;

const VERSION: i16 = 18;
const MS: u64 = 1_000_000;

/// The session epoch of a fetch, and its offsets.
type Fetch = (i32, Vec<(i32, i64)>);

/// A consumer of partitions 0 and 1, from offsets 10 and 20.
struct Rig {
    consumer: Consumer,
    shared: Shared,
    lines: Lines,
}

impl Rig {
    fn new(goal: Goal, producers: usize) -> Self {
        let topic = topic(2);
        let mut lines = Lines::default();
        lines.open(Peer::Leader(0));
        let readership = Arc::new(Readership::new(&[10, 20], &[10, 20], None, true));
        Self {
            consumer: Consumer::new(&topic, VERSION, false, readership, goal),
            shared: Shared {
                routes: Routes::new(&topic, &[]),
                ledger: Ledger::alone(Extent::default(), producers),
                timeout: Duration::from_secs(10),
            },
            lines,
        }
    }

    /// The fetches that are sent. Connections are made at once.
    fn fetches(&mut self, now: u64) -> Result<Vec<(Broker, FetchRequest)>> {
        let mut sent = Vec::new();
        for _ in 0..2 {
            (self.consumer).advance(Time(now), &mut self.shared, &mut self.lines)?;
            let requests = self.lines.take_requests(VERSION).into_iter();
            sent.extend(requests.map(|(broker, _, request)| (broker, request)));
        }
        Ok(sent)
    }

    fn advance(&mut self, now: u64) -> Option<Fetch> {
        let (_, request) = self.fetches(now).unwrap().pop()?;
        let partitions = request.topics.iter().flat_map(|topic| &topic.partitions);
        let offsets = partitions.map(|p| (p.partition, p.fetch_offset)).collect();
        Some((request.session_epoch, offsets))
    }

    /// Answers as broker 0.
    fn answer(&mut self, now: u64, session_id: i32, data: PartitionData) -> Result<()> {
        let topic = FetchableTopicResponse::default().with_partitions(vec![data]);
        let body = FetchResponse::default().with_session_id(session_id);
        let mut payload = Vec::new();
        let header =
            ResponseHeader::default().with_correlation_id(self.consumer.lanes[0].correlation_id);
        header.encode(&mut payload, 1).unwrap();
        body.with_responses(vec![topic])
            .encode(&mut payload, VERSION)
            .unwrap();
        self.consumer
            .handle_reply(Time(now), Peer::Leader(0), payload.into(), &mut self.shared)
    }
}

/// Two records for partition 0 that were due at time 100, and then part of a batch.
fn two_records_at(offset: i64) -> PartitionData {
    let mut out = Outbox::default();
    let template = BatchTemplate::new(2, 50, &mut fastrand::Rng::with_seed(1));
    template.stamp(ProducerIdentity { id: 1, epoch: 0 }, 0, Time(100), &mut out);
    let mut records = out.pieces().collect::<Vec<_>>().concat();
    records[..8].copy_from_slice(&offset.to_be_bytes());
    records.extend_from_within(..70);
    PartitionData::default().with_records(Some(records.into()))
}

#[test]
fn a_session_hears_only_of_partitions_that_moved() {
    for (session_id, second) in [(7, (1, vec![(0, 12)])), (0, (0, vec![(0, 12), (1, 20)]))] {
        let mut rig = Rig::new(Goal::Follow(vec![0, 1]), 1);
        assert_eq!(rig.advance(0), Some((0, vec![(0, 10), (1, 20)])));
        assert_eq!(rig.advance(1), None);
        rig.answer(2, session_id, two_records_at(10)).unwrap();
        assert_eq!(rig.advance(3), Some(second));
    }
}

#[test]
fn a_follower_waits_for_every_acknowledged_record_and_times_it() {
    let mut rig = Rig::new(Goal::Follow(vec![0, 1]), 1);
    rig.shared.ledger.record_promised(2);
    rig.shared.ledger.record_producer_finished(0);
    rig.advance(120).unwrap();
    rig.answer(130, 7, PartitionData::default()).unwrap();
    rig.advance(130).unwrap();

    rig.answer(175, 7, two_records_at(10)).unwrap();
    assert!(rig.advance(175).is_none() && rig.consumer.is_finished());
    assert_eq!(rig.shared.ledger.tally.end_to_end.0.max(), 75);
}

#[test]
fn an_aborted_transaction_is_passed_over_as_far_as_its_marker() {
    let batch = |offset: i64, is_marker: bool| {
        let mut builder = Builder::new(Codec::None);
        let builder = builder.producer(7, 0, 0).transactional();
        let mut batch = builder.push(0, None, Some(&[0; 8])).finish();
        batch[..8].copy_from_slice(&offset.to_be_bytes());
        batch[22] |= u8::from(is_marker) << 5;
        batch
    };
    let kinds = [false, true, false, false, true, false];
    let records = Vec::from_iter((10..).zip(kinds).flat_map(|(at, kind)| batch(at, kind)));
    let aborted = AbortedTransaction::default()
        .with_producer_id(7.into())
        .with_first_offset(12);
    let data = PartitionData::default()
        .with_records(Some(records.into()))
        .with_aborted_transactions(Some(vec![aborted]));
    let mut rig = Rig::new(Goal::Follow(vec![0]), 1);
    rig.advance(0);
    rig.answer(1, 0, data).unwrap();
    assert_eq!(rig.consumer.readership.accounted(), 2);
    assert_eq!(rig.advance(2), Some((0, vec![(0, 16)])));
}

#[test]
fn a_reader_stops_at_its_goal() {
    let mut rig = Rig::new(Goal::Reach(vec![(0, 14), (1, 20)]), 0);
    for offset in [10, 12] {
        rig.advance(0).unwrap();
        rig.answer(1, 7, two_records_at(offset)).unwrap();
    }
    assert_eq!(rig.advance(2), None);
    assert_eq!(rig.shared.ledger.tally.fetched.volume.records, 4);
}

#[test]
fn a_refusal_for_good_fails_the_run() {
    let mut rig = Rig::new(Goal::Follow(vec![0, 1]), 1);
    rig.advance(0);
    rig.answer(1, 7, PartitionData::default().with_error_code(1))
        .unwrap();
    assert_eq!(rig.shared.ledger.tally.errors, BTreeMap::from([(1, 1)]));
    assert_eq!(rig.advance(2), None);
}

#[test]
fn a_retriable_error_is_followed_by_a_whole_fetch() {
    let mut rig = Rig::new(Goal::Follow(vec![0, 1]), 1);
    let whole = rig.advance(0);
    rig.answer(0, 7, PartitionData::default().with_error_code(6))
        .unwrap();
    assert!(rig.shared.routes.next_question(Time(0)).is_some());
    assert_eq!(rig.advance(19 * MS), None);
    assert_eq!(rig.advance(20 * MS), whole);
    assert!(!rig.shared.ledger.board.has_failed());
}

#[test]
fn a_frozen_leaders_partitions_are_fetched_from_its_successors() {
    let mut rig = Rig::new(Goal::Follow(vec![0, 1]), 1);
    rig.advance(0);
    rig.answer(0, 7, two_records_at(10)).unwrap();
    rig.advance(0);
    for (ms, is_doubted) in [(749, false), (750, true)] {
        rig.advance(ms * MS);
        let question = rig.shared.routes.next_question(Time(ms * MS));
        assert_eq!(question.is_some(), is_doubted);
    }
    rig.shared.routes.learn(Time(800 * MS), &answer(&[2, 1], 3));
    let fetches = rig.fetches(800 * MS).unwrap();
    let asked = fetches.iter().flat_map(|(broker, request)| {
        let partitions = request.topics[0].partitions.iter();
        partitions.map(|p| (*broker, p.partition, p.fetch_offset, p.current_leader_epoch))
    });
    assert_eq!(asked.collect::<Vec<_>>(), [(1, 1, 20, 3), (2, 0, 12, 3)]);
}

#[test]
fn a_refetching_consumer_stops_at_a_damaged_batch_until_its_time_is_up() {
    let mut rig = Rig::new(Goal::Reach(vec![(0, 16)]), 0);
    rig.consumer.refetches = true;
    let [sound, mut damaged] = [10, 12].map(|offset| {
        let records = two_records_at(offset).records.unwrap();
        batch::batches(&records).next().unwrap().1.to_vec()
    });
    damaged[100] ^= 1;
    let records = [sound, damaged].concat().into();
    rig.advance(0);
    let data = PartitionData::default().with_records(Some(records));
    rig.answer(0, 0, data).unwrap();
    assert_eq!(rig.advance(19 * MS), None);
    assert_eq!(rig.advance(20 * MS), Some((0, vec![(0, 12)])));
    let error = rig.fetches(10_020 * MS).unwrap_err().to_string();
    assert!(error.contains("damaged batch of partition 0"), "{error}");
}

#[test]
fn empty_replies_are_no_progress() {
    let mut rig = Rig::new(Goal::Reach(vec![(0, 14)]), 0);
    rig.advance(0);
    rig.answer(9000 * MS, 7, PartitionData::default()).unwrap();
    let error = rig.fetches(10_001 * MS).unwrap_err().to_string();
    assert!(error.contains("no record was fetched"), "{error}");
}

#[test]
fn records_that_were_not_asked_for_are_an_error() {
    for (data, expected) in [
        (two_records_at(8), "offset 8 again"),
        (two_records_at(10).with_partition_index(5), "unasked"),
    ] {
        let mut rig = Rig::new(Goal::Follow(vec![0, 1]), 1);
        rig.advance(0);
        assert!(
            rig.answer(1, 0, data)
                .unwrap_err()
                .to_string()
                .contains(expected)
        );
    }
}
