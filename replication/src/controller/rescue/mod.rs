//! What an operator can do to the metadata of a stopped node. `docs/recovery.md` has the procedures.
//!
//! | Step | Leaves | So the node |
//! |---|---|---|
//! | [`Rescue::set_aside`] | No log | Joins under a new Raft id, and gets the metadata from the others |
//! | [`Rescue::refound`] | A log in which it is the only voter | Is a quorum by itself, which the others join |
//!
//! Both keep the old files, and read them when they are repeated. So either can be interrupted, and
//! a log that was set aside can still be refounded from.

mod salvage;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use fastrand::Rng;
use uuid::Uuid;

pub(super) use salvage::Salvage;

use super::Error;
use super::decide::{self, Holding};
use super::roster::{RaftId, Role, Roster, Seat};
use super::state::State;
use super::store::{self, Change, DiskFolder, Folder, Owner, Store};
use crate::metadata::Image;
use crate::release::Release;

/// What could be read of a stopped node's metadata. The caller keeps brokers out of the folder.
pub struct Rescue {
    path: PathBuf,
    salvage: Salvage,
}

/// A refounding that is worked out, and not yet written.
pub struct Refounding {
    owner: Owner,
    state: State,
}

impl Rescue {
    /// Changes nothing. `dir` need not exist.
    pub fn read(dir: &Path) -> Result<Self, Error> {
        Self::of(store::remains_of_stopped(dir)?, dir)
    }

    #[cfg(test)]
    pub(super) fn read_in(store: &mut Store) -> Result<Self, Error> {
        Self::of(store.remains()?, store.path())
    }

    fn of(files: Vec<store::Remains>, dir: &Path) -> Result<Self, Error> {
        Ok(Self {
            path: dir.to_owned(),
            salvage: Salvage::of(files, dir, Release::THIS.format_level)?,
        })
    }

    pub fn image(&self) -> &Arc<Image> {
        &self.salvage.state.image
    }

    /// The term and the index of the last entry. Of one cluster's folders, the one with the greatest
    /// knows the most.
    pub fn position(&self) -> (u64, u64) {
        (self.salvage.state.term, self.salvage.state.index)
    }

    pub fn voters(&self) -> Vec<i32> {
        let mut nodes = Vec::from_iter(self.salvage.state.roster.voters().map(|seat| seat.node));
        nodes.sort_unstable();
        nodes
    }

    /// Each damaged file, in words.
    pub fn damage(&self) -> &[String] {
        &self.salvage.damage
    }

    /// The changes that are known to be lost to that damage. The last ones cannot be counted.
    pub fn lost_entries(&self) -> u64 {
        self.salvage.lost_entries
    }

    /// Whether all this comes from a log that has been set aside.
    pub fn is_aside(&self) -> bool {
        self.salvage.is_aside
    }

    pub fn set_aside(&self) -> Result<(), Error> {
        Store::new(self.folder()?).set_aside()
    }

    /// Works out a cluster whose only voter is this node, which has these logs.
    pub fn plan(
        &self,
        (node, disk_id): (i32, Uuid),
        holdings: &[Holding],
        wall_ms: i64,
        seed: u64,
    ) -> Refounding {
        let rng = &mut Rng::with_seed(seed);
        let id = RaftId::draw(disk_id, rng);
        let owner = Owner { id, node, disk_id };
        let state = refounded(&self.salvage, owner, holdings, wall_ms, rng);
        Refounding { owner, state }
    }

    pub fn refound(&self, plan: &Refounding) -> Result<(), Error> {
        plan.write(&mut Store::new(self.folder()?))
    }

    fn folder(&self) -> Result<Box<dyn Folder>, Error> {
        Ok(Box::new(DiskFolder::open(&self.path)?))
    }
}

impl Refounding {
    pub fn image(&self) -> &Arc<Image> {
        &self.state.image
    }

    pub(super) fn write(&self, store: &mut Store) -> Result<(), Error> {
        store.set_aside()?;
        let first = || Change::first(self.owner, Some(&self.state)).encode();
        store.open(first).map(drop)
    }
}

/// The state that follows `salvage` when `owner` refounds its cluster.
pub(super) fn refounded(
    salvage: &Salvage,
    owner: Owner,
    holdings: &[Holding],
    wall_ms: i64,
    rng: &mut Rng,
) -> State {
    let old = &salvage.state;
    let image = decide::refound(&old.image, owner.node, holdings, wall_ms, rng);
    let mut roster = Roster::clone(&old.roster);
    roster.retain(|seat| seat.node != owner.node);
    roster.demoted.remove(&owner.node);
    // Each voter's seat is kept without its vote, for that node to inherit when it joins again.
    for seat in old.roster.voters().filter(|seat| seat.node != owner.node) {
        roster = roster.with_role(seat, Role::Heir);
    }
    roster.put(Seat {
        id: owner.id,
        node: owner.node,
        disk_id: owner.disk_id,
        // Its registration fills this in.
        address: "".into(),
        role: Role::Voter,
    });
    State {
        index: old.index + 1,
        // So that a position in this founding is greater than any in an earlier one.
        term: (salvage.term + 1).max(image.first_leader_epoch() as u64),
        roster: roster.into(),
        image: image.into(),
    }
}
