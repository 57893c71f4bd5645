//! What other threads measure for the shards, which may make no blocking call.

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64};

use super::{Pulse, ShardPulse};
use crate::clock;
use crate::shard::Node;

const INTERVAL_MS: u64 = 1_000;
const NOBODY: i32 = -1;

/// On cache lines of its own, away from what every request reads.
#[repr(align(128))]
pub struct Vitals {
    started_ms: i64,
    memory_limit_bytes: u64,
    controller: AtomicI32,
    is_stopping: AtomicBool,
    due_ms: AtomicU64,
    resident_bytes: AtomicU64,
    disk_bytes: AtomicU64,
    disk_free_bytes: AtomicU64,
}

impl Vitals {
    pub fn new(memory_limit_bytes: u64) -> Self {
        Self {
            started_ms: clock::wall_ms(),
            memory_limit_bytes,
            controller: NOBODY.into(),
            is_stopping: false.into(),
            due_ms: 0.into(),
            resident_bytes: 0.into(),
            disk_bytes: 0.into(),
            disk_free_bytes: 0.into(),
        }
    }

    pub fn set_controller(&self, node: Option<i32>) {
        self.controller.store(node.unwrap_or(NOBODY), Relaxed);
    }

    pub fn note_stop(&self) {
        self.is_stopping.store(true, Relaxed);
    }

    /// Does nothing more than once a second. What cannot be read keeps its last value.
    pub fn measure(&self, data_dir: &Path) {
        let now_ms = clock::steady_ms();
        if now_ms < self.due_ms.load(Relaxed) {
            return;
        }
        self.due_ms.store(now_ms + INTERVAL_MS, Relaxed);
        if let Ok(disk) = rustix::fs::statvfs(data_dir) {
            (self.disk_bytes).store(disk.f_blocks * disk.f_frsize, Relaxed);
            (self.disk_free_bytes).store(disk.f_bavail * disk.f_frsize, Relaxed);
        }
        let sizes = std::fs::read_to_string("/proc/self/statm").unwrap_or_default();
        if let Some(Ok(pages)) = sizes.split(' ').nth(1).map(str::parse::<u64>) {
            (self.resident_bytes).store(pages * rustix::param::page_size() as u64, Relaxed);
        }
    }
}

impl Node {
    fn controller(&self) -> Option<i32> {
        Some(self.vitals.controller.load(Relaxed))
            .filter(|node| *node != NOBODY && !self.may_be_cut_off.load(Relaxed))
    }

    /// Why clients should not be sent here.
    pub fn unreadiness(&self) -> Option<&'static str> {
        if self.vitals.is_stopping.load(Relaxed) {
            Some("stopping")
        } else if !self.is_serving.load(Relaxed) {
            Some("waiting to join the cluster")
        } else if self.controller().is_none() {
            Some("out of touch with the controller")
        } else {
            None
        }
    }

    pub(super) fn pulse(&self, shards: Vec<ShardPulse>) -> Pulse {
        let vitals = &self.vitals;
        Pulse {
            started_ms: vitals.started_ms,
            taken_ms: clock::steady_ms(),
            controller: self.controller(),
            resident_bytes: vitals.resident_bytes.load(Relaxed),
            memory_limit_bytes: vitals.memory_limit_bytes,
            disk_bytes: vitals.disk_bytes.load(Relaxed),
            disk_free_bytes: vitals.disk_free_bytes.load(Relaxed),
            is_disk_full: self.allowance.spare_bytes() == 0,
            shards,
        }
    }
}
