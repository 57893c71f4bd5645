//! What a verified value opens with. All fields are big-endian.
//!
//! | Bytes | Field |
//! |---|---|
//! | 8 | When the record was due |
//! | 4 | The run, drawn at random |
//! | 4 | The producer, within the run |
//! | 8 | How many records that producer wrote to the partition before |
//! | 4 | CRC-32C of the partition's number, the key, and the rest of the value |

use bytes::{Buf, BufMut};
use crc32c::{crc32c, crc32c_append};

use crate::workload::DUE_BYTES;

pub const SEAL_BYTES: usize = 28;
const CHECKSUM_AT: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Author {
    pub run: u32,
    pub producer: u32,
}

/// Seals a value that has its due time, and is at least [`SEAL_BYTES`] long.
pub fn seal(author: Author, serial: u64, partition: i32, key: Option<&[u8]>, value: &mut [u8]) {
    let mut fields = &mut value[DUE_BYTES..];
    fields.put_u32(author.run);
    fields.put_u32(author.producer);
    fields.put_u64(serial);
    let checksum = checksum(partition, key, value);
    value[CHECKSUM_AT..SEAL_BYTES].copy_from_slice(&checksum.to_be_bytes());
}

/// The author and serial number of a record that is whole, and in its own partition.
pub fn unseal(partition: i32, key: Option<&[u8]>, value: &[u8]) -> Option<(Author, u64)> {
    let mut fields = value.get(DUE_BYTES..SEAL_BYTES)?;
    let author = Author {
        run: fields.get_u32(),
        producer: fields.get_u32(),
    };
    let serial = fields.get_u64();
    (fields.get_u32() == checksum(partition, key, value)).then_some((author, serial))
}

fn checksum(partition: i32, key: Option<&[u8]>, value: &[u8]) -> u32 {
    let parts = [
        key.unwrap_or_default(),
        &value[..CHECKSUM_AT],
        &value[SEAL_BYTES..],
    ];
    (parts.into_iter()).fold(crc32c(&partition.to_be_bytes()), crc32c_append)
}
