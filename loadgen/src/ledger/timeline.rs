//! Records over time, in steps that are aligned to Unix time so that any two timelines merge.
//!
//! When a timeline would outgrow its limit, its step doubles.

use std::{iter, mem};

use serde::{Deserialize, Serialize};

const FIRST_STEP_MS: u64 = 100;
const MAX_STEPS: u64 = 1000;

/// No moment or step of a run comes near it.
const LATEST_MS: u64 = 1 << 48;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timeline {
    /// When the first step begins: a multiple of `step_ms`.
    pub first_ms: u64,
    pub step_ms: u64,
    pub records: Vec<u64>,
}

impl Default for Timeline {
    fn default() -> Self {
        Self {
            first_ms: 0,
            step_ms: FIRST_STEP_MS,
            records: Vec::new(),
        }
    }
}

impl Timeline {
    /// For one that was read from a file.
    pub fn is_sound(&self) -> bool {
        (FIRST_STEP_MS..LATEST_MS).contains(&self.step_ms)
            && self.first_ms < LATEST_MS
            && self.first_ms.is_multiple_of(self.step_ms)
            && self.records.len() as u64 <= MAX_STEPS
    }

    pub fn add(&mut self, at_ms: u64, records: u64) {
        if !(self.first_ms..self.end_ms()).contains(&at_ms) {
            self.extend_to(at_ms);
        }
        let step = &mut self.records[((at_ms - self.first_ms) / self.step_ms) as usize];
        *step = step.saturating_add(records);
    }

    pub fn merge(&mut self, other: &Self) {
        while self.step_ms < other.step_ms {
            self.coarsen();
        }
        other
            .steps()
            .for_each(|(at, records)| self.add(at, records));
    }

    /// When each step begins, and its records.
    pub fn steps(&self) -> impl Iterator<Item = (u64, u64)> {
        let beginnings = (0..).map(|step| self.first_ms + step * self.step_ms);
        beginnings.zip(self.records.iter().copied())
    }

    fn end_ms(&self) -> u64 {
        self.first_ms + self.step_ms * self.records.len() as u64
    }

    fn extend_to(&mut self, at_ms: u64) {
        if self.records.is_empty() {
            self.first_ms = at_ms - at_ms % self.step_ms;
        }
        while self.end_ms().max(at_ms) - self.first_ms.min(at_ms) >= (MAX_STEPS - 1) * self.step_ms
        {
            self.coarsen();
        }
        let before = self.first_ms.saturating_sub(at_ms).div_ceil(self.step_ms);
        (self.records).splice(..0, iter::repeat_n(0, before as usize));
        self.first_ms -= before * self.step_ms;
        let steps = 1 + ((at_ms - self.first_ms) / self.step_ms) as usize;
        self.records.resize(steps.max(self.records.len()), 0);
    }

    fn coarsen(&mut self) {
        let coarse = Self {
            step_ms: 2 * self.step_ms,
            ..Self::default()
        };
        let fine = mem::replace(self, coarse);
        fine.steps().for_each(|(at, records)| self.add(at, records));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merged_timelines_are_the_one_that_all_their_records_would_make() {
        let mut random = fastrand::Rng::with_seed(1);
        for span_ms in [50, 5000, 1_000_000, 1 << 40] {
            let mut halves = [Timeline::default(), Timeline::default()];
            let moments =
                Vec::from_iter((0..500).map(|_| 1_700_000_000_000 + random.u64(..span_ms)));
            for (index, &at) in moments.iter().enumerate() {
                halves[index % 2].add(at, 1);
            }
            let [mut merged, other] = halves;
            merged.merge(&other);
            assert!(merged.is_sound(), "{span_ms}");
            assert_eq!(merged.records.iter().sum::<u64>(), 500);
            for (from, records) in merged.steps() {
                let within = |at: &&u64| (from..from + merged.step_ms).contains(at);
                assert_eq!(moments.iter().filter(within).count() as u64, records);
            }
        }
    }
}
