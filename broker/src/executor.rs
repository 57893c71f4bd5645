//! The glommio executor that a shard runs on. The rest of the broker reaches it through here.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use dhara_storage::disk::Ring;
use glommio::{Latency, LocalExecutorBuilder, Placement, PoolPlacement, Shares, TaskQueueHandle};

pub use dhara_net::reactor::{give_way, yield_if_needed};
pub use dhara_net::timer::{Sleep, sleep};
pub use dhara_net::turns::take_turn;

/// Never, in effect: tasks give way through [`yield_if_needed`], which says why.
const PREEMPT: Duration = Duration::from_secs(365 * 24 * 3600);
/// Beside the 1,000 of the queue that serves connections and commits.
const BACKGROUND_SHARES: usize = 250;

/// Does the executors' process-wide set-up, which takes many milliseconds once there are threads.
pub fn prepare() {
    glommio::early_init();
}

/// Leaves the calling thread about a quarter of a CPU that a shard keeps busy.
pub fn defer_to_shards() {
    const NICENESS: i32 = 5;
    // A process that is nicer already stays so.
    let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), NICENESS);
}

/// Runs a future on a new executor on this thread.
pub fn run<T>(future: impl Future<Output = Result<T>>) -> Result<T> {
    let builder = LocalExecutorBuilder::new(Placement::Unbound)
        .blocking_thread_pool_placement(PoolPlacement::Unbound(1))
        // Storage has buffers and a ring of its own.
        .io_memory(0)
        .preempt_timer(PREEMPT);
    let executor = builder.make().map_err(|error| {
        anyhow!("cannot make a shard's io_uring: {error}. Raise `ulimit -l`, or use fewer --shards")
    })?;
    executor.run(future)
}

/// The same with sockets and timers, on a thread that sleeps in its own ring once it has been idle for
/// `spin`. The ring holds `guard` open.
pub fn run_shard(
    spin: Duration,
    guard: BorrowedFd<'_>,
    shard: impl AsyncFnOnce(Ring) -> Result<()>,
) -> Result<()> {
    run(async {
        let ring = Ring::start_attended(guard).context("cannot make a shard's io_uring")?;
        let own = ring.clone();
        let running = dhara_net::reactor::run(spin, move |fd| own.wait(fd), shard(ring));
        running.await.context("cannot wait on sockets")?
    })
}

pub fn spawn(task: impl Future<Output = ()> + 'static) {
    glommio::spawn_local(task).detach();
}

/// A task queue for work that no acknowledgement waits for. Its tasks give way after each step.
#[derive(Clone, Copy)]
pub struct Background(TaskQueueHandle);

impl Background {
    pub fn create() -> Self {
        let shares = Shares::Static(BACKGROUND_SHARES);
        Self(glommio::executor().create_task_queue(shares, Latency::NotImportant, "background"))
    }

    pub fn spawn(self, task: impl Future<Output = ()> + 'static) {
        let spawned = glommio::spawn_local_into(task, self.0);
        spawned.expect("the queue is never removed").detach();
    }
}

/// Stands in for the C library's function, to report no memlock limit.
///
/// glommio refuses to start below 512 KiB, for the sake of registered buffers that it does without
/// when it cannot have them and that we never use. It has no setting for this. The kernel still
/// enforces the real limit, and our own code reads limits by system call, not through here.
///
/// # Safety
///
/// `limit` must be valid for a write, as for the function that this replaces.
#[expect(unsafe_code, reason = "replaces a function of the C library")]
#[unsafe(no_mangle)]
unsafe extern "C" fn getrlimit64(resource: libc::c_int, limit: *mut libc::rlimit64) -> libc::c_int {
    // SAFETY: the caller vouches for `limit`, and a null new limit changes nothing.
    unsafe {
        let status = libc::prlimit64(0, resource as _, std::ptr::null(), limit);
        if status == 0 && resource == libc::RLIMIT_MEMLOCK as libc::c_int {
            (*limit).rlim_cur = libc::RLIM64_INFINITY;
        }
        status
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn glommio_is_never_due_to_preempt_and_a_long_task_still_gives_way() {
        let test = async |_| {
            let mut timer = std::pin::pin!(sleep(Duration::from_millis(1)));
            while futures_lite::future::poll_once(&mut timer).await.is_none() {
                std::thread::sleep(Duration::from_millis(150));
                assert!(!glommio::executor().need_preempt());
                yield_if_needed().await;
            }
            Ok(())
        };
        let guard = tempfile::tempfile().unwrap();
        run_shard(Duration::ZERO, std::os::fd::AsFd::as_fd(&guard), test).unwrap();
    }
}
