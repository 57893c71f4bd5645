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

/// The format version that some bytes claim, if they begin like a frame.
pub(crate) fn claimed_version(bytes: &[u8]) -> Option<u32> {
    let (header, _) = Header::ref_from_prefix(bytes).ok()?;
    (header.magic == MAGIC).then(|| header.version.get())
}

impl Header {
    /// The header at the start of `bytes`, if it is intact.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (header, _) = Self::read_from_prefix(bytes).ok()?;
        let ours =
            header.magic == MAGIC && (FIRST_VERSION..=VERSION).contains(&header.version.get());
        (ours && header.checksum == header.own_checksum()).then_some(header)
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
