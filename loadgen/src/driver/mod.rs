//! The loop that moves the bytes of one thread's sessions.
//!
//! It returns when all sessions have finished, or with an error as soon as a broker breaks the
//! protocol, a consumer gives up, or the user interrupts.

mod client;
mod crew;
mod errands;
mod link;
mod poller;
mod stops;
mod switchboard;

use std::mem;
use std::time::Duration;

use anyhow::{Context, Result};

pub use client::Client;
pub use crew::{Crew, Outcome};
use errands::{Done, Errands};
use poller::Poller;
pub use stops::{Stops, watch_input};
pub use switchboard::{Callers, Switchboard};

use crate::cli::notices::announce_measuring;
use crate::clock::{Clock, Time};
use crate::cpu::{CpuSample, ThreadSample};
use crate::session::{Peer, Shared};
use crate::topic::Target;

/// How often every session is looked at, for retries, for stalls and for the end of the run.
const SWEEP: Duration = Duration::from_millis(20);

/// A sleeping core wakes late, and a paced request would be charged for that. So the loop wakes
/// up to this much early, and polls.
const LONGEST_LEAD: Duration = Duration::from_micros(100);

struct Driver<'a> {
    clock: &'a Clock,
    stops: &'a Stops,
    lead: Duration,
    poller: Poller,
    errands: Errands,
    next_sweep: Time,
    next_pulse: Time,
    shared: Shared,
    /// Taken as the warm-up ends.
    at_start: Option<(CpuSample, ThreadSample)>,
    /// Whether this thread is the one to say when that is.
    announces: bool,
}

impl<'a> Driver<'a> {
    fn new(
        clock: &'a Clock,
        stops: &'a Stops,
        target: &Target,
        requests_per_second: Option<u32>,
        shared: Shared,
    ) -> Result<Self> {
        // Polling takes at most a quarter of the core, so that it never looks like saturation.
        let quarter_gap = |rate| Duration::from_millis(250) / rate;
        let poller = Poller::new()?;
        Ok(Self {
            clock,
            stops,
            lead: requests_per_second
                .map_or(Duration::ZERO, quarter_gap)
                .min(LONGEST_LEAD),
            errands: Errands::new(target, poller.waker()),
            poller,
            next_sweep: clock.now(),
            shared,
            next_pulse: clock.now(),
            at_start: None,
            announces: false,
        })
    }

    fn drive(&mut self, mut clients: Vec<Client>) -> Result<()> {
        for (index, client) in clients.iter_mut().enumerate() {
            for connection in mem::take(&mut client.first) {
                let broker = (self.shared.routes.broker_at(connection.address()))
                    .context("the topic has too many leaders")?;
                client.attach(index, Peer::Leader(broker), connection, &self.poller)?;
            }
        }
        self.shared.ledger.board.add_ready(1, self.clock.now());
        let mut events = Vec::new();
        loop {
            let now = self.clock.now();
            self.finish_errands(now, &mut clients)?;
            if now >= self.next_sweep {
                self.sweep(now, &mut clients)?;
            }
            if clients.iter().all(|client| client.session.is_finished()) {
                return Ok(());
            }
            if let Some(broker) = self.shared.routes.next_question(now) {
                self.errands.ask_for_leaders(broker, &self.shared.routes)?;
            }
            let wake = Time(self.next_sweep.0 - self.lead.as_nanos() as u64);
            events.extend(self.poller.wait(self.clock.now(), wake)?);
            for ready in events.drain(..) {
                let client = &mut clients[ready.client];
                client.receive(&ready, self.clock, &mut self.shared)?;
                self.send(ready.client, client)?;
            }
        }
    }

    fn finish_errands(&mut self, now: Time, clients: &mut [Client]) -> Result<()> {
        while let Some((broker, done)) = self.errands.next_done() {
            match done {
                Done::Dialed {
                    client,
                    peer,
                    outcome,
                } => match outcome {
                    // The poller reports the new socket as writable, which starts its traffic.
                    Ok(new) => clients[client].attach(client, peer, new, &self.poller)?,
                    Err(error) => clients[client].detach(now, peer, error.to_string()),
                },
                Done::Asked(answer) => {
                    (self.shared.routes).handle_answer(now, broker, answer.as_ref());
                    self.next_sweep = now;
                }
            }
        }
        Ok(())
    }

    /// Does all that waits for the clock, and works out when to do so again.
    fn sweep(&mut self, now: Time, clients: &mut [Client]) -> Result<()> {
        self.stops.check()?;
        let ledger = &mut self.shared.ledger;
        ledger.look_for_start();
        if self.stops.is_input_closed() {
            ledger.end_by(now);
        }
        if now >= self.next_pulse {
            self.next_pulse = now + SWEEP;
            ledger.publish_pulse();
        }
        let moments = [ledger.start, ledger.measure_from].into_iter();
        self.next_sweep = moments.filter(|&at| at > now).fold(now + SWEEP, Time::min);
        if now >= ledger.measure_from && self.at_start.is_none() {
            self.at_start = Some((CpuSample::take(), ThreadSample::take()));
            if self.announces {
                announce_measuring();
            }
        }
        (clients.iter_mut().enumerate()).try_for_each(|(index, client)| self.send(index, client))
    }

    fn send(&mut self, index: usize, client: &mut Client) -> Result<()> {
        client.send(index, self.clock.now(), &mut self.shared, &mut self.errands)?;
        if let Some(due) = client.session.next_due(&self.shared.ledger) {
            self.next_sweep = due.min(self.next_sweep);
        }
        Ok(())
    }
}
