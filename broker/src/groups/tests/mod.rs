//! Drives the coordinator over a log in memory, which can stall, lose its tail and change leader.

mod classic;
mod consumer;
mod members;
mod offsets;
mod seeded;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use dhara_replication::metadata::{self, Image, Partition, Topic};
use dhara_replication::partitions::{Lead, Now, OwnLogs};
use dhara_storage::batch::{Builder, Codec, HEADER_BYTES, Header, Marker, visit_records};
use dhara_storage::{Error, LogKey};
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::record::Assignment;
use super::*;
use crate::config::Settings;
use crate::coordinator::partition_of;
use crate::coordinator::wire::Put;

const LOG: LogKey = LogKey {
    topic: Uuid::from_u128(1),
    partition: 0,
};
const GROUP: StrBytes = StrBytes::from_static_str("g");
const SESSION_MS: i32 = 10_000;
const REBALANCE_MS: i32 = 30_000;

#[derive(Default)]
struct Log {
    epoch: i32,
    /// Each with its first offset.
    batches: Vec<(i64, Vec<u8>)>,
    end: i64,
    high_watermark: i64,
    lacks_replicas: bool,
    lacks_room: bool,
    marker: Option<Marker>,
}

impl OwnLogs for Log {
    fn lead(&self, _: LogKey) -> Option<Lead> {
        let Self {
            epoch,
            end,
            high_watermark,
            ..
        } = *self;
        Some(Lead {
            epoch,
            start: 0,
            purged: 0,
            end,
            high_watermark,
            can_commit: !self.lacks_replicas,
        })
    }

    fn append(&mut self, _: LogKey, batch: &[u8], _: Now) -> bool {
        if !self.lacks_room {
            let mut batch = batch.to_vec();
            batch[..8].copy_from_slice(&self.end.to_be_bytes());
            let next = Header::peek(&batch).unwrap().next_offset();
            self.batches
                .push((std::mem::replace(&mut self.end, next), batch));
        }
        !self.lacks_room
    }

    fn append_marker(&mut self, key: LogKey, now: Now) -> Option<Marker> {
        let marker = self.marker.take()?;
        self.append(key, &marker.encode(0, &[]), now)
            .then_some(marker)
    }

    fn poll_read(
        &mut self,
        _: LogKey,
        offset: i64,
        _: &mut Context<'_>,
    ) -> Poll<Result<Bytes, Error>> {
        let at = self.batches.partition_point(|(first, _)| *first <= offset) - 1;
        let committed = self.batches[at.saturating_sub(1)..]
            .iter()
            .take_while(|it| it.0 < self.high_watermark);
        Poll::Ready(Ok(committed.take(50).flat_map(|it| it.1.clone()).collect()))
    }
}

impl Log {
    /// Keeps the last record of each key, and no tombstone.
    fn compact(&mut self) {
        let mut records = Vec::new();
        for (_, batch) in std::mem::take(&mut self.batches) {
            let visited = visit_records(&batch, 0, |it| {
                let (key, mut alone) = (it.key.unwrap().to_vec(), Builder::new(Codec::None));
                alone.push_with_headers(0, it.key, it.value, &Vec::from_iter(it.headers));
                records.retain(|(other, _)| *other != key);
                records.extend(it.value.map(|_| (key, alone.finish())));
                std::ops::ControlFlow::<()>::Continue(())
            });
            visited.unwrap();
        }
        (self.end, self.lacks_room) = (0, false);
        records
            .iter()
            .for_each(|(_, batch)| assert!(self.append(LOG, batch, Now::default())));
        self.high_watermark = self.end;
    }
}

struct Rig {
    coordinator: Coordinator<u64>,
    log: Log,
    image: Image,
    /// How many there have been.
    topics: u128,
    now_ms: u64,
    last_asker: u64,
    answers: BTreeMap<u64, Answer>,
    /// Whether what is appended is committed at once.
    is_prompt: bool,
}

impl Rig {
    /// With the topic `t` of six partitions.
    fn new(settings: &[(&str, &str)]) -> Self {
        Self::within(1 << 30, settings)
    }

    fn within(memory_bytes: usize, settings: &[(&str, &str)]) -> Self {
        let settings = Settings::new(settings.iter().copied()).unwrap().groups;
        let setup = Setup {
            node: 1,
            shard: 0,
            shards: 1,
            commit_timeout_ms: settings.commit_timeout_ms,
            memory_bytes,
            max_batch_bytes: Box::new(|_, _| 20_000),
        };
        let coordinator = coordinator(setup, settings, 0);
        let mut rig = Self {
            coordinator,
            log: Log::default(),
            image: Image::default(),
            topics: 0,
            now_ms: 0,
            last_asker: 0,
            answers: BTreeMap::new(),
            is_prompt: true,
        };
        rig.create(OFFSETS_TOPIC, 1);
        rig.create("t", 6);
        rig
    }

    fn now(&self) -> Now {
        Now {
            steady_ms: self.now_ms,
            wall_ms: self.now_ms as i64,
        }
    }

    fn change(&mut self, record: metadata::Record) {
        let mut changed = Vec::new();
        self.image.apply(&record, &mut changed);
        (self.coordinator).follow_image(Arc::new(self.image.clone()), &changed, self.now());
    }

    fn create(&mut self, name: &str, partitions: usize) -> Uuid {
        self.topics += 1;
        let id = Uuid::from_u128(self.topics);
        self.change(metadata::Record::CreateTopic(Arc::new(Topic {
            id,
            name: name.into(),
            partitions: vec![Partition::new([1].into_iter().collect()); partitions],
            overrides: Default::default(),
            past_durability: Default::default(),
        })));
        id
    }

    fn grow(&mut self, name: &str) {
        let topic = self.image.topic_by_name(name).unwrap();
        let partitions = vec![(topic.partitions.len() as u32, topic.partitions[0].clone())];
        self.change(metadata::Record::SetPartitions {
            topic: topic.id,
            partitions,
        });
    }

    fn delete(&mut self, name: &str) {
        let topic = self.image.topic_by_name(name).unwrap();
        let partitions = topic.partitions.len() as u32;
        self.change(metadata::Record::DeleteTopic {
            topic: topic.id,
            tombstone: metadata::Tombstone {
                partitions,
                holders: [1].into_iter().collect(),
                replica_counts: vec![partitions],
            },
        });
    }

    fn id(&self, topic: &str) -> Uuid {
        self.image.topic_by_name(topic).unwrap().id
    }

    fn poll(&mut self) {
        let now = self.now();
        (self.coordinator).poll(&mut self.log, &mut Context::from_waker(Waker::noop()), now);
        self.answers.extend(self.coordinator.answers.drain(..));
    }

    /// Polls until the log has stopped moving.
    fn settle(&mut self) {
        loop {
            let before = self.log.high_watermark;
            self.poll();
            if self.is_prompt {
                self.log.high_watermark = self.log.end;
            }
            let is_loading = matches!(self.coordinator.list(&self.log, self.now()), Err(it) if it.error == ResponseError::CoordinatorLoadInProgress);
            if self.log.high_watermark == before && !(is_loading && before == self.log.end) {
                return;
            }
        }
    }

    /// Lets time pass, and polls only when the coordinator has asked to be.
    fn wait(&mut self, wait_ms: i32) {
        let until_ms = self.now_ms + wait_ms as u64;
        while let Some(due_ms) = self
            .coordinator
            .next_deadline_ms()
            .filter(|it| *it <= until_ms)
        {
            self.now_ms = self.now_ms.max(due_ms);
            self.settle();
        }
        self.now_ms = until_ms;
    }

    /// A new leader, whose log has what was committed and `kept` more batches.
    fn fail_over(&mut self, kept: usize) {
        let log = &mut self.log;
        let count = log.batches.partition_point(|it| it.0 < log.high_watermark) + kept;
        log.end = log.batches.get(count).map_or(log.end, |it| it.0);
        log.batches.truncate(count);
        log.epoch += 1;
        (self.coordinator).follow_image(Arc::new(self.image.clone()), &[], self.now());
    }

    fn restart(&mut self) {
        self.fail_over(0);
        self.settle();
    }

    fn submit_to(&mut self, group: &StrBytes, request: Request) -> u64 {
        self.last_asker += 1;
        let (asker, now) = (self.last_asker, self.now());
        if let Err((denial, _)) =
            self.coordinator
                .submit((LOG, group), request, asker, &self.log, now)
        {
            self.answers.insert(asker, Err(denial));
        }
        asker
    }

    /// For a request that may wait.
    fn send(&mut self, request: Request) -> u64 {
        let asker = self.submit_to(&GROUP, request);
        self.settle();
        asker
    }

    fn take(&mut self, asker: u64) -> Result<Reply, ResponseError> {
        self.answers
            .remove(&asker)
            .expect("answered")
            .map_err(|denial| denial.error)
    }

    fn ask(&mut self, request: Request) -> Result<Reply, ResponseError> {
        let asker = self.send(request);
        self.take(asker)
    }

    fn error(&mut self, request: Request) -> Option<ResponseError> {
        self.ask(request).err()
    }

    /// Checks that a request is refused, and leaves no record.
    #[track_caller]
    fn refuses(&mut self, request: Request, error: ResponseError) {
        let before = (self.log.end, self.state());
        assert_eq!(self.error(request), Some(error));
        assert_eq!((self.log.end, self.state()), before);
    }

    /// The group's kind and state, as ListGroups has them.
    fn state(&mut self) -> String {
        let mut listed = self
            .coordinator
            .list(&self.log, self.now())
            .unwrap()
            .into_iter();
        let own = listed.find(|it| it.id == GROUP);
        own.map_or("none".into(), |it| format!("{} {}", it.kind, it.state))
    }

    fn commit(&self, claim: Claim, topic: &str, partitions: &[i32], offset: i64) -> Request {
        let committed = Committed {
            offset,
            leader_epoch: 3,
            metadata: "note".into(),
            commit_ms: self.now_ms as i64,
            expire_ms: None,
            topic_id: self.id(topic),
        };
        let offsets = partitions
            .iter()
            .map(|it| (topic.to_owned().into(), *it, committed.clone()));
        Request::Commit(Commit {
            claim,
            knows_epochs: true,
            offsets: offsets.collect(),
            transaction: None,
        })
    }

    /// All of the group's offsets, as `topic-partition@offset`.
    fn offsets(&mut self) -> String {
        let Ok(Reply::Offsets(topics)) = self.ask(Request::Fetch(nobody(), None, false)) else {
            panic!("no offsets");
        };
        let named = |(topic, all): TopicOffsets| {
            (all.into_iter())
                .map(move |(at, it)| format!("{topic}-{at}@{}", it.unwrap().unwrap().offset))
        };
        Vec::from_iter(topics.into_iter().flat_map(named)).join(" ")
    }
}

fn nobody() -> Claim {
    claim("", -1)
}

fn claim(member: &str, epoch: i32) -> Claim {
    Claim {
        member: member.to_owned().into(),
        instance: None,
        epoch,
    }
}

/// A consumer's subscription, of version 1.
fn subscription(topics: &[&str], owned: &Assignment, image: &Image) -> Bytes {
    let owned = record::by_topic(owned.iter().copied()).into_iter();
    let owned = Vec::from_iter(owned.filter_map(|(id, all)| Some((image.topic_by_id(id)?, all))));
    let out = &mut Vec::new();
    (Put {
        out,
        is_compact: false,
    })
    .i16(1)
    .array(topics, |put, topic| put.text(topic))
    .i32(-1)
    .array(owned, |put, (topic, all)| {
        put.text(&topic.name).array(all, Put::i32)
    });
    Bytes::copy_from_slice(out)
}

/// Of a classic consumer of `t`.
fn join(member: &str) -> Box<Join> {
    let metadata = subscription(&["t"], &Assignment::new(), &Image::default());
    Box::new(Join {
        member: member.to_owned().into(),
        instance: None,
        client: Client {
            id: "client".into(),
            host: "/host".into(),
        },
        session_ms: SESSION_MS,
        rebalance_ms: REBALANCE_MS,
        protocol_type: "consumer".into(),
        protocols: vec![Protocol {
            name: "range".into(),
            metadata,
        }],
        takes_id_first: false,
        can_skip_assignment: false,
    })
}

fn sync(claim: Claim, assignments: BTreeMap<StrBytes, Bytes>) -> Request {
    Request::Sync(Box::new(Sync {
        claim,
        protocol_type: None,
        protocol: None,
        assignments,
    }))
}

/// A full heartbeat of a consumer of `t`.
fn beat(member: &str, epoch: i32, owned: &Assignment) -> Box<ConsumerHeartbeat> {
    Box::new(ConsumerHeartbeat {
        claim: claim(member, epoch),
        rebalance_ms: Some(REBALANCE_MS),
        topics: Some(BTreeSet::from(["t".into()])),
        owned: Some(owned.clone()),
        ..ConsumerHeartbeat::default()
    })
}

fn assigned(
    response: &kafka_protocol::messages::ConsumerGroupHeartbeatResponse,
) -> Option<Assignment> {
    let topics = response.assignment.as_ref()?.topic_partitions.iter();
    Some(
        topics
            .flat_map(|it| it.partitions.iter().map(|at| (it.topic_id, *at)))
            .collect(),
    )
}

#[test]
fn a_group_lives_where_kafka_would_put_it() {
    // The last has the one hash that has no absolute value.
    let groups = [
        ("", 0),
        ("a", 47),
        ("hello", 22),
        ("orders", 31),
        ("polygenelubricants", 0),
    ];
    for (group, partition) in groups {
        assert_eq!(partition_of(group, 50), partition, "{group}");
    }
}

#[test]
fn a_log_that_cannot_be_understood_is_not_served() {
    let newer_kind = Builder::new(Codec::None)
        .push(0, Some(b"\0\x63\0\x01g"), None)
        .finish();
    for is_damaged in [true, false] {
        let mut rig = Rig::new(&[]);
        rig.ask(rig.commit(nobody(), "t", &[0], 5)).unwrap();
        match is_damaged {
            true => rig.log.batches[0].1[HEADER_BYTES + 25] ^= 1,
            false => _ = rig.log.append(LOG, &newer_kind, Now::default()),
        }
        rig.log.high_watermark = rig.log.end;
        rig.restart();
        let error = rig.error(Request::Fetch(nobody(), None, false));
        assert_eq!(error, Some(ResponseError::CoordinatorNotAvailable));
        assert!(
            rig.coordinator
                .take_warning()
                .unwrap()
                .contains("newer release")
        );
    }
}
