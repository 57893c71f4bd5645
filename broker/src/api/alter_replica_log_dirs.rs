//! AlterReplicaLogDirs, v1-2.
//!
//! A node has one folder, so nothing ever moves. `kafka-reassign-partitions` sends this for any plan
//! that names folders, as the one that it prints for a rollback does.

use std::path::Path;

use dhara_replication::metadata::{Image, Operation};
use kafka_protocol::ResponseError::{LogDirNotFound, ReplicaNotAvailable, UnknownTopicOrPartition};
use kafka_protocol::messages::alter_replica_log_dirs_response::{
    AlterReplicaLogDirPartitionResult, AlterReplicaLogDirTopicResult,
};
use kafka_protocol::messages::{AlterReplicaLogDirsRequest, AlterReplicaLogDirsResponse};
use kafka_protocol::protocol::VersionRange;

use super::cluster::Cluster;
use super::describe_log_dirs::log_dir;
use crate::access::On;
use crate::shard::Visit;

pub const VERSIONS: VersionRange = VersionRange { min: 1, max: 2 };

pub async fn handle(
    visit: &Visit,
    request: AlterReplicaLogDirsRequest,
    _version: i16,
) -> AlterReplicaLogDirsResponse {
    let mut response = answer(&visit.image(), visit.node_id(), &log_dir(visit), &request);
    if let Err(error) = visit.check(Operation::Alter, On::Cluster) {
        let all = response
            .results
            .iter_mut()
            .flat_map(|topic| &mut topic.partitions);
        all.for_each(|partition| partition.error_code = error.code());
    }
    response
}

fn answer(
    image: &Image,
    node: i32,
    folder: &Path,
    request: &AlterReplicaLogDirsRequest,
) -> AlterReplicaLogDirsResponse {
    let mut response = AlterReplicaLogDirsResponse::default();
    for dir in &request.dirs {
        let is_ours = Path::new(dir.path.as_str()) == folder;
        for asked in &dir.topics {
            let topic = image.topic_by_name(&asked.name);
            let partitions = asked.partitions.iter().map(|&index| {
                let partition = topic.and_then(|topic| topic.partition(index));
                let code = match partition {
                    _ if !is_ours => LogDirNotFound.code(),
                    Some(partition) if partition.replicas.contains(&node) => 0,
                    // The tool asks again until a reassignment has brought the replica here.
                    Some(_) => ReplicaNotAvailable.code(),
                    None => UnknownTopicOrPartition.code(),
                };
                AlterReplicaLogDirPartitionResult::default()
                    .with_partition_index(index)
                    .with_error_code(code)
            });
            let result = AlterReplicaLogDirTopicResult::default()
                .with_topic_name(asked.name.clone())
                .with_partitions(partitions.collect());
            response.results.push(result);
        }
    }
    response
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::alter_replica_log_dirs_request::{
        AlterReplicaLogDir, AlterReplicaLogDirTopic,
    };

    use super::*;
    use crate::api::fake::{NODE_ID, name};
    use crate::api::scene::four_nodes;

    #[test]
    fn a_replica_may_only_stay_where_it_is() {
        let image = four_nodes().with_replicas("t", &[&[5], &[6]]).image();
        for (path, topic, partition, code) in [
            ("/data", "t", 0, 0),
            ("/data/", "t", 0, 0),
            ("/other", "t", 0, 57),
            ("/data", "t", 1, 9),
            ("/data", "t", -1, 3),
            ("/data", "no", 0, 3),
        ] {
            let topic = AlterReplicaLogDirTopic::default()
                .with_name(name(topic))
                .with_partitions(vec![partition]);
            let dir = AlterReplicaLogDir::default()
                .with_path(path.into())
                .with_topics(vec![topic]);
            let request = AlterReplicaLogDirsRequest::default().with_dirs(vec![dir]);
            let reply = answer(&image, NODE_ID, Path::new("/data"), &request);
            let found = reply.results[0].partitions[0].error_code;
            assert_eq!(found, code, "{request:?}");
        }
    }
}
