//! Made-up `/proc` and `/sys` trees, for tests.

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::tree::Tree;
use crate::{Host, cpu_list};

pub(crate) const INSTALLED_BYTES: u64 = 8 << 30;

pub(crate) struct Fake {
    folder: TempDir,
    /// The affinity mask.
    pub allowed: Vec<usize>,
}

impl Fake {
    /// Numbered as x86 hosts are: the first thread of each core, node by node, and then the second.
    pub fn new(nodes: usize, cores_per_node: usize) -> Fake {
        let cores = nodes * cores_per_node;
        let fake = Fake {
            folder: tempfile::tempdir().unwrap(),
            allowed: (0..2 * cores).collect(),
        };
        fake.write("proc/meminfo", "MemTotal:    8388608 kB");
        let all = cpu_list::format(0..2 * cores);
        fake.write("sys/devices/system/cpu/online", &all);
        for node in 0..nodes {
            let own = (0..2 * cores).filter(|cpu| cpu % cores / cores_per_node == node);
            let path = format!("sys/devices/system/node/node{node}");
            fake.write(&format!("{path}/cpulist"), &cpu_list::format(own.clone()));
            for cpu in own {
                let folder = format!("sys/devices/system/cpu/cpu{cpu}");
                let siblings = cpu_list::format([cpu % cores, cpu % cores + cores]);
                fake.write(
                    &format!("{folder}/topology/thread_siblings_list"),
                    &siblings,
                );
                fake.link(&format!("{folder}/node{node}"), &path);
            }
        }
        fake
    }

    pub fn root(&self) -> &Path {
        self.folder.path()
    }

    pub fn tree(&self) -> Tree<'_> {
        Tree(self.root())
    }

    /// With its data in `/data`, and the card of the default route.
    pub fn host(&self) -> Host {
        let host = Host::read_under(self.root(), &self.allowed).unwrap();
        host.with_devices_under(self.root(), Path::new("/data"), None)
    }

    fn make_room(&self, path: &str) -> PathBuf {
        let path = self.root().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub fn write(&self, path: &str, text: &str) {
        fs::write(self.make_room(path), format!("{text}\n")).unwrap();
    }

    pub fn remove(&self, path: &str) {
        fs::remove_file(self.root().join(path)).unwrap();
    }

    /// Links `path` to the folder `target`, which is made if it is missing.
    pub fn link(&self, path: &str, target: &str) {
        let target = self.root().join(target);
        fs::create_dir_all(&target).unwrap();
        std::os::unix::fs::symlink(target, self.make_room(path)).unwrap();
    }

    /// Adds a PCI function, and gives its folder.
    pub fn pci(&self, name: &str, node: i32) -> String {
        let folder = format!("sys/devices/pci0000:00/{name}");
        self.write(&format!("{folder}/numa_node"), &node.to_string());
        folder
    }

    /// Adds the whole block device `MAJOR:MINOR` at `folder`.
    pub fn block(&self, number: &str, folder: &str) {
        let name = folder.rsplit('/').next().unwrap();
        self.link(&format!("sys/dev/block/{number}"), folder);
        self.link(&format!("sys/class/block/{name}"), folder);
        self.link(&format!("sys/block/{name}"), folder);
    }

    pub fn partition(&self, number: &str, drive: &str, name: &str) {
        let folder = format!("sys/block/{drive}/{name}");
        self.write(&format!("{folder}/partition"), "1");
        self.link(&format!("sys/dev/block/{number}"), &folder);
        self.link(&format!("sys/class/block/{name}"), &folder);
    }

    /// Mounts a new drive at `/data`.
    pub fn data_disk(&self, name: &str, node: i32) {
        self.block("8:0", &format!("{}/block/{name}", self.pci("disk", node)));
        self.write("proc/self/mountinfo", "1 0 8:0 / /data rw - ext4 /dev/x rw");
    }

    /// Adds a card with a queue for each interrupt, and gives it the default route.
    pub fn card(&self, name: &str, node: i32, irqs: &[u32]) {
        let (pci, interface) = (self.pci(name, node), format!("sys/class/net/{name}"));
        self.link(&format!("{interface}/device"), &format!("{pci}/virtio0"));
        for (queue, irq) in irqs.iter().enumerate() {
            self.write(&format!("{pci}/msi_irqs/{irq}"), "msix");
            self.write(&format!("{interface}/queues/rx-{queue}/rps_cpus"), "0");
        }
        self.write("proc/net/route", &format!("{name} 0 1 3 0 0 0 00000000"));
    }
}
