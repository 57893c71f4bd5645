//! Bisection over a segment's index, in memory where that is enough and through its files where
//! it is not. Files are read through the ring, so a cold index never stalls the shard.

use super::file::{self, Point};
use super::{Entry, Index, rebuild};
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

/// The index without its entries past an offset. Its last entry is in memory.
pub(crate) async fn up_to<D: Disk>(
    segment: &SegmentFiles<D>,
    index: &Index,
    end: Entry,
    offset: i64,
) -> Result<Index, Error> {
    let base_offset = segment.name.base_offset;
    let is_kept = |point: Point| point.key <= offset;
    let mut kept = index.clone();
    (kept.recent).retain(|entry| is_kept(entry.point(Part::Index, base_offset)));
    if kept.recent.is_empty() && kept.first_recent > 0 {
        let search = |part| Search::new(segment.clone(), index.clone(), end, part);
        let (count, (Some(last), _)) = search(Part::Index).bisect(is_kept).await? else {
            return Ok(Index::default());
        };
        let (first, times) = search(Part::TimeIndex).load(count - 1).await?;
        kept.first_recent = count - 1;
        kept.recent.push(Entry {
            offset_delta: (last.key - base_offset) as u32,
            position: last.position,
            earlier_max_timestamp: times[(count - 1 - first) as usize].key,
        });
    }
    kept.stored = kept.stored.min(kept.len());
    Ok(kept)
}

/// Searches a copy of an index as it once stood.
pub(crate) struct Search<D: Disk> {
    segment: SegmentFiles<D>,
    index: Index,
    /// Where the segment's batches end.
    end: Entry,
    part: Part,
    /// The block last read, as the number of its first entry and its entries.
    block: (u32, Vec<Point>),
}

impl<D: Disk> Search<D> {
    pub fn new(segment: SegmentFiles<D>, index: Index, end: Entry, part: Part) -> Self {
        Self {
            segment,
            index,
            end,
            part,
            block: (0, Vec::new()),
        }
    }

    pub async fn neighbours(&mut self, holds: impl Fn(Point) -> bool) -> Result<Neighbours, Error> {
        let base_offset = self.segment.name.base_offset;
        if let Some(found) = in_memory(&self.index, self.part, base_offset, &holds) {
            return Ok(found);
        }
        Ok(self.bisect(holds).await?.1)
    }

    /// For entries that are out of order, whatever their checksums say.
    pub fn out_of_order(&self) -> Error {
        Error::unsound(&self.segment.path(self.part), 0, "it is out of order")
    }

    /// Searches the entries that are not in memory. Also says for how many the test holds.
    async fn bisect(&mut self, holds: impl Fn(Point) -> bool) -> Result<(u32, Neighbours), Error> {
        let base_offset = self.segment.name.base_offset;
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
                return Ok((low, found));
            }
            self.block = self.load(low.midpoint(high)).await?;
        }
    }

    async fn load(&self, number: u32) -> Result<(u32, Vec<Point>), Error> {
        let (segment, index) = (&self.segment, &self.index);
        let (base_offset, part) = (segment.name.base_offset, self.part);
        let end = self.end.point(Part::Index, base_offset);
        let is_within = |it: &Point| {
            it.position <= end.position
                && (part == Part::TimeIndex || (base_offset..=end.key).contains(&it.key))
        };
        let block = file::load_block(segment, part, number, index.first_recent).await?;
        if let Some(block) = block.filter(|(_, points)| points.iter().all(is_within)) {
            return Ok(block);
        }
        let older = rebuild::run(segment, index, self.end).await?;
        let points = older.iter().map(|entry| entry.point(part, base_offset));
        Ok((0, points.collect()))
    }
}
