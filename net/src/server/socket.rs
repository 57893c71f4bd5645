//! Non-blocking TCP sockets on a shard's executor.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use futures_lite::FutureExt;
use rustix::io::Errno;
use rustix::net::{SocketFlags, sockopt};

use crate::budget::Budget;
use crate::reactor::Registered;
use crate::timer::sleep;

const BACKLOG: i32 = 4096;
/// While others wait for the budget that a transfer holds, it gets this long, and then has to keep
/// up [`MIN_BYTES_PER_SECOND`].
const GRACE: Duration = Duration::from_secs(3);
const MIN_BYTES_PER_SECOND: u64 = 1 << 20;
/// With nobody waiting, it only has to move. Java's consumer may not read for five minutes.
const MAX_SILENCE: Duration = Duration::from_secs(600);
const STALL_CHECK: Duration = Duration::from_millis(500);

/// A listening socket.
pub struct Listener(Registered);

impl Listener {
    /// Takes over a bound socket, on the current executor.
    pub fn new(listener: TcpListener) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        rustix::net::listen(&listener, BACKLOG)?;
        Ok(Self(Registered::new(listener.into())?))
    }

    /// The next connection, which any shard can make a [`Socket`] of.
    pub async fn accept(&self) -> io::Result<OwnedFd> {
        let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
        loop {
            match rustix::net::accept_with(&self.0.fd, flags) {
                Err(Errno::AGAIN) => self.0.readable().await,
                Err(Errno::CONNABORTED | Errno::INTR) => {}
                accepted => return Ok(accepted?),
            }
        }
    }
}

/// A connected socket.
pub struct Socket {
    inner: Registered,
    peer: SocketAddr,
}

impl Socket {
    pub fn new(fd: OwnedFd) -> io::Result<Self> {
        sockopt::set_tcp_nodelay(&fd, true)?;
        sockopt::set_socket_keepalive(&fd, true)?;
        let peer = rustix::net::getpeername(&fd)?.ok_or(io::ErrorKind::NotConnected)?;
        Ok(Self {
            peer: peer.try_into()?,
            inner: Registered::new(fd)?,
        })
    }

    pub fn peer(&self) -> SocketAddr {
        self.peer
    }

    pub(super) async fn readable(&self) {
        self.inner.readable().await;
    }

    pub(super) async fn writable(&self) {
        self.inner.writable().await;
    }

    /// Waits until the kernel holds `bytes` for us, or as much as it is willing to.
    pub(super) async fn gathered(&self, bytes: usize) -> io::Result<()> {
        self.inner.forget_readable();
        if rustix::io::ioctl_fionread(self)? < bytes as u64 {
            self.set_low_water(bytes)?;
            self.readable().await;
            self.set_low_water(1)?;
        }
        Ok(())
    }

    #[expect(unsafe_code, reason = "no library that we use wraps SO_RCVLOWAT")]
    fn set_low_water(&self, bytes: usize) -> io::Result<()> {
        let value = libc::c_int::try_from(bytes).unwrap_or(libc::c_int::MAX);
        let (fd, len) = (
            self.as_fd().as_raw_fd(),
            size_of_val(&value) as libc::socklen_t,
        );
        let value = (&raw const value).cast();
        // SAFETY: the call reads `len` bytes at `value`, which is a live integer of that size.
        match unsafe { libc::setsockopt(fd, libc::SOL_SOCKET, libc::SO_RCVLOWAT, value, len) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// Resolves when the client has closed its end.
    pub async fn hung_up(&self) {
        self.inner.closed().await;
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inner.fd.as_fd()
    }
}

/// Ends a transfer that holds a shard's memory while its client dawdles.
pub(super) struct Patience<'a> {
    budgets: &'a [&'a Budget],
    /// Since the first wait, which most transfers never have.
    started: Option<Instant>,
    pub moved_bytes: usize,
}

impl<'a> Patience<'a> {
    pub fn holding(budgets: &'a [&'a Budget]) -> Self {
        Self {
            budgets,
            started: None,
            moved_bytes: 0,
        }
    }

    pub async fn wait(&mut self, ready: impl Future<Output = ()>) -> io::Result<()> {
        let waiting = Instant::now();
        let started = *self.started.get_or_insert(waiting);
        let earned = Duration::from_millis(self.moved_bytes as u64 * 1000 / MIN_BYTES_PER_SECOND);
        let stalled = async {
            while waiting.elapsed() < MAX_SILENCE
                && (started.elapsed() < GRACE + earned
                    || !self.budgets.iter().any(|budget| budget.is_contended()))
            {
                sleep(STALL_CHECK).await;
            }
            let cause = "it stalled in the middle of a request or a reply";
            Err(io::Error::new(io::ErrorKind::TimedOut, cause))
        };
        let ready = async {
            ready.await;
            Ok(())
        };
        ready.or(stalled).await
    }
}
