//! What this process may use of its host: CPUs, with their cores and NUMA nodes, and memory.
//!
//! Sandboxes hide parts of `/sys`. A CPU whose topology is hidden counts as a core of its own, on
//! node 0.

use std::path::Path;
use std::{fs, io};

use crate::cgroup::Cgroups;
use crate::{Error, affinity, cpu_list};

/// The CPUs and memory that this process is allowed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    /// The CPUs in the affinity mask, which the cgroup's cpuset bounds.
    pub cpus: Vec<Cpu>,
    /// How many CPUs' worth of time the cgroup allows, rounded up, if it sets a quota.
    pub cpu_quota: Option<usize>,
    /// The host's memory, or the cgroup's limit if that is less.
    pub memory_bytes: u64,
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
    pub fn read_under(root: &Path, allowed_cpus: &[usize]) -> Result<Host, Error> {
        let cgroups = Cgroups::read(root);
        let meminfo = root.join("proc/meminfo");
        let installed_bytes = installed_bytes(&meminfo).map_err(|cause| Error::Host {
            what: format!(
                "the size of memory from {} (is /proc mounted?)",
                meminfo.display()
            ),
            cause,
        })?;
        Ok(Host {
            cpus: allowed_cpus
                .iter()
                .map(|&id| Cpu::read_under(root, id))
                .collect(),
            cpu_quota: cgroups.cpu_quota(),
            memory_bytes: installed_bytes.min(cgroups.memory_bytes().unwrap_or(u64::MAX)),
        })
    }
}

impl Cpu {
    fn read_under(root: &Path, id: usize) -> Cpu {
        let folder = root.join(format!("sys/devices/system/cpu/cpu{id}"));
        let siblings = fs::read_to_string(folder.join("topology/thread_siblings_list"));
        let core = siblings
            .ok()
            .and_then(|list| cpu_list::parse(&list)?.pop_first());
        let mut entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let node = entries.find_map(|entry| {
            entry
                .file_name()
                .to_str()?
                .strip_prefix("node")?
                .parse()
                .ok()
        });
        Cpu {
            id,
            core: core.unwrap_or(id),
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

    const INSTALLED: u64 = 8 << 30;

    fn host_with(files: &[(&str, &str)], allowed_cpus: &[usize]) -> Result<Host, Error> {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in [("proc/meminfo", "MemTotal:    8388608 kB")]
            .iter()
            .chain(files)
        {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        Host::read_under(root.path(), allowed_cpus)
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
