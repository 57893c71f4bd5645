//! Reading `/proc` and `/sys`, or a made-up copy of them. Any part may be hidden or missing.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::cpu_list;

/// The folder that holds `proc` and `sys`. Paths are relative to it, or come from [`Self::resolve`].
#[derive(Clone, Copy)]
pub(crate) struct Tree<'a>(pub &'a Path);

impl Tree<'_> {
    /// A file's text, without the space around it.
    pub fn text(self, path: impl AsRef<Path>) -> Option<String> {
        let bytes = fs::read(self.0.join(path)).ok()?;
        Some(String::from_utf8_lossy(&bytes).trim().to_owned())
    }

    /// `None` also for the `-1` and `max` with which the kernel says "none".
    pub fn number(self, path: impl AsRef<Path>) -> Option<u64> {
        self.text(path)?.parse().ok()
    }

    pub fn cpus(self, path: impl AsRef<Path>) -> Option<BTreeSet<usize>> {
        cpu_list::parse(&self.text(path)?)
    }

    /// The value in a file whose lines are `name: value`.
    pub fn field(self, path: &str, name: &str) -> Option<String> {
        let text = self.text(path)?;
        let value = (text.lines()).find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        Some(value?.trim().to_owned())
    }

    /// The word in force in a file such as `always [madvise] never`.
    pub fn choice(self, path: impl AsRef<Path>) -> Option<String> {
        let text = self.text(path)?;
        let chosen = text.split(['[', ']']).nth(1);
        Some(chosen.unwrap_or(&text).to_owned())
    }

    /// The names in a folder, in order.
    pub fn names(self, path: impl AsRef<Path>) -> BTreeSet<String> {
        let entries = fs::read_dir(self.0.join(path)).into_iter().flatten();
        let names = entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
        names.collect()
    }

    /// Where a path's links lead, if it exists.
    pub fn resolve(self, path: impl AsRef<Path>) -> Option<PathBuf> {
        self.0.join(path).canonicalize().ok()
    }

    /// The file or folder `name` of a device, or of the nearest device that it hangs from. A virtio
    /// or SCSI device has its node and its interrupts on the PCI function above it.
    pub fn inherited(self, device: &Path, name: &str) -> Option<PathBuf> {
        let mut above = device.ancestors().take_while(|it| !it.ends_with("devices"));
        above.find_map(|folder| self.resolve(folder.join(name)))
    }

    /// The NUMA node of a device, if the firmware tells.
    pub fn node(self, device: &Path) -> Option<usize> {
        let node = self.number(self.inherited(device, "numa_node")?)?;
        usize::try_from(node).ok()
    }
}
