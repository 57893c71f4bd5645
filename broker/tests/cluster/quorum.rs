//! A node that cannot reach most of the voters.

use dhara_net::client::NewTopic;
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
fn a_leader_that_may_have_been_replaced_calls_no_reader_wrong() {
    let mut cluster = Cluster::formed(&[]);
    let mut topic = NewTopic::new("t", 1);
    topic.replication_factor = 1;
    cluster.create(&topic);
    let leader = cluster.leader();
    let mut connection = cluster.connect(leader);
    let mut error_at = |offset| {
        let reply = connection.call_at(&fetch_request(&[(("t", 0), offset)], 0), VERSION);
        ResponseError::try_from_code(reply.unwrap().responses[0].partitions[0].error_code)
    };
    eventually("the offset is out of range", || {
        error_at(1) == Some(ResponseError::OffsetOutOfRange)
    });
    (VOTERS.into_iter().filter(|id| *id != leader)).for_each(|id| cluster.kill(id));
    eventually("the reader is sent elsewhere", || {
        error_at(1) == Some(ResponseError::NotLeaderOrFollower)
    });
    assert_eq!(error_at(0), None);
}
