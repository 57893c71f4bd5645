//! The scrub and repair of one log, with the test in the place of its other replicas.

use std::ops::Range;
use std::path::PathBuf;

use dhara_storage::batch::{self, Builder, Codec};
use dhara_storage::disk::{Disk, SimDisk};
use dhara_storage::{BLOCK, Compaction, Error, Event, Spread, Supply};

use crate::node::{Node, header, key, node_with, paths, random_batch, start};
use crate::upkeep::AT_ONCE;

/// A stopped node's log of two sealed segments and an active one.
struct Stored {
    disk: SimDisk,
    batches: Vec<Vec<u8>>,
}

impl Stored {
    fn new() -> Self {
        let (mut node, batches) = node_with(300, 1_500);
        node.close();
        assert_eq!(paths(&node.disk, "log").len(), 3);
        let disk = node.disk;
        Self { disk, batches }
    }

    /// Instead, 200 batches of one record each, whose keys follow from their offsets.
    fn keyed(key_of: fn(u8) -> u8) -> Self {
        let (mut node, _) = node_with(0, 0);
        let keyed = |number: u8| {
            let (key, value) = ([key_of(number)], [number; 3_000]);
            (Builder::new(Codec::None).push(0, Some(&key), Some(&value))).finish()
        };
        let batches = Vec::from_iter((0..200).map(|number| node.append(key(0), keyed(number))));
        node.close();
        let disk = node.disk;
        Self { disk, batches }
    }

    /// The file of a batch, and its position there.
    fn find(&self, number: usize) -> (PathBuf, usize) {
        let mut position = self.batches[..number].concat().len();
        let files = self.disk.files();
        for path in paths(&self.disk, "log") {
            match position.checked_sub(files[&path].len()) {
                Some(rest) => position = rest,
                None => return (path, position),
            }
        }
        unreachable!("it is stored")
    }

    fn flip(&self, number: usize, byte: usize, bit: u8) {
        let (path, position) = self.find(number);
        (self.disk).damage(&path, |file| file[position + byte] ^= 1 << bit);
    }

    fn blank(&self, numbers: Range<usize>) {
        let (path, position) = self.find(numbers.start);
        let bytes = self.batches[numbers].concat().len();
        (self.disk).damage(&path, |file| file[position..][..bytes].fill(0));
    }

    fn offsets(&self, numbers: Range<usize>) -> Range<i64> {
        let batches = &self.batches[numbers];
        header(&batches[0]).base_offset()..header(&batches[batches.len() - 1]).next_offset()
    }

    fn without(&self, numbers: Range<usize>) -> Vec<Vec<u8>> {
        [&self.batches[..numbers.start], &self.batches[numbers.end..]].concat()
    }

    fn segments(&self) -> Vec<u8> {
        let files = self.disk.files();
        Vec::from_iter(paths(&self.disk, "log").iter().map(|path| &files[path][..])).concat()
    }
}

fn lend(node: &mut Node, supply: impl Fn(Range<i64>) -> Supply) {
    for (_, event) in std::mem::take(&mut node.events) {
        if let Event::Wanted(_, want) = event {
            node.stores[0].supply(want.serial, supply(want.offsets));
        }
    }
}

/// Answers what the store wants, a few batches at a time. With no copy, a replica is silent.
fn serve(node: &mut Node, copy: Option<&[Vec<u8>]>) {
    lend(node, |offsets| {
        copy.map_or(Supply::Unknown, |copy| {
            let mut next = offsets.start;
            let later = &copy[copy.partition_point(|it| header(it).next_offset() <= next)..];
            let run = later.iter().take(3).take_while(|it| {
                std::mem::replace(&mut next, header(it).next_offset()) == header(it).base_offset()
            });
            match Vec::from_iter(run.flatten().copied()) {
                bytes if bytes.is_empty() => Supply::Nothing {
                    until: later
                        .first()
                        .map_or(i64::MAX, |it| header(it).base_offset()),
                },
                bytes => Supply::Batches {
                    bytes: bytes.into(),
                    purged: 0,
                },
            }
        })
    });
}

fn run_for(node: &mut Node, ms: u64, copy: Option<&[Vec<u8>]>) -> Vec<(Range<i64>, bool)> {
    let until_ms = node.now_ms + ms;
    node.run_until("repairs", |node| {
        serve(node, copy);
        node.now_ms >= until_ms && !node.stores[0].is_scrubbing()
    });
    let damage = node.stores[0].damage();
    damage.map(|it| (it.offsets, it.is_lost)).collect()
}

/// Scrubs and repairs. Gives the offsets that are still damaged, with whether they are lost.
pub fn settle(node: &mut Node, copy: Option<&[Vec<u8>]>) -> Vec<(Range<i64>, bool)> {
    node.stores[0].begin_scrub();
    run_for(node, 6_000, copy)
}

fn records(node: &mut Node) -> Vec<Vec<u8>> {
    let mut all = node.read_all(key(0)).unwrap();
    all.retain(|batch| header(batch).record_count() > 0);
    all
}

/// Begins a compaction of a [keyed](Stored::keyed) log.
fn compact(node: &mut Node) {
    let policy = Compaction {
        min_dirty_ratio: 0.0,
        min_lag_ms: 0,
        max_lag_ms: i64::MAX,
        delete_retention_ms: 0,
        retention_ms: None,
        segment_bytes: 1 << 20,
    };
    let spread = Spread {
        committed: 200,
        everywhere: 200,
    };
    let id = node.log(key(0));
    node.stores[0].compact(id, policy, spread, |_| false, Vec::new(), 0);
}

fn truncate(node: &mut Node, end: i64) {
    let id = node.log(key(0));
    node.stores[0].truncate(id, end);
    node.run_until("the truncation", |node| {
        serve(node, None);
        let offsets = node.stores[0].offsets(id);
        offsets.end == end && node.stores[0].is_settled()
    });
}

#[test]
fn each_kind_of_damage_is_found_to_the_batch_and_repaired_to_the_byte() {
    type Case = (&'static str, fn(&Stored) -> Range<usize>);
    let cases: [Case; 11] = [
        ("a record", |it| (it.flip(40, 500, 0), 40..41).1),
        ("the first batch", |it| (it.flip(0, 70, 0), 0..1).1),
        ("the last batch", |it| (it.flip(299, 70, 0), 299..300).1),
        ("the active segment", |it| (it.flip(280, 70, 0), 280..281).1),
        ("an offset, a little", |it| (it.flip(40, 7, 0), 40..41).1),
        ("an offset, much", |it| (it.flip(40, 0, 7), 40..41).1),
        ("a length, a little", |it| (it.flip(40, 11, 3), 40..41).1),
        ("a length, much", |it| (it.flip(40, 8, 6), 40..41).1),
        ("a magic", |it| (it.flip(40, 16, 0), 40..41).1),
        ("a record count", |it| (it.flip(40, 26, 0), 40..41).1),
        ("zeroes", |it| (it.blank(40..60), 40..60).1),
    ];
    for (name, damage) in cases {
        let stored = Stored::new();
        let numbers = damage(&stored);
        let mut node = start(&stored.disk).unwrap();
        let offsets = stored.offsets(numbers);
        assert_eq!(settle(&mut node, None), [(offsets, false)], "{name}");
        assert_eq!(settle(&mut node, Some(&stored.batches)), [], "{name}");
        assert!(stored.segments() == stored.batches.concat(), "{name}");
        assert!(records(&mut node) == stored.batches, "{name}");
    }
}

#[test]
fn a_sealed_segment_that_is_short_missing_or_unreadable_is_fetched() {
    type Case = (&'static str, fn(&SimDisk, &PathBuf));
    let cases: [Case; 3] = [
        ("short", |disk, path| {
            disk.damage(path, |it| it.truncate(70_000))
        }),
        ("missing", |disk, path| disk.run(disk.remove(path)).unwrap()),
        ("unreadable", |disk, path| {
            disk.set_unreadable(path, 9_000..9_001)
        }),
    ];
    for (name, damage) in cases {
        let stored = Stored::new();
        damage(&stored.disk, &stored.find(0).0);
        let mut node = start(&stored.disk).unwrap();
        assert_eq!(settle(&mut node, Some(&stored.batches)), [], "{name}");
        assert!(stored.segments() == stored.batches.concat(), "{name}");
        assert!(records(&mut node) == stored.batches, "{name}");
    }
}

#[test]
fn with_no_good_copy_the_bytes_stay_and_the_rest_is_served_until_one_turns_up() {
    let stored = Stored::new();
    stored.flip(40, 500, 0);
    stored.flip(299, 500, 0);
    let (before, mut node) = (stored.segments(), start(&stored.disk).unwrap());
    let lost = [40..41, 299..300].map(|it| (stored.offsets(it), true));
    assert_eq!(settle(&mut node, Some(&[])), lost);
    assert!(stored.segments() == before);
    assert!(records(&mut node) == stored.without(40..41)[..298]);
    assert_eq!(run_for(&mut node, 61_000, Some(&stored.batches)), []);
    assert!(records(&mut node) == stored.batches);
}

#[test]
fn readers_wait_at_damage_while_a_replica_is_silent_or_the_disk_may_come_back() {
    let stored = Stored::new();
    let (path, position) = stored.find(40);
    (stored.disk).set_unreadable(&path, position as u64..position as u64 + 1);
    let mut node = start(&stored.disk).unwrap();
    let end = stored.offsets(0..300).end;
    for copy in [None, Some(&[][..])] {
        let [(offsets, false)] = &settle(&mut node, copy)[..] else {
            panic!("it is given up");
        };
        assert!(
            offsets.end - offsets.start <= 4 * 3,
            "a block has parts of four batches at most"
        );
        let read = node.read(key(0), offsets.start..end, BLOCK);
        assert!(matches!(read, Err(Error::Unsound { .. })));
        assert!(node.read(key(0), offsets.end + 9..end, BLOCK).is_ok());
    }
    stored.disk.set_unreadable(&path, 0..0);
    assert_eq!(run_for(&mut node, 6_000, None), []);
    assert!(records(&mut node) == stored.batches);
}

#[test]
fn what_can_be_had_of_a_hole_is_fetched_and_its_bytes_are_set_aside() {
    let stored = Stored::new();
    let (path, position) = stored.find(40);
    let bytes = stored.batches[40..50].concat().len();
    (stored.disk).damage(&path, |file| file[position..][..bytes].fill(7));
    let (mut node, copy) = (start(&stored.disk).unwrap(), stored.without(43..45));
    let lost = [(stored.offsets(43..45), true)];
    assert_eq!(settle(&mut node, Some(&copy)), lost);
    assert!(stored.disk.files()[&paths(&stored.disk, "damaged")[0]] == vec![7; bytes]);
    node.close();
    let mut node = start(&stored.disk).unwrap();
    assert_eq!(settle(&mut node, None), lost);
    assert!(records(&mut node) == copy);
    assert_eq!(run_for(&mut node, 61_000, Some(&stored.batches)), []);
    assert!(records(&mut node) == stored.batches);
}

#[test]
fn no_read_gives_damage_that_a_start_found_and_one_that_fails_has_it_repaired() {
    let stored = Stored::new();
    stored.flip(40, 500, 0);
    let mut node = start(&stored.disk).unwrap();
    let (id, offsets) = (node.log(key(0)), stored.offsets(35..200));
    node.stores[0].begin_scrub();
    let span = node.locate(key(0), offsets.clone(), 70_000).unwrap();
    let store = &mut node.stores[0];
    let (copy, splice) = (
        store.read(id, &span),
        store.open_sealed(id, &span, offsets.start),
    );
    store.stop_scrub();
    assert!(matches!(node.finish(copy), Err(Error::Unsound { .. })));
    assert!(matches!(node.finish(splice), Err(Error::Unsound { .. })));
    assert_eq!(run_for(&mut node, 1_000, Some(&stored.batches)), []);
    assert!(stored.segments() == stored.batches.concat());
}

#[test]
fn a_range_that_keeps_being_spliced_is_checked() {
    let stored = Stored::new();
    let mut node = start(&stored.disk).unwrap();
    assert_eq!(settle(&mut node, None), []);
    stored.flip(40, 500, 0);
    let (id, offsets) = (node.log(key(0)), stored.offsets(40..200));
    let span = node.locate(key(0), offsets.clone(), 70_000).unwrap();
    let is_served = |_| {
        let step = node.stores[0].open_sealed(id, &span, offsets.start);
        node.finish(step).is_ok()
    };
    assert_eq!([1, 2, 3].map(is_served), [true, true, false]);
    assert_eq!(run_for(&mut node, 1_000, Some(&stored.batches)), []);
    assert!(stored.segments() == stored.batches.concat());
}

#[test]
fn a_reader_that_stops_short_in_a_splice_is_not_sent_that_batch_again() {
    let stored = Stored::new();
    let mut node = start(&stored.disk).unwrap();
    assert_eq!(settle(&mut node, None), []);
    stored.flip(40, 500, 0);
    let id = node.log(key(0));
    let is_served = |first| {
        let offsets = stored.offsets(first..200);
        let span = node.locate(key(0), offsets.clone(), 70_000).unwrap();
        let step = node.stores[0].open_sealed(id, &span, offsets.start);
        node.finish(step).is_ok()
    };
    assert_eq!([30, 35, 40].map(is_served), [true, true, false]);
    assert_eq!(run_for(&mut node, 1_000, Some(&stored.batches)), []);
}

#[test]
fn a_range_that_was_copied_as_lost_is_fetched_when_a_replica_has_it_again() {
    let (source, batches) = node_with(3, 1_000);
    drop(source);
    let (mut node, _) = node_with(1, 1_000);
    let offsets = header(&batches[1]).base_offset()..header(&batches[1]).next_offset();
    let stand_in = batch::lost(offsets.clone(), header(&batches[1]).leader_epoch());
    node.append(key(0), zerocopy::IntoBytes::as_bytes(&stand_in).to_vec());
    node.append(key(0), batches[2].clone());
    assert_eq!(run_for(&mut node, 1_000, Some(&[])), [(offsets, true)]);
    for _ in 0..25 {
        run_for(&mut node, 6_000, Some(&batches));
    }
    assert!(node.read_all(key(0)).unwrap() == batches);
}

#[test]
fn a_power_cut_during_a_repair_harms_nothing_more() {
    for (steps, has_loss) in (0..260).step_by(5).zip([true, false].into_iter().cycle()) {
        let stored = Stored::new();
        stored.blank(40..43);
        let copy = stored.without(41..41 + usize::from(has_loss));
        let mut node = start(&stored.disk).unwrap();
        node.stores[0].begin_scrub();
        for _ in 0..steps {
            serve(&mut node, Some(&copy));
            node.step().unwrap();
        }
        drop(node);
        stored.disk.lose_power();
        let mut node = start(&stored.disk).unwrap();
        let left = settle(&mut node, Some(&stored.batches[40..43]));
        assert!(
            left.is_empty() && records(&mut node) == stored.batches,
            "{steps}"
        );
        assert_eq!(paths(&stored.disk, "log").len(), 3, "{steps}");
    }
}

#[test]
fn the_scrub_rebuilds_an_index_also_around_damage() {
    for is_batch_damaged in [false, true] {
        let stored = Stored::new();
        let (whole, index) = (
            stored.disk.files(),
            paths(&stored.disk, "timeindex").remove(0),
        );
        stored.disk.damage(&index, |file| file[100] ^= 1);
        if is_batch_damaged {
            stored.blank(40..60);
        }
        let mut node = start(&stored.disk).unwrap();
        settle(&mut node, None);
        assert_eq!(
            stored.disk.files()[&index] == whole[&index],
            !is_batch_damaged
        );
        let later = node.read(key(0), stored.offsets(61..300), 1).unwrap();
        assert!(later[0] == stored.batches[61]);
        assert_eq!(settle(&mut node, Some(&stored.batches)), []);
        assert!(stored.disk.files()[&index] == whole[&index]);
    }
}

/// Reads each batch by itself, and again after a pause if that fails.
fn read_patiently(node: &mut Node, batches: &[Vec<u8>], copy: &[Vec<u8>]) {
    for batch in batches {
        let offsets = header(batch).base_offset()..header(batch).next_offset();
        let read = node.read(key(0), offsets.clone(), 1).or_else(|_| {
            assert_eq!(run_for(node, 1_000, Some(copy)), []);
            node.read(key(0), offsets, 1)
        });
        assert!(read.unwrap()[0] == *batch);
    }
}

type Change = fn(&mut i64, &mut u32);

const CHANGES: [Change; 6] = [
    |key, _| *key += 1,
    |key, _| *key -= 1,
    |key, _| *key = i64::MAX,
    |_, position| *position += 1,
    |_, position| *position = 1,
    |_, position| *position += 100_000,
];

/// Changes an entry of the first index of a kind, under a good checksum. Gives a test of whether the
/// file is as it was.
fn forge(disk: &SimDisk, extension: &str, change: Change) -> impl Fn() -> bool {
    let path = paths(disk, extension).remove(0);
    let whole = disk.files()[&path].clone();
    disk.damage(&path, |file| {
        let slot = &mut file[16 * 11..][..16];
        let mut key = i64::from_le_bytes(*slot.first_chunk().unwrap());
        let mut position = u32::from_le_bytes(*slot[8..].first_chunk().unwrap());
        change(&mut key, &mut position);
        let entry = [&key.to_le_bytes()[..], &position.to_le_bytes()].concat();
        let checksum = crc32c::crc32c_append(10, &entry).to_le_bytes();
        slot.copy_from_slice(&[&entry[..], &checksum].concat());
    });
    move || disk.files()[&path] == whole
}

/// A stopped node's compacted log, and the batches that are left of it.
fn compacted(key_of: fn(u8) -> u8) -> (Stored, Vec<Vec<u8>>) {
    let stored = Stored::keyed(key_of);
    let mut node = start(&stored.disk).unwrap();
    compact(&mut node);
    run_for(&mut node, 6_000, None);
    let kept = records(&mut node);
    node.close();
    (stored, kept)
}

#[test]
fn an_index_that_is_wrong_under_good_checksums_costs_no_record() {
    for change in CHANGES {
        let (stored, (thinned, kept)) = (Stored::new(), compacted(|number| number.max(3)));
        assert_eq!(header(&kept[0]).base_offset(), 3);
        for (disk, batches) in [(&stored.disk, &stored.batches), (&thinned.disk, &kept)] {
            let is_rebuilt = forge(disk, "index", change);
            read_patiently(&mut start(disk).unwrap(), batches, &[]);
            assert!(is_rebuilt());
        }
    }
}

#[test]
fn a_round_rebuilds_such_an_index_before_any_read() {
    for (change, extension) in CHANGES
        .iter()
        .flat_map(|it| ["index", "timeindex"].map(|kind| (*it, kind)))
    {
        let stored = Stored::new();
        let is_rebuilt = forge(&stored.disk, extension, change);
        assert_eq!(settle(&mut start(&stored.disk).unwrap(), Some(&[])), []);
        assert!(is_rebuilt(), "{extension}");
    }
}

#[test]
fn an_offset_that_moves_into_a_gap_is_repaired_and_the_index_is_not_blamed() {
    for has_round in [false, true] {
        let (stored, kept) = sparse();
        let path = paths(&stored.disk, "log").remove(0);
        stored.disk.damage(&path, |file| {
            assert_eq!(header(&file[kept[0].len()..]).base_offset(), 5);
            file[kept[0].len() + 7] ^= 1;
        });
        let mut node = start(&stored.disk).unwrap();
        if has_round {
            assert_eq!(settle(&mut node, Some(&stored.batches)), []);
            assert_eq!(node.stores[0].counters().repairs, 1);
        }
        read_patiently(&mut node, &kept, &stored.batches);
        assert_eq!(node.stores[0].counters().repairs, 1);
    }
}

/// Every fourth batch is left, from offset 1 on, and the index has an entry after every second of those.
fn sparse() -> (Stored, Vec<Vec<u8>>) {
    compacted(|number| if number % 4 == 1 { number } else { 0 })
}

#[test]
fn an_entry_that_moves_into_a_gap_costs_no_record_that_a_replica_has() {
    for change in &CHANGES[..2] {
        let (stored, kept) = sparse();
        let _ = forge(&stored.disk, "index", *change);
        let mut node = start(&stored.disk).unwrap();
        for _ in 0..2 {
            assert_eq!(settle(&mut node, Some(&stored.batches)), []);
            assert_eq!(node.stores[0].counters().repairs, 1);
        }
        let found = records(&mut node);
        assert!(kept.iter().all(|it| found.contains(it)));
    }
}

#[test]
fn a_dispute_is_settled_once_beside_a_lost_range() {
    let (stored, kept) = sparse();
    let _ = forge(&stored.disk, "index", |key, _| *key += 1);
    let (path, bytes) = (paths(&stored.disk, "log").remove(0), kept[0].len());
    (stored.disk).damage(&path, |file| file[2 * bytes..][..8 * bytes].fill(7));
    let mut node = start(&stored.disk).unwrap();
    let lost_until = header(&kept[10]).base_offset();
    for _ in 0..3 {
        node.stores[0].begin_scrub();
        let until_ms = node.now_ms + 6_000;
        node.run_until("repairs", |node| {
            lend(node, |offsets| match offsets.start < lost_until {
                true => Supply::Nothing { until: lost_until },
                false => Supply::Batches {
                    bytes: kept.concat().into(),
                    purged: 0,
                },
            });
            node.now_ms >= until_ms && !node.stores[0].is_scrubbing()
        });
        assert_eq!(node.stores[0].damage().count(), 1);
        assert_eq!(node.stores[0].counters().repairs, 1);
    }
}

#[test]
fn an_offset_that_leaps_before_a_broken_header_hides_no_later_batch() {
    let (stored, kept) = sparse();
    let (path, bytes) = (paths(&stored.disk, "log").remove(0), kept[0].len());
    stored.disk.damage(&path, |file| {
        file[bytes + 7] ^= 32;
        file[2 * bytes..][..100].fill(7);
    });
    let mut node = start(&stored.disk).unwrap();
    settle(&mut node, Some(&[]));
    assert!(records(&mut node) == [&kept[..1], &kept[3..]].concat());
}

#[test]
fn a_hole_that_outlasts_a_repair_leaves_no_entry_that_blames_its_batches() {
    for length in 1..=4 {
        let (stored, kept) = sparse();
        let (path, bytes) = (paths(&stored.disk, "log").remove(0), kept[0].len());
        stored.disk.damage(&path, |file| {
            file[2 * bytes + 500] ^= 1;
            file[10 * bytes..][..length * bytes].fill(7);
        });
        let mut node = start(&stored.disk).unwrap();
        // The first is filled with more batches than it had, which makes a new edition.
        assert_eq!(settle(&mut node, Some(&stored.batches[..20])).len(), 1);
        node.close();
        let (path, whole) = (
            paths(&stored.disk, "log").remove(0),
            kept[10..][..length].concat(),
        );
        stored.disk.damage(&path, |file| {
            let at = (0..).step_by(bytes).find(|at| file[*at] == 7).unwrap();
            file[at..][..whole.len()].copy_from_slice(&whole);
        });
        let mut node = start(&stored.disk).unwrap();
        assert_eq!(settle(&mut node, Some(&[])), [], "{length}");
    }
}

#[test]
fn a_wrong_entry_within_a_lost_range_is_rebuilt() {
    let stored = Stored::new();
    let _ = forge(&stored.disk, "index", |key, _| *key = 1);
    stored.blank(20..60);
    let mut node = start(&stored.disk).unwrap();
    assert_eq!(
        settle(&mut node, Some(&[])),
        [(stored.offsets(20..60), true)]
    );
    for number in 0..20 {
        let read = node.read(key(0), stored.offsets(number..20), 1).unwrap();
        assert!(read[0] == stored.batches[number]);
    }
}

#[test]
fn a_truncation_keeps_the_offsets_of_damage_before_its_end() {
    for (damaged, kept) in [(278..279, 280), (280..281, 280), (278..283, 280)] {
        let stored = Stored::new();
        stored.blank(damaged);
        let mut node = start(&stored.disk).unwrap();
        truncate(&mut node, stored.offsets(0..kept).end);
        assert_eq!(settle(&mut node, Some(&stored.batches)), []);
        assert!(records(&mut node) == stored.batches[..kept]);
    }
}

#[test]
fn a_truncation_into_known_damage_leaves_later_appends_out_of_it() {
    let stored = Stored::new();
    stored.blank(270..290);
    let mut node = start(&stored.disk).unwrap();
    settle(&mut node, None);
    truncate(&mut node, stored.offsets(0..280).end);
    let (mut batches, mut random) = (stored.without(280..300), fastrand::Rng::with_seed(2));
    batches.extend((0..20).map(|_| node.append(key(0), random_batch(&mut random, 1_000))));
    assert_eq!(settle(&mut node, Some(&batches[..280])), []);
    assert!(records(&mut node) == batches);
}

#[test]
fn an_error_that_passes_costs_a_compacted_segment_no_batch() {
    let stored = Stored::keyed(|number| number % 2 * number);
    let mut node = start(&stored.disk).unwrap();
    compact(&mut node);
    settle(&mut node, None);
    let (before, path) = (records(&mut node), paths(&stored.disk, "log").remove(0));
    assert!(before.len() < 150);
    stored.disk.set_unreadable(&path, 50_000..50_001);
    assert!(matches!(settle(&mut node, Some(&[]))[..], [(_, false)]));
    stored.disk.set_unreadable(&path, 0..0);
    assert_eq!(run_for(&mut node, 6_000, Some(&[])), []);
    assert!(records(&mut node) == before);
}

#[test]
fn a_log_is_purged_as_far_as_the_copy_that_repairs_it() {
    let stored = Stored::keyed(|number| number % 2 * number);
    let mut node = start(&stored.disk).unwrap();
    compact(&mut node);
    settle(&mut node, None);
    let (id, path) = (node.log(key(0)), paths(&stored.disk, "log").remove(0));
    stored.disk.damage(&path, |file| file[50_000] ^= 1);
    let [(hole, false)] = &settle(&mut node, None)[..] else {
        panic!("one batch is damaged");
    };
    assert_eq!(node.stores[0].purged(id), 0);
    node.run_until("the repair", |node| {
        lend(node, |_| Supply::Batches {
            bytes: stored.batches[hole.end as usize].clone().into(),
            purged: i64::MAX,
        });
        node.stores[0].damage().next().is_none()
    });
    assert_eq!(node.stores[0].purged(id), hole.end);
}

#[test]
fn a_segment_that_is_put_back_outlives_an_index_that_was_rebuilt_without_it() {
    let stored = Stored::new();
    let (whole, (log, _)) = (stored.disk.files(), stored.find(0));
    let index = log.with_extension("index");
    stored.blank(40..60);
    stored.disk.damage(&index, Vec::clear);
    let mut node = start(&stored.disk).unwrap();
    settle(&mut node, Some(&[]));
    node.close();
    stored.disk.damage(&log, |it| it.clone_from(&whole[&log]));
    let mut node = start(&stored.disk).unwrap();
    let hidden = node.read(key(0), stored.offsets(55..300), 1).unwrap();
    assert!(hidden[0] == stored.batches[55]);
    assert_eq!(settle(&mut node, None), []);
    assert!(stored.disk.files()[&index] == whole[&index]);
}

#[test]
fn a_quiet_log_whose_folder_is_missing_is_fetched() {
    let stored = Stored::new();
    let mut node = start(&stored.disk).unwrap();
    let id = node.log(key(0));
    node.stores[0].roll_if_aged(id, AT_ONCE, 0);
    node.run_until("the seal", |node| node.stores[0].is_settled());
    let folder = stored.find(0).0.parent().unwrap().to_owned();
    stored.disk.run(stored.disk.remove(&folder)).unwrap();
    let mut node = start(&stored.disk).unwrap();
    assert_eq!(settle(&mut node, Some(&stored.batches)), []);
    assert!(records(&mut node) == stored.batches);
}

#[test]
fn compaction_waits_for_a_repair_and_goes_on_past_what_is_lost() {
    let stored = Stored::keyed(|number| number % 100);
    stored.flip(150, 500, 0);
    let mut node = start(&stored.disk).unwrap();
    let id = node.log(key(0));
    for (copy, is_lost) in [(None, false), (Some(&[][..]), true), (None, true)] {
        compact(&mut node);
        assert_eq!(run_for(&mut node, 6_000, copy), [(150..151, is_lost)]);
    }
    let (cleaned, found) = (node.stores[0].cleaned(id) as usize, records(&mut node));
    let is_kept = |it: &usize| *it != 150 && (*it == 50 || it + 100 >= cleaned);
    assert!(cleaned > 150);
    assert!(
        found
            == Vec::from_iter(
                (0..200)
                    .filter(is_kept)
                    .map(|it| stored.batches[it].clone())
            )
    );
    let aside = stored
        .disk
        .files()
        .remove(&paths(&stored.disk, "damaged")[0])
        .unwrap();
    assert!(aside.len() == stored.batches[150].len() && !batch::checksum_holds(&aside));
}
