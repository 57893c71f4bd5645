//! The few file operations that the store needs, and their blocking implementation.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Seek};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::{Errno, retry_on_intr};

use crate::controller::Error;

/// A folder of files. Nothing is durable until it is synced: a file's bytes and length by
/// [`Folder::sync_file`], its name by [`Folder::sync_names`].
pub trait Folder: Send {
    /// Where the folder is, for messages.
    fn path(&self) -> &Path;
    fn list(&mut self) -> io::Result<Vec<String>>;
    /// The file's bytes and its length. Blocks at its end that were never written may be left out.
    fn read(&mut self, name: &str) -> io::Result<(Vec<u8>, u64)>;
    /// Creates the file if need be, and makes sure that its first `bytes` have disk behind them.
    fn allocate(&mut self, name: &str, bytes: u64) -> io::Result<()>;
    /// Writes inside what is allocated.
    fn write(&mut self, name: &str, position: u64, bytes: &[u8]) -> io::Result<()>;
    fn sync_file(&mut self, name: &str) -> io::Result<()>;
    /// Replaces any file called `to`.
    fn rename(&mut self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&mut self, name: &str) -> io::Result<()>;
    fn sync_names(&mut self) -> io::Result<()>;
}

/// A real folder. It keeps its files open, so that it goes on working when clients have taken
/// every descriptor.
pub(in crate::controller) struct DiskFolder {
    path: PathBuf,
    handle: File,
    files: BTreeMap<String, File>,
}

impl DiskFolder {
    /// Opens the folder, creating it durably if it is missing. It holds credentials, so only its
    /// owner may look in.
    pub fn open(path: &Path) -> Result<Self, Error> {
        Self::create(path).map_err(|source| Error::io("open", path, source))
    }

    fn create(path: &Path) -> io::Result<Self> {
        fs::create_dir_all(path)?;
        if fs::metadata(path)?.mode() & 0o077 != 0
            && let Err(error) = fs::set_permissions(path, Permissions::from_mode(0o700))
        {
            tracing::warn!("other users can read {path:?}, which cannot be made private: {error}");
        }
        File::open(path.join(".."))?.sync_all()?;
        Ok(Self {
            path: path.to_owned(),
            handle: File::open(path)?,
            files: BTreeMap::new(),
        })
    }

    fn file(&mut self, name: &str) -> io::Result<&File> {
        if !self.files.contains_key(name) {
            let file = File::options()
                .read(true)
                .write(true)
                .create(true)
                .truncate(false)
                .mode(0o600)
                .open(self.path.join(name))?;
            // A file that is there already may be open to others. The folder guards it if this fails.
            let _ = file.set_permissions(Permissions::from_mode(0o600));
            self.files.insert(name.to_owned(), file);
        }
        Ok(&self.files[name])
    }
}

pub(super) fn list(dir: &Path) -> io::Result<Vec<String>> {
    fs::read_dir(dir)?
        .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
        .collect()
}

impl Folder for DiskFolder {
    fn path(&self) -> &Path {
        &self.path
    }

    fn list(&mut self) -> io::Result<Vec<String>> {
        list(&self.path)
    }

    fn read(&mut self, name: &str) -> io::Result<(Vec<u8>, u64)> {
        let (mut file, mut bytes) = (self.file(name)?, Vec::new());
        file.rewind()?;
        let length = file.read_to_end(&mut bytes)?;
        Ok((bytes, length as u64))
    }

    fn allocate(&mut self, name: &str, bytes: u64) -> io::Result<()> {
        let file = self.file(name)?;
        let metadata = file.metadata()?;
        // On a full disk, some file systems refuse to allocate even what a file already has.
        if metadata.len() >= bytes && metadata.blocks() * 512 >= bytes {
            return Ok(());
        }
        match retry_on_intr(|| fallocate(file, FallocateFlags::empty(), 0, bytes)) {
            Err(Errno::OPNOTSUPP) => {
                let missing = bytes.saturating_sub(metadata.len());
                file.write_all_at(&vec![0; missing as usize], metadata.len())
            }
            result => Ok(result?),
        }
    }

    fn write(&mut self, name: &str, position: u64, bytes: &[u8]) -> io::Result<()> {
        self.file(name)?.write_all_at(bytes, position)
    }

    fn sync_file(&mut self, name: &str) -> io::Result<()> {
        self.file(name)?.sync_data()
    }

    fn rename(&mut self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))?;
        self.files.remove(to);
        if let Some(file) = self.files.remove(from) {
            self.files.insert(to.to_owned(), file);
        }
        Ok(())
    }

    fn remove(&mut self, name: &str) -> io::Result<()> {
        self.files.remove(name);
        fs::remove_file(self.path.join(name))
    }

    fn sync_names(&mut self) -> io::Result<()> {
        self.handle.sync_all()
    }
}
