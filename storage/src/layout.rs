//! The names of the files in a data folder.
//!
//! ```text
//! identity
//! reserve
//! journals/<shard>.journal
//! journals/<run>-<shard>.{checkpoint,mirror}
//! partitions/<topic>-<partition>.<topic id>/<base offset>[.<edition>].{log,index,timeindex}
//! partitions/<topic>-<partition>.<topic id>/<offset>.damaged
//! ```

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// Leaves room for the partition and the id in a file name of 255 bytes.
const MAX_NAME_CHARS: usize = 200;
const CHECKPOINT_SUFFIXES: [&str; 2] = ["checkpoint", "mirror"];

/// Which partition a log holds. A new topic of an old name has another id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LogKey {
    pub topic: Uuid,
    pub partition: i32,
}

/// What a segment's files are called.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Name {
    pub base_offset: i64,
    /// Zero for a segment that took appends. Each one that is written anew has a new number.
    pub edition: u32,
}

impl Name {
    pub fn appended(base_offset: i64) -> Self {
        Self {
            base_offset,
            edition: 0,
        }
    }

    /// Whether offsets may be missing between its batches. Only compaction leaves gaps.
    pub fn may_have_gaps(self) -> bool {
        self.edition > 0
    }
}

/// One of the three files of a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Part {
    Log,
    Index,
    TimeIndex,
}

impl Part {
    pub const ALL: [Self; 3] = [Self::Log, Self::Index, Self::TimeIndex];

    fn suffix(self) -> &'static str {
        match self {
            Self::Log => "log",
            Self::Index => "index",
            Self::TimeIndex => "timeindex",
        }
    }

    pub fn path(self, folder: &Path, name: Name) -> PathBuf {
        let (base_offset, suffix) = (name.base_offset, self.suffix());
        folder.join(match name.edition {
            0 => format!("{base_offset:020}.{suffix}"),
            edition => format!("{base_offset:020}.{edition}.{suffix}"),
        })
    }

    /// The base offset and the part, of a segment that took appends.
    pub fn parse(name: &str) -> Option<(i64, Self)> {
        let (digits, suffix) = name.split_once('.')?;
        let part = Self::ALL.into_iter().find(|part| part.suffix() == suffix)?;
        Some((digits.parse().ok()?, part))
    }
}

/// Paths below one data folder.
#[derive(Clone, Debug)]
pub(crate) struct Layout {
    pub root: PathBuf,
}

impl Layout {
    pub fn identity(&self) -> PathBuf {
        self.root.join("identity")
    }

    pub fn reserve(&self) -> PathBuf {
        self.root.join("reserve")
    }

    pub fn partitions(&self) -> PathBuf {
        self.root.join("partitions")
    }

    pub fn journals(&self) -> PathBuf {
        self.root.join("journals")
    }

    pub fn journal(&self, shard: u32) -> PathBuf {
        self.journals().join(format!("{shard}.journal"))
    }

    /// A checkpoint's two files.
    pub fn checkpoints(&self, run: u64, shard: u32) -> [PathBuf; 2] {
        CHECKPOINT_SUFFIXES.map(|suffix| self.journals().join(format!("{run}-{shard}.{suffix}")))
    }

    pub fn checkpoint(&self, run: u64, shard: u32) -> PathBuf {
        let [first, _] = self.checkpoints(run, shard);
        first
    }

    /// Where those are written before they are whole.
    pub fn drafts(&self, shard: u32) -> [PathBuf; 2] {
        ["draft", "mirror.draft"].map(|suffix| self.journals().join(format!("{shard}.{suffix}")))
    }

    /// Where the damaged bytes from an offset on are kept, once their segment no longer has them.
    pub fn damaged(folder: &Path, offset: i64) -> PathBuf {
        folder.join(format!("{offset:020}.damaged"))
    }

    /// Where a compaction keeps the keys that memory has no room for.
    pub fn scratch(&self, shard: u32) -> PathBuf {
        self.journals().join(format!("{shard}.keys.draft"))
    }

    /// The run and the shard that a checkpoint file belongs to.
    pub fn parse_checkpoint(name: &str) -> Option<(u64, u32)> {
        let (stem, _) = (name.split_once('.')).filter(|it| CHECKPOINT_SUFFIXES.contains(&it.1))?;
        let (run, shard) = stem.split_once('-')?;
        Some((run.parse().ok()?, shard.parse().ok()?))
    }

    pub fn parse_journal(name: &str) -> Option<u32> {
        name.strip_suffix(".journal")?.parse().ok()
    }

    pub fn is_draft(name: &str) -> bool {
        name.ends_with(".draft")
    }

    /// The topic's name is there for people. Only the id and the partition are read back.
    pub fn folder(&self, key: LogKey, topic_name: &str) -> Arc<Path> {
        let plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        let name: String = (topic_name.chars().take(MAX_NAME_CHARS))
            .map(|c| if plain(c) { c } else { '_' })
            .collect();
        let name = format!("{name}-{}.{}", key.partition, key.topic.simple());
        self.partitions().join(name).into()
    }

    pub fn parse_folder(name: &str) -> Option<LogKey> {
        let (rest, topic) = name.rsplit_once('.')?;
        Some(LogKey {
            topic: topic.parse().ok()?,
            partition: rest.rsplit_once('-')?.1.parse().ok()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_topic_name_gives_one_legal_folder_that_names_its_key() {
        let layout = Layout { root: "/d".into() };
        let key = LogKey {
            topic: Uuid::from_u128(7),
            partition: i32::MAX,
        };
        for topic in ["a", "a-1.b", "../../etc", &"x".repeat(249)] {
            let folder = layout.folder(key, topic);
            let name = folder.file_name().unwrap().to_str().unwrap();
            assert_eq!(folder.parent(), Some(&*layout.partitions()), "{topic}");
            assert!(name.len() <= 255);
            assert_eq!(Layout::parse_folder(name), Some(key));
        }
    }
}
