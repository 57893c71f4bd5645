//! What a start makes of damage to journals, checkpoints and active segments.

use std::path::Path;

use dhara_storage::disk::{Disk, Mode, SimDisk};
use dhara_storage::{BLOCK, Error};

use crate::node::{Node, header, key, node_with, paths, random_batch, start};
use crate::repair::settle;

type Damage = fn(&mut Vec<u8>);

fn salvage(disk: &SimDisk) -> Node {
    disk.run(Node::start_by(disk.clone(), 1, 1, true)).unwrap()
}

#[test]
fn a_damaged_journal_frame_is_never_taken_for_a_torn_one() {
    let cases: [(&str, Damage, bool); 5] = [
        ("a bit of a header", |frame| frame[30] ^= 1, false),
        ("a bit of the version", |frame| frame[5] ^= 1, false),
        ("a bit of a payload", |frame| frame[700] ^= 1, false),
        ("a blank sector", |frame| frame[512..1024].fill(0), true),
        ("a blank frame", |frame| frame[..BLOCK].fill(0), true),
    ];
    for (name, damage, could_be_torn) in cases {
        for (frame, quiet_ms) in [(1, 0), (2, 0), (2, 20)] {
            let (mut node, batches) = node_with(3, 1_000);
            let until_ms = node.now_ms + quiet_ms;
            node.run_until("a quiet moment", |node| node.now_ms >= until_ms);
            let disk = { node }.disk;
            disk.damage(&paths(&disk, "journal")[0], |file| {
                let mut rest = file.split_off(frame * BLOCK);
                damage(&mut rest);
                file.append(&mut rest);
            });
            match (start(&disk), could_be_torn && (frame, quiet_ms) == (2, 0)) {
                (Ok(mut node), true) => assert!(node.read_all(key(0)).unwrap() == batches[..2]),
                (Err(Error::Damaged { .. }), false) => {}
                (outcome, _) => panic!("{name} in {frame}, {quiet_ms} ms: {:?}", outcome.err()),
            }
        }
    }
}

#[test]
fn a_salvage_loses_only_what_the_damaged_frame_had() {
    let (mut node, mut batches) = node_with(3, 1_000);
    let other = node.append(key(1), random_batch(&mut fastrand::Rng::with_seed(2), 100));
    let disk = { node }.disk;
    disk.damage(&paths(&disk, "journal")[0], |file| file[BLOCK + 99] ^= 1);
    let mut node = salvage(&disk);
    assert_eq!(node.report.salvaged.len(), 2, "{:?}", node.report);
    assert!(node.read_all(key(1)).unwrap() == [other]);
    let missing = batches.remove(1);
    let missing = header(&missing).base_offset()..header(&missing).next_offset();
    let named = format!("offsets {} to {} of", missing.start, missing.end - 1);
    assert!(node.report.salvaged[1].starts_with(&named));
    assert_eq!(settle(&mut node, Some(&[])), [(missing, true)]);
    let mut found = node.read_all(key(0)).unwrap();
    assert!(header(&found.remove(1)).is_lost() && found == batches);
}

#[test]
fn a_salvage_reads_what_is_left_of_a_short_or_unreadable_journal() {
    const SPARE: u64 = 20 * BLOCK as u64;
    let cases: [fn(&SimDisk, &Path); 2] = [
        |disk, path| disk.damage(path, |file| file.truncate(SPARE as usize)),
        |disk, path| disk.set_unreadable(path, SPARE..SPARE + 1),
    ];
    for (case, damage) in cases.into_iter().enumerate() {
        let (node, batches) = node_with(3, 1_000);
        let disk = { node }.disk;
        damage(&disk, &paths(&disk, "journal")[0]);
        assert!(start(&disk).is_err(), "case {case}");
        let found = salvage(&disk).read_all(key(0)).unwrap();
        assert!(found == batches, "case {case}");
    }
}

#[test]
fn a_salvage_keeps_the_batches_of_a_log_that_only_the_lost_journal_knew_to_be_awake() {
    let (mut node, mut batches) = node_with(1, 100);
    node.close();
    let (mut node, mut random) = (start(&node.disk).unwrap(), fastrand::Rng::with_seed(2));
    batches.extend((0..2).map(|_| node.append(key(0), random_batch(&mut random, 30_000))));
    let disk = { node }.disk;
    disk.run(disk.remove(&paths(&disk, "journal")[0])).unwrap();
    assert!(salvage(&disk).read_all(key(0)).unwrap() == batches[..2]);
}

#[test]
fn a_salvage_goes_on_into_later_segments_whatever_is_broken_between_them() {
    let cases: [(usize, Damage); 6] = [
        (0, |file| *file.last_mut().unwrap() ^= 1),
        (0, |file| file.truncate(file.len() / 2)),
        (0, |file| file.clear()),
        (1, |file| file[100] ^= 1),
        (1, |file| file.fill(0)),
        (2, |file| file[0] ^= 1),
    ];
    for (case, (segment, damage)) in cases.into_iter().enumerate() {
        let (mut node, mut random) = (node_with(0, 0).0, fastrand::Rng::with_seed(2));
        let (disk, before) = (node.disk.clone(), node.disk.files());
        let mut append = |_| node.append(key(0), random_batch(&mut random, 5_000));
        let batches = Vec::from_iter((0..100).map(&mut append));
        node.close();
        drop(node);
        // As after a crash before any checkpoint knew of the log.
        for path in [paths(&disk, "checkpoint"), paths(&disk, "mirror")].concat() {
            disk.damage(&path, |file| file.clone_from(&before[&path]));
        }
        disk.run(disk.remove(&paths(&disk, "journal")[0])).unwrap();
        assert!(matches!(start(&disk), Err(Error::Damaged { .. })));
        disk.damage(&paths(&disk, "log")[segment], damage);
        let mut node = salvage(&disk);
        assert_eq!(settle(&mut node, None).len(), 1, "case {case}");
        assert_eq!(settle(&mut node, Some(&batches)), [], "case {case}");
        assert!(node.read_all(key(0)).unwrap() == batches, "case {case}");
    }
}

#[test]
fn a_short_active_segment_refuses_the_start_and_a_salvage_leaves_it_to_be_repaired() {
    let (mut node, batches) = node_with(2, 100);
    node.close();
    let disk = { node }.disk;
    disk.damage(&paths(&disk, "log")[0], |file| file.truncate(10));
    assert!(matches!(
        start(&disk),
        Err(Error::Damaged { position: 10, .. })
    ));
    let mut node = salvage(&disk);
    assert_eq!(settle(&mut node, Some(&batches)), []);
    assert!(node.read_all(key(0)).unwrap() == batches);
}

/// A crashed node whose last checkpoint is all that tells of its last records.
fn checkpointed_disk() -> (SimDisk, Vec<Vec<u8>>) {
    let (mut node, batches) = node_with(100, 5_000);
    node.run_until("idleness", |node| node.stores[0].is_settled());
    let id = node.log(key(0));
    node.stores[0].state_mut(id).note = 7;
    node.stores[0].keep_state(id);
    node.run_until("idleness", |node| node.stores[0].is_settled());
    (node.disk, batches)
}

#[test]
fn either_file_of_a_checkpoint_makes_up_for_any_damage_to_the_other() {
    let (disk, _) = checkpointed_disk();
    let whole = disk.files().remove(&paths(&disk, "checkpoint")[0]).unwrap();
    let frames = (0..whole.len()).step_by(BLOCK);
    let frames = Vec::from_iter(frames.filter(|at| whole[*at..].starts_with(b"DHFR")));
    assert!(frames.len() >= 3);
    let places = frames
        .iter()
        .flat_map(|at| [0, 4, 20, 50].map(|byte| at + byte));
    for (case, place) in places.enumerate() {
        let (disk, batches) = checkpointed_disk();
        let path = paths(&disk, ["checkpoint", "mirror"][case % 2]).remove(0);
        disk.damage(&path, |file| match case % 3 {
            0 => file[place] ^= 4,
            1 => file[place..].fill(0),
            _ => file.truncate(place),
        });
        let mut node = start(&disk).unwrap();
        assert!(node.read_all(key(0)).unwrap() == batches, "case {case}");
        assert_eq!(node.stores[0].state(node.logs[&key(0)]).note, 7);
        let [first, mirror] = ["checkpoint", "mirror"].map(|it| paths(&disk, it).remove(0));
        assert!(disk.files()[&first] == disk.files()[&mirror]);
    }
}

/// A release that keeps no mirror leaves those of a start that was interrupted, and begins its run again.
#[test]
fn a_stray_mirror_of_more_shards_does_not_void_a_run() {
    let other = SimDisk::new(2);
    other.run(Node::start(other.clone(), 2, 2)).unwrap();
    let stray = paths(&other, "mirror").remove(1);
    let (node, batches) = node_with(3, 1_000);
    let disk = { node }.disk;
    let mode = Mode {
        direct: false,
        create: true,
        read_only: false,
    };
    disk.run(disk.open(&stray, mode)).unwrap();
    disk.damage(&stray, |file| file.clone_from(&other.files()[&stray]));
    assert!(start(&disk).unwrap().read_all(key(0)).unwrap() == batches);
}

#[test]
fn damage_that_nothing_makes_up_for_refuses_the_start_and_changes_no_segment() {
    const BOTH: &[&str] = &["checkpoint", "mirror"];
    let cases: [(&[&str], Damage, &str); 5] = [
        (BOTH, |file| file[50] ^= 1, "preamble is broken"),
        (BOTH, |file| file[BLOCK + 20] ^= 1, "frame is broken"),
        (&["checkpoint"], |file| file[4] = 99, "format version 99"),
        (&["journal"], |file| file.clear(), "journal ends early"),
        (&["log"], |file| file.truncate(10), "file ends early"),
    ];
    for (suffixes, damage, complaint) in cases {
        let (mut node, _) = node_with(1, 20_480 - 78);
        let checkpoints = node.stores[0].counters().checkpoints;
        node.run_until("a checkpoint", |node| {
            node.stores[0].counters().checkpoints > checkpoints
        });
        let disk = { node }.disk;
        let segment = paths(&disk, "log").remove(0);
        for suffix in suffixes {
            disk.damage(&paths(&disk, suffix)[0], damage);
        }
        let before = disk.files().remove(&segment).unwrap();
        let error = start(&disk).err().expect(complaint).to_string();
        assert!(error.contains(complaint), "{error}");
        assert!(disk.files()[&segment].starts_with(&before), "{complaint}");
    }
}
