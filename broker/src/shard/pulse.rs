//! What a shard counts of its requests, and its report of itself.

use std::collections::BTreeMap;
use std::time::Duration;

use dhara_net::budget::Budget;
use dhara_replication::partitions::Led;
use dhara_storage::{Damage, Timings};
use kafka_protocol::messages::ApiKey;
use rustix::time::{ClockId, clock_gettime};

use super::Shard;
use crate::groups::Standing;
use crate::inspect::{ShardPulse, Share};

/// What a shard's scrub has done and found.
pub struct Soundness {
    pub scrubbed_bytes: u64,
    pub scrub_rounds: u64,
    pub repaired_ranges: u64,
    /// Damaged, and not known to be lost.
    pub waiting_ranges: usize,
    pub lost_ranges: usize,
}

#[derive(Default)]
pub(super) struct Tally {
    /// By API.
    requests: BTreeMap<i16, Timings>,
    /// By API and code.
    errors: BTreeMap<(i16, i16), u64>,
    busy: Duration,
}

impl Shard {
    pub(super) fn count_request(&self, api: ApiKey, took: Duration) {
        let requests = &mut self.tally.borrow_mut().requests;
        (requests.entry(api as i16).or_default()).record(took.as_micros() as u64);
    }

    pub fn count_errors(&self, api: ApiKey, codes: impl IntoIterator<Item = i16>) {
        for code in codes.into_iter().filter(|code| *code != 0) {
            let errors = &mut self.tally.borrow_mut().errors;
            *errors.entry((api as i16, code)).or_default() += 1;
        }
    }

    pub fn pulse(&self) -> ShardPulse {
        let (mut tally, partitions) = (self.tally.borrow_mut(), self.partitions.borrow());
        let (store, own, budgets) = (partitions.counters(), &self.counters, &self.budgets);
        let cpu = Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
        // Spinning is timed by the wall, so a thread that lost its CPU meanwhile seems to go back.
        tally.busy = (tally.busy).max(cpu.saturating_sub(dhara_net::reactor::time_spun()));
        let share = |name: &str, budgets: &[&Budget]| Share {
            name: name.into(),
            used_bytes: (budgets.iter().map(|it| it.capacity() - it.available())).sum(),
            limit_bytes: budgets.iter().map(|it| it.capacity()).sum(),
        };
        let tails = Share {
            name: "tails".into(),
            used_bytes: partitions.tail_bytes(),
            limit_bytes: self.node.sizing.tail_bytes,
        };
        let io_bytes = [
            ("journal", store.journal_bytes),
            ("direct", store.direct_bytes),
            ("drained", store.drained_bytes),
            ("cached_read", store.cached_read_bytes),
            ("disk_read", store.disk_read_bytes),
            ("spliced", own.spliced_bytes.get()),
            ("spliced_to_followers", own.spliced_to_followers.get()),
            ("cleaner_read", store.cleaner_read_bytes),
            ("cleaner_written", store.cleaner_written_bytes),
            ("expired", store.expired_bytes),
        ];
        ShardPulse {
            busy_us: tally.busy.as_micros() as u64,
            connections: self.evictions.borrow().len(),
            memory: vec![
                tails,
                share("requests", &[&budgets.frames]),
                share("work", &[&budgets.work, &budgets.recompressed]),
                share("polls", &[&budgets.polls, &budgets.wide_polls]),
                share("fetched", &[&budgets.fetched]),
            ],
            commits: store.commits,
            io_bytes: io_bytes.map(|(path, bytes)| (path.into(), bytes)).into(),
            volume: partitions.volume(),
            requests: tally.requests.clone(),
            errors: tally.errors.clone(),
        }
    }

    pub fn soundness(&self) -> Soundness {
        let partitions = self.partitions.borrow();
        let (counters, lost) = (partitions.counters(), |it: &Damage| it.is_lost);
        Soundness {
            scrubbed_bytes: counters.scrubbed_bytes,
            scrub_rounds: counters.scrub_rounds,
            repaired_ranges: counters.repairs,
            waiting_ranges: partitions.damage().filter(|it| !lost(it)).count(),
            lost_ranges: partitions.damage().filter(lost).count(),
        }
    }

    pub fn led(&self) -> Vec<Led> {
        self.partitions.borrow().led().collect()
    }

    pub fn standings(&self) -> Vec<Standing> {
        let coordinators = self.coordinators.borrow();
        (coordinators.groups.tables().flat_map(|it| it.standings())).collect()
    }
}
