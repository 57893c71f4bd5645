//! The loop for many connections to coordinators, each with one request in flight, on one thread.
//!
//! A connection that breaks is not replaced: it ends the run.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use dhara_net::client::Connection;

use super::link::{Fault, Link};
use super::poller::{Poller, Ready};
use super::{SWEEP, Stops};
use crate::clock::{Clock, Time};
use crate::exchange::{Answer, Ask, Awaited, Versions};
use crate::session::Outbox;

/// Those who use the connections, numbered in the order in which the connections were added.
pub trait Callers {
    /// When `caller`, which awaits no answer, has its next request.
    fn due(&self, caller: usize) -> Option<Time>;

    fn ask(&mut self, caller: usize, now: Time) -> Ask;

    /// An `Err` ends the run.
    fn handle_answer(&mut self, caller: usize, now: Time, answer: Answer) -> Result<()>;
}

struct Line {
    address: String,
    link: Link,
    outbox: Outbox,
    versions: Versions,
    correlation_id: i32,
    awaited: Option<Awaited>,
}

pub struct Switchboard<'a> {
    clock: &'a Clock,
    stops: &'a Stops,
    timeout: Duration,
    poller: Poller,
    lines: Vec<Line>,
    events: Vec<Ready>,
    next_sweep: Time,
}

impl<'a> Switchboard<'a> {
    pub fn new(clock: &'a Clock, stops: &'a Stops, timeout: Duration) -> Result<Self> {
        Ok(Self {
            clock,
            stops,
            timeout,
            poller: Poller::new()?,
            lines: Vec::new(),
            events: Vec::new(),
            next_sweep: Time(0),
        })
    }

    pub fn add(&mut self, connection: Connection) -> Result<()> {
        let line = Line {
            address: connection.address().to_owned(),
            versions: Versions::of(&connection),
            link: Link::new(connection)?,
            outbox: Outbox::default(),
            correlation_id: 0,
            awaited: None,
        };
        self.poller
            .add(line.link.stream.tcp(), self.lines.len(), 0)?;
        self.lines.push(line);
        Ok(())
    }

    /// Has the connections added so far use no later version of an API than `max`.
    pub fn limit_version(&mut self, key: i16, max: i16) {
        for line in &mut self.lines {
            line.versions.limit(key, max);
        }
    }

    pub fn drive_until(&mut self, end: Time, callers: &mut impl Callers) -> Result<()> {
        self.next_sweep = Time(0);
        while self.clock.now() < end {
            self.ask_all(callers)?;
            self.receive(self.next_sweep.min(end), true, callers)?;
        }
        Ok(())
    }

    /// Drives until the callers have reached `goal`, for no longer than the timeout.
    pub fn drive_to<C: Callers>(
        &mut self,
        goal: &str,
        callers: &mut C,
        is_reached: impl Fn(&C, Time) -> bool,
    ) -> Result<()> {
        let deadline = self.clock.now() + self.timeout;
        self.next_sweep = Time(0);
        while !is_reached(callers, self.clock.now()) {
            self.check_patience(deadline, goal)?;
            self.ask_all(callers)?;
            self.receive(self.next_sweep, true, callers)?;
        }
        Ok(())
    }

    /// Awaits the requests in flight, and sends no more.
    pub fn drain(&mut self, callers: &mut impl Callers) -> Result<()> {
        let deadline = self.clock.now() + self.timeout;
        while self.lines.iter().any(|line| line.awaited.is_some()) {
            self.check_patience(deadline, "the last answers")?;
            self.receive(self.clock.now() + SWEEP, false, callers)?;
        }
        Ok(())
    }

    fn check_patience(&self, deadline: Time, goal: &str) -> Result<()> {
        ensure!(
            self.clock.now() < deadline,
            "waited {:?} for {goal} (if it is only slow, raise --timeout)",
            self.timeout
        );
        Ok(())
    }

    /// Sends what has fallen due, if anything may have.
    fn ask_all(&mut self, callers: &mut impl Callers) -> Result<()> {
        let now = self.clock.now();
        if now >= self.next_sweep {
            self.next_sweep = now + SWEEP;
            (0..self.lines.len()).try_for_each(|caller| self.ask(caller, now, callers))?;
        }
        Ok(())
    }

    fn ask(&mut self, caller: usize, now: Time, callers: &mut impl Callers) -> Result<()> {
        let line = &mut self.lines[caller];
        match callers.due(caller).filter(|_| line.awaited.is_none()) {
            Some(due) if due <= now => {
                line.correlation_id = line.correlation_id.wrapping_add(1);
                let ask = callers.ask(caller, self.clock.now());
                let out = line.outbox.buffer();
                line.awaited = Some(ask.encode(&line.versions, line.correlation_id, out)?);
                line.send()?;
            }
            Some(due) => self.next_sweep = self.next_sweep.min(due),
            None => {}
        }
        Ok(())
    }

    /// Waits once, and hands on the answers that have come.
    fn receive(&mut self, until: Time, may_ask: bool, callers: &mut impl Callers) -> Result<()> {
        self.stops.check()?;
        self.events
            .extend(self.poller.wait(self.clock.now(), until)?);
        // The longest waiting come first from the poller, and are served first.
        self.events.reverse();
        while let Some(ready) = self.events.pop() {
            let line = &mut self.lines[ready.client];
            line.link.writable |= ready.writable;
            line.send()?;
            if ready.readable || ready.hung_up {
                let received = line
                    .link
                    .receive(ready.hung_up, self.clock, |now, payload| {
                        let awaited = line.awaited.take().context("a reply answers no request")?;
                        callers.handle_answer(ready.client, now, awaited.decode(payload)?)
                    });
                received.map_err(|fault| line.explain(fault))?;
            }
            if may_ask {
                self.ask(ready.client, self.clock.now(), callers)?;
            }
        }
        Ok(())
    }
}

impl Line {
    fn send(&mut self) -> Result<()> {
        let sent = self.link.send(&mut self.outbox);
        sent.map_err(|fault| self.explain(fault))
    }

    fn explain(&self, fault: Fault) -> anyhow::Error {
        (fault.cause(&self.address)).map_or_else(|error| error, anyhow::Error::msg)
    }
}
