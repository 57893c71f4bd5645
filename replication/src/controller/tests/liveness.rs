//! Who is fenced and how soon, on the made-up clock, and how a node stops.

use super::handover::HANDOVER_PATIENCE_MS;
use super::*;

/// With a topic of which each node leads one partition.
fn serving() -> Cluster {
    let mut cluster = Cluster::formed(0, 3, 3);
    cluster.run(1, create("t", 3, 3));
    cluster.pass(1000);
    cluster
}

fn fence_of(node: i32) -> impl Fn(&Cluster) -> bool {
    move |cluster| cluster.liveness(node) == Some(Liveness::Fenced)
}

#[test]
fn a_node_that_dies_freezes_or_is_cut_off_is_the_only_one_fenced() {
    type Mishap = fn(&mut Cluster, i32);
    let cases: [(&str, Mishap, u64); 5] = [
        ("killed", Cluster::kill, 500),
        ("frozen", |it, host| it.host(host).is_frozen = true, 1800),
        ("cut off", |it, host| it.isolate(&[host]), 1800),
        (
            "mute",
            |it, host| it.cuts.extend((1..=3).map(|to| (host, to))),
            1800,
        ),
        (
            "deaf",
            |it, host| it.cuts.extend((1..=3).map(|from| (from, host))),
            5500,
        ),
    ];
    for (name, mishap, most_ms) in cases {
        for host in 1..=3 {
            let mut cluster = serving();
            mishap(&mut cluster, host);
            let took_ms = cluster.until(fence_of(host));
            assert!(took_ms <= most_ms, "{name} {host}: {took_ms} ms");
            cluster.pass(3000);
            let image = cluster.image();
            for partition in &image.topic_by_name("t").unwrap().partitions {
                let is_clear = partition.epoch == 1 && !partition.isr.contains(&host);
                assert!(is_clear, "{name} {host}: {partition:?}");
            }

            // It comes back without an election.
            let term = cluster.quorum().term;
            cluster.cuts.clear();
            cluster.host(host).is_frozen = false;
            if name == "killed" {
                cluster.start(host);
            }
            cluster.settle();
            assert_eq!(cluster.quorum().term, term, "{name} {host}");
        }
    }
}

#[test]
fn an_idle_cluster_writes_nothing_even_after_all_stood_still() {
    let mut cluster = serving();
    let syncs = |it: &Cluster| Vec::from_iter(it.hosts.values().map(|it| it.folder.disk().syncs));
    let before = syncs(&cluster);
    cluster.pass(10_000);
    cluster.now_ms += 60_000;
    cluster.pass(10_000);
    assert_eq!(syncs(&cluster), before);
}

#[test]
fn time_without_a_quorum_is_held_against_nobody() {
    let mut cluster = serving();
    let before = cluster.image();
    (1..=3).for_each(|host| cluster.isolate(&[host]));
    cluster.pass(10_000);
    cluster.cuts.clear();
    cluster.pass(5000);
    assert_eq!(cluster.image(), before);
}

#[test]
fn a_stopping_node_hands_over_its_partitions_and_the_lead() {
    for host in 1..=3 {
        let mut cluster = serving();
        cluster.controller(host).stop();
        let took_ms = cluster.until(|it| it.hosts[&host].run.as_ref().unwrap().has_handed_over);
        assert!(took_ms <= 300, "{host}: {took_ms} ms");
        assert_eq!(cluster.controller(host).image().leader_count(host), 0);
        assert_ne!(cluster.controller(host).leader(), Some(host));
        cluster.kill(host);
        assert!(is_created(&cluster.run(host % 3 + 1, create("u", 1, 2))));
    }
}

#[test]
fn a_stopping_node_gives_up_without_a_quorum() {
    for host in 1..=3 {
        let mut cluster = serving();
        cluster.isolate(&[host]);
        cluster.controller(host).stop();
        let took_ms = cluster.until(|it| it.hosts[&host].run.as_ref().unwrap().has_handed_over);
        assert!(
            took_ms <= HANDOVER_PATIENCE_MS + 2 * TICK_MS,
            "{took_ms} ms"
        );
    }
}
