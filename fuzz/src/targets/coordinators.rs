//! The records of `__consumer_offsets` and `__transaction_state`, and what consumers pass through the
//! group coordinator: subscriptions, assignments and patterns.

use std::ops::ControlFlow;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll, Waker};

use bytes::{BufMut, Bytes};
use dhara::config::Settings;
use dhara::fuzzing::groups::{self, Claim, Reply, Request};
use dhara::fuzzing::{Runtime, Setup, Table, transactions};
use dhara_replication::metadata::Image;
use dhara_replication::partitions::{Lead, Now, OwnLogs};
use dhara_storage::batch::{Builder, Codec, Header, Marker, Producer, visit_records};
use dhara_storage::{Error, LogKey};
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition as Assigned;
use kafka_protocol::messages::consumer_protocol_subscription::TopicPartition as Owned;
use kafka_protocol::messages::{ConsumerProtocolAssignment, ConsumerProtocolSubscription};
use kafka_protocol::protocol::{Encodable, StrBytes};
use uuid::Uuid;

use crate::Target;
use crate::rigs::create_topic;
use crate::tamper::{Tamperer, scripted};

const TOPIC: Uuid = Uuid::from_u128(2);
const LOG: LogKey = LogKey {
    topic: Uuid::from_u128(1),
    partition: 0,
};
const TIMEOUT_MS: i32 = 10_000;
const WEEK_MS: u64 = 7 * 24 * 3_600_000;

pub const TARGET: Target = Target {
    name: "coordinators",
    memory_bytes: 16 << 20,
    probes: &[
        scripted!(consumers),
        scripted!(group_records),
        scripted!(transaction_records),
    ],
};

static SETTINGS: LazyLock<Settings> = LazyLock::new(|| Settings::new([]).unwrap());

/// A log that commits at once.
#[derive(Clone, Default)]
struct Log {
    epoch: i32,
    batches: Vec<Vec<u8>>,
    end: i64,
}

impl OwnLogs for Log {
    fn lead(&self, _: LogKey) -> Option<Lead> {
        Some(Lead {
            epoch: self.epoch,
            start: 0,
            purged: 0,
            end: self.end,
            high_watermark: self.end,
            can_commit: true,
        })
    }

    fn append(&mut self, _: LogKey, batch: &[u8], _: Now) -> bool {
        let batch = [&self.end.to_be_bytes(), &batch[8..]].concat();
        self.end = Header::peek(&batch).unwrap().next_offset();
        self.batches.push(batch);
        true
    }

    fn append_marker(&mut self, _: LogKey, _: Now) -> Option<Marker> {
        None
    }

    fn poll_read(&mut self, _: LogKey, _: i64, _: &mut Context<'_>) -> Poll<Result<Bytes, Error>> {
        Poll::Ready(Ok(self.batches.concat().into()))
    }
}

impl Log {
    /// With each record's key and value passed through the tamperer. An empty value is a tombstone.
    fn tampered(&self, tamperer: &mut Tamperer<'_>) -> Self {
        let mut log = Self::default();
        for batch in &self.batches {
            let mut builder = Builder::new(Codec::None);
            let visited = visit_records::<()>(batch, 0, |record| {
                let [key, value] = [record.key, record.value].map(|part| {
                    let mut part = part.unwrap_or_default().to_vec();
                    tamperer.pass(&mut part);
                    Some(part).filter(|it| !it.is_empty())
                });
                let headers = Vec::from_iter(record.headers);
                builder.push_with_headers(0, key.as_deref(), value.as_deref(), &headers);
                ControlFlow::Continue(())
            });
            visited.unwrap();
            log.append(LOG, &builder.finish(), Now::default());
        }
        log
    }
}

struct Rig<B: Table> {
    runtime: Runtime<B, ()>,
    image: Arc<Image>,
    log: Log,
    now: Now,
}

fn setup() -> Setup {
    Setup {
        node: 1,
        shard: 0,
        shards: 1,
        commit_timeout_ms: 5_000,
        memory_bytes: 4 << 20,
        max_batch_bytes: Box::new(|_, _| 50_000),
    }
}

fn group_rig(log: Log) -> Rig<impl Table<Request = Request, Reply = Reply>> {
    Rig::new(groups::coordinator(setup(), SETTINGS.groups, 0), log)
}

fn transaction_rig(log: Log) -> Rig<impl Table<Request = transactions::Request>> {
    Rig::new(transactions::coordinator(setup(), &SETTINGS), log)
}

impl<B: Table> Rig<B> {
    fn new(runtime: Runtime<B, ()>, log: Log) -> Self {
        let mut image = Image::default();
        image.apply(&create_topic(LOG.topic, B::TOPIC, &[&[1]]), &mut Vec::new());
        image.apply(&create_topic(TOPIC, "t", &[&[1][..]; 4]), &mut Vec::new());
        let (image, now) = (Arc::new(image), Now::default());
        Self {
            runtime,
            image,
            log,
            now,
        }
    }

    /// Replays the log as a new leader does, and says whether it could.
    fn load(&mut self) -> bool {
        self.log.epoch += 1;
        (self.runtime).follow_image(Arc::clone(&self.image), &[LOG.topic, TOPIC], self.now);
        self.pass(0);
        self.runtime.list(&self.log, self.now).is_ok()
    }

    fn pass(&mut self, ms: u64) {
        self.now.steady_ms += ms;
        self.now.wall_ms += ms as i64;
        for _ in 0..3 {
            let cx = &mut Context::from_waker(Waker::noop());
            self.runtime.poll(&mut self.log, cx, self.now);
        }
    }

    /// The reply, if one comes at once and is no refusal.
    fn ask(&mut self, id: &'static str, request: B::Request) -> Option<B::Reply> {
        self.runtime.answers.clear();
        let taken = (self.runtime).submit((LOG, &id.into()), request, (), &self.log, self.now);
        taken.ok()?;
        self.pass(1);
        self.runtime.answers.pop()?.1.ok()
    }

    /// Lets every timeout pass. What it has written meanwhile, it can read.
    fn age_and_reload(&mut self) {
        assert!(self.load(), "{:?}", self.runtime.take_warning());
        for _ in 0..2 {
            // A long step alone would be taken for a pause, which renews every timeout.
            let next_ms = self.runtime.next_deadline_ms().unwrap_or(0);
            self.pass(next_ms.saturating_sub(self.now.steady_ms).min(WEEK_MS));
        }
        self.pass(WEEK_MS);
        assert!(self.load(), "{:?}", self.runtime.take_warning());
    }
}

fn versioned(message: &impl Encodable, version: i16, tamperer: &mut Tamperer<'_>) -> Bytes {
    let mut bytes = Vec::new();
    bytes.put_i16(version);
    message.encode(&mut bytes, version).unwrap();
    tamperer.pass(&mut bytes);
    bytes.into()
}

fn claim(member: impl Into<StrBytes>, epoch: i32) -> Claim {
    Claim {
        member: member.into(),
        instance: None,
        epoch,
    }
}

fn join(member: StrBytes, tamperer: &mut Tamperer<'_>) -> Request {
    let owned = (Owned::default().with_topic(StrBytes::from("t").into())).with_partitions(vec![0]);
    let subscription = (ConsumerProtocolSubscription::default().with_topics(vec!["t".into()]))
        .with_owned_partitions(vec![owned])
        .with_rack_id(Some("rack".into()));
    Request::Join(Box::new(groups::Join {
        member,
        instance: Some("instance".into()),
        client: Default::default(),
        session_ms: TIMEOUT_MS,
        rebalance_ms: TIMEOUT_MS,
        protocol_type: "consumer".into(),
        protocols: vec![groups::Protocol {
            name: "range".into(),
            metadata: versioned(&subscription, 3, tamperer),
        }],
        takes_id_first: false,
        can_skip_assignment: false,
    }))
}

fn commit(claim: Claim, expire_ms: Option<i64>) -> Request {
    let committed = groups::Committed {
        offset: 5,
        leader_epoch: 1,
        metadata: "note".into(),
        commit_ms: 0,
        expire_ms,
        topic_id: TOPIC,
    };
    Request::Commit(groups::Commit {
        claim,
        knows_epochs: true,
        offsets: vec![("t".into(), expire_ms.is_some().into(), committed)],
        transaction: None,
    })
}

/// A classic consumer forms a group, and one of the new protocol joins it by a pattern. Says whether
/// each step was granted.
fn form_group(
    rig: &mut Rig<impl Table<Request = Request, Reply = Reply>>,
    group: &'static str,
    tamperer: &mut Tamperer<'_>,
) -> bool {
    let first = match rig.ask(group, join(StrBytes::default(), tamperer)) {
        Some(Reply::Joined(it)) => claim(it.member_id, it.generation_id),
        _ => Claim::default(),
    };
    let assigned = Assigned::default().with_topic(StrBytes::from("t").into());
    let assignment = (ConsumerProtocolAssignment::default())
        .with_assigned_partitions(vec![assigned.with_partitions(vec![0, 1, 2, 3])]);
    let sync = groups::Sync {
        claim: first.clone(),
        protocol_type: None,
        protocol: None,
        assignments: [(first.member.clone(), versioned(&assignment, 3, tamperer))].into(),
    };
    let mut pattern = br"(?i)\Qt\E|[\w-.]{1,3}x*".to_vec();
    tamperer.pass(&mut pattern);
    let beat = groups::ConsumerHeartbeat {
        claim: claim("second", 0),
        rebalance_ms: Some(TIMEOUT_MS),
        topics: Some(Default::default()),
        pattern: Some(String::from_utf8_lossy(&pattern).into_owned().into()),
        owned: Some(Default::default()),
        ..Default::default()
    };
    let requests = [
        Request::Sync(sync.into()),
        commit(first.clone(), None),
        commit(first.clone(), Some(WEEK_MS as i64)),
        Request::DescribeClassic,
        Request::ConsumerHeartbeat(beat.into()),
        join(first.member, tamperer),
        Request::DescribeConsumer,
        Request::Fetch(claim("", -1), None, true),
    ];
    let refused = requests.map(|request| rig.ask(group, request).is_none());
    !refused.contains(&true)
}

fn consumers(tamperer: &mut Tamperer<'_>) -> bool {
    let mut rig = group_rig(Log::default());
    let is_granted = rig.load() && form_group(&mut rig, "g", tamperer);
    rig.age_and_reload();
    is_granted
}

fn group_records(tamperer: &mut Tamperer<'_>) -> bool {
    static WRITTEN: LazyLock<Log> = LazyLock::new(|| {
        let mut rig = group_rig(Log::default());
        assert!(rig.load() && form_group(&mut rig, "g", &mut Tamperer::default()));
        rig.ask(
            "classic",
            join(StrBytes::default(), &mut Tamperer::default()),
        );
        rig.pass(TIMEOUT_MS as u64 / 2);
        rig.log
    });
    let mut rig = group_rig(WRITTEN.tampered(tamperer));
    if !rig.load() {
        return false;
    }
    form_group(&mut rig, "g", &mut Tamperer::default());
    rig.age_and_reload();
    true
}

/// Takes each id one step further than the one before it, and says whether each step was granted.
fn transact(rig: &mut Rig<impl Table<Request = transactions::Request>>) -> bool {
    use transactions::Request::{Add, Describe, End, Init};
    let mut is_granted = true;
    for (id, name) in (0..).zip(["empty", "ongoing", "ending"]) {
        let producer = Producer { id, epoch: 0 };
        let steps = [
            Init {
                timeout_ms: TIMEOUT_MS,
                former: None,
                spare_id: id,
            },
            Add {
                producer,
                partitions: transactions::one_partition("t", 1),
                is_check: false,
            },
            End {
                producer,
                commits: true,
                bumps: true,
                spare_id: Some(9),
            },
        ];
        for request in steps.into_iter().take(id as usize + 1).chain([Describe]) {
            is_granted &= rig.ask(name, request).is_some();
        }
    }
    is_granted
}

fn transaction_records(tamperer: &mut Tamperer<'_>) -> bool {
    static WRITTEN: LazyLock<Log> = LazyLock::new(|| {
        let mut rig = transaction_rig(Log::default());
        assert!(rig.load() && transact(&mut rig));
        rig.log
    });
    let mut rig = transaction_rig(WRITTEN.tampered(tamperer));
    if !rig.load() {
        return false;
    }
    transact(&mut rig);
    rig.age_and_reload();
    true
}
