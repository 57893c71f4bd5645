//! This release beside the first, and beside a made-up next one.

use super::*;
use crate::release::Release;

const FIRST: Release = Release {
    protocols: 1..=1,
    format_level: 1,
};

/// It still speaks this release's protocol, and reads one more format level.
const NEXT: Release = Release {
    protocols: *Release::THIS.protocols.end()..=*Release::THIS.protocols.end() + 1,
    format_level: FORMAT_LEVEL + 1,
};

fn start_as(cluster: &mut Cluster, host: i32, release: Release) {
    cluster.host(host).bootstrap.release = release;
    cluster.start(host);
}

/// Hosts 1 to 4 run the next release, and host 5 has not started.
fn upgraded() -> Cluster {
    let mut cluster = Cluster::new(0, 5, 3);
    (1..=4).for_each(|host| start_as(&mut cluster, host, NEXT));
    cluster.settle();
    cluster.until(|it| it.image().format_level() == NEXT.format_level);
    cluster.run(1, create("t", 1, 3));
    cluster.settle();
    cluster
}

#[test]
fn nodes_are_upgraded_one_at_a_time_and_the_format_rises_after_the_last() {
    for order in [[1, 2, 3, 4], [4, 3, 2, 1]] {
        let mut cluster = Cluster::formed(0, 4, 3);
        for upgraded in order {
            assert_eq!(cluster.image().format_level(), FORMAT_LEVEL);
            start_as(&mut cluster, upgraded, NEXT);
            cluster.settle();
            for host in 1..=4 {
                let name = format!("t{upgraded}{host}");
                assert!(is_created(&cluster.run(host, create(&name, 1, 4))));
            }
            cluster.pass(3000);
        }
        cluster.settle();
        for (_, controller) in cluster.running() {
            assert_eq!(controller.image().format_level(), NEXT.format_level);
            assert_eq!(controller.image().topics().count(), 16);
        }
    }
}

#[test]
fn an_upgrade_can_be_undone_until_the_format_has_risen() {
    let mut cluster = Cluster::new(0, 3, 3);
    for (host, release) in [(1, NEXT), (2, NEXT), (3, Release::THIS)] {
        start_as(&mut cluster, host, release);
    }
    cluster.settle();
    cluster.kill(3);
    // Enough for the newer nodes to write a snapshot.
    cluster.run(1, create_padded("t", 300_000));
    cluster.pass(5000);
    (1..=3).for_each(|host| start_as(&mut cluster, host, Release::THIS));
    cluster.settle();
    assert_eq!(names(&cluster.image()), ["t"]);
}

#[test]
fn an_old_node_is_refused_once_the_format_has_risen() {
    for (host, is_wiped) in [(1, false), (1, true), (4, false), (4, true), (5, true)] {
        let mut cluster = upgraded();
        if is_wiped {
            cluster.wipe(host);
        }
        start_as(&mut cluster, host, Release::THIS);
        assert_says(cluster.failure(host), "newer release");
        assert!(is_created(&cluster.run(2, create("u", 1, 1))));

        start_as(&mut cluster, host, NEXT);
        cluster.settle();
        assert_eq!(cluster.voters(), [1, 2, 3]);
    }
}

#[test]
fn a_node_with_no_protocol_in_common_is_refused() {
    let mut cluster = Cluster::formed(0, 3, 3);
    let version = *NEXT.protocols.end();
    let protocols = version..=version + 1;
    start_as(&mut cluster, 1, Release { protocols, ..NEXT });
    assert_says(cluster.failure(1), "Upgrade one release at a time");
    assert!(is_created(&cluster.run(2, create("t", 1, 1))));
}

#[test]
fn groups_get_settings_once_the_last_node_of_the_first_release_has_gone() {
    let configure = || Command::AlterSettings {
        changes: vec![(
            Resource::Group("g".into()),
            vec![("a".into(), Some("1".into()))],
        )],
        validate_only: false,
    };
    let mut cluster = Cluster::new(0, 3, 3);
    (1..=3).for_each(|host| start_as(&mut cluster, host, FIRST));
    cluster.settle();
    for host in 1..=3 {
        assert_says(
            format!("{:?}", cluster.run(1, configure())),
            "Upgrade every node first",
        );
        start_as(&mut cluster, host, Release::THIS);
        cluster.settle();
    }
    assert_eq!(cluster.run(1, configure()), Outcome::Each(vec![Ok(())]));
}

#[test]
fn a_new_cluster_reaches_this_level_with_its_last_registration() {
    for voters in [1, 3] {
        let mut cluster = Cluster::new(0, voters, voters);
        (1..=voters).for_each(|host| start_as(&mut cluster, host, Release::THIS));
        let registered = |it: &Cluster| (1..=voters).all(|node| it.liveness(node).is_some());
        cluster.until(registered);
        assert_eq!(cluster.image().format_level(), FORMAT_LEVEL, "{voters}");
    }
}
