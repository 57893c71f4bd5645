//! Records that go: by DeleteRecords, by age and by size.

use dhara_net::client::Connection;
use dhara_storage::batch::{Builder, Codec};
use kafka_protocol::ResponseError::*;

use crate::group_requests::find_coordinator;
use crate::requests::*;
use crate::traffic::{BRISK, deletion};

const FLAGS: &[&str] = &["--set", BRISK[0]];

fn delete(client: &mut Connection, place: (&str, i32), before: i64) -> Outcome<i64> {
    let answer = only(only(client.call(&deletion(place, before)).unwrap().topics).partitions);
    assert!(answer.error_code == 0 || answer.low_watermark == -1);
    outcome(answer.error_code, answer.low_watermark)
}

fn start_of(client: &mut Connection, topic: &Topic) -> i64 {
    topic.look_up(client, 0, EARLIEST).offset
}

#[test]
fn deleted_records_stay_deleted_and_searches_begin_after_them() {
    let (_folder, broker, mut client) = start(&[]);
    let topic = Topic::create(&mut client, 1, &[("retention.ms", "-1")]);
    let place = (topic.name.as_str(), 0);
    for timestamps in [[10, 90, 20], [30, 40, 50], [60, 95, 70]] {
        topic
            .write(&mut client, 0, &timed(Codec::Lz4, &timestamps))
            .unwrap();
    }
    assert_eq!(delete(&mut client, place, 4), Ok(4));
    let (broker, mut client) = crash(broker, &["--shards", "3"]);

    assert_eq!(start_of(&mut client, &topic), 4);
    assert_eq!(bases(&topic.read(&mut client, 0, 3)), Err(OffsetOutOfRange));
    let read = topic.read(&mut client, 0, 4);
    assert_eq!((bases(&read), read.log_start_offset), (Ok(vec![3, 6]), 4));
    for (time, offset) in [(0, 4), (45, 5), (80, 7), (96, -1)] {
        assert_eq!(topic.look_up(&mut client, 0, time).offset, offset, "{time}");
    }
    for (before, answer) in [
        (2, Ok(4)),
        (10, Err(OffsetOutOfRange)),
        (-2, Err(OffsetOutOfRange)),
        (-1, Ok(9)),
    ] {
        assert_eq!(delete(&mut client, place, before), answer, "{before}");
    }
    until("the segment goes", || {
        broker.segment_sizes(place.0).is_empty()
    });

    let (_broker, mut client) = crash(broker, &[]);
    assert_eq!(
        (start_of(&mut client, &topic), topic.end(&mut client, 0)),
        (9, 9)
    );
    assert_eq!(topic.write(&mut client, 0, &records(1)), Ok(9));
}

#[test]
fn only_records_that_retention_could_delete_may_be_deleted() {
    let (_folder, _broker, mut client) = start(&[]);
    find_coordinator(&mut client, "group");
    for (name, policy) in [("compacted", "compact"), ("both", "compact,delete")] {
        Topic::create_as(&mut client, name, 1, &[("cleanup.policy", policy)]);
    }
    for (place, answer) in [
        (("compacted", 0), Err(PolicyViolation)),
        (("both", 0), Ok(0)),
        (("both", 1), Err(UnknownTopicOrPartition)),
        (("missing", 0), Err(UnknownTopicOrPartition)),
        (("__consumer_offsets", 0), Err(InvalidTopicException)),
    ] {
        assert_eq!(delete(&mut client, place, 0), answer, "{place:?}");
    }
}

#[test]
fn a_quiet_topic_expires_and_still_knows_its_producer() {
    for timestamp in [now_ms(), -1] {
        let (_folder, broker, mut client) = start(FLAGS);
        let topic = Topic::create(&mut client, 1, &[("retention.ms", "200")]);
        let kept = Topic::create(&mut client, 1, &[("segment.ms", "1")]);
        let batch = |sequence| {
            Builder::new(Codec::None)
                .producer(1, 0, sequence)
                .push(timestamp, None, None)
                .finish()
        };
        for topic in [&kept, &topic] {
            assert_eq!(topic.write(&mut client, 0, &batch(0)), Ok(0));
        }
        until("it expires", || {
            start_of(&mut client, &topic) == 1 && broker.segment_sizes(&topic.name).is_empty()
        });

        let (_broker, mut client) = crash(broker, FLAGS);
        assert_eq!(
            (start_of(&mut client, &topic), start_of(&mut client, &kept)),
            (1, 0)
        );
        for (sequence, answer) in [(0, Ok(0)), (5, Err(OutOfOrderSequenceNumber)), (1, Ok(1))] {
            assert_eq!(topic.write(&mut client, 0, &batch(sequence)), answer);
        }
    }
}

#[test]
fn a_reader_that_races_retention_gets_its_records_or_is_out_of_range() {
    const BATCHES: i64 = 120;
    let (_folder, broker, mut client) = start(FLAGS);
    // Three batches fill a segment, and seven hold what is to be kept.
    let topic = Topic::create(
        &mut client,
        1,
        &[("segment.bytes", "1048576"), ("retention.bytes", "2000000")],
    );
    let mut reader = broker.connect();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            (0..BATCHES).for_each(|offset| {
                assert_eq!(topic.write(&mut client, 0, &sized(300_000)), Ok(offset))
            })
        });
        until("all but three segments have gone", || {
            let start = start_of(&mut reader, &topic);
            match bases(&topic.read(&mut reader, 0, start)) {
                Ok(bases) => assert!(bases.iter().copied().eq(start..start + bases.len() as i64)),
                Err(error) => {
                    assert!(error == OffsetOutOfRange && start_of(&mut reader, &topic) > start)
                }
            }
            start == BATCHES - 9
        });
    });
    until("their files have gone", || {
        broker.segment_sizes(&topic.name).len() == 3
    });
    assert!(broker.counters(2)["expired_bytes"] > 111 * 300_000);
}
