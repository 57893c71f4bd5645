//! Choosing a CPU for each shard, from a profile and a host. Nothing here touches the system.
//!
//! Every physical core gets a shard before any gets a second, because SMT siblings share one
//! core's execution units. Within that, one NUMA node fills before the next, which keeps the bus
//! of a few shards off the interconnect. The network card's node comes first, because a record
//! crosses the card at least twice and the disk once. The disk's node comes next.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use crate::profile::{Cpus, Workers};
use crate::{Cpu, Error, Host, HugePages, MemoryPolicy, Profile, cpu_list};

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
    /// The CPUs that are left for interrupts.
    pub interrupts: BTreeSet<usize>,
    /// How long an idle shard polls before it sleeps.
    pub spin: Duration,
    seats: BTreeMap<usize, Seat>,
}

/// What goes with being pinned to a certain CPU.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Seat {
    /// The CPU itself.
    pub cpu: Cpu,
    /// How the thread's memory is kept on that CPU's node. `None` leaves the process's policy.
    pub memory: Option<MemoryPolicy>,
    /// The CPUs of the thread's io_uring workers. They are its own alone, or others of its node.
    pub workers: Vec<usize>,
}

/// The usable CPUs of one physical core, of which there is at least one.
type Core = Vec<Cpu>;

impl Profile {
    /// Places `shards` shards on `host`, or by default one for each CPU that is left for them and
    /// that the cgroup's quota can keep busy.
    pub fn plan(&self, host: &Host, shards: Option<usize>) -> Result<Plan, Error> {
        let mut cores = self.cores(host)?;
        let interrupts = self.take_interrupt_cores(&mut cores)?;
        let consensus = self.take_consensus_core(&mut cores, interrupts.len())?;
        let threads_per_core = cores.iter().map(Vec::len).max().unwrap_or(0);
        let cpus: Vec<Cpu> = (0..threads_per_core)
            .flat_map(|thread| cores.iter().filter_map(move |it| it.get(thread).copied()))
            .collect();

        let capacity = cpus.len().min(host.cpu_quota.unwrap_or(usize::MAX));
        let count = shards.unwrap_or(capacity.min(MAX_SHARDS));
        if !(1..=MAX_SHARDS).contains(&count) || cpus.is_empty() {
            return Err(Error::ShardCount(count));
        }
        let mut seats = BTreeMap::new();
        for &cpu in cpus.iter().take(count).filter(|_| self.pin) {
            seats.insert(cpu.id, self.seat(host, cpu, &cpus)?);
        }
        if let Some(cpu) = consensus {
            seats.insert(cpu.id, self.seat(host, cpu, &[])?);
        }
        let turns = cpus.iter().cycle().take(count);
        Ok(Plan {
            shards: turns.map(|cpu| self.pin.then_some(cpu.id)).collect(),
            consensus: consensus.map(|cpu| cpu.id),
            interrupts: interrupts.iter().flatten().map(|cpu| cpu.id).collect(),
            // A shard that spins on a shared CPU delays the very peer that it is waiting for.
            spin: if count <= capacity {
                self.spin
            } else {
                Duration::ZERO
            },
            seats,
        })
    }

    /// Whether shards that have `shard_bytes` of memory each get transparent huge pages.
    pub fn huge_pages(&self, host: &Host, shard_bytes: u64) -> Result<HugePages, Error> {
        let (outcome, cure) = if self.huge_pages == Some(false) {
            return Ok(HugePages::Off);
        } else if shard_bytes < HugePages::FROM_SHARD_BYTES {
            let cure = "raise --memory, use fewer --shards";
            (HugePages::TooLittleMemory, cure)
        } else if host.denies_huge_pages {
            let cure = "run `echo madvise > /sys/kernel/mm/transparent_hugepage/enabled`";
            (HugePages::Denied, cure)
        } else {
            return Ok(HugePages::On);
        };
        match self.huge_pages {
            None => Ok(outcome),
            Some(_) => Err(self.error(
                "huge_pages",
                format!("huge pages would be {outcome}"),
                format!("{cure}, or set `huge_pages = \"auto\"`"),
            )),
        }
    }

    /// The CPUs that both the host and the profile allow.
    fn usable_cpus(&self, host: &Host) -> Result<Vec<Cpu>, Error> {
        match &self.cpus {
            Cpus::Allowed => Ok(host.cpus.clone()),
            Cpus::Isolated if host.isolated.is_empty() => Err(self.error(
                "cpus",
                "this process may use no isolated CPU".to_owned(),
                "boot with `isolcpus=` and put those CPUs in its cpuset, or remove the line".into(),
            )),
            Cpus::Isolated => Ok(host.isolated.clone()),
            Cpus::Listed(wanted) => {
                let known = host.cpus.iter().chain(&host.isolated);
                let known: BTreeMap<usize, Cpu> = known.map(|&cpu| (cpu.id, cpu)).collect();
                let allowed: BTreeSet<usize> = known.keys().copied().collect();
                if wanted.is_subset(&allowed) {
                    return Ok(wanted.iter().map(|id| known[id]).collect());
                }
                let absent = cpu_list::format(wanted - &allowed);
                let allowed = cpu_list::format(allowed);
                Err(self.error(
                    "cpus",
                    format!("this process may not use CPU {absent}"),
                    format!("choose from {allowed}, or widen its affinity mask or cpuset"),
                ))
            }
        }
    }

    /// The usable cores: those on the card's node, those on the disk's, and then the rest.
    fn cores(&self, host: &Host) -> Result<Vec<Core>, Error> {
        let mut cores = BTreeMap::<_, Core>::new();
        for cpu in self.usable_cpus(host)? {
            let has_card = (host.card.iter()).any(|card| card.nodes.contains(&cpu.node));
            let has_disk = (host.disk.iter()).any(|disk| disk.nodes.contains(&cpu.node));
            let rank = (!has_card, !has_disk, cpu.node, cpu.core);
            cores.entry(rank).or_default().push(cpu);
        }
        Ok(cores.into_values().collect())
    }

    fn take_interrupt_cores(&self, cores: &mut Vec<Core>) -> Result<Vec<Core>, Error> {
        if self.interrupt_cores > 0 && self.interrupt_cores >= cores.len() {
            return Err(self.none_left("interrupt_cores", "lower it", cores.len()));
        }
        Ok(cores.drain(..self.interrupt_cores).collect())
    }

    /// Takes the last core of the last node, wherever the devices are.
    fn take_consensus_core(
        &self,
        cores: &mut Vec<Core>,
        taken: usize,
    ) -> Result<Option<Cpu>, Error> {
        if !self.consensus_core {
            return Ok(None);
        }
        if cores.len() < 2 {
            return Err(self.none_left("consensus_core", "set it to false", taken + cores.len()));
        }
        let last = (0..cores.len()).max_by_key(|&at| (cores[at][0].node, cores[at][0].core));
        Ok(last.map(|at| cores.remove(at)[0]))
    }

    fn none_left(&self, key: &str, cure: &str, cores: usize) -> Error {
        let fault = format!("`{key}` leaves no core for the shards, of the {cores} available");
        self.error(key, fault, format!("{cure}, or allow more CPUs"))
    }

    /// `pool` holds the CPUs that the thread's workers may share.
    fn seat(&self, host: &Host, cpu: Cpu, pool: &[Cpu]) -> Result<Seat, Error> {
        let has_memory = (host.memory_nodes.iter()).all(|nodes| nodes.contains(&cpu.node));
        if !has_memory && self.numa_memory == Some(MemoryPolicy::Bind) {
            let Cpu { id, node, .. } = cpu;
            return Err(self.error(
                "numa_memory",
                format!("CPU {id} is on node {node}, which has no memory for this process"),
                "set it to \"prefer\", or leave that node out of `cpus`".to_owned(),
            ));
        }
        // Never its own CPU among others: the kernel would narrow that set to the thread's mask.
        let serves = |other: &&Cpu| {
            self.io_workers == Workers::Node && other.node == cpu.node && other.id != cpu.id
        };
        let mut workers: Vec<usize> = pool.iter().filter(serves).map(|it| it.id).collect();
        workers.sort_unstable();
        if workers.is_empty() {
            workers.push(cpu.id);
        }
        Ok(Seat {
            cpu,
            memory: self.numa_memory.filter(|_| has_memory),
            workers,
        })
    }
}

impl Plan {
    /// The seat of an entry of [`shards`](Self::shards), or of [`consensus`](Self::consensus).
    pub fn seat(&self, cpu: Option<usize>) -> Option<&Seat> {
        self.seats.get(&cpu?)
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
