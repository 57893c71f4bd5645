//! Ordinary writes and reads, for tests whose subject is not the protocol.

use std::ops::ControlFlow;
use std::time::SystemTime;

use bytes::Bytes;
use dhara_net::client::{Connection, Error, topic_name};
use dhara_storage::batch::{self, Builder, Codec};
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::{
    DeleteRecordsRequest, FetchRequest, ProduceRequest, ProduceResponse,
};

use crate::broker::PATIENCE;

/// The last version of both Produce and Fetch that names topics.
pub const VERSION: i16 = 12;
/// A batch's bytes from here on are the producer's. The broker sets its offset and leader epoch.
pub const PRODUCERS_PART: usize = 16;

/// A topic and a partition.
pub type Place = (&'static str, i32);

pub fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

/// A batch of one record of this size, from a producer that is not idempotent.
pub fn filler(value_bytes: usize) -> Bytes {
    let value = vec![fastrand::u8(..); value_bytes];
    let mut builder = Builder::new(Codec::None);
    builder.push(now_ms(), None, Some(&value)).finish().into()
}

/// An acks=all write. A topic's batches must stand together.
pub fn produce_request(batches: &[(Place, Bytes)]) -> ProduceRequest {
    let topics = batches.chunk_by(|a, b| a.0.0 == b.0.0).map(|batches| {
        let partitions = batches.iter().map(|((_, partition), batch)| {
            PartitionProduceData::default()
                .with_index(*partition)
                .with_records(Some(batch.clone()))
        });
        TopicProduceData::default()
            .with_name(topic_name(batches[0].0.0))
            .with_partition_data(partitions.collect())
    });
    ProduceRequest::default()
        .with_acks(-1)
        .with_timeout_ms(PATIENCE.as_millis() as i32)
        .with_topic_data(topics.collect())
}

pub fn outcomes(reply: &ProduceResponse) -> impl Iterator<Item = &PartitionProduceResponse> {
    (reply.responses.iter()).flat_map(|topic| &topic.partition_responses)
}

/// The offset that a batch was given.
pub fn offset_in(reply: &ProduceResponse, place: Place) -> i64 {
    let topic = reply.responses.iter().find(|t| t.name.as_str() == place.0);
    let mut partitions = topic.unwrap().partition_responses.iter();
    let outcome = partitions.find(|p| p.index == place.1).unwrap();
    assert_eq!(outcome.error_code, 0, "a write to {place:?} was refused");
    outcome.base_offset
}

pub fn write(connection: &mut Connection, place: Place, batch: &Bytes) -> i64 {
    let request = produce_request(&[(place, batch.clone())]);
    offset_in(&connection.call_at(&request, VERSION).unwrap(), place)
}

/// A fetch of as much as the broker will give. A topic's partitions must stand together.
pub fn fetch_request(positions: &[(Place, i64)], max_wait_ms: i32) -> FetchRequest {
    let topics = positions.chunk_by(|a, b| a.0.0 == b.0.0).map(|positions| {
        let partitions = positions.iter().map(|&((_, partition), offset)| {
            FetchPartition::default()
                .with_partition(partition)
                .with_fetch_offset(offset)
                .with_partition_max_bytes(i32::MAX)
        });
        FetchTopic::default()
            .with_topic(topic_name(positions[0].0.0))
            .with_partitions(partitions.collect())
    });
    FetchRequest::default()
        .with_max_wait_ms(max_wait_ms)
        .with_min_bytes(1)
        .with_topics(topics.collect())
}

/// Fetches once, gives `visit` each whole batch, and moves the positions past them. Says whether
/// all have reached their ends.
pub fn read_on(
    connection: &mut Connection,
    positions: &mut [(Place, i64)],
    max_wait_ms: i32,
    mut visit: impl FnMut(Place, &[u8]),
) -> Result<bool, Error> {
    let reply = connection.call_at(&fetch_request(positions, max_wait_ms), VERSION)?;
    let mut at_end = true;
    for (place, offset) in positions {
        let topic = reply.responses.iter().find(|t| t.topic.as_str() == place.0);
        let mut partitions = topic.unwrap().partitions.iter();
        let data = partitions.find(|p| p.partition_index == place.1).unwrap();
        assert_eq!(data.error_code, 0, "a read of {place:?} at {offset} failed");
        for (header, batch) in batch::batches(data.records.as_ref().unwrap()) {
            visit(*place, batch);
            *offset = header.next_offset();
        }
        at_end &= *offset == data.high_watermark;
    }
    Ok(at_end)
}

/// Fails unless the partition holds exactly these one-record batches from `offset` on.
pub fn assert_holds(connection: &mut Connection, place: Place, offset: i64, batches: &[Bytes]) {
    let (mut positions, mut expected) = ([(place, offset)], batches.iter());
    let mut compare = |_, batch: &[u8]| {
        let sent = expected.next().expect("a batch that nobody wrote");
        assert!(
            batch[PRODUCERS_PART..] == sent[PRODUCERS_PART..],
            "{place:?} changed a batch"
        );
    };
    while !read_on(connection, &mut positions, 0, &mut compare).unwrap() {}
    assert_eq!(positions[0].1, offset + batches.len() as i64, "{place:?}");
}

pub fn deletion((topic, partition): (&str, i32), before: i64) -> DeleteRecordsRequest {
    let partition = DeleteRecordsPartition::default()
        .with_partition_index(partition)
        .with_offset(before);
    let topic = DeleteRecordsTopic::default()
        .with_name(topic_name(topic))
        .with_partitions(vec![partition]);
    DeleteRecordsRequest::default()
        .with_timeout_ms(PATIENCE.as_millis() as i32)
        .with_topics(vec![topic])
}

/// Settings with which retention and compaction are prompt.
pub const BRISK: [&str; 2] = [
    "log.retention.check.interval.ms=50",
    "log.cleaner.backoff.ms=50",
];

/// The settings of a topic that is soon compacted to its last record.
pub const COMPACTED: [(&str, &str); 4] = [
    ("cleanup.policy", "compact"),
    ("segment.ms", "50"),
    ("min.cleanable.dirty.ratio", "0"),
    ("delete.retention.ms", "0"),
];

/// A key and its value, or none for a tombstone.
pub type Pair = (String, Option<String>);

pub fn pair(key: impl ToString, value: Option<&str>) -> Pair {
    (key.to_string(), value.map(str::to_owned))
}

pub fn keyed(builder: &mut Builder, pairs: &[Pair]) -> Bytes {
    for (key, value) in pairs {
        builder.push(
            now_ms(),
            Some(key.as_bytes()),
            value.as_deref().map(str::as_bytes),
        );
    }
    builder.finish().into()
}

/// Every record of a partition that starts at zero, with its offset.
pub fn read_pairs(connection: &mut Connection, place: Place) -> Vec<(i64, Pair)> {
    let (mut positions, mut found) = ([(place, 0)], Vec::new());
    let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).unwrap();
    let mut take = |_, batch: &[u8]| {
        assert!(batch::checksum_holds(batch));
        let visited = batch::visit_records(batch, 1 << 24, |record| {
            found.push((
                record.offset,
                (text(record.key.unwrap()), record.value.map(text)),
            ));
            ControlFlow::<()>::Continue(())
        });
        visited.unwrap();
    };
    while !read_on(connection, &mut positions, 0, &mut take).unwrap() {}
    found
}
