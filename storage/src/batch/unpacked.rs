//! A stored batch taken apart, so that compaction can go through its records at its own pace and
//! keep some of them. Those stay byte for byte as they were, with their offsets and timestamps.

use std::ops::Range;

use super::inflate::{KEPT_BYTES, inflate};
use super::record::take_record;
use super::{Codec, HEADER_BYTES, Header, Record, batches};

/// More than any release lets a producer's batch inflate to.
const MAX_INFLATED_BYTES: usize = 256 << 20;

/// The batch is not what a validated one is.
#[derive(Debug)]
pub(crate) struct Malformed;

pub(crate) struct Unpacked {
    pub header: Header,
    codec: Codec,
    /// The kept records, then space that was read, then the unread records.
    plain: Vec<u8>,
    unread: Range<usize>,
    unread_count: i32,
    last: (Range<usize>, i64),
    kept_bytes: usize,
    kept_count: i32,
    kept_max_timestamp: i64,
}

impl Unpacked {
    /// `buffer` is any that [`Unpacked::into_buffer`] gave, or an empty one.
    pub fn new(batch: &[u8], mut buffer: Vec<u8>) -> Result<Self, Malformed> {
        let (header, batch) = batches(batch).next().ok_or(Malformed)?;
        let (codec, body) = (header.codec().ok_or(Malformed)?, &batch[HEADER_BYTES..]);
        let len = inflate(codec, body, MAX_INFLATED_BYTES, &mut buffer).map_err(|_| Malformed)?;
        Ok(Self {
            header: *header,
            codec,
            plain: buffer,
            unread: 0..len,
            unread_count: header.record_count(),
            last: (0..0, 0),
            kept_bytes: 0,
            kept_count: 0,
            kept_max_timestamp: i64::MIN,
        })
    }

    pub fn unread_bytes(&self) -> usize {
        self.unread.len()
    }

    pub fn next(&mut self) -> Result<Option<Record<'_>>, Malformed> {
        if self.unread_count <= 0 {
            return self.unread.is_empty().then_some(None).ok_or(Malformed);
        }
        let mut rest = &self.plain[self.unread.clone()];
        let record = take_record(&mut rest, &self.header).ok_or(Malformed)?;
        let end = self.unread.end - rest.len();
        self.last = (self.unread.start..end, record.timestamp);
        (self.unread.start, self.unread_count) = (end, self.unread_count - 1);
        Ok(Some(record))
    }

    /// Keeps the record that [`Unpacked::next`] gave last.
    pub fn keep(&mut self) {
        let (range, timestamp) = self.last.clone();
        self.plain.copy_within(range.clone(), self.kept_bytes);
        self.kept_bytes += range.len();
        self.kept_count += 1;
        self.kept_max_timestamp = self.kept_max_timestamp.max(timestamp);
    }

    pub fn kept_count(&self) -> i32 {
        self.kept_count
    }

    /// The header and the body of a batch of the kept records, in the same codec. It spans the same
    /// offsets and sequence numbers.
    pub fn repack(&self) -> (Header, Vec<u8>) {
        let (mut header, mut body) = (self.header, Vec::new());
        if self.kept_count == 0 {
            return (header.emptied(), body);
        }
        (self.codec).compress(&self.plain[..self.kept_bytes], &mut body);
        header.record_count.set(self.kept_count);
        header.max_timestamp.set(self.kept_max_timestamp);
        header.seal(&body);
        (header, body)
    }

    pub fn into_buffer(self) -> Vec<u8> {
        Some(self.plain)
            .filter(|it| it.len() <= KEPT_BYTES)
            .unwrap_or_default()
    }
}
