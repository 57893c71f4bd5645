//! A machine: its disks, and the ways in which its process starts and ends.

use dhara_storage::disk::SimDisk;
use fastrand::Rng;
use uuid::Uuid;

use super::World;
use super::process::Process;
use crate::controller::MemoryFolder;

pub(super) struct Host {
    pub disk: SimDisk,
    pub folder: MemoryFolder,
    pub disk_id: Uuid,
    /// The broker epoch in which it last stopped cleanly.
    pub clean_epoch: Option<i64>,
    pub process: Option<Process>,
    /// When it starts, if it is down.
    pub start_ms: u64,
    /// Without power it does not even refuse connections.
    pub has_power: bool,
    pub paused_until_ms: u64,
    /// Its disks finish nothing until then.
    pub stalled_until_ms: u64,
    /// Its shards' commands do not reach its controller until then.
    pub muted_until_ms: u64,
    /// It has lost records, and the controller has yet to learn of that.
    pub has_forgotten: bool,
    /// It has lost the controller's log, and has yet to get it back.
    pub lacks_metadata: bool,
}

impl Host {
    pub fn new(random: &mut Rng) -> Self {
        let disk = SimDisk::new(random.u64(..));
        disk.set_erratic(random.bool());
        Self {
            disk,
            folder: MemoryFolder::default(),
            disk_id: Uuid::from_u128(random.u128(..)),
            clean_epoch: None,
            process: None,
            start_ms: random.u64(..500),
            has_power: true,
            paused_until_ms: 0,
            stalled_until_ms: 0,
            muted_until_ms: 0,
            has_forgotten: false,
            lacks_metadata: false,
        }
    }

    /// The process, if it can act now.
    pub fn running(&mut self, now_ms: u64) -> Option<&mut Process> {
        self.process
            .as_mut()
            .filter(|_| now_ms >= self.paused_until_ms)
    }
}

impl World {
    /// `kill -9`, and a start within `most_ms`.
    pub(super) fn kill(&mut self, node: usize, most_ms: u64) {
        let host = &mut self.hosts[node];
        (host.process, host.paused_until_ms) = (None, 0);
        host.start_ms = self.now_ms + self.random.u64(..=most_ms);
        host.disk.set_failing(false);
    }

    pub(super) fn cut_power(&mut self, node: usize, most_ms: u64) {
        self.kill(node, most_ms);
        let host = &mut self.hosts[node];
        host.disk.lose_power();
        host.folder.lose_power(self.random.u64(..));
        host.has_power = false;
        host.has_forgotten |= self.scenario.is_relaxed;
    }

    /// The controller's log is gone, and the partitions' logs are not.
    pub(super) fn lose_metadata(&mut self, node: usize, most_ms: u64) {
        self.kill(node, most_ms);
        let host = &mut self.hosts[node];
        (host.folder, host.lacks_metadata) = (MemoryFolder::default(), true);
    }

    pub(super) fn wipe(&mut self, node: usize, most_ms: u64) {
        self.hosts[node] = Host::new(&mut self.random);
        self.hosts[node].has_forgotten = true;
        self.kill(node, most_ms);
    }
}
