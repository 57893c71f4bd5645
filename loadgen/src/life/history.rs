//! The records that `fill` writes to a partition, free of I/O.
//!
//! Each key is written twice, at two offsets anywhere in the log, so compaction changes every
//! stretch of it. With an odd number of records, one key is written once.

use std::ops::Range;

use dhara_storage::batch::{Builder, Codec, HEADER_BYTES};

use super::shuffle::Shuffle;

/// The key of the record that may follow a history, to close its last segment.
pub const SEAL_KEY: &[u8] = b"seal";

const KEY_BYTES: usize = 16;
const VALUE_BYTES: usize = 100;
/// With the framing, among the first 64 records of a batch. The next 8,128 take a byte more.
const RECORD_BYTES: usize = KEY_BYTES + VALUE_BYTES + 9;

#[derive(Clone, Copy, Debug)]
pub struct History {
    pub records: u32,
    records_per_batch: u32,
    /// From an offset to a slot. Slots 2k and 2k + 1 have key k.
    shuffle: Shuffle,
}

impl History {
    pub fn new(records: u32, records_per_batch: u32) -> Self {
        assert!(records_per_batch > 0);
        Self {
            records,
            records_per_batch,
            shuffle: Shuffle::new(records),
        }
    }

    pub fn keys(&self) -> u32 {
        self.records.div_ceil(2)
    }

    pub fn batches(&self) -> u32 {
        self.records.div_ceil(self.records_per_batch)
    }

    pub fn offsets_of(&self, batch: u32) -> Range<u32> {
        let first = batch * self.records_per_batch;
        first
            ..first
                .saturating_add(self.records_per_batch)
                .min(self.records)
    }

    pub fn batch(&self, batch: u32, timestamp_ms: i64) -> Builder {
        let mut builder = Builder::new(Codec::None);
        for offset in self.offsets_of(batch) {
            let (key, value) = (self.key(offset), value(offset.into()));
            builder.push(timestamp_ms, Some(&key), Some(&value));
        }
        builder
    }

    /// In hexadecimal digits.
    pub fn key(&self, offset: u32) -> [u8; KEY_BYTES] {
        let number = u64::from(self.shuffle.forward(offset) / 2);
        std::array::from_fn(|at| b"0123456789abcdef"[(number >> (60 - 4 * at)) as usize & 15])
    }

    /// Whether no later record has the same key.
    pub fn is_latest(&self, offset: u32) -> bool {
        let twin = self.shuffle.forward(offset) ^ 1;
        twin >= self.records || self.shuffle.back(twin) < offset
    }

    /// The size once compacted, if every batch keeps its header.
    pub fn compacted_bytes(&self) -> u64 {
        let kept = (0..self.records).filter(|&offset| self.is_latest(offset));
        let sizes =
            kept.map(|it| RECORD_BYTES as u64 + u64::from(it % self.records_per_batch >= 64));
        sizes.sum::<u64>() + u64::from(self.batches()) * HEADER_BYTES as u64
    }
}

/// The offset, and then incompressible bytes that follow from it.
pub fn value(offset: i64) -> [u8; VALUE_BYTES] {
    let mut value = [0; VALUE_BYTES];
    let (head, rest) = value.split_at_mut(size_of::<i64>());
    head.copy_from_slice(&offset.to_be_bytes());
    fastrand::Rng::with_seed(offset as u64).fill(rest);
    value
}

pub fn seal(offset: i64, timestamp_ms: i64) -> Builder {
    let mut builder = Builder::new(Codec::None);
    builder.push(timestamp_ms, Some(SEAL_KEY), Some(&value(offset)));
    builder
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use super::*;

    #[test]
    fn the_latest_records_are_those_that_a_map_would_keep() {
        for records in [1, 2, 7, 1000] {
            let history = History::new(records, 10);
            let map = BTreeMap::from_iter((0..records).map(|it| (history.key(it), it)));
            assert_eq!(map.len(), history.keys() as usize);
            let latest = (0..records).filter(|&offset| history.is_latest(offset));
            assert!(
                latest.eq(BTreeSet::from_iter(map.into_values())),
                "{records}"
            );
        }
    }

    #[test]
    fn every_stretch_of_the_log_both_loses_and_keeps_records() {
        let history = History::new(20_000, 1000);
        for batch in 0..history.batches() {
            let kept = history
                .offsets_of(batch)
                .filter(|&it| history.is_latest(it));
            assert!((1..1000).contains(&kept.count()), "batch {batch}");
        }
    }

    #[test]
    fn the_compacted_size_is_the_whole_less_each_replaced_record() {
        let history = History::new(450, 200);
        // The size of a batch of as many records as the index.
        let sizes = Vec::from_iter((0..=200).map(|records| match records {
            0 => HEADER_BYTES,
            _ => History::new(records, 200).batch(0, 5).finish().len(),
        }));
        let whole: usize = (0..3).map(|it| history.batch(it, 5).finish().len()).sum();
        let replaced = (0..450).filter(|&offset| !history.is_latest(offset));
        let freed = replaced.map(|it| sizes[it as usize % 200 + 1] - sizes[it as usize % 200]);
        assert_eq!(
            history.compacted_bytes() as usize,
            whole - freed.sum::<usize>()
        );
    }
}
