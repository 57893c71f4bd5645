//! Where a partition lives, who leads it, and which replicas are known to be whole.
//!
//! These types are stored inside metadata records: changing a field changes the format level.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

/// The leader of a partition that has none.
pub const NO_LEADER: i32 = -1;

/// The brokers of one partition. The usual three need no allocation.
pub type NodeIds = SmallVec<[i32; 4]>;

/// One partition of a topic.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partition {
    /// A member of `isr`, or [`NO_LEADER`].
    pub leader: i32,
    /// Rises when the leader changes or restarts, and when a replica is removed.
    pub leader_epoch: i32,
    /// Rises with every change. A change of the ISR compares it.
    pub epoch: i32,
    /// The preferred leader comes first. During a move: the target's, then the leaving ones.
    pub replicas: NodeIds,
    /// Only active brokers, or a stopping leader with no successor. Empty if there is no leader.
    pub isr: NodeIds,
    /// Outside the ISR, and known to hold every committed record (KIP-966).
    pub eligible: NodeIds,
    /// The size of ISR below which the high watermark stands still.
    pub min_isr: u16,
    /// An operator chose the replicas, so balancing leaves them alone.
    pub pinned: bool,
    pub moving: Option<Box<Move>>,
    pub(crate) recovery: Option<Box<Recovery>>,
}

/// A change of replicas that is under way.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    pub adding: NodeIds,
    pub removing: NodeIds,
    /// The controller started it by itself.
    pub is_automatic: bool,
    /// With `was_pinned`, what a cancel restores.
    pub(crate) original: NodeIds,
    pub(crate) was_pinned: bool,
}

/// What helps to choose a leader when no replica is known to be whole.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Recovery {
    /// Replicas that were whole until an unclean stop, since which nothing has been committed.
    pub last_known: NodeIds,
    /// At most one for each replica, all made in the present leader epoch.
    pub reports: Vec<Report>,
}

/// Where a replica's log ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Report {
    pub node: i32,
    pub node_epoch: i64,
    pub last_epoch: i32,
    pub end: i64,
}

impl Partition {
    /// A new partition: every replica is in sync with an empty log, and the first one leads.
    pub fn new(replicas: NodeIds) -> Self {
        Self {
            leader: replicas.first().copied().unwrap_or(NO_LEADER),
            leader_epoch: 0,
            epoch: 0,
            isr: replicas.clone(),
            eligible: NodeIds::new(),
            min_isr: Self::default_min_isr(replicas.len()),
            replicas,
            pinned: false,
            moving: None,
            recovery: None,
        }
    }

    /// `min.insync.replicas` where no setting gives it.
    pub(crate) fn default_min_isr(replicas: usize) -> u16 {
        if replicas >= 3 { 2 } else { 1 }
    }

    /// Whether a replica is known to hold every committed record.
    pub fn is_whole(&self, node: i32) -> bool {
        self.isr.contains(&node) || self.eligible.contains(&node)
    }

    /// Whether it has no leader and no replica is known to be whole, so that the replicas must
    /// report where their logs end.
    pub fn awaits_reports(&self) -> bool {
        self.leader == NO_LEADER && self.isr.is_empty() && self.eligible.is_empty()
    }

    pub(crate) fn last_known(&self) -> &[i32] {
        self.recovery.as_ref().map_or(&[], |it| &it.last_known)
    }

    pub(crate) fn retain_last_known(&mut self, keep: impl Fn(i32) -> bool) {
        self.trim_recovery(|recovery| recovery.last_known.retain(|node| keep(*node)));
    }

    pub(crate) fn forget_reports(&mut self) {
        self.trim_recovery(|recovery| recovery.reports.clear());
    }

    fn trim_recovery(&mut self, trim: impl FnOnce(&mut Recovery)) {
        self.recovery.take_if(|recovery| {
            trim(recovery);
            **recovery == Recovery::default()
        });
    }

    /// Whether it has a replica now, and however a move ends. Every decision counts on that.
    pub(super) fn is_placed(&self) -> bool {
        let can_go_back =
            |it: &Move| !it.original.is_empty() && it.adding.len() < self.replicas.len();
        !self.target().is_empty() && self.moving.as_deref().is_none_or(can_go_back)
    }

    /// The replicas that it will have once any move has ended.
    pub fn target(&self) -> &[i32] {
        let leaving = self.moving.as_ref().map_or(0, |it| it.removing.len());
        &self.replicas[..self.replicas.len().saturating_sub(leaving)]
    }
}
