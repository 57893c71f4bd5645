//! Who leads after a fence, a restart or an operator's request.

use super::*;

/// Every replica of a `relaxed` partition is down. Node 3 went first, and 1 and 2 are whole.
fn relaxed_and_down() -> Cluster {
    let mut cluster = Cluster::holding(&[1, 2, 3]);
    cluster.configure("durability", "relaxed");
    cluster.set(&[3, 2, 1], Fenced);
    cluster.expect(NO_LEADER, &[], &[1, 2]);
    cluster
}

/// All three have come back from a crash, so none is known to be whole.
fn awaiting_reports() -> Cluster {
    let mut cluster = relaxed_and_down();
    for node in 1..=3 {
        cluster.restart_after_crash(node);
    }
    assert!(cluster.partition().awaits_reports());
    cluster
}

#[test]
fn a_node_that_a_record_puts_in_the_isr_of_others_replicas_does_not_stay_there() {
    let mut cluster = Cluster::holding(&[1]);
    let mut partition = cluster.partition().clone();
    partition.isr.push(2);
    let (topic, partitions) = (
        cluster.image.topic_by_name(T).unwrap().id,
        vec![(0, partition)],
    );
    let image = replay(
        cluster.image.clone(),
        &[Record::SetPartitions { topic, partitions }],
    );
    let fence = Command::SetLiveness {
        node: 1,
        node_epoch: cluster.epoch(1),
        liveness: Fenced,
    };
    cluster.image = decide(fence, &image, &mut cluster.rng).image;
    let partition = cluster.partition();
    assert_eq!((partition.leader, &partition.isr[..]), (NO_LEADER, &[][..]));
}

#[test]
fn a_member_of_the_isr_succeeds_a_leader_that_goes() {
    for liveness in [Fenced, Stopping] {
        let mut cluster = Cluster::holding(&[1, 2, 3, 4]);
        cluster.propose(&[1, 3, 4]);
        cluster.set(&[1], liveness);
        cluster.expect(3, &[3, 4], &[]);
        assert_eq!(cluster.partition().leader_epoch, 1);
    }
}

#[test]
fn a_follower_that_goes_leaves_the_leader_epoch_alone() {
    let mut cluster = Cluster::holding(&[1, 2, 3]);
    cluster.set(&[2], Fenced);
    cluster.restart_after_crash(3);
    cluster.expect(1, &[1], &[3]);
    assert_eq!(cluster.partition().leader_epoch, 0);
}

#[test]
fn the_partitions_of_a_fenced_node_go_to_all_the_others() {
    let mut cluster = Cluster::of(3);
    let layout = Layout::Assigned(vec![vec![1, 2, 3]; 10]);
    cluster.create(T, layout).unwrap();
    cluster.set(&[1], Fenced);
    assert_eq!(cluster.tally(Image::leader_count), [0, 5, 5]);
}

#[test]
fn a_draining_node_is_the_last_choice() {
    let mut cluster = Cluster::holding(&[1, 2, 3]);
    cluster.drain(2);
    cluster.set(&[1], Fenced);
    cluster.expect(3, &[2, 3], &[]);
    cluster.set(&[3], Fenced);
    cluster.expect(2, &[2], &[3]);
}

#[test]
fn a_stopping_leader_with_no_successor_leads_to_the_end() {
    let mut cluster = Cluster::holding(&[1, 2, 3]);
    cluster.set(&[3, 2], Fenced);
    cluster.set(&[1], Stopping);
    cluster.expect(1, &[1], &[2]);
    cluster.set(&[2], Active);
    cluster.expect(2, &[2], &[1]);
}

#[test]
fn only_those_that_left_an_isr_too_small_to_commit_may_lead() {
    let mut cluster = Cluster::holding(&[1, 2, 3]);
    cluster.set(&[3, 2, 1], Fenced);
    cluster.restart_after_crash(3);
    cluster.expect(NO_LEADER, &[], &[1, 2]);
    cluster.restart_after_crash(2);
    cluster.expect(2, &[2], &[1]);
    cluster.propose(&[2, 3]);
    cluster.expect(2, &[2, 3], &[]);
}

#[test]
fn a_leader_that_restarts_never_resumes_its_epoch() {
    for restart in [
        Cluster::restart_cleanly,
        Cluster::restart_after_crash,
        Cluster::restart_wiped,
    ] {
        for (replicas, leader) in [(&[1][..], 1), (&[1, 2], 2)] {
            let mut cluster = Cluster::holding(replicas);
            restart(&mut cluster, 1);
            cluster.expect(leader, &[leader], &[]);
            assert_eq!(cluster.partition().leader_epoch, 1);
        }
    }
}

#[test]
fn a_new_disk_is_not_whole() {
    let mut cluster = Cluster::holding(&[1, 2, 3]);
    cluster.set(&[3, 2], Fenced);
    cluster.restart_wiped(1);
    cluster.expect(NO_LEADER, &[], &[2]);
    cluster.restart_wiped(2);
    cluster.expect(NO_LEADER, &[], &[]);
}

#[test]
fn relaxed_data_stays_whole_only_through_a_clean_stop() {
    let mut cluster = relaxed_and_down();
    cluster.restart_after_crash(1);
    cluster.expect(NO_LEADER, &[], &[2]);
    cluster.restart_cleanly(2);
    cluster.expect(2, &[2], &[]);
}

#[test]
fn a_clean_stop_of_an_earlier_run_proves_nothing() {
    let mut cluster = Cluster::holding(&[1, 2, 3]);
    cluster.configure("durability", "relaxed");
    let earlier = cluster.epoch(1);
    cluster.restart_cleanly(1);
    cluster.catch_up();
    cluster.set(&[3, 2, 1], Fenced);
    let profile = cluster.next_run(1);
    cluster.register(profile, Some(earlier)).unwrap();
    cluster.expect(NO_LEADER, &[], &[2]);
}

#[test]
fn a_crash_counts_if_the_topic_was_relaxed_at_any_time_in_that_run() {
    for (is_default_relaxed, values, restarts_since, stays_whole) in [
        (false, &[][..], false, true),
        (true, &[], false, false),
        (false, &["relaxed", "sync"], false, false),
        (false, &["relaxed", "sync"], true, true),
        (true, &["sync"], false, false),
        (true, &["sync"], true, true),
    ] {
        let mut first = profile(1);
        first.defaults.relaxed = is_default_relaxed;
        let mut cluster = Cluster::with(0, [first, profile(2)]);
        let layout = Layout::Assigned(vec![vec![1, 2]]);
        cluster.create(T, layout).unwrap();
        cluster.set(&[2], Fenced);
        for value in values {
            cluster.configure("durability", value);
        }
        if restarts_since {
            cluster.restart_cleanly(1);
        }
        cluster.restart_after_crash(1);
        let case = (is_default_relaxed, values, restarts_since);
        assert_eq!(cluster.partition().leader == 1, stays_whole, "{case:?}");
    }
}

#[test]
fn with_none_whole_the_best_log_leads_once_all_have_reported() {
    for (name, logs, leader) in [
        ("longest", [(4, 10), (4, 12), (4, 7)], 2),
        ("latest epoch", [(5, 10), (4, 12), (4, 7)], 1),
        ("equals", [(4, 10), (4, 10), (4, 10)], 1),
        ("all of a whole log", [(4, 10), (4, 9), (4, 11)], 3),
        ("an uncommitted epoch", [(4, 10), (4, 9), (5, 3)], 1),
        ("the only records", [(-1, 0), (-1, 0), (2, 3)], 3),
    ] {
        let mut cluster = awaiting_reports();
        for (node, (last_epoch, end)) in (1..).zip(logs) {
            assert_eq!(cluster.partition().leader, NO_LEADER, "{name}");
            cluster.report(node, last_epoch, end);
        }
        assert_eq!(cluster.partition().isr[..], [leader], "{name}");
    }
}

#[test]
fn a_report_ends_with_the_run_that_made_it() {
    let mut cluster = awaiting_reports();
    cluster.report(1, 0, 20);
    cluster.restart_after_crash(1);
    cluster.report(2, 0, 10);
    cluster.report(3, 0, 5);
    cluster.expect(NO_LEADER, &[], &[]);
    cluster.report(1, 0, 8);
    cluster.expect(2, &[2], &[]);
}

#[test]
fn reports_that_nobody_awaits_are_ignored() {
    relaxed_and_down().unchanged(|it| it.report(3, 0, 10));
    let mut cluster = awaiting_reports();
    cluster.unchanged(|it| it.report(4, 0, 10));
    cluster.unchanged(|it| it.report(1, 0, -1));
    let late = Command::ReportLogs {
        node: 1,
        node_epoch: cluster.epoch(1),
        logs: vec![LogReport {
            key: cluster.key(),
            leader_epoch: cluster.partition().leader_epoch - 1,
            last_epoch: 0,
            end: 10,
        }],
    };
    cluster.unchanged(|it| it.run(late));
}

#[test]
fn the_best_log_is_waited_for_unless_its_node_is_unregistered() {
    for returns in [true, false] {
        let mut cluster = awaiting_reports();
        cluster.report(2, 0, 20);
        cluster.set(&[2], Fenced);
        cluster.report(1, 0, 10);
        cluster.report(3, 0, 5);
        cluster.expect(NO_LEADER, &[], &[]);
        if returns {
            cluster.set(&[2], Active);
            cluster.expect(2, &[2], &[]);
        } else {
            cluster.unregister(2).unwrap();
            cluster.expect(1, &[1], &[]);
        }
    }
}

#[test]
fn an_unclean_election_needs_a_request_or_the_setting() {
    let by_request = |cluster: &mut Cluster| cluster.elect(true).unwrap();
    let by_setting = |it: &mut Cluster| it.configure("unclean.leader.election.enable", "true");
    for opt_in in [by_request, by_setting] {
        let mut cluster = relaxed_and_down();
        cluster.set(&[3], Active);
        cluster.unchanged(|it| it.upkeep(BALANCING));
        cluster.expect(NO_LEADER, &[], &[1, 2]);
        opt_in(&mut cluster);
        cluster.expect(3, &[3], &[]);
    }
}

#[test]
fn an_unclean_election_takes_the_likeliest_log() {
    let mut cluster = relaxed_and_down();
    assert_eq!(cluster.elect(true), Err(Refusal::NoReplicaAvailable));
    cluster.restart_after_crash(3);
    cluster.restart_after_crash(2);
    cluster.elect(true).unwrap();
    cluster.expect(2, &[2], &[]);
    assert_eq!(cluster.elect(true), Err(Refusal::ElectionNotNeeded));

    let mut cluster = Cluster::holding(&[1, 2]);
    cluster.configure("unclean.leader.election.enable", "true");
    cluster.propose(&[1]);
    cluster.restart_wiped(1);
    cluster.expect(2, &[2], &[]);
}

#[test]
fn the_preferred_leader_is_elected_only_from_the_isr() {
    let mut cluster = Cluster::holding(&[1, 2, 3]);
    assert_eq!(cluster.elect(false), Err(Refusal::ElectionNotNeeded));
    cluster.restart_after_crash(1);
    let refusal = Refusal::PreferredLeaderNotAvailable(1);
    assert_eq!(cluster.elect(false), Err(refusal));
    cluster.catch_up();
    cluster.elect(false).unwrap();
    cluster.expect(1, &[1, 2, 3], &[]);
}

#[test]
fn an_election_of_all_partitions_lists_those_that_needed_one() {
    let mut cluster = Cluster::of(2);
    let layout = Layout::Assigned(vec![vec![1, 2], vec![2, 1]]);
    cluster.create(T, layout).unwrap();
    cluster.restart_cleanly(2);
    cluster.catch_up();
    let mut elect = |partitions| {
        cluster.run(Command::Elect {
            unclean: false,
            partitions,
        })
    };
    assert_eq!(elect(None), Outcome::Elected(vec![(named(T, 1), Ok(()))]));
    for (partition, refusal) in [
        (named("other", 0), Refusal::UnknownTopicName),
        (named(T, 2), Refusal::UnknownPartition(2)),
        (named(T, -1), Refusal::UnknownPartition(-1)),
    ] {
        assert_eq!(only(elect(Some(vec![partition]))), Err(refusal));
    }
}
