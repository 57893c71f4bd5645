//! Asking another thread for something, and waiting for its answer.
//!
//! The asker keeps a slot, and the other side gets a [`Responder`] that names it. A call to the
//! asker's own shard runs at once and never touches the bus.

use std::any::Any;
use std::marker::PhantomData;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use slotmap::SlotMap;

use super::{Message, Shard};

slotmap::new_key_type! { pub struct CallKey; }

/// Names a call among all shards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Call {
    pub origin: usize,
    pub key: CallKey,
}

/// The right to answer a call with a `T`.
#[derive(Debug)]
pub struct Responder<T>(Call, PhantomData<fn(T)>);

impl<T: Send + 'static> Responder<T> {
    pub fn new(call: Call) -> Self {
        Self(call, PhantomData)
    }

    pub fn call(&self) -> Call {
        self.0
    }

    /// The message that answers, and where to send it.
    pub fn answer(self, value: T) -> (usize, Message) {
        (self.0.origin, Message::Answer(self.0.key, Box::new(value)))
    }
}

#[derive(Default)]
struct Slot {
    value: Option<Box<dyn Any + Send>>,
    waker: Option<Waker>,
    /// The memory of what the other side was given. It is in use until the answer comes.
    lent: Option<Rc<dyn Any>>,
    is_abandoned: bool,
}

/// A shard's calls that await their answers.
#[derive(Default)]
pub(super) struct Calls(SlotMap<CallKey, Slot>);

impl Calls {
    pub fn deliver(&mut self, key: CallKey, value: Box<dyn Any + Send>) {
        match self.0.get_mut(key) {
            Some(slot) if !slot.is_abandoned => {
                (slot.value, slot.lent) = (Some(value), None);
                slot.waker.take().into_iter().for_each(Waker::wake);
            }
            _ => drop(self.0.remove(key)),
        }
    }
}

/// The answer to a call. Dropping it does not stop the other side.
pub struct Answer<T> {
    shard: Rc<Shard>,
    key: CallKey,
    kind: PhantomData<fn() -> T>,
}

impl<T> Answer<T> {
    pub fn call(&self) -> Call {
        Call {
            origin: self.shard.number,
            key: self.key,
        }
    }

    /// Keeps permits until the answer has come, whether or not anybody still waits for it.
    pub fn lending(self, permits: &Rc<dyn Any>) -> Self {
        let mut calls = self.shard.calls.borrow_mut();
        let slot = &mut calls.0[self.key];
        slot.lent = slot.value.is_none().then(|| Rc::clone(permits));
        drop(calls);
        self
    }
}

impl<T: 'static> Future for Answer<T> {
    type Output = T;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        let slot = &mut self.shard.calls.borrow_mut().0[self.key];
        if let Some(value) = slot.value.take() {
            return Poll::Ready(*value.downcast().expect("typed by its responder"));
        }
        match &mut slot.waker {
            Some(waker) => waker.clone_from(cx.waker()),
            none => *none = Some(cx.waker().clone()),
        }
        Poll::Pending
    }
}

impl<T> Drop for Answer<T> {
    fn drop(&mut self) {
        let slots = &mut self.shard.calls.borrow_mut().0;
        match &mut slots[self.key] {
            slot if slot.lent.is_some() => slot.is_abandoned = true,
            _ => drop(slots.remove(self.key)),
        }
    }
}

impl Shard {
    pub(super) fn open_call<T: Send + 'static>(self: &Rc<Self>) -> (Responder<T>, Answer<T>) {
        let answer = Answer {
            shard: Rc::clone(self),
            key: self.calls.borrow_mut().0.insert(Slot::default()),
            kind: PhantomData,
        };
        (Responder::new(answer.call()), answer)
    }

    /// Runs `work` on a shard. Work sent to one shard runs in the order in which it was sent.
    pub fn tell(self: &Rc<Self>, to: usize, work: impl FnOnce(&Rc<Self>) + Send + 'static) {
        match to == self.number {
            true => work(self),
            false => self.send(to, Message::run(work)),
        }
    }

    /// Runs `work` on a shard, which answers when it likes.
    pub fn ask<T: Send + 'static>(
        self: &Rc<Self>,
        to: usize,
        work: impl FnOnce(&Rc<Self>, Responder<T>) + Send + 'static,
    ) -> Answer<T> {
        let (responder, answer) = self.open_call();
        self.tell(to, move |shard| work(shard, responder));
        answer
    }

    /// Runs `work` on a shard, for its result.
    pub fn query<T: Send + 'static>(
        self: &Rc<Self>,
        to: usize,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> Answer<T> {
        self.ask(to, |shard, responder| shard.respond(responder, work(shard)))
    }

    /// Runs `work` on a shard, for its result. If it has to wait, as for the disk, it goes on in
    /// that shard's background queue.
    pub fn query_async<T: Send + 'static, F: Future<Output = T> + 'static>(
        self: &Rc<Self>,
        to: usize,
        work: impl FnOnce(Rc<Self>) -> F + Send + 'static,
    ) -> Answer<T> {
        self.ask(to, |shard, responder| {
            let mut work = Box::pin(work(Rc::clone(shard)));
            match work.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(value) => shard.respond(responder, value),
                Poll::Pending => {
                    let owner = Rc::clone(shard);
                    (shard.background).spawn(async move { owner.respond(responder, work.await) });
                }
            }
        })
    }

    pub fn respond<T: Send + 'static>(&self, responder: Responder<T>, value: T) {
        match responder.answer(value) {
            (to, Message::Answer(key, value)) if to == self.number => {
                self.calls.borrow_mut().deliver(key, value);
            }
            (to, message) => self.send(to, message),
        }
    }
}
