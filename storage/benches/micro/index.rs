//! Finding the span of a fetch, in a segment of 100 MB with 25,000 index entries.

use dhara_storage::Step;
use divan::Bencher;

use crate::shard::Shard;

const RECORDS: i64 = 100_000;

/// Searches among the last `newest` offsets.
fn search(bencher: Bencher, newest: i64) {
    let mut shard = Shard::with_logs(1);
    (0..RECORDS / 1000).for_each(|_| shard.commit(1000));
    let mut random = fastrand::Rng::with_seed(1);
    bencher.bench_local(|| {
        let offset = random.i64(RECORDS - newest..RECORDS);
        match shard.store.locate(shard.logs[0], offset, RECORDS, 1 << 20) {
            Step::Ready(span) => span,
            Step::Later(io) => shard.executor.run(io).unwrap(),
        }
    });
}

/// As for a consumer that keeps up.
#[divan::bench]
fn in_memory(bencher: Bencher) {
    search(bencher, 3);
}

/// As for a seek, with the index file in the page cache.
#[divan::bench(sample_count = 1000)]
fn in_the_file(bencher: Bencher) {
    search(bencher, RECORDS);
}
