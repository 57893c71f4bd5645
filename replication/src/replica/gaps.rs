//! When a gap in a producer's sequence is put down to a failover, and its batch to be sent again.
//!
//! A client that is told of a gap starts a new epoch, and so writes again whatever it had in flight.
//! librdkafka before 2.3 may fail for good instead. Yet two gaps close by themselves:
//!
//! - one behind a batch that was refused a moment ago, for a reason that has since passed;
//! - one in a producer's first write to a new leader. librdkafka can send a later batch there while
//!   it is still putting back the one that the old leader did not answer.
//!
//! Patience is short and then pauses, so a client with a real gap soon hears of it.

const PATIENCE_MS: u64 = 2_000;

/// One leader's patience, in one epoch of one partition.
#[derive(Debug, Default)]
pub struct Gaps {
    patient_until_ms: Option<u64>,
    /// The last producer to have found its place here by a retry.
    retrier: Option<i64>,
}

impl Gaps {
    pub fn handle_refusal(&mut self, now_ms: u64) {
        self.patient_until_ms = Some(now_ms + PATIENCE_MS);
    }

    pub fn handle_duplicate(&mut self, producer: i64) {
        self.retrier = Some(producer);
    }

    /// `is_inherited` says that all of the producer's batches came from earlier leaders.
    pub fn may_close(&mut self, producer: i64, is_inherited: bool, now_ms: u64) -> bool {
        let has_paused = (self.patient_until_ms).is_none_or(|ms| now_ms >= ms + PATIENCE_MS);
        if is_inherited && self.retrier != Some(producer) && has_paused {
            self.handle_refusal(now_ms);
        }
        self.patient_until_ms.is_some_and(|ms| now_ms < ms)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patience_follows_a_failover_or_a_refusal_and_runs_out() {
        let mut gaps = Gaps::default();
        gaps.handle_duplicate(1);
        for (name, producer, is_inherited, now_ms, expected) in [
            ("has written here", 2, false, 0, false),
            ("has retried here", 1, true, 0, false),
            ("is new here", 2, true, 0, true),
            ("tries again", 2, true, 1_999, true),
            ("has a real gap", 2, true, 2_000, false),
            ("comes much later", 3, true, 60_000, true),
        ] {
            let may_close = gaps.may_close(producer, is_inherited, now_ms);
            assert_eq!(may_close, expected, "{name}");
        }
        gaps.handle_refusal(70_000);
        assert!(gaps.may_close(1, false, 70_001));
        assert!(!gaps.may_close(1, false, 72_000));
    }
}
