//! What Produce accepts, what it refuses, and what it stores.

use std::ops::ControlFlow;

use dhara_storage::batch::{self, Builder, Codec, HEADER_BYTES};
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::TransactionalId;

use crate::requests::*;

const MAGIC_AT: usize = 16;
const ATTRIBUTES_AT: usize = 22;
const COUNT_AT: usize = 60;
const TRANSACTIONAL: u8 = 0x10;
const CONTROL: u8 = 0x20;

/// A batch of two records with one byte changed, and a checksum that agrees.
fn altered(at: usize, byte: u8, producer_id: i64) -> Vec<u8> {
    let mut batch = records(2);
    batch[at] = byte;
    let first = producer_id.min(0);
    batch::restamp(
        &mut batch,
        producer_id,
        first as i16,
        first as i32,
        now_ms(),
    );
    batch
}

#[test]
fn acks_are_none_one_or_all() {
    let (_folder, _broker, mut client) = start(&[]);
    // Kafka, too, asks for no more replicas in sync than a partition has.
    let topic = Topic::create(&mut client, 1, &[("min.insync.replicas", "2")]);
    let write = topic.produce(&[(0, &records(1))]);
    client.send(&write.clone().with_acks(0), BY_ID).unwrap();
    for (acks, expected) in [
        (1, Ok(1)),
        (2, Err(InvalidRequiredAcks)),
        (-2, Err(InvalidRequiredAcks)),
        (-1, Ok(2)),
    ] {
        let reply = client.call(&write.clone().with_acks(acks)).unwrap();
        assert_eq!(written(&produced(reply)), expected, "acks={acks}");
    }
}

#[test]
fn a_failed_write_without_acks_closes_the_connection() {
    let (_folder, broker, mut client) = start(&[]);
    let topic = Topic::create(&mut client, 1, &[]);
    let numbered = |sequence| {
        Builder::new(Codec::None)
            .producer(7, 0, sequence)
            .push(now_ms(), None, None)
            .finish()
    };
    assert_eq!(topic.write(&mut client, 0, &numbered(0)), Ok(0));
    for (name, write) in [
        (
            "no such topic",
            Topic::missing().produce(&[(0, &records(1))]),
        ),
        (
            "a bad batch",
            topic.produce(&[(0, &altered(COUNT_AT, 3, -1))]),
        ),
        (
            "refused by the partition",
            topic.produce(&[(0, &numbered(5))]),
        ),
    ] {
        let mut client = broker.connect();
        client.send(&write.with_acks(0), BY_ID).unwrap();
        assert!(is_closed(client.call(&topic.metadata())), "{name}");
        broker.await_line("an acks=0 write failed");
    }
    assert_eq!(topic.end(&mut client, 0), 1);
}

#[test]
fn every_codec_is_stored_as_it_was_sent() {
    let (_folder, _broker, mut client) = start(&[]);
    let topic = Topic::create(&mut client, 1, &[]);
    for (offset, codec) in (0..).step_by(3).zip(Codec::ALL) {
        let sent = Builder::new(codec)
            .push(now_ms(), Some(b"key"), None)
            .push(-1, None, Some(b""))
            .push_with_headers(
                5,
                Some(b""),
                Some(b"value"),
                &[(b"name", None), (b"", Some(b"x"))],
            )
            .finish();
        assert_eq!(topic.write(&mut client, 0, &sent), Ok(offset), "{codec:?}");
        let stored = topic.read(&mut client, 0, offset).records.unwrap();
        assert_eq!(stored[MAGIC_AT..], sent[MAGIC_AT..], "{codec:?}");
    }
}

#[test]
fn a_refused_batch_takes_no_offset_and_spares_its_neighbours() {
    let (_folder, _broker, mut client) = start(&[]);
    let topic = Topic::create(&mut client, 2, &[("max.message.bytes", "1000")]);
    let (good, mut damaged) = (records(1), records(1));
    damaged[HEADER_BYTES + 8] ^= 1;
    let cases = [
        ("a wrong checksum", 9, damaged, CorruptMessage),
        ("too large", 9, sized(1_000), MessageTooLarge),
        ("no bytes", 9, Vec::new(), InvalidRecord),
        ("no records", 9, records(0), InvalidRecord),
        (
            "cut short",
            9,
            good[..good.len() - 1].to_vec(),
            InvalidRecord,
        ),
        ("two batches", 9, good.repeat(2), InvalidRecord),
        (
            "more records claimed",
            9,
            altered(COUNT_AT, 3, -1),
            InvalidRecord,
        ),
        (
            "fewer records claimed",
            9,
            altered(COUNT_AT, 1, -1),
            InvalidRecord,
        ),
        ("magic 0", 9, altered(MAGIC_AT, 0, -1), InvalidRecord),
        ("magic 1", 9, altered(MAGIC_AT, 1, -1), InvalidRecord),
        (
            "control records",
            9,
            altered(ATTRIBUTES_AT, CONTROL, -1),
            InvalidRecord,
        ),
        (
            "zstd too early",
            6,
            timed(Codec::Zstd, &[1]),
            UnsupportedCompressionType,
        ),
        (
            "two hours ahead",
            9,
            timed(Codec::None, &[now_ms() + 7_200_000]),
            InvalidTimestamp,
        ),
    ];
    for (offset, (name, version, batch, error)) in (0..).zip(cases) {
        let reply = client
            .call_at(&topic.produce(&[(0, &batch), (1, &good)]), version)
            .unwrap();
        let mut partitions = only(reply.responses).partition_responses;
        partitions.sort_by_key(|partition| partition.index);
        let outcomes: Vec<_> = partitions.iter().map(written).collect();
        assert_eq!(outcomes, [Err(error), Ok(offset)], "{name}");
    }
    assert_eq!(topic.write(&mut client, 0, &good), Ok(0));
}

#[test]
fn a_write_needs_a_partition_that_can_hold_it() {
    let (_folder, _broker, mut client) = start(&[]);
    let configs = [
        ("segment.bytes", "1048576"),
        ("max.message.bytes", "2000000"),
    ];
    let (topic, missing) = (Topic::create(&mut client, 1, &configs), Topic::missing());
    for (topic, index, bytes, version, error) in [
        (&missing, 0, 1, BY_NAME, UnknownTopicOrPartition),
        (&missing, 0, 1, BY_ID, UnknownTopicId),
        (&topic, 1, 1, BY_ID, UnknownTopicOrPartition),
        (&topic, -1, 1, BY_NAME, UnknownTopicOrPartition),
        (&topic, 0, 1 << 20, BY_ID, RecordListTooLarge),
    ] {
        let reply = produced(
            client
                .call_at(&topic.produce(&[(index, &sized(bytes))]), version)
                .unwrap(),
        );
        assert_eq!(
            (written(&reply), reply.index, reply.log_start_offset),
            (Err(error), index, -1)
        );
    }
}

#[test]
fn a_transactional_batch_needs_a_transaction() {
    let (_folder, _broker, mut client) = start(&[]);
    let topic = Topic::create(&mut client, 2, &[]);
    let (transactional, plain) = (altered(ATTRIBUTES_AT, TRANSACTIONAL, 7), records(1));
    let denied = Err(TransactionalIdAuthorizationFailed);
    for (id, version, expected) in [
        (None, 9, [denied, denied]),
        (None, BY_ID, [denied, denied]),
        (Some("unknown"), 9, [Err(InvalidProducerIdMapping), Ok(0)]),
        (Some("unknown"), 11, [Err(InvalidProducerIdMapping), Ok(1)]),
        (
            Some("unknown"),
            BY_ID,
            [Err(InvalidProducerIdMapping), Ok(2)],
        ),
    ] {
        let request = topic.produce(&[(0, &transactional), (1, &plain)]);
        let request = request.with_transactional_id(id.map(|id| TransactionalId(id.into())));
        let mut partitions =
            only(client.call_at(&request, version).unwrap().responses).partition_responses;
        partitions.sort_by_key(|partition| partition.index);
        let outcomes: Vec<_> = partitions.iter().map(written).collect();
        assert_eq!(outcomes, expected, "{id:?} in v{version}");
    }
    assert_eq!(topic.end(&mut client, 0), 0);
}

#[test]
fn a_compacted_topic_names_the_records_without_keys() {
    let (_folder, _broker, mut client) = start(&[]);
    let topic = Topic::create(&mut client, 1, &[("cleanup.policy", "compact")]);
    for codec in [Codec::None, Codec::Lz4] {
        let mut builder = Builder::new(codec);
        for key in [Some(&b"key"[..]), None, Some(b""), None] {
            builder.push(now_ms(), key, None);
        }
        let reply = produced(
            client
                .call(&topic.produce(&[(0, &builder.finish())]))
                .unwrap(),
        );
        let blamed: Vec<_> = reply
            .record_errors
            .iter()
            .map(|error| error.batch_index)
            .collect();
        assert_eq!((written(&reply), blamed), (Err(InvalidRecord), vec![1, 3]));
    }
}

#[test]
fn one_timestamp_is_in_the_reply_the_batch_and_the_index() {
    let (_folder, _broker, mut client) = start(&[]);
    for (kind, codec) in [
        ("CreateTime", Codec::None),
        ("LogAppendTime", Codec::None),
        ("LogAppendTime", Codec::Gzip),
    ] {
        let topic = Topic::create(&mut client, 1, &[("message.timestamp.type", kind)]);
        let (before, is_stamped) = (now_ms(), kind == "LogAppendTime");
        let reply = produced(
            client
                .call(&topic.produce(&[(0, &timed(codec, &[20, 10]))]))
                .unwrap(),
        );
        let stamp = reply.log_append_time_ms;
        let possible = if is_stamped {
            before..=now_ms()
        } else {
            -1..=-1
        };
        assert!(possible.contains(&stamp), "{kind}: {stamp}");
        let expected = if is_stamped { [stamp; 2] } else { [20, 10] };

        let (stored, mut times) = (topic.read(&mut client, 0, 0), Vec::new());
        let header = only(headers(&stored));
        assert_eq!(
            (header.is_log_append_time(), header.max_timestamp()),
            (is_stamped, expected[0])
        );
        let note = |record: batch::Record<'_>| {
            times.push(record.timestamp);
            ControlFlow::<()>::Continue(())
        };
        batch::visit_records(&stored.records.unwrap(), 1 << 20, note).unwrap();
        assert_eq!(times, expected);
        let found = topic.look_up(&mut client, 0, expected[0]);
        assert_eq!((found.offset, found.timestamp), (0, expected[0]));
        assert_eq!(topic.look_up(&mut client, 0, expected[0] + 1).offset, -1);
    }
}

#[test]
fn relaxed_writes_survive_the_death_of_the_process() {
    let (_folder, broker, mut client) = start(&[]);
    let topic = Topic::create(&mut client, 2, &[("durability", "relaxed")]);
    for offset in 0..20 {
        assert_eq!(topic.write(&mut client, 0, &sized(10)), Ok(offset));
        assert_eq!(topic.write(&mut client, 1, &sized(150_000)), Ok(offset));
    }
    let (_broker, mut client) = crash(broker, &["--shards", "1"]);
    for index in 0..2 {
        assert_eq!(
            bases(&topic.read(&mut client, index, 0)),
            Ok((0..20).collect())
        );
    }
}
