//! One run from end to end: the topic, the connections, the load and the cleaning up.
//!
//! Everything slow (connecting, producer ids, offsets) is done before the clock starts.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Result, ensure};
use dhara_net::client::{Connection, Leader, LogEdge, TopicMetadata};
use kafka_protocol::messages::{FetchRequest, ProduceRequest};
use rustix::process::{Resource, getrlimit, setrlimit};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::clock::Clock;
use crate::cpu::CpuSample;
use crate::driver::{Driver, Link};
use crate::ledger::Ledger;
use crate::report::Report;
use crate::session::{
    BatchTemplate, Consumer, Goal, MAX_PRODUCE_VERSION, Producer, RequestTemplate, Schedule,
};
use crate::topic::{Origin, Target, retry};
use crate::workload::{Extent, Traffic, Workload};

/// Applies `workload`. An `Err` means that it never began; a later failure is in the report.
pub fn run(target: &Target, workload: &Workload) -> Result<Report> {
    allow_all_descriptors();
    let interrupted = catch_interrupts()?;
    let origin = target.ensure_topic(workload)?;
    if origin == Origin::Found
        && workload.traffic != Traffic::Read
        && !workload.topic_configs.is_empty()
    {
        eprintln!(
            "warning: topic {} exists, and keeps its own settings",
            target.topic
        );
    }
    let report = target.await_leaders(workload, origin).and_then(|topic| {
        let run = Run {
            target,
            workload,
            topic,
            interrupted,
            clock: Clock::start(),
        };
        run.apply()
    });
    if origin == Origin::Created
        && !target.keep_topic
        && let Err(error) = target.remove_topic(workload)
    {
        eprintln!("warning: {error:#}");
    }
    report
}

struct Run<'a> {
    target: &'a Target,
    workload: &'a Workload,
    topic: TopicMetadata,
    interrupted: Arc<AtomicBool>,
    clock: Clock,
}

/// One connection's place: it is number `index` of the `of` that go to `leader`.
struct Seat<'a> {
    leader: &'a Leader,
    index: usize,
    of: usize,
}

impl Run<'_> {
    fn apply(&self) -> Result<Report> {
        match self.workload.traffic {
            Traffic::Produce => self.produce(Vec::new()),
            Traffic::ProduceAndConsume => self.produce(self.followers()?),
            Traffic::Read => self.read(),
            Traffic::FillAndRead => match self.produce(Vec::new())? {
                failed @ Report {
                    failure: Some(_), ..
                } => Ok(failed),
                _ => self.read(),
            },
        }
    }

    fn produce(&self, mut links: Vec<Link>) -> Result<Report> {
        let workload = self.workload;
        let batches = workload.batches_per_request as usize;
        let batch = Rc::new(BatchTemplate::new(
            workload.records_per_batch,
            workload.record_bytes as usize,
            &mut fastrand::Rng::new(),
        ));
        let mut ready = Vec::new();
        for seat in self.seats()? {
            ensure!(
                batches <= seat.leader.partitions.len(),
                "{} leads fewer partitions than a request has batches: raise --partitions",
                seat.leader.address
            );
            let mut connection = self.target.connect(&seat.leader.address)?;
            let identity = retry(self.target.timeout, || connection.init_producer_id())?;
            ready.push((seat, connection, identity));
        }

        let (start, producers) = (self.clock.now(), ready.len());
        for (number, (seat, connection, identity)) in ready.into_iter().enumerate() {
            let version = connection.version_up_to::<ProduceRequest>(MAX_PRODUCE_VERSION)?;
            let template = RequestTemplate::new(&self.topic, version, batches, batch.clone());
            let schedule = (workload.requests_per_second)
                .map(|rate| Schedule::new(start, rate, number, producers));
            // Producers start far apart, or they would all crowd the same partitions.
            let partitions = &seat.leader.partitions;
            let first = seat.index * partitions.len() / seat.of;
            let producer = Producer::new(identity, template, partitions, first, schedule);
            links.push(Link::new(connection, producer)?);
        }
        Ok(self.measure(links, Ledger::new(start, workload.extent, producers)))
    }

    /// A consumer on each leader, from the present end of its partitions.
    fn followers(&self) -> Result<Vec<Link>> {
        let follow = |leader: &Leader| {
            let mut connection = self.target.connect(&leader.address)?;
            let from = self.offsets(&mut connection, &leader.partitions, LogEdge::End)?;
            self.consumer(connection, from, Goal::Follow)
        };
        self.topic.leaders.iter().map(follow).collect()
    }

    /// Each leader's partitions are dealt among its connections.
    fn read(&self) -> Result<Report> {
        let mut links = Vec::new();
        for Seat { leader, index, of } in self.seats()? {
            let share: Vec<_> = leader
                .partitions
                .iter()
                .copied()
                .skip(index)
                .step_by(of)
                .collect();
            if share.is_empty() {
                continue;
            }
            let mut connection = self.target.connect(&leader.address)?;
            let from = self.offsets(&mut connection, &share, LogEdge::Start)?;
            let until = self.offsets(&mut connection, &share, LogEdge::End)?;
            links.push(self.consumer(connection, from, Goal::Reach(until))?);
        }
        Ok(self.measure(links, Ledger::new(self.clock.now(), Extent::default(), 0)))
    }

    fn offsets(
        &self,
        connection: &mut Connection,
        partitions: &[i32],
        edge: LogEdge,
    ) -> Result<Vec<(i32, i64)>> {
        let offsets = connection.list_offsets(&self.topic.name, partitions, edge)?;
        Ok(partitions.iter().copied().zip(offsets).collect())
    }

    fn consumer(&self, connection: Connection, from: Vec<(i32, i64)>, goal: Goal) -> Result<Link> {
        let version = connection.version::<FetchRequest>()?;
        Link::new(connection, Consumer::new(&self.topic, version, from, goal))
    }

    /// Deals the workload's connections among the leaders.
    fn seats(&self) -> Result<impl Iterator<Item = Seat<'_>>> {
        let leaders = &self.topic.leaders;
        let connections = self.workload.connections as usize;
        ensure!(
            connections >= leaders.len(),
            "the topic has {} leaders, and each needs a connection: raise --connections",
            leaders.len()
        );
        Ok((0..connections).map(move |number| {
            let turn = number % leaders.len();
            Seat {
                leader: &leaders[turn],
                index: number / leaders.len(),
                of: (connections - turn).div_ceil(leaders.len()),
            }
        }))
    }

    fn measure(&self, mut links: Vec<Link>, mut ledger: Ledger) -> Report {
        let rate = self.workload.requests_per_second;
        let mut driver = Driver::new(&self.clock, &self.interrupted, self.target.timeout, rate);
        let outcome = driver.drive(&mut links, &mut ledger);
        let cpu = driver
            .cpu_at_start
            .map(|start| CpuSample::take().since(&start));
        Report::new(
            self.workload,
            &self.topic.name,
            &ledger.tally,
            cpu.unwrap_or_default(),
            outcome,
        )
    }
}

/// The first signal ends the run in good order, so that its topic is removed. A second ends
/// the process.
fn catch_interrupts() -> Result<Arc<AtomicBool>> {
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_default(signal, interrupted.clone())?;
        signal_hook::flag::register(signal, interrupted.clone())?;
    }
    Ok(interrupted)
}

/// The usual soft limit of 1,024 would cap the connections.
fn allow_all_descriptors() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    // If this fails and it matters, connecting will say so.
    let _ = setrlimit(Resource::Nofile, limit);
}
