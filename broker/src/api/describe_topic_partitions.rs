//! DescribeTopicPartitions, v0.
//!
//! Topics come in order of name, once each, in pages of at most `max.request.partition.size.limit`
//! partitions.

use std::collections::BTreeSet;
use std::ops::Range;

use dhara_replication::metadata::{Image, Operation, Topic};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition as ListedPartition,
    DescribeTopicPartitionsResponseTopic as ListedTopic,
};
use kafka_protocol::messages::{DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse};
use kafka_protocol::protocol::VersionRange;

use super::cluster::Cluster;
use super::listing;
use crate::access::On;

pub const VERSIONS: VersionRange = VersionRange { min: 0, max: 0 };

pub async fn handle(
    cluster: &impl Cluster,
    request: DescribeTopicPartitionsRequest,
    _version: i16,
) -> DescribeTopicPartitionsResponse {
    let names: BTreeSet<&str> = request
        .topics
        .iter()
        .map(|topic| topic.name.as_str())
        .collect();
    let start = match &request.cursor {
        None => ("", 0),
        Some(cursor) => {
            let name = cursor.topic_name.as_str();
            match usize::try_from(cursor.partition_index) {
                Ok(index) if names.is_empty() || names.contains(name) => (name, index),
                _ => return invalid(names),
            }
        }
    };
    let limit = usize::try_from(request.response_partition_limit).unwrap_or(0);
    let limit = limit.clamp(1, cluster.settings().describe_page_partitions);
    let image = cluster.image();
    if names.is_empty() {
        let all = image.topics_from(start.0).map(|topic| &*topic.name);
        let shown = all.filter(|name| cluster.may(Operation::Describe, On::Topic(name)));
        page(cluster, &image, shown, start, limit)
    } else {
        page(
            cluster,
            &image,
            names.range(start.0..).copied(),
            start,
            limit,
        )
    }
}

fn page<'a>(
    cluster: &impl Cluster,
    image: &Image,
    names: impl Iterator<Item = &'a str>,
    (start_name, start_index): (&str, usize),
    mut room: usize,
) -> DescribeTopicPartitionsResponse {
    let mut response = DescribeTopicPartitionsResponse::default();
    let cursor = |name, index: usize| {
        Cursor::default()
            .with_topic_name(listing::topic_name(name))
            .with_partition_index(index as i32)
    };
    for name in names {
        if room == 0 {
            return response.with_next_cursor(Some(cursor(name, 0)));
        }
        if let Err(error) = cluster.check(Operation::Describe, On::Topic(name)) {
            response
                .topics
                .push(named(name).with_error_code(error.code()));
            continue;
        }
        let entry =
            named(name).with_topic_authorized_operations(cluster.operations(On::Topic(name)));
        let Some(topic) = image.topic_by_name(name) else {
            response
                .topics
                .push(entry.with_error_code(listing::missing_topic_error(name).code()));
            continue;
        };
        let count = topic.partitions.len();
        let first = if name == start_name {
            start_index.min(count)
        } else {
            0
        };
        let end = count.min(first + room);
        room -= end - first;
        let entry = entry
            .with_topic_id(topic.id)
            .with_is_internal(topic.is_internal());
        response
            .topics
            .push(entry.with_partitions(partitions(image, topic, first..end)));
        if end < count {
            return response.with_next_cursor(Some(cursor(name, end)));
        }
    }
    response
}

fn partitions(image: &Image, topic: &Topic, indexes: Range<usize>) -> Vec<ListedPartition> {
    let listed = indexes.map(|index| {
        let partition = &topic.partitions[index];
        ListedPartition::default()
            .with_partition_index(index as i32)
            .with_leader_id(partition.leader.into())
            .with_leader_epoch(partition.leader_epoch)
            .with_replica_nodes(listing::broker_ids(&partition.replicas))
            .with_isr_nodes(listing::broker_ids(&partition.isr))
            .with_offline_replicas(listing::offline_replicas(image, partition))
            // These may be null, but Kafka sends them empty and its client relies on that.
            .with_eligible_leader_replicas(Some(listing::broker_ids(&partition.eligible)))
            .with_last_known_elr(Some(Vec::new()))
    });
    listed.collect()
}

fn invalid(names: BTreeSet<&str>) -> DescribeTopicPartitionsResponse {
    let code = ResponseError::InvalidRequest.code();
    let topics = names
        .into_iter()
        .map(|name| named(name).with_error_code(code));
    DescribeTopicPartitionsResponse::default().with_topics(topics.collect())
}

fn named(name: &str) -> ListedTopic {
    ListedTopic::default().with_name(Some(listing::topic_name(name)))
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::describe_topic_partitions_request::{Cursor, TopicRequest};

    use super::*;
    use crate::api::fake::{FakeCluster, name, versions};
    use crate::api::scene::four_nodes;

    #[test]
    fn pages_and_cursors_follow_kafka() {
        let cluster = FakeCluster::new(&[("max.request.partition.size.limit", "5")]);
        let cluster = cluster
            .with_topic("a", 3)
            .with_topic("c", 2)
            .with_topic("z", 1);
        for version in versions::<DescribeTopicPartitionsRequest>(VERSIONS) {
            for (names, limit, cursor, expected) in [
                ("", 100, None, "a:0[0, 1, 2] c:0[0, 1] >z0"),
                ("", 1, Some(("b", 1)), "c:0[0] >c1"),
                ("", 9, Some(("c", 1)), "c:0[1] z:0[0]"),
                ("z no b! c c", 2, None, "b!:17[] c:0[0, 1] >no0"),
                ("z no", 2, None, "no:3[] z:0[0]"),
                ("z c", -1, None, "c:0[0] >c1"),
                ("z c a", 5, Some(("c", i32::MAX)), "c:0[] z:0[0]"),
                ("z", 5, Some(("c", 0)), "z:42[]"),
                ("z", 5, Some(("z", -1)), "z:42[]"),
            ] {
                let topics = names
                    .split_whitespace()
                    .map(|n| TopicRequest::default().with_name(name(n)));
                let cursor = cursor.map(|(n, i)| {
                    Cursor::default()
                        .with_topic_name(name(n))
                        .with_partition_index(i)
                });
                let request = DescribeTopicPartitionsRequest::default()
                    .with_topics(topics.collect())
                    .with_response_partition_limit(limit)
                    .with_cursor(cursor);
                let response = cluster.call(handle, request, version);

                let topics = response.topics.into_iter().map(|topic| {
                    let indexes =
                        Vec::from_iter(topic.partitions.iter().map(|p| p.partition_index));
                    format!("{}:{}{indexes:?}", topic.name.unwrap().0, topic.error_code)
                });
                let next = response
                    .next_cursor
                    .map(|c| format!(">{}{}", c.topic_name.0, c.partition_index));
                assert_eq!(Vec::from_iter(topics.chain(next)).join(" "), expected);
            }
        }
    }

    #[test]
    fn a_partition_shows_its_eligible_and_offline_replicas() {
        let cluster = four_nodes().with_replicas("t", &[&[6, 7, 8]]);
        cluster.fence(6);
        cluster.fence(7);
        let response = cluster.call(handle, DescribeTopicPartitionsRequest::default(), 0);
        let partition = &response.topics[0].partitions[0];
        assert_eq!(partition.isr_nodes, [8]);
        assert_eq!(partition.eligible_leader_replicas.as_deref().unwrap(), [7]);
        assert_eq!(partition.offline_replicas, [6, 7]);
    }
}
