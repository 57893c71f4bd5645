//! What is known of some batches apart from their bytes, free of I/O.
//!
//! A checksum leaves out a batch's offset, length and leader epoch. Those are held against its
//! neighbours, and against what the checkpoint and the index say.

use crate::batch::{self, Header};
use crate::index::file::Point;

/// The offset of an end that nothing pins down.
pub(crate) const ANY_OFFSET: i64 = i64::MAX;

/// Where leader epochs begin, as offset and epoch, in order.
pub type EpochStarts = Vec<(i64, i32)>;

#[derive(Clone, Debug)]
pub(crate) struct Outline {
    /// Where the last batch ends.
    pub end: Point,
    /// Compaction may have dropped batches.
    pub may_have_gaps: bool,
    /// Any epoch will do before the first of these.
    pub epochs: EpochStarts,
}

impl Point {
    /// Where a batch that stands here ends.
    pub fn after(self, batch: &Header) -> Self {
        Self {
            key: batch.next_offset(),
            position: self.position + batch.total_bytes() as u32,
        }
    }
}

/// The epoch in which an offset was written, if that is known.
pub(crate) fn epoch_at(epochs: &[(i64, i32)], offset: i64) -> Option<i32> {
    let later = epochs.partition_point(|(start, _)| *start <= offset);
    Some(epochs[later.checked_sub(1)?].1)
}

impl Outline {
    /// Whether a batch with this header may stand where the last one ended.
    pub fn admits(&self, batch: &Header, at: Point) -> bool {
        let (base, delta) = (batch.base_offset(), batch.last_offset_delta());
        let (Some(next_offset), 0..) = (base.checked_add(i64::from(delta) + 1), delta) else {
            return false;
        };
        let position = u64::from(at.position) + batch.total_bytes() as u64;
        let fits = match position.cmp(&self.end.position.into()) {
            std::cmp::Ordering::Less => next_offset < self.end.key,
            std::cmp::Ordering::Equal => next_offset == self.end.key || self.end.key == ANY_OFFSET,
            std::cmp::Ordering::Greater => false,
        };
        fits && self.may_follow(base, at.key)
            && epoch_at(&self.epochs, base).is_none_or(|epoch| epoch == batch.leader_epoch())
    }

    /// Whether a batch may start at `base` if the last one ended at `offset`.
    pub fn may_follow(&self, base: i64, offset: i64) -> bool {
        base == offset || (self.may_have_gaps && base > offset)
    }

    /// Whether `bytes` are all the batches from `at` to the end, and sound.
    pub fn holds_for(&self, bytes: &[u8], mut at: Point) -> bool {
        for (header, batch) in batch::batches(bytes) {
            if !self.admits(header, at) || !batch::checksum_holds(batch) {
                return false;
            }
            at = at.after(header);
        }
        at.position == self.end.position
    }
}
