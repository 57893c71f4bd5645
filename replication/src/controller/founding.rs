//! How the listed voters found a cluster.
//!
//! A founding is an election that one node, the founder, wins with the vote of every listed voter.
//! A voter gives it durably, and only while its log is empty. So:
//!
//! - no cluster is founded while any listed voter belongs to one;
//! - once it is, nothing that an earlier founder left in the network can fill a log, because its
//!   term is lower;
//! - the founder keeps nothing before it has won, and an empty node votes in ordinary elections
//!   too. After any crash, either some log holds the founding and its owner is elected, or none
//!   does and the founding starts again.
//!
//! The founder is the lowest listed node. But a node that holds a cluster in which nothing has
//! happened, and whose other voters have all lost their disks, founds anew.

use fastrand::Rng;

use super::consensus::Consensus;
use super::decide;
use super::peers::Peers;
use super::roster::{Role, Roster, Seat};
use super::state::State;
use super::wire::{Ballot, Body, Outbox, Sender, To};

/// The state of a new cluster of these voters.
pub(super) fn found<'a>(
    voters: impl IntoIterator<Item = &'a Sender>,
    term: u64,
    rng: &mut Rng,
) -> State {
    let mut roster = Roster::default();
    for voter in voters {
        roster.put(Seat::of(voter, Role::Voter));
    }
    State::founding(term, roster, decide::found_cluster(rng))
}

/// What `node` last said, if that was that it is empty and has the same list.
pub(super) fn report<'a>(
    node: i32,
    listed: &[i32],
    peers: &'a Peers,
) -> Option<(&'a Sender, Ballot)> {
    let runs = (peers.iter()).filter(|(_, peer)| peer.sender.node == node && peers.is_heard(peer));
    let (_, peer) = runs.max_by_key(|(_, peer)| (peer.heard_ms, peer.first_heard_ms))?;
    let join = peer.join().filter(|join| join.listed == listed)?;
    Some((&peer.sender, join.ballot?))
}

/// Takes the founder's next step, if this node is the founder.
pub(super) fn advance(
    me: &Sender,
    listed: &[i32],
    peers: &Peers,
    consensus: &mut Consensus,
    rng: &mut Rng,
    outbox: &mut Outbox,
) {
    if !listed.contains(&me.node) || !consensus.is_unused() || !consensus.keeper.is_idle() {
        return;
    }
    let others = listed.iter().filter(|node| **node != me.node);
    let reports: Option<Vec<_>> = others.map(|node| report(*node, listed, peers)).collect();
    let Some(reports) = reports else {
        return;
    };
    let voters = || reports.iter().map(|(sender, _)| *sender).chain([me]);
    let state = consensus.state();
    let is_founder = if state.is_blank() {
        listed[0] == me.node
    } else {
        !(state.roster).has_majority(|seat| voters().any(|voter| voter.id == seat.id))
    };
    if !is_founder {
        return;
    }

    let free_terms = (reports.iter()).map(|(_, it)| it.term + u64::from(it.vote != me.id));
    let term = free_terms.fold(consensus.term() + 1, u64::max);
    let mut unpromised = (reports.iter())
        .filter(|(_, ballot)| ballot.term < term)
        .peekable();
    if unpromised.peek().is_some() {
        let canvass = |sender: &Sender| (To::Member(sender.id), Body::Canvass { term });
        outbox.extend(unpromised.map(|(sender, _)| canvass(sender)));
        return;
    }
    let state = found(voters(), term, rng);
    let cluster = state.image.cluster_id();
    tracing::info!("founded cluster {cluster}, with nodes {listed:?} as its voters");
    consensus.found(state);
}
