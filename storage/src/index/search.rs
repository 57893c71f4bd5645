//! Bisection over a segment's index, in memory where that is enough and through its files where
//! it is not. Files are read through the ring, so a cold index never stalls the shard.

use super::Index;
use super::file::{self, Point};
use crate::disk::Disk;
use crate::error::Error;
use crate::files::SegmentFiles;
use crate::layout::Part;

/// The last entry that a test holds for, and the first that it does not.
pub(crate) type Neighbours = (Option<Point>, Option<Point>);

/// Searches the entries in memory. Gives none if the answer may lie among older ones.
pub(crate) fn in_memory(
    index: &Index,
    part: Part,
    base_offset: i64,
    holds: impl Fn(Point) -> bool,
) -> Option<Neighbours> {
    let recent = &index.recent;
    let split = recent.partition_point(|entry| holds(entry.point(part, base_offset)));
    let point = |at: usize| Some(recent.get(at)?.point(part, base_offset));
    (split > 0 || index.first_recent == 0)
        .then(|| (split.checked_sub(1).and_then(point), point(split)))
}

/// Searches a copy of an index as it once stood.
pub(crate) struct Search<D: Disk> {
    segment: SegmentFiles<D>,
    index: Index,
    part: Part,
    /// The block last read, as the number of its first entry and its entries.
    block: (u32, Vec<Point>),
}

impl<D: Disk> Search<D> {
    pub fn new(segment: SegmentFiles<D>, index: Index, part: Part) -> Self {
        Self {
            segment,
            index,
            part,
            block: (0, Vec::new()),
        }
    }

    pub async fn neighbours(&mut self, holds: impl Fn(Point) -> bool) -> Result<Neighbours, Error> {
        let base_offset = self.segment.base_offset;
        if let Some(found) = in_memory(&self.index, self.part, base_offset, &holds) {
            return Ok(found);
        }
        let first_recent = self.index.recent.first();
        let mut found = (None, first_recent.map(|e| e.point(self.part, base_offset)));
        let (mut low, mut high) = (0, self.index.first_recent);
        loop {
            // The block in hand narrows the range first: a fetch's end is close to its start.
            let (first, points) = &self.block;
            let split = points.partition_point(|point| holds(*point));
            let number = first + split as u32;
            if split > 0 && number > low {
                (low, found.0) = (number, Some(points[split - 1]));
            }
            if split < points.len() && number < high {
                (high, found.1) = (number, Some(points[split]));
            }
            if low >= high {
                return Ok(found);
            }
            self.block = self.load(low.midpoint(high)).await?;
        }
    }

    async fn load(&self, number: u32) -> Result<(u32, Vec<Point>), Error> {
        let (segment, index) = (&self.segment, &self.index);
        if let Some(block) =
            file::load_block(segment, self.part, number, index.first_recent).await?
        {
            return Ok(block);
        }
        let entries = file::rebuild(segment, index.stored).await?;
        let older = entries.iter().take(index.first_recent as usize);
        let points = older.map(|entry| entry.point(self.part, segment.base_offset));
        Ok((0, points.collect()))
    }
}
