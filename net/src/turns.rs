//! Turns at long steps, such as copying a megabyte, so that many of those do not starve short ones.
//!
//! They go first come, first served. Between two looks at the shard's sockets they get a millisecond,
//! or as long as the other tasks have been taking.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

/// A step that moves fewer bytes is short.
const LONG_STEP_BYTES: usize = 64 << 10;

#[derive(Default)]
struct Turns {
    waiting: RefCell<BTreeMap<u64, Waker>>,
    next_number: Cell<u64>,
    allowance: Cell<Duration>,
    /// Set by the first step of a round.
    until: Cell<Option<Instant>>,
}

thread_local! {
    static TURNS: Turns = Turns::default();
}

impl Turns {
    fn wake_first(&self) {
        if let Some((_, waker)) = self.waiting.borrow().first_key_value() {
            waker.wake_by_ref();
        }
    }
}

struct Ticket(u64);

impl Drop for Ticket {
    fn drop(&mut self) {
        TURNS.with(|turns| {
            if turns.waiting.borrow_mut().remove(&self.0).is_some() {
                turns.wake_first();
            }
        });
    }
}

/// Resolves when the caller may take a step that moves `bytes`.
pub async fn take_turn(bytes: usize) {
    if bytes < LONG_STEP_BYTES {
        return;
    }
    let ticket = TURNS.with(|turns| Ticket(turns.next_number.replace(turns.next_number.get() + 1)));
    poll_fn(|cx| {
        TURNS.with(|turns| {
            let (now, mut waiting) = (Instant::now(), turns.waiting.borrow_mut());
            if waiting.keys().next().is_none_or(|first| *first == ticket.0) {
                let until = turns.until.get().unwrap_or(now + turns.allowance.get());
                turns.until.set(Some(until));
                if now <= until {
                    return Poll::Ready(());
                }
            }
            waiting.insert(ticket.0, cx.waker().clone());
            Poll::Pending
        })
    })
    .await;
}

pub(crate) fn is_awaited() -> bool {
    TURNS.with(|turns| !turns.waiting.borrow().is_empty())
}

pub(crate) fn begin_round(allowance: Duration) {
    TURNS.with(|turns| {
        turns.allowance.set(allowance);
        turns.until.set(None);
        turns.wake_first();
    });
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use super::*;
    use crate::reactor::give_way;
    use crate::reactor::tests::run_with;

    #[test]
    fn long_steps_keep_their_order_and_let_a_short_task_in_between() {
        run_with(|| (), async {
            let log = Rc::new(RefCell::new(Vec::new()));
            let long = |number| {
                let log = Rc::clone(&log);
                glommio::spawn_local(async move {
                    take_turn(LONG_STEP_BYTES).await;
                    std::thread::sleep(Duration::from_millis(3));
                    log.borrow_mut().push(number);
                })
            };
            let tasks = Vec::from_iter((0..20).map(long));
            give_way().await;
            give_way().await;
            assert!(log.borrow().len() < 20);
            for task in tasks {
                task.await;
            }
            assert_eq!(*log.borrow(), Vec::from_iter(0..20));
        });
    }
}
