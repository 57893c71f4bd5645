//! One group commit: a 1 KiB record for each of so many partitions, until all are durable.

use divan::Bencher;
use divan::counter::ItemsCount;

use crate::shard::Shard;

#[divan::bench(args = [1, 32, 1000], sample_count = 200)]
fn commit_partitions(bencher: Bencher, partitions: usize) {
    let mut shard = Shard::with_logs(partitions);
    shard.commit(1);
    (bencher.counter(ItemsCount::new(partitions))).bench_local(|| shard.commit(1));
}
