//! What one replica knows: the state that it derives from its log, and as a leader, its followers.

mod epochs;
mod gaps;
mod leader;
mod producers;

use dhara_storage::LogState;
use dhara_storage::batch::Header;
use serde::{Deserialize, Serialize};

pub use self::epochs::Epochs;
pub(crate) use self::gaps::Gaps;
pub(crate) use self::leader::{Follower, Leader};
pub use self::producers::{Original, PRODUCER_BYTES, Producers, Verdict};

/// Stored in checkpoints. A leader's appends, a follower's and recovery keep it current through the
/// same function.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ReplicaState {
    pub producers: Producers,
    pub epochs: Epochs,
    /// Records before this are committed. After a crash it may be lower than it was.
    pub high_watermark: i64,
}

impl ReplicaState {
    /// For an empty log that is to begin at `offset`, after a batch of `epoch`.
    pub(crate) fn begin_at(&mut self, offset: i64, epoch: i32) {
        if offset > 0 {
            self.epochs.apply(epoch, offset - 1);
        }
        self.high_watermark = offset;
    }
}

impl LogState for ReplicaState {
    fn apply(&mut self, batch: &Header, now_ms: i64) {
        self.producers.apply(batch, now_ms);
        self.epochs.apply(batch.leader_epoch(), batch.base_offset());
    }

    fn truncate(&mut self, offset: i64) {
        self.producers.truncate(offset);
        self.epochs.truncate(offset);
        self.high_watermark = self.high_watermark.min(offset);
    }

    /// Producers stay, so that their next batches are still judged (KIP-360).
    fn expire(&mut self, offset: i64) {
        self.epochs.expire(offset);
    }
}
