//! Writing a history to each partition of a new topic.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use dhara_net::client::{Connection, Error, Leader, topic_name};
use dhara_storage::batch::Builder;
use kafka_protocol::messages::ProduceRequest;
use serde::Serialize;

use super::FillArgs;
use super::history::{self, History};
use crate::clock::{Clock, Time};
use crate::driver::watch_input;
use crate::exchange::{PRODUCE_BY_NAME, produce_request};
use crate::topic::{Origin, Target, retry};
use crate::workload::{IN_FLIGHT, Name, Workload};

#[derive(Debug, Serialize)]
pub struct Report {
    /// In each partition, without the seal.
    records: u32,
    first_timestamp_ms: i64,
    seconds: f64,
}

/// The timestamps of a history's batches.
#[derive(Clone, Copy, Debug)]
struct Dates {
    first: Time,
    step: Duration,
}

impl Dates {
    /// The last of `batches` is `age` before `now`.
    fn ending(now: Time, age: Duration, step: Duration, batches: u32) -> Result<Self> {
        let first = now.since(Time(0)).checked_sub(age + step * (batches - 1));
        let first = first.context("the first record would be from before 1970: lower --step")?;
        Ok(Self {
            first: Time(0) + first,
            step,
        })
    }

    fn timestamp_ms(self, batch: u32) -> i64 {
        (self.first + self.step * batch).timestamp_ms()
    }
}

pub fn run(args: &FillArgs) -> Result<Report> {
    let target = args.topic.target()?;
    let history = History::new(args.records, args.records_per_batch);
    let clock = Clock::start();
    let began = clock.now();
    let age = args.seal.unwrap_or_default();
    let dates = Dates::ending(began, age, args.step, history.batches())?;
    let shape = Workload {
        partitions: args.partitions,
        topic_configs: args.topic_config.clone(),
        ..Workload::named(Name::Bulk)
    };
    ensure!(
        target.ensure_topic(&shape)? == Origin::Created,
        "topic {} exists: name a new one",
        target.topic
    );
    // The first leader's partitions set the length, which the others then get without a pause.
    let mut trickle = match args.trickle {
        Some(pause) => Some((pause, watch_input()?)),
        None => None,
    };
    let mut last_batch = history.batches() - 1;
    for leader in &target.await_leaders(&shape, Origin::Created)?.leaders {
        let trickle = trickle.take();
        let is_wanted = |&batch: &u32| match &trickle {
            Some((pause, input_closed)) if batch > 0 => {
                thread::sleep(*pause);
                !input_closed.load(Ordering::Relaxed)
            }
            _ => true,
        };
        let batches = (0..=last_batch).take_while(is_wanted).map(|batch| {
            last_batch = batch;
            let builder = history.batch(batch, dates.timestamp_ms(batch));
            (history.offsets_of(batch).start, builder)
        });
        let end = history.records;
        let seal = (args.seal).map(|_| (end, history::seal(end.into(), began.timestamp_ms())));
        write(&target, leader, batches.chain(seal))?;
    }
    Ok(Report {
        records: history.offsets_of(last_batch).end,
        first_timestamp_ms: dates.timestamp_ms(0),
        seconds: clock.now().since(began).as_secs_f64(),
    })
}

/// Sends each batch to all of a leader's partitions, where it must land at the offset beside it.
fn write(
    target: &Target,
    leader: &Leader,
    batches: impl Iterator<Item = (u32, Builder)>,
) -> Result<()> {
    let mut connection = target.connect(&leader.address)?;
    let identity = retry(target.timeout, || connection.init_producer_id())?;
    let version = connection.version_up_to::<ProduceRequest>(PRODUCE_BY_NAME)?;
    let settle = |connection: &mut Connection, (correlation_id, offset): (i32, u32)| {
        let reply = connection.receive::<ProduceRequest>(version, correlation_id)?;
        let mut landed = 0;
        for answer in reply
            .responses
            .iter()
            .flat_map(|it| &it.partition_responses)
        {
            Error::check(answer.error_code, answer.error_message.as_ref(), || {
                format!("write to {}-{}", target.topic, answer.index)
            })?;
            landed += usize::from(answer.base_offset == i64::from(offset));
        }
        ensure!(
            landed == leader.partitions.len(),
            "a batch did not land at offset {offset}: is something else writing to {}?",
            target.topic
        );
        Ok(())
    };

    let mut unsettled = VecDeque::new();
    for (offset, mut builder) in batches {
        builder.producer(identity.id, identity.epoch, offset as i32);
        let batch = Bytes::from(builder.finish());
        let copies = (leader.partitions.iter()).map(|&index| (index, batch.clone()));
        let request = produce_request(topic_name(&target.topic), copies, connection.timeout_ms());
        if unsettled.len() == IN_FLIGHT {
            settle(&mut connection, unsettled.pop_front().expect("it is full"))?;
        }
        unsettled.push_back((connection.send(&request, version)?, offset));
    }
    (unsettled.into_iter()).try_for_each(|oldest| settle(&mut connection, oldest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_dates_lead_up_to_the_present_in_steps_that_may_be_under_a_millisecond() {
        let (now, ms) = (Time(9_000_000_000), Duration::from_millis);
        let dates = Dates::ending(now, ms(1000), ms(1) / 2, 5).unwrap();
        let stamps = [0, 1, 2, 3, 4].map(|batch| dates.timestamp_ms(batch));
        assert_eq!(stamps, [7998, 7998, 7999, 7999, 8000]);
        let error = Dates::ending(now, ms(0), ms(1000), 11).unwrap_err();
        assert!(error.to_string().contains("lower --step"));
    }
}
