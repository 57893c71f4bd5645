//! Pushes from the log to followers that are behind: from the tail, by a direct read, or from a
//! sealed segment by splice. The sessions of a link take turns, a chunk each.
//!
//! A copy is checked as it is read. A splice is not, so it is used only where the follower can be told
//! what it must find, and damage never passes for a gap or a new epoch.

use std::task::{Context, Poll};

use bytes::Bytes;
use dhara_storage::disk::Disk;
use dhara_storage::{Error, FileRange, LogId, Span, Step, batch};
use futures_util::StreamExt;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;

use super::outbound::OutboundId;
use super::{Now, Partitions, Ticket};
use crate::link::Lane;
use crate::link::message::{Session, ToFollower};
use crate::release::REPAIR_LEVEL;

const MAX_READS_PER_LINK: usize = 4;
const MIN_CHUNK_BYTES: usize = 16 << 10;
const MAX_CHUNK_BYTES: usize = 1 << 20;
/// Chunks are small enough for this many a second, so that a low rate is kept evenly.
const PACED_CHUNKS_PER_SECOND: u64 = 8;

/// A chunk on its way out of a log.
#[derive(Clone, Copy)]
struct Chunk {
    link: OutboundId,
    session: Session,
    offset: i64,
    /// Whether it reaches the end that the log had when it was located.
    is_last: bool,
}

enum Stage<H> {
    Located(Span),
    Copied(Bytes),
    /// With the offset that follows it, and the epoch of its batches.
    Opened(FileRange<H>, i64, i32),
}

type Read<H> = LocalBoxFuture<'static, (Chunk, Result<Stage<H>, Error>)>;

pub(super) struct Reads<H> {
    running: FuturesUnordered<Read<H>>,
    /// When the rate next allows a chunk that is waiting.
    paced_ms: Option<u64>,
}

impl<H> Default for Reads<H> {
    fn default() -> Self {
        Self {
            running: FuturesUnordered::new(),
            paced_ms: None,
        }
    }
}

impl<H> Reads<H> {
    pub fn next_deadline_ms(&self) -> Option<u64> {
        self.paced_ms
    }
}

/// The whole batches in `bytes` that end after `offset`, and the offset after them.
fn batches_from(bytes: &[u8], offset: i64) -> Option<(&[u8], i64)> {
    let (mut start, mut end, mut next) = (0, 0, offset);
    for (header, batch) in batch::batches(bytes) {
        end += batch.len();
        if next == offset && header.next_offset() <= offset {
            start = end;
        } else if next == offset || header.base_offset() >= next {
            next = header.next_offset();
        } else {
            return None;
        }
    }
    (next > offset).then(|| (&bytes[start..end], next))
}

impl<D: Disk, T: Ticket> Partitions<D, T> {
    pub(super) fn catch_up(&mut self, cx: &mut Context<'_>, now: Now) {
        loop {
            while let Poll::Ready(Some((chunk, stage))) = self.reads.running.poll_next_unpin(cx) {
                if let Some(link) = self.outbound.all.get_mut(chunk.link) {
                    link.reads -= 1;
                }
                self.go_on(chunk, stage, now);
                cx.waker().wake_by_ref();
            }
            let running = self.reads.running.len();
            self.reads.paced_ms = None;
            let waiting = (self.outbound.all.iter()).filter(|(_, link)| !link.behind.is_empty());
            let mut waiting: Vec<_> = waiting.map(|(id, link)| (link.route.lane, id)).collect();
            waiting.sort_unstable();
            while !waiting.is_empty() {
                waiting.retain(|(_, link)| self.start_chunk(*link, now));
            }
            if self.reads.running.len() == running {
                return;
            }
        }
    }

    /// Gives the next session of a link its turn, and says whether the link can take more.
    fn start_chunk(&mut self, id: OutboundId, now: Now) -> bool {
        let unsent_bytes = self.outbound.unsent_bytes(self.setup.link_bytes);
        let link = &mut self.outbound.all[id];
        let mut max_bytes = link
            .room(unsent_bytes)
            .min(unsent_bytes / MAX_READS_PER_LINK);
        // Each link may have one read, so that none waits for the others.
        let is_busy = link.reads >= MAX_READS_PER_LINK
            || (link.reads > 0 && self.reads.running.len() >= self.setup.reads);
        if max_bytes == 0 || is_busy || link.behind.is_empty() {
            return false;
        }
        if link.route.lane == Lane::Paced {
            let ready_ms = self.setup.pacers.sending.ready_ms();
            if ready_ms > now.steady_ms {
                self.reads.paced_ms = Some(ready_ms);
                return false;
            }
            max_bytes = max_bytes.min((self.rates.sending / PACED_CHUNKS_PER_SECOND) as usize);
        }
        let max_bytes = max_bytes
            .clamp(MIN_CHUNK_BYTES, MAX_CHUNK_BYTES)
            .min(link.max_push_bytes / 2);
        let session = link.behind.pop_front().expect("not empty");
        if let Some((log, place)) = self.find_session(id, session) {
            let attempt = self.follower(log, place).stream.attempt.as_ref();
            let offset = attempt.and_then(|attempt| attempt.next).expect("agreed");
            if offset < self.store.stored_from(log) {
                self.suspend_session(log, place, now);
                return true;
            }
            let chunk = Chunk {
                link: id,
                session,
                offset,
                is_last: false,
            };
            let step = (self.store).locate(log, offset, self.store.offsets(log).end, max_bytes);
            self.take_step(chunk, step, Stage::Located, now);
        }
        true
    }

    fn take_step<V: 'static>(
        &mut self,
        chunk: Chunk,
        step: Step<V>,
        stage: impl FnOnce(V) -> Stage<D::Handle> + 'static,
        now: Now,
    ) {
        match step {
            Step::Ready(value) => self.go_on(chunk, Ok(stage(value)), now),
            Step::Later(io) => {
                self.outbound.all[chunk.link].reads += 1;
                (self.reads.running).push(Box::pin(async move { (chunk, io.await.map(stage)) }));
            }
        }
    }

    fn go_on(&mut self, mut chunk: Chunk, stage: Result<Stage<D::Handle>, Error>, now: Now) {
        // A log is cut only by a follower, so while the session lasts, what was read still holds.
        let Some((id, place)) = self.find_session(chunk.link, chunk.session) else {
            return;
        };
        let pushed = match stage {
            Ok(Stage::Located(span)) => {
                chunk.is_last = !span.has_more;
                let epochs = &self.store.state(id).epochs;
                let next = span.next_offset;
                let epoch = (epochs.epoch_at(chunk.offset))
                    .filter(|it| epochs.epoch_at(next - 1) == Some(*it));
                // A splice would hold up the live lane while it waits for the disk.
                let may_splice = self.outbound.all[chunk.link].route.lane != Lane::Live
                    && span.is_sealed
                    && !span.may_have_gaps()
                    && span.bytes() >= self.setup.min_spliced_bytes
                    && self.image.format_level() >= REPAIR_LEVEL;
                return if let Some(epoch) = epoch.filter(|_| may_splice) {
                    let step = self.store.open_sealed(id, &span, chunk.offset);
                    self.take_step(chunk, step, move |it| Stage::Opened(it, next, epoch), now)
                } else {
                    let step = self.store.read(id, &span);
                    self.take_step(chunk, step, Stage::Copied, now)
                };
            }
            Ok(Stage::Copied(bytes)) => match batches_from(&bytes, chunk.offset) {
                Some((batches, next)) => self
                    .push_chunk((id, place), chunk, batches.len(), next, None, now)
                    .map(|output| output.bytes.extend_from_slice(batches)),
                None => Err("a stored batch is damaged".into()),
            },
            Ok(Stage::Opened(found, next, epoch)) => {
                let bytes = (found.range.end - found.range.start) as usize;
                (self.push_chunk((id, place), chunk, bytes, next, Some(epoch), now))
                    .map(|output| output.attach(found))
            }
            Err(Error::Moved) => {
                return self.outbound.all[chunk.link]
                    .behind
                    .push_back(chunk.session);
            }
            Err(error) => Err(error.to_string()),
        };
        if let Err(cause) = pushed {
            let (name, node) = (self.name(id), self.follower(id, place).node);
            let offset = chunk.offset;
            self.outbox.warning = Some(format!(
                "cannot send offset {offset} of {name} to node {node}: {cause}"
            ));
            self.suspend_session(id, place, now);
        }
    }

    /// Accounts for a chunk that ends before `next`, and gives the output to add its `bytes` to.
    fn push_chunk(
        &mut self,
        (id, place): (LogId, usize),
        chunk: Chunk,
        bytes: usize,
        next: i64,
        spliced_epoch: Option<i32>,
        now: Now,
    ) -> Result<&mut crate::link::Output<D::Handle>, String> {
        if bytes > self.outbound.all[chunk.link].max_push_bytes {
            return Err(format!(
                "a batch of {bytes} bytes needs more --memory there"
            ));
        }
        let high_watermark = self.store.state(id).high_watermark.min(next);
        let is_behind = next < self.store.offsets(id).end;
        let stream = &mut self.follower(id, place).stream;
        stream.handle_pushed(next, chunk.is_last, now);
        let attempt = stream.attempt.as_mut().expect("in a session");
        (attempt.is_behind, attempt.told) = (is_behind, high_watermark);
        let link = &mut self.outbound.all[chunk.link];
        if is_behind {
            link.behind.push_back(chunk.session);
        }
        if link.route.lane == Lane::Paced {
            (self.setup.pacers.sending).charge(bytes, self.rates.sending, now.steady_ms);
        }
        let (session, bytes) = (chunk.session, bytes as u32);
        Ok(link.push(match spliced_epoch {
            None => ToFollower::Push {
                session,
                high_watermark,
                bytes,
            },
            Some(epoch) => ToFollower::Splice {
                session,
                high_watermark,
                from: chunk.offset,
                epoch,
                bytes,
            },
        }))
    }
}
