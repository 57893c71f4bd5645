//! One shard's partitions on a simulated disk and clock, with limits so small that a few kilobytes
//! roll segments and fill indexes. Each topic's name is its `cleanup.policy`.

use std::sync::Arc;
use std::task::{Context, Waker};

use bytes::Bytes;
use dhara_replication::link::{Envelope, Letter};
use dhara_replication::metadata::{Broker, FORMAT_LEVEL, Image, Liveness, Record};
use dhara_replication::partitions::{
    Acks, Append, Claim, Found, Intervals, LogSettings, Now, Partitions, Position, ProducerLimits,
    Reach, Scrubbing, Setup,
};
use dhara_storage::batch::{self, Batch, Builder, Codec, HEADER_BYTES, Header, Marker, Stamp};
use dhara_storage::disk::SimDisk;
use dhara_storage::{
    Allowance, BLOCK, Compaction, Error, Limits, LogKey, Plan, Retention, Rolling, Step, Store,
    Topic, recover,
};
use uuid::Uuid;

use super::{create_topic, profile};

pub const DELETE: Uuid = Uuid::from_u128(1);
pub const COMPACT: Uuid = Uuid::from_u128(2);
const SEGMENT_BYTES: u32 = 6_000;
const MEMORY_BYTES: usize = 1 << 20;
/// Above any file that these limits lead to.
const MAX_FILE_BYTES: usize = 4 << 20;
/// Far more than any script's work takes.
const MAX_STEPS: usize = 200_000;

pub struct Shard {
    pub disk: SimDisk,
    pub partitions: Partitions<SimDisk, usize>,
    pub now: Now,
    tickets: usize,
}

pub fn key(topic: Uuid) -> LogKey {
    let partition = 0;
    LogKey { topic, partition }
}

pub fn disk() -> SimDisk {
    let disk = SimDisk::new(1);
    disk.limit_files_to(MAX_FILE_BYTES);
    disk
}

/// Has nodes 1 and 2, and each topic's one partition on these.
pub fn image(deleting: &[i32], compacting: &[i32]) -> Image {
    let register = |node| {
        Record::RegisterBroker(Broker {
            profile: profile(node),
            epoch: node.into(),
            liveness: Liveness::Active,
        })
    };
    let mut image = Image::default();
    for record in [
        Record::RaiseFormatLevel(FORMAT_LEVEL),
        register(1),
        register(2),
        create_topic(DELETE, "delete", &[deleting]),
        create_topic(COMPACT, "compact", &[compacting]),
    ] {
        image.apply(&record, &mut Vec::new());
    }
    image
}

/// Two records, of one of three keys and a tombstone. Producer -1 is none.
pub fn sample(producer: i64, number: i32, value_bytes: usize) -> Builder {
    let mut builder = Builder::new(Codec::None);
    if producer >= 0 {
        builder.producer(producer, 0, 2 * number);
    }
    let (key, value) = ([number as u8 % 3], vec![7; value_bytes]);
    (builder.push(number.into(), Some(&key), Some(&value))).push(number.into(), Some(b"x"), None);
    builder
}

fn settings(policy: &str) -> LogSettings {
    LogSettings {
        relaxed: false,
        rolling: Rolling {
            segment_bytes: SEGMENT_BYTES,
            segment_ms: i64::MAX,
        },
        log_append_time: false,
        retention: (policy == "delete").then_some(Retention { ms: -1, bytes: -1 }),
        compaction: (policy == "compact").then_some(Compaction {
            min_dirty_ratio: 0.01,
            min_lag_ms: 0,
            max_lag_ms: i64::MAX,
            delete_retention_ms: 1_000,
            retention_ms: None,
            segment_bytes: SEGMENT_BYTES,
        }),
    }
}

impl Shard {
    /// Recovers the disk. The clock goes on from `now`.
    pub fn start(disk: &SimDisk, node: i32, image: &Image, now: Now) -> Result<Self, Error> {
        let plan = Plan {
            root: "/".into(),
            shards: 1,
            journal_bytes: 64 * BLOCK as u64,
            memory_bytes: MEMORY_BYTES,
            concurrency: 1,
            owner: &|_| 0,
            topic: &|_| Topic::Named("t".into()),
            seed: now.steady_ms,
            now_ms: now.wall_ms,
        };
        let (mut handovers, _) = disk.run(recover(disk, &plan))?;
        let mut limits = Limits::within(MEMORY_BYTES, 24);
        (limits.longest_journal_bytes, limits.cleaner_bytes) = (plan.journal_bytes, 8_000);
        let store = disk.run(Store::open(disk.clone(), handovers.remove(0), limits))?;
        let setup = Setup {
            node,
            shard: 0,
            shards: 1,
            settings_of: Box::new(|_, topic| settings(&topic.name)),
            allowance: Allowance::of(2 << 20),
            producers: ProducerLimits {
                memory_bytes: MEMORY_BYTES,
                expiration_ms: 60_000,
                check_interval_ms: 1_000,
            },
            aborts_per_page: 2,
            intervals: Intervals {
                retention_ms: 1_000,
                compaction_ms: Some(1_000),
            },
            scrubbing: Scrubbing {
                bytes_per_second: 1 << 30,
                interval_ms: 3_000,
            },
            max_lag_ms: 5_000,
            link_bytes: MEMORY_BYTES,
            max_batch_bytes: 20_000,
            reads: 1,
            min_spliced_bytes: 1_000,
            move_bytes_per_second: 1 << 20,
            pacers: Default::default(),
        };
        let mut shard = Self {
            disk: disk.clone(),
            partitions: Partitions::new(store, setup),
            now,
            tickets: 0,
        };
        shard.follow(image);
        Ok(shard)
    }

    pub fn follow(&mut self, image: &Image) {
        let image = Arc::new(image.clone());
        (self.partitions).follow_image(image, &[DELETE, COMPACT], self.now);
    }

    /// Lets time pass, and works until the disk is idle. Every transaction is allowed.
    pub fn pass(&mut self, ms: u64) -> Result<(), Error> {
        self.now.steady_ms += ms;
        self.now.wall_ms += ms as i64;
        let mut idle_polls = 0;
        for _ in 0..MAX_STEPS {
            let cx = &mut Context::from_waker(Waker::noop());
            self.partitions.poll(cx, self.now)?;
            let has_news = self.partitions.poll_background(cx, self.now);
            self.coordinate();
            self.disk.step();
            idle_polls = usize::from(self.disk.is_idle() && !has_news) * (idle_polls + 1);
            if idle_polls > 2 {
                return Ok(());
            }
        }
        panic!("the disk never comes to rest");
    }

    fn coordinate(&mut self) {
        for (_, envelope) in std::mem::take(&mut self.partitions.outbox.letters) {
            self.partitions.receive(envelope, self.now);
        }
        for question in std::mem::take(&mut self.partitions.outbox.for_coordinator) {
            if let Letter::Enrol {
                producer, nonce, ..
            } = question.letter
            {
                let answer = question.reply(Letter::Enrolled {
                    producer_id: producer.id,
                    nonce,
                    verdict: Ok(self.stamp()),
                });
                self.partitions.post(answer, self.now);
            }
        }
    }

    fn stamp(&self) -> Stamp {
        Stamp {
            coordinator_epoch: 0,
            serial: self.now.wall_ms,
        }
    }

    /// The other topic's leader stands in for the coordinator.
    pub fn produce(&mut self, topic: Uuid, builder: &Builder) {
        let whole = Bytes::from(builder.finish());
        let header = *Header::peek(&whole).unwrap();
        let claim = Claim {
            id: "id".into(),
            coordinator: key(if topic == DELETE { COMPACT } else { DELETE }),
            may_add: true,
        };
        let append = Append {
            key: key(topic),
            claim: header.is_transactional().then(|| claim.into()),
            batch: Batch {
                header,
                body: whole.slice(HEADER_BYTES..),
            },
        };
        self.tickets += 1;
        (self.partitions).produce(vec![append], Acks::All, 5_000, self.tickets, self.now);
    }

    pub fn end_transaction(&mut self, topic: Uuid, id: i64, commits: bool) {
        let marker = Marker {
            producer: batch::Producer { id, epoch: 0 },
            commits,
            stamp: self.stamp(),
        };
        let envelope = Envelope {
            from: key(if topic == DELETE { COMPACT } else { DELETE }),
            to: key(topic),
            letter: Letter::Mark {
                id: "id".into(),
                marker,
            },
        };
        self.partitions.post(envelope, self.now);
    }

    pub fn finish<T>(&self, step: Step<T>) -> Result<T, Error> {
        match step {
            Step::Ready(value) => Ok(value),
            Step::Later(io) => self.disk.run(io),
        }
    }

    /// What a consumer gets from an offset, or none if it gets an error or nothing.
    pub fn fetch(&mut self, topic: Uuid, offset: i64) -> Option<Bytes> {
        let reader = Position {
            offset,
            leader_epoch: -1,
        };
        let found = (self.partitions).locate(key(topic).into(), reader, Some(1), Reach::default());
        let (_, Found::Records(step)) = found.ok()? else {
            return None;
        };
        let span = self.finish(step).ok()?;
        let step = self.partitions.copy(key(topic), &span).ok()?;
        self.finish(step).ok()
    }

    /// Brings every log to rest, as a clean stop does.
    pub fn close(&mut self) -> Result<(), Error> {
        self.partitions.close(self.now);
        for _ in 0..1_000 {
            self.pass(100)?;
            if self.partitions.is_settled() {
                return Ok(());
            }
        }
        panic!("the logs never come to rest");
    }
}
