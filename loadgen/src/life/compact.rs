//! How long a filled log takes to be compacted, and whether the result is right.

use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use dhara_net::client::Resource;
use serde::Serialize;

use super::TopicArgs;
use super::audit::Audit;
use super::history::History;
use super::partition::Partition;
use crate::clock::{Clock, Time};

const POLL: Duration = Duration::from_millis(50);
/// A broker may drop the headers of emptied batches, so a log that is small enough may yet shrink.
const SETTLING: Duration = Duration::from_secs(1);
const FETCH_BYTES: i32 = 4 << 20;

#[derive(Debug, Serialize)]
pub struct Report {
    records: u32,
    keys: u32,
    bytes_before: i64,
    bytes_after: i64,
    seconds: f64,
}

pub fn run(args: &TopicArgs) -> Result<Report> {
    let target = args.target()?;
    let topic = &target.topic;
    let mut log = Partition::open(&target, topic)?;
    let unfit = || format!("{topic}-0 is not as `fill --seal` leaves it");
    let last = log.offsets.end - 1;
    ensure!(log.look_at(last).with_context(unfit)?.is_seal, unfit());
    let first = log.look_at(0).with_context(unfit)?;
    let history = History::new(
        u32::try_from(last).with_context(unfit)?,
        first.records_in_batch,
    );
    let seal_bytes = log.fetch(last, 1)?.len() as i64;
    let goal_bytes = history.compacted_bytes() as i64 + seal_bytes;
    let bytes_before = log.leader.log_bytes(topic, 0)?;
    ensure!(
        bytes_before > goal_bytes,
        "{topic}-0 has nothing to compact"
    );

    let clock = Clock::start();
    let began = clock.now();
    (log.leader).alter_setting(Resource::Topic(topic), "cleanup.policy", Some("compact"))?;
    let mut shrinking = Shrinking {
        goal_bytes,
        patience: target.timeout,
        least_bytes: bytes_before,
        since: began,
    };
    loop {
        thread::sleep(POLL);
        let bytes = log.leader.log_bytes(topic, 0)?;
        if shrinking.has_ended(bytes, clock.now())? {
            break;
        }
    }

    let mut log = Partition::open(&target, topic)?;
    let mut audit = Audit::new(history, log.offsets.start);
    while !audit.is_at_end() {
        audit.handle_fetched(&log.fetch(audit.position, FETCH_BYTES)?)?;
    }
    audit.finish()?;
    Ok(Report {
        records: history.records,
        keys: history.keys(),
        bytes_before,
        bytes_after: shrinking.least_bytes,
        seconds: shrinking.since.since(began).as_secs_f64(),
    })
}

/// Follows a log's size.
struct Shrinking {
    goal_bytes: i64,
    patience: Duration,
    least_bytes: i64,
    /// When it was first seen so small.
    since: Time,
}

impl Shrinking {
    fn has_ended(&mut self, bytes: i64, now: Time) -> Result<bool> {
        if bytes < self.least_bytes {
            (self.least_bytes, self.since) = (bytes, now);
        }
        let still = now.since(self.since);
        if self.least_bytes <= self.goal_bytes {
            return Ok(still >= SETTLING);
        }
        ensure!(
            still < self.patience,
            "the log has stayed at {bytes} bytes for {still:.0?}, and compacted it would have at \
             most {}: is its last segment sealed, and min.cleanable.dirty.ratio 0?",
            self.goal_bytes
        );
        Ok(false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Shows sizes half a second apart. Gives the time of the last change, if that was the end.
    fn watch(sizes: &[i64]) -> Result<Option<f64>> {
        let mut shrinking = Shrinking {
            goal_bytes: 50,
            patience: Duration::from_secs(2),
            least_bytes: 100,
            since: Time(0),
        };
        for (tick, &bytes) in (1..).zip(sizes) {
            if shrinking.has_ended(bytes, Time(tick * 500_000_000))? {
                return Ok(Some(shrinking.since.unix_seconds()));
            }
        }
        Ok(None)
    }

    #[test]
    fn the_end_is_the_last_change_and_a_pause_between_passes_is_none() {
        assert_eq!(watch(&[70, 70, 70, 70]).unwrap(), None);
        assert_eq!(watch(&[70, 70, 70, 70, 50, 50, 50]).unwrap(), Some(2.5));
        assert_eq!(watch(&[50, 50, 49, 49, 49]).unwrap(), Some(1.5));
        let stuck = watch(&[51; 5]).unwrap_err().to_string();
        assert!(stuck.contains("stayed at 51 bytes"), "{stuck}");
    }
}
