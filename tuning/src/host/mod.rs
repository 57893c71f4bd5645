//! What this process may use of its host: CPUs with their cores and NUMA nodes, memory, the data
//! disk and the network card.
//!
//! Sandboxes hide parts of `/sys`. A CPU whose topology is hidden counts as a core of its own, on
//! node 0.

mod card;
mod cgroup;
mod disk;
mod mounts;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

pub use self::card::Card;
use self::cgroup::Cgroups;
pub use self::disk::Disk;
use crate::tree::Tree;
use crate::{Error, affinity, cpu_list};

pub(crate) const HUGE_PAGES_SWITCH: &str = "sys/kernel/mm/transparent_hugepage/enabled";

/// The CPUs and memory that this process is allowed, and the devices that it will use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    /// The CPUs in the affinity mask, which the cgroup's cpuset bounds.
    pub cpus: Vec<Cpu>,
    /// The CPUs that `isolcpus` keeps from the scheduler, and that the cpuset allows. They are
    /// missing from the default affinity mask, but a thread may move itself there.
    pub isolated: Vec<Cpu>,
    /// How many CPUs' worth of time the cgroup allows, rounded up, if it sets a quota.
    pub cpu_quota: Option<usize>,
    /// The host's memory, or the cgroup's limit if that is less.
    pub memory_bytes: u64,
    /// The NUMA nodes that have memory for this process, if the kernel tells.
    pub memory_nodes: Option<BTreeSet<usize>>,
    /// Whether transparent huge pages are turned off, for the host or for this process.
    pub denies_huge_pages: bool,
    /// Found by [`Host::with_devices`].
    pub disk: Option<Disk>,
    /// Found by [`Host::with_devices`].
    pub card: Option<Card>,
}

/// A logical CPU, which is one hardware thread of a core.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cpu {
    /// The kernel's number for it.
    pub id: usize,
    /// Its physical core, named by the lowest CPU on it. SMT siblings share this.
    pub core: usize,
    /// Its NUMA node.
    pub node: usize,
}

impl Host {
    /// Reads the running host. Call it before pinning: it sees the calling thread's CPUs.
    pub fn read() -> Result<Host, Error> {
        let allowed = affinity::allowed_cpus().map_err(|cause| Error::Host {
            what: "the CPU affinity mask".to_owned(),
            cause,
        })?;
        Host::read_under(Path::new("/"), &allowed)
    }

    /// Reads the `proc` and `sys` folders under `root`, for a process allowed the given CPUs.
    pub(crate) fn read_under(root: &Path, allowed_cpus: &[usize]) -> Result<Host, Error> {
        let tree = Tree(root);
        let cgroups = Cgroups::read(tree);
        let meminfo = root.join("proc/meminfo");
        let installed_bytes = installed_bytes(&meminfo).map_err(|cause| Error::Host {
            what: format!(
                "the size of memory from {} (is /proc mounted?)",
                meminfo.display()
            ),
            cause,
        })?;
        let mut isolated = (tree.cpus("sys/devices/system/cpu/isolated")).unwrap_or_default();
        let bounds = [tree.cpus("sys/devices/system/cpu/online"), cgroups.cpuset()];
        isolated.retain(|cpu| bounds.iter().flatten().all(|bound| bound.contains(cpu)));
        let status = |name| tree.field("proc/self/status", name);
        Ok(Host {
            cpus: allowed_cpus.iter().map(|&id| Cpu::read(tree, id)).collect(),
            isolated: isolated.iter().map(|&id| Cpu::read(tree, id)).collect(),
            cpu_quota: cgroups.cpu_quota(),
            memory_bytes: installed_bytes.min(cgroups.memory_bytes().unwrap_or(u64::MAX)),
            memory_nodes: status("Mems_allowed_list").and_then(|list| cpu_list::parse(&list)),
            denies_huge_pages: tree.choice(HUGE_PAGES_SWITCH).as_deref() == Some("never")
                || status("THP_enabled").as_deref() == Some("0"),
            disk: None,
            card: None,
        })
    }

    /// Adds the disk that holds `data_dir`, or would if it existed, and the card that has the
    /// address `listen`, or else the default route.
    pub fn with_devices(self, data_dir: &Path, listen: &str) -> Host {
        let interface = card::interface_of(listen);
        let folder = nearest_existing(data_dir);
        self.with_devices_under(Path::new("/"), &folder, interface.as_deref())
    }

    pub(crate) fn with_devices_under(
        self,
        root: &Path,
        folder: &Path,
        interface: Option<&str>,
    ) -> Host {
        Host {
            disk: Disk::read(Tree(root), folder),
            card: Card::read(Tree(root), interface),
            ..self
        }
    }
}

/// `path`, or the nearest folder above it that exists, as an absolute path without links.
pub(crate) fn nearest_existing(path: &Path) -> PathBuf {
    let path = Path::new(".").join(path);
    let found = path.ancestors().find_map(|it| it.canonicalize().ok());
    found.unwrap_or(path)
}

impl Cpu {
    fn read(tree: Tree<'_>, id: usize) -> Cpu {
        let folder = format!("sys/devices/system/cpu/cpu{id}");
        let siblings = tree.cpus(format!("{folder}/topology/thread_siblings_list"));
        let names = tree.names(folder);
        let node = (names.iter()).find_map(|name| name.strip_prefix("node")?.parse().ok());
        Cpu {
            id,
            core: siblings.and_then(|mut it| it.pop_first()).unwrap_or(id),
            node: node.unwrap_or(0),
        }
    }
}

fn installed_bytes(meminfo: &Path) -> io::Result<u64> {
    let kibibytes = fs::read_to_string(meminfo)?.lines().find_map(|line| {
        line.strip_prefix("MemTotal:")?
            .strip_suffix("kB")?
            .trim()
            .parse::<u64>()
            .ok()
    });
    let kibibytes = kibibytes.ok_or_else(|| io::Error::other("it has no MemTotal"))?;
    Ok(kibibytes.saturating_mul(1024))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fake::{Fake, INSTALLED_BYTES as INSTALLED};

    fn host_with(files: &[(&str, &str)], allowed_cpus: &[usize]) -> Result<Host, Error> {
        let fake = Fake::new(0, 0);
        for (path, text) in files {
            fake.write(path, text);
        }
        Host::read_under(fake.root(), allowed_cpus)
    }

    #[test]
    fn cpus_have_their_core_and_node_or_stand_alone() {
        let files = [
            (
                "sys/devices/system/cpu/cpu5/topology/thread_siblings_list",
                "1,5",
            ),
            ("sys/devices/system/cpu/cpu5/node3/cpulist", "1,5"),
        ];
        let expected = [
            Cpu {
                id: 5,
                core: 1,
                node: 3,
            },
            Cpu {
                id: 6,
                core: 6,
                node: 0,
            },
        ];
        assert_eq!(host_with(&files, &[5, 6]).unwrap().cpus, expected);
    }

    #[test]
    fn the_tightest_cgroup_limit_binds() {
        let v2 = "30 20 0:26 / /cg rw shared:4 - cgroup2 cgroup2 rw";
        let v1 = "31 20 0:27 / /cg/cpuset rw - cgroup cgroup rw,cpuset\n\
                  32 20 0:28 / /cg/cpu rw - cgroup cgroup rw,cpu,cpuacct\n\
                  33 20 0:29 / /cg/memory rw - cgroup cgroup rw,memory\n\
                  34 20 0:30 / /cg/unified rw - cgroup2 cgroup2 rw";
        let v1_groups = "4:cpuset:/other\n3:cpu,cpuacct:/a/b\n2:memory:/m\n0::/";
        let v1_container = r"33 20 0:29 /pod\134x2d1 /cg ro - cgroup cgroup rw,memory";

        #[rustfmt::skip]
        let cases: &[(_, _, _, &[_], _, _)] = &[
            ("no cgroups", "", "", &[], None, INSTALLED),
            ("v2 without limits", v2, "0::/a",
                &[("cg/a/cpu.max", "max 100000"), ("cg/a/memory.max", "max")], None, INSTALLED),
            ("v2 in a namespace", v2, "0::/",
                &[("cg/cpu.max", "150000 100000"), ("cg/memory.max", "500")], Some(2), 500),
            ("v2, tighter above", v2, "0::/a/b",
                &[("cg/a/b/cpu.max", "400 100"), ("cg/a/cpu.max", "10 100"),
                  ("cg/a/b/memory.max", "900"), ("cg/a/memory.high", "700")], Some(1), 700),
            ("v2, a neighbour's limit", v2, "0::/a", &[("cg/b/memory.max", "1")], None, INSTALLED),
            ("v2, moved out of the namespace", v2, "0::/../x",
                &[("x/memory.max", "1"), ("cg/memory.max", "500")], None, 500),
            ("v2, a period of 0", v2, "0::/", &[("cg/cpu.max", "1 0")], None, INSTALLED),
            ("v1 without limits", v1, v1_groups,
                &[("cg/cpu/a/b/cpu.cfs_quota_us", "-1"), ("cg/cpu/a/b/cpu.cfs_period_us", "100"),
                  ("cg/memory/m/memory.limit_in_bytes", "9223372036854771712")], None, INSTALLED),
            ("v1, nested", v1, v1_groups,
                &[("cg/cpu/a/cpu.cfs_quota_us", "300"), ("cg/cpu/a/cpu.cfs_period_us", "100"),
                  ("cg/memory/m/memory.limit_in_bytes", "600")], Some(3), 600),
            ("v1, below a container's top", v1_container, r"2:memory:/pod\x2d1/inner",
                &[("cg/inner/memory.limit_in_bytes", "400")], None, 400),
            ("v1, a hidden ancestor", v1_container, r"2:memory:/pod\x2d1",
                &[("cg/memory.stat", "rss 1\nhierarchical_memory_limit 300")], None, 300),
        ];
        for &(name, mounts, groups, limits, cpu_quota, memory_bytes) in cases {
            let proc = [
                ("proc/self/mountinfo", mounts),
                ("proc/self/cgroup", groups),
            ];
            let host = host_with(&[&proc, limits].concat(), &[0]).expect(name);
            assert_eq!(
                (host.cpu_quota, host.memory_bytes),
                (cpu_quota, memory_bytes),
                "{name}"
            );
        }
    }

    #[test]
    fn unknown_memory_is_an_error_that_names_the_file() {
        let error = host_with(&[("proc/meminfo", "")], &[0])
            .unwrap_err()
            .to_string();
        assert!(
            error.contains("proc/meminfo") && error.contains("no MemTotal"),
            "{error}"
        );
    }

    #[test]
    fn the_running_host_agrees_with_the_standard_library() {
        let host = Host::read().unwrap();
        let usable = host.cpus.len().min(host.cpu_quota.unwrap_or(usize::MAX));
        // It rounds a quota down, and we round it up.
        let theirs = std::thread::available_parallelism().unwrap().get();
        assert!(
            (theirs..=theirs + 1).contains(&usable),
            "{host:?} against {theirs}"
        );
        assert!(host.memory_bytes > 0);
    }
}
