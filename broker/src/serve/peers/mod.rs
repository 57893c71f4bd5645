//! The sockets between nodes, as the consensus shard drives them. Nothing here blocks.
//!
//! A node sends the controller's messages on connections that it dials, and receives them on
//! connections that it accepts. Replication sockets are dialled, accepted and greeted here too, and
//! then belong to shards. Whatever goes wrong on a connection closes that connection only.

mod complaints;
mod dial;
mod inbound;
mod links;
mod names;
mod outbound;
mod socket;
#[cfg(test)]
mod tests;
mod tls;

use std::io;
use std::net::TcpListener;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use dhara_net::stream::Stream;
use dhara_replication::hello::{Identity, Purpose};
use dhara_replication::link::Route;

use self::complaints::Complaints;
pub use self::inbound::ConnectionId;
use self::inbound::Inbound;
use self::links::Links;
use self::names::Names;
use self::outbound::Outbound;
use self::socket::Poller;
pub use self::tls::PeerTls;
use crate::shard::calls::Responder;

/// For control messages that are partly received, and as much again for those not yet sent.
pub const QUEUE_BYTES: usize = 4 << 20;

pub enum Event {
    /// One message for the controller.
    Message(ConnectionId, Vec<u8>),
    /// No process listens at this address.
    Absent(Arc<str>),
    /// The node at this address refused us for good, with this reason.
    Rejected(Arc<str>, String),
    /// A leader's socket for one of our shards, with nothing taken beyond the greeting.
    Link {
        stream: Stream,
        from_node: i32,
        route: Route,
    },
    /// The same for a node that has questions.
    Inspector(Stream),
    /// The end of a [`Peers::dial`].
    Dialled(Responder<Option<Stream>>, Option<Stream>),
}

/// What the three kinds of connection share.
struct Context {
    identity: Identity,
    tls: PeerTls,
    poller: Poller,
    names: Names,
    complaints: Complaints,
    events: Vec<Event>,
    now_ms: u64,
}

pub struct Peers {
    context: Context,
    inbound: Inbound,
    outbound: Outbound,
    links: Links,
}

impl Peers {
    /// Keeps at most `sockets` open: a quarter each for strangers, for control in either direction
    /// and for replication sockets that are being dialled.
    pub fn new(
        listener: TcpListener,
        identity: Identity,
        tls: PeerTls,
        sockets: usize,
    ) -> io::Result<Self> {
        let poller = Poller::new()?;
        Ok(Self {
            inbound: Inbound::new(listener, &poller, sockets / 4)?,
            outbound: Outbound::new(sockets / 4),
            links: Links::new(sockets / 4),
            context: Context {
                identity,
                tls,
                poller,
                names: Names::new(),
                complaints: Complaints::default(),
                events: Vec::new(),
                now_ms: 0,
            },
        })
    }

    /// What later greetings and answers say.
    pub fn identity(&mut self) -> &mut Identity {
        &mut self.context.identity
    }

    /// Sends a control message, or drops it if its queue is full or the peer cannot be reached.
    pub fn send(&mut self, to: Arc<str>, message: Vec<u8>, now_ms: u64) {
        self.context.now_ms = now_ms;
        self.outbound.send(to, message, &mut self.context);
    }

    /// Asks for a socket for a shard. An [`Event::Dialled`] follows within two seconds.
    pub fn dial(
        &mut self,
        address: String,
        purpose: Purpose,
        responder: Responder<Option<Stream>>,
        now_ms: u64,
    ) {
        self.links.add(address.into(), purpose, responder, now_ms);
    }

    /// Closes a connection whose message the controller could not read.
    pub fn expel(&mut self, id: ConnectionId, reason: impl std::fmt::Display) {
        self.inbound.expel(id, reason, &mut self.context);
    }

    /// Does what the sockets allow. Messages come first, so that a dead peer's last words never
    /// follow the news of its death.
    pub fn poll(&mut self, now_ms: u64) -> Vec<Event> {
        let context = &mut self.context;
        context.now_ms = now_ms;
        context.poller.collect();
        self.inbound.poll(context);
        self.outbound.poll(context);
        self.links.poll(context);
        std::mem::take(&mut context.events)
    }

    /// Poll again by then, or when [`Peers::readiness`] is readable.
    pub fn next_deadline_ms(&self) -> u64 {
        if !self.context.events.is_empty() {
            return 0;
        }
        let deadlines = (self.inbound.deadlines_ms())
            .chain(self.outbound.deadlines_ms())
            .chain(self.links.deadlines_ms());
        deadlines.min().unwrap_or(u64::MAX)
    }

    pub fn readiness(&self) -> BorrowedFd<'_> {
        self.context.poller.as_fd()
    }
}
