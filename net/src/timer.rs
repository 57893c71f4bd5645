//! Timers for a shard's tasks, all behind one of glommio's.
//!
//! glommio scans every timer on each turn of its loop, and registers a timer anew each time that it
//! is polled. With a timer for each connection that took a third of a busy shard.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

/// A timer that fires just as it is cancelled can still trip the fault that
/// [`yield_if_needed`](crate::reactor::yield_if_needed) describes. So the executor always has a
/// later one, to wake it again.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

/// A deadline, and a number that tells equal ones apart.
type Key = (Instant, u64);

#[derive(Default)]
struct Timers {
    sleepers: RefCell<BTreeMap<Key, Waker>>,
    next_number: Cell<u64>,
    /// When [`drive`] will next look, once it has run.
    alarm: Cell<Option<Instant>>,
    driver: Cell<Option<Waker>>,
}

thread_local! {
    static TIMERS: Timers = Timers::default();
}

/// Wakes this thread's sleepers.
pub(crate) async fn drive() {
    let mut alarms = Vec::new();
    poll_fn(|cx| {
        TIMERS.with(|timers| {
            let (now, mut sleepers) = (Instant::now(), timers.sleepers.borrow_mut());
            while let Some(due) = sleepers.first_entry().filter(|first| first.key().0 <= now) {
                due.remove().wake();
            }
            let next = sleepers
                .first_key_value()
                .map(|((deadline, _), _)| *deadline);
            let next = next.map_or(now + LONGEST_SLEEP, |next| next.min(now + LONGEST_SLEEP));
            timers.alarm.set(Some(next));
            timers.driver.set(Some(cx.waker().clone()));
            alarms = [next - now, next - now + LONGEST_SLEEP]
                .map(glommio::timer::Timer::new)
                .into();
            if (alarms.iter_mut()).any(|alarm| Pin::new(alarm).poll(cx).is_ready()) {
                cx.waker().wake_by_ref();
            }
        });
        Poll::Pending
    })
    .await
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
            if timers.alarm.get().is_none_or(|alarm| key.0 < alarm) {
                timers.driver.take().into_iter().for_each(Waker::wake);
            }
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
        glommio::LocalExecutor::default().run(async {
            glommio::spawn_local(drive()).detach();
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
