//! Settings that change on a running broker take effect at once, on every shard, and outlast a crash.

use dhara_net::client::Connection;
use dhara_storage::batch::{Codec, visit_records};
use kafka_protocol::ResponseError::{InvalidConfig, InvalidTimestamp, MessageTooLarge};

use crate::alterations::*;
use crate::group_requests::find_coordinator;
use crate::requests::*;

/// Enough for both shards to own some.
const PARTITIONS: i32 = 4;

fn set(client: &mut Connection, resource: Resource<'_>, name: &str, value: &str) {
    assert_eq!(alter(client, resource, &[(name, SET, value)]), Ok(()));
}

/// What becomes of this batch, which must be the same on each partition.
fn fate(client: &mut Connection, topic: &Topic, batch: &[u8]) -> Outcome<()> {
    let mut fates =
        Vec::from_iter((0..PARTITIONS).map(|n| topic.write(client, n, batch).map(drop)));
    fates.dedup();
    only(fates)
}

#[test]
fn the_size_limit_follows_the_topic_then_the_node_then_the_cluster() {
    let (_folder, broker, mut client) = start(&["--set", "message.max.bytes=1000"]);
    let topic = Topic::create(&mut client, PARTITIONS, &[]);
    let assert_limit = |client: &mut Connection, bytes: usize| {
        assert_eq!(fate(client, &topic, &sized(bytes - 100)), Ok(()), "{bytes}");
        assert_eq!(
            fate(client, &topic, &sized(bytes)),
            Err(MessageTooLarge),
            "{bytes}"
        );
    };
    let levels = [
        ((BROKER, ""), "message.max.bytes", 4000),
        ((BROKER, "1"), "message.max.bytes", 2000),
        ((TOPIC, topic.name.as_str()), "max.message.bytes", 3000),
    ];
    assert_limit(&mut client, 1000);
    for (resource, name, bytes) in levels {
        set(&mut client, resource, name, &bytes.to_string());
        assert_limit(&mut client, bytes);
    }
    let (_broker, mut client) = crash(broker, &["--set", "message.max.bytes=1000"]);
    for (resource, name, bytes) in levels.into_iter().rev() {
        assert_limit(&mut client, bytes);
        assert_eq!(alter(&mut client, resource, &[(name, DELETE, "")]), Ok(()));
    }
    assert_limit(&mut client, 1000);
}

#[test]
fn the_timestamp_settings_reach_topics_that_exist() {
    let (_folder, _broker, mut client) = start(&[]);
    let topic = Topic::create(&mut client, PARTITIONS, &[]);
    for (name, skew_ms) in [
        ("log.message.timestamp.before.max.ms", -600_000),
        ("log.message.timestamp.after.max.ms", 600_000),
    ] {
        let batch = timed(Codec::None, &[now_ms() + skew_ms]);
        assert_eq!(fate(&mut client, &topic, &batch), Ok(()));
        set(&mut client, (BROKER, ""), name, "1000");
        assert_eq!(fate(&mut client, &topic, &batch), Err(InvalidTimestamp));
    }
    set(
        &mut client,
        (BROKER, "1"),
        "log.message.timestamp.type",
        "LogAppendTime",
    );
    let before_ms = now_ms();
    for index in 0..PARTITIONS {
        let offset = topic
            .write(&mut client, index, &timed(Codec::None, &[1]))
            .unwrap();
        let header = only(headers(&topic.read(&mut client, index, offset)));
        assert!(header.is_log_append_time() && header.max_timestamp() >= before_ms);
    }
}

#[test]
fn any_codec_is_stored_in_the_topics_own() {
    let (_folder, _broker, mut client) = start(&[]);
    let topic = Topic::create(&mut client, 1, &[]);
    let timestamps = [3, 1, 2].map(|ms| now_ms() - ms);
    for (name, stored) in [
        ("uncompressed", Some(Codec::None)),
        ("gzip", Some(Codec::Gzip)),
        ("snappy", Some(Codec::Snappy)),
        ("lz4", Some(Codec::Lz4)),
        ("zstd", Some(Codec::Zstd)),
        ("producer", None),
    ] {
        set(&mut client, (TOPIC, &topic.name), "compression.type", name);
        for sent in Codec::ALL {
            let offset = topic
                .write(&mut client, 0, &timed(sent, &timestamps))
                .unwrap();
            let read = topic.read(&mut client, 0, offset);
            assert_eq!(only(headers(&read)).codec(), stored.or(Some(sent)));
            let mut found = Vec::new();
            let visited = visit_records(&read.records.unwrap(), 1 << 20, |record| {
                assert_eq!(record.value, Some(&b"value"[..]));
                found.push(record.timestamp);
                std::ops::ControlFlow::<()>::Continue(())
            });
            visited.unwrap();
            assert_eq!(found, timestamps, "{sent} to {name}");
        }
    }
}

#[test]
fn one_bad_setting_leaves_the_others_of_its_resource_unchanged() {
    let (_folder, _broker, mut client) = start(&[]);
    let topic = Topic::create(&mut client, PARTITIONS, &[]);
    let edits = [
        ("max.message.bytes", SET, "1"),
        ("compression.type", SET, "xz"),
    ];
    assert_eq!(
        alter(&mut client, (TOPIC, &topic.name), &edits),
        Err(InvalidConfig)
    );
    assert_eq!(
        value_of(&mut client, (TOPIC, &topic.name), "max.message.bytes"),
        "1048588"
    );
    assert_eq!(fate(&mut client, &topic, &records(1)), Ok(()));
}

#[test]
fn a_groups_own_heartbeat_interval_reaches_its_members() {
    const NAME: &str = "consumer.heartbeat.interval.ms";
    let (_folder, broker, mut client) = start(&[]);
    // The first request to a new node.
    set(&mut client, (GROUP, "slow"), NAME, "9000");
    let topic = Topic::create(&mut client, 1, &[]);
    let interval_ms = |client: &mut Connection, name: &str| {
        let request = find_coordinator(client, name).subscribe(&topic);
        let reply = client.call(&request).unwrap();
        outcome(reply.error_code, reply.heartbeat_interval_ms).unwrap()
    };
    assert_eq!(
        ["slow", "usual"].map(|it| interval_ms(&mut client, it)),
        [9000, 5000]
    );
    set(&mut client, (GROUP, "usual"), NAME, "6000");
    assert_eq!(interval_ms(&mut client, "usual"), 6000);

    let (_broker, mut client) = crash(broker, &[]);
    assert_eq!(interval_ms(&mut client, "slow"), 9000);
    assert_eq!(value_of(&mut client, (GROUP, "slow"), NAME), "9000");
}
