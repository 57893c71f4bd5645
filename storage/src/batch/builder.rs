//! Writing batches as a producer does, for the load generator and for tests.

use zerocopy::{FromBytes, IntoBytes};

use super::header::{CONTROL, MAGIC, TRANSACTIONAL};
use super::{Codec, Header, NO_TIMESTAMP, RecordHeader, record};

/// Collects records into one batch, with base offset 0 and create-time timestamps.
///
/// ```
/// use dhara_storage::batch::{Builder, Codec, checksum_holds};
///
/// let batch = Builder::new(Codec::Lz4)
///     .producer(7, 0, 0)
///     .push(1_700_000_000_000, Some(b"key"), Some(b"value"))
///     .finish();
/// assert!(checksum_holds(&batch));
/// ```
#[derive(Clone, Debug)]
pub struct Builder {
    codec: Codec,
    header: Header,
    plain: Vec<u8>,
}

impl Builder {
    /// An empty batch from a producer that is not idempotent.
    pub fn new(codec: Codec) -> Self {
        let header = Header {
            base_offset: 0.into(),
            length: 0.into(),
            leader_epoch: (-1).into(),
            magic: MAGIC,
            crc: 0.into(),
            attributes: (codec as u16).into(),
            last_offset_delta: (-1).into(),
            base_timestamp: NO_TIMESTAMP.into(),
            max_timestamp: NO_TIMESTAMP.into(),
            producer_id: (-1).into(),
            producer_epoch: (-1).into(),
            base_sequence: (-1).into(),
            record_count: 0.into(),
        };
        Builder {
            codec,
            header,
            plain: Vec::new(),
        }
    }

    /// Makes the batch an idempotent producer's.
    pub fn producer(&mut self, id: i64, epoch: i16, base_sequence: i32) -> &mut Self {
        set_producer(&mut self.header, id, epoch, base_sequence);
        self
    }

    /// Makes the batch part of its producer's transaction.
    pub fn transactional(&mut self) -> &mut Self {
        self.header.attributes |= TRANSACTIONAL;
        self
    }

    pub(super) fn control(&mut self) -> &mut Self {
        self.header.attributes |= CONTROL;
        self.transactional()
    }

    /// Adds a record without headers.
    pub fn push(
        &mut self,
        timestamp_ms: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
    ) -> &mut Self {
        self.push_with_headers(timestamp_ms, key, value, &[])
    }

    /// Adds a record.
    pub fn push_with_headers(
        &mut self,
        timestamp_ms: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[RecordHeader<'_>],
    ) -> &mut Self {
        let header = &mut self.header;
        let index = header.record_count();
        if index == 0 {
            header.base_timestamp.set(timestamp_ms);
        }
        header
            .max_timestamp
            .set(header.max_timestamp().max(timestamp_ms));
        header.last_offset_delta.set(index);
        header.record_count.set(index + 1);
        let timestamp_delta = timestamp_ms.wrapping_sub(header.base_timestamp.get());
        record::put(
            &mut self.plain,
            index,
            timestamp_delta,
            key,
            value,
            headers.iter().copied(),
        );
        self
    }

    /// The whole batch, compressed and checksummed.
    pub fn finish(&self) -> Vec<u8> {
        let mut batch = self.header.as_bytes().to_vec();
        self.codec.compress(&self.plain, &mut batch);
        let (header, body) = split_mut(&mut batch);
        header.seal(body);
        batch
    }
}

/// A batch without records that takes up some offsets, or as many of them as one can. Its header is
/// all of it.
pub fn filler(offsets: std::ops::Range<i64>, leader_epoch: i32) -> Header {
    let mut header = Builder::new(Codec::None).header;
    let last_offset_delta = i32::try_from(offsets.end - offsets.start - 1).unwrap_or(i32::MAX);
    header.last_offset_delta.set(last_offset_delta);
    header.set_base_offset(offsets.start);
    header.set_leader_epoch(leader_epoch);
    header.emptied()
}

/// A [`filler`] for records that are damaged on every replica. Readers pass it as they do any other, but
/// it is never taken for a good copy of those offsets.
pub fn lost(offsets: std::ops::Range<i64>, leader_epoch: i32) -> Header {
    let mut header = filler(offsets, leader_epoch);
    header.base_timestamp.set(super::header::LOST_TIMESTAMP);
    header.seal(&[]);
    header
}

/// Readies a built batch to be sent again, without touching its records.
///
/// The first record's timestamp becomes `timestamp_ms`, and the others keep their distance from it.
///
/// # Panics
///
/// If `batch` is shorter than a header.
pub fn restamp(
    batch: &mut [u8],
    producer_id: i64,
    epoch: i16,
    base_sequence: i32,
    timestamp_ms: i64,
) {
    let (header, body) = split_mut(batch);
    set_producer(header, producer_id, epoch, base_sequence);
    let span_ms = header
        .max_timestamp()
        .wrapping_sub(header.base_timestamp.get());
    header.base_timestamp.set(timestamp_ms);
    header.max_timestamp.set(timestamp_ms.wrapping_add(span_ms));
    header.seal(body);
}

fn set_producer(header: &mut Header, id: i64, epoch: i16, base_sequence: i32) {
    header.producer_id.set(id);
    header.producer_epoch.set(epoch);
    header.base_sequence.set(base_sequence);
}

fn split_mut(batch: &mut [u8]) -> (&mut Header, &mut [u8]) {
    Header::mut_from_prefix(batch).expect("a built batch has a header")
}
