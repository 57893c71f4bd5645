//! The idempotent producers of one partition: each one's epoch, and its last five batches, so that a
//! retry gets its original offset and a gap is refused.
//!
//! When memory is short, a quiet producer is *condensed* to its epoch and next sequence, which take a
//! seventh of the room. A retry of its batches is still never written twice, but gets no offset.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use dhara_storage::batch::{self, Header};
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

/// How far a producer has got.
#[derive(Clone, Copy, Debug)]
pub struct Sequence {
    pub producer: batch::Producer,
    /// -1 if it has no batch in this epoch.
    pub last: i32,
    pub last_write_ms: i64,
}

/// What to do with a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Append,
    /// Append it, from a producer of which nothing is known, whatever its sequence (KIP-360).
    AppendFromStranger,
    Duplicate(Original),
    /// The log has it, committed, but where is forgotten.
    CondensedDuplicate,
    OutOfOrder,
    StaleEpoch,
}

/// The newest batch comes first. Sequences have no gaps, so they follow from the counts.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Producer {
    epoch: i16,
    next_sequence: i32,
    last_write_ms: i64,
    /// Batches of this epoch from before the remembered ones were condensed.
    was_condensed: bool,
    /// Zero where there is no batch.
    counts: [u32; REMEMBERED],
    base_offsets: [i64; REMEMBERED],
    max_timestamps: [i64; REMEMBERED],
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Condensed {
    id: i64,
    epoch: i16,
    next_sequence: i32,
    last_write_ms: i64,
}

impl From<&Condensed> for Producer {
    fn from(condensed: &Condensed) -> Self {
        Self {
            epoch: condensed.epoch,
            next_sequence: condensed.next_sequence,
            last_write_ms: condensed.last_write_ms,
            was_condensed: true,
            ..Self::default()
        }
    }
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

fn pop_front<T: Default>(values: &mut [T; REMEMBERED]) -> T {
    values.rotate_left(1);
    std::mem::take(&mut values[REMEMBERED - 1])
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

    fn judge(&self, batch: &Header) -> Verdict {
        let (epoch, sequence) = (batch.producer_epoch(), batch.base_sequence());
        match epoch.cmp(&self.epoch) {
            Ordering::Less => Verdict::StaleEpoch,
            Ordering::Greater if sequence == 0 => Verdict::Append,
            Ordering::Greater => Verdict::OutOfOrder,
            Ordering::Equal if sequence == self.next_sequence => Verdict::Append,
            Ordering::Equal => match self.original_of(batch) {
                Some(original) => Verdict::Duplicate(original),
                None if self.had_condensed(batch) => Verdict::CondensedDuplicate,
                None => Verdict::OutOfOrder,
            },
        }
    }

    /// Whether a batch lies wholly before the remembered ones, and could be one of the last five.
    fn had_condensed(&self, batch: &Header) -> bool {
        let remembered: i64 = self.counts.iter().map(|count| i64::from(*count)).sum();
        let behind = i64::from(wrap(self.next_sequence.wrapping_sub(batch.base_sequence())));
        self.was_condensed
            && self.counts.contains(&0)
            && (remembered + i64::from(count(batch))..i64::from(i32::MAX / 2)).contains(&behind)
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Producers {
    whole: BTreeMap<i64, Box<Producer>>,
    /// In the order of their ids. One that is in `whole` again is out of date here.
    condensed: Vec<Condensed>,
}

fn expand(condensed: &[Condensed], id: i64) -> Option<Producer> {
    let at = condensed.binary_search_by_key(&id, |other| other.id).ok()?;
    Some(Producer::from(&condensed[at]))
}

/// Knows the batches from which a copy of a log would learn all that is known of its producers.
pub struct LastBatches(BTreeMap<i64, Last>);

enum Last {
    From {
        offset: i64,
    },
    /// Its offset is not known.
    Before {
        epoch: i16,
        next_sequence: i32,
    },
}

impl LastBatches {
    pub fn has(&self, batch: &Header) -> bool {
        match self
            .0
            .get(&batch.producer_id())
            .filter(|_| !batch.is_control())
        {
            Some(&Last::From { offset }) => batch.base_offset() >= offset,
            Some(&Last::Before {
                epoch,
                next_sequence,
            }) => {
                batch.producer_epoch() == epoch
                    && wrap(batch.last_sequence().wrapping_add(1)) == next_sequence
            }
            None => false,
        }
    }
}

impl Producers {
    pub fn epoch_of(&self, id: i64) -> Option<i16> {
        let whole = self.whole.get(&id).map(|producer| producer.epoch);
        whole.or_else(|| Some(expand(&self.condensed, id)?.epoch))
    }

    pub fn sequences(&self) -> impl Iterator<Item = Sequence> {
        let sequence = |id, it: &Producer| Sequence {
            producer: batch::Producer {
                id,
                epoch: it.epoch,
            },
            last: if it.counts[0] > 0 || it.next_sequence != 0 {
                wrap(it.next_sequence.wrapping_sub(1))
            } else {
                -1
            },
            last_write_ms: it.last_write_ms,
        };
        let condensed = self
            .condensed
            .iter()
            .filter(|it| !self.whole.contains_key(&it.id));
        (self.whole.iter().map(move |(id, it)| sequence(*id, it)))
            .chain(condensed.map(move |it| sequence(it.id, &it.into())))
    }

    pub fn last_batches(&self) -> LastBatches {
        let last = |it: &Producer| match it.counts.iter().rposition(|count| *count > 0) {
            Some(oldest) => Last::From {
                offset: it.base_offsets[oldest],
            },
            None => Last::Before {
                epoch: it.epoch,
                next_sequence: it.next_sequence,
            },
        };
        let condensed = (self.condensed.iter()).map(|it| (it.id, last(&it.into())));
        let whole = self.whole.iter().map(|(id, it)| (*id, last(it)));
        LastBatches(condensed.chain(whole).collect())
    }

    pub fn memory_bytes(&self) -> usize {
        self.whole.len() * PRODUCER_BYTES + size_of_val(&*self.condensed)
    }

    /// Whether appending a batch would add [`PRODUCER_BYTES`].
    pub fn would_grow(&self, batch: &Header) -> bool {
        batch.producer_id() >= 0 && !self.whole.contains_key(&batch.producer_id())
    }

    pub fn judge(&self, batch: &Header) -> Verdict {
        match batch.producer_id() {
            ..0 => Verdict::Append,
            id => match self.whole.get(&id) {
                Some(producer) => producer.judge(batch),
                None => expand(&self.condensed, id)
                    .map_or(Verdict::AppendFromStranger, |p| p.judge(batch)),
            },
        }
    }

    pub(super) fn apply(&mut self, batch: &Header, now_ms: i64) {
        let id = batch.producer_id();
        if id < 0 {
            return;
        }
        let expanded = || Box::new(expand(&self.condensed, id).unwrap_or_default());
        let producer = self.whole.entry(id).or_insert_with(expanded);
        if batch.is_control() {
            // A marker of a later epoch fences the producer, and starts its sequences afresh.
            if batch.producer_epoch() > producer.epoch {
                **producer = Producer {
                    epoch: batch.producer_epoch(),
                    ..Producer::default()
                };
            }
            producer.last_write_ms = now_ms;
            return;
        }
        // Recovery, or a follower, can meet a producer again that the leader had forgotten.
        if (producer.epoch, producer.next_sequence)
            != (batch.producer_epoch(), batch.base_sequence())
        {
            **producer = Producer::default();
        }
        producer.epoch = batch.producer_epoch();
        producer.next_sequence = wrap(batch.last_sequence().wrapping_add(1));
        producer.last_write_ms = now_ms;
        push_front(&mut producer.counts, count(batch));
        push_front(&mut producer.base_offsets, batch.base_offset());
        push_front(&mut producer.max_timestamps, batch.max_timestamp());
    }

    /// Takes back the batches at and after an offset, so that their retries are written again.
    ///
    /// A client has at most five batches that are not committed, so the remembered ones are all that
    /// it can lose. Its epoch stays: it has left the earlier ones behind.
    pub(super) fn truncate(&mut self, offset: i64) {
        for producer in self.whole.values_mut() {
            while producer.counts[0] > 0 && producer.base_offsets[0] >= offset {
                let count = pop_front(&mut producer.counts);
                producer.next_sequence = wrap(producer.next_sequence.wrapping_sub_unsigned(count));
                pop_front(&mut producer.base_offsets);
                pop_front(&mut producer.max_timestamps);
            }
        }
    }

    /// Forgets the producers that last wrote at or before a time, but for those that are needed.
    pub(super) fn expire(&mut self, cutoff_ms: i64, is_needed: impl Fn(i64) -> bool) {
        (self.whole).retain(|id, producer| {
            let is_kept = producer.last_write_ms > cutoff_ms || is_needed(*id);
            // The clock may have gone back since its older entry was made.
            if !is_kept && let Ok(at) = self.condensed.binary_search_by_key(id, |other| other.id) {
                self.condensed[at].last_write_ms = i64::MIN;
            }
            is_kept
        });
        (self.condensed).retain(|it| it.last_write_ms > cutoff_ms || is_needed(it.id));
        self.condensed.shrink_to_fit();
    }

    /// Condenses the producers that last wrote at or before a time, if all of their batches are
    /// committed.
    pub fn condense(&mut self, cutoff_ms: i64, high_watermark: i64) {
        let is_quiet = |_: &i64, producer: &mut Box<Producer>| {
            producer.last_write_ms <= cutoff_ms && producer.base_offsets[0] < high_watermark
        };
        let quiet = self
            .whole
            .extract_if(.., is_quiet)
            .map(|(id, producer)| Condensed {
                id,
                epoch: producer.epoch,
                next_sequence: producer.next_sequence,
                last_write_ms: producer.last_write_ms,
            });
        let mut condensed: Vec<_> = quiet.collect();
        if !condensed.is_empty() {
            // The sort is stable, so of two entries for an id the new one stays.
            condensed.reserve_exact(self.condensed.len());
            condensed.append(&mut self.condensed);
            condensed.sort_by_key(|producer| producer.id);
            condensed.dedup_by_key(|producer| producer.id);
            condensed.shrink_to_fit();
            self.condensed = condensed;
        }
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
    fn a_cut_batch_is_written_again_and_a_kept_one_is_not() {
        let mut producers = Producers::default();
        (0..6).for_each(|n| producers.apply(&batch(0, 2 * n, 2, 10 * i64::from(n)), 0));
        let judge = |producers: &Producers, sequence| producers.judge(&batch(0, sequence, 2, 0));
        producers.truncate(40);
        assert_eq!(
            [6, 8, 10].map(|sequence| judge(&producers, sequence)),
            [duplicate(30), Verdict::Append, Verdict::OutOfOrder]
        );
        producers.truncate(2);
        assert_eq!(judge(&producers, 2), Verdict::Append);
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
    fn batches_that_share_a_sequence_are_not_all_the_last() {
        let all = [batch(0, 0, 1, 0), batch(1, 0, 1, 1), batch(1, 0, 1, 2)];
        let mut producers = Producers::default();
        all.iter().for_each(|it| producers.apply(it, 0));
        let kept = |producers: &Producers| all.map(|it| producers.last_batches().has(&it));
        assert_eq!(kept(&producers), [false, false, true]);
        producers.condense(0, 3);
        assert_eq!(kept(&producers), [false, true, true]);
    }

    #[test]
    fn a_producer_expires_by_its_last_write() {
        let mut producers = Producers::default();
        producers.apply(&batch(0, 0, 2, 0), 10);
        producers.apply(&batch(0, 2, 2, 2), 20);
        producers.expire(19, |_| false);
        producers.expire(20, |id| id == 7);
        assert_eq!(producers.memory_bytes(), PRODUCER_BYTES);
        producers.expire(20, |_| false);
        assert_eq!(producers.memory_bytes(), 0);
    }

    #[test]
    fn a_condensed_producer_is_never_written_twice() {
        let mut producers = Producers::default();
        producers.apply(&batch(1, 0, 2, 0), 10);
        for (cutoff_ms, acknowledged, bytes) in
            [(9, 2, PRODUCER_BYTES), (10, 0, PRODUCER_BYTES), (10, 2, 24)]
        {
            producers.condense(cutoff_ms, acknowledged);
            assert_eq!(producers.memory_bytes(), bytes);
        }
        let verdicts = |producers: &Producers| {
            [(1, 0), (1, 1), (1, 2), (1, 4), (0, 0)]
                .map(|(epoch, sequence)| producers.judge(&batch(epoch, sequence, 2, 0)))
        };
        let (old, gap, stale) = (
            Verdict::CondensedDuplicate,
            Verdict::OutOfOrder,
            Verdict::StaleEpoch,
        );
        assert_eq!(
            verdicts(&producers),
            [old, gap, Verdict::Append, gap, stale]
        );
        producers.apply(&batch(1, 2, 2, 2), 20);
        assert_eq!(
            verdicts(&producers),
            [old, gap, duplicate(2), Verdict::Append, stale]
        );
        producers.condense(20, 4);
        assert_eq!(
            (producers.memory_bytes(), verdicts(&producers)[3]),
            (24, Verdict::Append)
        );
        producers.expire(20, |_| false);
        assert_eq!(verdicts(&producers), [Verdict::AppendFromStranger; 5]);
    }

    #[test]
    fn the_stated_cost_covers_a_producer_and_a_half_empty_map() {
        assert!(size_of::<Producer>().next_multiple_of(32) + 2 * 16 + 8 <= PRODUCER_BYTES);
    }
}
