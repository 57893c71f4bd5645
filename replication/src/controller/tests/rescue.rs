//! Refounding a cluster, restoring copies of folders, and starting copies without that.

use dhara_storage::LogKey;

use super::*;
use crate::metadata::{NO_LEADER, Partition};

fn partition(cluster: &Cluster, topic: &str) -> Partition {
    cluster.image().topic_by_name(topic).unwrap().partitions[0].clone()
}

/// Has a node report where its log of a topic's first partition ends.
fn report(cluster: &mut Cluster, node: i32, topic: &str, (last_epoch, end): (i32, i64)) {
    let image = cluster.image();
    let topic = image.topic_by_name(topic).unwrap();
    let log = LogReport {
        key: LogKey {
            topic: topic.id,
            partition: 0,
        },
        leader_epoch: topic.partitions[0].leader_epoch,
        last_epoch,
        end,
    };
    let command = Command::ReportLogs {
        node,
        node_epoch: image.broker(node).unwrap().epoch,
        logs: vec![log],
    };
    assert_eq!(cluster.run(node, command), Outcome::Done);
}

/// Checks that `new` reuses no number that `old` has given out.
#[track_caller]
pub fn assert_leaps(old: &Image, new: &Image) {
    let epochs = |image: &Image| {
        let partitions = image.topics().flat_map(|it| &it.partitions);
        Vec::from_iter(partitions.map(|it| it.leader_epoch))
    };
    assert!(epochs(old).iter().all(|it| *it < new.first_leader_epoch()));
    assert!(epochs(new).iter().all(|it| *it >= new.first_leader_epoch()));
    assert!(new.next_producer_id() >= old.next_producer_id());
    let mut active = new.brokers().filter(|it| it.liveness == Liveness::Active);
    assert!(active.all(|it| it.epoch > old.last_broker_epoch()));
    assert_eq!(new.cluster_id(), old.cluster_id());
}

/// Node 1 has missed a topic, producer ids and a failover, and every node is down.
fn with_stale_survivor() -> (Cluster, Arc<Image>) {
    let mut cluster = Cluster::formed(0, 4, 3);
    let layout = Layout::Assigned(vec![vec![1, 2, 4]]);
    cluster.run(1, create_topic("t", layout, Overrides::new()));
    cluster.kill(1);
    cluster.run(2, create("missed", 1, 1));
    cluster.run(2, Command::AllocateProducerIds);
    cluster.start(4);
    cluster.settle();
    let last = cluster.image();
    (2..=4).for_each(|host| cluster.kill(host));
    (cluster, last)
}

#[test]
fn a_stale_survivor_reuses_no_number_and_waits_for_the_best_log() {
    let (mut cluster, last) = with_stale_survivor();
    cluster.refound(1);
    cluster.start(1);
    cluster.settle();
    assert_leaps(&last, &cluster.image());
    assert_eq!(cluster.voters(), [1]);
    report(&mut cluster, 1, "t", (0, 10));

    cluster.wipe(2);
    cluster.restore(4);
    for (host, log) in [(2, (-1, 0)), (4, (1, 15))] {
        assert_eq!(partition(&cluster, "t").leader, NO_LEADER);
        cluster.start(host);
        cluster.settle();
        report(&mut cluster, host, "t", log);
    }
    assert_eq!(partition(&cluster, "t").leader, 4);
    assert_eq!(cluster.run(1, Command::Unregister(3)), Outcome::Done);
    assert_eq!(cluster.voters(), [1, 2]);
    assert!(is_created(&cluster.run(4, create("new", 1, 1))));
    assert_leaps(&last, &cluster.image());
}

#[test]
fn old_voters_that_come_back_stop_even_with_a_quorum_and_can_rejoin() {
    for old_ones_start_first in [false, true] {
        let (mut cluster, last) = with_stale_survivor();
        cluster.refound(1);
        if old_ones_start_first {
            (2..=4).for_each(|host| cluster.start(host));
            cluster.settle();
            cluster.start(1);
        } else {
            (1..=4).for_each(|host| cluster.start(host));
        }
        for host in 2..=4 {
            assert_says(cluster.failure(host), "dhara recover rejoin");
        }
        cluster.settle();
        for host in 2..=4 {
            cluster.restore(host);
            cluster.start(host);
        }
        cluster.settle();
        assert_eq!(cluster.voters(), [1, 2, 3]);
        assert_eq!(names(&cluster.image()), ["t"]);
        assert_leaps(&last, &cluster.image());
    }
}

#[test]
fn a_plain_broker_can_be_refounded_once_it_is_listed() {
    let (mut cluster, _) = with_stale_survivor();
    cluster.refound(4);
    cluster.start(4);
    assert_says(cluster.failure(4), "put it in --voters on every node");
    (1..=3).for_each(|host| cluster.wipe(host));
    for host in 1..=4 {
        cluster.list(host, &[1, 2, 3, 4]);
        cluster.start(host);
    }
    cluster.settle();
    assert_eq!(names(&cluster.image()), ["missed", "t"]);
    assert_eq!(cluster.voters(), [1, 2, 3, 4]);
}

#[test]
fn if_every_node_is_refounded_only_one_goes_on() {
    let (mut cluster, _) = with_stale_survivor();
    (1..=3).for_each(|host| cluster.refound(host));
    (1..=3).for_each(|host| cluster.start(host));
    cluster.pass(5000);
    assert_eq!(cluster.running().count(), 1);
}

#[test]
fn a_refounding_that_is_interrupted_anywhere_can_be_repeated() {
    let (mut cluster, _) = with_stale_survivor();
    let whole = cluster.hosts[&2].folder.copy();
    let mut interruptions = 0;
    for operations in 0.. {
        let folder = whole.copy();
        cluster.host(2).folder = folder.clone();
        folder.fail_after(Some(operations));
        if cluster.try_refound(2, &[]).is_ok() {
            break;
        }
        interruptions += 1;
        folder.fail_after(None);
        folder.lose_power(operations as u64);
        // A start in between must do no harm either.
        if operations % 2 == 0 {
            cluster.start(2);
            cluster.pass(100);
        }
        cluster.refound(2);
        cluster.start(2);
        cluster.settle();
        assert_eq!(names(&cluster.image()), ["missed", "t"], "{operations}");
    }
    assert!(interruptions > 10);
}

#[test]
fn a_deletion_that_may_not_have_been_committed_is_not_carried_out() {
    let mut cluster = Cluster::formed(0, 3, 3);
    cluster.run(1, create("t", 1, 3));
    let leader = cluster.leader();
    let before = cluster.controller(leader).consensus.last_index();
    cluster.submit(leader, delete("t"));
    cluster.until(|it| (it.running()).any(|(_, it)| it.consensus.last_index() > before));
    (cluster.followers().into_iter()).for_each(|host| cluster.kill(host));
    cluster.pass(100);
    cluster.refound(leader);
    cluster.start(leader);
    cluster.settle();
    assert_eq!(names(&cluster.image()), ["t"]);
}

#[test]
fn a_restored_node_takes_over_its_vote_and_leads_only_what_nobody_else_has() {
    let mut cluster = Cluster::formed(0, 3, 3);
    for (name, replicas) in [("own", vec![1]), ("shared", vec![1, 2]), ("gone", vec![1])] {
        let layout = Layout::Assigned(vec![replicas]);
        cluster.run(1, create_topic(name, layout, Overrides::new()));
    }
    let copy = cluster.hosts[&1].folder.copy();
    // Node 1 is then the only replica of `shared` that may lead.
    cluster.start(2);
    cluster.settle();
    cluster.run(2, delete("gone"));

    cluster.host(1).folder = copy;
    cluster.restore(1);
    cluster.start(1);
    cluster.settle();
    assert_eq!(cluster.voters(), [1, 2, 3]);
    assert_eq!(partition(&cluster, "own").leader, 1);
    assert!(partition(&cluster, "shared").awaits_reports());
    let image = cluster.image();
    let deleted = image.deleted_topics().next().unwrap();
    assert!(image.tombstone(deleted).unwrap().holders.contains(&1));
}

#[test]
fn a_restored_lone_node_goes_on_in_new_epochs_each_time() {
    let mut cluster = Cluster::new(0, 1, 0);
    cluster.start(1);
    cluster.run(1, create("t", 1, 1));
    let copy = cluster.hosts[&1].folder.copy();
    for _ in 0..2 {
        cluster.start(1);
        cluster.run(1, Command::AllocateProducerIds);
        let last = cluster.image();
        cluster.now_ms += 60_000;
        cluster.host(1).folder = copy.copy();
        cluster.restore(1);
        cluster.start(1);
        cluster.settle();
        assert_leaps(&last, &cluster.image());
        assert_eq!(partition(&cluster, "t").leader, 1);
    }
}

#[test]
fn a_copy_from_when_a_node_was_alone_joins_the_cluster_that_it_has_become() {
    let mut cluster = Cluster::new(0, 3, 3);
    cluster.list(1, &[]);
    cluster.start(1);
    cluster.settle();
    let copy = cluster.hosts[&1].folder.copy();
    cluster.list(1, &[1, 2, 3]);
    (1..=3).for_each(|host| cluster.start(host));
    cluster.settle();
    cluster.run(1, create("later", 1, 3));

    cluster.host(1).folder = copy;
    cluster.restore(1);
    cluster.start(1);
    cluster.settle();
    assert_eq!(names(&cluster.controller(1).image()), ["later"]);
}

#[test]
fn an_old_copy_that_is_simply_started_is_refused_every_time_and_the_real_folder_is_not() {
    for host in [1, 4] {
        let mut cluster = Cluster::formed(0, 4, 3);
        cluster.pass(100);
        let copy = cluster.hosts[&host].folder.copy();
        cluster.start(host);
        cluster.settle();
        let registration = cluster.image().broker(host).unwrap().epoch;
        cluster.kill(host);
        let real = std::mem::replace(&mut cluster.host(host).folder, copy);
        for _ in 0..3 {
            // A new leader does not know how much of the log the node had.
            (2..=3).for_each(|other| cluster.start(other));
            cluster.settle();
            cluster.start(host);
            assert_says(cluster.failure(host), "dhara recover restore");
        }
        assert_eq!(cluster.image().broker(host).unwrap().epoch, registration);

        cluster.host(host).folder = real;
        (2..=3).chain([host]).for_each(|host| cluster.start(host));
        cluster.settle();
    }
}

#[test]
fn a_run_that_died_as_it_was_registered_is_not_taken_for_another_folders() {
    let mut cluster = Cluster::formed(0, 3, 3);
    let host = cluster.followers()[0];
    for ms in (0..300).step_by(10) {
        cluster.start(host);
        cluster.pass(ms);
        cluster.kill(host);
        cluster.pass(100);
        cluster.start(host);
        cluster.settle();
    }
}

#[test]
fn a_second_voter_may_be_lost_in_a_power_cut_as_soon_as_the_first_is_replaced() {
    for (seed, second) in (0..12).zip([2, 3].into_iter().cycle()) {
        println!("seed {seed}");
        let mut cluster = Cluster::formed(seed, 3, 3);
        cluster.trouble_percent = seed as u8;
        cluster.wipe(1);
        cluster.start(1);
        let disk_id = cluster.hosts[&1].bootstrap.profile.disk_id;
        let shows_it = |it: &Controller| {
            (it.image().broker(1)).is_some_and(|broker| broker.profile.disk_id == disk_id)
        };
        cluster.until(|cluster| cluster.running().any(|(_, it)| shows_it(it)));
        cluster.wipe(second);
        for host in 1..=3 {
            cluster.hosts[&host].folder.lose_power(seed);
            cluster.start(host);
        }
        cluster.settle();
        assert_eq!(cluster.voters(), [1, 2, 3]);
    }
}

#[test]
fn a_refounding_gets_out_of_two_losses_that_overlap() {
    for ms in (0..400).step_by(40) {
        let mut cluster = Cluster::formed(ms, 3, 3);
        cluster.run(3, create("kept", 1, 3));
        cluster.wipe(1);
        cluster.start(1);
        cluster.pass(ms);
        cluster.wipe(2);
        cluster.restore(1);
        cluster.refound(3);
        (1..=3).for_each(|host| cluster.start(host));
        cluster.settle();
        assert_eq!(cluster.voters(), [1, 2, 3], "after {ms} ms");
        assert_eq!(names(&cluster.image()), ["kept"]);
    }
}
