//! A shard's journal: a ring of [frames](crate::frame) in one recycled file, each holding the small
//! pending ranges of many partitions, so that one durable write acknowledges them all.
//!
//! This file keeps the ring's accounts and lays out its records, without I/O. One frame is in
//! flight at a time, and whatever arrives meanwhile goes into the next.

pub(crate) mod replay;

use std::ops::Range;

use uuid::Uuid;
use zerocopy::little_endian::{I32, I64, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::block::{BLOCK, Blocks};
use crate::files::Home;
use crate::frame::{self, Label};
use crate::layout::LogKey;
use crate::log::tail::Tail;

pub(crate) const RECORD_HEADER_BYTES: usize = size_of::<RecordHeader>();
/// The most that a part-filled block takes in a frame of its own, with a skip at the ring's end.
pub(crate) const LONE_RECORD_BYTES: usize = 3 * BLOCK;
pub(crate) const MAX_FRAME_BYTES: usize = 2 << 20;

/// The first durable write to reserved space also writes the file's metadata, which makes it half as
/// long again. So on the ring's first lap, a small frame takes zeroes along for those that follow.
const PRIMING_BYTES: usize = 128 << 10;
const LARGEST_PRIMING_FRAME: usize = PRIMING_BYTES / 4;

/// In the search for a longer ring. If none of them will do, the next lap has others.
const MAX_LAP_COUNTS_TRIED: usize = 64;

/// A place in a journal, in bytes since the start, so that it also counts the laps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Lsn(pub u64);

impl Lsn {
    /// Where the frame goes that follows one ending here. A last lone block is skipped, because it
    /// could not hold a block of data.
    fn next_frame(self, ring_bytes: u64) -> Self {
        match ring_bytes - self.0 % ring_bytes {
            left if left <= BLOCK as u64 => Self(self.0 + left),
            _ => self,
        }
    }
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct RecordHeader {
    topic: [u8; 16],
    partition: I32,
    generation: U32,
    segment: I64,
    position: U32,
    len: U32,
}

/// Some bytes of a segment.
pub(crate) struct Record<'a> {
    pub key: LogKey,
    pub generation: u32,
    /// The segment's base offset.
    pub segment: i64,
    pub position: u32,
    pub bytes: &'a [u8],
}

/// The records in a frame's payload.
pub(crate) fn records(mut payload: &[u8]) -> impl Iterator<Item = Record<'_>> {
    std::iter::from_fn(move || {
        let (header, rest) = RecordHeader::ref_from_prefix(payload).ok()?;
        let bytes;
        (bytes, payload) = rest.split_at_checked(header.len.get() as usize)?;
        Some(Record {
            key: LogKey {
                topic: Uuid::from_bytes(header.topic),
                partition: header.partition.get(),
            },
            generation: header.generation.get(),
            segment: header.segment.get(),
            position: header.position.get(),
            bytes,
        })
    })
}

/// A frame being filled.
pub(crate) struct Draft {
    buffer: Blocks,
    filled: usize,
    lsn: Lsn,
    pub needs_sync: bool,
}

impl Draft {
    pub fn lsn(&self) -> Lsn {
        self.lsn
    }

    /// Adds a range of a segment, or at least a block of it, and gives what it added.
    pub fn add(
        &mut self,
        home: &Home,
        segment: i64,
        tail: &Tail,
        range: Range<u32>,
    ) -> Option<Range<u32>> {
        let start = self.filled + RECORD_HEADER_BYTES;
        let len = range.len().min(self.buffer.len().checked_sub(start)?);
        if len < range.len().min(BLOCK) {
            return None;
        }
        let header = RecordHeader {
            topic: home.key.topic.into_bytes(),
            partition: home.key.partition.into(),
            generation: home.generation.into(),
            segment: segment.into(),
            position: range.start.into(),
            len: (len as u32).into(),
        };
        self.buffer[self.filled..start].copy_from_slice(header.as_bytes());
        self.filled = start + len;
        tail.copy_to(range.start, &mut self.buffer[start..self.filled]);
        Some(range.start..range.start + len as u32)
    }
}

pub(crate) struct Journal {
    salt: u64,
    ring_bytes: u64,
    /// The length that the ring is about to have.
    longer_bytes: Option<u64>,
    frame_limit_bytes: usize,
    /// The file has been written this far.
    primed_bytes: u64,
    /// Frames before this may be overwritten.
    reusable: Lsn,
    /// Frames before this are durable.
    durable: Lsn,
    next: Lsn,
    /// Away while a frame is in flight.
    buffer: Option<Blocks>,
}

impl Journal {
    pub fn new(salt: u64, ring_bytes: u64, primed_bytes: u64) -> Self {
        let frame_limit_bytes = MAX_FRAME_BYTES.min(ring_bytes as usize / 16 / BLOCK * BLOCK);
        Self {
            salt,
            ring_bytes,
            longer_bytes: None,
            frame_limit_bytes,
            primed_bytes,
            reusable: Lsn(0),
            durable: Lsn(0),
            next: Lsn(0),
            buffer: Some(Blocks::holding(frame_limit_bytes)),
        }
    }

    pub fn ring_bytes(&self) -> u64 {
        self.ring_bytes
    }

    /// Where the lap of the next frame began.
    fn lap_start(&self) -> u64 {
        self.next.0 - self.next.0 % self.ring_bytes
    }

    /// A longer ring, of up to `most_bytes`, in which every frame that is needed lies where it does
    /// now. They must all be of this lap, and a lap of the longer ring must begin where this one did.
    pub fn longer_ring(&self, most_bytes: u64, promised_bytes: usize) -> Option<u64> {
        let least_bytes = self.ring_bytes / 2 * 3;
        if most_bytes < least_bytes
            || self.longer_bytes.is_some()
            || self.reusable.0 < self.lap_start()
            || self.next.0 % self.ring_bytes + promised_bytes as u64 > self.ring_bytes / 4 * 3
        {
            return None;
        }
        let before = self.lap_start();
        if before == 0 {
            return Some(most_bytes);
        }
        let laps = (before.div_ceil(most_bytes)..=before / least_bytes).take(MAX_LAP_COUNTS_TRIED);
        (laps
            .into_iter()
            .find(|laps| before.is_multiple_of(laps * BLOCK as u64)))
        .map(|laps| before / laps)
    }

    /// Keeps frames within this lap until [`Journal::finish_lengthening`].
    pub fn begin_lengthening(&mut self, longer_bytes: u64) {
        assert!(self.lap_start().is_multiple_of(longer_bytes));
        self.longer_bytes = Some(longer_bytes);
    }

    /// Takes in that a durable checkpoint has the new length, if there is one.
    pub fn finish_lengthening(&mut self) {
        self.ring_bytes = self.longer_bytes.take().unwrap_or(self.ring_bytes);
    }

    pub fn next(&self) -> Lsn {
        self.next
    }

    pub fn durable(&self) -> Lsn {
        self.durable
    }

    pub fn reusable(&self) -> Lsn {
        self.reusable
    }

    pub fn used_bytes(&self) -> u64 {
        self.next.0 - self.reusable.0
    }

    /// What no frame may take. While the ring is lengthened, that is all of this lap so far and its
    /// last blocks: a frame that ended the lap would be followed by one that the two lengths put apart.
    fn closed_bytes(&self) -> u64 {
        match self.longer_bytes {
            Some(_) => self.next.0 % self.ring_bytes + 2 * BLOCK as u64,
            None => self.used_bytes(),
        }
    }

    /// Whether this many more bytes may be promised. The last eighth is never promised: it takes
    /// the frames' headers and padding.
    pub fn has_room(&self, bytes: usize) -> bool {
        self.closed_bytes() + bytes as u64 <= self.ring_bytes / 8 * 7
    }

    /// Starts the next frame, unless one is in flight or the ring is full.
    pub fn draft(&mut self) -> Option<Draft> {
        let free = self.ring_bytes.saturating_sub(self.closed_bytes());
        let room = free.min(self.ring_bytes - self.next.0 % self.ring_bytes) as usize;
        let mut buffer = self.buffer.take_if(|_| room >= 2 * BLOCK)?;
        buffer.resize(room.min(self.frame_limit_bytes));
        Some(Draft {
            buffer,
            filled: frame::HEADER_BYTES,
            lsn: self.next,
            needs_sync: false,
        })
    }

    /// Gives a draft its place, and says where in the file to write it. An empty one is dropped.
    pub fn seal(&mut self, draft: Draft) -> Option<(u64, Blocks)> {
        let (mut buffer, payload_bytes) = (draft.buffer, draft.filled - frame::HEADER_BYTES);
        if payload_bytes == 0 {
            self.buffer = Some(buffer);
            return None;
        }
        let room = buffer.len();
        buffer.resize(draft.filled);
        let label = Label {
            version: frame::FIRST_VERSION,
            salt: self.salt,
            place: draft.lsn.0,
            mark: self.durable.0,
        };
        frame::seal(&mut buffer, payload_bytes, label);
        self.next = Lsn(draft.lsn.0 + buffer.len() as u64).next_frame(self.ring_bytes);
        let position = draft.lsn.0 % self.ring_bytes;
        self.prime(position, &mut buffer, room);
        Some((position, buffer))
    }

    /// A header that says how far the journal is durable, for the next frame's place, and where in the
    /// file that is. It is no frame, and the next one overwrites it.
    pub fn voucher(&mut self) -> Option<(u64, Blocks)> {
        let mut buffer = self.draft()?.buffer;
        buffer.resize(BLOCK);
        let label = Label {
            version: frame::FIRST_VERSION,
            salt: self.salt,
            place: u64::MAX,
            mark: self.durable.0,
        };
        frame::seal(&mut buffer, 0, label);
        Some((self.next.0 % self.ring_bytes, buffer))
    }

    /// Adds zeroes to a frame, up to `room`, which is free space in the ring.
    fn prime(&mut self, position: u64, frame: &mut Blocks, room: usize) {
        let len = frame.len();
        if position + len as u64 > self.primed_bytes && len <= LARGEST_PRIMING_FRAME {
            frame.resize(room.min(len + PRIMING_BYTES));
            frame[len..].fill(0);
        }
        self.primed_bytes = self.primed_bytes.max(position + frame.len() as u64);
    }

    pub fn handle_written(&mut self, buffer: Blocks) {
        self.buffer = Some(buffer);
    }

    /// Takes in that every frame sealed so far is durable.
    pub fn handle_synced(&mut self) {
        self.durable = self.next;
    }

    /// Takes in that a durable checkpoint needs no frame before `lsn`.
    pub fn release(&mut self, lsn: Lsn) {
        assert!(self.reusable <= lsn && lsn <= self.durable);
        self.reusable = lsn;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RING: u64 = 256 << 20;

    #[test]
    fn a_longer_ring_keeps_every_needed_frame_in_its_place() {
        for (reusable, next, expected) in [
            (0, RING / 2, Some(8 * RING)),
            (0, RING / 8 * 7, None),
            (RING, RING + 4096, None),
            (2 * RING, 2 * RING + 4096, Some(2 * RING)),
            (3 * RING - 4096, 3 * RING + 4096, None),
            (17 * RING, 17 * RING + 4096, Some(17 * RING / 4)),
        ] {
            let mut journal = Journal::new(0, RING, 0);
            (journal.reusable, journal.next) = (Lsn(reusable), Lsn(next));
            let longer = journal.longer_ring(8 * RING, 0);
            assert_eq!(longer, expected, "{reusable}..{next}");
            assert!(longer.is_none_or(|longer| next % longer == next % RING));
        }
    }
}
