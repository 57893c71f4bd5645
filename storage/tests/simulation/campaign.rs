//! Seeded histories of appends, reads, truncations, deletions and faults, checked against a model.
//!
//! `SIMULATION_SEEDS=0..100000` runs other seeds than the first few hundred.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use dhara_storage::batch;
use dhara_storage::disk::SimDisk;
use dhara_storage::{Error, Event, LogKey, RELAXED_FLUSH_MS, Span, Step, Store};

use crate::node::{Digest, Node, ROLLING, aligning_batch, header, key, random_batch};

/// What one log was given, and how much of that it has promised to keep.
#[derive(Default)]
struct Model {
    batches: Vec<Vec<u8>>,
    acknowledged: usize,
    /// Less than `acknowledged` only in a relaxed log.
    flushed: usize,
}

/// A truncation that has not been reported yet.
struct Truncation {
    kept: usize,
    /// A span from before it, and a read of that span which has not ended.
    overtaken: Option<(Span, Step<Bytes>)>,
}

struct History {
    random: fastrand::Rng,
    disk: SimDisk,
    partitions: i32,
    models: BTreeMap<LogKey, Model>,
    /// Logs whose deletion has begun: after a crash they may be there in part, or gone.
    deleting: BTreeSet<LogKey>,
    truncating: BTreeMap<LogKey, Truncation>,
}

fn is_relaxed(key: LogKey) -> bool {
    key.partition % 5 == 4
}

/// Where a batch ends in its segment.
struct End {
    bytes: usize,
    is_first: bool,
}

fn segment_ends(batches: &[Vec<u8>]) -> std::vec::IntoIter<End> {
    let ends = batches.iter().scan(0, |bytes, batch| {
        let is_first = *bytes == 0 || *bytes + batch.len() > ROLLING.segment_bytes as usize;
        *bytes = batch.len() + if is_first { 0 } else { *bytes };
        Some(End {
            bytes: *bytes,
            is_first,
        })
    });
    ends.collect::<Vec<_>>().into_iter()
}

impl History {
    fn run(seed: u64) -> SimDisk {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut history = Self {
            partitions: *random.choice(&[1, 2, 5, 12, 110]).unwrap(),
            random,
            disk: SimDisk::new(seed),
            models: BTreeMap::new(),
            deleting: BTreeSet::new(),
            truncating: BTreeMap::new(),
        };
        for _ in 0..5 {
            let mut node = history.restart();
            history.disk.set_erratic(history.random.bool());
            if history.random.bool() {
                node.stores.iter_mut().for_each(Store::begin_scrub);
            }
            let failed = history.live(&mut node).is_err();
            let damage = node.stores.iter().flat_map(Store::damage).next();
            assert_eq!(damage, None, "the scrub takes sound batches for damaged");
            history.disk.set_erratic(false);
            history.disk.set_full(false);
            history.disk.set_failing(false);
            if !failed && history.random.u8(..4) == 0 {
                history.wind_down(&mut node);
            }
            drop(node);
            for (key, truncation) in std::mem::take(&mut history.truncating) {
                let model = history.models.get_mut(&key).unwrap();
                model.acknowledged = model.acknowledged.min(truncation.kept);
                model.flushed = model.flushed.min(truncation.kept);
            }
            if history.random.u8(..4) > 0 {
                history.lose_power();
            }
        }
        history.restart();
        history.disk
    }

    fn lose_power(&mut self) {
        self.disk.lose_power();
        for model in self.models.values_mut() {
            model.acknowledged = model.flushed;
        }
    }

    /// Recovers, through crashes of its own, and checks every log against what was promised.
    fn restart(&mut self) -> Node {
        let mut node = loop {
            let steps = match self.random.bool() {
                true => self.random.usize(..120 + 8 * self.partitions as usize),
                false => usize::MAX,
            };
            let start = Node::start(
                self.disk.clone(),
                self.random.usize(1..4),
                self.random.u64(..),
            );
            match self.disk.run_for(steps, start) {
                Some(started) => break started.unwrap(),
                None if self.random.bool() => self.lose_power(),
                None => {}
            }
        };
        for key in (0..self.partitions).map(key) {
            let (found, id) = (node.read_all(key).unwrap(), node.log(key));
            let model = self.models.entry(key).or_default();
            if !self.deleting.remove(&key) {
                assert!(
                    found.len() >= model.acknowledged,
                    "{key:?} lost acknowledged batches"
                );
            }
            assert!(
                model.batches.starts_with(&found),
                "{key:?} has other batches than were given"
            );
            assert_eq!(*node.store(key).state(id), Digest::of(&found), "{key:?}");
            // Readers can see all that recovery kept, so from now on it must stay.
            (model.acknowledged, model.flushed, model.batches) = (found.len(), found.len(), found);
        }
        let on_disk: usize = (self.disk.files().iter())
            .filter(|(path, _)| path.extension().is_some_and(|suffix| suffix == "log"))
            .flat_map(|(_, segment)| batch::batches(segment))
            .count();
        let kept: usize = self.models.values().map(|model| model.batches.len()).sum();
        assert_eq!(
            on_disk, kept,
            "batches that were cut are still in the segments"
        );
        node
    }

    fn live(&mut self, node: &mut Node) -> Result<(), Error> {
        let large_percent = *self.random.choice(&[0, 5, 40]).unwrap();
        let pace = *self.random.choice(&[1, 4, 16]).unwrap();
        let truncations = 120..120 + *self.random.choice(&[0, 15, 100]).unwrap();
        let deletions = 990 + *self.random.choice(&[0, 7, 7]).unwrap()..1000;
        for _ in 0..self.random.usize(..500) {
            let key = key(self.random.i32(0..self.partitions));
            match self.random.u32(..1000) {
                _ if self.deleting.contains(&key) => {}
                0 => self.disk.set_failing(true),
                1..5 => self.disk.set_full(true),
                5..30 => self.disk.set_full(false),
                roll if deletions.contains(&roll) => {
                    let id = node.log(key);
                    node.store(key).delete(id);
                    node.logs.remove(&key);
                    self.truncating.remove(&key);
                    self.deleting.insert(key);
                }
                30..55 => node.now_ms += self.random.u64(..2_000),
                _ if self.truncating.contains_key(&key) => {
                    (0..4).try_for_each(|_| node.step())?;
                    self.take_events(node);
                }
                roll if truncations.contains(&roll) => self.truncate(node, key),
                55..120 => self.check_reads(node, key),
                _ => self.append(node, key, large_percent),
            }
            for _ in 0..self.random.usize(..=pace) {
                node.step()?;
                self.take_events(node);
            }
        }
        Ok(())
    }

    fn append(&mut self, node: &mut Node, key: LogKey, large_percent: u8) {
        let bytes = match self.random.u8(..100) < large_percent {
            true => self.random.usize(..60_000),
            false => *self.random.choice(&[0, 100, 900, 3_000, 4_018]).unwrap(),
        };
        let (mut batch, id) = (random_batch(&mut self.random, bytes), node.log(key));
        // A direct write that leaves nothing for the journal is a case of its own.
        if bytes > 10_000 && self.random.bool() {
            let last = segment_ends(&self.models[&key].batches).next_back();
            batch = aligning_batch(&mut self.random, last.map_or(0, |end| end.bytes), bytes);
        }
        node.store(key).set_relaxed(id, is_relaxed(key));
        if node.try_append(key, &mut batch) {
            self.models.get_mut(&key).unwrap().batches.push(batch);
        }
    }

    fn truncate(&mut self, node: &mut Node, key: LogKey) {
        let (id, batches) = (node.log(key), &self.models[&key].batches);
        let kept = match self.random.u8(..10) {
            0 => 0,
            1 => segment_ends(batches)
                .rposition(|end| end.is_first)
                .unwrap_or(0),
            2 | 3 => self.random.usize(..=batches.len()),
            _ => batches.len().saturating_sub(self.random.usize(..4)),
        };
        let (mut offset, mut overtaken) = (node.store(key).offsets(id).end, None);
        if let Some(first_cut) = batches.get(kept).map(|batch| header(batch)) {
            if self.random.bool() {
                self.disk.set_full(false);
                let offsets = self.random.i64(0..offset)..offset;
                let span = node.locate(key, offsets, 10_000).unwrap();
                let read = node.store(key).read(id, &span);
                overtaken = Some((span, read));
            }
            offset = (self.random).i64(first_cut.base_offset()..first_cut.next_offset());
        }
        node.store(key).truncate(id, offset);
        self.truncating.insert(key, Truncation { kept, overtaken });
    }

    fn take_events(&mut self, node: &mut Node) {
        for (shard, event) in std::mem::take(&mut node.events) {
            match event {
                Event::Deleted(key) => {
                    self.deleting.remove(&key);
                    self.models.insert(key, Model::default());
                }
                Event::Advanced(id) => {
                    let key = node.key_of(shard, id).unwrap();
                    let end = node.store(key).offsets(id).acknowledged;
                    let model = self.models.get_mut(&key).unwrap();
                    model.acknowledged =
                        (model.batches).partition_point(|b| header(b).next_offset() <= end);
                    if !is_relaxed(key) {
                        model.flushed = model.acknowledged;
                    }
                }
                Event::Truncated(id) => {
                    if let Some(key) = node.key_of(shard, id) {
                        self.handle_truncated(node, key);
                    }
                }
                Event::Starved(_) => {}
                event => panic!("{event:?} with no upkeep"),
            }
        }
    }

    fn handle_truncated(&mut self, node: &mut Node, key: LogKey) {
        let Truncation { kept, overtaken } = self.truncating.remove(&key).expect("asked for");
        let (id, model) = (node.log(key), self.models.get_mut(&key).unwrap());
        if kept < model.batches.len() {
            model.batches.truncate(kept);
            (model.acknowledged, model.flushed) = (kept, kept);
            assert!(node.is_caught_up(key));
        }
        let end = (model.batches.last()).map_or(0, |batch| header(batch).next_offset());
        assert_eq!(node.store(key).offsets(id).end, end);
        assert_eq!(*node.store(key).state(id), Digest::of(&model.batches));
        if let Some((span, read)) = overtaken {
            let again = node.store(key).read(id, &span);
            assert!(matches!(node.finish(again), Err(Error::Stale)));
            if let Step::Later(_) = read {
                assert!(matches!(node.finish(read), Err(Error::Stale)));
            }
        }
    }

    fn check_reads(&mut self, node: &mut Node, key: LogKey) {
        let model = &self.models[&key];
        if model.batches.is_empty() {
            return;
        }
        // An index that a power cut lost cannot be made again on a full disk.
        self.disk.set_full(false);
        let first = self.random.usize(..model.batches.len());
        let within = &model.batches[first..=self.random.usize(first..model.batches.len())];
        let (wanted, last) = (header(&within[0]), header(&within[within.len() - 1]));
        let offset = self.random.i64(wanted.base_offset()..wanted.next_offset());
        let found = node.read(key, offset..last.next_offset(), self.random.usize(..30_000));
        let found = found.unwrap();
        assert!(
            !found.is_empty() && within.starts_with(&found),
            "{key:?} at {offset}"
        );

        let visible = &model.batches[..model.acknowledged];
        let (id, timestamp) = (node.log(key), self.random.i64(90_000..100_100));
        let is_late = |batch: &&[u8]| header(batch).max_timestamp() >= timestamp;
        let found = node.store(key).locate_time(id, timestamp, 0).map(|step| {
            let span = node.finish(step).unwrap();
            let step = node.store(key).read(id, &span);
            let bytes = node.finish(step).unwrap();
            let found = batch::batches(&bytes).map(|(_, batch)| batch).find(is_late);
            found.expect("the span has the batch").to_vec()
        });
        assert_eq!(
            found.as_deref(),
            visible.iter().map(Vec::as_slice).find(is_late)
        );
        let greatest = visible
            .iter()
            .map(|batch| header(batch).max_timestamp())
            .max();
        assert_eq!(node.store(key).max_timestamp(id), greatest);
    }

    /// With no more faults, every append is acknowledged and flushed, and new ones are let in.
    fn wind_down(&mut self, node: &mut Node) {
        let closes = self.random.bool();
        if closes && self.random.bool() {
            node.close();
        }
        node.run_until("truncations", |node| {
            self.take_events(node);
            self.truncating.is_empty()
        });
        node.run_until("room", |node| {
            node.stores.iter_mut().all(|store| store.admits(70_000))
        });
        let keys: Vec<_> = node.logs.keys().copied().collect();
        node.run_until("acknowledgements", |node| {
            keys.iter().all(|key| node.is_caught_up(*key))
        });
        let flushed_ms = node.now_ms + RELAXED_FLUSH_MS;
        node.run_until("a flush", |node| node.now_ms >= flushed_ms);
        if closes {
            node.close();
        }
        self.take_events(node);
        for model in self.models.values_mut() {
            model.flushed = model.acknowledged;
        }
    }
}

pub fn for_each_seed(default: &str, run: fn(u64)) {
    let seeds = std::env::var("SIMULATION_SEEDS").unwrap_or(default.into());
    let (first, end) = seeds.split_once("..").expect("seeds like 0..300");
    for seed in first.parse::<u64>().unwrap()..end.parse().unwrap() {
        let outcome = std::panic::catch_unwind(|| run(seed));
        assert!(
            outcome.is_ok(),
            "replay with SIMULATION_SEEDS={seed}..{}",
            seed + 1
        );
    }
}

#[test]
fn acknowledged_batches_survive_kills_power_cuts_and_crashes_in_recovery() {
    for_each_seed("0..200", |seed| drop(History::run(seed)));
}

#[test]
fn a_seed_replays_identically() {
    for seed in 0..4 {
        assert!(
            History::run(seed).files() == History::run(seed).files(),
            "seed {seed}"
        );
    }
}
