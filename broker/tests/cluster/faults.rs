//! Under load, each fault loses and repeats nothing, fails no write, and is mended unaided.

use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::load::Load;
use crate::nodes::{Cluster, VOTERS};

fn loaded() -> (Cluster, Load) {
    let cluster = Cluster::formed(&[]);
    let load = Load::start(&cluster, 6);
    (cluster, load)
}

#[test]
fn kill_9_of_each_node_in_turn() {
    let (mut cluster, load) = loaded();
    for id in cluster.leader_first() {
        cluster.kill(id);
        cluster.await_without(id);
        load.await_progress();
        cluster.start(&[id]);
        cluster.await_whole();
    }
    load.finish(&cluster);
}

#[test]
fn a_freeze_of_twelve_seconds() {
    let (cluster, load) = loaded();
    let [frozen, ..] = cluster.leader_first();
    cluster.node(frozen).signal(Signal::STOP);
    let thaw = Instant::now() + Duration::from_secs(12);
    cluster.await_without(frozen);
    load.await_progress();
    std::thread::sleep(thaw.saturating_duration_since(Instant::now()));
    cluster.node(frozen).signal(Signal::CONT);
    cluster.await_whole();
    load.finish(&cluster);
}

#[test]
fn kill_9_of_all_nodes_at_once() {
    let (mut cluster, load) = loaded();
    for _ in 0..2 {
        VOTERS
            .iter()
            .for_each(|id| cluster.node(*id).signal(Signal::KILL));
        VOTERS.iter().for_each(|id| cluster.kill(*id));
        cluster.start(&VOTERS);
        cluster.await_whole();
        load.await_progress();
    }
    load.finish(&cluster);
}

/// In the end no node has anything that it had at first.
#[test]
fn each_data_folder_wiped_in_turn() {
    let (mut cluster, load) = loaded();
    for id in cluster.leader_first() {
        cluster.kill(id);
        let wiped = cluster.folder(id);
        std::fs::rename(&wiped, wiped.with_extension("lost")).unwrap();
        cluster.start(&[id]);
        cluster.await_whole();
        load.await_progress();
    }
    load.finish(&cluster);
}

#[test]
fn a_rolling_restart_hands_leadership_over() {
    let (mut cluster, load) = loaded();
    for id in cluster.leader_first() {
        let node = cluster.take(id);
        node.signal(Signal::TERM);
        let (status, log) = node.ending();
        assert!(status.success() && !log.contains("without having"), "{log}");
        let marker = std::fs::read_to_string(cluster.folder(id).join("clean-stop")).unwrap();
        assert!(!marker.contains("none"), "{marker}");
        cluster.await_without(id);
        load.await_progress();
        cluster.start(&[id]);
        cluster.await_whole();
    }
    cluster.await_view(1, "preferred leaders", |_, placements| {
        placements
            .iter()
            .all(|it| it.leader == Some(it.replicas[0]))
    });
    load.finish(&cluster);
}
