//! Checking a produced batch: its checksum, and every record's framing.

use bytes::Bytes;
use dhara_storage::batch::{Builder, Codec, Rules, validate};
use divan::Bencher;
use divan::counter::{BytesCount, ItemsCount};

const RULES: Rules = Rules {
    max_batch_bytes: 1 << 20,
    max_inflated_bytes: 16 << 20,
    require_keys: false,
    log_append_time: false,
    timestamp_before_max_ms: i64::MAX,
    timestamp_after_max_ms: i64::MAX,
    allow_zstd: true,
    compression: None,
};

/// Each value is half random, and half zeroes.
fn check(bencher: Bencher, codec: Codec, records: usize, record_bytes: usize) {
    let (mut builder, mut random) = (Builder::new(codec), fastrand::Rng::with_seed(1));
    let mut value = vec![0; record_bytes];
    for _ in 0..records {
        random.fill(&mut value[..record_bytes / 2]);
        builder.push(0, None, Some(&value));
    }
    let batch = Bytes::from(builder.finish());
    bencher
        .counter(BytesCount::new(records * record_bytes))
        .counter(ItemsCount::new(records))
        .bench_local(|| validate(batch.clone(), &RULES, 0).expect("it is valid"));
}

#[divan::bench(args = [1, 256])]
fn records_of_1_kib(bencher: Bencher, records: usize) {
    check(bencher, Codec::None, records, 1024);
}

#[divan::bench(args = [1, 1000])]
fn records_of_100_bytes(bencher: Bencher, records: usize) {
    check(bencher, Codec::None, records, 100);
}

#[divan::bench(args = [Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd])]
fn compressed_256_kib(bencher: Bencher, codec: Codec) {
    check(bencher, codec, 256, 1024);
}
