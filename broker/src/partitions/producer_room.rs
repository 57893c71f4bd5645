//! Keeps a shard's producer state within its memory, and expires it.
//!
//! A producer that is forgotten can write a retry twice. So when the room is spent, only producers
//! that have been quiet for longer than clients retry are forgotten early, and until there are such,
//! new ones get an error that they retry.

use dhara_replication::replica::{PRODUCER_BYTES, ReplicaState};
use dhara_storage::disk::Disk;
use dhara_storage::{LogId, Store};

use crate::clock::Now;

/// librdkafka's delivery timeout, the longest default among the clients.
const RETRY_WINDOW_MS: i64 = 300_000;
const CROWDED_SWEEP_MS: u64 = 10_000;
/// A sweep yields after looking at about this many.
const SWEEP_STEP: usize = 4_096;

#[derive(Clone, Copy, Debug)]
pub struct ProducerLimits {
    pub memory_bytes: usize,
    pub expiration_ms: i64,
    pub check_interval_ms: u64,
}

pub(super) struct ProducerRoom {
    limits: ProducerLimits,
    /// One for each producer in each partition that it wrote to.
    count: usize,
    /// The logs that the sweep under way has yet to visit, and what it forgets.
    unswept: Vec<LogId>,
    cutoff_ms: i64,
    next_sweep_ms: u64,
    last_crowded_ms: Option<u64>,
    is_crowded: bool,
}

impl ProducerRoom {
    pub fn new<D: Disk>(store: &Store<D, ReplicaState>, limits: ProducerLimits) -> Self {
        Self {
            limits,
            count: (store
                .logs()
                .map(|(id, _)| store.state(id).producers.count()))
            .sum(),
            unswept: Vec::new(),
            cutoff_ms: 0,
            next_sweep_ms: 0,
            last_crowded_ms: None,
            is_crowded: false,
        }
    }

    pub fn has_room(&mut self, now: Now) -> bool {
        let has_room = (self.count + 1) * PRODUCER_BYTES <= self.limits.memory_bytes;
        let is_due = |last_ms| now.steady_ms >= last_ms + CROWDED_SWEEP_MS;
        if !has_room && self.last_crowded_ms.is_none_or(is_due) {
            tracing::warn!(
                "a shard's memory for idempotent producers is spent on {} of them, so new ones wait \
                 until others have been quiet for 5 minutes. Raise --memory, or reuse producers",
                self.count
            );
            (self.last_crowded_ms, self.is_crowded) = (Some(now.steady_ms), true);
            self.next_sweep_ms = now.steady_ms;
        }
        has_room
    }

    pub fn admit(&mut self) {
        self.count += 1;
    }

    pub fn release(&mut self, count: usize) {
        self.count -= count;
    }

    pub fn next_deadline_ms(&self) -> Option<u64> {
        (self.count > 0).then_some(self.next_sweep_ms)
    }

    /// Does a step of the sweep if one is due, and says whether more steps remain.
    pub fn sweep<D: Disk>(&mut self, store: &mut Store<D, ReplicaState>, now: Now) -> bool {
        if self.unswept.is_empty() && now.steady_ms >= self.next_sweep_ms {
            let mut quiet_ms = self.limits.expiration_ms;
            if std::mem::take(&mut self.is_crowded) {
                quiet_ms = quiet_ms.min(RETRY_WINDOW_MS);
            }
            self.cutoff_ms = now.wall_ms.saturating_sub(quiet_ms);
            self.next_sweep_ms = now.steady_ms + self.limits.check_interval_ms;
            self.unswept.extend(store.logs().map(|(id, _)| id));
        }
        let mut seen = 0;
        while seen < SWEEP_STEP
            && let Some(id) = self.unswept.pop()
        {
            if let Some(state) = store.state_mut(id) {
                seen += 1 + state.producers.count();
                self.count -= state.producers.expire(self.cutoff_ms);
            }
        }
        !self.unswept.is_empty()
    }
}
