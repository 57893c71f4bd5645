//! A group of the classic protocol, whose members agree on an assignment that one of them works out.
//!
//! As in Kafka, only a stable or empty group is stored. A rebalance that a failover interrupts
//! starts again from the last generation, whose members are the only ones with assignments.

mod join;
mod rebalance;

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::SyncGroupResponse;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::protocol::StrBytes;

use super::embedded::{CONSUMER, Subscription};
use super::record::{Client, Enrolment, Generation, Protocol, Record};
use super::turn::{Ticket, Turn, after};
use super::{Answer, Claim, Reply, Sync};

const MEMBER_BYTES: usize = 768;
const INVITATION_BYTES: usize = 640;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    #[default]
    Empty,
    /// Members join. It ends when all have and `earliest_ms` has come, or at the deadline.
    Preparing {
        earliest_ms: u64,
    },
    /// The leader is working out the assignment.
    Completing,
    Stable,
}

pub(super) struct Member {
    pub instance: Option<StrBytes>,
    pub client: Client,
    pub session_ms: i32,
    pub rebalance_ms: i32,
    /// Never empty.
    pub protocols: Vec<Protocol>,
    /// The last that it was given, which it may still be reading.
    pub assignment: Bytes,
    joining: Option<Ticket>,
    syncing: Option<Ticket>,
    /// It has been told of this generation, and has not asked for its assignment.
    owes_sync: bool,
    heard_ms: u64,
}

#[derive(Default)]
pub(super) struct Classic {
    state: State,
    /// When the group became stable or empty, by the wall clock.
    pub since_ms: Option<i64>,
    pub generation: i32,
    /// Empty for a group that only keeps offsets.
    pub protocol_type: StrBytes,
    pub protocol: Option<StrBytes>,
    leader: Option<StrBytes>,
    pub members: BTreeMap<StrBytes, Member>,
    /// The member of each static instance.
    instances: BTreeMap<StrBytes, StrBytes>,
    /// Ids that were given out and have not joined, with when they lapse.
    invitations: BTreeMap<StrBytes, u64>,
    /// How many members wait in a join.
    joining: usize,
    /// When members that have not joined, or not synced, are given up on.
    deadline_ms: Option<u64>,
    member_bytes: usize,
}

impl Member {
    fn memory_bytes(&self) -> usize {
        let protocols: usize = self.protocols.iter().map(Protocol::memory_bytes).sum();
        let instance = self.instance.as_ref().map_or(0, |it| it.len());
        MEMBER_BYTES + 2 * (self.client.id.len() + instance) + protocols + self.assignment.len()
    }

    fn metadata(&self, protocol: Option<&StrBytes>) -> Bytes {
        let chosen = self.protocols.iter().find(|it| Some(&it.name) == protocol);
        chosen.map_or_else(Bytes::new, |it| it.metadata.clone())
    }

    /// One that waits for the group does not expire.
    fn expires_ms(&self) -> Option<u64> {
        (self.joining.or(self.syncing).is_none()).then(|| after(self.heard_ms, self.session_ms))
    }

    fn start_session(&mut self, turn: &mut Turn) {
        self.heard_ms = turn.now.steady_ms;
        turn.wake_in(self.session_ms);
    }
}

impl Classic {
    pub fn of(stored: Generation) -> Self {
        let mut group = Self {
            state: if stored.members.is_empty() {
                State::Empty
            } else {
                State::Stable
            },
            since_ms: Some(stored.since_ms),
            generation: stored.number,
            protocol_type: stored.protocol_type,
            protocol: stored.protocol,
            leader: stored.leader,
            ..Self::default()
        };
        for enrolled in stored.members {
            let protocol = Protocol {
                name: group.protocol.clone().unwrap_or_default(),
                metadata: enrolled.subscription,
            };
            let member = Member {
                instance: enrolled.instance,
                client: enrolled.client,
                session_ms: enrolled.session_ms,
                rebalance_ms: enrolled.rebalance_ms,
                protocols: vec![protocol],
                assignment: enrolled.assignment,
                joining: None,
                syncing: None,
                owes_sync: false,
                heard_ms: 0,
            };
            group.insert(enrolled.id, member);
        }
        group
    }

    /// The group as it stands, but for the assignments.
    fn record(&self, since_ms: i64, assignment: impl Fn(&StrBytes, &Member) -> Bytes) -> Record {
        let members = self.members.iter().map(|(id, member)| Enrolment {
            id: id.clone(),
            instance: member.instance.clone(),
            client: member.client.clone(),
            rebalance_ms: member.rebalance_ms,
            session_ms: member.session_ms,
            subscription: member.metadata(self.protocol.as_ref()),
            assignment: assignment(id, member),
        });
        Record::Generation(Some(Generation {
            protocol_type: self.protocol_type.clone(),
            number: self.generation,
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            since_ms,
            members: members.collect(),
        }))
    }

    fn insert(&mut self, id: StrBytes, member: Member) {
        self.member_bytes += member.memory_bytes();
        self.joining += usize::from(member.joining.is_some());
        (self.instances).extend(member.instance.clone().map(|it| (it, id.clone())));
        self.members.insert(id, member);
    }

    /// Takes a member out, and ends the requests in which it waits with `error`.
    fn extract(&mut self, id: &StrBytes, error: ResponseError, turn: &mut Turn) -> Member {
        let mut member = self.members.remove(id).expect("a member");
        self.member_bytes -= member.memory_bytes();
        self.joining -= usize::from(member.joining.is_some());
        member.instance.as_ref().map(|it| self.instances.remove(it));
        turn.answer(member.joining.take(), Err(error.into()));
        turn.answer(member.syncing.take(), Err(error.into()));
        member
    }

    pub fn is_empty(&self) -> bool {
        self.state == State::Empty
    }

    /// Whether nothing would be lost with it.
    pub fn is_blank(&self) -> bool {
        self.is_empty() && self.since_ms.is_none() && self.invitations.is_empty()
    }

    pub fn memory_bytes(&self) -> usize {
        self.member_bytes + self.invitations.len() * INVITATION_BYTES
    }

    pub fn state_name(&self) -> &'static str {
        match self.state {
            State::Empty => "Empty",
            State::Preparing { .. } => "PreparingRebalance",
            State::Completing => "CompletingRebalance",
            State::Stable => "Stable",
        }
    }

    /// The topics that its members read, if that can be told.
    pub fn topics(&self) -> Option<BTreeSet<StrBytes>> {
        let mut topics = BTreeSet::new();
        for member in self.members.values() {
            let subscription = Subscription::parse(&member.protocols[0].metadata);
            topics.extend(
                subscription
                    .filter(|_| self.protocol_type == *CONSUMER)?
                    .topics,
            );
        }
        Some(topics)
    }

    fn check_member(
        &self,
        id: &StrBytes,
        instance: Option<&StrBytes>,
    ) -> Result<(), ResponseError> {
        match instance.map(|instance| self.instances.get(instance)) {
            Some(Some(holder)) if holder != id => Err(ResponseError::FencedInstanceId),
            Some(Some(_)) | None if self.members.contains_key(id) => Ok(()),
            _ => Err(ResponseError::UnknownMemberId),
        }
    }

    /// Takes in a sign of life from a member of this generation.
    fn hear(&mut self, claim: &Claim, turn: &Turn) -> Result<&mut Member, ResponseError> {
        self.check_member(&claim.member, claim.instance.as_ref())?;
        if claim.epoch != self.generation {
            return Err(ResponseError::IllegalGeneration);
        }
        let member = self.members.get_mut(&claim.member).expect("just seen");
        member.heard_ms = turn.now.steady_ms;
        Ok(member)
    }

    pub fn heartbeat(&mut self, claim: &Claim, turn: &Turn) -> Result<(), ResponseError> {
        self.hear(claim, turn)?;
        match self.state {
            State::Preparing { .. } => Err(ResponseError::RebalanceInProgress),
            _ => Ok(()),
        }
    }

    pub fn check_commit(&mut self, claim: &Claim, turn: &Turn) -> Result<(), ResponseError> {
        if claim.epoch < 0 && self.is_empty() {
            return Ok(());
        }
        self.hear(claim, turn)?;
        match self.state {
            State::Completing => Err(ResponseError::RebalanceInProgress),
            _ => Ok(()),
        }
    }

    /// Gives no answer if the request waits for the leader's.
    pub fn sync(
        &mut self,
        sync: &Sync,
        ticket: Ticket,
        turn: &mut Turn,
    ) -> Result<(), ResponseError> {
        let (id, state) = (&sync.claim.member, self.state);
        self.hear(&sync.claim, turn)?;
        if (sync.protocol_type.as_ref()).is_some_and(|it| *it != self.protocol_type)
            || (sync.protocol.is_some() && sync.protocol != self.protocol)
        {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        if let State::Preparing { .. } = state {
            return Err(ResponseError::RebalanceInProgress);
        }
        let member = self.members.get_mut(id).expect("just heard");
        member.owes_sync = false;
        if state == State::Stable {
            let answer = self.synced(&self.members[id]);
            turn.answer(Some(ticket), answer);
            return Ok(());
        }
        let earlier = member.syncing.replace(ticket);
        turn.answer(earlier, Err(ResponseError::RebalanceInProgress.into()));
        if self.leader.as_ref() == Some(id) {
            self.settle(&sync.assignments, turn);
        }
        Ok(())
    }

    fn synced(&self, member: &Member) -> Answer {
        let response = SyncGroupResponse::default()
            .with_protocol_type(Some(self.protocol_type.clone()))
            .with_protocol_name(self.protocol.clone())
            .with_assignment(member.assignment.clone());
        Ok(Reply::Synced(response.into()))
    }

    pub fn leave(&mut self, leavers: &[Claim], turn: &mut Turn) -> Vec<Result<(), ResponseError>> {
        let before = self.members.len();
        let results = leavers.iter().map(
            |Claim {
                 member, instance, ..
             }| {
                // An operator names a static member by its instance alone.
                let named = instance.as_ref().filter(|_| member.is_empty());
                let id = named
                    .and_then(|it| self.instances.get(it))
                    .unwrap_or(member)
                    .clone();
                if self.invitations.remove(&id).is_none() {
                    self.check_member(&id, instance.as_ref())?;
                    self.extract(&id, ResponseError::UnknownMemberId, turn);
                }
                Ok(())
            },
        );
        let results = results.collect();
        self.handle_departures(before, turn);
        results
    }

    /// Has every waiting request sent again, for a group that is about to be replaced.
    pub fn dismiss_waiting(&mut self, turn: &mut Turn) {
        for id in Vec::from_iter(self.members.keys().cloned()) {
            self.extract(&id, ResponseError::RebalanceInProgress, turn);
        }
    }

    /// Holds against nobody a time in which the coordinator could not be reached.
    pub fn renew(&mut self, now_ms: u64) {
        self.members
            .values_mut()
            .for_each(|member| member.heard_ms = now_ms);
        self.deadline_ms = self.deadline_ms.map(|_| after(now_ms, self.rebalance_ms()));
    }

    pub fn describe(&self) -> DescribedGroup {
        let is_stable = self.state == State::Stable;
        let members = self.members.iter().map(|(id, member)| {
            let described = DescribedGroupMember::default()
                .with_member_id(id.clone())
                .with_group_instance_id(member.instance.clone())
                .with_client_id(member.client.id.clone())
                .with_client_host(member.client.host.clone())
                .with_member_assignment(member.assignment.clone());
            match is_stable {
                true => described.with_member_metadata(member.metadata(self.protocol.as_ref())),
                false => described,
            }
        });
        DescribedGroup::default()
            .with_group_state(self.state_name().into())
            .with_protocol_type(self.protocol_type.clone())
            .with_protocol_data(
                self.protocol
                    .clone()
                    .filter(|_| is_stable)
                    .unwrap_or_default(),
            )
            .with_members(members.collect())
    }
}
