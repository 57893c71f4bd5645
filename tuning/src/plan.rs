//! Choosing a CPU for each shard, from a profile and a host. Nothing here touches the system.
//!
//! Every physical core gets a shard before any gets a second, because SMT siblings share one
//! core's execution units. Within that, one NUMA node fills before the next, which keeps the bus
//! of a few shards off the interconnect.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use crate::{Error, Host, Profile, cpu_list};

/// The most shards that a plan may have.
pub const MAX_SHARDS: usize = 1024;

/// Where the broker's threads run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    /// The CPU of each shard, or `None` if it is not pinned. A CPU repeats only when the shards
    /// outnumber the CPUs.
    pub shards: Vec<Option<usize>>,
    /// The CPU of the consensus shard, if it has a core of its own. Otherwise it is not pinned.
    pub consensus: Option<usize>,
    /// How long an idle shard polls before it sleeps.
    pub spin: Duration,
}

/// The usable CPUs of one physical core.
type Core = Vec<usize>;

impl Profile {
    /// Places `shards` shards on `host`, or by default one for each CPU that is left for them and
    /// that the cgroup's quota can keep busy.
    pub fn plan(&self, host: &Host, shards: Option<usize>) -> Result<Plan, Error> {
        let mut cores = self.cores(host)?;
        let consensus = self.set_cores_aside(&mut cores)?;
        let threads_per_core = cores.iter().map(Vec::len).max().unwrap_or(0);
        let cpus: Vec<usize> = (0..threads_per_core)
            .flat_map(|thread| {
                cores
                    .iter()
                    .filter_map(move |core| core.get(thread).copied())
            })
            .collect();

        let capacity = cpus.len().min(host.cpu_quota.unwrap_or(usize::MAX));
        let count = shards.unwrap_or(capacity.min(MAX_SHARDS));
        if !(1..=MAX_SHARDS).contains(&count) || cpus.is_empty() {
            return Err(Error::ShardCount(count));
        }
        Ok(Plan {
            shards: cpus
                .iter()
                .cycle()
                .take(count)
                .map(|&cpu| self.pin.then_some(cpu))
                .collect(),
            consensus,
            // A shard that spins on a shared CPU delays the very peer that it is waiting for.
            spin: if count <= capacity {
                self.spin
            } else {
                Duration::ZERO
            },
        })
    }

    /// The cores that both the host and the profile allow, by NUMA node and then by number.
    fn cores(&self, host: &Host) -> Result<Vec<Core>, Error> {
        let allowed: BTreeSet<usize> = host.cpus.iter().map(|cpu| cpu.id).collect();
        let wanted = self.cpus.as_ref().unwrap_or(&allowed);
        if !wanted.is_subset(&allowed) {
            let absent = cpu_list::format(wanted - &allowed);
            return Err(self.error(
                "cpus",
                format!("this process may not use CPU {absent}"),
                format!(
                    "choose from {}, or widen its affinity mask or cpuset",
                    cpu_list::format(allowed)
                ),
            ));
        }
        let mut cores = BTreeMap::<_, Core>::new();
        for cpu in host.cpus.iter().filter(|cpu| wanted.contains(&cpu.id)) {
            cores.entry((cpu.node, cpu.core)).or_default().push(cpu.id);
        }
        Ok(cores.into_values().collect())
    }

    /// Removes the first cores for interrupts and the last for consensus, and returns its CPU.
    fn set_cores_aside(&self, cores: &mut Vec<Core>) -> Result<Option<usize>, Error> {
        let total = cores.len();
        let none_left = |key: &str, cure: &str| {
            let fault = format!("`{key}` leaves no core for the shards, of the {total} available");
            self.error(key, fault, format!("{cure}, or allow more CPUs"))
        };
        if self.interrupt_cores > 0 && self.interrupt_cores >= total {
            return Err(none_left("interrupt_cores", "lower it"));
        }
        cores.drain(..self.interrupt_cores);
        if !self.consensus_core {
            return Ok(None);
        }
        if cores.len() < 2 {
            return Err(none_left("consensus_core", "set it to false"));
        }
        Ok(cores.pop().map(|core| core[0]))
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural = |count| if count == 1 { "" } else { "s" };
        write!(
            f,
            "{} shard{} ",
            self.shards.len(),
            plural(self.shards.len())
        )?;
        let cpus: BTreeSet<usize> = self.shards.iter().flatten().copied().collect();
        match cpus.len() {
            0 => write!(f, "not pinned")?,
            count => write!(
                f,
                "pinned to CPU{} {}",
                plural(count),
                cpu_list::format(cpus)
            )?,
        }
        if let Some(cpu) = self.consensus {
            write!(f, ", consensus pinned to CPU {cpu}")?;
        }
        if !self.spin.is_zero() {
            write!(f, ", spinning {} us before sleep", self.spin.as_micros())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::Cpu;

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
            memory_bytes: 1 << 30,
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
            ("", Some(0), "cannot run 0 shards; ask for 1 to 1024"),
            ("", Some(usize::MAX), "ask for 1 to 1024"),
        ] {
            let error = plan(profile, &host(None), shards).unwrap_err().to_string();
            assert!(error.contains(words), "{profile}: {error}");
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
}
