//! A leader's account of its followers: how far the high watermark may go, and which change of the
//! ISR to ask the controller for.
//!
//! The ISR changes only when the metadata shows it. Until then a follower that may have been added
//! is waited for as if it had been, and one that may have been removed as if it had not. So the set
//! that is waited for always contains the controller's.

use std::ops::Range;

use crate::metadata::Partition;

/// A proposal that the metadata has not answered is sent again this often.
const RESEND_MS: u64 = 1_000;
/// A leader that needs a change, and hears nothing for this long, may have been replaced.
const DOUBT_MS: u64 = 2_000;
/// How long the high watermark waits for a follower that is nearly there. Under steady load it
/// would otherwise always be a step ahead.
const JOINING_MS: u64 = 250;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Standing {
    /// It is not waited for, unless it catches up or it is this time again.
    Out {
        retry_ms: u64,
    },
    /// It is waited for, and proposed if it has caught up by this time.
    Joining {
        until_ms: u64,
    },
    Proposed,
    InSync,
}

/// A follower, with the caller's `S` for it.
#[derive(Debug)]
pub struct Follower<S> {
    pub node: i32,
    pub stream: S,
    standing: Standing,
    /// Its durable end, as far as the present session has shown.
    acknowledged: i64,
    /// The same of its durable start.
    pub started: i64,
    /// An end of the leader's log, and since when the follower has had to reach it.
    target: i64,
    since_ms: u64,
}

#[derive(Debug)]
struct Proposal {
    isr: Vec<(i32, i64)>,
    first_ms: u64,
    sent_ms: u64,
}

#[derive(Debug)]
pub struct Leader<S> {
    pub followers: Vec<Follower<S>>,
    /// The log's end when this leader's epoch began. The last leader may have committed up to here.
    pub epoch_start: i64,
    /// A client may have been told that the records before this are deleted, so a follower joins
    /// only once it has deleted them.
    pub needed_start: i64,
    /// The partition's epoch, which a proposal must match.
    pub state_epoch: i32,
    min_isr: usize,
    proposal: Option<Proposal>,
    is_in_doubt: bool,
}

impl<S> Follower<S> {
    /// Whether the high watermark waits for it.
    pub fn is_awaited(&self) -> bool {
        !matches!(self.standing, Standing::Out { .. })
    }

    /// Takes in that its session has ended. The next may find another disk.
    pub fn forget_progress(&mut self) {
        (self.acknowledged, self.started) = (0, 0);
        if let Standing::Joining { .. } = self.standing {
            self.standing = Standing::Out { retry_ms: 0 };
        }
    }

    pub fn handle_appended(&mut self, end: i64, now_ms: u64) {
        if self.acknowledged >= self.target {
            (self.target, self.since_ms) = (end, now_ms);
        }
    }

    pub fn handle_acknowledged(&mut self, acknowledged: i64, log_end: i64, now_ms: u64) {
        self.acknowledged = acknowledged;
        self.handle_appended(log_end, now_ms);
    }

    /// Starts waiting for a follower that is in step with the leader's appends, if it has all that
    /// is committed, or is only a moment behind and has not been given the chance lately.
    ///
    /// One that has just left the ISR has all that is committed only because it held that back.
    pub fn invite(&mut self, high_watermark: i64, now_ms: u64) {
        if let Standing::Out { retry_ms } = self.standing
            && !self.lags(JOINING_MS, now_ms)
            && (self.acknowledged >= high_watermark || now_ms >= retry_ms)
        {
            let until_ms = now_ms + JOINING_MS;
            (self.standing, self.since_ms) = (Standing::Joining { until_ms }, now_ms);
        }
    }

    fn lags(&self, max_lag_ms: u64, now_ms: u64) -> bool {
        self.acknowledged < self.target && now_ms >= self.since_ms + max_lag_ms
    }
}

impl<S: Default> Leader<S> {
    /// For a log that holds these offsets.
    pub fn new(log: Range<i64>) -> Self {
        Self {
            followers: Vec::new(),
            epoch_start: log.end,
            needed_start: log.start,
            state_epoch: -1,
            min_isr: 1,
            proposal: None,
            is_in_doubt: false,
        }
    }

    /// Takes in the partition's metadata. Within a leader's epoch no replica is removed.
    pub fn follow(&mut self, described: &Partition, log_end: i64, now_ms: u64) {
        if std::mem::replace(&mut self.state_epoch, described.epoch) == described.epoch {
            return;
        }
        (self.min_isr, self.proposal) = (described.min_isr.into(), None);
        self.is_in_doubt = false;
        for &node in &described.replicas {
            if node != described.leader && !self.followers.iter().any(|f| f.node == node) {
                self.followers.reserve_exact(1);
                self.followers.push(Follower {
                    node,
                    stream: S::default(),
                    standing: Standing::Out { retry_ms: 0 },
                    acknowledged: 0,
                    started: 0,
                    target: log_end,
                    since_ms: now_ms,
                });
            }
        }
        for follower in &mut self.followers {
            follower.standing = match follower.standing {
                _ if described.isr.contains(&follower.node) => Standing::InSync,
                Standing::Proposed | Standing::InSync => Standing::Out {
                    retry_ms: now_ms + DOUBT_MS,
                },
                standing => standing,
            };
        }
    }

    /// Whether the ISR, as the metadata has it, is large enough to commit.
    pub fn has_enough_replicas(&self) -> bool {
        let in_sync = (self.followers.iter()).filter(|f| f.standing == Standing::InSync);
        1 + in_sync.count() >= self.min_isr
    }

    /// Whether nothing can commit until the controller answers, and it does not.
    pub fn is_in_doubt(&self) -> bool {
        self.is_in_doubt
    }

    /// How far the records are committed, if any can be now.
    pub fn committed(&self, own_acknowledged: i64) -> Option<i64> {
        self.least(own_acknowledged, |follower| follower.acknowledged)
    }

    /// The same of the log's start.
    pub fn started(&self, own_start: i64) -> Option<i64> {
        self.least(own_start, |follower| follower.started)
    }

    fn least(&self, own: i64, of: impl Fn(&Follower<S>) -> i64) -> Option<i64> {
        let awaited = self.followers.iter().filter(|f| f.is_awaited());
        let least = awaited.map(of).fold(own, i64::min);
        self.has_enough_replicas().then_some(least)
    }

    /// How far every replica has the committed records, in sync or not.
    pub fn everywhere(&self, committed: i64) -> i64 {
        (self.followers.iter().map(|f| f.acknowledged)).fold(committed, i64::min)
    }

    /// Whether time alone can change nothing.
    pub fn is_steady(&self) -> bool {
        self.proposal.is_none()
            && self.followers.iter().all(|f| match f.standing {
                Standing::Out { .. } => true,
                Standing::InSync => f.acknowledged >= f.target,
                Standing::Joining { .. } | Standing::Proposed => false,
            })
    }

    /// Does not hold against the followers a time in which this node stood still.
    pub fn excuse(&mut self, now_ms: u64) {
        (self.followers.iter_mut()).for_each(|follower| follower.since_ms = now_ms);
    }

    /// The followers to propose as the ISR now, if any change is due. `epoch_of` gives a node's
    /// broker epoch, which is the one that its session is with.
    pub fn review(
        &mut self,
        high_watermark: i64,
        max_lag_ms: u64,
        epoch_of: impl Fn(i32) -> i64,
        now_ms: u64,
    ) -> Option<Vec<(i32, i64)>> {
        let needed = high_watermark.max(self.epoch_start);
        let (mut is_due, mut is_held_up) = (false, false);
        for follower in &mut self.followers {
            match follower.standing {
                Standing::Joining { .. }
                    if follower.acknowledged >= needed
                        && follower.started >= self.needed_start
                        && self.proposal.is_none() =>
                {
                    (follower.standing, is_due) = (Standing::Proposed, true);
                }
                Standing::Joining { until_ms } if now_ms >= until_ms => {
                    let retry_ms = now_ms + max_lag_ms;
                    follower.standing = Standing::Out { retry_ms };
                }
                Standing::Proposed | Standing::InSync => {
                    is_held_up |= follower.lags(max_lag_ms, now_ms);
                }
                _ => {}
            }
        }
        if let Some(proposal) = &mut self.proposal {
            self.is_in_doubt = is_held_up && now_ms >= proposal.first_ms + DOUBT_MS;
            return (now_ms >= proposal.sent_ms + RESEND_MS).then(|| {
                proposal.sent_ms = now_ms;
                proposal.isr.clone()
            });
        }
        if !is_due && !is_held_up {
            return None;
        }
        let members = self.followers.iter().filter(|f| match f.standing {
            Standing::InSync => !f.lags(max_lag_ms, now_ms),
            standing => standing == Standing::Proposed,
        });
        let isr: Vec<_> = members.map(|f| (f.node, epoch_of(f.node))).collect();
        self.proposal = Some(Proposal {
            isr: isr.clone(),
            first_ms: now_ms,
            sent_ms: now_ms,
        });
        Some(isr)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LAG_MS: u64 = 5_000;

    fn described(epoch: i32, isr: &[i32]) -> Partition {
        let mut partition = Partition::new([1, 2, 3].into_iter().collect());
        (partition.epoch, partition.min_isr) = (epoch, 2);
        partition.isr = isr.iter().copied().collect();
        partition
    }

    /// Node 1, whose epoch began at offset 10 and whose log ends at 20.
    fn leader(isr: &[i32], acknowledged: [i64; 2]) -> Leader<()> {
        let mut leader = Leader::new(0..10);
        leader.follow(&described(0, isr), 20, 0);
        for (follower, end) in leader.followers.iter_mut().zip(acknowledged) {
            follower.handle_acknowledged(end, 20, 0);
        }
        leader
    }

    fn review(leader: &mut Leader<()>, high_watermark: i64, now_ms: u64) -> Option<Vec<i32>> {
        let isr = leader.review(high_watermark, LAG_MS, |_| 0, now_ms)?;
        Some(isr.into_iter().map(|(node, _)| node).collect())
    }

    #[test]
    fn the_slowest_member_of_a_large_enough_isr_commits() {
        for (isr, own, committed) in [
            (&[1, 2, 3][..], 20, Some(12)),
            (&[1, 2, 3], 5, Some(5)),
            (&[1, 2], 20, Some(15)),
            (&[1], 20, None),
        ] {
            assert_eq!(leader(isr, [15, 12]).committed(own), committed, "{isr:?}");
        }
    }

    #[test]
    fn a_follower_joins_at_the_high_watermark_and_the_epochs_start() {
        for (high_watermark, acknowledged, joins) in [
            (5, 9, false),
            (5, 10, true),
            (15, 14, false),
            (15, 15, true),
        ] {
            let mut leader = leader(&[1, 2], [20, acknowledged]);
            leader.followers[1].invite(high_watermark, 0);
            let isr = review(&mut leader, high_watermark, JOINING_MS);
            assert_eq!(isr, joins.then(|| vec![2, 3]));
            let awaited = if joins { acknowledged } else { 20 };
            assert_eq!(leader.committed(20), Some(awaited));
        }
    }

    #[test]
    fn a_follower_joins_only_once_it_has_deleted_what_clients_were_told_is_gone() {
        let mut leader = leader(&[1, 2], [20, 20]);
        (leader.needed_start, leader.followers[0].started) = (7, 7);
        assert_eq!(leader.started(9), Some(7));
        leader.followers[1].invite(20, 0);
        assert_eq!(
            (review(&mut leader, 20, 0), leader.started(9)),
            (None, Some(0))
        );
        leader.followers[1].started = 7;
        assert_eq!(review(&mut leader, 20, 0), Some(vec![2, 3]));
    }

    #[test]
    fn a_proposed_follower_is_awaited_until_the_metadata_answers() {
        let mut leader = leader(&[1, 2], [20, 15]);
        leader.followers[1].invite(15, 0);
        assert_eq!(review(&mut leader, 15, 0), Some(vec![2, 3]));
        leader.followers[1].forget_progress();
        assert_eq!(review(&mut leader, 15, RESEND_MS - 1), None);
        assert_eq!(review(&mut leader, 15, 60_000), Some(vec![2, 3]));
        assert_eq!(
            (leader.committed(20), leader.is_in_doubt()),
            (Some(0), true)
        );
        leader.follow(&described(1, &[1, 2]), 20, 60_000);
        assert_eq!(leader.committed(20), Some(20));
    }

    #[test]
    fn a_follower_that_has_stalled_stays_out_until_it_moves() {
        let mut leader = leader(&[1, 2, 3], [20, 15]);
        assert_eq!(review(&mut leader, 15, LAG_MS), Some(vec![2]));
        leader.follow(&described(1, &[1, 2]), 20, LAG_MS);
        leader.followers[1].invite(15, LAG_MS);
        assert_eq!(leader.committed(20), Some(20));
        leader.followers[1].handle_acknowledged(20, 20, LAG_MS);
        leader.followers[1].invite(20, LAG_MS);
        assert_eq!(review(&mut leader, 20, LAG_MS), Some(vec![2, 3]));
    }

    #[test]
    fn a_follower_that_keeps_up_stays_although_it_is_never_level() {
        let mut leader = leader(&[1, 2, 3], [20, 20]);
        assert!(leader.is_steady());
        for step in 1..5 {
            let (end, now_ms) = (20 + step, 60_000 + 1_200 * step as u64);
            (leader.followers.iter_mut()).for_each(|f| f.handle_appended(end, now_ms));
            leader.followers[0].handle_acknowledged(end - 1, end, now_ms);
            assert_eq!(review(&mut leader, 20, now_ms), None);
        }
        assert_eq!(review(&mut leader, 20, 61_200 + LAG_MS), Some(vec![2]));
        assert_eq!(leader.committed(24), Some(20), "it is not out yet");
    }
}
