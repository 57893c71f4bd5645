//! One consumer, with one fetch in flight to each leader, as Kafka's clients have.
//!
//! It uses a fetch session where the broker grants one, and then names only the partitions that
//! have moved. What it reads goes to its [`Readership`].

mod membership;
mod readership;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use dhara_net::client::{TopicMetadata, error_name, topic_name, wire};
use dhara_storage::batch;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{FetchRequest, FetchResponse};

pub use membership::Membership;
pub use readership::Readership;

use super::{BACKOFF, Lines, Peer, SILENCE, Session, Shared, entry, is_retriable};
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

pub enum Goal {
    /// Receive all that this run's producers write to these partitions.
    Follow(Vec<i32>),
    /// The same for the partitions that a group assigns.
    Share(Box<Membership>),
    /// Read each of these partitions up to an offset.
    Reach(Vec<(i32, i64)>),
}

pub struct Consumer {
    /// Names the topic, and no partition.
    topic: FetchTopic,
    version: i16,
    reads_committed: bool,
    /// Whether a batch whose checksum fails is asked for again, and not read.
    refetches: bool,
    goal: Goal,
    readership: Arc<Readership>,
    /// The next offset wanted of each partition.
    positions: BTreeMap<i32, i64>,
    /// By broker.
    lanes: Vec<Lane>,
    routes_version: Option<u64>,
    has_leaderless: bool,
    /// Since when records have been owed and none has come, and how many had come by then.
    starved_since: Option<(Time, u64)>,
    is_done: bool,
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
    pub fn new(
        topic: &TopicMetadata,
        version: i16,
        reads_committed: bool,
        readership: Arc<Readership>,
        goal: Goal,
    ) -> Self {
        let partitions = match &goal {
            Goal::Follow(partitions) => partitions.clone(),
            Goal::Share(_) => Vec::new(),
            Goal::Reach(ends) => ends.iter().map(|end| end.0).collect(),
        };
        let place = |partition| Some((partition, readership.next_offset(partition)?));
        Self {
            topic: if version >= TOPIC_ID_FROM {
                FetchTopic::default().with_topic_id(topic.id)
            } else {
                FetchTopic::default().with_topic(topic_name(&topic.name))
            },
            version,
            reads_committed,
            refetches: false,
            goal,
            positions: partitions.into_iter().filter_map(place).collect(),
            readership,
            is_done: false,
            lanes: Vec::new(),
            routes_version: None,
            has_leaderless: false,
            starved_since: None,
            trouble: None,
        }
    }

    pub fn refetching(self, refetches: bool) -> Self {
        Self { refetches, ..self }
    }

    /// Takes up the partitions that the group has assigned, where their last owners left off.
    fn follow_group(&mut self) -> Result<()> {
        let Goal::Share(membership) = &self.goal else {
            return Ok(());
        };
        if self.positions.keys().eq(membership.owned()) {
            return Ok(());
        }
        let held = mem::take(&mut self.positions);
        for &partition in membership.owned() {
            let position = (held.get(&partition).copied())
                .or_else(|| self.readership.next_offset(partition))
                .with_context(|| format!("partition {partition} was assigned, but is not there"))?;
            self.positions.insert(partition, position);
        }
        self.routes_version = None;
        Ok(())
    }

    fn has_reached_goal(&self, ledger: &Ledger) -> bool {
        match &self.goal {
            Goal::Follow(_) | Goal::Share(_) => self.readership.has_everything(ledger),
            Goal::Reach(ends) => (ends.iter()).all(|(index, end)| self.positions[index] >= *end),
        }
    }

    /// While producers run, an empty reply may only mean that they are slow.
    fn check_progress(&mut self, now: Time, shared: &Shared) -> Result<()> {
        if shared.ledger.board.is_producing() {
            return Ok(());
        }
        let read = self.readership.accounted();
        self.starved_since.take_if(|(_, then)| *then != read);
        let (since, _) = *self.starved_since.get_or_insert((now, read));
        ensure!(
            now.since(since) <= shared.timeout,
            "no record was fetched within {:?} ({}; if it is only slow, raise --timeout)",
            shared.timeout,
            (self.trouble.as_deref()).unwrap_or("the broker made no progress")
        );
        Ok(())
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
                    lines.close(Peer::Leader(broker));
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
            lines.close(Peer::Leader(broker));
        }
        if lane.epochs.is_empty() || now < lane.resting_until {
            return Ok(());
        }
        let Some(out) = lines.outbox(Peer::Leader(broker)) else {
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
            .with_isolation_level(self.reads_committed.into())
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

    fn handle_records(
        &mut self,
        now: Time,
        broker: Broker,
        payload: Bytes,
        shared: &mut Shared,
    ) -> Result<()> {
        let Shared { routes, ledger, .. } = shared;
        let lane = entry(&mut self.lanes, broker);
        let sent_at = (lane.sent_at.take()).context("a reply came with no request")?;
        let mut reply =
            wire::decode_reply::<FetchRequest>(payload, self.version, lane.correlation_id)?;
        let damaged = match self.refetches {
            true => cut_at_damage(&mut reply),
            false => Vec::new(),
        };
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
        for data in partitions().filter(|partition| partition.error_code == 0) {
            let partition = data.partition_index;
            let position = (self.positions.get_mut(&partition))
                .filter(|_| lane.epochs.contains_key(&partition))
                .with_context(|| format!("a fetch returned partition {partition}, unasked"))?;
            let asked = *position;
            volume.add(self.readership.read(data, position, now, ledger)?);
            if *position != asked {
                lane.moved.insert(partition);
                self.starved_since = None;
                self.trouble = None;
            }
        }
        for partition in damaged {
            ledger.record_retriable(ResponseError::CorruptMessage.code());
            lane.resting_until = now + BACKOFF;
            let address = routes.address(broker);
            self.trouble = Some(format!(
                "{address} sent a damaged batch of partition {partition}"
            ));
        }
        ledger.record_fetched(volume, sent_at, now);
        Ok(())
    }
}

/// Drops each partition's records from its first damaged batch on. Gives the partitions that had one.
fn cut_at_damage(reply: &mut FetchResponse) -> Vec<i32> {
    let partitions = (reply.responses.iter_mut()).flat_map(|topic| &mut topic.partitions);
    let cut = |data: &mut PartitionData| {
        let records = data.records.as_mut()?;
        let sound = batch::batches(records).position(|(_, it)| !batch::checksum_holds(it))?;
        let sizes = batch::batches(records).take(sound).map(|(_, it)| it.len());
        let sound_bytes = sizes.sum();
        records.truncate(sound_bytes);
        Some(data.partition_index)
    };
    partitions.filter_map(cut).collect()
}

impl Session for Consumer {
    fn advance(&mut self, now: Time, shared: &mut Shared, lines: &mut Lines) -> Result<()> {
        let ledger = &shared.ledger;
        self.is_done = self.is_done || ledger.board.has_failed() || self.has_reached_goal(ledger);
        self.follow_group()?;
        if let Goal::Share(membership) = &mut self.goal {
            membership.advance(now, &self.positions, self.is_done, shared, lines)?;
        }
        if self.routes_version != Some(shared.routes.version()) {
            self.follow_leaders(&shared.routes, lines);
        }
        if self.is_done || now < shared.ledger.start {
            return Ok(());
        }
        if self.has_leaderless {
            shared.routes.doubt();
        }
        self.check_progress(now, shared)?;
        (0..self.lanes.len()).try_for_each(|broker| self.advance_lane(now, broker, shared, lines))
    }

    fn handle_reply(
        &mut self,
        now: Time,
        peer: Peer,
        payload: Bytes,
        shared: &mut Shared,
    ) -> Result<()> {
        match (peer, &mut self.goal) {
            (Peer::Leader(broker), _) => self.handle_records(now, broker, payload, shared),
            (Peer::Coordinator, Goal::Share(member)) => member.handle_reply(now, payload, shared),
            (Peer::Coordinator, _) => unreachable!("only a member opens that line"),
        }
    }

    fn handle_broken(&mut self, now: Time, peer: Peer, cause: String) {
        match (peer, &mut self.goal) {
            (Peer::Leader(broker), _) => {
                let lane = entry(&mut self.lanes, broker);
                lane.start_over();
                lane.resting_until = now + BACKOFF;
                self.trouble = Some(cause);
            }
            (Peer::Coordinator, Goal::Share(member)) => {
                member.coordinator.handle_broken(now, cause)
            }
            (Peer::Coordinator, _) => {}
        }
    }

    fn next_due(&self, _: &Ledger) -> Option<Time> {
        None
    }

    fn is_finished(&self) -> bool {
        match &self.goal {
            Goal::Share(membership) => membership.has_left(),
            Goal::Follow(_) | Goal::Reach(_) => self.is_done,
        }
    }
}
