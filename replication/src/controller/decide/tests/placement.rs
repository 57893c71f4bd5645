//! Where new partitions go.

use super::*;

#[test]
fn a_topic_is_spread_evenly_over_the_nodes() {
    for nodes in 1..=7 {
        for factor in 1..=nodes.min(4) {
            for partitions in [1, 2, 3, 5, 8, 12, 21, 50] {
                let mut cluster = Cluster::of(nodes);
                let layout = counts(partitions, factor as i16);
                cluster.create(T, layout).unwrap();
                for count in [Image::replica_count, Image::leader_count] {
                    let tally = cluster.tally(count);
                    assert!(spread(&tally) <= 1, "{partitions} x {factor}: {tally:?}");
                }
            }
        }
    }
}

#[test]
fn small_topics_and_added_partitions_even_each_other_out() {
    let (mut many, mut growing) = (Cluster::of(5), Cluster::of(5));
    growing.create(T, counts(1, 3)).unwrap();
    for total in 2..=40 {
        many.create(&format!("t{total}"), counts(1, 3)).unwrap();
        growing.grow(total, None).unwrap();
    }
    for cluster in [many, growing] {
        assert!(spread(&cluster.tally(Image::replica_count)) <= 2);
        assert!(spread(&cluster.tally(Image::leader_count)) <= 1);
    }
}

#[test]
fn a_partition_uses_as_many_racks_as_it_can() {
    for (racks, factor, used) in [
        ("aabbcc", 3, 3),
        ("aabbcc", 2, 2),
        ("aaaabc", 3, 3),
        ("aaab", 3, 2),
        ("aabb", 4, 2),
    ] {
        for seed in 0..5 {
            let mut cluster = Cluster::in_racks(seed, racks);
            cluster.create(T, counts(24, factor)).unwrap();
            for (_, partition) in cluster.partitions() {
                assert_eq!(cluster.racks_of(partition), used, "{racks}: {partition:?}");
            }
            assert_eq!(spread(&cluster.tally(Image::leader_count)), 0, "{racks}");
        }
    }
}

#[test]
fn racks_of_one_size_share_the_replicas_evenly() {
    for seed in 0..10 {
        let mut cluster = Cluster::in_racks(seed, "aabbcc");
        cluster.create(T, counts(24, 3)).unwrap();
        assert_eq!(cluster.tally(Image::replica_count), [12; 6], "seed {seed}");
    }
}

#[test]
fn the_followers_of_one_leader_are_all_the_other_nodes() {
    let mut cluster = Cluster::of(5);
    cluster.create(T, counts(20, 2)).unwrap();
    cluster.set(&[1], Fenced);
    assert_eq!(cluster.tally(Image::leader_count), [0, 5, 5, 5, 5]);
}

#[test]
fn fenced_and_draining_nodes_are_used_only_if_the_others_are_too_few() {
    for (factor, expected) in [(2, [0, 0, 6, 6]), (3, [6, 0, 6, 6]), (4, [6; 4])] {
        let mut cluster = Cluster::of(4);
        cluster.set(&[1], Fenced);
        cluster.drain(2);
        cluster.create(T, counts(6, factor)).unwrap();
        assert_eq!(cluster.tally(Image::replica_count), expected);
        assert_eq!(cluster.tally(Image::leader_count), [0, 0, 3, 3]);
    }
}

#[test]
fn a_node_gets_no_more_than_it_has_memory_for() {
    let small = Profile {
        max_partitions: 2,
        ..profile(3)
    };
    let mut cluster = Cluster::with(0, [profile(1), profile(2), small]);
    cluster.create(T, counts(12, 2)).unwrap();
    assert_eq!(cluster.tally(Image::replica_count), [11, 11, 2]);
    let refusal = cluster.create("wide", counts(1, 3)).unwrap_err();
    assert!(matches!(refusal, Refusal::NodeFull { node_id: 3, .. }));
}

#[test]
fn an_assignment_is_kept_as_given_and_led_by_its_first_active_node() {
    let mut cluster = Cluster::of(3);
    cluster.set(&[3], Fenced);
    let layout = Layout::Assigned(vec![vec![3, 2, 1]]);
    cluster.create(T, layout).unwrap();
    assert_eq!(cluster.partition().replicas[..], [3, 2, 1]);
    cluster.expect(2, &[1, 2], &[]);
}

#[test]
fn a_layout_that_cannot_be_met_is_refused() {
    let mut cluster = Cluster::of(3);
    cluster.set(&[3], Fenced);
    let assigned =
        |lists: &[&[i32]]| Layout::Assigned(lists.iter().map(|it| it.to_vec()).collect());
    for (layout, expected) in [
        (counts(0, 1), "at least 1 partition"),
        (counts(-1, 1), "at least 1 partition"),
        (counts(i32::MAX, 1), "at most 10000"),
        (counts(1, 0), "brokers (3), not 0"),
        (counts(1, -1), "brokers (3), not -1"),
        (counts(1, 4), "brokers (3), not 4"),
        (assigned(&[]), "at least 1 partition"),
        (assigned(&[&[1], &[]]), "partition 1 is not valid"),
        (assigned(&[&[1], &[1, 2]]), "it has 2 replicas"),
        (assigned(&[&[3]]), "none of its brokers is active"),
    ] {
        let result = cluster.unchanged(|it| it.create(T, layout));
        let refusal = result.expect_err(expected);
        assert!(refusal.to_string().contains(expected), "{refusal}");
    }
    cluster.set(&[1, 2], Fenced);
    assert_eq!(
        cluster.create(T, counts(1, 1)),
        Err(Refusal::NoActiveBroker)
    );
}
