//! Keeps a full disk from ever stranding acknowledged data.
//!
//! A reserve file holds enough space to drain every journal. Appends are refused, before they get
//! offsets, unless the reserve is whole and there is room beside it. When a write that has to
//! happen finds no space, the reserve gives some up, and it takes that back before appends resume.

use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering};

use rustix::fs::FallocateFlags;

use crate::block::BLOCK;
use crate::error::{During, Error};
use crate::folder::DataFolder;

const MIN_JOURNAL_BYTES: u64 = 1 << 20;
const MAX_FIRST_JOURNAL_BYTES: u64 = 256 << 20;
const MAX_MARGIN_BYTES: u64 = 64 << 20;
/// What draining a log can take beyond its bytes: the rest of a block, a folder and inodes.
const AWAKE_LOG_BYTES: u64 = 3 * BLOCK as u64;

#[derive(Default)]
struct Shared {
    bytes: AtomicI64,
    /// On all shards.
    awake_logs: AtomicI64,
    /// How much longer all the journals are than at the start.
    journal_growth_bytes: AtomicU64,
    starved: AtomicBool,
}

/// The space that appends may still take, shared by the shards without a lock.
#[derive(Clone, Default)]
pub struct Allowance(Arc<Shared>);

impl Allowance {
    /// An allowance that no [`SpaceKeeper`] renews.
    pub fn of(bytes: i64) -> Self {
        let allowance = Self::default();
        allowance.0.bytes.store(bytes, Ordering::Relaxed);
        allowance
    }

    /// Takes space for appends, unless there is none left.
    pub fn take(&self, bytes: usize) -> bool {
        let left = self.0.bytes.fetch_sub(bytes as i64, Ordering::Relaxed);
        left > 0
    }

    /// Takes space for a log that wakes, unless there is none left.
    pub fn take_for_waking(&self) -> bool {
        self.take(AWAKE_LOG_BYTES as usize)
    }

    /// Reports a change in how many logs a shard has awake. The reserve holds space for each.
    pub fn count_awake(&self, change: i64) {
        self.0.awake_logs.fetch_add(change, Ordering::Relaxed);
    }

    /// Reports that a shard's journal has become so much longer. The reserve follows.
    pub fn count_journal_growth(&self, bytes: u64) {
        (self.0.journal_growth_bytes).fetch_add(bytes, Ordering::Relaxed);
    }

    pub fn spare_bytes(&self) -> u64 {
        self.0.bytes.load(Ordering::Relaxed).max(0) as u64
    }

    /// Asks for some of the reserve, for a write that has to happen.
    pub fn report_starved(&self) {
        self.0.starved.store(true, Ordering::Relaxed);
    }
}

/// Watches the disk's free space. It blocks, so it runs off the shards.
pub struct SpaceKeeper {
    path: PathBuf,
    reserve: File,
    /// The part of the reserve that is for the journals' bytes.
    base_bytes: u64,
    allowance: Allowance,
    is_full: bool,
}

struct Space {
    free: u64,
    total: u64,
}

impl SpaceKeeper {
    /// Gives up the reserve, so that recovery can use it. Appends are refused until the first
    /// [`SpaceKeeper::check`].
    pub fn open(folder: &DataFolder) -> Result<Self, Error> {
        let path = folder.layout.reserve();
        Ok(Self {
            reserve: File::create(&path).during("create", &path)?,
            path,
            base_bytes: 0,
            allowance: Allowance::default(),
            is_full: false,
        })
    }

    /// Chooses the first size of each shard's journal, and of the reserve with it. Journalled bytes stay
    /// in memory until they are drained, so a journal much larger than that memory is never filled.
    pub fn plan_journals(
        &mut self,
        folder: &DataFolder,
        shards: usize,
        tail_bytes: usize,
    ) -> Result<u64, Error> {
        let old = fs::read_dir(folder.layout.journals()).into_iter().flatten();
        let old_bytes: u64 = (old.filter_map(|entry| entry.ok()?.metadata().ok()))
            .map(|metadata| metadata.len())
            .sum();
        let share = (self.space()?.free + old_bytes) / 10 / shards as u64;
        let bytes =
            (share.min(2 * tail_bytes as u64)).clamp(MIN_JOURNAL_BYTES, MAX_FIRST_JOURNAL_BYTES);
        let bytes = bytes - bytes % BLOCK as u64;
        self.base_bytes = bytes * shards as u64 / 4 * 5;
        Ok(bytes)
    }

    pub fn allowance(&self) -> Allowance {
        self.allowance.clone()
    }

    /// Renews the allowance. Call it several times a second.
    pub fn check(&mut self) -> Result<(), Error> {
        let mut held = self.reserve.metadata().during("measure", &self.path)?.len();
        let awake_logs = self.allowance.0.awake_logs.load(Ordering::Relaxed) as u64;
        let growth = (self.allowance.0.journal_growth_bytes).load(Ordering::Relaxed);
        let wanted =
            self.base_bytes + growth / 4 * 5 + awake_logs.next_multiple_of(16) * AWAKE_LOG_BYTES;
        if held > wanted {
            held = wanted;
            self.reserve.set_len(held).during("truncate", &self.path)?;
        }
        let Space { mut free, total } = self.space()?;
        // The margin doubles once appends have spent their allowance, so that they do not stop and
        // start. They would for long, since those that fill allocated space leave `free` as it is.
        let is_short = self.is_full || self.allowance.0.bytes.load(Ordering::Relaxed) < 0;
        let margin = (total / 64).min(MAX_MARGIN_BYTES) << u32::from(is_short);
        if self.allowance.0.starved.swap(false, Ordering::Relaxed) {
            held = held.saturating_sub(wanted / 4);
            self.reserve.set_len(held).during("truncate", &self.path)?;
        } else if held < wanted {
            let taken = (wanted - held).min(free.saturating_sub(margin));
            if taken > 0 && self.grow(held, taken)? {
                (held, free) = (held + taken, free - taken);
            }
        }
        let is_full = held < wanted || free <= margin;
        let bytes = if is_full { 0 } else { free - margin };
        (self.allowance.0.bytes).store(bytes.cast_signed(), Ordering::Relaxed);
        let folder = self.path.parent().expect("in the data folder");
        match (std::mem::replace(&mut self.is_full, is_full), is_full) {
            (false, true) => tracing::error!(
                "the disk of {folder:?} is full, so writes are refused. \
                 Free some space or delete a topic, and they resume"
            ),
            (true, false) => tracing::info!("the disk has room again, so writes resume"),
            _ => {}
        }
        Ok(())
    }

    fn grow(&self, held: u64, more: u64) -> Result<bool, Error> {
        let flags = FallocateFlags::empty();
        let (len, grown) = match rustix::fs::fallocate(&self.reserve, flags, held, more) {
            Ok(()) => return Ok(true),
            // Nothing can be reserved on this file system, so only the margin protects it.
            Err(rustix::io::Errno::OPNOTSUPP) => (held + more, true),
            Err(_) => (held, false),
        };
        self.reserve.set_len(len).during("resize", &self.path)?;
        Ok(grown)
    }

    fn space(&self) -> Result<Space, Error> {
        let stat = rustix::fs::fstatvfs(&self.reserve).during("measure the disk of", &self.path)?;
        // A file system in memory may state no size at all.
        let bytes = |blocks: u64| match stat.f_blocks {
            0 => i64::MAX as u64 / 2,
            _ => blocks * stat.f_frsize,
        };
        Ok(Space {
            free: bytes(stat.f_bavail),
            total: bytes(stat.f_blocks),
        })
    }
}
