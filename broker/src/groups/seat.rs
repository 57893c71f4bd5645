//! One partition of `__consumer_offsets`, for one epoch in which this shard leads it.
//!
//! It serves once it has replayed the whole log and all of that is committed. From then on its table
//! is the log with what waits to be appended, so nothing is ever taken back: a write that is slow to
//! commit only has its request time out.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::task::Context;

use dhara_replication::partitions::{Lead, Now, OwnLogs};
use dhara_storage::LogKey;
use dhara_storage::batch::{batches, checksum_holds, visit_records};
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use slotmap::SlotMap;

use super::record::Record;
use super::table::Table;
use super::turn::{Surroundings, Ticket};
use super::{Answer, Denial, Listed, Request};

/// While the log takes or commits nothing, it is looked at again this often.
const RETRY_MS: u64 = 100;
/// An alarm this late means that the process stood still, which is no member's fault.
const PAUSE_MS: u64 = 1_000;
/// Requests that write wait while this much does.
const MAX_WAITING_BYTES: usize = 128 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// The writer's end is the next offset to replay.
    Loading,
    Serving,
    /// It answers reads, and its alarms wait, until the log can commit again.
    Suspended,
    Unreadable,
}

/// An answer that waits for the log.
struct Held {
    end: i64,
    deadline_ms: u64,
    ticket: Ticket,
    answer: Answer,
}

pub(super) struct Seat<T> {
    pub key: LogKey,
    pub epoch: i32,
    phase: Phase,
    pub table: Table,
    open: SlotMap<Ticket, T>,
    held: VecDeque<Held>,
    /// When it asked to be polled at the latest.
    pub due_ms: Option<u64>,
}

impl<T> Seat<T> {
    pub fn new(key: LogKey, lead: Lead) -> Self {
        let mut table = Table::default();
        table.writer.end = lead.start;
        Self {
            key,
            epoch: lead.epoch,
            phase: Phase::Loading,
            table,
            open: SlotMap::with_key(),
            held: VecDeque::new(),
            due_ms: None,
        }
    }

    pub fn is_loading(&self) -> bool {
        self.phase == Phase::Loading
    }

    /// The offset to read next, if it is loading and that is committed.
    pub fn wanted_offset(&self, lead: Lead) -> Option<i64> {
        Some(self.table.writer.end.max(lead.start))
            .filter(|next| self.phase == Phase::Loading && *next < lead.high_watermark)
    }

    /// Replays batches that were read from the wanted offset.
    pub fn load(&mut self, bytes: &[u8], around: &mut Surroundings) {
        let (first, before) = (self.table.writer.end, self.table.memory_bytes);
        let is_sound = batches(bytes).all(|(header, batch)| {
            if header.next_offset() <= first {
                return true;
            }
            let replay = |stored: dhara_storage::batch::Record| match Record::decode(&stored) {
                Some((group, record)) => {
                    self.table.replay(group, record);
                    ControlFlow::Continue(())
                }
                None => ControlFlow::Break(()),
            };
            let is_sound = checksum_holds(batch)
                && matches!(visit_records(batch, batch.len(), replay), Ok(None));
            self.table.writer.end = if is_sound {
                header.next_offset()
            } else {
                header.base_offset()
            };
            is_sound
        });
        around.free_bytes += before as isize - self.table.memory_bytes as isize;
        if !is_sound || self.table.writer.end == first {
            self.phase = Phase::Unreadable;
            around.warning = Some(format!(
                "the groups of __consumer_offsets-{} are not served: the batch at offset {} is damaged, or from a newer release",
                self.key.partition, self.table.writer.end
            ));
        }
    }

    /// Follows the log's state: starts to serve, or stops its alarms, or starts them again.
    fn follow(&mut self, lead: Lead, now: Now) {
        if self.phase == Phase::Loading {
            self.table.writer.end = self.table.writer.end.max(lead.start);
        }
        let is_loaded = self.table.writer.end == lead.end && lead.high_watermark == lead.end;
        let has_paused = self
            .due_ms
            .is_some_and(|due_ms| now.steady_ms >= due_ms + PAUSE_MS);
        self.phase = match self.phase {
            Phase::Loading if !is_loaded => return,
            Phase::Unreadable => return,
            _ if !lead.can_commit => Phase::Suspended,
            Phase::Serving if !has_paused => return,
            _ => {
                self.table.renew(now.steady_ms);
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
            Phase::Unreadable => unavailable("The group's log cannot be read. See the node's log."),
            _ if is_read => Ok(()),
            Phase::Suspended => {
                unavailable("The group's log has too few in-sync replicas, or no disk space.")
            }
            Phase::Serving if self.table.writer.waiting_bytes() >= MAX_WAITING_BYTES => {
                Err(ResponseError::CoordinatorLoadInProgress.into())
            }
            Phase::Serving => Ok(()),
        }
    }

    /// Takes a request that [`Seat::check`] has let through.
    pub fn handle(
        &mut self,
        group: &StrBytes,
        request: Request,
        asker: T,
        around: &mut Surroundings,
        now: Now,
    ) {
        let is_heartbeat = matches!(request, Request::Heartbeat(_));
        let ticket = self.open.insert(asker);
        self.table.handle(group, request, ticket, around, now);
        // Its answer promises nothing, and a member must not expire while another's write is slow.
        if is_heartbeat && let Some((end, ..)) = self.table.answers.last_mut() {
            *end = 0;
        }
    }

    /// Gives the answers whose records are committed, and fails those that have waited too long.
    fn release(&mut self, lead: Lead, timeout_ms: u64, answers: &mut Vec<(T, Answer)>, now: Now) {
        let mut give = |ticket, answer| {
            answers.push((self.open.remove(ticket).expect("answered once"), answer))
        };
        for (end, ticket, answer) in self.table.answers.drain(..) {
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
            let why = "The group's log did not commit in time.";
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
            || !self.table.answers.is_empty()
            || self.table.writer.waiting_bytes() > 0
    }

    /// Does what is due, appends what waits, and gives the answers that may leave.
    pub fn poll(
        &mut self,
        (logs, lead): (&mut impl OwnLogs, Lead),
        around: &mut Surroundings,
        answers: &mut Vec<(T, Answer)>,
        cx: &mut Context<'_>,
        now: Now,
    ) {
        self.follow(lead, now);
        if self.phase == Phase::Serving {
            self.table.tick(around, now);
        }
        if self
            .table
            .writer
            .flush(|batch| logs.append(self.key, batch, now))
        {
            // The logs have yet to be polled for it.
            cx.waker().wake_by_ref();
        }
        self.release(lead, around.settings.commit_timeout_ms, answers, now);
        let retry_ms = (self.is_watching() || self.phase == Phase::Suspended)
            .then_some(now.steady_ms + RETRY_MS);
        let alarm_ms = self
            .table
            .next_deadline_ms()
            .filter(|_| self.phase == Phase::Serving);
        self.due_ms = retry_ms
            .into_iter()
            .chain(alarm_ms.map(|it| it.max(now.steady_ms)))
            .min();
    }

    pub fn list(&self) -> impl Iterator<Item = Listed> {
        self.table.list()
    }

    /// Ends every open request. Whether one took effect is for the next leader's log to say.
    pub fn vacate(self, around: &mut Surroundings, answers: &mut Vec<(T, Answer)>) {
        around.free_bytes += self.table.memory_bytes as isize;
        let askers = self.open.into_iter().map(|(_, asker)| asker);
        answers.extend(askers.map(|asker| (asker, Err(ResponseError::NotCoordinator.into()))));
    }
}
