//! Replicas that move, at an operator's word or by themselves.

use std::process::Command;
use std::time::{Duration, Instant};

use dhara_net::client::{LogEdge, NewTopic, Placement, Resource};

use crate::admin;
use crate::broker::eventually;
use crate::load::{self, Load};
use crate::nodes::{Cluster, PATIENT};
use crate::traffic::{assert_holds, filler, write};

fn await_no_files(cluster: &Cluster, id: i32) {
    eventually("the replicas that left are deleted", || {
        let folder = cluster.folder(id).join("partitions");
        folder.read_dir().unwrap().next().is_none()
    });
}

#[test]
fn a_reassignment_under_load() {
    let mut cluster = Cluster::formed(&["auto.replica.balance.enable=false"]);
    let load = Load::start(&cluster, 3);
    cluster.start(&[4]);
    // Node 2 leaves all three, and their replication factors become 3, 2 and 3.
    let targets: [&[i32]; 3] = [&[4, 1, 3], &[3, 4], &[1, 3, 4]];
    for (partition, target) in (0..).zip(targets) {
        admin::reassign(&mut cluster.connect(2), (load::TOPIC, partition), target);
    }
    cluster.await_view(1, "the targets", |_, placements| {
        let loaded = placements.iter().filter(|it| &*it.topic == load::TOPIC);
        loaded.map(|it| &it.replicas[..]).eq(targets)
    });
    await_no_files(&cluster, 2);
    load.finish(&cluster);
}

#[test]
fn a_fourth_node_gets_its_share_and_a_drain_empties_it() {
    let mut cluster = Cluster::formed(&["offsets.topic.num.partitions=4"]);
    let load = Load::start(&cluster, 8);
    cluster.start(&[4]);
    let share = |placements: &[Placement], id| {
        let held = placements.iter().filter(|it| it.replicas.contains(&id));
        let led = placements.iter().filter(|it| it.leader == Some(id));
        (held.count(), led.count())
    };
    cluster.await_view(4, "even shares", |_, placements| {
        (1..=4).all(|id| share(placements, id) == (9, 3))
    });
    load.await_progress();

    let drain = Command::new(env!("CARGO_BIN_EXE_dhara"))
        .args(["cluster", "drain", "4", "--no-wait", "--bootstrap"])
        .arg(cluster.bootstrap())
        .output()
        .unwrap();
    assert!(drain.status.success(), "{drain:?}");
    cluster.await_view(1, "node 4 empty", |_, placements| {
        (1..=3).all(|id| share(placements, id).0 == 12) && share(placements, 4) == (0, 0)
    });
    await_no_files(&cluster, 4);
    load.finish(&cluster);
}

#[test]
fn a_new_replica_is_spliced_to_and_no_faster_than_its_throttle() {
    const RATE: u64 = 2_000_000;
    let (cluster, place) = (Cluster::formed(PATIENT), ("t", 0));
    let mut topic = NewTopic::new("t", 1)
        .with_config("segment.bytes", "1048576")
        .with_config("leader.replication.throttled.replicas", "*");
    topic.replication_factor = 1;
    cluster.create(&topic);
    let from = cluster.leader();
    let (mut connection, to) = (cluster.connect(from), from % 3 + 1);
    let batches: Vec<_> = (0..40).map(|_| filler(250_000)).collect();
    (batches.iter()).for_each(|batch| _ = write(&mut connection, place, batch));
    let (name, rate) = ("leader.replication.throttled.rate", RATE.to_string());
    admin::insist(|| connection.alter_setting(Resource::Node(from), name, Some(&rate)));

    let began = Instant::now();
    admin::reassign(&mut connection, place, &[from, to]);
    cluster.await_view(from, "two copies", |_, it| it[0].isr.len() == 2);
    // Ten megabytes take five seconds, less a first burst. A slow host only adds to that.
    assert!(began.elapsed() > Duration::from_secs(3));
    let counters = cluster.node(from).counters(Cluster::shards(from));
    assert!(counters["spliced_to_followers"] > 5_000_000, "{counters:?}");

    admin::reassign(&mut connection, place, &[to]);
    cluster.await_view(to, "its own lead", |_, it| it[0].leader == Some(to));
    eventually("the copy is whole", || {
        let mut connection = cluster.connect(to);
        let end = connection.list_offsets("t", &[0], LogEdge::End);
        end.is_ok_and(|end| end == [40])
    });
    assert_holds(&mut cluster.connect(to), place, 0, &batches);
}
