//! Members that speak the classic protocol in a group of the new one, as during a rolling change.
//!
//! Nobody leads. A join reconciles the member and gives its epoch as the generation, a sync gives its
//! assignment, and a heartbeat has it join again whenever it has a step to take.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{JoinGroupResponse, SyncGroupResponse};

use super::{Consumer, Member};
use crate::groups::embedded::{CONSUMER, Subscription, encode_assignment};
use crate::groups::record::{ClassicProfile, Profile, Progress, Protocol};
use crate::groups::turn::Turn;
use crate::groups::{Answer, Claim, Denial, Join, Reply, Sync, keep};

impl Consumer {
    pub fn join_classic(&mut self, join: &Join, turn: &mut Turn) -> Answer {
        let others = self
            .members
            .values()
            .filter_map(|it| it.profile.classic.as_ref());
        let subscription = Subscription::parse(&join.protocols[0].metadata)
            .filter(|_| {
                join.protocol_type == *CONSUMER && join.suits(others.map(|it| &it.protocols[..]))
            })
            .ok_or(ResponseError::InconsistentGroupProtocol)?;
        let (id, predecessor) = match (&join.instance, join.member.is_empty()) {
            (None, true) if join.takes_id_first => {
                return Ok(Join::invitation(turn.new_member_id(&join.client.id)));
            }
            (None, true) => (turn.new_member_id(&join.client.id), None),
            (Some(instance), true) => (
                turn.new_member_id(instance),
                self.instances.get(instance).cloned(),
            ),
            (None, false) => (keep(&join.member), None),
            (Some(_), false) => {
                let (member, instance) = (join.member.clone(), join.instance.clone());
                self.check_member(&Claim {
                    member,
                    instance,
                    epoch: -1,
                })?;
                (keep(&join.member), None)
            }
        };
        let owned = subscription.owned(turn.catalog());
        let profile = Profile {
            instance: join.instance.as_ref().map(keep),
            rack: subscription.rack,
            client: join.client.clone(),
            topics: subscription.topics,
            pattern: None,
            rebalance_ms: join.rebalance_ms,
            assignor: None,
            classic: Some(ClassicProfile {
                session_ms: join.session_ms,
                protocols: join.protocols.iter().map(Protocol::kept).collect(),
            }),
        };
        self.admit(&id, predecessor, profile, turn)?;
        self.plan(turn);
        self.reconcile(&id, Some(&owned), turn);
        let member = self.members.get_mut(&id).expect("has joined");
        member.hear(turn);
        (member.owes_sync, member.deadline_ms) = (true, Some(turn.wake_in(join.rebalance_ms)));
        let response = JoinGroupResponse::default()
            .with_generation_id(member.current.epoch)
            .with_protocol_type(Some(CONSUMER.into()))
            .with_protocol_name(Some(keep(&join.protocols[0].name)))
            .with_member_id(id);
        Ok(Reply::Joined(response.into()))
    }

    /// Takes in a sign of life from a classic member.
    fn hear_classic(&mut self, claim: &Claim, turn: &mut Turn) -> Result<&mut Member, Denial> {
        let member = self.check_member(claim)?;
        member
            .profile
            .classic
            .as_ref()
            .ok_or(ResponseError::UnknownMemberId)?;
        member.check_generation(claim)?;
        let member = self.members.get_mut(&claim.member).expect("just checked");
        member.hear(turn);
        Ok(member)
    }

    pub fn sync_classic(&mut self, sync: &Sync, turn: &mut Turn) -> Answer {
        let target_epoch = self.target_epoch;
        let member = self.hear_classic(&sync.claim, turn)?;
        let protocol = &member
            .profile
            .classic
            .as_ref()
            .expect("just heard")
            .protocols[0];
        if sync.protocol_type.as_ref().is_some_and(|it| it != CONSUMER)
            || sync
                .protocol
                .as_ref()
                .is_some_and(|it| *it != protocol.name)
        {
            return Err(ResponseError::InconsistentGroupProtocol.into());
        }
        if member.current.epoch < target_epoch && member.current.progress != Progress::Revoking {
            return Err(ResponseError::RebalanceInProgress.into());
        }
        (member.owes_sync, member.deadline_ms) = (false, None);
        let assigned = member.current.assigned.keys();
        let response = SyncGroupResponse::default()
            .with_protocol_type(Some(CONSUMER.into()))
            .with_protocol_name(Some(protocol.name.clone()))
            .with_assignment(encode_assignment(
                assigned,
                &protocol.metadata,
                turn.catalog(),
            ));
        Ok(Reply::Synced(response.into()))
    }

    pub fn heartbeat_classic(&mut self, claim: &Claim, turn: &mut Turn) -> Result<(), Denial> {
        self.hear_classic(claim, turn)?;
        self.plan(turn);
        let member = &self.members[&claim.member];
        let Member {
            current, target, ..
        } = member;
        // It joins once for all that it waits for, since each join may cost it all that it has.
        let is_there = |it| current.assigned.contains_key(it) || self.is_free_for(member, it);
        let has_step = current.epoch < self.epoch
            || current.progress == Progress::Revoking
            || (current.progress == Progress::Waiting && target.iter().all(is_there));
        if !has_step {
            return Ok(());
        }
        let member = self.members.get_mut(&claim.member).expect("just heard");
        (member.deadline_ms).get_or_insert_with(|| turn.wake_in(member.profile.rebalance_ms));
        Err(ResponseError::RebalanceInProgress.into())
    }

    /// An operator may remove members of either protocol this way.
    pub fn leave_classic(
        &mut self,
        leavers: &[Claim],
        turn: &mut Turn,
    ) -> Vec<Result<(), ResponseError>> {
        let mut gone = std::collections::BTreeSet::new();
        let results = leavers.iter().map(|claim| {
            let named = claim.instance.as_ref().filter(|_| claim.member.is_empty());
            let member = named
                .and_then(|it| self.instances.get(it))
                .unwrap_or(&claim.member)
                .clone();
            let claim = Claim {
                member,
                ..claim.clone()
            };
            self.check_member(&claim).map_err(|denial| denial.error)?;
            gone.insert(claim.member);
            Ok(())
        });
        let results = results.collect();
        self.remove(&Vec::from_iter(gone), turn);
        results
    }
}
