//! One partition of a coordinator's topic, for one epoch in which this shard leads it.
//!
//! It serves once it has replayed the whole log and all of that is committed. From then on its table
//! is the log with what waits to be appended, so nothing is ever taken back: a write that is slow to
//! commit only has its request time out.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::task::Context;

use dhara_replication::partitions::{Lead, Now, OwnLogs};
use dhara_storage::LogKey;
use dhara_storage::batch::{HEADER_BYTES, Header, Marker, batches, checksum_holds, visit_records};
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use slotmap::SlotMap;

use super::{Denial, Surroundings, Table, Ticket};

/// While the log takes or commits nothing, it is looked at again this often.
const RETRY_MS: u64 = 100;
/// A log that could not be read is loaded afresh after this, since damage may have been repaired.
const RELOAD_MS: u64 = 5_000;
/// An alarm this late means that the process stood still, which is no member's fault.
const PAUSE_MS: u64 = 1_000;
/// Requests that write wait while this much does.
const MAX_WAITING_BYTES: usize = 128 << 10;

pub type Answers<B, T> = Vec<(T, Result<<B as Table>::Reply, Denial>)>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// The writer's end is the next offset to replay.
    Loading,
    Serving,
    /// It answers reads, and its alarms wait, until the log can commit again.
    Suspended,
    Unreadable {
        reload_ms: u64,
    },
}

/// An answer that waits for the log.
struct Held<R> {
    end: i64,
    deadline_ms: u64,
    ticket: Ticket,
    answer: Result<R, Denial>,
}

pub(super) struct Seat<B: Table, T> {
    pub key: LogKey,
    epoch: i32,
    /// How far the log had been purged at first.
    purged: i64,
    pub has_markers: bool,
    phase: Phase,
    pub table: B,
    open: SlotMap<Ticket, T>,
    held: VecDeque<Held<B::Reply>>,
    /// When it asked to be polled at the latest.
    pub due_ms: Option<u64>,
}

impl<B: Table, T> Seat<B, T> {
    pub fn new(key: LogKey, lead: Lead) -> Self {
        let mut table = B::default();
        table.books_mut().writer.end = lead.start;
        Self {
            key,
            epoch: lead.epoch,
            purged: lead.purged,
            has_markers: false,
            phase: Phase::Loading,
            table,
            open: SlotMap::with_key(),
            held: VecDeque::new(),
            due_ms: None,
        }
    }

    /// Whether it is still the seat for a log. A load begins again if the tombstone or the marker of
    /// something that it has replayed may have gone.
    pub fn holds(&self, lead: Lead, now: Now) -> bool {
        let is_overtaken =
            self.is_loading() && lead.purged > self.purged.max(self.table.books().writer.end);
        let is_to_reload = self.reload_ms().is_some_and(|it| it <= now.steady_ms);
        lead.epoch == self.epoch && !is_overtaken && !is_to_reload
    }

    fn reload_ms(&self) -> Option<u64> {
        match self.phase {
            Phase::Unreadable { reload_ms } => Some(reload_ms),
            _ => None,
        }
    }

    /// Whether its table has the whole log.
    pub fn is_loaded(&self) -> bool {
        matches!(self.phase, Phase::Serving | Phase::Suspended)
    }

    pub fn is_loading(&self) -> bool {
        self.phase == Phase::Loading
    }

    /// The offset to read next, if it is loading and that is committed.
    pub fn wanted_offset(&self, lead: Lead) -> Option<i64> {
        Some(self.table.books().writer.end.max(lead.start))
            .filter(|next| self.phase == Phase::Loading && *next < lead.high_watermark)
    }

    /// Replays batches that were read from the wanted offset.
    pub fn load(&mut self, bytes: &[u8], around: &mut Surroundings<B::Own>, now: Now) {
        let (first, before) = (
            self.table.books().writer.end,
            self.table.books().memory_bytes,
        );
        let is_sound = batches(bytes)
            .filter(|(header, _)| header.next_offset() > first)
            .all(|(header, batch)| {
                let is_sound = checksum_holds(batch) && self.replay(header, batch).is_some();
                self.table.books_mut().writer.end = if is_sound {
                    header.next_offset()
                } else {
                    header.base_offset()
                };
                is_sound
            });
        let books = self.table.books();
        around.free_bytes += before as isize - books.memory_bytes as isize;
        if !is_sound || books.writer.end == first {
            let reload_ms = now.steady_ms + RELOAD_MS;
            (self.phase, self.due_ms) = (Phase::Unreadable { reload_ms }, Some(reload_ms));
            around.warning = Some(format!(
                "{}-{} is not served: the batch at offset {} is damaged, or from a newer release",
                B::TOPIC,
                self.key.partition,
                books.writer.end
            ));
        }
    }

    fn replay(&mut self, header: &Header, batch: &[u8]) -> Option<()> {
        if header.is_control() {
            let (marker, _) = Marker::decode(header, &batch[HEADER_BYTES..])?;
            self.table.end_transaction(&marker);
            return Some(());
        }
        let visited = visit_records(batch, batch.len(), |record| {
            match self.table.replay(header, &record) {
                Some(()) => ControlFlow::Continue(()),
                None => ControlFlow::Break(()),
            }
        });
        matches!(visited, Ok(None)).then_some(())
    }

    /// Follows the log's state: starts to serve, or stops its alarms, or starts them again.
    fn follow(&mut self, lead: Lead, now: Now) {
        if self.phase == Phase::Loading {
            let end = &mut self.table.books_mut().writer.end;
            *end = lead.start.max(*end);
        }
        let is_loaded =
            self.table.books().writer.end == lead.end && lead.high_watermark == lead.end;
        let has_paused = self
            .due_ms
            .is_some_and(|due_ms| now.steady_ms >= due_ms + PAUSE_MS);
        self.phase = match self.phase {
            Phase::Loading if !is_loaded => return,
            Phase::Unreadable { .. } => return,
            Phase::Loading if !lead.can_commit => {
                self.table.renew(now);
                Phase::Suspended
            }
            _ if !lead.can_commit => Phase::Suspended,
            Phase::Serving if !has_paused => return,
            _ => {
                self.table.renew(now);
                self.due_ms = None;
                Phase::Serving
            }
        };
    }

    /// Says why it cannot take a request now, if it cannot.
    pub fn check(&mut self, is_read: bool, lead: Lead, now: Now) -> Result<(), Denial> {
        self.follow(lead, now);
        let unavailable = |why| Err(Denial::new(ResponseError::CoordinatorNotAvailable, why));
        match self.phase {
            Phase::Loading => Err(ResponseError::CoordinatorLoadInProgress.into()),
            Phase::Unreadable { .. } => {
                unavailable("The coordinator's log cannot be read. See the node's log.")
            }
            _ if is_read => Ok(()),
            Phase::Suspended => {
                unavailable("The coordinator's log has too few in-sync replicas, or no disk space.")
            }
            Phase::Serving if self.table.books().writer.waiting_bytes() >= MAX_WAITING_BYTES => {
                Err(ResponseError::CoordinatorLoadInProgress.into())
            }
            Phase::Serving => Ok(()),
        }
    }

    /// Takes a request that [`Seat::check`] has let through.
    pub fn handle(
        &mut self,
        id: &StrBytes,
        request: B::Request,
        asker: T,
        around: &mut Surroundings<B::Own>,
        now: Now,
    ) {
        let ticket = self.open.insert(asker);
        self.table.handle(id, request, ticket, around, now);
    }

    /// Gives the answers whose records are committed, and fails those that have waited too long.
    fn release(&mut self, lead: Lead, timeout_ms: u64, answers: &mut Answers<B, T>, now: Now) {
        let mut give = |ticket, answer| {
            answers.push((self.open.remove(ticket).expect("answered once"), answer))
        };
        for (end, ticket, answer) in self.table.books_mut().answers.drain(..) {
            if end <= lead.high_watermark {
                give(ticket, answer);
                continue;
            }
            self.held.push_back(Held {
                // This keeps the queue in order.
                end: self.held.back().map_or(end, |last| last.end.max(end)),
                deadline_ms: now.steady_ms + timeout_ms,
                ticket,
                answer,
            });
        }
        while let Some(held) = self.held.pop_front_if(|it| it.end <= lead.high_watermark) {
            give(held.ticket, held.answer);
        }
        while let Some(held) = self.held.pop_front_if(|it| it.deadline_ms <= now.steady_ms) {
            let why = "The coordinator's log did not commit in time.";
            give(
                held.ticket,
                Err(Denial::new(ResponseError::CoordinatorNotAvailable, why)),
            );
        }
    }

    /// Whether it waits for the log to move, which nothing tells it of.
    pub fn is_watching(&self) -> bool {
        self.phase == Phase::Loading
            || !self.held.is_empty()
            || !self.table.books().answers.is_empty()
            || self.table.is_watching()
            || self.has_markers
            || self.table.books().writer.waiting_bytes() > 0
    }

    /// Does what is due, appends what waits, and gives the answers that may leave.
    pub fn poll(
        &mut self,
        (logs, lead): (&mut impl OwnLogs, Lead),
        (around, timeout_ms): (&mut Surroundings<B::Own>, u64),
        answers: &mut Answers<B, T>,
        cx: &mut Context<'_>,
        now: Now,
    ) {
        self.follow(lead, now);
        let has_markers = std::mem::take(&mut self.has_markers);
        if self.is_loaded() {
            self.table.tick((self.key, lead), around, now);
            let (end, writer) = (lead.end, &mut self.table.books_mut().writer);
            let has_flushed = writer.flush(|batch| logs.append(self.key, batch, now));
            // The offsets of what waits are taken already.
            if has_markers && writer.waiting_bytes() == 0 {
                self.append_markers(logs, around, now);
            }
            // The logs have yet to be polled for it.
            if has_flushed || (has_markers && logs.lead(self.key).is_some_and(|it| it.end > end)) {
                cx.waker().wake_by_ref();
            }
        }
        self.release(lead, timeout_ms, answers, now);
        let retry_ms = (self.is_watching() || self.phase == Phase::Suspended)
            .then_some(now.steady_ms + RETRY_MS);
        let alarm_ms =
            (self.table.books().alarms.next_ms()).filter(|_| self.phase == Phase::Serving);
        self.due_ms = retry_ms
            .into_iter()
            .chain(alarm_ms.map(|it| it.max(now.steady_ms)))
            .chain(self.reload_ms())
            .min();
    }

    fn append_markers(
        &mut self,
        logs: &mut impl OwnLogs,
        around: &mut Surroundings<B::Own>,
        now: Now,
    ) {
        let before = self.table.books().memory_bytes;
        while let Some(marker) = logs.append_marker(self.key, now) {
            self.table.books_mut().writer.end += 1;
            self.table.end_transaction(&marker);
        }
        around.free_bytes += before as isize - self.table.books().memory_bytes as isize;
    }

    /// Ends every open request. Whether one took effect is for the next leader's log to say.
    pub fn vacate(self, around: &mut Surroundings<B::Own>, answers: &mut Answers<B, T>) {
        around.free_bytes += self.table.books().memory_bytes as isize;
        let askers = self.open.into_iter().map(|(_, asker)| asker);
        answers.extend(askers.map(|asker| (asker, Err(ResponseError::NotCoordinator.into()))));
    }
}
