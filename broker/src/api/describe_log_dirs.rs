//! DescribeLogDirs, v1-4.
//!
//! A node has one folder. A replica's size is that of its segments, with the bytes that are on
//! their way there. No replica is ever behind its own high watermark, which is what Kafka calls
//! lag here, and none is a future one.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use dhara_replication::metadata::{Image, Operation, Topic};
use dhara_storage::LogKey;
use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse};
use kafka_protocol::protocol::VersionRange;

use super::cluster::Cluster;
use super::listing::topic_name;
use super::scatter::Scatter;
use crate::access::On;
use crate::shard::{Shard, Visit};

pub const VERSIONS: VersionRange = VersionRange { min: 1, max: 4 };

pub async fn handle(
    visit: &Visit,
    request: DescribeLogDirsRequest,
    version: i16,
) -> DescribeLogDirsResponse {
    if let Err(error) = visit.check(Operation::Describe, On::Cluster) {
        return DescribeLogDirsResponse::default().with_error_code(if version >= 3 {
            error.code()
        } else {
            0
        });
    }
    let image = visit.image();
    let replicas = replicas_asked_for(&image, visit.node_id(), &request);
    let mut queries = Scatter::new(replicas.len(), visit.node.places.shards);
    for (place, &(topic, partition)) in replicas.iter().enumerate() {
        let key = LogKey {
            topic: topic.id,
            partition,
        };
        queries.push(visit.owner(key), place, key);
    }
    let mut sizes = vec![None; replicas.len()];
    let answers = queries.send(|owner, keys| {
        visit.query(owner, |visit| {
            let partitions = visit.partitions();
            keys.into_iter()
                .map(|key| partitions.log_bytes(key))
                .collect()
        })
    });
    answers.each(|place, bytes| sizes[place] = bytes).await;

    let mut listed = BTreeMap::<&str, Vec<_>>::new();
    for ((topic, index), bytes) in replicas.into_iter().zip(sizes) {
        // A replica that has just left has no size.
        let Some(bytes) = bytes else { continue };
        let partition = DescribeLogDirsPartition::default().with_partition_index(index);
        listed
            .entry(&topic.name)
            .or_default()
            .push(partition.with_partition_size(bytes as i64));
    }
    let topics = listed.into_iter().map(|(name, partitions)| {
        DescribeLogDirsTopic::default()
            .with_name(topic_name(name))
            .with_partitions(partitions)
    });
    let path = log_dir(visit);
    let mut folder = DescribeLogDirsResult::default()
        .with_log_dir(path.to_string_lossy().into_owned().into())
        .with_topics(topics.collect());
    // A local file system answers this from memory. On failure, both stay -1: unknown.
    if let Ok(disk) = rustix::fs::statvfs(&path) {
        let bytes = |blocks: u64| {
            blocks
                .saturating_mul(disk.f_frsize)
                .try_into()
                .unwrap_or(i64::MAX)
        };
        (folder.total_bytes, folder.usable_bytes) = (bytes(disk.f_blocks), bytes(disk.f_bavail));
    }
    DescribeLogDirsResponse::default().with_results(vec![folder])
}

/// The data folder, as clients know it.
pub(super) fn log_dir(shard: &Shard) -> PathBuf {
    let path = shard.node.folder.path();
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned())
}

/// This node's replicas among those named, once each. A null list names all.
fn replicas_asked_for<'a>(
    image: &'a Image,
    node: i32,
    request: &DescribeLogDirsRequest,
) -> Vec<(&'a Topic, i32)> {
    let is_here = |&(topic, index): &(&Topic, i32)| {
        topic
            .partition(index)
            .is_some_and(|partition| partition.replicas.contains(&node))
    };
    let Some(asked) = &request.topics else {
        let all = image.topics().flat_map(|topic| {
            (0..topic.partitions.len() as i32).map(move |index| (&**topic, index))
        });
        return all.filter(is_here).collect();
    };
    let named = asked.iter().flat_map(|asked| {
        let topic = image.topic_by_name(&asked.topic);
        asked
            .partitions
            .iter()
            .filter_map(move |&index| Some((&**topic?, index)))
    });
    let mut seen = BTreeSet::new();
    named
        .filter(is_here)
        .filter(|(topic, index)| seen.insert((topic.id, *index)))
        .collect()
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;

    use super::*;
    use crate::api::fake::{NODE_ID, name};
    use crate::api::scene::four_nodes;

    #[test]
    fn only_this_nodes_replicas_are_listed_and_once_each() {
        let image = four_nodes()
            .with_replicas("t", &[&[5, 7], &[6, 7], &[6, 5]])
            .image();
        let topic = |text, partitions: &[i32]| {
            DescribableLogDirTopic::default()
                .with_topic(name(text))
                .with_partitions(partitions.to_vec())
        };
        for (topics, expected) in [
            (None, &[0, 2][..]),
            (Some(vec![]), &[]),
            (
                Some(vec![topic("t", &[2, 1, 2, 9, -1]), topic("no", &[0])]),
                &[2],
            ),
        ] {
            let request = DescribeLogDirsRequest::default().with_topics(topics);
            let replicas = replicas_asked_for(&image, NODE_ID, &request);
            assert_eq!(
                Vec::from_iter(replicas.iter().map(|(_, index)| *index)),
                expected
            );
        }
    }
}
