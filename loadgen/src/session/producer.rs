//! One idempotent producer on one connection.
//!
//! It goes round its leader's partitions, so a request never names one twice and each gets an
//! equal share. It never retries: a failure is a result.

use std::collections::VecDeque;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use dhara_net::client::ProducerIdentity;

use super::{Outbox, RequestTemplate, Schedule, Session, produce_reply};
use crate::clock::Time;
use crate::ledger::Ledger;
use crate::workload::IN_FLIGHT;

pub struct Producer {
    identity: ProducerIdentity,
    template: RequestTemplate,
    rotation: Rotation,
    /// `None` is flat out: a request is due as soon as there is room for it.
    schedule: Option<Schedule>,
    /// When each unanswered request was due, oldest first.
    in_flight: VecDeque<Time>,
    next_correlation_id: i32,
    last_progress: Time,
    finished: bool,
}

/// The partitions to write to, in turn, each with its next sequence number.
struct Rotation {
    sequences: Vec<(i32, i32)>,
    next: usize,
}

impl Rotation {
    fn take(&mut self, records: u64) -> (i32, i32) {
        let entry = &mut self.sequences[self.next];
        let taken = *entry;
        // Sequence numbers go from `i32::MAX` back to zero.
        entry.1 = entry.1.wrapping_add(records as i32) & i32::MAX;
        self.next += 1;
        if self.next == self.sequences.len() {
            self.next = 0;
        }
        taken
    }
}

impl Producer {
    /// A producer that begins with `partitions[first]`.
    pub fn new(
        identity: ProducerIdentity,
        template: RequestTemplate,
        partitions: &[i32],
        first: usize,
        schedule: Option<Schedule>,
    ) -> Self {
        assert!(template.batches <= partitions.len() && first < partitions.len());
        Self {
            identity,
            template,
            rotation: Rotation {
                sequences: partitions.iter().map(|&partition| (partition, 0)).collect(),
                next: first,
            },
            schedule,
            in_flight: VecDeque::with_capacity(IN_FLIGHT),
            next_correlation_id: 0,
            last_progress: Time(0),
            finished: false,
        }
    }

    fn send(&mut self, due: Time, now: Time, ledger: &mut Ledger, out: &mut Outbox) {
        let records = self.template.records_per_batch();
        let next_batch = || self.rotation.take(records);
        self.template.write(
            self.next_correlation_id,
            self.identity,
            due,
            next_batch,
            out,
        );
        self.next_correlation_id = self.next_correlation_id.wrapping_add(1);
        if self.in_flight.is_empty() {
            self.last_progress = now;
        }
        self.in_flight.push_back(due);
        ledger.record_sent(self.template.volume());
        if let Some(schedule) = &mut self.schedule {
            schedule.step();
            ledger.record_send_lag(due, now);
        }
    }

    /// Finishes, once every request has been answered.
    fn wind_down(&mut self, unsent_requests: u64, ledger: &mut Ledger) {
        if self.in_flight.is_empty() {
            self.finished = true;
            ledger.record_producer_finished(unsent_requests);
        }
    }
}

impl Session for Producer {
    fn advance(&mut self, now: Time, ledger: &mut Ledger, out: &mut Outbox) -> Result<()> {
        while !self.finished && self.in_flight.len() < IN_FLIGHT {
            let due = self.schedule.map_or(now, |schedule| schedule.due());
            if !ledger.admits(due) {
                self.wind_down(0, ledger);
            } else if ledger.is_closed(now) {
                let backlog = self
                    .schedule
                    .map(|schedule| schedule.due_before(ledger.end()));
                self.wind_down(backlog.unwrap_or(0), ledger);
            } else if due <= now {
                self.send(due, now, ledger, out);
                continue;
            }
            break;
        }
        Ok(())
    }

    fn handle_reply(&mut self, now: Time, payload: Bytes, ledger: &mut Ledger) -> Result<()> {
        let expected = self
            .next_correlation_id
            .wrapping_sub(self.in_flight.len() as i32);
        let due = self
            .in_flight
            .pop_front()
            .context("a reply came with no request")?;
        let reply = produce_reply::parse(&payload, self.template.version)
            .context("a reply to Produce is malformed")?;
        ensure!(
            reply.correlation_id == expected,
            "expected the reply to request {expected}, but got the reply to {}",
            reply.correlation_id
        );
        ensure!(
            reply.partitions == self.template.batches,
            "a request for {} partitions was answered for {}",
            self.template.batches,
            reply.partitions
        );
        self.last_progress = now;
        if reply.errors.is_empty() {
            ledger.record_acknowledged(self.template.volume(), due, now);
        } else {
            ledger.record_failure(&reply.errors);
        }
        Ok(())
    }

    fn next_due(&self) -> Option<Time> {
        let has_room = !self.finished && self.in_flight.len() < IN_FLIGHT;
        self.schedule
            .filter(|_| has_room)
            .map(|schedule| schedule.due())
    }

    fn waiting_since(&self) -> Option<Time> {
        (!self.in_flight.is_empty()).then_some(self.last_progress)
    }

    fn is_finished(&self, _: &Ledger) -> bool {
        self.finished
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};
    use std::rc::Rc;
    use std::time::Duration;

    use dhara_net::client::TopicMetadata;
    use kafka_protocol::messages::ProduceRequest;
    use kafka_protocol::records::RecordBatchDecoder;

    use super::*;
    use crate::session::BatchTemplate;
    use crate::workload::Extent;

    const VERSION: i16 = 13;
    const MS: u64 = 1_000_000;

    /// A producer whose requests hold three batches of two 10-byte records, over 7 partitions.
    struct Rig {
        producer: Producer,
        ledger: Ledger,
        unanswered: VecDeque<i32>,
    }

    impl Rig {
        fn new(rate: Option<u32>, duration_ms: Option<u64>, bytes: Option<u64>) -> Self {
            let topic = TopicMetadata {
                name: "t".to_owned(),
                id: uuid::Uuid::nil(),
                leaders: Vec::new(),
            };
            let batch = BatchTemplate::new(2, 10, &mut fastrand::Rng::with_seed(1));
            let template = RequestTemplate::new(&topic, VERSION, 3, Rc::new(batch));
            let identity = ProducerIdentity { id: 1, epoch: 0 };
            let schedule = rate.map(|rate| Schedule::new(Time(0), rate, 0, 1));
            let extent = Extent {
                warm_up: Duration::ZERO,
                duration: duration_ms.map(Duration::from_millis),
                bytes,
            };
            Self {
                producer: Producer::new(identity, template, &[0, 1, 2, 3, 4, 5, 6], 4, schedule),
                ledger: Ledger::new(Time(0), extent, 1),
                unanswered: VecDeque::new(),
            }
        }

        fn advance(&mut self, ms: u64) -> Vec<ProduceRequest> {
            let mut out = Outbox::default();
            self.producer
                .advance(Time(ms * MS), &mut self.ledger, &mut out)
                .unwrap();
            let (ids, requests): (Vec<i32>, _) = out.take_requests(VERSION).into_iter().unzip();
            self.unanswered.extend(ids);
            requests
        }

        fn answer(&mut self, ms: u64, codes: &[i16]) -> Result<()> {
            let id = self.unanswered.pop_front().unwrap_or(0);
            let payload = produce_reply::tests::encode(id, codes, VERSION);
            self.producer
                .handle_reply(Time(ms * MS), payload.into(), &mut self.ledger)
        }

        fn acknowledge_all(&mut self, ms: u64) {
            while !self.unanswered.is_empty() {
                self.answer(ms, &[0; 3]).unwrap();
            }
        }
    }

    #[test]
    fn keeps_five_requests_in_flight() {
        let mut rig = Rig::new(None, None, None);
        assert_eq!(rig.advance(0).len(), 5);
        assert_eq!(rig.advance(1).len(), 0);
        rig.answer(2, &[0; 3]).unwrap();
        rig.answer(2, &[0; 3]).unwrap();
        assert_eq!(rig.advance(2).len(), 2);
        assert_eq!(rig.producer.waiting_since(), Some(Time(2 * MS)));
    }

    #[test]
    fn every_partition_gets_an_equal_share_in_unbroken_sequence() {
        let mut rig = Rig::new(None, None, None);
        let mut sequences = BTreeMap::<i32, i32>::new();
        for _ in 0..7 {
            for request in rig.advance(0) {
                let partitions = &request.topic_data[0].partition_data;
                assert_eq!(
                    partitions
                        .iter()
                        .map(|p| p.index)
                        .collect::<BTreeSet<_>>()
                        .len(),
                    3
                );
                for partition in partitions {
                    let batch = RecordBatchDecoder::decode(&mut partition.records.clone().unwrap());
                    let next = sequences.entry(partition.index).or_default();
                    assert_eq!(batch.unwrap().records[0].sequence, *next);
                    *next += 2;
                }
            }
            rig.acknowledge_all(0);
        }
        assert_eq!(sequences.into_values().collect::<Vec<_>>(), [30; 7]);
    }

    #[test]
    fn sequence_numbers_wrap_to_zero() {
        let mut rotation = Rotation {
            sequences: vec![(0, i32::MAX - 1)],
            next: 0,
        };
        rotation.take(3);
        assert_eq!(rotation.take(3), (0, 1));
    }

    #[test]
    fn a_stall_counts_against_the_requests_that_it_held_up() {
        let mut rig = Rig::new(Some(1000), Some(6), None);
        assert_eq!(rig.advance(0).len(), 1);
        assert_eq!(rig.producer.next_due(), Some(Time(MS)));
        assert_eq!(rig.advance(4).len(), 4);
        assert_eq!(rig.producer.next_due(), None);
        rig.acknowledge_all(105);
        // This one is sent and answered at once, but was due at 5 ms.
        assert_eq!(rig.advance(105).len(), 1);
        rig.acknowledge_all(105);
        let latency = &rig.ledger.tally.produced.latency.0;
        assert!(latency.equivalent(latency.min(), 100 * MS));
        assert!(rig.advance(105).is_empty() && !rig.ledger.is_producing());
    }

    #[test]
    fn requests_that_never_found_room_are_counted() {
        let mut rig = Rig::new(Some(1000), Some(100), None);
        assert_eq!(rig.advance(50).len(), 5);
        rig.acknowledge_all(2000);
        assert!(rig.advance(2000).is_empty());
        assert_eq!(rig.ledger.tally.unsent_requests, 95);
    }

    #[test]
    fn stops_at_the_byte_total_once_all_is_answered() {
        let mut rig = Rig::new(None, None, Some(121));
        assert_eq!(rig.advance(0).len(), 3);
        assert!(!rig.producer.is_finished(&rig.ledger));
        rig.acknowledge_all(1);
        assert!(rig.advance(1).is_empty() && rig.producer.is_finished(&rig.ledger));
        assert_eq!(rig.ledger.tally.produced.volume.bytes, 180);
    }

    #[test]
    fn an_error_code_is_counted_and_stops_the_sending() {
        let mut rig = Rig::new(None, None, None);
        rig.advance(0);
        rig.answer(1, &[6, 0, 6]).unwrap();
        assert!(rig.advance(1).is_empty());
        let tally = &rig.ledger.tally;
        assert_eq!((tally.failed_requests, tally.produced.requests), (1, 0));
        assert_eq!(tally.errors, BTreeMap::from([(6, 2)]));
    }

    #[test]
    fn a_reply_that_does_not_match_its_request_is_an_error() {
        let mut rig = Rig::new(None, None, None);
        assert!(
            rig.answer(0, &[0; 3])
                .unwrap_err()
                .to_string()
                .contains("no request")
        );
        rig.advance(0);
        assert!(
            rig.answer(0, &[0; 2])
                .unwrap_err()
                .to_string()
                .contains("answered for 2")
        );
        rig.unanswered.pop_front();
        assert!(
            rig.answer(0, &[0; 3])
                .unwrap_err()
                .to_string()
                .contains("reply to 2")
        );
    }
}
