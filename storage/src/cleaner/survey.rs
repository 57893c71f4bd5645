//! The first reading of the segments: which records stay, and how much that leaves of each.

use std::collections::BTreeSet;

use super::input::Input;
use super::plan::Tally;
use super::sieve::{LAST, Sieve};
use super::tape::{Scratch, Tape};
use super::{Job, desk};
use crate::disk::Disk;
use crate::error::Error;

pub(super) struct Survey {
    pub tallies: Vec<Tally>,
    /// One for each record that has a key, and is neither a marker nor aborted.
    pub verdicts: Tape,
    /// A byte for each marker, which is not zero if it may go.
    pub markers: Tape,
    pub has_tombstones: bool,
}

pub(super) async fn run<D: Disk>(job: &Job<D>, scratch: &Scratch<D>) -> Result<Survey, Error> {
    let mut sieve = Sieve::new(scratch, &job.desk, job.memory_bytes, job.secret);
    let (mut tallies, mut has_tombstones) = (Vec::with_capacity(job.inputs.len()), false);
    // The producers that have had a record since their last marker.
    let (mut markers, mut unmarked) = (Tape::default(), BTreeSet::new());
    for (number, sealed) in job.inputs.iter().enumerate() {
        let mut tally = Tally {
            offsets: job.boundary(number + 1) - sealed.base_offset,
            bytes: sealed.bytes,
            era: sealed.newest_ms() / job.era_ms,
            ..Tally::default()
        };
        let (mut input, mut last) = (Input::open(job, number).await?, None);
        while let Some(mut batch) = input.next(last.take()).await? {
            let header = batch.header;
            let mut is_spare = header.record_count() == 0;
            if header.is_control() {
                is_spare = !unmarked.remove(&header.producer_id())
                    && header.base_offset() < job.purge_before;
                has_tombstones |= header.base_offset() >= job.cleaned;
                tally.markers += 1;
                markers.write(scratch, &[is_spare.into()]).await?;
            } else if header.is_transactional() && !is_spare {
                unmarked.insert(header.producer_id());
            }
            tally.has_spare_headers |=
                is_spare && header.next_offset() < job.boundary(number + 1) && !job.needs(&header);
            let is_aborted = job.is_aborted(&header);
            while !header.is_control()
                && let Some(record) = batch.next().map_err(|_| input.damage())?
            {
                tally.records += 1;
                let key = record.key.filter(|_| !is_aborted);
                tally.dropped += u64::from(key.is_none() || job.is_purged(&record));
                if let Some(key) = key {
                    tally.keyed += 1;
                    has_tombstones |= record.value.is_none() && record.offset >= job.cleaned;
                    sieve.add(key).await?;
                }
            }
            last = Some(batch);
        }
        tallies.push(tally);
    }
    let verdicts = sieve.finish().await?;
    let mut reader = verdicts.read(scratch);
    for tally in &mut tallies {
        for _ in 0..tally.keyed {
            job.desk.spend(desk::STEP).await?;
            tally.dropped += u64::from(reader.byte().await? != LAST);
        }
    }
    drop(reader);
    Ok(Survey {
        tallies,
        verdicts,
        markers,
        has_tombstones,
    })
}
