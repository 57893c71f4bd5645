//! Short named cases of truncation, and of a log that is deleted and created again.

use dhara_storage::disk::SimDisk;
use dhara_storage::{Error, Event, LogKey, Step};

use crate::node::{
    Digest, Node, aligning_batch, header, key, node_with, paths, random_batch, start,
};

fn begin(node: &mut Node, key: LogKey, first_cut: &[u8]) {
    let id = node.log(key);
    node.events.clear();
    (node.store(key)).truncate(id, header(first_cut).base_offset());
}

fn truncated(node: &Node) -> usize {
    let events = node.events.iter();
    events
        .filter(|e| matches!(e.1, Event::Truncated(_)))
        .count()
}

/// Truncates log 0 and its model to `kept` batches.
fn truncate(node: &mut Node, batches: &mut Vec<Vec<u8>>, kept: usize) {
    begin(node, key(0), &batches[kept]);
    node.run_until("the truncation", |node| truncated(node) == 1);
    batches.truncate(kept);
}

fn delete(node: &mut Node) {
    let id = node.logs.remove(&key(0)).unwrap();
    node.stores[0].delete(id);
    node.run_until("the deletion", |node| {
        matches!(node.events.last(), Some((_, Event::Deleted(_))))
    });
}

fn append(node: &mut Node, batches: &mut Vec<Vec<u8>>, count: usize, bytes: usize) {
    let mut random = fastrand::Rng::with_seed((batches.len() + bytes) as u64);
    batches.extend((0..count).map(|_| node.append(key(0), random_batch(&mut random, bytes))));
}

/// Cuts the power, and gives log 0 as recovery finds it, having checked its state.
fn after_power_cut(node: Node) -> (Node, Vec<Vec<u8>>) {
    let disk = { node }.disk;
    disk.lose_power();
    let mut node = start(&disk).unwrap();
    let found = node.read_all(key(0)).unwrap();
    let state = node.stores[0].state(node.logs[&key(0)]);
    assert_eq!(*state, Digest::of(&found));
    (node, found)
}

fn stored(disk: &SimDisk) -> Vec<u8> {
    let files = disk.files();
    let segments = paths(disk, "log").into_iter();
    segments.flat_map(|path| files[&path].clone()).collect()
}

fn assert_each_is_found(node: &mut Node, batches: &[Vec<u8>]) {
    for batch in batches {
        let offsets = header(batch).base_offset()..header(batch).next_offset();
        assert!(node.read(key(0), offsets, 0).unwrap() == [batch.clone()]);
    }
}

#[test]
fn a_truncation_leaves_exact_files_that_take_appends() {
    // A segment holds 64 of these batches.
    for (name, kept, segments) in [
        ("the last batch", 149, 3),
        ("the last segment's start", 128, 3),
        ("a sealed segment's last batch", 127, 2),
        ("inside a sealed segment", 30, 1),
        ("before the first index entry", 1, 1),
        ("everything", 0, 1),
    ] {
        let (mut node, mut batches) = node_with(150, 3_000);
        truncate(&mut node, &mut batches, kept);
        assert!(stored(&node.disk) == batches.concat(), "{name}");
        assert_eq!(paths(&node.disk, "log").len(), segments, "{name}");
        append(&mut node, &mut batches, 50, 5_000);
        assert_each_is_found(&mut node, &batches);
        assert!(after_power_cut(node).1 == batches, "{name}");
    }
}

#[test]
fn a_power_cut_at_any_step_leaves_the_old_log_or_the_truncated_one() {
    for kept in [0, 3, 11] {
        for steps in 0.. {
            let (mut node, mut batches) = (start(&SimDisk::new(steps)).unwrap(), Vec::new());
            append(&mut node, &mut batches, 12, 20_000);
            begin(&mut node, key(0), &batches[kept]);
            (0..steps).for_each(|_| node.step().unwrap());
            let is_reported = truncated(&node) == 1;
            let (node, found) = after_power_cut(node);
            assert!(
                found == batches[..kept] || (found == batches && !is_reported),
                "{kept} kept, after {steps} steps"
            );
            assert!(stored(&node.disk) == found.concat());
            if is_reported {
                break;
            }
        }
    }
}

#[test]
fn the_journal_is_not_replayed_over_what_a_direct_write_put_in_its_place() {
    let (mut node, mut batches) = node_with(5, 900);
    truncate(&mut node, &mut batches, 0);
    let mut random = fastrand::Rng::with_seed(2);
    batches.push(node.append(key(0), aligning_batch(&mut random, 0, 20_000)));
    assert!(after_power_cut(node).1 == batches);
}

#[test]
fn an_emptied_log_stays_empty_when_the_checkpoint_file_is_written_afresh() {
    let (mut node, mut batches) = node_with(0, 0);
    let mut random = fastrand::Rng::with_seed(2);
    // This one keeps the journal from being released.
    node.append(key(1), random_batch(&mut random, 100));
    append(&mut node, &mut batches, 3, 100);
    truncate(&mut node, &mut batches, 0);
    for _ in 0..10 {
        let batch = node.append(key(2), random_batch(&mut random, 100));
        begin(&mut node, key(2), &batch);
        node.run_until("the truncation", |node| truncated(node) == 1);
    }
    assert!(after_power_cut(node).1.is_empty());
}

#[test]
fn index_entries_of_cut_batches_do_not_return_with_a_power_cut() {
    for seed in 0..30 {
        let (mut node, mut batches) = (start(&SimDisk::new(seed)).unwrap(), Vec::new());
        append(&mut node, &mut batches, 45, 4_200);
        node.close();
        let (mut node, _) = after_power_cut(node);
        assert_each_is_found(&mut node, &batches);
        // The kernel has written the index back by itself.
        (node.disk).damage(&paths(&node.disk, "index")[0], |_| {});
        truncate(&mut node, &mut batches, 2);
        append(&mut node, &mut batches, 35, 5_000);
        node.close();
        assert_each_is_found(&mut after_power_cut(node).0, &batches);
    }
}

#[test]
fn a_read_that_is_rebuilding_an_index_stores_nothing_after_a_truncation() {
    for steps in 0.. {
        let (mut node, mut batches) = node_with(12, 20_000);
        node.close();
        let index = paths(&node.disk, "index").remove(0);
        node.disk.damage(&index, Vec::clear);
        let Step::Later(mut read) = node.stores[0].locate(node.logs[&key(0)], 0, 9, 0) else {
            panic!("a sealed segment's index is in its files");
        };
        if node.disk.run_for(steps, &mut read).is_some() {
            break;
        }
        begin(&mut node, key(0), &batches[2]);
        batches.truncate(2);
        (0..500).for_each(|_| node.step().unwrap());
        assert!(matches!(node.disk.run(read), Err(Error::Stale)));
        node.run_until("the truncation", |node| truncated(node) == 1);
        assert_eq!(node.disk.files()[&index].len(), 3 * 16, "{steps} steps");
    }
}

#[test]
fn a_span_to_splice_is_refused_after_a_truncation() {
    let (mut node, mut batches) = node_with(12, 20_000);
    node.close();
    let until = header(&batches[11]).next_offset();
    let span = node.locate(key(0), 0..until, 50_000).unwrap();
    truncate(&mut node, &mut batches, 8);
    let step = node.stores[0].open_sealed(node.logs[&key(0)], &span, 0);
    assert!(matches!(node.finish(step), Err(Error::Stale)));
    assert!(!node.locate(key(0), 0..until / 2, 0).unwrap().is_sealed);
}

#[test]
fn on_a_full_disk_a_truncation_waits_only_for_writes_that_lack_space() {
    let (mut node, mut batches) = node_with(12, 20_000);
    node.run_until("idleness", |node| {
        node.stores[0].next_deadline_ms().is_none()
    });
    node.disk.set_full(true);
    truncate(&mut node, &mut batches, 5);

    let mut starved = random_batch(&mut fastrand::Rng::with_seed(2), 60_000);
    assert!(node.try_append(key(0), &mut starved));
    begin(&mut node, key(0), &batches[4]);
    node.run_until("starvation", |node| {
        matches!(node.events.last(), Some((_, Event::Starved(_))))
    });
    node.disk.set_full(false);
    node.run_until("the truncation", |node| truncated(node) == 1);
    assert!(after_power_cut(node).1 == batches[..4]);
}

#[test]
fn logs_that_are_truncated_together_share_checkpoints_and_a_small_journal() {
    let (mut node, _) = node_with(0, 0);
    let mut random = fastrand::Rng::with_seed(2);
    let mut append = |key| node.append(key, random_batch(&mut random, 1_500));
    let logs: Vec<_> = (0..200)
        .map(key)
        .map(|key| (key, append(key), append(key)))
        .collect();
    let before = node.stores[0].counters().checkpoints;
    (logs.iter()).for_each(|(key, _, second)| begin(&mut node, *key, second));
    node.close();
    assert_eq!(truncated(&node), logs.len());
    assert!(node.stores[0].counters().checkpoints - before < logs.len() as u64 / 4);
    for (key, first, _) in logs {
        assert!(node.read_all(key).unwrap() == [first]);
    }
}

#[test]
fn a_log_deleted_at_any_step_of_a_truncation_is_created_again_empty() {
    for steps in 0.. {
        let (mut node, old) = node_with(6, 3_000);
        begin(&mut node, key(0), &old[2]);
        (0..steps).for_each(|_| node.step().unwrap());
        let was_reported = truncated(&node) == 1;
        delete(&mut node);
        let mut batches = Vec::new();
        append(&mut node, &mut batches, 1, 100);
        assert!(after_power_cut(node).1 == batches, "after {steps} steps");
        if was_reported {
            break;
        }
    }
}

#[test]
fn a_key_is_used_again_and_again_across_restarts() {
    let (mut node, mut batches) = node_with(6, 3_000);
    for round in 0..8 {
        truncate(&mut node, &mut batches, 2);
        if round & 1 > 0 {
            node = after_power_cut(node).0;
        }
        let span = node.locate(key(0), 0..header(&batches[0]).next_offset(), 0);
        delete(&mut node);
        batches.clear();
        if round & 2 > 0 {
            let found;
            (node, found) = after_power_cut(node);
            assert!(found.is_empty() && stored(&node.disk).is_empty());
        } else {
            let id = node.log(key(0));
            let step = node.stores[0].read(id, &span.unwrap());
            assert!(matches!(node.finish(step), Err(Error::Stale)));
        }
        append(&mut node, &mut batches, 4, 500 + 3_000 * round);
        if round & 4 > 0 {
            let found;
            (node, found) = after_power_cut(node);
            assert!(found == batches, "round {round}");
        }
    }
}
