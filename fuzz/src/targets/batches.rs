//! Record batches in every codec, as a producer sends them and as a log holds them.

use std::ops::ControlFlow;

use bytes::Bytes;
use dhara_storage::batch::{
    self, Aborted, Builder, Codec, Compression, HEADER_BYTES, Header, Marker, Producer, Rules,
    Stamp, checksum_holds, first_at_or_after, validate, visit_records,
};
use zerocopy::IntoBytes;

use crate::{Probe, Target, seal};

const MAX_INFLATED_BYTES: usize = 64 << 10;
const NOW_MS: i64 = 1_000_000;
const CODEC_AT: usize = 22;

pub const TARGET: Target = Target {
    name: "batches",
    // Mostly the list of records that an input is compared by.
    memory_bytes: 8 << 20,
    probes: &[
        Probe {
            name: "produced",
            run: |input| produced(input).is_some(),
            seeds: produced_seeds,
        },
        Probe {
            name: "marker",
            run: |input| marker(input).is_some(),
            seeds: marker_seeds,
        },
    ],
};

/// A record's key, value and headers.
type Content = (Option<Vec<u8>>, Option<Vec<u8>>, Vec<u8>);

fn rules(choices: u8) -> Rules {
    let has = |bit: u8| choices >> bit & 1 == 1;
    let codec = Codec::ALL.get(usize::from(choices & 7).wrapping_sub(1));
    Rules {
        max_batch_bytes: if has(3) { 200 } else { 1 << 20 },
        max_inflated_bytes: MAX_INFLATED_BYTES,
        require_keys: has(4),
        log_append_time: has(5),
        timestamp_before_max_ms: if has(6) { 1_000 } else { i64::MAX },
        timestamp_after_max_ms: if has(6) { 1_000 } else { i64::MAX },
        allow_zstd: true,
        compression: codec.map(|&codec| Compression { codec, level: None }),
    }
}

/// Each record's offset, timestamp and content.
fn records(batch: &[u8]) -> Option<Vec<(i64, i64, Content)>> {
    let mut all = Vec::new();
    let visited = visit_records::<()>(batch, 2 * MAX_INFLATED_BYTES, |record| {
        let headers = postcard::to_stdvec(&Vec::from_iter(record.headers)).unwrap();
        let [key, value] = [record.key, record.value].map(|it| it.map(<[u8]>::to_vec));
        all.push((record.offset, record.timestamp, (key, value, headers)));
        ControlFlow::Continue(())
    });
    visited.ok().map(|_| all)
}

/// A byte that chooses the topic's rules, and one partition's records. They are sealed unless its top
/// bit is set.
fn produced(input: &[u8]) -> Option<()> {
    let (&choices, sent) = input.split_first()?;
    let (rules, mut sent) = (rules(choices), sent.to_vec());
    if choices < 0x80 {
        seal::batch(&mut sent);
    }
    let read = records(&sent);
    let accepted = validate(Bytes::copy_from_slice(&sent), &rules, NOW_MS).ok()?;
    let (header, stored) = (accepted.header, accepted.body);
    let stored = [header.as_bytes(), &stored].concat();
    assert!(checksum_holds(&stored) && header.total_bytes() == stored.len());
    assert!(stored.len() <= rules.max_batch_bytes && !header.is_control());

    let kept = records(&stored).expect("what is accepted can be read");
    let sent_contents = read.expect("it was read to be checked").into_iter();
    assert!((kept.iter().map(|it| it.2.clone())).eq(sent_contents.map(|it| it.2)));
    assert!((kept.iter().map(|it| it.0)).eq(0..header.next_offset()));
    assert!(!rules.require_keys || kept.iter().all(|(_, _, it)| it.0.is_some()));
    let latest = kept.iter().map(|it| it.1).max().expect("it has a record");
    if !rules.log_append_time && latest >= 0 {
        let first = kept.iter().find(|it| it.1 == latest).map(|it| (it.0, it.1));
        let found = first_at_or_after(&stored, latest, 0, 2 * MAX_INFLATED_BYTES);
        assert_eq!((header.max_timestamp(), found.ok()), (latest, Some(first)));
    }
    if header.codec() == Some(Codec::Zstd) {
        // Consumers decode as a stream, which refuses more than one pass does.
        let streamed = zstd::stream::decode_all(&stored[HEADER_BYTES..]);
        let plain = with_body(
            &stored,
            Codec::None,
            &streamed.expect("a consumer reads it"),
        );
        assert_eq!(records(&plain), Some(kept));
    }
    Some(())
}

fn with_body(batch: &[u8], codec: Codec, body: &[u8]) -> Vec<u8> {
    let mut batch = [&batch[..HEADER_BYTES], body].concat();
    batch[CODEC_AT] = batch[CODEC_AT] & !7 | codec as u8;
    seal::batch(&mut batch);
    batch
}

fn produced_seeds() -> Vec<Vec<u8>> {
    let build = |codec| {
        let headers = [(&b"name"[..], Some(&b"value"[..])), (b"", None)];
        (Builder::new(codec).producer(7, 1, 40))
            .push_with_headers(NOW_MS, Some(b"key"), Some(&[7; 90]), &headers)
            .push(NOW_MS - 5, Some(b""), None)
            .finish()
    };
    let mut batches = Vec::from(Codec::ALL.map(build));
    // What other clients write, and our encoders do not.
    let plain = &batches[0][HEADER_BYTES..];
    let raw_snappy = snap::raw::Encoder::new().compress_vec(plain).unwrap();
    let frames = plain.chunks(40).map(|it| zstd::encode_all(it, 3).unwrap());
    batches.extend([
        with_body(&batches[0], Codec::Snappy, &raw_snappy),
        with_body(&batches[0], Codec::Zstd, &Vec::from_iter(frames).concat()),
    ]);
    let under_rules =
        |batch: &Vec<u8>| [0, 0x51, 0x22, 3, 4, 5].map(|it| [&[it], &batch[..]].concat());
    batches.iter().flat_map(under_rules).collect()
}

/// A control batch, as a log or a leader has it.
fn marker(input: &[u8]) -> Option<()> {
    let decode = |batch: &[u8]| Marker::decode(Header::peek(batch)?, &batch[HEADER_BYTES..]);
    let mut stored = input.to_vec();
    seal::batch(&mut stored);
    assert!(batch::batches(&stored).count() <= 1);
    let (marker, page) = decode(&stored)?;
    assert_eq!(decode(&marker.encode(0, &page)), Some((marker, page)));
    Some(())
}

fn marker_seeds() -> Vec<Vec<u8>> {
    let marker = Marker {
        producer: Producer { id: 7, epoch: 1 },
        commits: false,
        stamp: Stamp {
            coordinator_epoch: 2,
            serial: 3,
        },
    };
    let aborted = Aborted {
        producer_id: 7,
        first_offset: 1,
        marker_offset: 2,
    };
    vec![marker.encode(0, &[]), marker.encode(0, &[aborted; 2])]
}
