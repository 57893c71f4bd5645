//! One run from end to end: the topic, the connections, the load and the cleaning up.
//!
//! Everything slow (connecting, producer ids, offsets) is done before the clock starts.

use std::rc::Rc;

use anyhow::{Result, ensure};
use dhara_net::client::{Connection, Leader, LogEdge, TopicMetadata};
use kafka_protocol::messages::{FetchRequest, ProduceRequest};
use rustix::process::{Resource, getrlimit, setrlimit};

use crate::clock::{Clock, Time};
use crate::cpu::CpuSample;
use crate::driver::{Client, Driver, Stops};
use crate::ledger::Ledger;
use crate::report::Report;
use crate::routes::Routes;
use crate::session::{
    BatchTemplate, Consumer, Goal, MAX_PRODUCE_VERSION, Producer, RequestTemplate, Schedule, Shared,
};
use crate::topic::{Origin, Target, retry};
use crate::workload::{Extent, Traffic, Workload};

/// Applies `workload`. An `Err` means that it never began; a later failure is in the report.
pub fn run(target: &Target, workload: &Workload, until_eof: bool) -> Result<Report> {
    allow_all_descriptors();
    let stops = Stops::watch(until_eof)?;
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
            stops,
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
    stops: Stops,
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

    fn produce(&self, mut clients: Vec<Client>) -> Result<Report> {
        let routes = self.routes()?;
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
            let template = RequestTemplate::new(&self.topic, version, batch.clone());
            let schedule = (workload.requests_per_second)
                .map(|rate| Schedule::new(start, rate, number, producers));
            // Producers start far apart, or they would all crowd the same partitions.
            let partitions = &seat.leader.partitions;
            let first = seat.index * partitions.len() / seat.of;
            let producer = Producer::new(identity, template, batches, partitions, first, schedule);
            clients.push(Client::new(connection, producer));
        }
        self.measure(
            clients,
            routes,
            Ledger::new(start, workload.extent, producers),
        )
    }

    /// A consumer on each leader, from the present end of its partitions.
    fn followers(&self) -> Result<Vec<Client>> {
        let follow = |leader: &Leader| {
            let mut connection = self.target.connect(&leader.address)?;
            let from = self.offsets(&mut connection, &leader.partitions, LogEdge::End)?;
            self.consumer(connection, from, Goal::Follow)
        };
        self.topic.leaders.iter().map(follow).collect()
    }

    /// Each leader's partitions are dealt among its connections.
    fn read(&self) -> Result<Report> {
        let routes = self.routes()?;
        let mut clients = Vec::new();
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
            clients.push(self.consumer(connection, from, Goal::Reach(until))?);
        }
        let ledger = Ledger::new(self.clock.now(), Extent::default(), 0);
        self.measure(clients, routes, ledger)
    }

    /// The leaders with their epochs, and every other broker too.
    fn routes(&self) -> Result<Routes> {
        let mut routes = Routes::new(&self.topic, &self.target.bootstrap);
        let mut connection = self.target.connect_to_any()?;
        routes.learn(Time(0), &self.target.ask_for_leaders(&mut connection)?);
        Ok(routes)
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

    fn consumer(
        &self,
        connection: Connection,
        from: Vec<(i32, i64)>,
        goal: Goal,
    ) -> Result<Client> {
        let version = connection.version::<FetchRequest>()?;
        let consumer = Consumer::new(&self.topic, version, from, goal);
        Ok(Client::new(connection, consumer))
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

    fn measure(&self, clients: Vec<Client>, routes: Routes, ledger: Ledger) -> Result<Report> {
        let shared = Shared {
            routes,
            ledger,
            timeout: self.target.timeout,
        };
        let rate = self.workload.requests_per_second;
        let mut driver = Driver::new(&self.clock, &self.stops, self.target, rate, shared)?;
        let outcome = driver.drive(clients);
        let cpu = driver
            .cpu_at_start
            .map(|start| CpuSample::take().since(&start));
        Ok(Report::new(
            self.workload,
            &self.topic.name,
            &driver.shared.ledger.tally,
            cpu.unwrap_or_default(),
            outcome,
        ))
    }
}

/// The usual soft limit of 1,024 would cap the connections.
pub fn allow_all_descriptors() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    // If this fails and it matters, connecting will say so.
    let _ = setrlimit(Resource::Nofile, limit);
}
