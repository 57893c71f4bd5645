//! `dhara log verify`.

use std::ops::ControlFlow;
use std::process::ExitCode;

use anyhow::Result;
use bytesize::ByteSize;
use dhara_storage::Finding;
use serde::Serialize;

use super::Damage;
use super::source::{Opened, Refused, Source};
use crate::cli::output::{Output, verdict};
use crate::cli::terminal::progress;
use crate::text::{counted, plain};

/// Further ones are only counted.
const MAX_LISTED: usize = 1000;

#[derive(Default, Serialize)]
struct Tally {
    whole: bool,
    /// What keeps any log from being read.
    refusal: Option<String>,
    partitions: usize,
    segments: usize,
    batches: u64,
    records: u64,
    bytes: u64,
    /// Partitions that end in a write which was never acknowledged. That is no damage.
    unfinished: usize,
    /// At the end of a single file. Only a segment that was taking writes may have them.
    trailing_zero_bytes: u64,
    /// Files that are damaged, and that a start does without.
    rebuilt: Vec<String>,
    damaged: usize,
    damage: Vec<Damage>,
}

pub(super) fn run(source: &Source) -> Result<ExitCode> {
    let mut tally = match source.open() {
        Ok(opened) => Tally::of(&opened),
        Err(error) if error.is::<Refused>() => Tally {
            refusal: Some(error.to_string()),
            ..Tally::default()
        },
        Err(error) => return Err(error),
    };
    tally.whole = tally.refusal.is_none() && tally.damaged == 0 && tally.rebuilt.is_empty();
    Output {
        is_json: source.json,
    }
    .say(tally.text(), &tally)?;
    Ok(verdict(tally.whole))
}

impl Tally {
    fn of(opened: &Opened) -> Self {
        let (logs, mut tally) = (opened.logs(), Self::default());
        (tally.partitions, tally.segments, tally.unfinished) = match opened {
            Opened::Segment(_) => (1, 1, 0),
            Opened::Folder { snapshot, .. } => (
                logs.len(),
                logs.iter().map(|it| it.segment_count()).sum(),
                snapshot.report.cut_logs,
            ),
        };
        if let Opened::Folder { snapshot, .. } = opened {
            tally.rebuilt.clone_from(&snapshot.report.rebuilt);
        }
        let bar = progress(
            "{wide_bar} {bytes} of {total_bytes}, {eta} left",
            Some(logs.iter().map(|it| it.bytes()).sum()),
        );
        opened.walk(0, |whose, _, found| {
            match found {
                Finding::Batch(header, bytes) => {
                    tally.batches += 1;
                    tally.records += if header.is_control() {
                        0
                    } else {
                        header.record_count().max(0) as u64
                    };
                    tally.bytes += bytes.len() as u64;
                    bar.set_position(tally.bytes);
                }
                Finding::Fault(fault) => {
                    tally.damaged += 1;
                    (tally.damage)
                        .extend((tally.damaged <= MAX_LISTED).then(|| Damage::of(whose, fault)));
                }
            }
            ControlFlow::<()>::Continue(())
        });
        bar.finish_and_clear();
        if let (Opened::Segment(path), 0) = (opened, tally.damaged) {
            let file_bytes = path.metadata().map_or(0, |it| it.len());
            tally.trailing_zero_bytes = file_bytes.saturating_sub(tally.bytes);
        }
        tally
    }

    fn text(&self) -> String {
        if let Some(refusal) = &self.refusal {
            return format!("The folder is DAMAGED: {}.", plain(refusal));
        }
        let mut text = String::from_iter(
            self.damage
                .iter()
                .map(|it| format!("{}\n", plain(&it.to_string()))),
        );
        text.extend(self.rebuilt.iter().map(|it| format!("{}\n", plain(it))));
        text += &format!(
            "Read {}, {} and {}: {}.\n",
            counted(self.partitions, "partition"),
            counted(self.segments, "segment"),
            counted(self.records as usize, "record"),
            ByteSize(self.bytes)
        );
        if self.unfinished > 0 {
            let count = counted(self.unfinished, "partition");
            text += &format!(
                "The next start drops a write that was never acknowledged from {count}.\n"
            );
        }
        text + &match self.damaged {
            0 if self.trailing_zero_bytes > 0 => format!(
                "Those are whole, and {} bytes of zeroes follow. That is damage unless the segment \
                 was taking writes: verify its folder to know.",
                self.trailing_zero_bytes
            ),
            0 if self.whole => "All is whole.".into(),
            0 => "No record is affected, and the next start mends that DAMAGE.".into(),
            count => format!(
                "It is DAMAGED in {}. Started, the node repairs what other replicas have whole.",
                counted(count, "place")
            ),
        }
    }
}
