//! Retention and compaction on replicas that come and go.

use dhara_net::client::NewTopic;
use dhara_storage::batch::{Builder, Codec};
use kafka_protocol::ResponseError;

use crate::admin;
use crate::broker::eventually;
use crate::nodes::{Cluster, PATIENT};
use crate::traffic::*;

const PLACE: Place = ("t", 0);

/// A cluster with the topic, its leader, and a follower.
fn formed(settings: &[(&str, &str)]) -> (Cluster, i32, i32) {
    let cluster = Cluster::formed(&[PATIENT, &BRISK].concat());
    let configure = |topic: NewTopic, (name, value): &(&str, &str)| topic.with_config(name, value);
    cluster.create(&settings.iter().fold(NewTopic::new(PLACE.0, 1), configure));
    let leader = cluster.leader();
    (cluster, leader, leader % 3 + 1)
}

/// Starts a node again, and leaves the partition to it alone.
fn hand_to(cluster: &mut Cluster, node: i32) {
    cluster.start(&[node]);
    cluster.await_whole();
    admin::reassign(&mut cluster.connect(node), PLACE, &[node]);
    cluster.await_view(node, "the move", |_, it| {
        it[0].leader == Some(node) && it[0].replicas == [node]
    });
}

#[test]
fn a_follower_that_has_fallen_behind_the_start_begins_again_there() {
    let (mut cluster, leader, follower) = formed(&[]);
    let (mut client, batches) = (cluster.connect(leader), [1, 2, 3, 4].map(filler));
    write(&mut client, PLACE, &batches[0]);
    cluster.kill(follower);
    cluster.await_without(follower);
    let mut write_and_delete = |batches: &[bytes::Bytes], before| {
        batches
            .iter()
            .for_each(|batch| _ = write(&mut client, PLACE, batch));
        let reply = client.call(&deletion(PLACE, before)).unwrap();
        assert_eq!(reply.topics[0].partitions[0].low_watermark, before);
    };
    write_and_delete(&batches[1..2], 2);
    eventually("the segment goes", || {
        cluster.node(leader).segment_sizes(PLACE.0).is_empty()
    });
    write_and_delete(&batches[2..], 3);

    hand_to(&mut cluster, follower);
    let mut client = cluster.connect(follower);
    assert_holds(&mut client, PLACE, 3, &batches[3..]);
    let reply = client
        .call_at(&fetch_request(&[(PLACE, 2)], 0), VERSION)
        .unwrap();
    assert_eq!(
        reply.responses[0].partitions[0].error_code,
        ResponseError::OffsetOutOfRange.code()
    );
}

#[test]
fn a_tombstone_waits_for_a_replica_that_is_away() {
    let (mut cluster, leader, follower) = formed(&COMPACTED);
    let mut client = cluster.connect(leader);
    let mut send = |key, value| {
        write(
            &mut client,
            PLACE,
            &keyed(&mut Builder::new(Codec::Zstd), &[pair(key, value)]),
        )
    };
    send("deleted", Some("1"));
    cluster.kill(follower);
    cluster.await_without(follower);
    send("deleted", None);
    // Each of these takes another compaction, long after the tombstone has had its time.
    for _ in 0..3 {
        send("kept", Some("old"));
        let left = [
            (1, pair("deleted", None)),
            (send("kept", Some("new")), pair("kept", Some("new"))),
        ];
        eventually("a compaction", || {
            read_pairs(&mut cluster.connect(leader), PLACE) == left
        });
    }

    hand_to(&mut cluster, follower);
    eventually("the tombstone goes, with the value", || {
        read_pairs(&mut cluster.connect(follower), PLACE) == [(7, pair("kept", Some("new")))]
    });
}
