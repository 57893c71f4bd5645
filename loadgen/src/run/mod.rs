//! One run from end to end: the topic, a backlog, the load, and reading it all back.
//!
//! Everything slow (connecting, producer ids, offsets, forming groups) is done before the clock
//! starts.

mod flags;
mod progress;
mod read_back;
mod readers;
mod search;
mod writers;

use std::sync::Arc;

use anyhow::{Context, Result};
use dhara_net::client::{LogEdge, TopicMetadata};

pub use flags::RunArgs;
use progress::Progress;
pub use search::Search;

use crate::cli::notices::{note, warn};
use crate::clock::{Clock, Time};
use crate::driver::{Client, Crew, Outcome, Stops};
use crate::ledger::Board;
use crate::report::Report;
use crate::routes::Routes;
use crate::session::Readership;
use crate::topic::{Origin, Target};
use crate::verify::{Findings, Promises};
use crate::workload::{Extent, Traffic, Workload};

/// An `Err` means that the load never began; a later failure is in the report.
pub fn run(args: &RunArgs) -> Result<Report> {
    let workload = args.workload()?;
    let (cpus, stops) = (args.cpus()?, Stops::watch(args.until_eof)?);
    let apply = |workload: &Workload| {
        args.target()?
            .with_topic(workload, |target, topic, origin| {
                let mut workload = workload.clone();
                if origin == Origin::Found && workload.traffic != Traffic::Read {
                    forget_topic_settings(&mut workload, &target.topic);
                }
                let run = Run {
                    target,
                    topic,
                    cpus: &cpus,
                    stops: &stops,
                    clock: Clock::start(),
                    id: fastrand::u32(..),
                    start_at: args.start_at.unwrap_or_default(),
                    refetches: args.refetch,
                };
                let report = run.apply(&workload);
                if stops.is_interrupted() && origin == Origin::Created && !target.keep_topic {
                    let topic = &target.topic;
                    note(format_args!(
                        "removing topic {topic}; interrupt again to leave it"
                    ));
                }
                report
            })
    };
    let mut report = match args.max_p99 {
        Some(limit) => search::search(&workload, limit, apply)?,
        None => apply(&workload)?,
    };
    args.output.label(&mut report);
    Ok(report)
}

/// A topic that exists keeps its own, so the report must not claim these.
fn forget_topic_settings(workload: &mut Workload, topic: &str) {
    if workload.replication_factor.take().is_some() || !workload.topic_configs.is_empty() {
        warn(format_args!(
            "topic {topic} exists, and keeps its own copies and settings"
        ));
    }
    workload.topic_configs.clear();
}

struct Run<'a> {
    target: &'a Target,
    topic: TopicMetadata,
    cpus: &'a [Option<usize>],
    stops: &'a Stops,
    clock: Clock,
    /// Tells this run's records from those of other hosts.
    id: u32,
    start_at: Time,
    refetches: bool,
}

/// The sessions of one stretch of load.
#[derive(Default)]
struct Cast {
    clients: Vec<Client>,
    producers: usize,
    /// The members and partitions of groups.
    awaited: usize,
    readerships: Vec<Arc<Readership>>,
}

/// What has been written so far, and what the readers that followed it found.
#[derive(Default)]
struct History {
    producers: u32,
    promises: Promises,
    findings: Findings,
}

impl History {
    /// Only the reading back is owed every record: other readers may begin late, or be cut short.
    fn add_reader(&mut self, readership: &Readership) {
        (self.findings).confirm(&readership.findings(&Promises::default()));
    }
}

/// A stretch of load is either the one that is reported, or one that serves it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Aside(&'static str),
    Measured,
}

impl Run<'_> {
    fn apply(&self, workload: &Workload) -> Result<Report> {
        let from = match workload.traffic {
            Traffic::Read => self.offsets(LogEdge::Start)?,
            _ => self.offsets(LogEdge::End)?,
        };
        let mut history = History::default();
        let mut report = match workload.traffic {
            Traffic::Read => self.read(workload, &mut history)?,
            Traffic::FillAndRead => {
                let stage = Stage::Aside("filling");
                match self.produce(workload, stage, Cast::default(), &mut history)? {
                    failed if failed.failure.is_some() => failed,
                    _ => self.read(workload, &mut history)?,
                }
            }
            Traffic::Produce | Traffic::ProduceAndConsume => {
                self.write_backlog(workload, &mut history)?;
                let followers = self.followers(workload, &from)?;
                self.produce(workload, Stage::Measured, followers, &mut history)?
            }
        };
        if workload.verify {
            // A failed run leaves transactions open, which hide the committed ones behind them.
            let reads_committed = workload.requests_per_transaction > 0 && report.failure.is_none();
            let read_back = self.read_back(workload, &from, reads_committed, &mut history);
            report.add_findings(history.findings, read_back);
        }
        Ok(report)
    }

    fn write_backlog(&self, workload: &Workload, history: &mut History) -> Result<()> {
        if workload.backlog_bytes == 0 {
            return Ok(());
        }
        let stage = Stage::Aside("writing the backlog");
        let report = self.produce(&workload.backlog(), stage, Cast::default(), history)?;
        let failure = report.failure.map(anyhow::Error::msg);
        failure
            .map_or(Ok(()), Err)
            .context("cannot write the backlog")
    }

    fn produce(
        &self,
        workload: &Workload,
        stage: Stage,
        mut cast: Cast,
        history: &mut History,
    ) -> Result<Report> {
        let producers = self.producers(workload, history.producers)?;
        history.producers += workload.connections;
        cast.producers = producers.len();
        cast.clients.splice(..0, producers);
        let readerships = cast.readerships.clone();
        let (outcome, board) = self.work(cast, workload, workload.extent, stage)?;
        history.promises.merge(board.take_promises());
        for readership in readerships {
            history.add_reader(&readership);
        }
        Ok(Report::new(workload, &self.topic.name, outcome))
    }

    fn read(&self, workload: &Workload, history: &mut History) -> Result<Report> {
        let from = self.offsets(LogEdge::Start)?;
        let verified_run = workload.verify.then_some(self.id);
        let readership = Arc::new(Readership::new(&from, &from, verified_run, false));
        let (topic, ends) = self.edges(LogEdge::End)?;
        self.check_connections(workload)?;
        let cast = self.readers(workload, &topic, &readership, &ends, false)?;
        let (outcome, _) = self.work(cast, workload, Extent::default(), Stage::Measured)?;
        history.add_reader(&readership);
        Ok(Report::new(workload, &self.topic.name, outcome))
    }

    /// The present leaders, and one edge of each partition.
    fn edges(&self, edge: LogEdge) -> Result<(TopicMetadata, Vec<i64>)> {
        let ask = |leader: &mut _, topic: &str, partitions: &[i32]| {
            dhara_net::client::Connection::list_offsets(leader, topic, partitions, edge)
        };
        Ok(self.target.ask_leaders(ask)?)
    }

    fn offsets(&self, edge: LogEdge) -> Result<Vec<i64>> {
        Ok(self.edges(edge)?.1)
    }

    /// The leaders with their epochs, and every other broker too.
    fn routes(&self) -> Result<Routes> {
        let mut routes = Routes::new(&self.topic, &self.target.bootstrap);
        let mut connection = self.target.connect_to_any()?;
        routes.learn(Time(0), &self.target.ask_for_leaders(&mut connection)?);
        Ok(routes)
    }

    fn work(
        &self,
        cast: Cast,
        workload: &Workload,
        extent: Extent,
        stage: Stage,
    ) -> Result<(Outcome, Arc<Board>)> {
        // The end of the input ends only what is measured, or else the only stage that writes.
        let lasts_until_eof = stage == Stage::Measured || workload.traffic == Traffic::FillAndRead;
        let stops = self
            .stops
            .heeding_input(lasts_until_eof && cast.producers > 0);
        let is_measured = stage == Stage::Measured;
        let crew = Crew {
            cpus: self.cpus,
            clock: &self.clock,
            stops: &stops,
            target: self.target,
            routes: self.routes()?,
            requests_per_second: workload.requests_per_second.filter(|_| cast.producers > 0),
            awaited: cast.awaited,
            not_before: if is_measured { self.start_at } else { Time(0) },
        };
        let mut progress = Progress::new(stage, self.clock.now());
        let board = Board::new(extent, cast.producers);
        let worked = crew.work(cast.clients, board, |board| {
            progress.show(board, self.clock.now())
        })?;
        Ok(worked)
    }
}
