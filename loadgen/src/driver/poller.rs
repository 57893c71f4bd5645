//! Waiting for sockets, or for a moment that is finer than epoll's own millisecond.

use std::io;
use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, Event, EventData, EventFlags};
use rustix::io::Errno;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

use crate::clock::Time;

const TIMER: u64 = u64::MAX;
const ZERO: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 0,
};

pub struct Poller {
    epoll: OwnedFd,
    timer: OwnedFd,
    armed_for: Option<Time>,
    events: Vec<Event>,
}

/// What has changed on a socket since it was last reported.
pub struct Ready {
    pub index: usize,
    pub readable: bool,
    pub writable: bool,
    pub hung_up: bool,
}

impl Poller {
    pub fn new<'a>(streams: impl ExactSizeIterator<Item = &'a TcpStream>) -> io::Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        // Edge-triggered, the timer need never be read: setting it again clears it.
        let edges = EventFlags::IN | EventFlags::ET;
        epoll::add(&epoll, &timer, EventData::new_u64(TIMER), edges)?;
        let events = Vec::with_capacity(streams.len() + 1);
        for (index, stream) in (0..).zip(streams) {
            let flags = edges | EventFlags::OUT | EventFlags::RDHUP;
            epoll::add(&epoll, stream, EventData::new_u64(index), flags)?;
        }
        Ok(Self {
            epoll,
            timer,
            armed_for: None,
            events,
        })
    }

    /// Waits for a socket, a signal or `until`. It does not sleep if `until` has come.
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
            .filter(move |event| !is_timer(event))
            .map(|event| {
                let (flags, data) = (event.flags, event.data);
                Ready {
                    index: data.u64() as usize,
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
