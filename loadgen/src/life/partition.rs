//! Partition 0 of a filled topic, as its leader serves it.

use std::ops::{ControlFlow, Range};

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use dhara_net::client::{Connection, LogEdge};
use dhara_storage::batch::{Record, batches, checksum_holds, visit_records};

use super::history;
use crate::topic::{Target, retry};

/// Far above any batch of a fill, should a broker have compressed it.
const MAX_INFLATED_BYTES: usize = 16 << 20;

pub struct Partition {
    pub topic: String,
    pub leader: Connection,
    /// When it was opened. Never empty.
    pub offsets: Range<i64>,
}

/// What a fetch showed of one record.
#[derive(Debug, PartialEq, Eq)]
pub struct Sighting {
    pub timestamp_ms: i64,
    pub is_seal: bool,
    pub records_in_batch: u32,
}

impl Partition {
    pub fn open(target: &Target, topic: &str) -> Result<Self> {
        let metadata = target.connect_to_any()?.topic_metadata(topic)?;
        let leader = metadata.leader_of(0).context("there is no partition 0")?;
        let mut leader = target.connect(&leader.address)?;
        let mut edge = |edge| retry(target.timeout, || leader.list_offsets(topic, &[0], edge));
        let offsets = edge(LogEdge::Start)?[0]..edge(LogEdge::End)?[0];
        ensure!(
            offsets.start >= 0 && !offsets.is_empty(),
            "{topic}-0 has no records: run `fill` first"
        );
        Ok(Self {
            topic: topic.to_owned(),
            leader,
            offsets,
        })
    }

    pub fn fetch(&mut self, offset: i64, max_bytes: i32) -> Result<Bytes> {
        Ok(self.leader.fetch(&self.topic, 0, offset, max_bytes)?)
    }

    /// Fetches the one batch that holds `offset`.
    pub fn look_at(&mut self, offset: i64) -> Result<Sighting> {
        sight(&self.fetch(offset, 1)?, offset)
    }
}

/// Finds the record at `offset` in the first of the `fetched` batches, with the value that a fill
/// gives it.
pub fn sight(fetched: &[u8], offset: i64) -> Result<Sighting> {
    let missing = || format!("a fetch at offset {offset} does not begin with that record's batch");
    let (header, batch) = batches(fetched).next().with_context(missing)?;
    let mut found = None;
    each_record(batch, |record| {
        if record.offset == offset {
            check_value(&record)?;
            found = Some(Sighting {
                timestamp_ms: record.timestamp,
                is_seal: record.key == Some(history::SEAL_KEY),
                records_in_batch: header.record_count().unsigned_abs(),
            });
        }
        Ok(())
    })?;
    found.with_context(missing)
}

pub fn check_value(record: &Record<'_>) -> Result<()> {
    ensure!(
        record.value == Some(&history::value(record.offset)),
        "offset {} does not have the value that `fill` writes there",
        record.offset
    );
    Ok(())
}

/// Checks a batch's checksum, and shows `visit` its records until that fails.
pub fn each_record(batch: &[u8], mut visit: impl FnMut(Record<'_>) -> Result<()>) -> Result<()> {
    ensure!(checksum_holds(batch), "a fetched batch fails its checksum");
    let failure = visit_records(batch, MAX_INFLATED_BYTES, |record| match visit(record) {
        Ok(()) => ControlFlow::Continue(()),
        Err(error) => ControlFlow::Break(error),
    });
    let failure = failure.map_err(|cause| anyhow!("a fetched batch is unreadable: {cause}"))?;
    failure.map_or(Ok(()), Err)
}

#[cfg(test)]
pub mod tests {
    use dhara_storage::batch::Builder;

    use super::*;
    use crate::life::history::History;

    pub fn placed(builder: &Builder, base_offset: i64) -> Vec<u8> {
        [&base_offset.to_be_bytes(), &builder.finish()[8..]].concat()
    }

    #[test]
    fn a_fetch_must_begin_with_the_record_asked_for() {
        let batch = |number, at| placed(&History::new(30, 10).batch(number, 77), at);
        let expected = Sighting {
            timestamp_ms: 77,
            is_seal: false,
            records_in_batch: 10,
        };
        assert_eq!(sight(&batch(1, 10), 15).unwrap(), expected);
        assert!(
            sight(&placed(&history::seal(30, 77), 30), 30)
                .unwrap()
                .is_seal
        );

        let mut damaged = batch(1, 10);
        damaged[100] ^= 1;
        for (fetched, expected) in [
            (Vec::new(), "does not begin"),
            (batch(2, 20), "does not begin"),
            ([batch(0, 0), batch(1, 10)].concat(), "does not begin"),
            (batch(2, 10), "does not have the value"),
            (damaged, "checksum"),
        ] {
            let error = sight(&fetched, 15).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}
