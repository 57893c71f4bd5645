//! What one replica knows: the state that it derives from its log, and as a leader, its followers.

mod aborts;
mod epochs;
mod gaps;
mod leader;
mod producers;
mod salvaged;
mod transactions;

use std::ops::Range;

use dhara_storage::batch::Header;
use dhara_storage::{EpochStarts, LogState};
use serde::{Deserialize, Serialize};

pub use self::aborts::Lookup;
pub use self::epochs::Epochs;
pub(crate) use self::gaps::Gaps;
pub(crate) use self::leader::{Follower, Leader};
pub use self::producers::{Original, PRODUCER_BYTES, Producers, Sequence, Verdict};
pub use self::salvaged::Salvaged;
pub use self::transactions::{Mark, Open, Party, Transactions};

/// Stored in checkpoints. A leader's appends, a follower's and recovery keep it current through the
/// same function.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ReplicaState {
    pub producers: Producers,
    pub epochs: Epochs,
    /// Records before this are committed. After a crash it may be lower than it was.
    pub high_watermark: i64,
    /// Stored as the annex.
    #[serde(skip)]
    pub transactions: Transactions,
    /// A salvage may have passed over batches beyond the high watermark. A repair brings back their
    /// bytes, but not their part in this state. Stored at the annex's end, where earlier releases do
    /// not look.
    #[serde(skip)]
    pub(crate) may_lack_batches: bool,
}

impl ReplicaState {
    /// What it keeps for each producer.
    pub fn memory_bytes(&self) -> usize {
        self.producers.memory_bytes() + self.transactions.memory_bytes()
    }

    pub fn last_stable(&self) -> i64 {
        self.transactions.last_stable(self.high_watermark)
    }

    /// Forgets the producers that last wrote at or before a time, unless their transactions are open.
    pub(crate) fn expire_producers(&mut self, cutoff_ms: i64) {
        let is_open = |id| self.transactions.party(id).open.is_some();
        self.producers.expire(cutoff_ms, is_open);
        self.transactions.expire(cutoff_ms);
    }

    pub(crate) fn commit(&mut self, high_watermark: i64) {
        self.high_watermark = high_watermark;
        self.transactions.handle_committed(high_watermark);
    }

    /// For an empty log that is to begin at `offset`, after a batch of `epoch`.
    pub(crate) fn begin_at(&mut self, offset: i64, epoch: i32) {
        if offset > 0 {
            self.epochs.apply(epoch, offset - 1);
        }
        self.high_watermark = offset;
    }
}

impl LogState for ReplicaState {
    fn apply(&mut self, batch: &Header, body: &[u8], now_ms: i64) {
        if batch.is_transactional() {
            self.transactions.apply(batch, body, now_ms);
        }
        self.producers.apply(batch, now_ms);
        self.epochs.apply(batch.leader_epoch(), batch.base_offset());
    }

    fn truncate(&mut self, offset: i64) {
        self.producers.truncate(offset);
        self.epochs.truncate(offset);
        self.transactions.truncate(offset);
        self.may_lack_batches &= offset > self.high_watermark;
        self.high_watermark = self.high_watermark.min(offset);
    }

    /// Producers stay, so that their next batches are still judged (KIP-360).
    fn expire(&mut self, offset: i64) {
        self.epochs.expire(offset);
        self.transactions.forget_aborts(offset);
    }

    fn epoch_starts(&self, offsets: Range<i64>) -> EpochStarts {
        self.epochs.starts(offsets)
    }

    fn committed(&self) -> i64 {
        self.high_watermark
    }

    fn annex(&self) -> Vec<u8> {
        if self.transactions.is_empty() && !self.may_lack_batches {
            return Vec::new();
        }
        let mut annex = postcard::to_stdvec(&self.transactions).expect("plain data");
        annex.extend(self.may_lack_batches.then_some(1));
        annex
    }

    fn restore(&mut self, annex: &[u8]) -> bool {
        let Ok((transactions, rest)) = postcard::take_from_bytes(annex) else {
            return false;
        };
        (self.transactions, self.may_lack_batches) = (transactions, rest.first() == Some(&1));
        true
    }
}
