//! ListPartitionReassignments, v0.
//!
//! The moves that the controller starts by itself are listed too. As in Kafka, naming an unknown
//! topic or partition is no error.

use std::collections::{BTreeMap, BTreeSet};

use dhara_replication::metadata::{Operation, Topic};
use kafka_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use kafka_protocol::messages::{
    ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse,
};
use kafka_protocol::protocol::VersionRange;

use super::cluster::Cluster;
use super::listing::{broker_ids, topic_name};
use super::refusal::permit;
use crate::access::On;

pub const VERSIONS: VersionRange = VersionRange { min: 0, max: 0 };

pub async fn handle(
    cluster: &impl Cluster,
    request: ListPartitionReassignmentsRequest,
    _version: i16,
) -> ListPartitionReassignmentsResponse {
    if let Err(failure) = permit(cluster, Operation::Describe, On::Cluster) {
        return ListPartitionReassignmentsResponse::default()
            .with_error_code(failure.error.code())
            .with_error_message(Some(failure.message));
    }
    let image = cluster.image();
    let topics = match &request.topics {
        None => image
            .topics()
            .filter_map(|topic| moves(topic, 0..topic.partitions.len() as i32))
            .collect(),
        Some(asked) => {
            let mut named = BTreeMap::<&str, BTreeSet<i32>>::new();
            for topic in asked {
                named
                    .entry(&topic.name)
                    .or_default()
                    .extend(&topic.partition_indexes);
            }
            let named = named.into_iter();
            named
                .filter_map(|(name, indexes)| moves(image.topic_by_name(name)?, indexes))
                .collect()
        }
    };
    ListPartitionReassignmentsResponse::default()
        .with_error_message(None)
        .with_topics(topics)
}

/// `None` if none of these partitions is moving.
fn moves(
    topic: &Topic,
    indexes: impl IntoIterator<Item = i32>,
) -> Option<OngoingTopicReassignment> {
    let moving = indexes.into_iter().filter_map(|index| {
        let partition = topic.partition(index)?;
        let moving = partition.moving.as_ref()?;
        let listed = OngoingPartitionReassignment::default()
            .with_partition_index(index)
            .with_replicas(broker_ids(&partition.replicas))
            .with_adding_replicas(broker_ids(&moving.adding))
            .with_removing_replicas(broker_ids(&moving.removing));
        Some(listed)
    });
    let partitions: Vec<_> = moving.collect();
    (!partitions.is_empty()).then(|| {
        OngoingTopicReassignment::default()
            .with_name(topic_name(&topic.name))
            .with_partitions(partitions)
    })
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::list_partition_reassignments_request::ListPartitionReassignmentsTopics;

    use super::*;
    use crate::api::fake::{name, versions};
    use crate::api::listing::node_ids;
    use crate::api::scene::four_nodes;

    #[test]
    fn every_version_lists_the_moves_that_were_asked_for() {
        let cluster = four_nodes()
            .with_replicas("t", &[&[5, 6], &[5, 6]])
            .with_topic("still", 1);
        cluster.reassign("t", 1, &[7, 5]);
        let topic = |text, indexes: &[i32]| {
            ListPartitionReassignmentsTopics::default()
                .with_name(name(text))
                .with_partition_indexes(indexes.to_vec())
        };
        let the_move = "t-1 [7, 5, 6] [7] [6]";
        for version in versions::<ListPartitionReassignmentsRequest>(VERSIONS) {
            for (topics, expected) in [
                (None, the_move),
                (
                    Some(vec![
                        topic("t", &[1, 9, -1]),
                        topic("no", &[0]),
                        topic("t", &[1]),
                    ]),
                    the_move,
                ),
                (Some(vec![topic("t", &[0]), topic("still", &[0])]), ""),
            ] {
                let request = ListPartitionReassignmentsRequest::default().with_topics(topics);
                let response = cluster.call(handle, request, version);
                let listed = response.topics.iter().flat_map(|topic| {
                    topic.partitions.iter().map(|p| {
                        let [all, adding, removing] =
                            [&p.replicas, &p.adding_replicas, &p.removing_replicas]
                                .map(|ids| node_ids(ids));
                        format!(
                            "{}-{} {all:?} {adding:?} {removing:?}",
                            topic.name.0, p.partition_index
                        )
                    })
                });
                assert_eq!(
                    (response.error_code, listed.collect::<String>()),
                    (0, expected.into())
                );
            }
        }
    }
}
