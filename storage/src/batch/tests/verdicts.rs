//! Odd batches, and what Apache Kafka 4.4.0 answered when each was sent to it.

use std::io::Write;

use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};

use super::RefusalKind::*;
use super::*;

#[derive(Clone, Copy, Debug)]
enum Verdict {
    /// Both accept it.
    Accepted,
    /// Both refuse it, with this code.
    Refused(RefusalKind),
    /// Both refuse it, but Kafka with `UNKNOWN_SERVER_ERROR`, which tells a producer nothing.
    Unexplained(RefusalKind),
    /// Kafka accepts it, though its own consumer cannot read it. We refuse it.
    Stricter(RefusalKind),
}
use Verdict::*;

type Case = (&'static str, Vec<u8>, Verdict);

const LOG_APPEND_TIME: u16 = 8;

fn assert_verdicts(rules: &Rules, cases: impl IntoIterator<Item = Case>) {
    for (name, records, verdict) in cases {
        let name = &format!(
            "{name}, {:?}",
            Header::peek(&records).and_then(Header::codec)
        );
        match (check(&records, rules), verdict) {
            (Ok(batch), Accepted) => assert_fit_to_store(&batch, name),
            (Err(refusal), Refused(kind) | Unexplained(kind) | Stricter(kind))
                if refusal.kind == kind => {}
            (outcome, _) => panic!("{name}: wanted {verdict:?}, got {:?}", outcome.map(drop)),
        }
    }
}

/// An uncompressed record of now, with no key and the value `v`.
fn record(offset_delta: u8) -> Vec<u8> {
    vec![14, 0, 0, offset_delta * 2, 1, 2, b'v', 0]
}

fn with_flag(batch: &[u8], flag: u16) -> Vec<u8> {
    edited(batch, |header| header.attributes |= flag)
}

fn with_byte(bytes: &[u8], at: usize, byte: u8) -> Vec<u8> {
    [&bytes[..at], &[byte], &bytes[at + 1..]].concat()
}

fn cut(bytes: &[u8], lost: usize) -> &[u8] {
    &bytes[..bytes.len() - lost]
}

#[test]
#[rustfmt::skip]
fn envelopes() {
    let good = batch_at(Codec::None, &[NOW, NOW]);
    let and = |tail: &[u8]| [&good, tail].concat();
    let of_size = |bytes: usize| Builder::new(Codec::None).push(NOW, None, Some(&vec![0; bytes - 72])).finish();
    assert_verdicts(&RULES, [
        ("sound", good.clone(), Accepted),
        ("empty", vec![], Refused(InvalidRecord)),
        ("11 bytes", good[..11].to_vec(), Refused(InvalidRecord)),
        ("last byte lost", cut(&good, 1).to_vec(), Refused(InvalidRecord)),
        ("length 13", with_byte(&good, 11, 13), Refused(Corrupt)),
        ("length 48", with_byte(&good[..60], 11, 48), Refused(Corrupt)),
        ("negative length", with_byte(&good, 8, 0xff), Refused(Corrupt)),
        ("huge length", with_byte(&good, 8, 0x7f), Refused(InvalidRecord)),
        ("magic 0", with_byte(&good, 16, 0), Refused(InvalidRecord)),
        ("magic 1", with_byte(&good, 16, 1), Refused(InvalidRecord)),
        ("magic 3", with_byte(&good, 16, 3), Refused(Corrupt)),
        ("flipped value", with_byte(&good, good.len() - 2, b'!'), Refused(Corrupt)),
        ("two batches", and(&good), Refused(InvalidRecord)),
        ("then part of a batch", and(cut(&good, 1)), Accepted),
        ("then 11 zeroes", and(&[0; 11]), Accepted),
        ("then 12 zeroes", and(&[0; 12]), Refused(Corrupt)),
        ("at the size limit", of_size(RULES.max_batch_bytes), Accepted),
        ("over the size limit", of_size(RULES.max_batch_bytes + 1), Refused(TooLarge)),
        ("too large and damaged", with_byte(&of_size(1_050_000), 99, 1), Refused(TooLarge)),
        ("codec 5", with_flag(&good, 5), Unexplained(UnsupportedCodec)),
    ]);
    assert_verdicts(&Rules { allow_zstd: false, ..RULES }, [
        ("zstd in an old request", batch_at(Codec::Zstd, &[NOW]), Refused(UnsupportedCodec)),
        ("lz4 in an old request", batch_at(Codec::Lz4, &[NOW]), Accepted),
    ]);
}

#[test]
#[rustfmt::skip]
fn headers() {
    for codec in [Codec::None, Codec::Gzip] {
        let good = batch_at(codec, &[NOW, NOW]);
        let with = |edit: fn(&mut Header)| edited(&good, edit);
        assert_verdicts(&RULES, [
            ("base offset 5", with(|h| h.set_base_offset(5)), Refused(InvalidRecord)),
            ("base offset -1", with(|h| h.set_base_offset(-1)), Refused(InvalidRecord)),
            ("a leader epoch", with(|h| h.set_leader_epoch(9)), Accepted),
            ("no records", batch_at(codec, &[]), Refused(InvalidRecord)),
            ("count -1", with(|h| h.record_count.set(-1)), Refused(InvalidRecord)),
            ("more offsets than records", with(|h| h.last_offset_delta.set(2)), Refused(InvalidRecord)),
            ("fewer offsets than records", with(|h| h.last_offset_delta.set(0)), Refused(InvalidRecord)),
            ("two billion records", with(|h| { h.record_count.set(i32::MAX); h.last_offset_delta.set(i32::MAX - 1) }), Refused(InvalidRecord)),
            ("control", with_flag(&good, 32), Refused(InvalidRecord)),
            ("unused attribute", with_flag(&good, 1 << 9), Accepted),
            ("producer without a sequence", with(|h| h.producer_id.set(7)), Refused(InvalidRecord)),
            ("sequence without a producer", with(|h| h.base_sequence.set(7)), Accepted),
            ("producer -2", with(|h| h.producer_id.set(-2)), Accepted),
        ]);
    }
}

#[test]
#[rustfmt::skip]
fn records() {
    for codec in Codec::ALL {
        let holding = |count, plain: &[u8]| around(codec, count, &compressed(codec, plain));
        let one = |plain: &[u8]| holding(1, plain);
        let (misnumbered, mismeasured) = match codec {
            Codec::None => (Accepted, Refused(InvalidRecord)),
            _ => (Unexplained(InvalidRecord), Stricter(InvalidRecord)),
        };
        assert_verdicts(&RULES, [
            ("sound", one(&record(0)), Accepted),
            ("a record missing", holding(2, &record(0)), Refused(InvalidRecord)),
            ("a record too many", one(&[record(0), record(1)].concat()), Refused(InvalidRecord)),
            ("a spare byte", one(&[record(0), vec![0]].concat()), Refused(InvalidRecord)),
            ("deltas all 0", holding(2, &[record(0), record(0)].concat()), misnumbered),
            ("deltas with a gap", holding(2, &[record(0), record(9)].concat()), misnumbered),
            ("length negative", one(&[1, 0, 0, 0, 1, 1, 0]), Refused(InvalidRecord)),
            ("length beyond the body", one(&[14, 0, 0, 0, 1, 1, 0]), mismeasured),
            ("length beyond the fields", one(&[14, 0, 0, 0, 1, 1, 0, 0]), Refused(InvalidRecord)),
            ("length short of the fields", one(&[10, 0, 0, 0, 1, 1, 0]), mismeasured),
            ("value beyond the record", one(&[12, 0, 0, 0, 1, 100, 0]), Refused(InvalidRecord)),
            ("key length -2", one(&[12, 0, 0, 0, 3, 1, 0]), Accepted),
            ("record attributes set", one(&[12, 0xff, 0, 0, 1, 1, 0]), Accepted),
            ("padded varint", one(&[14, 0, 0, 0x80, 0, 1, 1, 0]), Accepted),
            ("endless varint", one(&[22, 0, 0, 0x80, 0x80, 0x80, 0x80, 0x80, 0, 1, 1, 0]), Refused(InvalidRecord)),
            ("header count -1", one(&[12, 0, 0, 0, 1, 1, 1]), Refused(InvalidRecord)),
            ("header count huge", one(&[20, 0, 0, 0, 1, 1, 0xfe, 0xff, 0xff, 0xff, 0x0f]), Refused(InvalidRecord)),
            ("header name null", one(&[16, 0, 0, 0, 1, 1, 2, 1, 1]), Refused(InvalidRecord)),
            ("header name not UTF-8", one(&[18, 0, 0, 0, 1, 1, 2, 2, 0xff, 1]), Accepted),
        ]);
    }
}

#[test]
#[rustfmt::skip]
fn timestamps_and_keys() {
    for codec in [Codec::None, Codec::Zstd] {
        let at = |timestamps: &[i64]| batch_at(codec, timestamps);
        let keyed = |key, timestamp| Builder::new(codec).push(NOW, key, None).push(timestamp, Some(b"k"), None).finish();
        assert_verdicts(&RULES, [
            ("no timestamp", at(&[-1]), Accepted),
            ("before 1970", at(&[-5]), Accepted),
            ("the least timestamp", at(&[i64::MIN]), Refused(InvalidTimestamp)),
            ("the greatest timestamp", at(&[i64::MAX]), Refused(InvalidTimestamp)),
            ("two hours ahead", at(&[NOW, NOW + 2 * HOUR]), Refused(InvalidTimestamp)),
            ("ahead, but denied by the header", edited(&at(&[NOW + 2 * HOUR]), |h| h.max_timestamp.set(NOW)), Refused(InvalidTimestamp)),
            ("ahead only in the header", edited(&at(&[NOW]), |h| h.max_timestamp.set(i64::MAX)), Accepted),
            ("claims append time", with_flag(&at(&[NOW]), LOG_APPEND_TIME), Accepted),
            ("claims append time, with none", with_flag(&at(&[-1]), LOG_APPEND_TIME), Refused(InvalidTimestamp)),
        ]);
        assert_verdicts(&Rules { timestamp_before_max_ms: HOUR, ..RULES }, [
            ("two hours behind", at(&[NOW - 2 * HOUR]), Refused(InvalidTimestamp)),
            ("no timestamp, bounded", at(&[-1]), Accepted),
        ]);
        assert_verdicts(&Rules { log_append_time: true, ..RULES }, [
            ("ahead, to be overwritten", at(&[NOW + 2 * HOUR]), Accepted),
            ("claims the topic's append time", with_flag(&at(&[NOW]), LOG_APPEND_TIME), Refused(InvalidTimestamp)),
        ]);
        assert_verdicts(&Rules { require_keys: true, ..RULES }, [
            ("empty key", keyed(Some(b""), NOW), Accepted),
            ("null key", keyed(None, NOW), Refused(InvalidRecord)),
            ("null key, then ahead", keyed(None, NOW + 2 * HOUR), Refused(InvalidTimestamp)),
        ]);
    }
}

#[test]
fn a_claim_of_the_brokers_time_neither_hides_nor_replaces_the_records_own() {
    let claiming = |own: i64, claimed: i64| {
        let batch = with_flag(&batch_at(Codec::None, &[own]), LOG_APPEND_TIME);
        let batch = edited(&batch, |header| header.max_timestamp.set(claimed));
        crate::batch::validate(batch.into(), &RULES, NOW)
    };
    let accepted = claiming(NOW - 5, NOW).unwrap();
    assert_eq!(accepted.header.max_timestamp(), NOW - 5);
    assert!(!accepted.header.is_log_append_time());
    assert!(claiming(i64::MAX, NOW).is_err());
}

#[test]
#[rustfmt::skip]
fn compressed_streams() {
    let plain = [record(0), record(1)].concat();
    for (codec, two_streams, trailing_bytes) in [
        (Codec::Gzip, Accepted, Accepted),
        (Codec::Snappy, Accepted, Accepted),
        (Codec::Lz4, Refused(InvalidRecord), Accepted),
        (Codec::Zstd, Accepted, Unexplained(Corrupt)),
    ] {
        let whole = compressed(codec, &plain);
        let halves = [compressed(codec, &plain[..8]), compressed(codec, &plain[8..])].concat();
        assert_verdicts(&RULES, [
            ("two streams", around(codec, 2, &halves), two_streams),
            ("trailing bytes", around(codec, 2, &[&whole[..], b"xyz"].concat()), trailing_bytes),
            ("last byte lost", around(codec, 2, cut(&whole, 1)), Unexplained(Corrupt)),
            ("not compressed", around(codec, 2, &plain), Unexplained(Corrupt)),
        ]);
    }

    let gzip = compressed(Codec::Gzip, &plain);
    let raw_snappy = snap::raw::Encoder::new().compress_vec(&plain).unwrap();
    let xerial = compressed(Codec::Snappy, &plain);
    let lz4 = |frame: FrameInfo| {
        let mut encoder = FrameEncoder::with_frame_info(frame, Vec::new());
        encoder.write_all(&plain).unwrap();
        encoder.finish().unwrap()
    };
    let summed = lz4(FrameInfo::new().block_checksums(true).content_checksum(true));
    let flipped = |bytes: &[u8], from_end: usize| with_byte(bytes, bytes.len() - from_end, !bytes[bytes.len() - from_end]);
    // One raw block in a frame that states a window and no content size.
    let zstd_window = |log: u8| [&[0x28, 0xb5, 0x2f, 0xfd, 0, (log - 10) << 3, 16 << 3 | 1, 0, 0], &plain[..]].concat();
    let skippable = [&[0x50, 0x2a, 0x4d, 0x18, 1, 0, 0, 0, 0], &zstd_window(20)[..]].concat();
    let cases = [
        ("wrong gzip checksum", Codec::Gzip, flipped(&gzip, 8), Unexplained(Corrupt)),
        ("half a second member", Codec::Gzip, [&gzip, &gzip[..5]].concat(), Accepted),
        ("damaged second member", Codec::Gzip, [gzip.clone(), flipped(&compressed(Codec::Gzip, b""), 8)].concat(), Unexplained(Corrupt)),
        ("raw snappy", Codec::Snappy, raw_snappy.clone(), Accepted),
        ("raw snappy, size too high", Codec::Snappy, with_byte(&raw_snappy, 0, 17), Unexplained(Corrupt)),
        ("xerial version 0", Codec::Snappy, with_byte(&xerial, 11, 0), Accepted),
        ("xerial version little-endian", Codec::Snappy, with_byte(&with_byte(&xerial, 11, 0), 8, 1), Accepted),
        ("4 MiB blocks", Codec::Lz4, lz4(FrameInfo::new().block_size(BlockSize::Max4MB)), Accepted),
        ("content size", Codec::Lz4, lz4(FrameInfo::new().content_size(Some(16))), Accepted),
        ("linked blocks", Codec::Lz4, lz4(FrameInfo::new().block_mode(BlockMode::Linked)), Unexplained(Corrupt)),
        ("checksums", Codec::Lz4, summed.clone(), Accepted),
        ("wrong content checksum", Codec::Lz4, flipped(&summed, 1), Accepted),
        ("wrong block checksum", Codec::Lz4, flipped(&summed, 9), Unexplained(Corrupt)),
        ("wrong header checksum", Codec::Lz4, with_byte(&summed, 6, !summed[6]), Unexplained(Corrupt)),
        ("no end mark", Codec::Lz4, cut(&summed, 8).to_vec(), Unexplained(Corrupt)),
        ("128 MiB window", Codec::Zstd, zstd_window(27), Accepted),
        ("256 MiB window", Codec::Zstd, zstd_window(28), Unexplained(Corrupt)),
        ("skippable frame", Codec::Zstd, skippable, Accepted),
    ];
    assert_verdicts(&RULES, cases.map(|(name, codec, body, verdict)| (name, around(codec, 2, &body), verdict)));
}
