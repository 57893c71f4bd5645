//! What one fetch returns: where it starts, how much it holds, and its errors.

use kafka_protocol::ResponseError::*;

use crate::requests::*;

#[test]
fn a_fetch_starts_at_the_batch_that_holds_its_offset() {
    let (_folder, _broker, mut client) = start(&[]);
    let (topic, missing) = (Topic::create(&mut client, 2, &[]), Topic::missing());
    for _ in 0..3 {
        topic.write(&mut client, 0, &records(3)).unwrap();
    }
    for (topic, index, offset, version, expected) in [
        (&topic, 0, 0, 4, Ok(vec![0, 3, 6])),
        (&topic, 0, 3, BY_NAME, Ok(vec![3, 6])),
        (&topic, 0, 5, BY_ID, Ok(vec![3, 6])),
        (&topic, 0, 8, BY_ID, Ok(vec![6])),
        (&topic, 0, 9, BY_ID, Ok(vec![])),
        (&topic, 1, 0, BY_ID, Ok(vec![])),
        (&topic, 0, 10, BY_ID, Err(OffsetOutOfRange)),
        (&topic, 0, -1, 4, Err(OffsetOutOfRange)),
        (&topic, 2, 0, BY_ID, Err(UnknownTopicOrPartition)),
        (&topic, -1, 0, BY_NAME, Err(UnknownTopicOrPartition)),
        (&missing, 0, 0, BY_NAME, Err(UnknownTopicOrPartition)),
        (&missing, 0, 0, BY_ID, Err(UnknownTopicId)),
    ] {
        let reply = client
            .call_at(&topic.fetch(&[(index, offset)]), version)
            .unwrap();
        let named = &reply.responses[0];
        assert_eq!(
            (named.topic == topic.name, named.topic_id == topic.id),
            (version < BY_ID, version >= BY_ID)
        );
        assert_eq!(
            (reply.error_code, rows(&reply)),
            (0, vec![(index, expected)]),
            "offset {offset}"
        );
    }
}

#[test]
fn only_a_reader_of_committed_records_gets_the_aborted_list() {
    let (_folder, _broker, mut client) = start(&[]);
    let topic = Topic::create(&mut client, 1, &[]);
    topic.write(&mut client, 0, &records(3)).unwrap();
    for (isolation, aborted) in [(0, None), (1, Some(Vec::new()))] {
        let found = fetched(
            client
                .call(&topic.fetch(&[(0, 0)]).with_isolation_level(isolation))
                .unwrap(),
        );
        assert_eq!(
            (
                found.log_start_offset,
                found.last_stable_offset,
                found.high_watermark
            ),
            (0, 3, 3)
        );
        assert_eq!(
            (found.aborted_transactions, found.preferred_read_replica.0),
            (aborted, -1)
        );
    }
}

#[test]
fn limits_hold_but_for_the_first_batch() {
    let (_folder, _broker, mut client) = start(&[]);
    for value_bytes in [100, 10_000] {
        let (topic, batch) = (Topic::create(&mut client, 3, &[]), sized(value_bytes));
        for _ in 0..4 {
            client
                .call(&topic.produce(&[(1, &batch), (2, &batch)]))
                .unwrap();
        }
        let (one, all) = (batch.len() as i32, i32::MAX);
        for (max_bytes, partition_max_bytes, counts) in [
            (all, all, [0, 4, 4]),
            (all, 2 * one, [0, 2, 2]),
            (all, 2 * one - 1, [0, 1, 1]),
            (all, 1, [0, 1, 0]),
            (all, 0, [0, 1, 0]),
            (0, all, [0, 1, 0]),
            (1, all, [0, 1, 0]),
            (3 * one, all, [0, 3, 0]),
            (8 * one, all, [0, 4, 4]),
            (5 * one - 1, all, [0, 4, 0]),
            (6 * one, 2 * one, [0, 2, 2]),
        ] {
            let mut request = topic
                .fetch(&[(0, 0), (1, 0), (2, 0)])
                .with_max_bytes(max_bytes);
            for partition in &mut request.topics[0].partitions {
                partition.partition_max_bytes = partition_max_bytes;
            }
            let found = only(client.call(&request).unwrap().responses).partitions;
            let found: Vec<_> = found
                .iter()
                .map(|partition| headers(partition).len())
                .collect();
            assert_eq!(
                found, counts,
                "{max_bytes} and {partition_max_bytes}, for batches of {one}"
            );
        }
    }
}

#[test]
fn the_broker_caps_each_reply() {
    let (_folder, _broker, mut client) = start(&["--set", "fetch.max.bytes=25000"]);
    let topic = Topic::create(&mut client, 1, &[]);
    for bytes in [30_000, 10_000, 10_000, 10_000] {
        topic.write(&mut client, 0, &sized(bytes)).unwrap();
    }
    assert_eq!(bases(&topic.read(&mut client, 0, 0)), Ok(vec![0]));
    assert_eq!(bases(&topic.read(&mut client, 0, 1)), Ok(vec![1, 2]));
}
