//! A follower's links: the credit that it gives, and the answers that it owes.
//!
//! A link is not read while its next batch has to wait, for room in the store or for the rate. Its
//! leader then runs out of credit, and keeps the rest in its log.

use std::task::{Context, Poll, Waker};

use dhara_storage::LogId;
use dhara_storage::disk::Disk;
use rustc_hash::FxHashMap;
use slotmap::SlotMap;

use super::follow::Push;
use super::lend::Ask;
use super::{LinkId, Now, Partitions, Ticket};
use crate::link::letter::MAX_LETTER_BYTES;
use crate::link::message::{self, Session, ToFollower, ToLeader};
use crate::link::{Lane, LinkError, Output};

const MIN_WINDOW_BYTES: usize = 64 << 10;
const MAX_WINDOW_BYTES: usize = 8 << 20;
/// The paced lane gets credit for this part of a second, so that little waits in its socket.
const PACED_WINDOWS_PER_SECOND: u64 = 4;
/// A leader that does not read its answers is not read either.
const MAX_UNSENT_BYTES: usize = 256 << 10;

slotmap::new_key_type! { pub struct InboundId; }

/// Why a link is not being read.
#[derive(Clone, Copy)]
pub(super) enum Wait {
    /// For a batch of this size.
    Room(usize),
    Rate,
    Answers,
}

pub(super) struct Link {
    pub node: i32,
    lane: Lane,
    pub sessions: FxHashMap<Session, LogId>,
    /// Sessions whose durable end is to be sent, as it stands then.
    unacknowledged: Vec<Session>,
    /// The credit that has been given and not used.
    credit: i64,
    unsent: Vec<u8>,
    writer: Option<Waker>,
    reader: Option<(Wait, Waker)>,
}

#[derive(Default)]
pub(super) struct Links {
    pub all: SlotMap<InboundId, Link>,
    /// Whether leaders get the store's next room before clients do.
    pub has_first_turn: bool,
    /// When the rate next allows a batch that is waiting.
    paced_ms: Option<u64>,
}

impl Links {
    pub fn next_deadline_ms(&self) -> Option<u64> {
        self.paced_ms
    }
}

impl Link {
    pub fn send(&mut self, message: ToLeader) {
        message::encode(&message, &mut self.unsent);
        self.wake_writer();
    }

    pub fn acknowledge(&mut self, session: Session) {
        self.unacknowledged.push(session);
        self.wake_writer();
    }

    fn wake_writer(&mut self) {
        self.writer.take().into_iter().for_each(Waker::wake);
    }
}

impl<D: Disk, T: Ticket> Partitions<D, T> {
    /// Takes a connection that another node has made, for the shard to drive.
    pub fn accept(&mut self, node: i32, lane: Lane) -> LinkId {
        LinkId::Inbound(self.inbound.all.insert(Link {
            node,
            lane,
            sessions: FxHashMap::default(),
            unacknowledged: Vec::new(),
            credit: 0,
            unsent: Vec::new(),
            writer: None,
            reader: None,
        }))
    }

    pub(super) fn break_inbound(&mut self, id: InboundId) {
        for log in
            (self.inbound.all.remove(id).into_iter()).flat_map(|link| link.sessions.into_values())
        {
            self.end_following(log);
        }
    }

    fn window_bytes(&self, lane: Lane) -> i64 {
        let mut bytes = self.setup.link_bytes / 2 / self.inbound.all.len();
        if lane == Lane::Paced {
            bytes = bytes.min((self.rates.receiving / PACED_WINDOWS_PER_SECOND) as usize);
        }
        bytes.clamp(MIN_WINDOW_BYTES, MAX_WINDOW_BYTES) as i64
    }

    pub(super) fn poll_replies(
        &mut self,
        id: InboundId,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Output<D::Handle>>> {
        let Some(lane) = self.inbound.all.get(id).map(|link| link.lane) else {
            return Poll::Ready(None);
        };
        let window_bytes = self.window_bytes(lane);
        let link = &mut self.inbound.all[id];
        // Credit goes with the answers, and alone only when much has been used.
        let has_answers = !link.unsent.is_empty() || !link.unacknowledged.is_empty();
        let mut output = Output::default();
        if link.credit < window_bytes / 2 || (has_answers && link.credit < window_bytes) {
            let bytes = window_bytes - std::mem::replace(&mut link.credit, window_bytes);
            let credit = ToLeader::Credit {
                bytes: bytes as u32,
                max_push_bytes: self.setup.max_batch_bytes as u32,
            };
            message::encode(&credit, &mut output.bytes);
        }
        output.bytes.append(&mut link.unsent);
        for session in link.unacknowledged.drain(..) {
            if let Some(&log) = link.sessions.get(&session) {
                self.served[log].note_acknowledged();
                let end = self.store.offsets(log).acknowledged;
                message::encode(&ToLeader::Acknowledge { session, end }, &mut output.bytes);
            }
        }
        if output.bytes.is_empty() {
            link.writer = Some(cx.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(Some(output))
    }

    pub(super) fn take_pushes(
        &mut self,
        id: InboundId,
        cx: &mut Context<'_>,
        input: &mut &[u8],
        now: Now,
    ) -> Poll<Result<usize, LinkError>> {
        let lane = self.inbound.all.get(id).ok_or(LinkError::Closed)?.lane;
        let window_bytes = self.window_bytes(lane);
        let wait = loop {
            if self.inbound.all[id].unsent.len() > MAX_UNSENT_BYTES {
                break Wait::Answers;
            }
            let Some((message, mut rest)) = message::decode::<ToFollower>(input)? else {
                return Poll::Ready(Ok(input.len() + 1));
            };
            let (bytes, most_bytes) = match message {
                ToFollower::Letter { bytes } => (bytes as usize, MAX_LETTER_BYTES),
                _ => (message.payload_bytes(), self.setup.max_batch_bytes),
            };
            if bytes > most_bytes {
                return Poll::Ready(Err(LinkError::Garbage("more than it was allowed to")));
            }
            let Some(payload) = rest.split_off(..bytes) else {
                return Poll::Ready(Ok(input.len() - rest.len() + bytes));
            };
            if let Some(push) = self.take_message(id, message, payload, now)?
                && let Some(wait) = self.take_push(id, push, window_bytes, now)
            {
                break wait;
            }
            *input = rest;
        };
        self.inbound.all[id].reader = Some((wait, cx.waker().clone()));
        Poll::Pending
    }

    /// Acts on a message, or gives it back if it is a push, which may have to wait.
    fn take_message<'a>(
        &mut self,
        id: InboundId,
        message: ToFollower,
        payload: &'a [u8],
        now: Now,
    ) -> Result<Option<Push<'a>>, LinkError> {
        let node = self.inbound.all[id].node;
        let push = |session, high_watermark, promise| Push {
            session,
            high_watermark,
            batches: payload,
            promise,
        };
        match message {
            ToFollower::Push {
                session,
                high_watermark,
                ..
            } => return Ok(Some(push(session, high_watermark, None))),
            ToFollower::Splice {
                session,
                high_watermark,
                from,
                epoch,
                ..
            } => return Ok(Some(push(session, high_watermark, Some((from, epoch))))),
            ToFollower::Open {
                session,
                key,
                leader_epoch,
            } => self.handle_open(id, session, key, leader_epoch, now),
            ToFollower::Truncate {
                session,
                epoch,
                end,
            } => self.handle_truncate(id, session, epoch, end, now),
            ToFollower::Commit {
                session,
                high_watermark,
            } => self.handle_commit(id, session, high_watermark, now),
            ToFollower::Trim {
                session,
                start,
                everywhere,
            } => self.handle_trim(id, session, (start, everywhere), now),
            ToFollower::Restart {
                session,
                offset,
                epoch,
                purged,
            } => self.handle_restart(id, session, (offset, epoch, purged), now),
            ToFollower::Letter { .. } => {
                let garbage = LinkError::Garbage("a malformed letter");
                self.receive(postcard::from_bytes(payload).or(Err(garbage))?, now);
            }
            ToFollower::Ask {
                nonce,
                key,
                from,
                until,
                cleaned,
                max_bytes,
            } => self.lending.push(Ask {
                node,
                nonce,
                key,
                offsets: from..until,
                cleaned,
                max_bytes: max_bytes as usize,
            }),
            ToFollower::Lend { nonce, loan, .. } => {
                self.handle_loan(node, nonce, loan, payload, now)
            }
        }
        Ok(None)
    }

    /// Says what to wait for, if it cannot take all of a push now.
    fn take_push(
        &mut self,
        id: InboundId,
        push: Push,
        window_bytes: i64,
        now: Now,
    ) -> Option<Wait> {
        let is_paced = self.inbound.all[id].lane == Lane::Paced;
        if is_paced && self.setup.pacers.receiving.ready_ms() > now.steady_ms {
            return Some(Wait::Rate);
        }
        if let Some(wait) = self.handle_push(id, push, now) {
            return Some(wait);
        }
        self.handle_commit(id, push.session, push.high_watermark, now);
        let bytes = push.batches.len();
        if is_paced {
            (self.setup.pacers.receiving).charge(bytes, self.rates.receiving, now.steady_ms);
        }
        let link = &mut self.inbound.all[id];
        link.credit -= bytes as i64;
        if link.credit < window_bytes / 2 {
            link.wake_writer();
        }
        None
    }

    /// Wakes the links that can be read again, and says whether one had waited for room.
    pub(super) fn release_inbound(&mut self, now: Now) -> bool {
        let (links, mut had_waited) = (&mut self.inbound, false);
        links.paced_ms = None;
        for link in links.all.values_mut() {
            let is_over = |(wait, _): &mut (Wait, Waker)| match *wait {
                Wait::Room(bytes) => {
                    let is_admitted = self.store.admits(bytes);
                    had_waited |= is_admitted;
                    is_admitted
                }
                Wait::Rate => {
                    let ready_ms = self.setup.pacers.receiving.ready_ms();
                    links.paced_ms = Some(ready_ms).filter(|ready_ms| *ready_ms > now.steady_ms);
                    links.paced_ms.is_none()
                }
                Wait::Answers => link.unsent.is_empty(),
            };
            if let Some((_, waker)) = link.reader.take_if(is_over) {
                waker.wake();
            }
        }
        links.has_first_turn &= !had_waited;
        had_waited
    }
}
