//! `dhara recover`, and starts on folders that are damaged or out of date.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use bytes::Bytes;
use dhara_net::client::NewTopic;
use dhara_storage::batch::{Builder, Codec};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::admin;
use crate::broker::{Broker, scratch};
use crate::load::Load;
use crate::nodes::{Cluster, PATIENT, VOTERS};
use crate::traffic::{PRODUCERS_PART, assert_holds, filler, now_ms, write};

/// Keeps the journals small, since the folders are copied.
const SMALL: [&str; 2] = ["--memory", "96MiB"];

fn run(action: &str, folder: &Path, flags: &[&str]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_dhara"));
    command.args(["recover", action]).arg(folder).args(flags);
    command.stdin(Stdio::null()).output().unwrap()
}

fn recover(action: &str, folder: &Path, flags: &[&str]) -> Value {
    let output = run(action, folder, &[flags, &["--json"]].concat());
    assert!(output.status.success(), "{output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}

fn dump(folder: &Path, topic: &str) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_dhara"));
    let command = command.args(["log", "dump", "--topic", topic]).arg(folder);
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8_lossy(&output.stdout).into()
}

#[track_caller]
fn assert_says(text: impl ToString, expected: &str) {
    let text = text.to_string();
    assert!(text.contains(expected), "{text}");
}

#[track_caller]
fn assert_refused(broker: Broker, cure: &str) {
    let (status, log) = broker.ending();
    assert_eq!(status.code(), Some(1), "{log}");
    assert_says(log.lines().last().unwrap(), cure);
}

fn back_up(folder: &Path) -> PathBuf {
    let copy = folder.with_extension("copy");
    let status = Command::new("cp").arg("-a").args([folder, &copy]).status();
    assert!(status.unwrap().success());
    copy
}

fn put_back(copy: &Path, folder: &Path) {
    fs::rename(folder, folder.with_extension("lost")).unwrap();
    fs::rename(copy, folder).unwrap();
}

fn flip(path: &Path, position: impl Fn(&[u8]) -> usize) {
    let mut bytes = fs::read(path).unwrap();
    let position = position(&bytes);
    bytes[position] ^= 1;
    fs::write(path, bytes).unwrap();
}

/// Damages the frame that first names `topic`.
fn flip_metadata(folder: &Path, topic: &str) {
    let files = fs::read_dir(folder.join("metadata")).unwrap();
    let mut paths = files.map(|it| it.unwrap().path());
    let log = paths.find(|it| it.extension().is_some_and(|it| it == "raft"));
    flip(&log.unwrap(), |bytes| {
        let mut windows = bytes.windows(topic.len());
        windows.position(|it| it == topic.as_bytes()).unwrap()
    });
}

/// Damages the journal frame that took `batch`.
fn flip_journal(folder: &Path, batch: &[u8]) {
    // It waits for a killed broker's last writes.
    recover("inspect", folder, &[]);
    let wanted = &batch[PRODUCERS_PART..];
    let find = |bytes: &[u8]| bytes.windows(wanted.len()).position(|it| it == wanted);
    let files = fs::read_dir(folder.join("journals")).unwrap();
    let mut paths = files.map(|it| it.unwrap().path());
    let journal = paths.find(|it| find(&fs::read(it).unwrap()).is_some());
    flip(&journal.unwrap(), |bytes| find(bytes).unwrap() + 70);
}

fn small_cluster(settings: &[&str]) -> Cluster {
    let mut cluster = Cluster::empty(settings);
    cluster.flags.extend(SMALL.map(String::from));
    cluster.start(&[1, 2, 3]);
    cluster.await_whole();
    cluster
}

#[test]
fn a_cluster_is_refounded_from_a_stale_voter_and_keeps_what_the_others_hold() {
    let (mut cluster, batches) = (small_cluster(PATIENT), [filler(1), filler(2), filler(3)]);
    let mut single = NewTopic::new("u", 1);
    single.replication_factor = 1;
    cluster.create(&NewTopic::new("t", 1));
    cluster.create(&single);
    let place_u = |cluster: &Cluster, node| {
        admin::reassign(&mut cluster.connect(node), ("u", 0), &[node]);
        cluster.await_view(node, "the move", |_, it| it[1].replicas == [node]);
    };
    place_u(&cluster, 1);
    let leader = |cluster: &Cluster| cluster.connect(cluster.leader());
    write(&mut leader(&cluster), ("t", 0), &batches[0]);
    assert!(cluster.take(1).stop().success());
    let stale = back_up(&cluster.folder(1));

    cluster.start(&[1]);
    cluster.await_whole();
    place_u(&cluster, 2);
    write(&mut cluster.connect(2), ("u", 0), &batches[0]);
    write(&mut leader(&cluster), ("t", 0), &batches[1]);
    let producer = admin::insist(|| cluster.connect(3).init_producer_id());
    let (cluster_id, _) = cluster.connect(3).nodes().unwrap();
    (1..=3).for_each(|id| cluster.kill(id));
    put_back(&stale, &cluster.folder(1));
    fs::rename(cluster.folder(3), cluster.folder(3).with_extension("lost")).unwrap();

    let [first, second] = [1, 2].map(|id| recover("inspect", &cluster.folder(id), &[]));
    assert!(first["index"].as_u64() < second["index"].as_u64());
    let report = recover("refound", &cluster.folder(1), &["--yes"]);
    assert_eq!(
        (&report["changed"], &report["voters"]),
        (&json!(true), &json!([1, 2, 3]))
    );
    assert_says(&report["may_be_lost"], "Records that only lost disks had");
    cluster.start(&[1]);
    assert_refused(cluster.spawn_as(2, 2), "dhara recover rejoin");
    recover("rejoin", &cluster.folder(2), &["--yes"]);
    cluster.start(&[2, 3]);
    cluster.await_whole();

    assert_eq!(write(&mut leader(&cluster), ("t", 0), &batches[2]), 2);
    assert_holds(&mut leader(&cluster), ("t", 0), 0, &batches);
    let mut connection = cluster.connect(3);
    assert_eq!(connection.nodes().unwrap().0, cluster_id);
    assert!(admin::insist(|| connection.init_producer_id()).id > producer.id + 1000);
    let members = admin::insist(|| connection.quorum()).members;
    assert_eq!(members.iter().filter(|it| it.is_voter).count(), 3);

    // The metadata has lost the move of `u`, and that is no reason to delete its only copy.
    cluster.kill(2);
    let kept = json!({"topic": "u", "partition": 0, "end_offset": 1, "replicas": [1]});
    assert_eq!(
        recover("inspect", &cluster.folder(2), &[])["partitions"][1],
        kept
    );
}

#[test]
fn under_load_an_old_copy_is_refused_and_then_restored_and_damaged_metadata_is_rebuilt() {
    let mut cluster = small_cluster(&[]);
    let (load, folder) = (Load::start(&cluster, 3), cluster.folder(2));
    assert!(cluster.take(2).stop().success());
    let copy = back_up(&folder);
    cluster.start(&[2]);
    cluster.await_whole();
    load.await_progress();

    cluster.kill(2);
    put_back(&copy, &folder);
    assert_refused(cluster.spawn_as(2, 2), "dhara recover restore");
    let report = recover("restore", &folder, &["--yes"]);
    assert!(
        report["partitions"][0]["end_offset"].as_i64() > Some(0),
        "{report}"
    );
    cluster.start(&[2]);
    cluster.await_whole();

    // Node 2 has its vote again, or there would be no quorum to rebuild this one.
    cluster.kill(3);
    flip_metadata(&cluster.folder(3), crate::load::TOPIC);
    cluster.spawn(3).await_line("It is set aside");
    cluster.await_serving(3);
    cluster.await_whole();
    load.finish(&cluster);
}

/// Three nodes that were killed with four batches in their journals, each of another producer.
fn crashed_cluster() -> (Cluster, [Bytes; 4]) {
    let mut cluster = small_cluster(PATIENT);
    cluster.create(&NewTopic::new("t", 1));
    let batches = [0, 1, 2, 3].map(|producer| {
        let mut builder = Builder::new(Codec::None);
        builder.producer(producer, 0, 0);
        Bytes::from(builder.push(now_ms(), None, Some(&[1; 100])).finish())
    });
    let mut leader = cluster.connect(cluster.leader());
    (batches.iter()).for_each(|batch| _ = write(&mut leader, ("t", 0), batch));
    VOTERS
        .iter()
        .for_each(|id| cluster.node(*id).signal(Signal::KILL));
    VOTERS.into_iter().for_each(|id| cluster.kill(id));
    (cluster, batches)
}

#[test]
fn a_salvaged_replica_learns_the_batches_that_it_passed_over() {
    let (mut cluster, batches) = crashed_cluster();
    flip_journal(&cluster.folder(1), &batches[1]);
    recover("restore", &cluster.folder(1), &["--yes"]);
    cluster.start(&VOTERS);
    cluster.await_whole();
    admin::reassign(&mut cluster.connect(1), ("t", 0), &[1]);
    cluster.await_view(1, "the move", |_, it| it[0].replicas == [1]);

    let mut leader = cluster.connect(1);
    assert_eq!(write(&mut leader, ("t", 0), &batches[1]), 1, "a retry");
    assert_holds(&mut leader, ("t", 0), 0, &batches);
}

#[test]
fn different_damage_in_every_journal_loses_nothing() {
    let (mut cluster, batches) = crashed_cluster();
    for id in VOTERS {
        flip_journal(&cluster.folder(id), &batches[id as usize - 1]);
        let action = if id == 1 { "refound" } else { "rejoin" };
        recover(action, &cluster.folder(id), &["--yes"]);
    }
    cluster.start(&VOTERS);
    cluster.await_whole();
    for id in VOTERS {
        cluster.node(id).await_line("are repaired");
    }
    assert_holds(
        &mut cluster.connect(cluster.leader()),
        ("t", 0),
        0,
        &batches,
    );
}

#[test]
fn a_lone_node_whose_journal_is_damaged_starts_again_with_the_rest() {
    let (folder, batches) = (scratch(), [filler(100), filler(200)]);
    let (folder, flags) = (folder.path(), [&SMALL[..], &["--shards", "1"]].concat());
    let broker = Broker::start(folder, &flags);
    admin::create(&mut broker.connect(), &NewTopic::new("t", 2));
    write(&mut broker.connect(), ("t", 0), &batches[0]);
    write(&mut broker.connect(), ("t", 1), &batches[1]);
    drop(broker);

    flip_journal(folder, &batches[0]);
    assert_refused(Broker::spawn(folder, &flags), "dhara recover restore");
    let report = recover("restore", folder, &["--yes"]);
    assert_says(&report["damage"][0], "0.journal");
    assert_says(&report["may_be_lost"][1], "t-1 from offset 1");
    assert_says(&report["may_be_lost"][0], "Records that the damage hit");
    assert_says(dump(folder, "t"), "t\t1\t0\t");
    let broker = Broker::start(folder, &flags);
    assert_holds(&mut broker.connect(), ("t", 1), 0, &batches[1..]);
    drop(broker);

    // With no checkpoint left, nothing can be done and nothing is changed.
    let identity = fs::read(folder.join("identity")).unwrap();
    for file in fs::read_dir(folder.join("journals")).unwrap() {
        fs::remove_file(file.unwrap().path()).unwrap();
    }
    let refusal = String::from_utf8(run("restore", folder, &["--yes"]).stderr).unwrap();
    assert_says(&refusal, "needs a backup");
    assert!(!refusal.contains("dhara recover"), "{refusal}");
    assert_eq!(fs::read(folder.join("identity")).unwrap(), identity);
}

#[test]
fn a_log_that_the_metadata_lacks_is_dumped_by_its_name() {
    let scratch = scratch();
    let folder = &scratch.path().join("data");
    assert!(Broker::start(folder, &SMALL).stop().success());
    let metadata = folder.join("metadata");
    let copy = back_up(&metadata);
    let broker = Broker::start(folder, &SMALL);
    admin::create(&mut broker.connect(), &NewTopic::new("late", 1));
    write(&mut broker.connect(), ("late", 0), &filler(1));
    assert!(broker.stop().success());
    put_back(&copy, &metadata);
    assert_eq!(dump(folder, "late").lines().count(), 1);
}

#[test]
fn a_lone_node_is_mended_salvaged_and_restored() {
    let (scratch, batches) = (scratch(), [filler(1), filler(2)]);
    let (folder, place) = (&scratch.path().join("data"), ("orders", 1));
    let broker = Broker::start(folder, &SMALL);
    admin::create(&mut broker.connect(), &NewTopic::new("orders", 2));
    write(&mut broker.connect(), place, &batches[0]);
    let refusal = run("refound", folder, &["--yes"]);
    assert_says(String::from_utf8_lossy(&refusal.stderr), "Stop it first");
    assert!(broker.stop().success());
    let copy = back_up(folder);

    flip(&folder.join("identity"), |bytes| bytes.len() - 2);
    let broker = Broker::start(folder, &SMALL);
    write(&mut broker.connect(), place, &batches[1]);
    let producer = broker.connect().init_producer_id().unwrap();
    drop(broker);

    flip_metadata(folder, "orders");
    let plan = recover("refound", folder, &["--dry-run"]);
    assert_eq!(
        plan["adopted_topics"],
        json!([{"topic": "orders", "partitions": 2}])
    );
    assert_says(&plan["damage"], "is not as it was written");
    let unasked = run("refound", folder, &[]);
    assert_says(String::from_utf8_lossy(&unasked.stderr), "May be lost");
    assert_refused(Broker::spawn(folder, &SMALL), "dhara recover refound");
    recover("refound", folder, &["--yes"]);
    let broker = Broker::start(folder, &SMALL);
    assert_holds(&mut broker.connect(), place, 0, &batches);
    drop(broker);

    put_back(&copy, folder);
    for _ in 0..2 {
        let text = run("restore", folder, &["--yes"]).stdout;
        assert_says(String::from_utf8_lossy(&text), "orders-1 from offset 1");
    }
    let broker = Broker::start(folder, &SMALL);
    assert_holds(&mut broker.connect(), place, 0, &batches[..1]);
    assert!(broker.connect().init_producer_id().unwrap().id > producer.id);
}
