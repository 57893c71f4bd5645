//! What retention and compaction have done to a log, and what they are due to do. Free of I/O.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::contents::Contents;
use super::sealed::{Sealed, bytes_of};
use super::{Log, LogState};
use crate::layout::Name;

const MAX_HORIZONS: usize = 8;

/// How much of a log is kept. A negative value sets no limit.
#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub ms: i64,
    pub bytes: i64,
}

/// The ages at which a segment is sealed without waiting for an append.
#[derive(Clone, Copy, Debug)]
pub struct Aging {
    /// Since its first append.
    pub since_append_ms: i64,
    /// Since its first record's time.
    pub since_timestamp_ms: i64,
    /// Since its first append, if no record has a time. It can expire only once it is sealed.
    pub without_timestamps_ms: i64,
}

impl Aging {
    pub(crate) fn has_passed(self, segment: &Contents, now_ms: i64) -> bool {
        let age_ms = now_ms.saturating_sub(segment.first_append_ms);
        age_ms > self.since_append_ms
            || now_ms.saturating_sub(segment.first_ms()) > self.since_timestamp_ms
            || (segment.max_timestamp < 0 && age_ms > self.without_timestamps_ms)
    }
}

/// When a log is compacted, under Kafka's names.
#[derive(Clone, Copy, Debug)]
pub struct Compaction {
    pub min_dirty_ratio: f64,
    pub min_lag_ms: i64,
    pub max_lag_ms: i64,
    pub delete_retention_ms: i64,
    /// If records also expire, only segments of about one age are merged.
    pub retention_ms: Option<i64>,
    /// Segments are merged up to this size.
    pub segment_bytes: u32,
}

/// How far a log's records have got.
#[derive(Clone, Copy, Debug)]
pub struct Spread {
    /// Only records before this are compacted.
    pub committed: i64,
    /// Every replica has those before this. Only such tombstones are dropped.
    pub everywhere: i64,
}

/// The tombstones before an offset had been through a compaction by some time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Horizon {
    before: i64,
    since_ms: i64,
}

/// Stored in checkpoints.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Upkeep {
    /// The first offset that may be read. The first segment may begin before it.
    pub start: i64,
    /// The segments before this have been dropped.
    pub dropped: i64,
    /// No key has two records before this.
    pub cleaned: i64,
    /// Tombstones before this may be missing. So is all that they deleted.
    pub purged: i64,
    /// In order of offset.
    horizons: Vec<Horizon>,
    /// The last that was given out.
    pub edition: u32,
    /// The segment that a compaction is writing.
    pub draft: Option<Name>,
    /// Segments that are no longer the log's, and whose files may still be there. Oldest first.
    pub garbage: Vec<Name>,
    /// How many have left `garbage` in this run.
    #[serde(skip)]
    pub swept: u64,
}

/// A compaction that is due.
pub(crate) struct Due {
    /// How many segments it covers.
    pub segments: usize,
    pub purge_before: i64,
    /// The share of those segments that has not been compacted.
    pub dirty_ratio: f64,
}

impl Upkeep {
    pub fn begin_draft(&mut self, base_offset: i64) -> Name {
        self.edition = self.edition.checked_add(1).unwrap_or(1);
        *self.draft.insert(Name {
            base_offset,
            edition: self.edition,
        })
    }

    pub fn abandon_draft(&mut self) {
        self.garbage.extend(self.draft.take());
    }

    /// Takes in that all before `end` has been compacted. `has_tombstones` speaks of the part that
    /// had not been before.
    pub fn handle_cleaned(
        &mut self,
        end: i64,
        purged_before: i64,
        has_tombstones: bool,
        now_ms: i64,
    ) {
        self.cleaned = self.cleaned.max(end);
        self.horizons.retain(|it| it.before > purged_before);
        if has_tombstones {
            self.horizons.push(Horizon {
                before: end,
                since_ms: now_ms,
            });
        }
        // The tombstones of the one that goes wait with those of the next, which is closest in time.
        if self.horizons.len() > MAX_HORIZONS {
            let gap = |at: &usize| self.horizons[at + 1].since_ms - self.horizons[at - 1].since_ms;
            let closest = (1..MAX_HORIZONS).min_by_key(gap).expect("several");
            self.horizons.remove(closest);
        }
    }
}

impl<S: LogState> Log<S> {
    pub fn bytes(&self) -> u64 {
        let open = self.open.iter().map(|open| u64::from(open.end()));
        self.sealed.bytes() + open.sum::<u64>()
    }

    /// How many sealed segments end at or before an offset.
    pub fn sealed_by(&self, offset: i64) -> usize {
        match offset >= self.open[0].base_offset() {
            true => self.sealed.len(),
            false => self.sealed.count_before(offset + 1).saturating_sub(1),
        }
    }

    /// Where the log starts once the segments that end by `committed` have had their time. As in
    /// Kafka, a segment goes for its size only if that leaves as much as is to be kept.
    pub fn expiry(&self, retention: Retention, committed: i64, now_ms: i64) -> i64 {
        let sealed = (self.sealed.iter().enumerate())
            .map(|(number, it)| (self.boundary(number + 1), it.bytes, it.newest_ms()));
        let open = self.open.iter().map(|it| &it.contents).map(|it| {
            let newest_ms = if it.max_timestamp < 0 {
                now_ms
            } else {
                it.max_timestamp
            };
            (it.next_offset, it.bytes, newest_ms)
        });
        let (mut start, mut left) = (self.upkeep.start, self.bytes());
        for (end, bytes, newest_ms) in sealed.chain(open) {
            left -= u64::from(bytes);
            let is_spare = u64::try_from(retention.bytes).is_ok_and(|kept| left >= kept);
            let is_old = (0..now_ms.saturating_sub(newest_ms)).contains(&retention.ms);
            if end > start && (end > committed || !(is_spare || is_old)) {
                break;
            }
            start = start.max(end);
        }
        start
    }

    /// The compaction that is due, if any, among the segments before `sealed_before`.
    pub fn due(
        &self,
        policy: Compaction,
        spread: Spread,
        sealed_before: i64,
        now_ms: i64,
    ) -> Option<Due> {
        let upkeep = &self.upkeep;
        let eligible = self.sealed_by(spread.committed.min(sealed_before));
        let clean = self.sealed_by(upkeep.cleaned).min(eligible);
        let is_ripe = |sealed: &&Sealed| {
            policy.min_lag_ms == 0 || now_ms.saturating_sub(sealed.newest_ms()) >= policy.min_lag_ms
        };
        let segments = clean
            + self.sealed[clean..eligible]
                .iter()
                .take_while(is_ripe)
                .count();
        let dirty = &self.sealed[clean..segments];
        let all_bytes = self.sealed.bytes() - bytes_of(&self.sealed[segments..]);
        let dirty_ratio = bytes_of(dirty) as f64 / all_bytes.max(1) as f64;
        let is_late = |sealed: &Sealed| now_ms.saturating_sub(sealed.first_ms) > policy.max_lag_ms;
        let has_passed = |horizon: &&Horizon| {
            horizon.before <= spread.everywhere.min(self.boundary(segments))
                && now_ms.saturating_sub(horizon.since_ms) >= policy.delete_retention_ms
        };
        let passed = upkeep.horizons.iter().take_while(has_passed).last();
        let is_due = dirty_ratio > policy.min_dirty_ratio || dirty.iter().any(is_late);
        (segments > 0 && (is_due || passed.is_some())).then(|| Due {
            segments,
            purge_before: passed.map_or(0, |horizon| horizon.before),
            dirty_ratio,
        })
    }

    /// Takes sealed segments out of the log, perhaps for one that has the same offsets.
    pub fn discard(&mut self, numbers: Range<usize>, replacement: Option<Sealed>) {
        let names = self.sealed[numbers.clone()].iter().map(Sealed::name);
        self.upkeep.garbage.extend(names);
        self.sealed.replace(numbers, replacement);
        if replacement.is_none() {
            self.upkeep.dropped = self.boundary(0);
            self.state.expire(self.upkeep.dropped);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_horizons_stay_few_and_none_comes_early_or_is_put_off_for_ever() {
        let mut upkeep = Upkeep::default();
        for step in 1..=1_000 {
            upkeep.handle_cleaned(step, 0, true, 10 * step);
        }
        let horizons = &upkeep.horizons;
        assert!(horizons.iter().all(|it| it.since_ms == 10 * it.before));
        assert_eq!(horizons.len(), MAX_HORIZONS);
        assert_eq!(
            (horizons[0].before, horizons[MAX_HORIZONS - 1].before),
            (1, 1_000)
        );
        assert!(
            horizons
                .windows(2)
                .all(|it| it[1].before - it[0].before < 400),
            "{horizons:?}"
        );
    }
}
