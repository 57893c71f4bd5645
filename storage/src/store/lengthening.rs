//! Lengthens the journal while the store runs, when many logs are awake.
//!
//! A log is drained each time that the journal has gone half a lap, and a drain costs about as much
//! CPU as 50 KiB of small appends. So the lap has to follow the number of logs. It stays as short as
//! that allows, since recovery reads it and tails mirror it in memory.
//!
//! The file is made longer first. Then the checkpoint, which holds the ring's length, is written
//! afresh while the [journal](crate::journal::Journal::begin_lengthening) keeps every frame where
//! both lengths would put it. So a crash may leave either.

use super::{Done, Store};
use crate::block::BLOCK;
use crate::checkpoint::Preamble;
use crate::disk::{Disk, File, Mode};
use crate::log::LogState;

const RETRY_MS: u64 = 10_000;

pub(super) struct Lengthening {
    shard: u32,
    shards: u32,
    first_bytes: u64,
    /// The length of the journal's file, all of it reserved.
    pub file_bytes: u64,
    /// Of the disk.
    pub spare_bytes: u64,
    /// `None` while the file is being lengthened.
    free_at_ms: Option<u64>,
}

impl Lengthening {
    pub fn new(preamble: Preamble) -> Self {
        Self {
            shard: preamble.shard,
            shards: preamble.shards,
            first_bytes: preamble.journal_bytes,
            file_bytes: preamble.journal_bytes,
            spare_bytes: 0,
            free_at_ms: Some(0),
        }
    }
}

impl<D: Disk, S: LogState> Store<D, S> {
    /// How much more the journal may hold than it could at the start.
    pub fn journal_growth_bytes(&self) -> u64 {
        self.lengthening.file_bytes - self.lengthening.first_bytes
    }

    pub(super) fn start_lengthening(&mut self) {
        let needed = self.awake_logs() as u64 * self.limits.journal_bytes_per_log;
        let (state, now_ms) = (&mut self.lengthening, self.now_ms);
        let had = state.file_bytes;
        // All shards may do this at once, and the reserve grows by a little more than they do.
        let affordable = had.saturating_add(state.spare_bytes / 8 / u64::from(state.shards));
        let wanted = (needed.next_power_of_two())
            .min(self.limits.longest_journal_bytes)
            .min(affordable);
        let wanted = wanted - wanted % BLOCK as u64;
        let is_worth_it = needed.min(wanted) >= had / 2 * 3;
        if !is_worth_it || state.free_at_ms.take_if(|at| *at <= now_ms).is_none() {
            return;
        }
        let (disk, path) = (self.files.disk().clone(), self.layout.journal(state.shard));
        self.jobs.push(Box::pin(async move {
            // On the commits' own descriptor, a sync here could take an error that is meant for one.
            let Ok(file) = File::open(&disk, path, Mode::DIRECT).await else {
                return Ok(Done::Lengthened(None));
            };
            if file.allocate(had..wanted).await.is_err() || file.truncate(wanted).await.is_err() {
                // It only gives back what part of the space was taken.
                let _ = file.truncate(had).await;
                return Ok(Done::Lengthened(None));
            }
            file.sync().await?;
            Ok(Done::Lengthened(Some(wanted)))
        }));
    }

    pub(super) fn finish_lengthening(&mut self, file_bytes: Option<u64>) {
        let state = &mut self.lengthening;
        state.free_at_ms = Some(file_bytes.map_or(self.now_ms + RETRY_MS, |_| 0));
        state.file_bytes = file_bytes.unwrap_or(state.file_bytes);
    }
}
