//! Deciding whether a producer's batch may enter a log.
//!
//! The checks are Kafka's, in Kafka's order, so that a batch with several faults earns the same
//! error. An accepted batch matches its checksum, and holds exactly the records that its header
//! counts, numbered from 0 without a gap.
//!
//! One check is stricter. Inside a compressed batch Kafka does not hold a record to its stated
//! length, and so stores batches that no consumer can read past. Those are refused here.

use bytes::{Buf, Bytes};

use super::RefusalKind::{Corrupt, InvalidRecord, InvalidTimestamp, TooLarge, UnsupportedCodec};
use super::header::{MAGIC, MAGIC_AT, PREFIX_BYTES};
use super::inflate::with_inflated;
use super::record::{self, Reader, Record};
use super::{Codec, Compression, HEADER_BYTES, Header, NO_TIMESTAMP, Refusal, checksum_holds};

/// How many records a [`Refusal`] blames at most. A record can be far smaller than its error.
pub const MAX_RECORD_ERRORS: usize = 100;

/// The least length of a message in any format, which is that of an empty one with magic 0.
const MIN_MESSAGE_LENGTH: i32 = 14;

/// What a topic, and the version of the request, allow.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    /// `max.message.bytes`: the size of the batch with its header, as sent and as stored.
    pub max_batch_bytes: usize,
    /// The most that a compressed body may inflate to.
    pub max_inflated_bytes: usize,
    /// Whether the topic is compacted.
    pub require_keys: bool,
    /// Whether `message.timestamp.type` is `LogAppendTime`.
    pub log_append_time: bool,
    /// `message.timestamp.before.max.ms`.
    pub timestamp_before_max_ms: i64,
    /// `message.timestamp.after.max.ms`.
    pub timestamp_after_max_ms: i64,
    /// False before Produce v7.
    pub allow_zstd: bool,
    /// `compression.type`, unless that is `producer`. A batch that has this codec is kept as it is.
    pub compression: Option<Compression>,
}

/// An accepted batch. The header is a copy, so that it can be changed while the body is shared.
#[derive(Clone, Debug)]
pub struct Batch {
    /// True of `body`. Offset, leader epoch and append time are the caller's to set.
    pub header: Header,
    /// Everything after the header: a slice of the input, unless it was renumbered or recompressed.
    pub body: Bytes,
}

/// Checks one partition's `records` of a Produce request, v3 or later.
///
/// Like Kafka, this corrects a wrong max timestamp or timestamp type, and drops a partial batch
/// that follows the whole one. Wrong offset deltas are refused in a compressed batch, and
/// corrected in an uncompressed one.
pub fn validate(mut records: Bytes, rules: &Rules, now_ms: i64) -> Result<Batch, Refusal> {
    let (mut header, codec) = check_envelope(&records, rules)?;
    check_claims(&header)?;
    records.truncate(header.total_bytes());
    records.advance(HEADER_BYTES);
    let mut body = records;
    // As in Kafka, a client's claim of the broker's time is mostly overlooked.
    let has_claim = header.take_log_append_time();
    let refuses_claim =
        has_claim && (rules.log_append_time || header.max_timestamp() == NO_TIMESTAMP);

    let target = rules.compression.filter(|target| target.codec != codec);
    let mut recompressed = None;
    let Survey {
        max_timestamp,
        in_order,
    } = with_inflated(codec, &body, rules.max_inflated_bytes, |plain| {
        let survey = check_records(&header, plain, rules, refuses_claim, now_ms)?;
        if let Some(target) = target.filter(|_| survey.in_order) {
            recompressed = Some(recompress(plain, target, rules)?);
        }
        Ok(survey)
    })?;

    if !in_order {
        if codec != Codec::None {
            return Err(InvalidRecord.because("the records' offset deltas do not count up from 0"));
        }
        body = renumber(&header, &body)?.into();
        check_size(HEADER_BYTES + body.len(), rules)?;
        header.seal(&body);
        recompressed = (target.map(|target| recompress(&body, target, rules))).transpose()?;
    }
    if let (Some(target), Some(recompressed)) = (target, recompressed) {
        body = recompressed.into();
        header.set_codec(target.codec, &body);
    }
    let timestamps_hold = header.max_timestamp() == max_timestamp && !has_claim;
    if !timestamps_hold && !rules.log_append_time {
        header.stamp_create_time(max_timestamp, &body);
    }
    Ok(Batch { header, body })
}

/// Checks that `records` is one undamaged v2 batch of a size and codec that the rules allow.
fn check_envelope(records: &[u8], rules: &Rules) -> Result<(Header, Codec), Refusal> {
    let Some(batch) = whole_message(records)? else {
        return Err(InvalidRecord.because("the records hold no whole batch"));
    };
    if batch[MAGIC_AT] != MAGIC {
        return Err(InvalidRecord.because(format!(
            "message format {} is not supported: upgrade the client to one that writes format 2",
            batch[MAGIC_AT]
        )));
    }
    let header =
        Header::peek(batch).ok_or_else(|| Corrupt.because("the batch is shorter than a header"))?;
    if header.codec() == Some(Codec::Zstd) && !rules.allow_zstd {
        return Err(UnsupportedCodec.because("zstd needs Produce v7 or later"));
    }
    if whole_message(&records[batch.len()..])?.is_some() {
        return Err(InvalidRecord.because("a request may hold only one batch for each partition"));
    }
    if header.base_offset() != 0 {
        let offset = header.base_offset();
        return Err(InvalidRecord.because(format!("the batch's base offset is {offset}, not 0")));
    }
    check_size(batch.len(), rules)?;
    if !checksum_holds(batch) {
        return Err(Corrupt.because("the batch fails its checksum"));
    }
    let codec = header
        .codec()
        .ok_or_else(|| UnsupportedCodec.because("the batch's codec is unknown"))?;
    Ok((*header, codec))
}

/// The message of any format at the start of `bytes`, or `None` if it is not all there.
fn whole_message(bytes: &[u8]) -> Result<Option<&[u8]>, Refusal> {
    let Some(&[.., a, b, c, d]) = bytes.first_chunk::<PREFIX_BYTES>() else {
        return Ok(None);
    };
    let length = i32::from_be_bytes([a, b, c, d]);
    if length < MIN_MESSAGE_LENGTH {
        return Err(Corrupt.because(format!("a batch cannot have the length {length}")));
    }
    if let Some(magic) = bytes.get(MAGIC_AT).filter(|&&magic| magic > MAGIC) {
        return Err(Corrupt.because(format!("there is no message format {magic}")));
    }
    Ok(bytes.get(..PREFIX_BYTES + length as usize))
}

fn check_size(batch_bytes: usize, rules: &Rules) -> Result<(), Refusal> {
    let limit = rules.max_batch_bytes.min(i32::MAX as usize);
    if batch_bytes > limit {
        return Err(TooLarge.because(format!(
            "the batch has {batch_bytes} bytes, and max.message.bytes is {limit}"
        )));
    }
    Ok(())
}

/// As in Kafka, the batch must be within the limit in its new codec too.
#[inline(never)]
fn recompress(plain: &[u8], target: Compression, rules: &Rules) -> Result<Vec<u8>, Refusal> {
    let limit = rules.max_batch_bytes.min(i32::MAX as usize);
    let body = target.within(plain, limit.saturating_sub(HEADER_BYTES));
    body.ok_or_else(|| {
        TooLarge.because(format!(
            "in the topic's compression.type the batch has more than {limit} bytes, \
             which is max.message.bytes or the node's largest request"
        ))
    })
}

/// Checks the header against itself, and against what a client may write.
fn check_claims(header: &Header) -> Result<(), Refusal> {
    let (count, offsets) = (header.record_count(), header.next_offset());
    let fault = if count <= 0 || i64::from(count) != offsets {
        format!("the batch claims {count} records and {offsets} offsets")
    } else if header.is_control() {
        "a client may not write control records".to_owned()
    } else if header.producer_id() >= 0 && header.base_sequence() < 0 {
        format!(
            "the batch has a producer id, and the sequence {}",
            header.base_sequence()
        )
    } else {
        return Ok(());
    };
    Err(InvalidRecord.because(fault))
}

/// What one pass over acceptable records found.
struct Survey {
    max_timestamp: i64,
    /// Whether each record's offset delta is its index.
    in_order: bool,
}

fn check_records(
    header: &Header,
    plain: &[u8],
    rules: &Rules,
    refuses_claim: bool,
    now_ms: i64,
) -> Result<Survey, Refusal> {
    let earliest = now_ms.saturating_sub(rules.timestamp_before_max_ms);
    let latest = now_ms.saturating_add(rules.timestamp_after_max_ms);
    let mut survey = Survey {
        max_timestamp: NO_TIMESTAMP,
        in_order: true,
    };
    let mut refusal = None;

    let mut reader = Reader::new(header, plain);
    while let Some((
        index,
        Record {
            offset,
            timestamp,
            key,
            ..
        },
    )) = reader.next()?
    {
        survey.max_timestamp = survey.max_timestamp.max(timestamp);
        survey.in_order &= offset == i64::from(index);

        if rules.require_keys && key.is_none() {
            blame(&mut refusal, index, Fault::NoKey);
        } else if refuses_claim {
            blame(&mut refusal, index, Fault::ClaimsAppendTime);
        } else if !rules.log_append_time
            && timestamp != NO_TIMESTAMP
            && !(earliest..=latest).contains(&timestamp)
        {
            let fault = Fault::OutOfRange {
                timestamp,
                earliest,
                latest,
            };
            blame(&mut refusal, index, fault);
        }
    }
    refusal.map_or(Ok(survey), Err)
}

/// A well-formed record's breach of the topic's rules.
#[derive(thiserror::Error, Debug)]
enum Fault {
    #[error("a record on a compacted topic needs a key")]
    NoKey,
    #[error("the timestamp {timestamp} is outside the topic's range of {earliest} to {latest}")]
    OutOfRange {
        timestamp: i64,
        earliest: i64,
        latest: i64,
    },
    #[error("only a broker may set the timestamp type to LogAppendTime")]
    ClaimsAppendTime,
}

/// Adds a record to the refusal. As in Kafka, any bad timestamp decides the error code.
#[cold]
fn blame(refusal: &mut Option<Refusal>, index: i32, fault: Fault) {
    let kind = match fault {
        Fault::NoKey => InvalidRecord,
        Fault::OutOfRange { .. } | Fault::ClaimsAppendTime => InvalidTimestamp,
    };
    let message = || format!("record {index} was refused: {fault}");
    let refusal = refusal.get_or_insert_with(|| kind.because(message()));
    if kind == InvalidTimestamp && refusal.kind != kind {
        (refusal.kind, refusal.message) = (kind, message());
    }
    if refusal.records.len() < MAX_RECORD_ERRORS {
        refusal.records.push((index, fault.to_string()));
    }
}

/// Rewrites an uncompressed body with each record's offset delta set to its index.
///
/// Kafka accepts any deltas here, so some client may rely on that. It also stores them, and then
/// shows consumers offsets that repeat or belong to other batches.
#[cold]
fn renumber(header: &Header, plain: &[u8]) -> Result<Vec<u8>, Refusal> {
    let mut rewritten = Vec::with_capacity(plain.len());
    let mut reader = Reader::new(header, plain);
    while let Some((
        index,
        Record {
            timestamp_delta,
            key,
            value,
            headers,
            ..
        },
    )) = reader.next()?
    {
        record::put(&mut rewritten, index, timestamp_delta, key, value, headers);
    }
    Ok(rewritten)
}
