//! The rate of transactions on one broker, from [`producers`] that speak either [`protocol`].
//!
//! Measurement runs from the end of the warm-up to the last commit. Then the last stable offsets
//! must account for every transaction. Any fault ends the run with an error and no report.

mod flags;
mod holder;
mod producers;
mod protocol;
#[cfg(test)]
mod tests;

use std::fmt::{self, Display, Formatter};
use std::thread;

use anyhow::{Context, Result, ensure};
use dhara_net::client::{Connection, topic_name};
use serde::Serialize;

pub use flags::TransactionsArgs;
pub use holder::Holder;
use producers::{Producer, Producers, Terms};
pub use protocol::Protocol;

use crate::cli::fresh_name;
use crate::cpu::{CpuSample, CpuUsage};
use crate::report::Percentiles;
use crate::session::BACKOFF;
use crate::topic::retry;
use crate::venue::Venue;

const ONE_BROKER: &str =
    "this measurement needs one broker to lead every partition and coordinate every producer";

#[derive(Debug, Serialize)]
pub struct Report {
    protocol: Protocol,
    producers: u32,
    records: u32,
    partitions: u32,
    transactions: u64,
    transactions_per_second: f64,
    latency_ms: Percentiles,
    retries: u64,
    cpu: CpuUsage,
    generator_saturated: bool,
    pub warnings: Vec<String>,
}

pub fn run(args: &TransactionsArgs) -> Result<Report> {
    ensure!(
        args.records >= args.partitions,
        "a transaction writes to every partition: raise --records to {} or more",
        args.partitions
    );
    Venue::host(&args.venue, args.partitions, &args.topic_config, |venue| {
        measure(venue, args)
    })
}

fn measure(venue: &Venue, args: &TransactionsArgs) -> Result<Report> {
    let Venue { target, clock, .. } = venue;
    ensure!(venue.topic.leaders.len() == 1, ONE_BROKER);
    let leader = &venue.topic.leaders[0];
    let mut broker = target.connect(&leader.address)?;
    let producers = (0..args.producers)
        .map(|_| enlist(venue, &mut broker))
        .collect::<Result<Vec<_>>>()?;
    let protocol = Protocol::choose(&mut broker, args.old_protocol)?;
    let before = broker.last_stable_offsets(&target.topic, &leader.partitions)?;
    let mut board = venue.dial(&vec![leader.address.clone(); producers.len()])?;
    for (key, max) in protocol.latest_versions() {
        board.limit_version(key, max);
    }
    let topic = topic_name(&target.topic);
    let terms = Terms::new(
        protocol,
        topic,
        args.records,
        args.partitions,
        target.timeout,
        &mut venue.random(),
    );
    let mut all = Producers::new(terms, producers);

    board.drive_until(clock.now() + args.warm_up, &mut all)?;
    all.latency.0.reset();
    all.retries = 0;
    let start = CpuSample::take();
    board.drive_until(clock.now() + args.duration, &mut all)?;
    all.may_begin = false;
    board.drive_to("the last commits", &mut all, |all, _| all.are_idle())?;
    let cpu = CpuSample::take().since(&start);
    verify(venue, &all, &before)?;

    let transactions = all.latency.0.len();
    Ok(Report {
        protocol,
        producers: args.producers,
        records: args.records,
        partitions: args.partitions,
        transactions,
        transactions_per_second: transactions as f64 / cpu.wall_seconds,
        latency_ms: Percentiles::of(&all.latency)
            .context("nothing was measured: no transaction was committed after the warm-up")?,
        retries: all.retries,
        cpu,
        generator_saturated: cpu.is_generator_saturated(),
        warnings: Vec::from_iter(cpu.saturation_warning()),
    })
}

/// A producer with a new transactional id, which `broker` coordinates.
fn enlist(venue: &Venue, broker: &mut Connection) -> Result<Producer> {
    venue.stops.check()?;
    let (id, timeout) = (fresh_name(), venue.target.timeout);
    let coordinator = retry(timeout, || broker.find_transaction_coordinator(&id))?;
    ensure!(coordinator == broker.address(), ONE_BROKER);
    let holder = retry(timeout, || Holder::claim(broker, &id))?;
    Ok(Producer::new(holder, venue.topic.partition_count()))
}

/// Waits for the last markers, which a broker may write after it has acknowledged the commit.
fn verify(venue: &Venue, all: &Producers, before: &[i64]) -> Result<()> {
    let Venue { target, clock, .. } = venue;
    let leader = &venue.topic.leaders[0];
    let mut broker = target.connect(&leader.address)?;
    let deadline = clock.now() + target.timeout;
    loop {
        let after = broker.last_stable_offsets(&target.topic, &leader.partitions)?;
        let outcome = all.verify(before, &after);
        if outcome.is_ok() || clock.now() >= deadline {
            return outcome;
        }
        venue.stops.check()?;
        thread::sleep(BACKOFF);
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (count, rate) = (self.transactions, self.transactions_per_second);
        let (protocol, retries) = (self.protocol, self.retries);
        writeln!(f, "{count} transactions: {rate:.0} a second")?;
        writeln!(f, "protocol   {protocol}, with {retries} retries")?;
        writeln!(f, "latency    {}", self.latency_ms)?;
        write!(f, "{}", self.cpu)
    }
}
