//! One reader's check of one partition.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};

use dhara_storage::batch::{self, Header, Record};

use super::seal::{Author, unseal};
use super::{Findings, Promises};
use crate::session::MAX_INFLATED_BYTES;

/// Of one producer. An older gap is forgotten, and its records count as lost.
const MAX_GAPS: usize = 1000;

pub struct Check {
    run: u32,
    partition: i32,
    streams: BTreeMap<Author, Stream>,
    /// This run's records, each counted once.
    distinct: u64,
    /// Records that later ones have overtaken, and that have not come since.
    missing: u64,
    findings: Findings,
}

/// One producer's serial numbers.
struct Stream {
    /// The first that was read. A reader may begin anywhere, so those before it are not missing.
    first: u64,
    next: u64,
    /// The end of each run of numbers below `next` that have not been read, by its start.
    gaps: BTreeMap<u64, u64>,
}

enum Arrival {
    /// After so many that have not come.
    Ahead(u64),
    Late {
        was_missing: bool,
    },
    Again,
}

impl Stream {
    fn starting_at(first: u64) -> Self {
        Self {
            first,
            next: 0,
            gaps: BTreeMap::new(),
        }
    }

    fn receive(&mut self, serial: u64) -> Arrival {
        if serial >= self.next {
            let missing = serial - self.next.max(self.first);
            self.add_gap(self.next, serial);
            self.next = serial.saturating_add(1);
            return Arrival::Ahead(missing);
        }
        let gap = self.gaps.range(..=serial).next_back();
        let Some((&start, &end)) = gap.filter(|(_, end)| serial < **end) else {
            return Arrival::Again;
        };
        self.gaps.remove(&start);
        self.add_gap(start, serial);
        self.add_gap(serial + 1, end);
        let was_missing = serial > self.first;
        Arrival::Late { was_missing }
    }

    /// Of `promised`, those before the first that was read or after the last, which leave no gap.
    fn unread_at_ends(&self, promised: &Range<u64>) -> u64 {
        let overlap = |start: u64, end: u64| {
            (end.min(promised.end)).saturating_sub(start.max(promised.start))
        };
        let before = self.gaps.range(..self.first);
        let before: u64 = before.map(|(&start, &end)| overlap(start, end)).sum();
        before + overlap(self.next, u64::MAX)
    }

    fn add_gap(&mut self, start: u64, end: u64) {
        if start < end {
            self.gaps.insert(start, end);
            if self.gaps.len() > MAX_GAPS {
                self.gaps.pop_first();
            }
        }
    }
}

impl Check {
    pub fn new(run: u32, partition: i32) -> Self {
        Self {
            run,
            partition,
            streams: BTreeMap::new(),
            distinct: 0,
            missing: 0,
            findings: Findings::default(),
        }
    }

    /// Checks the records of `batch` from offset `from` on.
    pub fn read(&mut self, header: &Header, batch: &[u8], from: i64) {
        let is_whole = batch::checksum_holds(batch)
            && batch::visit_records(batch, MAX_INFLATED_BYTES, |record| {
                if record.offset >= from {
                    self.read_record(&record);
                }
                ControlFlow::<()>::Continue(())
            })
            .is_ok();
        if !is_whole {
            let records = header.record_count().max(1) as u64;
            self.findings.checked += records;
            self.findings.damaged += records;
            self.note(header.base_offset(), "the batch is damaged");
        }
    }

    fn read_record(&mut self, record: &Record) {
        self.findings.checked += 1;
        let value = record.value.unwrap_or_default();
        let Some((author, serial)) = unseal(self.partition, record.key, value) else {
            self.findings.damaged += 1;
            return self.note(
                record.offset,
                "the record is damaged, or is not the generator's",
            );
        };
        let stream = self.streams.entry(author);
        let arrival = (stream.or_insert_with(|| Stream::starting_at(serial))).receive(serial);
        match arrival {
            Arrival::Ahead(0) => {}
            Arrival::Ahead(missing) => {
                self.missing = self.missing.saturating_add(missing);
                let fault = format!("{missing} of its producer's records should have come first");
                self.note(record.offset, &fault);
            }
            Arrival::Late { was_missing } => {
                self.missing -= u64::from(was_missing);
                self.findings.reordered += 1;
                self.note(
                    record.offset,
                    "the record follows one that was written later",
                );
            }
            Arrival::Again => {
                self.findings.repeated += 1;
                return self.note(record.offset, "the record has been read before");
            }
        }
        self.distinct += u64::from(author.run == self.run);
    }

    fn note(&mut self, offset: i64, fault: &str) {
        let partition = self.partition;
        (self.findings).note(|| format!("partition {partition}, offset {offset}: {fault}"));
    }

    /// This run's records that have been read, or are known to be lost or damaged.
    pub fn accounted(&self) -> u64 {
        (self.distinct).saturating_add(self.missing.max(self.findings.damaged))
    }

    /// `promises` are the records that must all have been read by now. A damaged record leaves a
    /// gap too, but is not lost as well.
    pub fn findings(&self, promises: &Promises) -> Findings {
        let (run, partition) = (self.run, self.partition);
        let unread = |(producer, promised): (u32, &Range<u64>)| {
            let stream = self.streams.get(&Author { run, producer });
            stream.map_or(promised.end - promised.start, |it| {
                it.unread_at_ends(promised)
            })
        };
        let at_ends: u64 = promises.of(partition).map(unread).sum();
        let mut findings = self.findings.clone();
        findings.lost = (self.missing.saturating_add(at_ends)).saturating_sub(findings.damaged);
        if at_ends > findings.damaged {
            findings.note(|| {
                format!("partition {partition}: {at_ends} of its producers' first or last records are missing")
            });
        }
        findings
    }
}

#[cfg(test)]
mod tests {
    use dhara_storage::batch::{Builder, Codec};

    use super::*;
    use crate::verify::seal;

    const AUTHOR: Author = Author {
        run: 7,
        producer: 1,
    };

    fn value(author: Author, serial: u64, partition: i32) -> Vec<u8> {
        let mut value = vec![9; 40];
        seal(author, serial, partition, Some(b"key"), &mut value);
        value
    }

    fn batch_of(values: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
        let mut builder = Builder::new(Codec::None);
        for value in values {
            builder.push(0, Some(b"key"), Some(&value));
        }
        builder.finish()
    }

    /// Lost, repeated, reordered and damaged, and then the records that are accounted for.
    fn check(batch: &[u8]) -> ([u64; 4], u64) {
        let mut check = Check::new(AUTHOR.run, 0);
        check.read(Header::peek(batch).unwrap(), batch, 0);
        let it = check.findings(&Promises::default());
        assert_eq!(it.is_clean(), it.examples.is_empty(), "{it:?}");
        let counts = [it.lost, it.repeated, it.reordered, it.damaged];
        (counts, check.accounted())
    }

    #[test]
    fn each_fault_in_the_order_is_told_apart() {
        for (serials, expected) in [
            (&[0, 1, 2, 3][..], ([0, 0, 0, 0], 4)),
            (&[5, 6, 7], ([0, 0, 0, 0], 3)),
            (&[0, 3, 4, 6], ([3, 0, 0, 0], 7)),
            (&[0, 1, 0, 1, 2], ([0, 2, 0, 0], 3)),
            (&[0, 2, 1, 3], ([0, 0, 1, 0], 4)),
            (&[1, 0, 2], ([0, 0, 1, 0], 3)),
            (&[0, 4, 2, 2], ([2, 1, 1, 0], 5)),
        ] {
            let batch = batch_of(serials.iter().map(|&serial| value(AUTHOR, serial, 0)));
            assert_eq!(check(&batch), expected, "{serials:?}");
        }
    }

    #[test]
    fn a_record_that_was_not_promised_stands_in_for_none_that_was() {
        let other = Author {
            producer: 2,
            ..AUTHOR
        };
        for (name, serials, promised, lost) in [
            ("all there", &[0, 1, 2][..], 0..3, 0),
            ("more than was promised", &[0, 1, 2], 0..1, 0),
            ("the last two", &[0], 0..3, 2),
            ("the first, beside an extra one", &[1, 2, 3], 0..3, 1),
            ("the first, which was not promised", &[1, 2], 1..3, 0),
            ("the first, which came late", &[2, 0, 1], 0..3, 0),
            ("both ends and a gap", &[1, 3], 0..5, 3),
            ("every one", &[], 0..3, 3),
        ] {
            let ours = serials.iter().map(|&serial| value(AUTHOR, serial, 0));
            let batch = batch_of(ours.chain((0..9).map(|serial| value(other, serial, 0))));
            let (mut check, mut promises) = (Check::new(AUTHOR.run, 0), Promises::default());
            check.read(Header::peek(&batch).unwrap(), &batch, 0);
            promises.add(0, AUTHOR.producer, promised);
            promises.add(1, AUTHOR.producer, 0..100);
            assert_eq!(check.findings(&promises).lost, lost, "{name}");
        }
    }

    #[test]
    fn a_changed_or_misplaced_record_is_damaged_and_not_lost() {
        let flipped = (0..40).map(|at| {
            let mut value = value(AUTHOR, 1, 0);
            value[at] ^= 1;
            value
        });
        for middle in flipped.chain([value(AUTHOR, 1, 5), vec![1, 2, 3]]) {
            let batch = batch_of([value(AUTHOR, 0, 0), middle, value(AUTHOR, 2, 0)]);
            assert_eq!(check(&batch), ([0, 0, 0, 1], 3));
        }
    }

    #[test]
    fn a_batch_whose_checksum_fails_is_all_damaged() {
        let mut batch = batch_of((0..3).map(|serial| value(AUTHOR, serial, 0)));
        batch[30] ^= 1;
        assert_eq!(check(&batch), ([0, 0, 0, 3], 3));
    }

    #[test]
    fn another_runs_records_are_checked_but_stand_in_for_none_of_ours() {
        let other = Author { run: 8, ..AUTHOR };
        let batch = batch_of([value(other, 0, 0), value(AUTHOR, 0, 0), value(other, 0, 0)]);
        assert_eq!(check(&batch), ([0, 1, 0, 0], 1));
    }
}
