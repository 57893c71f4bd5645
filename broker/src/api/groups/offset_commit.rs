//! OffsetCommit, v2-9. The offsets of a request that are valid are stored together or not at all.

use dhara_replication::metadata::Operation;
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};
use kafka_protocol::protocol::VersionRange;

use super::Asker;
use super::commits::{Offsets, asked, results};
use crate::groups::Claim;

pub const VERSIONS: VersionRange = VersionRange { min: 2, max: 9 };

pub async fn handle(asker: Asker<'_>, request: OffsetCommitRequest) -> OffsetCommitResponse {
    let allowed = asker.check(Operation::Read, &request.group_id);
    let retention_ms = Some(request.retention_time_ms).filter(|it| *it != -1);
    let mut offsets = Offsets::check(&asker, allowed, retention_ms, asked!(request));
    let claim = Claim {
        member: request.member_id,
        instance: request.group_instance_id,
        epoch: request.generation_id_or_member_epoch,
    };
    let knows_epochs = asker.version() >= 9;
    let stored = offsets.submit(&asker, &request.group_id, claim, knows_epochs, None);
    let stored = stored.await;
    OffsetCommitResponse::default().with_topics(results!(
        request,
        offsets.codes(stored),
        OffsetCommitResponseTopic,
        OffsetCommitResponsePartition
    ))
}
