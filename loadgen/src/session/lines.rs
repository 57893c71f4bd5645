//! A session's connections, as both it and the driver see them: one for the records of each broker
//! at most, and one to its coordinator, where no fetch can hold up a heartbeat.

use super::{Outbox, entry};
use crate::routes::Broker;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Peer {
    Leader(Broker),
    Coordinator,
}

impl Peer {
    /// Its place in a list of lines.
    pub fn slot(self) -> usize {
        match self {
            Self::Coordinator => 0,
            Self::Leader(broker) => broker + 1,
        }
    }

    pub fn at(slot: usize) -> Self {
        slot.checked_sub(1).map_or(Self::Coordinator, Self::Leader)
    }
}

#[derive(Default)]
pub struct Lines {
    slots: Vec<Line>,
    coordinator: Broker,
}

#[derive(Default)]
pub enum Line {
    #[default]
    Closed,
    /// The driver has yet to dial.
    Wanted,
    Dialing,
    Open(Outbox),
}

impl Lines {
    /// Where to queue bytes for `peer`. If there is no connection, one is asked for.
    pub fn outbox(&mut self, peer: Peer) -> Option<&mut Outbox> {
        match self.line(peer) {
            Line::Open(outbox) => Some(outbox),
            line @ Line::Closed => {
                *line = Line::Wanted;
                None
            }
            Line::Wanted | Line::Dialing => None,
        }
    }

    pub fn open(&mut self, peer: Peer) {
        *self.line(peer) = Line::Open(Outbox::default());
    }

    /// Drops what is queued. No further reply comes from that connection.
    pub fn close(&mut self, peer: Peer) {
        *self.line(peer) = Line::Closed;
    }

    /// Has the coordinator's line go to `broker`. It must not be dialing another.
    pub fn aim_coordinator(&mut self, broker: Broker) {
        if self.coordinator != broker {
            self.coordinator = broker;
            self.close(Peer::Coordinator);
        }
    }

    pub fn broker(&self, peer: Peer) -> Broker {
        match peer {
            Peer::Leader(broker) => broker,
            Peer::Coordinator => self.coordinator,
        }
    }

    pub fn line(&mut self, peer: Peer) -> &mut Line {
        entry(&mut self.slots, peer.slot())
    }

    pub fn peers(&self) -> impl Iterator<Item = Peer> + use<> {
        (0..self.slots.len()).map(Peer::at)
    }

    /// Sends everything to leaders of the test's making, and connects every line that is wanted.
    #[cfg(test)]
    pub fn take_requests<R>(&mut self, version: i16) -> Vec<(Broker, i32, R)>
    where
        R: kafka_protocol::protocol::Request,
    {
        let mut requests = Vec::new();
        for peer in self.peers() {
            match (peer, self.line(peer)) {
                (Peer::Leader(broker), Line::Open(outbox)) => {
                    let sent = outbox.take_requests(version).into_iter();
                    requests.extend(sent.map(|(id, request)| (broker, id, request)));
                }
                (_, Line::Wanted) => self.open(peer),
                _ => {}
            }
        }
        requests
    }
}
