//! `dhara log`: reads a stopped node's files, and changes none of them.

mod dump;
mod verify;

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{Args, Subcommand};
use dhara_replication::controller::Controller;
use dhara_replication::replica::ReplicaState;
use dhara_storage::{DataFolder, Fault, Finding, Snapshot, StoredLog, Topic};
use futures_lite::future::block_on;
use serde::Serialize;

use crate::clock;
use crate::config::likely_meant;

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

#[derive(Debug, Args)]
pub(super) struct Source {
    /// A data folder, or one .log file
    #[arg(default_value = "dhara-data")]
    path: PathBuf,
    /// Only this topic
    #[arg(long, value_name = "NAME")]
    topic: Option<String>,
    /// Only this partition of it
    #[arg(short, long, value_name = "N", requires = "topic")]
    partition: Option<i32>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// The logs that were asked for.
enum Opened {
    Segment(PathBuf),
    Folder {
        _lock: DataFolder,
        snapshot: Snapshot,
        /// Each with its place among the snapshot's.
        chosen: Vec<(String, usize)>,
    },
}

/// A topic and a partition, unless one file is being read.
type Whose<'a> = Option<(&'a str, i32)>;

/// Damage to what says where the logs are, so that none of them can be read.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Refused(String);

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

impl Source {
    fn open(&self) -> Result<Opened> {
        let path = &self.path;
        if path
            .metadata()
            .with_context(|| format!("cannot read {path:?}"))?
            .is_file()
        {
            ensure!(
                path.extension().is_some_and(|it| it == "log"),
                "{path:?} is neither a folder nor a .log file"
            );
            ensure!(self.topic.is_none(), "--topic needs a data folder");
            std::fs::File::open(path).with_context(|| format!("cannot read {path:?}"))?;
            return Ok(Opened::Segment(path.clone()));
        }
        let lock = match DataFolder::open_stopped(path) {
            Err(dhara_storage::Error::InUse { .. }) => {
                bail!("a broker is running on {path:?}. Stop it first")
            }
            Err(error) if error.is_not_found() => {
                bail!("{path:?} is no data folder: it has no identity file")
            }
            Err(error @ dhara_storage::Error::Damaged { .. }) => bail!(Refused(error.to_string())),
            opened => opened?,
        };
        let (snapshot, mut chosen) = read(path)?;
        if let Some(topic) = &self.topic {
            let hint = likely_meant(
                topic,
                chosen.iter().map(|it| &*it.0).filter(|it| it != topic),
            );
            let hint = hint
                .map(|near| format!("; did you mean {near}?"))
                .unwrap_or_default();
            let is_wanted =
                |log: &StoredLog| self.partition.is_none_or(|it| it == log.key.partition);
            chosen.retain(|(name, place)| name == topic && is_wanted(&snapshot.logs[*place]));
            let part = self
                .partition
                .map(|it| format!("partition {it} of "))
                .unwrap_or_default();
            ensure!(
                !chosen.is_empty(),
                "this node has no records of {part}topic {topic:?}{hint}"
            );
        }
        Ok(Opened::Folder {
            _lock: lock,
            snapshot,
            chosen,
        })
    }
}

/// The logs in order of their topics' names. One that no metadata mentions goes by its topic's id.
fn read(path: &Path) -> Result<(Snapshot, Vec<(String, usize)>)> {
    let metadata = path.join("metadata");
    ensure!(
        metadata.exists(),
        Refused(format!("{metadata:?} is missing"))
    );
    let topics = Controller::topics_in(&metadata).map_err(|error| match error {
        dhara_replication::controller::Error::Damaged { .. } => Refused(error.to_string()).into(),
        error => anyhow!(error),
    })?;
    let snapshot = block_on(Snapshot::take::<ReplicaState>(
        path,
        &topics,
        clock::wall_ms(),
    ));
    let snapshot = snapshot.map_err(|error| match error {
        dhara_storage::Error::Damaged { .. } => Refused(error.to_string()).into(),
        error if error.is_not_found() => Refused(error.to_string()).into(),
        error => anyhow!(error),
    })?;
    let mut named =
        Vec::from_iter(snapshot.logs.iter().zip(0..).map(|(log, place)| {
            match topics(log.key.topic) {
                Topic::Named(name) => (name, place),
                Topic::Deleted | Topic::Unknown => (log.key.topic.to_string(), place),
            }
        }));
    named.sort();
    Ok((snapshot, named))
}

impl Opened {
    fn logs(&self) -> Vec<&StoredLog> {
        match self {
            Self::Segment(_) => Vec::new(),
            Self::Folder {
                snapshot, chosen, ..
            } => chosen.iter().map(|it| &snapshot.logs[it.1]).collect(),
        }
    }

    /// `visit` is also told the first offset that counts, which is `from` or the log's start.
    fn walk<T>(
        &self,
        from: i64,
        mut visit: impl FnMut(Whose<'_>, i64, Finding<'_>) -> ControlFlow<T>,
    ) -> Option<T> {
        let walked = match self {
            Self::Segment(path) => block_on(dhara_storage::walk_segment(path, |found| {
                visit(None, from, found)
            })),
            Self::Folder {
                snapshot, chosen, ..
            } => chosen.iter().try_for_each(|(name, place)| {
                let log = &snapshot.logs[*place];
                let (whose, from) = (
                    Some((&**name, log.key.partition)),
                    from.max(log.offsets.start),
                );
                block_on(snapshot.walk(log, from, |found| visit(whose, from, found)))
            }),
        };
        walked.break_value()
    }
}
