//! The loop that moves every session's bytes, on one thread.
//!
//! It returns when all sessions have finished, or with an error as soon as a connection breaks,
//! a broker has made no progress for the timeout, or the user interrupts.

mod link;
mod poller;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

pub use link::Link;
use poller::Poller;

use crate::clock::{Clock, Time};
use crate::cpu::CpuSample;
use crate::ledger::Ledger;

/// How often every link is looked at, for stalls and for the end of the run.
const SWEEP: Duration = Duration::from_millis(20);

/// A sleeping core wakes late, and a paced request would be charged for that. So the loop wakes
/// up to this much early, and polls.
const LONGEST_LEAD: Duration = Duration::from_micros(100);

pub struct Driver<'a> {
    clock: &'a Clock,
    interrupted: &'a AtomicBool,
    timeout: Duration,
    lead: Duration,
    /// Taken as the warm-up ends.
    pub cpu_at_start: Option<CpuSample>,
}

impl<'a> Driver<'a> {
    pub fn new(
        clock: &'a Clock,
        interrupted: &'a AtomicBool,
        timeout: Duration,
        requests_per_second: Option<u32>,
    ) -> Self {
        // Polling takes at most a quarter of the core, so that it never looks like saturation.
        let quarter_gap = |rate| Duration::from_millis(250) / rate;
        Self {
            clock,
            interrupted,
            timeout,
            lead: requests_per_second
                .map_or(Duration::ZERO, quarter_gap)
                .min(LONGEST_LEAD),
            cpu_at_start: None,
        }
    }

    pub fn drive(&mut self, links: &mut [Link], ledger: &mut Ledger) -> Result<()> {
        let mut poller = Poller::new(links.iter().map(|link| &link.stream))?;
        let mut next_sweep = self.clock.now();
        loop {
            let now = self.clock.now();
            if now >= next_sweep {
                next_sweep = self.sweep(now, links, ledger)?;
            }
            if links.iter().all(|link| link.session.is_finished(ledger)) {
                return Ok(());
            }
            let wake = Time(next_sweep.0 - self.lead.as_nanos() as u64);
            for ready in poller.wait(self.clock.now(), wake)? {
                let link = &mut links[ready.index];
                link.writable |= ready.writable;
                if ready.readable || ready.hung_up {
                    link.receive(ready.hung_up, self.clock, ledger)
                        .with_context(|| link.address.clone())?;
                }
                self.send(link, ledger, &mut next_sweep)?;
            }
        }
    }

    /// Does all that waits for the clock, and returns when to do so again.
    fn sweep(&mut self, now: Time, links: &mut [Link], ledger: &mut Ledger) -> Result<Time> {
        ensure!(!self.interrupted.load(Ordering::Relaxed), "interrupted");
        let mut next_sweep = now + SWEEP;
        if now < ledger.measure_from {
            next_sweep = next_sweep.min(ledger.measure_from);
        } else if self.cpu_at_start.is_none() {
            self.cpu_at_start = Some(CpuSample::take());
        }
        for link in links {
            if link
                .session
                .waiting_since()
                .is_some_and(|since| now.since(since) > self.timeout)
            {
                bail!(
                    "{} made no progress for {:?}; if it is only slow, raise --timeout",
                    link.address,
                    self.timeout
                );
            }
            self.send(link, ledger, &mut next_sweep)?;
        }
        Ok(next_sweep)
    }

    fn send(&self, link: &mut Link, ledger: &mut Ledger, next_sweep: &mut Time) -> Result<()> {
        link.send(self.clock.now(), ledger)
            .with_context(|| link.address.clone())?;
        if let Some(due) = link.session.next_due().filter(|&due| ledger.admits(due)) {
            *next_sweep = due.min(*next_sweep);
        }
        Ok(())
    }
}
