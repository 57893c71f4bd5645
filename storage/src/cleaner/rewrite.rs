//! Writes what stays of a run of segments to a new one.
//!
//! A batch keeps its offsets, producer, sequence numbers, leader epoch and codec. One with no record
//! left is dropped, but for its header if that is needed or the last: a segment ends where the next
//! begins.

use std::ops::Range;

use zerocopy::IntoBytes;

use super::input::Input;
use super::sieve::LAST;
use super::tape::Reader;
use super::{Job, Request, desk};
use crate::batch::{Codec, HEADER_BYTES, Header};
use crate::block::Blocks;
use crate::disk::{Disk, File, Flush, Mode, sync_folder};
use crate::error::Error;
use crate::files::SegmentFiles;
use crate::index;
use crate::layout::Part;
use crate::log::contents::Contents;
use crate::log::sealed::Sealed;

/// A commit that reaches the disk behind one of these writes does not wait long.
const WRITE_BYTES: usize = 256 << 10;
const AHEAD_BYTES: u64 = 8 << 20;
const MAX_UNSTORED_ENTRIES: usize = 1_024;

pub(super) async fn run<D: Disk>(
    job: &Job<D>,
    numbers: Range<usize>,
    verdicts: &mut Reader<'_, D>,
    markers: &mut Reader<'_, D>,
) -> Result<(), Error> {
    let (inputs, end) = (&job.inputs[numbers.clone()], job.boundary(numbers.end));
    let name = job.desk.draft(inputs[0].base_offset).await?;
    let mut output = Output::create(job, job.segment(name)).await?;
    let mut purged = 0;
    for number in numbers {
        let (mut input, mut last) = (Input::open(job, number).await?, None);
        while let Some(mut batch) = input.next(last.take()).await? {
            let (header, plain_bytes) = (batch.header, batch.unread_bytes());
            let is_needed = header.next_offset() == end || (job.is_needed)(&header);
            let is_dropped = match header.is_control() {
                true => markers.byte().await? != 0 && !is_needed,
                false => job.is_aborted(&header),
            };
            if is_dropped && header.is_control() {
                purged = header.next_offset();
            }
            while !is_dropped && let Some(record) = batch.next().map_err(|_| input.damage())? {
                job.desk.spend(desk::RECORD).await?;
                if header.is_control() {
                    batch.keep();
                } else if record.key.is_some() && verdicts.byte().await? == LAST {
                    match job.is_purged(&record) {
                        true => purged = record.offset + 1,
                        false => batch.keep(),
                    }
                }
            }
            let kept = batch.kept_count();
            if kept > 0 || is_needed {
                if kept == header.record_count() {
                    output
                        .add(&header, &input.stored().await?[HEADER_BYTES..])
                        .await?;
                } else {
                    let (header, body) = batch.repack();
                    output.add(&header, &body).await?;
                    let is_compressed = header.codec() != Some(Codec::None);
                    (job.desk.spend(usize::from(is_compressed) * 8 * plain_bytes)).await?;
                }
            }
            last = Some(batch);
        }
    }
    let segment = Sealed {
        edition: name.edition,
        first_ms: inputs[0].first_ms,
        ..output
            .finish()
            .await?
            .sealed(inputs[inputs.len() - 1].sealed_ms)
    };
    job.desk.ask(Request::Replace {
        segment,
        end,
        purged,
    })
}

struct Output<'a, D: Disk> {
    job: &'a Job<D>,
    segment: SegmentFiles<D>,
    file: File<D>,
    contents: Contents,
    buffer: Blocks,
    filled: usize,
    written: u64,
    allocated: u64,
}

impl<'a, D: Disk> Output<'a, D> {
    async fn create(job: &'a Job<D>, segment: SegmentFiles<D>) -> Result<Self, Error> {
        Ok(Self {
            job,
            file: segment.open(Part::Log, Mode::DIRECT.or_create()).await?,
            contents: Contents::empty(segment.name.base_offset),
            segment,
            buffer: Blocks::holding(WRITE_BYTES.min(job.memory_bytes)),
            filled: 0,
            written: 0,
            allocated: 0,
        })
    }

    async fn add(&mut self, header: &Header, body: &[u8]) -> Result<(), Error> {
        if u64::from(self.contents.bytes) + header.total_bytes() as u64
            > u64::from(u32::MAX / 4 * 3)
        {
            return Err(Error::damaged(
                &self.file.path,
                self.written,
                "its batches have outgrown a segment",
            ));
        }
        self.contents.add(header, 0);
        for mut bytes in [header.as_bytes(), body] {
            while !bytes.is_empty() {
                let room = &mut self.buffer[self.filled..];
                let part = bytes
                    .split_off(..room.len().min(bytes.len()))
                    .expect("within");
                room[..part.len()].copy_from_slice(part);
                self.filled += part.len();
                if self.filled == self.buffer.len() {
                    self.write().await?;
                }
            }
        }
        if self.contents.index.unstored(u32::MAX).len() >= MAX_UNSTORED_ENTRIES {
            self.store_index().await;
        }
        Ok(())
    }

    async fn write(&mut self) -> Result<(), Error> {
        let needed = self.written + self.buffer.len() as u64;
        let wanted = needed + AHEAD_BYTES.min(self.written);
        self.job.desk.check_space(&self.file.path, wanted)?;
        self.allocated = (self.file.allocate_ahead(self.allocated, needed, wanted)).await?;
        let buffer = std::mem::take(&mut self.buffer);
        self.buffer = self.file.write(self.written, buffer, Flush::Later).await?;
        (self.job.desk.written_bytes).update(|it| it + self.filled as u64);
        (self.written, self.filled) = (needed, 0);
        Ok(())
    }

    /// No search uses these entries before the segment is synced.
    async fn store_index(&mut self) {
        let index = &mut self.contents.index;
        let unstored = index.unstored(u32::MAX);
        index::file::store(&self.segment, index.stored, unstored).await;
        index.handle_stored(unstored.len());
    }

    async fn finish(mut self) -> Result<Contents, Error> {
        if self.filled > 0 {
            self.buffer.resize(self.filled);
            self.write().await?;
        }
        self.file.truncate(self.contents.bytes.into()).await?;
        self.file.sync().await?;
        self.store_index().await;
        sync_folder(self.segment.files.disk(), &self.segment.home.folder).await?;
        Ok(self.contents.clone())
    }
}

impl<D: Disk> Drop for Output<'_, D> {
    fn drop(&mut self) {
        self.segment.close();
    }
}
