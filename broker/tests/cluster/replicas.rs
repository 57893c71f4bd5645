//! What clients see of a partition's replicas.

use dhara_net::client::NewTopic;
use dhara_storage::batch::{Builder, Codec};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::MetadataRequest;

use crate::broker::eventually;
use crate::nodes::{Cluster, PATIENT, VOTERS};
use crate::traffic::{
    PRODUCERS_PART, VERSION, assert_holds, fetch_request, filler, now_ms, outcomes,
    produce_request, write,
};

const PLACE: (&str, i32) = ("t", 0);

#[test]
fn too_few_replicas_refuse_acks_all_and_hide_acks_1() {
    let (mut cluster, batches) = (Cluster::formed(PATIENT), [filler(1), filler(2), filler(3)]);
    cluster.create(&NewTopic::new("t", 1).with_config("min.insync.replicas", "3"));
    let id = cluster.leader();
    let (mut leader, follower) = (cluster.connect(id), id % 3 + 1);
    write(&mut leader, PLACE, &batches[0]);
    cluster.kill(follower);
    cluster.await_view(id, "two in sync", |_, it| it[0].isr.len() == 2);

    let request = produce_request(&[(PLACE, batches[1].clone())]);
    for (acks, code) in [(-1, ResponseError::NotEnoughReplicas.code()), (1, 0)] {
        let reply = (leader.call_at(&request.clone().with_acks(acks), VERSION)).unwrap();
        assert_eq!(outcomes(&reply).next().unwrap().error_code, code);
    }
    assert_holds(&mut leader, PLACE, 0, &batches[..1]);

    cluster.start(&[follower]);
    cluster.await_whole();
    assert_eq!(write(&mut leader, PLACE, &batches[2]), 2);
    assert_holds(&mut leader, PLACE, 0, &batches);
}

#[test]
fn a_new_leader_knows_the_producers_and_lets_one_close_its_gap() {
    let mut cluster = Cluster::formed(PATIENT);
    cluster.create(&NewTopic::new("t", 1));
    let send = |cluster: &Cluster, producer, sequence| {
        let mut builder = Builder::new(Codec::None);
        builder.producer(producer, 0, sequence);
        let batch = builder.push(now_ms(), None, None).finish();
        let request = produce_request(&[(PLACE, batch.into())]);
        let mut leader = cluster.connect(cluster.leader());
        let reply = leader.call_at(&request, VERSION).unwrap();
        let outcome = outcomes(&reply).next().unwrap();
        ResponseError::try_from_code(outcome.error_code).map_or(Ok(outcome.base_offset), Err)
    };
    let gap = Err(ResponseError::OutOfOrderSequenceNumber);
    assert_eq!((send(&cluster, 1, 0), send(&cluster, 2, 0)), (Ok(0), Ok(1)));
    let first = cluster.leader();
    cluster.kill(first);
    cluster.await_without(first);

    for (name, producer, sequence, expected) in [
        ("a retry", 1, 0, Ok(0)),
        (
            "a gap after it",
            1,
            2,
            Err(ResponseError::NotLeaderOrFollower),
        ),
        ("too soon", 2, 2, Err(ResponseError::NotLeaderOrFollower)),
        ("the missing one", 2, 1, Ok(2)),
        ("in its turn", 2, 2, Ok(3)),
        (
            "too soon again",
            2,
            4,
            Err(ResponseError::NotLeaderOrFollower),
        ),
    ] {
        assert_eq!(send(&cluster, producer, sequence), expected, "{name}");
    }
    eventually("a real gap is named", || send(&cluster, 2, 4) == gap);
}

#[test]
fn a_consumer_is_sent_to_the_follower_in_its_rack() {
    let (cluster, batch) = (Cluster::formed(PATIENT), filler(100));
    cluster.create(&NewTopic::new("t", 1));
    let leader = cluster.leader();
    write(&mut cluster.connect(leader), PLACE, &batch);
    let fetch = |node: i32, rack: i32| {
        let request = fetch_request(&[(PLACE, 0)], 100).with_rack_id(format!("rack{rack}").into());
        let mut reply = cluster.connect(node).call_at(&request, VERSION).unwrap();
        let found = reply.responses.remove(0).partitions.remove(0);
        assert_eq!(found.error_code, 0);
        let records = found.records.unwrap_or_default();
        let has_batch = records.get(PRODUCERS_PART..) == Some(&batch[PRODUCERS_PART..]);
        (found.preferred_read_replica.0, has_batch)
    };
    assert_eq!(fetch(leader, leader), (-1, true));
    assert_eq!(fetch(leader, 9), (-1, true));
    for follower in VOTERS.into_iter().filter(|id| *id != leader) {
        assert_eq!(fetch(leader, follower), (follower, false));
        eventually("an idle follower learns the high watermark", || {
            fetch(follower, follower) == (-1, true)
        });
    }
}

#[test]
fn a_client_that_has_the_wrong_node_is_told_the_leader() {
    const FETCH_WITH_HINTS: i16 = 16;
    let cluster = Cluster::formed(PATIENT);
    cluster.create(&NewTopic::new("t", 1));
    let leader = cluster.leader();
    let follower = VOTERS.into_iter().find(|id| *id != leader).unwrap();
    cluster.await_view(follower, "the leader", |_, it| it[0].leader == Some(leader));
    let mut connection = cluster.connect(follower);
    let everything = MetadataRequest::default().with_topics(None);
    let metadata = connection.call_at(&everything, VERSION).unwrap();
    let topic = &metadata.topics[0];
    let expected = (
        ResponseError::NotLeaderOrFollower.code(),
        (leader, topic.partitions[0].leader_epoch),
        vec![(leader, cluster.address(leader), format!("rack{leader}"))],
    );
    macro_rules! told {
        ($reply:ident, $partition:expr) => {{
            let (partition, endpoints) = ($partition, $reply.node_endpoints.iter());
            let endpoints = endpoints.map(|it| {
                let (address, rack) = (format!("{}:{}", it.host, it.port), it.rack.as_ref());
                (it.node_id.0, address, rack.unwrap().to_string())
            });
            let hint = &partition.current_leader;
            let hint = (hint.leader_id.0, hint.leader_epoch);
            (partition.error_code, hint, Vec::from_iter(endpoints))
        }};
    }

    let request = produce_request(&[(PLACE, filler(100))]);
    let reply = connection.call_at(&request, VERSION).unwrap();
    assert_eq!(told!(reply, outcomes(&reply).next().unwrap()), expected);

    let mut request = fetch_request(&[(PLACE, 0)], 0);
    request.topics[0].topic_id = topic.topic_id;
    let reply = connection.call_at(&request, FETCH_WITH_HINTS).unwrap();
    assert_eq!(told!(reply, &reply.responses[0].partitions[0]), expected);
}
