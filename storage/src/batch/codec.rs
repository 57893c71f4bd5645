//! Kafka's compression codecs: their ids and names, and compressing as its Java client does.

use std::fmt;
use std::io::{self, Write};

use super::{lz4, snappy};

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
        let written = match self {
            Codec::None => out.write_all(plain),
            Codec::Gzip => gzip(plain, out),
            Codec::Snappy => snappy::compress(plain, out),
            Codec::Lz4 => lz4::compress(plain, out),
            Codec::Zstd => zstd::bulk::compress(plain, zstd::DEFAULT_COMPRESSION_LEVEL)
                .and_then(|frame| out.write_all(&frame)),
        };
        written.expect("compressing into memory cannot fail");
    }
}

impl fmt::Display for Codec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

fn gzip(plain: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    let mut encoder = flate2::write::GzEncoder::new(out, flate2::Compression::default());
    encoder.write_all(plain)?;
    encoder.try_finish()
}
