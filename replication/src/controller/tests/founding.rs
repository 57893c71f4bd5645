//! How a cluster begins, and which nodes it lets in.

use super::*;

fn is_founded(cluster: &Cluster) -> bool {
    cluster
        .running()
        .any(|(_, it)| it.founding_name().is_some())
}

#[test]
fn voters_found_a_cluster_in_any_order_once_all_have_started() {
    for order in [
        [1, 2, 4, 3],
        [4, 1, 3, 2],
        [2, 4, 1, 3],
        [2, 3, 4, 1],
        [4, 3, 1, 2],
        [3, 4, 2, 1],
    ] {
        let mut cluster = Cluster::new(0, 4, 3);
        for host in order {
            cluster.pass(3000);
            assert!(!is_founded(&cluster), "{order:?}");
            cluster.start(host);
        }
        cluster.settle();
        assert_eq!(cluster.voters(), [1, 2, 3], "{order:?}");
        assert_eq!(cluster.image().brokers().count(), 4);
    }
}

#[test]
fn voters_with_different_lists_found_nothing() {
    let mut cluster = Cluster::new(0, 3, 3);
    cluster.list(2, &[1, 2]);
    (1..=3).for_each(|host| cluster.start(host));
    cluster.pass(5000);
    assert!(!is_founded(&cluster));
}

#[test]
fn a_founding_survives_a_crash_or_a_wipe_at_any_moment() {
    for ms in (0..400).step_by(10) {
        for (hosts, is_wiped) in [(1..=1, false), (1..=3, false), (1..=1, true), (3..=3, true)] {
            println!("hosts {hosts:?} after {ms} ms, wiped: {is_wiped}");
            let mut cluster = Cluster::new(ms, 3, 3);
            (1..=3).for_each(|host| cluster.start(host));
            cluster.pass(ms);
            for host in hosts {
                if is_wiped {
                    cluster.wipe(host);
                }
                cluster.start(host);
            }
            cluster.settle();
            assert_eq!(cluster.voters(), [1, 2, 3]);
        }
    }
}

#[test]
fn empty_voters_found_nothing_while_one_remembers_a_cluster() {
    let mut cluster = Cluster::formed(0, 3, 3);
    cluster.run(1, create("kept", 1, 3));
    for host in [1, 2] {
        cluster.wipe(host);
        cluster.start(host);
    }
    cluster.start(3);
    cluster.pass(10_000);
    assert!((1..=3).all(|host| !cluster.is_registered(host)));
    assert_eq!(cluster.controller(1).founding_name(), None);
    assert_eq!(names(&cluster.controller(3).image()), ["kept"]);
}

#[test]
fn a_lone_node_becomes_a_clusters_first_node() {
    for order in [[1, 2, 3], [2, 3, 1], [3, 1, 2]] {
        let mut cluster = Cluster::new(0, 3, 3);
        cluster.list(2, &[]);
        cluster.start(2);
        cluster.settle();
        cluster.run(2, create("__consumer_offsets", 1, 1));
        let before = cluster.image();

        cluster.kill(2);
        cluster.list(2, &[1, 2, 3]);
        for host in order {
            cluster.start(host);
            cluster.pass(2000);
        }
        cluster.settle();
        assert_eq!(cluster.image().cluster_id(), before.cluster_id());
        assert_eq!(cluster.voters(), [1, 2, 3], "{order:?}");
        cluster.until(|it| {
            it.image()
                .topics()
                .any(|it| it.partitions[0].moving.is_some())
        });

        cluster.list(2, &[]);
        cluster.start(2);
        assert_says(cluster.failure(2), "start with that cluster's --voters");
    }
}

#[test]
fn a_node_of_another_cluster_is_refused_with_the_reason() {
    for stray in [3, 4] {
        let mut cluster = Cluster::formed(0, 4, 3);
        cluster.wipe(stray);
        cluster.list(stray, &[]);
        cluster.start(stray);
        cluster.until(|it| it.is_registered(stray));

        cluster.list(stray, &[1, 2, 3]);
        cluster.start(stray);
        assert_says(cluster.failure(stray), "belongs to another cluster");
        assert!(is_created(&cluster.run(1, create("t", 1, 1))));
    }
}

#[test]
fn a_node_whose_id_is_in_use_is_refused_only_if_the_holder_stays_alive() {
    for (node, holder_stays) in [(2, true), (2, false), (4, true), (4, false)] {
        let mut cluster = Cluster::new(0, 5, 3);
        (1..=4).for_each(|host| cluster.start(host));
        cluster.settle();
        cluster.host(5).bootstrap.profile.id = node;
        cluster.start(5);
        cluster.pass(3000);
        assert!(!cluster.is_registered(5) && cluster.hosts[&5].failure.is_none());

        let winner = if holder_stays {
            let expected = format!("Node {node} is already running at host{node}");
            assert_says(cluster.failure(5), &expected);
            node
        } else {
            cluster.host(node).is_frozen = true;
            cluster.until(|it| it.is_registered(5));
            cluster.host(node).is_frozen = false;
            assert_says(cluster.failure(node), "taken this one's place");
            5
        };
        cluster.settle();
        let disk_id = cluster.image().broker(node).unwrap().profile.disk_id;
        assert_eq!(disk_id, cluster.hosts[&winner].bootstrap.profile.disk_id);
        assert_eq!(cluster.voters(), [1, 2, 3]);
    }
}

#[test]
fn a_lone_nodes_folder_is_refused_although_it_started_first() {
    let mut cluster = Cluster::formed(0, 3, 3);
    (1..=2).for_each(|host| cluster.kill(host));
    cluster.wipe(3);
    for voters in [&[][..], &[1, 2, 3]] {
        cluster.list(3, voters);
        cluster.start(3);
        cluster.until(|it| it.is_registered(3));
    }
    (1..=2).for_each(|host| cluster.start(host));
    assert_says(cluster.failure(3), "belongs to another cluster");
    cluster.settle();
}

#[test]
fn a_copy_of_a_running_nodes_folder_does_not_take_its_place() {
    for place in 0..3 {
        let mut cluster = Cluster::new(0, 5, 3);
        (1..=4).for_each(|host| cluster.start(host));
        cluster.settle();
        let node = cluster.followers()[place];
        let (before, original) = (cluster.image(), &cluster.hosts[&node]);
        let (folder, disk_id) = (original.folder.copy(), original.bootstrap.profile.disk_id);
        let copy = cluster.host(5);
        copy.folder = folder;
        (copy.bootstrap.profile.id, copy.bootstrap.profile.disk_id) = (node, disk_id);
        cluster.start(5);
        assert_says(
            cluster.failure(5),
            &format!("already running at host{node}"),
        );
        cluster.settle();
        assert_eq!(cluster.image().broker(node), before.broker(node));

        cluster.kill(node);
        cluster.start(5);
        cluster.settle();
    }
}
