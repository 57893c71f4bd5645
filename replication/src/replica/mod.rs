//! What a replica derives from its log's batches. It is stored in checkpoints, and appends and
//! recovery keep it current through the same function.

mod epochs;
mod producers;

use dhara_storage::LogState;
use dhara_storage::batch::Header;
use serde::{Deserialize, Serialize};

pub use self::epochs::Epochs;
pub use self::producers::{Original, PRODUCER_BYTES, Producers, Verdict};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ReplicaState {
    pub producers: Producers,
    pub epochs: Epochs,
}

impl LogState for ReplicaState {
    fn apply(&mut self, batch: &Header, now_ms: i64) {
        self.producers.apply(batch, now_ms);
        self.epochs.apply(batch.leader_epoch(), batch.base_offset());
    }

    fn truncate(&mut self, offset: i64) {
        self.producers = Producers::default();
        self.epochs.truncate(offset);
    }
}
