//! Heartbeat, v0-4. As in Kafka, it succeeds while the coordinator loads, so that members carry on.

use dhara_replication::metadata::Operation;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{HeartbeatRequest, HeartbeatResponse};
use kafka_protocol::protocol::VersionRange;

use super::{Asker, code_of};
use crate::groups::{Claim, Request};

pub const VERSIONS: VersionRange = VersionRange { min: 0, max: 4 };

pub async fn handle(asker: Asker<'_>, request: HeartbeatRequest) -> HeartbeatResponse {
    let claim = Claim {
        member: request.member_id,
        instance: request.group_instance_id,
        epoch: request.generation_id,
    };
    let answer = async {
        asker.check_named(Operation::Read, &request.group_id)?;
        asker
            .ask(&request.group_id, Request::Heartbeat(claim))
            .await
    };
    let code = Some(code_of(&answer.await))
        .filter(|code| *code != ResponseError::CoordinatorLoadInProgress.code());
    HeartbeatResponse::default().with_error_code(code.unwrap_or(0))
}
