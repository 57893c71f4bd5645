//! A shard's own io_uring, for disk I/O and splice. The shard sleeps in it.
//!
//! Everything that a submitted operation points to is owned by the ring until the kernel has
//! finished with it, also when the future that asked for it is dropped.

#![expect(unsafe_code, reason = "io_uring takes raw pointers")]

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use glommio::io::{PollState, PollableFd};
use io_uring::{EnterFlags, IoUring, Probe, opcode, squeue, types};
use slab::Slab;

/// A full queue is submitted at once, so this bounds a batch and not the work in flight.
const DEPTH: u32 = 128;

/// Stands where an operation's key would, for the poll of the descriptor that ends a sleep.
const WATCH: u64 = u64::MAX;

enum Operation {
    Running(Option<Waker>),
    Finished(i32),
    Abandoned(#[expect(dead_code, reason = "held only to be dropped")] Box<dyn Any>),
}

struct Shared {
    uring: RefCell<IoUring>,
    operations: RefCell<Slab<Operation>>,
    pump: Cell<Option<Waker>>,
    is_watching: Cell<bool>,
    probe: Probe,
}

/// A handle to the ring. Clones share it.
#[derive(Clone)]
pub struct Ring(Rc<Shared>);

impl Ring {
    /// Makes a ring on the current executor, which waits for it.
    ///
    /// The kernel keeps `guard` open until the ring's last operation has ended, which can be after
    /// the process has. A lock on it therefore tells the next process when stray writes are over.
    pub fn start(guard: BorrowedFd<'_>) -> io::Result<Self> {
        let ring = Self::start_attended(guard)?;
        let shared = Rc::clone(&ring.0);
        let completions = PollableFd::new(shared.uring.borrow().as_raw_fd())?;
        let mut armed = PollState::new();
        let reap = poll_fn(move |cx| {
            while completions.poll_readable(cx, &mut armed).is_ready() {
                shared.submit_and_reap(&mut shared.uring.borrow_mut(), 0);
            }
            Poll::<()>::Pending
        });
        glommio::spawn_local(reap).detach();
        Ok(ring)
    }

    /// The same for a thread that calls [`Ring::wait`] whenever its tasks have run.
    pub fn start_attended(guard: BorrowedFd<'_>) -> io::Result<Self> {
        let uring = IoUring::new(DEPTH)?;
        let mut probe = Probe::new();
        uring.submitter().register_probe(&mut probe)?;
        uring.submitter().register_files(&[guard.as_raw_fd()])?;
        if let Err(error) = confine_workers(&uring) {
            tracing::debug!("io_uring workers are not pinned: {error}");
        }
        let ring = Self(Rc::new(Shared {
            uring: RefCell::new(uring),
            operations: RefCell::default(),
            pump: Cell::new(None),
            is_watching: Cell::new(false),
            probe,
        }));
        let shared = Rc::clone(&ring.0);
        glommio::spawn_local(poll_fn(move |cx| shared.pump(cx))).detach();
        Ok(ring)
    }

    /// Wakes the tasks whose operations have finished, and says whether there were any. Given a
    /// descriptor, always the same, it first sleeps until there are or that is readable.
    pub fn wait(&self, or_readable: Option<BorrowedFd<'_>>) -> bool {
        let mut uring = self.0.uring.borrow_mut();
        if let Some(fd) = or_readable.filter(|_| !self.0.is_watching.get()) {
            let poll = opcode::PollAdd::new(types::Fd(fd.as_raw_fd()), libc::POLLIN as u32);
            // SAFETY: the entry points to no memory.
            let pushed = unsafe { uring.submission().push(&poll.build().user_data(WATCH)) };
            self.0.is_watching.set(pushed.is_ok());
        }
        let sleeps = or_readable.is_some() && self.0.is_watching.get();
        self.0.submit_and_reap(&mut uring, sleeps.into())
    }

    /// Has the kernel's workers run on `cpus` instead of this thread's own. The workers belong to
    /// the thread, so this holds for the executor's rings too. Call it before the first operation.
    ///
    /// If `cpus` overlaps the thread's mask, the kernel uses only the overlap.
    pub fn move_workers(&self, cpus: &[usize]) -> io::Result<()> {
        place_workers(&self.0.uring.borrow(), cpus.iter().copied())
    }

    /// Moves up to `len` bytes between a pipe and another descriptor without copying them.
    /// `position` is where to read when `from` is a file.
    pub async fn splice(
        &self,
        from: &Arc<OwnedFd>,
        position: Option<u64>,
        to: &Arc<OwnedFd>,
        len: u32,
    ) -> io::Result<usize> {
        let position = position.map_or(-1, u64::cast_signed);
        let entry = |(from, to): &mut (Arc<OwnedFd>, Arc<OwnedFd>)| {
            let (from, to) = (types::Fd(from.as_raw_fd()), types::Fd(to.as_raw_fd()));
            opcode::Splice::new(from, position, to, -1, len).build()
        };
        // SAFETY: the entry holds only the two descriptors, which are held with it.
        let (moved, _) = unsafe { self.run((Arc::clone(from), Arc::clone(to)), entry) }.await?;
        Ok(moved)
    }

    pub(super) fn supports(&self, opcode: u8) -> bool {
        self.0.probe.is_supported(opcode)
    }

    /// Runs one operation, and hands `held` back with its result.
    ///
    /// # Safety
    ///
    /// Every pointer and descriptor in the entry must be kept valid by `held`, which does not move
    /// once `entry` has seen it.
    pub(super) async unsafe fn run<T: 'static>(
        &self,
        held: T,
        entry: impl FnOnce(&mut T) -> squeue::Entry,
    ) -> io::Result<(usize, T)> {
        let mut submitted = Submitted {
            ring: &self.0,
            key: (self.0.operations.borrow_mut()).insert(Operation::Running(None)),
            held: Some(Box::new(held)),
        };
        let held = submitted.held.as_mut().expect("just set");
        let entry = entry(held).user_data(submitted.key as u64);
        {
            let mut uring = self.0.uring.borrow_mut();
            // SAFETY: `submitted` owns what the entry points to until the completion arrives, and
            // passes it to the ring if it is dropped before that.
            while unsafe { uring.submission().push(&entry) }.is_err() {
                self.0.submit_and_reap(&mut uring, 0);
            }
        }
        self.poke();
        let result = poll_fn(|cx| submitted.poll(cx)).await;
        let held = *submitted.held.take().expect("held until finished");
        match usize::try_from(result) {
            Ok(count) => Ok((count, held)),
            Err(_) => Err(io::Error::from_raw_os_error(-result)),
        }
    }

    /// Has the ring served once the tasks that are runnable now have run, so that their operations
    /// share one system call.
    fn poke(&self) {
        if let Some(pump) = self.0.pump.take() {
            pump.wake();
        }
    }
}

/// Submits, and waits for so many completions.
fn enter(uring: &mut IoUring, awaited: usize) -> io::Result<usize> {
    // A poll is always in flight, so an idle shard would count as waiting for its disk.
    if awaited > 0 && uring.params().is_feature_no_iowait() {
        let queued = uring.submission().len() as u32;
        let flags = (EnterFlags::GETEVENTS | EnterFlags::NO_IOWAIT).bits();
        // SAFETY: the call is given no pointer.
        return unsafe {
            uring
                .submitter()
                .enter::<()>(queued, awaited as u32, flags, None)
        };
    }
    uring.submit_and_wait(awaited)
}

fn place_workers(uring: &IoUring, cpus: impl Iterator<Item = usize>) -> io::Result<()> {
    // SAFETY: all zeroes is an empty CPU set, and `CPU_SET` checks its index.
    let set = unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        cpus.for_each(|cpu| libc::CPU_SET(cpu, &mut set));
        set
    };
    uring.submitter().register_iowq_aff(&set)
}

/// Keeps the kernel's workers for this ring on the CPUs of the thread that made it. Kernels before
/// 5.14 cannot, and then they roam.
fn confine_workers(uring: &IoUring) -> io::Result<()> {
    let own = rustix::thread::sched_getaffinity(None)?;
    let cpus = (0..rustix::thread::CpuSet::MAX_CPU).filter(|cpu| own.is_set(*cpu));
    place_workers(uring, cpus)
}

impl Shared {
    fn pump(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut uring = self.uring.borrow_mut();
        self.submit_and_reap(&mut uring, 0);
        if !uring.submission().is_empty() {
            cx.waker().wake_by_ref();
        }
        self.pump.set(Some(cx.waker().clone()));
        Poll::Pending
    }

    /// Waits for `awaited` completions, or a signal. True if an operation has finished.
    fn submit_and_reap(&self, uring: &mut IoUring, awaited: usize) -> bool {
        let has_work = {
            let queue = uring.submission();
            awaited > 0 || !queue.is_empty() || queue.cq_overflow()
        };
        if has_work && let Err(error) = enter(uring, awaited) {
            let passing = [libc::EAGAIN, libc::EBUSY, libc::EINTR];
            let code = error.raw_os_error().unwrap_or_default();
            assert!(passing.contains(&code), "io_uring refused a call: {error}");
        }
        let mut operations = self.operations.borrow_mut();
        let mut is_any = false;
        for completion in uring.completion() {
            if completion.user_data() == WATCH {
                self.is_watching.set(false);
                continue;
            }
            is_any = true;
            let key = completion.user_data() as usize;
            let finished = Operation::Finished(completion.result());
            match std::mem::replace(&mut operations[key], finished) {
                Operation::Running(waker) => waker.into_iter().for_each(Waker::wake),
                Operation::Abandoned(_) => drop(operations.remove(key)),
                Operation::Finished(_) => unreachable!("an operation completed twice"),
            }
        }
        is_any
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // The kernel may go on using abandoned memory after the ring is closed.
        std::mem::forget(self.operations.take());
    }
}

struct Submitted<'a, T: 'static> {
    ring: &'a Shared,
    key: usize,
    held: Option<Box<T>>,
}

impl<T> Submitted<'_, T> {
    fn poll(&self, cx: &Context<'_>) -> Poll<i32> {
        match &mut self.ring.operations.borrow_mut()[self.key] {
            Operation::Finished(result) => Poll::Ready(*result),
            running => {
                *running = Operation::Running(Some(cx.waker().clone()));
                Poll::Pending
            }
        }
    }
}

impl<T> Drop for Submitted<'_, T> {
    fn drop(&mut self) {
        let mut operations = self.ring.operations.borrow_mut();
        match (&operations[self.key], self.held.take()) {
            (Operation::Running(_), Some(held)) => {
                operations[self.key] = Operation::Abandoned(held);
            }
            _ => drop(operations.remove(self.key)),
        }
    }
}
