//! The calls that block, made away from the loop: dialing, and asking for metadata.
//!
//! Each broker has a thread for either, started on first use, so a frozen broker holds up only
//! its own. The queues hold at most one dial for each line, and one question for each broker.

use std::sync::mpsc::{self, Receiver, Sender};
use std::{io, thread};

use dhara_net::client::{Connection, Error};
use kafka_protocol::messages::MetadataResponse;

use super::poller::Waker;
use crate::routes::{Broker, Routes};
use crate::session::{BACKOFF, Peer, entry};
use crate::topic::Target;

pub enum Done {
    Dialed {
        client: usize,
        peer: Peer,
        outcome: Result<Connection, Error>,
    },
    Asked(Option<MetadataResponse>),
}

pub struct Errands {
    target: Target,
    /// By broker. A dial names its client, and the line that it is for.
    dialers: Vec<Option<Sender<(usize, Peer)>>>,
    askers: Vec<Option<Sender<()>>>,
    reporter: Reporter,
    results: Receiver<(Broker, Done)>,
}

#[derive(Clone)]
struct Reporter {
    results: Sender<(Broker, Done)>,
    waker: Waker,
}

impl Errands {
    pub fn new(target: &Target, waker: Waker) -> Self {
        let (sender, results) = mpsc::channel();
        Self {
            target: target.clone(),
            dialers: Vec::new(),
            askers: Vec::new(),
            reporter: Reporter {
                results: sender,
                waker,
            },
            results,
        }
    }

    pub fn next_done(&self) -> Option<(Broker, Done)> {
        self.results.try_recv().ok()
    }

    pub fn dial(&mut self, line: (usize, Peer), broker: Broker, routes: &Routes) -> io::Result<()> {
        let (target, address) = (self.target.clone(), routes.address(broker).to_owned());
        let mut has_failed = false;
        (self.reporter).submit(&mut self.dialers, broker, line, move |(client, peer)| {
            // However many clients wait, a broker that is down gets one try for each backoff.
            if has_failed {
                thread::sleep(BACKOFF);
            }
            let outcome = target.connect(&address);
            has_failed = outcome.is_err();
            Done::Dialed {
                client,
                peer,
                outcome,
            }
        })
    }

    pub fn ask_for_leaders(&mut self, broker: Broker, routes: &Routes) -> io::Result<()> {
        let (target, address) = (self.target.clone(), routes.address(broker).to_owned());
        let mut kept: Option<Connection> = None;
        let mut ask = move || {
            let mut connection = kept.take().or_else(|| target.connect(&address).ok())?;
            let answer = target.ask_for_leaders(&mut connection).ok()?;
            kept = Some(connection);
            Some(answer)
        };
        (self.reporter).submit(&mut self.askers, broker, (), move |()| Done::Asked(ask()))
    }
}

impl Reporter {
    /// Queues `job` for `broker`'s thread. If there is none, one is started that does `work`.
    fn submit<Job: Send + 'static>(
        &self,
        threads: &mut Vec<Option<Sender<Job>>>,
        broker: Broker,
        job: Job,
        mut work: impl FnMut(Job) -> Done + Send + 'static,
    ) -> io::Result<()> {
        let queue = match entry(threads, broker) {
            Some(queue) => queue,
            absent => {
                let (queue, jobs) = mpsc::channel();
                let Self { results, waker } = self.clone();
                thread::Builder::new().spawn(move || {
                    for job in jobs {
                        if results.send((broker, work(job))).is_err() {
                            return;
                        }
                        waker.wake();
                    }
                })?;
                absent.insert(queue)
            }
        };
        queue.send(job).expect("a thread outlives its queue");
        Ok(())
    }
}
