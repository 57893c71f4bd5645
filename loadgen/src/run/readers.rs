//! Making a run's consumers: those that follow its producers, and those that read to an end.

use std::sync::Arc;

use anyhow::Result;
use dhara_net::client::{Leader, LogEdge, TopicMetadata};
use kafka_protocol::messages::FetchRequest;

use super::writers::{Seat, seats};
use super::{Cast, Run};
use crate::cli::fresh_name;
use crate::driver::Client;
use crate::exchange::Versions;
use crate::groups::member::Terms;
use crate::session::{Consumer, Coordinator, Goal, Membership, Readership, Role};
use crate::workload::Workload;

impl Run<'_> {
    /// The workload's consumers. Its backlog lies between `from` and the partitions' present ends.
    pub(super) fn followers(&self, workload: &Workload, from: &[i64]) -> Result<Cast> {
        let mut cast = Cast::default();
        if workload.consumers == 0 {
            return Ok(cast);
        }
        let ends = match workload.backlog_bytes {
            0 => from.to_vec(),
            _ => self.offsets(LogEdge::End)?,
        };
        let broker = self.target.connect_to_any()?;
        let (version, versions) = (broker.version::<FetchRequest>()?, Versions::of(&broker));
        let versions = Arc::new(versions);
        let reads_committed = workload.requests_per_transaction > 0;
        let readerships = i64::from(workload.groups.max(1));
        for number in 0..readerships {
            let step = if workload.stagger { number } else { 0 };
            let begin = |(from, end): (&i64, &i64)| from + (end - from) * step / readerships;
            let from = Vec::from_iter(from.iter().zip(&ends).map(begin));
            let verified_run = workload.verify.then_some(self.id);
            let readership = Arc::new(Readership::new(&from, &ends, verified_run, true));
            let terms = Terms::new(workload.group_protocol, fresh_name(), &self.topic);
            for member in 0..workload.consumers {
                let goal = if workload.groups == 0 {
                    let all = member as i32..workload.partitions as i32;
                    Goal::Follow(all.step_by(workload.consumers as usize).collect())
                } else {
                    let coordinator = Coordinator::new(Role::Group, &terms.group, versions.clone());
                    let membership =
                        Membership::new(terms.clone(), coordinator, fastrand::Rng::new());
                    Goal::Share(Box::new(membership))
                };
                let connect = |leader: &Leader| self.target.connect(&leader.address);
                let connections = self.topic.leaders.iter().map(connect);
                let readership = readership.clone();
                let consumer =
                    Consumer::new(&self.topic, version, reads_committed, readership, goal)
                        .refetching(self.refetches);
                let client = Client::new(connections.collect::<Result<_, _>>()?, consumer);
                cast.clients.push(client);
            }
            cast.readerships.push(readership);
        }
        cast.awaited =
            workload.groups as usize * (workload.consumers + workload.partitions) as usize;
        Ok(cast)
    }

    /// Consumers that read up to `ends`. Each leader's partitions are dealt among its connections.
    pub(super) fn readers(
        &self,
        workload: &Workload,
        topic: &TopicMetadata,
        readership: &Arc<Readership>,
        ends: &[i64],
        reads_committed: bool,
    ) -> Result<Cast> {
        let mut cast = Cast::default();
        let connections = topic.leaders.len().max(workload.connections as usize);
        for Seat { leader, index, of } in seats(&topic.leaders, connections) {
            let share = leader.partitions.iter().skip(index).step_by(of);
            let share = share.filter(|&&partition| readership.next_offset(partition).is_some());
            let share = Vec::from_iter(share.filter_map(|&it| Some((it, *ends.get(it as usize)?))));
            if share.is_empty() {
                continue;
            }
            let connection = self.target.connect(&leader.address)?;
            let version = connection.version::<FetchRequest>()?;
            let (readership, goal) = (readership.clone(), Goal::Reach(share));
            let consumer = Consumer::new(topic, version, reads_committed, readership, goal)
                .refetching(self.refetches);
            cast.clients.push(Client::new(vec![connection], consumer));
        }
        Ok(cast)
    }
}
