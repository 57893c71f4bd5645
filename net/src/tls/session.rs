//! One TLS connection's state, over a socket that its owner waits on.
//!
//! Records are opened and sealed in a buffer of the thread's. Between calls a session keeps about one
//! record that it has received, and what the socket has refused of the last write.

use std::cell::RefCell;
use std::io::{self, ErrorKind, IoSlice};
use std::os::fd::BorrowedFd;

use rustix::net::{RecvFlags, SendFlags};
use rustls::client::UnbufferedClientConnection;
use rustls::server::UnbufferedServerConnection;
use rustls::unbuffered::{ConnectionState, EncodeError, UnbufferedStatus};
use rustls::{CommonState, Error, InvalidMessage, ProtocolVersion};

const HEADER_BYTES: usize = 5;
const TAG_BYTES: usize = 16;
const MAX_RECORD_BYTES: usize = 16 << 10;
/// What one call seals or opens, which stays in the core's cache.
const STEP_BYTES: usize = 128 << 10;
/// More than the headers and tags of one step's records, and a change of keys.
const OVERHEAD_BYTES: usize = 4 << 10;
const MIN_READ_BYTES: usize = 512;
const HANDSHAKE_READ_BYTES: usize = 4 << 10;
/// The largest record, and the largest message of a handshake, such as a chain of certificates.
const MAX_UNOPENED_BYTES: usize = 19 << 10;

struct Scratch {
    plain: Vec<u8>,
    sealed: Box<[u8]>,
}

thread_local! {
    static SCRATCH: RefCell<Scratch> = RefCell::new(Scratch {
        plain: Vec::new(),
        sealed: vec![0; STEP_BYTES + OVERHEAD_BYTES].into(),
    });
}

enum End {
    Client(UnbufferedClientConnection),
    Server(UnbufferedServerConnection),
}

/// What is between rustls and the socket.
#[derive(Default)]
struct Buffers {
    /// Opened, and not yet asked for.
    opened: Vec<u8>,
    unsent: Vec<u8>,
    has_ended: bool,
}

/// What to do once every whole record has been opened.
enum Then<'a> {
    Nothing,
    /// Seal the first into the second, and note how long it became.
    Seal(&'a [u8], &'a mut [u8], &'a mut usize),
}

/// Where opened bytes go, and how many more fit there.
struct Sink<'a> {
    room: usize,
    take: &'a mut dyn FnMut(&[u8]),
}

pub struct Session {
    end: End,
    /// The start of a record, or of a handshake's message.
    unopened: Vec<u8>,
    buffers: Buffers,
    /// rustls must not be asked again after an error.
    failure: Option<String>,
}

impl Session {
    pub(super) fn of_server(connection: UnbufferedServerConnection) -> Box<Self> {
        Self::new(End::Server(connection))
    }

    pub(super) fn of_client(connection: UnbufferedClientConnection) -> io::Result<Box<Self>> {
        let mut session = Self::new(End::Client(connection));
        session.advance().map(|()| session)
    }

    fn new(end: End) -> Box<Self> {
        Box::new(Self {
            end,
            unopened: Vec::new(),
            buffers: Buffers::default(),
            failure: None,
        })
    }

    fn state(&self) -> &CommonState {
        match &self.end {
            End::Client(connection) => connection,
            End::Server(connection) => connection,
        }
    }

    pub fn is_handshaking(&self) -> bool {
        self.state().is_handshaking()
    }

    /// See [`peer_subject`](super::peer_subject).
    pub fn peer_subject(&self) -> Option<String> {
        super::peer_subject(self.state())
    }

    pub fn has_output(&self) -> bool {
        !self.buffers.unsent.is_empty()
    }

    /// Whether [`Session::receive`] has something to give without the socket.
    pub(crate) fn has_input(&self) -> bool {
        !self.buffers.opened.is_empty() || self.buffers.has_ended
    }

    #[cfg(test)]
    pub(super) fn held_bytes(&self) -> usize {
        self.buffers.opened.len() + self.unopened.len()
    }

    /// The least that must still come from the socket before `bytes` can be received.
    pub(crate) fn lacking_bytes(&self, bytes: usize) -> usize {
        let beside_each = match self.state().protocol_version() {
            Some(ProtocolVersion::TLSv1_3) => HEADER_BYTES + TAG_BYTES + 1,
            _ => HEADER_BYTES + TAG_BYTES,
        };
        let plain = bytes.saturating_sub(self.buffers.opened.len());
        (plain + plain.div_ceil(MAX_RECORD_BYTES) * beside_each).saturating_sub(self.unopened.len())
    }

    /// Reads some of a handshake, for [`Session::advance`].
    pub(crate) fn pull(&mut self, fd: BorrowedFd<'_>) -> io::Result<()> {
        let mut bytes = [0; HANDSHAKE_READ_BYTES];
        let count = rustix::net::recv(fd, &mut bytes, RecvFlags::empty())?.0;
        if count == 0 || self.buffers.has_ended {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        self.unopened.reserve_exact(count);
        self.unopened.extend_from_slice(&bytes[..count]);
        Ok(())
    }

    /// Does the handshake's work on what has been pulled. It does no I/O, and can take a millisecond.
    pub fn advance(&mut self) -> io::Result<()> {
        self.process_held(Then::Nothing)
    }

    /// Gives `take` up to `room` bytes. Fewer mean that the socket is drained, and none that the
    /// stream has ended.
    pub(crate) fn receive(
        &mut self,
        fd: BorrowedFd<'_>,
        room: usize,
        take: &mut dyn FnMut(&[u8]),
    ) -> io::Result<usize> {
        let held = room.min(self.buffers.opened.len());
        take(&self.buffers.opened[..held]);
        discard(&mut self.buffers.opened, held);
        let mut sink = Sink {
            room: room - held,
            take,
        };
        while sink.room > 0 && !self.buffers.has_ended {
            match SCRATCH.with_borrow_mut(|it| self.read_and_open(fd, &mut it.sealed, &mut sink)) {
                Ok(is_drained) if is_drained && sink.room < room => break,
                Ok(_) => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock && sink.room < room => break,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(room - sink.room)
    }

    /// Reads little more than fills the sink, and says whether the socket had less than that.
    fn read_and_open(
        &mut self,
        fd: BorrowedFd<'_>,
        scratch: &mut [u8],
        sink: &mut Sink<'_>,
    ) -> io::Result<bool> {
        let held = self.unopened.len();
        let record = (self.unopened.first_chunk::<HEADER_BYTES>()).map_or(0, |[.., high, low]| {
            HEADER_BYTES + usize::from(u16::from_be_bytes([*high, *low]))
        });
        let room = sink.room.min(STEP_BYTES);
        let wanted = (room + room / 256).max(record).max(held + MIN_READ_BYTES);
        let count = rustix::net::recv(fd, &mut scratch[held..wanted], RecvFlags::empty())?.0;
        // Kafka's frames have lengths, so a stream that is cut short cannot pass for a whole one.
        self.buffers.has_ended |= count == 0;
        scratch[..held].copy_from_slice(&self.unopened);
        let used = self.process(&mut scratch[..held + count], sink, Then::Nothing)?;
        self.unopened = scratch[used..held + count].to_vec();
        Ok(held + count < wanted)
    }

    /// Takes some of `slices`, and says how much. What the socket refuses of that waits for a flush.
    pub(crate) fn send(&mut self, fd: BorrowedFd<'_>, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.flush(fd)?;
        SCRATCH.with_borrow_mut(|Scratch { plain, sealed }| {
            let plain = gather(slices, plain);
            let mut length = 0;
            self.process_held(Then::Seal(plain, sealed, &mut length))?;
            let sent = match self.has_output() {
                true => 0,
                false => match write(fd, &sealed[..length]) {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
                    sent => sent?,
                },
            };
            self.buffers.unsent.extend_from_slice(&sealed[sent..length]);
            Ok(plain.len())
        })
    }

    pub(crate) fn flush(&mut self, fd: BorrowedFd<'_>) -> io::Result<()> {
        while self.has_output() {
            let sent = write(fd, &self.buffers.unsent)?;
            discard(&mut self.buffers.unsent, sent);
        }
        Ok(())
    }

    fn process_held(&mut self, then: Then<'_>) -> io::Result<()> {
        let mut unopened = std::mem::take(&mut self.unopened);
        let take = &mut |_: &[u8]| ();
        let used = self.process(&mut unopened, &mut Sink { room: 0, take }, then)?;
        discard(&mut unopened, used);
        self.unopened = unopened;
        Ok(())
    }

    /// Opens every whole record of `input`, and says how much of it is done with.
    fn process(
        &mut self,
        input: &mut [u8],
        sink: &mut Sink<'_>,
        mut then: Then<'_>,
    ) -> io::Result<usize> {
        let mut used = 0;
        while self.failure.is_none() {
            match self.step(input, &mut used, sink, &mut then) {
                Ok(true) => {}
                Ok(false) if input.len() - used <= MAX_UNOPENED_BYTES => return Ok(used),
                Ok(false) => self.failure = Some("a message of the handshake is too long".into()),
                Err(error) => {
                    self.failure = Some(explain(&error));
                    // That is the alert, which tells the other end why.
                    if self.state().wants_write() {
                        let _ = self.step(input, &mut used, sink, &mut Then::Nothing);
                    }
                }
            }
        }
        let failure = self.failure.as_deref().unwrap_or_default();
        Err(io::Error::new(
            ErrorKind::InvalidData,
            format!("TLS failed: {failure}"),
        ))
    }

    /// Says whether there may be more to do.
    fn step(
        &mut self,
        input: &mut [u8],
        used: &mut usize,
        sink: &mut Sink<'_>,
        then: &mut Then<'_>,
    ) -> Result<bool, Error> {
        let input = &mut input[*used..];
        match &mut self.end {
            End::Client(it) => {
                (self.buffers).serve(it.process_tls_records(input), used, sink, then)
            }
            End::Server(it) => {
                (self.buffers).serve(it.process_tls_records(input), used, sink, then)
            }
        }
    }
}

impl Buffers {
    /// Does what rustls asks for.
    fn serve<Data>(
        &mut self,
        status: UnbufferedStatus<'_, '_, Data>,
        used: &mut usize,
        sink: &mut Sink<'_>,
        then: &mut Then<'_>,
    ) -> Result<bool, Error> {
        let general = |error: &dyn std::error::Error| Error::General(error.to_string());
        *used += status.discard;
        match (status.state?, then) {
            (ConnectionState::ReadTraffic(mut traffic), _) => {
                while let Some(record) = traffic.next_record().transpose()? {
                    *used += record.discard;
                    let (now, later) = record.payload.split_at(record.payload.len().min(sink.room));
                    (sink.take)(now);
                    sink.room -= now.len();
                    self.opened.reserve_exact(later.len());
                    self.opened.extend_from_slice(later);
                }
            }
            (ConnectionState::EncodeTlsData(mut record), _) => {
                if let Err(EncodeError::InsufficientSize(needed)) = record.encode(&mut []) {
                    let at = self.unsent.len();
                    self.unsent.resize(at + needed.required_size, 0);
                    (record.encode(&mut self.unsent[at..])).map_err(|error| general(&error))?;
                }
            }
            (ConnectionState::TransmitTlsData(records), _) => records.done(),
            (ConnectionState::PeerClosed, _) => self.has_ended = true,
            (ConnectionState::WriteTraffic(mut traffic), Then::Seal(plain, sealed, length)) => {
                **length = traffic
                    .encrypt(plain, sealed)
                    .map_err(|error| general(&error))?;
                return Ok(false);
            }
            (_, Then::Seal(..)) => return Err(Error::HandshakeNotComplete),
            (_, Then::Nothing) => return Ok(false),
        }
        Ok(true)
    }
}

/// The front of `slices` in one piece, so that small ones share a record.
fn gather<'a>(slices: &'a [IoSlice<'_>], staged: &'a mut Vec<u8>) -> &'a [u8] {
    if let Some(whole_step) = slices.first().and_then(|first| first.get(..STEP_BYTES)) {
        return whole_step;
    }
    staged.clear();
    staged.reserve_exact(STEP_BYTES);
    for slice in slices {
        staged.extend_from_slice(&slice[..slice.len().min(STEP_BYTES - staged.len())]);
    }
    staged
}

/// Removes the front of a buffer, which has no memory once it is empty.
fn discard(buffer: &mut Vec<u8>, count: usize) {
    buffer.drain(..count);
    if buffer.is_empty() {
        *buffer = Vec::new();
    }
}

fn write(fd: BorrowedFd<'_>, bytes: &[u8]) -> io::Result<usize> {
    let send = || rustix::net::send(fd, bytes, SendFlags::NOSIGNAL);
    Ok(rustix::io::retry_on_intr(send)?)
}

fn explain(error: &Error) -> String {
    match error {
        Error::InvalidMessage(InvalidMessage::InvalidContentType) => {
            "the other end does not speak it".into()
        }
        _ => error.to_string(),
    }
}
