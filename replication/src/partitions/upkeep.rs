//! Decides when logs are rolled, expired and compacted, in two rounds that each visit every log of
//! the shard. So a partition has no timer of its own.
//!
//! Only a leader applies retention, and its followers take its start. Each replica compacts by itself,
//! but drops a tombstone only once the leader has seen every replica store it.

use std::fmt::Display;
use std::task::{Context, Poll};

use dhara_storage::batch::Header;
use dhara_storage::disk::Disk;
use dhara_storage::{Aging, Compaction, Error, LogId, Spread};
use slotmap::SparseSecondaryMap;

use super::reading::Reading;
use super::{Now, Partitions, Role, Ticket};
use crate::replica::Lookup;

/// The format level at which every node can follow a log that has been trimmed or compacted.
const FIRST_LEVEL: u32 = 2;
/// A round yields after this many logs.
const LOGS_PER_STEP: usize = 128;
const MIN_INTERVAL_MS: u64 = 10;
/// So that a node which restarts often still applies retention.
const MAX_FIRST_WAIT_MS: u64 = 30_000;
const FAILED_RETRY_MS: u64 = 60_000;

/// How often a shard looks for work.
#[derive(Clone, Copy, Debug)]
pub struct Intervals {
    pub retention_ms: u64,
    /// Unless the metadata has another. None if nothing is to be compacted.
    pub compaction_ms: Option<u64>,
}

#[derive(Default)]
struct Round {
    /// When the last one began.
    began_ms: Option<u64>,
    due_ms: Option<u64>,
    unvisited: Vec<LogId>,
}

impl Round {
    fn set_interval(&mut self, interval_ms: Option<u64>) {
        self.due_ms = interval_ms.map(|it| match self.began_ms {
            Some(began_ms) => began_ms.saturating_add(it.max(MIN_INTERVAL_MS)),
            None => it.min(MAX_FIRST_WAIT_MS),
        });
    }

    /// The next few logs to visit, of those that `all` gives when a round begins.
    fn step(&mut self, all: impl Iterator<Item = LogId>, now: Now) -> Vec<LogId> {
        if self.unvisited.is_empty() && self.due_ms.is_some_and(|it| it <= now.steady_ms) {
            (self.began_ms, self.unvisited) = (Some(now.steady_ms), all.collect());
        }
        (self.unvisited).split_off(self.unvisited.len().saturating_sub(LOGS_PER_STEP))
    }
}

/// A compaction that is about to start.
struct Next {
    id: LogId,
    leader_epoch: i32,
    spread: Spread,
    aborted: Lookup,
    reading: Option<Reading>,
}

#[derive(Default)]
pub(super) struct Upkeep {
    next: Option<Next>,
    retention: Round,
    survey: Round,
    live_backoff_ms: Option<u64>,
    /// Logs that the survey has found due, with their dirty ratios. The dirtiest comes last.
    dirty: Vec<(f64, LogId)>,
    /// Logs whose compaction has failed, with when to try again.
    failed: SparseSecondaryMap<LogId, u64>,
    /// Logs that another replica's repair needs compacted, with how far.
    urged: SparseSecondaryMap<LogId, i64>,
}

impl Upkeep {
    pub fn urge(&mut self, id: LogId, cleaned: i64) {
        self.urged.insert(id, cleaned);
    }

    pub fn next_deadline_ms(&self) -> Option<u64> {
        (self.retention.due_ms.into_iter().chain(self.survey.due_ms)).min()
    }
}

impl<D: Disk, T: Ticket> Partitions<D, T> {
    /// Whether logs may lose records, which a node of the first release could not follow.
    pub(super) fn may_keep_up(&self) -> bool {
        self.image.format_level() >= FIRST_LEVEL && !self.roles.is_closed
    }

    /// Follows a change of the metadata.
    pub(super) fn review_upkeep(&mut self) {
        let live = self
            .image
            .node_setting(self.setup.node, "log.cleaner.backoff.ms");
        self.upkeep.live_backoff_ms = live.and_then(|it| it.parse().ok());
        (self.scrub).follow_settings(&self.image, self.setup.node, self.setup.scrubbing);
        if self.may_keep_up() {
            self.store.allow_upkeep();
        }
        if (self.store.compacting()).is_some_and(|id| self.compaction_of(id).is_none()) {
            self.store.stop_compacting();
        }
    }

    /// Does a step of each round that is due, and says whether it should be called again at once.
    pub(super) fn keep_up(&mut self, cx: &mut Context<'_>, now: Now) -> bool {
        let intervals = Some(self.setup.intervals).filter(|_| self.may_keep_up());
        let Upkeep {
            retention,
            survey,
            live_backoff_ms,
            dirty,
            ..
        } = &mut self.upkeep;
        let is_cleaning = !dirty.is_empty() && survey.unvisited.is_empty();
        retention.set_interval(intervals.map(|it| it.retention_ms));
        survey.set_interval(
            intervals
                .and_then(|it| it.compaction_ms)
                .map(|given_ms| live_backoff_ms.unwrap_or(given_ms))
                .filter(|_| !is_cleaning),
        );
        let expiring = retention.step(self.served.keys(), now);
        let compacted = (self.served.iter()).filter(|(_, it)| it.settings.compaction.is_some());
        let surveyed = survey.step(compacted.map(|(id, _)| id), now);
        let has_stepped = !expiring.is_empty() || !surveyed.is_empty();
        expiring.into_iter().for_each(|id| self.expire(id, now));
        surveyed.into_iter().for_each(|id| self.survey(id, now));
        let has_started = self.upkeep.survey.unvisited.is_empty() && self.start_compaction(cx, now);
        let has_begun = |round: &Round| round.due_ms.is_some_and(|it| it <= now.steady_ms);
        has_stepped
            || has_started
            || has_begun(&self.upkeep.retention)
            || has_begun(&self.upkeep.survey)
    }

    fn is_keepable(&self, id: LogId) -> bool {
        self.may_keep_up() && self.served.get(id).is_some_and(|it| !it.is_truncating)
    }

    fn is_urged(&self, id: LogId) -> bool {
        (self.upkeep.urged.get(id)).is_some_and(|cleaned| self.store.cleaned(id) < *cleaned)
    }

    fn roll_if_aged(&mut self, id: LogId, now: Now) {
        let settings = self.served[id].settings;
        let retention_ms = settings.retention.map(|it| it.ms).filter(|ms| *ms >= 0);
        let aging = Aging {
            since_append_ms: match self.is_urged(id) {
                true => 0,
                false => settings.rolling.segment_ms,
            },
            since_timestamp_ms: settings.compaction.map_or(i64::MAX, |it| it.max_lag_ms),
            without_timestamps_ms: retention_ms.unwrap_or(i64::MAX),
        };
        self.store.roll_if_aged(id, aging, now.wall_ms);
    }

    fn expire(&mut self, id: LogId, now: Now) {
        if !self.is_keepable(id) {
            return;
        }
        self.roll_if_aged(id, now);
        let partition = &self.served[id];
        if let (Role::Leader(_), Some(retention)) = (&partition.role, partition.settings.retention)
        {
            let committed = self.store.state(id).high_watermark;
            let start = self.store.expiry(id, retention, committed, now.wall_ms);
            self.raise_start(id, start, now);
        }
    }

    fn compaction_of(&self, id: LogId) -> Option<(Compaction, Spread)> {
        let partition = self.served.get(id).filter(|_| self.is_keepable(id))?;
        let committed = self.store.state(id).last_stable();
        let everywhere = match &partition.role {
            Role::Leader(leading) => leading.replicas.everywhere(committed),
            Role::Follower(following) => following.everywhere,
        };
        let mut policy = partition.settings.compaction?;
        if self.is_urged(id) {
            policy.min_dirty_ratio = 0.0;
        }
        Some((
            policy,
            Spread {
                committed,
                everywhere,
            },
        ))
    }

    fn survey(&mut self, id: LogId, now: Now) {
        let Some((policy, spread)) = self.compaction_of(id) else {
            return;
        };
        self.roll_if_aged(id, now);
        self.announce_bounds(id, spread.everywhere);
        let may_try = self.store.compacting() != Some(id)
            && self
                .upkeep
                .failed
                .get(id)
                .is_none_or(|it| *it <= now.steady_ms);
        if may_try && let Some(ratio) = self.store.dirty_ratio(id, policy, spread, now.wall_ms) {
            let dirty = &mut self.upkeep.dirty;
            dirty.insert(dirty.partition_point(|other| other.0 < ratio), (ratio, id));
        }
    }

    /// Goes on with the next log that is due, if none is being compacted, and says whether it got
    /// anywhere. It first reads which of the log's transactions were aborted.
    fn start_compaction(&mut self, cx: &mut Context<'_>, now: Now) -> bool {
        let is_idle = self.store.compacting().is_none();
        let mut next = match self.upkeep.next.take() {
            Some(next) => next,
            None => {
                let Some((_, id)) = self.upkeep.dirty.pop_if(|_| is_idle) else {
                    return false;
                };
                let Some((_, spread)) = self.compaction_of(id) else {
                    return true;
                };
                let aborted = self.look_up_aborted(id, self.store.cleaned(id)..spread.committed);
                Next {
                    id,
                    leader_epoch: self.served[id].leader_epoch,
                    spread,
                    aborted,
                    reading: None,
                }
            }
        };
        let Next { id, spread, .. } = next;
        let is_current = |_: &_| self.served[id].leader_epoch == next.leader_epoch;
        let Some((policy, _)) = self.compaction_of(id).filter(is_current) else {
            return true;
        };
        if let Some(offset) = next.aborted.wanted() {
            if offset < self.store.stored_from(id) {
                return true;
            }
            let reading =
                (next.reading).get_or_insert_with(|| Reading::new(&self.store, id, offset, 1));
            match reading.poll(&mut self.store, cx) {
                Poll::Pending => {
                    self.upkeep.next = Some(next);
                    return false;
                }
                Poll::Ready(Ok(bytes)) if next.aborted.take(&bytes) => {
                    self.upkeep.next = Some(Next {
                        reading: None,
                        ..next
                    });
                }
                Poll::Ready(Ok(_)) => {
                    self.put_off(id, format!("the marker at offset {offset} is damaged"), now)
                }
                Poll::Ready(Err(error)) => self.handle_compacted(id, Err(error), now),
            }
            return true;
        }
        // A new replica learns of epochs and producers only from the batches that it is sent.
        let state = self.store.state(id);
        let (epochs, producers) = (state.epochs.clone(), state.producers.last_batches());
        let markers = state.transactions.last_markers();
        let is_needed = move |it: &Header| {
            epochs.begins_at(it.base_offset())
                || producers.has(it)
                || markers.contains(&it.base_offset())
        };
        self.store.compact(
            id,
            policy,
            spread,
            is_needed,
            next.aborted.finish(),
            now.wall_ms,
        );
        true
    }

    fn put_off(&mut self, id: LogId, cause: impl Display, now: Now) {
        self.upkeep
            .failed
            .insert(id, now.steady_ms + FAILED_RETRY_MS);
        self.outbox.warning = Some(format!("cannot compact {} for now: {cause}", self.name(id)));
    }

    pub(super) fn handle_compacted(&mut self, id: LogId, outcome: Result<(), Error>, now: Now) {
        self.roles.note_unpolled();
        self.upkeep.urged.remove(id);
        self.upkeep
            .failed
            .retain(|_, retry_ms| *retry_ms > now.steady_ms);
        if let Err(error) = outcome
            && !matches!(error, Error::Stale | Error::Moved)
            && self.served.contains_key(id)
        {
            self.put_off(id, error, now);
        }
    }

    /// Does a short slice of compaction, repair and the scrub, and has `cx` woken when there is more. Call
    /// it at a low priority, and [`Partitions::poll`] whenever it says so.
    pub fn poll_background(&mut self, cx: &mut Context<'_>, now: Now) -> bool {
        self.store
            .poll_background(cx, self.setup.allowance.spare_bytes(), now.wall_ms)
    }
}
