//! `dhara tune plan`: the host as the broker sees it, and a row for each thread that it places.

use std::collections::BTreeSet;
use std::fmt;

use bytesize::ByteSize;
use dhara_tuning::{Cpu, HugePages, MemoryPolicy, Seat, cpu_list};
use serde::Serialize;

use crate::config::Config;
use crate::serve::Fit;
use crate::text::{counted, or_dash};

#[derive(Serialize)]
pub(super) struct View {
    profile: String,
    cpus: BTreeSet<usize>,
    cores: usize,
    nodes: BTreeSet<usize>,
    isolated_cpus: BTreeSet<usize>,
    cpu_quota: Option<usize>,
    disk: Device,
    network: Device,
    memory_bytes: u64,
    huge_pages: HugePages,
    spin_us: u128,
    interrupt_cpus: BTreeSet<usize>,
    leaves_cpus_unused: bool,
    shards: Vec<Thread>,
    consensus: Thread,
}

/// Either part is empty if the host does not show it.
#[derive(Default, Serialize)]
struct Device {
    names: Vec<String>,
    nodes: BTreeSet<usize>,
}

/// One that is not pinned has no value in any field.
#[derive(Serialize)]
struct Thread {
    cpu: Option<usize>,
    core: Option<usize>,
    node: Option<usize>,
    numa_memory: Option<MemoryPolicy>,
    io_workers: Option<Vec<usize>>,
}

impl View {
    pub fn new(config: &Config, fit: &Fit) -> Self {
        let (host, plan) = (&fit.host, &fit.plan);
        let distinct = |part: fn(&Cpu) -> usize| BTreeSet::from_iter(host.cpus.iter().map(part));
        let disk = host.disk.as_ref().map(|disk| Device {
            names: disk.drives.iter().cloned().collect(),
            nodes: disk.nodes.clone(),
        });
        let network = host.card.as_ref().map(|card| Device {
            names: vec![card.name.clone()],
            nodes: card.nodes.clone(),
        });
        let thread = |&cpu: &Option<usize>| Thread::new(plan.seat(cpu));
        Self {
            profile: config.profile.clone(),
            cpus: distinct(|cpu| cpu.id),
            cores: distinct(|cpu| cpu.core).len(),
            nodes: distinct(|cpu| cpu.node),
            isolated_cpus: host.isolated.iter().map(|cpu| cpu.id).collect(),
            cpu_quota: host.cpu_quota,
            disk: disk.unwrap_or_default(),
            network: network.unwrap_or_default(),
            memory_bytes: fit.memory_bytes,
            huge_pages: fit.huge_pages,
            spin_us: plan.spin.as_micros(),
            interrupt_cpus: plan.interrupts.clone(),
            leaves_cpus_unused: fit.leaves_cpus_unused,
            shards: plan.shards.iter().map(thread).collect(),
            consensus: thread(&plan.consensus),
        }
    }
}

impl Thread {
    fn new(seat: Option<&Seat>) -> Self {
        Self {
            cpu: seat.map(|seat| seat.cpu.id),
            core: seat.map(|seat| seat.cpu.core),
            node: seat.map(|seat| seat.cpu.node),
            numa_memory: seat.and_then(|seat| seat.memory),
            io_workers: seat.map(|seat| seat.workers.clone()),
        }
    }
}

fn list_or(numbers: &BTreeSet<usize>, otherwise: &str) -> String {
    match numbers.is_empty() {
        true => otherwise.to_owned(),
        false => cpu_list::format(numbers.iter().copied()),
    }
}

impl fmt::Display for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (cpus, nodes) = (list_or(&self.cpus, "none"), list_or(&self.nodes, "none"));
        let cores = counted(self.cores, "core");
        let quota = (self.cpu_quota).map_or("none".into(), |it| counted(it, "CPU").to_string());
        writeln!(f, "Profile\t{}", self.profile)?;
        writeln!(f, "Allowed CPUs\t{cpus} ({cores}, node {nodes})")?;
        writeln!(f, "Isolated CPUs\t{}", list_or(&self.isolated_cpus, "none"))?;
        writeln!(f, "CPU quota\t{quota}")?;
        writeln!(f, "Data disk\t{}", self.disk)?;
        writeln!(f, "Network card\t{}", self.network)?;
        writeln!(
            f,
            "Interrupt CPUs\t{}",
            list_or(&self.interrupt_cpus, "none set aside")
        )?;
        writeln!(f, "Memory limit\t{}", ByteSize(self.memory_bytes))?;
        writeln!(f, "Huge pages\t{}", self.huge_pages)?;
        match self.spin_us {
            0 => writeln!(f, "An idle shard\tsleeps at once")?,
            spin_us => writeln!(f, "An idle shard\tspins for {spin_us} us, then sleeps")?,
        }
        writeln!(f, "\nTHREAD\tCPU\tCORE\tNODE\tMEMORY\tIO WORKERS")?;
        for (number, shard) in self.shards.iter().enumerate() {
            writeln!(f, "shard-{number}\t{shard}")?;
        }
        writeln!(f, "consensus\t{}", self.consensus)?;
        if self.leaves_cpus_unused {
            writeln!(
                f,
                "\n--memory and `ulimit -n` allow no more shards, so some CPUs are unused."
            )?;
        }
        Ok(())
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.names.join(", ").as_str() {
            "" => write!(f, "unknown"),
            names => write!(f, "{names} (node {})", list_or(&self.nodes, "unknown")),
        }
    }
}

impl fmt::Display for Thread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cpu = self.cpu.map_or("any".to_owned(), |cpu| cpu.to_string());
        let memory = or_dash(self.numa_memory.map(|policy| match policy {
            MemoryPolicy::Prefer => "prefer",
            MemoryPolicy::Bind => "bind",
        }));
        let workers = or_dash(self.io_workers.clone().map(cpu_list::format));
        let (core, node) = (or_dash(self.core), or_dash(self.node));
        write!(f, "{cpu}\t{core}\t{node}\t{memory}\t{workers}")
    }
}
