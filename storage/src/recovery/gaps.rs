//! Takes a salvage past the stretches of a log that are broken, wherever sound batches follow. Each
//! becomes part of its segment, for the scrub to find and a repair to fill.

use std::collections::BTreeSet;

use super::Tolerance;
use crate::batch::HEADER_BYTES;
use crate::damage::outline::Outline;
use crate::damage::walk::{Piece, Walk};
use crate::disk::Disk;
use crate::error::Error;
use crate::files::SegmentFiles;
use crate::index::file::Point;
use crate::log::contents::Contents;
use crate::window::Window;

/// The most offsets that a segment has.
const SPAN: i64 = i32::MAX as i64;

/// Adds the broken stretch that follows a segment's contents, if a sound batch follows that.
pub(super) async fn pass<D: Disk>(
    segment: &SegmentFiles<D>,
    contents: &mut Contents,
    damage: &Tolerance,
) -> Result<bool, Error> {
    let found = first_batch(segment, contents.end()).await?;
    let gap_end = found.filter(|it| it.position > contents.bytes);
    gap_end.inspect(|end| add(segment, contents, *end, damage));
    Ok(gap_end.is_some())
}

/// Ends a segment where the next of `bases` begins that has a sound batch, and gives that one. Any
/// between the two have nothing to keep.
pub(super) async fn reach_next<D: Disk>(
    segment: &SegmentFiles<D>,
    contents: &mut Contents,
    bases: &BTreeSet<i64>,
    damage: &Tolerance,
) -> Result<Option<Contents>, Error> {
    let first = contents.next_offset.max(contents.base_offset + 1);
    let later = (bases.range(first..)).take_while(|base| **base - contents.base_offset <= SPAN);
    let mut passed = Vec::new();
    for key in Vec::from_iter(later.copied()) {
        let next = SegmentFiles::new(&segment.files, &segment.home, key);
        if (first_batch(&next, Point::start_of(next.name)).await?).is_none() {
            passed.push(next);
            continue;
        }
        if key > contents.next_offset {
            let file = segment.log().await?;
            let kept = file.len().await?.min(SPAN as u64) as u32;
            let position = kept.max(contents.bytes + HEADER_BYTES as u32);
            file.truncate(position.into()).await?;
            add(segment, contents, Point { key, position }, damage);
        }
        for empty in passed {
            empty.remove().await?;
        }
        return Ok(Some(Contents::empty(key)));
    }
    Ok(None)
}

fn add<D: Disk>(
    segment: &SegmentFiles<D>,
    contents: &mut Contents,
    end: Point,
    damage: &Tolerance,
) {
    let (first, last, folder) = (contents.next_offset, end.key - 1, &segment.home.folder);
    damage.note(format!(
        "offsets {first} to {last} of {folder:?} are damaged"
    ));
    contents.extend(
        end.position - contents.bytes,
        end.key,
        contents.max_timestamp,
    );
}

/// Where the first sound batch from a place on starts.
async fn first_batch<D: Disk>(
    segment: &SegmentFiles<D>,
    from: Point,
) -> Result<Option<Point>, Error> {
    let window = Window::over(segment.log().await?).await?;
    let end = Point {
        key: segment.name.base_offset + SPAN,
        position: u32::MAX,
    };
    let outline = Outline {
        end,
        may_have_gaps: false,
        epochs: Vec::new(),
    };
    Ok(match Walk::over(window, from, outline).next().await? {
        Some(Piece::Batch(..)) => Some(from),
        Some(Piece::Fault(gap)) if gap.end != end => Some(gap.end),
        _ => None,
    })
}
