//! Wakes a waiting fetch when one of its partitions has more to read, or goes away.

use dhara_storage::disk::Disk;
use dhara_storage::{LogId, LogKey};
use rustc_hash::FxHashMap;
use slotmap::SlotMap;

use super::Partitions;
use crate::shard::calls::{Call, Responder};

slotmap::new_key_type! { pub(super) struct WatchKey; }

/// Each waiting connection has at most one watch on a shard.
#[derive(Default)]
pub(super) struct Watches {
    open: SlotMap<WatchKey, Responder<()>>,
    keys: FxHashMap<Call, WatchKey>,
}

impl<D: Disk> Partitions<D> {
    /// Answers through the outbox once a partition's high watermark is not the one given with it.
    pub fn watch(&mut self, seen: &[(LogKey, i64)], responder: Responder<()>) {
        let call = responder.call();
        let watch = self.watches.open.insert(responder);
        self.watches.keys.insert(call, watch);
        for &(key, high_watermark) in seen {
            let id = self.find(key.into()).ok();
            let Some(id) = id.filter(|id| self.store.offsets(*id).acknowledged == high_watermark)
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

    pub fn cancel_watch(&mut self, call: Call) {
        if let Some(watch) = self.watches.keys.remove(&call) {
            self.watches.open.remove(watch);
        }
    }

    pub(super) fn wake_watches(&mut self, id: LogId) {
        while let Some(watch) = (self.served.get_mut(id)).and_then(|served| served.watches.pop()) {
            self.wake(watch);
        }
    }

    fn wake(&mut self, watch: WatchKey) {
        if let Some(responder) = self.watches.open.remove(watch) {
            self.watches.keys.remove(&responder.call());
            self.outbox.woken.push(responder);
        }
    }
}
