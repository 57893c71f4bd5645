//! A run's threads: one on each CPU, each with its own sessions, routes and ledger.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};

use super::{Client, Driver, SWEEP, Stops};
use crate::clock::{Clock, Time};
use crate::cpu::{CpuSample, CpuUsage, ThreadSample};
use crate::ledger::{Board, Ledger, Tally};
use crate::routes::Routes;
use crate::session::Shared;
use crate::topic::Target;

const LOOK_IN_EVERY: Duration = Duration::from_millis(500);

pub struct Crew<'a> {
    /// One for each thread that there may be. `None` is not pinned.
    pub cpus: &'a [Option<usize>],
    pub clock: &'a Clock,
    pub stops: &'a Stops,
    pub target: &'a Target,
    pub routes: Routes,
    pub requests_per_second: Option<u32>,
    /// The members and partitions of groups that must be ready before the start.
    pub awaited: usize,
    pub not_before: Time,
}

pub struct Outcome {
    pub tally: Tally,
    pub cpu: CpuUsage,
    /// The first error that ended a thread.
    pub result: Result<()>,
}

/// One thread's part of the outcome.
struct Shift {
    tally: Tally,
    /// The process's CPU time as the warm-up ended, and this thread's load since.
    cpu: Option<(CpuSample, f64)>,
    result: Result<()>,
}

impl Crew<'_> {
    /// Deals `clients` among the threads, and drives them to their end. It calls `look_in` twice a
    /// second meanwhile.
    pub fn work(
        &self,
        clients: Vec<Client>,
        board: Board,
        mut look_in: impl FnMut(&Board),
    ) -> Result<(Outcome, Arc<Board>)> {
        let threads = self.cpus.len().min(clients.len());
        let mut shares = Vec::from_iter((0..threads).map(|_| Vec::new()));
        for (number, client) in clients.into_iter().enumerate() {
            shares[number % threads].push(client);
        }
        // The others hear of the start at their next sweep.
        let notice = if threads > 1 || self.awaited > 0 {
            2 * SWEEP
        } else {
            Duration::ZERO
        };
        let board = Arc::new(board.starting(threads + self.awaited, notice, self.not_before));
        let (finished, shifts) = mpsc::channel();
        let shifts = thread::scope(|scope| {
            for (number, clients) in shares.into_iter().enumerate() {
                let (finished, board) = (finished.clone(), &board);
                let work = move || drop(finished.send(self.work_shift(number, clients, board)));
                let thread = thread::Builder::new().name(format!("load-{number}"));
                (thread.spawn_scoped(scope, work)).inspect_err(|_| board.fail())?;
            }
            drop(finished);
            let mut all = Vec::new();
            loop {
                match shifts.recv_timeout(LOOK_IN_EVERY) {
                    Ok(shift) => all.push(shift),
                    Err(RecvTimeoutError::Timeout) => look_in(&board),
                    Err(RecvTimeoutError::Disconnected) => return anyhow::Ok(all),
                }
            }
        });
        Ok((Outcome::of(shifts?), board))
    }

    fn work_shift(&self, number: usize, clients: Vec<Client>, board: &Arc<Board>) -> Shift {
        let shift = self.driver(number, board).map(|mut driver| {
            let result = driver.drive(clients);
            driver.shared.ledger.publish_promises();
            let load_since =
                |(process, thread)| (process, ThreadSample::take().load_since(&thread));
            Shift {
                cpu: driver.at_start.map(load_since),
                tally: driver.shared.ledger.tally,
                result,
            }
        });
        let shift = shift.unwrap_or_else(|error| Shift {
            tally: Tally::default(),
            cpu: None,
            result: Err(error),
        });
        if shift.result.is_err() {
            board.fail();
        }
        shift
    }

    fn driver(&self, number: usize, board: &Arc<Board>) -> Result<Driver<'_>> {
        if let Some(cpu) = self.cpus[number] {
            dhara_tuning::pin_current_thread(cpu)
                .with_context(|| format!("cannot pin a thread to CPU {cpu}"))?;
        }
        let shared = Shared {
            routes: self.routes.clone(),
            ledger: Ledger::new(board.clone()),
            timeout: self.target.timeout,
        };
        let rate = self.requests_per_second;
        let mut driver = Driver::new(self.clock, self.stops, self.target, rate, shared)?;
        driver.announces = number == 0 && self.stops.watches_input();
        Ok(driver)
    }
}

impl Outcome {
    fn of(shifts: Vec<Shift>) -> Self {
        let (end, threads) = (CpuSample::take(), shifts.len());
        let samples = || shifts.iter().filter_map(|shift| shift.cpu);
        let usages = samples().map(|(start, _)| end.since(&start));
        let longest = usages.max_by(|a, b| a.wall_seconds.total_cmp(&b.wall_seconds));
        let mut outcome = Self {
            tally: Tally::default(),
            cpu: CpuUsage {
                threads,
                busiest_thread_load: samples().map(|(_, load)| load).fold(0.0, f64::max),
                ..longest.unwrap_or_default()
            },
            result: Ok(()),
        };
        for shift in shifts {
            outcome.tally.merge(&shift.tally);
            outcome.result = outcome.result.and(shift.result);
        }
        outcome
    }
}
