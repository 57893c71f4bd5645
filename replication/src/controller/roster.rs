//! Who takes part in Raft. The roster is replicated, and Raft's configuration is derived from it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::command::MAX_BROKERS;
use super::wire::Sender;

/// The most voters that a cluster may have.
pub const MAX_VOTERS: usize = 9;

/// Each broker may have a replacement on its way in.
pub(super) const MAX_SEATS: usize = 2 * MAX_BROKERS;

/// A member's id. It is drawn when its log is created and kept in it, so a node that lost its log
/// is a stranger and cannot vote as if it remembered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct RaftId(pub u64);

impl RaftId {
    pub fn draw(disk_id: Uuid, rng: &mut Rng) -> Self {
        let (high, low) = disk_id.as_u64_pair();
        // Raft reserves zero.
        Self((Rng::with_seed(high ^ rng.u64(..)).u64(..) ^ low).max(1))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Role {
    Voter,
    /// A learner whose node voted on an earlier disk, or before a refounding. It is promoted next.
    Heir,
    Learner,
}

/// One disk's place in the cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Seat {
    pub id: RaftId,
    pub node: i32,
    pub disk_id: Uuid,
    /// Empty for a node with no peer port.
    pub address: Arc<str>,
    pub role: Role,
}

impl Seat {
    pub fn of(run: &Sender, role: Role) -> Self {
        Self {
            id: run.id,
            node: run.node,
            disk_id: run.disk_id,
            address: run.address.clone(),
            role,
        }
    }

    pub fn is_voter(&self) -> bool {
        self.role == Role::Voter
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Roster {
    seats: BTreeMap<RaftId, Seat>,
    /// Nodes whose vote an operator took away. Being listed does not bring it back.
    pub demoted: BTreeSet<i32>,
}

impl Roster {
    pub fn seat(&self, id: RaftId) -> Option<&Seat> {
        self.seats.get(&id)
    }

    pub fn seats(&self) -> impl ExactSizeIterator<Item = &Seat> {
        self.seats.values()
    }

    /// More than one only while a disk is being replaced.
    pub fn seats_of(&self, node: i32) -> impl Iterator<Item = &Seat> {
        self.seats().filter(move |seat| seat.node == node)
    }

    pub fn voters(&self) -> impl Iterator<Item = &Seat> {
        self.seats().filter(|seat| seat.is_voter())
    }

    pub fn is_voter(&self, id: RaftId) -> bool {
        self.seat(id).is_some_and(Seat::is_voter)
    }

    /// Whether more than half of the voters pass `test`.
    pub fn has_majority(&self, test: impl Fn(&Seat) -> bool) -> bool {
        2 * self.voters().filter(|seat| test(seat)).count() > self.voters().count()
    }

    pub fn has_same_voters(&self, other: &Self) -> bool {
        self.voters()
            .map(|seat| seat.id)
            .eq(other.voters().map(|seat| seat.id))
    }

    pub fn put(&mut self, seat: Seat) {
        self.seats.insert(seat.id, seat);
    }

    pub fn retain(&mut self, keep: impl Fn(&Seat) -> bool) {
        self.seats.retain(|_, seat| keep(seat));
    }

    /// A copy in which `seat` has this role.
    pub fn with_role(&self, seat: &Seat, role: Role) -> Self {
        let mut roster = self.clone();
        roster.put(Seat {
            role,
            ..seat.clone()
        });
        roster
    }

    /// Whether Raft can run with it.
    pub fn is_sound(&self) -> bool {
        (1..=MAX_VOTERS).contains(&self.voters().count())
            && self.seats.len() <= MAX_SEATS
            && self
                .seats
                .iter()
                .all(|(id, seat)| *id == seat.id && id.0 != 0)
    }
}
