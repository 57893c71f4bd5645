//! One change to one partition, and the rules that hold after every change.
//!
//! A replica is *whole* if it is in the ISR or eligible: it holds every committed record. That
//! stays true of one that leaves the ISR for as long as the ISR is below `min_isr`, because the
//! high watermark then stands still (KIP-966).

use super::draft::Draft;
use super::settings::Rules;
use crate::metadata::{Image, Liveness, NO_LEADER, NodeIds, Partition};

pub(super) struct Edit<'a> {
    pub draft: &'a Draft,
    pub rules: Rules,
    pub partition: Partition,
    /// The partition's epoch rises even if nothing else changes.
    pub is_touched: bool,
    /// The leader epoch rises even if the leader stays.
    pub starts_epoch: bool,
    /// The new leader is not known to be whole.
    pub is_unsure: bool,
    /// A replica that has just lost its log.
    pub emptied: Option<i32>,
}

impl<'a> Edit<'a> {
    pub fn new(draft: &'a Draft, rules: Rules, partition: Partition) -> Self {
        Self {
            draft,
            rules,
            partition,
            is_touched: false,
            starts_epoch: false,
            is_unsure: false,
            emptied: None,
        }
    }

    pub fn image(&self) -> &'a Image {
        &self.draft.image
    }

    /// Replaces the ISR. Those who leave it are whole at this moment, so they become eligible.
    pub fn set_isr(&mut self, isr: NodeIds) {
        let partition = &mut self.partition;
        partition.eligible.extend(partition.isr.iter().copied());
        partition.eligible.retain(|node| !isr.contains(node));
        partition.retain_last_known(|node| !isr.contains(&node));
        partition.isr = isr;
    }

    pub fn leave_isr(&mut self, node: i32) {
        if self.partition.isr.contains(&node) {
            let others = self.partition.isr.iter().copied().filter(|&it| it != node);
            self.set_isr(others.collect());
        }
    }

    /// The replica may have lost its latest records, though it has the same disk.
    pub fn doubt(&mut self, node: i32) {
        self.leave_isr(node);
        if self.partition.eligible.contains(&node) {
            self.partition.eligible.retain(|it| *it != node);
            self.partition
                .recovery
                .get_or_insert_default()
                .last_known
                .push(node);
        }
    }

    /// Nothing is known any longer of what the replica holds.
    pub fn disown(&mut self, node: i32) {
        self.partition.isr.retain(|it| *it != node);
        self.partition.eligible.retain(|it| *it != node);
        self.partition.retain_last_known(|it| it != node);
    }

    /// Replaces the replicas. Removing one starts a leader epoch, so that nothing that it has
    /// sent or is sent counts any more.
    pub fn set_replicas(&mut self, replicas: NodeIds) {
        for node in std::mem::replace(&mut self.partition.replicas, replicas) {
            if !self.partition.replicas.contains(&node) {
                self.disown(node);
                self.starts_epoch = true;
            }
        }
    }

    /// Makes the partition agree with the brokers' liveness and the topic's settings.
    pub fn settle(&mut self) {
        for node in self.partition.isr.clone() {
            let may_stay = match self.image().broker(node).map(|broker| broker.liveness) {
                Some(Liveness::Active) => true,
                Some(Liveness::Stopping) => node == self.partition.leader,
                Some(Liveness::Fenced) | None => false,
            };
            if !may_stay || !self.partition.replicas.contains(&node) {
                self.leave_isr(node);
            }
        }
        self.ensure_leader();
        self.finish_move_if_ready();

        let partition = &mut self.partition;
        let adding = partition.moving.as_ref().map_or(0, |it| it.adding.len());
        partition.min_isr = self.rules.min_isr(partition.replicas.len() - adding);
        if partition.isr.len() >= partition.min_isr.into() {
            partition.eligible.clear();
            partition.retain_last_known(|_| false);
        }
        assert_eq!(
            partition.isr.is_empty(),
            partition.leader == NO_LEADER,
            "an ISR goes with a leader"
        );
    }
}

impl Draft {
    /// A new partition, led by the first active one of `replicas`.
    pub fn new_partition(&self, rules: Rules, replicas: NodeIds, pinned: bool) -> Partition {
        let mut partition = Partition::new(replicas);
        partition.pinned = pinned;
        // A node may have a log of it from before a refounding.
        partition.leader_epoch = self.image.first_leader_epoch();
        let mut replicas = partition.replicas.iter().copied();
        partition.leader = replicas
            .find(|&node| self.image.is_active(node))
            .unwrap_or(NO_LEADER);
        let mut edit = Edit::new(self, rules, partition);
        edit.settle();
        edit.partition
    }
}
