//! Deletes logs in an order that a crash cannot undo: a checkpoint records the deletion, then the
//! folder goes. The record stays for as long as the journal may hold bytes of the log.

use std::collections::BTreeMap;

use super::{Done, Event, LogId, Store};
use crate::disk::{Disk, sync_folder};
use crate::error::During;
use crate::files::Home;
use crate::journal::Lsn;
use crate::layout::LogKey;
use crate::log::LogState;

const RETRY_MS: u64 = 100;
/// Folders that one job removes, so that a large deletion reports progress.
const MAX_REMOVALS: usize = 256;

struct Tombstone {
    home: Home,
    /// No journal frame from here on mentions the log.
    lsn: Lsn,
    id: LogId,
    has_write_in_flight: bool,
    recorded: bool,
    removed: bool,
}

#[derive(Default)]
pub(super) struct Deletions {
    tombstones: BTreeMap<LogKey, Tombstone>,
    unrecorded: Vec<LogKey>,
    /// In the checkpoint file being written, which may still be a draft.
    written: Vec<(LogKey, u32)>,
    /// Above that of every log deleted in this run.
    next_generation: u32,
    /// Tombstones whose folders are still there.
    unremoved: usize,
    removing: bool,
    retry_ms: u64,
}

impl Deletions {
    pub fn next_generation(&self, key: LogKey) -> u32 {
        let is_free = self.tombstones.get(&key).is_none_or(|old| old.removed);
        assert!(is_free, "{key:?} is still being deleted");
        self.next_generation
    }

    pub fn has_work(&self) -> bool {
        self.unremoved > 0
    }

    pub fn has_unrecorded(&self) -> bool {
        !self.unrecorded.is_empty()
    }

    pub fn take_unrecorded(&mut self) -> impl Iterator<Item = (LogKey, u32)> {
        let generation = |key| Some((key, self.tombstones.get(&key)?.home.generation));
        self.unrecorded.drain(..).filter_map(generation)
    }

    /// Has every tombstone recorded again, for a fresh checkpoint file.
    pub fn record_again(&mut self) {
        self.unrecorded = self.tombstones.keys().copied().collect();
    }

    pub fn handle_written(&mut self, deleted: Vec<(LogKey, u32)>) {
        self.written.extend(deleted);
    }

    pub fn handle_checkpointed(&mut self, replay_from: Lsn) {
        for (key, generation) in self.written.drain(..) {
            if let Some(tombstone) = self.tombstones.get_mut(&key) {
                tombstone.recorded |= tombstone.home.generation == generation;
            }
        }
        (self.tombstones).retain(|_, tombstone| !tombstone.removed || replay_from < tombstone.lsn);
    }

    pub fn handle_write_ended(&mut self, id: LogId) {
        for tombstone in self.tombstones.values_mut() {
            tombstone.has_write_in_flight &= tombstone.id != id;
        }
    }
}

impl<D: Disk, S: LogState> Store<D, S> {
    /// Drops a log at once, and its files in the background. [`Event::Deleted`] tells when.
    pub fn delete(&mut self, id: LogId) {
        let mut slot = self.logs.remove(id).expect("a live log");
        self.journal_debt -= slot.journal_debt;
        self.writes.release(&mut slot.write);
        slot.permits.get().inspect(|permits| permits.revoke_all());
        self.wake_passes();
        self.mending.holes.remove(&id);
        slot.close_files(&self.files);
        let log = slot.log;
        self.truncations.count -= usize::from(log.stage().is_some());
        let key = log.home.key;
        let next_generation = &mut self.deletions.next_generation;
        *next_generation = (*next_generation).max(log.home.generation + 1);
        let tombstone = Tombstone {
            lsn: self.journal.next(),
            id,
            has_write_in_flight: log.is_busy(),
            home: log.home,
            recorded: false,
            removed: false,
        };
        self.deletions.tombstones.insert(key, tombstone);
        self.deletions.unrecorded.push(key);
        self.deletions.unremoved += 1;
    }

    pub(super) fn start_removal(&mut self) {
        let ([compacted, mended], swept) = (self.passing(), self.trimming.sweeping);
        let busy = [compacted, mended, swept];
        let state = &mut self.deletions;
        if !state.has_work() || state.removing || self.now_ms < state.retry_ms {
            return;
        }
        let is_due = |t: &&Tombstone| {
            t.recorded && !t.removed && !t.has_write_in_flight && !busy.contains(&Some(t.id))
        };
        let due = state.tombstones.values().filter(is_due).take(MAX_REMOVALS);
        let homes: Vec<Home> = due.map(|tombstone| tombstone.home.clone()).collect();
        if homes.is_empty() {
            state.retry_ms = self.now_ms + super::BUSY_TICK_MS;
            return;
        }
        state.removing = true;
        let (disk, partitions) = (self.files.disk().clone(), self.layout.partitions());
        self.jobs.push(Box::pin(async move {
            let mut removed = Vec::new();
            for Home { key, folder, .. } in homes {
                // A reader that is rebuilding an index can put a file back in the folder.
                match disk.remove(&folder).await.during("remove", &folder) {
                    Ok(()) => removed.push(key),
                    Err(error) => tracing::warn!("{error}"),
                }
            }
            sync_folder(&disk, &partitions).await?;
            Ok(Done::Removed(removed))
        }));
    }

    pub(super) fn finish_removal(&mut self, keys: Vec<LogKey>) {
        let state = &mut self.deletions;
        state.removing = false;
        state.unremoved -= keys.len();
        if keys.is_empty() {
            state.retry_ms = self.now_ms + RETRY_MS;
        }
        for key in keys {
            state.tombstones.get_mut(&key).expect("kept").removed = true;
            self.events.push(Event::Deleted(key));
        }
    }
}
