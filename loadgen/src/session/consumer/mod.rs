//! One consumer, with one fetch in flight to each leader, as Kafka's clients have.
//!
//! It uses a fetch session where the broker grants one, and then names only the partitions that
//! have moved. It checks offsets, but not checksums.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use dhara_net::client::{TopicMetadata, error_name, topic_name, wire};
use dhara_storage::batch;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};

use super::{BACKOFF, Lines, SILENCE, Session, Shared, entry, is_retriable, template};
use crate::clock::Time;
use crate::ledger::{Ledger, Volume};
use crate::routes::{Broker, Routes};

/// The Java consumer's defaults.
const PARTITION_MAX_BYTES: i32 = 1 << 20;
const MAX_BYTES: i32 = 50 << 20;
const MAX_WAIT: Duration = Duration::from_millis(500);

const SESSIONS_FROM: i16 = 7;
const LEADER_EPOCH_FROM: i16 = 9;
const TOPIC_ID_FROM: i16 = 13;

/// A topic's `compression.type` can make the broker compress what we wrote plain.
const MAX_INFLATED_BYTES: usize = 128 << 20;

pub enum Goal {
    /// Receive all that this run's producers write, and time each batch from when it was due.
    Follow,
    /// Read each partition up to an offset.
    Reach(Vec<(i32, i64)>),
}

pub struct Consumer {
    /// Names the topic, and no partition.
    topic: FetchTopic,
    version: i16,
    goal: Goal,
    /// The next offset wanted of each partition.
    positions: BTreeMap<i32, i64>,
    /// By broker.
    lanes: Vec<Lane>,
    routes_version: Option<u64>,
    has_leaderless: bool,
    /// Since when records have been owed and none has come.
    starved_since: Option<Time>,
    /// What has last gone wrong since records came.
    trouble: Option<String>,
}

/// The traffic to one broker.
#[derive(Default)]
struct Lane {
    /// The partitions that it leads, with their leader epochs.
    epochs: BTreeMap<i32, i32>,
    /// The partitions whose position the broker's session has yet to hear.
    moved: BTreeSet<i32>,
    /// Zero until the broker grants a session.
    session_id: i32,
    /// Zero names every partition, and replaces the session.
    session_epoch: i32,
    correlation_id: i32,
    sent_at: Option<Time>,
    resting_until: Time,
}

impl Lane {
    /// Forgets the fetch in flight, and what the broker's session may hold.
    fn start_over(&mut self) {
        self.sent_at = None;
        self.session_epoch = 0;
    }
}

impl Consumer {
    pub fn new(topic: &TopicMetadata, version: i16, from: Vec<(i32, i64)>, goal: Goal) -> Self {
        Self {
            topic: if version >= TOPIC_ID_FROM {
                FetchTopic::default().with_topic_id(topic.id)
            } else {
                FetchTopic::default().with_topic(topic_name(&topic.name))
            },
            version,
            goal,
            positions: from.into_iter().collect(),
            lanes: Vec::new(),
            routes_version: None,
            has_leaderless: false,
            starved_since: None,
            trouble: None,
        }
    }

    /// Deals the partitions among their leaders. A fetch that no longer fits is given up, so
    /// that no partition is ever asked of two brokers.
    fn follow_leaders(&mut self, routes: &Routes, lines: &mut Lines) {
        self.routes_version = Some(routes.version());
        self.has_leaderless = false;
        let mut shares = vec![BTreeMap::new(); self.lanes.len()];
        for &partition in self.positions.keys() {
            let route = routes.route(partition);
            match route.leader {
                Some(broker) => drop(entry(&mut shares, broker).insert(partition, route.epoch)),
                None => self.has_leaderless = true,
            }
        }
        for (broker, epochs) in shares.into_iter().enumerate() {
            let lane = entry(&mut self.lanes, broker);
            if lane.epochs != epochs {
                lane.epochs = epochs;
                if lane.sent_at.is_some() {
                    lines.close(broker);
                }
                lane.start_over();
            }
        }
    }

    fn advance_lane(
        &mut self,
        now: Time,
        broker: Broker,
        shared: &mut Shared,
        lines: &mut Lines,
    ) -> Result<()> {
        let lane = &mut self.lanes[broker];
        if let Some(sent_at) = lane.sent_at {
            // The broker is entitled to hold a fetch for as long as we said.
            let silence = now.since(sent_at + MAX_WAIT);
            if silence < SILENCE {
                return Ok(());
            }
            shared.routes.doubt();
            if silence <= shared.timeout / 2 {
                return Ok(());
            }
            let address = shared.routes.address(broker);
            self.trouble = Some(format!("{address} made no progress"));
            lane.start_over();
            lines.close(broker);
        }
        if lane.epochs.is_empty() || now < lane.resting_until {
            return Ok(());
        }
        let Some(out) = lines.outbox(broker) else {
            shared.routes.doubt();
            return Ok(());
        };
        lane.sent_at = Some(now);
        lane.correlation_id = lane.correlation_id.wrapping_add(1);
        let id = lane.correlation_id;
        let request = self.next_request(broker);
        wire::encode_request(&request, self.version, id, out.buffer())?;
        Ok(())
    }

    fn next_request(&mut self, broker: Broker) -> FetchRequest {
        let lane = &mut self.lanes[broker];
        if lane.session_epoch == 0 {
            lane.moved = lane.epochs.keys().copied().collect();
        }
        let partitions = mem::take(&mut lane.moved).into_iter().map(|partition| {
            let mut wanted = FetchPartition::default()
                .with_partition(partition)
                .with_fetch_offset(self.positions[&partition])
                .with_partition_max_bytes(PARTITION_MAX_BYTES);
            // Without it, a former leader goes on serving, as a follower.
            if self.version >= LEADER_EPOCH_FROM {
                wanted.current_leader_epoch = lane.epochs[&partition];
            }
            wanted
        });
        let topic = self.topic.clone().with_partitions(partitions.collect());
        let mut request = FetchRequest::default()
            .with_max_wait_ms(MAX_WAIT.as_millis() as i32)
            .with_min_bytes(1)
            .with_max_bytes(MAX_BYTES);
        if !topic.partitions.is_empty() {
            request.topics.push(topic);
        }
        if self.version >= SESSIONS_FROM {
            request.session_id = lane.session_id;
            request.session_epoch = lane.session_epoch;
        }
        request
    }

    /// Moves past the whole batches in `records`. A broker may cut the last one short.
    fn consume(
        &mut self,
        broker: Broker,
        partition: i32,
        records: &[u8],
        now: Time,
        ledger: &mut Ledger,
        volume: &mut Volume,
    ) -> Result<()> {
        let lane = &mut self.lanes[broker];
        let position = (self.positions.get_mut(&partition))
            .filter(|_| lane.epochs.contains_key(&partition))
            .with_context(|| format!("a fetch returned partition {partition}, unasked"))?;
        for (header, bytes) in batch::batches(records) {
            ensure!(
                header.next_offset() > *position,
                "partition {partition} returned offset {} again",
                header.base_offset()
            );
            *position = header.next_offset();
            volume.records += u64::try_from(header.record_count()).unwrap_or(0);
            volume.bytes += bytes.len() as u64;
            lane.moved.insert(partition);
            if matches!(self.goal, Goal::Follow)
                && let Some(due) = due_time(bytes)?
            {
                ledger.record_delivery(due, now);
            }
        }
        Ok(())
    }
}

fn due_time(batch: &[u8]) -> Result<Option<Time>> {
    let first = batch::visit_records(batch, MAX_INFLATED_BYTES, |record| {
        ControlFlow::Break(record.value.and_then(template::due_time))
    });
    Ok(first.context("a fetched batch is damaged")?.flatten())
}

impl Session for Consumer {
    fn advance(&mut self, now: Time, shared: &mut Shared, lines: &mut Lines) -> Result<()> {
        if self.is_finished(&shared.ledger) {
            self.starved_since = None;
            return Ok(());
        }
        if self.routes_version != Some(shared.routes.version()) {
            self.follow_leaders(&shared.routes, lines);
        }
        if self.has_leaderless {
            shared.routes.doubt();
        }
        // While producers run, an empty reply may only mean that they are slow.
        if !shared.ledger.is_producing()
            && now.since(*self.starved_since.get_or_insert(now)) > shared.timeout
        {
            bail!(
                "no record was fetched within {:?} ({}; if it is only slow, raise --timeout)",
                shared.timeout,
                (self.trouble.as_deref()).unwrap_or("the broker made no progress")
            );
        }
        (0..self.lanes.len()).try_for_each(|broker| self.advance_lane(now, broker, shared, lines))
    }

    fn handle_reply(
        &mut self,
        now: Time,
        broker: Broker,
        payload: Bytes,
        shared: &mut Shared,
    ) -> Result<()> {
        let Shared { routes, ledger, .. } = shared;
        let lane = entry(&mut self.lanes, broker);
        let sent_at = (lane.sent_at.take()).context("a reply came with no request")?;
        let reply = wire::decode_reply::<FetchRequest>(payload, self.version, lane.correlation_id)?;
        let partitions = || reply.responses.iter().flat_map(|topic| &topic.partitions);
        let codes = partitions()
            .map(|partition| partition.error_code)
            .chain([reply.error_code]);
        let (retriable, refusals): (Vec<_>, Vec<_>) =
            (codes.filter(|&code| code != 0)).partition(|&code| is_retriable(code));
        if !refusals.is_empty() {
            ledger.record_failure(&refusals);
            return Ok(());
        }

        lane.session_id = reply.session_id;
        lane.session_epoch = match reply.session_id {
            0 => 0,
            _ => lane.session_epoch.checked_add(1).unwrap_or(1),
        };
        if let Some(&code) = retriable.first() {
            lane.start_over();
            lane.resting_until = now + BACKOFF;
            routes.doubt();
            let address = routes.address(broker);
            self.trouble = Some(format!("{address} answered {}", error_name(code)));
        }
        for &code in &retriable {
            ledger.record_retriable(code);
        }
        let mut volume = Volume::default();
        for partition in partitions().filter(|partition| partition.error_code == 0) {
            let records = partition.records.as_deref().unwrap_or_default();
            let index = partition.partition_index;
            self.consume(broker, index, records, now, ledger, &mut volume)?;
        }
        if volume.bytes > 0 {
            self.starved_since = None;
            self.trouble = None;
        }
        ledger.record_fetched(volume, sent_at, now);
        Ok(())
    }

    fn handle_broken(&mut self, now: Time, broker: Broker, cause: String) {
        let lane = entry(&mut self.lanes, broker);
        lane.start_over();
        lane.resting_until = now + BACKOFF;
        self.trouble = Some(cause);
    }

    fn next_due(&self) -> Option<Time> {
        None
    }

    fn is_finished(&self, ledger: &Ledger) -> bool {
        ledger.has_failed()
            || match &self.goal {
                Goal::Follow => !ledger.is_producing() && ledger.is_all_consumed(),
                Goal::Reach(ends) => ends
                    .iter()
                    .all(|(index, end)| self.positions[index] >= *end),
            }
    }
}
