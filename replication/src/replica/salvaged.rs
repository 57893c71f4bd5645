//! A replica's state while a salvage replays its log, which may pass over batches.

use std::ops::Range;

use dhara_storage::batch::Header;
use dhara_storage::{EpochStarts, LogState};
use serde::{Deserialize, Serialize};

use super::ReplicaState;

/// It is stored as a [`ReplicaState`], and marks that if it may have missed a batch.
#[derive(Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Salvaged {
    state: ReplicaState,
    /// After the last batch that was replayed.
    #[serde(skip)]
    next: Option<i64>,
}

impl LogState for Salvaged {
    fn apply(&mut self, batch: &Header, body: &[u8], now_ms: i64) {
        // The checkpoint has seen at least what it calls committed.
        let seen = self.next.replace(batch.next_offset());
        self.state.may_lack_batches |= batch.base_offset() > seen.unwrap_or(self.committed());
        self.state.apply(batch, body, now_ms);
    }

    fn truncate(&mut self, offset: i64) {
        self.state.truncate(offset);
    }

    fn expire(&mut self, offset: i64) {
        self.state.expire(offset);
    }

    fn epoch_starts(&self, offsets: Range<i64>) -> EpochStarts {
        self.state.epoch_starts(offsets)
    }

    fn committed(&self) -> i64 {
        self.state.committed()
    }

    fn annex(&self) -> Vec<u8> {
        self.state.annex()
    }

    fn restore(&mut self, annex: &[u8]) -> bool {
        self.state.restore(annex)
    }
}

#[cfg(test)]
mod tests {
    use dhara_storage::batch;

    use super::*;

    #[test]
    fn a_gap_is_remembered_until_the_log_is_cut_to_its_high_watermark() {
        for (name, replayed, cut, expected) in [
            ("no gap", &[5, 6, 7][..], 9, false),
            ("a gap before the first", &[6, 7], 9, true),
            ("a gap between two", &[5, 7], 9, true),
            ("cut beyond the high watermark", &[6, 7], 6, true),
            ("cut to it", &[6, 7], 5, false),
        ] {
            let mut salvaged = Salvaged::default();
            salvaged.state.commit(5);
            for &offset in replayed {
                salvaged.apply(&batch::filler(offset..offset + 1, 0), &[], 0);
            }
            let stored = postcard::to_stdvec(&salvaged).unwrap();
            let mut state: ReplicaState = postcard::from_bytes(&stored).unwrap();
            let annex = salvaged.annex();
            assert!(annex.is_empty() || state.restore(&annex), "{name}");
            state.truncate(cut);
            assert_eq!(state.may_lack_batches, expected, "{name}");
        }
    }
}
