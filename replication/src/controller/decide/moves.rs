//! Moving a partition's replicas: starting, replacing, cancelling and finishing a move.
//!
//! The new replicas join the old ones, and the old ones go only when the new set can stand alone.

use super::draft::Draft;
use super::edit::Edit;
use super::placement::check_replicas;
use crate::controller::command::{MAX_PARTITIONS_PER_COMMAND, Outcome, PartitionRef, Refusal};
use crate::metadata::{Move, NO_LEADER, NodeIds, Partition};

impl Draft {
    pub fn reassign(
        &mut self,
        moves: &[(PartitionRef, Option<Vec<i32>>)],
        may_change_factor: bool,
    ) -> Result<Outcome, Refusal> {
        if moves.len() > MAX_PARTITIONS_PER_COMMAND {
            return Err(Refusal::TooManyPartitions);
        }
        let results = moves.iter().map(|(named, target)| {
            let (topic, index) = (self.topic_of(named)?, named.partition);
            let Some(target) = target else {
                return self.edit(&topic, index, |edit| {
                    edit.cancel_move(edit.rules.unclean_election)
                });
            };
            let target = check_replicas(&self.image, index as usize, target)?;
            let partition = self.partition(&topic, index);
            let (from, to) = (partition.target().len(), target.len());
            if from != to && !may_change_factor {
                return Err(Refusal::FactorChange { from, to });
            }
            for node in without(&target, &partition.replicas) {
                self.check_room(node, 1)?;
            }
            self.edit(&topic, index, |edit| edit.start_move(target, false))
        });
        Ok(Outcome::Each(results.collect()))
    }
}

impl Edit<'_> {
    /// Starts a move, in place of any that is running. A mere new order takes effect at once.
    pub fn start_move(&mut self, target: NodeIds, is_automatic: bool) -> Result<(), Refusal> {
        let (original, was_pinned) = origin(&self.partition);
        let (adding, removing) = (without(&target, &original), without(&original, &target));
        let mut replicas = target;
        replicas.extend(removing.iter().copied());
        self.check_can_keep_only(&replicas)?;

        self.set_replicas(replicas);
        self.partition.pinned |= !is_automatic;
        self.partition.moving = (!adding.is_empty() || !removing.is_empty()).then(|| {
            Box::new(Move {
                adding,
                removing,
                is_automatic,
                original,
                was_pinned,
            })
        });
        Ok(())
    }

    pub fn cancel_move(&mut self, may_lose_records: bool) -> Result<(), Refusal> {
        if self.partition.moving.is_none() {
            return Err(Refusal::NoReassignment);
        }
        let (original, was_pinned) = origin(&self.partition);
        if !may_lose_records {
            self.check_can_keep_only(&original)?;
        }
        self.set_replicas(original);
        self.partition.pinned = was_pinned;
        self.partition.moving = None;
        Ok(())
    }

    /// Checks that dropping every other replica loses no committed record, and leaves a leader
    /// if there is one.
    fn check_can_keep_only(&self, kept: &[i32]) -> Result<(), Refusal> {
        let partition = &self.partition;
        let can_carry_on = |node: &i32| {
            let may_lead = partition.leader == NO_LEADER || self.image().is_active(*node);
            partition.isr.contains(node) || (partition.eligible.contains(node) && may_lead)
        };
        if without(&partition.replicas, kept).is_empty() || kept.iter().any(can_carry_on) {
            return Ok(());
        }
        Err(Refusal::UncleanCancel)
    }

    pub fn finish_move_if_ready(&mut self) {
        let partition = &self.partition;
        let Some(moving) = &partition.moving else {
            return;
        };
        let target = NodeIds::from_slice(partition.target());
        let mut in_sync = target.clone();
        in_sync.retain(|node| partition.isr.contains(node));
        let has_all_new = moving.adding.iter().all(|node| in_sync.contains(node));
        if !has_all_new || in_sync.len() < self.rules.min_isr(target.len()).into() {
            return;
        }
        if !target.contains(&partition.leader) {
            self.partition.leader = *in_sync.first().expect("min_isr is at least 1");
        }
        self.set_replicas(target);
        self.partition.moving = None;
    }
}

/// The replicas from before any move, and whether they were pinned.
fn origin(partition: &Partition) -> (NodeIds, bool) {
    match &partition.moving {
        Some(moving) => (moving.original.clone(), moving.was_pinned),
        None => (partition.replicas.clone(), partition.pinned),
    }
}

fn without(nodes: &[i32], others: &[i32]) -> NodeIds {
    nodes
        .iter()
        .copied()
        .filter(|node| !others.contains(node))
        .collect()
}
