//! OffsetCommit, v2-9. The offsets of a request that are valid are stored together or not at all.

use std::sync::Arc;

use dhara_replication::metadata::{Image, Operation};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};
use kafka_protocol::protocol::{StrBytes, VersionRange};

use super::{Asker, check_id_length, code_of};
use crate::access::On;
use crate::api::cluster::Cluster;
use crate::clock;
use crate::groups::{Claim, Commit, Committed, Denial, Request};
use crate::shard::Visit;

pub const VERSIONS: VersionRange = VersionRange { min: 2, max: 9 };

/// One partition's offset as a request has it: index, offset, leader epoch and metadata.
pub(super) type Asked = (i32, i64, i32, Option<StrBytes>);

/// The offsets of a request that are valid.
pub(super) struct Offsets<'a> {
    visit: &'a Visit,
    /// Whether the client may commit for the group at all.
    allowed: Result<(), ResponseError>,
    image: Arc<Image>,
    max_metadata_bytes: usize,
    commit_ms: i64,
    retention_ms: Option<i64>,
    pub valid: Vec<(StrBytes, i32, Committed)>,
}

impl<'a> Offsets<'a> {
    pub fn new(
        asker: &Asker<'a>,
        allowed: Result<(), ResponseError>,
        retention_ms: Option<i64>,
    ) -> Self {
        Self {
            visit: asker.visit,
            allowed,
            image: asker.visit.image(),
            max_metadata_bytes: asker.visit.node.settings.groups.max_metadata_bytes,
            commit_ms: clock::wall_ms(),
            retention_ms,
            valid: Vec::new(),
        }
    }

    /// Takes one, or gives the code for why not.
    pub fn add(&mut self, name: &StrBytes, (index, offset, leader_epoch, metadata): Asked) -> i16 {
        if let Err(error) = self
            .allowed
            .and_then(|()| self.visit.check(Operation::Read, On::Topic(name)))
        {
            return error.code();
        }
        let metadata = metadata.unwrap_or_default();
        let Some(topic) = self
            .image
            .topic_by_name(name)
            .filter(|it| it.partition(index).is_some())
        else {
            return ResponseError::UnknownTopicOrPartition.code();
        };
        if metadata.len() > self.max_metadata_bytes {
            return ResponseError::OffsetMetadataTooLarge.code();
        }
        let committed = Committed {
            offset,
            leader_epoch,
            metadata,
            commit_ms: self.commit_ms,
            expire_ms: self
                .retention_ms
                .map(|it| self.commit_ms.saturating_add(it)),
            topic_id: topic.id,
        };
        self.valid.push((name.clone(), index, committed));
        0
    }
}

pub(super) async fn submit(
    asker: &Asker<'_>,
    group: &StrBytes,
    commit: Commit,
) -> Result<(), Denial> {
    if !commit.offsets.is_empty() {
        check_id_length(group)?;
        asker.ask(group, Request::Commit(commit)).await?;
    }
    Ok(())
}

pub async fn handle(asker: Asker<'_>, request: OffsetCommitRequest) -> OffsetCommitResponse {
    let mut offsets = Offsets::new(
        &asker,
        asker.check(Operation::Read, &request.group_id),
        Some(request.retention_time_ms).filter(|it| *it != -1),
    );
    let mut topics = Vec::from_iter(request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.into_iter().map(|it| {
            let asked = (
                it.partition_index,
                it.committed_offset,
                it.committed_leader_epoch,
                it.committed_metadata,
            );
            OffsetCommitResponsePartition::default()
                .with_partition_index(asked.0)
                .with_error_code(offsets.add(&topic.name, asked))
        });
        OffsetCommitResponseTopic::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
    }));
    let commit = Commit {
        claim: Claim {
            member: request.member_id,
            instance: request.group_instance_id,
            epoch: request.generation_id_or_member_epoch,
        },
        knows_epochs: asker.version() >= 9,
        offsets: offsets.valid,
        transaction: None,
    };
    let code = code_of(&submit(&asker, &request.group_id, commit).await);
    let all = topics.iter_mut().flat_map(|topic| &mut topic.partitions);
    all.filter(|it| it.error_code == 0)
        .for_each(|it| it.error_code = code);
    OffsetCommitResponse::default().with_topics(topics)
}
