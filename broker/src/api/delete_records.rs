//! DeleteRecords, v0-2.
//!
//! The answer leaves once every in-sync replica has the new start on its disk, so no crash or
//! failover brings the records back. Kafka answers with too few of those, and this times out.

use dhara_replication::metadata::Operation;
use dhara_storage::LogKey;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::{DeleteRecordsRequest, DeleteRecordsResponse};
use kafka_protocol::protocol::VersionRange;

use super::patience;
use super::scatter::Scatter;
use crate::clock;
use crate::shard::{Shard, TopicId, Visit};

pub const VERSIONS: VersionRange = VersionRange { min: 0, max: 2 };

const HIGH_WATERMARK: i64 = -1;
/// Kafka waits only for followers, so clients of topics without any may ask for no time at all. And
/// a request that waits holds memory.
const TIMEOUT_MS: std::ops::RangeInclusive<i32> = 5_000..=60_000;

pub async fn handle(
    visit: &Visit,
    request: DeleteRecordsRequest,
    _version: i16,
) -> DeleteRecordsResponse {
    let (mut queries, mut starts) = (Scatter::new(0, visit.node.places.shards), Vec::new());
    for topic in &request.topics {
        let served = visit.topic_for(Operation::Delete, TopicId::Name(&topic.name));
        for asked in &topic.partitions {
            let key = served
                .clone()
                .and_then(|served| match served.is_internal() {
                    true => Err(ResponseError::InvalidTopicException),
                    false => served.key(asked.partition_index),
                });
            if let Ok(key) = key {
                let before = Some(asked.offset).filter(|offset| *offset != HIGH_WATERMARK);
                queries.push(visit.owner(key), starts.len(), (key, before));
            }
            starts.push(key.map(|_| -1));
        }
    }
    let timeout_ms = (request.timeout_ms).clamp(*TIMEOUT_MS.start(), *TIMEOUT_MS.end()) as u64;
    let answers = queries.send(|owner, queries| {
        visit.query_async(owner, async move |owner| {
            delete(&owner, queries, timeout_ms).await
        })
    });
    answers.each(|place, start| starts[place] = start).await;

    let mut starts = starts.into_iter();
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic
            .partitions
            .iter()
            .zip(&mut starts)
            .map(|(asked, start)| {
                DeleteRecordsPartitionResult::default()
                    .with_partition_index(asked.partition_index)
                    .with_low_watermark(start.unwrap_or(-1))
                    .with_error_code(start.map_or_else(|error| error.code(), |_| 0))
            });
        DeleteRecordsTopicResult::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
    });
    DeleteRecordsResponse::default().with_topics(topics.collect())
}

/// Runs on the partitions' owner, and gives their low watermarks.
async fn delete(
    owner: &Shard,
    queries: Vec<(LogKey, Option<i64>)>,
    timeout_ms: u64,
) -> Vec<Result<i64, ResponseError>> {
    let began = clock::now();
    let ask = |(key, before)| owner.partitions().delete_records(key, before, began);
    let mut starts = Vec::with_capacity(queries.len());
    for asked in Vec::from_iter(queries.into_iter().map(ask)) {
        let reached = || {
            let (target, wanted) = asked?;
            Ok((owner.partitions().low_watermark(target)?).filter(|start| *start >= wanted))
        };
        starts.push(patience::until(began.steady_ms + timeout_ms, reached).await);
    }
    starts
}
