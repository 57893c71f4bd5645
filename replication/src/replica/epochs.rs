//! Where each leader epoch's batches start in a log. An epoch in which nothing was written has no
//! entry, so the history grows only with restarts and failovers that saw writes.

use std::ops::Range;

use dhara_storage::EpochStarts;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Start {
    epoch: i32,
    offset: i64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Epochs(Vec<Start>);

impl Epochs {
    pub(super) fn apply(&mut self, epoch: i32, offset: i64) {
        if self.0.last().is_none_or(|last| last.epoch < epoch) {
            self.0.reserve_exact(1);
            self.0.push(Start { epoch, offset });
        }
    }

    pub(super) fn truncate(&mut self, offset: i64) {
        self.0.retain(|start| start.offset < offset);
    }

    /// Forgets the epochs that ended before `offset`. The one that ended at it tells whether a
    /// follower that ends there may go on.
    pub(super) fn expire(&mut self, offset: i64) {
        let earlier = self.0.partition_point(|start| start.offset < offset);
        self.0.drain(..earlier.saturating_sub(1));
    }

    /// Takes in that the first of some offsets is of `epoch`, if that seemed to begin only after the
    /// last. Says whether it did.
    pub(crate) fn begin_earlier(&mut self, epoch: i32, offsets: Range<i64>) -> bool {
        let next = self.0.iter_mut().find(|it| it.offset >= offsets.start);
        let late = next.filter(|it| (it.epoch, it.offset) == (epoch, offsets.end));
        late.map(|it| it.offset = offsets.start).is_some()
    }

    pub fn begins_at(&self, offset: i64) -> bool {
        (self.0.binary_search_by_key(&offset, |start| start.offset)).is_ok()
    }

    /// The epoch of the last batch, or -1.
    pub fn last(&self) -> i32 {
        self.0.last().map_or(-1, |last| last.epoch)
    }

    /// Where the first batch of a later epoch starts.
    pub fn start_after(&self, epoch: i32) -> Option<i64> {
        let later = self.0.partition_point(|start| start.epoch <= epoch);
        Some(self.0.get(later)?.offset)
    }

    /// The epoch in which an offset was written, if the log has batches up to it.
    pub fn epoch_at(&self, offset: i64) -> Option<i32> {
        let later = self.0.partition_point(|start| start.offset <= offset);
        Some(self.0[later.checked_sub(1)?].epoch)
    }

    /// Where the epochs of some offsets begin.
    pub(super) fn starts(&self, offsets: Range<i64>) -> EpochStarts {
        let first = self
            .0
            .partition_point(|start| start.offset <= offsets.start);
        let within = self.0[first.saturating_sub(1)..].iter();
        let within = within.take_while(|start| start.offset < offsets.end);
        within.map(|start| (start.offset, start.epoch)).collect()
    }

    /// The latest epoch at or before `epoch` and the offset at which it ended, as a leader in
    /// `current_epoch` whose log ends at `log_end` answers. It knows nothing of later epochs.
    pub fn end_of(&self, epoch: i32, current_epoch: i32, log_end: i64) -> Option<(i32, i64)> {
        if !(0..current_epoch).contains(&epoch) {
            return (epoch == current_epoch).then_some((epoch, log_end));
        }
        let later = self.0.partition_point(|start| start.epoch <= epoch);
        let found = later.checked_sub(1).map_or(epoch, |at| self.0[at].epoch);
        Some((found, self.start_after(epoch).unwrap_or(log_end)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_epoch_ends_where_the_next_with_batches_starts() {
        let mut epochs = Epochs::default();
        for (epoch, offset) in [(1, 0), (1, 5), (4, 10)] {
            epochs.apply(epoch, offset);
        }
        for (asked, answer) in [
            (-1, None),
            (0, Some((0, 0))),
            (1, Some((1, 10))),
            (3, Some((1, 10))),
            (5, Some((4, 20))),
            (6, Some((6, 20))),
            (7, None),
        ] {
            assert_eq!(epochs.end_of(asked, 6, 20), answer, "epoch {asked}");
        }
        assert_eq!(
            [-1, 0, 9, 10].map(|at| epochs.epoch_at(at)),
            [None, Some(1), Some(1), Some(4)]
        );
        epochs.expire(10);
        assert_eq!(epochs.epoch_at(9), Some(1));
        epochs.expire(11);
        assert_eq!([9, 10].map(|at| epochs.epoch_at(at)), [None, Some(4)]);
    }

    #[test]
    fn an_epoch_begins_earlier_only_where_no_other_is_known_to() {
        for (epoch, offsets, start) in
            [(4, 7..10, 7), (3, 7..10, 10), (4, 7..9, 10), (4, 5..10, 10)]
        {
            let mut epochs = Epochs::default();
            epochs.apply(1, 5);
            epochs.apply(4, 10);
            assert_eq!(epochs.begin_earlier(epoch, offsets), start < 10);
            assert_eq!(epochs.start_after(1), Some(start));
        }
    }
}
