//! A shard's open segment files. The least recently used are closed first, and an unused one is
//! closed soon, so that descriptors follow activity and not the number of partitions.

use std::cell::{Cell, RefCell};
use std::num::NonZeroUsize;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};
use std::sync::Arc;

use lru::LruCache;

use crate::disk::{Disk, File, Mode};
use crate::error::{During, Error};
use crate::layout::{LogKey, Name, Part};

const UNUSED_MS: u64 = 10_000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    log: LogKey,
    generation: u32,
    name: Name,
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

#[derive(Clone, Copy)]
enum Revocation {
    Stale,
    Moved,
}

/// What lets I/O that runs apart from the store use a log's files. Once it is revoked, the same
/// paths may hold other batches, or none.
pub(crate) struct Permit {
    /// The base offset of its segment, unless it is for the whole log.
    segment: Option<i64>,
    revocation: Cell<Option<Revocation>>,
    writers: Weak<()>,
}

impl Permit {
    pub fn revoke(&self) {
        self.revocation.set(Some(Revocation::Stale));
    }

    pub fn check(&self) -> Result<(), Error> {
        match self.revocation.get() {
            Some(Revocation::Stale) => Err(Error::Stale),
            Some(Revocation::Moved) => Err(Error::Moved),
            None => Ok(()),
        }
    }
}

/// The permits that are out for one log.
#[derive(Default)]
pub(crate) struct Permits {
    granted: RefCell<Vec<Weak<Permit>>>,
    /// Cloned by each read that is writing a rebuilt index.
    writers: Rc<()>,
}

impl Permits {
    pub fn grant(&self, segment: Option<i64>) -> Rc<Permit> {
        let permit = Rc::new(Permit {
            segment,
            revocation: Cell::new(None),
            writers: Rc::downgrade(&self.writers),
        });
        let granted = &mut *self.granted.borrow_mut();
        if granted.len() == granted.capacity() {
            granted.retain(|other| other.strong_count() > 0);
            granted.shrink_to(2 * granted.len());
        }
        granted.push(Rc::downgrade(&permit));
        permit
    }

    /// For a truncation or a deletion.
    pub fn revoke_all(&self) {
        let granted = self.granted.take();
        (granted.iter().filter_map(Weak::upgrade)).for_each(|permit| permit.revoke());
    }

    /// For segments that are replaced or have expired.
    pub fn revoke(&self, base_offsets: Range<i64>) {
        for permit in self.granted.borrow().iter().filter_map(Weak::upgrade) {
            if permit.segment.is_some_and(|it| base_offsets.contains(&it)) {
                permit.revocation.set(Some(Revocation::Moved));
            }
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
    pub name: Name,
    /// None for the store's own I/O, which truncation and deletion wait for.
    pub permit: Option<Rc<Permit>>,
}

impl<D: Disk> SegmentFiles<D> {
    /// For a segment that takes appends, or took them.
    pub fn new(files: &Files<D>, home: &Home, base_offset: i64) -> Self {
        Self::named(files, home, Name::appended(base_offset))
    }

    pub fn named(files: &Files<D>, home: &Home, name: Name) -> Self {
        Self {
            files: files.clone(),
            home: home.clone(),
            name,
            permit: None,
        }
    }

    pub fn path(&self, part: Part) -> PathBuf {
        part.path(&self.home.folder, self.name)
    }

    /// Has a truncation or a removal wait for as long as the result is held.
    pub fn hold_for_writing(&self) -> Option<Rc<()>> {
        self.permit.as_ref()?.writers.upgrade()
    }

    pub fn check_permit(&self) -> Result<(), Error> {
        self.permit.as_deref().map_or(Ok(()), Permit::check)
    }

    pub async fn log(&self) -> Result<File<D>, Error> {
        self.open(Part::Log, Mode::DIRECT).await
    }

    pub async fn open(&self, part: Part, mode: Mode) -> Result<File<D>, Error> {
        self.check_permit()?;
        let (shared, key) = (&self.files.0, self.key(part, mode.direct));
        if let Some((file, used_ms)) = shared.open.borrow_mut().get_mut(&key) {
            *used_ms = shared.now_ms.get();
            return Ok(file.clone());
        }
        let file = File::open(&shared.disk, self.path(part), mode).await?;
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

    /// Removes the files, but not yet durably.
    pub async fn remove(&self) -> Result<(), Error> {
        for path in Part::ALL.map(|part| self.path(part)) {
            (self.files.disk().remove(&path).await).during("remove", &path)?;
        }
        Ok(())
    }

    fn key(&self, part: Part, direct: bool) -> Key {
        Key {
            log: self.home.key,
            generation: self.home.generation,
            name: self.name,
            part,
            direct,
        }
    }
}
