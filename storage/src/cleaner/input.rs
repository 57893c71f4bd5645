//! Reads the batches of one segment that is being compacted. Damage ends the compaction, so that it
//! is never copied under a new checksum, and no record is dropped for a damaged one. Only what is known
//! to be lost is passed.

use std::ops::Range;

use zerocopy::IntoBytes;

use super::{Job, Request};
use crate::batch::{self, Codec, Header, Unpacked};
use crate::damage::holes::Hole;
use crate::damage::outline::{Outline, epoch_at};
use crate::damage::walk::{Fault, Piece, Walk};
use crate::disk::Disk;
use crate::error::Error;
use crate::files::SegmentFiles;
use crate::index::file::Point;
use crate::layout::Part;
use crate::window::Window;

pub(super) struct Input<'a, D: Disk> {
    job: &'a Job<D>,
    segment: SegmentFiles<D>,
    walk: Walk<D>,
    /// Of the batch that was given last.
    batch: Range<u32>,
    /// That batch, if it stands for lost ones that the file still has.
    stand_in: Option<Header>,
}

impl<'a, D: Disk> Input<'a, D> {
    pub async fn open(job: &'a Job<D>, number: usize) -> Result<Self, Error> {
        let sealed = job.inputs[number];
        let (segment, start) = (job.segment(sealed.name()), Point::start_of(sealed.name()));
        let outline = Outline {
            end: Point {
                key: job.boundary(number + 1),
                position: sealed.bytes,
            },
            may_have_gaps: sealed.name().may_have_gaps(),
            epochs: job.epochs.clone(),
        };
        let walk = match segment.log().await {
            Err(error) if error.is_not_found() => Walk::of(&segment, start, outline).await?,
            file => Walk::over(Window::over(file?).await?.in_background(), start, outline),
        };
        Ok(Self {
            job,
            segment,
            walk,
            batch: 0..0,
            stand_in: None,
        })
    }

    /// The next batch, unpacked into the memory of the last one.
    pub async fn next(&mut self, last: Option<Unpacked>) -> Result<Option<Unpacked>, Error> {
        let start = self.walk.at.position;
        let header = match self.walk.next().await? {
            None => return Ok(None),
            Some(Piece::Batch(_, header)) => {
                self.stand_in = None;
                header
            }
            Some(Piece::Fault(fault)) => {
                let header = self.pass(fault)?;
                *self.stand_in.insert(header)
            }
        };
        self.batch = start..self.walk.at.position;
        let buffer = last.map(Unpacked::into_buffer).unwrap_or_default();
        let unpacked = Unpacked::new(self.stored().await?, buffer).map_err(|_| self.damage())?;

        let desk = &self.job.desk;
        desk.read_bytes.update(|it| it + self.batch.len() as u64);
        let cost = match header.codec() {
            Some(Codec::None) => header.total_bytes() / 4,
            _ => 2 * unpacked.unread_bytes(),
        };
        desk.spend(super::desk::RECORD + cost).await?;
        Ok(Some(unpacked))
    }

    /// The batch to put in a fault's place, if that is known to be lost.
    fn pass(&self, fault: Fault) -> Result<Header, Error> {
        let (job, name) = (self.job, self.segment.name);
        let covers = |hole: &Hole| hole.segment == name && hole.fault.covers(&fault);
        if job.lost.iter().any(covers) {
            let epoch = epoch_at(&job.epochs, fault.start.key).unwrap_or(0);
            return Ok(batch::lost(fault.offsets(), epoch));
        }
        job.desk.ask(Request::Repair(name, fault))?;
        Err(fault.error(&self.segment.path(Part::Log)))
    }

    /// The batch that was given last, as it is stored.
    pub async fn stored(&mut self) -> Result<&[u8], Error> {
        match &self.stand_in {
            Some(header) => Ok(header.as_bytes()),
            None => Ok((self.walk.bytes(self.batch.clone()).await?).expect("just checked")),
        }
    }

    pub fn damage(&self) -> Error {
        Error::broken_batch(&self.segment.path(Part::Log), self.batch.start)
    }
}
