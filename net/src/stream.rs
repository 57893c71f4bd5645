//! A TCP connection, with TLS or without. It blocks if its socket does.

use std::fmt;
use std::io::{self, IoSlice, Read, Write};
use std::net::TcpStream;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::buffer::spare_capacity;
use rustix::net::{RecvFlags, SendAncillaryBuffer, SendFlags};

use crate::tls::Session;

/// What lies between a socket and its user: a TLS session, or nothing.
#[derive(Default)]
pub(crate) struct Layer(pub Option<Box<Session>>);

impl Layer {
    /// Fills the spare capacity of `buffer`. Less means that the socket is drained, and nothing that
    /// the stream has ended.
    pub fn receive(&mut self, fd: BorrowedFd<'_>, buffer: &mut Vec<u8>) -> io::Result<usize> {
        match &mut self.0 {
            None => Ok(rustix::net::recv(fd, spare_capacity(buffer), RecvFlags::empty())?.0),
            Some(session) => {
                let room = buffer.capacity() - buffer.len();
                session.receive(fd, room, &mut |bytes| buffer.extend_from_slice(bytes))
            }
        }
    }

    pub fn send(
        &mut self,
        fd: BorrowedFd<'_>,
        slices: &[IoSlice<'_>],
        flags: SendFlags,
    ) -> io::Result<usize> {
        let (control, flags) = (
            &mut SendAncillaryBuffer::default(),
            flags | SendFlags::NOSIGNAL,
        );
        match &mut self.0 {
            None => Ok(rustix::net::sendmsg(fd, slices, control, flags)?),
            Some(session) => session.send(fd, slices),
        }
    }

    pub fn flush(&mut self, fd: BorrowedFd<'_>) -> io::Result<()> {
        self.0.as_mut().map_or(Ok(()), |session| session.flush(fd))
    }

    pub fn has_input(&self) -> bool {
        self.0.as_ref().is_some_and(|session| session.has_input())
    }
}

/// With TLS, a write is not all in the socket until a flush has succeeded, and a blocking read may
/// wait to fill its buffer.
pub struct Stream {
    pub(crate) tcp: TcpStream,
    pub(crate) layer: Layer,
}

impl From<TcpStream> for Stream {
    fn from(tcp: TcpStream) -> Self {
        let layer = Layer::default();
        Self { tcp, layer }
    }
}

impl Stream {
    /// Call [`Stream::handshake`] next.
    pub fn start_tls(&mut self, session: Box<Session>) {
        self.layer = Layer(Some(session));
    }

    /// Takes the handshake one step on, and says whether it is over. Without TLS it is.
    pub fn handshake(&mut self) -> io::Result<bool> {
        let (fd, Some(session)) = (self.tcp.as_fd(), &mut self.layer.0) else {
            return Ok(true);
        };
        session.flush(fd)?;
        if session.is_handshaking() {
            session.pull(fd)?;
            let advanced = session.advance();
            advanced.and(session.flush(fd))?;
        }
        Ok(!session.is_handshaking())
    }

    pub fn is_handshaking(&self) -> bool {
        (self.layer.0.as_ref()).is_some_and(|session| session.is_handshaking())
    }

    /// See [`peer_subject`](crate::tls::peer_subject).
    pub fn peer_subject(&self) -> Option<String> {
        self.layer.0.as_ref()?.peer_subject()
    }

    pub fn tcp(&self) -> &TcpStream {
        &self.tcp
    }

    /// Fills the spare capacity of `buffer`. Less means that the socket is drained, and nothing that
    /// the stream has ended.
    pub fn receive(&mut self, buffer: &mut Vec<u8>) -> io::Result<usize> {
        self.layer.receive(self.tcp.as_fd(), buffer)
    }

    /// Whether a flush has something to do.
    pub fn has_output(&self) -> bool {
        (self.layer.0.as_ref()).is_some_and(|session| session.has_output())
    }

    /// Whether a read would find something that the socket no longer shows.
    pub fn has_input(&self) -> bool {
        self.layer.has_input()
    }
}

impl Read for Stream {
    fn read(&mut self, mut buffer: &mut [u8]) -> io::Result<usize> {
        match &mut self.layer.0 {
            None => self.tcp.read(buffer),
            Some(session) => session.receive(self.tcp.as_fd(), buffer.len(), &mut |bytes| {
                buffer.write_all(bytes).expect("there is room");
            }),
        }
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.layer
            .send(self.tcp.as_fd(), slices, SendFlags::empty())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.layer.flush(self.tcp.as_fd())
    }
}

impl AsFd for Stream {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.tcp.as_fd()
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.tcp.fmt(f)
    }
}
