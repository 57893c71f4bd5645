//! Lets another crate run its coordinators on the simulated shards, and its clients against them.

use std::sync::Arc;
use std::task::Context;

use dhara_storage::disk::SimDisk;
use dhara_storage::{LogKey, Step};
use fastrand::Rng;
use uuid::Uuid;

use super::World;
use crate::controller::NewTopic;
use crate::metadata::Image;
use crate::partitions::{AppendResult, Now, Partitions, owner};

/// A guest's tickets begin here.
pub const FIRST_TICKET: u64 = 1 << 32;

pub type Logs = Partitions<SimDisk, u64>;

/// One shard of one run of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub node: usize,
    pub incarnation: u64,
    pub shard: usize,
    pub shards: usize,
}

pub trait Guest {
    /// They are compacted if they have a `cleanup.policy`.
    fn topics(&self) -> Vec<NewTopic>;

    fn follow_image(&mut self, place: Place, image: &Arc<Image>, changed: &[Uuid], now: Now);

    /// Follows each poll of a shard's logs, and says when it is next due.
    fn poll(
        &mut self,
        place: Place,
        logs: &mut Logs,
        cx: &mut Context<'_>,
        now: Now,
    ) -> Option<u64>;

    fn handle_produced(&mut self, ticket: u64, result: AppendResult);

    /// Lets its clients act, every few milliseconds.
    fn step(&mut self, stage: &mut Stage<'_>);

    /// Once the cluster has healed, this is asked until it holds.
    fn check_settled(&mut self, stage: &mut Stage<'_>) -> Result<(), String>;
}

/// The cluster, as a guest's clients see it.
pub struct Stage<'a>(&'a mut World);

impl Stage<'_> {
    pub fn now_ms(&self) -> u64 {
        self.0.now_ms
    }

    pub fn random(&mut self) -> &mut Rng {
        &mut self.0.random
    }

    /// The newest that any controller has given out.
    pub fn image(&self) -> &Arc<Image> {
        &self.0.ledger.image
    }

    /// Whether the storm is over.
    pub fn is_calm(&self) -> bool {
        self.0.is_calm
    }

    /// By the metadata of any node.
    pub fn believed_leader(&mut self, key: LogKey) -> Option<usize> {
        self.0.believed_leader(key)
    }

    /// Whether it has a process, which may be paused.
    pub fn is_up(&self, node: usize) -> bool {
        self.0.hosts[node].process.is_some()
    }

    /// The shard that would own a log on a node that can act now. It is polled afterwards.
    pub fn shard(&mut self, node: usize, key: LogKey) -> Option<(Place, &mut Logs, Now)> {
        let now_ms = self.0.now_ms;
        let process = self.0.hosts[node].running(now_ms)?;
        let (place, now) = (
            process.place(node, owner(key, process.shards.len())),
            process.now(now_ms),
        );
        Some((place, process.owner(key).partitions(), now))
    }

    /// Runs a node's disk until a step of a read is done.
    pub fn finish<T>(&self, node: usize, step: Step<T>) -> T {
        super::clients::finish(&self.0.hosts[node].disk, step)
    }
}

impl World {
    pub(super) fn with_guest<T>(
        &mut self,
        act: impl FnOnce(&mut dyn Guest, &mut Stage<'_>) -> T,
    ) -> Option<T> {
        let mut guest = self.guest.take()?;
        let outcome = act(&mut *guest, &mut Stage(self));
        self.guest = Some(guest);
        Some(outcome)
    }
}
