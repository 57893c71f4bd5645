//! Keeps clients from flooding the log.

use std::cell::Cell;
use std::fmt;

use crate::clock;

/// Warnings that clients can cause, of which only so many a second are logged.
#[derive(Default)]
pub(super) struct Warnings {
    /// A second, and how many it has had.
    recent: Cell<(u64, u32)>,
    /// Since the last that was logged.
    dropped: Cell<u64>,
}

impl Warnings {
    const MOST: u32 = 10;

    pub fn warn(&self, what: fmt::Arguments<'_>) {
        let ((second, count), now) = (self.recent.get(), clock::steady_ms() / 1000);
        let count = if second == now { count + 1 } else { 1 };
        self.recent.set((now, count));
        match (count <= Self::MOST, self.dropped.take()) {
            (true, 0) => tracing::warn!("{what}"),
            (true, dropped) => tracing::warn!("{what} (after {dropped} that were not logged)"),
            (false, dropped) => self.dropped.set(dropped + 1),
        }
    }
}
