//! What one producer or consumer says to the cluster, free of I/O.
//!
//! A session keeps the same partitions for a whole run. They start on one broker, so it starts
//! with one connection, and it asks for further [`Lines`] when their leaders move.

mod consumer;
mod lines;
mod outbox;
mod pace;
mod produce_reply;
mod produce_request;
mod producer;
mod template;
mod window;

use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use kafka_protocol::ResponseError;

pub use consumer::{Consumer, Goal};
pub use lines::{Line, Lines};
pub use outbox::Outbox;
pub use pace::Schedule;
pub use produce_request::{MAX_PRODUCE_VERSION, RequestTemplate};
pub use producer::Producer;
pub use template::BatchTemplate;

use crate::clock::Time;
use crate::ledger::Ledger;
use crate::routes::{Broker, Routes};

/// How long a broker is left alone after an error or a broken connection.
pub const BACKOFF: Duration = Duration::from_millis(20);

/// How long a broker may owe a reply before others are asked whether it still leads. A frozen
/// leader gives no other sign.
const SILENCE: Duration = Duration::from_millis(250);

/// What the sessions of a run have in common.
pub struct Shared {
    pub routes: Routes,
    pub ledger: Ledger,
    /// How long a write or a fetch may go on being retried. A connection that is silent for half
    /// of that is replaced.
    pub timeout: Duration,
}

pub trait Session {
    /// Queues every request that may be sent at `now`. It must be called after the routes have
    /// changed and before the next reply. An `Err` ends the run.
    fn advance(&mut self, now: Time, shared: &mut Shared, lines: &mut Lines) -> Result<()>;

    /// Takes the payload of `broker`'s next reply. An error code is retried or recorded in the
    /// ledger; an `Err` means that the broker has broken the protocol.
    fn handle_reply(
        &mut self,
        now: Time,
        broker: Broker,
        payload: Bytes,
        shared: &mut Shared,
    ) -> Result<()>;

    /// The connection to `broker` broke, or could not be made.
    fn handle_broken(&mut self, now: Time, broker: Broker, cause: String);

    /// When `advance` will have a new request to send, if that waits only for the clock.
    fn next_due(&self) -> Option<Time>;

    /// Whether the run need not wait for this session any longer.
    fn is_finished(&self, ledger: &Ledger) -> bool;
}

fn is_retriable(code: i16) -> bool {
    ResponseError::try_from_code(code).is_some_and(|error| error.is_retriable())
}

/// `broker`'s entry in a list that grows as brokers are met.
pub fn entry<T: Default>(list: &mut Vec<T>, broker: Broker) -> &mut T {
    if list.len() <= broker {
        list.resize_with(broker + 1, T::default);
    }
    &mut list[broker]
}
