//! The I/O of a truncation: finding a log's new end, and ending its files there.

use super::contents::Contents;
use crate::block::floor;
use crate::damage::outline::Outline;
use crate::damage::walk::{Piece, Walk};
use crate::disk::{self, Disk, File, Mode};
use crate::error::Error;
use crate::files::SegmentFiles;
use crate::index;
use crate::layout::Part;
use crate::window::Window;

/// What a truncation leaves of the segment that it falls in.
pub(crate) struct Kept {
    pub contents: Contents,
    /// The bytes in its part-filled block.
    pub head: Vec<u8>,
}

/// Finds the batches that end at or before an offset, in a segment that is all in its file. Damage that
/// begins before the offset stays, to be repaired, so that it never costs the log a committed offset.
pub(crate) async fn find<D: Disk>(
    segment: SegmentFiles<D>,
    whole: Contents,
    offset: i64,
) -> Result<Kept, Error> {
    let index = index::search::up_to(&segment, &whole.index, whole.end_entry(), offset).await?;
    let mut contents = whole.back_to(index);
    let window = Window::over(segment.log().await?).await?;
    (window.file).check_length(window.file_bytes, whole.bytes.into())?;
    let outline = Outline {
        end: whole.end(),
        may_have_gaps: false,
        epochs: Vec::new(),
    };
    let mut walk = Walk::over(window, contents.end(), outline);
    while contents.next_offset < offset {
        match walk.next().await?.expect("the segment holds the offset") {
            Piece::Batch(_, batch) if batch.next_offset() > offset => break,
            Piece::Batch(_, batch) => contents.add(&batch, whole.first_append_ms),
            Piece::Fault(fault) => {
                let bytes = fault.positions().len() as u32;
                contents.extend(bytes, fault.end.key.min(offset), whole.max_timestamp);
            }
        }
    }
    let head = walk.bytes(floor(contents.bytes)..contents.bytes).await?;
    Ok(Kept {
        head: head.expect("within the file").to_vec(),
        contents,
    })
}

/// The files of a log's last segment, each with the length that it is to have.
pub(crate) struct Cut<D: Disk> {
    segment: SegmentFiles<D>,
    files: Vec<(File<D>, u64)>,
    has_removed: bool,
}

impl<D: Disk> Cut<D> {
    /// Removes the `dropped` segments and opens the files to cut. After a shortage it may be
    /// called again.
    pub async fn prepare(
        segment: SegmentFiles<D>,
        contents: &Contents,
        dropped: &[i64],
    ) -> Result<Self, Error> {
        for &base_offset in dropped {
            let later = SegmentFiles::new(&segment.files, &segment.home, base_offset);
            later.remove().await?;
        }
        let mut files = vec![(segment.log().await?, contents.bytes.into())];
        // A dropped entry passes its checksum, and would show again if its overwriting were lost.
        for part in [Part::Index, Part::TimeIndex] {
            match segment.open(part, Mode::BUFFERED).await {
                Err(error) if error.is_not_found() => {}
                opened => files.push((opened?, index::file::bytes(contents.index.stored))),
            }
        }
        Ok(Self {
            segment,
            files,
            has_removed: !dropped.is_empty(),
        })
    }

    /// Makes the cut durable. The journal must have the part-filled block, which this rewrites.
    /// When `resuming` after a crash, a file that is short enough may not be so on the disk yet.
    pub async fn finish(self, resuming: bool) -> Result<(), Error> {
        self.segment.close();
        let mut unsynced = Vec::new();
        for (file, len) in self.files {
            let is_long = file.len().await? > len;
            if is_long {
                file.truncate(len).await?;
            }
            unsynced.extend((is_long || resuming).then_some(file));
        }
        for file in unsynced {
            file.sync().await?;
        }
        if self.has_removed || resuming {
            disk::sync_folder(self.segment.files.disk(), &self.segment.home.folder).await?;
        }
        Ok(())
    }
}
