//! How nodes become a cluster, and who is kept out.

use dhara_net::client::{Connection, NewTopic};

use crate::admin;
use crate::broker::{Broker, PATIENCE};
use crate::nodes::{Cluster, PATIENT, VOTERS};
use crate::traffic::{assert_holds, filler, write};

fn cluster_id(mut connection: Connection) -> String {
    connection.nodes().unwrap().0
}

#[test]
fn nodes_start_in_any_order_and_serve_nobody_until_they_have_joined() {
    let mut cluster = Cluster::empty(&[]);
    for id in [4, 3, 1] {
        cluster.spawn(id).await_line("nothing listens there");
        assert!(Connection::connect(&cluster.address(id), PATIENCE).is_err());
    }
    cluster.spawn(2);
    (1..=4).for_each(|id| cluster.await_serving(id));
    cluster.await_whole();
    for id in 2..=4 {
        assert_eq!(
            cluster_id(cluster.connect(id)),
            cluster_id(cluster.connect(1))
        );
    }
    // The plain broker takes admin requests too, and knows the result when it answers.
    let mut plain = cluster.connect(4);
    admin::create(&mut plain, &NewTopic::new("t", 4));
    let placements = admin::insist(|| plain.placements());
    let factors: Vec<_> = placements.iter().map(|it| it.replicas.len()).collect();
    assert_eq!(factors, [3; 4]);
}

#[test]
fn a_lone_node_becomes_the_first_of_a_cluster() {
    let (mut cluster, batches) = (Cluster::empty(PATIENT), [filler(100)]);
    let lone = Broker::start(&cluster.folder(2), &["--node-id", "2"]);
    admin::create(&mut lone.connect(), &NewTopic::new("t", 1));
    write(&mut lone.connect(), ("t", 0), &batches[0]);
    let founded = cluster_id(lone.connect());
    assert!(lone.stop().success());

    cluster.start(&VOTERS);
    cluster.await_whole();
    assert_eq!(cluster_id(cluster.connect(3)), founded);
    admin::reassign(&mut cluster.connect(3), ("t", 0), &[2, 1, 3]);
    cluster.await_view(3, "three copies", |_, it| it[0].isr.len() == 3);

    // The others have its data and a vote each.
    cluster.kill(2);
    cluster.await_without(2);
    let mut connection = cluster.connect(cluster.leader());
    assert_eq!(write(&mut connection, ("t", 0), &batches[0]), 1);
    assert_holds(&mut connection, ("t", 0), 0, &[&batches[..]; 2].concat());
}

#[test]
fn strays_are_refused_with_the_reason_and_the_cluster_serves_on() {
    let cluster = Cluster::formed(&[]);
    cluster.create(&NewTopic::new("t", 3));
    let assert_refused = |stray: Broker, reason: &str| {
        let (status, log) = stray.ending();
        assert_eq!(status.code(), Some(1), "{log}");
        assert!(log.lines().last().unwrap().contains(reason), "{log}");
    };

    let foreign = Broker::start(&cluster.folder(4), &["--node-id", "4"]);
    assert!(foreign.stop().success());
    assert_refused(cluster.spawn_as(4, 4), "another cluster");
    assert_refused(cluster.spawn_as(2, 5), "--node-id");

    cluster.await_whole();
    let (_, nodes) = cluster.connect(1).nodes().unwrap();
    let addresses = Vec::from_iter(nodes.into_iter().map(|node| node.address));
    assert_eq!(addresses.join(","), cluster.bootstrap());
}
