//! LeaveGroup, v0-5.

use dhara_replication::metadata::Operation;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{LeaveGroupRequest, LeaveGroupResponse};
use kafka_protocol::protocol::VersionRange;

use super::Asker;
use crate::groups::{Claim, Reply, Request};

pub const VERSIONS: VersionRange = VersionRange { min: 0, max: 5 };

pub async fn handle(asker: Asker<'_>, request: LeaveGroupRequest) -> LeaveGroupResponse {
    let claim = |member, instance| Claim {
        member,
        instance,
        epoch: -1,
    };
    let leavers: Vec<_> = match asker.version() {
        ..3 => vec![claim(request.member_id, None)],
        _ => request
            .members
            .into_iter()
            .map(|it| claim(it.member_id, it.group_instance_id))
            .collect(),
    };
    let answer = async {
        asker.check_named(Operation::Read, &request.group_id)?;
        asker
            .ask(&request.group_id, Request::Leave(leavers.clone()))
            .await
    };
    let response = LeaveGroupResponse::default();
    let mut codes = match answer.await {
        Ok(Reply::Left(results)) => results
            .into_iter()
            .map(|it| it.err().map_or(0, |error| error.code())),
        Ok(_) => unreachable!("a leave's answer"),
        Err(denial) => return response.with_error_code(denial.error.code()),
    };
    if asker.version() < 3 {
        return response.with_error_code(codes.next().expect("one was asked for"));
    }
    let members = leavers.into_iter().zip(codes).map(|(claim, code)| {
        MemberResponse::default()
            .with_member_id(claim.member)
            .with_group_instance_id(claim.instance)
            .with_error_code(code)
    });
    response.with_members(members.collect())
}
