//! When a gap in a producer's sequence is put down to a failover, and its batch to be sent again.
//!
//! A client that is told of a gap starts a new epoch, and so writes again whatever it had in flight.
//! librdkafka before 2.3 may fail for good instead. Yet some gaps close by themselves:
//!
//! - one behind a batch that was refused a moment ago, for a reason that has since passed;
//! - one in a producer's first write to a new leader. librdkafka can send a later batch there while
//!   it is still putting back the one that the old leader did not answer;
//! - one at a leader that cannot commit. It may have been replaced, and the client have come back
//!   from its successor.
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

    pub fn has_retried(&self, producer: i64) -> bool {
        self.retrier == Some(producer)
    }

    /// `is_suspect` says that a failover could explain this gap.
    pub fn may_close(&mut self, is_suspect: bool, now_ms: u64) -> bool {
        let has_paused = (self.patient_until_ms).is_none_or(|ms| now_ms >= ms + PATIENCE_MS);
        if is_suspect && has_paused {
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
        for (name, is_suspect, now_ms, expected) in [
            ("has no excuse", false, 0, false),
            ("has one", true, 0, true),
            ("tries again", true, 1_999, true),
            ("has a real gap", true, 2_000, false),
            ("comes much later", true, 60_000, true),
        ] {
            assert_eq!(gaps.may_close(is_suspect, now_ms), expected, "{name}");
        }
        gaps.handle_refusal(70_000);
        assert!(gaps.may_close(false, 70_001));
        assert!(!gaps.may_close(false, 72_000));
    }
}
