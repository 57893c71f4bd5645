//! One compaction of a log's sealed segments, in one pass and in fixed memory, however many keys.
//!
//! | Step | File | Does |
//! |---|---|---|
//! | 1 | `survey` | Reads every key, and has the `sieve` say of each record whether it is its key's last |
//! | 2 | `plan` | Chooses the runs of segments that become one each. The others are left alone |
//! | 3 | `rewrite` | Writes each run's surviving records to a new segment, oldest first |
//!
//! A tombstone is dropped only by a later pass than the one that dropped what it deleted, and
//! a transaction's marker than the one that dropped the last of its records.
//! The work borrows nothing from the store, and asks for what it needs at a [`Desk`]. So does [`mend`],
//! which writes a segment anew to repair it.

mod desk;
mod input;
pub(crate) mod mend;
mod output;
mod plan;
mod rewrite;
mod sieve;
mod survey;
mod table;
mod tape;

use std::path::PathBuf;
use std::rc::Rc;

pub(crate) use self::desk::{Desk, Request};
pub use self::desk::{Supply, Want};
use self::tape::Scratch;
use crate::batch::{Aborted, Header, Record};
use crate::damage::holes::Hole;
use crate::damage::outline::EpochStarts;
use crate::disk::Disk;
use crate::error::Error;
use crate::files::{Files, Home, SegmentFiles};
use crate::layout::Name;
use crate::log::sealed::Sealed;

pub(crate) struct Job<D: Disk> {
    pub files: Files<D>,
    pub home: Home,
    pub scratch: PathBuf,
    pub desk: Rc<Desk>,
    /// From the log's first segment on.
    pub inputs: Vec<Sealed>,
    /// Where those end.
    pub end: i64,
    /// Where the last compaction ended.
    pub cleaned: i64,
    /// Tombstones before this are dropped.
    pub purge_before: i64,
    /// Whether a batch's header must stay when its records have gone.
    pub is_needed: Box<dyn Fn(&Header) -> bool>,
    pub epochs: EpochStarts,
    /// Damage that no replica can repair. Each becomes a batch that says so.
    pub lost: Vec<Hole>,
    /// Sorted.
    pub aborted: Vec<Aborted>,
    pub segment_bytes: u32,
    /// The length of a [tally's era](plan::Tally::era).
    pub era_ms: i64,
    pub memory_bytes: usize,
    pub secret: u64,
}

impl<D: Disk> Job<D> {
    fn segment(&self, name: Name) -> SegmentFiles<D> {
        SegmentFiles {
            permit: Some(Rc::clone(&self.desk.permit)),
            ..SegmentFiles::named(&self.files, &self.home, name)
        }
    }

    /// The base offset of an input, or with the number after the last, where they end.
    fn boundary(&self, number: usize) -> i64 {
        self.inputs
            .get(number)
            .map_or(self.end, |it| it.base_offset)
    }

    fn needs(&self, batch: &Header) -> bool {
        batch.is_lost() || (self.is_needed)(batch)
    }

    fn is_aborted(&self, batch: &Header) -> bool {
        let (producer_id, offset) = (batch.producer_id(), batch.base_offset());
        let begun = (self.aborted)
            .partition_point(|it| (it.producer_id, it.first_offset) <= (producer_id, offset));
        batch.is_transactional()
            && (self.aborted[..begun].last())
                .is_some_and(|it| it.producer_id == producer_id && offset < it.marker_offset)
    }

    fn is_purged(&self, record: &Record<'_>) -> bool {
        record.value.is_none() && record.offset < self.purge_before
    }
}

/// Says whether the part that had not been compacted before has tombstones or markers.
pub(crate) async fn run<D: Disk>(job: Job<D>) -> Result<bool, Error> {
    let (disk, path) = (job.files.disk().clone(), job.scratch.clone());
    let scratch = Scratch::new(disk, path, &job.desk, sieve::chunk_bytes(job.memory_bytes));
    let outcome = compact(&job, &scratch).await;
    scratch.remove().await;
    outcome
}

async fn compact<D: Disk>(job: &Job<D>, scratch: &Scratch<D>) -> Result<bool, Error> {
    let survey = survey::run(job, scratch).await?;
    let (mut verdicts, mut markers, mut next) = (
        survey.verdicts.read(scratch),
        survey.markers.read(scratch),
        0,
    );
    for run in plan::runs(&survey.tallies, job.segment_bytes) {
        for tally in &survey.tallies[next..run.start] {
            for (tape, count) in [(&mut verdicts, tally.keyed), (&mut markers, tally.markers)] {
                for _ in 0..count {
                    job.desk.spend(desk::STEP).await?;
                    tape.byte().await?;
                }
            }
        }
        next = run.end;
        rewrite::run(job, run, &mut verdicts, &mut markers).await?;
    }
    Ok(survey.has_tombstones)
}
