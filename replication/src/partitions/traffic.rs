//! What clients have written to each partition here and read from it, since the node started.

use std::ops::AddAssign;

use dhara_storage::batch::Header;
use dhara_storage::disk::Disk;
use dhara_storage::{LogId, LogKey};
use serde::{Deserialize, Serialize};

use super::{Partitions, Role, Ticket};

/// Bytes are those of whole batches, as they are stored. Replication is not counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Volume {
    pub produced_records: u64,
    pub produced_bytes: u64,
    pub fetched_bytes: u64,
}

impl AddAssign for Volume {
    fn add_assign(&mut self, more: Self) {
        self.produced_records += more.produced_records;
        self.produced_bytes += more.produced_bytes;
        self.fetched_bytes += more.fetched_bytes;
    }
}

/// A partition, as its leader sees it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Led {
    pub key: LogKey,
    pub start: i64,
    pub high_watermark: i64,
    pub log_bytes: u64,
    pub volume: Volume,
}

impl Led {
    /// How many offsets a group that has committed `offset` can still read.
    pub fn lag(&self, offset: i64) -> i64 {
        self.high_watermark
            .saturating_sub(offset.max(self.start))
            .max(0)
    }
}

impl<D: Disk, T: Ticket> Partitions<D, T> {
    pub(super) fn count_produced(&mut self, id: LogId, batch: &Header) {
        let more = Volume {
            produced_records: batch.record_count() as u64,
            produced_bytes: batch.total_bytes() as u64,
            fetched_bytes: 0,
        };
        self.served[id].volume += more;
        self.volume += more;
    }

    pub fn count_fetched(&mut self, key: LogKey, bytes: usize) {
        if let Some(partition) = self.ids.get(&key).and_then(|id| self.served.get_mut(*id)) {
            partition.volume.fetched_bytes += bytes as u64;
        }
        self.volume.fetched_bytes += bytes as u64;
    }

    pub fn volume(&self) -> Volume {
        self.volume
    }

    pub fn led(&self) -> impl Iterator<Item = Led> {
        let led = (self.served.iter())
            .filter(|(_, it)| matches!(it.role, Role::Leader(_)) && !it.is_truncating);
        led.map(|(id, partition)| Led {
            key: partition.key,
            start: self.store.offsets(id).start,
            high_watermark: self.store.state(id).high_watermark,
            log_bytes: self.store.log_bytes(id),
            volume: partition.volume,
        })
    }
}
