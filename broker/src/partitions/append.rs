//! Appends, from a validated batch to its acknowledgement.
//!
//! Appends keep their order: once one waits for room, all that follow wait behind it. A batch is
//! refused before it gets offsets or not at all, and a duplicate is answered only when its original
//! is acknowledged.

use std::collections::VecDeque;

use dhara_replication::replica::Verdict;
use dhara_storage::batch::Batch;
use dhara_storage::disk::Disk;
use dhara_storage::{LogId, LogKey};
use kafka_protocol::ResponseError;
use slotmap::SlotMap;

use super::Partitions;
use crate::clock::Now;
use crate::shard::calls::Responder;

/// A lone Kafka broker never times a write out, so clients ask for as little as nothing.
const MIN_TIMEOUT_MS: u64 = 5_000;
const TIMEOUT_CHECK_MS: u64 = 500;
/// Covers the batches that were in flight behind a refused one.
const STRICT_MS: u64 = 30_000;

pub struct Append {
    pub key: LogKey,
    pub batch: Batch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Appended {
    pub base_offset: i64,
    /// -1 unless the topic takes the broker's time.
    pub append_time_ms: i64,
    pub log_start_offset: i64,
}

pub type AppendResult = Result<Appended, ResponseError>;

slotmap::new_key_type! { struct ProduceKey; }

/// One append of one request.
#[derive(Clone, Copy)]
struct Slot(ProduceKey, usize);

/// This shard's part of a request.
struct Produce {
    responder: Responder<Vec<AppendResult>>,
    /// A timeout until settled, which tells the client that the outcome is unknown.
    results: Vec<AppendResult>,
    unsettled: usize,
    deadline_ms: u64,
}

pub(super) struct Waiter {
    end: i64,
    slot: Slot,
    appended: Appended,
}

struct Held {
    slot: Slot,
    append: Append,
    has_space: bool,
}

#[derive(Default)]
pub(super) struct Produces {
    open: SlotMap<ProduceKey, Produce>,
    /// Appends that wait for memory or journal space. The senders' budgets bound them.
    held: VecDeque<Held>,
    next_check_ms: u64,
}

impl Produces {
    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub fn next_deadline_ms(&self) -> Option<u64> {
        (!self.is_empty()).then_some(self.next_check_ms)
    }
}

impl<D: Disk> Partitions<D> {
    /// Takes at least one append, and answers through the outbox once all are settled.
    pub fn produce(
        &mut self,
        appends: Vec<Append>,
        timeout_ms: u64,
        responder: Responder<Vec<AppendResult>>,
        now: Now,
    ) {
        let bytes = appends
            .iter()
            .map(|append| append.batch.header.total_bytes());
        let has_space = self.allowance.take(bytes.sum());
        let key = self.produces.open.insert(Produce {
            responder,
            results: vec![Err(ResponseError::RequestTimedOut); appends.len()],
            unsettled: appends.len(),
            deadline_ms: now.steady_ms + timeout_ms.max(MIN_TIMEOUT_MS),
        });
        for (index, append) in appends.into_iter().enumerate() {
            let held = Held {
                slot: Slot(key, index),
                append,
                has_space,
            };
            match self.produces.held.is_empty() && self.store.admits(held.room()) {
                true => self.append(held, now),
                false => self.produces.held.push_back(held),
            }
        }
    }

    /// Appends what was held, as far as there is room now, and says whether there was any.
    pub(super) fn release_held(&mut self, now: Now) -> bool {
        let before = self.produces.held.len();
        while let Some(held) =
            (self.produces.held).pop_front_if(|held| self.store.admits(held.room()))
        {
            self.append(held, now);
        }
        self.produces.held.len() < before
    }

    fn append(&mut self, held: Held, now: Now) {
        match self.try_append(held.append, held.has_space, now) {
            Err(error) => self.settle(held.slot, Err(error)),
            Ok((id, end, appended)) if end <= self.store.offsets(id).acknowledged => {
                self.settle(held.slot, Ok(appended));
            }
            Ok((id, end, appended)) => self.served[id].unacknowledged.push_back(Waiter {
                end,
                slot: held.slot,
                appended,
            }),
        }
    }

    /// Gives the log, and the offset that it must acknowledge before the answer may leave.
    fn try_append(
        &mut self,
        Append { key, batch }: Append,
        has_space: bool,
        now: Now,
    ) -> Result<(LogId, i64, Appended), ResponseError> {
        let id = self.find(key.into())?;
        let (partition, mut header) = (&mut self.served[id], batch.header);
        let (offsets, stamps) = (self.store.offsets(id), partition.log_append_time);
        let appended = |base_offset, timestamp| Appended {
            base_offset,
            append_time_ms: if stamps { timestamp } else { -1 },
            log_start_offset: offsets.start,
        };
        let producers = &self.store.state(id).producers;
        let (verdict, producer_bytes) = (producers.judge(&header), producers.memory_bytes());
        let has_space =
            has_space && (!self.store.is_at_rest(id) || self.allowance.take_for_waking());
        let is_stranger = verdict == Verdict::AppendFromStranger;
        match verdict {
            Verdict::Duplicate(original) => {
                let appended = appended(original.base_offset, original.max_timestamp);
                return Ok((id, original.next_offset, appended));
            }
            // Clients take this for success.
            Verdict::CondensedDuplicate => return Err(ResponseError::DuplicateSequenceNumber),
            // Accepting a stranger's second batch after refusing its first would lose the first.
            _ if is_stranger
                && header.base_sequence() != 0
                && now.steady_ms < partition.strict_until_ms =>
            {
                return Err(ResponseError::KafkaStorageError);
            }
            _ if !has_space
                || !self
                    .producers
                    .admits(is_stranger, || producers.would_grow(&header), now) =>
            {
                if is_stranger {
                    partition.strict_until_ms = now.steady_ms + STRICT_MS;
                }
                return Err(ResponseError::KafkaStorageError);
            }
            Verdict::OutOfOrder => return Err(ResponseError::OutOfOrderSequenceNumber),
            Verdict::StaleEpoch => return Err(ResponseError::InvalidProducerEpoch),
            Verdict::Append | Verdict::AppendFromStranger => {}
        }
        header.set_leader_epoch(partition.leader_epoch);
        if stamps {
            header.stamp_append_time(now.wall_ms, &batch.body);
        }
        let given = (self.store).append(id, header, &batch.body, partition.rolling, now.wall_ms);
        (self.producers).account(
            producer_bytes,
            self.store.state(id).producers.memory_bytes(),
        );
        Ok((id, given.end, appended(given.start, now.wall_ms)))
    }

    pub(super) fn acknowledge(&mut self, id: LogId) {
        let end = self.store.offsets(id).acknowledged;
        while let Some(waiter) = self.served[id]
            .unacknowledged
            .pop_front_if(|w| w.end <= end)
        {
            self.settle(waiter.slot, Ok(waiter.appended));
        }
        let waiters = &mut self.served[id].unacknowledged;
        if waiters.is_empty() && waiters.capacity() > 4 {
            waiters.shrink_to(4);
        }
    }

    pub(super) fn fail_waiters(&mut self, id: LogId) {
        let partition = self.served.get_mut(id);
        let waiters = partition.map(|partition| std::mem::take(&mut partition.unacknowledged));
        for waiter in waiters.unwrap_or_default() {
            self.settle(waiter.slot, Err(ResponseError::NotLeaderOrFollower));
        }
    }

    fn settle(&mut self, Slot(key, index): Slot, result: AppendResult) {
        let Some(produce) = self.produces.open.get_mut(key) else {
            return;
        };
        produce.results[index] = result;
        produce.unsettled -= 1;
        if produce.unsettled == 0 {
            self.answer(key);
        }
    }

    fn answer(&mut self, key: ProduceKey) {
        let produce = self.produces.open.remove(key).expect("open");
        self.outbox
            .produced
            .push((produce.responder, produce.results));
    }

    /// Answers the requests whose time is up, and drops what they had held.
    pub(super) fn expire_produces(&mut self, now: Now) {
        if now.steady_ms < self.produces.next_check_ms {
            return;
        }
        self.produces.next_check_ms = now.steady_ms + TIMEOUT_CHECK_MS;
        let late =
            (self.produces.open.iter()).filter(|(_, open)| open.deadline_ms <= now.steady_ms);
        for key in late.map(|(key, _)| key).collect::<Vec<_>>() {
            self.answer(key);
        }
        let Produces { open, held, .. } = &mut self.produces;
        held.retain(|held| {
            let is_open = open.contains_key(held.slot.0);
            let id = self.ids.get(&held.append.key).filter(|_| !is_open);
            if let Some(partition) = id.and_then(|id| self.served.get_mut(*id)) {
                partition.strict_until_ms = now.steady_ms + STRICT_MS;
            }
            is_open
        });
        if held.is_empty() {
            self.store.withdraw();
        }
    }
}

impl Held {
    fn room(&self) -> usize {
        self.append.batch.header.total_bytes()
    }
}
