//! The little that a run's threads share: when it starts, whether it goes on, and its pulse.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, AtomicUsize};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use super::Volume;
use crate::clock::Time;
use crate::verify::Promises;
use crate::workload::Extent;

/// What has happened since it was last looked at, in the warm-up too.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pulse {
    pub produced: Volume,
    pub fetched: Volume,
    pub longest_wait: Duration,
    pub errors: u64,
}

#[derive(Default)]
pub struct Board {
    pub extent: Extent,
    /// From when the last is ready until the start: long enough for every thread to hear of it.
    notice: Duration,
    not_before: Time,
    /// The threads, members and partitions of groups that the start waits for.
    unready: AtomicI64,
    start: OnceLock<Time>,
    bytes_sent: AtomicU64,
    active_producers: AtomicUsize,
    /// Acknowledged, and if there are transactions, committed. The warm-up counts.
    promised_records: AtomicU64,
    /// Which records, if the run verifies. It has the batches of a write that failed in part, too.
    promises: Mutex<Promises>,
    has_failed: AtomicBool,
    pulse: Mutex<Pulse>,
}

impl Board {
    pub fn new(extent: Extent, producers: usize) -> Self {
        Self {
            extent,
            active_producers: producers.into(),
            ..Self::default()
        }
    }

    /// The run starts `notice` after all that is `awaited` is ready, but `not_before` a moment.
    pub fn starting(self, awaited: usize, notice: Duration, not_before: Time) -> Self {
        Self {
            unready: (awaited as i64).into(),
            notice,
            not_before,
            ..self
        }
    }

    /// So much more is ready, or if that is negative, no longer is.
    pub fn add_ready(&self, more: i64, now: Time) {
        if self.unready.fetch_sub(more, AcqRel) == more {
            (self.start).get_or_init(|| self.not_before.max(now + self.notice));
        }
    }

    pub fn start(&self) -> Option<Time> {
        self.start.get().copied()
    }

    pub fn has_bytes_left(&self) -> bool {
        (self.extent.bytes).is_none_or(|limit| self.bytes_sent.load(Relaxed) < limit)
    }

    /// False if other threads have reached the limit first.
    pub fn take_bytes(&self, bytes: u64) -> bool {
        (self.extent.bytes).is_none_or(|limit| self.bytes_sent.fetch_add(bytes, Relaxed) < limit)
    }

    /// A producer promises nothing after this.
    pub fn finish_producer(&self) {
        self.active_producers.fetch_sub(1, Release);
    }

    pub fn is_producing(&self) -> bool {
        self.active_producers.load(Acquire) > 0
    }

    pub fn promise(&self, records: u64, more: Promises) {
        self.promised_records.fetch_add(records, Relaxed);
        let mut promises = self.promises.lock().expect("a panic ends the process");
        promises.merge(more);
    }

    /// Whole once every thread has ended.
    pub fn take_promises(&self) -> Promises {
        std::mem::take(&mut self.promises.lock().expect("a panic ends the process"))
    }

    /// Whole once no producer is left.
    pub fn promised_records(&self) -> u64 {
        self.promised_records.load(Relaxed)
    }

    /// One failure ends the run: a refused batch leaves a gap in its producer's sequence, and
    /// every error after it would only be an echo.
    pub fn fail(&self) {
        self.has_failed.store(true, Relaxed);
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed.load(Relaxed)
    }

    pub fn add_pulse(&self, more: Pulse) {
        let mut pulse = self.pulse.lock().expect("a panic ends the process");
        pulse.produced.add(more.produced);
        pulse.fetched.add(more.fetched);
        pulse.longest_wait = pulse.longest_wait.max(more.longest_wait);
        pulse.errors += more.errors;
    }

    pub fn take_pulse(&self) -> Pulse {
        std::mem::take(&mut self.pulse.lock().expect("a panic ends the process"))
    }
}
