//! An operator's reassignments.

use super::*;

#[track_caller]
fn expect_replicas(cluster: &Cluster, replicas: &[i32], is_moving: bool) {
    let it = cluster.partition();
    let found = (&it.replicas[..], it.moving.is_some());
    assert_eq!(found, (replicas, is_moving));
}

#[test]
fn the_old_replicas_stay_until_every_new_one_is_in_sync() {
    let mut cluster = Cluster::holding(&[1, 2, 3]);
    cluster.reassign(Some(&[4, 5, 3])).unwrap();
    let moving = cluster.partition().moving.clone().unwrap();
    assert_eq!(moving.adding[..], [4, 5]);
    assert_eq!(moving.removing[..], [1, 2]);
    cluster.propose(&[1, 2, 3, 4]);
    expect_replicas(&cluster, &[4, 5, 3, 1, 2], true);
    cluster.propose(&[1, 2, 3, 4, 5]);
    expect_replicas(&cluster, &[4, 5, 3], false);
    cluster.expect(4, &[3, 4, 5], &[]);
}

#[test]
fn a_move_does_not_end_in_an_isr_too_small_to_commit() {
    let mut cluster = Cluster::holding(&[1, 2, 3]);
    cluster.reassign(Some(&[4, 2, 3])).unwrap();
    cluster.propose(&[1, 4]);
    expect_replicas(&cluster, &[4, 2, 3, 1], true);
    cluster.propose(&[1, 4, 3]);
    expect_replicas(&cluster, &[4, 2, 3], false);
}

#[test]
fn a_new_order_takes_effect_at_once_and_elects_nobody() {
    let mut cluster = Cluster::holding(&[1, 2, 3]);
    cluster.reassign(Some(&[3, 2, 1])).unwrap();
    expect_replicas(&cluster, &[3, 2, 1], false);
    cluster.expect(1, &[1, 2, 3], &[]);
}

#[test]
fn a_higher_factor_raises_the_least_isr_only_when_the_copies_exist() {
    let mut cluster = Cluster::holding(&[1]);
    cluster.reassign(Some(&[1, 2, 3])).unwrap();
    assert_eq!(cluster.partition().min_isr, 1);
    cluster.catch_up();
    expect_replicas(&cluster, &[1, 2, 3], false);
    assert_eq!(cluster.partition().min_isr, 2);
}

#[test]
fn a_lower_factor_waits_for_a_replica_that_stays() {
    let mut cluster = Cluster::holding(&[1, 2, 3]);
    cluster.propose(&[1, 2]);
    cluster.reassign(Some(&[3])).unwrap();
    expect_replicas(&cluster, &[3, 1, 2], true);
    cluster.catch_up();
    expect_replicas(&cluster, &[3], false);
    cluster.expect(3, &[3], &[]);
}

#[test]
fn a_cancel_restores_what_was_there_before_the_first_move() {
    let mut cluster = Cluster::of(5);
    cluster.create(T, counts(1, 2)).unwrap();
    let original = cluster.partition().replicas.clone();
    let spare = Vec::from_iter((1..=5).filter(|node| !original.contains(node)));
    cluster.reassign(Some(&spare[..2])).unwrap();
    cluster.reassign(Some(&spare[1..])).unwrap();
    expect_replicas(&cluster, &[&spare[1..], &original[..]].concat(), true);
    assert!(cluster.partition().pinned);

    cluster.reassign(None).unwrap();
    expect_replicas(&cluster, &original, false);
    assert!(!cluster.partition().pinned);
    assert_eq!(cluster.reassign(None), Err(Refusal::NoReassignment));
}

#[test]
fn a_cancel_drops_the_only_whole_replica_only_with_unclean_elections() {
    let mut cluster = Cluster::holding(&[1]);
    cluster.reassign(Some(&[2, 3])).unwrap();
    cluster.propose(&[1, 2]);
    cluster.restart_after_crash(1);
    cluster.expect(2, &[2], &[]);
    for target in [None, Some(&[4, 5][..])] {
        let result = cluster.unchanged(|it| it.reassign(target));
        assert_eq!(result, Err(Refusal::UncleanCancel));
    }
    cluster.configure("unclean.leader.election.enable", "true");
    cluster.reassign(None).unwrap();
    cluster.expect(1, &[1], &[]);
}

#[test]
fn a_cancel_hands_the_lead_back_to_an_original_replica() {
    let mut cluster = Cluster::holding(&[1]);
    cluster.reassign(Some(&[2, 3])).unwrap();
    cluster.propose(&[1, 2]);
    cluster.restart_after_crash(1);
    cluster.propose(&[1, 2]);
    cluster.reassign(None).unwrap();
    cluster.expect(1, &[1], &[]);
}

#[test]
fn an_unsound_target_is_refused() {
    let mut cluster = Cluster::holding(&[1, 2]);
    let small = Profile {
        max_partitions: 0,
        ..profile(6)
    };
    cluster.register(small, None).unwrap();
    for (target, expected) in [
        (vec![], "names no broker"),
        (vec![1, 1], "broker 1 twice"),
        (vec![1, 9], "broker 9, which is not registered"),
        (vec![1, 2, 3], "from 2 to 3"),
        (vec![1, 6], "Node 6 holds 0 partitions"),
    ] {
        let command = Command::Reassign {
            moves: vec![(named(T, 0), Some(target))],
            may_change_factor: false,
        };
        let refusal = only(cluster.unchanged(|it| it.run(command))).expect_err(expected);
        assert!(refusal.to_string().contains(expected), "{refusal}");
    }
}
