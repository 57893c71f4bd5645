//! One piece of I/O on a segment's files, planned by its log and carried out apart from it.

use std::ops::Range;

use super::page::{Page, Pool};
use super::{OpenSegment, Thresholds};
use crate::block::{BLOCK, Blocks, ceil};
use crate::disk::{Disk, File, Flush, MAX_SLICES, Mode, sync_folder};
use crate::error::{During, Error};
use crate::files::SegmentFiles;
use crate::index;
use crate::layout::Part;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// Read back the part-filled block of a log that wakes.
    Load,
    /// Write whole blocks that bypass the journal.
    Direct,
    /// Write whole blocks that the journal has.
    Drain,
    /// Write everything and cut the file to its length, so that the log can rest.
    Rest,
    /// The same for a segment that takes no more appends, with all of its index.
    Seal,
}

pub(crate) struct Write {
    pub purpose: Purpose,
    pub base_offset: i64,
    pub range: Range<u32>,
    /// The file's length: before the write, and then after it.
    pub allocated: u64,
    pub index_entries: Vec<index::Entry>,
    first_index_entry: u32,
    ahead_bytes: u64,
    pages: Vec<Page>,
}

pub(crate) enum Progress {
    Loaded(Blocks),
    Written,
    /// Space or descriptors ran out before anything was written, so the write can be tried again.
    Starved(Error),
}

impl Write {
    pub(super) fn plan(
        purpose: Purpose,
        segment: &OpenSegment,
        end: u32,
        thresholds: &Thresholds,
        pool: &Pool,
    ) -> Self {
        let range = segment.synced..end;
        let index = &segment.contents.index;
        let mut index_entries = index.unstored(end);
        if purpose != Purpose::Seal && index_entries.len() < thresholds.index_entries {
            index_entries = &[];
        }
        Self {
            purpose,
            base_offset: segment.base_offset(),
            pages: segment.tail.pages(range.clone(), pool),
            range,
            allocated: segment.allocated,
            index_entries: index_entries.to_vec(),
            first_index_entry: index.stored,
            ahead_bytes: match purpose {
                Purpose::Direct | Purpose::Drain => thresholds.ahead_bytes.min(u64::from(end) / 2),
                _ => 0,
            },
        }
    }

    pub async fn run<D: Disk>(&mut self, segment: &SegmentFiles<D>) -> Result<Progress, Error> {
        let is_new = self.allocated == 0;
        let file = match self.prepare(segment).await {
            Err(error) if error.is_shortage() => return Ok(Progress::Starved(error)),
            prepared => prepared?,
        };
        if self.purpose == Purpose::Load {
            let (block, filled) = file.read(self.range.start.into(), BLOCK).await?;
            let end = u64::from(self.range.start) + filled as u64;
            file.check_length(end, self.allocated)?;
            return Ok(Progress::Loaded(block));
        }
        self.write(&file).await?;
        if is_new {
            sync_entries(segment).await?;
        }
        if !self.index_entries.is_empty() || self.purpose == Purpose::Seal {
            index::file::store(segment, self.first_index_entry, &self.index_entries).await;
        }
        Ok(Progress::Written)
    }

    /// Takes all that can run out, so that the write itself needs nothing more.
    async fn prepare<D: Disk>(&mut self, segment: &SegmentFiles<D>) -> Result<File<D>, Error> {
        let file = match self.allocated {
            0 => create(segment).await?,
            _ => segment.log().await?,
        };
        let needed = u64::from(ceil(self.range.end));
        // A second try comes after a shortage, and takes only what it needs.
        let ahead = std::mem::take(&mut self.ahead_bytes);
        let wanted = (needed + ahead).next_multiple_of(BLOCK as u64);
        self.allocated = file.allocate_ahead(self.allocated, needed, wanted).await?;
        Ok(file)
    }

    async fn write<D: Disk>(&mut self, file: &File<D>) -> Result<(), Error> {
        let exact = matches!(self.purpose, Purpose::Rest | Purpose::Seal);
        let flush = match exact || self.pages.len() > MAX_SLICES {
            true => Flush::Later,
            false => Flush::Now,
        };
        let mut position = u64::from(self.range.start);
        while !self.pages.is_empty() {
            let rest = self.pages.split_off(self.pages.len().min(MAX_SLICES));
            let pages = std::mem::replace(&mut self.pages, rest);
            position += (file.write(position, pages, flush).await?.len() * BLOCK) as u64;
        }
        if exact {
            self.allocated = self.range.end.into();
            file.truncate(self.allocated).await?;
        }
        if flush == Flush::Later {
            file.sync().await?;
        }
        Ok(())
    }
}

/// Opens a segment's `.log` file, creating it and its folder if need be.
pub(crate) async fn create<D: Disk>(segment: &SegmentFiles<D>) -> Result<File<D>, Error> {
    let open = || segment.open(Part::Log, Mode::DIRECT.or_create());
    match open().await {
        Err(error) if error.is_not_found() => {
            let folder = &segment.home.folder;
            let created = segment.files.disk().create_folder(folder).await;
            created.during("create", folder)?;
            open().await
        }
        opened => opened,
    }
}

/// Makes a new segment's entry in its folder durable, and the folder's own entry.
pub(crate) async fn sync_entries<D: Disk>(segment: &SegmentFiles<D>) -> Result<(), Error> {
    for folder in segment.home.folder.ancestors().take(2) {
        sync_folder(segment.files.disk(), folder).await?;
    }
    Ok(())
}
