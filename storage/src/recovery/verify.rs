//! Checks what follows a log's checkpointed end, once the journals lie over it. Only unbroken,
//! checksummed batches with continuous offsets are kept. All beyond the first gap is cut, and what
//! remains is synced.

use std::collections::BTreeSet;
use std::ops::Range;

use super::{Found, Rested, Tolerance, gaps};
use crate::batch::{HEADER_BYTES, Header};
use crate::block::{ceil, floor};
use crate::checkpoint::OpenEntry;
use crate::disk::{Disk, sync_folder};
use crate::error::{During, Error};
use crate::files::{Files, Home, SegmentFiles};
use crate::index;
use crate::layout::{Name, Part};
use crate::log::LogState;
use crate::log::contents::Contents;
use crate::log::cut::Cut;
use crate::log::write;
use crate::window::Window;

/// An active segment's index is left in the checkpoint up to this many entries.
const MAX_UNSTORED_ENTRIES: usize = 128;

/// Gives the log at rest, and says whether anything was cut from it.
pub(super) async fn bring_to_rest<D: Disk, S: LogState>(
    files: &Files<D>,
    home: Home,
    found: Found<S>,
    now_ms: i64,
    damage: &Tolerance,
) -> Result<(Rested<S>, bool), Error> {
    let (entry, mut journalled) = (found.entry, found.journalled);
    let mut open = (entry.open.into_iter()).map(|OpenEntry { contents, .. }| contents);
    let mut log = Rested {
        home,
        sealed: entry.sealed,
        upkeep: found.upkeep,
        active: open.next().expect("an entry has an open segment"),
        state: entry.state,
    };
    let (disk, folder) = (files.disk(), log.home.folder.clone());
    if entry.at_rest {
        if log.active.bytes > 0 {
            open_whole(
                &SegmentFiles::new(files, &log.home, log.active.base_offset),
                &log.active,
                damage,
            )
            .await?;
        }
        return Ok((log, false));
    }

    disk.create_folder(&folder)
        .await
        .during("create", &folder)?;
    let names = disk.list(&folder).await.during("list", &folder)?;
    let parts: Vec<(i64, Part)> = names.iter().filter_map(|name| Part::parse(name)).collect();
    if entry.is_cut {
        let segment = SegmentFiles::new(files, &log.home, log.active.base_offset);
        open_whole(&segment, &log.active, damage).await?;
        let later =
            (parts.iter().map(|part| part.0)).filter(|base| *base > segment.name.base_offset);
        let dropped = Vec::from_iter(later.collect::<BTreeSet<_>>());
        let cut = Cut::prepare(segment, &log.active, &dropped).await?;
        cut.finish(true).await?;
        return Ok((log, false));
    }
    let segments: BTreeSet<i64> = (parts.iter())
        .filter_map(|&(base_offset, part)| (part == Part::Log).then_some(base_offset))
        .collect();

    let mut was_cut = false;
    loop {
        let segment = SegmentFiles::new(files, &log.home, log.active.base_offset);
        let is_salvaging = damage.is_salvaging();
        let is_absent = log.active.bytes == 0 && !segments.contains(&segment.name.base_offset);
        if is_absent && !(is_salvaging && segments.last() > Some(&segment.name.base_offset)) {
            break;
        }
        let mut window = open_whole(&segment, &log.active, damage).await?;
        let mut next = open.next();
        if next.is_none() {
            take_batches(&mut window, &mut log, now_ms).await?;
            let next_offset = log.active.next_offset;
            if is_salvaging {
                while gaps::pass(&segment, &mut log.active, damage).await? {
                    take_batches(&mut window, &mut log, now_ms).await?;
                }
                next = gaps::reach_next(&segment, &mut log.active, &segments, damage).await?;
                window = Window::over(window.file).await?;
            } else if log.active.bytes > 0 && segments.contains(&next_offset) {
                let following = SegmentFiles::new(files, &log.home, next_offset);
                let mut following = Window::over(following.log().await?).await?;
                let first = following.batch(0, next_offset).await?;
                next = first.map(|_| Contents::empty(next_offset));
            }
        }

        let ranges = journalled
            .remove(&segment.name.base_offset)
            .unwrap_or_default();
        let end = log.active.bytes;
        let has_block = |range: &Range<u32>| range.start <= floor(end) && end <= range.end;
        // The journal also has the block if a seal was under way.
        let is_journalled = next.is_some() || ranges.iter().any(has_block);
        was_cut |= cut(&mut window, &log.active, is_journalled).await?;
        let index = &mut log.active.index;
        let unstored = index.unstored(u32::MAX);
        if next.is_some() || unstored.len() > MAX_UNSTORED_ENTRIES {
            index::file::store(&segment, index.stored, unstored).await;
            index.handle_stored(unstored.len());
        }
        match next {
            Some(next) => log
                .sealed
                .push(std::mem::replace(&mut log.active, next).sealed(now_ms)),
            None => break,
        }
    }

    for (base_offset, part) in parts {
        if base_offset > log.active.base_offset {
            let path = part.path(&folder, Name::appended(base_offset));
            disk.remove(&path).await.during("remove", &path)?;
            was_cut = true;
        }
    }
    sync_folder(disk, &folder).await?;
    if was_cut {
        let offset = log.active.next_offset;
        tracing::info!("{folder:?} had an unfinished write at offset {offset}, which was cut");
    }
    Ok((log, was_cut))
}

/// Adds the sound batches that follow the active segment's contents.
async fn take_batches<D: Disk, S: LogState>(
    window: &mut Window<D>,
    log: &mut Rested<S>,
    now_ms: i64,
) -> Result<(), Error> {
    while let Some(batch) = (window.batch(log.active.bytes, log.active.next_offset)).await? {
        let whole = window.get(log.active.bytes.into(), batch.total_bytes());
        let body = &whole.await?.expect("just checked")[HEADER_BYTES..];
        log.state.apply(&batch, body, now_ms);
        log.active.add(&batch, now_ms);
    }
    Ok(())
}

/// Opens a segment, which must have all that its checkpoint says. A salvage makes that up with zeroes.
async fn open_whole<D: Disk>(
    segment: &SegmentFiles<D>,
    contents: &Contents,
    damage: &Tolerance,
) -> Result<Window<D>, Error> {
    let opened = async {
        let file = segment.log().await.map_err(Error::missing_as_damage)?;
        let window = Window::over(file).await?;
        (window.file).check_length(window.file_bytes, contents.bytes.into())?;
        Ok(window)
    };
    if let Some(window) = damage.pass(opened.await)? {
        return Ok(window);
    }
    let file = write::create(segment).await?;
    file.truncate(contents.bytes.into()).await?;
    file.sync().await?;
    sync_folder(segment.files.disk(), &segment.home.folder).await?;
    Window::over(file).await
}

/// Ends a segment's file after its contents, and syncs it. Says whether that cut more than reserved
/// space.
///
/// Cutting inside a block rewrites it, which could tear acknowledged bytes that the journal lacks.
/// There are such only if a direct write finished the block, and then the rest of it starts a batch
/// that runs past it. That start stays, until the next append replaces it. A whole batch never does.
async fn cut<D: Disk>(
    window: &mut Window<D>,
    contents: &Contents,
    is_journalled: bool,
) -> Result<bool, Error> {
    let end = contents.bytes;
    let rest = (window.file_bytes - u64::from(end)).min(HEADER_BYTES as u64);
    let following = (window.get(end.into(), rest as usize).await?).unwrap_or_default();
    let was_cut = following.iter().any(|byte| *byte != 0);
    let room = (ceil(end) - end) as usize;
    let runs_past =
        |next: &Header| next.base_offset() == contents.next_offset && next.total_bytes() > room;
    let may_be_finished = room < HEADER_BYTES || Header::peek(following).is_some_and(runs_past);
    let len = if may_be_finished && !is_journalled {
        ceil(end)
    } else {
        end
    };
    if window.file_bytes > len.into() {
        window.file.truncate(len.into()).await?;
    }
    window.file.sync().await?;
    Ok(was_cut)
}
