//! Makes the checksums of record batches hold again, so that a changed one gets past them.

use dhara_storage::batch::{HEADER_BYTES, Header};

const LENGTH_AT: usize = 8;
const CHECKSUM_AT: usize = 17;

/// Takes all of `bytes` for one batch, and sets its length too.
pub fn batch(bytes: &mut [u8]) {
    if bytes.len() >= HEADER_BYTES {
        let length = (bytes.len() - LENGTH_AT - 4) as u32;
        bytes[LENGTH_AT..][..4].copy_from_slice(&length.to_be_bytes());
        let checksum = crc32c::crc32c(&bytes[CHECKSUM_AT + 4..]);
        bytes[CHECKSUM_AT..][..4].copy_from_slice(&checksum.to_be_bytes());
    }
}

/// Seals whatever looks like a whole batch, wherever in a message or a frame it lies.
pub fn batches_within(bytes: &mut [u8]) {
    let mut at = 0;
    while at < bytes.len() {
        let header = Header::peek(&bytes[at..]).filter(|it| is_likely(it));
        match header.and_then(|it| Some(at + it.total_bytes()).filter(|end| *end <= bytes.len())) {
            Some(end) => batch(&mut bytes[std::mem::replace(&mut at, end)..end]),
            None => at += 1,
        }
    }
}

/// The fields around a batch can pass for the start of one, but seldom for this much.
fn is_likely(header: &Header) -> bool {
    header.codec().is_some() && (-1..1000).contains(&header.leader_epoch())
}
