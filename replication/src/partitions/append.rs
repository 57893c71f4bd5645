//! Appends, from a validated batch to its acknowledgement.
//!
//! Appends keep their order: once one waits for room, all that follow wait behind it. A batch is
//! refused before it gets offsets or not at all, and a duplicate is answered only when its original
//! has earned that answer.

use std::collections::VecDeque;
use std::sync::Arc;

use dhara_storage::batch::{Batch, Header};
use dhara_storage::disk::Disk;
use dhara_storage::{LogId, LogKey};
use kafka_protocol::ResponseError;
use slotmap::SlotMap;

use super::{Claim, Leading, Now, Outbox, Partitions, Ticket};
use crate::replica::{ReplicaState, Verdict};

/// Kafka times a write out only while it waits for followers, so clients of topics without any ask
/// for as little as nothing.
const MIN_TIMEOUT_MS: u64 = 5_000;
const TIMEOUT_CHECK_MS: u64 = 500;
/// Covers the batches that were in flight behind a refused one.
const STRICT_MS: u64 = 30_000;

/// Whose disks an answer waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acks {
    Leader,
    /// Those of every in-sync replica.
    All,
}

pub struct Append {
    pub key: LogKey,
    pub batch: Batch,
    /// There for a transactional batch.
    pub claim: Option<Arc<Claim>>,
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
struct Produce<T> {
    ticket: T,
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

pub(super) struct Held {
    slot: Slot,
    pub append: Append,
    acks: Acks,
    has_space: bool,
}

pub(super) struct Produces<T> {
    open: SlotMap<ProduceKey, Produce<T>>,
    /// Appends that wait for memory or journal space. The senders' budgets bound them.
    held: VecDeque<Held>,
    next_check_ms: u64,
}

impl<T> Default for Produces<T> {
    fn default() -> Self {
        Self {
            open: SlotMap::with_key(),
            held: VecDeque::new(),
            next_check_ms: 0,
        }
    }
}

impl<T> Produces<T> {
    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub fn next_deadline_ms(&self) -> Option<u64> {
        (!self.is_empty()).then_some(self.next_check_ms)
    }

    /// Takes back appends that have waited elsewhere. They came before any that wait here.
    pub fn put_back(&mut self, all: Vec<Held>) {
        (all.into_iter().rev()).for_each(|held| self.held.push_front(held));
    }

    fn settle(&mut self, Slot(key, index): Slot, result: AppendResult, outbox: &mut Outbox<T>) {
        let Some(produce) = self.open.get_mut(key) else {
            return;
        };
        produce.results[index] = result;
        produce.unsettled -= 1;
        if produce.unsettled == 0 {
            self.answer(key, outbox);
        }
    }

    fn answer(&mut self, key: ProduceKey, outbox: &mut Outbox<T>) {
        let produce = self.open.remove(key).expect("open");
        outbox.produced.push((produce.ticket, produce.results));
    }
}

impl Leading {
    /// Why an append could not be committed now.
    pub(super) fn obstacle(&self, acks: Acks) -> Option<ResponseError> {
        match acks {
            Acks::All if !self.replicas.has_enough_replicas() => {
                Some(ResponseError::NotEnoughReplicas)
            }
            // This has the client look for the leader again.
            Acks::All if self.replicas.is_in_doubt() => Some(ResponseError::NotLeaderOrFollower),
            _ => None,
        }
    }
}

impl<D: Disk, T: Ticket> Partitions<D, T> {
    /// Takes at least one append, and answers through the outbox once all are settled.
    pub fn produce(
        &mut self,
        appends: Vec<Append>,
        acks: Acks,
        timeout_ms: u64,
        ticket: T,
        now: Now,
    ) {
        let bytes = appends
            .iter()
            .map(|append| append.batch.header.total_bytes());
        let has_space = self.setup.allowance.take(bytes.sum());
        let key = self.produces.open.insert(Produce {
            ticket,
            results: vec![Err(ResponseError::RequestTimedOut); appends.len()],
            unsettled: appends.len(),
            deadline_ms: now.steady_ms + timeout_ms.max(MIN_TIMEOUT_MS),
        });
        for (index, append) in appends.into_iter().enumerate() {
            let held = Held {
                slot: Slot(key, index),
                append,
                acks,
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

    /// Refuses an append that was never judged by its sequence.
    pub(super) fn refuse_held(&mut self, id: LogId, held: Held, error: ResponseError, now: Now) {
        let verdict = self
            .store
            .state(id)
            .producers
            .judge(&held.append.batch.header);
        if let (Verdict::AppendFromStranger, Some(leading)) = (verdict, self.served[id].leading()) {
            leading.strict_until_ms = now.steady_ms + STRICT_MS;
        }
        self.produces
            .settle(held.slot, Err(error), &mut self.outbox);
    }

    fn append(&mut self, held: Held, now: Now) {
        let Some(held) = self.await_enrolment(held, now) else {
            return;
        };
        let (slot, acks) = (held.slot, held.acks);
        let (id, end, appended) = match self.try_append(held, now) {
            Ok(placed) => placed,
            Err(error) => return self.produces.settle(slot, Err(error), &mut self.outbox),
        };
        let leading = self.served[id].leading().expect("just appended to");
        let (waiters, reached) = match acks {
            Acks::Leader => (
                &mut leading.unacknowledged,
                self.store.offsets(id).acknowledged,
            ),
            Acks::All => (
                &mut leading.uncommitted,
                self.store.state(id).high_watermark,
            ),
        };
        if end <= reached {
            return self.produces.settle(slot, Ok(appended), &mut self.outbox);
        }
        waiters.push_back(Waiter {
            end,
            slot,
            appended,
        });
    }

    /// Gives the log, and the offset that must be reached before the answer may leave.
    fn try_append(
        &mut self,
        held: Held,
        now: Now,
    ) -> Result<(LogId, i64, Appended), ResponseError> {
        let Append { key, batch, claim } = held.append;
        let (id, _) = self.find_leader(key.into())?;
        let (partition, mut header) = (&mut self.served[id], batch.header);
        let (leader_epoch, stamps) = (partition.leader_epoch, partition.settings.log_append_time);
        let (leading, offsets) = (
            partition.leading().expect("just found"),
            self.store.offsets(id),
        );
        let appended = |base_offset, timestamp| Appended {
            base_offset,
            append_time_ms: if stamps { timestamp } else { -1 },
            log_start_offset: offsets.start,
        };
        let ReplicaState {
            producers,
            transactions,
            ..
        } = self.store.state(id);
        // Under the new protocol each transaction's sequences start at zero, so a batch is missing.
        let skips_its_start = || {
            claim.is_some_and(|claim| claim.may_add)
                && header.base_sequence() != 0
                && transactions.party(header.producer_id()).open.is_none()
        };
        let verdict = match producers.judge(&header) {
            Verdict::AppendFromStranger if skips_its_start() => Verdict::OutOfOrder,
            verdict => verdict,
        };
        let is_stranger = verdict == Verdict::AppendFromStranger;
        let mut has_room = || {
            held.has_space
                && (!self.store.is_at_rest(id) || self.setup.allowance.take_for_waking())
                && (self.producers).admits(is_stranger, || producers.would_grow(&header), now)
        };
        let refusal = match (leading.obstacle(held.acks), verdict) {
            (Some(error), _) => Some(error),
            (_, Verdict::Duplicate(original)) => {
                leading.gaps.close(header.producer_id());
                let appended = appended(original.base_offset, original.max_timestamp);
                return Ok((id, original.next_offset, appended));
            }
            // Clients take this for success.
            (_, Verdict::CondensedDuplicate) => Some(ResponseError::DuplicateSequenceNumber),
            // Accepting a stranger's second batch after its first was refused would lose the first.
            _ if is_stranger
                && header.base_sequence() != 0
                && now.steady_ms < leading.strict_until_ms =>
            {
                return Err(ResponseError::KafkaStorageError);
            }
            _ if !has_room() => Some(ResponseError::KafkaStorageError),
            (_, Verdict::OutOfOrder) => {
                let has_peers = self.image.has_several_brokers();
                match has_peers && leading.gaps.may_close(header.producer_id(), now.steady_ms) {
                    true => Some(ResponseError::NotLeaderOrFollower),
                    false => Some(ResponseError::OutOfOrderSequenceNumber),
                }
            }
            (_, Verdict::StaleEpoch) => Some(ResponseError::InvalidProducerEpoch),
            _ if !header.is_transactional()
                && transactions.party(header.producer_id()).open.is_some() =>
            {
                Some(ResponseError::InvalidTxnState)
            }
            (_, Verdict::Append | Verdict::AppendFromStranger) => None,
        };
        if let Some(error) = refusal {
            if is_stranger {
                leading.strict_until_ms = now.steady_ms + STRICT_MS;
            }
            return Err(error);
        }
        leading.gaps.close(header.producer_id());
        header.set_base_offset(offsets.end);
        header.set_leader_epoch(leader_epoch);
        if stamps {
            header.stamp_append_time(now.wall_ms, &batch.body);
        }
        self.append_to_log(id, header, &batch.body, now);
        self.push_appended(id, &header, &batch.body, now);
        self.count_produced(id, &header);
        Ok((id, header.next_offset(), appended(offsets.end, now.wall_ms)))
    }

    /// Appends a batch that the store has just admitted, as a leader or as a follower.
    pub(super) fn append_to_log(&mut self, id: LogId, header: Header, body: &[u8], now: Now) {
        let before_bytes = self.store.state(id).memory_bytes();
        let rolling = self.served[id].settings.rolling;
        self.store.append(id, header, body, rolling, now.wall_ms);
        if header.is_transactional() {
            self.enrolments.forget_verdict(id, header.producer_id());
        }
        (self.producers).account(before_bytes, self.store.state(id).memory_bytes());
    }

    /// Answers the appends that have got as far as they asked.
    pub(super) fn release_waiters(&mut self, id: LogId) {
        let leading = self.served[id].leading().expect("led here");
        for (waiters, reached) in [
            (
                &mut leading.unacknowledged,
                self.store.offsets(id).acknowledged,
            ),
            (
                &mut leading.uncommitted,
                self.store.state(id).high_watermark,
            ),
        ] {
            while let Some(waiter) = waiters.pop_front_if(|waiter| waiter.end <= reached) {
                (self.produces).settle(waiter.slot, Ok(waiter.appended), &mut self.outbox);
            }
            if waiters.is_empty() && waiters.capacity() > 4 {
                waiters.shrink_to(4);
            }
        }
    }

    pub(super) fn fail_uncommitted(&mut self, id: LogId, error: ResponseError) {
        let leading = self.served[id].leading().expect("led here");
        for waiter in std::mem::take(&mut leading.uncommitted) {
            (self.produces).settle(waiter.slot, Err(error), &mut self.outbox);
        }
    }

    pub(super) fn fail_waiters(&mut self, id: LogId, error: ResponseError) {
        if let Some(leading) = self.served[id].leading() {
            leading.uncommitted.append(&mut leading.unacknowledged);
            self.fail_uncommitted(id, error);
        }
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
            self.produces.answer(key, &mut self.outbox);
        }
        let Produces { open, held, .. } = &mut self.produces;
        held.retain(|held| {
            let is_open = open.contains_key(held.slot.0);
            let id = self.ids.get(&held.append.key).filter(|_| !is_open);
            if let Some(leading) = id.and_then(|id| self.served.get_mut(*id)?.leading()) {
                leading.strict_until_ms = now.steady_ms + STRICT_MS;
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
