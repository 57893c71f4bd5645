//! A member under the consumer protocol (KIP-848).
//!
//! A heartbeat carries only what has changed. The next follows after the interval in the reply,
//! or at once if there is an assignment to acknowledge, as the first always is, even if empty.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};

use super::{Member, REBALANCE_TIMEOUT_MS, Step};
use crate::clock::Time;
use crate::exchange::Ask;

const LEAVING_EPOCH: i32 = -1;

impl Member {
    pub(super) fn ask_consumer(&self) -> Ask {
        let request = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(self.terms.group.clone())
            .with_member_id(self.id.clone())
            .with_member_epoch(self.epoch);
        Ask::ConsumerGroupHeartbeat(match self.step {
            Step::Join => request
                .with_rebalance_timeout_ms(REBALANCE_TIMEOUT_MS)
                .with_subscribed_topic_names(Some(vec![self.terms.topic.clone()]))
                .with_topic_partitions(Some(Vec::new())),
            Step::Acknowledge => {
                let owned = (!self.owned.is_empty()).then(|| {
                    TopicPartitions::default()
                        .with_topic_id(self.terms.topic_id)
                        .with_partitions(self.owned.clone())
                });
                request.with_topic_partitions(Some(Vec::from_iter(owned)))
            }
            Step::Heartbeat | Step::Sync(_) => request,
            Step::Leave => request.with_member_epoch(LEAVING_EPOCH),
        })
    }

    pub(super) fn handle_beat(
        &mut self,
        now: Time,
        reply: ConsumerGroupHeartbeatResponse,
    ) -> Result<()> {
        let verb = match self.step {
            Step::Join => "join",
            Step::Leave => "leave",
            _ => "stay in",
        };
        self.check(reply.error_code, reply.error_message.as_ref(), verb)?;
        if self.step == Step::Leave {
            self.due = None;
            return Ok(());
        }
        let interval_ms = u64::try_from(reply.heartbeat_interval_ms)
            .context("the coordinator asked for a negative heartbeat interval")?;
        self.interval = Duration::from_millis(interval_ms);
        self.epoch = reply.member_epoch;
        if let Some(id) = reply.member_id {
            self.id = id;
        }
        let is_first = self.step == Step::Join;
        self.plan(Step::Heartbeat, now + self.interval);

        if let Some(assignment) = reply.assignment {
            let mut assigned = Vec::new();
            for topic in assignment.topic_partitions {
                ensure!(
                    topic.topic_id == self.terms.topic_id,
                    "a member was assigned a topic that it did not subscribe to"
                );
                assigned.extend(topic.partitions);
            }
            assigned.sort_unstable();
            if is_first || assigned != self.owned {
                self.owned = assigned;
                self.plan(Step::Acknowledge, now);
            }
        }
        Ok(())
    }
}
