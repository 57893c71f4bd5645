//! Wakes one task from others on the same shard.

use std::cell::Cell;
use std::future::poll_fn;
use std::task::{Context, Poll, Waker};

#[derive(Default)]
pub struct Signal(Cell<Option<Waker>>);

impl Signal {
    /// Has the next [`Signal::raise`] wake the task being polled.
    pub fn arm(&self, cx: &Context<'_>) {
        let armed = self.0.take().filter(|waker| waker.will_wake(cx.waker()));
        self.0.set(armed.or_else(|| Some(cx.waker().clone())));
    }

    pub fn raise(&self) {
        if let Some(waker) = self.0.take() {
            waker.wake();
        }
    }

    /// Waits until `holds` does. Whoever makes it true raises the signal.
    pub async fn until(&self, holds: impl Fn() -> bool) {
        poll_fn(|cx| {
            if holds() {
                return Poll::Ready(());
            }
            self.arm(cx);
            Poll::Pending
        })
        .await;
    }
}

/// A signal that stays raised.
#[derive(Default)]
pub struct Latch(Cell<bool>, Signal);

impl Latch {
    pub fn raise(&self) {
        self.0.set(true);
        self.1.raise();
    }

    pub async fn raised(&self) {
        self.1.until(|| self.0.get()).await;
    }
}
