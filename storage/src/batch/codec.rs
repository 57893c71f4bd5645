//! Kafka's compression codecs: their ids and names, and compressing as its Java client does.

use std::fmt;
use std::io::{self, Write};

use zstd::zstd_safe::{CParameter, compress_bound};

use super::{lz4, snappy};

/// Above this level zstd's tables grow to hundreds of megabytes, so they are held to its size.
const ZSTD_LAST_SMALL_LEVEL: i32 = 4;
const ZSTD_TABLE_LOG: u32 = 18;
const ZSTD_WINDOW_LOG: u32 = 21;
/// zstd wants a little more room than it fills.
const ZSTD_SLACK_BYTES: usize = 1024;

/// How a batch's body is compressed. The discriminant is the id in the header's attributes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Codec {
    /// Not compressed.
    None = 0,
    /// One or more gzip members.
    Gzip = 1,
    /// One raw snappy block, or several in xerial's framing.
    Snappy = 2,
    /// An LZ4 frame of independent blocks.
    Lz4 = 3,
    /// One or more Zstandard frames.
    Zstd = 4,
}

/// A codec, and how hard it tries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Compression {
    /// What to compress with.
    pub codec: Codec,
    /// Only gzip and zstd have levels. `None` is the codec's default, as is one that gzip lacks.
    pub level: Option<i32>,
}

impl Codec {
    /// Every codec, in the order of their ids.
    pub const ALL: [Codec; 5] = [
        Codec::None,
        Codec::Gzip,
        Codec::Snappy,
        Codec::Lz4,
        Codec::Zstd,
    ];

    #[inline]
    pub(super) fn from_id(id: u16) -> Option<Codec> {
        Codec::ALL.get(usize::from(id)).copied()
    }

    /// The name that `compression.type` gives it.
    pub fn name(self) -> &'static str {
        match self {
            Codec::None => "none",
            Codec::Gzip => "gzip",
            Codec::Snappy => "snappy",
            Codec::Lz4 => "lz4",
            Codec::Zstd => "zstd",
        }
    }

    /// Appends `plain`, compressed, to `out`.
    pub(super) fn compress(self, plain: &[u8], out: &mut Vec<u8>) {
        let (codec, level, room_bytes) = (self, None, usize::MAX);
        let written = Compression { codec, level }.write(plain, &mut Bounded { out, room_bytes });
        written.expect("compressing into memory cannot fail");
    }
}

impl Compression {
    /// `plain`, compressed. It gives up as soon as that is longer than `limit_bytes`.
    pub(super) fn within(self, plain: &[u8], limit_bytes: usize) -> Option<Vec<u8>> {
        let mut body = Vec::new();
        let mut out = Bounded {
            out: &mut body,
            room_bytes: limit_bytes,
        };
        self.write(plain, &mut out).ok()?;
        body.shrink_to_fit();
        Some(body)
    }

    fn write(self, plain: &[u8], out: &mut Bounded<'_>) -> io::Result<()> {
        match self.codec {
            Codec::None => out.write_all(plain),
            Codec::Gzip => gzip(plain, self.level, out),
            Codec::Snappy => snappy::compress(plain, out),
            Codec::Lz4 => lz4::compress(plain, out),
            Codec::Zstd => zstd(plain, self.level, out),
        }
    }
}

/// Appends to a vector, and fails once it has no more room.
struct Bounded<'a> {
    out: &'a mut Vec<u8>,
    room_bytes: usize,
}

impl Write for Bounded<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let left = self.room_bytes.checked_sub(bytes.len());
        self.room_bytes = left.ok_or(io::ErrorKind::WriteZero)?;
        self.out.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl fmt::Display for Codec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

fn gzip(plain: &[u8], level: Option<i32>, out: &mut impl Write) -> io::Result<()> {
    let level = match level {
        Some(level @ 1..=9) => flate2::Compression::new(level as u32),
        _ => flate2::Compression::default(),
    };
    let mut encoder = flate2::write::GzEncoder::new(out, level);
    encoder.write_all(plain)?;
    encoder.try_finish()
}

fn zstd(plain: &[u8], level: Option<i32>, out: &mut Bounded<'_>) -> io::Result<()> {
    let level = level.unwrap_or(zstd::DEFAULT_COMPRESSION_LEVEL);
    let mut encoder = zstd::bulk::Compressor::new(level)?;
    if level > ZSTD_LAST_SMALL_LEVEL {
        encoder.set_parameter(CParameter::HashLog(ZSTD_TABLE_LOG))?;
        encoder.set_parameter(CParameter::ChainLog(ZSTD_TABLE_LOG))?;
        encoder.set_parameter(CParameter::WindowLog(ZSTD_WINDOW_LOG))?;
    }
    let room_bytes = out.room_bytes.saturating_add(ZSTD_SLACK_BYTES);
    let mut frame = Vec::with_capacity(compress_bound(plain.len()).min(room_bytes));
    encoder.compress_to_buffer(plain, &mut frame)?;
    out.write_all(&frame)
}
