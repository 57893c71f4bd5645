//! A shard's open segment files. The least recently used are closed first, and an unused one is
//! closed soon, so that descriptors follow activity and not the number of partitions.

use std::cell::{Cell, RefCell};
use std::num::NonZeroUsize;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use lru::LruCache;

use crate::disk::{Disk, File, Mode};
use crate::error::Error;
use crate::layout::{LogKey, Part};

const UNUSED_MS: u64 = 10_000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    log: LogKey,
    generation: u32,
    base_offset: i64,
    part: Part,
    direct: bool,
}

struct Shared<D: Disk> {
    disk: D,
    /// Each file with the time of its last use.
    open: RefCell<LruCache<Key, (File<D>, u64)>>,
    now_ms: Cell<u64>,
}

#[derive(Clone)]
pub(crate) struct Files<D: Disk>(Rc<Shared<D>>);

impl<D: Disk> Files<D> {
    pub fn new(disk: D, capacity: usize) -> Self {
        let capacity = NonZeroUsize::new(capacity).unwrap_or(NonZeroUsize::MIN);
        Self(Rc::new(Shared {
            disk,
            open: RefCell::new(LruCache::new(capacity)),
            now_ms: Cell::new(0),
        }))
    }

    pub fn disk(&self) -> &D {
        &self.0.disk
    }

    pub fn is_empty(&self) -> bool {
        self.0.open.borrow().is_empty()
    }

    pub fn close_unused(&self, now_ms: u64) {
        self.0.now_ms.set(now_ms);
        let mut open = self.0.open.borrow_mut();
        while (open.peek_lru()).is_some_and(|(_, (_, used_ms))| used_ms + UNUSED_MS <= now_ms) {
            open.pop_lru();
        }
    }
}

/// Which log some files belong to, and where they are.
#[derive(Clone, Debug)]
pub(crate) struct Home {
    pub key: LogKey,
    /// Rises when a partition's log is deleted or truncated, which voids the journal's records of it.
    pub generation: u32,
    pub folder: Arc<Path>,
}

/// What lets reads, which run apart from the store, use a log's files until it is truncated or
/// deleted. After that, the same paths may hold other batches.
#[derive(Default)]
pub(crate) struct Permit {
    is_revoked: Cell<bool>,
    /// Cloned by each read that is writing a rebuilt index.
    writers: Rc<()>,
}

impl Permit {
    pub fn revoke(&self) {
        self.is_revoked.set(true);
    }

    pub fn check(&self) -> Result<(), Error> {
        match self.is_revoked.get() {
            true => Err(Error::Stale),
            false => Ok(()),
        }
    }

    pub fn is_writing(&self) -> bool {
        Rc::strong_count(&self.writers) > 1
    }
}

/// The way to the files of one segment.
#[derive(Clone)]
pub(crate) struct SegmentFiles<D: Disk> {
    pub files: Files<D>,
    pub home: Home,
    pub base_offset: i64,
    /// None for the store's own I/O, which truncation and deletion wait for.
    pub permit: Option<Rc<Permit>>,
}

impl<D: Disk> SegmentFiles<D> {
    pub fn new(files: &Files<D>, home: &Home, base_offset: i64) -> Self {
        Self {
            files: files.clone(),
            home: home.clone(),
            base_offset,
            permit: None,
        }
    }

    /// Has a truncation wait for as long as the result is held.
    pub fn hold_for_writing(&self) -> Option<Rc<()>> {
        (self.permit.as_ref()).map(|permit| Rc::clone(&permit.writers))
    }

    fn check_permit(&self) -> Result<(), Error> {
        self.permit.as_deref().map_or(Ok(()), Permit::check)
    }

    pub async fn log(&self) -> Result<File<D>, Error> {
        self.open(Part::Log, Mode::DIRECT).await
    }

    pub async fn index(&self, part: Part) -> Result<File<D>, Error> {
        self.open(part, Mode::BUFFERED.or_create()).await
    }

    pub async fn open(&self, part: Part, mode: Mode) -> Result<File<D>, Error> {
        self.check_permit()?;
        let (shared, key) = (&self.files.0, self.key(part, mode.direct));
        if let Some((file, used_ms)) = shared.open.borrow_mut().get_mut(&key) {
            *used_ms = shared.now_ms.get();
            return Ok(file.clone());
        }
        let path = part.path(&self.home.folder, self.base_offset);
        let file = File::open(&shared.disk, path, mode).await?;
        self.check_permit()?;
        (shared.open.borrow_mut()).put(key, (file.clone(), shared.now_ms.get()));
        Ok(file)
    }

    pub fn close(&self) {
        let mut open = self.files.0.open.borrow_mut();
        open.pop(&self.key(Part::Log, true));
        for part in Part::ALL {
            open.pop(&self.key(part, false));
        }
    }

    fn key(&self, part: Part, direct: bool) -> Key {
        Key {
            log: self.home.key,
            generation: self.home.generation,
            base_offset: self.base_offset,
            part,
            direct,
        }
    }
}
