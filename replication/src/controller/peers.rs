//! What this node has heard from the others, and what their silence means.
//!
//! Every voter keeps this, so a new leader knows at once who is gone. Silence is measured on a
//! clock that stands still while this node is paused, and counts only while this node hears from a
//! quorum: one that is cut off knows nothing of the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::TICK_MS;
use super::roster::{MAX_SEATS, RaftId, Roster};
use super::wire::{Beat, Join, Sender, Standing};
use crate::metadata::Profile;

/// A longer gap between two calls means that this node was not running.
const MAX_STEP_MS: u64 = 2 * TICK_MS;
/// Runs that are silent for this many sessions are forgotten.
const FORGET_AFTER_SESSIONS: u64 = 40;
const MAX_PEERS: usize = 2 * MAX_SEATS;

/// One run of a node. Times are on the clock of [`Peers`].
pub(super) struct Peer {
    pub sender: Sender,
    pub first_heard_ms: u64,
    pub heard_ms: u64,
    /// When it last showed that it hears this node as its leader.
    answered_ms: Option<u64>,
    is_absent: bool,
    pub beat: Option<Beat>,
}

impl Peer {
    pub fn join(&self) -> Option<&Join> {
        match &self.beat.as_ref()?.standing {
            Standing::Joining(join) => Some(join),
            Standing::Registered { .. } => None,
        }
    }

    pub fn has_applied(&self, index: u64) -> bool {
        self.beat.as_ref().is_some_and(|beat| beat.applied >= index)
    }

    pub fn is_stopping(&self) -> bool {
        let standing = self.beat.as_ref().map(|beat| &beat.standing);
        matches!(standing, Some(Standing::Registered { is_stopping, .. }) if *is_stopping)
    }
}

/// A disk, and the incarnation of a run on it.
pub(super) type RunId = (RaftId, u64);

pub(super) struct Peers {
    me: RunId,
    session_ms: u64,
    clock_ms: u64,
    last_call_ms: Option<u64>,
    /// Silence before this does not count.
    listening_since_ms: u64,
    /// This node is among them.
    peers: BTreeMap<RunId, Peer>,
    /// By node and incarnation.
    ids: BTreeMap<(i32, u64), RaftId>,
    /// Addresses at which nothing listened, and from which nothing has come since.
    absent: BTreeSet<Arc<str>>,
}

impl Peers {
    pub fn new(me: &Sender, session_ms: u64) -> Self {
        Self {
            me: (me.id, me.incarnation),
            session_ms,
            clock_ms: 0,
            last_call_ms: None,
            listening_since_ms: 0,
            peers: BTreeMap::new(),
            ids: BTreeMap::new(),
            absent: BTreeSet::new(),
        }
    }

    pub fn clock_ms(&self) -> u64 {
        self.clock_ms
    }

    pub fn advance(&mut self, now_ms: u64) {
        let last_ms = self.last_call_ms.replace(now_ms).unwrap_or(now_ms);
        self.clock_ms += now_ms.saturating_sub(last_ms).min(MAX_STEP_MS);
    }

    pub fn tick(&mut self, roster: &Roster) {
        if !self.hears_quorum(roster) {
            self.listening_since_ms = self.clock_ms;
        }
        let horizon_ms = self.session_ms.saturating_mul(FORGET_AFTER_SESSIONS);
        (self.peers).retain(|_, peer| self.clock_ms - peer.heard_ms < horizon_ms);
        if self.ids.len() > self.peers.len() {
            (self.ids).retain(|(_, incarnation), id| self.peers.contains_key(&(*id, *incarnation)));
        }
    }

    pub fn hears_quorum(&self, roster: &Roster) -> bool {
        let is_heard = |id| id == self.me.0 || self.runs(id).any(|peer| self.is_heard(peer));
        roster.is_voter(self.me.0) && roster.has_majority(|seat| is_heard(seat.id))
    }

    /// Notes a message. Returns `None` if too many runs are known to take another.
    pub fn hear(&mut self, from: &Sender, is_answer: bool) -> Option<&mut Peer> {
        let run = (from.id, from.incarnation);
        if self.peers.len() >= MAX_PEERS && !self.peers.contains_key(&run) {
            return None;
        }
        self.absent.remove(&from.address);
        let peer = self.peers.entry(run).or_insert_with(|| {
            self.ids.insert((from.node, from.incarnation), from.id);
            Peer {
                sender: from.clone(),
                first_heard_ms: self.clock_ms,
                heard_ms: 0,
                answered_ms: None,
                is_absent: false,
                beat: None,
            }
        });
        (peer.heard_ms, peer.is_absent) = (self.clock_ms, false);
        if is_answer {
            peer.answered_ms = Some(self.clock_ms);
        }
        Some(peer)
    }

    pub fn note_absent(&mut self, address: &str) {
        if self.absent.len() >= MAX_PEERS {
            self.absent.clear();
        }
        self.absent.insert(address.into());
        for (run, peer) in &mut self.peers {
            peer.is_absent |= *run != self.me && *peer.sender.address == *address;
        }
    }

    pub fn is_absent(&self, address: &str) -> bool {
        self.absent.contains(address)
    }

    pub fn iter(&self) -> impl Iterator<Item = (RunId, &Peer)> {
        self.peers.iter().map(|(run, peer)| (*run, peer))
    }

    pub fn get(&self, run: RunId) -> Option<&Peer> {
        self.peers.get(&run)
    }

    pub fn registered(&self, profile: &Profile) -> Option<&Peer> {
        let id = self.ids.get(&(profile.id, profile.incarnation))?;
        self.get((*id, profile.incarnation))
    }

    /// The run of this disk that was heard last.
    pub fn latest(&self, id: RaftId) -> Option<&Peer> {
        (self.runs(id)).max_by_key(|peer| (peer.heard_ms, peer.first_heard_ms))
    }

    /// What a member says beats the roster, which cannot change while nobody can reach it. But a
    /// copy of its folder that runs elsewhere gets nothing while the member itself is heard.
    pub fn address<'a>(&'a self, id: RaftId, roster: &'a Roster) -> Option<&'a Arc<str>> {
        let seated = roster.seat(id).map(|seat| &seat.address);
        let is_there =
            (self.runs(id)).any(|it| Some(&it.sender.address) == seated && self.is_heard(it));
        let said = self
            .latest(id)
            .filter(|_| !is_there)
            .map(|peer| &peer.sender.address);
        said.or(seated).filter(|address| !address.is_empty())
    }

    /// Whether it has spoken just now.
    pub fn is_heard(&self, peer: &Peer) -> bool {
        self.is_me(peer) || (!peer.is_absent && self.is_recent(peer.heard_ms))
    }

    /// Whether it has spoken just now, and hears this node as its leader.
    pub fn is_following(&self, peer: &Peer) -> bool {
        self.is_me(peer)
            || (!peer.is_absent && peer.answered_ms.is_some_and(|at| self.is_recent(at)))
    }

    /// Why a run, which this node may never have heard, counts as gone.
    pub fn death(&self, peer: Option<&Peer>, address: &str) -> Option<&'static str> {
        if peer.is_some_and(|peer| self.is_me(peer)) {
            None
        } else if peer.map_or_else(|| self.is_absent(address), |peer| peer.is_absent) {
            Some("its peer port is closed")
        } else {
            (self.silence_ms(peer) >= self.session_ms).then_some("it has fallen silent")
        }
    }

    pub fn silence_ms(&self, peer: Option<&Peer>) -> u64 {
        let heard_ms = peer.map_or(0, |peer| peer.heard_ms);
        self.clock_ms - heard_ms.max(self.listening_since_ms)
    }

    /// Whether it has not answered this node, its leader since `since_ms`, for a whole session.
    pub fn is_deaf(&self, peer: &Peer, since_ms: u64) -> bool {
        let last_ms = (peer.answered_ms.unwrap_or(0)).max(since_ms.max(self.listening_since_ms));
        !self.is_me(peer) && self.clock_ms - last_ms >= self.session_ms
    }

    fn is_me(&self, peer: &Peer) -> bool {
        (peer.sender.id, peer.sender.incarnation) == self.me
    }

    fn is_recent(&self, at_ms: u64) -> bool {
        self.clock_ms - at_ms <= (self.session_ms / 2).max(MAX_STEP_MS)
    }

    fn runs(&self, id: RaftId) -> impl Iterator<Item = &Peer> {
        (self.peers.range((id, 0)..=(id, u64::MAX))).map(|(_, peer)| peer)
    }
}
