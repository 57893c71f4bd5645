//! A disk that reads real files and only pretends to change them, so that recovery can be run on a
//! folder which must stay as it is. Written blocks go to a nameless temporary file. Its calls block.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::{Disk, Flush, Mode, Payload};
use crate::block::{BLOCK, Blocks};

const BLOCK_BYTES: u64 = BLOCK as u64;

/// A file as it would be by now.
#[derive(Default)]
struct Version {
    /// The real file, of which the first `real_len` bytes still count.
    real_path: PathBuf,
    real_len: u64,
    len: u64,
    /// Where each written block is in the temporary file, by its position in this one.
    written: BTreeMap<u64, u64>,
}

#[derive(Clone)]
enum Entry {
    File(Rc<RefCell<Version>>),
    Folder,
    Removed,
}

#[derive(Default)]
struct Changes {
    entries: RefCell<BTreeMap<PathBuf, Entry>>,
    blocks: OnceCell<File>,
    blocks_len: Cell<u64>,
}

#[derive(Clone, Default)]
pub(crate) struct PretendDisk(Rc<Changes>);

#[derive(Clone)]
pub(crate) struct Handle {
    version: Rc<RefCell<Version>>,
    real: Option<Rc<File>>,
}

impl PretendDisk {
    fn entry(&self, path: &Path) -> Option<Entry> {
        self.0.entries.borrow().get(path).cloned()
    }

    fn set(&self, path: &Path, entry: Entry) {
        self.0.entries.borrow_mut().insert(path.to_owned(), entry);
    }

    fn blocks(&self) -> io::Result<&File> {
        if let Some(file) = self.0.blocks.get() {
            return Ok(file);
        }
        let file = tempfile::tempfile().map_err(in_temporary_folder)?;
        Ok(self.0.blocks.get_or_init(|| file))
    }

    /// Past the file's end it gives zeroes.
    fn fill(&self, file: &Handle, position: u64, buffer: &mut [u8]) -> io::Result<()> {
        let (version, end) = (file.version.borrow(), position + buffer.len() as u64);
        let real_bytes = version.real_len.clamp(position, end) - position;
        let (real, rest) = buffer.split_at_mut(real_bytes as usize);
        (file.real.iter()).try_for_each(|it| it.read_exact_at(real, position))?;
        rest.fill(0);
        for (&block, &place) in (version.written).range(position - position % BLOCK_BYTES..end) {
            let (from, to) = (block.max(position), end.min(block + BLOCK_BYTES));
            let part = &mut buffer[(from - position) as usize..(to - position) as usize];
            self.blocks()?.read_exact_at(part, place + from - block)?;
        }
        Ok(())
    }

    fn put(&self, file: &Handle, mut position: u64, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let skipped = (position % BLOCK_BYTES) as usize;
            let (start, mut block) = (position - skipped as u64, [0; BLOCK]);
            let (part, rest) = bytes.split_at(bytes.len().min(BLOCK - skipped));
            self.fill(file, start, &mut block)?;
            block[skipped..skipped + part.len()].copy_from_slice(part);
            let (mut version, used) = (file.version.borrow_mut(), &self.0.blocks_len);
            let place = (version.written.entry(start))
                .or_insert_with(|| used.replace(used.get() + BLOCK_BYTES));
            (self.blocks()?.write_all_at(&block, *place)).map_err(in_temporary_folder)?;
            (position, bytes) = (position + part.len() as u64, rest);
            version.len = version.len.max(position);
        }
        Ok(())
    }
}

fn in_temporary_folder(error: io::Error) -> io::Error {
    let folder = std::env::temp_dir();
    io::Error::other(format!(
        "a working copy cannot be kept in {folder:?}: {error}. Set TMPDIR to another folder"
    ))
}

impl Disk for PretendDisk {
    type Handle = Handle;

    async fn open(&self, path: &Path, mode: Mode) -> io::Result<Handle> {
        let found = match self.entry(path) {
            Some(Entry::File(version)) => Ok(version),
            Some(_) => Err(ErrorKind::NotFound.into()),
            None => fs::metadata(path).map(|real| {
                Rc::new(RefCell::new(Version {
                    real_path: path.to_owned(),
                    real_len: real.len(),
                    len: real.len(),
                    written: BTreeMap::new(),
                }))
            }),
        };
        let version = match found {
            Err(error) if error.kind() == ErrorKind::NotFound && mode.create => Rc::default(),
            found => found?,
        };
        self.set(path, Entry::File(Rc::clone(&version)));
        let real = (version.borrow().real_len > 0).then(|| File::open(&version.borrow().real_path));
        let real = real.transpose()?.map(Rc::new);
        Ok(Handle { version, real })
    }

    async fn read(
        &self,
        file: &Handle,
        position: u64,
        mut buffer: Blocks,
        range: Range<usize>,
    ) -> io::Result<(Blocks, usize)> {
        let left = file.version.borrow().len.saturating_sub(position);
        let filled = left.min(range.len() as u64) as usize;
        self.fill(file, position, &mut buffer[range])?;
        Ok((buffer, filled))
    }

    async fn write<P: Payload>(
        &self,
        file: &Handle,
        mut position: u64,
        payload: P,
        _: Flush,
    ) -> io::Result<P> {
        for slice in payload.slices() {
            self.put(file, position, slice)?;
            position += slice.len() as u64;
        }
        Ok(payload)
    }

    async fn sync(&self, _: &Handle) -> io::Result<()> {
        Ok(())
    }

    async fn allocate(&self, file: &Handle, range: Range<u64>) -> io::Result<()> {
        let len = &mut file.version.borrow_mut().len;
        *len = range.end.max(*len);
        Ok(())
    }

    async fn truncate(&self, file: &Handle, len: u64) -> io::Result<()> {
        let rest = (len.next_multiple_of(BLOCK_BYTES) - len) as usize;
        if (file.version.borrow().written).contains_key(&(len - len % BLOCK_BYTES)) {
            self.put(file, len, &[0; BLOCK][..rest])?;
        }
        let mut version = file.version.borrow_mut();
        version.written.retain(|block, _| *block < len);
        (version.len, version.real_len) = (len, version.real_len.min(len));
        Ok(())
    }

    async fn len(&self, file: &Handle) -> io::Result<u64> {
        Ok(file.version.borrow().len)
    }

    async fn written_len(&self, _: &Handle) -> io::Result<u64> {
        Ok(0)
    }

    async fn create_folder(&self, path: &Path) -> io::Result<()> {
        self.set(path, Entry::Folder);
        Ok(())
    }

    async fn sync_folder(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    async fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        let mut paths = BTreeSet::new();
        match (fs::read_dir(path), self.entry(path)) {
            (Err(error), Some(Entry::Folder)) if error.kind() == ErrorKind::NotFound => {}
            (real, _) => {
                for entry in real? {
                    paths.insert(entry?.path());
                }
            }
        }
        let entries = self.0.entries.borrow();
        let below = (entries.range(path.to_owned()..)).take_while(|(it, _)| it.starts_with(path));
        for (child, entry) in below.filter(|(it, _)| it.parent() == Some(path)) {
            match entry {
                Entry::Removed => paths.remove(child),
                Entry::File(_) | Entry::Folder => paths.insert(child.clone()),
            };
        }
        let name = |path: PathBuf| Some(path.file_name()?.to_string_lossy().into_owned());
        Ok(paths.into_iter().filter_map(name).collect())
    }

    async fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let file = self.open(from, Mode::BUFFERED).await?;
        self.set(from, Entry::Removed);
        self.set(to, Entry::File(file.version));
        Ok(())
    }

    async fn remove(&self, path: &Path) -> io::Result<()> {
        for name in self.list(path).await.unwrap_or_default() {
            self.set(&path.join(name), Entry::Removed);
        }
        self.set(path, Entry::Removed);
        Ok(())
    }
}
