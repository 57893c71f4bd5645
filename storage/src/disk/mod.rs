//! The line between storage logic and the kernel. [`UringDisk`] is the real disk, and [`SimDisk`]
//! is one that loses power on demand.
//!
//! Nothing is durable until it is said to be: bytes after [`Disk::sync`] or a write with
//! [`Flush::Now`], and a folder's entries after [`Disk::sync_folder`].

mod pretend;
#[expect(clippy::disallowed_methods, reason = "it times a real disk")]
mod removal;
mod ring;
mod sim;
mod uring;

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

pub(crate) use pretend::PretendDisk;
pub use ring::Ring;
pub use sim::{SimDisk, SimFile};
pub use uring::UringDisk;

use crate::block::Blocks;
use crate::error::{During, Error};

/// How a file is opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mode {
    /// Bypass the page cache. Reads and writes must then be whole blocks.
    pub direct: bool,
    /// Create the file if it is missing.
    pub create: bool,
    /// So that a file which cannot be written is not taken for one that cannot be read.
    pub read_only: bool,
}

impl Mode {
    pub(crate) const DIRECT: Self = Self {
        direct: true,
        create: false,
        read_only: false,
    };
    pub(crate) const BUFFERED: Self = Self {
        direct: false,
        ..Self::DIRECT
    };

    pub(crate) fn read_only(self) -> Self {
        Self {
            read_only: true,
            ..self
        }
    }

    pub(crate) fn or_create(self) -> Self {
        Self {
            create: true,
            ..self
        }
    }
}

/// When a write is made durable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flush {
    /// Before it completes, as with `O_DSYNC`. This flushes no other write.
    Now,
    /// By a later [`Disk::sync`].
    Later,
}

/// The most slices in one write, which is the kernel's `IOV_MAX`.
pub const MAX_SLICES: usize = 1024;

/// Memory that a write owns until the kernel has finished with it.
pub trait Payload: 'static {
    /// The bytes to write, in at most [`MAX_SLICES`] pieces.
    fn slices(&self) -> impl Iterator<Item = &[u8]>;
}

impl Payload for Blocks {
    fn slices(&self) -> impl Iterator<Item = &[u8]> {
        std::iter::once(&**self)
    }
}

impl Payload for Vec<u8> {
    fn slices(&self) -> impl Iterator<Item = &[u8]> {
        std::iter::once(&**self)
    }
}

/// A file system, used from one thread. No call blocks that thread.
#[expect(async_fn_in_trait, reason = "the futures never leave their shard")]
pub trait Disk: Clone + 'static {
    /// An open file, closed when its last clone goes.
    type Handle: Clone + 'static;

    async fn open(&self, path: &Path, mode: Mode) -> io::Result<Self::Handle>;
    /// Fills `range` of `buffer`, and says how many bytes the file had for it.
    async fn read(
        &self,
        file: &Self::Handle,
        position: u64,
        buffer: Blocks,
        range: Range<usize>,
    ) -> io::Result<(Blocks, usize)>;
    /// Writes all of `payload`, and hands it back.
    async fn write<P: Payload>(
        &self,
        file: &Self::Handle,
        position: u64,
        payload: P,
        flush: Flush,
    ) -> io::Result<P>;
    async fn sync(&self, file: &Self::Handle) -> io::Result<()>;
    /// Reserves space for a range, lengthening the file with zeroes. It may do nothing where the
    /// file system cannot reserve.
    async fn allocate(&self, file: &Self::Handle, range: Range<u64>) -> io::Result<()>;
    async fn truncate(&self, file: &Self::Handle, len: u64) -> io::Result<()>;
    async fn len(&self, file: &Self::Handle) -> io::Result<u64>;
    /// How much of the file is known to have been written, and not only reserved.
    async fn written_len(&self, file: &Self::Handle) -> io::Result<u64>;

    /// Creates a folder unless it exists.
    async fn create_folder(&self, path: &Path) -> io::Result<()>;
    async fn sync_folder(&self, path: &Path) -> io::Result<()>;
    async fn list(&self, path: &Path) -> io::Result<Vec<String>>;
    async fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Removes a file, or a folder and all in it, if it exists.
    async fn remove(&self, path: &Path) -> io::Result<()>;

    /// A steady clock by which to time the calls above. No decision depends on it.
    fn now_us(&self) -> u64 {
        0
    }
}

/// Makes a folder's entries durable.
pub(crate) async fn sync_folder(disk: &impl Disk, folder: &Path) -> Result<(), Error> {
    disk.sync_folder(folder).await.during("sync", folder)
}

/// An open file whose errors carry its path.
#[derive(Clone)]
pub(crate) struct File<D: Disk> {
    disk: D,
    pub handle: D::Handle,
    pub path: std::rc::Rc<Path>,
}

impl<D: Disk> File<D> {
    pub async fn open(disk: &D, path: PathBuf, mode: Mode) -> Result<Self, Error> {
        Ok(Self {
            disk: disk.clone(),
            handle: disk.open(&path, mode).await.during("open", &path)?,
            path: path.into(),
        })
    }

    pub async fn read_into(
        &self,
        position: u64,
        buffer: Blocks,
        range: Range<usize>,
    ) -> Result<(Blocks, usize), Error> {
        let read = self.disk.read(&self.handle, position, buffer, range);
        read.await.during("read", &self.path)
    }

    /// Reads the blocks that hold `bytes` from a block boundary. Past the file's end they are zero.
    pub async fn read(&self, position: u64, bytes: usize) -> Result<(Blocks, usize), Error> {
        let buffer = Blocks::holding(bytes);
        let range = 0..buffer.len();
        self.read_into(position, buffer, range).await
    }

    pub async fn write<P: Payload>(
        &self,
        position: u64,
        payload: P,
        flush: Flush,
    ) -> Result<P, Error> {
        let write = self.disk.write(&self.handle, position, payload, flush);
        write.await.during("write", &self.path)
    }

    pub async fn sync(&self) -> Result<(), Error> {
        let sync = self.disk.sync(&self.handle);
        sync.await.during("sync", &self.path)
    }

    pub async fn allocate(&self, range: Range<u64>) -> Result<(), Error> {
        let allocate = self.disk.allocate(&self.handle, range);
        allocate.await.during("reserve space in", &self.path)
    }

    /// Reserves from `allocated` up to `wanted`, or up to `needed` if the disk lacks the room, and
    /// gives the new end of the reserved space.
    pub async fn allocate_ahead(
        &self,
        allocated: u64,
        needed: u64,
        wanted: u64,
    ) -> Result<u64, Error> {
        if needed <= allocated {
            return Ok(allocated);
        }
        if wanted > needed && self.allocate(allocated..wanted).await.is_ok() {
            return Ok(wanted);
        }
        self.allocate(allocated..needed).await?;
        Ok(needed)
    }

    pub async fn truncate(&self, len: u64) -> Result<(), Error> {
        let truncate = self.disk.truncate(&self.handle, len);
        truncate.await.during("truncate", &self.path)
    }

    /// Takes it for damage if the file, which was found to end at `len`, lacks bytes up to `needed`.
    pub fn check_length(&self, len: u64, needed: u64) -> Result<(), Error> {
        match len < needed {
            true => Err(Error::damaged(&self.path, len, "the file ends early")),
            false => Ok(()),
        }
    }

    pub async fn len(&self) -> Result<u64, Error> {
        let len = self.disk.len(&self.handle);
        len.await.during("measure", &self.path)
    }
}
