//! Reads a file from front to back in large direct reads, for recovery, index repair and compaction.

use std::ops::Range;

use crate::batch::{self, Header};
use crate::block::{BLOCK, Blocks};
use crate::disk::{Disk, File};
use crate::error::Error;

/// Most scans end at once, so the first read is small and each later one is larger.
const FIRST_READ_BYTES: usize = 32 << 10;
const LARGEST_READ_BYTES: usize = 1 << 20;

pub(crate) struct Window<D: Disk> {
    pub file: File<D>,
    pub file_bytes: u64,
    start: u64,
    buffer: Blocks,
    filled: usize,
    read_bytes: usize,
    pub largest_read_bytes: usize,
}

impl<D: Disk> Window<D> {
    pub async fn over(file: File<D>) -> Result<Self, Error> {
        Ok(Self {
            file_bytes: file.len().await?,
            file,
            start: 0,
            buffer: Blocks::default(),
            filled: 0,
            read_bytes: FIRST_READ_BYTES,
            largest_read_bytes: LARGEST_READ_BYTES,
        })
    }

    /// The bytes at a position, or none if the file ends before they do.
    pub async fn get(&mut self, position: u64, len: usize) -> Result<Option<&[u8]>, Error> {
        let end = position + len as u64;
        if end > self.file_bytes {
            return Ok(None);
        }
        if position < self.start || end > self.start + self.filled as u64 {
            self.start = position - position % BLOCK as u64;
            let wanted = (end + self.read_bytes as u64).min(self.file_bytes) - self.start;
            self.buffer = Blocks::default();
            (self.buffer, self.filled) = self.file.read(self.start, wanted as usize).await?;
            self.read_bytes = self.largest_read_bytes.min(self.read_bytes * 2);
        }
        let from = (position - self.start) as usize;
        // Taken for the file's end, a short read would have recovery cut what follows.
        let short = || {
            Error::damaged(
                &self.file.path,
                self.start + self.filled as u64,
                "a read came up short",
            )
        };
        (self.buffer[..self.filled].get(from..from + len).map(Some)).ok_or_else(short)
    }

    /// The header of the batch at a position in a segment, if that batch is whole, passes its
    /// checksum and starts at one of `offsets`.
    pub async fn batch(
        &mut self,
        position: u32,
        offsets: Range<i64>,
    ) -> Result<Option<Header>, Error> {
        let front = self.get(position.into(), batch::HEADER_BYTES).await?;
        let header = front.and_then(Header::peek).copied();
        let Some(header) = header.filter(|header| offsets.contains(&header.base_offset())) else {
            return Ok(None);
        };
        let whole = self.get(position.into(), header.total_bytes()).await?;
        Ok(whole.is_some_and(batch::checksum_holds).then_some(header))
    }
}
