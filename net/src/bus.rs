//! Messages between threads, without a lock: a bounded single-producer ring for each ordered pair,
//! and a doorbell for each thread that is rung only while it waits.
//!
//! Messages from one sender arrive in order. When a ring is full they wait with their sender, who is
//! woken once there is room. Each message stands for admitted work, and that is what bounds them.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering, fence};

use rtrb::{Consumer, Producer, PushError, RingBuffer};
use rustix::event::{EventfdFlags, eventfd};

/// The slots of all the rings that lead to one thread, however many they are.
const SLOTS: usize = 2048;
const MIN_RING_SLOTS: usize = 8;

/// On a cache line of its own, as every sender reads it.
#[repr(align(128))]
struct Doorbell {
    is_waiting: AtomicBool,
    event: OwnedFd,
}

impl Doorbell {
    /// Call after a fence that follows the change which the owner is to see.
    fn ring(&self) {
        if self.is_waiting.load(Ordering::Relaxed) && self.is_waiting.swap(false, Ordering::Relaxed)
        {
            // This fails only on a counter that is full, and so is ringing already.
            let _ = rustix::io::write(&self.event, &1u64.to_ne_bytes());
        }
    }
}

struct Outbound<T> {
    ring: Producer<T>,
    backlog: VecDeque<T>,
    /// Tells the receiver that there is a backlog.
    is_blocked: Arc<AtomicBool>,
    is_unflushed: bool,
}

struct Inbound<T> {
    ring: Consumer<T>,
    is_blocked: Arc<AtomicBool>,
}

/// One thread's end of the bus.
pub struct Endpoint<T> {
    number: usize,
    outbound: Vec<Outbound<T>>,
    inbound: Vec<Inbound<T>>,
    doorbells: Arc<[Doorbell]>,
    unflushed: Vec<usize>,
}

/// Connects `count` threads, which are known by their places in the result.
pub fn connect<T>(count: usize) -> io::Result<Vec<Endpoint<T>>> {
    let doorbell = |_| {
        Ok(Doorbell {
            is_waiting: AtomicBool::new(false),
            event: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
        })
    };
    let doorbells: Arc<[Doorbell]> = (0..count).map(doorbell).collect::<io::Result<_>>()?;
    let endpoint = |number| Endpoint {
        number,
        outbound: Vec::with_capacity(count),
        inbound: Vec::with_capacity(count),
        doorbells: Arc::clone(&doorbells),
        unflushed: Vec::new(),
    };
    let mut endpoints: Vec<_> = (0..count).map(endpoint).collect();
    for (from, to) in (0..count).flat_map(|from| (0..count).map(move |to| (from, to))) {
        let (producer, consumer) = RingBuffer::new(MIN_RING_SLOTS.max(SLOTS / count));
        let is_blocked = Arc::new(AtomicBool::new(false));
        endpoints[to].inbound.push(Inbound {
            ring: consumer,
            is_blocked: Arc::clone(&is_blocked),
        });
        endpoints[from].outbound.push(Outbound {
            ring: producer,
            backlog: VecDeque::new(),
            is_blocked,
            is_unflushed: false,
        });
    }
    Ok(endpoints)
}

impl<T> Outbound<T> {
    fn push_backlog(&mut self) {
        while let Some(message) = self.backlog.pop_front() {
            if let Err(PushError::Full(message)) = self.ring.push(message) {
                self.backlog.push_front(message);
                return self.is_blocked.store(true, Ordering::Relaxed);
            }
        }
    }
}

impl<T> Endpoint<T> {
    /// Queues a message. It leaves with the next [`Endpoint::flush`], so a burst costs one wake-up.
    pub fn send(&mut self, to: usize, message: T) {
        let outbound = &mut self.outbound[to];
        outbound.backlog.push_back(message);
        if !std::mem::replace(&mut outbound.is_unflushed, true) {
            self.unflushed.push(to);
        }
    }

    pub fn flush(&mut self) {
        self.unflushed.retain(|&to| {
            let outbound = &mut self.outbound[to];
            outbound.push_backlog();
            fence(Ordering::SeqCst);
            self.doorbells[to].ring();
            outbound.is_unflushed = !outbound.backlog.is_empty();
            outbound.is_unflushed
        });
    }

    /// Moves what has arrived to `messages`.
    pub fn receive(&mut self, messages: &mut Vec<T>) {
        let own = &self.doorbells[self.number];
        own.is_waiting.store(false, Ordering::Relaxed);
        for (from, inbound) in self.inbound.iter_mut().enumerate() {
            let count = inbound.ring.slots();
            if count > 0 {
                messages.extend(inbound.ring.read_chunk(count).expect("counted"));
                fence(Ordering::SeqCst);
                if inbound.is_blocked.swap(false, Ordering::Relaxed) {
                    self.doorbells[from].ring();
                }
            }
        }
    }

    /// Asks to be woken, and says whether there is nothing to do until then. If so, wait for the
    /// [doorbell](Endpoint::doorbell) to ring.
    pub fn prepare_to_wait(&self) -> bool {
        let own = &self.doorbells[self.number];
        own.is_waiting.store(true, Ordering::Relaxed);
        // Either a sender sees the flag after its fence, or its message is seen after this one.
        fence(Ordering::SeqCst);
        let is_stuck = |&to: &usize| {
            let outbound = &self.outbound[to];
            outbound.ring.is_full() && outbound.is_blocked.load(Ordering::Relaxed)
        };
        self.inbound.iter().all(|inbound| inbound.ring.is_empty())
            && self.unflushed.iter().all(is_stuck)
    }

    pub fn doorbell(&self) -> BorrowedFd<'_> {
        self.doorbells[self.number].event.as_fd()
    }

    fn silence(&self) {
        // This fails only if it is silent already.
        let _ = rustix::io::read(self.doorbell(), &mut [0; 8]);
    }

    /// For a thread with no executor: flushes, and blocks until there is something to do, `other`
    /// is readable or `timeout` has passed.
    pub fn wait(&mut self, other: Option<BorrowedFd<'_>>, timeout: std::time::Duration) {
        use rustix::event::{PollFd, PollFlags, poll};

        self.flush();
        if self.prepare_to_wait() {
            let readable = |fd| PollFd::from_borrowed_fd(fd, PollFlags::IN);
            let mut fds = [self.doorbell(), other.unwrap_or(self.doorbell())].map(readable);
            // An interruption is just an early return.
            let _ = poll(&mut fds, timeout.try_into().ok().as_ref());
            self.silence();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use super::*;

    /// A lost wake-up leaves a thread waiting for all of this.
    const PATIENCE: Duration = Duration::from_secs(120);

    #[test]
    fn every_message_arrives_in_order_through_full_rings_and_sleeping_threads() {
        const THREADS: usize = 3;
        const EACH: usize = 60_000;
        let run = |(me, mut endpoint): (usize, Endpoint<(usize, usize)>)| {
            std::thread::spawn(move || {
                let (mut sent, mut received, mut inbox) = (0, [0; THREADS], Vec::new());
                loop {
                    endpoint.receive(&mut inbox);
                    for (from, number) in inbox.drain(..) {
                        assert_eq!(number, received[from]);
                        received[from] += 1;
                    }
                    if received.iter().all(|count| *count >= sent) {
                        let burst = if sent % 1000 == 999 { 2 * SLOTS + 1 } else { 1 };
                        let numbers = sent..EACH.min(sent + burst);
                        sent = numbers.end;
                        for number in numbers {
                            (0..THREADS).for_each(|to| endpoint.send(to, (me, number)));
                        }
                    }
                    endpoint.flush();
                    if received == [EACH; THREADS] && endpoint.unflushed.is_empty() {
                        return;
                    }
                    let start = Instant::now();
                    endpoint.wait(None, PATIENCE);
                    assert!(start.elapsed() < PATIENCE, "a wake-up was lost");
                }
            })
        };
        let threads: Vec<_> = connect(THREADS)
            .unwrap()
            .into_iter()
            .enumerate()
            .map(run)
            .collect();
        threads
            .into_iter()
            .for_each(|thread| thread.join().unwrap());
    }
}
