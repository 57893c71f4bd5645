//! Everything that the checks judge, as plain values. `None` is what the host does not show.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::network::SYSCTLS;
use super::probe::{self, Speeds, Unprobed};
use crate::host::HUGE_PAGES_SWITCH;
use crate::tree::Tree;
use crate::{Card, Error, Host, Limits, Plan};

/// The numbers of each sysctl that could be read.
pub(super) type Sysctls = BTreeMap<&'static str, Vec<u64>>;

/// What `/proc` and `/sys` say.
pub(super) struct Readings {
    /// Of each CPU that a shard may run on.
    pub governors: BTreeMap<usize, Option<String>>,
    pub interrupts: Interrupts,
    pub runs_irqbalance: Option<bool>,
    pub huge_pages: Option<String>,
    pub sysctls: Sysctls,
    pub drives: Vec<Drive>,
}

/// Where the network card interrupts.
#[derive(Default)]
pub(super) struct Interrupts {
    /// The CPUs that each interrupt is delivered to.
    pub targets: BTreeMap<u32, BTreeSet<usize>>,
    /// The CPUs of the card's node, or all of them if it has none.
    pub near_cpus: BTreeSet<usize>,
}

pub(super) struct Drive {
    pub name: String,
    pub scheduler: Option<String>,
    pub is_rotational: bool,
    /// Whether the kernel takes it to have a volatile cache, and so sends it flushes.
    pub is_flushed: Option<bool>,
    /// Whether the drive itself says that it has one.
    pub has_cache: bool,
}

/// What only trying shows.
pub(super) struct Trials {
    pub limits: Limits,
    pub io_uring: Result<(), Error>,
    pub disk: Result<Speeds, Unprobed>,
}

impl Trials {
    pub fn run(data_dir: &Path) -> Trials {
        Trials {
            limits: crate::raise_limits(),
            io_uring: crate::check_io_uring(),
            disk: probe::run(&crate::host::nearest_existing(data_dir)),
        }
    }
}

impl Readings {
    pub fn take(tree: Tree<'_>, host: &Host, plan: &Plan) -> Readings {
        let mut cpus: BTreeSet<usize> = plan.shards.iter().flatten().copied().collect();
        if cpus.is_empty() {
            cpus.extend(host.cpus.iter().map(|cpu| cpu.id));
        }
        let governor = |cpu| {
            let path = format!("sys/devices/system/cpu/cpu{cpu}/cpufreq/scaling_governor");
            (cpu, tree.text(path))
        };
        let sysctl = |name: &'static str| {
            let text = tree.text(format!("proc/sys/{}", name.replace('.', "/")))?;
            let numbers = text.split_whitespace().map(|word| word.parse().ok());
            Some((name, numbers.collect::<Option<_>>()?))
        };
        let drives = host.disk.iter().flat_map(|disk| &disk.drives);
        let interrupts = host.card.as_ref().map(|card| Interrupts::read(tree, card));
        Readings {
            governors: cpus.into_iter().map(governor).collect(),
            interrupts: interrupts.unwrap_or_default(),
            runs_irqbalance: runs_irqbalance(tree),
            huge_pages: tree.choice(HUGE_PAGES_SWITCH),
            sysctls: SYSCTLS.into_iter().filter_map(sysctl).collect(),
            drives: drives.map(|name| Drive::read(tree, name)).collect(),
        }
    }
}

impl Interrupts {
    fn read(tree: Tree<'_>, card: &Card) -> Interrupts {
        // An interrupt that the driver has reserved but does not use has no folder.
        let target = |&irq: &u32| {
            let list = |name| tree.cpus(format!("proc/irq/{irq}/{name}_affinity_list"));
            Some((irq, list("effective").or_else(|| list("smp"))?))
        };
        let cpus_of = |node| tree.cpus(format!("sys/devices/system/node/node{node}/cpulist"));
        let mut near_cpus: BTreeSet<_> = card.nodes.iter().filter_map(cpus_of).flatten().collect();
        if near_cpus.is_empty() {
            near_cpus = (tree.cpus("sys/devices/system/cpu/online")).unwrap_or_default();
        }
        Interrupts {
            targets: card.irqs.iter().filter_map(target).collect(),
            near_cpus,
        }
    }
}

impl Drive {
    fn read(tree: Tree<'_>, name: &str) -> Drive {
        let folder = Path::new("sys/block").join(name);
        let (queue, scsi) = (folder.join("queue"), folder.join("device/scsi_disk"));
        let scsi_disks = tree.names(&scsi).into_iter().map(|disk| scsi.join(disk));
        let mut cache_types =
            (scsi_disks.chain([folder])).filter_map(|it| tree.text(it.join("cache_type")));
        // Virtual drives claim to rotate, whatever is behind them.
        let is_virtual = name.starts_with("vd") || name.starts_with("xvd");
        Drive {
            name: name.to_owned(),
            scheduler: tree.choice(queue.join("scheduler")),
            is_rotational: !is_virtual && tree.number(queue.join("rotational")) == Some(1),
            is_flushed: (tree.text(queue.join("write_cache"))).map(|it| it == "write back"),
            // NVMe has no `cache_type`, but its driver offers FUA only with a cache.
            has_cache: cache_types.any(|it| it.starts_with("write back"))
                || tree.number(queue.join("fua")) == Some(1),
        }
    }
}

fn runs_irqbalance(tree: Tree<'_>) -> Option<bool> {
    let is = |pid: &str, name| tree.text(format!("proc/{pid}/comm")).as_deref() == Some(name);
    let runs = tree.names("proc").iter().any(|pid| is(pid, "irqbalance"));
    // Whoever sees the kernel's threads sees every process of the host.
    (runs || is("2", "kthreadd")).then_some(runs)
}
