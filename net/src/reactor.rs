//! Readiness for all of a shard's sockets, as one edge-triggered epoll set that glommio waits on.
//!
//! A socket is registered once, where glommio would submit a poll for every request. And glommio
//! then never has many completions at once, which would make it preempt: see [`yield_if_needed`].

use std::cell::{Cell, OnceCell, RefCell};
use std::future::poll_fn;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use glommio::io::{PollState, PollableFd};
use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{EventfdFlags, Timespec, eventfd};
use slab::Slab;

/// How long tasks may run before sockets, the bus and the disk are looked at again.
const SLICE: Duration = Duration::from_millis(1);
const EVENTS_PER_TURN: usize = 256;

#[derive(Default)]
struct Direction {
    /// There has been an edge since the last wait ended.
    is_ready: bool,
    /// No further edge will come.
    is_closed: bool,
    waker: Option<Waker>,
}

impl Direction {
    fn handle(&mut self, is_ready: bool, is_closed: bool) {
        self.is_ready |= is_ready;
        self.is_closed |= is_closed;
        if is_ready || is_closed {
            self.waker.take().into_iter().for_each(Waker::wake);
        }
    }
}

#[derive(Default)]
struct Source {
    read: Direction,
    write: Direction,
}

struct Reactor {
    epoll: PollableFd<OwnedFd>,
    /// Always writable, so a wait for that ends with the executor's next look at its rings.
    turnstile: PollableFd<OwnedFd>,
    sources: RefCell<Slab<Source>>,
    yielded: RefCell<Vec<Waker>>,
    turn_began: Cell<Instant>,
    driver: Cell<Option<Waker>>,
}

thread_local! {
    static REACTOR: OnceCell<Rc<Reactor>> = const { OnceCell::new() };
}

fn with_reactor<T>(use_it: impl FnOnce(&Reactor) -> T) -> T {
    REACTOR.with(|reactor| use_it(reactor.get().expect("the reactor is started")))
}

/// Starts the tasks behind sockets and [timers](crate::timer), once, on this thread's executor.
pub fn start() -> io::Result<()> {
    let reactor = Rc::new(Reactor {
        epoll: PollableFd::new(epoll::create(epoll::CreateFlags::CLOEXEC)?)?,
        turnstile: PollableFd::new(eventfd(0, EventfdFlags::CLOEXEC)?)?,
        sources: RefCell::default(),
        yielded: RefCell::default(),
        turn_began: Cell::new(Instant::now()),
        driver: Cell::new(None),
    });
    let is_first = REACTOR.with(|slot| slot.set(Rc::clone(&reactor)).is_ok());
    assert!(is_first, "a thread has one reactor");
    glommio::spawn_local(async move { reactor.drive().await }).detach();
    glommio::spawn_local(crate::timer::drive()).detach();
    Ok(())
}

impl Reactor {
    async fn drive(&self) {
        let (mut readable, mut turned) = (PollState::new(), PollState::new());
        let mut events = Vec::with_capacity(EVENTS_PER_TURN);
        poll_fn(|cx| {
            while self.epoll.poll_readable(cx, &mut readable).is_ready() {
                self.turn_began.set(Instant::now());
                self.dispatch(&mut events);
            }
            let mut yielded = self.yielded.borrow_mut();
            if !yielded.is_empty() && self.turnstile.poll_writable(cx, &mut turned).is_ready() {
                self.turn_began.set(Instant::now());
                yielded.drain(..).for_each(Waker::wake);
            }
            self.driver.set(Some(cx.waker().clone()));
            Poll::Pending
        })
        .await
    }

    fn dispatch(&self, events: &mut Vec<epoll::Event>) {
        let at_once = Timespec::default();
        let found = epoll::wait(self.epoll.get_ref(), spare_capacity(events), Some(&at_once));
        found.expect("a valid set, and a wait too short to interrupt");
        let mut sources = self.sources.borrow_mut();
        for epoll::Event { flags, data, .. } in events.drain(..) {
            let Some(source) = sources.get_mut(data.u64() as usize) else {
                continue;
            };
            let is_broken = flags.intersects(EventFlags::HUP | EventFlags::ERR);
            let has_left = is_broken || flags.contains(EventFlags::RDHUP);
            source.read.handle(flags.contains(EventFlags::IN), has_left);
            source
                .write
                .handle(flags.contains(EventFlags::OUT), is_broken);
        }
    }
}

/// Lets the rest of the shard run, and its I/O be looked at, if tasks have used up their slice.
///
/// This stands in for glommio's preemption, which shards turn off. When that is due before the
/// first task of a turn, glommio 0.12 goes to sleep with tasks still runnable.
pub async fn yield_if_needed() {
    if with_reactor(|reactor| reactor.turn_began.get().elapsed() >= SLICE) {
        give_way().await;
    }
}

/// The same, however short the turn has been.
pub async fn give_way() {
    let mut is_due = true;
    poll_fn(|cx| {
        if !std::mem::take(&mut is_due) {
            return Poll::Ready(());
        }
        with_reactor(|reactor| {
            reactor.yielded.borrow_mut().push(cx.waker().clone());
            reactor.driver.take().into_iter().for_each(Waker::wake);
        });
        Poll::Pending
    })
    .await;
}

/// A non-blocking descriptor in this thread's reactor. Wait only after a call has come up short. A
/// wait may end although the next call will too.
pub(crate) struct Registered {
    pub fd: OwnedFd,
    key: usize,
}

impl Registered {
    pub fn new(fd: OwnedFd) -> io::Result<Self> {
        let key = with_reactor(|reactor| reactor.sources.borrow_mut().insert(Source::default()));
        let registered = Self { fd, key };
        let flags = EventFlags::IN | EventFlags::OUT | EventFlags::RDHUP | EventFlags::ET;
        let (fd, data) = (registered.fd.as_fd(), EventData::new_u64(key as u64));
        with_reactor(|reactor| epoll::add(reactor.epoll.get_ref(), fd, data, flags))?;
        Ok(registered)
    }

    fn with_source<T>(&self, use_it: impl FnOnce(&mut Source) -> T) -> T {
        with_reactor(|reactor| use_it(&mut reactor.sources.borrow_mut()[self.key]))
    }

    async fn wait(&self, side: fn(&mut Source) -> &mut Direction, ends_on_edge: bool) {
        poll_fn(|cx| {
            self.with_source(|source| {
                let direction = side(source);
                if direction.is_closed || (ends_on_edge && std::mem::take(&mut direction.is_ready))
                {
                    return Poll::Ready(());
                }
                if !direction
                    .waker
                    .as_ref()
                    .is_some_and(|waker| waker.will_wake(cx.waker()))
                {
                    direction.waker = Some(cx.waker().clone());
                }
                Poll::Pending
            })
        })
        .await;
    }

    pub async fn readable(&self) {
        self.wait(|source| &mut source.read, true).await;
    }

    pub async fn writable(&self) {
        self.wait(|source| &mut source.write, true).await;
    }

    /// Resolves once the other end has stopped sending for good.
    pub async fn closed(&self) {
        self.wait(|source| &mut source.read, false).await;
    }

    /// Has the next [`Registered::readable`] wait for a new edge.
    pub fn forget_readable(&self) {
        self.with_source(|source| source.read.is_ready = false);
    }
}

impl Drop for Registered {
    fn drop(&mut self) {
        // Closing the descriptor takes it out of the set.
        with_reactor(|reactor| reactor.sources.borrow_mut().remove(self.key));
    }
}
