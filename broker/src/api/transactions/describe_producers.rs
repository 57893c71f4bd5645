//! DescribeProducers, v0, on any replica. A partition that is named twice is answered once, and a
//! producer's timestamp is this node's clock at its last write.

use std::collections::BTreeSet;

use dhara_replication::metadata::{Operation, check_topic_name};
use dhara_replication::replica::{Party, Sequence};
use dhara_storage::LogKey;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_producers_response::{
    PartitionResponse, ProducerState, TopicResponse,
};
use kafka_protocol::messages::{DescribeProducersRequest, DescribeProducersResponse};
use kafka_protocol::protocol::VersionRange;

use super::code_of;
use crate::api::cluster::Cluster;
use crate::executor;
use crate::shard::{Shard, TopicId, Visit};

pub const VERSIONS: VersionRange = VersionRange { min: 0, max: 0 };

/// With its encoding.
const STATE_BYTES: usize = size_of::<ProducerState>() + 40;

pub async fn handle(
    visit: &Visit,
    request: DescribeProducersRequest,
    _version: i16,
) -> DescribeProducersResponse {
    let (mut seen, mut topics, mut room) = (
        BTreeSet::new(),
        Vec::new(),
        visit.reply_bytes() / STATE_BYTES,
    );
    for topic in request.topics {
        let (served, mut partitions) = (
            check_topic_name(&topic.name)
                .map_err(|_| ResponseError::InvalidTopicException)
                .and_then(|()| visit.topic_for(Operation::Read, TopicId::Name(&topic.name))),
            Vec::new(),
        );
        for index in topic.partition_indexes {
            let found = match served.clone().and_then(|served| served.key(index)) {
                Ok(key) if !seen.insert(key) => continue,
                Ok(key) => {
                    visit
                        .query(visit.owner(key), move |owner| producers(owner, key, room))
                        .await
                }
                Err(error) => Err(error),
            };
            let is_too_long = matches!(found, Err(ResponseError::InvalidRequest));
            room -= found.as_ref().map_or(0, Vec::len);
            partitions.push(
                PartitionResponse::default()
                    .with_partition_index(index)
                    .with_error_code(code_of(&found))
                    .with_error_message(
                        is_too_long
                            .then(|| "The reply is too large. Ask for fewer partitions.".into()),
                    )
                    .with_active_producers(found.unwrap_or_default()),
            );
            executor::yield_if_needed().await;
        }
        topics.push(
            TopicResponse::default()
                .with_name(topic.name)
                .with_partitions(partitions),
        );
    }
    DescribeProducersResponse::default().with_topics(topics)
}

/// Runs on the partition's owner.
fn producers(owner: &Shard, key: LogKey, most: usize) -> Result<Vec<ProducerState>, ResponseError> {
    let describe = |(sequence, party): (Sequence, Party)| {
        ProducerState::default()
            .with_producer_id(sequence.producer.id.into())
            .with_producer_epoch(sequence.producer.epoch.into())
            .with_last_sequence(sequence.last)
            .with_last_timestamp(sequence.last_write_ms)
            .with_coordinator_epoch(party.mark.map_or(-1, |mark| mark.stamp.coordinator_epoch))
            .with_current_txn_start_offset(party.open.map_or(-1, |open| open.first_offset))
    };
    let all = Vec::from_iter(
        owner
            .partitions()
            .producers(key)?
            .take(most + 1)
            .map(describe),
    );
    (all.len() <= most)
        .then_some(all)
        .ok_or(ResponseError::InvalidRequest)
}
