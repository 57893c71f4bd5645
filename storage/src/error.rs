//! What can go wrong on a disk, with the file that it happened to.

use std::io;
use std::path::{Path, PathBuf};

/// A failure of the disk, or of what was found on it.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The operating system refused an operation.
    #[error("cannot {action} {path:?}: {cause}")]
    Io {
        action: &'static str,
        path: PathBuf,
        cause: io::Error,
    },
    /// Bytes that were once durable are no longer what was written. This is never a torn tail.
    #[error(
        "{path:?} is damaged at byte {position}: {what}. \
         Check the disk. If that keeps the node from starting, run `dhara recover restore`"
    )]
    Damaged {
        path: PathBuf,
        position: u64,
        what: &'static str,
    },
    /// A read has met a damaged stretch of a segment, which is then repaired or passed.
    #[error("{path:?} is damaged near byte {position}: {what}")]
    Unsound {
        path: PathBuf,
        position: u32,
        what: &'static str,
    },
    /// A read was overtaken, and says nothing about the disk.
    #[error("the log was truncated or deleted during a read of it")]
    Stale,
    /// The same, but a new search finds the records, unless they are before the log's start by now.
    #[error("a segment was compacted or expired during a read of it")]
    Moved,
    /// A later release wrote the file.
    #[error(
        "{path:?} has format version {found}, and this release reads up to version {supported}. \
         Run the newer release that wrote it"
    )]
    NewerFormat {
        path: PathBuf,
        found: u32,
        supported: u32,
    },
    /// Another process holds the data folder.
    #[error(
        "the data folder {path:?} is in use by another broker. \
         Stop that one, or choose another --data-dir"
    )]
    InUse { path: PathBuf },
    /// The data folder was made by a node with another id.
    #[error(
        "the data folder {path:?} belongs to node {owner}. \
         Start with --node-id {owner}, or choose another --data-dir"
    )]
    OtherNode { path: PathBuf, owner: i32 },
}

impl Error {
    pub(crate) fn damaged(path: &Path, position: u64, what: &'static str) -> Self {
        Self::Damaged {
            path: path.to_owned(),
            position,
            what,
        }
    }

    pub(crate) fn newer(path: &Path, found: u32, supported: u32) -> Self {
        Self::NewerFormat {
            path: path.to_owned(),
            found,
            supported,
        }
    }

    pub(crate) fn unsound(path: &Path, position: u32, what: &'static str) -> Self {
        Self::Unsound {
            path: path.to_owned(),
            position,
            what,
        }
    }

    pub(crate) fn broken_batch(path: &Path, position: u32) -> Self {
        Self::unsound(path, position, "a batch is broken")
    }

    /// For a file that was once durable.
    pub(crate) fn missing_as_damage(self) -> Self {
        match &self {
            Self::Io { path, .. } if self.is_not_found() => {
                Self::damaged(path, 0, "the file is missing")
            }
            _ => self,
        }
    }

    /// What is wrong, where the advice does not apply.
    pub fn without_advice(&self) -> String {
        match self {
            Self::Damaged {
                path,
                position,
                what,
            } => format!("{path:?} is damaged at byte {position}: {what}"),
            other => other.to_string(),
        }
    }

    /// Whether a read that ended in this casts doubt on the bytes that it was for.
    pub(crate) fn casts_doubt(&self) -> bool {
        !self.is_shortage() && !matches!(self, Self::Stale | Self::Moved)
    }

    /// Whether space or descriptors ran out, which passes.
    pub fn is_shortage(&self) -> bool {
        const SHORTAGES: [i32; 4] = [libc::ENOSPC, libc::EDQUOT, libc::EMFILE, libc::ENFILE];
        matches!(self, Self::Io { cause, .. }
            if cause.raw_os_error().is_some_and(|code| SHORTAGES.contains(&code)))
    }

    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Io { cause, .. } if cause.kind() == io::ErrorKind::NotFound)
    }
}

/// Adds the action and the file to an operating system error.
pub(crate) trait During<T> {
    fn during(self, action: &'static str, path: &Path) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> During<T> for Result<T, E> {
    fn during(self, action: &'static str, path: &Path) -> Result<T, Error> {
        self.map_err(|cause| Error::Io {
            action,
            path: path.to_owned(),
            cause: cause.into(),
        })
    }
}
