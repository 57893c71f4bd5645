//! One session, with its sockets.

use anyhow::{Context, Result};
use dhara_net::client::Connection;

use super::errands::Errands;
use super::link::{Fault, Link};
use super::poller::{Poller, Ready};
use crate::clock::{Clock, Time};
use crate::session::{Line, Lines, Peer, Session, Shared, entry};

pub struct Client {
    pub(super) session: Box<dyn Session>,
    /// The connections to leaders that the setup made, until the driver starts.
    pub(super) first: Vec<Connection>,
    lines: Lines,
    /// By slot. There is one for each line that is open.
    links: Vec<Option<Link>>,
}

impl Client {
    pub fn new(connections: Vec<Connection>, session: impl Session + 'static) -> Self {
        Self {
            session: Box::new(session),
            first: connections,
            lines: Lines::default(),
            links: Vec::new(),
        }
    }

    /// Takes a new connection. `index` is this client's place among all.
    pub(super) fn attach(
        &mut self,
        index: usize,
        peer: Peer,
        connection: Connection,
        poller: &Poller,
    ) -> Result<()> {
        let link = Link::new(connection)?;
        poller.add(link.stream.tcp(), index, peer.slot())?;
        *entry(&mut self.links, peer.slot()) = Some(link);
        self.lines.open(peer);
        Ok(())
    }

    /// Closes the line to `peer`, and tells the session why.
    pub(super) fn detach(&mut self, now: Time, peer: Peer, cause: String) {
        *entry(&mut self.links, peer.slot()) = None;
        self.lines.close(peer);
        self.session.handle_broken(now, peer, cause);
    }

    /// Hands the session every reply that has arrived on one socket.
    pub(super) fn receive(
        &mut self,
        ready: &Ready,
        clock: &Clock,
        shared: &mut Shared,
    ) -> Result<()> {
        let peer = Peer::at(ready.slot);
        // The socket may have been closed since the wait that reported it.
        let Some(link) = &mut self.links[ready.slot] else {
            return Ok(());
        };
        link.writable |= ready.writable;
        if !ready.readable && !ready.hung_up {
            return Ok(());
        }
        let deliver = |now, payload| self.session.handle_reply(now, peer, payload, shared);
        match link.receive(ready.hung_up, clock, deliver) {
            Ok(()) => Ok(()),
            Err(fault) => self.handle_fault(clock.now(), peer, fault, shared),
        }
    }

    /// Lets the session fill its free slots, and carries out what it then wants of each line.
    pub(super) fn send(
        &mut self,
        index: usize,
        now: Time,
        shared: &mut Shared,
        errands: &mut Errands,
    ) -> Result<()> {
        self.session.advance(now, shared, &mut self.lines)?;
        for peer in self.lines.peers() {
            match (self.lines.line(peer), entry(&mut self.links, peer.slot())) {
                (Line::Open(outbox), Some(link)) if link.has_sent(outbox) => {}
                (Line::Open(outbox), Some(link)) => match link.send(outbox) {
                    Ok(()) if link.has_sent(outbox) => self.session.handle_sent(now, peer, shared),
                    Ok(()) => {}
                    Err(fault) => self.handle_fault(now, peer, fault, shared)?,
                },
                (line @ Line::Wanted, link) => {
                    *link = None;
                    *line = Line::Dialing;
                    errands.dial((index, peer), self.lines.broker(peer), &shared.routes)?;
                }
                (_, link) => *link = None,
            }
        }
        Ok(())
    }

    fn handle_fault(
        &mut self,
        now: Time,
        peer: Peer,
        fault: Fault,
        shared: &mut Shared,
    ) -> Result<()> {
        let address = shared.routes.address(self.lines.broker(peer));
        let cause = fault.cause(address).with_context(|| address.to_owned())?;
        shared.ledger.record_broken_connection();
        shared.routes.doubt();
        self.detach(now, peer, cause);
        Ok(())
    }
}
