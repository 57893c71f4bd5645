//! What replicas tell the controller: the ISR that a leader wants, and where a log ends.

use super::draft::Draft;
use crate::controller::command::{IsrChange, LogReport, Refusal};
use crate::metadata::{NodeIds, Partition, Report};

impl Draft {
    pub fn alter_isr(
        &mut self,
        node: i32,
        node_epoch: i64,
        changes: &[IsrChange],
    ) -> Result<(), Refusal> {
        self.registration(node, node_epoch)?;
        for change in changes {
            let Some(topic) = self.topic_of_log(change.key) else {
                continue;
            };
            let partition = self.partition(&topic, change.key.partition);
            let present = (partition.leader, partition.leader_epoch, partition.epoch);
            if present != (node, change.leader_epoch, change.epoch) {
                continue;
            }
            let isr = self.admitted(partition, &change.isr);
            self.edit(&topic, change.key.partition, |edit| {
                // A refusal raises the epoch too. That tells the leader to stop counting on its
                // proposal, and makes sure that a delayed copy cannot win afterwards.
                edit.is_touched = true;
                if let Some(isr) = isr {
                    edit.set_isr(isr);
                }
            });
        }
        Ok(())
    }

    /// The proposed ISR, if it has the leader and every member may be in it (KIP-841, KIP-903).
    fn admitted(&self, partition: &Partition, members: &[(i32, i64)]) -> Option<NodeIds> {
        let mut isr = NodeIds::new();
        for &(node, node_epoch) in members {
            self.registration(node, node_epoch).ok()?;
            let is_up = self.image.is_active(node) || node == partition.leader;
            if !is_up || !partition.replicas.contains(&node) || isr.contains(&node) {
                return None;
            }
            isr.push(node);
        }
        isr.contains(&partition.leader).then_some(isr)
    }

    pub fn report_logs(
        &mut self,
        node: i32,
        node_epoch: i64,
        logs: &[LogReport],
    ) -> Result<(), Refusal> {
        self.registration(node, node_epoch)?;
        for log in logs {
            let Some(topic) = self.topic_of_log(log.key) else {
                continue;
            };
            let partition = self.partition(&topic, log.key.partition);
            let is_awaited = partition.awaits_reports()
                && partition.leader_epoch == log.leader_epoch
                && partition.replicas.contains(&node);
            if !is_awaited || log.end < 0 {
                continue;
            }
            let report = Report {
                node,
                node_epoch,
                last_epoch: log.last_epoch,
                end: log.end,
            };
            self.edit(&topic, log.key.partition, |edit| {
                let reports = &mut edit.partition.recovery.get_or_insert_default().reports;
                match reports.iter_mut().find(|earlier| earlier.node == node) {
                    Some(earlier) => *earlier = report,
                    None => reports.push(report),
                }
            });
        }
        Ok(())
    }
}
