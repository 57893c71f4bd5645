//! What each request does to one transactional id.

use dhara_storage::batch::{Builder, Codec, Producer, visit_records};
use kafka_protocol::ResponseError::*;

use crate::coordinator::writer::Storable;
use crate::transactions::state::Outcome::{Granted, Waits};
use crate::transactions::{State, Status, one_partition, record};

const SPARE: i64 = 99;

fn at(epoch: i16) -> Producer {
    Producer { id: 1, epoch }
}

fn ongoing(epoch: i16) -> State {
    let mut state = State::new(1, 1_000);
    state.producer.epoch = epoch;
    assert_eq!(
        state.add(at(epoch), &one_partition("t", 0), 5),
        Ok(Granted(true))
    );
    state
}

#[test]
fn a_new_instance_aborts_the_transaction_and_fences_the_old_for_good() {
    let mut state = ongoing(3);
    assert_eq!(state.init(1_000, None, SPARE), Ok(Waits(true)));
    assert_eq!(
        (state.status, state.producer),
        (Status::PrepareAbort, at(4))
    );
    state.complete();
    assert_eq!(
        (state.init(1_000, None, SPARE), state.producer),
        (Ok(Granted(true)), at(5))
    );
    assert_eq!(state.init(1_000, Some(at(3)), SPARE), Err(ProducerFenced));
    assert_eq!(
        state.add(at(3), &one_partition("t", 0), 0),
        Err(ProducerFenced)
    );
    assert_eq!(state.end(at(3), true), Err(ProducerFenced));
    assert_eq!(
        state.end_and_bump(at(3), false, None, 0),
        Err(ProducerFenced)
    );
    assert_eq!(
        state.end(Producer { id: 2, epoch: 5 }, true),
        Err(InvalidProducerIdMapping)
    );
}

#[test]
fn an_owner_gets_its_next_epoch_once_however_often_it_asks() {
    let mut state = State::new(1, 1_000);
    for _ in 0..2 {
        assert_eq!(
            (state.init(1_000, Some(at(0)), SPARE), state.producer),
            (Ok(Granted(true)), at(1))
        );
    }
    state.add(at(1), &one_partition("t", 0), 0).unwrap();
    assert_eq!(
        (state.init(1_000, Some(at(0)), SPARE), state.status),
        (Err(ProducerFenced), Status::Ongoing)
    );
}

#[test]
fn an_owner_recovers_from_a_timeout_and_cannot_commit() {
    let mut state = ongoing(3);
    state.fence(Some(at(3)));
    assert_eq!(
        state.end_and_bump(at(3), true, None, 0),
        Err(ProducerFenced)
    );
    assert_eq!(
        state.end_and_bump(at(3), false, None, 0),
        Ok(Granted(false))
    );
    state.complete();
    assert_eq!(
        (state.init(1_000, Some(at(3)), SPARE), state.producer),
        (Ok(Granted(true)), at(4))
    );
}

#[test]
fn a_repeated_end_gets_its_answer_and_never_ends_the_next_transaction() {
    let (mut state, next) = (ongoing(3), one_partition("t", 1));
    for is_new in [true, false] {
        assert_eq!(
            (state.end_and_bump(at(3), true, None, 0), state.producer),
            (Ok(Granted(is_new)), at(4))
        );
    }
    assert_eq!(
        state.end_and_bump(at(3), false, None, 0),
        Err(InvalidTxnState)
    );
    assert_eq!(state.add(at(4), &next, 0), Ok(Waits(false)));
    state.complete();
    assert_eq!(
        state.end_and_bump(at(4), true, None, 0),
        Err(InvalidTxnState)
    );
    assert_eq!(state.add(at(4), &next, 0), Ok(Granted(true)));
    assert_eq!(
        state.end_and_bump(at(3), true, None, 0),
        Err(ProducerFenced)
    );
    assert_eq!((state.status, &state.partitions), (Status::Ongoing, &next));
}

#[test]
fn under_the_old_protocol_only_added_partitions_pass_and_an_end_is_final() {
    let mut state = ongoing(3);
    assert_eq!(
        state.verify(at(3), &one_partition("t", 0)),
        Ok(Granted(false))
    );
    assert_eq!(
        state.verify(at(3), &one_partition("t", 1)),
        Err(TransactionAbortable)
    );
    assert_eq!(
        state.add(at(3), &one_partition("t", 0), 0),
        Ok(Granted(true))
    );
    assert_eq!(state.end(at(3), false), Ok(Granted(true)));
    assert_eq!(state.end(at(3), false), Err(ConcurrentTransactions));
    state.complete();
    assert_eq!(
        (state.end(at(3), false), state.producer),
        (Ok(Granted(true)), at(3))
    );
    assert_eq!(state.end(at(3), true), Err(InvalidTxnState));
    assert_eq!(
        state.verify(at(3), &one_partition("t", 0)),
        Err(TransactionAbortable)
    );
}

#[test]
fn a_producer_that_runs_out_of_epochs_gets_a_new_id_after_its_markers() {
    let (last, renewed) = (
        at(i16::MAX - 1),
        Producer {
            id: SPARE,
            epoch: 0,
        },
    );
    let mut state = ongoing(last.epoch);
    assert_eq!(
        (
            state.end_and_bump(last, true, Some(SPARE), 0),
            state.producer
        ),
        (Ok(Waits(true)), at(i16::MAX))
    );
    state.complete();
    for (spare_id, is_new) in [(SPARE, true), (SPARE + 1, false)] {
        assert_eq!(
            (
                state.end_and_bump(last, true, Some(spare_id), 0),
                state.producer
            ),
            (Ok(Granted(is_new)), renewed)
        );
    }
    let mut state = State::new(1, 1_000);
    state.producer = last;
    assert_eq!(
        (state.init(1_000, Some(last), SPARE), state.producer),
        (Ok(Granted(true)), renewed)
    );
}

#[test]
fn a_record_is_read_as_it_was_written_and_a_newer_one_is_refused() {
    let mut fenced = ongoing(3);
    fenced.fence(Some(at(3)));
    for state in [None, Some(State::new(1, 7)), Some(ongoing(2)), Some(fenced)] {
        let (mut key, mut value) = (Vec::new(), Vec::new());
        state.encode_key("id", &mut key);
        state.encode_value(&mut value);
        let decode = |value: &[u8]| {
            let batch = Builder::new(Codec::None)
                .push(0, Some(&key), (!value.is_empty()).then_some(value))
                .finish();
            visit_records(&batch, 0, |it| {
                std::ops::ControlFlow::Break(record::decode(&it))
            })
            .unwrap()
            .unwrap()
        };
        assert_eq!(decode(&value), Some(("id".into(), state)));
        assert_eq!(
            decode(&[&[0, 2], &value[value.len().min(2)..]].concat()),
            None
        );
    }
}
