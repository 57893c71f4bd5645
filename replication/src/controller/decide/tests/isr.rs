//! A leader's compare-and-set of its ISR.

use super::*;

/// Node 1 leads, and node 3 is outside the ISR.
fn shrunk() -> Cluster {
    let mut cluster = Cluster::holding(&[1, 2, 3]);
    cluster.propose(&[1, 2]);
    cluster.expect(1, &[1, 2], &[]);
    cluster
}

#[test]
fn the_isr_shrinks_and_grows_within_one_leader_epoch() {
    let mut cluster = shrunk();
    cluster.propose(&[1]);
    cluster.expect(1, &[1], &[2]);
    cluster.propose(&[1, 2, 3]);
    cluster.expect(1, &[1, 2, 3], &[]);
    let partition = cluster.partition();
    assert_eq!((partition.leader_epoch, partition.epoch), (0, 3));
}

#[test]
fn a_change_from_another_time_or_node_is_ignored() {
    type Spoil = fn(&mut IsrChange);
    let cases: [(i32, Spoil); 7] = [
        (2, |_| ()),
        (1, |it| it.epoch -= 1),
        (1, |it| it.epoch += 1),
        (1, |it| it.leader_epoch += 1),
        (1, |it| it.key.partition = 1),
        (1, |it| it.key.partition = -1),
        (1, |it| it.key.topic = Uuid::nil()),
    ];
    for (sender, spoil) in cases {
        let mut cluster = shrunk();
        let mut change = cluster.change(cluster.key(), &[1, 2, 3]);
        spoil(&mut change);
        cluster.unchanged(|it| it.send(sender, vec![change]));
    }
}

#[test]
fn an_earlier_run_of_the_leader_is_refused() {
    let mut cluster = Cluster::holding(&[1]);
    let node_epoch = cluster.epoch(1);
    cluster.restart_after_crash(1);
    let outcome = cluster.run(Command::AlterIsr {
        node: 1,
        node_epoch,
        changes: vec![cluster.change(cluster.key(), &[1])],
    });
    assert_eq!(outcome, Outcome::Refused(Refusal::StaleRegistration(1)));
}

#[test]
fn a_fenced_stopping_or_restarted_broker_cannot_enter() {
    let mishaps: [fn(&mut Cluster); 4] = [
        |it| it.set(&[3], Fenced),
        |it| it.set(&[3], Stopping),
        |it| it.restart_after_crash(3),
        |it| it.restart_wiped(3),
    ];
    for mishap in mishaps {
        let mut cluster = shrunk();
        let change = cluster.change(cluster.key(), &[1, 3]);
        mishap(&mut cluster);
        cluster.send(1, vec![change.clone()]);
        cluster.expect(1, &[1, 2], &[]);
        assert_eq!(cluster.partition().epoch, change.epoch + 1);
    }
}

#[test]
fn a_delayed_copy_of_a_refused_change_cannot_win() {
    let mut cluster = shrunk();
    let change = cluster.change(cluster.key(), &[1, 2, 3]);
    cluster.set(&[3], Fenced);
    cluster.send(1, vec![change.clone()]);
    cluster.set(&[3], Active);
    cluster.unchanged(|it| it.send(1, vec![change]));
}

#[test]
fn an_isr_that_makes_no_sense_only_raises_the_epoch() {
    for isr in [&[][..], &[2, 3], &[1, 4], &[1, 3, 3]] {
        let mut cluster = shrunk();
        cluster.propose(isr);
        cluster.expect(1, &[1, 2], &[]);
        assert_eq!(cluster.partition().epoch, 2, "{isr:?}");
    }
}

#[test]
fn of_two_changes_from_one_epoch_the_first_wins() {
    let mut cluster = shrunk();
    let changes = [&[1, 2, 3][..], &[1]].map(|isr| cluster.change(cluster.key(), isr));
    cluster.send(1, changes.into());
    cluster.expect(1, &[1, 2, 3], &[]);
}

#[test]
fn a_stopping_leader_hands_over_to_the_follower_that_it_admits() {
    let mut cluster = Cluster::holding(&[1, 2]);
    cluster.propose(&[1]);
    cluster.set(&[1], Stopping);
    cluster.propose(&[1, 2]);
    cluster.expect(2, &[2], &[]);
}
