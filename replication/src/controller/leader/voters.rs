//! The commands that an operator gives about the quorum itself.

use super::duties::View;
use crate::controller::command::{MAX_BROKERS, Member, Quorum, Refusal};
use crate::controller::consensus::Consensus;
use crate::controller::roster::{MAX_VOTERS, RaftId, Role, Roster, Seat};

impl View<'_> {
    /// The roster in which `node` votes.
    pub fn add_voter(&self, node: i32) -> Result<Roster, Refusal> {
        let (image, roster) = (&self.state.image, &*self.state.roster);
        if roster.seats_of(node).any(Seat::is_voter) {
            return Ok(roster.clone());
        }
        let profile = &image
            .broker(node)
            .ok_or(Refusal::UnknownNode(node))?
            .profile;
        let peer = self.peers.registered(profile);
        let peer = peer.filter(|peer| image.is_active(node) && self.is_caught_up(peer));
        let seat = peer.and_then(|peer| roster.seat(peer.sender.id));
        let seat = seat.ok_or_else(|| {
            Refusal::Invalid(format!(
                "Node {node} is down or behind, and only a running node can become a voter."
            ))
        })?;
        if roster.voters().count() >= MAX_VOTERS {
            let reason = format!("A cluster may have at most {MAX_VOTERS} voters.");
            return Err(Refusal::Invalid(reason));
        }
        let mut roster = roster.with_role(seat, Role::Voter);
        roster.demoted.remove(&node);
        Ok(roster)
    }

    /// The roster in which `node` is a learner.
    pub fn remove_voter(&self, node: i32) -> Result<Roster, Refusal> {
        let roster = &*self.state.roster;
        let Some(seat) = roster.seats_of(node).find(|it| it.role != Role::Learner) else {
            let is_known = roster.seats_of(node).next().is_some();
            return (is_known.then(|| roster.clone())).ok_or(Refusal::UnknownNode(node));
        };
        let mut rest = roster.with_role(seat, Role::Learner);
        if rest.voters().next().is_none() {
            return Err(Refusal::Invalid(format!("Node {node} is the only voter.")));
        }
        if !rest.has_majority(|seat| self.is_running(seat)) {
            let down = rest.voters().filter(|seat| !self.is_running(seat));
            let down = Vec::from_iter(down.map(|seat| seat.node));
            return Err(Refusal::Invalid(format!(
                "Without node {node}, too few voters would be running for a quorum. First start \
                 or remove those that are down: {down:?}."
            )));
        }
        if rest.demoted.len() >= MAX_BROKERS {
            rest.demoted.pop_first();
        }
        rest.demoted.insert(node);
        Ok(rest)
    }

    /// The roster without `node`, which is to be unregistered.
    pub fn unseat(&self, node: i32) -> Result<Roster, Refusal> {
        let mut roster = Roster::clone(&self.state.roster);
        if roster.seats_of(node).any(Seat::is_voter) {
            return Err(Refusal::Invalid(format!(
                "Node {node} is a voter. First remove it from the voters."
            )));
        }
        roster.retain(|seat| seat.node != node);
        Ok(roster)
    }

    /// The running voter that can take over the soonest.
    pub fn successor(&self, consensus: &Consensus) -> Option<RaftId> {
        (self.state.roster.voters())
            .filter(|seat| seat.id != consensus.id() && self.is_running(seat))
            .max_by_key(|seat| (consensus.matched(seat.id), std::cmp::Reverse(seat.node)))
            .map(|seat| seat.id)
    }

    pub fn describe(&self, consensus: &Consensus) -> Quorum {
        let roster = &self.state.roster;
        let member = |seat: &Seat| Member {
            node: seat.node,
            disk_id: seat.disk_id,
            address: seat.address.to_string(),
            is_voter: seat.is_voter(),
            matched: consensus.matched(seat.id),
            silent_ms: (self.peers.latest(seat.id)).map(|it| self.peers.clock_ms() - it.heard_ms),
        };
        let mut members = Vec::from_iter(roster.seats().map(member));
        members.sort_by_key(|member| member.node);
        Quorum {
            leader: roster.seat(consensus.id()).expect("a leader votes").node,
            term: consensus.term(),
            committed: consensus.state().index,
            members,
        }
    }

    fn is_running(&self, seat: &Seat) -> bool {
        (self.peers.latest(seat.id))
            .is_some_and(|peer| self.peers.is_following(peer) && !peer.is_stopping())
    }
}
