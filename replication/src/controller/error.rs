//! Failures that stop the controller. Each message gives the cause and, where there is one, the cure.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::roster::MAX_VOTERS;
use crate::metadata::DecodeError;

/// Why the controller cannot start or go on. The node must stop.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {path:?}")]
    Io {
        action: &'static str,
        path: PathBuf,
        source: io::Error,
    },
    #[error(
        "there is no room for the cluster's metadata in {path:?}; free a few megabytes on its disk"
    )]
    DiskFull { path: PathBuf },
    #[error(
        "{path:?} was written by a newer Dhara, in format {found}, and this one reads up to format \
         {supported}; run the newer release"
    )]
    NewerFormat {
        path: PathBuf,
        found: u32,
        supported: u32,
    },
    #[error(
        "the cluster's metadata in {path:?} is damaged: {reason}. A node of a cluster gets it back \
         from the others when it starts. For a lone node, run `dhara recover refound`"
    )]
    Damaged { path: PathBuf, reason: String },
    #[error(
        "the metadata in {path:?} comes from another data folder. Copy a data folder only as a whole. \
         If this one is, or if `dhara recover restore` was interrupted, run that"
    )]
    ForeignDisk { path: PathBuf },
    #[error(
        "{path:?} belongs to node {stored}, not node {given}; start with --node-id {stored}, or with another --data-dir"
    )]
    WrongNode {
        path: PathBuf,
        stored: i32,
        given: i32,
    },
    #[error(
        "the metadata in {path:?} is that of a cluster with other nodes; start with that cluster's --voters"
    )]
    NeedsVoters { path: PathBuf },
    #[error(
        "node {0} is the only voter of its refounded cluster, and the others cannot find it; put it \
         in --voters on every node"
    )]
    Unlisted(i32),
    #[error("--voters may list at most {MAX_VOTERS} nodes; the others join without being listed")]
    TooManyVoters,
    #[error(
        "the metadata in {path:?} is older than the cluster knows it to have been, so this data \
         folder is an old copy. Start the node on its real one, or run `dhara recover restore` on this"
    )]
    Outdated { path: PathBuf },
    #[error("the voter at {address} refuses this node: {reason}")]
    Rejected { address: Arc<str>, reason: String },
    /// It holds whole sentences.
    #[error("the cluster refuses this node: {0}")]
    Refused(String),
    #[error("the controller has stopped after an earlier failure; restart the node")]
    Stopped,
}

impl Error {
    pub(super) fn io(action: &'static str, path: impl Into<PathBuf>, source: io::Error) -> Self {
        Self::Io {
            action,
            path: path.into(),
            source,
        }
    }

    pub(super) fn damaged(path: &Path, reason: impl ToString) -> Self {
        Self::Damaged {
            path: path.to_owned(),
            reason: reason.to_string(),
        }
    }

    /// For records in `path` that a release which reads up to level `supported` could not decode.
    pub(super) fn undecodable(path: &Path, error: DecodeError, supported: u32) -> Self {
        match error {
            DecodeError::Newer(found) => Self::NewerFormat {
                path: path.to_owned(),
                found,
                supported,
            },
            DecodeError::Malformed(_) => Self::damaged(path, error),
        }
    }

    /// Whether the cause is a lack of space, which may pass.
    pub(super) fn is_disk_full(&self) -> bool {
        use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        matches!(self, Self::Io { source, .. } if matches!(source.kind(), StorageFull | QuotaExceeded | FileTooLarge))
    }
}
