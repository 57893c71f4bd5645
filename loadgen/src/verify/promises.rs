//! Which records the cluster has promised to keep: those acknowledged, or in a transaction, committed.

use std::collections::BTreeMap;
use std::ops::Range;

/// For each partition and each of this run's producers, the serial numbers from the first that was
/// promised to the last.
#[derive(Debug, Default)]
pub struct Promises(BTreeMap<(i32, u32), Range<u64>>);

impl Promises {
    pub fn add(&mut self, partition: i32, producer: u32, serials: Range<u64>) {
        let known = self.0.entry((partition, producer));
        let known = known.or_insert_with(|| serials.clone());
        *known = known.start.min(serials.start)..known.end.max(serials.end);
    }

    pub fn merge(&mut self, other: Self) {
        for ((partition, producer), serials) in other.0 {
            self.add(partition, producer, serials);
        }
    }

    /// Each producer that was promised something in `partition`, and what.
    pub fn of(&self, partition: i32) -> impl Iterator<Item = (u32, &Range<u64>)> {
        let entries = self.0.range((partition, 0)..=(partition, u32::MAX));
        entries.map(|(&(_, producer), serials)| (producer, serials))
    }
}
