//! Keeps a shard's producer state within its memory, and expires it.
//!
//! A producer that is forgotten can write a retry twice. So as the room fills, quiet producers are
//! first only condensed. They are forgotten early only once they have been quiet for longer than
//! clients retry, and until there are such, new ones get an error that they retry.

use dhara_storage::disk::Disk;
use dhara_storage::{LogId, Store};

use super::Now;
use crate::metadata::Image;
use crate::replica::{PRODUCER_BYTES, ReplicaState};

/// librdkafka's delivery timeout, the longest default among the clients.
const RETRY_WINDOW_MS: i64 = 300_000;
const QUIET_MS: i64 = 5_000;
const CROWDED_SWEEP_MS: u64 = 50;
const WARNING_MS: u64 = 10_000;
/// A sweep yields after looking at about this much.
const SWEEP_STEP_BYTES: usize = 1 << 20;

/// How full the room is, in eighths, and what happens from there on.
#[derive(Clone, Copy)]
enum Level {
    CondenseQuiet = 5,
    CondenseAll = 6,
    /// The rest is for producers that the shard knows, so that a flood does not stop them.
    RefuseStrangers = 7,
    Full = 8,
}

#[derive(Clone, Copy, Debug)]
pub struct ProducerLimits {
    pub memory_bytes: usize,
    /// Unless the metadata has another.
    pub expiration_ms: i64,
    pub check_interval_ms: u64,
}

pub(super) struct ProducerRoom {
    limits: ProducerLimits,
    expiration_ms: i64,
    used_bytes: usize,
    /// The logs that the sweep under way has yet to visit, and its cutoffs by the wall clock.
    unswept: Vec<LogId>,
    expire_ms: i64,
    condense_ms: Option<i64>,
    last_sweep_ms: u64,
    next_sweep_ms: u64,
    next_warning_ms: u64,
}

impl ProducerRoom {
    pub fn new<D: Disk>(store: &Store<D, ReplicaState>, limits: ProducerLimits) -> Self {
        let used = store.logs().map(|(id, _)| store.state(id).memory_bytes());
        Self {
            limits,
            expiration_ms: limits.expiration_ms,
            used_bytes: used.sum(),
            unswept: Vec::new(),
            expire_ms: 0,
            condense_ms: None,
            last_sweep_ms: 0,
            next_sweep_ms: 0,
            next_warning_ms: 0,
        }
    }

    pub fn follow_settings(&mut self, image: &Image, node: i32) {
        let live = image.node_setting(node, "producer.id.expiration.ms");
        self.expiration_ms =
            (live.and_then(|it| it.parse().ok())).unwrap_or(self.limits.expiration_ms);
    }

    /// Whether one more producer would take the room past a level.
    fn would_pass(&self, level: Level) -> bool {
        self.used_bytes + PRODUCER_BYTES > self.limits.memory_bytes / 8 * level as usize
    }

    /// Whether a batch can be appended. `would_grow` says whether it needs room.
    pub fn admits(
        &mut self,
        is_stranger: bool,
        would_grow: impl FnOnce() -> bool,
        now: Now,
    ) -> bool {
        if !self.would_pass(Level::CondenseQuiet) || !would_grow() {
            return true;
        }
        self.next_sweep_ms = (self.next_sweep_ms).min(self.last_sweep_ms + CROWDED_SWEEP_MS);
        let limit = if is_stranger {
            Level::RefuseStrangers
        } else {
            Level::Full
        };
        if self.would_pass(limit) && now.steady_ms >= self.next_warning_ms {
            self.next_warning_ms = now.steady_ms + WARNING_MS;
            tracing::warn!(
                "a shard's memory for idempotent producers is spent, so new ones are refused until \
                 others have been quiet for 5 minutes. Raise --memory, or reuse producers"
            );
        }
        !self.would_pass(limit)
    }

    /// Follows a change in what one log's producers take.
    pub fn account(&mut self, before_bytes: usize, after_bytes: usize) {
        self.used_bytes = self.used_bytes + after_bytes - before_bytes;
    }

    pub fn next_deadline_ms(&self) -> Option<u64> {
        (self.used_bytes > 0).then_some(self.next_sweep_ms)
    }

    /// Does a step of the sweep if one is due, and says whether more steps remain.
    pub fn sweep<D: Disk>(&mut self, store: &mut Store<D, ReplicaState>, now: Now) -> bool {
        if self.unswept.is_empty() && now.steady_ms >= self.next_sweep_ms {
            let (kept_ms, quiet_ms) = match self.would_pass(Level::CondenseAll) {
                true => (self.expiration_ms.min(RETRY_WINDOW_MS), Some(0)),
                false => (
                    self.expiration_ms,
                    self.would_pass(Level::CondenseQuiet).then_some(QUIET_MS),
                ),
            };
            self.expire_ms = now.wall_ms.saturating_sub(kept_ms);
            self.condense_ms = quiet_ms.map(|quiet_ms| now.wall_ms - quiet_ms);
            self.last_sweep_ms = now.steady_ms;
            self.next_sweep_ms = now.steady_ms + self.limits.check_interval_ms;
            self.unswept.extend(store.logs().map(|(id, _)| id));
        }
        let mut seen_bytes = 0;
        while seen_bytes < SWEEP_STEP_BYTES
            && let Some(id) = self.unswept.pop()
        {
            if !store.has(id) {
                continue;
            }
            let state = store.state_mut(id);
            let before_bytes = state.memory_bytes();
            state.expire_producers(self.expire_ms);
            if let Some(cutoff_ms) = self.condense_ms {
                state.producers.condense(cutoff_ms, state.high_watermark);
            }
            self.account(before_bytes, state.memory_bytes());
            seen_bytes += PRODUCER_BYTES + before_bytes;
        }
        !self.unswept.is_empty()
    }
}
