//! The two shapes of a snappy body: one raw block, as librdkafka sends, or the stream of blocks
//! that Java's xerial library defines.

use std::io::{self, Write};

use super::inflate::Fault;

const XERIAL_MAGIC: &[u8; 8] = b"\x82SNAPPY\0";
const XERIAL_BLOCK_BYTES: usize = 32 << 10;
/// Snappy's densest element spends 3 bytes on 64.
const MAX_RATIO: usize = 22;

pub(super) fn decompress(mut input: &[u8], out: &mut [u8]) -> Result<usize, Fault> {
    if !input.starts_with(XERIAL_MAGIC) {
        return block(input, out);
    }
    let cut_short = || Fault::damaged("the stream is cut short");
    let mut filled = 0;
    // Like xerial, this ignores a tail too short to be a block's length.
    while input.len() >= 4 {
        // Streams may be concatenated, so a header can stand before any block.
        if let Some(rest) = input.strip_prefix(XERIAL_MAGIC) {
            input = rest;
            let _versions = input.split_off(..8).ok_or_else(cut_short)?;
            continue;
        }
        let compressed = take_i32(&mut input)
            .and_then(|length| input.split_off(..usize::try_from(length).ok()?))
            .ok_or_else(cut_short)?;
        filled += block(compressed, &mut out[filled..])?;
    }
    Ok(filled)
}

fn block(input: &[u8], out: &mut [u8]) -> Result<usize, Fault> {
    let claimed = snap::raw::decompress_len(input).map_err(Fault::damaged)?;
    if claimed / MAX_RATIO > input.len() {
        return Err(Fault::damaged(
            "a block claims more bytes than it could hold",
        ));
    }
    let room = out.get_mut(..claimed).ok_or(Fault::NoRoom)?;
    snap::raw::Decoder::new()
        .decompress(input, room)
        .map_err(Fault::damaged)
}

fn take_i32(input: &mut &[u8]) -> Option<i32> {
    Some(i32::from_be_bytes(input.split_off(..4)?.try_into().ok()?))
}

pub(super) fn compress(plain: &[u8], out: &mut impl Write) -> io::Result<()> {
    let (version, oldest_reader) = (1_i32, 1_i32);
    out.write_all(XERIAL_MAGIC)?;
    out.write_all(&version.to_be_bytes())?;
    out.write_all(&oldest_reader.to_be_bytes())?;
    let mut encoder = snap::raw::Encoder::new();
    for chunk in plain.chunks(XERIAL_BLOCK_BYTES) {
        let block = encoder.compress_vec(chunk)?;
        out.write_all(&(block.len() as u32).to_be_bytes())?;
        out.write_all(&block)?;
    }
    Ok(())
}
