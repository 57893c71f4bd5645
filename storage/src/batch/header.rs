//! The fixed header of a batch, read and written in place, and the checksum that it carries.
//!
//! The checksum covers everything from the attributes on. Base offset and leader epoch lie
//! before that, so a leader assigns them without reading the records.

use std::mem::offset_of;

use zerocopy::big_endian::{I16, I32, I64, U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::{Codec, Producer};

/// The size of a [`Header`].
pub const HEADER_BYTES: usize = 61;

/// The timestamp of a record that has none.
pub const NO_TIMESTAMP: i64 = -1;

/// The base timestamp of an empty batch that stands for lost ones. Clients do not look at it.
pub(super) const LOST_TIMESTAMP: i64 = -2;

/// The base offset and the length itself, which a batch's length does not count.
pub(super) const PREFIX_BYTES: usize = offset_of!(Header, leader_epoch);
/// Where every message format, old or new, states its version.
pub(super) const MAGIC_AT: usize = offset_of!(Header, magic);
pub(super) const MAGIC: u8 = 2;
const CHECKSUMMED_FROM: usize = offset_of!(Header, attributes);

const CODEC_MASK: u16 = 0b111;
const LOG_APPEND_TIME: u16 = 1 << 3;
pub(super) const TRANSACTIONAL: u16 = 1 << 4;
pub(super) const CONTROL: u16 = 1 << 5;

const _: () = assert!(size_of::<Header>() == HEADER_BYTES);

/// A batch's header, byte for byte. Until the batch is validated, its fields are only claims.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned,
)]
#[repr(C)]
pub struct Header {
    pub(super) base_offset: I64,
    pub(super) length: I32,
    pub(super) leader_epoch: I32,
    pub(super) magic: u8,
    pub(super) crc: U32,
    pub(super) attributes: U16,
    pub(super) last_offset_delta: I32,
    pub(super) base_timestamp: I64,
    pub(super) max_timestamp: I64,
    pub(super) producer_id: I64,
    pub(super) producer_epoch: I16,
    pub(super) base_sequence: I32,
    pub(super) record_count: I32,
}

impl Header {
    /// The header at the start of `bytes`, if it could be that of a v2 batch. The body need not
    /// be there.
    #[inline]
    pub fn peek(bytes: &[u8]) -> Option<&Header> {
        let (header, _) = Header::ref_from_prefix(bytes).ok()?;
        let long_enough = header.length.get() >= (HEADER_BYTES - PREFIX_BYTES) as i32;
        (header.magic == MAGIC && long_enough).then_some(header)
    }

    /// The offset of the first record.
    #[inline]
    pub fn base_offset(&self) -> i64 {
        self.base_offset.get()
    }

    /// The offset of the last record.
    #[inline]
    pub fn last_offset(&self) -> i64 {
        self.base_offset()
            .wrapping_add(self.last_offset_delta().into())
    }

    /// The base offset of the batch that follows.
    #[inline]
    pub fn next_offset(&self) -> i64 {
        self.last_offset().wrapping_add(1)
    }

    /// The distance from the first offset to the last.
    #[inline]
    pub fn last_offset_delta(&self) -> i32 {
        self.last_offset_delta.get()
    }

    /// The size of the whole batch, this header included.
    #[inline]
    pub fn total_bytes(&self) -> usize {
        PREFIX_BYTES + self.length.get().max(0) as usize
    }

    /// The epoch of the leader that appended the batch.
    #[inline]
    pub fn leader_epoch(&self) -> i32 {
        self.leader_epoch.get()
    }

    /// The latest timestamp of any record, in milliseconds.
    #[inline]
    pub fn max_timestamp(&self) -> i64 {
        self.max_timestamp.get()
    }

    /// The same, but the least there is if compaction has left no record.
    #[inline]
    pub fn greatest_timestamp(&self) -> i64 {
        match self.record_count() {
            0 => i64::MIN,
            _ => self.max_timestamp(),
        }
    }

    /// Negative unless the producer is idempotent.
    #[inline]
    pub fn producer_id(&self) -> i64 {
        self.producer_id.get()
    }

    /// The epoch of the producer id.
    #[inline]
    pub fn producer_epoch(&self) -> i16 {
        self.producer_epoch.get()
    }

    /// The producer id with its epoch.
    #[inline]
    pub fn producer(&self) -> Producer {
        Producer {
            id: self.producer_id(),
            epoch: self.producer_epoch(),
        }
    }

    /// The sequence number of the first record, or -1.
    #[inline]
    pub fn base_sequence(&self) -> i32 {
        self.base_sequence.get()
    }

    /// The sequence number of the last record, or -1. After `i32::MAX` comes 0.
    #[inline]
    pub fn last_sequence(&self) -> i32 {
        match self.base_sequence() {
            -1 => -1,
            base => base.wrapping_add(self.last_offset_delta()) & i32::MAX,
        }
    }

    /// The number of records.
    #[inline]
    pub fn record_count(&self) -> i32 {
        self.record_count.get()
    }

    /// How the body is compressed, or `None` if Kafka has no such codec.
    #[inline]
    pub fn codec(&self) -> Option<Codec> {
        Codec::from_id(self.attributes.get() & CODEC_MASK)
    }

    /// Whether every record's timestamp is [`max_timestamp`](Self::max_timestamp), whatever the
    /// record itself says.
    #[inline]
    pub fn is_log_append_time(&self) -> bool {
        self.attributes.get() & LOG_APPEND_TIME != 0
    }

    /// Whether the batch is part of a transaction.
    #[inline]
    pub fn is_transactional(&self) -> bool {
        self.attributes.get() & TRANSACTIONAL != 0
    }

    /// Whether the batch holds a marker, which only a broker may write.
    #[inline]
    pub fn is_control(&self) -> bool {
        self.attributes.get() & CONTROL != 0
    }

    /// Whether the batch [stands for](super::lost) records that no replica has.
    #[inline]
    pub fn is_lost(&self) -> bool {
        self.record_count() == 0 && self.base_timestamp.get() == LOST_TIMESTAMP
    }

    /// Begins to check the batch against its checksum, for a body that comes in pieces.
    pub(crate) fn checksum(&self) -> Checksum {
        Checksum {
            claimed: self.crc.get(),
            so_far: crc32c::crc32c(&self.as_bytes()[CHECKSUMMED_FROM..]),
        }
    }

    /// Places the batch in a log. The checksum still holds.
    #[inline]
    pub fn set_base_offset(&mut self, offset: i64) {
        self.base_offset.set(offset);
    }

    /// Names the leader's epoch. The checksum still holds.
    #[inline]
    pub fn set_leader_epoch(&mut self, epoch: i32) {
        self.leader_epoch.set(epoch);
    }

    /// Gives every record the timestamp `now_ms`, and redoes the checksum over `body`.
    pub fn stamp_append_time(&mut self, now_ms: i64, body: &[u8]) {
        self.attributes.set(self.attributes.get() | LOG_APPEND_TIME);
        self.max_timestamp.set(now_ms);
        self.seal(body);
    }

    /// Sets the greatest of the records' own timestamps, and redoes the checksum over `body`.
    pub(super) fn stamp_create_time(&mut self, max_timestamp: i64, body: &[u8]) {
        self.max_timestamp.set(max_timestamp);
        self.seal(body);
    }

    /// Lets the records' own times count, and says whether they did not. It must then be sealed.
    pub(super) fn take_log_append_time(&mut self) -> bool {
        let was_set = self.is_log_append_time();
        self.attributes
            .set(self.attributes.get() & !LOG_APPEND_TIME);
        was_set
    }

    /// The header of this batch without its records, which is a whole batch.
    pub(super) fn emptied(mut self) -> Self {
        self.attributes.set(self.attributes.get() & !CODEC_MASK);
        self.record_count.set(0);
        self.base_timestamp.set(NO_TIMESTAMP);
        self.seal(&[]);
        self
    }

    /// Says that `body` is in this codec, and redoes the length and the checksum.
    pub(super) fn set_codec(&mut self, codec: Codec, body: &[u8]) {
        let others = self.attributes.get() & !CODEC_MASK;
        self.attributes.set(others | codec as u16);
        self.seal(body);
    }

    /// Makes the length and the checksum true of `body`.
    pub(super) fn seal(&mut self, body: &[u8]) {
        let length = i32::try_from(HEADER_BYTES - PREFIX_BYTES + body.len());
        self.length.set(length.expect("a batch is under 2 GiB"));
        let mut checksum = self.checksum();
        checksum.add(body);
        self.crc.set(checksum.so_far);
    }
}

pub(crate) struct Checksum {
    claimed: u32,
    so_far: u32,
}

impl Checksum {
    pub fn add(&mut self, piece: &[u8]) {
        self.so_far = crc32c::crc32c_append(self.so_far, piece);
    }

    pub fn holds(&self) -> bool {
        self.so_far == self.claimed
    }
}

/// Whether `bytes` starts with a whole batch that matches its checksum.
pub fn checksum_holds(bytes: &[u8]) -> bool {
    batches(bytes).next().is_some_and(|(header, batch)| {
        crc32c::crc32c(&batch[CHECKSUMMED_FROM..]) == header.crc.get()
    })
}

/// The whole batches at the start of `bytes`, each slice with its header. It ends at the first
/// that is partial or no batch at all, and checks no checksums.
pub fn batches(mut bytes: &[u8]) -> impl Iterator<Item = (&Header, &[u8])> {
    std::iter::from_fn(move || {
        let header = Header::peek(bytes)?;
        Some((header, bytes.split_off(..header.total_bytes())?))
    })
}
