//! The records in an uncompressed body: reading them where they lie, and writing them.
//!
//! A [`Record`] exists only if its fields fill its stated length exactly.

use super::{Header, Refusal, RefusalKind, varint};

/// One record, borrowed from its batch's inflated body.
#[derive(Clone, Debug)]
pub struct Record<'a> {
    /// The offset that a consumer sees.
    pub offset: i64,
    /// The timestamp that a consumer sees, in milliseconds.
    pub timestamp: i64,
    /// Null and empty keys differ.
    pub key: Option<&'a [u8]>,
    /// `None` is a tombstone.
    pub value: Option<&'a [u8]>,
    /// In the producer's order. Names may repeat.
    pub headers: RecordHeaders<'a>,
    /// As stored, even where the batch's append time overrides it.
    pub(super) timestamp_delta: i64,
}

/// A record header's name and value. Kafka does not check that the name is UTF-8.
pub type RecordHeader<'a> = (&'a [u8], Option<&'a [u8]>);

/// An iterator over a record's headers.
#[derive(Clone, Debug)]
pub struct RecordHeaders<'a> {
    rest: &'a [u8],
}

impl<'a> Iterator for RecordHeaders<'a> {
    type Item = RecordHeader<'a>;

    fn next(&mut self) -> Option<Self::Item> {
        take_header(&mut self.rest)
    }
}

/// Reads a body's records in turn, holding it to the count in its header.
pub(super) struct Reader<'a> {
    header: &'a Header,
    rest: &'a [u8],
    index: i32,
}

impl<'a> Reader<'a> {
    pub(super) fn new(header: &'a Header, inflated: &'a [u8]) -> Self {
        Reader {
            header,
            rest: inflated,
            index: 0,
        }
    }

    /// The next record and its index, or `None` once both the count and the body are used up.
    #[inline(always)]
    pub(super) fn next(&mut self) -> Result<Option<(i32, Record<'a>)>, Refusal> {
        let (index, count) = (self.index, self.header.record_count());
        match (index < count, self.rest.is_empty()) {
            (false, true) => Ok(None),
            (true, false) => {
                self.index += 1;
                match take_record(&mut self.rest, self.header) {
                    Some(record) => Ok(Some((index, record))),
                    None => Err(malformed(index)),
                }
            }
            _ => Err(miscounted(count, index, self.rest.len())),
        }
    }
}

#[cold]
fn malformed(index: i32) -> Refusal {
    RefusalKind::InvalidRecord.because(format!(
        "record {index} is malformed: its fields do not match its length"
    ))
}

#[cold]
fn miscounted(claimed: i32, found: i32, spare_bytes: usize) -> Refusal {
    RefusalKind::InvalidRecord.because(format!(
        "the batch claims {claimed} records, but holds {found} and {spare_bytes} more bytes"
    ))
}

#[inline(always)]
pub(super) fn take_record<'a>(bytes: &mut &'a [u8], header: &Header) -> Option<Record<'a>> {
    let mut fields = take_nullable(bytes)??;
    let _unused_attributes = fields.split_off_first()?;
    let timestamp_delta = varint::take_i64(&mut fields)?;
    let offset_delta = varint::take_i32(&mut fields)?;
    let key = take_nullable(&mut fields)?;
    let value = take_nullable(&mut fields)?;
    let header_count = u32::try_from(varint::take_i32(&mut fields)?).ok()?;
    let headers = RecordHeaders { rest: fields };
    for _ in 0..header_count {
        take_header(&mut fields)?;
    }
    fields.is_empty().then_some(Record {
        offset: header.base_offset().wrapping_add(offset_delta.into()),
        timestamp: if header.is_log_append_time() {
            header.max_timestamp()
        } else {
            header.base_timestamp.get().wrapping_add(timestamp_delta)
        },
        key,
        value,
        headers,
        timestamp_delta,
    })
}

#[inline(always)]
fn take_header<'a>(bytes: &mut &'a [u8]) -> Option<RecordHeader<'a>> {
    Some((take_nullable(bytes)??, take_nullable(bytes)?))
}

/// Takes a length and that many bytes. As in Kafka, any negative length means null.
#[inline(always)]
fn take_nullable<'a>(bytes: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match usize::try_from(varint::take_i32(bytes)?) {
        Ok(length) => bytes.split_off(..length).map(Some),
        Err(_) => Some(None),
    }
}

/// Appends one record to an uncompressed body.
pub(super) fn put<'a>(
    out: &mut Vec<u8>,
    offset_delta: i32,
    timestamp_delta: i64,
    key: Option<&[u8]>,
    value: Option<&[u8]>,
    headers: impl Iterator<Item = RecordHeader<'a>> + Clone,
) {
    let (header_count, header_bytes) =
        headers
            .clone()
            .fold((0, 0), |(count, bytes), (name, value)| {
                (
                    count + 1,
                    bytes + nullable_size(Some(name)) + nullable_size(value),
                )
            });
    let length = 1
        + varint::size(timestamp_delta)
        + varint::size(offset_delta.into())
        + nullable_size(key)
        + nullable_size(value)
        + varint::size(header_count)
        + header_bytes;

    varint::put(out, length as i64);
    out.push(0);
    varint::put(out, timestamp_delta);
    varint::put(out, offset_delta.into());
    put_nullable(out, key);
    put_nullable(out, value);
    varint::put(out, header_count);
    for (name, value) in headers {
        put_nullable(out, Some(name));
        put_nullable(out, value);
    }
}

fn put_nullable(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    varint::put(out, bytes.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(bytes.unwrap_or_default());
}

fn nullable_size(bytes: Option<&[u8]>) -> usize {
    bytes.map_or(1, |bytes| varint::size(bytes.len() as i64) + bytes.len())
}
