//! What one thread's sessions share: whether they may still send, and what they have measured.
//!
//! Measurement opens when the warm-up ends, and closes with the last reply. So a broker that
//! stalls at the very end is charged for it.

mod board;
mod latencies;
mod tally;
mod timeline;

use std::mem;
use std::sync::Arc;
use std::time::Duration;

pub use board::{Board, Pulse};
pub use latencies::Latencies;
pub use tally::{Flow, Tally, Volume};
pub use timeline::Timeline;

use crate::clock::Time;
use crate::verify::Promises;

/// How long after the end a paced request that was due before it may still be sent.
const CATCH_UP: Duration = Duration::from_secs(1);

pub struct Ledger {
    pub board: Arc<Board>,
    /// These three are [`Time::NEVER`] until the board has a start.
    pub start: Time,
    pub measure_from: Time,
    end: Time,
    /// A paced run lasts to its end, although its last request is due before that.
    pub is_paced_to_end: bool,
    /// These three have yet to reach the board, which a thread touches seldom.
    promised_records: u64,
    pub promises: Promises,
    pulse: Pulse,
    pub tally: Tally,
}

impl Ledger {
    pub fn new(board: Arc<Board>) -> Self {
        Self {
            board,
            start: Time::NEVER,
            measure_from: Time::NEVER,
            end: Time::NEVER,
            is_paced_to_end: false,
            promised_records: 0,
            promises: Promises::default(),
            pulse: Pulse::default(),
            tally: Tally::default(),
        }
    }

    /// The ledger of a run on one thread, which started at time 0.
    #[cfg(test)]
    pub fn alone(extent: crate::workload::Extent, producers: usize) -> Self {
        let mut ledger = Self::new(Arc::new(Board::new(extent, producers)));
        ledger.board.add_ready(0, Time(0));
        ledger.look_for_start();
        ledger
    }

    pub fn look_for_start(&mut self) {
        if let (Time::NEVER, Some(start)) = (self.start, self.board.start()) {
            let extent = self.board.extent;
            self.start = start;
            self.measure_from = start + extent.warm_up;
            self.end_by(self.measure_from + extent.duration.unwrap_or(Duration::MAX));
        }
    }

    pub fn publish_pulse(&mut self) {
        self.board.add_pulse(mem::take(&mut self.pulse));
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
        due < self.end && self.board.has_bytes_left() && !self.board.has_failed()
    }

    /// Whether the time for late requests is over too.
    pub fn is_closed(&self, now: Time) -> bool {
        now >= self.end + CATCH_UP
    }

    pub fn record_send_lag(&mut self, due: Time, now: Time) {
        if now >= self.measure_from {
            self.tally.send_lag.record(due, now);
        }
    }

    pub fn record_acknowledged(&mut self, volume: Volume, due: Time, now: Time) {
        self.pulse.produced.add(volume);
        self.pulse.longest_wait = self.pulse.longest_wait.max(now.since(due));
        self.tally.produced.add(volume, due, now, self.measure_from);
        if now >= self.measure_from {
            self.tally.note_wait(due, now);
        }
    }

    /// Consumers are owed these records.
    pub fn record_promised(&mut self, records: u64) {
        self.promised_records += records;
    }

    pub fn record_committed(&mut self, due: Time, now: Time) {
        if now >= self.measure_from {
            self.tally.transactions.record(due, now);
        }
    }

    pub fn record_fetched(&mut self, volume: Volume, sent: Time, now: Time) {
        self.pulse.fetched.add(volume);
        self.tally.fetched.add(volume, sent, now, self.measure_from);
    }

    pub fn record_delivery(&mut self, due: Time, now: Time) {
        if now >= self.measure_from {
            self.tally.end_to_end.record(due, now);
        }
    }

    /// Records one failed request, with the code of each partition that failed in it.
    pub fn record_failure(&mut self, codes: &[i16]) {
        self.board.fail();
        self.pulse.errors += 1;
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
        self.pulse.errors += 1;
        *self.tally.retries.errors.entry(code).or_default() += 1;
    }

    pub fn record_broken_connection(&mut self) {
        self.pulse.errors += 1;
        self.tally.retries.broken_connections += 1;
    }

    pub fn record_producer_finished(&mut self, unsent_requests: u64) {
        self.publish_promises();
        self.board.finish_producer();
        self.tally.unsent_requests += unsent_requests;
        if let Some((_, until)) =
            (self.tally.produced.span.as_mut()).filter(|_| self.is_paced_to_end)
        {
            *until = self.end.max(*until);
        }
    }

    pub fn publish_promises(&mut self) {
        let records = mem::take(&mut self.promised_records);
        self.board.promise(records, mem::take(&mut self.promises));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::Extent;

    const TWO_RECORDS: Volume = Volume {
        records: 2,
        bytes: 20,
    };

    #[test]
    fn the_warm_up_is_not_measured() {
        let extent = Extent {
            warm_up: Duration::from_nanos(100),
            ..Extent::default()
        };
        let mut ledger = Ledger::alone(extent, 1);
        ledger.record_acknowledged(TWO_RECORDS, Time(0), Time(99));
        ledger.record_acknowledged(TWO_RECORDS, Time(90), Time(150));

        let produced = &ledger.tally.produced;
        assert_eq!((produced.requests, produced.volume), (1, TWO_RECORDS));
        assert_eq!(produced.elapsed(), Duration::from_nanos(50));
        assert_eq!(produced.latency.0.max(), 60);
        assert_eq!(ledger.tally.longest_wait, Some((Time(90), Time(150))));
    }

    #[test]
    fn the_run_starts_when_all_are_ready_at_once() {
        let board = Board::default().starting(3, Duration::from_nanos(5), Time(0));
        for (now, more) in [(10, 2), (20, -1), (30, 1)] {
            board.add_ready(more, Time(now));
            assert_eq!(board.start(), None);
        }
        for (now, more) in [(40, 1), (50, -1), (60, 1)] {
            board.add_ready(more, Time(now));
            assert_eq!(board.start(), Some(Time(45)));
        }
    }
}
