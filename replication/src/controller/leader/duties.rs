//! What the leader does unasked: it seats and registers nodes, fences them, and lets them back.
//!
//! Each duty is worked out afresh from the state and from what is being heard. None is queued, so
//! none can outlive its reason or be lost with a leader.

use crate::controller::command::{Command, Refusal};
use crate::controller::peers::{Peer, Peers};
use crate::controller::roster::{MAX_SEATS, MAX_VOTERS, Role, Roster, Seat};
use crate::controller::state::State;
use crate::controller::wire::{Join, Standing};
use crate::metadata::{Broker, Liveness};

/// A node is refused once the holder of its id has been heard for this long after it.
const RIVALRY_MS: u64 = 5000;
/// A learner that never registered loses its seat after this much silence.
const ABANDONED_MS: u64 = 30_000;

/// One entry's worth of change.
pub(super) struct Duty {
    pub command: Option<Command>,
    pub roster: Option<Roster>,
    /// For the log.
    pub news: String,
}

pub(super) enum Verdict {
    Do(Box<Duty>),
    /// The node is told why it must wait.
    Wait(String),
    /// The node is told why it must end.
    Dismiss(String),
}

/// What the leader knows.
pub(super) struct View<'a> {
    /// With every proposal applied.
    pub state: &'a State,
    pub peers: &'a Peers,
    /// On the clock of `peers`.
    pub leading_since_ms: u64,
    /// A node that has applied this much has caught up.
    pub recent_index: u64,
    /// The last change of the voters is at or before this.
    pub voters_index: u64,
    pub may_change_voters: bool,
}

impl View<'_> {
    pub fn is_caught_up(&self, peer: &Peer) -> bool {
        peer.has_applied(self.recent_index) && self.peers.is_following(peer)
    }

    /// The next step towards registering a run that wishes it.
    pub fn admission(&self, peer: &Peer) -> Option<Verdict> {
        let join = peer.join().filter(|_| self.peers.is_heard(peer))?;
        let (image, roster) = (&self.state.image, &*self.state.roster);
        let (node, profile) = (peer.sender.node, &join.profile);
        let holder = image.broker(node);
        if holder.is_some_and(|holder| holder.profile.incarnation == profile.incarnation) {
            return None;
        }
        if profile.format_level < image.format_level() {
            let (cluster, node) = (image.format_level(), profile.format_level);
            let refusal = Refusal::FormatTooOld { cluster, node };
            return Some(Verdict::Dismiss(refusal.to_string()));
        }

        let seat = roster.seat(peer.sender.id);
        let is_incumbent = seat.is_some_and(|seat| {
            seat.role != Role::Learner
                || holder.is_some_and(|it| it.profile.disk_id == seat.disk_id)
        });
        let rivals = || (roster.seats_of(node)).filter(|seat| seat.id != peer.sender.id);
        let rivalry = |seat: &Seat| self.rivalry(peer, self.peers.latest(seat.id), &seat.address);
        if !is_incumbent && let Some(verdict) = rivals().find_map(rivalry) {
            return Some(verdict);
        }
        // A folder is locked, so a second run at another address has a copy.
        if let Some(run) = holder.and_then(|holder| self.peers.registered(&holder.profile))
            && run.sender.address != peer.sender.address
            && let Some(verdict) = self.rivalry(peer, Some(run), &run.sender.address)
        {
            return Some(verdict);
        }
        let Some(seat) = seat else {
            return Some(self.seat(peer));
        };
        // Nothing is taken from anybody for a node that has not shown that it works.
        if !self.is_caught_up(peer) {
            return None;
        }
        let (roster, news) = if rivals().next().is_some() {
            // The old disk goes first: it would only make the quorum larger.
            let inherits = rivals().any(|rival| rival.role != Role::Learner);
            let mut roster = roster.with_role(seat, if inherits { Role::Heir } else { seat.role });
            roster.retain(|other| other.node != node || other.id == seat.id);
            (roster, "has a new data folder, which replaces its old one")
        } else if self.is_due_a_vote(seat, join) {
            (roster.with_role(seat, Role::Voter), "becomes a voter")
        } else {
            // Its registration says that another voter may now be lost. That holds only if a restart
            // would tell this one that it votes: the one other disk that knows may be the next to go.
            let is_current = join.replaces == holder.map(|holder| holder.epoch)
                && peer.has_applied(self.voters_index);
            return is_current.then(|| self.register(peer, seat, join));
        };
        (self.may_change_voters).then(|| reseat(roster, format!("node {node} {news}")))
    }

    pub fn liveness(&self, broker: &Broker) -> Option<Verdict> {
        let profile = &broker.profile;
        let peer = self.peers.registered(profile);
        let is_deaf = peer.is_some_and(|peer| self.peers.is_deaf(peer, self.leading_since_ms));
        let death = (self.peers).death(peer, profile.peer_address.as_deref().unwrap_or(""));
        let death = death.or(is_deaf.then_some("it does not hear the controller"));
        let is_stopping = peer.is_some_and(Peer::is_stopping);
        let (liveness, news) = match (broker.liveness, death) {
            (Liveness::Active | Liveness::Stopping, Some(death)) => {
                (Liveness::Fenced, format!("is fenced, as {death}"))
            }
            (Liveness::Active, None) if is_stopping => (Liveness::Stopping, "is stopping".into()),
            (Liveness::Fenced, None) if !is_stopping && self.is_caught_up(peer?) => {
                (Liveness::Active, "is active again".into())
            }
            _ => return None,
        };
        let command = Command::SetLiveness {
            node: profile.id,
            node_epoch: broker.epoch,
            liveness,
        };
        Some(Verdict::Do(Box::new(Duty {
            command: Some(command),
            roster: None,
            news: format!("node {} {news}", profile.id),
        })))
    }

    /// Drops a learner that went away before it had registered.
    pub fn abandonment(&self) -> Option<Verdict> {
        let (image, roster) = (&self.state.image, &self.state.roster);
        let seat = roster.seats().find(|seat| {
            seat.role == Role::Learner
                && (image.broker(seat.node)).is_none_or(|it| it.profile.disk_id != seat.disk_id)
                && self.peers.silence_ms(self.peers.latest(seat.id)) >= ABANDONED_MS
        })?;
        let mut rest = Roster::clone(roster);
        rest.retain(|other| other != seat);
        let news = format!("node {} left before it had joined", seat.node);
        Some(reseat(rest, news))
    }

    /// Whether the holder of a node's id keeps it out.
    fn rivalry(&self, claimant: &Peer, run: Option<&Peer>, address: &str) -> Option<Verdict> {
        if self.peers.death(run, address).is_some() {
            return None;
        }
        let node = claimant.sender.node;
        Some(
            match run.is_some_and(|run| run.heard_ms >= claimant.first_heard_ms + RIVALRY_MS) {
                true => Verdict::Dismiss(format!(
                    "Node {node} is already running at {address}, with another data folder. \
                     Start this one with another --node-id, on a folder of its own."
                )),
                false => Verdict::Wait(format!(
                    "the node {node} that has another data folder, at {address}, to fall silent"
                )),
            },
        )
    }

    fn seat(&self, peer: &Peer) -> Verdict {
        if self.state.roster.seats().len() >= MAX_SEATS {
            return Verdict::Dismiss(Refusal::TooManyBrokers.to_string());
        }
        let (node, address) = (peer.sender.node, &peer.sender.address);
        let mut roster = Roster::clone(&self.state.roster);
        roster.put(Seat::of(&peer.sender, Role::Learner));
        reseat(roster, format!("node {node} is joining from {address}"))
    }

    fn is_due_a_vote(&self, seat: &Seat, join: &Join) -> bool {
        let roster = &self.state.roster;
        let is_awaited = join.listed.contains(&seat.node)
            && self.state.image.broker(seat.node).is_none()
            && !roster.demoted.contains(&seat.node);
        (seat.role == Role::Heir || (seat.role == Role::Learner && is_awaited))
            && roster.voters().count() < MAX_VOTERS
    }

    fn register(&self, peer: &Peer, seat: &Seat, join: &Join) -> Verdict {
        let moved = Seat::of(&peer.sender, seat.role);
        let roster = (moved != *seat).then(|| self.state.roster.with_role(&moved, seat.role));
        let command = Command::Register {
            profile: join.profile.clone(),
            clean_epoch: join.clean_epoch,
        };
        Verdict::Do(Box::new(Duty {
            command: Some(command),
            roster,
            news: format!("node {} has joined the cluster", seat.node),
        }))
    }
}

/// Why a run that was registered must end, going by the applied state. It may no longer get the log.
pub(super) fn dismissal(state: &State, peer: &Peer) -> Option<String> {
    let beat = peer.beat.as_ref()?;
    let Standing::Registered { epoch, .. } = beat.standing else {
        return None;
    };
    (beat.applied <= state.index).then(|| state.why_ended(&peer.sender, epoch))?
}

fn reseat(roster: Roster, news: String) -> Verdict {
    Verdict::Do(Box::new(Duty {
        command: None,
        roster: Some(roster),
        news,
    }))
}
