//! Wakes a waiting fetch when one of its partitions has more to read, changes its role or goes away.

use dhara_storage::disk::Disk;
use dhara_storage::{LogId, LogKey};
use rustc_hash::FxHashMap;
use slotmap::SlotMap;

use super::{Partitions, Ticket};

slotmap::new_key_type! { pub(super) struct WatchKey; }

/// Each waiting connection has at most one watch on a shard.
pub(super) struct Watches<T> {
    open: SlotMap<WatchKey, T>,
    keys: FxHashMap<T, WatchKey>,
}

impl<T> Default for Watches<T> {
    fn default() -> Self {
        Self {
            open: SlotMap::with_key(),
            keys: FxHashMap::default(),
        }
    }
}

impl<D: Disk, T: Ticket> Partitions<D, T> {
    /// Answers through the outbox once a partition's high watermark is not the one given with it.
    pub fn watch(&mut self, seen: &[(LogKey, i64)], ticket: T) {
        let watch = self.watches.open.insert(ticket);
        self.watches.keys.insert(ticket, watch);
        for &(key, high_watermark) in seen {
            let id = self.find_replica(key.into()).ok().map(|(id, _)| id);
            let Some(id) = id.filter(|id| self.store.state(*id).high_watermark == high_watermark)
            else {
                return self.wake(watch);
            };
            let watches = &mut self.served[id].watches;
            // Watches that ended elsewhere are dropped only when they would cost memory.
            if watches.len() == watches.capacity() {
                watches.retain(|other| self.watches.open.contains_key(*other));
            }
            watches.push(watch);
        }
    }

    pub fn cancel_watch(&mut self, ticket: T) {
        if let Some(watch) = self.watches.keys.remove(&ticket) {
            self.watches.open.remove(watch);
        }
    }

    pub(super) fn wake_watches(&mut self, id: LogId) {
        while let Some(watch) = (self.served.get_mut(id)).and_then(|served| served.watches.pop()) {
            self.wake(watch);
        }
    }

    fn wake(&mut self, watch: WatchKey) {
        if let Some(ticket) = self.watches.open.remove(watch) {
            self.watches.keys.remove(&ticket);
            self.outbox.woken.push(ticket);
        }
    }
}
