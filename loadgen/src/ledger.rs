//! What a run's sessions share: whether they may still send, and what they have measured.
//!
//! Measurement opens when the warm-up ends, and closes with the last reply. So a broker that
//! stalls at the very end is charged for it.

use std::collections::BTreeMap;
use std::time::Duration;

use hdrhistogram::Histogram;

use crate::clock::Time;
use crate::workload::Extent;

/// How long after the end a paced request that was due before it may still be sent.
const CATCH_UP: Duration = Duration::from_secs(1);

const LONGEST_LATENCY: Duration = Duration::from_secs(3600);

/// An amount of records, and the bytes of their values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Volume {
    pub records: u64,
    pub bytes: u64,
}

/// Latencies in nanoseconds, to three digits.
pub struct Latencies(pub Histogram<u64>);

impl Default for Latencies {
    fn default() -> Self {
        let histogram = Histogram::new_with_max(LONGEST_LATENCY.as_nanos() as u64, 3);
        Self(histogram.expect("the bounds are valid"))
    }
}

impl Latencies {
    pub fn record(&mut self, from: Time, to: Time) {
        self.0.saturating_record(to.0.saturating_sub(from.0));
    }
}

/// The measured traffic of one direction.
#[derive(Default)]
pub struct Flow {
    pub requests: u64,
    pub volume: Volume,
    /// From when each request was due until its reply.
    pub latency: Latencies,
    /// From the end of the warm-up until the last reply that moved records.
    pub elapsed: Duration,
}

impl Flow {
    fn add(&mut self, volume: Volume, due: Time, now: Time, measure_from: Time) {
        if now < measure_from {
            return;
        }
        self.requests += 1;
        self.volume.records += volume.records;
        self.volume.bytes += volume.bytes;
        self.latency.record(due, now);
        if volume.records > 0 {
            self.elapsed = now.since(measure_from);
        }
    }
}

#[derive(Default)]
pub struct Tally {
    pub produced: Flow,
    pub fetched: Flow,
    /// From when a batch was due until a consumer had it.
    pub end_to_end: Latencies,
    /// From when a paced request was due until it was sent.
    pub send_lag: Latencies,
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
}

/// The setbacks that were not failures, those of the warm-up among them.
#[derive(Default)]
pub struct Retries {
    /// One for each time that a batch was sent again.
    pub batches: u64,
    pub broken_connections: u64,
    /// How many partitions answered with each retriable error code.
    pub errors: BTreeMap<i16, u64>,
}

pub struct Ledger {
    pub measure_from: Time,
    end: Time,
    bytes_left: u64,
    active_producers: usize,
    /// These two count the warm-up too: they tell a consumer when it has seen everything.
    acknowledged_records: u64,
    consumed_records: u64,
    pub tally: Tally,
}

impl Ledger {
    pub fn new(start: Time, extent: Extent, producers: usize) -> Self {
        let measure_from = start + extent.warm_up;
        Self {
            measure_from,
            end: measure_from + extent.duration.unwrap_or(Duration::MAX),
            bytes_left: extent.bytes.unwrap_or(u64::MAX),
            active_producers: producers,
            acknowledged_records: 0,
            consumed_records: 0,
            tally: Tally::default(),
        }
    }

    /// When requests stop falling due.
    pub fn end(&self) -> Time {
        self.end
    }

    /// Brings the end forward.
    pub fn end_by(&mut self, now: Time) {
        self.end = self.end.min(now);
    }

    /// Whether a request that is due at `due` belongs to the run. Once false, it stays so.
    pub fn admits(&self, due: Time) -> bool {
        due < self.end && self.bytes_left > 0 && !self.has_failed()
    }

    /// Whether the time for late requests is over too.
    pub fn is_closed(&self, now: Time) -> bool {
        now >= self.end + CATCH_UP
    }

    /// One failure ends the run: a refused batch leaves a gap in its producer's sequence, and
    /// every error after it would only be an echo.
    pub fn has_failed(&self) -> bool {
        self.tally.failed_requests > 0
    }

    pub fn is_producing(&self) -> bool {
        self.active_producers > 0
    }

    pub fn is_all_consumed(&self) -> bool {
        self.consumed_records >= self.acknowledged_records
    }

    pub fn record_sent(&mut self, volume: Volume) {
        self.bytes_left = self.bytes_left.saturating_sub(volume.bytes);
    }

    pub fn record_send_lag(&mut self, due: Time, now: Time) {
        if now >= self.measure_from {
            self.tally.send_lag.record(due, now);
        }
    }

    pub fn record_acknowledged(&mut self, volume: Volume, due: Time, now: Time) {
        self.acknowledged_records += volume.records;
        self.tally.produced.add(volume, due, now, self.measure_from);
        let is_shorter = |(from, to): (Time, Time)| to.0 - from.0 < now.0 - due.0;
        if now >= self.measure_from && self.tally.longest_wait.is_none_or(is_shorter) {
            self.tally.longest_wait = Some((due, now));
        }
    }

    pub fn record_fetched(&mut self, volume: Volume, sent: Time, now: Time) {
        self.consumed_records += volume.records;
        self.tally.fetched.add(volume, sent, now, self.measure_from);
    }

    pub fn record_delivery(&mut self, due: Time, now: Time) {
        if now >= self.measure_from {
            self.tally.end_to_end.record(due, now);
        }
    }

    /// Records one failed request, with the code of each partition that failed in it.
    pub fn record_failure(&mut self, codes: &[i16]) {
        self.tally.failed_requests += 1;
        for &code in codes {
            *self.tally.errors.entry(code).or_default() += 1;
        }
    }

    /// Records one request that was not acknowledged in time.
    pub fn record_expiry(&mut self, codes: &[i16], cause: &str) {
        self.record_failure(codes);
        self.tally.expiry.get_or_insert_with(|| cause.to_owned());
    }

    pub fn record_retriable(&mut self, code: i16) {
        *self.tally.retries.errors.entry(code).or_default() += 1;
    }

    pub fn record_producer_finished(&mut self, unsent_requests: u64) {
        self.active_producers -= 1;
        self.tally.unsent_requests += unsent_requests;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_warm_up_is_owed_to_consumers_but_not_measured() {
        let extent = Extent {
            warm_up: Duration::from_nanos(100),
            ..Extent::default()
        };
        let volume = Volume {
            records: 2,
            bytes: 20,
        };
        let mut ledger = Ledger::new(Time(0), extent, 1);
        ledger.record_acknowledged(volume, Time(0), Time(99));
        ledger.record_acknowledged(volume, Time(90), Time(150));

        let produced = &ledger.tally.produced;
        assert_eq!((produced.requests, produced.volume), (1, volume));
        assert_eq!(produced.elapsed, Duration::from_nanos(50));
        assert_eq!(produced.latency.0.max(), 60);
        assert_eq!(ledger.tally.longest_wait, Some((Time(90), Time(150))));

        ledger.record_fetched(volume, Time(150), Time(160));
        assert!(!ledger.is_all_consumed());
        ledger.record_fetched(volume, Time(160), Time(170));
        assert!(ledger.is_all_consumed());
    }
}
