//! This node's commands, from their submission to their one reply.
//!
//! A command leaves only after the leader has shown that it is there, and is then good for that
//! leader's term alone. It is tried again only when it is known to have had no effect: because the
//! leader declined it, or because the log has reached a later term without its receipt. So no
//! command takes effect twice, and [`Refusal::NoQuorum`] means that it never will.

use std::collections::{BTreeMap, VecDeque};

use super::Output;
use super::command::{Command, Outcome, Refusal};
use super::consensus::Applied;
use super::roster::RaftId;
use super::wire::{Blob, Body, Outbox, RequestId, To, decode, encode};

/// The most commands that wait to be sent. More get [`Refusal::Busy`].
pub const MAX_WAITING_COMMANDS: usize = 4096;
const MAX_WAITING_BYTES: usize = 64 << 20;
const MAX_COMMAND_BYTES: usize = 16 << 20;

/// How far a request's number may be ahead of the oldest open one.
pub(super) const WINDOW: u64 = 256;
/// Once this much is on its way, more waits.
const WINDOW_BYTES: usize = 1 << 20;
/// The most that a leader holds for one node.
pub(super) const MAX_SENT_BYTES: usize = WINDOW_BYTES + MAX_COMMAND_BYTES;

/// How long a command waits for a leader.
const QUORUM_PATIENCE_MS: u64 = 4500;
/// How long a command that has left waits for its outcome.
const OUTCOME_PATIENCE_MS: u64 = 8000;
const RESEND_MS: u64 = 300;
const STILL_DELETING_PATIENCE_MS: u64 = 20_000;
const STILL_DELETING_PAUSE_MS: u64 = 200;

struct Request {
    ticket: u64,
    command: Blob,
    submitted_ms: u64,
    /// When it began, or will begin, to wait for a leader.
    due_ms: u64,
}

struct Sent {
    request: Request,
    leader: RaftId,
    term: u64,
    sent_ms: u64,
    resend_ms: u64,
    /// Its receipt may be in a snapshot, where it cannot be seen.
    is_unsure: bool,
    /// It waits for this node's image to reach the index.
    answer: Option<(u64, Outcome)>,
}

/// Where the log stands, as far as requests care.
pub(super) struct Outlook {
    /// `None` also until this run is registered.
    pub leader: Option<RaftId>,
    pub applied_term: u64,
    pub published_index: u64,
}

pub(super) struct Requests {
    incarnation: u64,
    /// Submitted since the last poll, so the time is not known yet.
    fresh: Vec<(u64, Blob)>,
    waiting: VecDeque<Request>,
    /// Of `fresh` and `waiting`.
    waiting_bytes: usize,
    sent: BTreeMap<u64, Sent>,
    next_number: u64,
    /// The leader that has been asked, and has not answered.
    asked: Option<RaftId>,
    granted_ms: Option<u64>,
    refused: Vec<(u64, Refusal)>,
}

impl Requests {
    pub fn new(incarnation: u64) -> Self {
        Self {
            incarnation,
            fresh: Vec::new(),
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            sent: BTreeMap::new(),
            next_number: 0,
            asked: None,
            granted_ms: None,
            refused: Vec::new(),
        }
    }

    /// Every request below this number is closed.
    pub fn floor(&self) -> u64 {
        (self.sent.keys().next().copied()).unwrap_or(self.next_number)
    }

    pub fn submit(&mut self, ticket: u64, command: &Command) {
        let command = Blob::from(encode(command));
        if command.len() > MAX_COMMAND_BYTES {
            let reason = format!("One request may take at most {MAX_COMMAND_BYTES} bytes.");
            self.refused.push((ticket, Refusal::Invalid(reason)));
        } else if self.fresh.len() + self.waiting.len() >= MAX_WAITING_COMMANDS
            || self.waiting_bytes + command.len() > MAX_WAITING_BYTES
        {
            self.refused.push((ticket, Refusal::Busy));
        } else {
            self.waiting_bytes += command.len();
            self.fresh.push((ticket, command));
        }
    }

    /// Sends the commands that were waiting when the leader was asked.
    pub fn handle_grant(
        &mut self,
        leader: RaftId,
        (asked_ms, term): (u64, u64),
        now_ms: u64,
        outbox: &mut Outbox,
    ) {
        (self.asked, self.granted_ms) = (None, Some(now_ms));
        let mut position = 0;
        while position < self.waiting.len() && self.has_room() {
            if self.waiting[position].due_ms > asked_ms {
                position += 1;
                continue;
            }
            let request = self.waiting.remove(position).expect("it is in range");
            self.waiting_bytes -= request.command.len();
            let mut sent = Sent {
                request,
                leader,
                term,
                sent_ms: now_ms,
                resend_ms: 0,
                is_unsure: false,
                answer: None,
            };
            sent.send(self.next_number, self.floor(), now_ms, outbox);
            self.sent.insert(self.next_number, sent);
            self.next_number += 1;
        }
    }

    pub fn handle_answer(&mut self, request: RequestId, index: u64, outcome: &[u8]) {
        if request.incarnation == self.incarnation
            && let Some(sent) = self.sent.get_mut(&request.number)
            && sent.answer.is_none()
        {
            let outcome = decode(outcome).unwrap_or(Outcome::Refused(Refusal::Unknown));
            sent.answer = Some((index, outcome));
        }
    }

    pub fn handle_declined(&mut self, request: RequestId) {
        let is_open = |sent: &Sent| sent.answer.is_none();
        if request.incarnation == self.incarnation
            && self.sent.get(&request.number).is_some_and(is_open)
            && let Some(sent) = self.sent.remove(&request.number)
        {
            self.wait_again(sent.request);
        }
    }

    pub fn handle_applied(&mut self, applied: Applied) {
        match applied {
            Applied::Receipt { index, receipt } => {
                self.handle_answer(receipt.request, index, &receipt.outcome);
            }
            Applied::Snapshot { term } => {
                (self.sent.values_mut()).for_each(|sent| sent.is_unsure |= sent.term <= term);
            }
        }
    }

    pub fn tick(&mut self, now_ms: u64, outbox: &mut Outbox) {
        self.asked = None;
        let is_late = |sent: &Sent| now_ms >= sent.sent_ms + OUTCOME_PATIENCE_MS;
        for (_, sent) in self.sent.extract_if(.., |_, sent| is_late(sent)) {
            self.refused.push((sent.request.ticket, Refusal::Unknown));
        }
        let floor = self.floor();
        for (number, sent) in &mut self.sent {
            if sent.answer.is_none() && now_ms >= sent.resend_ms {
                sent.send(*number, floor, now_ms, outbox);
            }
        }

        let has_leader = (self.granted_ms).is_some_and(|at_ms| now_ms < at_ms + RESEND_MS);
        self.waiting.retain(|request| {
            let is_late = now_ms >= request.due_ms + QUORUM_PATIENCE_MS;
            if is_late {
                let refusal = match has_leader && !self.sent.is_empty() {
                    true => Refusal::Busy,
                    false => Refusal::NoQuorum,
                };
                self.waiting_bytes -= request.command.len();
                self.refused.push((request.ticket, refusal));
            }
            !is_late
        });
    }

    pub fn poll(&mut self, at: &Outlook, now_ms: u64, outbox: &mut Outbox, out: &mut Vec<Output>) {
        let fresh = self.fresh.drain(..).map(|(ticket, command)| Request {
            ticket,
            command,
            submitted_ms: now_ms,
            due_ms: now_ms,
        });
        self.waiting.extend(fresh);

        let is_settled = |_: &u64, sent: &mut Sent| match &sent.answer {
            Some((index, _)) => *index <= at.published_index,
            None => sent.term < at.applied_term && !sent.is_unsure,
        };
        for (_, sent) in Vec::from_iter(self.sent.extract_if(.., is_settled)) {
            let Request {
                ticket,
                submitted_ms,
                ..
            } = sent.request;
            match sent.answer {
                None => self.wait_again(sent.request),
                Some((_, Outcome::Refused(Refusal::StillDeleting)))
                    if now_ms < submitted_ms + STILL_DELETING_PATIENCE_MS =>
                {
                    self.wait_again(Request {
                        due_ms: now_ms + STILL_DELETING_PAUSE_MS,
                        ..sent.request
                    });
                }
                Some((_, outcome)) => out.push(Output::Reply { ticket, outcome }),
            }
        }
        out.extend(self.refused.drain(..).map(|(ticket, refusal)| {
            let outcome = Outcome::Refused(refusal);
            Output::Reply { ticket, outcome }
        }));

        if let Some(leader) = at.leader
            && self.asked != at.leader
            && self.waiting.iter().any(|request| request.due_ms <= now_ms)
            && self.has_room()
        {
            self.asked = at.leader;
            outbox.push((To::Member(leader), Body::Ask { asked_ms: now_ms }));
        }
    }

    fn wait_again(&mut self, request: Request) {
        self.waiting_bytes += request.command.len();
        let position = (self.waiting).partition_point(|it| it.submitted_ms <= request.submitted_ms);
        self.waiting.insert(position, request);
    }

    fn has_room(&self) -> bool {
        let sent_bytes = self.sent.values().map(|sent| sent.request.command.len());
        self.next_number - self.floor() < WINDOW && sent_bytes.sum::<usize>() < WINDOW_BYTES
    }
}

impl Sent {
    fn send(&mut self, number: u64, floor: u64, now_ms: u64, outbox: &mut Outbox) {
        self.resend_ms = now_ms + RESEND_MS;
        let forward = Body::Forward {
            number,
            floor,
            term: self.term,
            command: self.request.command.clone(),
        };
        outbox.push((To::Member(self.leader), forward));
    }
}
