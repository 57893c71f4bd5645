//! How far one group, or one set of consumers without a group, has read.
//!
//! A partition's place outlives its owner, so a rebalance neither skips nor repeats a record here.
//! Only that owner takes its lock.

use std::ops::ControlFlow;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, ensure};
use dhara_storage::batch::{self, Header};
use kafka_protocol::messages::fetch_response::{AbortedTransaction, PartitionData};

use crate::clock::Time;
use crate::ledger::{Ledger, Volume};
use crate::session::{MAX_INFLATED_BYTES, template};
use crate::verify::{Check, Findings, Promises};

pub struct Readership {
    /// By partition.
    places: Vec<Mutex<Place>>,
    /// The records between the places and the backlog's end, to begin with.
    backlog_records: u64,
    /// Those read, and when verifying, those known to be lost.
    accounted: AtomicU64,
    /// Whether to time each batch from when it was due.
    is_timed: bool,
}

struct Place {
    next_offset: i64,
    backlog_end: i64,
    check: Option<Check>,
}

impl Readership {
    /// Starts at `from`, behind a backlog that reaches to `backlog_ends`. Both are by partition.
    /// It checks the records of `verified_run`, if there is one.
    pub fn new(
        from: &[i64],
        backlog_ends: &[i64],
        verified_run: Option<u32>,
        is_timed: bool,
    ) -> Self {
        let spans = || from.iter().zip(backlog_ends);
        let places = (0..).zip(spans()).map(|(partition, (&from, &end))| {
            Mutex::new(Place {
                next_offset: from,
                backlog_end: end,
                check: verified_run.map(|run| Check::new(run, partition)),
            })
        });
        Self {
            places: places.collect(),
            backlog_records: spans().map(|(from, end)| end.abs_diff(*from)).sum(),
            accounted: 0.into(),
            is_timed,
        }
    }

    pub fn next_offset(&self, partition: i32) -> Option<i64> {
        let place = self.places.get(partition as usize)?;
        Some(place.lock().expect("a panic ends the process").next_offset)
    }

    pub fn accounted(&self) -> u64 {
        self.accounted.load(Relaxed)
    }

    /// Whether the run's producers are done, and all that they were promised has been read.
    pub fn has_everything(&self, ledger: &Ledger) -> bool {
        let board = &ledger.board;
        !board.is_producing() && self.accounted() >= self.backlog_records + board.promised_records()
    }

    /// `promises` are the records that must all have been read by now.
    pub fn findings(&self, promises: &Promises) -> Findings {
        let mut findings = Findings::default();
        for place in &self.places {
            if let Some(check) = &place.lock().expect("a panic ends the process").check {
                findings.add(&check.findings(promises));
            }
        }
        findings
    }

    /// Moves `position`, from which a partition was fetched, past the whole batches in `data`. A
    /// broker may cut the last one short.
    pub fn read(
        &self,
        data: &PartitionData,
        position: &mut i64,
        now: Time,
        ledger: &mut Ledger,
    ) -> Result<Volume> {
        let partition = data.partition_index;
        let place = self.places[partition as usize].lock();
        let place = &mut *place.expect("a panic ends the process");
        let mut aborted = data.aborted_transactions.clone().unwrap_or_default();
        let (began_at, checked) = (
            place.next_offset,
            place.check.as_ref().map(Check::accounted),
        );
        let mut volume = Volume::default();
        for (header, bytes) in batch::batches(data.records.as_deref().unwrap_or_default()) {
            ensure!(
                header.next_offset() > *position,
                "partition {partition} returned offset {} again",
                header.base_offset()
            );
            *position = header.next_offset();
            if !is_for_consumers(header, &mut aborted) || *position <= place.next_offset {
                continue;
            }
            let skipped = place
                .next_offset
                .saturating_sub(header.base_offset())
                .max(0);
            volume.records += (i64::from(header.record_count()) - skipped).max(0) as u64;
            volume.bytes += bytes.len() as u64;
            if let Some(check) = &mut place.check {
                check.read(header, bytes, place.next_offset);
            }
            if self.is_timed && header.base_offset() >= place.backlog_end {
                match due_time(bytes) {
                    Ok(Some(due)) => ledger.record_delivery(due, now),
                    Err(error) if place.check.is_none() => return Err(error),
                    _ => {}
                }
            }
        }
        place.next_offset = began_at.max(*position);
        if began_at < place.backlog_end && place.next_offset >= place.backlog_end {
            ledger.tally.drained_after = Some(now.since(ledger.start));
        }
        let newly_checked = (place.check.as_ref().zip(checked))
            .map(|(check, before)| check.accounted().saturating_sub(before));
        (self.accounted).fetch_add(newly_checked.unwrap_or(volume.records), Relaxed);
        Ok(volume)
    }
}

/// False for a marker, and for a batch of one of the `aborted` transactions, which its marker ends.
fn is_for_consumers(header: &Header, aborted: &mut Vec<AbortedTransaction>) -> bool {
    let holds_it = |it: &AbortedTransaction| {
        it.producer_id.0 == header.producer_id() && it.first_offset <= header.base_offset()
    };
    if header.is_control() {
        aborted.retain(|it| !holds_it(it));
        return false;
    }
    !(header.is_transactional() && aborted.iter().any(holds_it))
}

fn due_time(batch: &[u8]) -> Result<Option<Time>> {
    let first = batch::visit_records(batch, MAX_INFLATED_BYTES, |record| {
        ControlFlow::Break(record.value.and_then(template::due_time))
    });
    Ok(first.context("a fetched batch is damaged")?.flatten())
}
