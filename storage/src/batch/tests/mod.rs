//! Tests of batches as a whole, and the means to forge odd ones.

mod limits;
mod properties;
mod reading;
mod recompression;
mod verdicts;

use std::ops::ControlFlow;

use zerocopy::IntoBytes;

use super::*;

const NOW: i64 = 1_800_000_000_000;
const HOUR: i64 = 3_600_000;

/// Kafka's defaults.
const RULES: Rules = Rules {
    max_batch_bytes: 1_048_588,
    max_inflated_bytes: 16 << 20,
    require_keys: false,
    log_append_time: false,
    timestamp_before_max_ms: i64::MAX,
    timestamp_after_max_ms: HOUR,
    allow_zstd: true,
    compression: None,
};

/// A sound batch with a keyed record at each of `timestamps`.
fn batch_at(codec: Codec, timestamps: &[i64]) -> Vec<u8> {
    let mut builder = Builder::new(codec);
    for &timestamp in timestamps {
        builder.push(timestamp, Some(b"key"), Some(b"value"));
    }
    builder.finish()
}

/// `batch` with its header edited and its checksum redone.
fn edited(batch: &[u8], edit: impl FnOnce(&mut Header)) -> Vec<u8> {
    let (mut header, body) = (*Header::peek(batch).unwrap(), &batch[HEADER_BYTES..]);
    edit(&mut header);
    header.seal(body);
    [header.as_bytes(), body].concat()
}

/// A batch that claims `count` records of now, around any `body` at all.
fn around(codec: Codec, count: usize, body: &[u8]) -> Vec<u8> {
    let header = &batch_at(codec, &vec![NOW; count])[..HEADER_BYTES];
    edited(&[header, body].concat(), |_| {})
}

fn compressed(codec: Codec, plain: &[u8]) -> Vec<u8> {
    let mut body = Vec::new();
    codec.compress(plain, &mut body);
    body
}

fn check(records: &[u8], rules: &Rules) -> Result<Vec<u8>, Refusal> {
    let batch = validate(records.to_vec().into(), rules, NOW)?;
    Ok([batch.header.as_bytes(), &batch.body].concat())
}

fn collect<T>(batch: &[u8], mut pick: impl FnMut(Record<'_>) -> T) -> Vec<T> {
    let mut picked = Vec::new();
    let broke = visit_records::<()>(batch, RULES.max_inflated_bytes, |record| {
        picked.push(pick(record));
        ControlFlow::Continue(())
    });
    assert_eq!(broke, Ok(None));
    picked
}

/// Asserts what validation promises of every batch that it accepts.
fn assert_fit_to_store(batch: &[u8], name: &str) {
    let header = Header::peek(batch).expect(name);
    assert!(
        checksum_holds(batch) && header.total_bytes() == batch.len(),
        "{name}"
    );
    let offsets = collect(batch, |record| record.offset);
    assert_eq!(offsets, Vec::from_iter(0..header.next_offset()), "{name}");
}
