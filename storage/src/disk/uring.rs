//! The real disk. Reads, writes and syncs go through the shard's [`Ring`]. The few rare calls that
//! io_uring lacks run on short-lived threads.

#![expect(unsafe_code, reason = "io_uring takes raw pointers")]

use std::ffi::CString;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::{fs, io, thread};

use io_uring::{opcode, squeue, types};
use rustix::event::{EventfdFlags, eventfd};

use super::{Disk, Flush, Mode, Payload, Ring};
use crate::block::Blocks;

/// Files on a real file system.
#[derive(Clone)]
pub struct UringDisk {
    ring: Ring,
    direct: bool,
    distrusts_cache: bool,
}

impl UringDisk {
    /// `direct` says whether the file system takes `O_DIRECT`. If not, every file is buffered.
    pub fn new(ring: Ring, direct: bool) -> Self {
        Self {
            ring,
            direct,
            distrusts_cache: false,
        }
    }

    /// The same disk for recovery, which must see what the device has. After a failed sync, the page
    /// cache goes on showing bytes that never got there.
    pub fn for_recovery(mut self) -> Self {
        self.distrusts_cache = !self.direct;
        self
    }

    async fn open_with(&self, path: &Path, flags: i32) -> io::Result<Arc<OwnedFd>> {
        let entry = move |path: &mut CString| {
            opcode::OpenAt::new(types::Fd(libc::AT_FDCWD), path.as_ptr())
                .flags(flags | libc::O_CLOEXEC)
                .mode(0o666)
                .build()
        };
        let path = CString::new(path.as_os_str().as_bytes())?;
        let ring = self.ring.clone();
        // A task of its own, so that the descriptor is closed even if the caller has gone.
        let open = glommio::spawn_local(async move {
            // SAFETY: the entry points only into the path, which is held.
            let (fd, _) = unsafe { ring.run(path, entry) }.await?;
            // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
            Ok(Arc::new(unsafe { OwnedFd::from_raw_fd(fd as i32) }))
        });
        let opened = open.detach().await;
        opened.unwrap_or_else(|| Err(io::ErrorKind::Interrupted.into()))
    }

    /// Runs an operation that takes a descriptor and no memory.
    async fn on_file(
        &self,
        file: &Arc<OwnedFd>,
        entry: impl FnOnce(types::Fd) -> squeue::Entry,
    ) -> io::Result<()> {
        let entry = |file: &mut Arc<OwnedFd>| entry(types::Fd(file.as_raw_fd()));
        // SAFETY: every caller builds its entry from the held descriptor and plain numbers.
        unsafe { self.ring.run(Arc::clone(file), entry) }.await?;
        Ok(())
    }

    /// Makes a blocking call on a thread of its own, so that a long one holds up no other.
    async fn off_shard<T: Send + 'static>(
        &self,
        call: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let done = Arc::new(eventfd(0, EventfdFlags::CLOEXEC)?);
        let ringing = Arc::clone(&done);
        let (sender, result) = mpsc::sync_channel(1);
        thread::Builder::new()
            .name("disk-call".into())
            .spawn(move || {
                // Neither fails while somebody is waiting.
                let _ = sender.send(call());
                let _ = rustix::io::write(&done, &1u64.to_ne_bytes());
            })?;
        let readable = |fd| opcode::PollAdd::new(fd, libc::POLLIN as u32).build();
        self.on_file(&ringing, readable).await?;
        result.try_recv().expect("sent before the ring")
    }
}

fn ignoring(kind: io::ErrorKind, result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| {
        if error.kind() == kind {
            Ok(())
        } else {
            Err(error)
        }
    })
}

/// Describes a payload to the kernel, joining slices that lie side by side.
fn gather(payload: &impl Payload, vectors: &mut Vec<libc::iovec>) {
    for slice in payload.slices() {
        match vectors.last_mut() {
            Some(last) if last.iov_base.addr() + last.iov_len == slice.as_ptr().addr() => {
                last.iov_len += slice.len();
            }
            _ => vectors.push(libc::iovec {
                iov_base: slice.as_ptr().cast_mut().cast(),
                iov_len: slice.len(),
            }),
        }
    }
}

impl Disk for UringDisk {
    type Handle = Arc<OwnedFd>;

    fn now_us(&self) -> u64 {
        let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
        now.tv_sec as u64 * 1_000_000 + now.tv_nsec as u64 / 1_000
    }

    async fn open(&self, path: &Path, mode: Mode) -> io::Result<Self::Handle> {
        let mut flags = match mode.read_only {
            true => libc::O_RDONLY,
            false => libc::O_RDWR,
        };
        if mode.direct && self.direct {
            flags |= libc::O_DIRECT;
        }
        if mode.create {
            flags |= libc::O_CREAT;
        }
        let file = self.open_with(path, flags).await?;
        if self.distrusts_cache {
            let entry = |fd| opcode::Fadvise::new(fd, 0, libc::POSIX_FADV_DONTNEED).build();
            self.on_file(&file, entry).await?;
        }
        Ok(file)
    }

    async fn read(
        &self,
        file: &Self::Handle,
        position: u64,
        buffer: Blocks,
        range: Range<usize>,
    ) -> io::Result<(Blocks, usize)> {
        let entry = |(file, buffer): &mut (Self::Handle, Blocks)| {
            let (fd, target) = (types::Fd(file.as_raw_fd()), &mut buffer[range]);
            opcode::Read::new(fd, target.as_mut_ptr(), target.len() as u32)
                .offset(position)
                .build()
        };
        // SAFETY: the entry points only into the buffer, which is held with the descriptor.
        let read = unsafe { self.ring.run((Arc::clone(file), buffer), entry) };
        let (count, (_, buffer)) = read.await?;
        Ok((buffer, count))
    }

    async fn write<P: Payload>(
        &self,
        file: &Self::Handle,
        position: u64,
        payload: P,
        flush: Flush,
    ) -> io::Result<P> {
        let entry = |(file, payload, vectors): &mut (Self::Handle, P, Vec<libc::iovec>)| {
            gather(payload, vectors);
            let fd = types::Fd(file.as_raw_fd());
            opcode::Writev::new(fd, vectors.as_ptr(), vectors.len() as u32)
                .offset(position)
                .rw_flags(match flush {
                    Flush::Now => libc::RWF_DSYNC,
                    Flush::Later => 0,
                })
                .build()
        };
        let held = (Arc::clone(file), payload, Vec::new());
        // SAFETY: the entry points to the vectors, and they into the payload. Both are held with
        // the descriptor, and the kernel only reads them.
        let (count, (_, payload, vectors)) = unsafe { self.ring.run(held, entry) }.await?;
        let wanted: usize = vectors.iter().map(|vector| vector.iov_len).sum();
        if count < wanted {
            let cause = format!("the disk took {count} of {wanted} bytes");
            return Err(io::Error::new(io::ErrorKind::WriteZero, cause));
        }
        Ok(payload)
    }

    async fn sync(&self, file: &Self::Handle) -> io::Result<()> {
        let flags = types::FsyncFlags::DATASYNC;
        let entry = |fd| opcode::Fsync::new(fd).flags(flags).build();
        self.on_file(file, entry).await
    }

    async fn allocate(&self, file: &Self::Handle, range: Range<u64>) -> io::Result<()> {
        let len = range.end - range.start;
        let entry = |fd| opcode::Fallocate::new(fd, len).offset(range.start).build();
        ignoring(io::ErrorKind::Unsupported, self.on_file(file, entry).await)
    }

    async fn truncate(&self, file: &Self::Handle, len: u64) -> io::Result<()> {
        if self.ring.supports(opcode::Ftruncate::CODE) {
            let entry = |fd| opcode::Ftruncate::new(fd, len).build();
            return self.on_file(file, entry).await;
        }
        let file = Arc::clone(file);
        self.off_shard(move || Ok(rustix::fs::ftruncate(file, len)?))
            .await
    }

    async fn len(&self, file: &Self::Handle) -> io::Result<u64> {
        // An open file's inode is in memory, so this does not wait for the disk.
        Ok(rustix::fs::fstat(file)?.st_size.cast_unsigned())
    }

    async fn written_len(&self, file: &Self::Handle) -> io::Result<u64> {
        let file = Arc::clone(file);
        let first_hole = move || Ok(rustix::fs::seek(file, rustix::fs::SeekFrom::Hole(0))?);
        self.off_shard(first_hole).await
    }

    async fn create_folder(&self, path: &Path) -> io::Result<()> {
        let created = if self.ring.supports(opcode::MkDirAt::CODE) {
            let entry = |path: &mut CString| {
                let here = types::Fd(libc::AT_FDCWD);
                opcode::MkDirAt::new(here, path.as_ptr())
                    .mode(0o777)
                    .build()
            };
            let path = CString::new(path.as_os_str().as_bytes())?;
            // SAFETY: the entry points only into the path, which is held.
            unsafe { self.ring.run(path, entry) }.await.map(drop)
        } else {
            let path = path.to_owned();
            self.off_shard(move || fs::create_dir(path)).await
        };
        ignoring(io::ErrorKind::AlreadyExists, created)
    }

    async fn sync_folder(&self, path: &Path) -> io::Result<()> {
        let folder = self.open_with(path, libc::O_DIRECTORY).await?;
        let entry = |fd| opcode::Fsync::new(fd).build();
        self.on_file(&folder, entry).await
    }

    async fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        let path = path.to_owned();
        let name = |entry: fs::DirEntry| entry.file_name().to_string_lossy().into_owned();
        self.off_shard(move || fs::read_dir(path)?.map(|entry| entry.map(name)).collect())
            .await
    }

    async fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let (from, to) = (from.to_owned(), to.to_owned());
        self.off_shard(move || fs::rename(from, to)).await
    }

    async fn remove(&self, path: &Path) -> io::Result<()> {
        let path = path.to_owned();
        let removed = self.off_shard(move || super::removal::remove(&path));
        ignoring(io::ErrorKind::NotFound, removed.await)
    }
}
