//! Non-blocking TCP sockets on a shard's executor.

use std::cell::RefCell;
use std::io::{self, ErrorKind, IoSlice};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::{Duration, Instant};

use futures_lite::FutureExt;
use rustix::io::Errno;
use rustix::net::{SendFlags, SocketFlags, sockopt};

use crate::budget::Budget;
use crate::reactor::Registered;
use crate::stream::{Layer, Stream};
use crate::timer::sleep;
use crate::tls::Session;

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

    /// The next connection, which any shard can make a [`Socket`] of, and where it is from.
    pub async fn accept(&self) -> io::Result<(TcpStream, IpAddr)> {
        let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
        loop {
            match rustix::net::acceptfrom_with(&self.0.fd, flags) {
                Ok((fd, Some(from))) => {
                    return Ok((fd.into(), SocketAddr::try_from(from)?.ip().to_canonical()));
                }
                Err(Errno::AGAIN) => self.0.readable().await,
                Ok((_, None)) | Err(Errno::CONNABORTED | Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }
}

/// A connected socket.
pub struct Socket {
    inner: Registered,
    layer: RefCell<Layer>,
    peer: SocketAddr,
}

/// Whether a call that failed is to be made again once the socket is ready.
pub(super) fn must_wait(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}

impl Socket {
    pub fn new(Stream { tcp, layer }: Stream) -> io::Result<Self> {
        tcp.set_nodelay(true)?;
        sockopt::set_socket_keepalive(&tcp, true)?;
        Ok(Self {
            peer: tcp.peer_addr()?,
            inner: Registered::new(tcp.into())?,
            layer: layer.into(),
        })
    }

    pub fn peer(&self) -> SocketAddr {
        self.peer
    }

    /// Nothing can be spliced to such a socket.
    pub fn is_encrypted(&self) -> bool {
        self.layer.borrow().0.is_some()
    }

    /// Takes a client through the TLS handshake, and gives the subject of its certificate. `advance`
    /// is to call [`Session::advance`], where that holds nobody up.
    pub async fn accept_tls(
        &self,
        mut session: Box<Session>,
        mut advance: impl AsyncFnMut(Box<Session>) -> (Box<Session>, io::Result<()>),
    ) -> io::Result<Option<String>> {
        while session.is_handshaking() {
            match session.pull(self.as_fd()) {
                Err(error) if must_wait(&error) => {
                    self.readable().await;
                    continue;
                }
                pulled => pulled?,
            }
            let advanced;
            (session, advanced) = advance(session).await;
            let flushed = loop {
                match session.flush(self.as_fd()) {
                    Err(error) if must_wait(&error) => self.writable().await,
                    flushed => break flushed,
                }
            };
            advanced.and(flushed)?;
        }
        let subject = session.peer_subject();
        self.layer.replace(Layer(Some(session)));
        // The edge of a first request may have been taken for the handshake's.
        self.inner.suspect_readable();
        Ok(subject)
    }

    /// Fills the spare capacity of `buffer`. Less means that the socket is drained, and nothing that
    /// the other end has closed it.
    pub(super) fn receive(&self, buffer: &mut Vec<u8>) -> io::Result<usize> {
        self.layer.borrow_mut().receive(self.as_fd(), buffer)
    }

    pub(super) fn send(&self, slices: &[IoSlice<'_>], flags: SendFlags) -> io::Result<usize> {
        self.layer.borrow_mut().send(self.as_fd(), slices, flags)
    }

    pub(super) fn flush(&self) -> io::Result<()> {
        self.layer.borrow_mut().flush(self.as_fd())
    }

    /// Whether something can be received that the kernel no longer holds.
    pub(super) fn has_input(&self) -> bool {
        self.layer.borrow().has_input()
    }

    pub(super) async fn readable(&self) {
        if !self.has_input() {
            self.inner.readable().await;
        }
    }

    pub(super) async fn writable(&self) {
        self.inner.writable().await;
    }

    /// Waits until the kernel holds `bytes` for us, or as much as it is willing to.
    pub(super) async fn gathered(&self, bytes: usize) -> io::Result<()> {
        let bytes = (self.layer.borrow().0.as_ref()).map_or(bytes, |it| it.lacking_bytes(bytes));
        if bytes == 0 {
            return Ok(());
        }
        self.inner.forget_readable();
        if rustix::io::ioctl_fionread(self)? < bytes as u64 {
            self.set_low_water(bytes)?;
            self.inner.readable().await;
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
            Err(io::Error::new(ErrorKind::TimedOut, cause))
        };
        let ready = async {
            ready.await;
            Ok(())
        };
        ready.or(stalled).await
    }
}
