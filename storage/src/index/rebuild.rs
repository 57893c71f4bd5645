//! Works out a segment's index files from its batches.

use super::file::{self, Point};
use super::{Entry, Index};
use crate::damage::outline::Outline;
use crate::damage::walk::{Piece, Walk};
use crate::disk::Disk;
use crate::error::Error;
use crate::files::SegmentFiles;
use crate::layout::Part;

/// Stores the entries that the files should have, and gives those that `index` lacks in memory. `end`
/// is where the segment's batches end.
///
/// A damaged stretch hides the entries within it. The last one is then repeated, to keep their number.
pub(crate) async fn run<D: Disk>(
    segment: &SegmentFiles<D>,
    index: &Index,
    end: Entry,
) -> Result<Vec<Entry>, Error> {
    let (name, limit) = (segment.name, index.recent.first().copied().unwrap_or(end));
    let outline = Outline {
        end: limit.point(Part::Index, name.base_offset),
        may_have_gaps: name.may_have_gaps(),
        epochs: Vec::new(),
    };
    segment.check_permit()?;
    let mut walk = Walk::of(segment, Point::start_of(name), outline).await?;
    let path = segment.path(Part::Log);
    tracing::warn!("rebuilding the indexes of {path:?}, which are missing or damaged");
    let (mut found, mut max_timestamp) = (Index::default(), i64::MIN);
    while found.len() < index.first_recent
        && let Some(piece) = walk.next().await?
    {
        max_timestamp = max_timestamp.max(match piece {
            Piece::Batch(_, header) => header.greatest_timestamp(),
            Piece::Fault(fault) if fault.cause.may_pass() => return Err(fault.error(&path)),
            Piece::Fault(_) => limit.earlier_max_timestamp,
        });
        // A fault takes in the gap after it, so its end need not be where a batch ends.
        if matches!(piece, Piece::Batch(..)) || !name.may_have_gaps() {
            found.offer(Entry::at(walk.at, name, max_timestamp));
        }
    }
    let mut entries = found.recent;
    entries.resize(index.first_recent as usize, limit);
    entries.extend(&index.recent[..(index.stored - index.first_recent) as usize]);
    file::store(segment, 0, &entries).await;
    entries.truncate(index.first_recent as usize);
    Ok(entries)
}
