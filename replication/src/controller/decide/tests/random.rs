//! Random histories, against a model of which replicas hold every committed record.

use std::collections::BTreeMap;

use super::*;

const NODES: i32 = 5;

struct History {
    cluster: Cluster,
    /// The replicas that really hold every committed record.
    complete: BTreeMap<LogKey, BTreeSet<i32>>,
}

impl History {
    fn new(seed: u64) -> Self {
        let racks = ["abcde", "aabbc"][seed as usize % 2];
        let mut cluster = Cluster::in_racks(seed, racks);
        cluster.create(T, counts(2, 3)).unwrap();
        cluster.create("pairs", counts(2, 2)).unwrap();
        if cluster.rng.bool() {
            cluster.configure("durability", "relaxed");
        }
        let replicas = |it: &Partition| it.replicas.iter().copied().collect();
        let complete = cluster.partitions().map(|(key, it)| (key, replicas(it)));
        Self {
            complete: complete.collect(),
            cluster,
        }
    }

    fn step(&mut self) {
        let before = self.cluster.image.clone();
        let lost = self.act();
        for (key, new) in self.cluster.partitions() {
            let topic = before.topic_by_id(key.topic).unwrap();
            let old = topic.partition(key.partition).unwrap();
            let has_lost = |node: &i32| match lost {
                Loss::Disk(loser) => loser == *node,
                Loss::Unflushed(loser) => {
                    loser == *node && topic.overrides.contains_key("durability")
                }
                Loss::None => false,
            };
            let complete = self.complete.get_mut(&key).unwrap();
            complete.retain(|node| !has_lost(node));

            let was_whole = |node: &i32| old.isr.contains(node) || old.eligible.contains(node);
            let is_any_left = (old.replicas.iter()).any(|it| was_whole(it) && !has_lost(it));
            if !is_any_left && new.leader != NO_LEADER {
                *complete = BTreeSet::from([new.leader]);
            }
            complete.retain(|node| new.replicas.contains(node));
            let mut whole = new.isr.iter().chain(&new.eligible).peekable();
            assert!(whole.peek().is_some() || !is_any_left, "{old:?} to {new:?}");
            assert!(whole.all(|it| complete.contains(it)), "{old:?} to {new:?}");

            // A record is committed whenever one can be.
            if new.isr.len() >= new.min_isr.into() {
                complete.retain(|node| new.isr.contains(node));
            }
        }
    }

    fn act(&mut self) -> Loss {
        let cluster = &mut self.cluster;
        let node = cluster.rng.i32(1..=NODES);
        if cluster.image.broker(node).is_none() {
            cluster.register(profile(node), None).unwrap();
            return Loss::None;
        }
        match cluster.rng.u8(..24) {
            0..3 => cluster.set(&[node], Fenced),
            3 if cluster.image.is_active(node) => cluster.set(&[node], Stopping),
            4 | 5 if !cluster.image.has_stopped(node) => cluster.set(&[node], Active),
            6 => cluster.restart_cleanly(node),
            7 | 8 => {
                cluster.restart_after_crash(node);
                return Loss::Unflushed(node);
            }
            9 => {
                cluster.restart_wiped(node);
                return Loss::Disk(node);
            }
            10 if cluster.unregister(node).is_ok() => return Loss::Disk(node),
            11 | 12 => {
                let mut target = cluster.nodes();
                cluster.rng.shuffle(&mut target);
                target.truncate(cluster.rng.usize(1..=4));
                drop(cluster.reassign(Some(&target)));
            }
            13 => drop(cluster.reassign(None)),
            14 => {
                let least = cluster.rng.u8(1..=3).to_string();
                cluster.configure("min.insync.replicas", &least);
            }
            15 => {
                let value = (cluster.rng.u8(..3) == 0).then_some("true");
                let node = Resource::Node(Some(node));
                cluster.alter(node, DRAIN_SETTING, value).unwrap();
            }
            16 | 17 => cluster.upkeep(BALANCING),
            18 => cluster.report(node, 0, node.into()),
            _ => self.change_isrs(node),
        }
        Loss::None
    }

    /// Each follower of `leader` catches up or falls behind.
    fn change_isrs(&mut self, leader: i32) {
        let cluster = &self.cluster;
        let mut rng = cluster.rng.clone();
        let led = cluster.partitions().filter(|(_, it)| it.leader == leader);
        let changes = Vec::from_iter(led.map(|(key, partition)| {
            let mut isr = partition.replicas.clone();
            let is_up = |node| cluster.image.is_active(node);
            isr.retain(|node| *node == leader || (is_up(*node) && rng.u8(..4) > 0));
            self.complete.entry(key).or_default().extend(isr.clone());
            cluster.change(key, &isr)
        }));
        self.cluster.rng = rng;
        self.cluster.send(leader, changes);
    }

    /// Brings every node back, and has the logs reported wherever that is needed.
    fn heal(&mut self) {
        let cluster = &mut self.cluster;
        for node in 1..=NODES {
            match cluster.image.broker(node) {
                Some(_) => cluster.restart_cleanly(node),
                None => cluster.register(profile(node), None).unwrap(),
            }
            let resource = Resource::Node(Some(node));
            cluster.alter(resource, DRAIN_SETTING, None).unwrap();
        }
        for node in 1..=NODES {
            let logs = cluster.partitions().map(|(key, partition)| LogReport {
                key,
                leader_epoch: partition.leader_epoch,
                last_epoch: 0,
                end: 1,
            });
            cluster.run(Command::ReportLogs {
                node,
                node_epoch: cluster.epoch(node),
                logs: logs.collect(),
            });
        }
        cluster.come_to_rest(BALANCING);
    }
}

/// What a node has just lost.
#[derive(Clone, Copy)]
enum Loss {
    None,
    Unflushed(i32),
    Disk(i32),
}

#[test]
fn only_complete_replicas_count_as_whole_and_every_history_heals() {
    for seed in 0..60 {
        println!("seed {seed}");
        let mut history = History::new(seed);
        (0..200).for_each(|_| history.step());
        let image = &history.cluster.image;
        assert_eq!(replay(Image::default(), &image.to_records()), *image);

        history.heal();
        for (_, it) in history.cluster.partitions() {
            let is_healthy = it.leader == it.replicas[0] && it.isr.len() == it.replicas.len();
            assert!(is_healthy && it.moving.is_none(), "{it:?}");
        }
    }
}

#[test]
fn any_mix_of_topics_ends_in_balance_as_nodes_come_and_go() {
    for seed in 0..20 {
        let mut cluster = Cluster::with(seed, (1..=3).map(profile));
        let least_factor = cluster.rng.i16(1..=2);
        for topic in 0..cluster.rng.u8(1..8) {
            let layout = counts(cluster.rng.i32(1..20), cluster.rng.i16(least_factor..=3));
            cluster.create(&format!("t{topic}"), layout).unwrap();
        }
        let last = cluster.rng.i32(4..=7);
        for node in 4..=last {
            cluster.register(profile(node), None).unwrap();
            cluster.upkeep(BALANCING);
        }
        cluster.drain(1);
        cluster.come_to_rest(BALANCING);
        let (replicas, leaders) = (
            cluster.tally(Image::replica_count),
            cluster.tally(Image::leader_count),
        );
        assert!(
            replicas[0] == 0 && spread(&replicas[1..]) <= 1,
            "seed {seed}: {replicas:?}"
        );
        // The node with a partition's only replica must lead it, however much else it leads.
        assert!(
            least_factor == 1 || spread(&leaders[1..]) <= 2,
            "seed {seed}: {leaders:?}"
        );
    }
}
