//! A controller with no peers, on a real folder and on one that fills up or fails.

use std::fs;
use std::path::Path;

use super::consensus::SNAPSHOT_RETRY_TICKS;
use super::*;

fn bootstrap(incarnation: u64) -> Bootstrap {
    Bootstrap::alone(Profile {
        incarnation,
        ..profile(1)
    })
}

/// Each start needs a seed of its own.
pub fn try_open(folder: &MemoryFolder, seed: u64) -> Result<LoneController, Error> {
    LoneController::open_in(Box::new(folder.clone()), bootstrap(seed), seed)
}

fn open(folder: &MemoryFolder, seed: u64) -> LoneController {
    try_open(folder, seed).unwrap()
}

fn open_dir(dir: &Path, bootstrap: Bootstrap) -> Result<LoneController, Error> {
    LoneController::start(Controller::open(dir, bootstrap, Premises::default())?)
}

#[test]
fn a_restart_keeps_the_state_and_raises_the_epochs() {
    let dir = tempfile::tempdir().unwrap();
    let dir = dir.path().join("metadata");
    let mut lone = open_dir(&dir, bootstrap(0)).unwrap();
    lone.run(create("kept", 2, 1));
    lone.run(create("gone", 1, 1));
    let before = lone.image();
    let id_of = |name| before.topic_by_name(name).unwrap().id;
    assert_eq!(before.cluster_id().len(), 22);
    lone.run(delete("gone"));

    // Enough starts to pass through a snapshot.
    for start in 1..=40u16 {
        drop(lone);
        let mut bootstrap = bootstrap(start.into());
        bootstrap.profile.port = start;
        lone = open_dir(&dir, bootstrap).unwrap();
        let image = lone.image();
        let kept = &image.topic_by_id(id_of("kept")).unwrap().partitions;
        assert_eq!(image.cluster_id(), before.cluster_id());
        assert_eq!(image.broker(1).unwrap().profile.port, start);
        let epochs = Vec::from_iter(kept.iter().map(|it| it.leader_epoch));
        assert_eq!(epochs, [i32::from(start); 2]);
        assert_eq!(Vec::from_iter(image.deleted_topics()), [id_of("gone")]);
    }
    assert!(!dir.join("0000000001.raft").exists());
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 2);
}

#[test]
fn a_start_is_refused_with_the_cause_and_the_cure() {
    type Harm = fn(&Path, &mut Profile);
    let cases: [(Harm, &str); 4] = [
        (|_, node| node.id = 2, "start with --node-id 1"),
        (|_, node| node.disk_id = Uuid::nil(), "another data folder"),
        (|log, _| fs::remove_file(log).unwrap(), "file is missing"),
        (
            |log, _| fs::write(log, &fs::read(log).unwrap()[..5 * 4096]).unwrap(),
            "damaged: the block at byte 20480",
        ),
    ];
    for (harm, expected) in cases {
        let (dir, mut next) = (tempfile::tempdir().unwrap(), bootstrap(1));
        open_dir(dir.path(), bootstrap(0)).unwrap();
        harm(&dir.path().join("0000000001.raft"), &mut next.profile);
        assert_says(open_dir(dir.path(), next).err().expect(expected), expected);
    }
}

#[test]
fn commands_of_one_poll_share_a_commit_and_do_not_race() {
    let folder = MemoryFolder::default();
    let (mut lone, mut out) = (open(&folder, 0), Vec::new());
    folder.disk().syncs = 0;
    lone.controller.submit(1, create("t", 1, 1));
    lone.controller.submit(2, create("t", 1, 1));
    lone.controller.submit(3, Command::AllocateProducerIds);
    lone.settle(&mut out).unwrap();
    let [
        Output::Image { image, changed },
        Output::Reply {
            ticket: 1,
            outcome: Outcome::CreatedTopics(first),
        },
        ..,
    ] = &out[..]
    else {
        panic!("{out:?}")
    };
    assert_eq!(*changed, [image.topic_by_name("t").unwrap().id]);
    assert_eq!(first[0].as_ref().unwrap().id, changed[0]);
    let exists = Outcome::CreatedTopics(vec![Err(Refusal::TopicExists("t".into()))]);
    let is_second =
        |it: &Output| matches!(it, Output::Reply { ticket: 2, outcome } if *outcome == exists);
    assert!(out.iter().any(is_second), "{out:?}");

    (0..100).for_each(|_| lone.tick(&mut out).unwrap());
    let syncs = folder.disk().syncs;
    assert_eq!((out.len(), syncs), (4, 2), "idle ticks do nothing");
}

#[test]
fn commands_beyond_the_queue_are_refused() {
    let (mut lone, mut out) = (open(&MemoryFolder::default(), 0), Vec::new());
    for ticket in 0..=MAX_WAITING_COMMANDS as u64 {
        (lone.controller).submit(ticket, Command::DeleteTopics(Vec::new()));
    }
    lone.settle(&mut out).unwrap();
    assert_eq!(out.len(), MAX_WAITING_COMMANDS + 1);
    let refusals = out.into_iter().filter_map(|output| match output {
        Output::Reply {
            outcome: Outcome::Refused(refusal),
            ..
        } => Some(refusal),
        _ => None,
    });
    assert_eq!(Vec::from_iter(refusals), [Refusal::Busy]);
}

#[test]
fn a_full_disk_refuses_new_topics_but_not_restarts_or_deletions() {
    let folder = MemoryFolder::default();
    let mut lone = open(&folder, 0);
    folder.set_full(true);
    let refused = Outcome::Refused(Refusal::DiskFull);
    let fitted =
        (0..100).position(|n| lone.run(create_padded(&format!("t{n}"), 50_000)) == refused);
    assert_eq!(Some(lone.image().topics().count()), fitted);

    // Several times what the reserve holds.
    for seed in 1..=120 {
        lone = open(&folder, seed);
        let outcome = lone.run(Command::AllocateProducerIds);
        assert!(matches!(outcome, Outcome::ProducerIds(_)), "{outcome:?}");
    }
    lone.run(delete("t0"));
    assert_eq!(Some(lone.image().topics().count() + 1), fitted);

    let large = create_padded("large", 1 << 20);
    assert_eq!(lone.run(large.clone()), refused);
    folder.set_full(false);
    lone.run(large);
    assert_eq!(names(&open(&folder, 0).image())[0], "large");
}

#[test]
fn a_snapshot_that_finds_no_room_is_tried_again() {
    let folder = MemoryFolder::default();
    let mut lone = open(&folder, 0);
    folder.disk().empty_file("spare");
    folder.set_full(true);
    lone.run(create_padded("t", 300_000));
    folder.set_full(false);
    for _ in 0..SNAPSHOT_RETRY_TICKS {
        assert_eq!(folder.disk().names(), ["0000000001.raft", "spare"]);
        lone.tick(&mut Vec::new()).unwrap();
    }
    assert_eq!(folder.disk().names(), ["0000000002.raft", "spare"]);
    assert_eq!(names(&open(&folder, 1).image()), ["t"]);
}

#[test]
fn a_failed_write_or_sync_answers_nothing_and_is_final() {
    for operations in 0..4 {
        let folder = MemoryFolder::default();
        let (mut lone, mut out) = (open(&folder, 0), Vec::new());
        folder.fail_after(Some(operations));
        lone.controller.submit(0, create("t", 1, 1));
        assert!(matches!(lone.settle(&mut out), Err(Error::Io { .. })));
        folder.fail_after(None);
        assert!(matches!(lone.settle(&mut out), Err(Error::Stopped)));
        assert!(out.is_empty() && names(&lone.image()).is_empty());
    }
}
