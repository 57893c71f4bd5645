//! The check of one stretch of a segment, done a slice at a time so that it can be paced.

use super::audit::Audit;
use super::outline::Outline;
use super::walk::{Fault, Walk};
use crate::disk::Disk;
use crate::error::Error;
use crate::files::SegmentFiles;
use crate::index::file::Point;

const SLICE_BYTES: u32 = 256 << 10;
/// What opening a file and reading a little of it is taken to cost.
const OPENING_BYTES: u64 = 16 << 10;

pub(crate) struct Check<D: Disk> {
    pub segment: SegmentFiles<D>,
    start: Point,
    outline: Outline,
    walk: Option<Walk<D>>,
    /// Only for a check of a whole segment.
    audit: Option<Audit>,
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
        audit: Option<Audit>,
    ) -> Self {
        Self {
            segment,
            start,
            outline,
            walk: None,
            audit,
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
            slice.faults.extend(match &mut self.audit {
                Some(audit) => audit.pass(&self.segment, walk, piece).await?,
                None => piece.fault(),
            });
        }
        slice.bytes = (walk.at.position - first).into();
        slice.cost += slice.bytes;
        slice.is_last = walk.at.position == self.outline.end.position;
        if let Some(audit) = self.audit.as_ref().filter(|_| slice.is_last) {
            slice.cost += audit.bytes_read().map_or(0, |it| 2 * it.max(OPENING_BYTES));
            audit.finish(&self.segment).await?;
        }
        Ok(slice)
    }
}
