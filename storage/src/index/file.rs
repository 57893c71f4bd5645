//! The `.index` and `.timeindex` files: a header, then entry after entry, 16 bytes each.
//!
//! Entries are stored only for bytes that are already synced, and each has a checksum. So the files
//! need no sync of their own: an entry is either right or visibly bad, and a search that meets a
//! bad one rebuilds the files from the segment. Only a truncation makes right entries wrong, and it
//! cuts them off durably.

use zerocopy::little_endian::{I64, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::{Entry, Index};
use crate::block::BLOCK;
use crate::disk::{Disk, Flush, Mode};
use crate::error::Error;
use crate::files::SegmentFiles;
use crate::layout::Part;
use crate::window::Window;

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

impl Entry {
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

/// Reads the stored entries in the block that holds entry `number`, with the number of the first.
/// Gives none if any of them is bad or missing.
pub(crate) async fn load_block<D: Disk>(
    segment: &SegmentFiles<D>,
    part: Part,
    number: u32,
    stored: u32,
) -> Result<Option<(u32, Vec<Point>)>, Error> {
    let first_slot = (number + 1) / SLOTS_PER_BLOCK * SLOTS_PER_BLOCK;
    let file = match segment.open(part, Mode::BUFFERED).await {
        Err(error) if error.is_not_found() => return Ok(None),
        opened => opened?,
    };
    let position = u64::from(first_slot) * SLOT_BYTES as u64;
    let (block, _) = file.read(position, BLOCK).await?;
    let slots = <[Slot]>::ref_from_bytes(&block).expect("a block is whole slots");
    let numbers = first_slot.saturating_sub(1)..stored.min(first_slot + SLOTS_PER_BLOCK - 1);
    let point = |number: u32| {
        let slot = &slots[(number + 1 - first_slot) as usize];
        (slot.position != 0 && slot.checksum == slot.checksum(number)).then(|| Point {
            key: slot.key.get(),
            position: slot.position.get(),
        })
    };
    let points: Option<Vec<Point>> = numbers.clone().map(point).collect();
    Ok(points.map(|points| (numbers.start, points)))
}

/// Works out the first `count` entries from the segment's batches, and stores them.
pub(crate) async fn rebuild<D: Disk>(
    segment: &SegmentFiles<D>,
    count: u32,
) -> Result<Vec<Entry>, Error> {
    let mut window = Window::over(segment.log().await?).await?;
    let path = window.file.path.clone();
    tracing::warn!("rebuilding the indexes of {path:?}, which are missing or damaged");
    let mut index = Index::default();
    let (mut position, mut offset, mut max_timestamp) = (0, segment.name.base_offset, i64::MIN);
    while index.len() < count {
        let Some(header) = window
            .batch(position, segment.offsets_after(offset))
            .await?
        else {
            return Err(Error::broken_batch(&path, position.into()));
        };
        position += header.total_bytes() as u32;
        offset = header.next_offset();
        max_timestamp = max_timestamp.max(header.greatest_timestamp());
        index.offer(Entry {
            offset_delta: (offset - segment.name.base_offset) as u32,
            position,
            earlier_max_timestamp: max_timestamp,
        });
    }
    store(segment, 0, &index.recent).await;
    Ok(index.recent)
}
