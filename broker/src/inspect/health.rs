//! How far partitions are from what they should be. The metrics, the console and the command line
//! all judge by this, so they agree.

use dhara_net::client::Placement;
use dhara_replication::metadata::{NO_LEADER, Partition};
use serde::Serialize;

/// Where a partition's replicas stand, whether a node or a client has found that out.
#[derive(Clone, Copy)]
pub struct Copies<'a> {
    has_leader: bool,
    replicas: &'a [i32],
    isr: &'a [i32],
    adding: &'a [i32],
    is_moving: bool,
    min_isr: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    Offline,
    UnderMinIsr,
    UnderReplicated,
}

/// Counts of partitions. The names are those of `dhara cluster status --json`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Health {
    pub total: usize,
    pub offline: usize,
    pub under_min_isr: usize,
    pub under_replicated: usize,
    pub moving: usize,
}

impl<'a> From<&'a Partition> for Copies<'a> {
    fn from(partition: &'a Partition) -> Self {
        Self {
            has_leader: partition.leader != NO_LEADER,
            replicas: &partition.replicas,
            isr: &partition.isr,
            adding: partition.moving.as_ref().map_or(&[], |it| &it.adding),
            is_moving: partition.moving.is_some(),
            min_isr: partition.min_isr.into(),
        }
    }
}

/// A client is not told `min.insync.replicas` with it: see [`Copies::needing`].
impl<'a> From<&'a Placement> for Copies<'a> {
    fn from(partition: &'a Placement) -> Self {
        Self {
            has_leader: partition.leader.is_some(),
            replicas: &partition.replicas,
            isr: &partition.isr,
            adding: &partition.adding,
            is_moving: !partition.adding.is_empty() || !partition.removing.is_empty(),
            min_isr: 0,
        }
    }
}

impl Copies<'_> {
    /// With its topic's `min.insync.replicas`, which never asks for more replicas than there are.
    pub fn needing(self, min_isr: usize) -> Self {
        let factor = self.replicas.len().saturating_sub(self.adding.len());
        let min_isr = min_isr.min(factor);
        Self { min_isr, ..self }
    }

    pub fn is_moving(self) -> bool {
        self.is_moving
    }

    /// A partition that is offline has no other trouble.
    pub fn has(self, trouble: Trouble) -> bool {
        // A replica that is being added may take its time.
        let is_missing = |node| !self.isr.contains(node) && !self.adding.contains(node);
        let is_short = self.has_leader && self.replicas.iter().any(is_missing);
        match trouble {
            Trouble::Offline => !self.has_leader,
            Trouble::UnderMinIsr => is_short && self.isr.len() < self.min_isr,
            Trouble::UnderReplicated => is_short,
        }
    }
}

impl Trouble {
    /// The worst first.
    pub const ALL: [Self; 3] = [Self::Offline, Self::UnderMinIsr, Self::UnderReplicated];

    /// What follows a count of partitions.
    pub fn words(self) -> &'static str {
        match self {
            Self::Offline => "with no leader",
            Self::UnderMinIsr => "below min.insync.replicas, refusing acks=all",
            Self::UnderReplicated => "with a replica out of sync",
        }
    }
}

impl Health {
    pub fn of<'a>(partitions: impl IntoIterator<Item = impl Into<Copies<'a>>>) -> Self {
        let mut health = Self::default();
        for copies in partitions.into_iter().map(Into::into) {
            health.total += 1;
            health.offline += usize::from(copies.has(Trouble::Offline));
            health.under_min_isr += usize::from(copies.has(Trouble::UnderMinIsr));
            health.under_replicated += usize::from(copies.has(Trouble::UnderReplicated));
            health.moving += usize::from(copies.is_moving);
        }
        health
    }

    pub fn count(self, trouble: Trouble) -> usize {
        match trouble {
            Trouble::Offline => self.offline,
            Trouble::UnderMinIsr => self.under_min_isr,
            Trouble::UnderReplicated => self.under_replicated,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Trouble::{Offline, UnderMinIsr, UnderReplicated};
    use super::*;

    #[test]
    fn only_a_replica_that_should_be_in_sync_is_missed() {
        /// The ISR, the replicas being added, `min.insync.replicas`, and what is wrong.
        type Case<'a> = (&'a [i32], &'a [i32], usize, &'a [Trouble]);
        let cases: [Case<'_>; 7] = [
            (&[1, 2, 3], &[], 5, &[]),
            (&[1, 2], &[], 2, &[UnderReplicated]),
            (&[1], &[], 2, &[UnderMinIsr, UnderReplicated]),
            (&[], &[], 2, &[Offline]),
            (&[1, 2], &[3], 3, &[]),
            (&[1, 3], &[3], 3, &[UnderReplicated]),
            (&[1], &[3], 3, &[UnderMinIsr, UnderReplicated]),
        ];
        for (isr, adding, min_isr, expected) in cases {
            let partition = Placement {
                leader: isr.first().copied(),
                replicas: vec![1, 2, 3],
                isr: isr.to_vec(),
                adding: adding.to_vec(),
                ..Placement::default()
            };
            let copies = Copies::from(&partition).needing(min_isr);
            let found = Trouble::ALL.into_iter().filter(|it| copies.has(*it));
            assert_eq!(Vec::from_iter(found), expected, "{isr:?} {adding:?}");
        }
    }
}
