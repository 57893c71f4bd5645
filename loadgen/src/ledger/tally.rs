//! What has been measured, in a form that adds up across threads and hosts.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Latencies, Timeline};
use crate::clock::Time;

/// An amount of records, and the bytes of their values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Volume {
    pub records: u64,
    pub bytes: u64,
}

impl Volume {
    pub fn add(&mut self, more: Self) {
        add(&mut self.records, more.records);
        add(&mut self.bytes, more.bytes);
    }
}

/// The measured traffic of one direction.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Flow {
    pub requests: u64,
    pub volume: Volume,
    /// From when each request was due until its reply.
    pub latency: Latencies,
    /// The end of the warm-up, and the last reply that moved records.
    pub span: Option<(Time, Time)>,
    pub timeline: Timeline,
}

impl Flow {
    pub(super) fn add(&mut self, volume: Volume, due: Time, now: Time, measure_from: Time) {
        if now < measure_from {
            return;
        }
        self.requests += 1;
        self.volume.add(volume);
        self.latency.record(due, now);
        if volume.records > 0 {
            self.span = Some((measure_from, now));
            self.timeline.add(now.timestamp_ms() as u64, volume.records);
        }
    }

    pub fn elapsed(&self) -> Duration {
        (self.span).map_or(Duration::ZERO, |(from, until)| until.since(from))
    }

    fn merge(&mut self, other: &Self) {
        add(&mut self.requests, other.requests);
        self.volume.add(other.volume);
        self.latency.merge(&other.latency);
        self.timeline.merge(&other.timeline);
        let spans = self.span.into_iter().chain(other.span);
        self.span = spans.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    pub produced: Flow,
    pub fetched: Flow,
    /// From when a batch was due until a consumer had it.
    pub end_to_end: Latencies,
    /// From when a paced request was due until it was sent.
    pub send_lag: Latencies,
    /// From when a transaction's first request was due until its commit.
    pub transactions: Latencies,
    /// Paced requests that were due, but for which the broker never made room.
    pub unsent_requests: u64,
    /// Requests that were refused for good, or not acknowledged in time.
    pub failed_requests: u64,
    /// How many partitions were refused for good with each error code.
    pub errors: BTreeMap<i16, u64>,
    /// Why the first request that was not acknowledged in time was not.
    pub expiry: Option<String>,
    pub retries: Retries,
    /// When the write that waited longest was due, and when it was acknowledged.
    pub longest_wait: Option<(Time, Time)>,
    /// When the last partition that had waited for a new leader took a write again.
    pub resumed_at: Option<Time>,
    /// How long the consumers took to read the last record of the backlog.
    pub drained_after: Option<Duration>,
}

/// The setbacks that were not failures, those of the warm-up among them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Retries {
    /// One for each time that a batch was sent again.
    pub batches: u64,
    pub broken_connections: u64,
    /// How many partitions answered with each retriable error code.
    pub errors: BTreeMap<i16, u64>,
}

impl Tally {
    pub fn note_wait(&mut self, from: Time, until: Time) {
        let is_shorter =
            |(a, b): (Time, Time)| b.0.saturating_sub(a.0) < until.0.saturating_sub(from.0);
        if self.longest_wait.is_none_or(is_shorter) {
            self.longest_wait = Some((from, until));
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.produced.merge(&other.produced);
        self.fetched.merge(&other.fetched);
        self.end_to_end.merge(&other.end_to_end);
        self.send_lag.merge(&other.send_lag);
        self.transactions.merge(&other.transactions);
        add(&mut self.unsent_requests, other.unsent_requests);
        add(&mut self.failed_requests, other.failed_requests);
        add_each(&mut self.errors, &other.errors);
        self.expiry = self.expiry.take().or_else(|| other.expiry.clone());
        let (retries, more) = (&mut self.retries, &other.retries);
        add(&mut retries.batches, more.batches);
        add(&mut retries.broken_connections, more.broken_connections);
        add_each(&mut retries.errors, &more.errors);
        if let Some((from, until)) = other.longest_wait {
            self.note_wait(from, until);
        }
        self.resumed_at = self.resumed_at.max(other.resumed_at);
        self.drained_after = self.drained_after.max(other.drained_after);
    }
}

/// A count from a file may be anything.
fn add(count: &mut u64, more: u64) {
    *count = count.saturating_add(more);
}

fn add_each(counts: &mut BTreeMap<i16, u64>, more: &BTreeMap<i16, u64>) {
    for (&code, &count) in more {
        add(counts.entry(code).or_default(), count);
    }
}
