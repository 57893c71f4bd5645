//! A member under the classic protocol. It is eager: it gives up everything before it joins again.

use anyhow::Result;
use kafka_protocol::ResponseError::{MemberIdRequired, RebalanceInProgress};
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::{
    HeartbeatRequest, HeartbeatResponse, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest,
    LeaveGroupResponse, SyncGroupRequest, SyncGroupResponse,
};

use super::{Member, REBALANCE_TIMEOUT_MS, Step};
use crate::clock::Time;
use crate::exchange::Ask;
use crate::groups::range;

/// The Java client's `session.timeout.ms`.
const SESSION_TIMEOUT_MS: i32 = 45_000;

impl Member {
    pub(super) fn ask_classic(&self) -> Ask {
        let (group, id) = (self.terms.group.clone(), self.id.clone());
        match &self.step {
            Step::Join => {
                let protocol = JoinGroupRequestProtocol::default()
                    .with_name(range::NAME.into())
                    .with_metadata(range::subscription(&self.terms.topic));
                let request = JoinGroupRequest::default()
                    .with_group_id(group)
                    .with_member_id(id)
                    .with_session_timeout_ms(SESSION_TIMEOUT_MS)
                    .with_rebalance_timeout_ms(REBALANCE_TIMEOUT_MS)
                    .with_protocol_type("consumer".into())
                    .with_protocols(vec![protocol]);
                Ask::JoinGroup(request)
            }
            Step::Sync(shares) => {
                let request = SyncGroupRequest::default()
                    .with_group_id(group)
                    .with_member_id(id)
                    .with_generation_id(self.epoch)
                    .with_protocol_type(Some("consumer".into()))
                    .with_protocol_name(Some(range::NAME.into()))
                    .with_assignments(shares.clone());
                Ask::SyncGroup(request)
            }
            Step::Heartbeat | Step::Acknowledge => {
                let request = HeartbeatRequest::default()
                    .with_group_id(group)
                    .with_member_id(id)
                    .with_generation_id(self.epoch);
                Ask::Heartbeat(request)
            }
            Step::Leave => {
                let request = LeaveGroupRequest::default()
                    .with_group_id(group)
                    .with_members(vec![MemberIdentity::default().with_member_id(id)]);
                Ask::LeaveGroup(request)
            }
        }
    }

    pub(super) fn handle_joined(&mut self, now: Time, reply: JoinGroupResponse) -> Result<()> {
        if reply.error_code == MemberIdRequired.code() {
            self.id = reply.member_id;
            self.plan(Step::Join, now);
        } else if self.may_go_on(now, reply.error_code, "join")? {
            self.id = reply.member_id;
            self.epoch = reply.generation_id;
            // Only the leader is told of any members.
            let members = reply.members.into_iter().map(|member| member.member_id);
            let terms = &self.terms;
            let shares = range::assign(&terms.topic, terms.partitions, members.collect());
            self.plan(Step::Sync(shares), now);
        }
        Ok(())
    }

    pub(super) fn handle_synced(&mut self, now: Time, reply: &SyncGroupResponse) -> Result<()> {
        if self.may_go_on(now, reply.error_code, "get an assignment from")? {
            self.owned = range::assigned(&self.terms.topic, &reply.assignment)?;
            self.plan(Step::Heartbeat, now + self.interval);
        }
        Ok(())
    }

    pub(super) fn handle_heard(&mut self, now: Time, reply: &HeartbeatResponse) -> Result<()> {
        if self.may_go_on(now, reply.error_code, "stay in")? {
            self.plan(Step::Heartbeat, now + self.interval);
        }
        Ok(())
    }

    pub(super) fn handle_left(&mut self, reply: &LeaveGroupResponse) -> Result<()> {
        self.check(reply.error_code, None, "leave")?;
        for member in &reply.members {
            self.check(member.error_code, None, "leave")?;
        }
        self.due = None;
        Ok(())
    }

    /// False if the group is rebalancing, and the member has turned to joining again.
    fn may_go_on(&mut self, now: Time, code: i16, verb: &str) -> Result<bool> {
        if code == RebalanceInProgress.code() {
            self.owned.clear();
            self.plan(Step::Join, now);
            return Ok(false);
        }
        self.check(code, None, verb)?;
        Ok(true)
    }
}
