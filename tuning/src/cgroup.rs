//! The CPU time and memory that this process's control groups allow, under v1, v2 or both.
//!
//! A limit on any ancestor binds too, so the answer is the least on the way up to the mount. A
//! file that is missing or unreadable sets no limit, as on a host without that controller.

use std::fs;
use std::path::{Component, Path, PathBuf};

/// The control groups that this process is in.
pub(crate) struct Cgroups<'a> {
    root: &'a Path,
    memberships: String,
    mounts: String,
}

impl<'a> Cgroups<'a> {
    /// Reads `/proc` under `root`.
    pub(crate) fn read(root: &'a Path) -> Self {
        let proc = root.join("proc/self");
        Cgroups {
            root,
            memberships: text(&proc, "cgroup"),
            mounts: text(&proc, "mountinfo"),
        }
    }

    /// The CPU quota, rounded up to whole CPUs.
    pub(crate) fn cpu_quota(&self) -> Option<usize> {
        let quota_of = |folder: &PathBuf| {
            let v2 = text(folder, "cpu.max");
            let (quota_us, period_us) = match v2.split_once(' ') {
                Some((quota, period)) => (number(quota)?, number(period)?),
                None => (
                    number(&text(folder, "cpu.cfs_quota_us"))?,
                    number(&text(folder, "cpu.cfs_period_us"))?,
                ),
            };
            usize::try_from(quota_us.div_ceil(period_us)).ok()
        };
        self.folders("cpu").iter().filter_map(quota_of).min()
    }

    /// The memory above which the kernel throttles or kills the group.
    pub(crate) fn memory_bytes(&self) -> Option<u64> {
        let limit_of = |folder: &PathBuf| {
            // Only here does v1 show the limits of ancestors that a container cannot see.
            let stat = text(folder, "memory.stat");
            let inherited = stat
                .lines()
                .find_map(|line| line.strip_prefix("hierarchical_memory_limit "));
            ["memory.max", "memory.high", "memory.limit_in_bytes"]
                .into_iter()
                .filter_map(|name| number(&text(folder, name)))
                .chain(inherited.and_then(number))
                .min()
        };
        self.folders("memory").iter().filter_map(limit_of).min()
    }

    /// Our group's folder and its ancestors', in each hierarchy that may have `controller`.
    fn folders(&self, controller: &str) -> Vec<PathBuf> {
        let mut folders = Vec::new();
        for mount in self.mounts.lines().filter_map(Mount::parse) {
            let group = match mount.file_system {
                // The v2 hierarchy is listed without controllers.
                "cgroup2" => self.group(""),
                "cgroup" if lists(mount.options, controller) => self.group(controller),
                _ => None,
            };
            let Some(group) = group else { continue };
            // A container often has its own group mounted as the top, under a path that says
            // otherwise. Where the two do not fit together, the top is the best answer.
            let below = group.strip_prefix(&mount.top).ok();
            let below =
                below.filter(|path| path.components().all(|part| part != Component::ParentDir));
            let point = self.root.join(mount.point.trim_start_matches('/'));
            folders.extend(
                below
                    .unwrap_or(Path::new(""))
                    .ancestors()
                    .map(|path| point.join(path)),
            );
        }
        folders
    }

    fn group(&self, controller: &str) -> Option<&Path> {
        self.memberships.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            lists(controllers, controller).then(|| Path::new(path))
        })
    }
}

/// A line of `/proc/self/mountinfo`.
struct Mount<'a> {
    /// The folder of the file system that appears at `point`.
    top: String,
    point: String,
    file_system: &'a str,
    options: &'a str,
}

impl<'a> Mount<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let (place, source) = line.split_once(" - ")?;
        let (mut place, mut source) = (place.split(' '), source.split(' '));
        // systemd puts backslashes in the names of groups, which this file escapes.
        let unescape = |path: &str| path.replace(r"\040", " ").replace(r"\134", r"\");
        Some(Mount {
            top: unescape(place.nth(3)?),
            point: unescape(place.next()?),
            file_system: source.next()?,
            options: source.nth(1)?,
        })
    }
}

fn lists(comma_separated: &str, name: &str) -> bool {
    comma_separated.split(',').any(|item| item == name)
}

fn text(folder: &Path, name: &str) -> String {
    String::from_utf8_lossy(&fs::read(folder.join(name)).unwrap_or_default()).into_owned()
}

/// A positive number. "No limit" is written `max` or `-1`, and so gives `None`.
fn number(text: &str) -> Option<u64> {
    text.trim().parse().ok().filter(|&number| number > 0)
}
