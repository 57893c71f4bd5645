//! OffsetForLeaderEpoch, v2-4.

use dhara_replication::metadata::Operation;
use dhara_replication::partitions::Target;
use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};
use kafka_protocol::protocol::VersionRange;

use super::cluster::Cluster;
use super::scatter::Scatter;
use crate::access::On;
use crate::shard::{TopicId, Visit};

pub const VERSIONS: VersionRange = VersionRange { min: 2, max: 4 };

pub async fn handle(
    visit: &Visit,
    request: OffsetForLeaderEpochRequest,
    _version: i16,
) -> OffsetForLeaderEpochResponse {
    let (mut queries, mut ends) = (Scatter::new(0, visit.node.places.shards), Vec::new());
    for topic in &request.topics {
        let served = match visit.may(Operation::ClusterAction, On::Cluster) {
            true => visit.topic(TopicId::Name(&topic.topic)),
            false => visit.topic_for(Operation::Describe, TopicId::Name(&topic.topic)),
        };
        for asked in &topic.partitions {
            let key = served
                .clone()
                .and_then(|served| served.key(asked.partition));
            if let Ok(key) = key {
                let leader_epoch = asked.current_leader_epoch;
                let query = (Target { key, leader_epoch }, asked.leader_epoch);
                queries.push(visit.owner(key), ends.len(), query);
            }
            ends.push(key.map(|_| None));
        }
    }
    let answers = queries.send(|owner, queries| {
        visit.query(owner, |owner| {
            let end = |(target, epoch)| owner.partitions().end_of_epoch(target, epoch);
            queries.into_iter().map(end).collect()
        })
    });
    answers.each(|place, end| ends[place] = end).await;

    let mut ends = ends.into_iter();
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut ends).map(|(asked, end)| {
            let answer = EpochEndOffset::default().with_partition(asked.partition);
            match end {
                Err(error) => answer.with_error_code(error.code()),
                Ok(None) => answer,
                Ok(Some(end)) => answer
                    .with_leader_epoch(end.leader_epoch)
                    .with_end_offset(end.offset),
            }
        });
        OffsetForLeaderTopicResult::default()
            .with_partitions(partitions.collect())
            .with_topic(topic.topic)
    });
    OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
}
