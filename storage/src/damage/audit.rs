//! Holds a segment's index files against a walk from its start, and has them rebuilt if they differ.
//! Checksums alone would pass an entry that was written wrong, and a read trusts it.

use std::collections::VecDeque;

use super::walk::{Cause, Fault, Piece, Walk};
use crate::batch::{HEADER_BYTES, Header};
use crate::disk::Disk;
use crate::error::Error;
use crate::files::SegmentFiles;
use crate::index::file::{self, Point};
use crate::index::{Entry, Index, rebuild};

pub(crate) struct Audit {
    index: Index,
    /// Where the segment's batches end.
    end: Entry,
    /// What the walk has yet to reach of the last block read: each entry by offset, and by time.
    ahead: VecDeque<(Point, Point)>,
    entries_read: u32,
    last_position: u32,
    max_timestamp: i64,
    is_wrong: bool,
    /// As a rebuild around a fault leaves it. Once the fault is gone, the true entries can be had.
    is_rough: bool,
    has_fault: bool,
    is_unreadable: bool,
}

impl Audit {
    pub fn new(index: Index, end: Entry) -> Self {
        Self {
            index,
            end,
            ahead: VecDeque::new(),
            entries_read: 0,
            last_position: 0,
            max_timestamp: i64::MIN,
            is_wrong: false,
            is_rough: false,
            has_fault: false,
            is_unreadable: false,
        }
    }

    /// How much of each file it has read, if anything.
    pub fn bytes_read(&self) -> Option<u64> {
        (self.entries_read > 0).then(|| file::bytes(self.entries_read))
    }

    /// Takes the walk's next piece, and gives its fault. That may be one that only the index shows.
    pub async fn pass<D: Disk>(
        &mut self,
        segment: &SegmentFiles<D>,
        walk: &mut Walk<D>,
        piece: Piece,
    ) -> Result<Option<Fault>, Error> {
        let mut fault = piece.fault();
        if let Piece::Batch(_, header) = &piece {
            self.max_timestamp = self.max_timestamp.max(header.greatest_timestamp());
        }
        while let Some((point, time)) = self.next_entry(segment, walk.at.position).await? {
            let is_hidden = |Fault { start, end, .. }| {
                (start.position..=end.position).contains(&point.position)
                    && (start.key..=end.key).contains(&point.key)
            };
            if point != walk.at && !fault.is_some_and(is_hidden) && !self.is_wrong {
                match disputed_batch(walk, &piece, point).await? {
                    Some(it) => (fault, walk.at) = (Some(it), it.end),
                    None => self.is_wrong = true,
                }
            }
            let last = std::mem::replace(&mut self.last_position, point.position);
            self.is_wrong |= time.position != point.position;
            self.is_rough |= time.key != self.max_timestamp
                || [last, self.end.position].contains(&point.position);
        }
        self.has_fault |= fault.is_some();
        self.is_unreadable |= fault.is_some_and(|it| it.cause.may_pass());
        Ok(fault)
    }

    /// For when the walk has ended.
    pub async fn finish<D: Disk>(&self, segment: &SegmentFiles<D>) -> Result<(), Error> {
        if (self.is_wrong || (self.is_rough && !self.has_fault)) && !self.is_unreadable {
            rebuild::run(segment, &self.index, self.end).await?;
        }
        Ok(())
    }

    /// The next one, if the walk has reached it or will go no further.
    async fn next_entry<D: Disk>(
        &mut self,
        segment: &SegmentFiles<D>,
        reached: u32,
    ) -> Result<Option<(Point, Point)>, Error> {
        let stored = self.index.first_recent;
        if self.ahead.is_empty() && self.entries_read < stored && !self.is_wrong {
            match file::load_pairs(segment, self.entries_read, stored).await? {
                Some(pairs) => self.ahead = pairs.into(),
                None => self.is_wrong = true,
            }
            self.entries_read += self.ahead.len() as u32;
        }
        let is_due = |it: &&(Point, Point)| it.0.position.min(self.end.position) <= reached;
        let next = self.ahead.front().filter(is_due).copied();
        Ok(next.and_then(|_| self.ahead.pop_front()))
    }
}

/// Where there are gaps, only the index vouches for a batch's offset. So a batch that ends at another
/// offset than its entry says is a fault, provided that it would fit between its neighbours there.
/// The fault spans both offsets, since the entry may be the wrong one.
async fn disputed_batch<D: Disk>(
    walk: &mut Walk<D>,
    piece: &Piece,
    end: Point,
) -> Result<Option<Fault>, Error> {
    let &Piece::Batch(start, header) = piece else {
        return Ok(None);
    };
    let least = start.key + (header.next_offset() - header.base_offset());
    if !walk.outline.may_have_gaps
        || end.position != walk.at.position
        || end.position == walk.outline.end.position
        || !(least..walk.outline.end.key).contains(&end.key)
    {
        return Ok(None);
    }
    let following = (walk.bytes(end.position..end.position + HEADER_BYTES as u32)).await?;
    let key = match following.and_then(Header::peek).map(Header::base_offset) {
        Some(next) if next < end.key => return Ok(None),
        Some(next) => end.key.max(walk.at.key.min(next)),
        // Nothing bounds the batch's own offset, and the walk must not go on from far ahead.
        None => end.key,
    };
    let (end, cause) = (Point { key, ..end }, Cause::Disputed);
    Ok(Some(Fault { start, end, cause }))
}
