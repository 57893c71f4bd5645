//! Replication sockets, as TCP behaves: bytes arrive in order and in any pieces, a full socket takes
//! no more, and the two ends learn of a break at different times.

use std::collections::VecDeque;
use std::task::{Context, Poll};

use super::network::Traffic;
use super::process::Process;
use super::{Bell, World};
use crate::link::{LinkError, Route};
use crate::partitions::{Dial, LinkId};

const SOCKET_BYTES: usize = 48 << 10;
/// A socket that has been unable to deliver for this long breaks.
const TIMEOUT_MS: u64 = 3_000;

struct End {
    node: usize,
    incarnation: u64,
    shard: usize,
    link: LinkId,
    reader: Bell,
    writer: Bell,
    /// Bytes on their way to this end, each piece with its time.
    coming: VecDeque<(u64, Vec<u8>)>,
    coming_bytes: usize,
    arrived: Vec<u8>,
    /// What `arrived` must hold for it to be offered, or none while the shard has it wait.
    wanted: Option<usize>,
    /// When this end learns that the socket is broken.
    breaks_ms: u64,
    is_closed: bool,
}

#[derive(Default)]
pub(super) struct Links {
    /// Each with when it is answered.
    dials: Vec<(u64, End, Route)>,
    sockets: Vec<[End; 2]>,
}

impl End {
    fn new(node: usize, incarnation: u64, shard: usize, link: LinkId) -> Self {
        Self {
            node,
            incarnation,
            shard,
            link,
            reader: Bell::default(),
            writer: Bell::default(),
            coming: VecDeque::new(),
            coming_bytes: 0,
            arrived: Vec::new(),
            wanted: Some(1),
            breaks_ms: u64::MAX,
            is_closed: false,
        }
    }

    fn close(&mut self, process: &mut Process, now_ms: u64) {
        let now = process.now(now_ms);
        process.shards[self.shard]
            .partitions()
            .handle_broken(self.link, now);
        self.is_closed = true;
    }

    fn read(&mut self, process: &mut Process, now_ms: u64) {
        let is_due = match self.wanted {
            Some(wanted) => self.arrived.len() >= wanted,
            None => self.reader.take(),
        };
        if !is_due {
            return;
        }
        let (now, cx) = (
            process.now(now_ms),
            &mut Context::from_waker(&self.reader.waker),
        );
        let mut input = &self.arrived[..];
        let polled =
            (process.shards[self.shard].partitions()).poll_input(self.link, cx, &mut input, now);
        self.arrived.drain(..self.arrived.len() - input.len());
        match polled {
            Poll::Pending => self.wanted = None,
            Poll::Ready(Ok(wanted)) => self.wanted = Some(wanted),
            Poll::Ready(Err(LinkError::Closed)) => self.close(process, now_ms),
            Poll::Ready(Err(garbage)) => panic!("node {}: {garbage}", self.node),
        }
    }
}

impl World {
    pub(super) fn dial(&mut self, node: usize, incarnation: u64, shard: usize, dial: Dial) {
        let (end, due_ms) = (
            End::new(node, incarnation, shard, dial.link),
            self.arrival_ms(),
        );
        self.links.dials.push((due_ms, end, dial.route));
    }

    /// Breaks about half of the sockets.
    pub(super) fn reset_links(&mut self) {
        for socket in &mut self.links.sockets {
            if self.random.bool() {
                for end in socket {
                    end.breaks_ms = end.breaks_ms.min(self.now_ms + self.random.u64(..300));
                }
            }
        }
    }

    pub(super) fn step_links(&mut self) {
        let now_ms = self.now_ms;
        let due = self
            .links
            .dials
            .extract_if(.., |(due_ms, ..)| *due_ms <= now_ms);
        for (_, end, route) in due.collect::<Vec<_>>() {
            self.connect(end, route);
        }
        let mut sockets = std::mem::take(&mut self.links.sockets);
        sockets.retain_mut(|[leader, follower]| {
            self.step_end(leader, follower);
            self.step_end(follower, leader);
            !(leader.is_closed && follower.is_closed)
        });
        self.links.sockets = sockets;
    }

    fn connect(&mut self, mut end: End, route: Route) {
        let (from, to, now_ms) = (end.node, route.node as usize, self.now_ms);
        let is_cut = |from, to| self.network.is_cut(from, to, Traffic::Replication, now_ms);
        let is_reachable = !is_cut(from, to) && !is_cut(to, from);
        let is_meant = |process: &&mut Process| {
            is_reachable
                && process
                    .image
                    .as_ref()
                    .is_some_and(|(_, epoch)| *epoch == route.node_epoch)
        };
        let shard = route.shard as usize;
        let other = match self.hosts[to].running(now_ms).filter(is_meant) {
            Some(process) => {
                let link = process.shards[shard]
                    .partitions()
                    .accept(from as i32, route.lane);
                End::new(to, process.incarnation, shard, link)
            }
            None => {
                // The dial fails before anything is written.
                (end.breaks_ms, end.wanted) = (now_ms + self.random.u64(..100), Some(usize::MAX));
                end.writer.take();
                End {
                    is_closed: true,
                    ..End::new(to, 0, shard, end.link)
                }
            }
        };
        self.links.sockets.push([end, other]);
    }

    fn step_end(&mut self, end: &mut End, other: &mut End) {
        let (now_ms, host) = (self.now_ms, &mut self.hosts[end.node]);
        let is_cut = self
            .network
            .is_cut(other.node, end.node, Traffic::Replication, now_ms);
        if !end.is_closed
            && host
                .process
                .as_ref()
                .is_none_or(|p| p.incarnation != end.incarnation)
        {
            end.is_closed = true;
            // A machine without power says nothing.
            if !host.has_power {
                other.breaks_ms = other.breaks_ms.min(now_ms + TIMEOUT_MS);
            }
        }
        if end.is_closed {
            if other.breaks_ms == u64::MAX {
                other.breaks_ms = other
                    .coming
                    .back()
                    .map_or(now_ms, |last| last.0.max(now_ms))
                    + 10;
            }
            return;
        }
        if is_cut
            && end
                .coming
                .front()
                .is_some_and(|next| now_ms >= next.0 + TIMEOUT_MS)
        {
            other.breaks_ms = other.breaks_ms.min(now_ms);
        }
        let Some(process) = host.running(now_ms) else {
            return;
        };
        while !is_cut
            && end.wanted.is_some()
            && let Some((_, piece)) = end.coming.pop_front_if(|next| next.0 <= now_ms)
        {
            end.coming_bytes -= piece.len();
            end.arrived.extend(piece);
        }
        end.read(process, now_ms);
        if !end.is_closed && now_ms >= end.breaks_ms {
            end.close(process, now_ms);
        }
        if end.is_closed || other.coming_bytes >= SOCKET_BYTES || !end.writer.take() {
            return;
        }
        let (shard, cx) = (
            &mut process.shards[end.shard],
            &mut Context::from_waker(&end.writer.waker),
        );
        match shard.quietly().poll_output(end.link, cx) {
            Poll::Pending => {}
            Poll::Ready(None) => end.close(process, now_ms),
            Poll::Ready(Some(output)) => {
                shard.partitions();
                end.writer.ring();
                let mut bytes = output.bytes;
                for (at, found) in output.files.into_iter().rev() {
                    bytes.splice(at..at, found.file.bytes(found.range));
                    self.report.spliced_chunks += 1;
                }
                self.digest(&bytes);
                other.coming_bytes += bytes.len();
                let rest = (self.random.u8(..4) == 0)
                    .then(|| bytes.split_off(self.random.usize(..bytes.len())));
                for piece in [Some(bytes), rest].into_iter().flatten() {
                    other.coming.push_back((self.arrival_ms(), piece));
                }
            }
        }
    }
}
