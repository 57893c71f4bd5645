//! One member of a group, which behaves as the Java consumer does, free of I/O.
//!
//! It has one request in flight, and processes no records, so it gives up partitions at once. It
//! gives them up before it says so, which lets a caller check that no two members share one.

mod classic;
mod consumer;
#[cfg(test)]
pub mod tests;

use std::time::Duration;

use anyhow::{Result, bail};
use dhara_net::client::{Error, TopicMetadata, topic_name};
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{GroupId, OffsetCommitRequest, TopicName};
use kafka_protocol::protocol::StrBytes;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::clock::Time;
use crate::exchange::{Answer, Ask};
use crate::session::BACKOFF;

/// The Java client's `max.poll.interval.ms`.
const REBALANCE_TIMEOUT_MS: i32 = 300_000;

/// The Java client's `heartbeat.interval.ms`.
const USUAL_HEARTBEAT: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    /// JoinGroup and SyncGroup, with eager `range` assignment
    Classic,
    /// ConsumerGroupHeartbeat (KIP-848), with the broker's default assignor
    Consumer,
}

/// What the members of a group have in common.
#[derive(Clone, Debug)]
pub struct Terms {
    pub protocol: Protocol,
    pub group: GroupId,
    pub topic: TopicName,
    pub topic_id: Uuid,
    pub partitions: usize,
    /// Between a classic member's heartbeats.
    pub heartbeat: Duration,
}

impl Terms {
    pub fn new(protocol: Protocol, group: String, topic: &TopicMetadata) -> Self {
        Self {
            protocol,
            group: GroupId(group.into()),
            topic: topic_name(&topic.name),
            topic_id: topic.id,
            partitions: topic.partition_count(),
            heartbeat: USUAL_HEARTBEAT,
        }
    }
}

/// The request that a member makes next, or awaits the answer to.
#[derive(Debug, PartialEq)]
enum Step {
    Join,
    /// Only the leader has shares to pass on.
    Sync(Vec<SyncGroupRequestAssignment>),
    Acknowledge,
    Heartbeat,
    Leave,
}

pub struct Member {
    pub terms: Terms,
    pub id: StrBytes,
    /// Its member epoch, or its generation.
    pub epoch: i32,
    /// Ascending.
    pub owned: Vec<i32>,
    /// When its next request is to be sent. `None` before it joins, and once it has left.
    pub due: Option<Time>,
    /// Between its heartbeats.
    pub interval: Duration,
    /// Requests that were refused with a retriable error.
    pub retries: u64,
    step: Step,
}

impl Member {
    /// A member that has yet to join.
    pub fn new(terms: Terms) -> Self {
        Self {
            id: StrBytes::default(),
            epoch: 0,
            owned: Vec::new(),
            due: None,
            interval: terms.heartbeat,
            retries: 0,
            step: Step::Leave,
            terms,
        }
    }

    /// Joins as a stranger to the group.
    pub fn join(&mut self, now: Time, random: &mut fastrand::Rng) {
        self.id = match self.terms.protocol {
            Protocol::Classic => StrBytes::default(),
            Protocol::Consumer => format!("{:032x}", random.u128(..)).into(),
        };
        self.epoch = 0;
        self.owned.clear();
        self.plan(Step::Join, now);
    }

    /// No request may be in flight.
    pub fn leave(&mut self, now: Time) {
        if self.is_present() {
            self.owned.clear();
            self.plan(Step::Leave, now);
        }
    }

    pub fn is_present(&self) -> bool {
        self.step != Step::Leave
    }

    /// Whether it has partitions, and nothing to send but heartbeats.
    pub fn is_consuming(&self) -> bool {
        self.step == Step::Heartbeat && !self.owned.is_empty()
    }

    /// The request to send when it is [`due`](Self::due).
    pub fn ask(&self) -> Ask {
        match self.terms.protocol {
            Protocol::Classic => self.ask_classic(),
            Protocol::Consumer => self.ask_consumer(),
        }
    }

    /// Each of `offsets` is a partition, and the next offset to read there.
    pub fn commit(&self, offsets: impl Iterator<Item = (i32, i64)>) -> OffsetCommitRequest {
        let partitions = offsets.map(|(partition, offset)| {
            OffsetCommitRequestPartition::default()
                .with_partition_index(partition)
                .with_committed_offset(offset)
        });
        let topic = OffsetCommitRequestTopic::default()
            .with_name(self.terms.topic.clone())
            .with_partitions(partitions.collect());
        OffsetCommitRequest::default()
            .with_group_id(self.terms.group.clone())
            .with_member_id(self.id.clone())
            .with_generation_id_or_member_epoch(self.epoch)
            .with_topics(vec![topic])
    }

    /// An `Err` is a refusal that an orderly member never earns, such as being fenced.
    pub fn handle_answer(&mut self, now: Time, answer: Answer) -> Result<()> {
        let outcome = match answer {
            Answer::JoinGroup(reply) => self.handle_joined(now, reply),
            Answer::SyncGroup(reply) => self.handle_synced(now, &reply),
            Answer::Heartbeat(reply) => self.handle_heard(now, &reply),
            Answer::LeaveGroup(reply) => self.handle_left(&reply),
            Answer::ConsumerGroupHeartbeat(reply) => self.handle_beat(now, reply),
            _ => bail!("a member was given the answer to another's request"),
        };
        match outcome {
            Err(error) if error.downcast_ref().is_some_and(Error::is_retriable) => {
                self.retries += 1;
                self.due = Some(now + BACKOFF);
                Ok(())
            }
            outcome => outcome,
        }
    }

    fn plan(&mut self, step: Step, due: Time) {
        self.step = step;
        self.due = Some(due);
    }

    fn check(&self, code: i16, message: Option<&StrBytes>, verb: &str) -> Result<(), Error> {
        Error::check(code, message, || {
            format!("{verb} group {}", self.terms.group.as_str())
        })
    }
}
