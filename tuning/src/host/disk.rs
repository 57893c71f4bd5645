//! From a folder to its file system, and on to the drives below that and their NUMA nodes.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::mounts::Mount;
use crate::tree::Tree;

/// Deeper than any real stack of encryption, volumes and RAID.
const MAX_LAYERS: usize = 8;

/// What holds the data folder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Disk {
    /// Where its file system is mounted.
    pub mount_point: PathBuf,
    /// Such as `ext4`.
    pub file_system: String,
    /// The file system's own mount options.
    pub options: Vec<String>,
    /// The whole drives at the bottom, by their names in `/sys/block`. An overlay, a network file
    /// system or ZFS shows none.
    pub drives: BTreeSet<String>,
    /// The NUMA nodes of those drives, where the firmware tells.
    pub nodes: BTreeSet<usize>,
}

impl Disk {
    /// `folder` is absolute and free of links.
    pub(super) fn read(tree: Tree<'_>, folder: &Path) -> Option<Disk> {
        let mounts = Mount::all(tree).into_iter();
        let mount = (mounts.filter(|mount| folder.starts_with(&mount.point)))
            .max_by_key(|mount| mount.point.components().count())?;
        // btrfs reports a made-up device number, but a true source.
        let by_source = || {
            let source = Path::new(mount.source.strip_prefix('/')?);
            let source = tree.resolve(source).unwrap_or(source.to_owned());
            tree.resolve(Path::new("sys/class/block").join(source.file_name()?))
        };
        let top = (tree.resolve(format!("sys/dev/block/{}", mount.device))).or_else(by_source);
        let mut disk = Disk {
            mount_point: mount.point,
            file_system: mount.file_system,
            options: mount.options,
            drives: BTreeSet::new(),
            nodes: BTreeSet::new(),
        };
        if let Some(top) = top {
            disk.descend(tree, top, MAX_LAYERS);
        }
        Some(disk)
    }

    fn descend(&mut self, tree: Tree<'_>, mut device: PathBuf, layers: usize) {
        if tree.text(device.join("partition")).is_some() {
            device.pop();
        }
        let slaves = tree.names(device.join("slaves"));
        if slaves.is_empty() {
            let name = device.file_name().unwrap_or_default();
            self.drives.insert(name.to_string_lossy().into_owned());
            let controllers = nvme_controllers(tree, &device);
            let paths = controllers.iter().chain([&device]);
            self.nodes.extend(paths.filter_map(|path| tree.node(path)));
        } else if layers > 0 {
            for slave in slaves {
                if let Some(slave) = tree.resolve(device.join("slaves").join(slave)) {
                    self.descend(tree, slave, layers - 1);
                }
            }
        }
    }
}

/// With native multipath a namespace is a virtual device, beside links to its controllers.
fn nvme_controllers(tree: Tree<'_>, device: &Path) -> Vec<PathBuf> {
    let subsystem = device.join("..");
    let is_controller = |name: &String| {
        (name.strip_prefix("nvme")).is_some_and(|number| number.parse::<u32>().is_ok())
    };
    let names = tree.names(&subsystem).into_iter().filter(is_controller);
    (names.filter_map(|name| tree.resolve(subsystem.join(name)))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fake::Fake;

    /// Drives of four kinds, on nodes 0 to 3, and two layers over them.
    fn host() -> Fake {
        let host = Fake::new(4, 1);
        host.block("254:0", &format!("{}/virtio1/block/vda", host.pci("a", 0)));
        host.block("8:0", &format!("{}/ata1/host0/block/sda", host.pci("b", 1)));
        host.partition("8:1", "sda", "sda1");
        host.block("259:0", &format!("{}/nvme/nvme0/nvme0n1", host.pci("c", 2)));
        host.partition("259:1", "nvme0n1", "nvme0n1p1");
        let subsystem = "sys/devices/virtual/nvme-subsystem/nvme-subsys1";
        host.block("259:2", &format!("{subsystem}/nvme1n1"));
        let controller = format!("{}/nvme/nvme1", host.pci("d", 3));
        host.link(&format!("{subsystem}/nvme1"), &controller);
        host.block("8:16", &format!("{}/block/sdb", host.pci("e", -1)));
        for (number, name, slaves) in [
            ("9:0", "md0", &["sda1", "nvme0n1p1"][..]),
            ("253:0", "dm-0", &["md0"]),
        ] {
            let device = format!("sys/devices/virtual/block/{name}");
            host.block(number, &device);
            for slave in slaves {
                let target = format!("sys/class/block/{slave}");
                host.link(&format!("{device}/slaves/{slave}"), &target);
            }
        }
        host.link("dev/mapper/data", "dev/dm-0");
        host
    }

    #[test]
    fn a_folder_leads_through_every_layer_to_its_drives_and_their_nodes() {
        let host = host();
        #[rustfmt::skip]
        let cases: [(_, _, _, &[&str], &[usize]); 8] = [
            ("virtio", "254:0", "/dev/root", &["vda"], &[0]),
            ("a partition", "8:1", "/dev/sda1", &["sda"], &[1]),
            ("NVMe", "259:1", "/dev/nvme0n1p1", &["nvme0n1"], &[2]),
            ("NVMe multipath", "259:2", "/dev/nvme1n1", &["nvme1n1"], &[3]),
            ("silent firmware", "8:16", "/dev/sdb", &["sdb"], &[]),
            ("a volume on RAID", "253:0", "/dev/mapper/data", &["nvme0n1", "sda"], &[1, 2]),
            ("btrfs", "0:41", "/dev/mapper/data", &["nvme0n1", "sda"], &[1, 2]),
            ("an overlay", "0:42", "overlay", &[], &[]),
        ];
        for (name, number, source, drives, nodes) in cases {
            let mounts = format!(
                "1 0 254:0 / / rw - ext4 /dev/vda rw\n\
                 2 1 8:0 / /my\\040data rw - hidden /dev/sda rw\n\
                 3 2 {number} / /my\\040data rw - ours {source} rw\n\
                 4 3 8:0 / /my\\040data/d rw - neighbour /dev/sda rw"
            );
            host.write("proc/self/mountinfo", &mounts);
            let disk = Disk::read(host.tree(), Path::new("/my data/dhara")).expect(name);
            assert_eq!(disk.file_system, "ours", "{name}");
            assert_eq!(Vec::from_iter(disk.drives), drives, "{name}");
            assert_eq!(Vec::from_iter(disk.nodes), nodes, "{name}");
        }
    }
}
