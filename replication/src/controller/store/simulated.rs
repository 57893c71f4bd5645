//! A [`Folder`] in memory that fills up, fails, and loses what was not synced.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};

use fastrand::Rng;

use super::Folder;

const SECTOR_BYTES: usize = 512;

/// File names, each with an index into [`Disk::files`].
type Names = BTreeMap<String, usize>;

/// A handle on the disk. The test keeps a clone of the one that it gives the store.
#[derive(Clone, Default)]
pub(in crate::controller) struct SimulatedFolder(Arc<Mutex<Disk>>);

#[derive(Default)]
pub(in crate::controller) struct Disk {
    /// No file can grow.
    pub full: bool,
    /// After this many more operations, every one fails.
    pub fail_after: Option<usize>,
    pub syncs: usize,
    files: Vec<File>,
    names: Names,
    /// Each earlier state of `names` that power loss could bring back.
    earlier_names: Vec<Names>,
}

#[derive(Default)]
struct File {
    bytes: Vec<u8>,
    synced_len: usize,
    /// The synced contents of each sector that was written since, by position.
    overwritten: BTreeMap<usize, Vec<u8>>,
}

impl SimulatedFolder {
    pub fn disk(&self) -> MutexGuard<'_, Disk> {
        self.0.lock().unwrap()
    }

    fn operate(&self) -> io::Result<MutexGuard<'_, Disk>> {
        let mut disk = self.disk();
        if let Some(left) = &mut disk.fail_after {
            *left = left
                .checked_sub(1)
                .ok_or(io::Error::other("simulated failure"))?;
        }
        Ok(disk)
    }
}

impl Disk {
    /// Leaves each unsynced sector new, old or garbled, and undoes the last few unsynced renames.
    pub fn lose_power(&mut self, rng: &mut Rng) {
        for file in &mut self.files {
            let lucky = rng.u8(..4) == 0;
            for (position, old) in std::mem::take(&mut file.overwritten) {
                let sector = &mut file.bytes[position..][..SECTOR_BYTES];
                match rng.u8(..4) {
                    0 if !lucky => sector.copy_from_slice(&old),
                    1 if !lucky => rng.fill(sector),
                    _ => {}
                }
            }
            if rng.bool() {
                file.bytes.truncate(file.synced_len);
            }
            file.synced_len = file.bytes.len();
        }
        self.earlier_names.push(self.names.clone());
        self.names = rng.choice(std::mem::take(&mut self.earlier_names)).unwrap();
    }

    pub fn names(&self) -> Vec<String> {
        self.names.keys().cloned().collect()
    }

    /// Frees a file's space, as a sparse copy of the folder would.
    pub fn empty_file(&mut self, name: &str) {
        *self.file(name) = File::default();
    }

    fn file(&mut self, name: &str) -> &mut File {
        &mut self.files[self.names[name]]
    }
}

impl Folder for SimulatedFolder {
    fn path(&self) -> &Path {
        Path::new("simulated")
    }

    fn list(&mut self) -> io::Result<Vec<String>> {
        Ok(self.operate()?.names())
    }

    fn read(&mut self, name: &str) -> io::Result<Vec<u8>> {
        Ok(self.operate()?.file(name).bytes.clone())
    }

    fn allocate(&mut self, name: &str, bytes: u64) -> io::Result<()> {
        let disk = &mut *self.operate()?;
        if !disk.names.contains_key(name) {
            disk.earlier_names.push(disk.names.clone());
            disk.names.insert(name.to_owned(), disk.files.len());
            disk.files.push(File::default());
        }
        let missing = (bytes as usize).saturating_sub(disk.file(name).bytes.len());
        if missing > 0 && disk.full {
            return Err(io::ErrorKind::StorageFull.into());
        }
        disk.file(name).bytes.append(&mut vec![0; missing]);
        Ok(())
    }

    fn write(&mut self, name: &str, position: u64, bytes: &[u8]) -> io::Result<()> {
        let mut disk = self.operate()?;
        let (file, position) = (disk.file(name), position as usize);
        assert!(position.is_multiple_of(SECTOR_BYTES), "an unaligned write");
        for sector in (position..position + bytes.len()).step_by(SECTOR_BYTES) {
            let old = || file.bytes[sector..][..SECTOR_BYTES].to_vec();
            file.overwritten.entry(sector).or_insert_with(old);
        }
        file.bytes[position..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    fn sync_file(&mut self, name: &str) -> io::Result<()> {
        let mut disk = self.operate()?;
        disk.syncs += 1;
        let file = disk.file(name);
        file.overwritten.clear();
        file.synced_len = file.bytes.len();
        Ok(())
    }

    fn rename(&mut self, from: &str, to: &str) -> io::Result<()> {
        let disk = &mut *self.operate()?;
        disk.earlier_names.push(disk.names.clone());
        let file = disk.names.remove(from).ok_or(io::ErrorKind::NotFound)?;
        disk.names.insert(to.to_owned(), file);
        Ok(())
    }

    fn sync_names(&mut self) -> io::Result<()> {
        let mut disk = self.operate()?;
        disk.syncs += 1;
        disk.earlier_names.clear();
        Ok(())
    }
}
