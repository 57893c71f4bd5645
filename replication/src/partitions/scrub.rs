//! Begins the store's rounds of scrubbing, and holds all of a node's shards to one rate.

use dhara_storage::Damage;
use dhara_storage::disk::Disk;

use super::{Now, Partitions, Ticket};
use crate::metadata::Image;

/// How stored batches are checked, unless the metadata has other values.
#[derive(Clone, Copy, Debug)]
pub struct Scrubbing {
    /// For the whole node. With zero, only what a read fails on is looked into.
    pub bytes_per_second: u64,
    /// From the beginning of one round to the next, if the first has ended by then.
    pub interval_ms: u64,
}

pub(super) struct Scrub {
    in_force: Scrubbing,
    /// When the last round began.
    began_ms: Option<u64>,
    due_ms: Option<u64>,
}

impl Scrub {
    pub fn new(in_force: Scrubbing) -> Self {
        Self {
            in_force,
            began_ms: None,
            due_ms: None,
        }
    }

    pub fn follow_settings(&mut self, image: &Image, node: i32, given: Scrubbing) {
        let live = |name| image.node_setting(node, name)?.parse().ok();
        self.in_force = Scrubbing {
            bytes_per_second: live("log.scrub.bytes.per.second").unwrap_or(given.bytes_per_second),
            interval_ms: live("log.scrub.interval.ms").unwrap_or(given.interval_ms),
        };
    }

    pub fn next_deadline_ms(&self) -> Option<u64> {
        self.due_ms
    }
}

impl<D: Disk, T: Ticket> Partitions<D, T> {
    pub(super) fn pace_scrub(&mut self, now: Now) {
        let (scrub, store) = (&mut self.scrub, &mut self.store);
        let (rate, cost) = (scrub.in_force.bytes_per_second, store.take_scrub_cost());
        scrub.due_ms = None;
        if rate == 0 || self.roles.is_closed {
            return store.stop_scrub();
        }
        let pacer = &self.setup.pacers.scrubbing;
        if cost > 0 {
            pacer.charge(cost as usize, rate, now.steady_ms);
        }
        if store.is_scrubbing() {
            scrub.began_ms.get_or_insert(now.steady_ms);
        } else {
            let interval_ms = scrub.in_force.interval_ms;
            let next_ms = (scrub.began_ms).map_or(0, |it| it.saturating_add(interval_ms));
            if now.steady_ms < next_ms {
                scrub.due_ms = Some(next_ms);
                return;
            }
            scrub.began_ms = Some(now.steady_ms);
            store.begin_scrub();
        }
        if store.awaits_scrub() {
            scrub.due_ms = Some(pacer.ready_ms()).filter(|ready_ms| *ready_ms > now.steady_ms);
            if scrub.due_ms.is_none() {
                store.allow_scrub();
            }
        }
    }

    /// What this shard's replicas are known to be unable to give.
    pub fn damage(&self) -> impl Iterator<Item = Damage> {
        self.store.damage()
    }
}
