//! A producer's traffic to one broker.

use std::collections::VecDeque;

use crate::clock::Time;
use crate::session::window::Window;
use crate::workload::IN_FLIGHT;

#[derive(Default)]
pub struct Lane {
    /// Oldest first.
    pub in_flight: VecDeque<Request>,
    pub last_progress: Time,
    /// Set by an error.
    pub resting_until: Option<Time>,
}

pub struct Request {
    pub correlation_id: i32,
    pub write: u64,
    pub batches: usize,
}

impl Lane {
    pub fn may_send(&mut self, now: Time) -> bool {
        let is_drained = self.in_flight.is_empty();
        (self.resting_until).take_if(|until| is_drained && now >= *until);
        self.resting_until.is_none() && self.in_flight.len() < IN_FLIGHT
    }

    pub fn take_back_all(&mut self, window: &mut Window) {
        for request in self.in_flight.drain(..) {
            (window.write(request.write)).take_back(request.correlation_id);
        }
    }
}
