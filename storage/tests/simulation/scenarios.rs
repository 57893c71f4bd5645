//! Short named cases: which path a write takes, what an idle log costs, and what recovery makes of
//! an unfinished write.

use dhara_storage::disk::SimDisk;
use dhara_storage::{BLOCK, Error, Event};

use crate::node::{
    LIMITS, Node, aligning_batch, header, key, node_with, paths, random_batch, start,
};

#[test]
fn small_appends_to_many_logs_share_one_journal_write() {
    let (mut node, _) = node_with(0, 0);
    let mut random = fastrand::Rng::with_seed(1);
    let keys = (0..8).map(key);
    (keys.clone())
        .for_each(|key| assert!(node.try_append(key, &mut random_batch(&mut random, 100))));
    node.run_until("acknowledgements", |node| {
        keys.clone().all(|key| node.is_caught_up(key))
    });
    assert_eq!(node.stores[0].counters().journal_frames, 1);
    assert!(paths(&node.disk, "log").is_empty());
}

#[test]
fn large_appends_bypass_the_journal() {
    let (node, batches) = node_with(3, 60_000);
    let counters = node.stores[0].counters();
    assert_eq!(
        counters.direct_bytes as usize,
        batches.concat().len() / BLOCK * BLOCK
    );
    assert!(counters.journal_bytes as usize <= 7 * BLOCK);
}

#[test]
fn an_idle_log_ends_with_exact_files_and_needs_no_timer() {
    let (mut node, batches) = node_with(150, 3_000);
    node.run_until("idleness", |node| {
        node.stores[0].next_deadline_ms().is_none()
    });
    assert!(node.now_ms >= LIMITS.idle_ms);
    let (files, segments) = (node.disk.files(), paths(&node.disk, "log"));
    assert_eq!(segments.len(), 3);
    let stored: Vec<u8> = segments
        .iter()
        .flat_map(|path| files[path].clone())
        .collect();
    assert!(stored == batches.concat());
    let report = start(&{ node }.disk).unwrap().report;
    assert_eq!(
        (report.logs, report.checked_logs, report.replayed_bytes),
        (1, 0, 0)
    );
}

#[test]
fn a_full_disk_holds_writes_back_and_they_finish_when_it_has_room() {
    let (mut node, mut batches) = node_with(2, 100);
    node.disk.set_full(true);
    batches.push(random_batch(&mut fastrand::Rng::with_seed(2), 60_000));
    assert!(node.try_append(key(0), &mut batches[2]));
    node.run_until("starvation", |node| {
        matches!(node.events.last(), Some((_, Event::Starved(_))))
    });
    assert!(node.read_all(key(0)).unwrap() == batches[..2]);
    node.disk.set_full(false);
    node.run_until("an acknowledgement", |node| node.is_caught_up(key(0)));
    assert!(node.read_all(key(0)).unwrap() == batches);
}

#[test]
fn a_failed_write_is_final_and_acknowledges_nothing() {
    let (mut node, _) = node_with(2, 100);
    node.disk.set_failing(true);
    assert!(node.try_append(
        key(0),
        &mut random_batch(&mut fastrand::Rng::with_seed(2), 100)
    ));
    assert!((0..10).any(|_| matches!(node.step(), Err(Error::Io { .. }))));
    assert!(!node.is_caught_up(key(0)));
}

#[test]
fn damaged_indexes_are_rebuilt() {
    type Damage = fn(&mut Vec<u8>);
    let cases: [(&str, Damage); 3] = [
        ("emptied", |file| file.clear()),
        ("cut short", |file| file.truncate(40)),
        ("a flipped bit", |file| file[40] ^= 1),
    ];
    for (name, damage) in cases {
        let (mut node, batches) = node_with(150, 3_000);
        node.close();
        let disk = { node }.disk;
        let (intact, indexes) = (disk.files(), paths(&disk, "index"));
        indexes[..2]
            .iter()
            .for_each(|path| disk.damage(path, damage));
        assert!(
            start(&disk).unwrap().read_all(key(0)).unwrap() == batches,
            "{name}"
        );
        assert!(
            indexes
                .iter()
                .all(|path| disk.files()[path] == intact[path]),
            "{name}"
        );
    }
}

#[test]
fn recovery_never_rewrites_a_block_that_only_the_segment_has() {
    for seed in 0..400 {
        let (disk, mut random) = (SimDisk::new(seed), fastrand::Rng::with_seed(seed));
        let mut node = start(&disk).unwrap();
        // One direct write takes the first batch's end and the second's start.
        let mut batches = [20_000, 20_000].map(|bytes| random_batch(&mut random, bytes));
        assert!(
            batches
                .iter_mut()
                .all(|batch| node.try_append(key(0), batch))
        );
        node.run_until("acknowledgements", |node| node.is_caught_up(key(0)));
        drop(node);
        // As if the power had failed before the frame with the second's end.
        disk.damage(&paths(&disk, "journal")[0], |file| file[BLOCK..].fill(0));

        disk.run_for(random.usize(20..40), Node::start(disk.clone(), 1, seed));
        disk.lose_power();
        assert!(
            start(&disk).unwrap().read_all(key(0)).unwrap() == batches[..1],
            "seed {seed}"
        );
    }
}

/// A node whose log 1 is stuck in a direct write that leaves nothing for the journal, on a disk that
/// is full. Its log 0 has space reserved ahead.
fn node_with_a_starved_write() -> (Node, fastrand::Rng) {
    let (mut node, _) = node_with(2, 50_000);
    let mut random = fastrand::Rng::with_seed(2);
    let first = node.append(key(1), aligning_batch(&mut random, 0, 20_000));
    let checkpoints = node.stores[0].counters().checkpoints;
    node.now_ms += 1_000;
    node.run_until("a checkpoint", |node| {
        node.stores[0].counters().checkpoints > checkpoints
    });
    node.disk.set_full(true);
    assert!(node.try_append(
        key(1),
        &mut aligning_batch(&mut random, first.len(), 50_000)
    ));
    node.run_until("starvation", |node| {
        matches!(node.events.last(), Some((_, Event::Starved(_))))
    });
    (node, random)
}

#[test]
fn a_slow_direct_write_does_not_claim_back_journal_space_that_was_released() {
    let (mut node, mut random) = node_with_a_starved_write();
    let checkpoints = node.stores[0].counters().checkpoints;
    node.append(key(0), random_batch(&mut random, 100));
    node.append(key(0), random_batch(&mut random, 13_000));
    node.now_ms += 1_000;
    node.run_until("a checkpoint", |node| {
        node.stores[0].counters().checkpoints > checkpoints
    });
    assert!(node.try_append(key(1), &mut random_batch(&mut random, 100)));
    node.disk.set_full(false);
    node.run_until("an acknowledgement", |node| node.is_caught_up(key(1)));
    node.append(key(1), random_batch(&mut random, 100));
    node.now_ms += 1_000;
    node.close();
    assert_eq!(node.read_all(key(1)).unwrap().len(), 4);
}

#[test]
fn a_deletion_does_not_wait_for_a_checkpoint_that_lacks_space() {
    let (mut node, _) = node_with(1, 20_000);
    let mut random = fastrand::Rng::with_seed(2);
    node.append(key(1), random_batch(&mut random, 100));
    node.disk.set_full(true);
    assert!(node.try_append(key(0), &mut random_batch(&mut random, 60_000)));
    node.run_until("a waiting checkpoint", |node| node.now_ms > 3_000);
    let id = node.logs[&key(1)];
    node.stores[0].delete(id);
    node.run_until("the deletion", |node| {
        node.events
            .iter()
            .any(|event| matches!(event.1, Event::Deleted(_)))
    });
    assert!(!node.is_caught_up(key(0)));
}

#[test]
fn a_whole_batch_behind_a_torn_one_does_not_stay_in_the_last_block() {
    let (mut node, _) = node_with(0, 0);
    let mut random = fastrand::Rng::with_seed(2);
    let mut batches = [16_500, 1_000, 500, 20_000].map(|bytes| random_batch(&mut random, bytes));
    assert!(
        batches
            .iter_mut()
            .all(|batch| node.try_append(key(0), batch))
    );
    node.run_until("acknowledgements", |node| node.is_caught_up(key(0)));
    let disk = { node }.disk;
    // As if the power had failed during the direct write, and one sector had not been written.
    let segment = paths(&disk, "log").remove(0);
    disk.damage(&segment, |file| file[batches[0].len() + 600] ^= 1);
    start(&disk).unwrap();
    assert!(disk.files()[&segment] == batches[0]);
}

#[test]
fn a_read_stops_at_its_bound_whether_that_is_acknowledged_or_not() {
    let (mut node, mut batches) = node_with(3, 100);
    batches.push(random_batch(&mut fastrand::Rng::with_seed(2), 100));
    assert!(node.try_append(key(0), &mut batches[3]));
    for count in 1..=4 {
        let until = header(&batches[count - 1]).next_offset();
        assert!(node.read(key(0), 0..until, usize::MAX).unwrap() == batches[..count]);
    }
    assert!(!node.is_caught_up(key(0)));
    let bytes = node.stores[0].log_bytes(node.logs[&key(0)]);
    assert_eq!(bytes as usize, batches.concat().len());
}

#[test]
fn a_change_of_state_in_a_log_at_rest_is_kept_on_request() {
    let (mut node, _) = node_with(1, 100);
    let is_idle = |node: &mut Node| node.stores[0].is_settled();
    node.run_until("idleness", is_idle);
    let id = node.log(key(0));
    node.stores[0].state_mut(id).note = 7;
    node.stores[0].keep_state(id);
    node.run_until("idleness", is_idle);
    let disk = { node }.disk;
    disk.lose_power();
    let node = start(&disk).unwrap();
    assert_eq!(node.stores[0].state(node.logs[&key(0)]).note, 7);
}
