//! Evens out replicas and preferred leaders among the steady nodes.
//!
//! It cannot oscillate. A step either spreads a partition better over racks, or leaves racks no
//! worse and takes a replica to a node that has at least two fewer, or leaves all replicas alone
//! and does the same for a preferred leader. Each lowers a sum of squares that no later kind of
//! step raises. A node that is down is neither source nor destination, so it causes no move.

use super::planner::{Counts, Planner, Shares};
use crate::metadata::{NodeIds, Partition, Topic};

/// The most partitions that get another preferred leader in one round.
const MAX_REORDERS_PER_ROUND: usize = 1000;

/// By how much the source must outweigh the destination within the topic, in successive passes.
/// Steps that also even out their topic come first, so a new node gets a part of every topic.
const TOPIC_GAPS: [isize; 3] = [2, 1, isize::MIN];

impl<'a> Planner<'a> {
    pub fn balance(&mut self) {
        if self.has_shared_racks() {
            self.visit(|_| true, Self::spread_over_racks);
        }
        let mut is_waiting = false;
        for gap in TOPIC_GAPS {
            self.visit(
                |planner| planner.is_uneven(&planner.shares.replicas),
                |planner, partition, topic_shares| {
                    let (source, destination) = planner.best_step(partition, topic_shares, gap)?;
                    let is_free = planner.has_slot(source) && planner.has_slot(destination);
                    is_waiting |= !is_free;
                    is_free.then(|| planner.replaced(partition, source, destination, topic_shares))
                },
            );
            if is_waiting {
                return;
            }
        }
        let mut reorders = 0;
        for gap in TOPIC_GAPS {
            self.visit(
                |planner| planner.is_uneven(&planner.shares.preferred),
                |planner, partition, topic_shares| {
                    let order = planner.better_order(partition, topic_shares, gap)?;
                    reorders += 1;
                    (reorders <= MAX_REORDERS_PER_ROUND).then_some(order)
                },
            );
        }
    }

    /// While `is_needed`, offers `choose` each healthy partition that is not pinned, and moves it
    /// to the replicas that come back.
    fn visit(
        &mut self,
        is_needed: impl Fn(&Self) -> bool,
        mut choose: impl FnMut(&Self, &Partition, &Shares) -> Option<NodeIds>,
    ) {
        let image = self.image;
        let mut goes_on = is_needed(self);
        for topic in image.topics() {
            if !goes_on {
                return;
            }
            let mut topic_shares = self.shares_of(topic);
            for index in 0..topic.partitions.len() as i32 {
                let partition = self.balanceable(topic, index).filter(|_| goes_on);
                if let Some(target) = partition.and_then(|it| choose(self, it, &topic_shares)) {
                    self.start(topic, index, target, &mut topic_shares);
                    goes_on = is_needed(self);
                }
            }
        }
    }

    fn balanceable<'b>(&'b self, topic: &'b Topic, index: i32) -> Option<&'b Partition> {
        self.movable(topic, index).filter(|partition| {
            let is_sound = |node: &i32| self.is_usable(*node) && partition.isr.contains(node);
            !partition.pinned && partition.replicas.iter().all(is_sound)
        })
    }

    fn is_uneven(&self, counts: &Counts) -> bool {
        let counts = || self.usable.iter().map(|&node| counts.of(node));
        counts().max().unwrap_or(0) - counts().min().unwrap_or(0) >= 2
    }

    /// Mends a partition that was placed while a rack was down or did not exist.
    fn spread_over_racks(&self, partition: &Partition, topic_shares: &Shares) -> Option<NodeIds> {
        let replicas = &partition.replicas;
        let crowding = |node: i32| {
            (
                self.rack_mates(node, replicas),
                self.shares.replicas.of(node),
            )
        };
        let source = replicas
            .iter()
            .copied()
            .max_by_key(|&node| crowding(node))?;
        let (mates, _) = crowding(source);
        if mates == 0 || !self.has_slot(source) {
            return None;
        }
        let destination = self.destination(replicas, topic_shares)?;
        (self.rack_mates(destination, replicas) < mates)
            .then(|| self.replaced(partition, source, destination, topic_shares))
    }

    /// The source and destination that even out the replicas most, with racks no worse.
    fn best_step(
        &self,
        partition: &Partition,
        topic_shares: &Shares,
        topic_gap: isize,
    ) -> Option<(i32, i32)> {
        let mut best = None;
        for &destination in self
            .usable
            .iter()
            .filter(|it| !partition.replicas.contains(it))
        {
            for &source in &partition.replicas {
                let gap = |counts: &Counts| counts.of(source) - counts.of(destination);
                let gaps = (gap(&self.shares.replicas), gap(&topic_shares.replicas));
                if gaps.0 < 2 || gaps.1 < topic_gap || best.is_some_and(|(most, _)| gaps <= most) {
                    continue;
                }
                let mut others = partition.replicas.clone();
                others.retain(|node| *node != source);
                let keeps_racks =
                    self.rack_mates(destination, &others) <= self.rack_mates(source, &others);
                if keeps_racks && self.has_room(destination) {
                    best = Some((gaps, (source, destination)));
                }
            }
        }
        best.map(|(_, step)| step)
    }

    /// The replicas with `destination` in place of `source`. It comes first only if it lacks
    /// preferred leaders of this topic, which saves electing twice.
    fn replaced(
        &self,
        partition: &Partition,
        source: i32,
        destination: i32,
        topic_shares: &Shares,
    ) -> NodeIds {
        let mut target = partition.replicas.clone();
        target.retain(|node| *node != source);
        let gaps = |rival| {
            let gap = |counts: &Counts| counts.of(rival) - counts.of(destination);
            (gap(&topic_shares.preferred), gap(&self.shares.preferred))
        };
        let lacks_leaders = match target.first() {
            Some(&next) if partition.replicas[0] == source => gaps(next) >= (0, 0),
            Some(&first) => matches!(gaps(first), (2.., 2..)),
            None => true,
        };
        target.insert(if lacks_leaders { 0 } else { target.len() }, destination);
        target
    }

    /// The same replicas, led by one that is preferred for at least two fewer partitions.
    fn better_order(
        &self,
        partition: &Partition,
        topic_shares: &Shares,
        topic_gap: isize,
    ) -> Option<NodeIds> {
        let mut order = partition.replicas.clone();
        let gaps = |position: usize| {
            let gap = |counts: &Counts| counts.of(order[0]) - counts.of(order[position]);
            (gap(&self.shares.preferred), gap(&topic_shares.preferred))
        };
        let position = (1..order.len())
            .filter(|&it| gaps(it).0 >= 2 && gaps(it).1 >= topic_gap)
            .max_by_key(|&it| gaps(it))?;
        order[..=position].rotate_right(1);
        Some(order)
    }
}
