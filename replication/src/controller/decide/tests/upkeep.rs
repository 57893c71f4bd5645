//! What the controller does unasked.

use super::super::IdleUpkeep;
use super::*;

const IDLE: Policy = Policy {
    return_leaders: false,
    balance_replicas: false,
};

fn loaded(nodes: i32, partitions: i32, factor: i16) -> Cluster {
    let mut cluster = Cluster::of(nodes);
    cluster.create(T, counts(partitions, factor)).unwrap();
    cluster
}

fn join(cluster: &mut Cluster, node: i32) {
    cluster.register(profile(node), None).unwrap();
}

fn moves(cluster: &Cluster) -> usize {
    let partitions = cluster.partitions();
    partitions.filter(|(_, it)| it.moving.is_some()).count()
}

#[test]
fn a_node_that_joins_ends_with_its_share_and_no_more_is_copied() {
    for (nodes, partitions, factor) in [(3, 12, 3), (3, 100, 3), (1, 9, 1), (2, 30, 2), (5, 31, 3)]
    {
        let mut cluster = loaded(nodes, partitions, factor);
        let before = cluster.topic(T).clone();
        join(&mut cluster, nodes + 1);
        cluster.come_to_rest(BALANCING);
        for count in [Image::replica_count, Image::leader_count] {
            let tally = cluster.tally(count);
            assert!(spread(&tally) <= 1, "{partitions} x {factor}: {tally:?}");
        }
        for (old, new) in before.partitions.iter().zip(&cluster.topic(T).partitions) {
            let is_needed = |node: &i32| *node > nodes || old.replicas.contains(node);
            assert!(new.replicas.iter().all(is_needed), "{old:?} to {new:?}");
            assert_eq!(new.isr.len(), factor as usize);
        }
    }
}

#[test]
fn a_node_that_joins_gets_a_part_of_every_topic() {
    let mut cluster = Cluster::of(3);
    for name in ["a", "b", "c", "d"] {
        cluster.create(name, counts(12, 3)).unwrap();
    }
    join(&mut cluster, 4);
    cluster.come_to_rest(BALANCING);
    for topic in cluster.image.topics() {
        let partitions = || topic.partitions.iter();
        let held = partitions().filter(|it| it.replicas.contains(&4)).count();
        let led = partitions().filter(|it| it.leader == 4).count();
        let is_fair = (8..=10).contains(&held) && (2..=4).contains(&led);
        assert!(is_fair, "{}: holds {held}, leads {led}", topic.name);
    }
}

#[test]
fn only_so_many_moves_run_at_once() {
    let mut cluster = loaded(3, 100, 3);
    join(&mut cluster, 4);
    cluster.upkeep(BALANCING);
    assert_eq!(moves(&cluster), 32);
    cluster.unchanged(|it| it.upkeep(BALANCING));
}

#[test]
fn a_node_gets_nothing_before_it_is_steady_or_beyond_its_memory() {
    let mut cluster = loaded(3, 12, 3);
    let before_it_joined = cluster.upkeep_command(BALANCING);
    let small = Profile {
        max_partitions: 2,
        ..profile(4)
    };
    cluster.register(small, None).unwrap();
    cluster.unchanged(|it| it.run(before_it_joined));
    cluster.come_to_rest(BALANCING);
    assert_eq!(cluster.image.replica_count(4), 2);
}

#[test]
fn a_node_that_is_down_for_a_while_causes_no_move_and_leads_again() {
    let mut cluster = loaded(4, 24, 3);
    let replicas = |it: &Cluster| Vec::from_iter(it.partitions().map(|it| it.1.replicas.clone()));
    let before = replicas(&cluster);
    cluster.set(&[2], Fenced);
    cluster.come_to_rest(BALANCING);
    cluster.restart_after_crash(2);
    cluster.come_to_rest(BALANCING);
    assert_eq!(replicas(&cluster), before);
    assert_eq!(cluster.tally(Image::leader_count), [6; 4]);
}

#[test]
fn a_drained_or_unregistered_node_is_emptied_even_with_balancing_off() {
    let unregister = |cluster: &mut Cluster| {
        cluster.set(&[4], Fenced);
        cluster.unregister(4).unwrap();
    };
    for remove in [|cluster: &mut Cluster| cluster.drain(4), unregister] {
        let mut cluster = loaded(5, 100, 3);
        let layout = Layout::Assigned(vec![vec![4, 1]]);
        cluster.create("pinned", layout).unwrap();
        remove(&mut cluster);
        cluster.come_to_rest(IDLE);
        assert_eq!(cluster.image.replica_count(4), 0);
        let rest = [1, 2, 3, 5].map(|node| cluster.image.replica_count(node));
        assert_eq!(rest.iter().sum::<usize>(), 302);
        assert!(spread(&rest) <= 4, "{rest:?}");
    }
}

#[test]
fn a_drain_never_lowers_the_factor() {
    let mut cluster = loaded(3, 6, 3);
    cluster.drain(3);
    cluster.come_to_rest(BALANCING);
    assert_eq!(cluster.tally(Image::replica_count), [6, 6, 6]);
    join(&mut cluster, 4);
    cluster.come_to_rest(BALANCING);
    assert_eq!(cluster.tally(Image::replica_count), [6, 6, 0, 6]);
    assert_eq!(cluster.tally(Image::leader_count), [2, 2, 0, 2]);
}

#[test]
fn an_automatic_move_to_a_node_that_fails_is_cancelled_but_not_an_operators() {
    let mut cluster = loaded(3, 12, 3);
    join(&mut cluster, 4);
    cluster.reassign(Some(&[4, 1, 2])).unwrap();
    cluster.upkeep(BALANCING);
    assert_eq!(moves(&cluster), 9);
    cluster.set(&[4], Fenced);
    cluster.upkeep(BALANCING);
    assert_eq!(moves(&cluster), 1);
    assert_eq!(cluster.partition().target(), [4, 1, 2]);
}

#[test]
fn an_operators_assignment_is_not_undone() {
    let mut cluster = loaded(4, 8, 2);
    let layout = Layout::Assigned(vec![vec![1, 2]; 20]);
    cluster.create("pinned", layout).unwrap();
    cluster.reassign(Some(&[2, 1])).unwrap();
    let pinned = cluster.topic("pinned").clone();
    cluster.come_to_rest(BALANCING);
    assert_eq!(*cluster.topic("pinned"), pinned);
    assert_eq!(cluster.partition().replicas[..], [2, 1]);
    assert_eq!(cluster.tally(Image::replica_count), [21, 21, 7, 7]);
}

#[test]
fn the_live_switches_beat_the_nodes_own() {
    for (policy, live, is_on) in [
        (IDLE, None, false),
        (IDLE, Some("true"), true),
        (BALANCING, None, true),
        (BALANCING, Some("false"), false),
    ] {
        let mut cluster = loaded(3, 12, 3);
        for name in [
            "auto.replica.balance.enable",
            "auto.leader.rebalance.enable",
        ] {
            cluster.alter(Resource::Node(None), name, live).unwrap();
        }
        cluster.restart_cleanly(1);
        join(&mut cluster, 4);
        cluster.come_to_rest(policy);
        let image = &cluster.image;
        let found = [image.replica_count(4) > 0, image.leader_count(1) > 0];
        assert_eq!(found, [is_on; 2], "{policy:?}, {live:?}");
    }
}

#[test]
fn a_new_rack_gets_a_replica_of_every_partition() {
    let mut cluster = Cluster::in_racks(0, "aabb");
    cluster.create(T, counts(40, 3)).unwrap();
    let rack = Some("c".into());
    let fifth = Profile { rack, ..profile(5) };
    cluster.register(fifth, None).unwrap();
    cluster.come_to_rest(BALANCING);
    assert!(cluster.partitions().all(|it| cluster.racks_of(it.1) == 3));
    assert_eq!(cluster.tally(Image::replica_count), [20, 20, 20, 20, 40]);
    assert_eq!(cluster.tally(Image::leader_count), [8; 5]);
}

#[test]
fn a_drain_keeps_each_partition_on_all_racks() {
    let mut cluster = Cluster::in_racks(0, "aabbcc");
    cluster.create(T, counts(24, 3)).unwrap();
    cluster.drain(1);
    cluster.come_to_rest(IDLE);
    assert_eq!(cluster.tally(Image::replica_count), [0, 24, 12, 12, 12, 12]);
}

#[test]
fn a_lone_nodes_internal_topics_grow_to_three_replicas() {
    let mut cluster = loaded(1, 1, 1);
    cluster.create("__consumer_offsets", counts(50, 1)).unwrap();
    for (node, factor) in [(2, 2), (3, 3), (4, 3)] {
        join(&mut cluster, node);
        cluster.come_to_rest(IDLE);
        let partitions = &cluster.topic("__consumer_offsets").partitions;
        assert!(partitions.iter().all(|it| it.isr.len() == factor));
        assert_eq!(cluster.partition().replicas[..], [1]);
    }
}

#[test]
fn the_format_level_waits_for_fenced_nodes_and_for_voters_yet_to_register() {
    let next = |id| Profile {
        format_level: FORMAT_LEVEL + 1,
        ..profile(id)
    };
    let upkeep = Command::Upkeep {
        policy: IDLE,
        steady: vec![1, 2],
        voters: 3,
    };
    let mut cluster = Cluster::with(0, [next(1), next(2)]);
    cluster.unchanged(|it| it.run(upkeep.clone()));
    cluster.register(next(3), None).unwrap();
    join(&mut cluster, 4);
    cluster.set(&[4], Fenced);
    cluster.unchanged(|it| it.run(upkeep.clone()));
    cluster.unregister(4).unwrap();
    cluster.run(upkeep);
    assert_eq!(cluster.image.format_level(), FORMAT_LEVEL + 1);
}

#[test]
fn an_idle_upkeep_is_skipped_until_something_that_it_reads_changes() {
    type Change = fn(&mut Cluster);
    let cases: [(Change, bool); 6] = [
        (|it| it.upkeep(BALANCING), true),
        (|it| drop(it.run(Command::AllocateProducerIds)), true),
        (|it| it.propose(&[1, 2]), false),
        (|it| it.set(&[5], Fenced), false),
        (|it| it.drain(1), false),
        (|it| it.delete(T).unwrap(), false),
    ];
    for (case, (change, is_skipped)) in cases.into_iter().enumerate() {
        let (mut cluster, mut idle) = (Cluster::holding(&[1, 2, 3]), IdleUpkeep::default());
        let command = cluster.upkeep_command(BALANCING);
        idle.note(command.clone(), &cluster.image);
        assert!(!idle.covers(&cluster.upkeep_command(IDLE), &cluster.image));
        change(&mut cluster);
        assert_eq!(idle.covers(&command, &cluster.image), is_skipped, "{case}");
    }
}
