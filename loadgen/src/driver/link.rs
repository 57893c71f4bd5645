//! One non-blocking socket, and the replies that have arrived in part.

use std::io::{self, ErrorKind, IoSlice, Write};
use std::mem;

use anyhow::Result;
use bytes::{Buf, Bytes};
use dhara_net::client::{Connection, wire};
use dhara_net::stream::Stream;

use crate::clock::{Clock, Time};
use crate::session::Outbox;

/// The least room that a read is given.
const READ_BYTES: usize = 8 << 10;

/// Linux's `IOV_MAX`.
const MAX_PIECES: usize = 1024;

pub enum Fault {
    Closed,
    Io(io::Error),
    /// The broker sent what no broker may, so trying again would not help.
    Protocol(anyhow::Error),
}

impl Fault {
    /// How the connection to `address` broke. An `Err` is a breach of the protocol.
    pub fn cause(self, address: &str) -> Result<String> {
        match self {
            Self::Closed => Ok(format!("{address} closed the connection")),
            Self::Io(error) => Ok(format!("lost the connection to {address}: {error}")),
            Self::Protocol(error) => Err(error),
        }
    }
}

pub struct Link {
    pub(super) stream: Stream,
    /// Begins at the start of a frame.
    inbox: Vec<u8>,
    /// False from a refused write until the socket reports room.
    pub(super) writable: bool,
}

impl Link {
    pub fn new(connection: Connection) -> io::Result<Self> {
        let stream = connection.into_transport();
        stream.tcp().set_nonblocking(true)?;
        Ok(Self {
            stream,
            inbox: Vec::new(),
            writable: true,
        })
    }

    /// Hands `handle` the payload of every reply that has arrived.
    ///
    /// A short read has emptied the socket, which saves the call that would say so. But a close
    /// that came with the data raises no further event, so `hung_up` reads on to the end.
    pub(super) fn receive(
        &mut self,
        hung_up: bool,
        clock: &Clock,
        mut handle: impl FnMut(Time, Bytes) -> Result<()>,
    ) -> Result<(), Fault> {
        loop {
            let frame_bytes = wire::frame_bytes(&self.inbox)
                .map_err(|error| Fault::Protocol(error.into()))?
                .unwrap_or(0);
            self.inbox
                .reserve(frame_bytes.saturating_sub(self.inbox.len()).max(READ_BYTES));
            let room = self.inbox.capacity() - self.inbox.len();
            let read = match self.stream.receive(&mut self.inbox) {
                Ok(0) => return Err(Fault::Closed),
                Ok(read) => read,
                Err(error) => return unless_blocked(error),
            };
            self.deliver(clock.now(), &mut handle)
                .map_err(Fault::Protocol)?;
            if read < room && !hung_up {
                return Ok(());
            }
        }
    }

    fn deliver(
        &mut self,
        now: Time,
        handle: &mut impl FnMut(Time, Bytes) -> Result<()>,
    ) -> Result<()> {
        if whole_frame(&self.inbox)?.is_none() {
            return Ok(());
        }
        let mut received = Bytes::from(mem::take(&mut self.inbox));
        while let Some(frame_bytes) = whole_frame(&received)? {
            let payload = received.slice(wire::LENGTH_BYTES..frame_bytes);
            received.advance(frame_bytes);
            handle(now, payload)?;
        }
        // Sessions keep no payload, so this takes the same allocation back.
        self.inbox = received.into();
        Ok(())
    }

    pub(super) fn has_sent(&self, outbox: &Outbox) -> bool {
        outbox.is_empty() && !self.stream.has_output()
    }

    /// Sends all that is queued in one write.
    ///
    /// The copy into the socket is most of what `bulk` costs. Even so it beats `sendfile` of the
    /// shared body from a file in memory, which measured 2.4 GB/s on loopback against 4.1.
    pub(super) fn send(&mut self, outbox: &mut Outbox) -> Result<(), Fault> {
        while self.writable {
            let pieces: Vec<_> = outbox.pieces().take(MAX_PIECES).map(IoSlice::new).collect();
            let written = match outbox.is_empty() {
                true => self.stream.flush().map(|()| None),
                false => self.stream.write_vectored(&pieces).map(Some),
            };
            match written {
                Ok(Some(written)) => outbox.consume(written),
                Ok(None) => break,
                Err(error) => self.writable = unless_blocked(error).map(|()| false)?,
            }
        }
        Ok(())
    }
}

fn unless_blocked(error: io::Error) -> Result<(), Fault> {
    match error.kind() {
        ErrorKind::WouldBlock => Ok(()),
        ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => Err(Fault::Closed),
        _ => Err(Fault::Io(error)),
    }
}

fn whole_frame(buffered: &[u8]) -> Result<Option<usize>> {
    Ok(wire::frame_bytes(buffered)?.filter(|&bytes| bytes <= buffered.len()))
}
