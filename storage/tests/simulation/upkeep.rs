//! Retention and compaction against a list of every record, through crashes.

use std::collections::{BTreeSet, HashMap};
use std::ops::ControlFlow;

use bytes::Bytes;
use dhara_storage::batch::{self, Builder, Codec, Header};
use dhara_storage::disk::SimDisk;
use dhara_storage::{
    Aging, Compaction, Error, Event, LogId, LogKey, Retention, Span, Spread, Step, Store,
};

use crate::campaign::for_each_seed;
use crate::node::{Digest, Node, header, key, paths, start};

const POLICY: Compaction = Compaction {
    min_dirty_ratio: 0.0,
    min_lag_ms: 0,
    max_lag_ms: i64::MAX,
    delete_retention_ms: 3_000,
    retention_ms: None,
    segment_bytes: 20_000,
};
pub const AT_ONCE: Aging = Aging {
    since_append_ms: -1,
    since_timestamp_ms: i64::MAX,
    without_timestamps_ms: i64::MAX,
};

fn log() -> LogKey {
    key(0)
}

fn is_needed(batch: &Header) -> bool {
    batch.base_offset() % 7 == 0
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Record {
    offset: i64,
    timestamp: i64,
    key: Vec<u8>,
    value: Option<Vec<u8>>,
}

fn records(batches: &[u8]) -> Vec<Record> {
    let mut all = Vec::new();
    for (_, batch) in batch::batches(batches) {
        assert!(batch::checksum_holds(batch));
        let visited = batch::visit_records(batch, 1 << 20, |it| {
            all.push(Record {
                offset: it.offset,
                timestamp: it.timestamp,
                key: it.key.unwrap().to_vec(),
                value: it.value.map(<[u8]>::to_vec),
            });
            ControlFlow::<()>::Continue(())
        });
        visited.unwrap();
    }
    all
}

struct History {
    random: fastrand::Rng,
    node: Node,
    policy: Compaction,
    keys: usize,
    wall_ms: i64,
    /// One for each offset.
    written: Vec<Record>,
    headers: Vec<Header>,
    acknowledged: i64,
    spread: Spread,
    /// The least and the most that the start may be after a crash.
    starts: (i64, i64),
    is_truncating: bool,
    /// A read that is left to be overtaken.
    slow_read: Option<(i64, Span, Step<Bytes>)>,
}

impl History {
    fn new(seed: u64) -> Self {
        let (mut random, disk) = (fastrand::Rng::with_seed(seed), SimDisk::new(seed));
        let mut node = disk.run(Node::start(disk.clone(), 1, seed)).unwrap();
        node.rolling.segment_bytes = 6_000;
        Self {
            node,
            policy: Compaction {
                min_lag_ms: *random.choice(&[0, 0, 1_000]).unwrap(),
                min_dirty_ratio: *random.choice(&[0.0, 0.5]).unwrap(),
                ..POLICY
            },
            keys: *random.choice(&[3, 40, 400]).unwrap(),
            random,
            wall_ms: 0,
            written: Vec::new(),
            headers: Vec::new(),
            acknowledged: 0,
            spread: Spread {
                committed: 0,
                everywhere: 0,
            },
            starts: (0, 0),
            is_truncating: false,
            slow_read: None,
        }
    }

    fn store(&mut self) -> (LogId, &mut Store<SimDisk, Digest>) {
        (self.node.log(log()), self.node.store(log()))
    }

    fn step(&mut self) -> Result<(), Error> {
        self.node.wall_ms = self.wall_ms;
        self.node.step()?;
        let id = self.node.log(log());
        for (_, event) in std::mem::take(&mut self.node.events) {
            match event {
                Event::Truncated(_) => {
                    self.is_truncating = false;
                    self.forget_after_end();
                }
                Event::Trimmed(_) => self.starts.0 = self.store().1.durable_start(id),
                Event::Compacted(_, Err(error)) => {
                    assert!(matches!(error, Error::Stale | Error::Io { .. }), "{error}");
                }
                _ => {}
            }
        }
        if !self.is_truncating {
            self.acknowledged = self.store().1.offsets(id).acknowledged;
        }
        Ok(())
    }

    fn step_until(&mut self, done: impl Fn(LogId, &Store<SimDisk, Digest>) -> bool) {
        let id = self.node.log(log());
        let is_done = (0..200_000).any(|_| self.step().map(|()| done(id, self.store().1)).unwrap());
        assert!(is_done, "no progress");
    }

    fn forget_after_end(&mut self) {
        let (id, store) = self.store();
        let end = store.offsets(id).end;
        assert!(end >= self.acknowledged, "acknowledged records are lost");
        self.written.truncate(end as usize);
        self.headers.retain(|it| it.base_offset() < end);
    }

    fn append(&mut self) {
        let random = &mut self.random;
        // Codecs are slow in a debug build.
        let codec = Codec::ALL.get(random.usize(..25)).copied();
        let mut builder = Builder::new(codec.unwrap_or(Codec::None));
        builder.producer(random.i64(0..3), 0, self.written.len() as i32);
        for _ in 0..random.usize(1..8) {
            // Some differ only in length, and one is empty.
            let number = random.usize(..self.keys);
            let key = format!(
                "{}{}",
                "k".repeat(number % 5 * 70),
                "0123456789".repeat(number / 5 % 2)
            );
            let key = key + &(number / 10).to_string()[usize::from(number < 10)..];
            let mut value = vec![0; *random.choice(&[0, 10, 300]).unwrap()];
            random.fill(&mut value);
            let value = (random.u8(..4) > 0).then_some(&value[..]);
            builder.push(
                self.wall_ms + random.i64(0..50),
                Some(key.as_bytes()),
                value,
            );
        }
        let mut batch = builder.finish();
        if self.node.try_append(log(), &mut batch) {
            self.written.extend(records(&batch));
            self.headers.push(*header(&batch));
        }
    }

    fn compact(&mut self) {
        let (policy, spread, now_ms) = (self.policy, self.spread, self.wall_ms);
        let (id, store) = self.store();
        store.compact(id, policy, spread, is_needed, Vec::new(), now_ms);
    }

    fn roll(&mut self) {
        let now_ms = self.wall_ms;
        let (id, store) = self.store();
        store.roll_if_aged(id, AT_ONCE, now_ms);
    }

    fn trim(&mut self) {
        let (committed, now_ms) = (self.spread.committed, self.wall_ms);
        let (retention, chosen) = match self.random.u8(..3) {
            0 => (
                Retention {
                    ms: 4_000,
                    bytes: -1,
                },
                0,
            ),
            1 => (
                Retention {
                    ms: -1,
                    bytes: 15_000,
                },
                0,
            ),
            _ => (
                Retention { ms: -1, bytes: -1 },
                self.random.i64(0..=committed),
            ),
        };
        let (id, store) = self.store();
        let (before, expiry) = (
            store.offsets(id).start,
            store.expiry(id, retention, committed, now_ms),
        );
        if expiry > before {
            let all = self.read_all();
            let (gone, kept) =
                all.split_at(all.partition_point(|it| header(it).base_offset() < expiry));
            let is_old = |it: &Record| it.offset < before || it.timestamp < now_ms - retention.ms;
            let (id, store) = self.store();
            let unacknowledged = store.log_bytes(id) as usize - all.concat().len();
            assert!(expiry <= committed);
            assert!(match (retention.ms, retention.bytes) {
                (0.., _) => records(&gone.concat()).iter().all(is_old),
                (_, bytes) => bytes >= 0 && kept.concat().len() + unacknowledged >= bytes as usize,
            });
        }
        self.starts.1 = self.starts.1.max(expiry.max(chosen));
        let (id, store) = self.store();
        store.raise_start(id, expiry.max(chosen), now_ms);
    }

    fn truncate(&mut self) {
        let uncommitted =
            (self.headers.iter()).filter(|it| it.base_offset() >= self.spread.committed);
        if let Some(offset) = self
            .random
            .choice(Vec::from_iter(uncommitted.map(Header::base_offset)))
        {
            (self.is_truncating, self.acknowledged) = (true, self.acknowledged.min(offset));
            let (id, store) = self.store();
            store.truncate(id, offset);
        }
    }

    /// Ends the read that was begun last time, and begins another.
    fn read_slowly(&mut self) {
        self.node.disk.set_full(false);
        let id = self.node.log(log());
        if let Some((offset, span, read)) = self.slow_read.take() {
            for step in [read, self.store().1.read(id, &span)] {
                match self.node.finish(step) {
                    Ok(bytes) => {
                        assert!(batch::batches(&bytes).any(|it| it.0.next_offset() > offset));
                        let is_true = |it: &Record| *it == self.written[it.offset as usize];
                        assert!(records(&bytes).iter().all(is_true));
                    }
                    Err(error) => assert!(matches!(error, Error::Moved | Error::Stale), "{error}"),
                }
            }
        }
        let offsets = self.store().1.stored_from(id)..self.spread.committed;
        if !offsets.is_empty() {
            let offset = self.random.i64(offsets.clone());
            let span = self.node.locate(log(), offset..offsets.end, 5_000).unwrap();
            let read = self.store().1.read(id, &span);
            self.slow_read = Some((offset, span, read));
        }
    }

    fn read_all(&mut self) -> Vec<Vec<u8>> {
        self.node.disk.set_full(false);
        self.node.read_all(log()).unwrap()
    }

    /// Checks that all which is missing may be, and gives what is left.
    fn check(&mut self) -> Vec<Record> {
        let all = self.read_all();
        let (id, store) = self.store();
        let (offsets, first, purged) = (store.offsets(id), store.stored_from(id), store.purged(id));
        assert!(first <= offsets.start && (self.starts.0..=self.starts.1).contains(&offsets.start));
        let found = records(&all.concat());
        assert!(found.is_sorted_by(|a, b| a.offset < b.offset));
        assert!(
            found
                .iter()
                .all(|it| *it == self.written[it.offset as usize])
        );

        let identity = |it: &Header| {
            (
                it.base_offset(),
                it.next_offset(),
                it.producer_id(),
                it.base_sequence(),
            )
        };
        let kept: BTreeSet<_> = all.iter().map(|it| identity(header(it))).collect();
        for it in self.headers.iter().filter(|it| is_needed(it)) {
            assert!(
                kept.contains(&identity(it))
                    || !(first..offsets.acknowledged).contains(&it.base_offset())
            );
        }

        let committed = &self.written[..self.spread.committed as usize];
        let last: HashMap<_, _> = committed.iter().map(|it| (&it.key, it.offset)).collect();
        let (mut rest, mut present) = (found.iter().peekable(), BTreeSet::new());
        for record in &self.written[first as usize..offsets.acknowledged as usize] {
            if rest.next_if_eq(&record).is_some() {
                present.insert(&record.key);
                continue;
            }
            let age_ms = self.wall_ms - record.timestamp;
            assert!(self.policy.min_lag_ms == 0 || age_ms >= self.policy.min_lag_ms);
            if last
                .get(&record.key)
                .is_none_or(|last| *last <= record.offset)
            {
                assert!(
                    record.value.is_none(),
                    "a latest value is lost: {}",
                    record.offset
                );
                assert!(
                    !present.contains(&record.key),
                    "a deleted key is back: {}",
                    record.offset
                );
                assert!(record.offset < self.spread.everywhere.min(purged));
                assert!(age_ms + 50 >= self.policy.delete_retention_ms);
            }
        }
        let (time, from) = (
            self.random.i64(0..=self.wall_ms),
            self.random.i64(first..=offsets.end),
        );
        let expected = found
            .iter()
            .find(|it| it.offset >= from && it.timestamp >= time);
        assert_eq!(self.search(time, from), expected.map(|it| it.offset));
        found
    }

    fn search(&mut self, time: i64, mut from: i64) -> Option<i64> {
        let id = self.node.log(log());
        loop {
            let step = self.store().1.locate_time(id, time, from)?;
            let span = self.node.finish(step).unwrap();
            let step = self.store().1.read(id, &span);
            let before = from;
            for (header, batch) in batch::batches(&self.node.finish(step).unwrap()) {
                if let Some((offset, _)) =
                    batch::first_at_or_after(batch, time, before, 1 << 20).unwrap()
                {
                    return Some(offset);
                }
                from = header.next_offset();
            }
            assert!(from > before);
        }
    }

    fn live(&mut self, has_trims: bool) -> Result<(), Error> {
        let pace = *self.random.choice(&[2, 10, 60]).unwrap();
        for _ in 0..self.random.usize(..250) {
            self.wall_ms += self.random.i64(0..100);
            match self.random.u32(..200) {
                0 => self.node.disk.set_full(true),
                1..8 => self.node.disk.set_full(false),
                _ if self.is_truncating => {}
                8 => self.store().1.stop_compacting(),
                9..12 => self.truncate(),
                12..16 if has_trims => self.trim(),
                16..20 => self.roll(),
                20..24 => drop(self.check()),
                24..34 => self.read_slowly(),
                34..54 => self.spread.committed = self.acknowledged,
                54..60 => self.spread.everywhere = self.spread.committed,
                60..80 => self.compact(),
                _ => self.append(),
            }
            (0..self.random.usize(..=pace)).try_for_each(|_| self.step())?;
        }
        if self.random.u8(..4) == 0 {
            self.node.disk.set_failing(true);
            (0..50).try_for_each(|_| self.step())?;
        }
        Ok(())
    }

    fn crash(&mut self, loses_power: bool) {
        let (disk, rolling) = (self.node.disk.clone(), self.node.rolling);
        (self.slow_read, self.is_truncating) = (None, false);
        self.node.stores.clear();
        disk.set_full(false);
        disk.set_failing(false);
        if loses_power {
            disk.lose_power();
        }
        let (shards, seed) = (self.random.usize(1..3), self.random.u64(..));
        self.node = disk.run(Node::start(disk.clone(), shards, seed)).unwrap();
        self.node.rolling = rolling;
        self.forget_after_end();
        self.check();
    }

    /// Seals, commits and lets every record have its time.
    fn ripen(&mut self) {
        self.roll();
        self.step_until(|_, store| store.is_settled());
        (self.spread.committed, self.spread.everywhere) = (self.acknowledged, self.acknowledged);
        (self.policy.min_dirty_ratio, self.wall_ms) = (0.0, self.wall_ms + 10_000);
    }

    /// Without faults, only each key's value stays, and no file that the log does not need.
    fn settle(&mut self) {
        for _ in 0..2 {
            self.ripen();
            self.compact();
            self.step_until(|_, store| store.is_settled());
        }
        let found = self.check();
        let keys: BTreeSet<_> = found
            .iter()
            .filter(|it| it.value.is_some())
            .map(|it| &it.key)
            .collect();
        assert_eq!(keys.len(), found.len());
        let (disk, (id, store)) = (self.node.disk.clone(), self.store());
        let (files, segments) = (disk.files(), paths(&disk, "log"));
        let sizes = Vec::from_iter(segments.iter().map(|path| files[path].len() as u64));
        assert_eq!(
            sizes.iter().sum::<u64>(),
            store.log_bytes(id),
            "{segments:?}"
        );
        assert!(
            sizes.iter().filter(|it| **it == 0).count() <= 1,
            "{segments:?}"
        );
        let has_segment =
            |path: &std::path::PathBuf| segments.contains(&path.with_extension("log"));
        assert!(paths(&disk, "index").iter().all(has_segment));
        assert!(!files.keys().any(|path| path.ends_with("0.keys.draft")));
    }
}

#[test]
fn every_latest_value_survives_and_no_deleted_key_returns() {
    for_each_seed("0..40", |seed| {
        let mut history = History::new(seed);
        for _ in 0..4 {
            history.node.disk.set_erratic(history.random.bool());
            let outcome = history.live(seed % 3 == 0);
            assert!(matches!(outcome, Ok(()) | Err(Error::Io { .. })));
            history.node.disk.set_erratic(false);
            let loses_power = history.random.u8(..4) > 0;
            history.crash(loses_power);
        }
        history.settle();
    });
}

/// A log with values to drop, tombstones that have had their time, and segments to merge.
fn ripe_history() -> History {
    let mut history = History::new(1);
    (history.keys, history.policy) = (40, POLICY);
    for round in 0..2 {
        for _ in 0..25 {
            history.append();
            history.step().unwrap();
        }
        history.ripen();
        if round == 0 {
            history.compact();
            history.step_until(|_, store| store.is_settled());
        }
    }
    history
}

#[test]
fn a_power_cut_at_each_step_of_a_compaction_or_an_expiry_leaves_the_old_or_the_new() {
    for is_expiry in [false, true] {
        let mut outcomes = BTreeSet::new();
        for steps in 0.. {
            let mut history = ripe_history();
            let (start, now_ms) = (history.acknowledged - 20, history.wall_ms);
            if is_expiry {
                history.starts.1 = start;
                let (id, store) = history.store();
                store.raise_start(id, start, now_ms);
            } else {
                history.compact();
            }
            (0..steps).for_each(|_| history.step().unwrap());
            let is_over = history.store().1.is_settled();
            history.crash(true);
            outcomes.insert(history.check().len());
            history.settle();
            if is_over {
                break;
            }
        }
        assert!(outcomes.len() >= 2, "nothing was dropped");
    }
}

#[test]
fn a_damaged_segment_is_not_compacted_and_nothing_is_dropped_for_it() {
    let mut history = ripe_history();
    let (disk, before) = (history.node.disk.clone(), history.check());
    let files = disk.files();
    let last = paths(&disk, "log")
        .into_iter()
        .rfind(|path| !files[path].is_empty())
        .unwrap();
    let flip = |bytes: &mut Vec<u8>| *bytes.last_mut().unwrap() ^= 1;
    disk.damage(&last, flip);
    history.compact();
    history.node.run_until("a failure", |node| {
        (node.events.iter())
            .any(|it| matches!(it.1, Event::Compacted(_, Err(Error::Unsound { .. }))))
    });
    disk.damage(&last, flip);
    // A start forgets the damage, which otherwise keeps readers away until the scrub looks again.
    history.crash(false);
    assert_eq!(history.check(), before);
}

#[test]
fn a_compaction_leaves_the_last_of_the_disk_to_appends() {
    let mut history = ripe_history();
    let before = history.check();
    history.node.spare_bytes = 1_000;
    history.compact();
    history.node.run_until("a shortage", |node| {
        (node.events.iter())
            .any(|it| matches!(&it.1, Event::Compacted(_, Err(error)) if error.is_shortage()))
    });
    assert_eq!(history.check(), before);
}

#[test]
fn a_log_that_begins_late_keeps_its_beginning() {
    let disk = SimDisk::new(1);
    let mut node = start(&disk).unwrap();
    let id = node.log(log());
    node.store(log()).begin_at(id, 5_000, 6_000);
    node.run_until("a beginning", |node| {
        (node.events.iter()).any(|it| matches!(it.1, Event::Truncated(_)))
    });
    for end in 5_000..5_003 {
        drop(node);
        disk.lose_power();
        node = start(&disk).unwrap();
        let (id, store) = (node.log(log()), node.store(log()));
        assert_eq!(
            (
                store.offsets(id).start,
                store.offsets(id).end,
                store.purged(id)
            ),
            (5_000, end, 6_000)
        );
        assert_eq!(node.read_all(log()).unwrap().len() as i64, end - 5_000);
        node.append(
            log(),
            Builder::new(Codec::None).push(0, None, None).finish(),
        );
    }
}
