//! JoinGroup: who is let in, and whether that takes a rebalance.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::JoinGroupResponse;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::protocol::StrBytes;

use super::{Classic, INVITATION_BYTES, Member, State};
use crate::groups::embedded::{CONSUMER, Subscription};
use crate::groups::record::Protocol;
use crate::groups::turn::{Need, Ticket, Turn};
use crate::groups::{Denial, Join, Reply, keep};

impl Join {
    /// Tells the client to join again with this id.
    pub(in crate::groups) fn invitation(id: StrBytes) -> Reply {
        let response = JoinGroupResponse::default()
            .with_error_code(ResponseError::MemberIdRequired.code())
            .with_member_id(id);
        Reply::Joined(response.into())
    }

    pub(in crate::groups) fn metadata_bytes(&self) -> usize {
        self.protocols.iter().map(Protocol::memory_bytes).sum()
    }

    /// Whether it has a protocol that each of these members has too.
    pub(in crate::groups) fn suits<'a>(
        &self,
        members: impl Iterator<Item = &'a [Protocol]> + Clone,
    ) -> bool {
        let is_common =
            |own: &Protocol| (members.clone()).all(|all| all.iter().any(|it| it.name == own.name));
        self.protocols.iter().any(is_common)
    }

    fn member(&self, assignment: Bytes) -> Member {
        Member {
            instance: self.instance.as_ref().map(keep),
            client: self.client.clone(),
            session_ms: self.session_ms,
            rebalance_ms: self.rebalance_ms,
            protocols: self.protocols.iter().map(Protocol::kept).collect(),
            assignment,
            joining: None,
            syncing: None,
            owes_sync: false,
            heard_ms: 0,
        }
    }
}

impl Classic {
    /// Answers through `turn`, now or when the rebalance ends.
    pub fn join(&mut self, join: &Join, ticket: Ticket, turn: &mut Turn) -> Result<(), Denial> {
        let is_new = join.member.is_empty();
        let is_invited = join.instance.is_none() && self.invitations.contains_key(&join.member);
        let known = match is_new || is_invited {
            true => (join.instance.as_ref())
                .and_then(|it| self.instances.get(it))
                .cloned(),
            false => {
                self.check_member(&join.member, join.instance.as_ref())?;
                Some(keep(&join.member))
            }
        };
        let old = known.as_ref().map(|id| &self.members[id]);
        self.check_protocols(join, old)?;
        if old.is_none() && self.members.len() >= turn.settings().max_classic_members {
            return Err(ResponseError::GroupMaxSizeReached.into());
        }
        let mut member = join.member(old.map_or_else(Bytes::new, |old| old.assignment.clone()));
        let growth = (member.memory_bytes()).saturating_sub(old.map_or(0, Member::memory_bytes));
        turn.check_room(
            growth,
            Need::of(old.is_some()),
            ResponseError::GroupMaxSizeReached,
        )?;
        if is_new && join.instance.is_none() && join.takes_id_first {
            turn.check_room(
                INVITATION_BYTES,
                Need::Newcomer,
                ResponseError::GroupMaxSizeReached,
            )?;
            let id = turn.new_member_id(&join.client.id);
            self.invitations
                .insert(id.clone(), turn.wake_in(join.session_ms));
            turn.answer(Some(ticket), Ok(Join::invitation(id)));
            return Ok(());
        }

        let id = match is_new {
            true => turn.new_member_id(join.instance.as_ref().unwrap_or(&join.client.id)),
            false => keep(&join.member),
        };
        member.start_session(turn);
        let Some(old_id) = known else {
            self.invitations.remove(&id);
            self.protocol_type = keep(&join.protocol_type);
            self.insert(id.clone(), member);
            self.wait_for_more(turn);
            self.await_rebalance(&id, ticket, turn);
            return Ok(());
        };
        let ending = match is_new {
            true => ResponseError::FencedInstanceId,
            false => ResponseError::RebalanceInProgress,
        };
        let old = self.extract(&old_id, ending, turn);
        (member.instance, member.owes_sync) = (old.instance.clone(), old.owes_sync);
        let is_same = match is_new {
            true => self.reads_the_same(&old, &member),
            false => old.protocols == member.protocols,
        };
        self.insert(id.clone(), member);
        let leads = self.leader.as_ref() == Some(&old_id);
        if leads {
            self.leader = Some(id.clone());
        }
        let response = match self.state {
            // Its last answer was lost. A leader that joins a stable group has seen new metadata.
            State::Completing if is_same && !is_new => self.joined(&id),
            State::Stable if is_same && !is_new && !leads => self.joined(&id),
            State::Stable if is_same && is_new && self.store_replacement(turn) => match leads {
                true if join.can_skip_assignment => self.joined(&id).with_skip_assignment(true),
                // It must not believe that it leads, or it would assign, and that would be ignored.
                true => self
                    .joined(&id)
                    .with_leader(old_id)
                    .with_members(Vec::new()),
                false => self.joined(&id),
            },
            _ => {
                self.await_rebalance(&id, ticket, turn);
                return Ok(());
            }
        };
        turn.answer(Some(ticket), Ok(Reply::Joined(response.into())));
        Ok(())
    }

    fn check_protocols(&self, join: &Join, old: Option<&Member>) -> Result<(), ResponseError> {
        let names =
            |protocols: &[Protocol]| Vec::from_iter(protocols.iter().map(|it| it.name.clone()));
        let is_unchanged = old.is_some_and(|old| names(&old.protocols) == names(&join.protocols));
        let fits = self.members.is_empty()
            || (join.protocol_type == self.protocol_type
                && (is_unchanged || join.suits(self.members.values().map(|it| &it.protocols[..]))));
        fits.then_some(())
            .ok_or(ResponseError::InconsistentGroupProtocol)
    }

    /// Whether a static member's successor can take over its assignment.
    fn reads_the_same(&self, old: &Member, new: &Member) -> bool {
        let topics = |member: &Member| {
            Subscription::parse(&member.metadata(self.protocol.as_ref())).map(|it| it.topics)
        };
        self.protocol_type != *CONSUMER || topics(old) == topics(new)
    }

    /// Stores a stable group in which a static member has a new id, unless it needs a rebalance.
    fn store_replacement(&self, turn: &mut Turn) -> bool {
        let since_ms = self.since_ms.unwrap_or(turn.now.wall_ms);
        self.choose_protocol() == self.protocol
            && turn.log_whole(&[self.record(since_ms, |_, member| member.assignment.clone())])
    }

    fn await_rebalance(&mut self, id: &StrBytes, ticket: Ticket, turn: &mut Turn) {
        self.members.get_mut(id).expect("just put in").joining = Some(ticket);
        self.joining += 1;
        self.rebalance(turn);
    }

    /// What a member is told of the present generation.
    pub(super) fn joined(&self, id: &StrBytes) -> JoinGroupResponse {
        let members = self
            .members
            .iter()
            .take_while(|_| self.leader.as_ref() == Some(id));
        let members = members.map(|(id, member)| {
            JoinGroupResponseMember::default()
                .with_member_id(id.clone())
                .with_group_instance_id(member.instance.clone())
                .with_metadata(member.metadata(self.protocol.as_ref()))
        });
        JoinGroupResponse::default()
            .with_generation_id(self.generation)
            .with_protocol_type(Some(self.protocol_type.clone()))
            .with_protocol_name(self.protocol.clone())
            .with_leader(self.leader.clone().unwrap_or_default())
            .with_member_id(id.clone())
            .with_members(members.collect())
    }
}
