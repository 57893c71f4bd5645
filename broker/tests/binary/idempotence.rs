//! Idempotent producers: retries, gaps, epochs and expiry.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use dhara_storage::batch::{Builder, Codec};
use kafka_protocol::ResponseError::*;

use crate::requests::*;

/// A batch of two records.
fn numbered(producer: i64, epoch: i16, sequence: i32) -> Vec<u8> {
    let mut builder = Builder::new(Codec::None);
    builder.producer(producer, epoch, sequence);
    builder
        .push(now_ms(), None, None)
        .push(now_ms(), None, None)
        .finish()
}

#[test]
fn sequences_and_epochs_are_judged_as_kafka_judges_them() {
    let (_folder, _broker, mut client) = start(&[]);
    let topic = Topic::create(&mut client, 1, &[]);
    for (name, producer, epoch, sequence, expected) in [
        ("the first", 1, 0, 0, Ok(0)),
        ("its retry", 1, 0, 0, Ok(0)),
        ("a gap", 1, 0, 3, Err(OutOfOrderSequenceNumber)),
        ("an overlap", 1, 0, 1, Err(OutOfOrderSequenceNumber)),
        ("the next", 1, 0, 2, Ok(2)),
        (
            "a new epoch that goes on counting",
            1,
            1,
            4,
            Err(OutOfOrderSequenceNumber),
        ),
        ("a new epoch", 1, 1, 0, Ok(4)),
        ("the old epoch", 1, 0, 4, Err(InvalidProducerEpoch)),
        (
            "a retry from the old epoch",
            1,
            0,
            2,
            Err(InvalidProducerEpoch),
        ),
        ("a late start in a log with records", 2, 0, 40, Ok(6)),
        ("before that start", 2, 0, 38, Err(OutOfOrderSequenceNumber)),
        ("across the wrap", 3, 0, i32::MAX, Ok(8)),
        ("after the wrap", 3, 0, 1, Ok(10)),
        ("a retry across the wrap", 3, 0, i32::MAX, Ok(8)),
        ("no sequence", 4, 0, -1, Err(InvalidRecord)),
    ] {
        assert_eq!(
            topic.write(&mut client, 0, &numbered(producer, epoch, sequence)),
            expected,
            "{name}"
        );
    }
    assert_eq!(topic.end(&mut client, 0), 12);
    let empty = Topic::create(&mut client, 1, &[]);
    assert_eq!(
        empty.write(&mut client, 0, &numbered(1, 0, 2)),
        Ok(0),
        "a late start in an empty log"
    );
}

#[test]
fn the_last_five_batches_are_remembered_across_crashes_and_shard_counts() {
    let (_folder, mut broker, mut client) = start(&[]);
    let topic = Topic::create(
        &mut client,
        3,
        &[("message.timestamp.type", "LogAppendTime")],
    );
    let producer = client.init_producer_id().unwrap().id;
    let (mut ids, mut replies) = (BTreeSet::from([producer]), Vec::new());
    let write = |number: usize| {
        let batch = numbered(producer, 0, 2 * number as i32);
        topic.produce(&[(0, &batch), (1, &batch), (2, &batch)])
    };
    for (count, shards) in [(6, "3"), (2, "1"), (0, "2")] {
        for _ in 0..count {
            let reply = client.call(&write(replies.len())).unwrap();
            for partition in &reply.responses[0].partition_responses {
                assert_eq!(written(partition), Ok(2 * replies.len() as i64));
            }
            replies.push(reply);
        }
        (broker, client) = crash(broker, &["--shards", shards]);
        for (number, original) in replies.iter().enumerate().rev().take(5) {
            assert_eq!(&client.call(&write(number)).unwrap(), original);
        }
        for number in [replies.len() - 6, replies.len() + 1] {
            let refused = topic.write(&mut client, 1, &numbered(producer, 0, 2 * number as i32));
            assert_eq!(refused, Err(OutOfOrderSequenceNumber));
        }
        assert!(
            ids.insert(client.init_producer_id().unwrap().id),
            "an id was given twice"
        );
    }
    assert_eq!(
        [0, 1, 2].map(|index| topic.end(&mut client, index)),
        [16; 3]
    );
}

#[test]
fn a_producer_is_forgotten_once_it_has_expired_and_a_check_has_come() {
    for (expiration_ms, interval_ms, is_forgotten) in [
        (300, 10, true),
        (3_600_000, 10, false),
        (1, 3_600_000, false),
    ] {
        let expiration = format!("producer.id.expiration.ms={expiration_ms}");
        let interval = format!("producer.id.expiration.check.interval.ms={interval_ms}");
        let (_folder, _broker, mut client) = start(&["--set", &expiration, "--set", &interval]);
        let (topic, began) = (Topic::create(&mut client, 1, &[]), Instant::now());
        assert_eq!(topic.write(&mut client, 0, &numbered(1, 0, 0)), Ok(0));
        // Only a producer that is unknown may leave a gap.
        let mut skip = || topic.write(&mut client, 0, &numbered(1, 0, 10));
        if is_forgotten {
            until("the producer is forgotten", || skip() == Ok(2));
            assert!(began.elapsed() >= Duration::from_millis(expiration_ms - 2));
        } else {
            until("the shorter setting has long passed", || {
                assert_eq!(skip(), Err(OutOfOrderSequenceNumber));
                began.elapsed() > Duration::from_millis(300)
            });
        }
    }
}
