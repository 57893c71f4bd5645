//! `dhara log dump`.

use std::io::Write;
use std::ops::ControlFlow;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, value_parser};
use dhara_storage::Finding;
use dhara_storage::batch::{self, HEADER_BYTES, Header, Marker};
use serde_json::json;

use super::Damage;
use super::source::{Source, Whose};
use crate::cli::output::{self, verdict};
use crate::cli::record::{JsonRecord, put_details, put_json};
use crate::cli::terminal::note;
use crate::moment;
use crate::serve::MAX_SCRATCH_BYTES;
use crate::text::plain;

const MAX_HELD_BYTES: usize = 64 << 10;

#[derive(Debug, Args)]
pub(in crate::cli) struct Dump {
    #[command(flatten)]
    source: Source,
    /// Begin at this offset of each partition
    #[arg(short, long, value_name = "N", default_value_t = 0, value_parser = value_parser!(i64).range(0..))]
    offset: i64,
    /// Stop after this many lines
    #[arg(short = 'n', long, value_name = "N")]
    count: Option<u64>,
    /// Print each batch's header, and the markers that end transactions, in place of records
    #[arg(long)]
    batches: bool,
}

struct Lines {
    held: Vec<u8>,
    left: u64,
    is_json: bool,
}

impl Dump {
    pub fn run(self) -> Result<ExitCode> {
        let (opened, mut is_whole) = (self.source.open()?, true);
        let mut lines = Lines {
            held: Vec::new(),
            left: self.count.unwrap_or(u64::MAX),
            is_json: self.source.json,
        };
        let stopped = opened.walk(self.offset, |whose, from, found| {
            let trouble = match found {
                Finding::Batch(header, _) if header.next_offset() <= from => None,
                Finding::Fault(fault) if fault.offsets.end <= from => None,
                _ if lines.left == 0 => return ControlFlow::Break(Ok(())),
                Finding::Batch(header, bytes) if self.batches => {
                    lines.put_batch(whose, header, bytes);
                    None
                }
                Finding::Batch(header, bytes) => lines.put_records(whose, from, header, bytes),
                Finding::Fault(fault) => Some(Damage::of(whose, fault).to_string()),
            };
            if (trouble.is_some() || lines.held.len() >= MAX_HELD_BYTES)
                && let Err(error) = output::write(&std::mem::take(&mut lines.held))
            {
                return ControlFlow::Break(Err(error));
            }
            is_whole &= trouble.is_none();
            trouble.iter().for_each(|it| note(plain(it)));
            ControlFlow::Continue(())
        });
        stopped
            .unwrap_or(Ok(()))
            .and_then(|()| output::write(&lines.held))?;
        Ok(verdict(is_whole))
    }
}

impl Lines {
    fn begin(&mut self, whose: Whose<'_>) {
        self.left -= 1;
        if let Some((topic, partition)) = whose.filter(|_| !self.is_json) {
            write!(self.held, "{}\t{partition}\t", plain(topic)).expect("a vector");
        }
    }

    /// Gives what is wrong with the batch, if anything is.
    fn put_records(
        &mut self,
        whose: Whose<'_>,
        from: i64,
        header: &Header,
        bytes: &[u8],
    ) -> Option<String> {
        let visited = batch::visit_records(bytes, MAX_SCRATCH_BYTES, |record| {
            if !header.is_control() && record.offset >= from && self.left > 0 {
                self.begin(whose);
                match self.is_json {
                    true => put_json(&JsonRecord::of(whose.unzip(), record), &mut self.held),
                    false => put_details(record, &mut self.held),
                }
            }
            ControlFlow::<()>::Continue(())
        });
        (visited.err()).map(|it| {
            format!(
                "The batch at offset {} cannot be read: {}",
                header.base_offset(),
                it.message
            )
        })
    }

    fn put_batch(&mut self, whose: Whose<'_>, header: &Header, bytes: &[u8]) {
        let kind = match Marker::decode(header, &bytes[HEADER_BYTES..]) {
            Some((marker, _)) if marker.commits => "commit",
            Some(_) => "abort",
            None if header.is_transactional() => "transactional",
            None => "data",
        };
        let (first, last, records, size) = (
            header.base_offset(),
            header.last_offset(),
            header.record_count(),
            bytes.len(),
        );
        let (codec, epoch, time) = (
            header.codec().map_or("unknown", |it| it.name()),
            header.leader_epoch(),
            header.max_timestamp(),
        );
        let (producer, producer_epoch, sequence) = (
            header.producer_id(),
            header.producer_epoch(),
            header.base_sequence(),
        );
        self.begin(whose);
        if self.is_json {
            let (topic, partition) = whose.unzip();
            let batch = json!({
                "topic": topic, "partition": partition, "first_offset": first, "last_offset": last, "kind": kind,
                "records": records, "bytes": size, "codec": codec, "leader_epoch": epoch, "max_timestamp": time,
                "producer_id": producer, "producer_epoch": producer_epoch, "sequence": sequence,
            });
            return put_json(&batch, &mut self.held);
        }
        writeln!(
            self.held,
            "{first}-{last}\t{}\t{kind}\trecords={records} bytes={size} codec={codec} leader_epoch={epoch} \
             producer={producer} producer_epoch={producer_epoch} sequence={sequence}",
            moment::show(time)
        )
        .expect("a vector");
    }
}
