//! A few timings of the same thing.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use serde::Serialize;

/// In milliseconds.
#[derive(Debug, PartialEq, Serialize)]
pub struct Timings {
    median: f64,
    worst: f64,
    /// In the order in which they were taken.
    each: Vec<f64>,
}

impl Timings {
    /// `None` if there are none.
    pub fn of(times: &[Duration]) -> Option<Self> {
        let each = Vec::from_iter(times.iter().copied().map(milliseconds));
        let mut sorted = each.clone();
        sorted.sort_by(f64::total_cmp);
        Some(Self {
            worst: *sorted.last()?,
            median: f64::midpoint(sorted[(sorted.len() - 1) / 2], sorted[sorted.len() / 2]),
            each,
        })
    }
}

pub fn milliseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e6
}

impl Display for Timings {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (median, worst, count) = (self.median, self.worst, self.each.len());
        write!(f, "median {median:.1} ms, worst {worst:.1} ms, of {count}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_of_an_even_number_lies_between_two() {
        let times = [9, 1, 4, 2].map(Duration::from_millis);
        let figures = |count| Timings::of(&times[..count]).map(|it| (it.median, it.worst));
        assert_eq!(
            [0, 1, 3, 4].map(figures),
            [None, Some((9.0, 9.0)), Some((4.0, 9.0)), Some((3.0, 9.0))]
        );
    }
}
