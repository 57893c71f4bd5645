//! What one producer or consumer says to the cluster, free of I/O.
//!
//! A session starts with a connection to each leader of its partitions, and asks for further
//! [`Lines`] when those move.

mod consumer;
mod coordinator;
mod lines;
mod outbox;
mod pace;
pub mod produce_reply;
mod produce_request;
mod producer;
mod template;
mod window;

use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use kafka_protocol::ResponseError;

pub use consumer::{Consumer, Goal, Membership, Readership};
pub use coordinator::{Coordinator, Role};
pub use lines::{Line, Lines, Peer};
pub use outbox::Outbox;
pub use pace::Schedule;
pub use produce_request::{MAX_PRODUCE_VERSION, RequestTemplate};
pub use producer::{ANONYMOUS, Producer, Source, Transactor};
pub use template::BatchTemplate;

use crate::clock::Time;
use crate::ledger::Ledger;
use crate::routes::Routes;

/// How long a broker is left alone after an error or a broken connection.
pub const BACKOFF: Duration = Duration::from_millis(20);

/// How long a broker may owe a reply before others are asked whether it still leads. A frozen
/// leader gives no other sign.
const SILENCE: Duration = Duration::from_millis(250);

/// Of a fetched batch.
pub const MAX_INFLATED_BYTES: usize = 128 << 20;

/// What the sessions of a thread have in common.
pub struct Shared {
    pub routes: Routes,
    pub ledger: Ledger,
    /// How long a write or a fetch may go on being retried. A connection that is silent for half
    /// of that is replaced.
    pub timeout: Duration,
}

pub trait Session: Send {
    /// Queues every request that may be sent at `now`. It must be called after the routes have
    /// changed and before the next reply. An `Err` ends the run.
    fn advance(&mut self, now: Time, shared: &mut Shared, lines: &mut Lines) -> Result<()>;

    /// Takes the payload of `peer`'s next reply. An error code is retried or recorded in the
    /// ledger; an `Err` means that the broker has broken the protocol.
    fn handle_reply(
        &mut self,
        now: Time,
        peer: Peer,
        payload: Bytes,
        shared: &mut Shared,
    ) -> Result<()>;

    /// The socket has taken all that was queued for `peer`.
    fn handle_sent(&mut self, _now: Time, _peer: Peer, _shared: &mut Shared) {}

    /// The connection to `peer` broke, or could not be made.
    fn handle_broken(&mut self, now: Time, peer: Peer, cause: String);

    /// When `advance` will have a new request to send, if that waits only for the clock.
    fn next_due(&self, ledger: &Ledger) -> Option<Time>;

    /// Whether the run need not wait for this session any longer.
    fn is_finished(&self) -> bool;
}

fn is_retriable(code: i16) -> bool {
    ResponseError::try_from_code(code)
        .is_some_and(|error| error.is_retriable() || error == ResponseError::ConcurrentTransactions)
}

/// An entry in a list that grows as brokers are met.
pub fn entry<T: Default>(list: &mut Vec<T>, place: usize) -> &mut T {
    if list.len() <= place {
        list.resize_with(place + 1, T::default);
    }
    &mut list[place]
}
