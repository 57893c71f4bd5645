use proptest::prelude::*;

use super::*;
use crate::fake::Fake;

/// Four cores of two threads, numbered side by side, with the cores alternating between nodes.
fn host(cpu_quota: Option<usize>) -> Host {
    let cpus = (0..8)
        .map(|id| Cpu {
            id,
            core: id / 2 * 2,
            node: id / 2 % 2,
        })
        .collect();
    Host {
        cpus,
        cpu_quota,
        isolated: Vec::new(),
        memory_bytes: 1 << 30,
        memory_nodes: None,
        denies_huge_pages: false,
        disk: None,
        card: None,
    }
}

fn plan(profile: &str, host: &Host, shards: Option<usize>) -> Result<Plan, Error> {
    Profile::parse("p.toml", profile)?.plan(host, shards)
}

#[test]
fn cores_come_before_siblings_and_a_node_fills_before_the_next() {
    let shards = plan("", &host(None), Some(10)).unwrap().shards;
    assert_eq!(shards, [0, 4, 2, 6, 1, 5, 3, 7, 0, 4].map(Some));
}

#[test]
fn each_setting_takes_effect() {
    for (profile, quota, shards, expected) in [
        ("", None, None, "8 shards pinned to CPUs 0-7"),
        ("", None, Some(1), "1 shard pinned to CPU 0"),
        ("", Some(2), None, "2 shards pinned to CPUs 0,4"),
        ("", Some(99), None, "8 shards pinned to CPUs 0-7"),
        ("pin = false", Some(3), None, "3 shards not pinned"),
        (
            "cpus = '3,6-7'",
            None,
            Some(2),
            "2 shards pinned to CPUs 3,6",
        ),
        (
            "interrupt_cores = 1",
            None,
            None,
            "6 shards pinned to CPUs 2-7",
        ),
        (
            "consensus_core = true",
            None,
            Some(9),
            "9 shards pinned to CPUs 0-5, consensus pinned to CPU 6",
        ),
        (
            "spin_us = 50",
            None,
            Some(1),
            "1 shard pinned to CPU 0, spinning 50 us before sleep",
        ),
        ("spin_us = 50", None, Some(9), "9 shards pinned to CPUs 0-7"),
        (
            "spin_us = 50",
            Some(1),
            Some(2),
            "2 shards pinned to CPUs 0,4",
        ),
    ] {
        assert_eq!(
            plan(profile, &host(quota), shards).unwrap().to_string(),
            expected,
            "{profile}"
        );
    }
}

#[test]
fn a_profile_that_does_not_fit_the_host_is_told_with_its_line() {
    for (profile, shards, words) in [
        (
            "\ncpus = '6-9'",
            None,
            "line 2: this process may not use CPU 8-9; choose from 0-7",
        ),
        (
            "interrupt_cores = 4",
            None,
            "line 1: `interrupt_cores` leaves no core",
        ),
        (
            "cpus = '0-1'\nconsensus_core = true",
            None,
            "line 2: `consensus_core` leaves no core",
        ),
        (
            "cpus = 'isolated'",
            None,
            "line 1: this process may use no isolated CPU; boot with",
        ),
        ("", Some(0), "cannot run 0 shards; ask for 1 to 1024"),
        ("", Some(usize::MAX), "ask for 1 to 1024"),
    ] {
        let error = plan(profile, &host(None), shards).unwrap_err().to_string();
        assert!(error.contains(words), "{profile}: {error}");
    }
}

/// A host whose nodes have four cores of two threads, with the card and the disk on these nodes.
fn numa(nodes: usize, card: i32, disk: i32) -> Fake {
    let fake = Fake::new(nodes, 4);
    fake.card("eth0", card, &[]);
    fake.data_disk("sda", disk);
    fake
}

#[test]
fn shards_go_to_the_cards_node_then_the_disks_and_then_the_rest() {
    #[rustfmt::skip]
    let cases: [(_, _, _, &[usize]); 7] = [
        (1, -1, -1, &[0, 1, 2, 3, 4, 5, 6, 7]),
        (2, -1, -1, &[0, 1, 2, 3, 4]),
        (2, 1, 1, &[4, 5, 6, 7, 0, 1, 2, 3, 12]),
        (2, -1, 1, &[4, 5]),
        (2, 0, 1, &[0, 1, 2, 3, 4]),
        (4, 3, 1, &[12, 13, 14, 15, 4, 5, 6, 7, 0, 1, 2, 3, 8, 9, 10, 11, 28]),
        (4, 9, 2, &[8, 9, 10, 11, 0]),
    ];
    for (nodes, card, disk, expected) in cases {
        let plan = plan("", &numa(nodes, card, disk).host(), Some(expected.len())).unwrap();
        let cpus: Vec<usize> = plan.shards.into_iter().flatten().collect();
        assert_eq!(
            cpus, expected,
            "card on {card} and disk on {disk} of {nodes}"
        );
    }
}

#[test]
fn interrupts_get_whole_cores_on_the_cards_node_and_consensus_the_last() {
    for (nodes, card, interrupts, consensus, shards) in [
        (1, 0, "0-1,4-5", 3, 2),
        (2, 1, "4-5,12-13", 7, 10),
        (4, 2, "8-9,24-25", 15, 26),
    ] {
        let profile = "interrupt_cores = 2\nconsensus_core = true";
        let plan = plan(profile, &numa(nodes, card, 0).host(), None).unwrap();
        assert_eq!(
            (plan.consensus, plan.shards.len()),
            (Some(consensus), shards)
        );
        assert_eq!(cpu_list::format(plan.interrupts), interrupts);
    }
}

#[test]
fn memory_and_workers_stay_on_the_shards_node() {
    use MemoryPolicy::{Bind, Prefer};
    let host = numa(4, 3, 3).host();
    let reserving = "io_workers = 'node'\ninterrupt_cores = 1\nconsensus_core = true";
    for (profile, cpu, memory, workers) in [
        ("", 12, Some(Prefer), "12"),
        ("numa_memory = 'off'", 12, None, "12"),
        (
            "numa_memory = 'bind'\nio_workers = 'node'",
            12,
            Some(Bind),
            "13-15,28-31",
        ),
        ("io_workers = 'node'\ncpus = '0-13'", 12, Some(Prefer), "13"),
        ("io_workers = 'node'\ncpus = '0-12'", 12, Some(Prefer), "12"),
        (reserving, 13, Some(Prefer), "14,29-30"),
    ] {
        let plan = plan(profile, &host, None).unwrap();
        let seat = plan.seat(plan.shards[0]).unwrap();
        assert_eq!((seat.cpu.id, seat.cpu.node, seat.memory), (cpu, 3, memory));
        assert_eq!(cpu_list::format(seat.workers.clone()), workers, "{profile}");
    }
}

#[test]
fn a_node_without_memory_is_not_preferred_and_cannot_be_bound() {
    let fake = numa(2, 1, 1);
    fake.write("proc/self/status", "Mems_allowed_list:\t0");
    let host = fake.host();
    let lenient = plan("", &host, None).unwrap();
    let policies = [0, 4].map(|cpu| lenient.seat(Some(cpu)).unwrap().memory);
    assert_eq!(policies, [Some(MemoryPolicy::Prefer), None]);
    let error = plan("\nnuma_memory = 'bind'", &host, None).unwrap_err();
    assert!(
        error.to_string().contains("line 2: CPU 4 is on node 1"),
        "{error}"
    );
}

#[test]
fn isolated_cpus_get_shards_only_when_the_profile_names_them() {
    let mut fake = Fake::new(1, 4);
    fake.allowed = vec![0, 4];
    fake.write("sys/devices/system/cpu/isolated", "1-3,5-7,99");
    fake.write(
        "proc/self/mountinfo",
        "3 2 0:26 / /cg rw - cgroup2 cgroup2 rw",
    );
    fake.write("proc/self/cgroup", "0::/a");
    fake.write("cg/a/cpuset.cpus.effective", "0-2,4-6,99");
    for (profile, expected) in [
        ("", "2 shards pinned to CPUs 0,4"),
        ("cpus = 'isolated'", "4 shards pinned to CPUs 1-2,5-6"),
        ("cpus = '0-2'", "3 shards pinned to CPUs 0-2"),
        ("cpus = 3", "may not use CPU 3; choose from 0-2,4-6,"),
    ] {
        let told = plan(profile, &fake.host(), None);
        let told = told.map_or_else(|error| error.to_string(), |plan| plan.to_string());
        assert!(told.contains(expected), "{profile}: {told}");
    }
}

#[test]
fn huge_pages_need_memory_and_the_hosts_consent() {
    for (setting, shard_mib, denies_huge_pages, expected) in [
        ("'auto'", 384, false, "on"),
        (
            "'auto'",
            383,
            false,
            "off, as a shard has less than 384 MiB",
        ),
        ("'auto'", 384, true, "off, as the host denies them"),
        ("false", 384, false, "off, as the profile asks"),
        ("true", 384, false, "on"),
        (
            "true",
            383,
            false,
            "profile p, line 1: huge pages would be off, as a shard has less",
        ),
        (
            "true",
            384,
            true,
            "profile p, line 1: huge pages would be off, as the host denies",
        ),
    ] {
        let host = Host {
            denies_huge_pages,
            ..host(None)
        };
        let profile = Profile::parse("p", &format!("huge_pages = {setting}")).unwrap();
        let told = profile.huge_pages(&host, shard_mib << 20);
        let told = told.map_or_else(|error| error.to_string(), |it| it.to_string());
        assert!(told.starts_with(expected), "{setting}: {told}");
    }
}

proptest! {
    #[test]
    fn shards_spread_evenly_over_allowed_cpus_and_leave_consensus_its_core(
        cpus in prop::sample::subsequence(host(None).cpus, 3..=8),
        shards in 1..20_usize,
    ) {
        let host = Host { cpus, ..host(None) };
        let plan = plan("consensus_core = true", &host, Some(shards)).unwrap();
        let consensus = host.cpus.iter().find(|cpu| Some(cpu.id) == plan.consensus).unwrap();
        let loads: Vec<usize> = (host.cpus.iter())
            .filter(|cpu| cpu.core != consensus.core)
            .map(|cpu| plan.shards.iter().filter(|&&on| on == Some(cpu.id)).count())
            .collect();
        prop_assert_eq!(loads.iter().sum::<usize>(), shards);
        prop_assert!(loads.iter().max().unwrap() - loads.iter().min().unwrap() <= 1);
    }
}
