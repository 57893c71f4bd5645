//! A shard's allowance of one resource, mostly bytes of memory. Takers wait their turn, first come
//! first served, so a large one is never starved by small ones.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Poll, Waker};

struct Shared {
    capacity: usize,
    used: Cell<usize>,
    waiting: RefCell<BTreeMap<u64, Waker>>,
    next_turn: Cell<u64>,
}

impl Shared {
    fn wake_first(&self) {
        if let Some((_, waker)) = self.waiting.borrow().first_key_value() {
            waker.wake_by_ref();
        }
    }
}

/// An allowance. Clones share it.
#[derive(Clone)]
pub struct Budget(Rc<Shared>);

/// A part of a [`Budget`], which returns when this is dropped.
pub struct Permit {
    budget: Rc<Shared>,
    amount: usize,
}

struct Turn<'a>(&'a Shared, u64);

impl Budget {
    pub fn new(capacity: usize) -> Self {
        Self(Rc::new(Shared {
            capacity,
            used: Cell::new(0),
            waiting: RefCell::default(),
            next_turn: Cell::new(0),
        }))
    }

    pub fn capacity(&self) -> usize {
        self.0.capacity
    }

    /// What could be had without waiting.
    pub fn available(&self) -> usize {
        match self.is_contended() {
            true => 0,
            false => self.0.capacity.saturating_sub(self.0.used.get()),
        }
    }

    /// Whether somebody is waiting.
    pub fn is_contended(&self) -> bool {
        !self.0.waiting.borrow().is_empty()
    }

    fn fits(&self, amount: usize) -> bool {
        self.0.used.get() + amount.min(self.0.capacity) <= self.0.capacity
    }

    /// Takes what is already in use, even past the capacity.
    pub fn take(&self, amount: usize) -> Permit {
        let mut permit = Permit {
            budget: Rc::clone(&self.0),
            amount: 0,
        };
        permit.overdraw(amount);
        permit
    }

    pub fn try_acquire(&self, amount: usize) -> Option<Permit> {
        (!self.is_contended() && self.fits(amount)).then(|| self.take(amount))
    }

    /// Waits until `amount` fits. More than the whole budget is given when all of it is free.
    pub async fn acquire(&self, amount: usize) -> Permit {
        if let Some(permit) = self.try_acquire(amount) {
            return permit;
        }
        let turn = Turn(
            &self.0,
            self.0.next_turn.replace(self.0.next_turn.get() + 1),
        );
        poll_fn(|cx| {
            let mut waiting = self.0.waiting.borrow_mut();
            waiting.insert(turn.1, cx.waker().clone());
            match waiting.keys().next() == Some(&turn.1) && self.fits(amount) {
                true => Poll::Ready(self.take(amount)),
                false => Poll::Pending,
            }
        })
        .await
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.waiting.borrow_mut().remove(&self.1);
        self.0.wake_first();
    }
}

impl Permit {
    /// Adds what is already in use, even past the capacity. Others then wait until it is repaid.
    pub fn overdraw(&mut self, amount: usize) {
        self.amount += amount;
        self.budget.used.update(|used| used + amount);
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.budget.used.update(|used| used - self.amount);
        self.budget.wake_first();
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_lite::future::{block_on, poll_once};

    use super::*;

    #[test]
    fn takers_are_served_in_order_and_a_cancelled_one_gives_way() {
        let budget = Budget::new(10);
        let held = budget.try_acquire(6).unwrap();
        let mut large = Box::pin(budget.acquire(50));
        let mut small = pin!(budget.acquire(1));
        assert!(block_on(poll_once(&mut large)).is_none());
        assert!(block_on(poll_once(&mut small)).is_none());
        drop(large);
        assert!(block_on(poll_once(&mut small)).is_some());
        drop(held);
        assert!(block_on(poll_once(budget.acquire(50))).is_some());
    }

    #[test]
    fn an_overdraft_stops_everybody_until_it_is_repaid() {
        let budget = Budget::new(10);
        let mut held = budget.try_acquire(0).unwrap();
        held.overdraw(11);
        assert!(budget.try_acquire(0).is_none());
        drop(held);
        assert!(budget.try_acquire(10).is_some());
    }
}
