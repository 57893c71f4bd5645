//! Opens the folder or the file that a command names, and walks its logs.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use dhara_replication::controller::Controller;
use dhara_replication::replica::ReplicaState;
use dhara_storage::{DataFolder, Finding, Snapshot, StoredLog, Topic};
use futures_lite::future::block_on;

use crate::clock;
use crate::config::likely_meant;

#[derive(Debug, Args)]
pub(in crate::cli) struct Source {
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
    pub(super) json: bool,
}

/// The logs that were asked for.
pub(super) enum Opened {
    Segment(PathBuf),
    Folder {
        _lock: DataFolder,
        snapshot: Snapshot,
        /// Each with its place among the snapshot's.
        chosen: Vec<(String, usize)>,
    },
}

/// A topic and a partition, unless one file is being read.
pub(super) type Whose<'a> = Option<(&'a str, i32)>;

/// Damage to what says where the logs are, so that none of them can be read.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Refused(String);

impl Source {
    pub(super) fn open(&self) -> Result<Opened> {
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
            // A log that no metadata mentions still has the name in its folder's.
            let is_known = chosen.iter().any(|(name, _)| name == topic);
            let mut folders = if is_known {
                Vec::new()
            } else {
                lock.partitions()?
            };
            folders.retain(|(_, name)| name.as_ref() == Some(topic));
            chosen.retain(|(name, place)| {
                let log = &snapshot.logs[*place];
                (name == topic || folders.iter().any(|(key, _)| *key == log.key)) && is_wanted(log)
            });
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
    pub(super) fn logs(&self) -> Vec<&StoredLog> {
        match self {
            Self::Segment(_) => Vec::new(),
            Self::Folder {
                snapshot, chosen, ..
            } => chosen.iter().map(|it| &snapshot.logs[it.1]).collect(),
        }
    }

    /// `visit` is also told the first offset that counts, which is `from` or the log's start.
    pub(super) fn walk<T>(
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
