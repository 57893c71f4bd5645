//! How the journal shares the disk: its length follows its logs, and drains stay out of its way.

use std::collections::BTreeSet;

use dhara_storage::disk::SimDisk;
use dhara_storage::{BLOCK, Counters};

use crate::node::{LIMITS, Node, key, random_batch, start};

const LOGS: usize = 8;

fn counters(node: &Node) -> Counters {
    node.stores[0].counters()
}

/// Appends to every log in turn, and then cuts the power `steps` after the journal began to lengthen.
fn survives_a_cut(seed: u64, steps: usize) {
    let disk = SimDisk::new(seed);
    let mut node = disk.run(Node::start(disk.clone(), 1, seed)).unwrap();
    let mut random = fastrand::Rng::with_seed(seed);
    let mut logs = vec![Vec::new(); LOGS];
    let mut left = steps;
    for turn in 0.. {
        assert!(
            turn < 100_000,
            "seed {seed}: the journal was never lengthened"
        );
        let mut batch = random_batch(&mut random, 1500);
        if turn % 3 == 0 && node.try_append(key((turn % LOGS) as i32), &mut batch) {
            logs[turn % LOGS].push(batch);
        }
        node.step().unwrap();
        if counters(&node).journal_lengthenings > 0 {
            let Some(fewer) = left.checked_sub(1) else {
                break;
            };
            left = fewer;
        }
    }
    let ends = Vec::from_iter((0..LOGS as i32).map(|log| {
        let id = node.log(key(log));
        node.stores[0].offsets(id).acknowledged
    }));
    disk.lose_power();
    drop(node);
    let mut node = start(&disk).unwrap();
    for (log, (batches, end)) in (0..).zip(logs.iter().zip(ends)) {
        let (found, id) = (node.read_all(key(log)).unwrap(), node.log(key(log)));
        let is_whole = node.stores[0].offsets(id).end >= end && batches.starts_with(&found);
        assert!(is_whole, "seed {seed}, {steps} steps, log {log}");
    }
}

#[test]
fn nothing_is_lost_at_any_point_of_a_lengthening_on_any_lap() {
    for seed in 0..5 {
        for steps in (0..40).step_by(2).chain((50..1500).step_by(150)) {
            survives_a_cut(seed, steps);
        }
    }
}

#[test]
fn a_journal_stays_short_for_few_logs_or_on_a_tight_disk() {
    for (logs, spare_bytes, is_longer) in [
        (1, u64::MAX, false),
        (8, 1 << 16, false),
        (8, u64::MAX, true),
    ] {
        let disk = SimDisk::new(0);
        let mut node = disk.run(Node::start(disk.clone(), 1, 0)).unwrap();
        node.spare_bytes = spare_bytes;
        let mut random = fastrand::Rng::with_seed(1);
        for turn in 0..100 {
            node.append(key(turn % logs), random_batch(&mut random, 100));
        }
        let growth = node.stores[0].journal_growth_bytes();
        assert_eq!(growth > 0, is_longer, "{logs} logs, {spare_bytes} spare");
        assert!(growth + 64 * BLOCK as u64 <= LIMITS.longest_journal_bytes);
    }
}

#[test]
fn logs_that_ripen_together_are_drained_with_pauses_between() {
    let disk = SimDisk::new(0);
    let mut node = disk.run(Node::start(disk.clone(), 1, 0)).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..LIMITS.thresholds.drain_bytes.div_ceil(6000) {
        for log in 0..4 {
            let mut batch = random_batch(&mut random, 6000);
            node.run_until("room", |node| node.try_append(key(log), &mut batch));
        }
        node.run_until("acknowledgements", |node| {
            (0..4).all(|log| node.is_caught_up(key(log)))
        });
    }
    let mut drains = Vec::new();
    node.run_until("three drains", |node| {
        let drained = counters(node).drained_bytes;
        if drained > drains.last().map_or(0, |&(_, bytes)| bytes) {
            drains.push((node.now_ms, drained));
        }
        drains.len() == 3
    });
    // The clock moves only while the disk is idle.
    assert!(drains.is_sorted_by(|a, b| a.0 < b.0), "{drains:?}");
    assert!(node.now_ms < LIMITS.idle_ms, "{drains:?}");
}

#[test]
fn a_narrow_window_cuts_a_large_write_into_pieces_that_bypass_the_journal() {
    for (window_bytes, expected) in [(None, 1..=1), (Some(4 * BLOCK), 4..=6)] {
        let disk = SimDisk::new(0);
        let mut node = disk.run(Node::start(disk.clone(), 1, 0)).unwrap();
        node.window_bytes = window_bytes;
        let mut batch = random_batch(&mut fastrand::Rng::with_seed(1), 100_000);
        assert!(node.try_append(key(0), &mut batch));
        let mut totals = BTreeSet::new();
        node.run_until("an acknowledgement", |node| {
            totals.insert(counters(node).direct_bytes);
            node.is_caught_up(key(0))
        });
        assert!(expected.contains(&(totals.len() - 1)), "{totals:?}");
        assert_eq!(totals.last(), Some(&((batch.len() / BLOCK * BLOCK) as u64)));
    }
}
