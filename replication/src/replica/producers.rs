//! The idempotent producers of one partition: each one's epoch, and its last five batches, so that a
//! retry gets its original offset and a gap is refused.

use std::collections::BTreeMap;

use dhara_storage::batch::Header;
use serde::{Deserialize, Serialize};

/// As many as a client may have in flight.
const REMEMBERED: usize = 5;

/// What one producer costs in one partition, with its share of the map.
pub const PRODUCER_BYTES: usize = 168;

/// Where a batch went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Original {
    pub base_offset: i64,
    pub next_offset: i64,
    pub max_timestamp: i64,
}

/// What to do with a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Append,
    /// Append it, from a producer of which nothing is known, whatever its sequence (KIP-360).
    AppendFromStranger,
    Duplicate(Original),
    OutOfOrder,
    StaleEpoch,
}

/// The newest batch comes first. Sequences have no gaps, so they follow from the counts.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Producer {
    epoch: i16,
    next_sequence: i32,
    last_write_ms: i64,
    /// Zero where there is no batch.
    counts: [u32; REMEMBERED],
    base_offsets: [i64; REMEMBERED],
    max_timestamps: [i64; REMEMBERED],
}

/// Sequences wrap from `i32::MAX` to zero.
fn wrap(sequence: i32) -> i32 {
    sequence & i32::MAX
}

fn count(batch: &Header) -> u32 {
    batch.last_offset_delta().cast_unsigned() + 1
}

fn push_front<T: Copy>(values: &mut [T; REMEMBERED], value: T) {
    values.copy_within(..REMEMBERED - 1, 1);
    values[0] = value;
}

impl Producer {
    fn original_of(&self, batch: &Header) -> Option<Original> {
        let mut sequence = self.next_sequence;
        let at = self.counts.iter().position(|&remembered| {
            sequence = wrap(sequence.wrapping_sub_unsigned(remembered));
            (sequence, remembered) == (batch.base_sequence(), count(batch))
        })?;
        Some(Original {
            base_offset: self.base_offsets[at],
            next_offset: self.base_offsets[at] + i64::from(self.counts[at]),
            max_timestamp: self.max_timestamps[at],
        })
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Producers(BTreeMap<i64, Box<Producer>>);

impl Producers {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn judge(&self, batch: &Header) -> Verdict {
        if batch.producer_id() < 0 {
            return Verdict::Append;
        }
        let Some(producer) = self.0.get(&batch.producer_id()) else {
            return Verdict::AppendFromStranger;
        };
        let (epoch, sequence) = (batch.producer_epoch(), batch.base_sequence());
        match epoch.cmp(&producer.epoch) {
            std::cmp::Ordering::Less => Verdict::StaleEpoch,
            std::cmp::Ordering::Greater if sequence == 0 => Verdict::Append,
            std::cmp::Ordering::Greater => Verdict::OutOfOrder,
            std::cmp::Ordering::Equal if sequence == producer.next_sequence => Verdict::Append,
            std::cmp::Ordering::Equal => {
                (producer.original_of(batch)).map_or(Verdict::OutOfOrder, Verdict::Duplicate)
            }
        }
    }

    pub(super) fn apply(&mut self, batch: &Header, now_ms: i64) {
        if batch.producer_id() < 0 {
            return;
        }
        let producer = self.0.entry(batch.producer_id()).or_default();
        // Recovery can meet a producer again that had expired in between.
        if (producer.epoch, producer.next_sequence)
            != (batch.producer_epoch(), batch.base_sequence())
        {
            producer.counts = [0; REMEMBERED];
        }
        producer.epoch = batch.producer_epoch();
        producer.next_sequence = wrap(batch.last_sequence().wrapping_add(1));
        producer.last_write_ms = now_ms;
        push_front(&mut producer.counts, count(batch));
        push_front(&mut producer.base_offsets, batch.base_offset());
        push_front(&mut producer.max_timestamps, batch.max_timestamp());
    }

    /// Forgets the producers that last wrote at or before a time, and says how many they were.
    pub fn expire(&mut self, cutoff_ms: i64) -> usize {
        let before = self.0.len();
        (self.0).retain(|_, producer| producer.last_write_ms > cutoff_ms);
        before - self.0.len()
    }
}

#[cfg(test)]
mod tests {
    use dhara_storage::batch::{Builder, Codec};

    use super::*;

    fn batch(epoch: i16, sequence: i32, records: usize, offset: i64) -> Header {
        let mut builder = Builder::new(Codec::None);
        builder.producer(7, epoch, sequence);
        (0..records).for_each(|_| _ = builder.push(offset + 100, None, None));
        let mut header = *Header::peek(&builder.finish()).unwrap();
        header.set_base_offset(offset);
        header
    }

    fn duplicate(offset: i64) -> Verdict {
        Verdict::Duplicate(Original {
            base_offset: offset,
            next_offset: offset + 2,
            max_timestamp: offset + 100,
        })
    }

    #[test]
    fn the_last_five_batches_are_duplicates_also_across_the_wrap() {
        for first in [0, i32::MAX - 6] {
            let sequence = |number: i32| wrap(first.wrapping_add(2 * number));
            let mut producers = Producers::default();
            assert_eq!(
                producers.judge(&batch(1, first, 2, 0)),
                Verdict::AppendFromStranger
            );
            (0..6).for_each(|n| producers.apply(&batch(1, sequence(n), 2, 10 * i64::from(n)), 0));
            for (name, epoch, sequence, records, verdict) in [
                ("the next", 1, sequence(6), 1, Verdict::Append),
                ("a gap", 1, sequence(7), 2, Verdict::OutOfOrder),
                ("the newest", 1, sequence(5), 2, duplicate(50)),
                ("the fifth newest", 1, sequence(1), 2, duplicate(10)),
                ("the sixth newest", 1, sequence(0), 2, Verdict::OutOfOrder),
                ("another length", 1, sequence(5), 1, Verdict::OutOfOrder),
                ("an older epoch", 0, sequence(6), 2, Verdict::StaleEpoch),
                ("a new epoch", 2, 0, 2, Verdict::Append),
                (
                    "a new epoch that skips",
                    2,
                    sequence(6),
                    2,
                    Verdict::OutOfOrder,
                ),
            ] {
                let found = producers.judge(&batch(epoch, sequence, records, 0));
                assert_eq!(found, verdict, "{name}, from {first}");
            }
        }
    }

    #[test]
    fn a_new_epoch_forgets_the_old_batches() {
        let mut producers = Producers::default();
        producers.apply(&batch(0, i32::MAX - 1, 2, 0), 0);
        producers.apply(&batch(1, 0, 2, 2), 0);
        assert_eq!(
            producers.judge(&batch(1, i32::MAX - 1, 2, 0)),
            Verdict::OutOfOrder
        );
    }

    #[test]
    fn a_producer_expires_by_its_last_write() {
        let mut producers = Producers::default();
        producers.apply(&batch(0, 0, 2, 0), 10);
        producers.apply(&batch(0, 2, 2, 2), 20);
        assert_eq!(
            (
                producers.expire(19),
                producers.expire(20),
                producers.count()
            ),
            (0, 1, 0)
        );
    }

    #[test]
    fn the_stated_cost_covers_a_producer_and_a_half_empty_map() {
        assert!(size_of::<Producer>().next_multiple_of(32) + 2 * 16 + 8 <= PRODUCER_BYTES);
    }
}
