//! One producer.
//!
//! A batch is sent again, unchanged, until it is acknowledged, refused for good or too old.
//!
//! Three rules keep each partition's batches in order:
//!
//! - Waiting batches leave oldest first.
//! - After an error, a broker is sent nothing until it has answered all that it has.
//! - When a leader moves, the connection that carries its batches is given up before any goes to
//!   the new one.

mod lane;
mod source;
#[cfg(test)]
pub mod tests;
mod transactor;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use dhara_net::client::error_name;
use kafka_protocol::ResponseError;

use lane::{Lane, Request};
pub use source::{ANONYMOUS, Source};
pub use transactor::Transactor;

use super::window::{Batch, State, Window};
use super::{
    BACKOFF, Lines, Peer, RequestTemplate, SILENCE, Schedule, Session, Shared, entry, is_retriable,
    produce_reply,
};
use crate::clock::Time;
use crate::ledger::Ledger;
use crate::routes::{Broker, Routes};
use crate::workload::Acks;

pub struct Producer {
    template: RequestTemplate,
    source: Source,
    /// `None` is flat out: a write is due as soon as there is room for it.
    schedule: Option<Schedule>,
    transactor: Option<Transactor>,
    window: Window,
    /// By broker.
    lanes: Vec<Lane>,
    next_correlation_id: i32,
    routes_version: u64,
    /// What last went wrong, and when, to explain a write that grows too old.
    trouble: Option<(Time, String)>,
    /// Once it begins no more writes, how many that were due it leaves unsent.
    unsent_writes: Option<u64>,
    finished: bool,
}

impl Producer {
    pub fn new(
        template: RequestTemplate,
        source: Source,
        schedule: Option<Schedule>,
        transactor: Option<Transactor>,
    ) -> Self {
        Self {
            template,
            source,
            schedule,
            transactor,
            window: Window::default(),
            lanes: Vec::new(),
            next_correlation_id: 0,
            routes_version: 0,
            trouble: None,
            unsent_writes: None,
            finished: false,
        }
    }

    /// Gives up each connection that carries a batch whose leader has moved.
    fn follow_leaders(&mut self, routes: &Routes, lines: &mut Lines) {
        self.routes_version = routes.version();
        for (broker, lane) in self.lanes.iter_mut().enumerate() {
            let is_misdirected = lane.in_flight.iter().any(|request| {
                (self.window.write(request.write))
                    .sent_in(request.correlation_id)
                    .any(|batch| routes.route(batch.partition).leader != Some(broker))
            });
            if is_misdirected {
                lane.take_back_all(&mut self.window);
                lines.close(Peer::Leader(broker));
            }
        }
    }

    fn notice_silence(&mut self, now: Time, shared: &mut Shared, lines: &mut Lines) {
        for (broker, lane) in self.lanes.iter_mut().enumerate() {
            let silence = now.since(lane.last_progress);
            if lane.in_flight.is_empty() || silence < SILENCE {
                continue;
            }
            shared.routes.doubt();
            if silence > shared.timeout / 2 {
                let address = shared.routes.address(broker);
                self.trouble = Some((now, format!("{address} made no progress")));
                lane.take_back_all(&mut self.window);
                lines.close(Peer::Leader(broker));
            }
        }
    }

    /// Once the oldest write is too old, fails it and those behind it, which it holds up.
    fn expire(&mut self, now: Time, shared: &mut Shared, lines: &mut Lines) {
        let is_old = |begun| now.since(begun) > shared.timeout;
        let Some(oldest) = self.window.oldest().filter(|write| is_old(write.begun)) else {
            return;
        };
        let leaderless = oldest.batches.iter().find(|batch| {
            batch.is_waiting() && shared.routes.route(batch.partition).leader.is_none()
        });
        let cause = match (leaderless, self.trouble.take()) {
            (Some(batch), _) => format!("partition {} has no leader", batch.partition),
            (None, Some((at, cause))) if at >= oldest.begun => cause,
            (None, _) => "the broker made no progress".to_owned(),
        };
        let cause = format!(
            "not acknowledged within {:?} ({cause}; if it is only slow, raise --timeout)",
            shared.timeout
        );
        for (broker, lane) in self.lanes.iter_mut().enumerate() {
            if !lane.in_flight.is_empty() {
                lane.in_flight.clear();
                lines.close(Peer::Leader(broker));
            }
        }
        for (_, write) in self.window.iter_mut().filter(|(_, w)| w.unsettled > 0) {
            (write.unsettled, write.waiting) = (0, 0);
            shared.ledger.record_expiry(&write.refusals, &cause);
            shared.ledger.tally.note_wait(write.due, now);
        }
        self.window.slide();
    }

    fn has_room(&self) -> bool {
        self.unsent_writes.is_none()
            && self.window.has_room()
            && self.transactor.as_ref().is_none_or(Transactor::has_room)
    }

    /// Fills the window with the writes that are due.
    fn begin_writes(&mut self, now: Time, ledger: &mut Ledger) {
        while now >= ledger.start && self.has_room() {
            let due = (self.schedule).map_or(now, |schedule| schedule.due(ledger.start));
            if !ledger.admits(due) {
                self.unsent_writes = Some(0);
                ledger.is_paced_to_end |= self.schedule.is_some() && due >= ledger.end();
            } else if ledger.is_closed(now) {
                let backlog = |schedule: Schedule| schedule.due_before(ledger.start, ledger.end());
                self.unsent_writes = Some(self.schedule.map_or(0, backlog));
            } else if due > now {
                break;
            } else if ledger.board.take_bytes(self.source.volume().bytes) {
                self.begin_write(due, now, ledger);
            }
        }
    }

    fn begin_write(&mut self, due: Time, now: Time, ledger: &mut Ledger) {
        (self.window).push(due, now, |batches| self.source.make(due, batches));
        if let Some(transactor) = &mut self.transactor {
            transactor.add_write(due);
        }
        if let Some(schedule) = &mut self.schedule {
            schedule.step();
            ledger.record_send_lag(due, now);
        }
    }

    /// Finishes, once it has no more to write and all that it wrote is settled.
    fn wind_down(&mut self, ledger: &mut Ledger) {
        if ledger.board.has_failed() {
            self.unsent_writes.get_or_insert(0);
        }
        let is_open = self.transactor.as_ref().is_some_and(Transactor::is_open);
        if let Some(unsent) = (self.unsent_writes).filter(|_| self.window.is_empty() && !is_open) {
            self.finished = true;
            ledger.record_producer_finished(unsent);
        }
    }

    /// Sends each waiting batch whose leader can take it.
    fn send(&mut self, now: Time, shared: &mut Shared, lines: &mut Lines) {
        let Shared { routes, ledger, .. } = shared;
        let is_cleared = |write| (self.transactor.as_ref()).is_none_or(|it| it.may_send(write));
        for (number, write) in self.window.iter_mut().filter(|it| is_cleared(it.0)) {
            for first in 0..write.batches.len() {
                if write.waiting == 0 {
                    break;
                }
                let batches = &mut write.batches[first..];
                if !batches[0].is_waiting() {
                    continue;
                }
                let Some(broker) = routes.route(batches[0].partition).leader else {
                    routes.doubt();
                    continue;
                };
                let lane = entry(&mut self.lanes, broker);
                if !lane.may_send(now) {
                    continue;
                }
                let Some(out) = lines.outbox(Peer::Leader(broker)) else {
                    routes.doubt();
                    continue;
                };

                let id = self.next_correlation_id;
                self.next_correlation_id = id.wrapping_add(1);
                let mut count = 0;
                for batch in batches.iter_mut() {
                    if batch.is_waiting() && routes.route(batch.partition).leader == Some(broker) {
                        ledger.tally.retries.batches += u64::from(batch.state == State::Returned);
                        batch.state = State::Sent(id);
                        count += 1;
                    }
                }
                write.waiting -= count;
                (self.template).write(id, &self.source, write.due, count, write.sent_in(id), out);
                if lane.in_flight.is_empty() {
                    lane.last_progress = now;
                }
                lane.in_flight.push_back(Request {
                    correlation_id: id,
                    write: number,
                    batches: count,
                });
            }
        }
    }

    /// Takes the error of one batch of `request`. Any batch that stays `Sent` is acknowledged.
    fn handle_error(
        &mut self,
        now: Time,
        broker: Broker,
        request: &Request,
        (partition, code): (i32, i16),
        shared: &mut Shared,
    ) -> Result<()> {
        if code == ResponseError::DuplicateSequenceNumber.code() {
            return Ok(());
        }
        // A gap is only to be expected behind a batch that has yet to be sent again.
        let is_echo = code == ResponseError::OutOfOrderSequenceNumber.code()
            && self.window.has_earlier_unsettled(request.write, partition);
        let write = self.window.write(request.write);
        let is_answered = |batch: &&mut Batch| {
            batch.partition == partition && batch.state == State::Sent(request.correlation_id)
        };
        let batch = (write.batches.iter_mut().find(is_answered))
            .with_context(|| format!("a reply to Produce names partition {partition}, unasked"))?;
        if !is_echo && !is_retriable(code) {
            batch.state = State::Settled;
            write.unsettled -= 1;
            write.refusals.push(code);
            return Ok(());
        }
        batch.state = State::Returned;
        write.waiting += 1;
        self.lanes[broker].resting_until = Some(now + BACKOFF);
        shared.ledger.record_retriable(code);
        shared.routes.doubt();
        if !is_echo {
            let address = shared.routes.address(broker);
            self.trouble = Some((now, format!("{address} answered {}", error_name(code))));
        }
        Ok(())
    }

    fn handle_acknowledgement(
        &mut self,
        now: Time,
        broker: Broker,
        payload: &[u8],
        shared: &mut Shared,
    ) -> Result<()> {
        let lane = entry(&mut self.lanes, broker);
        let request = (lane.in_flight.pop_front()).context("a reply came with no request")?;
        lane.last_progress = now;
        let reply = produce_reply::parse(payload, self.template.version)
            .context("a reply to Produce is malformed")?;
        ensure!(
            reply.correlation_id == request.correlation_id,
            "expected the reply to request {}, but got the reply to {}",
            request.correlation_id,
            reply.correlation_id
        );
        ensure!(
            reply.partitions == request.batches,
            "a request for {} partitions was answered for {}",
            request.batches,
            reply.partitions
        );
        for error in reply.errors {
            self.handle_error(now, broker, &request, error, shared)?;
        }
        self.settle(now, &request, shared);
        Ok(())
    }

    /// Takes the batches of `request` that are still `Sent` as acknowledged.
    fn settle(&mut self, now: Time, request: &Request, shared: &mut Shared) {
        let Shared { routes, ledger, .. } = shared;
        let write = self.window.write(request.write);
        for batch in &mut write.batches {
            if batch.state == State::Sent(request.correlation_id) {
                batch.state = State::Settled;
                write.unsettled -= 1;
                if let Some(author) = self.source.author() {
                    let promises = match &mut self.transactor {
                        Some(transactor) => &mut transactor.uncommitted,
                        None => &mut ledger.promises,
                    };
                    promises.add(batch.partition, author.producer, batch.serials.clone());
                }
                if routes.ends_wait_for_leader(batch.partition, write.due) {
                    ledger.tally.resumed_at = Some(now);
                }
            }
        }
        if write.unsettled > 0 {
            return;
        }
        if !write.refusals.is_empty() {
            ledger.record_failure(&write.refusals);
        } else if !write.is_dropped {
            let volume = self.source.volume();
            ledger.record_acknowledged(volume, write.due, now);
            if self.transactor.is_none() {
                ledger.record_promised(volume.records);
            }
        }
        self.window.slide();
    }
}

impl Session for Producer {
    fn advance(&mut self, now: Time, shared: &mut Shared, lines: &mut Lines) -> Result<()> {
        if self.finished {
            return Ok(());
        }
        if self.routes_version != shared.routes.version() {
            self.follow_leaders(&shared.routes, lines);
        }
        self.expire(now, shared, lines);
        self.notice_silence(now, shared, lines);
        self.begin_writes(now, &mut shared.ledger);
        if let Some(transactor) = &mut self.transactor {
            let is_last = self.unsent_writes.is_some();
            transactor.advance(now, &mut self.window, is_last, shared, lines)?;
        }
        self.send(now, shared, lines);
        self.wind_down(&mut shared.ledger);
        Ok(())
    }

    fn handle_reply(
        &mut self,
        now: Time,
        peer: Peer,
        payload: Bytes,
        shared: &mut Shared,
    ) -> Result<()> {
        match (peer, &mut self.transactor) {
            (Peer::Leader(broker), _) => self.handle_acknowledgement(now, broker, &payload, shared),
            (Peer::Coordinator, transactor) => {
                let transactor = transactor.as_mut().expect("only it opens that line");
                transactor.handle_reply(now, payload, &mut self.source, shared)
            }
        }
    }

    fn handle_sent(&mut self, now: Time, peer: Peer, shared: &mut Shared) {
        if let (Acks::None, Peer::Leader(broker)) = (self.template.acks, peer) {
            while let Some(request) = entry(&mut self.lanes, broker).in_flight.pop_front() {
                self.settle(now, &request, shared);
            }
        }
    }

    fn handle_broken(&mut self, now: Time, peer: Peer, cause: String) {
        match (peer, &mut self.transactor) {
            (Peer::Leader(broker), _) => {
                let lane = entry(&mut self.lanes, broker);
                lane.take_back_all(&mut self.window);
                lane.resting_until = Some(now + BACKOFF);
                self.trouble = Some((now, cause));
            }
            (Peer::Coordinator, Some(transactor)) => {
                transactor.coordinator.handle_broken(now, cause)
            }
            (Peer::Coordinator, None) => {}
        }
    }

    fn next_due(&self, ledger: &Ledger) -> Option<Time> {
        if self.finished || ledger.start == Time::NEVER {
            return None;
        }
        let due = (self.schedule).map_or(ledger.start, |schedule| schedule.due(ledger.start));
        let write = (self.has_room() && ledger.admits(due)).then_some(due);
        let retry = (self.transactor.as_ref()).and_then(|it| it.coordinator.resting_until());
        write.into_iter().chain(retry).min()
    }

    fn is_finished(&self) -> bool {
        self.finished
    }
}
