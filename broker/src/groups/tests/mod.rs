//! Drives the coordinator over a log in memory, which can stall, lose its tail and change leader.

mod classic;
mod consumer;
mod loading;
mod log;
mod members;
mod offsets;
mod requests;
mod seeded;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::task::{Context, Waker};

use bytes::Bytes;
use dhara_replication::metadata::{self, Image, Partition, Topic};
use dhara_replication::partitions::Now;
use dhara_storage::LogKey;
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use self::log::Log;
use self::requests::*;
use super::record::Assignment;
use super::*;
use crate::config::Settings;

const LOG: LogKey = LogKey {
    topic: Uuid::from_u128(1),
    partition: 0,
};
const GROUP: StrBytes = StrBytes::from_static_str("g");
const SESSION_MS: i32 = 10_000;
const REBALANCE_MS: i32 = 30_000;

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
