//! SyncGroup, v0-5.

use dhara_replication::metadata::Operation;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};
use kafka_protocol::protocol::VersionRange;

use super::Asker;
use crate::groups::{Answer, Claim, Reply, Request, Sync};

pub const VERSIONS: VersionRange = VersionRange { min: 0, max: 5 };

pub async fn handle(asker: Asker<'_>, request: SyncGroupRequest) -> SyncGroupResponse {
    match sync(asker, request).await {
        Ok(Reply::Synced(response)) => *response,
        Ok(_) => unreachable!("a sync's answer"),
        Err(denial) => SyncGroupResponse::default().with_error_code(match denial.error {
            // Kafka never says that here, so clients would give up.
            ResponseError::CoordinatorLoadInProgress => {
                ResponseError::CoordinatorNotAvailable.code()
            }
            error => error.code(),
        }),
    }
}

async fn sync(asker: Asker<'_>, request: SyncGroupRequest) -> Answer {
    if asker.version() >= 5 && (request.protocol_type.is_none() || request.protocol_name.is_none())
    {
        return Err(ResponseError::InconsistentGroupProtocol.into());
    }
    asker.check_named(Operation::Read, &request.group_id)?;
    let sync = Sync {
        claim: Claim {
            member: request.member_id,
            instance: request.group_instance_id,
            epoch: request.generation_id,
        },
        protocol_type: request.protocol_type,
        protocol: request.protocol_name,
        assignments: request
            .assignments
            .into_iter()
            .map(|it| (it.member_id, it.assignment))
            .collect(),
    };
    drop(request.unknown_tagged_fields);
    asker
        .ask_patiently(request.group_id.0, Request::Sync(sync.into()))
        .await
}
