//! Writes what stays of a run of segments to a new one.
//!
//! A batch keeps its offsets, producer, sequence numbers, leader epoch and codec. One with no record
//! left is dropped, but for its header if that is needed or the last: a segment ends where the next
//! begins.

use std::ops::Range;

use super::input::Input;
use super::output::{Output, set_aside};
use super::sieve::LAST;
use super::tape::Reader;
use super::{Job, Request, desk};
use crate::batch::{Codec, HEADER_BYTES};
use crate::disk::Disk;
use crate::error::Error;
use crate::log::sealed::Sealed;

pub(super) async fn run<D: Disk>(
    job: &Job<D>,
    numbers: Range<usize>,
    verdicts: &mut Reader<'_, D>,
    markers: &mut Reader<'_, D>,
) -> Result<(), Error> {
    let (inputs, end) = (&job.inputs[numbers.clone()], job.boundary(numbers.end));
    let name = job.desk.draft(inputs[0].base_offset).await?;
    let mut output = Output::create(&job.desk, job.segment(name), job.memory_bytes).await?;
    let mut purged = 0;
    for number in numbers {
        let old = job.inputs[number].name();
        for hole in job.lost.iter().filter(|hole| hole.segment == old) {
            set_aside(&job.segment(old), &hole.fault).await?;
        }
        let (mut input, mut last) = (Input::open(job, number).await?, None);
        while let Some(mut batch) = input.next(last.take()).await? {
            let (header, plain_bytes) = (batch.header, batch.unread_bytes());
            let is_needed = header.next_offset() == end || job.needs(&header);
            let is_dropped = match header.is_control() {
                true => markers.byte().await? != 0 && !is_needed,
                false => job.is_aborted(&header),
            };
            if is_dropped && header.is_control() {
                purged = header.next_offset();
            }
            while !is_dropped && let Some(record) = batch.next().map_err(|_| input.damage())? {
                job.desk.spend(desk::RECORD).await?;
                if header.is_control() {
                    batch.keep();
                } else if record.key.is_some() && verdicts.byte().await? == LAST {
                    match job.is_purged(&record) {
                        true => purged = record.offset + 1,
                        false => batch.keep(),
                    }
                }
            }
            let kept = batch.kept_count();
            if kept > 0 || is_needed {
                if kept == header.record_count() {
                    output
                        .add(&header, &input.stored().await?[HEADER_BYTES..])
                        .await?;
                } else {
                    let (header, body) = batch.repack();
                    output.add(&header, &body).await?;
                    let is_compressed = header.codec() != Some(Codec::None);
                    (job.desk.spend(usize::from(is_compressed) * 8 * plain_bytes)).await?;
                }
            }
            last = Some(batch);
        }
    }
    let segment = Sealed {
        edition: name.edition,
        first_ms: inputs[0].first_ms,
        ..output
            .finish()
            .await?
            .sealed(inputs[inputs.len() - 1].sealed_ms)
    };
    job.desk.ask(Request::Replace {
        segment,
        end,
        purged,
    })
}
