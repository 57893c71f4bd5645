//! Commands and changes of voters among random faults.

use std::collections::BTreeSet;

use super::*;

const HOSTS: i32 = 5;

/// Returns the replies, and the image at the end.
fn endure(seed: u64) -> (Vec<Outcome>, Arc<Image>) {
    println!("seed {seed}");
    let mut cluster = Cluster::formed(seed, HOSTS, 3);
    let mut topics = Vec::new();
    for _ in 0..3 {
        cluster.trouble_percent = cluster.rng.u8(..15);
        for _ in 0..30 {
            disturb(&mut cluster, &mut topics);
            let pause_ms = [50, 300, 2000][cluster.rng.usize(..3)];
            let pause_ms = cluster.rng.u64(..pause_ms);
            cluster.pass(pause_ms);
        }
        heal(&mut cluster);
        let host = cluster.rng.i32(1..=HOSTS);
        if cluster.voters().len() >= 3 {
            cluster.wipe(host);
            cluster.start(host);
            cluster.settle();
        }
    }

    let image = cluster.image();
    for (ticket, name) in topics {
        let exists = image.topic_by_name(&name).is_some();
        match cluster.replies.get(&ticket) {
            None | Some(Outcome::Refused(Refusal::Unknown)) => {}
            Some(outcome) => assert_eq!(exists, is_created(outcome), "{name}: {outcome:?}"),
        }
    }
    let mut blocks = BTreeSet::new();
    for outcome in cluster.replies.values() {
        if let Outcome::ProducerIds(ids) = outcome {
            assert!(blocks.insert(ids.start) && ids.end <= image.next_producer_id());
        }
    }
    (cluster.replies.into_values().collect(), image)
}

fn disturb(cluster: &mut Cluster, topics: &mut Vec<(u64, String)>) {
    let (host, other) = (cluster.rng.i32(1..=HOSTS), cluster.rng.i32(1..=HOSTS));
    if cluster.hosts[&host].run.is_none() {
        return revive(cluster, host);
    }
    match cluster.rng.u8(..22) {
        0 => cluster.kill(host),
        1 => revive(cluster, host),
        2 => cluster.host(host).is_frozen ^= true,
        3 => cluster.isolate(&[host, other]),
        4 => cluster.cuts.extend([(host, other)]),
        5 | 6 => cluster.cuts.clear(),
        7 | 8 => _ = cluster.submit(host, Command::AddVoter(other)),
        9 => _ = cluster.submit(host, Command::RemoveVoter(other)),
        10..13 => _ = cluster.submit(host, Command::AllocateProducerIds),
        13 => cluster.controller(host).stop(),
        14 => (cluster.hosts[&host].folder).fail_after(Some(cluster.rng.usize(..12))),
        _ => {
            let name = format!("t{}", topics.len());
            let ticket = cluster.submit(host, create(&name, 1, 1));
            topics.push((ticket, name));
        }
    }
}

/// Starts a host again after a power cut.
fn revive(cluster: &mut Cluster, host: i32) {
    let (failure, folder) = (&cluster.hosts[&host].failure, &cluster.hosts[&host].folder);
    assert!(
        matches!(failure, None | Some(Error::Io { .. })),
        "{failure:?}"
    );
    folder.fail_after(None);
    folder.lose_power(cluster.rng.u64(..));
    cluster.start(host);
}

fn heal(cluster: &mut Cluster) {
    cluster.cuts.clear();
    cluster.trouble_percent = 0;
    for number in 1..=HOSTS {
        let host = cluster.host(number);
        host.is_frozen = false;
        host.folder.fail_after(None);
        let is_staying = |it: &Controller| matches!(it.handover, Handover::NotAsked);
        if !host
            .run
            .as_ref()
            .is_some_and(|it| is_staying(&it.controller))
        {
            revive(cluster, number);
        }
    }
    cluster.settle();
    cluster.pass(2000);
    cluster.settle();
}

#[test]
fn every_reply_is_true_and_the_cluster_heals() {
    let replies = Vec::from_iter((0..12).flat_map(|seed| endure(seed).0));
    assert!(replies.iter().any(is_created));
    assert!(replies.contains(&Outcome::Refused(Refusal::NoQuorum)));
}

#[test]
fn any_folder_from_any_moment_of_a_storm_can_be_refounded_and_the_rest_rejoin() {
    for seed in 0..8 {
        println!("seed {seed}");
        let mut cluster = Cluster::formed(seed, HOSTS, 3);
        let (survivor, copied_at) = (cluster.rng.i32(1..=HOSTS), cluster.rng.u8(..40));
        let (mut copy, mut topics) = (MemoryFolder::default(), Vec::new());
        for step in 0..40 {
            if step == copied_at {
                copy = cluster.hosts[&survivor].folder.copy();
            }
            disturb(&mut cluster, &mut topics);
            let pause_ms = cluster.rng.u64(..400);
            cluster.pass(pause_ms);
        }
        heal(&mut cluster);
        let last = cluster.image();

        copy.fail_after(None);
        copy.lose_power(seed);
        cluster.host(survivor).folder = copy;
        for host in 1..=HOSTS {
            cluster.list(host, &Vec::from_iter(BTreeSet::from([1, 2, 3, survivor])));
            match cluster.rng.bool() {
                _ if host == survivor => cluster.refound(host),
                true => cluster.wipe(host),
                false => cluster.restore(host),
            }
        }
        (1..=HOSTS).for_each(|host| cluster.start(host));
        cluster.settle();
        assert!(is_created(&cluster.run(1, create("new", 1, 3))));
        super::rescue::assert_leaps(&last, &cluster.image());
    }
}

#[test]
fn a_seed_replays_exactly() {
    assert!(endure(1) == endure(1));
}
