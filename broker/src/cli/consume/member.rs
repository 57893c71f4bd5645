//! A member of a group, by the protocol in which the coordinator assigns the partitions (KIP-848).

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use dhara_net::client::{Error, topic_name};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, GroupId};
use uuid::Uuid;

use super::reader::Reader;
use crate::cli::remote::{Offsets, Remote, Topic, code_of};
use crate::groups::LEAVING;

/// Sooner than the coordinator asks, so that a change in the group shows promptly.
const INTERVAL: Duration = Duration::from_secs(1);
const REBALANCE_TIMEOUT_MS: i32 = 300_000;
const LEAVING_PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Member {
    group: String,
    topic: (String, Uuid),
    id: String,
    /// Zero until it has joined.
    epoch: i32,
    coordinator: Option<String>,
    assigned: Vec<i32>,
    committed: BTreeMap<i32, i64>,
    due: Instant,
    /// The group has reached its assignment, as far as is known.
    is_settled: bool,
}

impl Member {
    pub fn new(group: String, topic: &Topic) -> Self {
        Self {
            group,
            topic: (topic.name.clone(), topic.id),
            id: Uuid::new_v4().simple().to_string(),
            epoch: 0,
            coordinator: None,
            assigned: Vec::new(),
            committed: BTreeMap::new(),
            due: Instant::now(),
            is_settled: false,
        }
    }

    /// Commits what has been printed, and gives the reader its partitions. Says whether those are all
    /// that it is to get.
    pub fn keep_up(&mut self, remote: &mut Remote, reader: &mut Reader) -> Result<bool> {
        use ResponseError::{FencedMemberEpoch, StaleMemberEpoch, UnknownMemberId};
        let Err(error) = self.step(remote, reader) else {
            return Ok(self.is_settled);
        };
        (self.coordinator, self.due, self.is_settled) = (None, Instant::now(), false);
        match code_of(&error) {
            // The answer to a heartbeat was lost, and the next one brings the epoch.
            Some(StaleMemberEpoch) => {
                self.beat(remote, reader.positions().into_keys().collect())?
            }
            Some(FencedMemberEpoch | UnknownMemberId) => {
                (self.epoch, self.assigned) = (0, Vec::new());
                reader.keep_only(&[]);
            }
            _ => return Err(error),
        }
        Ok(false)
    }

    fn step(&mut self, remote: &mut Remote, reader: &mut Reader) -> Result<()> {
        self.commit(remote, reader)?;
        let owned = Vec::from_iter(reader.positions().into_keys());
        if self.due <= Instant::now() {
            self.beat(remote, owned.clone())?;
            let coordinator = self.coordinator(remote)?;
            // Another member may still hold partitions that are to be this one's.
            if reader.is_idle() && !self.is_settled {
                let group = remote.group_at(&self.group, &coordinator)?;
                self.is_settled = group.is_some_and(|it| it.state == "Stable");
            }
        }
        if owned == self.assigned {
            return Ok(());
        }
        reader.keep_only(&self.assigned);
        let new = Vec::from_iter(
            self.assigned
                .iter()
                .copied()
                .filter(|it| !owned.contains(it)),
        );
        let coordinator = self.coordinator(remote)?;
        let offsets =
            remote
                .at(&coordinator)?
                .committed_offsets(&self.group, &self.topic.0, &new)?;
        let known = BTreeMap::from_iter(
            new.iter()
                .zip(offsets)
                .filter_map(|(index, offset)| Some((*index, offset?))),
        );
        reader.add(remote, &new, &known)?;
        self.committed
            .retain(|partition, _| !new.contains(partition));
        self.committed.extend(known);
        // The coordinator waits to hear that they are taken or given up.
        (self.due, self.is_settled) = (Instant::now(), false);
        Ok(())
    }

    fn coordinator(&mut self, remote: &mut Remote) -> Result<String> {
        let address = match self.coordinator.take() {
            Some(address) => address,
            None => remote.any()?.find_coordinator(&self.group)?,
        };
        Ok(self.coordinator.insert(address).clone())
    }

    fn commit(&mut self, remote: &mut Remote, reader: &Reader) -> Result<()> {
        let mut positions = reader.positions();
        positions.retain(|partition, offset| self.committed.get(partition) != Some(offset));
        if !positions.is_empty() {
            let coordinator = self.coordinator(remote)?;
            let offsets = Offsets::from([(self.topic.0.clone(), positions.clone())]);
            remote.commit(
                (&coordinator, &self.group),
                (&self.id, self.epoch),
                &offsets,
            )?;
            self.committed.extend(positions);
        }
        Ok(())
    }

    /// Every heartbeat says everything, so none depends on the last having arrived.
    fn beat(&mut self, remote: &mut Remote, owned: Vec<i32>) -> Result<()> {
        let (name, id) = &self.topic;
        let owned = (!owned.is_empty()).then(|| {
            TopicPartitions::default()
                .with_topic_id(*id)
                .with_partitions(owned)
        });
        let request = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(GroupId(self.group.clone().into()))
            .with_member_id(self.id.clone().into())
            .with_member_epoch(self.epoch)
            .with_rebalance_timeout_ms(REBALANCE_TIMEOUT_MS)
            .with_subscribed_topic_names(Some(vec![topic_name(name)]))
            .with_topic_partitions(Some(owned.into_iter().collect()));
        let coordinator = self.coordinator(remote)?;
        let reply = remote.at(&coordinator)?.call(&request)?;
        Error::check(reply.error_code, reply.error_message.as_ref(), || {
            format!("take part in group {:?}", self.group)
        })?;
        let interval = Duration::from_millis(reply.heartbeat_interval_ms.max(0) as u64);
        (self.epoch, self.due) = (reply.member_epoch, Instant::now() + interval.min(INTERVAL));
        if let Some(assignment) = reply.assignment {
            let own = assignment
                .topic_partitions
                .into_iter()
                .filter(|it| it.topic_id == self.topic.1);
            self.assigned = own.flat_map(|it| it.partitions).collect();
            self.assigned.sort_unstable();
        }
        Ok(())
    }

    /// First commits the reader's positions, if all before them is known to have been printed.
    pub fn leave(mut self, remote: &mut Remote, reader: Option<&Reader>) -> Result<()> {
        remote.hang_up();
        remote.patience = LEAVING_PATIENCE;
        let committed = reader.map_or(Ok(()), |reader| {
            remote.patiently(|remote| {
                self.commit(remote, reader)
                    .inspect_err(|_| self.coordinator = None)
            })
        });
        if std::mem::replace(&mut self.epoch, LEAVING) > 0 {
            // Unheard, it is dropped from the group after its session timeout.
            let _ = self.beat(remote, Vec::new());
        }
        committed
    }
}
