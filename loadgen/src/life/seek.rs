//! The time that it takes to find a record by its offset, and by its time.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::SeekArgs;
use super::partition::{Partition, sight};
use crate::clock::Clock;
use crate::ledger::Latencies;
use crate::report::Percentiles;

#[derive(Debug, Serialize)]
pub struct Report {
    records: i64,
    by_offset_ms: Percentiles,
    by_time_ms: Percentiles,
}

struct Seeker {
    log: Partition,
    times_ms: RangeInclusive<i64>,
    by_offset: Latencies,
    by_time: Latencies,
    /// Each time that was sought, and the offset given for it.
    answers: Vec<(i64, i64)>,
}

/// Gives a report for each topic.
pub fn run(args: &SeekArgs) -> Result<BTreeMap<String, Report>> {
    let target = args.topic.target()?;
    let topics = [&target.topic].into_iter().chain(&args.beside);
    let mut seekers = topics
        .map(|topic| Seeker::new(Partition::open(&target, topic)?, args.below))
        .collect::<Result<Vec<_>>>()?;
    let (clock, mut random) = (Clock::start(), fastrand::Rng::with_seed(args.seed));
    for _ in 0..args.seeks {
        for seeker in &mut seekers {
            seeker.seek(&clock, &mut random)?;
        }
    }
    seekers.into_iter().map(Seeker::finish).collect()
}

impl Seeker {
    fn new(mut log: Partition, below: Option<i64>) -> Result<Self> {
        if let Some(end) = below {
            ensure!(
                log.offsets.contains(&(end - 1)),
                "{}-0 has no offset {}: change --below",
                log.topic,
                end - 1
            );
            log.offsets.end = end;
        }
        let first = log.look_at(log.offsets.start)?.timestamp_ms;
        let last = log.look_at(log.offsets.end - 1)?.timestamp_ms;
        ensure!(
            (0..=last).contains(&first),
            "the timestamps of {}-0 do not rise",
            log.topic
        );
        Ok(Self {
            log,
            times_ms: first..=last,
            by_offset: Latencies::default(),
            by_time: Latencies::default(),
            answers: Vec::new(),
        })
    }

    fn seek(&mut self, clock: &Clock, random: &mut fastrand::Rng) -> Result<()> {
        let log = &mut self.log;
        let offset = random.i64(log.offsets.clone());
        let asked = clock.now();
        let fetched = log.fetch(offset, 1)?;
        self.by_offset.record(asked, clock.now());
        sight(&fetched, offset)?;

        let time_ms = random.i64(self.times_ms.clone());
        let asked = clock.now();
        let found = log.leader.offsets_at(&log.topic, &[0], time_ms)?;
        self.by_time.record(asked, clock.now());
        self.answers.push((time_ms, found[0]));
        Ok(())
    }

    /// The answers by time are checked only now, since the fetches for that would warm caches.
    fn finish(mut self) -> Result<(String, Report)> {
        let offsets = self.log.offsets.clone();
        for (time_ms, found) in self.answers {
            check_answer(time_ms, found, |offset| {
                let sighting = offsets.contains(&offset).then(|| self.log.look_at(offset));
                Ok(sighting.transpose()?.map(|it| it.timestamp_ms))
            })?;
        }
        let percentiles = |latencies| Percentiles::of(latencies).context("nothing was measured");
        let report = Report {
            records: offsets.end - offsets.start,
            by_offset_ms: percentiles(&self.by_offset)?,
            by_time_ms: percentiles(&self.by_time)?,
        };
        Ok((self.log.topic, report))
    }
}

/// In a log whose timestamps never fall, `found` must be the first record from `time_ms` on.
fn check_answer(
    time_ms: i64,
    found: i64,
    mut timestamp_at: impl FnMut(i64) -> Result<Option<i64>>,
) -> Result<()> {
    ensure!(
        timestamp_at(found)?.is_some_and(|at| at >= time_ms)
            && timestamp_at(found - 1)?.is_none_or(|before| before < time_ms),
        "offset {found} was given for time {time_ms}, but is not the first record from then on"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_first_record_at_or_after_a_time_answers_it() {
        let log = [10, 10, 20, 20, 30];
        let timestamp_at = |offset: i64| Ok(log.get(offset as usize).copied());
        for (time_ms, right) in [(10, 0), (11, 2), (20, 2), (30, 4)] {
            let passed = (-1..=5).filter(|&it| check_answer(time_ms, it, timestamp_at).is_ok());
            assert_eq!(Vec::from_iter(passed), [right], "{time_ms}");
        }
    }
}
