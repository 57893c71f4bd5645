//! Looking inside a stored batch: visiting its records, and finding one by time.
//!
//! The checksum is not verified here. Damage that makes the records unreadable is an error.

use std::ops::ControlFlow;

use super::inflate::with_inflated;
use super::record::Reader;
use super::{HEADER_BYTES, Header, Record, Refusal, RefusalKind, batches};

/// Shows `visit` each record of `batch` in order, and returns what it breaks with, if it does.
pub fn visit_records<T>(
    batch: &[u8],
    max_inflated_bytes: usize,
    mut visit: impl FnMut(Record<'_>) -> ControlFlow<T>,
) -> Result<Option<T>, Refusal> {
    let (header, body) = split(batch)?;
    let codec = header
        .codec()
        .ok_or_else(|| RefusalKind::UnsupportedCodec.because("the batch's codec is unknown"))?;
    with_inflated(codec, body, max_inflated_bytes, |plain| {
        let mut reader = Reader::new(header, plain);
        while let Some((_, record)) = reader.next()? {
            if let ControlFlow::Break(found) = visit(record) {
                return Ok(Some(found));
            }
        }
        Ok(None)
    })
}

/// The offset and timestamp of the first record in `batch`, from the offset `from` on, with a
/// timestamp of at least `timestamp_ms`.
pub fn first_at_or_after(
    batch: &[u8],
    timestamp_ms: i64,
    from: i64,
    max_inflated_bytes: usize,
) -> Result<Option<(i64, i64)>, Refusal> {
    let (header, _) = split(batch)?;
    if header.greatest_timestamp() < timestamp_ms || header.next_offset() <= from {
        return Ok(None);
    }
    visit_records(batch, max_inflated_bytes, |record| {
        if record.timestamp >= timestamp_ms && record.offset >= from {
            ControlFlow::Break((record.offset, record.timestamp))
        } else {
            ControlFlow::Continue(())
        }
    })
}

fn split(bytes: &[u8]) -> Result<(&Header, &[u8]), Refusal> {
    match batches(bytes).next() {
        Some((header, batch)) => Ok((header, &batch[HEADER_BYTES..])),
        None => Err(RefusalKind::Corrupt.because("the bytes hold no whole batch")),
    }
}
