//! What is said on one connection, free of I/O.
//!
//! A session is handed the time and its replies, and queues bytes in an [`Outbox`].

mod consumer;
mod outbox;
mod pace;
mod produce_reply;
mod produce_request;
mod producer;
mod template;

use anyhow::Result;
use bytes::Bytes;

pub use consumer::{Consumer, Goal};
pub use outbox::Outbox;
pub use pace::Schedule;
pub use produce_request::{MAX_PRODUCE_VERSION, RequestTemplate};
pub use producer::Producer;
pub use template::BatchTemplate;

use crate::clock::Time;
use crate::ledger::Ledger;

pub trait Session {
    /// Queues every request that may be sent at `now`.
    fn advance(&mut self, now: Time, ledger: &mut Ledger, out: &mut Outbox) -> Result<()>;

    /// Takes the payload of the next reply. An error code is recorded in the ledger; an `Err`
    /// means that the connection cannot go on.
    fn handle_reply(&mut self, now: Time, payload: Bytes, ledger: &mut Ledger) -> Result<()>;

    /// When `advance` will have more to send, if that waits only for the clock.
    fn next_due(&self) -> Option<Time>;

    /// Since when the broker has owed progress and made none.
    fn waiting_since(&self) -> Option<Time>;

    /// Whether the run need not wait for this session any longer.
    fn is_finished(&self, ledger: &Ledger) -> bool;
}
