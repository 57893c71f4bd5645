//! The batch that ends a transaction in one partition.
//!
//! Its key and value are Kafka's. Two record headers, which clients pass over, are our own: which
//! decision it carries out, and now and then a *page* of the partition's aborted transactions.

use serde::{Deserialize, Serialize};

use super::record::take_record;
use super::{Builder, Codec, Header};

const SERIAL_HEADER: &[u8] = b"serial";
const PAGE_HEADER: &[u8] = b"aborted";
const ENTRY_BYTES: usize = 3 * size_of::<i64>();

/// A producer id, with one of its epochs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Producer {
    pub id: i64,
    pub epoch: i16,
}

/// A record in a transaction coordinator's log, and the leader epoch in which it was read there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub coordinator_epoch: i32,
    pub serial: i64,
}

impl Stamp {
    /// Whether its record is the later one. Offsets go back only after an unclean election.
    pub fn follows(self, other: Self) -> bool {
        self.serial > other.serial
            || (self.serial < other.serial && self.coordinator_epoch > other.coordinator_epoch)
    }
}

/// The end of a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marker {
    pub producer: Producer,
    pub commits: bool,
    /// Of the decision.
    pub stamp: Stamp,
}

/// A transaction that was aborted, with the offsets of its first record and of its marker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Aborted {
    pub producer_id: i64,
    pub first_offset: i64,
    pub marker_offset: i64,
}

impl Marker {
    /// The whole batch.
    pub fn encode(&self, now_ms: i64, page: &[Aborted]) -> Vec<u8> {
        let key = [0, 0, 0, u8::from(self.commits)];
        let value = [&[0, 0][..], &self.stamp.coordinator_epoch.to_be_bytes()].concat();
        let numbers = page
            .iter()
            .flat_map(|it| [it.producer_id, it.first_offset, it.marker_offset]);
        let (serial, page) = (
            self.stamp.serial.to_be_bytes(),
            Vec::from_iter(numbers.flat_map(i64::to_be_bytes)),
        );
        let headers = [
            (SERIAL_HEADER, Some(&serial[..])),
            (PAGE_HEADER, Some(&page[..])),
        ];
        Builder::new(Codec::None)
            .producer(self.producer.id, self.producer.epoch, -1)
            .control()
            .push_with_headers(
                now_ms,
                Some(&key),
                Some(&value),
                &headers[..1 + usize::from(!page.is_empty())],
            )
            .finish()
    }

    /// The marker that a batch is, if it is one, and its page.
    pub fn decode(header: &Header, mut body: &[u8]) -> Option<(Self, Vec<Aborted>)> {
        let record = header
            .is_control()
            .then(|| take_record(&mut body, header))??;
        let (&[0, 0, 0, kind @ (0 | 1)], &[0, 0, a, b, c, d]) = (record.key?, record.value?) else {
            return None;
        };
        let named = |name| record.headers.clone().find(|it| it.0 == name)?.1;
        let entry = |entry: &[u8; ENTRY_BYTES]| {
            let number = |place: usize| i64::from_be_bytes(entry.as_chunks().0[place]);
            Aborted {
                producer_id: number(0),
                first_offset: number(1),
                marker_offset: number(2),
            }
        };
        let marker = Self {
            producer: header.producer(),
            commits: kind == 1,
            stamp: Stamp {
                coordinator_epoch: i32::from_be_bytes([a, b, c, d]),
                serial: i64::from_be_bytes(named(SERIAL_HEADER)?.try_into().ok()?),
            },
        };
        let page = named(PAGE_HEADER).unwrap_or_default().as_chunks().0;
        Some((marker, page.iter().map(entry).collect()))
    }
}

#[cfg(test)]
mod tests {
    use super::super::{HEADER_BYTES, checksum_holds};
    use super::*;

    #[test]
    fn a_marker_and_its_page_are_read_as_they_were_written() {
        let entry = |at| Aborted {
            producer_id: 1,
            first_offset: at,
            marker_offset: at + 1,
        };
        for (commits, page) in [(true, vec![]), (false, vec![entry(2), entry(1 << 40)])] {
            let marker = Marker {
                producer: Producer { id: 7, epoch: 3 },
                commits,
                stamp: Stamp {
                    coordinator_epoch: 9,
                    serial: 1 << 33,
                },
            };
            let batch = marker.encode(5, &page);
            let header = Header::peek(&batch).unwrap();
            assert!(
                checksum_holds(&batch) && header.is_transactional() && header.next_offset() == 1
            );
            assert_eq!(
                Marker::decode(header, &batch[HEADER_BYTES..]),
                Some((marker, page))
            );
            assert_eq!(
                Marker::decode(header, &batch[HEADER_BYTES..batch.len() - 1]),
                None
            );
        }
    }
}
