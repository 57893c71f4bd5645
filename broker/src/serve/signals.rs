//! The signals that the node answers, and the limit on how long a stop takes.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// Under the ten seconds after which Docker kills.
const STOP_LIMIT: Duration = Duration::from_millis(9_400);
/// For the last line to reach the log.
const LOG_PAUSE: Duration = Duration::from_millis(50);

pub struct Signals {
    /// Never read: the signal stays pending, for every thread and across a restart.
    stop: SignalFd,
    counters: SignalFd,
    reload: SignalFd,
}

impl Signals {
    /// Call before any thread is started, so that each inherits the mask and none is interrupted.
    /// Unless the node `can_reload` some file, SIGHUP ends it as it does any program.
    pub fn take_over(can_reload: bool) -> Result<Self> {
        let open = |signals: &[Signal]| {
            let set = SigSet::from_iter(signals.iter().copied());
            set.thread_block()?;
            SignalFd::with_flags(&set, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)
        };
        Ok(Self {
            stop: open(&[Signal::SIGTERM, Signal::SIGINT])?,
            counters: open(&[Signal::SIGUSR1])?,
            reload: open(can_reload.then_some(Signal::SIGHUP).as_slice())?,
        })
    }

    /// Has a stop end the process in time, even during a long recovery or on a disk that hangs.
    /// Nothing acknowledged depends on a stop being finished.
    pub fn limit_stop(&self) -> Result<()> {
        let stop = self.stop.as_fd().try_clone_to_owned()?;
        let watch = move || {
            while !is_readable(stop.as_fd(), None) {}
            std::thread::sleep(STOP_LIMIT);
            tracing::warn!("stopped with work unfinished, which the next start recovers");
            std::thread::sleep(LOG_PAUSE);
            std::process::exit(0);
        };
        let thread = std::thread::Builder::new().name("stop-limit".into());
        thread.spawn(watch).context("cannot start a thread")?;
        Ok(())
    }

    /// Readable from the first SIGTERM or SIGINT on.
    pub fn stop(&self) -> BorrowedFd<'_> {
        self.stop.as_fd()
    }

    pub fn wants_stop(&self) -> bool {
        is_readable(self.stop(), Some(&Timespec::default()))
    }

    pub fn wants_reload(&self) -> Result<bool> {
        Ok(self.reload.read_signal()?.is_some())
    }

    pub fn wants_counters(&self) -> Result<bool> {
        Ok(self.counters.read_signal()?.is_some())
    }
}

fn is_readable(fd: BorrowedFd<'_>, timeout: Option<&Timespec>) -> bool {
    poll(&mut [PollFd::from_borrowed_fd(fd, PollFlags::IN)], timeout) == Ok(1)
}
