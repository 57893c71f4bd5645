//! Transactions on one node, request by request.

use dhara_net::client::Connection;
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::{InitProducerIdRequest, ListTransactionsRequest};

use crate::group_requests::{find_coordinator, offsets};
use crate::requests::*;
use crate::transaction_requests::*;

/// Produce under the old protocol, before and with TRANSACTION_ABORTABLE, and under the new one.
const OLDEST: i16 = 10;
const OLD: i16 = 11;
const NEW: i16 = 12;
const MINUTE_MS: i32 = 60_000;

impl Transactor {
    fn write(
        &self,
        client: &mut Connection,
        topic: &Topic,
        sequence: i32,
        version: i16,
    ) -> Outcome<i64> {
        written(&produced(
            client
                .call_at(&self.produce(topic, sequence, b"value"), version)
                .unwrap(),
        ))
    }

    /// Under the new protocol.
    fn finish(&mut self, client: &mut Connection, commits: bool) -> Outcome<()> {
        let reply = client.call_at(&self.end(commits), 5).unwrap();
        (self.id, self.epoch) =
            outcome(reply.error_code, (reply.producer_id, reply.producer_epoch))?;
        Ok(())
    }

    fn state(&self, client: &mut Connection) -> Outcome<String> {
        let described = only(client.call(&self.describe()).unwrap().transaction_states);
        outcome(
            described.error_code,
            described.transaction_state.to_string(),
        )
    }

    fn await_state(&self, client: &mut Connection, state: &str) {
        until(state, || self.state(client).as_deref() == Ok(state));
    }
}

/// What a reader of committed records gets: the last stable offset, the batches' offsets, and where
/// the aborted transactions among them begin.
fn read_committed(
    client: &mut Connection,
    topic: &Topic,
    offset: i64,
) -> (i64, Vec<i64>, Vec<i64>) {
    let found = fetched(
        client
            .call(&topic.fetch(&[(0, offset)]).with_isolation_level(1))
            .unwrap(),
    );
    let aborted = found
        .aborted_transactions
        .iter()
        .flatten()
        .map(|it| it.first_offset)
        .collect();
    (found.last_stable_offset, bases(&found).unwrap(), aborted)
}

#[test]
fn a_transaction_holds_readers_back_until_it_ends_also_through_a_crash() {
    let (_folder, broker, mut client) = start(&[]);
    let topic = Topic::create(&mut client, 1, &[]);
    let [mut first, mut second] =
        ["first", "second"].map(|name| Transactor::start(&mut client, name, MINUTE_MS));
    assert_eq!(topic.write(&mut client, 0, &records(1)), Ok(0));
    assert_eq!(first.write(&mut client, &topic, 0, NEW), Ok(1));
    assert_eq!(second.write(&mut client, &topic, 0, NEW), Ok(2));
    assert_eq!(second.finish(&mut client, false), Ok(()));
    second.await_state(&mut client, "CompleteAbort");

    let (_broker, mut client) = crash(broker, &["--shards", "3"]);
    assert_eq!(read_committed(&mut client, &topic, 0), (1, vec![0], vec![]));
    for (timestamp, offset) in [(LATEST, 1), (now_ms() + 1, -1)] {
        let reply = client
            .call(&topic.list_offsets(0, timestamp).with_isolation_level(1))
            .unwrap();
        assert_eq!(reply.topics[0].partitions[0].offset, offset);
    }
    let producers = only(only(client.call(&describe_producers(&topic)).unwrap().topics).partitions)
        .active_producers;
    let open = producers
        .iter()
        .filter(|it| it.current_txn_start_offset >= 0);
    assert!(
        open.map(|it| (it.producer_id, it.current_txn_start_offset))
            .eq([(first.id, 1)])
    );

    assert_eq!(first.write(&mut client, &topic, 0, NEW), Ok(1), "a retry");
    assert_eq!(first.finish(&mut client, true), Ok(()));
    first.await_state(&mut client, "CompleteCommit");
    assert_eq!(
        read_committed(&mut client, &topic, 0),
        (5, vec![0, 1, 2, 3, 4], vec![2])
    );
    assert_eq!(read_committed(&mut client, &topic, 4), (5, vec![4], vec![]));
}

#[test]
fn under_the_old_protocol_a_write_needs_its_partition_in_the_transaction() {
    let (_folder, _broker, mut client) = start(&[]);
    let (topic, producer) = (
        Topic::create(&mut client, 1, &[]),
        Transactor::start(&mut client, "old", MINUTE_MS),
    );
    for version in 0..=5 {
        let sequence = i32::from(version);
        assert_eq!(
            producer.write(&mut client, &topic, sequence, OLDEST),
            Err(InvalidTxnState)
        );
        assert_eq!(
            producer.write(&mut client, &topic, sequence, OLD),
            Err(TransactionAbortable)
        );
        let mut add = |partitions| {
            added(
                &client
                    .call_at(&producer.add(&topic, partitions, version), version)
                    .unwrap(),
            )
        };
        assert_eq!(
            add(&[0, 9]),
            [OperationNotAttempted.code(), UnknownTopicOrPartition.code()]
        );
        assert_eq!(add(&[0]), [0]);
        assert_eq!(
            producer.write(&mut client, &topic, sequence, OLD),
            Ok(2 * i64::from(version))
        );
        for (commits, code) in [(true, 0), (true, 0), (false, InvalidTxnState.code())] {
            let reply = client.call_at(&producer.end(commits), version.min(4));
            assert_eq!(reply.unwrap().error_code, code);
            producer.await_state(&mut client, "CompleteCommit");
        }
    }
}

#[test]
fn a_zombie_is_fenced_and_a_late_request_touches_nothing() {
    let (_folder, _broker, mut client) = start(&[]);
    let (topic, mut zombie) = (
        Topic::create(&mut client, 1, &[]),
        Transactor::start(&mut client, "id", MINUTE_MS),
    );
    assert_eq!(zombie.write(&mut client, &topic, 0, NEW), Ok(0));
    let mut producer = Transactor::start(&mut client, "id", MINUTE_MS);
    assert_eq!(
        read_committed(&mut client, &topic, 0),
        (2, vec![0, 1], vec![0])
    );
    assert_eq!(
        zombie.write(&mut client, &topic, 1, NEW),
        Err(InvalidProducerEpoch)
    );
    assert_eq!(zombie.finish(&mut client, true), Err(ProducerFenced));
    assert_eq!(
        client.call_at(&zombie.end(true), 1).unwrap().error_code,
        InvalidProducerEpoch.code()
    );

    let (other, mut late) = (Topic::create(&mut client, 1, &[]), producer.clone());
    assert_eq!(producer.write(&mut client, &topic, 0, NEW), Ok(2));
    assert_eq!(producer.finish(&mut client, true), Ok(()));
    assert_eq!(producer.write(&mut client, &topic, 0, NEW), Ok(4));
    assert_eq!(
        late.write(&mut client, &other, 0, NEW),
        Err(InvalidProducerEpoch)
    );
    assert_eq!(late.finish(&mut client, true), Err(ProducerFenced));
    assert_eq!(
        (
            producer.state(&mut client).as_deref(),
            other.end(&mut client, 0)
        ),
        (Ok("Ongoing"), 0)
    );
}

#[test]
fn a_timeout_aborts_and_an_idle_id_expires() {
    let (_folder, _broker, mut client) = start(&["--set", "transactional.id.expiration.ms=3000"]);
    let (topic, producer) = (
        Topic::create(&mut client, 1, &[]),
        Transactor::start(&mut client, "slow", 1_000),
    );
    assert_eq!(producer.write(&mut client, &topic, 0, NEW), Ok(0));
    until("the abort", || {
        read_committed(&mut client, &topic, 0) == (2, vec![0, 1], vec![0])
    });
    until("the expiry", || {
        producer.state(&mut client) == Err(TransactionalIdNotFound)
    });
    assert_eq!(
        producer.clone().finish(&mut client, true),
        Err(InvalidProducerIdMapping)
    );

    for timeout_ms in [0, 900_001] {
        let init =
            InitProducerIdRequest::default().with_transactional_id(Some(producer.name.clone()));
        let reply = client
            .call(&init.with_transaction_timeout_ms(timeout_ms))
            .unwrap();
        assert_eq!(reply.error_code, InvalidTransactionTimeout.code());
    }
}

#[test]
fn offsets_count_only_once_their_transaction_commits() {
    let (_folder, mut broker, mut client) = start(&[]);
    let (topic, group) = (
        Topic::create(&mut client, 2, &[]),
        find_coordinator(&mut client, "group"),
    );
    let (mut producer, mut expected) = (Transactor::start(&mut client, "id", MINUTE_MS), -1);
    for version in 0..=5 {
        let (offset, commits) = (i64::from(version), version != 2);
        let commit = |client: &mut Connection, generation| {
            let request = producer
                .commit_offset(&group, &topic, offset)
                .with_generation_id(generation);
            outcome(
                client.call_at(&request, version).unwrap().topics[0].partitions[0].error_code,
                (),
            )
        };
        if version < 5 {
            assert_eq!(
                commit(&mut client, -1),
                Err(if version < 4 {
                    InvalidTxnState
                } else {
                    TransactionAbortable
                })
            );
            assert_eq!(
                client
                    .call_at(&producer.add_offsets(&group), version)
                    .unwrap()
                    .error_code,
                0
            );
        }
        assert_eq!(commit(&mut client, -1), Ok(()));
        if version >= 3 {
            assert_eq!(commit(&mut client, 7), Err(UnknownMemberId));
            (broker, client) = crash(broker, &[]);
        }
        let fetch = |client: &mut Connection, is_stable| {
            client
                .call_at(&group.fetch(&topic, 7).with_require_stable(is_stable), 7)
                .unwrap()
        };
        assert_eq!(offsets(&fetch(&mut client, false))[0], expected);
        assert_eq!(
            fetch(&mut client, true).topics[0].partitions[0].error_code,
            UnstableOffsetCommit.code()
        );
        match version {
            5 => producer.finish(&mut client, commits).unwrap(),
            _ => assert_eq!(
                client
                    .call_at(&producer.end(commits), version)
                    .unwrap()
                    .error_code,
                0
            ),
        }
        producer.await_state(
            &mut client,
            if commits {
                "CompleteCommit"
            } else {
                "CompleteAbort"
            },
        );
        expected = if commits { offset } else { expected };
        assert_eq!(offsets(&fetch(&mut client, true))[0], expected);
    }
}

#[test]
fn many_aborted_transactions_are_listed_from_the_log_also_when_it_is_spliced() {
    const COUNT: i64 = 150;
    let (_folder, broker, mut client) = start(&[]);
    let topic = Topic::create(&mut client, 1, &[("segment.bytes", "1048576")]);
    let mut producer = Transactor::start(&mut client, "id", MINUTE_MS);
    for number in 0..COUNT {
        let reply = client
            .call_at(&producer.produce(&topic, 0, &[7; 20_000]), NEW)
            .unwrap();
        assert_eq!(written(&produced(reply)), Ok(2 * number));
        producer.finish(&mut client, number % 10 == 0).unwrap();
    }
    producer.await_state(&mut client, "CompleteAbort");

    let (broker, mut client) = crash(broker, &[]);
    for offset in (0..2 * COUNT).step_by(7) {
        let (_, bases, aborted) = read_committed(&mut client, &topic, offset);
        let overlaps =
            |first: &i64| first % 20 != 0 && first + 1 >= offset && Some(first) <= bases.last();
        assert_eq!(
            aborted,
            Vec::from_iter((0..2 * COUNT).step_by(2).filter(overlaps)),
            "from {offset}"
        );
    }
    assert!(broker.counters(2)["spliced_bytes"] > 0);
}

#[test]
fn an_operator_lists_transactions_and_aborts_one() {
    let (_folder, _broker, mut client) = start(&[]);
    let topic = Topic::create(&mut client, 1, &[]);
    let [idle, busy] = ["idle", "busy"].map(|name| Transactor::start(&mut client, name, MINUTE_MS));
    assert_eq!(busy.write(&mut client, &topic, 0, NEW), Ok(0));
    let all = ListTransactionsRequest::default;
    for (request, expected) in [
        (all(), Ok(&["busy", "idle"][..])),
        (
            all().with_state_filters(vec!["Ongoing".into()]),
            Ok(&["busy"]),
        ),
        (all().with_state_filters(vec!["Other".into()]), Ok(&[])),
        (all().with_producer_id_filters(vec![idle.id]), Ok(&["idle"])),
        (all().with_duration_filter(i64::MAX), Ok(&[])),
        (
            all().with_transactional_id_pattern(Some("i.*".into())),
            Ok(&["idle"]),
        ),
        (
            all().with_transactional_id_pattern(Some("(".into())),
            Err(InvalidRegularExpression),
        ),
    ] {
        let reply = client.call(&request).unwrap();
        let mut names = Vec::from_iter(
            reply
                .transaction_states
                .iter()
                .map(|it| it.transactional_id.as_str()),
        );
        names.sort_unstable();
        assert_eq!(
            outcome(reply.error_code, &names[..]),
            expected,
            "{request:?}"
        );
    }
    for (epoch, expected, stable) in [(-1, Err(InvalidProducerEpoch), 0), (0, Ok(()), 2)] {
        let reply = client
            .call(
                &Transactor {
                    epoch,
                    ..busy.clone()
                }
                .abort_by_force(&topic, 0),
            )
            .unwrap();
        assert_eq!(
            outcome(reply.markers[0].topics[0].partitions[0].error_code, ()),
            expected
        );
        assert_eq!(read_committed(&mut client, &topic, 0).0, stable);
    }
}

#[test]
fn a_deleted_topic_does_not_keep_a_transaction_from_ending() {
    let (_folder, _broker, mut client) = start(&[]);
    let (topic, mut producer) = (
        Topic::create(&mut client, 1, &[]),
        Transactor::start(&mut client, "id", MINUTE_MS),
    );
    assert_eq!(producer.write(&mut client, &topic, 0, NEW), Ok(0));
    client.delete_topic(&topic.name).unwrap();
    assert_eq!(producer.finish(&mut client, true), Ok(()));
    producer.await_state(&mut client, "CompleteCommit");
}
