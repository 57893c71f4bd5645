//! The LZ4 frame format, as far as Kafka's Java reader supports it: one frame of independent
//! blocks, with no dictionary.
//!
//! The frame is read here and only its blocks by `lz4_flex`. That crate's frame reader clears a
//! buffer of the frame's largest block size, which is 4 MiB from Go clients however small the
//! batch, and it accepts frames that would stop a Java consumer.

use std::io::{self, Write};

use lz4_flex::block::{DecompressError, decompress_into};
use lz4_flex::frame::{BlockSize, FrameEncoder, FrameInfo};
use twox_hash::XxHash32;

use super::inflate::Fault;

const MAGIC: u32 = 0x184d_2204;

const VERSION_1: u8 = 1 << 6;
const INDEPENDENT_BLOCKS: u8 = 1 << 5;
const BLOCK_CHECKSUMS: u8 = 1 << 4;
const CONTENT_SIZE: u8 = 1 << 3;
const CONTENT_CHECKSUM: u8 = 1 << 2;

/// Set in a block's length when its bytes are not compressed.
const STORED: u32 = 1 << 31;

pub(super) fn decompress(mut input: &[u8], out: &mut [u8]) -> Result<usize, Fault> {
    let (flags, max_block_bytes) = take_descriptor(&mut input)?;
    let mut filled = 0;
    loop {
        let word = take_u32(&mut input)?;
        let length = (word & !STORED) as usize;
        if length == 0 {
            // Kafka neither verifies this checksum nor looks past it. The batch has its own.
            if flags & CONTENT_CHECKSUM != 0 {
                take_u32(&mut input)?;
            }
            return Ok(filled);
        }
        let block = take(&mut input, length)?;
        if flags & BLOCK_CHECKSUMS != 0 && take_u32(&mut input)? != XxHash32::oneshot(0, block) {
            return Err(Fault::damaged("a block fails its checksum"));
        }
        let room = &mut out[filled..];
        let written = if word & STORED != 0 {
            room.get_mut(..length)
                .ok_or(Fault::NoRoom)?
                .copy_from_slice(block);
            length
        } else {
            decompress_into(block, room).map_err(|error| match error {
                DecompressError::OutputTooSmall { .. } => Fault::NoRoom,
                other => Fault::damaged(other),
            })?
        };
        if written.max(length) > max_block_bytes {
            return Err(Fault::damaged("a block is larger than its frame allows"));
        }
        filled += written;
    }
}

/// Takes the frame's header, and returns its flags and its largest block size.
fn take_descriptor(input: &mut &[u8]) -> Result<(u8, usize), Fault> {
    if take_u32(input)? != MAGIC {
        return Err(Fault::damaged("it does not start with a frame"));
    }
    let has_size = input.first().is_some_and(|flags| flags & CONTENT_SIZE != 0);
    let descriptor = take(input, if has_size { 10 } else { 2 })?;
    if take(input, 1)?[0] != (XxHash32::oneshot(0, descriptor) >> 8) as u8 {
        return Err(Fault::damaged("the frame's header fails its checksum"));
    }
    let (flags, size_code) = (descriptor[0], descriptor[1]);
    let optional = BLOCK_CHECKSUMS | CONTENT_SIZE | CONTENT_CHECKSUM;
    if flags & !optional != VERSION_1 | INDEPENDENT_BLOCKS {
        return Err(Fault::damaged(
            "Kafka needs independent blocks and no dictionary",
        ));
    }
    match size_code {
        0x40 => Ok((flags, 64 << 10)),
        0x50 => Ok((flags, 256 << 10)),
        0x60 => Ok((flags, 1 << 20)),
        0x70 => Ok((flags, 4 << 20)),
        _ => Err(Fault::damaged("the frame's block size is unknown")),
    }
}

fn take<'a>(input: &mut &'a [u8], length: usize) -> Result<&'a [u8], Fault> {
    input
        .split_off(..length)
        .ok_or_else(|| Fault::damaged("the frame is cut short"))
}

fn take_u32(input: &mut &[u8]) -> Result<u32, Fault> {
    let bytes = take(input, 4)?.try_into().expect("four bytes were taken");
    Ok(u32::from_le_bytes(bytes))
}

pub(super) fn compress(plain: &[u8], out: &mut impl Write) -> io::Result<()> {
    let frame = FrameInfo::new().block_size(BlockSize::Max64KB);
    let mut encoder = FrameEncoder::with_frame_info(frame, out);
    encoder.write_all(plain)?;
    encoder.finish()?;
    Ok(())
}
