//! The search for the highest rate that holds a p99: one run flat out, and then bisection below it.

use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::cli::notices::note;
use crate::report::Report;
use crate::workload::Workload;

const MAX_TRIALS: usize = 12;

/// The search ends when a rate that holds and one that does not are this close.
const PRECISION: f64 = 0.05;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Search {
    pub max_p99_ms: f64,
    pub flat_out_requests_per_second: u32,
    /// The highest that held.
    pub requests_per_second: Option<u32>,
    pub trials: Vec<Trial>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Trial {
    pub requests_per_second: u32,
    /// End to end if there are consumers and that is longer, and else of acknowledgements.
    pub p99_ms: f64,
    pub held: bool,
}

impl Search {
    fn next_rate(&self) -> Option<u32> {
        let missed = self.trials.iter().filter(|trial| !trial.held);
        let high = missed.map(|trial| trial.requests_per_second).min();
        let high = high.unwrap_or(self.flat_out_requests_per_second);
        let low = self.requests_per_second.unwrap_or(0);
        let is_open = high > low + 1 && f64::from(high - low) > PRECISION * f64::from(high);
        (is_open && self.trials.len() < MAX_TRIALS).then(|| low.midpoint(high))
    }

    fn add(&mut self, trial: Trial) {
        self.trials.push(trial);
        if trial.held {
            self.requests_per_second = Some(trial.requests_per_second);
        }
    }
}

/// The report of the highest rate that held. If a run fails, or none holds, that of the last.
pub(super) fn search(
    workload: &Workload,
    limit: Duration,
    mut apply: impl FnMut(&Workload) -> Result<Report>,
) -> Result<Report> {
    let at = |requests_per_second| Workload {
        requests_per_second,
        ..workload.clone()
    };
    let mut best = apply(&at(None))?;
    let Some(flat_out) = best.produce.as_ref().filter(|_| best.failure.is_none()) else {
        return Ok(best);
    };
    note(format_args!(
        "flat out: {:.0} requests/s",
        flat_out.requests_per_second
    ));
    let mut search = Search {
        max_p99_ms: limit.as_secs_f64() * 1e3,
        flat_out_requests_per_second: flat_out.requests_per_second.ceil() as u32,
        requests_per_second: None,
        trials: Vec::new(),
    };
    while let Some(rate) = search.next_rate().filter(|_| best.failure.is_none()) {
        let report = apply(&at(Some(rate))).with_context(|| format!("at {rate} requests/s"))?;
        let acknowledged = report.produce.as_ref().map(|flow| &flow.latency_ms);
        let latencies = acknowledged.into_iter().chain(&report.end_to_end_ms);
        let p99_ms = latencies.map(|it| it.p99).fold(0.0, f64::max);
        let has_failed = report.failure.is_some();
        let held = !has_failed && report.unsent_requests == 0 && p99_ms <= search.max_p99_ms;
        let verdict = if held { "held" } else { "missed" };
        note(format_args!(
            "{rate} requests/s: p99 {p99_ms:.3} ms, {verdict}"
        ));
        search.add(Trial {
            requests_per_second: rate,
            p99_ms,
            held,
        });
        if held || has_failed || search.requests_per_second.is_none() {
            best = report;
        }
    }
    if search.requests_per_second.is_none() {
        let miss = || format!("no rate that was tried held a p99 of {limit:?}: raise --max-p99");
        best.failure.get_or_insert_with(miss);
    }
    best.search = Some(search);
    Ok(best)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bisection_ends_just_below_the_limit_and_never_passes_flat_out() {
        for (limit, expected) in [
            (0, None),
            (3, Some(2..=3)),
            (777, Some(738..=777)),
            (99_999, Some(9500..=10_000)),
        ] {
            let mut search = Search {
                max_p99_ms: 1.0,
                flat_out_requests_per_second: 10_000,
                requests_per_second: None,
                trials: Vec::new(),
            };
            while let Some(rate) = search.next_rate() {
                search.add(Trial {
                    requests_per_second: rate,
                    p99_ms: 0.0,
                    held: rate <= limit,
                });
            }
            let found = search.requests_per_second;
            assert_eq!(found.is_some(), expected.is_some(), "{limit}");
            assert!(
                found
                    .zip(expected)
                    .is_none_or(|(it, range)| range.contains(&it)),
                "{found:?}"
            );
        }
    }
}
