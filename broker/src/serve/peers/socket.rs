//! Non-blocking peer sockets, and the poller that says which are ready.

use std::io::{self, Read};
use std::mem::MaybeUninit;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::time::Duration;

use dhara_net::stream::Stream;
use dhara_replication::hello::{Garbage, Parsed};
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};

/// A connection whose peer acknowledges nothing for this long is broken. Left to itself, TCP would
/// back off for minutes, and so outlast the cut.
const USER_TIMEOUT_MS: u32 = 3_000;
const KEEPALIVE_IDLE: Duration = Duration::from_secs(2);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(1);
/// Those beyond this stay ready for the next turn.
const MAX_EVENTS: usize = 256;

pub struct Poller {
    epoll: OwnedFd,
    ready: Vec<RawFd>,
}

impl Poller {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            epoll: epoll::create(CreateFlags::CLOEXEC)?,
            ready: Vec::new(),
        })
    }

    /// Has a socket be ready for as long as it can be read.
    pub fn watch_input(&self, fd: impl AsFd) -> io::Result<()> {
        self.watch(fd.as_fd(), EventFlags::IN)
    }

    /// Has a socket be ready once each time that it becomes readable or writable.
    pub fn watch_changes(&self, fd: impl AsFd) -> io::Result<()> {
        self.watch(
            fd.as_fd(),
            EventFlags::IN | EventFlags::OUT | EventFlags::ET,
        )
    }

    fn watch(&self, fd: BorrowedFd<'_>, flags: EventFlags) -> io::Result<()> {
        let data = EventData::new_u64(fd.as_raw_fd() as u64);
        Ok(epoll::add(&self.epoll, fd, data, flags)?)
    }

    /// For a socket that stays open. Closing one is enough.
    pub fn forget(&self, fd: impl AsFd) {
        epoll::delete(&self.epoll, fd).expect("it is watched");
    }

    pub fn collect(&mut self) {
        let mut events = [MaybeUninit::uninit(); MAX_EVENTS];
        self.ready.clear();
        // After an interruption they are all still there.
        if let Ok((events, _)) = epoll::wait(&self.epoll, &mut events, Some(&Timespec::default())) {
            (self.ready).extend(events.iter().map(|event| event.data.u64() as RawFd));
        }
        self.ready.sort_unstable();
    }

    /// This may be wrongly true, of a socket that has a closed one's number.
    pub fn is_ready(&self, fd: &impl AsFd) -> bool {
        self.ready.binary_search(&fd.as_fd().as_raw_fd()).is_ok()
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}

/// Starts to connect. The first write says how that ended.
pub fn connect(address: SocketAddr) -> io::Result<TcpStream> {
    let family = match address {
        SocketAddr::V4(_) => AddressFamily::INET,
        SocketAddr::V6(_) => AddressFamily::INET6,
    };
    let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
    let stream = rustix::net::socket_with(family, SocketType::STREAM, flags, None)?.into();
    tune(&stream)?;
    // Its own port may be the one that a node of this host is about to listen on.
    sockopt::set_socket_reuseaddr(&stream, true)?;
    match rustix::net::connect(&stream, &address) {
        Ok(()) | Err(Errno::INPROGRESS) => Ok(stream),
        Err(error) => Err(error.into()),
    }
}

pub fn tune(stream: &TcpStream) -> io::Result<()> {
    stream.set_nonblocking(true)?;
    stream.set_nodelay(true)?;
    sockopt::set_tcp_user_timeout(stream, USER_TIMEOUT_MS)?;
    sockopt::set_tcp_keepidle(stream, KEEPALIVE_IDLE)?;
    sockopt::set_tcp_keepintvl(stream, KEEPALIVE_INTERVAL)?;
    Ok(sockopt::set_socket_keepalive(stream, true)?)
}

/// Takes a result that is only "not yet" for `T`'s default.
pub fn unless_blocked<T: Default>(result: io::Result<T>) -> io::Result<T> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(T::default()),
        result => result,
    }
}

/// Reads until `bytes` has `length`, and no further. Says whether it got there.
pub fn fill(stream: &mut Stream, bytes: &mut Vec<u8>, length: usize) -> io::Result<bool> {
    match (stream.take((length - bytes.len()) as u64)).read_to_end(bytes) {
        Ok(_) if bytes.len() == length => Ok(true),
        Ok(_) => Err(io::Error::new(
            io::ErrorKind::UnexpectedEof,
            "it closed the connection",
        )),
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(false),
        Err(error) => Err(error),
    }
}

/// Reads on towards a greeting or an answer. Garbage is an error of the kind `InvalidData`.
pub fn read_hello<T>(
    stream: &mut Stream,
    bytes: &mut Vec<u8>,
    parse: fn(&[u8]) -> Result<Parsed<T>, Garbage>,
) -> io::Result<Option<T>> {
    let mut more = Ok(true);
    loop {
        match parse(bytes).map_err(|garbage| io::Error::new(io::ErrorKind::InvalidData, garbage))? {
            Parsed::Whole(hello) => return Ok(Some(hello)),
            Parsed::Lacks(_) if !more? => return Ok(None),
            Parsed::Lacks(count) => more = fill(stream, bytes, bytes.len() + count),
        }
    }
}
