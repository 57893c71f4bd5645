//! The whole controller, on a real folder and on a simulated one that fails and loses power.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use super::store::simulated::SimulatedFolder;
use super::*;

fn bootstrap() -> Bootstrap {
    Bootstrap {
        node_id: 1,
        disk_id: Uuid::from_u128(7),
        host: "localhost".into(),
        port: 9092,
        max_partitions: 1 << 20,
    }
}

fn open(folder: &SimulatedFolder, seed: u64) -> Result<Controller, Error> {
    Controller::open_in(Box::new(folder.clone()), bootstrap(), seed)
}

fn create(name: &str, partitions: i32) -> Command {
    create_padded(name, partitions, 0)
}

/// Padding fills the files quickly.
fn create_padded(name: &str, partitions: i32, padding: usize) -> Command {
    let layout = Layout::Counts {
        partitions,
        replication_factor: 1,
    };
    let overrides = BTreeMap::from([("padding".into(), "x".repeat(padding))]);
    Command::CreateTopics {
        topics: vec![NewTopic {
            name: name.into(),
            layout,
            overrides,
        }],
        validate_only: false,
    }
}

fn delete(name: &str) -> Command {
    Command::DeleteTopics(vec![TopicRef::Name(name.into())])
}

fn run(controller: &mut Controller, command: Command) -> Outcome {
    let mut out = Vec::new();
    controller.submit(0, command);
    controller.poll(&mut out).unwrap();
    let Some(Output::Reply { outcome, .. }) = out.pop() else {
        panic!("no reply")
    };
    outcome
}

fn names(controller: &Controller) -> Vec<String> {
    controller
        .image
        .topics()
        .map(|topic| topic.name.to_string())
        .collect()
}

#[test]
fn a_restart_keeps_the_state_and_raises_the_epochs() {
    let dir = tempfile::tempdir().unwrap();
    let dir = dir.path().join("metadata");
    let mut controller = Controller::open(&dir, bootstrap()).unwrap();
    run(&mut controller, create("kept", 2));
    run(&mut controller, create("gone", 1));
    let before = controller.image();
    assert_eq!(before.cluster_id().len(), 22);
    run(&mut controller, delete("gone"));

    // Enough starts to pass through a snapshot.
    for start in 1..=40 {
        drop(controller);
        controller = Controller::open(
            &dir,
            Bootstrap {
                port: start,
                ..bootstrap()
            },
        )
        .unwrap();
        let image = controller.image();
        let kept = image
            .topic_by_id(before.topic_by_name("kept").unwrap().id)
            .unwrap();
        assert_eq!(image.cluster_id(), before.cluster_id());
        assert_eq!(image.broker(1).unwrap().profile.port, start);
        assert_eq!(
            Vec::from_iter(kept.partitions.iter().map(|p| p.leader_epoch)),
            [i32::from(start); 2]
        );
        assert_eq!(
            Vec::from_iter(image.deleted_topics()),
            [before.topic_by_name("gone").unwrap().id]
        );
    }
    assert!(!dir.join("0000000001.raft").exists());
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 2);
}

#[test]
fn a_start_is_refused_with_the_cause_and_the_cure() {
    const LOG: &str = "0000000001.raft";
    type Harm = fn(&Path, &mut Bootstrap);
    let cases: [(Harm, &str); 5] = [
        (|_, node| node.node_id = 2, "start with --node-id 1"),
        (
            |_, node| node.disk_id = Uuid::from_u128(8),
            "another data folder",
        ),
        (
            |dir, _| fs::remove_file(dir.join(LOG)).unwrap(),
            "file is missing",
        ),
        (
            |dir, _| {
                fs::write(dir.join(LOG), &fs::read(dir.join(LOG)).unwrap()[..5 * 4096]).unwrap()
            },
            "damaged: the block at byte 20480",
        ),
        (
            |dir, _| {
                let mut controller = Controller::open(dir, bootstrap()).unwrap();
                controller.consensus.propose(vec![FORMAT_LEVEL as u8 + 1]);
                controller.poll(&mut Vec::new()).unwrap_err();
            },
            "run the newer release",
        ),
    ];
    for (harm, expected) in cases {
        let (dir, mut node) = (tempfile::tempdir().unwrap(), bootstrap());
        Controller::open(dir.path(), bootstrap()).unwrap();
        harm(dir.path(), &mut node);
        let message = Controller::open(dir.path(), node)
            .err()
            .expect(expected)
            .to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn commands_of_one_poll_share_a_commit_and_do_not_race() {
    let folder = SimulatedFolder::default();
    let mut controller = open(&folder, 0).unwrap();
    assert_eq!(
        std::mem::take(&mut folder.disk().syncs),
        6,
        "to found a cluster"
    );

    let mut out = Vec::new();
    controller.submit(1, create("t", 1));
    controller.submit(2, create("t", 1));
    controller.poll(&mut out).unwrap();
    let [
        Output::Image { image, changed },
        Output::Reply {
            ticket: 1,
            outcome: Outcome::CreatedTopics(first),
        },
        Output::Reply {
            ticket: 2,
            outcome: Outcome::CreatedTopics(second),
        },
    ] = &out[..]
    else {
        panic!("{out:?}")
    };
    assert_eq!(*changed, [image.topic_by_name("t").unwrap().id]);
    assert_eq!(first[0].as_ref().unwrap().id, changed[0]);
    assert_eq!(second[0], Err(Refusal::TopicExists("t".into())));

    for _ in 0..100 {
        controller.tick();
        controller.poll(&mut out).unwrap();
    }
    assert_eq!(
        (out.len(), folder.disk().syncs),
        (3, 2),
        "idle ticks do nothing"
    );
}

#[test]
fn commands_beyond_the_queue_are_refused() {
    let (mut controller, mut out) = (open(&SimulatedFolder::default(), 0).unwrap(), Vec::new());
    for ticket in 0..=MAX_WAITING_COMMANDS as u64 {
        controller.submit(
            ticket,
            Command::ForgetTopics {
                node: 1,
                topics: Vec::new(),
            },
        );
    }
    controller.poll(&mut out).unwrap();
    assert_eq!(out.len(), MAX_WAITING_COMMANDS + 1);
    out.retain(|output| {
        !matches!(
            output,
            Output::Reply {
                outcome: Outcome::Done,
                ..
            }
        )
    });
    assert!(matches!(
        out[..],
        [Output::Reply {
            outcome: Outcome::Refused(Refusal::Busy),
            ..
        }]
    ));
}

#[test]
fn a_full_disk_refuses_new_topics_but_not_restarts_or_deletions() {
    let folder = SimulatedFolder::default();
    let mut controller = open(&folder, 0).unwrap();
    folder.disk().full = true;
    let refused = Outcome::Refused(Refusal::DiskFull);
    let fitted = (0..100)
        .position(|n| run(&mut controller, create_padded(&format!("t{n}"), 1, 50_000)) == refused);
    assert_eq!(Some(names(&controller).len()), fitted);

    // Several times what the reserve holds.
    for seed in 0..200 {
        controller = open(&folder, seed).unwrap();
        assert!(matches!(
            run(&mut controller, Command::AllocateProducerIds),
            Outcome::ProducerIds(_)
        ));
    }
    run(&mut controller, delete("t0"));
    assert_eq!(Some(names(&controller).len() + 1), fitted);

    let large = create_padded("large", 1, 1 << 20);
    assert_eq!(run(&mut controller, large.clone()), refused);
    folder.disk().full = false;
    run(&mut controller, large);
    assert_eq!(names(&open(&folder, 0).unwrap())[0], "large");
}

#[test]
fn a_snapshot_that_finds_no_room_is_tried_again() {
    let folder = SimulatedFolder::default();
    let mut controller = open(&folder, 0).unwrap();
    folder.disk().empty_file("spare");
    folder.disk().full = true;
    run(&mut controller, create_padded("t", 1, 300_000));
    folder.disk().full = false;
    for _ in 0..SNAPSHOT_RETRY_TICKS {
        assert_eq!(folder.disk().names(), ["0000000001.raft", "spare"]);
        controller.tick();
        controller.poll(&mut Vec::new()).unwrap();
    }
    assert_eq!(folder.disk().names(), ["0000000002.raft", "spare"]);
    assert_eq!(names(&open(&folder, 0).unwrap()), ["t"]);
}

#[test]
fn a_failed_write_or_sync_answers_nothing_and_is_final() {
    for operations in 0..4 {
        let folder = SimulatedFolder::default();
        let (mut controller, mut out) = (open(&folder, 0).unwrap(), Vec::new());
        folder.disk().fail_after = Some(operations);
        controller.submit(0, create("t", 1));
        assert!(matches!(controller.poll(&mut out), Err(Error::Io { .. })));
        folder.disk().fail_after = None;
        assert!(matches!(controller.poll(&mut out), Err(Error::Stopped)));
        assert!(out.is_empty() && names(&controller).is_empty());
    }
}

/// What a controller has told the world, which no crash may take back.
#[derive(Debug, Default, PartialEq)]
struct Promises {
    /// The last published image.
    image: Option<Arc<Image>>,
    /// What a commit that crashed since then would have published.
    unanswered: Option<Image>,
    producer_ids_end: i64,
}

impl Promises {
    fn note(&mut self, out: Vec<Output>, seed: u64) {
        for output in out {
            match output {
                Output::Image { image, .. } => self.image = Some(image),
                Output::Reply {
                    outcome: Outcome::ProducerIds(ids),
                    ..
                } => {
                    assert!(
                        ids.start >= self.producer_ids_end,
                        "seed {seed}: producer ids reused"
                    );
                    self.producer_ids_end = ids.end;
                }
                Output::Reply { .. } => {}
            }
        }
    }

    fn check_restart(&mut self, now: Arc<Image>, seed: u64) {
        let unanswered = self.unanswered.take();
        let Some(before) = self.image.replace(now.clone()) else {
            return;
        };
        let essence = |image: &Image| {
            let topics = image.topics().map(|t| {
                (
                    t.id,
                    t.name.clone(),
                    t.partitions.len(),
                    t.overrides.clone(),
                )
            });
            let tombstones = BTreeSet::from_iter(image.deleted_topics());
            (
                image.cluster_id().to_owned(),
                Vec::from_iter(topics),
                tombstones,
                image.next_producer_id(),
            )
        };
        let allowed = [Some(essence(&before)), unanswered.as_ref().map(essence)];
        assert!(
            allowed.contains(&Some(essence(&now))),
            "seed {seed}: the state is not one that was proposed"
        );
        for topic in now.topics() {
            let old_epoch = before
                .topic_by_id(topic.id)
                .map_or(0, |old| old.partitions[0].leader_epoch);
            assert!(
                topic.partitions[0].leader_epoch > old_epoch,
                "seed {seed}: an epoch was resumed"
            );
        }
    }
}

fn random_command(image: &Image, rng: &mut Rng) -> Command {
    let name = format!("t{}", rng.u8(..12));
    match rng.u8(..8) {
        0 => create_padded(&name, 1, rng.usize(..200_000)),
        1 | 2 => create(&name, rng.i32(1..20)),
        3 | 4 => delete(&name),
        5 => Command::ForgetTopics {
            node: 1,
            topics: image.deleted_topics().take(1).collect(),
        },
        _ => Command::AllocateProducerIds,
    }
}

/// Runs random commands through many crashes, some of them during a start.
fn crash_repeatedly(seed: u64) -> Promises {
    let (folder, rng) = (SimulatedFolder::default(), &mut Rng::with_seed(seed));
    let mut promises = Promises::default();
    for _ in 0..25 {
        let patience = if rng.bool() { 20 } else { 120 };
        folder.disk().fail_after = Some(rng.usize(..patience));
        folder.disk().full = promises.image.is_some() && rng.u8(..5) == 0;
        match open(&folder, rng.u64(..)) {
            Ok(mut controller) => {
                promises.check_restart(controller.image(), seed);
                while !controller.failed {
                    for ticket in 0..rng.u64(1..4) {
                        controller.submit(ticket, random_command(&controller.image, rng));
                    }
                    let mut out = Vec::new();
                    if controller.poll(&mut out).is_err() {
                        promises.unanswered = Some(controller.proposed.clone());
                    }
                    promises.note(out, seed);
                }
            }
            Err(Error::Io { .. }) => {}
            Err(error) => panic!("seed {seed}: {error}"),
        }
        // Otherwise only the process died, and the page cache lives on.
        if rng.bool() {
            folder.disk().lose_power(rng);
        }
    }
    folder.disk().fail_after = None;
    folder.disk().full = false;
    let controller = open(&folder, 0).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
    promises.check_restart(controller.image(), seed);
    promises
}

#[test]
fn crashes_and_power_loss_take_back_nothing_that_was_published() {
    for seed in 0..200 {
        crash_repeatedly(seed);
    }
}

#[test]
fn a_seed_replays_exactly() {
    let promises = crash_repeatedly(1);
    assert!(promises.producer_ids_end > 0);
    assert!(promises == crash_repeatedly(1));
}
