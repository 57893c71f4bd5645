//! OffsetCommit, v2-9. The offsets of a request that are valid are stored together or not at all.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};
use kafka_protocol::protocol::VersionRange;

use super::{Asker, check_id_length, code_of};
use crate::api::cluster::Cluster;
use crate::clock;
use crate::groups::{Claim, Commit, Committed, Request};

pub const VERSIONS: VersionRange = VersionRange { min: 2, max: 9 };

pub async fn handle(asker: Asker<'_>, request: OffsetCommitRequest) -> OffsetCommitResponse {
    let (shard, commit_ms) = (asker.shard, clock::wall_ms());
    let (image, max_metadata_bytes) =
        (shard.image(), shard.node.settings.groups.max_metadata_bytes);
    let expire_ms = Some(request.retention_time_ms)
        .filter(|it| *it != -1)
        .map(|it| commit_ms.saturating_add(it));
    let (mut offsets, mut topics) = (Vec::new(), Vec::new());
    for asked in request.topics {
        let topic = image.topic_by_name(&asked.name);
        let partitions = asked.partitions.into_iter().map(|it| {
            let (index, metadata) = (
                it.partition_index,
                it.committed_metadata.unwrap_or_default(),
            );
            let code = match topic.filter(|topic| topic.partition(index).is_some()) {
                None => ResponseError::UnknownTopicOrPartition.code(),
                Some(_) if metadata.len() > max_metadata_bytes => {
                    ResponseError::OffsetMetadataTooLarge.code()
                }
                Some(topic) => {
                    let committed = Committed {
                        offset: it.committed_offset,
                        leader_epoch: it.committed_leader_epoch,
                        metadata,
                        commit_ms,
                        expire_ms,
                        topic_id: topic.id,
                    };
                    offsets.push((asked.name.0.clone(), index, committed));
                    0
                }
            };
            OffsetCommitResponsePartition::default()
                .with_partition_index(index)
                .with_error_code(code)
        });
        let partitions = partitions.collect();
        topics.push(
            OffsetCommitResponseTopic::default()
                .with_name(asked.name)
                .with_partitions(partitions),
        );
    }
    drop(image);
    if !offsets.is_empty() {
        let commit = Commit {
            claim: Claim {
                member: request.member_id,
                instance: request.group_instance_id,
                epoch: request.generation_id_or_member_epoch,
            },
            knows_epochs: asker.version() >= 9,
            offsets,
        };
        let answer = async {
            check_id_length(&request.group_id)?;
            asker.ask(&request.group_id, Request::Commit(commit)).await
        };
        let code = code_of(&answer.await);
        let all = topics.iter_mut().flat_map(|topic| &mut topic.partitions);
        all.filter(|it| it.error_code == 0)
            .for_each(|it| it.error_code = code);
    }
    OffsetCommitResponse::default().with_topics(topics)
}
