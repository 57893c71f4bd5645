//! Waiting for sockets, or for a moment that is finer than epoll's own millisecond.

use std::io;
use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, Event, EventData, EventFlags};
use rustix::event::{EventfdFlags, eventfd};
use rustix::io::Errno;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

use crate::clock::Time;

const TIMER: u64 = u64::MAX;
const WAKER: u64 = u64::MAX - 1;

/// The most sockets that one wait reports.
const MAX_EVENTS: usize = 1024;

const ZERO: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 0,
};

pub struct Poller {
    epoll: OwnedFd,
    timer: OwnedFd,
    waker: Waker,
    armed_for: Option<Time>,
    events: Vec<Event>,
}

/// Ends the poller's wait, from any thread.
#[derive(Clone)]
pub struct Waker(Arc<OwnedFd>);

impl Waker {
    pub fn wake(&self) {
        // Only a count of 2⁶⁴ could refuse this.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }
}

/// What has changed on a socket since it was last reported.
pub struct Ready {
    pub client: usize,
    /// Which of its sockets.
    pub slot: usize,
    pub readable: bool,
    pub writable: bool,
    pub hung_up: bool,
}

impl Poller {
    pub fn new() -> io::Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        let waker = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        // Edge-triggered, neither need ever be read.
        let edges = EventFlags::IN | EventFlags::ET;
        epoll::add(&epoll, &timer, EventData::new_u64(TIMER), edges)?;
        epoll::add(&epoll, &waker, EventData::new_u64(WAKER), edges)?;
        Ok(Self {
            epoll,
            timer,
            waker: Waker(Arc::new(waker)),
            armed_for: None,
            events: Vec::with_capacity(MAX_EVENTS),
        })
    }

    pub fn waker(&self) -> Waker {
        self.waker.clone()
    }

    /// Watches `stream` until it is closed.
    pub fn add(&self, stream: &TcpStream, client: usize, slot: usize) -> io::Result<()> {
        let data = EventData::new_u64((client as u64) << 32 | slot as u64);
        let flags = EventFlags::IN | EventFlags::OUT | EventFlags::RDHUP | EventFlags::ET;
        Ok(epoll::add(&self.epoll, stream, data, flags)?)
    }

    /// Waits for a socket, a waker, a signal or `until`. It does not sleep if `until` has come.
    pub fn wait(&mut self, now: Time, until: Time) -> io::Result<impl Iterator<Item = Ready>> {
        let sleep = until.since(now);
        if !sleep.is_zero() && self.armed_for != Some(until) {
            self.arm(sleep)?;
            self.armed_for = Some(until);
        }
        self.events.clear();
        let timeout = sleep.is_zero().then_some(&ZERO);
        match epoll::wait(&self.epoll, spare_capacity(&mut self.events), timeout) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        let is_timer = |event: &Event| { event.data }.u64() == TIMER;
        if self.events.iter().any(is_timer) {
            self.armed_for = None;
        }
        Ok(self
            .events
            .iter()
            .filter(|event| { event.data }.u64() < WAKER)
            .map(|event| {
                let (flags, data) = (event.flags, event.data);
                Ready {
                    client: (data.u64() >> 32) as usize,
                    slot: data.u64() as u32 as usize,
                    readable: flags.contains(EventFlags::IN),
                    writable: flags.contains(EventFlags::OUT),
                    hung_up: flags
                        .intersects(EventFlags::RDHUP | EventFlags::HUP | EventFlags::ERR),
                }
            }))
    }

    fn arm(&self, after: Duration) -> io::Result<()> {
        let once = Itimerspec {
            it_interval: ZERO,
            it_value: after.try_into().map_err(io::Error::other)?,
        };
        timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once)?;
        Ok(())
    }
}
