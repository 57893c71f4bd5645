//! What a shard does between its tasks' turns: it looks at its sockets, timers and disk, and if none
//! has work, sleeps until one does.
//!
//! Sockets are one edge-triggered epoll set, which the shard's own io_uring watches beside its disk
//! I/O, so that a sleep is one system call. glommio runs the tasks, but is never left to go idle:
//! its own sleep takes a dozen calls.

use std::cell::{Cell, OnceCell, RefCell};
use std::future::poll_fn;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::Rc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use glommio::{Latency, Shares};
use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, EventData, EventFlags};
use slab::Slab;

use crate::timer::Alarm;
use crate::turns;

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
    epoll: OwnedFd,
    sources: RefCell<Slab<Source>>,
    yielded: RefCell<Vec<Waker>>,
    turn_began: Cell<Instant>,
    spun: Cell<Duration>,
    is_over: Cell<bool>,
}

thread_local! {
    static REACTOR: OnceCell<Rc<Reactor>> = const { OnceCell::new() };
}

fn with_reactor<T>(use_it: impl FnOnce(&Reactor) -> T) -> T {
    REACTOR.with(|reactor| use_it(reactor.get().expect("the reactor is started")))
}

/// Runs `future` on this thread's executor, with sockets and [timers](crate::timer). No task may wait
/// for glommio's own I/O or timers meanwhile, or be woken from another thread.
///
/// `wait` wakes the tasks whose other I/O has finished, and says whether there were any. If it is
/// given a descriptor, it first sleeps until there are, or until that is readable. It is given one
/// once the thread has been idle for `spin`.
pub async fn run<T>(
    spin: Duration,
    wait: impl FnMut(Option<BorrowedFd<'_>>) -> bool + 'static,
    future: impl Future<Output = T>,
) -> io::Result<T> {
    let reactor = Rc::new(Reactor {
        epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?,
        sources: RefCell::default(),
        yielded: RefCell::default(),
        turn_began: Cell::new(Instant::now()),
        spun: Cell::default(),
        is_over: Cell::new(false),
    });
    let is_first = REACTOR.with(|slot| slot.set(Rc::clone(&reactor)).is_ok());
    assert!(is_first, "a thread has one reactor");
    let alarm = Alarm::new()?;
    let no_source = EventData::new_u64(u64::MAX);
    epoll::add(
        &reactor.epoll,
        &alarm,
        no_source,
        EventFlags::IN | EventFlags::ET,
    )?;

    // glommio starts a queue that wakes level with the least served, and runs that one until it is
    // empty. So a queue that has just been served, with the least shares, is always the last.
    let last =
        glommio::executor().create_task_queue(Shares::Static(1), Latency::NotImportant, "idle");
    let own = Rc::clone(&reactor);
    let driver = glommio::spawn_local_into(async move { own.drive(spin, alarm, wait).await }, last);
    let driver = driver.expect("the queue has just been made");
    let output = future.await;
    reactor.is_over.set(true);
    driver.await;
    Ok(output)
}

impl Reactor {
    async fn drive(
        &self,
        spin: Duration,
        mut alarm: Alarm,
        mut wait: impl FnMut(Option<BorrowedFd<'_>>) -> bool,
    ) {
        let mut events = Vec::with_capacity(EVENTS_PER_TURN);
        let mut idle_since = None;
        loop {
            glommio::executor().yield_task_queue_now().await;
            if self.is_over.get() {
                return;
            }
            let has_yielded = !self.yielded.borrow().is_empty() || turns::is_awaited();
            let now = Instant::now();
            let last_turn = now - self.turn_began.get();
            let was_idle = idle_since.is_some();
            let may_sleep = !has_yielded && now - *idle_since.get_or_insert(now) >= spin;
            if may_sleep {
                alarm.set(now);
            }
            let has_finished = wait(may_sleep.then(|| self.epoll.as_fd()));
            let has_events = self.dispatch(&mut events);
            self.turn_began.set(Instant::now());
            let has_rung = crate::timer::wake_due(self.turn_began.get());
            self.yielded.borrow_mut().drain(..).for_each(Waker::wake);
            turns::begin_round(SLICE.max(last_turn / 2));
            if has_yielded || has_finished || has_events || has_rung {
                idle_since = None;
            } else if was_idle && !may_sleep {
                (self.spun).update(|spun| spun + last_turn + (self.turn_began.get() - now));
            }
        }
    }

    /// Wakes the tasks whose sockets are ready, and says whether there were any.
    fn dispatch(&self, events: &mut Vec<epoll::Event>) -> bool {
        let at_once = Timespec::default();
        let found = epoll::wait(&self.epoll, spare_capacity(events), Some(&at_once));
        found.expect("a valid set, and a wait too short to interrupt");
        let mut is_any = false;
        let mut sources = self.sources.borrow_mut();
        for epoll::Event { flags, data, .. } in events.drain(..) {
            let Some(source) = sources.get_mut(data.u64() as usize) else {
                continue;
            };
            is_any = true;
            let is_broken = flags.intersects(EventFlags::HUP | EventFlags::ERR);
            let has_left = is_broken || flags.contains(EventFlags::RDHUP);
            source.read.handle(flags.contains(EventFlags::IN), has_left);
            source
                .write
                .handle(flags.contains(EventFlags::OUT), is_broken);
        }
        is_any
    }
}

/// How long this thread has looked for work, found none and stayed awake.
pub fn time_spun() -> Duration {
    with_reactor(|reactor| reactor.spun.get())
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
        with_reactor(|reactor| reactor.yielded.borrow_mut().push(cx.waker().clone()));
        Poll::Pending
    })
    .await;
}

/// A non-blocking descriptor in this thread's reactor. Wait only after a call has come up short. A
/// wait may end although the next call will too.
pub struct Registered {
    pub(crate) fd: OwnedFd,
    key: usize,
}

impl Registered {
    pub(crate) fn new(fd: OwnedFd) -> io::Result<Self> {
        Self::watching(fd, EventFlags::IN | EventFlags::OUT | EventFlags::RDHUP)
    }

    /// For an eventfd, which need never be read: each write to it is an edge.
    pub fn doorbell(fd: OwnedFd) -> io::Result<Self> {
        Self::watching(fd, EventFlags::IN)
    }

    fn watching(fd: OwnedFd, flags: EventFlags) -> io::Result<Self> {
        let key = with_reactor(|reactor| reactor.sources.borrow_mut().insert(Source::default()));
        let registered = Self { fd, key };
        let flags = flags | EventFlags::ET;
        let (fd, data) = (registered.fd.as_fd(), EventData::new_u64(key as u64));
        with_reactor(|reactor| epoll::add(&reactor.epoll, fd, data, flags))?;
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

    /// Has the next [`Registered::readable`] end at once.
    pub(crate) fn suspect_readable(&self) {
        self.with_source(|source| source.read.is_ready = true);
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

#[cfg(test)]
pub(crate) mod tests {
    use rustix::event::{PollFd, PollFlags, poll};

    use super::*;
    use crate::timer::sleep;

    /// Runs a future with a reactor, which calls `on_sleep` before each sleep.
    pub fn run_with(mut on_sleep: impl FnMut() + 'static, future: impl Future<Output = ()>) {
        let wait = move |fd: Option<BorrowedFd<'_>>| {
            if let Some(fd) = fd {
                on_sleep();
                let _ = poll(&mut [PollFd::from_borrowed_fd(fd, PollFlags::IN)], None);
            }
            false
        };
        let executor =
            glommio::LocalExecutorBuilder::default().preempt_timer(Duration::from_secs(3600));
        (executor
            .make()
            .unwrap()
            .run(run(Duration::ZERO, wait, future)))
        .unwrap();
    }

    #[test]
    fn the_thread_sleeps_only_when_no_task_of_any_queue_can_run() {
        let (runnable, sleeps) = (Rc::new(Cell::new(0)), Rc::new(Cell::new(0)));
        let (seen, counted) = (Rc::clone(&runnable), Rc::clone(&sleeps));
        let on_sleep = move || {
            assert_eq!(seen.get(), 0);
            counted.update(|sleeps| sleeps + 1);
        };
        run_with(on_sleep, async {
            let shares = Shares::Static(250);
            let other = glommio::executor().create_task_queue(shares, Latency::NotImportant, "");
            for round in 0..50 {
                runnable.set(1);
                for step in 0..round {
                    let work = async move {
                        // A queue that has been served for long must still come first.
                        std::thread::sleep(Duration::from_micros(100 * (step % 3)));
                        give_way().await;
                    };
                    glommio::spawn_local_into(work, other).unwrap().await;
                    futures_lite::future::yield_now().await;
                }
                runnable.set(0);
                sleep(Duration::from_millis(1)).await;
            }
        });
        assert!(sleeps.get() >= 50);
    }
}
