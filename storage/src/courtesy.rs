//! Keeps large transfers from starving small commits, which share the disk with them.
//!
//! A commit waits behind whatever the disk has been given. So when small commits are slow and more
//! are waiting, the large writes and reads that each shard has in flight are held to a *window*. It
//! narrows while that lasts, widens when they are quick, and is gone soon after they stop.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

/// A frame up to this size is slow only because of others.
pub(crate) const SMALL_COMMIT_BYTES: u64 = 512 << 10;

/// A commit that takes this long is slow, by a clock of whole milliseconds.
const SLOW_MS: u64 = 3;
const LASTS_MS: u64 = 200;

/// Even the narrowest keeps about half of a disk's rate.
const NARROWEST_BYTES: usize = 512 << 10;
const WIDEST_BYTES: usize = 8 << 20;
const STEP_BYTES: usize = 32 << 10;

#[derive(Default)]
struct Shared {
    window_bytes: AtomicUsize,
    until_ms: AtomicU64,
}

/// Clones are for the shards of one disk. Their updates may cross, which only loses one of them.
#[derive(Clone, Default)]
pub struct Courtesy(Arc<Shared>);

impl Courtesy {
    /// One that begins with this window, as if commits had been starved.
    pub fn narrowed_to(window_bytes: usize) -> Self {
        Self(Arc::new(Shared {
            window_bytes: window_bytes.into(),
            until_ms: u64::MAX.into(),
        }))
    }

    /// What a shard's large writes may have in flight, and its reads too, if there is a limit.
    pub fn window_bytes(&self, now_ms: u64) -> Option<usize> {
        (now_ms < self.0.until_ms.load(Relaxed)).then(|| self.0.window_bytes.load(Relaxed))
    }

    /// Takes in that a small commit has ended. `is_followed` says that another is waiting.
    pub(crate) fn handle_commit(&self, began_ms: u64, now_ms: u64, is_followed: bool) {
        let is_starved = now_ms - began_ms >= SLOW_MS && is_followed;
        let bytes = match self.window_bytes(now_ms) {
            window if is_starved => (window.unwrap_or(WIDEST_BYTES) / 2).max(NARROWEST_BYTES),
            Some(window) if window < WIDEST_BYTES => window + STEP_BYTES,
            _ => return,
        };
        self.0.window_bytes.store(bytes, Relaxed);
        self.0.until_ms.store(now_ms + LASTS_MS, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_window_follows_the_commits_that_wait() {
        let courtesy = Courtesy::default();
        let after = |commits: usize, took_ms: u64, is_followed: bool| {
            (0..commits).for_each(|_| courtesy.handle_commit(100 - took_ms, 100, is_followed));
            courtesy.window_bytes(100)
        };
        assert_eq!(after(9, 1, true), None);
        assert_eq!(after(9, 50, false), None, "nobody was held up");
        assert_eq!(after(1, 50, true), Some(WIDEST_BYTES / 2));
        assert_eq!(after(9, 50, true), Some(NARROWEST_BYTES));
        assert_eq!(after(2, 1, true), Some(NARROWEST_BYTES + 2 * STEP_BYTES));
        assert_eq!(after(999, 1, true), Some(WIDEST_BYTES));
        assert_eq!(courtesy.window_bytes(100 + LASTS_MS), None);
    }
}
