//! One session, with its sockets.

use anyhow::{Context, Result};
use dhara_net::client::Connection;

use super::errands::Errands;
use super::link::{Fault, Link};
use super::poller::{Poller, Ready};
use crate::clock::{Clock, Time};
use crate::routes::Broker;
use crate::session::{Line, Lines, Session, Shared, entry};

pub struct Client {
    pub(super) session: Box<dyn Session>,
    /// The connection that the setup made, until the driver starts.
    pub(super) first: Option<Connection>,
    lines: Lines,
    /// By broker. There is one for each line that is open.
    links: Vec<Option<Link>>,
}

impl Client {
    pub fn new(connection: Connection, session: impl Session + 'static) -> Self {
        Self {
            session: Box::new(session),
            first: Some(connection),
            lines: Lines::default(),
            links: Vec::new(),
        }
    }

    /// Takes a new connection. `index` is this client's place among all.
    pub(super) fn attach(
        &mut self,
        index: usize,
        broker: Broker,
        connection: Connection,
        poller: &Poller,
    ) -> Result<()> {
        let link = Link::new(connection)?;
        poller.add(&link.stream, index, broker)?;
        *entry(&mut self.links, broker) = Some(link);
        self.lines.open(broker);
        Ok(())
    }

    /// Closes the line to `broker`, and tells the session why.
    pub(super) fn detach(&mut self, now: Time, broker: Broker, cause: String) {
        *entry(&mut self.links, broker) = None;
        self.lines.close(broker);
        self.session.handle_broken(now, broker, cause);
    }

    /// Hands the session every reply that has arrived on one socket.
    pub(super) fn receive(
        &mut self,
        ready: &Ready,
        clock: &Clock,
        shared: &mut Shared,
    ) -> Result<()> {
        let broker = ready.broker;
        // The socket may have been closed since the wait that reported it.
        let Some(link) = &mut self.links[broker] else {
            return Ok(());
        };
        link.writable |= ready.writable;
        if !ready.readable && !ready.hung_up {
            return Ok(());
        }
        let deliver = |now, payload| self.session.handle_reply(now, broker, payload, shared);
        match link.receive(ready.hung_up, clock, deliver) {
            Ok(()) => Ok(()),
            Err(fault) => self.handle_fault(clock.now(), broker, fault, shared),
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
        let mut faults = Vec::new();
        for (broker, line) in self.lines.iter_mut() {
            match (&mut *line, entry(&mut self.links, broker)) {
                (Line::Open(outbox), Some(link)) => {
                    faults.extend(link.send(outbox).err().map(|fault| (broker, fault)));
                }
                (Line::Wanted, link) => {
                    *link = None;
                    *line = Line::Dialing;
                    errands.dial(index, broker, &shared.routes)?;
                }
                (_, link) => *link = None,
            }
        }
        (faults.into_iter())
            .try_for_each(|(broker, fault)| self.handle_fault(now, broker, fault, shared))
    }

    fn handle_fault(
        &mut self,
        now: Time,
        broker: Broker,
        fault: Fault,
        shared: &mut Shared,
    ) -> Result<()> {
        let address = shared.routes.address(broker);
        let cause = match fault {
            Fault::Closed => format!("{address} closed the connection"),
            Fault::Io(error) => format!("lost the connection to {address}: {error}"),
            Fault::Protocol(error) => return Err(error).context(address.to_owned()),
        };
        shared.ledger.tally.retries.broken_connections += 1;
        shared.routes.doubt();
        self.detach(now, broker, cause);
        Ok(())
    }
}
