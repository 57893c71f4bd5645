//! The CPUs, CPU time and memory that this process's control groups allow, under v1, v2 or both.
//!
//! A limit on any ancestor binds too, so the answer is the least on the way up to the mount. A
//! file that is missing or unreadable sets no limit, as on a host without that controller.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use super::mounts::Mount;
use crate::tree::Tree;

/// The control groups that this process is in.
pub(super) struct Cgroups<'a> {
    tree: Tree<'a>,
    memberships: String,
    mounts: Vec<Mount>,
}

impl<'a> Cgroups<'a> {
    pub fn read(tree: Tree<'a>) -> Self {
        Cgroups {
            tree,
            memberships: tree.text("proc/self/cgroup").unwrap_or_default(),
            mounts: Mount::all(tree),
        }
    }

    /// The CPUs that an affinity mask may be widened to.
    pub fn cpuset(&self) -> Option<BTreeSet<usize>> {
        self.folders("cpuset").iter().find_map(|folder| {
            let cpus = |name| self.tree.cpus(folder.join(name));
            cpus("cpuset.cpus.effective").or_else(|| cpus("cpuset.effective_cpus"))
        })
    }

    /// The CPU quota, rounded up to whole CPUs.
    pub fn cpu_quota(&self) -> Option<usize> {
        let quota_of = |folder: &PathBuf| {
            let v2 = self.text(folder, "cpu.max");
            let (quota_us, period_us) = match v2.split_once(' ') {
                Some((quota, period)) => (number(quota)?, number(period)?),
                None => (
                    number(&self.text(folder, "cpu.cfs_quota_us"))?,
                    number(&self.text(folder, "cpu.cfs_period_us"))?,
                ),
            };
            usize::try_from(quota_us.div_ceil(period_us)).ok()
        };
        self.folders("cpu").iter().filter_map(quota_of).min()
    }

    /// The memory above which the kernel throttles or kills the group.
    pub fn memory_bytes(&self) -> Option<u64> {
        let limit_of = |folder: &PathBuf| {
            // Only here does v1 show the limits of ancestors that a container cannot see.
            let stat = self.text(folder, "memory.stat");
            let inherited = stat
                .lines()
                .find_map(|line| line.strip_prefix("hierarchical_memory_limit "));
            ["memory.max", "memory.high", "memory.limit_in_bytes"]
                .into_iter()
                .filter_map(|name| number(&self.text(folder, name)))
                .chain(inherited.and_then(number))
                .min()
        };
        self.folders("memory").iter().filter_map(limit_of).min()
    }

    /// Our group's folder and its ancestors', in each hierarchy that may have `controller`.
    fn folders(&self, controller: &str) -> Vec<PathBuf> {
        let mut folders = Vec::new();
        for mount in &self.mounts {
            let group = match mount.file_system.as_str() {
                // The v2 hierarchy is listed without controllers.
                "cgroup2" => self.group(""),
                "cgroup" if mount.options.iter().any(|it| it == controller) => {
                    self.group(controller)
                }
                _ => None,
            };
            let Some(group) = group else { continue };
            // A container often has its own group mounted as the top, under a path that says
            // otherwise. Where the two do not fit together, the top is the best answer.
            let below = group.strip_prefix(&mount.top).ok();
            let below =
                below.filter(|path| path.components().all(|part| part != Component::ParentDir));
            let point = mount.point.strip_prefix("/").unwrap_or(&mount.point);
            folders.extend(
                below
                    .unwrap_or(Path::new(""))
                    .ancestors()
                    .map(|path| point.join(path)),
            );
        }
        folders
    }

    fn text(&self, folder: &Path, name: &str) -> String {
        self.tree.text(folder.join(name)).unwrap_or_default()
    }

    fn group(&self, controller: &str) -> Option<&Path> {
        self.memberships.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            let is_ours = controllers.split(',').any(|it| it == controller);
            is_ours.then(|| Path::new(path))
        })
    }
}

/// A positive number. "No limit" is written `max` or `-1`, and so gives `None`.
fn number(text: &str) -> Option<u64> {
    text.trim().parse().ok().filter(|&number| number > 0)
}
