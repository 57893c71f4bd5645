//! The peer port: accepts connections, answers their greetings, and reads control messages.
//!
//! When there are too many of a kind, the one that has been silent longest is closed and the
//! newcomer is let in. A real peer greets at once, so idle strangers cannot lock it out.

use std::collections::VecDeque;
use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::net::{IpAddr, TcpListener};

use dhara_net::stream::Stream;
use dhara_replication::controller::MAX_MESSAGE_BYTES;
use dhara_replication::hello::{Answer, Greeting, Purpose};

use super::socket::{self, Poller};
use super::{Context, Event, QUEUE_BYTES};

const GREETING_MS: u64 = 3_000;
/// After a failed accept, which a lack of descriptors would repeat at once.
const ACCEPT_PAUSE_MS: u64 = 100;
/// What one connection may deliver before the others have their turn.
const TURN_MESSAGES: usize = 64;
/// What all may deliver before the controller takes it, give or take one message.
const TURN_BYTES: usize = 256 << 10;
/// Steps of TLS handshakes in a turn. One can take a millisecond, and heartbeats must leave.
const TURN_HANDSHAKE_STEPS: usize = 8;
const LENGTH_BYTES: usize = 4;
const _: () = assert!(2 * MAX_MESSAGE_BYTES < QUEUE_BYTES);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConnectionId(u64);

struct Connection {
    id: ConnectionId,
    stream: Stream,
    /// Whether its first byte has come, which tells whether it has TLS.
    has_spoken: bool,
    from: IpAddr,
    /// What has come of a greeting, a length or a message.
    bytes: Vec<u8>,
    /// The length of the message that is coming.
    length: Option<usize>,
    /// When it was accepted, or last delivered a message.
    heard_ms: u64,
}

pub struct Inbound {
    listener: TcpListener,
    paused_until_ms: Option<u64>,
    /// Those that have not greeted, oldest first.
    strangers: VecDeque<Connection>,
    controls: VecDeque<Connection>,
    most_of_each: usize,
    accepted: u64,
    handshake_steps_left: usize,
}

impl Inbound {
    pub fn new(listener: TcpListener, poller: &Poller, most_of_each: usize) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        poller.watch_input(&listener)?;
        Ok(Self {
            listener,
            paused_until_ms: None,
            strangers: VecDeque::new(),
            controls: VecDeque::new(),
            most_of_each,
            accepted: 0,
            handshake_steps_left: 0,
        })
    }

    pub fn poll(&mut self, context: &mut Context) {
        self.receive(context);
        self.handshake_steps_left = TURN_HANDSHAKE_STEPS;
        for stranger in std::mem::take(&mut self.strangers) {
            match stranger.is_late(context) || context.poller.is_ready(&stranger.stream) {
                true => self.greet(stranger, context),
                false => self.strangers.push_back(stranger),
            }
        }
        match self.paused_until_ms {
            Some(until_ms) if until_ms <= context.now_ms => {
                let watched = context.poller.watch_input(&self.listener);
                self.paused_until_ms = watched.err().map(|_| context.now_ms + ACCEPT_PAUSE_MS);
            }
            None if context.poller.is_ready(&self.listener) => self.accept(context),
            _ => {}
        }
    }

    pub fn deadlines_ms(&self) -> impl Iterator<Item = u64> {
        let oldest = self.strangers.front();
        (oldest
            .map(|oldest| oldest.heard_ms + GREETING_MS)
            .into_iter())
        .chain(self.paused_until_ms)
        .chain(
            self.controls
                .iter()
                .any(|it| it.stream.has_input())
                .then_some(0),
        )
    }

    pub fn expel(&mut self, id: ConnectionId, reason: impl Display, context: &mut Context) {
        if let Some(place) = self.controls.iter().position(|control| control.id == id) {
            let control = self.controls.remove(place).expect("just found");
            control.close(reason, context);
        }
    }

    /// Takes so few in a turn that each is heard again before it can be pushed out.
    fn accept(&mut self, context: &mut Context) {
        for _ in 0..self.most_of_each / 2 {
            let (stream, from) = match self.listener.accept() {
                Ok(accepted) => accepted,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(error) => {
                    let text = format!("cannot accept a peer's connection: {error}");
                    context.complaints.warn(text, context.now_ms);
                    context.poller.forget(&self.listener);
                    return self.paused_until_ms = Some(context.now_ms + ACCEPT_PAUSE_MS);
                }
            };
            let watched = socket::tune(&stream).and_then(|()| context.poller.watch_input(&stream));
            self.accepted += 1;
            let stranger = Connection {
                id: ConnectionId(self.accepted),
                stream: stream.into(),
                has_spoken: false,
                from: from.ip(),
                bytes: Vec::new(),
                length: None,
                heard_ms: context.now_ms,
            };
            match watched {
                Ok(()) => self.greet(stranger, context),
                Err(error) => stranger.close(error, context),
            }
            if self.strangers.len() > self.most_of_each {
                let oldest = self.strangers.pop_front().expect("there are some");
                oldest.close("too many connections have not greeted", context);
            }
        }
    }

    /// A socket that is passed over stays ready for the next turn.
    fn hear(
        &mut self,
        stranger: &mut Connection,
        context: &Context,
    ) -> io::Result<Option<Greeting>> {
        if !stranger.has_spoken {
            context.tls.accept(&mut stranger.stream)?;
            stranger.has_spoken = true;
        }
        if stranger.stream.is_handshaking() {
            let Some(left) = self.handshake_steps_left.checked_sub(1) else {
                return Ok(None);
            };
            self.handshake_steps_left = left;
            if !stranger.stream.handshake()? {
                return Ok(None);
            }
        }
        socket::read_hello(&mut stranger.stream, &mut stranger.bytes, Greeting::parse)
    }

    fn greet(&mut self, mut stranger: Connection, context: &mut Context) {
        let greeting = match socket::unless_blocked(self.hear(&mut stranger, context)) {
            Ok(Some(greeting)) => greeting,
            Ok(None) if stranger.is_late(context) => {
                return stranger.close("it sent no greeting", context);
            }
            Ok(None) => return self.strangers.push_back(stranger),
            Err(error) => return stranger.handle_error(error, context),
        };
        let answer = context.identity.answer(&greeting);
        // A new socket's buffer takes an answer whole.
        let sent = (stranger.stream).write_all(&answer.encode(&context.identity.protocols));
        match (answer, greeting.purpose) {
            (Answer::Refused { reason, is_final }, _) if is_final => {
                stranger.close(reason, context)
            }
            (Answer::Refused { reason, .. }, _) => tracing::debug!("{reason}"),
            _ if sent.is_err() => {}
            (Answer::Welcome(_), Purpose::Control) => {
                if self.controls.len() >= self.most_of_each {
                    let reason = "there are too many peers. Raise `ulimit -n` for more";
                    self.close_quietest(|_| true, reason, context);
                }
                stranger.bytes = Vec::new();
                self.controls.push_back(stranger);
            }
            (Answer::Welcome(_), Purpose::Inspection(_)) => {
                context.poller.forget(&stranger.stream);
                context.events.push(Event::Inspector(stranger.stream));
            }
            (Answer::Welcome(_), Purpose::Replication(route)) => {
                context.poller.forget(&stranger.stream);
                context.events.push(Event::Link {
                    stream: stranger.stream,
                    from_node: greeting.node,
                    route,
                });
            }
        }
    }

    /// Those that the turn does not reach are first in the next.
    fn receive(&mut self, context: &mut Context) {
        let mut left_bytes = TURN_BYTES;
        for _ in 0..self.controls.len() {
            let Some(mut control) = self.controls.pop_front_if(|_| left_bytes > 0) else {
                break;
            };
            if !context.poller.is_ready(&control.stream) && !control.stream.has_input() {
                self.controls.push_back(control);
                continue;
            }
            match control.receive(&mut left_bytes, context) {
                Ok(()) => self.controls.push_back(control),
                Err(error) => control.handle_error(error, context),
            }
            while self.controls.iter().filter_map(|c| c.length).sum::<usize>() > QUEUE_BYTES {
                let reason = "too many messages are unfinished";
                self.close_quietest(|control| control.length.is_some(), reason, context);
            }
        }
    }

    fn close_quietest(
        &mut self,
        among: fn(&Connection) -> bool,
        reason: &str,
        context: &mut Context,
    ) {
        let candidates = self.controls.iter().filter(|control| among(control));
        let quietest = candidates.min_by_key(|control| control.heard_ms);
        self.expel(quietest.expect("there are some").id, reason, context);
    }
}

impl Connection {
    fn is_late(&self, context: &Context) -> bool {
        self.heard_ms + GREETING_MS <= context.now_ms
    }

    fn receive(&mut self, left_bytes: &mut usize, context: &mut Context) -> io::Result<()> {
        let mut messages = 0;
        while messages < TURN_MESSAGES && *left_bytes > 0 {
            let wanted = self.length.unwrap_or(LENGTH_BYTES);
            if !socket::fill(&mut self.stream, &mut self.bytes, wanted)? {
                break;
            }
            let bytes = std::mem::take(&mut self.bytes);
            if self.length.take().is_some() {
                (messages, *left_bytes) = (messages + 1, left_bytes.saturating_sub(wanted));
                self.heard_ms = context.now_ms;
                context.events.push(Event::Message(self.id, bytes));
                continue;
            }
            let length = u32::from_le_bytes(bytes.try_into().expect("filled")) as usize;
            if length > MAX_MESSAGE_BYTES {
                let text = format!("a message claims more than {MAX_MESSAGE_BYTES} bytes");
                return Err(io::Error::new(ErrorKind::InvalidData, text));
            }
            (self.length, self.bytes) = (Some(length), Vec::with_capacity(length));
        }
        Ok(())
    }

    /// A connection that merely ends is no news: the peer restarted, or it was a health check.
    fn handle_error(self, error: io::Error, context: &mut Context) {
        if error.kind() == ErrorKind::InvalidData {
            self.close(error, context);
        }
    }

    fn close(self, reason: impl Display, context: &mut Context) {
        let from = self.from;
        let text = format!("closed a connection from {from} to the peer port: {reason}");
        context.complaints.warn(text, context.now_ms);
    }
}
