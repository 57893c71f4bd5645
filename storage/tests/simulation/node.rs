//! The production store and recovery, on a simulated disk and clock, with small limits so that a
//! few kilobytes roll segments, lap journals and rewrite checkpoints.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::task::{Context, Waker};

use dhara_storage::batch::{self, Builder, Codec, Header};
use dhara_storage::disk::SimDisk;
use dhara_storage::{
    BLOCK, Courtesy, Error, Event, Limits, LogId, LogKey, LogState, Plan, Report, Rolling, Span,
    Step, Store, Thresholds, Topic, recover, salvage,
};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub const ROLLING: Rolling = Rolling {
    segment_bytes: 200_000,
    segment_ms: i64::MAX,
};

pub const LIMITS: Limits = Limits {
    memory_bytes: 400_000,
    cleaner_bytes: 8_000,
    open_files: 24,
    thresholds: Thresholds {
        direct_bytes: 3 * BLOCK as u32,
        drain_bytes: 8 * BLOCK as u32,
        index_entries: 4,
        ahead_bytes: 1 << 20,
    },
    unchecked_bytes: 100_000,
    checkpoint_file_bytes: 12 * BLOCK as u64,
    journal_bytes_per_log: 40 * BLOCK as u64,
    longest_journal_bytes: 300 * BLOCK as u64,
    idle_ms: 1_500,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digest {
    /// Each batch's offset and size, so it is right only if each was applied once and in order.
    batches: Vec<(i64, usize)>,
    /// Not derived from batches.
    pub note: u32,
}

impl Digest {
    pub fn of(batches: &[Vec<u8>]) -> Self {
        let mut digest = Self::default();
        (batches.iter()).for_each(|batch| digest.apply(header(batch), &[], 0));
        digest
    }
}

impl LogState for Digest {
    fn apply(&mut self, batch: &Header, _body: &[u8], _now_ms: i64) {
        (self.batches).push((batch.base_offset(), batch.total_bytes()));
    }

    fn truncate(&mut self, offset: i64) {
        let kept = self.batches.iter().position(|batch| batch.0 == offset);
        self.batches.truncate(kept.expect("where a batch starts"));
    }
}

pub fn header(batch: &[u8]) -> &Header {
    Header::peek(batch).unwrap()
}

pub fn key(partition: i32) -> LogKey {
    LogKey {
        topic: Uuid::from_u128(1),
        partition,
    }
}

/// A batch of about `bytes` that no other call gives.
pub fn random_batch(random: &mut fastrand::Rng, bytes: usize) -> Vec<u8> {
    let mut builder = Builder::new(Codec::None);
    let records = random.usize(1..4);
    for _ in 0..records {
        let mut value = vec![0; bytes / records + 8];
        random.fill(&mut value);
        builder.push(random.i64(0..100_000), None, Some(&value));
    }
    builder.finish()
}

/// A batch that takes a log of `log_bytes` to a block boundary, after about `bytes`.
pub fn aligning_batch(random: &mut fastrand::Rng, log_bytes: usize, bytes: usize) -> Vec<u8> {
    let mut value = vec![0; bytes.max(10_000)];
    random.fill(&mut value);
    let build = |value: &[u8]| {
        Builder::new(Codec::None)
            .push(0, None, Some(value))
            .finish()
    };
    let missing = (log_bytes + build(&value).len()).wrapping_neg() % BLOCK;
    value.resize(value.len() + missing, 0);
    build(&value)
}

pub struct Node {
    pub disk: SimDisk,
    pub stores: Vec<Store<SimDisk, Digest>>,
    pub logs: BTreeMap<LogKey, LogId>,
    pub report: Report,
    /// Each with its shard.
    pub events: Vec<(usize, Event)>,
    pub now_ms: u64,
    pub wall_ms: i64,
    pub spare_bytes: u64,
    /// A store hears of the spare bytes, and so may lengthen its journal, once that has taken these.
    pub lengthens_after_bytes: u64,
    /// What direct writes are held to, as beside small commits.
    pub window_bytes: Option<usize>,
    pub rolling: Rolling,
}

impl Node {
    pub async fn start(disk: SimDisk, shards: usize, seed: u64) -> Result<Self, Error> {
        Self::start_by(disk, shards, seed, false).await
    }

    pub async fn start_by(
        disk: SimDisk,
        shards: usize,
        seed: u64,
        salvages: bool,
    ) -> Result<Self, Error> {
        let plan = Plan {
            root: "/".into(),
            shards,
            journal_bytes: (64 + seed % 3 * 23) * BLOCK as u64,
            memory_bytes: 50_000,
            concurrency: 4,
            owner: &|key| key.partition as usize % shards,
            topic: &|_| Topic::Named("t".into()),
            seed,
            now_ms: 0,
        };
        let (handovers, report) = match salvages {
            true => salvage(&disk, &plan).await?,
            false => recover(&disk, &plan).await?,
        };
        let mut stores = Vec::new();
        for handover in handovers {
            stores.push(Store::open(disk.clone(), handover, LIMITS).await?);
        }
        let logs = stores.iter().flat_map(Store::logs);
        Ok(Self {
            logs: logs.map(|(id, key)| (key, id)).collect(),
            disk,
            stores,
            report,
            events: Vec::new(),
            now_ms: 0,
            wall_ms: 0,
            spare_bytes: u64::MAX,
            lengthens_after_bytes: seed % 5 * 70 * BLOCK as u64,
            window_bytes: (seed % 4 == 3).then_some(4 * BLOCK),
            rolling: ROLLING,
        })
    }

    pub fn store(&mut self, key: LogKey) -> &mut Store<SimDisk, Digest> {
        let shard = key.partition as usize % self.stores.len();
        &mut self.stores[shard]
    }

    pub fn log(&mut self, key: LogKey) -> LogId {
        if !self.logs.contains_key(&key) {
            let id = self.store(key).create(key, "t");
            self.logs.insert(key, id);
        }
        self.logs[&key]
    }

    /// Appends a batch if there is room, and writes its offset into it.
    pub fn try_append(&mut self, key: LogKey, batch: &mut [u8]) -> bool {
        let (id, rolling, wall_ms) = (self.log(key), self.rolling, self.wall_ms);
        let store = self.store(key);
        if !store.admits(batch.len()) {
            return false;
        }
        let (header, body) = (*Header::peek(batch).unwrap(), &batch[batch::HEADER_BYTES..]);
        let offsets = store.append(id, header, body, rolling, wall_ms);
        batch[..8].copy_from_slice(&offsets.start.to_be_bytes());
        true
    }

    /// Lets one disk operation go on, or some time pass if there is none.
    pub fn step(&mut self) -> Result<(), Error> {
        if !self.disk.step() {
            self.now_ms += 5;
        }
        let cx = &mut Context::from_waker(Waker::noop());
        for (shard, store) in self.stores.iter_mut().enumerate() {
            let mut events = Vec::new();
            if store.counters().journal_bytes >= self.lengthens_after_bytes {
                store.set_spare_bytes(self.spare_bytes);
            }
            if let Some(bytes) = self.window_bytes {
                store.share_disk(Courtesy::narrowed_to(bytes));
            }
            if store.awaits_scrub() {
                store.allow_scrub();
            }
            store.poll_background(cx, self.spare_bytes, self.wall_ms);
            store.poll(cx, self.now_ms, &mut events)?;
            (self.events).extend(events.into_iter().map(|event| (shard, event)));
        }
        Ok(())
    }

    /// The key of a shard's log, unless it is deleted.
    pub fn key_of(&self, shard: usize, id: LogId) -> Option<LogKey> {
        let mut logs = self.stores[shard].logs();
        logs.find_map(|(other, key)| (other == id).then_some(key))
    }

    pub fn run_until(&mut self, what: &str, mut done: impl FnMut(&mut Self) -> bool) {
        for _ in 0..200_000 {
            if done(self) {
                return;
            }
            self.step().unwrap();
        }
        panic!("no progress towards {what}");
    }

    /// Appends a batch and waits for its acknowledgement.
    pub fn append(&mut self, key: LogKey, mut batch: Vec<u8>) -> Vec<u8> {
        self.run_until("room", |node| node.try_append(key, &mut batch));
        self.run_until("an acknowledgement", |node| node.is_caught_up(key));
        batch
    }

    pub fn is_caught_up(&mut self, key: LogKey) -> bool {
        let id = self.logs[&key];
        let offsets = self.store(key).offsets(id);
        offsets.acknowledged == offsets.end
    }

    pub fn close(&mut self) {
        self.stores.iter_mut().for_each(Store::close);
        self.run_until("rest", |node| node.stores.iter().all(Store::is_settled));
    }

    pub fn finish<T>(&self, step: Step<T>) -> Result<T, Error> {
        match step {
            Step::Ready(value) => Ok(value),
            Step::Later(io) => self.disk.run(io),
        }
    }

    pub fn locate(
        &mut self,
        key: LogKey,
        offsets: Range<i64>,
        max_bytes: usize,
    ) -> Result<Span, Error> {
        let id = self.logs[&key];
        let step = (self.store(key)).locate(id, offsets.start, offsets.end, max_bytes);
        self.finish(step)
    }

    /// The batches that one read gives, from the one that holds the first offset.
    pub fn read(
        &mut self,
        key: LogKey,
        offsets: Range<i64>,
        max_bytes: usize,
    ) -> Result<Vec<Vec<u8>>, Error> {
        let (id, offset) = (self.logs[&key], offsets.start);
        let span = self.locate(key, offsets.clone(), max_bytes)?;
        let step = self.store(key).read(id, &span);
        let bytes = self.finish(step)?;
        let whole: Vec<_> = batch::batches(&bytes).collect();
        assert_eq!(whole.iter().map(|b| b.1.len()).sum::<usize>(), bytes.len());
        let end = whole.last().expect("a batch").0.next_offset();
        assert!(end <= offsets.end && span.has_more == (end < offsets.end));
        let wanted = whole.into_iter().filter(|b| b.0.last_offset() >= offset);
        let wanted: Vec<_> = wanted.map(|(_, batch)| batch.to_vec()).collect();
        if span.is_sealed {
            let step = self.store(key).open_sealed(id, &span, offset);
            let sealed = self.finish(step)?;
            assert!(sealed.file.bytes(sealed.range) == wanted.concat());
        }
        Ok(wanted)
    }

    pub fn read_all(&mut self, key: LogKey) -> Result<Vec<Vec<u8>>, Error> {
        let id = self.log(key);
        let (mut offset, mut all) = (self.store(key).stored_from(id), Vec::new());
        let until = self.store(key).offsets(id).acknowledged;
        while offset < until {
            all.extend(self.read(key, offset..until, 70_000)?);
            offset = header(all.last().unwrap()).next_offset();
        }
        Ok(all)
    }
}

/// Recovers a disk for one shard.
pub fn start(disk: &SimDisk) -> Result<Node, Error> {
    disk.run(Node::start(disk.clone(), 1, fastrand::u64(..)))
}

/// A node whose log 0 has acknowledged `count` batches of about `bytes`.
pub fn node_with(count: usize, bytes: usize) -> (Node, Vec<Vec<u8>>) {
    let mut random = fastrand::Rng::with_seed(1);
    let mut node = start(&SimDisk::new(1)).unwrap();
    let batches = (0..count).map(|_| node.append(key(0), random_batch(&mut random, bytes)));
    let batches = batches.collect();
    (node, batches)
}

pub fn paths(disk: &SimDisk, suffix: &str) -> Vec<PathBuf> {
    let has_suffix = |path: &PathBuf| path.extension().is_some_and(|found| found == suffix);
    disk.files().into_keys().filter(has_suffix).collect()
}
