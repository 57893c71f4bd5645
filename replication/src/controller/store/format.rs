//! The bytes of the store's file, and what recovery makes of them. No I/O.
//!
//! | Block (4 KiB) | Holds |
//! |---|---|
//! | 0 | magic, format version, and a checksum of the two |
//! | 1 and 2 | a *mark* each: a frame that says how far the file is durable |
//! | 3 onwards | frames: a snapshot, then each append |
//!
//! A frame starts a block, so a torn write cannot harm an older one. It names its file's generation
//! and its own position, so whatever a recycled file held before is never taken for a frame.
//!
//! Recovery reads frames until it meets an invalid one:
//!
//! | Finding | Meaning | Result |
//! |---|---|---|
//! | It stops at the higher mark or beyond | A clean end, or a torn append that nobody was told of | The rest is cut |
//! | It stops before the higher mark | Durable data is damaged or missing | Error |
//! | It stops beyond the higher mark | The process died before it had moved one | The mark is moved, as the frames now count |
//! | One mark is invalid | It was torn while it was moved | The other one counts |
//! | Both marks, or block 0, are invalid | Damage | Error |

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The newest layout that this release reads, and the one that it writes.
pub(super) const VERSION: u32 = 1;
pub(super) const BLOCK_BYTES: u64 = 4096;
pub(super) const MARK_POSITIONS: [u64; 2] = [BLOCK_BYTES, 2 * BLOCK_BYTES];
const FIRST_FRAME_POSITION: u64 = 3 * BLOCK_BYTES;
const MAGIC: [u8; 8] = *b"DHARAMET";

/// Every version keeps this layout, so that a newer file can be told from a damaged one.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, PartialEq)]
#[repr(C)]
struct FileHeader {
    magic: [u8; 8],
    version: U32,
    checksum: U32,
}

impl FileHeader {
    fn new(version: u32) -> Self {
        let checksum = crc32c::crc32c_append(crc32c::crc32c(&MAGIC), &version.to_le_bytes());
        Self {
            magic: MAGIC,
            version: version.into(),
            checksum: checksum.into(),
        }
    }
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, PartialEq)]
#[repr(C)]
struct FrameHeader {
    generation: U64,
    position: U64,
    payload_bytes: U64,
    /// Of the payload. A wrong length fails it too.
    checksum: U32,
}

impl FrameHeader {
    fn new(generation: u64, position: u64, payload: &[u8]) -> Self {
        Self {
            generation: generation.into(),
            position: position.into(),
            payload_bytes: (payload.len() as u64).into(),
            // The seed keeps zeroes from passing as an empty payload.
            checksum: crc32c::crc32c_append(u32::MAX, payload).into(),
        }
    }
}

/// The room that a frame with this much payload takes.
pub(super) fn frame_bytes(payload_bytes: usize) -> u64 {
    ((size_of::<FrameHeader>() + payload_bytes) as u64).next_multiple_of(BLOCK_BYTES)
}

pub(super) fn frame(generation: u64, position: u64, payload: &[u8]) -> Vec<u8> {
    let mut bytes = [
        FrameHeader::new(generation, position, payload).as_bytes(),
        payload,
    ]
    .concat();
    let padding = frame_bytes(payload.len()) as usize - bytes.len();
    bytes.extend_from_slice(&[0; BLOCK_BYTES as usize][..padding]);
    bytes
}

pub(super) fn mark(generation: u64, position: u64, durable_end: u64) -> Vec<u8> {
    frame(generation, position, &durable_end.to_le_bytes())
}

/// A whole file whose only frame is `snapshot`.
pub(super) fn file(version: u32, generation: u64, snapshot: &[u8]) -> Vec<u8> {
    let end = FIRST_FRAME_POSITION + frame_bytes(snapshot.len());
    let mut bytes = FileHeader::new(version).as_bytes().to_vec();
    bytes.resize(BLOCK_BYTES as usize, 0);
    for position in MARK_POSITIONS {
        bytes.extend(mark(generation, position, end));
    }
    bytes.extend(frame(generation, FIRST_FRAME_POSITION, snapshot));
    bytes
}

/// What a file holds.
#[derive(Debug)]
pub(super) struct Contents<'a> {
    /// The snapshot, then each append.
    pub payloads: Vec<&'a [u8]>,
    pub snapshot_end: u64,
    pub end: u64,
    /// At most `end`. Frames beyond it may be only in the page cache.
    pub durable_end: u64,
    /// Which of [`MARK_POSITIONS`] holds the lower or invalid mark.
    pub stale_mark: usize,
    /// Whether a frame was begun at `end`.
    pub torn_tail: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Fault {
    Newer { version: u32 },
    Damaged { position: u64 },
}

pub(super) fn parse(generation: u64, file: &[u8]) -> Result<Contents<'_>, Fault> {
    let header = FileHeader::ref_from_prefix(file)
        .ok()
        .map(|(header, _)| header);
    let header = header.filter(|header| **header == FileHeader::new(header.version.get()));
    let version = header.ok_or(Fault::Damaged { position: 0 })?.version.get();
    if version > VERSION {
        return Err(Fault::Newer { version });
    }

    let marks = MARK_POSITIONS.map(|position| {
        Some(u64::from_le_bytes(
            payload_at(file, generation, position)?.try_into().ok()?,
        ))
    });
    let durable_end = marks[0].max(marks[1]).ok_or(Fault::Damaged {
        position: MARK_POSITIONS[0],
    })?;

    let (mut payloads, mut end) = (Vec::new(), FIRST_FRAME_POSITION);
    while let Some(payload) = payload_at(file, generation, end) {
        payloads.push(payload);
        end += frame_bytes(payload.len());
    }
    let snapshot = payloads
        .first()
        .filter(|_| end >= durable_end)
        .ok_or(Fault::Damaged { position: end })?;
    Ok(Contents {
        snapshot_end: FIRST_FRAME_POSITION + frame_bytes(snapshot.len()),
        payloads,
        end,
        durable_end,
        stale_mark: usize::from(marks[1] < marks[0]),
        torn_tail: header_at(file, end).is_some_and(|(header, _)| header.generation == generation),
    })
}

fn header_at(file: &[u8], position: u64) -> Option<(&FrameHeader, &[u8])> {
    FrameHeader::ref_from_prefix(file.get(position as usize..)?).ok()
}

/// Every frame of a file that can still be read, and why [`parse`] would refuse it.
pub(super) fn salvage(file: &[u8]) -> (Vec<&[u8]>, Option<Fault>) {
    let (mut frames, mut position) = (Vec::new(), MARK_POSITIONS[0]);
    while position < file.len() as u64 {
        let frame = frame_at(file, position);
        frames.extend(frame.map(|(generation, payload)| (position, generation, payload)));
        position += frame.map_or(BLOCK_BYTES, |(_, payload)| frame_bytes(payload.len()));
    }
    // No checksum covers a frame's generation, so the first three vote on it.
    let generation = match frames[..] {
        [_, (_, second, _), (_, third, _), ..] if second == third => second,
        [(_, first, _), ..] => first,
        [] => 0,
    };
    frames.retain(|&(position, own, _)| position >= FIRST_FRAME_POSITION && own == generation);
    let payloads = frames.into_iter().map(|(.., payload)| payload).collect();
    (payloads, parse(generation, file).err())
}

/// With its generation.
fn frame_at(file: &[u8], position: u64) -> Option<(u64, &[u8])> {
    let (header, rest) = header_at(file, position).filter(|(it, _)| it.position == position)?;
    let payload = rest.get(..usize::try_from(header.payload_bytes.get()).ok()?)?;
    let generation = header.generation.get();
    (*header == FrameHeader::new(generation, position, payload)).then_some((generation, payload))
}

fn payload_at(file: &[u8], generation: u64, position: u64) -> Option<&[u8]> {
    let (own, payload) = frame_at(file, position)?;
    (own == generation).then_some(payload)
}

#[cfg(test)]
mod tests {
    use super::*;

    const BLOCK: usize = BLOCK_BYTES as usize;

    /// Generation 7: a snapshot in block 3, a durable append in block 4, an unmarked one in block 5.
    fn sample() -> Vec<u8> {
        let mut bytes = file(VERSION, 7, b"snapshot");
        bytes.extend(frame(7, 4 * BLOCK_BYTES, b"durable"));
        bytes.extend(frame(7, 5 * BLOCK_BYTES, b"unmarked"));
        bytes[BLOCK..2 * BLOCK].copy_from_slice(&mark(7, BLOCK_BYTES, 5 * BLOCK_BYTES));
        bytes
    }

    #[test]
    fn a_torn_tail_is_cut_and_damage_is_an_error() {
        type Harm = fn(&mut Vec<u8>);
        let damaged = |block: u64| {
            Err(Fault::Damaged {
                position: block * BLOCK_BYTES,
            })
        };
        let cases: [(&str, Harm, Result<usize, Fault>); 15] = [
            ("intact", |_| {}, Ok(3)),
            ("zeroes follow", |f| f.resize(9 * BLOCK, 0), Ok(3)),
            (
                "an older generation follows",
                |f| f.extend(frame(5, 6 * BLOCK_BYTES, b"old")),
                Ok(3),
            ),
            (
                "a misplaced frame follows",
                |f| f.extend_from_within(4 * BLOCK..5 * BLOCK),
                Ok(3),
            ),
            ("torn tail", |f| f[5 * BLOCK + 30] ^= 1, Ok(2)),
            (
                "tail with a lying length",
                |f| f[5 * BLOCK + 16..][..8].fill(0xff),
                Ok(2),
            ),
            ("newer mark torn", |f| f[BLOCK + 30] ^= 1, Ok(3)),
            ("older mark torn", |f| f[2 * BLOCK + 30] ^= 1, Ok(3)),
            (
                "both marks lost",
                |f| f[BLOCK..3 * BLOCK].fill(0),
                damaged(1),
            ),
            (
                "last durable frame flipped",
                |f| f[4 * BLOCK + 30] ^= 1,
                damaged(4),
            ),
            (
                "durable frame cut off",
                |f| f.truncate(4 * BLOCK),
                damaged(4),
            ),
            ("snapshot flipped", |f| f[3 * BLOCK + 30] ^= 1, damaged(3)),
            ("version flipped", |f| f[8] ^= 2, damaged(0)),
            ("emptied", Vec::clear, damaged(0)),
            (
                "newer",
                |f| *f = file(2, 7, b""),
                Err(Fault::Newer { version: 2 }),
            ),
        ];
        for (name, harm, expected) in cases {
            let mut bytes = sample();
            harm(&mut bytes);
            assert_eq!(
                parse(7, &bytes).map(|contents| contents.payloads.len()),
                expected,
                "{name}"
            );
        }
    }
}
