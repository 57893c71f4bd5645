//! The state machine over the production store, on a simulated disk and clock.

mod links;

use std::sync::Arc;
use std::task::{Context, Waker};

use bytes::Bytes;
use dhara_storage::batch::{Batch, Builder, Codec, HEADER_BYTES, Header, Marker, Producer, Stamp};
use dhara_storage::disk::SimDisk;
use dhara_storage::{Allowance, BLOCK, Limits, LogKey, Plan, Rolling, Store, recover};
use kafka_protocol::ResponseError::{self, *};
use uuid::Uuid;

use super::{
    Acks, Append, Intervals, LogSettings, Now, Partitions, ProducerLimits, Scrubbing, Setup,
};
use crate::metadata::{Image, Partition, Record, Tombstone, Topic};
use crate::replica::PRODUCER_BYTES;

const TOPIC: Uuid = Uuid::from_u128(1);
const TIMEOUT_MS: u64 = 30_000;
/// Two of these do not fit in the store's memory together.
const LARGE: usize = 600_000;
const LINK_BYTES: usize = 1 << 20;
const PLAIN: (i64, i32) = (-1, -1);

type Written = Result<i64, ResponseError>;

fn key(partition: i32) -> LogKey {
    LogKey {
        topic: TOPIC,
        partition,
    }
}

/// A shard with two partitions, and memory for two producers.
struct Rig {
    disk: SimDisk,
    partitions: Partitions<SimDisk, usize>,
    now: Now,
    sent: usize,
}

impl Rig {
    fn new() -> Self {
        Self::on(1, &[1])
    }

    fn on(node: i32, replicas: &[i32]) -> Self {
        let disk = SimDisk::new(1);
        let plan = Plan {
            root: "/".into(),
            shards: 1,
            journal_bytes: 512 * BLOCK as u64,
            memory_bytes: 1 << 20,
            concurrency: 1,
            owner: &|_| 0,
            topic: &|_| dhara_storage::Topic::Named("t".into()),
            seed: 1,
            now_ms: 0,
        };
        let (mut handovers, _) = disk.run(recover(&disk, &plan)).unwrap();
        let store = Store::open(
            disk.clone(),
            handovers.remove(0),
            Limits::within(1 << 20, 24),
        );
        let limits = ProducerLimits {
            memory_bytes: 8 * PRODUCER_BYTES,
            expiration_ms: 86_400_000,
            check_interval_ms: 600_000,
        };
        let setup = Setup {
            node,
            shard: 0,
            shards: 1,
            settings_of: Box::new(|_, _| LogSettings {
                relaxed: false,
                rolling: Rolling {
                    segment_bytes: 1 << 27,
                    segment_ms: i64::MAX,
                },
                log_append_time: false,
                retention: None,
                compaction: None,
            }),
            allowance: Allowance::of(i64::MAX),
            producers: limits,
            aborts_per_page: 64,
            intervals: Intervals {
                retention_ms: 300_000,
                compaction_ms: None,
            },
            scrubbing: Scrubbing {
                bytes_per_second: 0,
                interval_ms: 0,
            },
            max_lag_ms: 5_000,
            link_bytes: LINK_BYTES,
            max_batch_bytes: LARGE + BLOCK,
            min_spliced_bytes: 64 << 10,
            reads: 1,
            move_bytes_per_second: 1 << 20,
            pacers: Default::default(),
        };
        let mut rig = Self {
            partitions: Partitions::new(disk.run(store).unwrap(), setup),
            disk,
            now: Now::default(),
            sent: 0,
        };
        rig.apply(&Record::CreateTopic(Arc::new(Topic {
            id: TOPIC,
            name: "t".into(),
            partitions: vec![Partition::new(replicas.into()); 2],
            overrides: Default::default(),
            past_durability: Default::default(),
        })));
        rig
    }

    fn apply(&mut self, record: &Record) {
        let mut image = Image::clone(&self.partitions.image);
        image.apply(record, &mut Vec::new());
        (self.partitions).follow_image(Arc::new(image), &[TOPIC], self.now);
    }

    /// Sends one record, from a producer at a sequence.
    fn send(&mut self, partition: i32, (producer, sequence): (i64, i32), bytes: usize) {
        let mut builder = Builder::new(Codec::None);
        let whole = builder
            .producer(producer, 0, sequence)
            .push(0, None, Some(&vec![0; bytes]))
            .finish();
        let batch = Batch {
            header: *Header::peek(&whole).unwrap(),
            body: Bytes::from(whole).slice(HEADER_BYTES..),
        };
        let appends = vec![Append {
            key: key(partition),
            batch,
            claim: None,
        }];
        self.partitions
            .produce(appends, Acks::All, TIMEOUT_MS, self.sent, self.now);
        self.sent += 1;
    }

    /// Lets time pass while the disk stands still.
    fn pass(&mut self, ms: u64) {
        self.now.steady_ms += ms;
        self.now.wall_ms += ms as i64;
        self.partitions
            .poll(&mut Context::from_waker(Waker::noop()), self.now)
            .unwrap();
    }

    fn run_until(&mut self, done: impl Fn(&Partitions<SimDisk, usize>) -> bool) {
        for _ in 0..100_000 {
            if done(&self.partitions) {
                return;
            }
            let is_busy = self.disk.step();
            self.pass(u64::from(!is_busy));
        }
        panic!("no progress");
    }

    /// Runs until all that was sent is answered, and gives the answers in the order of sending.
    fn answers(&mut self) -> Vec<Written> {
        self.run_until(|partitions| partitions.produces.is_empty());
        let mut answers = std::mem::take(&mut self.partitions.outbox.produced);
        answers.sort_by_key(|(ticket, _)| *ticket);
        answers
            .iter()
            .map(|(_, results)| results[0].map(|appended| appended.base_offset))
            .collect()
    }

    fn write(&mut self, partition: i32, producer: (i64, i32)) -> Written {
        self.send(partition, producer, 10);
        self.pass(0);
        self.answers()[0]
    }

    fn watch(&mut self, origin: usize, seen: &[(i32, i64)]) {
        let seen: Vec<_> = seen
            .iter()
            .map(|&(partition, end)| (key(partition), end))
            .collect();
        self.partitions.watch(&seen, origin);
    }

    fn woken(&mut self) -> Vec<usize> {
        self.partitions.outbox.woken.drain(..).collect()
    }
}

fn high_watermark(partitions: &Partitions<SimDisk, usize>) -> i64 {
    partitions.end(key(0).into(), false).unwrap().offset
}

#[test]
fn a_duplicate_is_answered_only_once_its_original_is_durable() {
    let mut rig = Rig::new();
    rig.send(0, (1, 0), 10);
    rig.send(0, (1, 0), 10);
    rig.pass(1_000);
    assert!(rig.partitions.outbox.produced.is_empty());
    rig.run_until(|partitions| !partitions.outbox.produced.is_empty());
    assert_eq!(high_watermark(&rig.partitions), 1);
    assert_eq!(rig.answers(), [Ok(0), Ok(0)]);
}

#[test]
fn appends_that_wait_for_room_keep_their_order() {
    let mut rig = Rig::new();
    for (sequence, bytes) in (0..).zip([LARGE, LARGE, 10, LARGE, 10]) {
        rig.send(0, (1, sequence), bytes);
    }
    let id = rig.partitions.ids[&key(0)];
    assert_eq!(rig.partitions.store.offsets(id).end, 1, "the others wait");
    assert_eq!(rig.answers(), [0, 1, 2, 3, 4].map(Ok));
}

#[test]
fn a_timeout_leaves_the_outcome_open_and_a_retry_settles_it() {
    let mut rig = Rig::new();
    rig.send(0, (1, 0), LARGE);
    rig.send(0, (1, 1), LARGE);
    rig.pass(TIMEOUT_MS - 1);
    assert!(rig.partitions.outbox.produced.is_empty());
    rig.pass(1_000);
    assert_eq!(rig.answers(), [Err(RequestTimedOut); 2]);
    // The first had its offset and lands. The second was still waiting for room, and is dropped.
    rig.run_until(|partitions| high_watermark(partitions) == 1);
    assert_eq!(
        [PLAIN, (1, 0), (1, 1)].map(|producer| rig.write(0, producer)),
        [Ok(1), Ok(0), Ok(2)]
    );
}

#[test]
fn a_full_disk_refuses_before_offsets_and_still_answers_duplicates() {
    let mut rig = Rig::new();
    assert_eq!(rig.write(0, (1, 0)), Ok(0));
    rig.partitions.setup.allowance = Allowance::of(0);
    let full = Err(KafkaStorageError);
    assert_eq!(
        [PLAIN, (1, 1), (1, 0), (2, 0)].map(|producer| rig.write(0, producer)),
        [full, full, Ok(0), full]
    );
    rig.partitions.setup.allowance = Allowance::of(i64::MAX);
    assert_eq!(
        [(1, 1), (2, 1), (2, 0), (2, 1)].map(|producer| rig.write(0, producer)),
        [Ok(1), full, Ok(2), Ok(3)]
    );
}

#[test]
fn spent_producer_memory_condenses_and_then_refuses_until_some_have_been_quiet() {
    let (mut rig, refused) = (Rig::new(), Err(KafkaStorageError));
    // A refusal sets off a sweep, so it stands only if the retry is refused too.
    let mut write = |after_ms, producer| {
        rig.pass(after_ms);
        rig.write(0, producer).or_else(|_| {
            rig.pass(100);
            rig.write(0, producer)
        })
    };
    // Strangers get seven eighths of the room: 42 condensed, and one more while it is whole.
    (0..43).for_each(|id| assert_eq!(write(0, (id, 0)), Ok(id)));
    let repeated = Err(kafka_protocol::ResponseError::DuplicateSequenceNumber);
    for (name, after_ms, producer, expected) in [
        ("a stranger", 0, (99, 0), refused),
        ("no producer", 0, PLAIN, Ok(43)),
        ("a condensed one's retry", 200_000, (0, 0), repeated),
        ("its next batch", 0, (0, 1), Ok(44)),
        ("the stranger, while others may retry", 0, (99, 0), refused),
        ("the stranger at last", 110_000, (99, 0), Ok(45)),
        ("the one that was kept", 0, (0, 1), repeated),
    ] {
        assert_eq!(write(after_ms, producer), expected, "{name}");
    }
}

#[test]
fn a_watch_fires_once_when_a_partition_commits_or_goes() {
    let mut rig = Rig::new();
    rig.watch(1, &[(0, 0), (1, 0)]);
    rig.watch(2, &[(1, 0)]);
    rig.watch(3, &[(0, 0)]);
    rig.partitions.cancel_watch(3);
    rig.send(0, PLAIN, 10);
    rig.pass(1_000);
    assert_eq!(rig.woken(), [0; 0], "nothing is durable yet");
    assert_eq!((rig.answers(), rig.woken()), (vec![Ok(0)], vec![1]));

    rig.watch(4, &[(1, 0), (0, 0)]);
    assert_eq!(rig.woken(), [4], "it had missed a commit");
    rig.send(1, PLAIN, 10);
    rig.apply(&Record::DeleteTopic {
        topic: TOPIC,
        tombstone: Tombstone {
            partitions: 2,
            holders: [1].into_iter().collect(),
            replica_counts: vec![2],
        },
    });
    assert_eq!(
        (rig.answers(), rig.woken()),
        (vec![Err(NotLeaderOrFollower)], vec![2])
    );
    rig.run_until(|partitions| partitions.outbox.removed == [TOPIC]);
}

#[test]
fn a_strangers_follow_up_is_refused_after_its_first_batch_was() {
    let (mut rig, refused) = (Rig::new(), Err(KafkaStorageError));
    rig.partitions.setup.allowance = Allowance::of(0);
    assert_eq!(rig.write(0, (1, 0)), refused);
    rig.partitions.setup.allowance = Allowance::of(i64::MAX);
    assert_eq!(
        [1, 0, 1].map(|at| rig.write(0, (1, at))),
        [refused, Ok(0), Ok(1)]
    );
}

#[test]
fn a_topic_that_the_metadata_lacks_keeps_its_records() {
    let mut rig = Rig::new();
    assert_eq!(rig.write(0, PLAIN), Ok(0));
    let known = Arc::clone(&rig.partitions.image);
    (rig.partitions).follow_image(Arc::default(), &[TOPIC], rig.now);
    assert_eq!(rig.write(0, PLAIN), Err(NotLeaderOrFollower));
    rig.partitions.follow_image(known, &[TOPIC], rig.now);
    assert_eq!(rig.write(0, PLAIN), Ok(1));
}

#[test]
fn markers_add_producers_only_while_there_is_room() {
    let mut rig = Rig::new();
    rig.run_until(|partitions| partitions.find_leader(key(0).into()).is_ok());
    let log = rig.partitions.ids[&key(0)];
    for id in 0..100 {
        let marker = Marker {
            producer: Producer { id, epoch: 0 },
            commits: true,
            stamp: Stamp {
                coordinator_epoch: 0,
                serial: id,
            },
        };
        rig.partitions.queue_marker(log, marker, None, rig.now);
    }
    rig.run_until(|partitions| high_watermark(partitions) > 0);
    assert_eq!(rig.partitions.producers(key(0)).unwrap().count(), 5);
}
