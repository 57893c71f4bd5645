//! A histogram of durations with fixed buckets, cheap enough for every request and every commit.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

const BOUNDS: usize = 17;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timings {
    /// One for each bound, and one for what passes the last.
    pub counts: [u64; BOUNDS + 1],
    pub sum_us: u64,
}

impl Timings {
    /// The longest duration in each bucket.
    pub const BOUNDS_US: [u64; BOUNDS] = [
        100, 200, 500, 1_000, 2_000, 5_000, 10_000, 20_000, 50_000, 100_000, 200_000, 500_000,
        1_000_000, 2_000_000, 5_000_000, 10_000_000, 30_000_000,
    ];

    pub fn record(&mut self, us: u64) {
        self.counts[Self::BOUNDS_US.partition_point(|bound| *bound < us)] += 1;
        self.sum_us += us;
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// What has been recorded since this was `earlier`.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            counts: std::array::from_fn(|at| self.counts[at].saturating_sub(earlier.counts[at])),
            sum_us: self.sum_us.saturating_sub(earlier.sum_us),
        }
    }

    /// An estimate, which takes a bucket's durations to be evenly spread.
    pub fn quantile_us(&self, quantile: f64) -> Option<f64> {
        let (mut rank, mut floor) = (quantile * self.count() as f64, 0.0);
        for (bound, count) in Self::BOUNDS_US.into_iter().zip(self.counts) {
            let (bound, count) = (bound as f64, count as f64);
            if count > 0.0 && rank <= count {
                return Some(floor + (bound - floor) * rank / count);
            }
            (rank, floor) = (rank - count, bound);
        }
        (self.count() > 0).then_some(floor)
    }
}

impl AddAssign for Timings {
    fn add_assign(&mut self, other: Self) {
        (self.counts.iter_mut().zip(other.counts)).for_each(|(own, more)| *own += more);
        self.sum_us += other.sum_us;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_fall_in_the_bucket_of_their_rank() {
        let mut timings = Timings::default();
        assert_eq!(timings.quantile_us(0.5), None);
        timings.record(100);
        let earlier = timings;
        for us in [150, 200, u64::from(u32::MAX)] {
            timings.record(us);
        }
        assert_eq!(timings.counts[..3], [1, 2, 0]);
        assert_eq!(timings.quantile_us(0.5), Some(150.0));
        assert_eq!(timings.quantile_us(0.99), Some(30e6));
        assert_eq!(timings.since(&earlier).count(), 3);
    }
}
