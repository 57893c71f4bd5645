//! Registration, liveness and unregistration.

use super::*;

#[test]
fn each_run_gets_a_new_epoch_and_a_repeated_registration_none() {
    let mut cluster = Cluster::holding(&[1, 2, 3]);
    assert_eq!(
        cluster.unchanged(|it| it.register(profile(1), None)),
        Ok(())
    );
    cluster.restart_after_crash(1);
    assert_eq!(cluster.epoch(1), 6);

    cluster.set(&[1], Fenced);
    cluster.unregister(1).unwrap();
    cluster.image = replay(Image::default(), &cluster.image.to_records());
    cluster.register(profile(1), None).unwrap();
    assert_eq!(cluster.epoch(1), 7);
}

#[test]
fn an_unsound_profile_is_refused_with_the_reason() {
    type Spoil = fn(&mut Profile);
    let cases: [(Spoil, &str); 6] = [
        (|it| it.id = -1, "negative"),
        (|it| it.shards = 0, "no shards"),
        (|it| it.defaults.min_isr = Some(0), "min.insync.replicas"),
        (|it| it.rack = Some("r".repeat(513)), "longer than"),
        (|it| it.format_level = 0, "Run a newer release"),
        (|it| it.disk_id = profile(1).disk_id, "--node-id 1"),
    ];
    for (spoil, expected) in cases {
        let mut second = profile(2);
        spoil(&mut second);
        let refusal = Cluster::of(1).register(second, None).expect_err(expected);
        assert!(refusal.to_string().contains(expected), "{refusal}");
    }
}

#[test]
fn news_of_an_earlier_run_is_refused() {
    let mut cluster = Cluster::of(1);
    cluster.restart_after_crash(1);
    for (node, refusal) in [
        (1, Refusal::StaleRegistration(1)),
        (2, Refusal::UnknownNode(2)),
    ] {
        let outcome = cluster.run(Command::SetLiveness {
            node,
            node_epoch: 1,
            liveness: Fenced,
        });
        assert_eq!(outcome, Outcome::Refused(refusal));
    }
}

#[test]
fn a_run_that_began_to_stop_is_never_active_again() {
    let mut cluster = Cluster::of(1);
    cluster.set(&[1], Stopping);
    cluster.set(&[1], Fenced);
    cluster.image = replay(Image::default(), &cluster.image.to_records());
    let refusal = Refusal::StaleRegistration(1);
    assert_eq!(cluster.try_set(1, Active), Err(refusal));

    cluster.restart_cleanly(1);
    cluster.set(&[1], Fenced);
    assert_eq!(cluster.try_set(1, Active), Ok(()));
}

#[test]
fn only_a_fenced_broker_is_unregistered_and_it_leaves_nothing_behind() {
    let mut cluster = Cluster::holding(&[1, 2, 3]);
    cluster.drain(2);
    assert_eq!(cluster.unregister(2), Err(Refusal::NodeNotFenced(2)));
    assert_eq!(cluster.unregister(9), Err(Refusal::UnknownNode(9)));
    cluster.set(&[3, 2, 1], Fenced);
    cluster.unregister(2).unwrap();
    cluster.expect(NO_LEADER, &[], &[1]);
    let refusal = cluster.unchanged(|it| it.unregister(1)).unwrap_err();
    assert!(refusal.to_string().contains("only complete replica"));

    cluster.register(profile(2), None).unwrap();
    cluster.expect(NO_LEADER, &[], &[1]);
    assert!(!cluster.image.is_draining(2));
}
