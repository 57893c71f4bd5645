//! A leader's links: one for each shard of a follower and each lane, shared by all partitions.
//!
//! Batches are copied into a link's output only while the follower has given credit and the output
//! is small. Everything else waits in the log, so a follower that has stopped pins no memory.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::task::{Context, Poll, Waker};

use dhara_storage::disk::Disk;
use dhara_storage::{LogId, LogKey};
use rustc_hash::FxHashMap;
use slotmap::SlotMap;

use super::{LinkId, Now, Partitions, Ticket, owner};
use crate::link::message::{self, Session, ToFollower, ToLeader};
use crate::link::{Lane, LinkError, Output, Route};
use crate::metadata::Image;

const FIRST_REDIAL_MS: u64 = 20;
const MAX_REDIAL_MS: u64 = 500;
/// A lane for catching up is closed once it has had no session for this long.
const UNUSED_MS: u64 = 1_000;
/// Each holds a descriptor.
const MAX_UNSENT_FILES: usize = 2;
const MAX_UNSENT_APART_BYTES: usize = 256 << 10;
const MIN_UNSENT_BYTES: usize = 16 << 10;
const MAX_UNSENT_BYTES: usize = 4 << 20;

slotmap::new_key_type! { pub struct OutboundId; }

/// A connection for the shard to make. Once it is made, the shard drives `link`, and otherwise calls
/// [`Partitions::handle_broken`].
#[derive(Clone, Debug)]
pub struct Dial {
    pub link: LinkId,
    pub address: String,
    pub route: Route,
}

pub(super) struct Link<H> {
    pub route: Route,
    pub sessions: FxHashMap<Session, LogId>,
    /// Sessions that the follower has yet to be told of.
    unopened: BTreeSet<Session>,
    /// Sessions with batches to read from the log, in turn.
    pub behind: VecDeque<Session>,
    pub reads: usize,
    /// The last push may overdraw it.
    credit: i64,
    /// Zero until the follower has spoken.
    pub max_push_bytes: usize,
    output: Output<H>,
    /// How much of the output belongs to no session.
    apart_bytes: usize,
    writer: Option<Waker>,
    /// When to dial, unless that has been done.
    dial_ms: Option<u64>,
    redial_ms: u64,
    used_ms: u64,
}

pub(super) struct Links<H> {
    pub all: SlotMap<OutboundId, Link<H>>,
    by_route: BTreeMap<Route, OutboundId>,
    last_session: Session,
    /// When a link is next to be dialled or closed.
    due_ms: Option<u64>,
}

impl<H> Default for Links<H> {
    fn default() -> Self {
        Self {
            all: SlotMap::with_key(),
            by_route: BTreeMap::new(),
            last_session: 0,
            due_ms: None,
        }
    }
}

/// The way to a follower's replica, if its node is there.
pub(super) fn route_to(image: &Image, node: i32, key: LogKey, lane: Lane) -> Option<Route> {
    let broker = image.broker(node).filter(|_| image.is_active(node))?;
    Some(Route {
        node,
        node_epoch: broker.epoch,
        shard: owner(key, broker.profile.shards.max(1) as usize) as u32,
        lane,
    })
}

impl<H> Link<H> {
    /// How many more bytes may be pushed now, if the output may hold `unsent_bytes`.
    pub fn room(&self, unsent_bytes: usize) -> usize {
        let free = unsent_bytes.saturating_sub(self.output.total_bytes());
        match self.output.files.len() < MAX_UNSENT_FILES {
            true => free.min(self.credit.max(0) as usize),
            false => 0,
        }
    }

    pub fn send(&mut self, message: ToFollower) {
        message::encode(&message, &mut self.output.bytes);
        self.wake_writer();
    }

    /// Starts a push, whose batches the caller adds to the output that this gives.
    pub fn push(&mut self, message: ToFollower) -> &mut Output<H> {
        self.credit -= message.payload_bytes() as i64;
        self.send(message);
        &mut self.output
    }

    fn wake_writer(&mut self) {
        self.writer.take().into_iter().for_each(Waker::wake);
    }
}

impl<H> Links<H> {
    pub fn next_deadline_ms(&self) -> Option<u64> {
        self.due_ms
    }

    /// What one link's output may hold. As much again is being sent, and the other half of
    /// `link_bytes` is for what arrives.
    pub fn unsent_bytes(&self, link_bytes: usize) -> usize {
        (link_bytes / 4 / self.all.len().max(1)).clamp(MIN_UNSENT_BYTES, MAX_UNSENT_BYTES)
    }

    fn note_due(&mut self, due_ms: u64) {
        self.due_ms = Some(self.due_ms.map_or(due_ms, |other| other.min(due_ms)));
    }

    fn link_for(&mut self, route: Route, wait_ms: u64, now: Now) -> OutboundId {
        if let Some(&id) = self.by_route.get(&route) {
            return id;
        }
        self.note_due(now.steady_ms + wait_ms);
        let id = self.all.insert(Link {
            route,
            sessions: FxHashMap::default(),
            unopened: BTreeSet::new(),
            behind: VecDeque::new(),
            reads: 0,
            credit: 0,
            max_push_bytes: 0,
            output: Output::default(),
            apart_bytes: 0,
            writer: None,
            dial_ms: Some(now.steady_ms + wait_ms),
            redial_ms: (2 * wait_ms).clamp(FIRST_REDIAL_MS, MAX_REDIAL_MS),
            used_ms: now.steady_ms,
        });
        *self.by_route.entry(route).or_insert(id)
    }

    pub fn open_session(&mut self, route: Route, log: LogId, now: Now) -> (OutboundId, Session) {
        let id = self.link_for(route, 0, now);
        self.last_session += 1;
        let link = &mut self.all[id];
        link.sessions.insert(self.last_session, log);
        link.unopened.insert(self.last_session);
        link.wake_writer();
        (id, self.last_session)
    }

    /// Sends a message that belongs to no session, unless too many of those wait already.
    pub fn send_apart(&mut self, route: Route, message: ToFollower, payload: &[u8], now: Now) {
        let id = self.link_for(route, 0, now);
        let link = &mut self.all[id];
        if link.apart_bytes < MAX_UNSENT_APART_BYTES {
            let before = link.output.bytes.len();
            link.send(message);
            link.output.bytes.extend_from_slice(payload);
            link.apart_bytes += link.output.bytes.len() - before;
            link.used_ms = now.steady_ms;
        }
    }

    pub fn end_session(&mut self, id: OutboundId, session: Session, now: Now) {
        let Some(link) = self.all.get_mut(id) else {
            return;
        };
        link.sessions.remove(&session);
        link.unopened.remove(&session);
        if link.behind.len() > 2 * link.sessions.len() + 16 {
            link.behind
                .retain(|other| link.sessions.contains_key(other));
        }
        link.used_ms = now.steady_ms;
        if link.sessions.is_empty() {
            self.note_due(now.steady_ms + UNUSED_MS);
        }
    }

    fn remove(&mut self, id: OutboundId) -> Option<Link<H>> {
        let mut link = self.all.remove(id)?;
        self.by_route.remove(&link.route);
        link.wake_writer();
        Some(link)
    }

    fn remove_all(&mut self, is_doomed: impl Fn(&Link<H>) -> bool) {
        let doomed = self.all.iter().filter(|(_, link)| is_doomed(link));
        for id in doomed.map(|(id, _)| id).collect::<Vec<_>>() {
            self.remove(id);
        }
    }
}

impl<D: Disk, T: Ticket> Partitions<D, T> {
    /// Dials the links whose time has come, and closes those that nothing uses.
    pub(super) fn tend_links(&mut self, now: Now) {
        let links = &mut self.outbound;
        if (links.due_ms.take_if(|due_ms| *due_ms <= now.steady_ms)).is_none() {
            return;
        }
        // A live lane stays while it is connected, so that a failover finds it ready.
        let closes_ms = |link: &Link<_>| {
            let is_kept = link.route.lane == Lane::Live && link.max_push_bytes > 0;
            (link.sessions.is_empty() && !is_kept).then_some(link.used_ms + UNUSED_MS)
        };
        links.remove_all(|link| closes_ms(link).is_some_and(|due_ms| due_ms <= now.steady_ms));
        for (id, link) in &mut links.all {
            let broker = self.image.broker(link.route.node);
            if (link.dial_ms.take_if(|due_ms| *due_ms <= now.steady_ms)).is_some()
                && let Some(address) = broker.and_then(|b| b.profile.peer_address.clone())
            {
                self.outbox.dials.push(Dial {
                    link: LinkId::Outbound(id),
                    address,
                    route: link.route,
                });
            }
        }
        let deadlines = (links.all.values()).flat_map(|link| [link.dial_ms, closes_ms(link)]);
        links.due_ms = deadlines.flatten().min();
    }

    /// Closes the links to nodes that have gone or started again. Their sessions are to be tended.
    pub(super) fn drop_stale_links(&mut self) {
        let image = &self.image;
        self.outbound.remove_all(|Link { route, .. }| {
            let epoch = image.broker(route.node).map(|broker| broker.epoch);
            !image.is_active(route.node) || epoch != Some(route.node_epoch)
        });
    }

    pub(super) fn break_outbound(&mut self, id: OutboundId, now: Now) {
        let links = &mut self.outbound;
        if let Some(link) = links
            .all
            .get_mut(id)
            .filter(|link| link.unopened.len() == link.sessions.len() && link.max_push_bytes == 0)
        {
            // Nothing has been said on it, so its sessions stand.
            let due_ms = now.steady_ms + link.redial_ms;
            link.redial_ms = (2 * link.redial_ms).min(MAX_REDIAL_MS);
            link.dial_ms = Some(due_ms);
            return links.note_due(due_ms);
        }
        let Some(link) = links.remove(id) else {
            return;
        };
        links.link_for(link.route, link.redial_ms, now);
        for log in link.sessions.into_values() {
            self.tend_sessions(log, now);
        }
    }

    pub(super) fn poll_pushes(
        &mut self,
        id: OutboundId,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Output<D::Handle>>> {
        let Some(link) = self.outbound.all.get_mut(id) else {
            return Poll::Ready(None);
        };
        for session in std::mem::take(&mut link.unopened) {
            let partition = &self.served[link.sessions[&session]];
            link.send(ToFollower::Open {
                session,
                key: partition.key,
                leader_epoch: partition.leader_epoch,
            });
        }
        if link.output.bytes.is_empty() {
            link.writer = Some(cx.waker().clone());
            return Poll::Pending;
        }
        link.apart_bytes = 0;
        Poll::Ready(Some(link.output.take()))
    }

    pub(super) fn take_replies(
        &mut self,
        id: OutboundId,
        input: &mut &[u8],
        now: Now,
    ) -> Result<usize, LinkError> {
        while let Some((reply, rest)) = message::decode(input)? {
            *input = rest;
            let link = self.outbound.all.get_mut(id).ok_or(LinkError::Closed)?;
            match reply {
                ToLeader::Credit {
                    bytes,
                    max_push_bytes,
                } => {
                    link.credit = link.credit.saturating_add(bytes.into());
                    link.max_push_bytes = max_push_bytes as usize;
                    link.redial_ms = FIRST_REDIAL_MS;
                }
                ToLeader::Position {
                    session,
                    last_epoch,
                    end,
                } => self.handle_position(id, session, last_epoch, end, now)?,
                ToLeader::Acknowledge { session, end } => {
                    self.handle_acknowledged(id, session, end, now)?;
                }
                ToLeader::Started { session, start } => self.handle_started(id, session, start),
                ToLeader::Refuse {
                    session,
                    leader_epoch,
                } => self.handle_refused(id, session, leader_epoch, now),
            }
        }
        Ok(input.len() + 1)
    }
}
