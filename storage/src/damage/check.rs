//! The check of one stretch of a segment, done a slice at a time so that it can be paced.

use super::outline::Outline;
use super::walk::{Cause, Fault, Piece, Walk};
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
    index: Option<IndexCheck>,
    has_fault: bool,
}

/// Has a segment's index files rebuilt if they fail a test. It takes a walk from the segment's start.
pub(crate) struct IndexCheck {
    pub index: Index,
    /// Where the segment's batches end.
    pub end: Entry,
    pub test: IndexTest,
}

pub(crate) enum IndexTest {
    /// Every entry has its checksum, and follows the last.
    Files,
    /// The walk comes by these, which the index gave. They are struck off as it does.
    Points(Vec<Point>),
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
        index: Option<IndexCheck>,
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
            && let Some(mut piece) = walk.next().await?
        {
            if let Some(IndexTest::Points(points)) = self.index.as_mut().map(|it| &mut it.test) {
                piece = hold_against(points, piece, walk);
            }
            slice.faults.extend(piece.fault());
        }
        self.has_fault |= !slice.faults.is_empty();
        slice.bytes = (walk.at.position - first).into();
        slice.cost += slice.bytes;
        slice.is_last = walk.at.position == self.outline.end.position;
        if let Some(IndexCheck { index, end, test }) = &self.index
            && slice.is_last
            && index.first_recent > 0
        {
            slice.cost += 2 * index::file::bytes(index.first_recent).max(OPENING_BYTES);
            // A rebuild fills up for the entries that a fault hides. Once that is gone, they can be had.
            let may_follow = |last, next| self.has_fault || (last < next && next < end.position);
            let is_sound = match test {
                IndexTest::Files => {
                    index::file::are_whole(&self.segment, index.first_recent, may_follow).await?
                }
                IndexTest::Points(points) => points.iter().all(|it| *it == self.start),
            };
            if !is_sound {
                index::rebuild::run(&self.segment, index, *end).await?;
            }
        }
        Ok(slice)
    }
}

/// Strikes off the points that a walk's last piece ends at or hides. Where there are gaps only the
/// index vouches for a batch's offset, so there a batch that ends at another offset is a fault.
fn hold_against<D: Disk>(points: &mut Vec<Point>, mut piece: Piece, walk: &mut Walk<D>) -> Piece {
    if let (Piece::Batch(start, _), true) = (&piece, walk.outline.may_have_gaps) {
        let (start, keys) = (*start, start.key + 1..walk.outline.end.key);
        let gainsays = |it: &&Point| it.position == walk.at.position && it.key != walk.at.key;
        if let Some(&end) = (points.iter().filter(gainsays)).find(|it| keys.contains(&it.key)) {
            let cause = Cause::Broken;
            (piece, walk.at) = (Piece::Fault(Fault { start, end, cause }), end);
        }
    }
    let hidden = piece.fault().map(|it| it.start.position..=it.end.position);
    points.retain(|point| {
        *point != walk.at && !(hidden.as_ref()).is_some_and(|it| it.contains(&point.position))
    });
    piece
}
