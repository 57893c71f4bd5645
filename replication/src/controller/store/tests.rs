//! Every single-bit flip and every truncation of a log that the store has written.

use super::*;

const FRAMES: [&[u8]; 3] = [b"snapshot", b"an entry", b"the last vote"];
const NAME: &str = "0000000001.raft";

fn open(folder: &MemoryFolder) -> Result<(Store, Vec<Vec<u8>>), Error> {
    let mut store = Store::new(Box::new(folder.clone()));
    let frames = store.open(|| FRAMES[0].into())?;
    Ok((store, frames))
}

fn written() -> Vec<u8> {
    let folder = MemoryFolder::default();
    let (mut store, _) = open(&folder).unwrap();
    (FRAMES[1..].iter()).for_each(|frame| store.append(frame).unwrap());
    folder.disk().bytes(NAME).clone()
}

/// Says whether the file is refused.
#[track_caller]
fn is_refused_unless_whole(file: &[u8]) -> bool {
    match format::parse(1, file) {
        Ok(contents) => assert_eq!(contents.payloads, FRAMES),
        Err(Fault::Damaged { .. }) => return true,
        Err(newer) => panic!("{newer:?}"),
    }
    false
}

#[test]
fn a_flipped_bit_is_harmless_or_damage_and_costs_a_salvage_one_frame_at_most() {
    let (mut file, mut refused) = (written(), 0);
    for bit in 0..8 * file.len() {
        file[bit / 8] ^= 1 << (bit % 8);
        if is_refused_unless_whole(&file) {
            let (frames, fault) = format::salvage(&file);
            assert!(
                fault.is_some() && frames.len() + 1 >= FRAMES.len(),
                "bit {bit}"
            );
            assert!(frames.iter().all(|it| FRAMES.contains(it)), "bit {bit}");
            refused += 1;
        }
        file[bit / 8] ^= 1 << (bit % 8);
    }
    // The file's header, and each frame's header and payload.
    assert_eq!(refused, 8 * (16 + 3 * 28 + FRAMES.concat().len()));
}

#[test]
fn a_file_that_is_cut_anywhere_before_its_padding_is_damaged() {
    let file = written();
    let end = file.iter().rposition(|byte| *byte != 0).unwrap() + 1;
    for length in 0..file.len() {
        assert_eq!(is_refused_unless_whole(&file[..length]), length < end);
    }
}

#[test]
fn a_frame_that_a_start_found_unmarked_is_no_torn_tail_after_that() {
    let folder = MemoryFolder::default();
    let (mut store, _) = open(&folder).unwrap();
    // The process dies after the frame's write and sync, and before the mark's.
    folder.fail_after(Some(2));
    store.append(FRAMES[1]).unwrap_err();
    folder.fail_after(None);
    assert_eq!(open(&folder).unwrap().1, FRAMES[..2]);

    folder.disk().bytes(NAME)[4 * 4096 + 30] ^= 1;
    assert!(matches!(open(&folder), Err(Error::Damaged { .. })));
}

#[test]
fn only_so_many_old_logs_are_kept() {
    let folder = MemoryFolder::default();
    for _ in 0..20 {
        open(&folder).unwrap().0.set_aside().unwrap();
    }
    let names = folder.disk().names();
    assert_eq!(names.len(), 16);
    assert_eq!(
        (&*names[0], &*names[15]),
        ("25.spare.aside", "40.raft.aside")
    );
}
