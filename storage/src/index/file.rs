//! The `.index` and `.timeindex` files: a header, then entry after entry, 16 bytes each.
//!
//! Entries are stored only for bytes that are already synced, and each has a checksum. So the files
//! need no sync of their own: an entry is either right or visibly bad, and a search that meets a
//! bad one rebuilds the files from the segment. Only a truncation makes right entries wrong, and it
//! cuts them off durably.

use zerocopy::little_endian::{I64, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::Entry;
use crate::block::BLOCK;
use crate::disk::{Disk, File, Flush, Mode};
use crate::error::Error;
use crate::files::SegmentFiles;
use crate::layout::{Name, Part};

/// The magic and the format version, in the place of an entry.
const HEADER: [u8; SLOT_BYTES] = *b"DHIX\x01\0\0\0\0\0\0\0\0\0\0\0";
const SLOT_BYTES: usize = size_of::<Slot>();
const SLOTS_PER_BLOCK: u32 = (BLOCK / SLOT_BYTES) as u32;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Slot {
    key: I64,
    position: U32,
    checksum: U32,
}

/// An entry as one of the two files has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Point {
    /// An offset or a timestamp.
    pub key: i64,
    pub position: u32,
}

impl Point {
    pub fn start_of(segment: Name) -> Self {
        Self {
            key: segment.base_offset,
            position: 0,
        }
    }
}

impl Entry {
    /// For the place where a batch of a segment ends.
    pub(crate) fn at(end: Point, segment: Name, earlier_max_timestamp: i64) -> Self {
        Self {
            offset_delta: (end.key - segment.base_offset) as u32,
            position: end.position,
            earlier_max_timestamp,
        }
    }

    pub(crate) fn point(&self, part: Part, base_offset: i64) -> Point {
        Point {
            key: match part {
                Part::TimeIndex => self.earlier_max_timestamp,
                _ => base_offset + i64::from(self.offset_delta),
            },
            position: self.position,
        }
    }
}

impl Slot {
    /// Covers the entry's number too, so that a misplaced write does not pass.
    fn checksum(&self, number: u32) -> u32 {
        crc32c::crc32c_append(number, &self.as_bytes()[..SLOT_BYTES - size_of::<u32>()])
    }
}

/// The length of a file of so many entries.
pub(crate) fn bytes(entries: u32) -> u64 {
    u64::from(entries + 1) * SLOT_BYTES as u64
}

/// Writes entries to both files, the first of them as entry number `first`. A failure is only
/// logged: what it leaves out is rebuilt when a search needs it.
pub(crate) async fn store<D: Disk>(segment: &SegmentFiles<D>, first: u32, entries: &[Entry]) {
    let _held = segment.hold_for_writing();
    match try_store(segment, first, entries).await {
        Ok(()) | Err(Error::Stale | Error::Moved) => {}
        Err(error) => tracing::warn!("{error}"),
    }
}

async fn try_store<D: Disk>(
    segment: &SegmentFiles<D>,
    first: u32,
    entries: &[Entry],
) -> Result<(), Error> {
    for part in [Part::Index, Part::TimeIndex] {
        let mut bytes = Vec::with_capacity((entries.len() + 1) * SLOT_BYTES);
        let mut position = self::bytes(first);
        if first == 0 {
            bytes.extend(HEADER);
            position = 0;
        }
        for (number, entry) in (first..).zip(entries) {
            let point = entry.point(part, segment.name.base_offset);
            let mut slot = Slot {
                key: point.key.into(),
                position: point.position.into(),
                checksum: 0.into(),
            };
            slot.checksum = slot.checksum(number).into();
            bytes.extend(slot.as_bytes());
        }
        let file = segment.open(part, Mode::BUFFERED.or_create()).await?;
        file.write(position, bytes, Flush::Later).await?;
    }
    Ok(())
}

/// The entries in the block that starts at `first_slot`, with the number of the first. Gives none if
/// any of them is bad or missing.
fn parse_block(block: &[u8], first_slot: u32, stored: u32) -> Option<(u32, Vec<Point>)> {
    if first_slot == 0 && !block.starts_with(&HEADER) {
        return None;
    }
    let slots = <[Slot]>::ref_from_bytes(block).expect("a block is whole slots");
    let numbers = first_slot.saturating_sub(1)..stored.min(first_slot + SLOTS_PER_BLOCK - 1);
    let point = |number: u32| {
        let slot = &slots[(number + 1 - first_slot) as usize];
        (slot.position != 0 && slot.checksum == slot.checksum(number)).then(|| Point {
            key: slot.key.get(),
            position: slot.position.get(),
        })
    };
    Some((numbers.start, numbers.map(point).collect::<Option<_>>()?))
}

/// A file that is missing or cannot be read is as good as a damaged one.
fn unless_damaged<T>(outcome: Result<T, Error>) -> Result<Option<T>, Error> {
    match outcome {
        Err(error) if error.casts_doubt() => Ok(None),
        outcome => outcome.map(Some),
    }
}

async fn read_block<D: Disk>(
    file: impl Future<Output = Result<File<D>, Error>>,
    number: u32,
    stored: u32,
) -> Result<Option<(u32, Vec<Point>)>, Error> {
    let first_slot = (number + 1) / SLOTS_PER_BLOCK * SLOTS_PER_BLOCK;
    let position = u64::from(first_slot) * SLOT_BYTES as u64;
    let block = unless_damaged(async { file.await?.read(position, BLOCK).await }.await)?;
    Ok(block.and_then(|(block, _)| parse_block(&block, first_slot, stored)))
}

/// Reads the stored entries in the block that holds entry `number`, as [`parse_block`] gives them.
pub(crate) async fn load_block<D: Disk>(
    segment: &SegmentFiles<D>,
    part: Part,
    number: u32,
    stored: u32,
) -> Result<Option<(u32, Vec<Point>)>, Error> {
    read_block(segment.open(part, Mode::BUFFERED), number, stored).await
}

/// The same block of both files, as each entry by offset and by time. It leaves no descriptor in the cache.
pub(crate) async fn load_pairs<D: Disk>(
    segment: &SegmentFiles<D>,
    number: u32,
    stored: u32,
) -> Result<Option<Vec<(Point, Point)>>, Error> {
    let (disk, mode) = (segment.files.disk(), Mode::BUFFERED.read_only());
    let read = |part| read_block(File::open(disk, segment.path(part), mode), number, stored);
    let both = read(Part::Index).await?.zip(read(Part::TimeIndex).await?);
    Ok(both.map(|((_, offsets), (_, times))| offsets.into_iter().zip(times).collect()))
}
