//! The connections on which this node sends control messages, each behind its length.
//!
//! A connection that breaks is dialled again at once, because a refusal then proves that the peer's
//! process has gone, long before its silence would.

use std::collections::{HashMap, VecDeque};
use std::io::{self, ErrorKind, IoSlice, Write};
use std::sync::Arc;

use dhara_net::stream::Stream;
use dhara_replication::hello::Purpose;

use super::dial::{Dial, Failure, Progress};
use super::{Context, Event, QUEUE_BYTES, socket};

const REDIAL_MS: u64 = 100;
const REJECTED_REDIAL_MS: u64 = 1_000;
/// A killed process's listener can outlive its connections, so for a moment dials are this quick.
const EAGER_REDIAL_MS: u64 = 10;
const EAGER_MS: u64 = 500;
const UNUSED_MS: u64 = 600_000;
/// A queue may hold this much even when the others have taken all, so that heartbeats still leave.
const OWN_BYTES: usize = 4 << 10;
/// What a queued message costs beside its bytes.
const MESSAGE_OVERHEAD_BYTES: usize = 32;

enum State {
    Closed,
    Dialling(Dial),
    Open { stream: Stream, since_ms: u64 },
}

struct Peer {
    state: State,
    queue: VecDeque<Vec<u8>>,
    queued_bytes: usize,
    /// Of the first message, with its length.
    sent_bytes: usize,
    used_ms: u64,
    next_dial_ms: u64,
    /// Until then it is dialled whether or not there is anything to send.
    eager_until_ms: u64,
}

pub struct Outbound {
    peers: HashMap<Arc<str>, Peer>,
    most_peers: usize,
}

impl Outbound {
    pub fn new(most_peers: usize) -> Self {
        Self {
            peers: HashMap::new(),
            most_peers,
        }
    }

    pub fn send(&mut self, to: Arc<str>, message: Vec<u8>, context: &mut Context) {
        if self.peers.len() >= self.most_peers && !self.peers.contains_key(&to) {
            let worth = |peer: &Peer| (matches!(peer.state, State::Open { .. }), peer.used_ms);
            let least = self.peers.iter().min_by_key(|(_, peer)| worth(peer));
            let least = Arc::clone(least.expect("there are some").0);
            self.peers.remove(&least);
            let most = self.most_peers;
            let text = format!("there are more than {most} peers. Raise `ulimit -n` for more");
            context.complaints.warn(text, context.now_ms);
        }
        let all: usize = self.peers.values().map(|peer| peer.queued_bytes).sum();
        let peer = self.peers.entry(Arc::clone(&to)).or_insert(Peer {
            state: State::Closed,
            queue: VecDeque::new(),
            queued_bytes: 0,
            sent_bytes: 0,
            used_ms: 0,
            next_dial_ms: 0,
            eager_until_ms: 0,
        });
        peer.used_ms = context.now_ms;
        let cost = message.len() + MESSAGE_OVERHEAD_BYTES;
        let has_room = all + cost <= QUEUE_BYTES && peer.queued_bytes < QUEUE_BYTES / 2;
        if has_room || peer.queued_bytes + cost <= OWN_BYTES {
            peer.queued_bytes += cost;
            peer.queue.push_back(message);
        }
        if peer.flush().is_err() {
            peer.handle_broken(context.now_ms);
        }
    }

    pub fn poll(&mut self, context: &mut Context) {
        (self.peers).retain(|_, peer| context.now_ms < peer.used_ms + UNUSED_MS);
        for (address, peer) in &mut self.peers {
            peer.poll(address, context);
        }
    }

    pub fn deadlines_ms(&self) -> impl Iterator<Item = u64> {
        self.peers.values().filter_map(|peer| match &peer.state {
            State::Closed => peer.wants_dial().then_some(peer.next_dial_ms),
            State::Dialling(dial) => Some(dial.deadline_ms),
            State::Open { .. } => None,
        })
    }
}

impl Peer {
    fn wants_dial(&self) -> bool {
        !self.queue.is_empty() || self.next_dial_ms < self.eager_until_ms
    }

    fn poll(&mut self, address: &Arc<str>, context: &mut Context) {
        let now_ms = context.now_ms;
        if matches!(&self.state, State::Open { stream, .. } if context.poller.is_ready(stream)) {
            self.attend(now_ms);
        }
        let progress = match std::mem::replace(&mut self.state, State::Closed) {
            State::Closed if self.wants_dial() && self.next_dial_ms <= now_ms => {
                Dial::start(address, Purpose::Control, context)
            }
            State::Dialling(dial) => dial.poll(context),
            state => return self.state = state,
        };
        match progress {
            Progress::Waiting(dial) => self.state = State::Dialling(dial),
            Progress::Welcomed(stream) => {
                let since_ms = now_ms;
                self.state = State::Open { stream, since_ms };
                self.attend(now_ms);
            }
            Progress::Failed(Failure::Unresolved) => self.next_dial_ms = now_ms + EAGER_REDIAL_MS,
            Progress::Failed(failure) => self.handle_failed(address, failure, context),
        }
    }

    /// Nothing follows the answer, so a socket that can be read has ended.
    fn attend(&mut self, now_ms: u64) {
        if let State::Open { stream, .. } = &mut self.state
            && (!matches!(socket::fill(stream, &mut Vec::new(), 1), Ok(false))
                || self.flush().is_err())
        {
            self.handle_broken(now_ms);
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        let State::Open { stream, .. } = &mut self.state else {
            return Ok(());
        };
        while let Some(message) = self.queue.front() {
            let length = (message.len() as u32).to_le_bytes();
            let mut parts = &mut [IoSlice::new(&length), IoSlice::new(message)][..];
            IoSlice::advance_slices(&mut parts, self.sent_bytes);
            match stream.write_vectored(parts) {
                Ok(count) => self.sent_bytes += count,
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error),
            }
            if self.sent_bytes == length.len() + message.len() {
                self.queued_bytes -= message.len() + MESSAGE_OVERHEAD_BYTES;
                self.sent_bytes = 0;
                self.queue.pop_front();
            }
        }
        socket::unless_blocked(stream.flush())
    }

    fn handle_broken(&mut self, now_ms: u64) {
        // A peer that closes every connection that it welcomes must not make this spin.
        if let State::Open { since_ms, .. } = self.state {
            self.next_dial_ms = now_ms.max(since_ms + REDIAL_MS);
        }
        self.eager_until_ms = now_ms + EAGER_MS;
        self.close();
    }

    fn handle_failed(&mut self, address: &Arc<str>, failure: Failure, context: &mut Context) {
        self.close();
        if matches!(failure, Failure::Io(_)) && context.now_ms < self.eager_until_ms {
            return self.next_dial_ms = context.now_ms + EAGER_REDIAL_MS;
        }
        failure.report(address, context);
        (self.eager_until_ms, self.next_dial_ms) = (0, context.now_ms + REDIAL_MS);
        match failure {
            Failure::Absent => context.events.push(Event::Absent(Arc::clone(address))),
            Failure::Refused { reason, is_final } if is_final => {
                self.next_dial_ms = context.now_ms + REJECTED_REDIAL_MS;
                (context.events).push(Event::Rejected(Arc::clone(address), reason));
            }
            _ => {}
        }
    }

    /// What was queued is stale by the time that it could leave, and the controller sends again.
    fn close(&mut self) {
        self.state = State::Closed;
        (self.queue, self.queued_bytes, self.sent_bytes) = (VecDeque::new(), 0, 0);
    }
}
