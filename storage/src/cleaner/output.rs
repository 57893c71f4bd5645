//! Writes a new segment with its indexes, and keeps the damaged bytes that it leaves out.

use zerocopy::IntoBytes;

use super::Desk;
use crate::batch::Header;
use crate::block::Blocks;
use crate::damage::walk::{Cause, Fault};
use crate::disk::{Disk, File, Flush, Mode};
use crate::error::Error;
use crate::files::SegmentFiles;
use crate::index;
use crate::layout::Layout;
use crate::log::contents::Contents;
use crate::log::write;
use crate::window::Window;

/// A commit that reaches the disk behind one of these writes does not wait long.
const WRITE_BYTES: usize = 256 << 10;
const AHEAD_BYTES: u64 = 8 << 20;
const MAX_UNSTORED_ENTRIES: usize = 1_024;

pub(super) struct Output<'a, D: Disk> {
    desk: &'a Desk,
    segment: SegmentFiles<D>,
    file: File<D>,
    pub contents: Contents,
    /// Not after a fault that may take in a gap. An index entry there would have too high an offset.
    is_end_known: bool,
    buffer: Blocks,
    filled: usize,
    written: u64,
    allocated: u64,
}

impl<'a, D: Disk> Output<'a, D> {
    pub async fn create(
        desk: &'a Desk,
        segment: SegmentFiles<D>,
        memory_bytes: usize,
    ) -> Result<Self, Error> {
        Ok(Self {
            desk,
            file: write::create(&segment).await?,
            contents: Contents::empty(segment.name.base_offset),
            is_end_known: true,
            segment,
            buffer: Blocks::holding(WRITE_BYTES.min(memory_bytes)),
            filled: 0,
            written: 0,
            allocated: 0,
        })
    }

    pub async fn add(&mut self, header: &Header, body: &[u8]) -> Result<(), Error> {
        self.grow(true, |contents| contents.add(header, 0));
        self.put(header.as_bytes()).await?;
        self.put(body).await
    }

    /// Tells `contents` of a damaged stretch, which may have records up to `max_timestamp`.
    pub fn extend(&mut self, bytes: u32, next_offset: i64, max_timestamp: i64, is_end_known: bool) {
        self.grow(is_end_known, |it| {
            it.extend(bytes, next_offset, max_timestamp)
        });
    }

    fn grow(&mut self, is_end_known: bool, add: impl FnOnce(&mut Contents)) {
        let entries = self.contents.index.recent.len();
        add(&mut self.contents);
        if !std::mem::replace(&mut self.is_end_known, is_end_known) {
            self.contents.index.recent.truncate(entries);
        }
    }

    /// Writes bytes that `contents` has been told of.
    pub async fn put(&mut self, mut bytes: &[u8]) -> Result<(), Error> {
        if self.contents.bytes > u32::MAX / 4 * 3 {
            let what = "its batches have outgrown a segment";
            return Err(Error::damaged(&self.file.path, self.written, what));
        }
        while !bytes.is_empty() {
            let room = &mut self.buffer[self.filled..];
            let part = (bytes.split_off(..room.len().min(bytes.len()))).expect("within");
            room[..part.len()].copy_from_slice(part);
            self.filled += part.len();
            if self.filled == self.buffer.len() {
                self.write().await?;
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
        self.desk.check_space(&self.file.path, wanted)?;
        self.allocated = (self.file.allocate_ahead(self.allocated, needed, wanted)).await?;
        let buffer = std::mem::take(&mut self.buffer);
        self.buffer = self.file.write(self.written, buffer, Flush::Later).await?;
        (self.desk.written_bytes).update(|it| it + self.filled as u64);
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

    pub async fn finish(mut self) -> Result<Contents, Error> {
        if self.filled > 0 {
            self.buffer.resize(self.filled);
            self.write().await?;
        }
        self.file.truncate(self.contents.bytes.into()).await?;
        self.file.sync().await?;
        self.store_index().await;
        write::sync_entries(&self.segment).await?;
        Ok(self.contents.clone())
    }
}

impl<D: Disk> Drop for Output<'_, D> {
    fn drop(&mut self) {
        self.segment.close();
    }
}

/// Gives `take` the bytes of a fault as they are, a piece at a time, as far as the file has them.
pub(super) async fn read_fault<D: Disk>(
    segment: &SegmentFiles<D>,
    fault: &Fault,
    mut take: impl AsyncFnMut(&[u8]) -> Result<(), Error>,
) -> Result<(), Error> {
    if fault.cause == Cause::Missing {
        return Ok(());
    }
    let mut window = Window::over(segment.log().await?).await?.in_pieces();
    window.file_bytes = window.file_bytes.min(fault.end.position.into());
    let mut position = fault.start.position.into();
    while let Some(piece) = window.at_least(position, 1).await? {
        position += piece.len() as u64;
        take(piece).await?;
    }
    Ok(())
}

/// Copies the bytes of a fault to a file beside the segment, which only an operator removes. The new
/// segment's own sync of the folder makes its entry durable.
pub(super) async fn set_aside<D: Disk>(
    segment: &SegmentFiles<D>,
    fault: &Fault,
) -> Result<(), Error> {
    if matches!(fault.cause, Cause::Lost | Cause::Missing | Cause::Zeroes) {
        return Ok(());
    }
    let path = Layout::damaged(&segment.home.folder, fault.start.key);
    let file = File::open(segment.files.disk(), path, Mode::BUFFERED.or_create()).await?;
    let mut position = 0;
    let write = async |piece: &[u8]| {
        position += (file.write(position, piece.to_vec(), Flush::Later).await?).len() as u64;
        Ok(())
    };
    read_fault(segment, fault, write).await?;
    file.sync().await
}
