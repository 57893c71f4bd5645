//! One consumer on one connection, with one fetch in flight, as Kafka's clients have.
//!
//! It uses a fetch session where the broker grants one, and then names only the partitions that
//! have moved. It checks offsets, but not checksums.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use dhara_net::client::{TopicMetadata, topic_name, wire};
use dhara_storage::batch;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};

use super::{Outbox, Session, template};
use crate::clock::Time;
use crate::ledger::{Ledger, Volume};

/// The Java consumer's defaults.
const PARTITION_MAX_BYTES: i32 = 1 << 20;
const MAX_BYTES: i32 = 50 << 20;
const MAX_WAIT_MS: i32 = 500;

const SESSIONS_FROM: i16 = 7;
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
    /// The partitions whose position the broker's session has yet to hear.
    moved: BTreeSet<i32>,
    /// Both are zero until the broker grants a session.
    session_id: i32,
    session_epoch: i32,
    correlation_id: i32,
    sent_at: Option<Time>,
    /// Since when records have been owed and none has come.
    starved_since: Option<Time>,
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
            moved: BTreeSet::new(),
            session_id: 0,
            session_epoch: 0,
            correlation_id: 0,
            sent_at: None,
            starved_since: None,
        }
    }

    fn next_request(&mut self) -> FetchRequest {
        if self.session_id == 0 {
            self.moved.extend(self.positions.keys());
        }
        let partitions = mem::take(&mut self.moved).into_iter().map(|partition| {
            FetchPartition::default()
                .with_partition(partition)
                .with_fetch_offset(self.positions[&partition])
                .with_partition_max_bytes(PARTITION_MAX_BYTES)
        });
        let topic = self.topic.clone().with_partitions(partitions.collect());
        let mut request = FetchRequest::default()
            .with_max_wait_ms(MAX_WAIT_MS)
            .with_min_bytes(1)
            .with_max_bytes(MAX_BYTES);
        if !topic.partitions.is_empty() {
            request.topics.push(topic);
        }
        if self.version >= SESSIONS_FROM {
            request.session_id = self.session_id;
            request.session_epoch = self.session_epoch;
        }
        request
    }

    /// Moves past the whole batches in `records`. A broker may cut the last one short.
    fn consume(
        &mut self,
        partition: i32,
        records: &[u8],
        now: Time,
        ledger: &mut Ledger,
        volume: &mut Volume,
    ) -> Result<()> {
        let position = (self.positions.get_mut(&partition))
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
            self.moved.insert(partition);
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
    fn advance(&mut self, now: Time, ledger: &mut Ledger, out: &mut Outbox) -> Result<()> {
        if self.is_finished(ledger) {
            self.starved_since = None;
            return Ok(());
        }
        // While producers run, an empty reply may only mean that they are slow.
        if !ledger.is_producing() {
            self.starved_since.get_or_insert(now);
        }
        if self.sent_at.is_none() {
            self.correlation_id = self.correlation_id.wrapping_add(1);
            let request = self.next_request();
            wire::encode_request(&request, self.version, self.correlation_id, out.buffer())?;
            self.sent_at = Some(now);
        }
        Ok(())
    }

    fn handle_reply(&mut self, now: Time, payload: Bytes, ledger: &mut Ledger) -> Result<()> {
        let sent_at = self
            .sent_at
            .take()
            .context("a reply came with no request")?;
        let reply = wire::decode_reply::<FetchRequest>(payload, self.version, self.correlation_id)?;
        let partitions = || reply.responses.iter().flat_map(|topic| &topic.partitions);
        let codes = partitions()
            .map(|partition| partition.error_code)
            .chain([reply.error_code]);
        let errors: Vec<_> = codes.filter(|&code| code != 0).collect();
        if !errors.is_empty() {
            ledger.record_failure(&errors);
            return Ok(());
        }

        self.session_id = reply.session_id;
        self.session_epoch = match reply.session_id {
            0 => 0,
            _ => self.session_epoch.checked_add(1).unwrap_or(1),
        };
        let mut volume = Volume::default();
        for partition in partitions() {
            let records = partition.records.as_deref().unwrap_or_default();
            self.consume(partition.partition_index, records, now, ledger, &mut volume)?;
        }
        if !self.moved.is_empty() {
            self.starved_since = None;
        }
        ledger.record_fetched(volume, sent_at, now);
        Ok(())
    }

    fn next_due(&self) -> Option<Time> {
        None
    }

    fn waiting_since(&self) -> Option<Time> {
        // The broker is entitled to hold a fetch for as long as we said.
        let held = Duration::from_millis(MAX_WAIT_MS as u64);
        let unanswered_since = self.sent_at.map(|sent_at| sent_at + held);
        unanswered_since.into_iter().chain(self.starved_since).min()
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

#[cfg(test)]
mod tests {
    use dhara_net::client::ProducerIdentity;
    use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
    use kafka_protocol::messages::{FetchResponse, ResponseHeader};
    use kafka_protocol::protocol::Encodable;

    use super::*;
    use crate::session::BatchTemplate;
    use crate::workload::Extent;

    const VERSION: i16 = 18;

    /// A consumer of partitions 0 and 1, from offsets 10 and 20.
    struct Rig {
        consumer: Consumer,
        ledger: Ledger,
    }

    impl Rig {
        fn new(goal: Goal, producers: usize) -> Self {
            let topic = TopicMetadata {
                name: "t".to_owned(),
                id: uuid::Uuid::from_u128(1),
                leaders: Vec::new(),
            };
            Self {
                consumer: Consumer::new(&topic, VERSION, vec![(0, 10), (1, 20)], goal),
                ledger: Ledger::new(Time(0), Extent::default(), producers),
            }
        }

        /// The session epoch and the offsets of the fetch that is sent, if one is.
        fn advance(&mut self, now: u64) -> Option<(i32, Vec<(i32, i64)>)> {
            let mut out = Outbox::default();
            self.consumer
                .advance(Time(now), &mut self.ledger, &mut out)
                .unwrap();
            let (_, request) = out.take_requests::<FetchRequest>(VERSION).pop()?;
            let partitions = request.topics.iter().flat_map(|topic| &topic.partitions);
            let offsets = partitions.map(|p| (p.partition, p.fetch_offset)).collect();
            Some((request.session_epoch, offsets))
        }

        fn answer(&mut self, now: u64, session_id: i32, data: PartitionData) -> Result<()> {
            let topic = FetchableTopicResponse::default().with_partitions(vec![data]);
            let body = FetchResponse::default().with_session_id(session_id);
            let mut payload = Vec::new();
            let header =
                ResponseHeader::default().with_correlation_id(self.consumer.correlation_id);
            header.encode(&mut payload, 1).unwrap();
            body.with_responses(vec![topic])
                .encode(&mut payload, VERSION)
                .unwrap();
            self.consumer
                .handle_reply(Time(now), payload.into(), &mut self.ledger)
        }
    }

    /// Two records for partition 0 that were due at time 100, and then part of a batch.
    fn two_records_at(offset: i64) -> PartitionData {
        let mut out = Outbox::default();
        let template = BatchTemplate::new(2, 50, &mut fastrand::Rng::with_seed(1));
        template.stamp(ProducerIdentity { id: 1, epoch: 0 }, 0, Time(100), &mut out);
        let mut records = out.pieces().collect::<Vec<_>>().concat();
        records[..8].copy_from_slice(&offset.to_be_bytes());
        records.extend_from_within(..70);
        PartitionData::default().with_records(Some(records.into()))
    }

    #[test]
    fn a_session_hears_only_of_partitions_that_moved() {
        for (session_id, second) in [(7, (1, vec![(0, 12)])), (0, (0, vec![(0, 12), (1, 20)]))] {
            let mut rig = Rig::new(Goal::Follow, 1);
            assert_eq!(rig.advance(0), Some((0, vec![(0, 10), (1, 20)])));
            assert_eq!(rig.advance(1), None);
            rig.answer(2, session_id, two_records_at(10)).unwrap();
            assert_eq!(rig.advance(3), Some(second));
        }
    }

    #[test]
    fn a_follower_waits_for_every_acknowledged_record_and_times_it() {
        let mut rig = Rig::new(Goal::Follow, 1);
        rig.ledger.record_acknowledged(
            Volume {
                records: 2,
                bytes: 100,
            },
            Time(100),
            Time(110),
        );
        rig.ledger.record_producer_finished(0);
        rig.advance(120).unwrap();
        rig.answer(130, 7, PartitionData::default()).unwrap();
        rig.advance(130).unwrap();
        assert_eq!(
            rig.consumer.waiting_since(),
            Some(Time(120)),
            "empty replies are no progress"
        );

        rig.answer(175, 7, two_records_at(10)).unwrap();
        assert!(rig.consumer.is_finished(&rig.ledger));
        assert_eq!(rig.ledger.tally.end_to_end.0.max(), 75);
    }

    #[test]
    fn a_reader_stops_at_its_goal() {
        let mut rig = Rig::new(Goal::Reach(vec![(0, 14), (1, 20)]), 0);
        for offset in [10, 12] {
            rig.advance(0).unwrap();
            rig.answer(1, 7, two_records_at(offset)).unwrap();
        }
        assert_eq!(rig.advance(2), None);
        assert_eq!(rig.consumer.waiting_since(), None);
        assert_eq!(rig.ledger.tally.fetched.volume.records, 4);
    }

    #[test]
    fn a_partitions_error_fails_the_run() {
        let mut rig = Rig::new(Goal::Follow, 1);
        rig.advance(0);
        rig.answer(1, 7, PartitionData::default().with_error_code(1))
            .unwrap();
        assert_eq!(rig.ledger.tally.errors, BTreeMap::from([(1, 1)]));
        assert_eq!(rig.advance(2), None);
    }

    #[test]
    fn records_that_were_not_asked_for_are_an_error() {
        for (data, expected) in [
            (two_records_at(8), "offset 8 again"),
            (two_records_at(10).with_partition_index(5), "unasked"),
        ] {
            let mut rig = Rig::new(Goal::Follow, 1);
            rig.advance(0);
            assert!(
                rig.answer(1, 0, data)
                    .unwrap_err()
                    .to_string()
                    .contains(expected)
            );
        }
    }
}
