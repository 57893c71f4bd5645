//! One attempt to reach a peer: connects to each of its addresses in turn, greets it, and reads its
//! answer.

use std::io::{self, ErrorKind, Write};
use std::net::SocketAddr;
use std::sync::Arc;

use dhara_net::stream::Stream;
use dhara_replication::hello::{Answer, Purpose};

use super::{Context, socket};

/// TCP would wait longer and longer between tries, so a new attempt finds a healed network sooner.
const CONNECT_MS: u64 = 1_000;
const ANSWER_MS: u64 = 2_000;

pub enum Failure {
    /// The name's first lookup is under way.
    Unresolved,
    /// Every address refused the connection.
    Absent,
    Refused {
        reason: String,
        is_final: bool,
    },
    Io(io::Error),
}

pub struct Dial {
    stream: Stream,
    /// As it was given, which is what a certificate must name.
    name: Arc<str>,
    purpose: Purpose,
    untried: std::vec::IntoIter<SocketAddr>,
    /// Why an earlier address failed, unless it was plainly refused.
    doubt: Option<io::Error>,
    /// The answer so far, once the greeting has left.
    answer: Option<Vec<u8>>,
    pub deadline_ms: u64,
}

pub enum Progress {
    Waiting(Dial),
    Welcomed(Stream),
    Failed(Failure),
}

impl Dial {
    pub fn start(address: &Arc<str>, purpose: Purpose, context: &mut Context) -> Progress {
        match context.names.resolve(address, context.now_ms) {
            Ok(addresses) if addresses.is_empty() => Progress::Failed(Failure::Unresolved),
            Ok(addresses) => Self::connect(
                Arc::clone(address),
                addresses.into_iter(),
                purpose,
                None,
                context,
            ),
            Err(error) => Progress::Failed(Failure::Io(error)),
        }
    }

    fn connect(
        name: Arc<str>,
        mut untried: std::vec::IntoIter<SocketAddr>,
        purpose: Purpose,
        mut doubt: Option<io::Error>,
        context: &Context,
    ) -> Progress {
        while let Some(address) = untried.next() {
            let prepare = |stream| {
                let mut stream = Stream::from(stream);
                context.poller.watch_changes(&stream)?;
                context.tls.dial(&mut stream, &name).map(|()| stream)
            };
            match socket::connect(address).and_then(prepare) {
                Ok(stream) => {
                    return Progress::Waiting(Self {
                        stream,
                        name,
                        purpose,
                        untried,
                        doubt,
                        answer: None,
                        deadline_ms: context.now_ms + CONNECT_MS,
                    });
                }
                Err(error) => doubt = doubt.or(unless_refused(error)),
            }
        }
        Progress::Failed(doubt.map_or(Failure::Absent, Failure::Io))
    }

    pub fn poll(mut self, context: &Context) -> Progress {
        let is_late = self.deadline_ms <= context.now_ms;
        if !is_late && !context.poller.is_ready(&self.stream) {
            return Progress::Waiting(self);
        }
        let error = match self.advance(context) {
            Ok(Some(Answer::Welcome(version))) if context.identity.protocols.contains(&version) => {
                return Progress::Welcomed(self.stream);
            }
            Ok(Some(Answer::Welcome(version))) => {
                io::Error::other(format!("it chose version {version}, which was not offered"))
            }
            Ok(Some(Answer::Refused { reason, is_final })) => {
                let reason = reason.replace(char::is_control, " ");
                return Progress::Failed(Failure::Refused { reason, is_final });
            }
            Ok(None) if context.now_ms < self.deadline_ms => return Progress::Waiting(self),
            Ok(None) => io::Error::new(ErrorKind::TimedOut, "it does not answer"),
            Err(error) => error,
        };
        let doubt = self.doubt.or(unless_refused(error));
        Self::connect(self.name, self.untried, self.purpose, doubt, context)
    }

    fn advance(&mut self, context: &Context) -> io::Result<Option<Answer>> {
        if let Some(answer) = &mut self.answer {
            return socket::read_hello(&mut self.stream, answer, Answer::parse);
        }
        // A new socket's buffer takes a greeting whole, or is not connected yet.
        let mut greet = || {
            while !self.stream.handshake()? {}
            (self.stream).write_all(&context.identity.greet(self.purpose).encode())
        };
        match greet() {
            Ok(()) => {
                self.answer = Some(Vec::new());
                self.deadline_ms = context.now_ms + ANSWER_MS;
                Ok(None)
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
            Err(error) => Err(error),
        }
    }
}

fn unless_refused(error: io::Error) -> Option<io::Error> {
    Some(error).filter(|error| error.kind() != ErrorKind::ConnectionRefused)
}

impl Failure {
    pub fn report(&self, address: &str, context: &mut Context) {
        let text = match self {
            Self::Unresolved => return,
            Self::Absent => format!("cannot reach the peer at {address}: nothing listens there"),
            Self::Refused { reason, .. } => format!("the peer at {address} refused us: {reason}"),
            Self::Io(error) => format!("cannot reach the peer at {address}: {error}"),
        };
        context.complaints.warn(text, context.now_ms);
    }
}
