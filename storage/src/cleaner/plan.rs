//! Chooses which segments to rewrite, and which of them to merge.

use std::ops::Range;

/// Bounds what one step turns into garbage.
const MAX_RUN: usize = 1_024;
/// A segment that loses nothing is rewritten only to be merged with a good part of its size, or if
/// it is this small. Each byte is then copied a few times, and not at every pass.
const SMALL_BYTES: u64 = 64 << 10;
const MERGE_RATIO: u64 = 2;

/// What a survey has found of one segment.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Tally {
    pub offsets: i64,
    pub bytes: u32,
    /// The span of time that it ages from. A segment expires by its newest record, so an old one that
    /// kept being merged with new ones never would.
    pub era: i64,
    pub records: u64,
    pub keyed: u64,
    pub markers: u64,
    /// One with two reasons to go may be counted twice.
    pub dropped: u64,
    pub has_spare_headers: bool,
}

impl Tally {
    fn changes(&self) -> bool {
        self.dropped > 0 || self.has_spare_headers
    }

    /// An estimate.
    fn kept_bytes(&self) -> u64 {
        let share = self.dropped.min(self.records) as f64 / self.records.max(1) as f64;
        (f64::from(self.bytes) * (1.0 - share)) as u64
    }
}

/// The runs of segments that become one segment each, in order.
pub(super) fn runs(tallies: &[Tally], segment_bytes: u32) -> Vec<Range<usize>> {
    let (mut runs, mut start) = (Vec::new(), 0);
    while start < tallies.len() {
        let (mut offsets, mut most_bytes, mut kept_bytes) = (0, 0, 0);
        // Positions and offset deltas have 32 bits, however wrong the estimates are.
        let fits = |tally: &&Tally| {
            offsets += tally.offsets;
            most_bytes += u64::from(tally.bytes);
            kept_bytes += tally.kept_bytes();
            tally.era == tallies[start].era
                && offsets <= i32::MAX.into()
                && most_bytes <= i32::MAX as u64
                && kept_bytes <= segment_bytes.into()
        };
        let end = start
            + (tallies[start..]
                .iter()
                .take(MAX_RUN)
                .take_while(fits)
                .count())
            .max(1);
        let mut rest: u64 = tallies[start..end].iter().map(Tally::kept_bytes).sum();
        let is_left_alone = |tally: &&Tally| {
            rest -= tally.kept_bytes();
            !tally.changes() && tally.kept_bytes() > SMALL_BYTES.max(MERGE_RATIO * rest)
        };
        start += tallies[start..end].iter().take_while(is_left_alone).count();
        if end - start > 1 || tallies[start..end].iter().any(Tally::changes) {
            runs.push(start..end);
        }
        start = end;
    }
    runs
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u32 = 1 << 20;

    #[test]
    fn what_shrinks_is_rewritten_and_what_is_small_is_merged() {
        type Case = (
            &'static str,
            &'static [(u32, u64)],
            &'static [(usize, usize)],
        );
        let cases: [Case; 7] = [
            ("full and unchanged", &[(100 * MIB, 0); 3], &[]),
            (
                "one changes",
                &[(100 * MIB, 0), (100 * MIB, 1), (100 * MIB, 0)],
                &[(1, 2)],
            ),
            (
                "halves fit in pairs",
                &[(100 * MIB, 50); 4],
                &[(0, 2), (2, 4)],
            ),
            ("tiny ones", &[(100, 0); 5], &[(0, 5)]),
            (
                "a large one stays",
                &[(50 * MIB, 0), (100, 0), (100, 0)],
                &[(1, 3)],
            ),
            ("equals merge", &[(MIB, 0), (MIB, 0)], &[(0, 2)]),
            (
                "the input is bounded",
                &[(1_000 * MIB, 100); 3],
                &[(0, 2), (2, 3)],
            ),
        ];
        for (name, segments, expected) in cases {
            let tally = |&(bytes, dropped): &(u32, u64)| Tally {
                offsets: 100,
                bytes,
                records: 100,
                dropped,
                ..Tally::default()
            };
            let found = runs(&Vec::from_iter(segments.iter().map(tally)), 100 * MIB);
            let found = Vec::from_iter(found.iter().map(|run| (run.start, run.end)));
            assert_eq!(found, expected, "{name}");
        }
    }

    #[test]
    fn segments_of_different_eras_stay_apart() {
        let tiny = |era| Tally {
            bytes: 100,
            era,
            ..Tally::default()
        };
        assert_eq!(runs(&[0, 0, 1, 2, 2].map(tiny), MIB), [0..2, 3..5]);
    }

    #[test]
    fn a_run_spans_no_more_offsets_than_an_index_can_hold() {
        let wide = Tally {
            offsets: 1_000_000_000,
            bytes: 100,
            ..Tally::default()
        };
        assert_eq!(runs(&[wide; 4], MIB), [0..2, 2..4]);
    }
}
