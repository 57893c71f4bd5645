//! How long a gap in a producer's sequence is put down to a failover, and its batch to be sent again.
//!
//! A client that is told of a gap starts a new epoch, and so writes again whatever it had in flight.
//! librdkafka before 2.3 may fail for good instead. Yet in a cluster most gaps close by themselves: a
//! client that comes from another node can send a later batch while it is still putting back the one
//! that the other did not answer. It may do so again and again while a cut-off leader draws it back.
//!
//! So each gap is waited out for a while, and only one that stays is reported.

use std::collections::BTreeMap;

const PATIENCE_MS: u64 = 2_000;
/// Further producers are told at once.
const MAX_PRODUCERS: usize = 1_024;
/// A gap this old may be forgotten to make room.
const ABANDONED_MS: u64 = 60_000;

/// When each producer's open gap was first seen, in one epoch of one partition.
#[derive(Debug, Default)]
pub struct Gaps(BTreeMap<i64, u64>);

impl Gaps {
    /// Takes in that a producer has found its place.
    pub fn close(&mut self, producer: i64) {
        self.0.remove(&producer);
    }

    pub fn may_close(&mut self, producer: i64, now_ms: u64) -> bool {
        if self.0.len() >= MAX_PRODUCERS {
            (self.0).retain(|_, since_ms| now_ms < *since_ms + ABANDONED_MS);
        }
        if self.0.len() < MAX_PRODUCERS {
            self.0.entry(producer).or_insert(now_ms);
        }
        (self.0.get(&producer)).is_some_and(|since_ms| now_ms < since_ms + PATIENCE_MS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_gap_is_waited_out_once() {
        let mut gaps = Gaps::default();
        for (name, producer, now_ms, expected) in [
            ("is new", 1, 0, true),
            ("is tried again", 1, 1_999, true),
            ("is real", 1, 2_000, false),
            ("is another producer's", 2, 2_001, true),
            ("is still real", 1, 90_000, false),
        ] {
            assert_eq!(gaps.may_close(producer, now_ms), expected, "{name}");
        }
        gaps.close(1);
        assert!(gaps.may_close(1, 90_001), "it follows one that closed");
    }

    #[test]
    fn only_so_many_are_remembered() {
        let mut gaps = Gaps::default();
        let patient = (0..2_000).filter(|producer| gaps.may_close(*producer, 0));
        assert_eq!(patient.count(), MAX_PRODUCERS);
        assert!(gaps.may_close(5_000, ABANDONED_MS));
    }
}
