//! JoinGroup, v0-9. A member may offer at most 32 protocols.

use dhara_replication::metadata::Operation;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};
use kafka_protocol::protocol::VersionRange;

use super::{Asker, check_lengths};
use crate::groups::{Answer, Join, MAX_ID_BYTES, Protocol, Reply, Request};

pub const VERSIONS: VersionRange = VersionRange { min: 0, max: 9 };

const MAX_PROTOCOLS: usize = 32;

pub async fn handle(asker: Asker<'_>, request: JoinGroupRequest) -> JoinGroupResponse {
    let (version, member) = (asker.version(), &request.member_id);
    let member = member[..member.floor_char_boundary(MAX_ID_BYTES)].to_owned();
    let mut response = match join(asker, request).await {
        Ok(Reply::Joined(response)) => *response,
        Ok(_) => unreachable!("a join's answer"),
        Err(denial) => JoinGroupResponse::default()
            .with_error_code(denial.error.code())
            .with_member_id(member.into()),
    };
    if response.error_code != 0 {
        response.protocol_name = (version < 7).then(Default::default);
    }
    if version < 5 {
        (response.members.iter_mut()).for_each(|member| member.group_instance_id = None);
    }
    response
}

async fn join(asker: Asker<'_>, request: JoinGroupRequest) -> Answer {
    let (version, settings) = (asker.version(), &asker.visit.node.settings.groups);
    asker.check_named(Operation::Read, &request.group_id)?;
    if !(settings.min_classic_session_ms..=settings.max_classic_session_ms)
        .contains(&request.session_timeout_ms)
    {
        return Err(ResponseError::InvalidSessionTimeout.into());
    }
    if request.protocol_type.is_empty() || !(1..=MAX_PROTOCOLS).contains(&request.protocols.len()) {
        return Err(ResponseError::InconsistentGroupProtocol.into());
    }
    let names = request.protocols.iter().map(|protocol| &protocol.name);
    check_lengths(
        names
            .chain([&request.member_id, &request.protocol_type])
            .chain(&request.group_instance_id),
    )?;
    let protocols = request.protocols.into_iter().map(|it| Protocol {
        name: it.name,
        metadata: it.metadata,
    });
    let join = Join {
        member: request.member_id,
        instance: request.group_instance_id,
        client: asker.client(),
        session_ms: request.session_timeout_ms,
        rebalance_ms: match request.rebalance_timeout_ms {
            ..0 => request.session_timeout_ms,
            given_ms => given_ms,
        },
        protocol_type: request.protocol_type,
        protocols: protocols.collect(),
        takes_id_first: version >= 4,
        can_skip_assignment: version >= 9,
    };
    drop((request.reason, request.unknown_tagged_fields));
    asker
        .ask_patiently(request.group_id.0, Request::Join(join.into()))
        .await
}
