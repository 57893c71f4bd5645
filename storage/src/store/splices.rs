//! Remembers the last splices. Their bytes pass unseen, so only a reader's next fetch can show that it
//! met a bad checksum.

use std::collections::VecDeque;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;

use super::LogId;

const REMEMBERED: usize = 256;
/// A count lasts until another start falls on its counter: on average, for so many splices.
const COUNTERS: usize = 8_192;
/// A splice is checked when it is the third from one offset, and then every so many times. Two are
/// usual, for two groups that read together.
const SUSPICIOUS_REPEATS: u8 = 3;
const RECHECKED_REPEATS: u8 = 16;

/// How much of a splice is checked before it is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Doubt {
    None,
    /// It begins within a recent one. Its reader may have stopped short there at a bad checksum, and
    /// librdkafka loses its place if it is sent that batch first.
    FirstBatch,
    /// Its reader seems to be stuck there.
    All,
}

#[derive(Default)]
pub(super) struct Splices {
    /// The newest first.
    recent: VecDeque<(LogId, Range<i64>)>,
    /// How often splices began at one offset, with a part of its hash. Empty until the first.
    counters: Vec<(u16, u8)>,
}

impl Splices {
    fn count(&mut self, log: LogId, from: i64) -> u8 {
        self.counters.resize(COUNTERS, (0, 0));
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one((log, from));
        let (counter, tag) = (
            &mut self.counters[hash as usize % COUNTERS],
            (hash >> 48) as u16,
        );
        // Two stuck readers may share a counter, and take it from each other.
        let is_same = |(id, it): &&(LogId, Range<i64>)| *id == log && it.start == from;
        let earlier = match counter.0 == tag {
            true => counter.1,
            false => self.recent.iter().filter(is_same).count() as u8,
        };
        *counter = (tag, earlier.wrapping_add(1));
        counter.1
    }

    pub fn add(&mut self, log: LogId, offsets: Range<i64>) -> Doubt {
        let (from, repeats) = (offsets.start, self.count(log, offsets.start));
        let is_resumed =
            (self.recent.iter()).any(|(id, it)| *id == log && it.start < from && from < it.end);
        self.recent.truncate(REMEMBERED - 1);
        self.recent.push_front((log, offsets));
        match (repeats % RECHECKED_REPEATS, is_resumed) {
            (SUSPICIOUS_REPEATS, _) => Doubt::All,
            (_, true) => Doubt::FirstBatch,
            (_, false) => Doubt::None,
        }
    }
}

#[cfg(test)]
mod tests {
    use slotmap::SlotMap;

    use super::*;

    fn two_logs() -> [LogId; 2] {
        let mut logs = SlotMap::with_key();
        [logs.insert(()), logs.insert(())]
    }

    #[test]
    fn a_stuck_reader_is_doubted_the_third_time_and_then_every_sixteenth() {
        let ([log, _], mut splices) = (two_logs(), Splices::default());
        let doubted = (1..=40).filter(|_| splices.add(log, 5..9) != Doubt::None);
        assert_eq!(Vec::from_iter(doubted), [3, 19, 35]);
    }

    #[test]
    fn a_stuck_reader_is_doubted_among_many_others() {
        let ([log, other], mut splices, mut others) = (two_logs(), Splices::default(), 0..);
        let is_doubted = |_| {
            for from in others.by_ref().take(4 * REMEMBERED) {
                splices.add(other, from..from + 1);
            }
            splices.add(log, 5..9) == Doubt::All
        };
        assert!((0..20).any(is_doubted));
    }

    #[test]
    fn stuck_readers_that_take_turns_are_all_doubted() {
        let ([log, _], readers) = (two_logs(), REMEMBERED as i64 / 2);
        // About every second set has two readers that share a counter.
        for first in (0..20).map(|set| set * readers) {
            let mut splices = Splices::default();
            let mut turn = || {
                let doubts = (first..first + readers).map(|from| splices.add(log, from..from + 1));
                doubts.filter(|it| *it == Doubt::All).count() as i64
            };
            assert_eq!([turn(), turn(), turn()], [0, 0, readers]);
        }
    }

    #[test]
    fn only_a_start_within_a_recent_splice_of_the_same_log_is_doubted() {
        let ([log, other], mut splices) = (two_logs(), Splices::default());
        assert_eq!(splices.add(log, 0..10), Doubt::None);
        assert_eq!(splices.add(log, 10..20), Doubt::None);
        assert_eq!(splices.add(other, 15..20), Doubt::None);
        assert_eq!(splices.add(log, 15..20), Doubt::FirstBatch);
        for from in (100..).take(REMEMBERED) {
            splices.add(other, from..from + 1);
        }
        assert_eq!(splices.add(log, 16..20), Doubt::None);
    }
}
