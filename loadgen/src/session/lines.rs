//! A session's connections, one for each broker at most, as both it and the driver see them.

use super::{Outbox, entry};
use crate::routes::Broker;

#[derive(Default)]
pub struct Lines(Vec<Line>);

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
    /// Where to queue bytes for `broker`. If there is no connection, one is asked for.
    pub fn outbox(&mut self, broker: Broker) -> Option<&mut Outbox> {
        match entry(&mut self.0, broker) {
            Line::Open(outbox) => Some(outbox),
            line @ Line::Closed => {
                *line = Line::Wanted;
                None
            }
            Line::Wanted | Line::Dialing => None,
        }
    }

    pub fn open(&mut self, broker: Broker) {
        *entry(&mut self.0, broker) = Line::Open(Outbox::default());
    }

    /// Drops what is queued. No further reply comes from that connection.
    pub fn close(&mut self, broker: Broker) {
        *entry(&mut self.0, broker) = Line::Closed;
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (Broker, &mut Line)> {
        self.0.iter_mut().enumerate()
    }

    /// Sends everything to brokers of the test's making, and connects every line that is wanted.
    #[cfg(test)]
    pub fn take_requests<R>(&mut self, version: i16) -> Vec<(Broker, i32, R)>
    where
        R: kafka_protocol::protocol::Request,
    {
        let mut requests = Vec::new();
        for (broker, line) in self.iter_mut() {
            match line {
                Line::Open(outbox) => {
                    let sent = outbox.take_requests(version).into_iter();
                    requests.extend(sent.map(|(id, request)| (broker, id, request)));
                }
                Line::Wanted => *line = Line::Open(Outbox::default()),
                Line::Closed | Line::Dialing => {}
            }
        }
        requests
    }
}
