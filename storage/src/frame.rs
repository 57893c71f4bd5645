//! The checksummed unit that journals and checkpoints are written in.
//!
//! A frame is a header and a payload, padded to whole blocks, so that writing one never touches an
//! earlier one. The header says in which run and at what place the frame was written, under its own
//! checksum, so a frame left in recycled space is never taken for a new one.

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::block::BLOCK;

/// The format of journals, and of checkpoints until retention and compaction are allowed.
pub(crate) const FIRST_VERSION: u32 = 1;
/// The newest format of frames and of what they hold.
pub(crate) const VERSION: u32 = 2;
pub(crate) const HEADER_BYTES: usize = size_of::<Header>();

const MAGIC: [u8; 4] = *b"DHFR";
const SECTOR: usize = 512;
/// A torn frame of this size passes for one with a flipped bit once in 8,000 times.
const MAX_SEARCHED_BYTES: usize = 64 << 10;

/// The magic and the version stay first in every format version.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub(crate) struct Header {
    magic: [u8; 4],
    version: U32,
    salt: U64,
    place: U64,
    mark: U64,
    payload_bytes: U32,
    payload_checksum: U32,
    checksum: U32,
}

/// What a frame says about itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Label {
    pub version: u32,
    /// A random number drawn for each shard at each start.
    pub salt: u64,
    /// Bytes written before the frame. In a journal this counts every lap.
    pub place: u64,
    /// A place in the journal: how far it was durable, or where a checkpoint replays it from.
    pub mark: u64,
}

/// The bytes on disk of a frame with a payload of this size.
pub(crate) fn size(payload_bytes: usize) -> usize {
    (HEADER_BYTES + payload_bytes).next_multiple_of(BLOCK)
}

/// Completes a frame whose payload already stands after the room for its header.
pub(crate) fn seal(frame: &mut [u8], payload_bytes: usize, label: Label) {
    let (front, rest) = frame.split_at_mut(HEADER_BYTES);
    let (payload, padding) = rest.split_at_mut(payload_bytes);
    padding.fill(0);
    let mut header = Header {
        magic: MAGIC,
        version: label.version.into(),
        salt: label.salt.into(),
        place: label.place.into(),
        mark: label.mark.into(),
        payload_bytes: u32::try_from(payload_bytes).expect("frame size").into(),
        payload_checksum: crc32c::crc32c(payload).into(),
        checksum: 0.into(),
    };
    header.checksum = header.own_checksum().into();
    front.copy_from_slice(header.as_bytes());
}

/// The format version that some bytes claim, if they begin like a frame. A version that the header's
/// checksum shows to be one flipped bit away from ours is damage, and no claim.
pub(crate) fn claimed_version(bytes: &[u8]) -> Option<u32> {
    let (header, _) = Header::ref_from_prefix(bytes).ok()?;
    (header.magic == MAGIC && Header::but_for_one_bit(bytes).is_none())
        .then(|| header.version.get())
}

/// The version of a later release's frame of this run and place, if that kept this header.
pub(crate) fn newer_version(bytes: &[u8], salt: u64, place: u64) -> Option<u32> {
    let (header, _) = Header::read_from_prefix(bytes).ok()?;
    let label = header.label();
    let is_here = header.is_sealed() && (label.salt, label.place) == (salt, place);
    (is_here && label.version > VERSION).then_some(label.version)
}

/// Which bit of some bytes, if it were flipped, would change their checksum by `difference`.
fn flipped_bit(bytes: usize, mut difference: u32) -> Option<usize> {
    const POLYNOMIAL: u32 = 0x82f6_3b78;
    // The checksum's register is run backwards, until it holds only the bit that came in.
    (0..8 * bytes).rev().find(|_| {
        difference = match difference >> 31 {
            0 => difference << 1,
            _ => (difference ^ POLYNOMIAL) << 1 | 1,
        };
        difference == 1
    })
}

impl Header {
    /// The header at the start of `bytes`, if it is intact.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (header, _) = Self::read_from_prefix(bytes).ok()?;
        let is_known = (FIRST_VERSION..=VERSION).contains(&header.version.get());
        (is_known && header.is_sealed()).then_some(header)
    }

    /// The header that `bytes` start with, if one bit of it has flipped. No torn write does that.
    pub fn but_for_one_bit(bytes: &[u8]) -> Option<Self> {
        let front: [u8; HEADER_BYTES] = *bytes.first_chunk()?;
        (0..8 * HEADER_BYTES).find_map(|bit| {
            let mut mended = front;
            mended[bit / 8] ^= 1 << (bit % 8);
            Self::parse(&mended)
        })
    }

    fn is_sealed(&self) -> bool {
        self.magic == MAGIC && self.checksum == self.own_checksum()
    }

    /// Whether one flipped bit is all that is wrong with this frame's payload, where a torn write
    /// would not have left that.
    pub fn has_flipped_bit(&self, frame: &[u8]) -> bool {
        let end = HEADER_BYTES + self.payload_bytes.get() as usize;
        let Some(payload) = (frame.get(HEADER_BYTES..end)).filter(|_| end <= MAX_SEARCHED_BYTES)
        else {
            return false;
        };
        let difference = self.payload_checksum.get() ^ crc32c::crc32c(payload);
        flipped_bit(payload.len(), difference).is_some_and(|bit| {
            // A sector that was never written may be just one bit off, if it is blank or has little.
            let start = (HEADER_BYTES + bit / 8) / SECTOR * SECTOR;
            let sector = &frame[start..end.min(start + SECTOR)];
            sector.len() >= 4 && sector.iter().any(|byte| *byte != 0)
        })
    }

    fn own_checksum(&self) -> u32 {
        crc32c::crc32c(&self.as_bytes()[..HEADER_BYTES - size_of::<u32>()])
    }

    pub fn label(&self) -> Label {
        Label {
            version: self.version.get(),
            salt: self.salt.get(),
            place: self.place.get(),
            mark: self.mark.get(),
        }
    }

    pub fn frame_bytes(&self) -> usize {
        size(self.payload_bytes.get() as usize)
    }

    /// The payload of the frame that this header starts, if it is intact.
    pub fn payload<'a>(&self, frame: &'a [u8]) -> Option<&'a [u8]> {
        let payload = (frame.get(HEADER_BYTES..)?).get(..self.payload_bytes.get() as usize)?;
        (self.payload_checksum == crc32c::crc32c(payload)).then_some(payload)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_flipped_bit_is_told_from_a_torn_write() {
        const PAYLOAD_BYTES: usize = 1_100;
        let mut whole = vec![0; BLOCK];
        fastrand::Rng::with_seed(1).fill(&mut whole);
        let label = Label {
            version: VERSION,
            salt: 1,
            place: 2,
            mark: 3,
        };
        seal(&mut whole, PAYLOAD_BYTES, label);
        let header = Header::parse(&whole).unwrap();
        for bit in 0..8 * (HEADER_BYTES + PAYLOAD_BYTES) {
            let mut frame = whole.clone();
            frame[bit / 8] ^= 1 << (bit % 8);
            if bit < 8 * HEADER_BYTES {
                assert_eq!(Header::but_for_one_bit(&frame).unwrap().label(), label);
                assert_eq!(claimed_version(&frame), None);
            } else {
                assert!(header.has_flipped_bit(&frame), "bit {bit}");
            }
        }
        for sector in 1..3 {
            let mut torn = whole.clone();
            torn[sector * SECTOR..][..SECTOR].fill(0);
            assert!(!header.has_flipped_bit(&torn));
        }
        assert!(!header.has_flipped_bit(&whole));
    }
}
