//! Who leads a partition.
//!
//! In order: an active member of the ISR, an active eligible replica, and when no replica is known
//! to be whole, the best log once all have reported. Anything sooner is an unclean election, which
//! an operator must ask for.

use std::cmp::Reverse;

use super::draft::Draft;
use super::edit::Edit;
use crate::controller::command::{Outcome, PartitionRef, Refusal};
use crate::metadata::{NO_LEADER, NodeIds, Report, Topic};

impl Draft {
    pub fn elect(&mut self, unclean: bool, partitions: Option<Vec<PartitionRef>>) -> Outcome {
        let mut results = Vec::new();
        let Some(partitions) = partitions else {
            for topic in self.image.clone().topics() {
                for partition in 0..topic.partitions.len() as i32 {
                    let result = self.elect_one(topic, partition, unclean);
                    if result != Err(Refusal::ElectionNotNeeded) {
                        let topic = topic.name.to_string();
                        results.push((PartitionRef { topic, partition }, result));
                    }
                }
            }
            return Outcome::Elected(results);
        };
        for named in partitions {
            let topic = self.topic_of(&named);
            let result = topic.and_then(|topic| self.elect_one(&topic, named.partition, unclean));
            results.push((named, result));
        }
        Outcome::Elected(results)
    }

    /// Elects the preferred leader, or if `unclean` any leader where there is none.
    pub fn elect_one(&mut self, topic: &Topic, index: i32, unclean: bool) -> Result<(), Refusal> {
        let partition = self.partition(topic, index);
        let preferred = partition.replicas[0];
        match unclean {
            true if partition.leader != NO_LEADER => Err(Refusal::ElectionNotNeeded),
            true => self.edit(topic, index, |edit| {
                let leader = edit.best_guess().ok_or(Refusal::NoReplicaAvailable)?;
                edit.lead_unsure(leader);
                Ok(())
            }),
            false if partition.leader == preferred => Err(Refusal::ElectionNotNeeded),
            false if partition.isr.contains(&preferred) => {
                self.edit(topic, index, |edit| edit.partition.leader = preferred);
                Ok(())
            }
            false => Err(Refusal::PreferredLeaderNotAvailable(preferred)),
        }
    }
}

impl Edit<'_> {
    /// Elects a leader, unless an active one is in the ISR.
    pub fn ensure_leader(&mut self) {
        let old = self.partition.leader;
        let is_in_isr = self.partition.isr.contains(&old);
        if is_in_isr && self.image().is_active(old) {
            return;
        }
        let successor = self.least_busy(&self.partition.isr);
        if let Some(leader) = successor.or_else(|| self.least_busy(&self.partition.eligible)) {
            if successor.is_none() {
                self.set_isr([leader].into_iter().collect());
            } else {
                self.leave_isr(old);
            }
            self.partition.leader = leader;
        } else if !is_in_isr {
            self.partition.leader = NO_LEADER;
            let guess = || self.best_guess().filter(|_| self.rules.unclean_election);
            if let Some(leader) = self.best_log().or_else(guess) {
                self.lead_unsure(leader);
            }
        }
    }

    /// The active one of `candidates` that should lead. The last leader has the longest log, and
    /// one that is on its way out would soon hand over again.
    fn least_busy(&self, candidates: &[i32]) -> Option<i32> {
        let partition = &self.partition;
        let replicas = partition.replicas.iter().copied();
        replicas
            .filter(|node| candidates.contains(node) && self.image().is_active(*node))
            .min_by_key(|&node| {
                let is_leaving =
                    !partition.target().contains(&node) || self.image().is_draining(node);
                (
                    node != partition.leader,
                    is_leaving,
                    self.draft.leader_count(node),
                )
            })
    }

    /// The replica with the best log, if none is whole, all have reported, and it is active. An
    /// unregistered replica is not waited for.
    fn best_log(&self) -> Option<i32> {
        if !self.partition.awaits_reports() {
            return None;
        }
        let is_active = |node: i32| self.image().is_active(node);
        let mut replicas: NodeIds = self.partition.replicas.clone();
        replicas.retain(|node| self.image().broker(*node).is_some());
        if let [only] = replicas[..] {
            return is_active(only).then_some(only);
        }
        // Reversed, because the last of equals wins.
        let reports = replicas.iter().rev().map(|&node| self.report_of(node));
        let reports: Vec<Report> = reports.collect::<Option<_>>()?;

        // A higher epoch alone may belong to records that were never committed, so it does not
        // beat a replica that was whole. A log that has all of that replica's and more does.
        let last_known = self.partition.last_known();
        let base = (reports.iter())
            .max_by_key(|it| (last_known.contains(&it.node), it.last_epoch, it.end))?;
        let best = (reports.iter())
            .filter(|it| it.last_epoch == base.last_epoch || base.end == 0)
            .max_by_key(|it| {
                (
                    it.last_epoch,
                    it.end,
                    is_active(it.node),
                    last_known.contains(&it.node),
                )
            })?;
        is_active(best.node).then_some(best.node)
    }

    /// The active replica that is likeliest to hold the most, on what is known now.
    fn best_guess(&self) -> Option<i32> {
        let partition = &self.partition;
        let adding = partition.moving.as_ref().map_or(&[][..], |it| &it.adding);
        let replicas = partition.replicas.iter().copied();
        replicas
            .filter(|&node| self.image().is_active(node))
            .min_by_key(|&node| {
                // One that has not reported may hold something, unlike one with an empty log.
                let log = self.report_of(node).map(|it| (it.last_epoch, it.end));
                let is_empty = self.emptied == Some(node) || log.is_some_and(|(_, end)| end == 0);
                let was_whole = partition.last_known().contains(&node);
                (is_empty, !was_whole, Reverse(log), adding.contains(&node))
            })
    }

    fn report_of(&self, node: i32) -> Option<Report> {
        let node_epoch = self.image().broker(node)?.epoch;
        let mut reports = self.partition.recovery.as_ref()?.reports.iter().copied();
        reports.find(|report| report.node == node && report.node_epoch == node_epoch)
    }

    /// From here on, committed means what `leader` holds, so no other replica is whole.
    fn lead_unsure(&mut self, leader: i32) {
        self.partition.leader = leader;
        self.partition.isr = [leader].into_iter().collect();
        self.partition.eligible.clear();
        self.partition.recovery = None;
        self.is_unsure = true;
    }
}
