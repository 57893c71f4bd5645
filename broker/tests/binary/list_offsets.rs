//! Searches by time, and the timestamps that stand for a place in the log.

use dhara_storage::batch::Codec;
use kafka_protocol::ResponseError::*;

use crate::requests::*;

#[test]
fn a_search_finds_the_first_record_at_or_after_a_time() {
    let (_folder, _broker, mut client) = start(&[]);
    let topic = Topic::create(&mut client, 5, &[("retention.ms", "-1")]);
    for (index, codec) in (0..).zip(Codec::ALL) {
        for times in [
            [100, 300, 200],
            [150, 150, 150],
            [400, 600, 600],
            [500, 600, 50],
        ] {
            topic
                .write(&mut client, index, &timed(codec, &times))
                .unwrap();
        }
        for (sought, expected) in [
            (0, (0, 100)),
            (100, (0, 100)),
            (101, (1, 300)),
            (200, (1, 300)),
            (301, (6, 400)),
            (500, (7, 600)),
            (601, (-1, -1)),
            (i64::MAX, (-1, -1)),
            (-3, (7, 600)),
        ] {
            let found = topic.look_up(&mut client, index, sought);
            assert_eq!(
                outcome(found.error_code, (found.offset, found.timestamp)),
                Ok(expected),
                "{sought} in {codec:?}"
            );
        }
    }
}

#[test]
fn special_timestamps_work_from_the_version_that_brought_them() {
    const NONE: (i64, i64, i32) = (-1, -1, -1);
    let (_folder, _broker, mut client) = start(&[]);
    let topic = Topic::create(&mut client, 3, &[("retention.ms", "-1")]);
    let (filled, empty, timeless) = (0, 1, 2);
    topic
        .write(&mut client, filled, &timed(Codec::None, &[5, 9, 7]))
        .unwrap();
    topic
        .write(&mut client, timeless, &timed(Codec::None, &[-1]))
        .unwrap();
    for (index, timestamp, version, expected) in [
        (filled, -1, 1, Ok((3, -1, -1))),
        (filled, -1, 4, Ok((3, -1, 0))),
        (filled, -2, 4, Ok((0, -1, 0))),
        (filled, -3, 6, Err(UnsupportedVersion)),
        (filled, -3, 7, Ok((1, 9, 0))),
        (filled, -4, 7, Err(UnsupportedVersion)),
        (filled, -4, 8, Ok((0, -1, 0))),
        (filled, -5, 8, Err(UnsupportedVersion)),
        (filled, -5, 9, Ok(NONE)),
        (filled, -6, 10, Err(UnsupportedVersion)),
        (filled, -99, 10, Err(UnsupportedVersion)),
        (empty, -1, 10, Ok((0, -1, 0))),
        (empty, -2, 10, Ok((0, -1, 0))),
        (empty, -3, 10, Ok(NONE)),
        (empty, 0, 10, Ok(NONE)),
        (timeless, -3, 10, Ok((0, -1, 0))),
        (timeless, 0, 10, Ok(NONE)),
        (3, -1, 10, Err(UnknownTopicOrPartition)),
    ] {
        let reply = client
            .call_at(&topic.list_offsets(index, timestamp), version)
            .unwrap();
        let found = only(only(reply.topics).partitions);
        let fields = (found.offset, found.timestamp, found.leader_epoch);
        assert_eq!(
            (outcome(found.error_code, fields), fields),
            (expected, expected.unwrap_or(NONE)),
            "{timestamp} in partition {index}, v{version}"
        );
    }
}

#[test]
fn a_partition_may_be_named_only_once() {
    let (_folder, _broker, mut client) = start(&[]);
    let topic = Topic::create(&mut client, 1, &[]);
    let mut request = topic.list_offsets(0, LATEST);
    request.topics[0].partitions.extend_from_within(..);
    let found = only(client.call(&request).unwrap().topics).partitions;
    let found: Vec<_> = found
        .iter()
        .map(|partition| (partition.error_code, partition.offset))
        .collect();
    assert_eq!(found, [(InvalidRequest.code(), -1); 2]);
}
