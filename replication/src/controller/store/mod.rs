//! The controller's durable log of opaque frames: a snapshot, and the appends since.
//!
//! Two files of one size take turns. The current one, `GENERATION.raft`, takes appends. A snapshot
//! is written into the other, `spare`, which is then renamed to the next generation, and the old
//! file becomes the spare. Both are allocated ahead, so appends into the reserve, and the snapshots
//! that win the reserve back, need no free disk: a full node can restart and delete topics any
//! number of times.
//!
//! What a call has returned `Ok` for survives power loss. After an `Err`, the files' state is
//! unknown and the store must not be used again.

mod aside;
mod folder;
mod format;
mod job;
mod memory;
#[cfg(test)]
mod tests;

use std::io;
use std::path::Path;

pub(super) use aside::Remains;
pub(super) use folder::DiskFolder;
pub use folder::Folder;
pub(super) use job::{Change, Owner, Work};
pub use job::{Job, Stored};
pub use memory::MemoryFolder;

use super::Error;
use format::{Fault, MARK_POSITIONS};

const SPARE: &str = "spare";
/// The first file's name until it is whole. It is not [`SPARE`], so that a folder with only a
/// spare is known to have lost its log.
const FOUNDING: &str = "founding";
const LOG_IS_MISSING: &str = "its .raft file is missing";

const GROWTH_BYTES: u64 = 1 << 20;
/// The room that only changes which do not grow the state may use.
const RESERVE_BYTES: u64 = 512 << 10;
/// The part of the reserve that only a start may use.
const START_RESERVE_BYTES: u64 = 32 << 10;
/// Appends below this are not worth a snapshot.
const SNAPSHOT_AFTER_BYTES: u64 = 256 << 10;

/// How far a write may dig into the room that is kept for a full disk.
#[derive(Clone, Copy, Debug)]
pub(super) enum Claim {
    /// It makes the next snapshot larger.
    Growth,
    /// It does not, so that snapshot returns its room.
    Upkeep,
    /// The node cannot run without it.
    Start,
}

/// How full the store is.
#[derive(Clone, Copy, Debug)]
pub(super) struct Room {
    capacity: u64,
    snapshot_end: u64,
    end: u64,
}

impl Room {
    /// Whether an append of `payload_bytes` fits the files as they are.
    pub fn fits(&self, payload_bytes: usize, claim: Claim) -> bool {
        self.needed(payload_bytes, claim) <= self.capacity
    }

    /// Whether the appends have outgrown the snapshot, or eaten far into the reserve.
    pub fn wants_snapshot(&self) -> bool {
        let appended = self.end - self.snapshot_end;
        appended >= self.snapshot_end.max(SNAPSHOT_AFTER_BYTES)
            || (appended > 0 && self.end + RESERVE_BYTES / 2 > self.capacity)
    }

    fn needed(&self, payload_bytes: usize, claim: Claim) -> u64 {
        let untouchable = match claim {
            Claim::Growth => RESERVE_BYTES,
            Claim::Upkeep => START_RESERVE_BYTES,
            Claim::Start => 0,
        };
        self.end + format::frame_bytes(payload_bytes) + untouchable
    }
}

/// The controller's files. Its calls block on the disk, so it needs a thread of its own.
pub struct Store {
    folder: Box<dyn Folder>,
    generation: u64,
    /// The length of each file.
    capacity: u64,
    snapshot_end: u64,
    end: u64,
    /// The mark to overwrite next. The other one stands if that write is torn.
    stale_mark: usize,
}

/// The snapshot and the appends of the store in `dir`, read without changing it.
pub(super) fn read_stopped(dir: &Path) -> Result<Vec<Vec<u8>>, Error> {
    let newest = (names_in(dir)?.iter().filter_map(|it| generation_of(it))).max();
    let newest = newest.ok_or_else(|| Error::damaged(dir, LOG_IS_MISSING))?;
    let path = dir.join(name_of(newest));
    let file = std::fs::read(&path).map_err(|source| Error::io("read", &path, source))?;
    let contents = format::parse(newest, &file).map_err(|fault| fault_in(&path, fault))?;
    Ok(contents.payloads.into_iter().map(<[u8]>::to_vec).collect())
}

/// What is left of each file in `dir`, oldest first, read without changing it.
pub(super) fn remains_of_stopped(dir: &Path) -> Result<Vec<Remains>, Error> {
    aside::remains(dir, &names_in(dir)?, |name| std::fs::read(dir.join(name)))
}

fn names_in(dir: &Path) -> Result<Vec<String>, Error> {
    match folder::list(dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        listed => listed.map_err(|source| Error::io("read", dir, source)),
    }
}

fn fault_in(path: &Path, fault: Fault) -> Error {
    match fault {
        Fault::Newer { version } => Error::NewerFormat {
            path: path.to_owned(),
            found: version,
            supported: format::VERSION,
        },
        Fault::Damaged { position } => Error::damaged(
            path,
            format!("the block at byte {position} is not as it was written"),
        ),
    }
}

impl Store {
    /// It takes no job before it has been opened.
    pub(super) fn new(folder: Box<dyn Folder>) -> Self {
        Self {
            folder,
            generation: 0,
            capacity: GROWTH_BYTES,
            snapshot_end: 0,
            end: 0,
            stale_mark: 0,
        }
    }

    /// Recovers the log, or begins one with the frame from `first`. Returns the snapshot and the
    /// appends since, all durable.
    pub(super) fn open(&mut self, first: impl FnOnce() -> Vec<u8>) -> Result<Vec<Vec<u8>>, Error> {
        let names = self.names()?;
        let mut generations: Vec<u64> = names
            .iter()
            .filter_map(|name| generation_of(name))
            .collect();
        generations.sort_unstable();

        let payloads = if let Some(newest) = generations.pop() {
            self.recover(newest, &generations)?
        } else if names.iter().any(|name| name == SPARE) {
            return Err(Error::damaged(self.path(), LOG_IS_MISSING));
        } else {
            let snapshot = first();
            if !self.begin_generation(FOUNDING, &snapshot)? {
                return Err(self.disk_full());
            }
            vec![snapshot]
        };
        // A new store has no spare, and a copied one may be sparse. If the disk is too full to put
        // that right, snapshots wait until it is not.
        self.allocate_both(self.capacity)?;
        Ok(payloads)
    }

    pub(super) fn room(&self) -> Room {
        Room {
            capacity: self.capacity,
            snapshot_end: self.snapshot_end,
            end: self.end,
        }
    }

    pub(super) fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Whether an append of `payload_bytes` will find room, growing the files if need be.
    fn make_room(&mut self, payload_bytes: usize, claim: Claim) -> Result<bool, Error> {
        let needed = self.room().needed(payload_bytes, claim);
        let capacity = needed.next_multiple_of(GROWTH_BYTES);
        if needed > self.capacity && self.allocate_both(capacity)? {
            self.capacity = capacity;
        }
        Ok(needed <= self.capacity)
    }

    /// Appends one frame, which a crash leaves whole or absent.
    fn append(&mut self, payload: &[u8]) -> Result<(), Error> {
        if !self.make_room(payload.len(), Claim::Start)? {
            return Err(self.disk_full());
        }
        let name = name_of(self.generation);
        let frame = format::frame(self.generation, self.end, payload);
        self.write_durably(&name, self.end, &frame)?;
        self.end += frame.len() as u64;
        self.move_mark()
    }

    /// A second sync buys certainty: damage to the last frame can never pass for a torn tail.
    fn move_mark(&mut self) -> Result<(), Error> {
        let position = MARK_POSITIONS[self.stale_mark];
        let mark = format::mark(self.generation, position, self.end);
        self.write_durably(&name_of(self.generation), position, &mark)?;
        self.stale_mark ^= 1;
        Ok(())
    }

    /// Replaces everything with `snapshot`. Returns `false`, having changed nothing, if the disk
    /// has no room for it.
    fn replace(&mut self, snapshot: &[u8]) -> Result<bool, Error> {
        let old = name_of(self.generation);
        let replaced = self.begin_generation(SPARE, snapshot)?;
        if replaced {
            self.recycle(&old)?;
        }
        Ok(replaced)
    }

    fn recover(&mut self, generation: u64, older: &[u64]) -> Result<Vec<Vec<u8>>, Error> {
        let name = name_of(generation);
        let path = self.path().join(&name);
        let (file, length) = self.io("read", &name, |folder, name| folder.read(name))?;
        let contents = format::parse(generation, &file).map_err(|fault| fault_in(&path, fault))?;
        if contents.torn_tail {
            tracing::warn!(
                ?path,
                position = contents.end,
                "cut a half-written metadata change, which was never acknowledged"
            );
        }
        self.generation = generation;
        self.capacity = length;
        self.snapshot_end = contents.snapshot_end;
        self.end = contents.end;
        self.stale_mark = contents.stale_mark;

        // A killed process may have left a frame or a rename in the page cache only.
        if contents.end > contents.durable_end {
            self.io("sync", &name, |folder, name| folder.sync_file(name))?;
            self.move_mark()?;
        }
        self.sync_names()?;
        older
            .iter()
            .try_for_each(|&generation| self.recycle(&name_of(generation)))?;
        Ok(contents.payloads.into_iter().map(<[u8]>::to_vec).collect())
    }

    /// Makes the file `draft` the next generation, holding `snapshot`. Returns `false` for want of room.
    fn begin_generation(&mut self, draft: &str, snapshot: &[u8]) -> Result<bool, Error> {
        let generation = self.generation + 1;
        let file = format::file(format::VERSION, generation, snapshot);
        let end = file.len() as u64;
        let capacity = self.capacity.max(end);
        // Nothing reads a draft and the next attempt rewrites it, so it may fail harmlessly.
        let drafted = self
            .allocate(draft, capacity)
            .and_then(|()| self.write_durably(draft, 0, &file));
        if !found_room(drafted)? {
            return Ok(false);
        }
        self.io("rename", draft, |folder, draft| {
            folder.rename(draft, &name_of(generation))
        })?;
        self.sync_names()?;
        (self.generation, self.capacity, self.snapshot_end, self.end) =
            (generation, capacity, end, end);
        Ok(true)
    }

    /// Needs no sync: if the rename is lost, the next start finds an older generation and repeats it.
    fn recycle(&mut self, name: &str) -> Result<(), Error> {
        self.io("rename", name, |folder, name| folder.rename(name, SPARE))
    }

    fn allocate_both(&mut self, bytes: u64) -> Result<bool, Error> {
        // The spare goes first, because a start takes the current file's length for the capacity.
        let current = name_of(self.generation);
        found_room(
            self.allocate(SPARE, bytes)
                .and_then(|()| self.allocate(&current, bytes)),
        )
    }

    fn allocate(&mut self, name: &str, bytes: u64) -> Result<(), Error> {
        self.io("allocate", name, |folder, name| {
            folder.allocate(name, bytes)
        })
    }

    fn write_durably(&mut self, name: &str, position: u64, bytes: &[u8]) -> Result<(), Error> {
        self.io("write", name, |folder, name| {
            folder.write(name, position, bytes)
        })?;
        self.io("sync", name, |folder, name| folder.sync_file(name))
    }

    fn names(&mut self) -> Result<Vec<String>, Error> {
        self.io("list", "", |folder, _| folder.list())
    }

    fn sync_names(&mut self) -> Result<(), Error> {
        self.io("sync", "", |folder, _| folder.sync_names())
    }

    fn io<T>(
        &mut self,
        action: &'static str,
        name: &str,
        run: impl FnOnce(&mut dyn Folder, &str) -> io::Result<T>,
    ) -> Result<T, Error> {
        run(&mut *self.folder, name)
            .map_err(|source| Error::io(action, self.path().join(name), source))
    }

    fn disk_full(&self) -> Error {
        Error::DiskFull {
            path: self.path().to_owned(),
        }
    }
}

fn found_room(result: Result<(), Error>) -> Result<bool, Error> {
    match result {
        Err(error) if error.is_disk_full() => Ok(false),
        result => result.map(|()| true),
    }
}

fn name_of(generation: u64) -> String {
    format!("{generation:010}.raft")
}

fn generation_of(name: &str) -> Option<u64> {
    let generation = name.strip_suffix(".raft")?.parse().ok()?;
    (name == name_of(generation)).then_some(generation)
}
