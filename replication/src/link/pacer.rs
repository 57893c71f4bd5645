//! Holds a flow of bytes to a rate, over all the shards of a node and without a lock.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// How much unused time is made up for, so that late timers do not lower the rate.
const BURST_US: u64 = 100_000;
/// The longest wait for one charge, so that raising a tiny rate takes effect.
const MAX_WAIT_US: u64 = 10_000_000;

/// The time until which the bytes so far have used up the rate. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct Pacer(Arc<AtomicU64>);

impl Pacer {
    pub(crate) fn ready_ms(&self) -> u64 {
        self.0.load(Ordering::Relaxed) / 1000
    }

    pub(crate) fn charge(&self, bytes: usize, bytes_per_second: u64, now_ms: u64) {
        let cost_us = (bytes as u64 * 1_000_000 / bytes_per_second.max(1)).min(MAX_WAIT_US);
        let earliest_us = (now_ms * 1000).saturating_sub(BURST_US);
        self.0.fetch_max(earliest_us, Ordering::Relaxed);
        self.0.fetch_add(cost_us, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_takers_share_the_rate_and_a_rest_earns_little() {
        let takers = vec![Pacer::default(); 2];
        let mut bytes = 0;
        for now_ms in (60_000..70_000).step_by(7) {
            for pacer in &takers {
                while pacer.ready_ms() <= now_ms {
                    pacer.charge(1000, 1_000_000, now_ms);
                    bytes += 1000;
                }
            }
        }
        assert!((10_000_000..10_200_000).contains(&bytes), "{bytes}");
    }
}
