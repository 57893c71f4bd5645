//! What clients were told about one partition, and whether its log bears that out. No I/O.

use std::cmp::Ordering;
use std::collections::{HashMap, HashSet};

use dhara_storage::batch::Header;

use crate::traffic::PRODUCERS_PART;

/// Tells one batch from every other, and from a changed copy of itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stamp {
    producer: i64,
    sequence: i32,
    records: i32,
    digest: u32,
}

impl Stamp {
    pub fn of(batch: &[u8]) -> Self {
        let header = Header::peek(batch).unwrap();
        Self {
            producer: header.producer_id(),
            sequence: header.base_sequence(),
            records: header.record_count(),
            digest: crc32c::crc32c(&batch[PRODUCERS_PART..]),
        }
    }
}

/// A batch and its first offset.
pub type Entry = (i64, Stamp);

pub fn entry(batch: &[u8]) -> Entry {
    (Header::peek(batch).unwrap().base_offset(), Stamp::of(batch))
}

#[derive(Debug, PartialEq, Eq)]
pub enum Violation {
    /// Nobody sent these bytes.
    Foreign(Entry),
    /// The batch does not start where the last one ended.
    Gap(Entry),
    Repeated(Entry),
    /// The batch came before one that its producer sent earlier.
    Early(Entry),
    /// An acknowledged batch is not at its offset.
    Lost(Entry),
    /// A batch that a consumer read is not at its offset.
    TakenBack(Entry),
}

#[derive(Default)]
pub struct History {
    pub sent: HashSet<Stamp>,
    pub acknowledged: Vec<Entry>,
    pub read: Vec<Entry>,
}

impl History {
    /// Checks a whole log. A batch that was neither acknowledged nor read may be there or not.
    pub fn check(&self, log: &[Entry]) -> Result<(), Violation> {
        let (mut end, mut sequences) = (0, HashMap::new());
        for &entry @ (offset, stamp) in log {
            let next = sequences.entry(stamp.producer).or_insert(0);
            if !self.sent.contains(&stamp) {
                return Err(Violation::Foreign(entry));
            }
            if offset != end {
                return Err(Violation::Gap(entry));
            }
            match stamp.sequence.cmp(next) {
                Ordering::Less => return Err(Violation::Repeated(entry)),
                Ordering::Greater => return Err(Violation::Early(entry)),
                Ordering::Equal => *next += stamp.records,
            }
            end += i64::from(stamp.records);
        }
        let held: HashSet<_> = log.iter().collect();
        let missing = |entries: &[Entry]| entries.iter().find(|e| !held.contains(e)).copied();
        let lost = missing(&self.acknowledged).map(Violation::Lost);
        (lost.or(missing(&self.read).map(Violation::TakenBack))).map_or(Ok(()), Err)
    }
}

#[test]
fn the_check_finds_each_kind_of_violation() {
    use Violation::{Early, Foreign, Gap, Lost, Repeated, TakenBack};

    let stamp = |producer, sequence, digest| Stamp {
        producer,
        sequence,
        records: 2,
        digest,
    };
    let [a, b, c, other] = [
        stamp(1, 0, 0),
        stamp(1, 2, 0),
        stamp(1, 4, 0),
        stamp(2, 0, 0),
    ];
    let changed = stamp(1, 2, 1);
    let history = History {
        sent: [a, b, c, other].into(),
        acknowledged: vec![(0, a)],
        read: vec![(2, b)],
    };
    for (log, verdict) in [
        (vec![(0, a), (2, b)], Ok(())),
        (vec![(0, a), (2, b), (4, other), (6, c)], Ok(())),
        (vec![], Err(Lost((0, a)))),
        (vec![(0, other), (2, a), (4, b)], Err(Lost((0, a)))),
        (vec![(0, a)], Err(TakenBack((2, b)))),
        (vec![(0, a), (2, other), (4, b)], Err(TakenBack((2, b)))),
        (vec![(0, a), (2, b), (4, b)], Err(Repeated((4, b)))),
        (vec![(0, a), (2, c), (4, b)], Err(Early((2, c)))),
        (vec![(0, a), (3, b)], Err(Gap((3, b)))),
        (vec![(0, a), (2, changed)], Err(Foreign((2, changed)))),
    ] {
        assert_eq!(history.check(&log), verdict, "{log:?}");
    }
}
