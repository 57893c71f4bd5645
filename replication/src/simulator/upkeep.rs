//! The part of a run in which logs lose records: by DeleteRecords, by retention or by compaction.

use std::collections::BTreeMap;

use dhara_storage::batch::batches;
use dhara_storage::{Compaction, LogKey, Retention, Rolling};

use super::ledger::Fact;
use super::{Scenario, World};
use crate::partitions::{LogSettings, Replica, Target};

const RETENTION_MS: i64 = 2_500;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cleanup {
    Never,
    /// The producers are not idempotent, since a new replica knows nothing of one whose batches
    /// have all expired.
    Retention,
    Compaction,
}

/// What clients have asked one log to delete.
#[derive(Default)]
pub(super) struct Deletions {
    /// The idempotent producer needs nothing before this.
    pub allowed: i64,
    asked: i64,
    waiting: Option<(usize, Target)>,
    confirmed: i64,
}

impl Scenario {
    pub(super) fn log_settings(self, relaxed: bool) -> LogSettings {
        let is_static = self.cleanup == Cleanup::Never && !self.has_deletions;
        LogSettings {
            relaxed,
            rolling: Rolling {
                segment_bytes: 100_000,
                segment_ms: if is_static { i64::MAX } else { 700 },
            },
            log_append_time: false,
            retention: Some(Retention {
                ms: if self.cleanup == Cleanup::Retention {
                    RETENTION_MS
                } else {
                    -1
                },
                bytes: -1,
            }),
            compaction: (self.cleanup == Cleanup::Compaction).then_some(Compaction {
                min_dirty_ratio: 0.0,
                min_lag_ms: 0,
                max_lag_ms: i64::MAX,
                // Most faults keep a replica away for longer.
                delete_retention_ms: 200,
                retention_ms: None,
                segment_bytes: 100_000,
            }),
        }
    }
}

impl World {
    /// Asks for a deletion, or sees whether the last one has been done.
    pub(super) fn delete_records(&mut self, key: LogKey) {
        let leader = self.believed_leader(key);
        let deletions = self.deletions.entry(key).or_default();
        if let Some((node, target)) = deletions.waiting
            && let Some(process) = self.hosts[node].running(self.now_ms)
            && let Ok(Some(start)) = process.owner(key).quietly().low_watermark(target)
        {
            deletions.confirmed = deletions.confirmed.max(start);
        }
        if self.random.u8(..16) == 0
            && !self.clients.is_quiet
            && let Some(node) = leader
            && let Some(process) = self.hosts[node].running(self.now_ms)
        {
            let (before, now) = (
                self.random.i64(0..=deletions.allowed),
                process.now(self.now_ms),
            );
            deletions.asked = deletions.asked.max(before);
            let asked = (process.owner(key).partitions()).delete_records(key, Some(before), now);
            deletions.waiting = asked.ok().map(|(target, _)| (node, target));
        }
    }

    /// Checks that a replica has deleted only what it may, and if it may lead, all that it must.
    pub(super) fn check_start(&self, key: LogKey, replica: Replica, may_lead: bool) {
        let (start, deletions) = (replica.offsets.start, self.deletions.get(&key));
        let (asked, confirmed) = deletions.map_or((0, 0), |it| (it.asked, it.confirmed));
        let is_old = |timestamp| self.now_ms as i64 - timestamp > RETENTION_MS;
        assert!(
            start <= asked
                || (self.scenario.cleanup == Cleanup::Retention
                    && self.ledger.timestamp(key, start - 1).is_none_or(is_old)),
            "{key:?} has lost records before {start}"
        );
        assert!(
            !may_lead || start >= confirmed,
            "{key:?} may lead with deleted records: {start} of {confirmed}"
        );
    }

    /// Whether a replica of an idle log has dropped all that it is to, and nothing else.
    pub(super) fn check_cleaned(&mut self, node: usize, key: LogKey) -> Result<(), String> {
        let (start, log) = self
            .read_whole(node, key)
            .ok_or("a replica cannot be read")?;
        let found: i32 = batches(&log).map(|(header, _)| header.record_count()).sum();
        if self.scenario.cleanup == Cleanup::Retention {
            let process = self.hosts[node].process.as_mut().expect("just read");
            let bytes = process.owner(key).quietly().log_bytes(key);
            return (bytes == Some(0))
                .then_some(())
                .ok_or(format!("{found} records have not expired"));
        }
        let last: BTreeMap<_, _> = self
            .ledger
            .facts(key)
            .map(|(at, it)| (it.key, (at, it)))
            .collect();
        let live = last
            .values()
            .filter(|(at, it)| *at >= start && it.checksum.is_some());
        let mut expected: Vec<_> = live.map(|(at, _)| *at).collect();
        expected.sort_unstable();
        let mut offsets = Vec::new();
        for (_, batch) in batches(&log) {
            super::ledger::visit(batch, |record| offsets.push(record.offset));
        }
        // A tombstone that rots before it is applied may be gone from the other replicas by then.
        let is_excused = |(at, fact): (i64, Fact)| {
            let (last_at, last) = last[&fact.key];
            (at < last_at && last.checksum.is_none() && self.has_rotted(key, last_at)).then_some(at)
        };
        let excused = Vec::from_iter(self.ledger.facts(key).filter_map(is_excused));
        offsets.retain(|offset| *offset >= start && !excused.contains(offset));
        (offsets == expected).then_some(()).ok_or_else(|| {
            let only = |a: &[i64], b: &[i64]| {
                Vec::from_iter(a.iter().copied().filter(|it| !b.contains(it)))
            };
            let (lost, spare) = (only(&expected, &offsets), only(&offsets, &expected));
            format!("node {node} has lost {lost:?} of {key:?}, and should not have {spare:?}")
        })
    }
}
