//! A node that cannot reach most of the voters.

use dhara_net::client::{Connection, NewTopic};
use kafka_protocol::ResponseError;
use rustix::process::Signal;

use crate::broker::{Broker, eventually};
use crate::nodes::{Cluster, PATIENT, VOTERS};
use crate::traffic::{VERSION, assert_holds, fetch_request, filler, write};

/// At its limit a stop says that work is unfinished, in place of this last line.
fn assert_stops_in_time(node: Broker) {
    node.signal(Signal::TERM);
    let (status, log) = node.ending();
    assert!(status.success() && log.ends_with("stopped\n"), "{log}");
}

#[test]
fn sigterm_ends_a_node_that_has_not_joined() {
    let mut cluster = Cluster::empty(&[]);
    cluster.spawn(1).await_line("takes peers");
    assert_stops_in_time(cluster.take(1));
}

#[test]
fn admin_requests_fail_nothing_is_deleted_and_sigterm_ends_the_node() {
    let (mut cluster, batches) = (Cluster::formed(PATIENT), [filler(100)]);
    cluster.create(&NewTopic::new("t", 1));
    let leader = |cluster: &Cluster| cluster.connect(cluster.leader());
    write(&mut leader(&cluster), ("t", 0), &batches[0]);
    let [first, second, survivor] = cluster.leader_first();
    cluster.kill(second);
    cluster.kill(first);

    let mut connection = cluster.connect(survivor);
    eventually("the lack of a quorum is named", || {
        let error = connection.create_topic(&NewTopic::new("u", 1)).unwrap_err();
        error.code() == Some(ResponseError::RequestTimedOut) && error.to_string().contains("quorum")
    });
    let error = connection.delete_topic("t").unwrap_err();
    assert!(error.to_string().contains("quorum"), "{error}");
    assert_stops_in_time(cluster.take(survivor));

    cluster.start(&VOTERS);
    cluster.await_whole();
    assert_eq!(write(&mut leader(&cluster), ("t", 0), &batches[0]), 1);
    assert_holds(
        &mut leader(&cluster),
        ("t", 0),
        0,
        &[&batches[..]; 2].concat(),
    );
}

#[test]
fn a_node_that_may_be_cut_off_sends_its_readers_elsewhere() {
    let mut cluster = Cluster::formed(&[]);
    let mut topic = NewTopic::new("t", 1);
    topic.replication_factor = 1;
    cluster.create(&topic);
    let leader = cluster.leader();
    let others = VOTERS.into_iter().filter(|id| *id != leader);
    let fetch = |connection: &mut Connection, offset| {
        let reply = connection.call_at(&fetch_request(&[(("t", 0), offset)], 0), VERSION);
        reply.map(|reply| reply.responses[0].partitions[0].error_code)
    };
    let await_beyond_the_end = |cluster: &Cluster, error: ResponseError| {
        eventually(&error.to_string(), || {
            fetch(&mut cluster.connect(leader), 1).unwrap() == error.code()
        });
    };
    await_beyond_the_end(&cluster, ResponseError::OffsetOutOfRange);

    (others.clone()).for_each(|id| cluster.node(id).signal(Signal::STOP));
    await_beyond_the_end(&cluster, ResponseError::NotLeaderOrFollower);
    let (mut reader, mut admin) = (cluster.connect(leader), cluster.connect(leader));
    assert_eq!(fetch(&mut reader, 0).unwrap(), 0);
    eventually("the reader is disconnected", || {
        admin.nodes().unwrap();
        fetch(&mut reader, 0).is_err()
    });
    admin.nodes().unwrap();

    // Voters that are known to be dead elect nobody.
    others.for_each(|id| cluster.kill(id));
    await_beyond_the_end(&cluster, ResponseError::OffsetOutOfRange);
}
