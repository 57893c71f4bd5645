//! Reads across rolled segments: from the cache, from the disk, and spliced.

use dhara_net::client::Connection;
use dhara_storage::batch::{Builder, Codec, Header};

use crate::broker::Broker;
use crate::requests::*;

/// Reads from offsets all over a log, whose records have their offsets as timestamps.
fn check_reads(client: &mut Connection, topic: &Topic, log: &[Vec<u8>]) {
    let next_offset = |batch: &[u8]| Header::peek(batch).unwrap().next_offset();
    let (mut random, end) = (
        fastrand::Rng::with_seed(2),
        next_offset(log.last().unwrap()),
    );
    let edges = log.iter().map(|batch| next_offset(batch) - 1);
    for offset in edges.chain((0..end).step_by(7)) {
        let max_bytes = random
            .choice([1, 5_000, 100_000, 300_000, 2_000_000])
            .unwrap();
        let mut request = topic.fetch(&[(0, offset)]);
        request.topics[0].partitions[0].partition_max_bytes = max_bytes;
        let found = fetched(client.call(&request).unwrap());
        let (count, records) = (headers(&found).len(), found.records.unwrap());
        let first = log.partition_point(|batch| next_offset(batch) <= offset);
        assert!(
            count == 1 || (1..=max_bytes as usize).contains(&records.len()),
            "{max_bytes} at {offset}"
        );
        assert!(
            records == log[first..first + count].concat(),
            "{max_bytes} at {offset}"
        );
        assert_eq!(topic.look_up(client, 0, offset).offset, offset);
    }
}

#[test]
fn any_offset_can_be_read_from_rolled_segments() {
    for config in [("segment.bytes", "1048576"), ("segment.ms", "60")] {
        let (folder, broker, mut client) = start(&[]);
        let topic = Topic::create(&mut client, 1, &[config, ("retention.ms", "-1")]);
        let (mut random, mut log, mut end) = (fastrand::Rng::with_seed(1), Vec::new(), 0);
        for number in 0..120 {
            let (mut builder, base) = (Builder::new(Codec::None), end);
            for _ in 0..random.usize(1..4) {
                let mut value = vec![0; [30, 900, 100, 9_000, 10, 100_000][number % 6]];
                random.fill(&mut value);
                builder.push(end, None, Some(&value));
                end += 1;
            }
            let mut batch = builder.finish();
            assert_eq!(topic.write(&mut client, 0, &batch), Ok(base));
            // The broker fills in the offset and the leader epoch.
            batch[..8].copy_from_slice(&base.to_be_bytes());
            batch[12..16].fill(0);
            log.push(batch);
        }
        check_reads(&mut client, &topic, &log);
        assert!(broker.stop().success());

        let broker = Broker::start(folder.path(), &["--shards", "3"]);
        assert!(broker.segment_sizes(&topic.name).len() >= 4, "{config:?}");
        check_reads(&mut broker.connect(), &topic, &log);
        let counters = broker.counters(3);
        assert!(counters["disk_read_bytes"] > 0, "{counters:?}");
        // A slow run also rolls by the clock, into segments that may be too small to splice.
        assert!(
            counters["spliced_bytes"] > 0 || config.0 == "segment.ms",
            "{counters:?}"
        );
    }
}
