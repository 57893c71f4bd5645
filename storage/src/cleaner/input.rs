//! Reads the batches of one segment that is being compacted. Damage ends the compaction, so that it
//! is never copied under a new checksum, and no record is dropped for a damaged one.

use super::Job;
use crate::batch::{Codec, Unpacked};
use crate::disk::Disk;
use crate::error::Error;
use crate::files::SegmentFiles;
use crate::window::Window;

/// A commit may have to wait behind one read.
const READ_BYTES: usize = 256 << 10;

pub(super) struct Input<'a, D: Disk> {
    job: &'a Job<D>,
    segment: SegmentFiles<D>,
    window: Window<D>,
    bytes: u32,
    end_offset: i64,
    /// Of the batch that was given last.
    batch: std::ops::Range<u32>,
    next_offset: i64,
}

impl<'a, D: Disk> Input<'a, D> {
    pub async fn open(job: &'a Job<D>, number: usize) -> Result<Self, Error> {
        let sealed = job.inputs[number];
        let segment = job.segment(sealed.name());
        let mut window = Window::over(segment.log().await?).await?;
        window.largest_read_bytes = READ_BYTES;
        Ok(Self {
            job,
            window,
            segment,
            bytes: sealed.bytes,
            end_offset: job.boundary(number + 1),
            batch: 0..0,
            next_offset: sealed.base_offset,
        })
    }

    /// The next batch, unpacked into the memory of the last one.
    pub async fn next(&mut self, last: Option<Unpacked>) -> Result<Option<Unpacked>, Error> {
        self.batch.start = self.batch.end;
        if (self.batch.start, self.next_offset) == (self.bytes, self.end_offset) {
            return Ok(None);
        }
        let offsets = self.segment.offsets_after(self.next_offset);
        let header = self.window.batch(self.batch.start, offsets).await?;
        let header = header.filter(|it| it.next_offset() <= self.end_offset);
        let header = header.ok_or_else(|| self.damage())?;
        self.batch.end += header.total_bytes() as u32;
        self.next_offset = header.next_offset();
        let buffer = last.map(Unpacked::into_buffer).unwrap_or_default();
        let unpacked = Unpacked::new(self.stored().await?, buffer).map_err(|_| self.damage())?;

        let desk = &self.job.desk;
        desk.read_bytes
            .update(|it| it + header.total_bytes() as u64);
        let cost = match header.codec() {
            Some(Codec::None) => header.total_bytes() / 4,
            _ => 2 * unpacked.unread_bytes(),
        };
        desk.spend(super::desk::RECORD + cost).await?;
        Ok(Some(unpacked))
    }

    /// The batch that was given last, as it is stored.
    pub async fn stored(&mut self) -> Result<&[u8], Error> {
        let bytes = self.window.get(self.batch.start.into(), self.batch.len());
        Ok(bytes.await?.expect("just checked"))
    }

    pub fn damage(&self) -> Error {
        Error::broken_batch(&self.window.file.path, self.batch.start.into())
    }
}
