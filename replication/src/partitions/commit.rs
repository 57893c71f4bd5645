//! Moves the high watermark, tells it to followers, and brings to the controller what only it can
//! decide: changes of the ISR, and how long the logs are when none is known to be whole.
//!
//! Only partitions for which time matters are looked at, so an idle one costs nothing.

use std::collections::BTreeMap;

use dhara_storage::LogId;
use dhara_storage::disk::Disk;
use kafka_protocol::ResponseError;

use super::{Leading, Now, Partitions, Role, Ticket};
use crate::controller::{Command, IsrChange, LogReport};

/// Changes that fall due within this time go to the controller together.
const REVIEW_MS: u64 = 50;
/// A longer gap between reviews means that this node stood still.
const PAUSE_MS: u64 = 1_000;
/// A busy partition's next push carries the high watermark, and this gives it the time to.
const ANNOUNCE_MS: u64 = 10;
const REPORT_MS: u64 = 1_000;
const MAX_PER_COMMAND: usize = 2_000;

/// The lists that a led partition is in.
#[derive(Default)]
pub(super) struct Place {
    is_unsteady: bool,
    is_unannounced: bool,
}

#[derive(Default)]
pub(super) struct Commits {
    /// Led partitions in which something may fall due, and some that were.
    unsteady: Vec<LogId>,
    /// Led partitions whose followers may lack the high watermark.
    unannounced: Vec<LogId>,
    /// Partitions that wait for every replica's report, with when to send this one's.
    reporting: BTreeMap<LogId, u64>,
    review_ms: u64,
    announce_ms: u64,
}

impl Commits {
    pub fn next_deadline_ms(&self) -> Option<u64> {
        let has_reviews = !self.unsteady.is_empty();
        let deadlines = [
            has_reviews.then_some(self.review_ms),
            (self.reporting.values().min()).map(|due_ms| self.review_ms.max(*due_ms)),
            (!self.unannounced.is_empty()).then_some(self.announce_ms),
        ];
        deadlines.into_iter().flatten().min()
    }

    pub fn set_reporting(&mut self, id: LogId, is_reporting: bool) {
        if is_reporting {
            self.reporting.entry(id).or_insert(0);
        } else {
            self.reporting.remove(&id);
        }
    }

    /// Has a partition reviewed until it is steady.
    pub fn note_unsteady(&mut self, id: LogId, leading: &mut Leading, now: Now) {
        if !std::mem::replace(&mut leading.place.is_unsteady, true) {
            if self.unsteady.is_empty() {
                self.review_ms = now.steady_ms + REVIEW_MS;
            }
            self.unsteady.push(id);
        }
    }

    pub fn note_unannounced(&mut self, id: LogId, leading: &mut Leading, now: Now) {
        if !std::mem::replace(&mut leading.place.is_unannounced, true) {
            if self.unannounced.is_empty() {
                self.announce_ms = now.steady_ms + ANNOUNCE_MS;
            }
            self.unannounced.push(id);
        }
    }
}

impl<D: Disk, T: Ticket> Partitions<D, T> {
    /// Takes in that more of a log is on this node's disk.
    pub(super) fn handle_advanced(&mut self, id: LogId, now: Now) {
        match self.served.get(id).map(|partition| &partition.role) {
            Some(Role::Leader(_)) => self.commit(id, now),
            Some(Role::Follower(_)) => self.acknowledge_to_leader(id, now),
            None => {}
        }
    }

    /// Follows anything that may let a leader's high watermark move, or stop it for long.
    pub(super) fn commit(&mut self, id: LogId, now: Now) {
        let leading = self.served[id].leading().expect("led here");
        let committed = (leading.replicas).committed(self.store.offsets(id).acknowledged);
        let has_moved = committed > Some(self.store.state(id).high_watermark);
        if has_moved && !leading.replicas.followers.is_empty() {
            self.commits.note_unannounced(id, leading, now);
        }
        let is_in_doubt = leading.replicas.is_in_doubt();
        self.raise_high_watermark(id, committed.unwrap_or(0));
        self.release_waiters(id);
        self.send_receipts(id, now);
        if committed.is_none() {
            self.fail_uncommitted(id, ResponseError::NotEnoughReplicasAfterAppend);
        } else if is_in_doubt {
            self.fail_uncommitted(id, ResponseError::NotLeaderOrFollower);
        }
    }

    pub(super) fn raise_high_watermark(&mut self, id: LogId, offset: i64) {
        let state = self.store.state_mut(id);
        if offset > state.high_watermark {
            state.commit(offset);
            self.store.keep_state(id);
            self.wake_watches(id);
        }
    }

    pub(super) fn review_replicas(&mut self, now: Now) {
        if now.steady_ms >= self.commits.announce_ms {
            while let Some(id) = self.commits.unannounced.pop() {
                if let Some(leading) = self.served.get_mut(id).and_then(|p| p.leading()) {
                    leading.place.is_unannounced = false;
                    self.announce_high_watermark(id);
                }
            }
        }
        let due_ms = self.commits.review_ms;
        if now.steady_ms >= due_ms {
            self.commits.review_ms = now.steady_ms + REVIEW_MS;
            self.review_leaders(now.steady_ms >= due_ms + PAUSE_MS, now);
            self.report_logs(now);
        }
    }

    fn review_leaders(&mut self, has_paused: bool, now: Now) {
        let (mut changes, image) = (Vec::new(), self.image.clone());
        let epoch_of = |node| image.broker(node).map_or(-1, |broker| broker.epoch);
        let (node, mut unsteady) = (self.setup.node, std::mem::take(&mut self.commits.unsteady));
        // A partition that has been led twice since the last review is listed twice.
        unsteady.retain(|id| {
            let leading = self.served.get_mut(*id).and_then(|p| p.leading());
            leading.is_some_and(|leading| std::mem::take(&mut leading.place.is_unsteady))
        });
        for id in unsteady {
            let partition = &mut self.served[id];
            let (key, leader_epoch) = (partition.key, partition.leader_epoch);
            let replicas = &mut partition.leading().expect("just seen").replicas;
            if has_paused {
                replicas.excuse(now.steady_ms);
            }
            let high_watermark = self.store.state(id).high_watermark;
            let max_lag_ms = self.setup.max_lag_ms;
            if let Some(mut isr) =
                replicas.review(high_watermark, max_lag_ms, epoch_of, now.steady_ms)
            {
                isr.insert(0, (node, epoch_of(node)));
                changes.push(IsrChange {
                    key,
                    leader_epoch,
                    epoch: replicas.state_epoch,
                    isr,
                });
            }
            self.commit(id, now);
            self.tend_sessions(id, now);
        }
        self.send_in_parts(changes, |node, node_epoch, changes| Command::AlterIsr {
            node,
            node_epoch,
            changes,
        });
    }

    fn report_logs(&mut self, now: Now) {
        let mut logs = Vec::new();
        for (&id, due_ms) in &mut self.commits.reporting {
            let (partition, offsets) = (&self.served[id], self.store.offsets(id));
            if now.steady_ms >= *due_ms
                && !partition.is_truncating
                && offsets.acknowledged == offsets.end
            {
                *due_ms = now.steady_ms + REPORT_MS;
                logs.push(LogReport {
                    key: partition.key,
                    leader_epoch: partition.leader_epoch,
                    last_epoch: self.store.state(id).epochs.last(),
                    end: offsets.end,
                });
            }
        }
        self.send_in_parts(logs, |node, node_epoch, logs| Command::ReportLogs {
            node,
            node_epoch,
            logs,
        });
    }

    fn send_in_parts<I>(&mut self, mut items: Vec<I>, command: fn(i32, i64, Vec<I>) -> Command) {
        let node = self.setup.node;
        while !items.is_empty()
            && let Some(broker) = self.image.broker(node)
        {
            let part = items.split_off(items.len().saturating_sub(MAX_PER_COMMAND));
            self.outbox.commands.push(command(node, broker.epoch, part));
        }
    }
}
