//! Time, as the logic sees it and as the driver reads it.

use std::ops::Add;
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};

/// Nanoseconds since the Unix epoch. Unlike an `Instant`, it can travel in a record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(pub u64);

impl Time {
    pub const NEVER: Self = Self(u64::MAX);

    /// Zero if `earlier` is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }

    pub fn unix_seconds(self) -> f64 {
        self.since(Self(0)).as_secs_f64()
    }

    pub fn timestamp_ms(self) -> i64 {
        (self.0 / 1_000_000) as i64
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        let nanos = u64::try_from(span.as_nanos()).unwrap_or(u64::MAX);
        Self(self.0.saturating_add(nanos))
    }
}

/// Reads the wall clock once and the monotonic clock after that, so that time never steps.
pub struct Clock {
    wall: Time,
    monotonic: Instant,
}

impl Clock {
    pub fn start() -> Self {
        Self {
            wall: Time(0) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            monotonic: Instant::now(),
        }
    }

    pub fn now(&self) -> Time {
        self.wall + self.monotonic.elapsed()
    }
}
