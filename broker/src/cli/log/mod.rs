//! `dhara log`: reads a stopped node's files, and changes none of them.

mod dump;
mod source;
mod verify;

use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;
use dhara_storage::Fault;
use serde::Serialize;

use self::source::{Source, Whose};

pub(super) const NOTES: &str = "\
These show a data folder as the node's next start would find it, with what a crash left in the
journals. That takes up to the journals' size in TMPDIR. Or give one .log file, to read only that.

Examples:
  dhara log verify /var/lib/dhara
  dhara log dump /var/lib/dhara --topic orders --partition 0 --offset 5000 --count 10
  dhara log dump /var/lib/dhara --topic orders --batches
  dhara log dump 00000000000000000000.log --json

Exit status: 0 all is whole, 1 failed, 2 bad command line, 3 there is damage, which is listed.";

#[derive(Debug, Subcommand)]
pub(super) enum Action {
    /// Print records, with those of aborted transactions and those not yet committed
    #[command(after_help = NOTES)]
    Dump(dump::Dump),
    /// Check the metadata, the journals, and every batch's checksum and offsets
    #[command(after_help = NOTES)]
    Verify(Source),
}

#[derive(Serialize)]
struct Damage {
    topic: Option<String>,
    partition: Option<i32>,
    file: String,
    position: u64,
    first_offset: i64,
    /// None if nothing says where the file should end.
    last_offset: Option<i64>,
    what: String,
}

impl Damage {
    fn of(whose: Whose<'_>, fault: Fault<'_>) -> Self {
        Self {
            topic: whose.map(|it| it.0.into()),
            partition: whose.map(|it| it.1),
            file: fault.path.to_string_lossy().into(),
            position: fault.position,
            first_offset: fault.offsets.start,
            last_offset: (fault.offsets.end < i64::MAX).then_some(fault.offsets.end - 1),
            what: fault.what,
        }
    }
}

impl std::fmt::Display for Damage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self {
            file,
            position,
            first_offset,
            what,
            ..
        } = self;
        let last = self
            .last_offset
            .map_or("on".into(), |it| format!("to {it}"));
        write!(
            f,
            "Offsets {first_offset} {last} cannot be read, at byte {position} of {file:?}: {what}"
        )
    }
}

impl Action {
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Dump(dump) => dump.run(),
            Self::Verify(source) => verify::run(&source),
        }
    }
}
