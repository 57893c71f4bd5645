//! Decompressing a body within a limit.
//!
//! Every decoder writes into a slice of fixed size and keeps no window beside it, so no size that
//! the input states is ever allocated. A body that does not fit is tried again in a larger slice,
//! up to the limit. The slices grow geometrically, which keeps the work of all tries proportional
//! to the limit.
//!
//! Each thread keeps its first slice and its zstd context, so a usual batch allocates neither.

use std::cell::{Cell, RefCell};
use std::io::Read;

use flate2::bufread::GzDecoder;
use zstd::zstd_safe::zstd_sys::ZSTD_ErrorCode;
use zstd::zstd_safe::{self, DCtx};

use super::{Codec, Refusal, RefusalKind, lz4, snappy};

/// Clients fill a batch to about this size at most, unless told otherwise.
pub(super) const KEPT_BYTES: usize = 1 << 20;
/// Few bodies shrink by more than this, so few are tried twice.
const LIKELY_RATIO: usize = 8;
const GROWTH: usize = 4;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
/// The descriptor of a 128 MiB window, the largest that zstd's streaming decoder allows.
const ZSTD_MAX_WINDOW: u8 = (27 - 10) << 3;

thread_local! {
    static KEPT: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
    static ZSTD: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

/// Why a decoder stopped early.
#[derive(Debug)]
pub(super) enum Fault {
    /// The output slice is too short.
    NoRoom,
    /// The input is not what the codec writes.
    Damaged(String),
}

impl Fault {
    #[cold]
    pub(super) fn damaged(cause: impl ToString) -> Fault {
        Fault::Damaged(cause.to_string())
    }
}

/// Shows `read` the uncompressed form of `body`. Only a compressed body is held to `limit_bytes`.
#[inline]
pub(super) fn with_inflated<T>(
    codec: Codec,
    body: &[u8],
    limit_bytes: usize,
    read: impl FnOnce(&[u8]) -> Result<T, Refusal>,
) -> Result<T, Refusal> {
    if codec == Codec::None {
        return read(body);
    }
    // Taken, not borrowed: `read` may well inflate another batch.
    let mut buffer = KEPT.take();
    let result =
        inflate(codec, body, limit_bytes, &mut buffer).and_then(|length| read(&buffer[..length]));
    if buffer.len() <= KEPT_BYTES {
        KEPT.set(buffer);
    }
    result
}

/// Puts the uncompressed form of `body` at the start of `buffer`, and gives its length.
pub(super) fn inflate(
    codec: Codec,
    body: &[u8],
    limit_bytes: usize,
    buffer: &mut Vec<u8>,
) -> Result<usize, Refusal> {
    let decode: Decoder = match codec {
        Codec::None => {
            buffer.resize(buffer.len().max(body.len()), 0);
            buffer[..body.len()].copy_from_slice(body);
            return Ok(body.len());
        }
        Codec::Gzip => gzip,
        Codec::Snappy => snappy::decompress,
        Codec::Lz4 => lz4::decompress,
        Codec::Zstd => zstd,
    };
    fill(buffer, decode, body, limit_bytes).map_err(|fault| match fault {
        Fault::NoRoom => RefusalKind::TooLarge.because(format!(
            "the {codec} batch inflates to more than {limit_bytes} bytes"
        )),
        Fault::Damaged(cause) => {
            RefusalKind::Corrupt.because(format!("the batch is not valid {codec}: {cause}"))
        }
    })
}

/// Decompresses all of its input into the slice, and returns the length written.
type Decoder = fn(&[u8], &mut [u8]) -> Result<usize, Fault>;

fn fill(
    buffer: &mut Vec<u8>,
    decode: Decoder,
    body: &[u8],
    limit_bytes: usize,
) -> Result<usize, Fault> {
    let mut room = body
        .len()
        .saturating_mul(LIKELY_RATIO)
        .max(KEPT_BYTES)
        .min(limit_bytes);
    loop {
        if buffer.len() < room {
            // Freed first, so that the two never count against the limit together.
            drop(std::mem::take(buffer));
            *buffer = vec![0; room];
        }
        match decode(body, &mut buffer[..room]) {
            Err(Fault::NoRoom) if room < limit_bytes => {
                room = room.saturating_mul(GROWTH).min(limit_bytes);
            }
            outcome => return outcome,
        }
    }
}

/// Reads members for as long as one follows another. Like Java, it ignores what comes after.
fn gzip(input: &[u8], out: &mut [u8]) -> Result<usize, Fault> {
    let mut decoder = GzDecoder::new(input);
    let mut filled = 0;
    loop {
        // A full slice may be an exact fit: only asking for one more byte can tell.
        let room = if filled < out.len() {
            &mut out[filled..]
        } else {
            &mut [0][..]
        };
        let read = match decoder.read(room) {
            Ok(read) => read,
            // What followed the last member only began like another.
            Err(_) if filled > 0 && decoder.header().is_none() => return Ok(filled),
            Err(cause) => return Err(Fault::damaged(cause)),
        };
        filled += read;
        if filled > out.len() {
            return Err(Fault::NoRoom);
        }
        if read == 0 {
            let rest = *decoder.get_ref();
            if !rest.starts_with(&GZIP_MAGIC) {
                return Ok(filled);
            }
            decoder.reset(rest);
        }
    }
}

fn zstd(input: &[u8], out: &mut [u8]) -> Result<usize, Fault> {
    let fault = |code| {
        if zstd_safe::is_error_kind(code, ZSTD_ErrorCode::ZSTD_error_dstSize_tooSmall) {
            Fault::NoRoom
        } else {
            Fault::damaged(zstd_safe::get_error_name(code))
        }
    };
    // Decoding in one pass needs no window. Consumers stream, and would stop at this batch for good.
    let mut rest = input;
    while !rest.is_empty() {
        if let Some(&[flags, window, ..]) = rest.strip_prefix(&ZSTD_MAGIC) {
            let has_window = flags & (1 << 5) == 0;
            if has_window && window > ZSTD_MAX_WINDOW {
                return Err(Fault::damaged(
                    "a frame asks for a window of more than 128 MiB",
                ));
            }
        }
        rest = &rest[zstd_safe::find_frame_compressed_size(rest).map_err(fault)?..];
    }
    ZSTD.with_borrow_mut(|context| context.decompress(out, input))
        .map_err(fault)
}
