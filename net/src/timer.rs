//! Timers for a shard's tasks, all behind one timerfd, which is set only when the shard sleeps.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime,
};

/// glommio counts a sleep as a task's running time, and its sums overflow on one of an hour. They
/// also start again every few months, which can put one sleep before a task that could run.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

/// A deadline, and a number that tells equal ones apart.
type Key = (Instant, u64);

#[derive(Default)]
struct Timers {
    sleepers: RefCell<BTreeMap<Key, Waker>>,
    next_number: Cell<u64>,
}

thread_local! {
    static TIMERS: Timers = Timers::default();
}

/// Wakes this thread's sleepers whose time has come, and says whether there were any.
pub(crate) fn wake_due(now: Instant) -> bool {
    TIMERS.with(|timers| {
        let mut sleepers = timers.sleepers.borrow_mut();
        let before = sleepers.len();
        while let Some(due) = sleepers.first_entry().filter(|first| first.key().0 <= now) {
            due.remove().wake();
        }
        sleepers.len() < before
    })
}

/// A descriptor that ends the thread's sleep.
pub(crate) struct Alarm {
    timer: OwnedFd,
    set_for: Instant,
}

impl Alarm {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            timer: timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?,
            set_for: Instant::now(),
        })
    }

    /// Has it ring no later than the first sleeper's deadline. Too early is harmless.
    pub fn set(&mut self, now: Instant) {
        let first = TIMERS.with(|timers| Some(timers.sleepers.borrow().first_key_value()?.0.0));
        let wanted = first.into_iter().fold(now + LONGEST_SLEEP, Instant::min);
        if self.set_for <= now || wanted < self.set_for {
            self.set_for = wanted;
            // Zero would switch it off.
            let after = (wanted - now).max(Duration::from_nanos(1));
            let once = Itimerspec {
                it_interval: Default::default(),
                it_value: after.try_into().expect("it is at most a second"),
            };
            timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once).expect("a valid time");
        }
    }
}

impl AsFd for Alarm {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.timer.as_fd()
    }
}

/// Resolves once some time has passed. It is cheap to poll often.
pub struct Sleep {
    deadline: Instant,
    registered: Option<(Key, Waker)>,
}

pub fn sleep(duration: Duration) -> Sleep {
    Sleep {
        deadline: Instant::now() + duration,
        registered: None,
    }
}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        TIMERS.with(|timers| {
            let mut sleepers = timers.sleepers.borrow_mut();
            let key = match &self.registered {
                Some((key, _)) if !sleepers.contains_key(key) => return Poll::Ready(()),
                Some((_, waker)) if waker.will_wake(cx.waker()) => return Poll::Pending,
                Some((key, _)) => *key,
                None => (
                    self.deadline,
                    timers.next_number.replace(timers.next_number.get() + 1),
                ),
            };
            sleepers.insert(key, cx.waker().clone());
            self.registered = Some((key, cx.waker().clone()));
            Poll::Pending
        })
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        if let Some((key, _)) = &self.registered {
            TIMERS.with(|timers| timers.sleepers.borrow_mut().remove(key));
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_lite::future::{or, poll_once};

    use super::*;

    #[test]
    fn an_earlier_sleep_overtakes_a_later_one_and_neither_leaves_a_trace() {
        crate::reactor::tests::run_with(|| (), async {
            let mut long = sleep(Duration::from_secs(3600));
            for _ in 0..3 {
                assert_eq!(poll_once(&mut long).await, None);
                let (start, short) = (Instant::now(), Duration::from_millis(5));
                or(&mut long, sleep(short)).await;
                assert!(start.elapsed() >= short);
                assert_eq!(TIMERS.with(|timers| timers.sleepers.borrow().len()), 1);
            }
            drop(long);
            assert!(TIMERS.with(|timers| timers.sleepers.borrow().is_empty()));
        });
    }
}
