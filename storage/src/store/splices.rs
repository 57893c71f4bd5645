//! Remembers the last splices. Their bytes pass unseen, so only a reader's next fetch can show that it
//! met a bad checksum.

use std::collections::VecDeque;
use std::ops::Range;

use super::LogId;

const REMEMBERED: usize = 256;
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

struct Splice {
    log: LogId,
    offsets: Range<i64>,
    repeats: u8,
}

/// The newest first.
#[derive(Default)]
pub(super) struct Splices(VecDeque<Splice>);

impl Splices {
    pub fn add(&mut self, log: LogId, offsets: Range<i64>) -> Doubt {
        let (from, mut repeats, mut is_resumed) = (offsets.start, 1_u8, false);
        for earlier in self.0.iter().rev().filter(|it| it.log == log) {
            if earlier.offsets.start == from {
                repeats = earlier.repeats.wrapping_add(1);
            } else {
                is_resumed |= earlier.offsets.contains(&from);
            }
        }
        self.0.truncate(REMEMBERED - 1);
        self.0.push_front(Splice {
            log,
            offsets,
            repeats,
        });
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
