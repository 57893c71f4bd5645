//! The way to a group's or a transactional id's coordinator, with one request in flight.
//!
//! It finds the coordinator, and finds it again when it moves, breaks or falls silent. A request
//! that meets such trouble gets no answer: the caller, whose state has not changed, asks it again.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use dhara_net::client::{Error, error_name, host_and_port};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::FindCoordinatorRequest;

use super::{BACKOFF, Lines, Peer, Shared, is_retriable};
use crate::clock::Time;
use crate::exchange::{Answer, Ask, Awaited, Versions};
use crate::routes::Broker;

/// The last transaction's markers are being written, which takes about this long.
const MARKERS_PAUSE: Duration = Duration::from_millis(1);

#[derive(Clone, Copy)]
pub enum Role {
    Group = 0,
    Transactions = 1,
}

pub struct Coordinator {
    search: Ask,
    versions: Arc<Versions>,
    /// The coordinator, or else whom to ask for it.
    broker: Broker,
    is_found: bool,
    /// With when it was sent.
    awaited: Option<(Awaited, Time)>,
    correlation_id: i32,
    resting_until: Option<Time>,
    /// What has gone wrong since the last answer.
    trouble: Option<String>,
}

impl Coordinator {
    pub fn new(role: Role, key: &str, versions: Arc<Versions>) -> Self {
        let search = FindCoordinatorRequest::default()
            .with_key_type(role as i8)
            .with_key(key.to_owned().into());
        Self {
            search: Ask::FindCoordinator(search),
            versions,
            broker: 0,
            is_found: false,
            awaited: None,
            correlation_id: 0,
            resting_until: None,
            trouble: None,
        }
    }

    /// Whether [`ask`](Self::ask) may be called. If not, it works towards that.
    pub fn prepare(&mut self, now: Time, shared: &Shared, lines: &mut Lines) -> Result<bool> {
        if let Some((_, sent_at)) = self.awaited {
            if now.since(sent_at) > shared.timeout / 2 {
                let address = shared.routes.address(self.broker);
                self.handle_broken(now, format!("{address} made no progress"));
                lines.close(Peer::Coordinator);
            }
            return Ok(false);
        }
        self.resting_until.take_if(|until| now >= *until);
        self.broker %= shared.routes.broker_count();
        lines.aim_coordinator(self.broker);
        if self.resting_until.is_some() || lines.outbox(Peer::Coordinator).is_none() {
            return Ok(false);
        }
        if !self.is_found {
            self.ask(&self.search.clone(), now, lines)?;
        }
        Ok(self.is_found)
    }

    pub fn ask(&mut self, ask: &Ask, now: Time, lines: &mut Lines) -> Result<()> {
        let out = lines.outbox(Peer::Coordinator).expect("it was prepared");
        self.correlation_id = self.correlation_id.wrapping_add(1);
        let awaited = ask.encode(&self.versions, self.correlation_id, out.buffer())?;
        self.awaited = Some((awaited, now));
        Ok(())
    }

    /// The answer to the caller's request, unless that must be asked again.
    pub fn handle_reply(
        &mut self,
        now: Time,
        payload: Bytes,
        shared: &mut Shared,
    ) -> Result<Option<Answer>> {
        let (awaited, _) = self
            .awaited
            .take()
            .context("a reply came with no request")?;
        let answer = awaited.decode(payload)?;
        let code = answer.error_code();
        if is_retriable(code) {
            self.rest(now, code, shared);
            return Ok(None);
        }
        let Answer::FindCoordinator(found) = answer else {
            self.trouble = None;
            return Ok(Some(answer));
        };
        let action = || "find a coordinator".to_owned();
        Error::check(code, found.error_message.as_ref(), action)?;
        let broker = (shared.routes).broker_at(&host_and_port(&found.host, found.port));
        self.broker = broker.context("the cluster has too many brokers")?;
        self.is_found = true;
        Ok(None)
    }

    fn rest(&mut self, now: Time, code: i16, shared: &mut Shared) {
        use ResponseError::{ConcurrentTransactions, CoordinatorNotAvailable, NotCoordinator};

        let address = shared.routes.address(self.broker);
        self.trouble = Some(format!("{address} answered {}", error_name(code)));
        if code == ConcurrentTransactions.code() {
            self.resting_until = Some(now + MARKERS_PAUSE);
            return;
        }
        self.resting_until = Some(now + BACKOFF);
        self.is_found &= code != NotCoordinator.code() && code != CoordinatorNotAvailable.code();
        // Before the start, a fresh cluster is only making its internal topic.
        if now >= shared.ledger.start {
            shared.ledger.record_retriable(code);
        }
    }

    pub fn handle_broken(&mut self, now: Time, cause: String) {
        self.awaited = None;
        self.is_found = false;
        self.broker += 1;
        self.resting_until = Some(now + BACKOFF);
        self.trouble = Some(cause);
    }

    pub fn resting_until(&self) -> Option<Time> {
        self.resting_until
    }

    pub fn trouble(&self) -> &str {
        (self.trouble.as_deref()).unwrap_or("the coordinator made no progress")
    }
}
