//! ListOffsets, v1-10.
//!
//! There are no tiers, so the earliest local offset is the earliest, and there is no latest tiered offset.

use std::collections::HashMap;

use dhara_replication::metadata::Operation;
use dhara_replication::partitions::{Position, Target};
use dhara_storage::batch;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};
use kafka_protocol::protocol::VersionRange;

use super::cluster::Cluster;
use super::fetch;
use super::scatter::Scatter;
use crate::access::On;
use crate::executor;
use crate::serve::MAX_SCRATCH_BYTES;
use crate::shard::{Shard, TopicId, Visit};

pub const VERSIONS: VersionRange = VersionRange { min: 1, max: 10 };

const FIRST_WITH_EPOCHS: i16 = 4;
const FIRST_WITH_OFFSET_NOT_AVAILABLE: i16 = 5;

#[derive(Clone, Copy)]
enum Sought {
    Start,
    End,
    /// The first record at or after a time, or the first with the greatest time.
    Time(Option<i64>),
    Nothing,
}

/// A position, and its record's timestamp if it was sought by time.
type Found = Result<Option<(Position, i64)>, ResponseError>;

fn sought(timestamp: i64, version: i16) -> Result<Sought, ResponseError> {
    match (timestamp, version) {
        (0.., _) => Ok(Sought::Time(Some(timestamp))),
        (-1, _) => Ok(Sought::End),
        (-2, _) | (-4, 8..) => Ok(Sought::Start),
        (-3, 7..) => Ok(Sought::Time(None)),
        (-5, 9..) => Ok(Sought::Nothing),
        _ => Err(ResponseError::UnsupportedVersion),
    }
}

pub async fn handle(
    visit: &Visit,
    request: ListOffsetsRequest,
    version: i16,
) -> ListOffsetsResponse {
    let mut mentions = HashMap::<_, HashMap<i32, usize>>::new();
    for topic in &request.topics {
        let counts = mentions.entry(&topic.name).or_default();
        for partition in &topic.partitions {
            *counts.entry(partition.partition_index).or_default() += 1;
        }
    }
    let level = fetch::is_stable(request.isolation_level).ok_or(ResponseError::InvalidRequest);
    let mut queries = Scatter::new(0, visit.node.places.shards);
    let mut found: Vec<Found> = Vec::new();
    for topic in &request.topics {
        let allowed = level.and(visit.check(Operation::Describe, On::Topic(&topic.name)));
        let served = visit.topic(TopicId::Name(&topic.name));
        let counts = &mentions[&topic.name];
        for partition in &topic.partitions {
            let index = partition.partition_index;
            // In Kafka's order, which decides the error of a partition with several faults.
            let mut ask = || {
                allowed?;
                if counts[&index] > 1 {
                    return Err(ResponseError::InvalidRequest);
                }
                let sought = sought(partition.timestamp, version)?;
                let target = Target {
                    key: served.clone()?.key(index)?,
                    leader_epoch: partition.current_leader_epoch,
                };
                queries.push(visit.owner(target.key), found.len(), (target, sought));
                Ok(None)
            };
            let asked = ask();
            found.push(asked);
        }
    }
    let is_stable = level == Ok(true);
    let answers = queries.send(|owner, queries| {
        visit.query_async(owner, async move |owner| {
            let mut answers = Vec::with_capacity(queries.len());
            for (target, sought) in queries {
                answers.push(look_up(&owner, target, sought, is_stable).await);
            }
            answers
        })
    });
    answers.each(|place, answer| found[place] = answer).await;

    let mut found = found.into_iter();
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = (topic.partitions.iter().zip(&mut found))
            .map(|(partition, found)| describe(partition.partition_index, found, version));
        ListOffsetsTopicResponse::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
    });
    ListOffsetsResponse::default().with_topics(topics.collect())
}

fn describe(index: i32, found: Found, version: i16) -> ListOffsetsPartitionResponse {
    let response = ListOffsetsPartitionResponse::default().with_partition_index(index);
    match found {
        Err(ResponseError::OffsetNotAvailable) if version < FIRST_WITH_OFFSET_NOT_AVAILABLE => {
            response.with_error_code(ResponseError::LeaderNotAvailable.code())
        }
        Err(error) => response.with_error_code(error.code()),
        Ok(None) => response,
        Ok(Some((position, timestamp))) => response
            .with_offset(position.offset)
            .with_timestamp(timestamp)
            .with_leader_epoch(if version >= FIRST_WITH_EPOCHS {
                position.leader_epoch
            } else {
                -1
            }),
    }
}

/// Runs on the partition's owner.
async fn look_up(shard: &Shard, target: Target, sought: Sought, is_stable: bool) -> Found {
    match sought {
        Sought::Start => Ok(Some((shard.partitions().start(target)?, -1))),
        Sought::End => Ok(Some((shard.partitions().end(target, is_stable)?, -1))),
        Sought::Nothing => shard.partitions().start(target).map(|_| None),
        Sought::Time(timestamp_ms) => match search(shard, target, timestamp_ms).await? {
            Some(found)
                if shard
                    .partitions()
                    .is_committed(target, found.0.offset, is_stable)? =>
            {
                Ok(Some(found))
            }
            // A new leader cannot say that there is none until it knows what is committed.
            _ => shard.partitions().end(target, is_stable).map(|_| None),
        },
    }
}

/// The first record at or after a time, which may not be committed. Runs on the partition's owner.
pub async fn search(shard: &Shard, target: Target, timestamp_ms: Option<i64>) -> Found {
    // As in Kafka, the greatest timestamp may be that of a deleted record whose segment is still there.
    let (timestamp_ms, mut from) = match timestamp_ms {
        Some(time) => (time, shard.partitions().start(target)?.offset),
        None => match shard.partitions().max_timestamp(target)? {
            Some(time) => (time, 0),
            None => return Ok(None),
        },
    };
    let unreadable = |why: &str| {
        shard.complain(format_args!("cannot search a stored batch: {why}"));
        ResponseError::KafkaStorageError
    };
    loop {
        executor::yield_if_needed().await;
        let Some(step) = shard.partitions().locate_time(target, timestamp_ms, from)? else {
            return Ok(None);
        };
        let Some(span) = shard.finish(step).await? else {
            continue;
        };
        let _memory = shard.budgets.fetched.acquire(span.bytes()).await;
        let step = shard.partitions().copy(target.key, &span)?;
        let Some(bytes) = shard.finish(step).await? else {
            continue;
        };
        let mut next = from;
        for (header, batch) in batch::batches(&bytes) {
            // It may have been stored when the shard had more memory.
            let found = batch::first_at_or_after(batch, timestamp_ms, from, MAX_SCRATCH_BYTES);
            if let Some((offset, timestamp)) = found.map_err(|it| unreadable(&it.message))? {
                let leader_epoch = header.leader_epoch();
                return Ok(Some((
                    Position {
                        offset,
                        leader_epoch,
                    },
                    timestamp,
                )));
            }
            next = header.next_offset();
        }
        if next <= from {
            return Err(unreadable("it is not where the index says"));
        }
        from = next;
    }
}
