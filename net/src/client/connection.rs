//! One blocking connection, and the versions that its broker serves.
//!
//! The timeout bounds a whole call, so a broker that trickles bytes cannot stretch it. After
//! a failure in mid-call the socket is shut, so that a late reply is never taken for the next.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use kafka_protocol::messages::ApiVersionsRequest;
use kafka_protocol::protocol::{Request, VersionRange};

use super::wire::{self, WireError};
use super::{Error, Security};
use crate::stream::Stream;

#[derive(Debug)]
pub struct Connection {
    stream: Stream,
    address: String,
    timeout: Duration,
    served: BTreeMap<i16, VersionRange>,
    last_correlation_id: i32,
}

impl Connection {
    /// Connects to `HOST:PORT` and asks which versions it serves. `timeout` bounds each of
    /// those steps, and every later call.
    pub fn connect(address: &str, timeout: Duration) -> Result<Self, Error> {
        Self::connect_with(address, &Security::default(), timeout)
    }

    /// The same, with TLS or a login.
    pub fn connect_with(
        address: &str,
        security: &Security,
        timeout: Duration,
    ) -> Result<Self, Error> {
        let stream = open(address, timeout).map_err(|cause| Error::Connect {
            address: address.to_owned(),
            cause,
        })?;
        let mut connection = Self {
            stream: stream.into(),
            address: address.to_owned(),
            timeout,
            served: BTreeMap::new(),
            last_correlation_id: 0,
        };
        connection
            .secure(security)
            .map_err(|cause| match cause.kind() {
                ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset => Error::Connect {
                    address: address.to_owned(),
                    cause: io::Error::other(
                        "it hung up on the TLS handshake; is this a TLS listener?",
                    ),
                },
                _ => connection.io_error(cause),
            })?;
        // Every broker serves v0, and it carries all that we need.
        let reply = connection.call_at(&ApiVersionsRequest::default(), 0)?;
        Error::check(reply.error_code, None, || {
            format!("list the API versions of {address}")
        })?;
        for api in reply.api_keys {
            let (min, max) = (api.min_version, api.max_version);
            connection
                .served
                .insert(api.api_key, VersionRange { min, max });
        }
        if let Some(login) = &security.login {
            connection.log_in(login)?;
        }
        Ok(connection)
    }

    fn secure(&mut self, security: &Security) -> io::Result<()> {
        let Some(connector) = &security.tls else {
            return Ok(());
        };
        self.stream.start_tls(connector.session(&self.address)?);
        let mut timed = self.timed(Instant::now() + self.timeout);
        while !timed.for_reading()?.handshake()? {}
        Ok(())
    }

    fn timed(&mut self, deadline: Instant) -> Timed<'_> {
        let stream = &mut self.stream;
        Timed { stream, deadline }
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    pub fn set_timeout(&mut self, timeout: Duration) {
        self.timeout = timeout;
    }

    /// The timeout, for the requests that pass one on to the broker.
    pub fn timeout_ms(&self) -> i32 {
        i32::try_from(self.timeout.as_millis()).unwrap_or(i32::MAX)
    }

    /// The versions of `R` that the broker advertises.
    pub fn served<R: Request>(&self) -> Option<VersionRange> {
        self.served.get(&R::KEY).copied()
    }

    /// The highest version of `R` that both sides speak.
    pub fn version<R: Request>(&self) -> Result<i16, Error> {
        self.version_up_to::<R>(i16::MAX)
    }

    /// The same, for a caller that can fill in the request only up to version `max`.
    pub fn version_up_to<R: Request>(&self, max: i16) -> Result<i16, Error> {
        self.served::<R>()
            .map(|served| served.intersect(&R::VERSIONS))
            .map(|shared| shared.intersect(&VersionRange { min: 0, max }))
            .filter(|shared| !shared.is_empty())
            .map(|shared| shared.max)
            .ok_or_else(|| Error::Unsupported {
                address: self.address.clone(),
                api: wire::api_name(R::KEY),
            })
    }

    /// Calls at the highest shared version. From v13, Produce and Fetch name topics by id.
    pub fn call<R: Request>(&mut self, request: &R) -> Result<R::Response, Error> {
        self.call_at(request, self.version::<R>()?)
    }

    /// Calls at `version`, whether or not the broker advertises it.
    pub fn call_at<R: Request>(&mut self, request: &R, version: i16) -> Result<R::Response, Error> {
        let deadline = Instant::now() + self.timeout;
        let correlation_id = self.send_by(request, version, deadline)?;
        self.receive_by::<R>(version, correlation_id, deadline)
    }

    /// Sends without waiting for a reply, and returns the correlation id.
    pub fn send<R: Request>(&mut self, request: &R, version: i16) -> Result<i32, Error> {
        self.send_by(request, version, Instant::now() + self.timeout)
    }

    /// Waits for the next reply, which must answer the [`send`](Self::send) named.
    pub fn receive<R: Request>(
        &mut self,
        version: i16,
        correlation_id: i32,
    ) -> Result<R::Response, Error> {
        self.receive_by::<R>(version, correlation_id, Instant::now() + self.timeout)
    }

    /// Gives up the socket, without any TLS. Nothing has been read ahead from it.
    pub fn into_stream(self) -> TcpStream {
        self.stream.tcp
    }

    /// Gives up the socket with its TLS session.
    pub fn into_transport(self) -> Stream {
        self.stream
    }

    pub(super) fn malformed(&self, what: impl Into<String>) -> Error {
        self.wire_error(WireError::Malformed(what.into()))
    }

    fn send_by<R: Request>(
        &mut self,
        request: &R,
        version: i16,
        deadline: Instant,
    ) -> Result<i32, Error> {
        self.last_correlation_id = self.last_correlation_id.wrapping_add(1);
        let mut frame = BytesMut::new();
        wire::encode_request(request, version, self.last_correlation_id, &mut frame)
            .map_err(|cause| self.wire_error(cause))?;
        let mut timed = self.timed(deadline);
        let sent = timed.write_all(&frame).and_then(|()| timed.flush());
        sent.map_err(|cause| self.shut(self.io_error(cause)))?;
        Ok(self.last_correlation_id)
    }

    fn receive_by<R: Request>(
        &mut self,
        version: i16,
        correlation_id: i32,
        deadline: Instant,
    ) -> Result<R::Response, Error> {
        let payload = self
            .read_payload(deadline)
            .map_err(|error| self.shut(error))?;
        wire::decode_reply::<R>(payload, version, correlation_id)
            .map_err(|cause| self.wire_error(cause))
    }

    fn read_payload(&mut self, deadline: Instant) -> Result<Bytes, Error> {
        let mut length = [0; wire::LENGTH_BYTES];
        let read = self.timed(deadline).read_exact(&mut length);
        read.map_err(|cause| self.io_error(cause))?;
        let bytes = wire::payload_bytes(length).map_err(|cause| self.wire_error(cause))?;
        let mut payload = vec![0; bytes];
        let read = self.timed(deadline).read_exact(&mut payload);
        read.map_err(|cause| self.io_error(cause))?;
        Ok(payload.into())
    }

    fn shut(&self, error: Error) -> Error {
        // This fails only if the peer has shut it already.
        let _ = self.stream.tcp().shutdown(Shutdown::Both);
        error
    }

    fn wire_error(&self, cause: WireError) -> Error {
        let address = self.address.clone();
        Error::Wire { address, cause }
    }

    fn io_error(&self, cause: io::Error) -> Error {
        let (address, timeout) = (self.address.clone(), self.timeout);
        match cause.kind() {
            ErrorKind::WouldBlock | ErrorKind::TimedOut => Error::TimedOut { address, timeout },
            ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => {
                Error::Closed { address }
            }
            ErrorKind::InvalidData => Error::Tls { address, cause },
            _ => Error::Io { address, cause },
        }
    }
}

/// Tries each address of the name in turn: `localhost` often has two, and one listener.
fn open(address: &str, timeout: Duration) -> io::Result<TcpStream> {
    let mut failure = io::Error::other("the name has no address");
    for candidate in address.to_socket_addrs()? {
        match TcpStream::connect_timeout(&candidate, timeout) {
            Ok(stream) => return stream.set_nodelay(true).map(|()| stream),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

/// A socket whose reads and writes share one deadline.
struct Timed<'a> {
    stream: &'a mut Stream,
    deadline: Instant,
}

impl Timed<'_> {
    fn time_left(&self) -> io::Result<Duration> {
        match self.deadline.saturating_duration_since(Instant::now()) {
            Duration::ZERO => Err(ErrorKind::TimedOut.into()),
            left => Ok(left),
        }
    }

    fn for_reading(&mut self) -> io::Result<&mut Stream> {
        self.stream
            .tcp()
            .set_read_timeout(Some(self.time_left()?))?;
        Ok(self.stream)
    }

    fn for_writing(&mut self) -> io::Result<&mut Stream> {
        self.stream
            .tcp()
            .set_write_timeout(Some(self.time_left()?))?;
        Ok(self.stream)
    }
}

impl Read for Timed<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.for_reading()?.read(buffer)
    }
}

impl Write for Timed<'_> {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        self.for_writing()?.write(buffer)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.for_writing()?.flush()
    }
}
