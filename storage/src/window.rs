//! Reads a file from front to back in large reads, for recovery, the scrub, repair and compaction.

use std::ops::Range;

use crate::batch::{HEADER_BYTES, Header};
use crate::block::{BLOCK, Blocks};
use crate::disk::{Disk, File};
use crate::error::Error;

/// Most scans end at once, so the first read is small and each later one is larger.
const FIRST_READ_BYTES: usize = 32 << 10;
const LARGEST_READ_BYTES: usize = 1 << 20;
/// A larger batch is checked in pieces, since it may be only its length that is damaged.
const LARGEST_WHOLE_BYTES: usize = 4 << 20;
/// A commit may have to wait behind one read.
const BACKGROUND_READ_BYTES: usize = 256 << 10;
/// Stands for each byte of a block that cannot be read. Zeroes might be what was written.
const UNREADABLE: u8 = 0xa5;

pub(crate) struct Window<D: Disk> {
    pub file: File<D>,
    pub file_bytes: u64,
    start: u64,
    buffer: Blocks,
    filled: usize,
    read_bytes: usize,
    largest_read_bytes: usize,
    largest_whole_bytes: usize,
    /// There if it goes on past blocks that cannot be read. It has the last run of those.
    unreadable: Option<Range<u64>>,
    first_failure: Option<u64>,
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
            largest_whole_bytes: LARGEST_WHOLE_BYTES,
            unreadable: None,
            first_failure: None,
        })
    }

    /// For a long read beside the shard's commits.
    pub fn in_background(mut self) -> Self {
        (self.read_bytes, self.largest_read_bytes) = (BACKGROUND_READ_BYTES, BACKGROUND_READ_BYTES);
        self
    }

    /// The same for a reader that needs no batch whole, so that its memory is one read's.
    pub fn in_pieces(mut self) -> Self {
        self.largest_whole_bytes = 0;
        self.in_background()
    }

    /// Gives noise for a block that cannot be read, and no error.
    pub fn tolerant(mut self) -> Self {
        self.unreadable = Some(0..0);
        self
    }

    /// Whether a block of the range may have been noise.
    pub fn has_failed_in(&self, range: Range<u64>) -> bool {
        (self.unreadable.as_ref()).is_some_and(|it| it.start < range.end && range.start < it.end)
    }

    /// The position of the first block that it has given noise for.
    pub fn first_failure(&self) -> Option<u64> {
        self.first_failure
    }

    /// The bytes at a position, or none if the file ends before they do.
    pub async fn get(&mut self, position: u64, len: usize) -> Result<Option<&[u8]>, Error> {
        Ok((self.at_least(position, len).await?).map(|bytes| &bytes[..len]))
    }

    /// The same, with whatever else has been read.
    pub async fn at_least(&mut self, position: u64, len: usize) -> Result<Option<&[u8]>, Error> {
        let end = position + len as u64;
        if end > self.file_bytes {
            return Ok(None);
        }
        if position < self.start || end > self.start + self.filled as u64 {
            self.start = position - position % BLOCK as u64;
            let wanted = (end + self.read_bytes as u64).min(self.file_bytes) - self.start;
            self.fill(wanted as usize).await?;
            self.read_bytes = self.largest_read_bytes.min(self.read_bytes * 2);
        }
        let held = self.file_bytes.min(self.start + self.filled as u64);
        // Taken for the file's end, a short read would have recovery cut what follows.
        if held < end {
            let what = "a read came up short";
            return Err(Error::damaged(&self.file.path, held, what));
        }
        let within = |position: u64| (position - self.start) as usize;
        Ok(Some(&self.buffer[within(position)..within(held)]))
    }

    async fn fill(&mut self, bytes: usize) -> Result<(), Error> {
        self.filled = 0;
        let buffer = std::mem::take(&mut self.buffer).recycled_for(bytes);
        let all = 0..buffer.len();
        match self.file.read_into(self.start, buffer, all).await {
            Err(error) if self.unreadable.is_some() && !error.is_shortage() => {
                self.fill_by_blocks(bytes).await
            }
            read => (self.buffer, self.filled) = read?,
        }
        Ok(())
    }

    async fn fill_by_blocks(&mut self, bytes: usize) {
        self.buffer = Blocks::holding(bytes);
        let unreadable = self.unreadable.as_mut().expect("tolerant");
        if unreadable.end + (BLOCK as u64) < self.start {
            *unreadable = 0..0;
        }
        let positions = (self.start..).step_by(BLOCK);
        for (position, target) in positions.zip(self.buffer.chunks_mut(BLOCK)) {
            if let Ok((block, _)) = self.file.read(position, BLOCK).await {
                target.copy_from_slice(&block);
                continue;
            }
            target.fill(UNREADABLE);
            self.first_failure.get_or_insert(position);
            let first = match unreadable.is_empty() {
                true => position,
                false => unreadable.start.min(position),
            };
            *unreadable = first..unreadable.end.max(position + BLOCK as u64);
        }
        self.filled = bytes;
    }

    /// What stands at a position in a segment, if it could be a batch's header.
    pub async fn header(&mut self, position: u64) -> Result<Option<Header>, Error> {
        let front = self.get(position, HEADER_BYTES).await?;
        Ok(front.and_then(Header::peek).copied())
    }

    /// Whether the batch that has this header is whole, and passes its checksum.
    pub async fn checksum_holds(&mut self, position: u64, header: &Header) -> Result<bool, Error> {
        let end = position + header.total_bytes() as u64;
        if end > self.file_bytes {
            return Ok(false);
        }
        if header.total_bytes() <= self.largest_whole_bytes {
            // With the next header, so that a look at that does not move the window.
            let wanted = self.file_bytes.min(end + HEADER_BYTES as u64) - position;
            self.get(position, wanted as usize).await?;
        }
        let (mut checksum, mut next) = (header.checksum(), position + HEADER_BYTES as u64);
        while next < end {
            let bytes = self.at_least(next, 1).await?.expect("within the file");
            let piece = &bytes[..bytes.len().min((end - next) as usize)];
            checksum.add(piece);
            next += piece.len() as u64;
        }
        Ok(checksum.holds())
    }

    /// The header of the batch at a position in a segment, if that batch is whole, passes its
    /// checksum and starts at `offset`.
    pub async fn batch(&mut self, position: u32, offset: i64) -> Result<Option<Header>, Error> {
        let header = self.header(position.into()).await?;
        let is_next = |it: &Header| it.base_offset() == offset && it.last_offset_delta() >= 0;
        let Some(header) = header.filter(is_next) else {
            return Ok(None);
        };
        Ok((self.checksum_holds(position.into(), &header).await?).then_some(header))
    }
}
