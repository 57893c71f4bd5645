use std::time::Duration;

use dhara_net::client::{ProducerIdentity, topic_name};
use dhara_storage::batch::{Header, checksum_holds};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{
    AddPartitionsToTxnResponse, EndTxnResponse, ProduceResponse, TransactionalId,
};

use super::{Holder, Producer, Producers, Protocol, Terms};
use crate::clock::Time;
use crate::driver::Callers;
use crate::exchange::{Answer, Ask};

const CONCURRENT: i16 = 51;
const NOT_ATTEMPTED: i16 = 55;
const NOW: Time = Time(0);

/// Producer 7 at epoch 0, with ten records over three partitions, and a second's patience.
fn one(protocol: Protocol) -> Producers {
    let (timeout, mut random) = (Duration::from_secs(1), fastrand::Rng::with_seed(1));
    let terms = Terms::new(protocol, topic_name("t"), 10, 3, timeout, &mut random);
    let identity = ProducerIdentity { id: 7, epoch: 0 };
    let id = TransactionalId("p".into());
    Producers::new(terms, vec![Producer::new(Holder { id, identity }, 3)])
}

fn added(codes: &[i16]) -> Answer {
    let partitions = (codes.iter())
        .map(|&code| AddPartitionsToTxnPartitionResult::default().with_partition_error_code(code));
    let topic =
        AddPartitionsToTxnTopicResult::default().with_results_by_partition(partitions.collect());
    let reply = AddPartitionsToTxnResponse::default();
    Answer::AddPartitionsToTxn(reply.with_results_by_topic_v3_and_below(vec![topic]))
}

/// The codes of the partitions from 0 on.
fn written(codes: &[i16]) -> Answer {
    let partitions = codes.iter().zip(0..).map(|(&code, index)| {
        let answer = PartitionProduceResponse::default();
        answer.with_index(index).with_error_code(code)
    });
    let topic = TopicProduceResponse::default().with_partition_responses(partitions.collect());
    Answer::Produce(ProduceResponse::default().with_responses(vec![topic]))
}

fn ended(code: i16, id: i64, epoch: i16) -> Answer {
    let reply = EndTxnResponse::default().with_error_code(code);
    Answer::EndTxn(reply.with_producer_id(id.into()).with_producer_epoch(epoch))
}

/// Gives the next request `answer`, and describes that request. A batch is its producer, epoch
/// and sequences.
fn exchange(all: &mut Producers, answer: Answer) -> String {
    let asked = match all.ask(0, NOW) {
        Ask::AddPartitionsToTxn(it) => format!("add {:?}", it.v3_and_below_topics[0].partitions),
        Ask::Produce(request) => {
            let batches = request.topic_data[0].partition_data.iter().map(|data| {
                let batch = data.records.as_ref().unwrap();
                let header = Header::peek(batch).unwrap();
                assert!(header.is_transactional() && checksum_holds(batch));
                let (id, epoch) = (header.producer_id(), header.producer_epoch());
                let (first, last) = (header.base_sequence(), header.last_sequence());
                format!("{id}/{epoch}:{first}-{last}")
            });
            Vec::from_iter(batches).join(" ")
        }
        Ask::EndTxn(it) if it.committed => {
            format!("commit {}/{}", it.producer_id.0, it.producer_epoch)
        }
        other => panic!("it asks {other:?}"),
    };
    all.handle_answer(0, NOW, answer).unwrap();
    asked
}

#[test]
fn the_old_protocol_adds_its_partitions_and_keeps_its_epoch_and_sequences() {
    let mut all = one(Protocol::Old);
    for (answer, asked) in [
        (added(&[0; 3]), "add [0, 1, 2]"),
        (written(&[0; 3]), "7/0:0-3 7/0:0-2 7/0:0-2"),
        (ended(0, -1, -1), "commit 7/0"),
        (added(&[CONCURRENT; 3]), "add [0, 1, 2]"),
        (added(&[0; 3]), "add [0, 1, 2]"),
        (written(&[0; 3]), "7/0:4-7 7/0:3-5 7/0:3-5"),
    ] {
        assert_eq!(exchange(&mut all, answer), asked);
    }
    assert_eq!((all.latency.0.len(), all.retries), (1, 1));
}

#[test]
fn the_new_protocol_starts_afresh_with_each_identity_and_repeats_only_refused_batches() {
    let mut all = one(Protocol::New);
    for (answer, asked) in [
        (written(&[0; 3]), "7/0:0-3 7/0:0-2 7/0:0-2"),
        (ended(0, 7, 1), "commit 7/0"),
        (written(&[CONCURRENT, 0, 0]), "7/1:0-3 7/1:0-2 7/1:0-2"),
        (written(&[0]), "7/1:0-3"),
        (ended(CONCURRENT, -1, -1), "commit 7/1"),
        (ended(0, 8, 0), "commit 7/1"),
        (written(&[0; 3]), "8/0:0-3 8/0:0-2 8/0:0-2"),
    ] {
        assert_eq!(exchange(&mut all, answer), asked);
    }
    assert_eq!((all.latency.0.len(), all.retries), (2, 2));
}

#[test]
fn retries_begin_at_once_then_slow_down_and_end_at_the_timeout() {
    let mut all = one(Protocol::Old);
    let pauses_us = [(); 11].map(|()| {
        exchange(&mut all, added(&[CONCURRENT; 3]));
        all.due(0).unwrap().since(NOW).as_micros()
    });
    assert_eq!(pauses_us[..4], [0, 100, 200, 400]);
    assert_eq!(pauses_us[9..], [20_000, 20_000]);
    let late = all.handle_answer(0, NOW + Duration::from_secs(1), added(&[CONCURRENT; 3]));
    let error = late.unwrap_err().to_string();
    assert!(error.contains("CONCURRENT_TRANSACTIONS"), "{error}");
}

#[test]
fn the_last_transaction_is_finished_and_the_stable_offsets_must_hold_it_exactly() {
    let mut all = one(Protocol::New);
    exchange(&mut all, written(&[0; 3]));
    all.may_begin = false;
    assert!(all.due(0).is_some() && !all.are_idle());
    exchange(&mut all, ended(0, 7, 1));
    assert!(all.due(0).is_none() && all.are_idle());

    all.latency.0.reset();
    let passes = |after: [i64; 3]| all.verify(&[100, 0, 0], &after).is_ok();
    let afters = [[105, 4, 4], [105, 4, 0], [105, 5, 4]];
    assert_eq!(afters.map(passes), [true, false, false]);
}

#[test]
fn a_lasting_refusal_or_an_incomplete_answer_is_a_failure() {
    let fenced = ResponseError::ProducerFenced.code();
    for (answer, expected) in [
        (added(&[NOT_ATTEMPTED, fenced, 0]), "PRODUCER_FENCED"),
        (added(&[0, 0]), "wrong number"),
        (written(&[CONCURRENT, fenced, 0]), "PRODUCER_FENCED"),
        (written(&[0, 0]), "leaves out"),
        (written(&[0; 4]), "not in it"),
        (ended(fenced, -1, -1), "PRODUCER_FENCED"),
        (ended(0, 7, 0), "no new epoch"),
        (ended(0, -1, -1), "no new epoch"),
    ] {
        let mut all = one(Protocol::New);
        all.ask(0, NOW);
        let error = all.handle_answer(0, NOW, answer).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
        assert!(all.latency.0.is_empty());
    }
}
