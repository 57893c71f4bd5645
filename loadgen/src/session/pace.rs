//! When each request of a paced run is due.
//!
//! The schedule never looks at replies, so a stall delays no due time and shows in the latency
//! of every request that it held up.

use crate::clock::Time;

const NANOS_PER_SECOND: u128 = 1_000_000_000;

/// One connection's share of an even stream: the connections take its requests in turn.
#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    requests_per_second: u128,
    connections: u128,
    /// The place of this connection's next request in the whole stream.
    next: u128,
}

impl Schedule {
    pub fn new(requests_per_second: u32, connection: usize, of: usize) -> Self {
        Self {
            requests_per_second: requests_per_second.into(),
            connections: of as u128,
            next: connection as u128,
        }
    }

    /// Worked out from the start each time, so that rounding never adds up to drift.
    pub fn due(&self, start: Time) -> Time {
        Time(start.0 + (self.next * NANOS_PER_SECOND / self.requests_per_second) as u64)
    }

    pub fn step(&mut self) {
        self.next += self.connections;
    }

    /// How many of this connection's remaining requests are due before `end`.
    pub fn due_before(&self, start: Time, end: Time) -> u64 {
        let scaled = end.since(start).as_nanos() * self.requests_per_second;
        let in_stream = scaled.div_ceil(NANOS_PER_SECOND);
        in_stream
            .saturating_sub(self.next)
            .div_ceil(self.connections) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn connections_take_turns_without_drift() {
        let mut second_of_two = Schedule::new(3, 1, 2);
        assert_eq!(second_of_two.due(Time(10)), Time(10 + 333_333_333));
        second_of_two.step();
        assert_eq!(second_of_two.due(Time(10)), Time(10 + 1_000_000_000));
    }

    #[test]
    fn the_backlog_is_what_stepping_would_find() {
        for end in [0, 1, 500_000, 500_001, 2_500_001, 1_000_000_000].map(Time) {
            let mut schedule = Schedule::new(2000, 1, 4);
            let counted = schedule.due_before(Time(0), end);
            let mut stepped = 0;
            while schedule.due(Time(0)) < end {
                schedule.step();
                stepped += 1;
            }
            assert_eq!(counted, stepped, "{end:?}");
        }
    }
}
