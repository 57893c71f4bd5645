//! The check of one stretch of a segment, done a slice at a time so that it can be paced.

use super::outline::Outline;
use super::walk::{Fault, Walk};
use crate::disk::Disk;
use crate::error::Error;
use crate::files::SegmentFiles;
use crate::index::file::Point;
use crate::index::{self, Entry, Index};

const SLICE_BYTES: u32 = 256 << 10;
/// What opening a file and reading a little of it is taken to cost.
const OPENING_BYTES: u64 = 16 << 10;

pub(crate) struct Check<D: Disk> {
    pub segment: SegmentFiles<D>,
    start: Point,
    outline: Outline,
    walk: Option<Walk<D>>,
    /// There if the segment's index files are checked too: how many entries they have, and the
    /// segment's greatest timestamp.
    index: Option<(u32, i64)>,
    has_fault: bool,
}

#[derive(Default)]
pub(crate) struct Slice {
    pub faults: Vec<Fault>,
    /// Of batches.
    pub bytes: u64,
    /// As so many bytes of a long read.
    pub cost: u64,
    pub is_last: bool,
}

impl<D: Disk> Check<D> {
    pub fn new(
        segment: SegmentFiles<D>,
        start: Point,
        outline: Outline,
        index: Option<(u32, i64)>,
    ) -> Self {
        Self {
            segment,
            start,
            outline,
            walk: None,
            index,
            has_fault: false,
        }
    }

    /// Its outcome counts only if the segment's permit still holds.
    pub async fn next_slice(&mut self) -> Result<Slice, Error> {
        self.segment.check_permit()?;
        let mut slice = Slice::default();
        let walk = match &mut self.walk {
            Some(walk) => walk,
            none => {
                slice.cost = OPENING_BYTES;
                none.insert(Walk::of(&self.segment, self.start, self.outline.clone()).await?)
            }
        };
        let first = walk.at.position;
        while walk.at.position - first < SLICE_BYTES
            && let Some(piece) = walk.next().await?
        {
            slice.faults.extend(piece.fault());
        }
        self.has_fault |= !slice.faults.is_empty();
        slice.bytes = (walk.at.position - first).into();
        slice.cost += slice.bytes;
        slice.is_last = walk.at.position == self.outline.end.position;
        if let Some((entries, max_timestamp)) = self.index.filter(|it| slice.is_last && it.0 > 0) {
            slice.cost += 2 * index::file::bytes(entries).max(OPENING_BYTES);
            // A rebuild fills up for the entries that a fault hides. Once that is gone, they can be had.
            let end = self.outline.end.position;
            let may_follow = |last, next| self.has_fault || (last < next && next < end);
            if !index::file::are_whole(&self.segment, entries, may_follow).await? {
                let end = Entry::at(self.outline.end, self.segment.name, max_timestamp);
                index::rebuild::run(&self.segment, &Index::all_stored(entries), end).await?;
            }
        }
        Ok(slice)
    }
}
