//! Changes to who votes: by an operator, and because a disk was lost.

use super::*;

#[track_caller]
fn assert_refused(outcome: Outcome, expected: &str) {
    let Outcome::Refused(refusal) = outcome else {
        panic!("{outcome:?}")
    };
    assert_says(refusal, expected);
}

#[test]
fn each_voter_in_turn_is_wiped_and_replaces_its_old_id() {
    let mut cluster = Cluster::formed(0, 3, 3);
    cluster.run(1, create("kept", 1, 1));
    for host in [1, 2, 3, 1] {
        cluster.wipe(host);
        cluster.start(host);
        cluster.settle();
        let members = cluster.quorum().members.into_iter();
        let disks = cluster
            .hosts
            .values()
            .map(|it| it.bootstrap.profile.disk_id);
        assert_eq!(
            Vec::from_iter(members.map(|it| (it.disk_id, it.is_voter))),
            Vec::from_iter(disks.map(|disk_id| (disk_id, true)))
        );
        assert_eq!(names(&cluster.controller(host).image()), ["kept"]);
    }
}

#[test]
fn a_wiped_voter_does_not_elect_one_that_missed_a_commit() {
    let mut cluster = Cluster::formed(0, 3, 3);
    let (leader, followers) = (cluster.leader(), cluster.followers());
    let (behind, wiped) = (followers[0], followers[1]);
    cluster.kill(behind);
    assert!(is_created(&cluster.run(leader, create("kept", 1, 1))));
    cluster.kill(leader);
    cluster.wipe(wiped);
    cluster.start(wiped);
    cluster.start(behind);
    for _ in 0..100 {
        cluster.pass(100);
        assert!(cluster.running().all(|(_, it)| it.leader().is_none()));
    }
    cluster.start(leader);
    cluster.settle();
    assert_eq!(names(&cluster.image()), ["kept"]);
}

#[test]
fn every_voter_is_replaced_while_the_cluster_runs() {
    let mut cluster = Cluster::formed(0, 6, 3);
    for (old, new) in [(1, 4), (2, 5), (3, 6)] {
        assert_eq!(cluster.run(old, Command::AddVoter(new)), Outcome::Done);
        assert_eq!(cluster.run(new, Command::RemoveVoter(old)), Outcome::Done);
    }
    assert_eq!(cluster.voters(), [4, 5, 6]);

    // Their lists are now out of date.
    for host in [1, 4] {
        cluster.start(host);
        cluster.settle();
    }
    cluster.wipe(2);
    cluster.start(2);
    cluster.settle();
    assert_eq!(cluster.voters(), [4, 5, 6]);
    (1..=4).for_each(|host| cluster.kill(host));
    assert!(is_created(&cluster.run(5, create("t", 1, 1))));
}

#[test]
fn the_leader_gives_up_its_own_vote_down_to_the_last_voter() {
    let mut cluster = Cluster::formed(0, 3, 3);
    for _ in 0..2 {
        let leader = cluster.leader();
        let outcome = cluster.run(leader, Command::RemoveVoter(leader));
        assert_eq!(outcome, Outcome::Done);
        assert!(!cluster.voters().contains(&leader));
    }
    let last = cluster.leader();
    assert_refused(cluster.run(1, Command::RemoveVoter(last)), "only voter");
}

#[test]
fn changes_that_are_asked_for_together_are_made_one_at_a_time() {
    let mut cluster = Cluster::formed(0, 5, 1);
    let tickets = [2, 3, 4, 5].map(|node| cluster.submit(node, Command::AddVoter(node)));
    for ticket in tickets {
        assert_eq!(cluster.outcome(ticket), Outcome::Done);
    }
    assert_eq!(cluster.voters(), [1, 2, 3, 4, 5]);
}

#[test]
fn a_change_that_would_endanger_the_quorum_is_refused() {
    let mut cluster = Cluster::formed(0, 4, 3);
    cluster.kill(3);
    cluster.kill(4);
    cluster.until(|it| [3, 4].map(|node| it.liveness(node)) == [Some(Liveness::Fenced); 2]);
    for (command, expected) in [
        (Command::AddVoter(4), "down or behind"),
        (Command::AddVoter(9), "not registered"),
        (Command::RemoveVoter(9), "not registered"),
        (Command::RemoveVoter(2), "those that are down: [3]"),
        (Command::Unregister(3), "First remove it from the voters"),
    ] {
        assert_refused(cluster.run(1, command), expected);
    }
    for command in [Command::RemoveVoter(3), Command::Unregister(3)] {
        assert_eq!(cluster.run(1, command), Outcome::Done);
    }
    assert_eq!(cluster.quorum().members.len(), 3);

    cluster.start(3);
    cluster.settle();
    assert_eq!(cluster.voters(), [1, 2]);
}

#[test]
fn a_node_that_was_unregistered_while_frozen_ends_and_may_join_anew() {
    let mut cluster = Cluster::formed(0, 4, 3);
    assert_refused(cluster.run(1, Command::Unregister(4)), "still running");
    cluster.host(4).is_frozen = true;
    cluster.until(|it| it.liveness(4) == Some(Liveness::Fenced));
    assert_eq!(cluster.run(1, Command::Unregister(4)), Outcome::Done);
    cluster.host(4).is_frozen = false;
    assert_says(cluster.failure(4), "has been unregistered");
    cluster.start(4);
    cluster.settle();
    assert_eq!(cluster.liveness(4), Some(Liveness::Active));
}
