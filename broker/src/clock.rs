//! The two clocks, read by drivers and handed to logic as plain numbers.

use std::sync::LazyLock;
use std::time::{Instant, SystemTime};

use dhara_replication::partitions::Now;

pub fn now() -> Now {
    Now {
        steady_ms: steady_ms(),
        wall_ms: wall_ms(),
    }
}

pub fn steady_ms() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_millis() as u64
}

pub fn wall_ms() -> i64 {
    let elapsed = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    elapsed.as_millis() as i64
}
