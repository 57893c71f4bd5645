//! Repairs the holes of one sealed segment with other replicas' batches.
//!
//! It first asks for each hole's records and only measures them, so a hole that nobody can fill costs
//! no write. It then writes the whole segment anew, under a draft's name. The old file is never
//! written to, so a crash cannot harm its sound batches, which may be the only ones left.
//!
//! | The copies | The new file |
//! |---|---|
//! | Are as long as the holes | Is renamed over the old one, and nothing else changes |
//! | Are not, as when replicas were compacted at different times | Is a new edition, as after a compaction |
//!
//! A hole that stays is copied as it is. If only a part of one is lost, its bytes are set aside.

use std::ops::Range;
use std::rc::Rc;

use super::output::{Output, read_fault, set_aside};
use super::{Desk, Request, Supply, desk};
use crate::batch::{self, HEADER_BYTES, Header};
use crate::block::BLOCK;
use crate::damage::holes::Hole;
use crate::damage::outline::{Outline, epoch_at};
use crate::damage::walk::{Cause, Fault, Piece, Walk};
use crate::disk::{Disk, sync_folder};
use crate::error::{During, Error};
use crate::files::SegmentFiles;
use crate::index::file::Point;
use crate::index::{Index, rebuild};
use crate::layout::{Name, Part};
use crate::log::contents::Contents;
use crate::log::sealed::Sealed;

pub(crate) struct Job<D: Disk> {
    pub desk: Rc<Desk>,
    pub segment: SegmentFiles<D>,
    pub sealed: Sealed,
    /// Of the whole segment.
    pub outline: Outline,
    pub holes: Vec<Hole>,
    /// How far this log has been compacted, and purged of tombstones.
    pub cleaned: i64,
    pub purged: i64,
    /// No truncation can reach a new edition, so only a committed segment may become one.
    pub is_committed: bool,
    pub memory_bytes: usize,
}

/// What has become of a segment's holes.
#[derive(Default)]
pub(crate) struct Mended {
    /// Those that it has now.
    pub holes: Vec<Hole>,
    pub repaired: Vec<Range<i64>>,
    /// Whether another file has taken its place.
    pub is_rewritten: bool,
    /// A copy may lack tombstones whose records this log still has.
    pub may_lack_tombstones: bool,
}

/// What the other replicas have for one hole.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Filling {
    bytes: u64,
    has_copy: bool,
    has_loss: bool,
    /// How far into the hole the copies lack tombstones and markers, or zero.
    purged: i64,
}

pub(crate) async fn run<D: Disk>(job: Job<D>) -> Result<Mended, Error> {
    let mut holes = Vec::new();
    for hole in &job.holes {
        holes.extend(job.look_again(hole).await?);
    }
    let (mut cleaned, mut fillings) = (0, job.measure(&holes, 0).await?);
    // Another layout may bring back records whose tombstones or markers this log has dropped, or a
    // copy lacks.
    let purged = job.purged_with(&fillings);
    if !is_same_layout(&holes, &fillings) && purged > job.sealed.base_offset {
        cleaned = purged;
        fillings = job.measure(&holes, cleaned).await?;
    }
    for (hole, filling) in holes.iter_mut().zip(&mut fillings) {
        // An error of the disk may pass, so such bytes are never given up.
        filling.take_if(|it| it.has_loss && hole.fault.cause.may_pass());
        hole.is_lost |= filling.take_if(|it| !it.has_copy).is_some();
    }
    let can_write = job.is_committed || is_same_layout(&holes, &fillings);
    if can_write && fillings.iter().any(Option::is_some) {
        return job.write(holes, fillings, cleaned).await;
    }
    Ok(Mended {
        holes,
        ..Mended::default()
    })
}

fn is_same_layout(holes: &[Hole], fillings: &[Option<Filling>]) -> bool {
    holes.iter().zip(fillings).all(|(hole, filling)| {
        (filling.filter(|it| it.has_copy))
            .is_none_or(|it| !it.has_loss && it.bytes == hole.fault.positions().len() as u64)
    })
}

impl<D: Disk> Job<D> {
    fn outline_to(&self, end: Point) -> Outline {
        Outline {
            end,
            ..self.outline.clone()
        }
    }

    /// How far the log is purged once it has these copies. Readers must not be told of an aborted
    /// transaction whose marker a copy lacks, unless this log may still have records of it.
    fn purged_with(&self, fillings: &[Option<Filling>]) -> i64 {
        let theirs = fillings.iter().flatten().map(|it| it.purged);
        (theirs.map(|purged| purged.min(self.cleaned))).fold(self.purged, i64::max)
    }

    /// The faults within a hole as it reads now. A disk's error or a bad read may have passed.
    async fn look_again(&self, hole: &Hole) -> Result<Vec<Hole>, Error> {
        if hole.fault.cause == Cause::Disputed {
            // The segment alone does not show it.
            return Ok(vec![*hole]);
        }
        let end = hole.fault.end;
        // A hole may end with offsets that compaction has emptied, so its last batch need not reach its
        // end. A broken one is held to that all the same: its offset may be all that is wrong with it.
        let outline = match self.outline.may_have_gaps && hole.fault.cause != Cause::Broken {
            true => self.outline.clone(),
            false => self.outline_to(end),
        };
        let mut walk = Walk::of(&self.segment, hole.fault.start, outline).await?;
        let mut holes = Vec::new();
        while walk.at.position < end.position
            && let Some(piece) = walk.next().await?
        {
            self.desk.spend(desk::RECORD).await?;
            let Some(mut fault) = piece.fault() else {
                continue;
            };
            if fault.end.position >= end.position {
                fault.end = end;
            }
            holes.push(match fault == hole.fault {
                true => *hole,
                false => Hole::new(hole.segment, fault),
            });
        }
        Ok(holes)
    }

    async fn measure(&self, holes: &[Hole], cleaned: i64) -> Result<Vec<Option<Filling>>, Error> {
        let mut fillings = Vec::with_capacity(holes.len());
        for hole in holes {
            fillings.push(self.fill(&hole.fault, cleaned, None).await?);
        }
        Ok(fillings)
    }

    /// Fetches what is to stand in a fault's place, and gives none if that is not known yet.
    async fn fill(
        &self,
        fault: &Fault,
        cleaned: i64,
        output: Option<&mut Output<'_, D>>,
    ) -> Result<Option<Filling>, Error> {
        let end = fault.end.key;
        let mut patch = Patch {
            outline: &self.outline,
            output,
            next: fault.start.key,
            filling: Filling::default(),
        };
        while patch.next < end {
            let from = patch.next;
            match self.desk.copy(from..end, cleaned).await? {
                Supply::Unknown => return Ok(None),
                Supply::Nothing { until } => patch.lose(until.clamp(from + 1, end)).await?,
                Supply::Batches { bytes, purged } => {
                    patch.filling.has_copy = true;
                    if purged > from {
                        patch.filling.purged = patch.filling.purged.max(purged.min(end));
                    }
                    for (header, batch) in batch::batches(&bytes) {
                        self.desk.spend(desk::RECORD + batch.len() / 4).await?;
                        patch.take(header, &batch[HEADER_BYTES..], end).await?;
                    }
                    if patch.next == from {
                        return Ok(None);
                    }
                }
            }
        }
        Ok(Some(patch.filling))
    }

    async fn write(
        &self,
        holes: Vec<Hole>,
        fillings: Vec<Option<Filling>>,
        cleaned: i64,
    ) -> Result<Mended, Error> {
        let (old, is_same) = (self.segment.name, is_same_layout(&holes, &fillings));
        let purged = self.purged_with(&fillings);
        if !is_same && purged > cleaned.max(old.base_offset) {
            // A lender has purged further since it was measured.
            return Err(Error::Moved);
        }
        let draft = SegmentFiles {
            name: self.desk.draft(old.base_offset).await?,
            ..self.segment.clone()
        };
        let new = if is_same { old } else { draft.name };
        let mut output = Output::create(&self.desk, draft.clone(), self.memory_bytes).await?;
        let (mut mended, mut at) = (Mended::default(), Point::start_of(old));
        for next in holes.iter().zip(fillings).map(Some).chain([None]) {
            let end = next.map_or(self.outline.end, |(hole, _)| hole.fault.start);
            if let Some(fault) = self.copy_sound(at..end, &mut output).await? {
                return Ok(Mended {
                    holes: [&holes[..], &[Hole::new(old, fault)]].concat(),
                    ..Mended::default()
                });
            }
            let Some((hole, filling)) = next else { break };
            match filling {
                None => mended.holes.push(self.keep(hole, new, &mut output).await?),
                Some(filling) => {
                    if self.fill(&hole.fault, cleaned, Some(&mut output)).await? != Some(filling) {
                        return Err(Error::Moved);
                    }
                    if filling.has_loss {
                        set_aside(&self.segment, &hole.fault).await?;
                    }
                    mended.may_lack_tombstones |= filling.purged > self.cleaned && !is_same;
                    mended.repaired.push(hole.fault.offsets());
                }
            }
            at = hole.fault.end;
        }
        let contents = output.finish().await?;
        match is_same {
            true => self.swap(&draft, &contents, &mended.holes).await?,
            false => self.desk.ask(Request::Replace {
                segment: Sealed {
                    edition: new.edition,
                    first_ms: self.sealed.first_ms,
                    ..contents.sealed(self.sealed.sealed_ms)
                },
                end: self.outline.end.key,
                purged,
            })?,
        }
        mended.is_rewritten = true;
        Ok(mended)
    }

    /// Copies the batches between two places, unless it meets a fault that was not known.
    async fn copy_sound(
        &self,
        stretch: Range<Point>,
        output: &mut Output<'_, D>,
    ) -> Result<Option<Fault>, Error> {
        if stretch.start.position == stretch.end.position {
            return Ok(None);
        }
        let mut walk = Walk::of(&self.segment, stretch.start, self.outline_to(stretch.end)).await?;
        while let Some(piece) = walk.next().await? {
            let (position, header) = match piece {
                Piece::Batch(start, header) => (start.position, header),
                Piece::Fault(fault) => return Ok(Some(fault)),
            };
            (self.desk.spend(desk::RECORD + header.total_bytes() / 4)).await?;
            let batch = walk.bytes(position..walk.at.position).await?;
            // It may have been read again since it was checked.
            let Some(batch) = batch.filter(|it| batch::checksum_holds(it)) else {
                return Err(Error::broken_batch(&self.segment.path(Part::Log), position));
            };
            output.add(&header, &batch[HEADER_BYTES..]).await?;
        }
        Ok(None)
    }

    /// Copies a hole as it is, with zeroes for what the file lacks, and gives it in its new place.
    async fn keep(
        &self,
        hole: &Hole,
        segment: Name,
        output: &mut Output<'_, D>,
    ) -> Result<Hole, Error> {
        let (mut kept, mut left) = (*hole, hole.fault.positions().len());
        (kept.segment, kept.fault.start) = (segment, output.contents.end());
        let max_timestamp = match hole.fault.cause {
            Cause::Lost => i64::MIN,
            _ => self.sealed.max_timestamp,
        };
        let is_end_known = !self.outline.may_have_gaps || hole.fault.cause == Cause::Lost;
        output.extend(left as u32, hole.fault.end.key, max_timestamp, is_end_known);
        kept.fault.end = output.contents.end();
        let put = async |piece: &[u8]| {
            left -= piece.len();
            output.put(piece).await
        };
        read_fault(&self.segment, &hole.fault, put).await?;
        for done in (0..left).step_by(BLOCK) {
            output.put(&[0; BLOCK][..BLOCK.min(left - done)]).await?;
        }
        Ok(kept)
    }

    /// Puts the draft's files in the place of the segment's, which have the same layout.
    async fn swap(
        &self,
        draft: &SegmentFiles<D>,
        contents: &Contents,
        kept: &[Hole],
    ) -> Result<(), Error> {
        // Only the old index shows a dispute that stays.
        let keeps_index = kept.iter().any(|it| it.fault.cause == Cause::Disputed);
        // The checkpoint has the number of entries, and a hole hides those within it.
        let entries = self.sealed.index_entries;
        let fits = contents.index.len() == entries;
        self.rename(draft, fits && !keeps_index).await?;
        if !fits && !keeps_index {
            let index = Index::all_stored(entries);
            // If that fails, the old one serves.
            let _ = rebuild::run(&self.segment, &index, contents.end_entry()).await;
        }
        Ok(())
    }

    async fn rename(&self, draft: &SegmentFiles<D>, with_index: bool) -> Result<(), Error> {
        self.desk.permit.check()?;
        let _held = self.segment.hold_for_writing();
        let disk = self.segment.files.disk();
        let rename = async |part| {
            let (from, to) = (draft.path(part), self.segment.path(part));
            disk.rename(&from, &to).await.during("rename", &from)
        };
        // With no descriptor left, the rename's own thread frees the old file's space.
        self.segment.close();
        let renamed = rename(Part::Log).await;
        if with_index {
            for part in [Part::Index, Part::TimeIndex] {
                // If that fails, the old one serves.
                let _ = rename(part).await;
            }
        }
        self.segment.close();
        renamed?;
        sync_folder(disk, &self.segment.home.folder).await
    }
}

/// The batches that take one fault's place, as they are measured or written.
struct Patch<'a, 'b, D: Disk> {
    outline: &'a Outline,
    output: Option<&'a mut Output<'b, D>>,
    /// The offset after the last of them.
    next: i64,
    filling: Filling,
}

impl<D: Disk> Patch<'_, '_, D> {
    fn epoch(&self) -> i32 {
        epoch_at(&self.outline.epochs, self.next).unwrap_or(0)
    }

    async fn add(&mut self, header: &Header, body: &[u8]) -> Result<(), Error> {
        self.filling.bytes += header.total_bytes() as u64;
        self.next = header.next_offset();
        match &mut self.output {
            Some(output) => output.add(header, body).await,
            None => Ok(()),
        }
    }

    async fn lose(&mut self, until: i64) -> Result<(), Error> {
        self.filling.has_loss = true;
        (self.add(&batch::lost(self.next..until, self.epoch()), &[])).await
    }

    /// Passes offsets that compaction has emptied on the other replica.
    async fn skip(&mut self, until: i64) -> Result<(), Error> {
        if until > self.next && (!self.outline.may_have_gaps || until == self.outline.end.key) {
            return (self.add(&batch::filler(self.next..until, self.epoch()), &[])).await;
        }
        self.next = self.next.max(until);
        Ok(())
    }

    /// Takes a batch of the other replica's. Only an empty one can reach over an end of the fault.
    async fn take(&mut self, header: &Header, body: &[u8], end: i64) -> Result<(), Error> {
        if header.base_offset() >= self.next && header.next_offset() <= end {
            self.skip(header.base_offset()).await?;
            return self.add(header, body).await;
        }
        match header.record_count() {
            0 => self.skip(header.next_offset().min(end)).await,
            _ => self.skip(header.base_offset().min(end)).await,
        }
    }
}
