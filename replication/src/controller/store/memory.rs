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

/// A handle on the disk. A test keeps a clone of the one that it gives the store.
#[derive(Clone, Default)]
pub struct MemoryFolder(Arc<Mutex<Disk>>);

#[derive(Clone, Default)]
pub(in crate::controller) struct Disk {
    full: bool,
    fail_after: Option<usize>,
    pub syncs: usize,
    files: Vec<File>,
    names: Names,
    /// Each earlier state of `names` that power loss could bring back.
    earlier_names: Vec<Names>,
}

#[derive(Clone, Default)]
struct File {
    /// Up to the end of the furthest write. Zeroes follow.
    bytes: Vec<u8>,
    len: usize,
    synced_len: usize,
    /// What each write since the last sync replaced, with its position.
    overwritten: Vec<(usize, Vec<u8>)>,
}

impl MemoryFolder {
    /// Leaves each unsynced sector new, old or garbled, and undoes the last few unsynced renames.
    pub fn lose_power(&self, seed: u64) {
        self.disk().lose_power(&mut Rng::with_seed(seed));
    }

    /// Another disk with the same files.
    #[cfg(test)]
    pub fn copy(&self) -> Self {
        Self(Arc::new(Mutex::new(self.disk().clone())))
    }

    /// While it is full, no file can grow.
    pub fn set_full(&self, is_full: bool) {
        self.disk().full = is_full;
    }

    /// After this many more operations, every one fails.
    pub fn fail_after(&self, operations: Option<usize>) {
        self.disk().fail_after = operations;
    }

    pub(in crate::controller) fn disk(&self) -> MutexGuard<'_, Disk> {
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
    fn lose_power(&mut self, rng: &mut Rng) {
        for file in &mut self.files {
            let lucky = rng.u8(..4) == 0;
            for (position, old) in file.overwritten.drain(..).rev().filter(|_| !lucky) {
                let sectors = file.bytes[position..].chunks_mut(SECTOR_BYTES);
                for (sector, old) in sectors.zip(old.chunks(SECTOR_BYTES)) {
                    match rng.u8(..4) {
                        0 => sector.copy_from_slice(old),
                        1 => rng.fill(sector),
                        _ => {}
                    }
                }
            }
            if rng.bool() {
                file.len = file.synced_len;
                file.bytes.truncate(file.len);
            }
            file.synced_len = file.len;
        }
        self.earlier_names.push(self.names.clone());
        self.names = rng.choice(std::mem::take(&mut self.earlier_names)).unwrap();
    }

    pub fn names(&self) -> Vec<String> {
        self.names.keys().cloned().collect()
    }

    /// Frees a file's space, as a sparse copy of the folder would.
    #[cfg(test)]
    pub fn empty_file(&mut self, name: &str) {
        *self.file(name) = File::default();
    }

    /// A file's bytes, up to the end of the furthest write.
    #[cfg(test)]
    pub fn bytes(&mut self, name: &str) -> &mut Vec<u8> {
        &mut self.file(name).bytes
    }

    fn file(&mut self, name: &str) -> &mut File {
        &mut self.files[self.names[name]]
    }
}

impl Folder for MemoryFolder {
    fn path(&self) -> &Path {
        Path::new("simulated")
    }

    fn list(&mut self) -> io::Result<Vec<String>> {
        Ok(self.operate()?.names())
    }

    fn read(&mut self, name: &str) -> io::Result<(Vec<u8>, u64)> {
        let mut disk = self.operate()?;
        let file = disk.file(name);
        Ok((file.bytes.clone(), file.len as u64))
    }

    fn allocate(&mut self, name: &str, bytes: u64) -> io::Result<()> {
        let disk = &mut *self.operate()?;
        if !disk.names.contains_key(name) {
            disk.earlier_names.push(disk.names.clone());
            disk.names.insert(name.to_owned(), disk.files.len());
            disk.files.push(File::default());
        }
        let missing = (bytes as usize).saturating_sub(disk.file(name).len);
        if missing > 0 && disk.full {
            return Err(io::ErrorKind::StorageFull.into());
        }
        disk.file(name).len += missing;
        Ok(())
    }

    fn write(&mut self, name: &str, position: u64, bytes: &[u8]) -> io::Result<()> {
        let mut disk = self.operate()?;
        let (file, position) = (disk.file(name), position as usize);
        assert!(position.is_multiple_of(SECTOR_BYTES), "an unaligned write");
        let end = position + bytes.len();
        assert!(end <= file.len, "a write beyond what is allocated");
        let missing = end.saturating_sub(file.bytes.len());
        file.bytes.append(&mut vec![0; missing]);
        let range = &mut file.bytes[position..end];
        file.overwritten.push((position, range.to_vec()));
        range.copy_from_slice(bytes);
        Ok(())
    }

    fn sync_file(&mut self, name: &str) -> io::Result<()> {
        let mut disk = self.operate()?;
        disk.syncs += 1;
        let file = disk.file(name);
        file.overwritten.clear();
        file.synced_len = file.len;
        Ok(())
    }

    fn rename(&mut self, from: &str, to: &str) -> io::Result<()> {
        let disk = &mut *self.operate()?;
        disk.earlier_names.push(disk.names.clone());
        let file = disk.names.remove(from).ok_or(io::ErrorKind::NotFound)?;
        disk.names.insert(to.to_owned(), file);
        Ok(())
    }

    fn remove(&mut self, name: &str) -> io::Result<()> {
        let disk = &mut *self.operate()?;
        disk.earlier_names.push(disk.names.clone());
        disk.names.remove(name).ok_or(io::ErrorKind::NotFound)?;
        Ok(())
    }

    fn sync_names(&mut self) -> io::Result<()> {
        let mut disk = self.operate()?;
        disk.syncs += 1;
        disk.earlier_names.clear();
        Ok(())
    }
}
