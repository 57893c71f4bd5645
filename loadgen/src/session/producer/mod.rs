//! One idempotent producer.
//!
//! It goes round its partitions, so a request never names one twice and each gets an equal share.
//! A batch is sent again, unchanged, until it is acknowledged, refused for good or too old.
//!
//! Three rules keep each partition's batches in order:
//!
//! - Waiting batches leave oldest first.
//! - After an error, a broker is sent nothing until it has answered all that it has.
//! - When a leader moves, the connection that carries its batches is given up before any goes to
//!   the new one.

#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::iter;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use dhara_net::client::{ProducerIdentity, error_name};
use kafka_protocol::ResponseError;

use super::window::{Batch, State, Window};
use super::{
    BACKOFF, Lines, RequestTemplate, SILENCE, Schedule, Session, Shared, entry, is_retriable,
    produce_reply,
};
use crate::clock::Time;
use crate::ledger::Ledger;
use crate::routes::{Broker, Routes};
use crate::workload::IN_FLIGHT;

pub struct Producer {
    identity: ProducerIdentity,
    template: RequestTemplate,
    batches_per_write: usize,
    rotation: Rotation,
    /// `None` is flat out: a write is due as soon as there is room for it.
    schedule: Option<Schedule>,
    window: Window,
    /// By broker.
    lanes: Vec<Lane>,
    next_correlation_id: i32,
    routes_version: u64,
    /// What last went wrong, and when, to explain a write that grows too old.
    trouble: Option<(Time, String)>,
    finished: bool,
}

/// The partitions to write to, in turn, each with its next sequence number.
struct Rotation {
    sequences: Vec<(i32, i32)>,
    next: usize,
}

impl Rotation {
    fn take(&mut self, records: u64) -> (i32, i32) {
        let entry = &mut self.sequences[self.next];
        let taken = *entry;
        // Sequence numbers go from `i32::MAX` back to zero.
        entry.1 = entry.1.wrapping_add(records as i32) & i32::MAX;
        self.next += 1;
        if self.next == self.sequences.len() {
            self.next = 0;
        }
        taken
    }
}

/// The traffic to one broker.
#[derive(Default)]
struct Lane {
    /// Oldest first.
    in_flight: VecDeque<Request>,
    last_progress: Time,
    /// Set by an error.
    resting_until: Option<Time>,
}

struct Request {
    correlation_id: i32,
    write: u64,
    batches: usize,
}

impl Lane {
    fn may_send(&mut self, now: Time) -> bool {
        let is_drained = self.in_flight.is_empty();
        (self.resting_until).take_if(|until| is_drained && now >= *until);
        self.resting_until.is_none() && self.in_flight.len() < IN_FLIGHT
    }

    fn take_back_all(&mut self, window: &mut Window) {
        for request in self.in_flight.drain(..) {
            (window.write(request.write)).take_back(request.correlation_id);
        }
    }
}

impl Producer {
    /// A producer that begins with `partitions[first]`.
    pub fn new(
        identity: ProducerIdentity,
        template: RequestTemplate,
        batches_per_write: usize,
        partitions: &[i32],
        first: usize,
        schedule: Option<Schedule>,
    ) -> Self {
        assert!(batches_per_write <= partitions.len() && first < partitions.len());
        Self {
            identity,
            template,
            batches_per_write,
            rotation: Rotation {
                sequences: partitions.iter().map(|&partition| (partition, 0)).collect(),
                next: first,
            },
            schedule,
            window: Window::default(),
            lanes: Vec::new(),
            next_correlation_id: 0,
            routes_version: 0,
            trouble: None,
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
                lines.close(broker);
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
                lines.close(broker);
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
                lines.close(broker);
            }
        }
        for (_, write) in self.window.iter_mut().filter(|(_, w)| w.unsettled > 0) {
            write.unsettled = 0;
            shared.ledger.record_expiry(&write.refusals, &cause);
        }
        self.window.slide();
    }

    /// Fills the window with the writes that are due.
    fn begin_writes(&mut self, now: Time, ledger: &mut Ledger) {
        while !self.finished && self.window.has_room() {
            let due = self.schedule.map_or(now, |schedule| schedule.due());
            if !ledger.admits(due) {
                self.wind_down(0, ledger);
            } else if ledger.is_closed(now) {
                let backlog = self
                    .schedule
                    .map(|schedule| schedule.due_before(ledger.end()));
                self.wind_down(backlog.unwrap_or(0), ledger);
            } else if due <= now {
                self.begin_write(due, now, ledger);
                continue;
            }
            break;
        }
    }

    fn begin_write(&mut self, due: Time, now: Time, ledger: &mut Ledger) {
        let records = self.template.volume(1).records;
        let batches = iter::repeat_with(|| self.rotation.take(records));
        (self.window).push(due, now, batches.take(self.batches_per_write));
        ledger.record_sent(self.template.volume(self.batches_per_write));
        if let Some(schedule) = &mut self.schedule {
            schedule.step();
            ledger.record_send_lag(due, now);
        }
    }

    /// Finishes, once every write is settled.
    fn wind_down(&mut self, unsent_requests: u64, ledger: &mut Ledger) {
        if self.window.is_empty() {
            self.finished = true;
            ledger.record_producer_finished(unsent_requests);
        }
    }

    /// Sends each waiting batch whose leader can take it.
    fn send(&mut self, now: Time, shared: &mut Shared, lines: &mut Lines) {
        let Shared { routes, ledger, .. } = shared;
        for (number, write) in self.window.iter_mut() {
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
                let Some(out) = lines.outbox(broker) else {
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
                let chosen = write.sent_in(id).map(|b| (b.partition, b.sequence));
                (self.template).write(id, self.identity, write.due, count, chosen, out);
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
}

impl Session for Producer {
    fn advance(&mut self, now: Time, shared: &mut Shared, lines: &mut Lines) -> Result<()> {
        if self.routes_version != shared.routes.version() {
            self.follow_leaders(&shared.routes, lines);
        }
        self.expire(now, shared, lines);
        self.notice_silence(now, shared, lines);
        self.begin_writes(now, &mut shared.ledger);
        self.send(now, shared, lines);
        Ok(())
    }

    fn handle_reply(
        &mut self,
        now: Time,
        broker: Broker,
        payload: Bytes,
        shared: &mut Shared,
    ) -> Result<()> {
        let lane = entry(&mut self.lanes, broker);
        let request = (lane.in_flight.pop_front()).context("a reply came with no request")?;
        lane.last_progress = now;
        let reply = produce_reply::parse(&payload, self.template.version)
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

        let write = self.window.write(request.write);
        for batch in &mut write.batches {
            if batch.state == State::Sent(request.correlation_id) {
                batch.state = State::Settled;
                write.unsettled -= 1;
                if (shared.routes).ends_wait_for_leader(batch.partition, write.due) {
                    shared.ledger.tally.resumed_at = Some(now);
                }
            }
        }
        if write.unsettled == 0 {
            if write.refusals.is_empty() {
                let volume = self.template.volume(self.batches_per_write);
                shared.ledger.record_acknowledged(volume, write.due, now);
            } else {
                shared.ledger.record_failure(&write.refusals);
            }
            self.window.slide();
        }
        Ok(())
    }

    fn handle_broken(&mut self, now: Time, broker: Broker, cause: String) {
        let lane = entry(&mut self.lanes, broker);
        lane.take_back_all(&mut self.window);
        lane.resting_until = Some(now + BACKOFF);
        self.trouble = Some((now, cause));
    }

    fn next_due(&self) -> Option<Time> {
        let has_room = !self.finished && self.window.has_room();
        self.schedule
            .filter(|_| has_room)
            .map(|schedule| schedule.due())
    }

    fn is_finished(&self, _: &Ledger) -> bool {
        self.finished
    }
}
