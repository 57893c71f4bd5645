use ResponseError::*;
use dhara_storage::batch::{Marker, Producer, Stamp};

use super::*;

const MINUTE_MS: i32 = 60_000;

#[test]
fn nothing_is_answered_or_shown_before_it_is_committed() {
    let mut rig = Rig::new(&[]);
    rig.is_prompt = false;
    let askers = [
        rig.commit(nobody(), "t", &[0], 5),
        Request::Fetch(nobody(), None, false),
    ]
    .map(|it| rig.send(it));
    assert!(rig.answers.is_empty());
    let other = rig.submit_to(&"other".into(), Request::Fetch(nobody(), None, false));
    rig.settle();
    assert!(rig.take(other).is_ok(), "another group does not wait");
    rig.fail_over(0);
    rig.settle();
    assert_eq!(
        askers.map(|it| rig.take(it).err()),
        [Some(NotCoordinator); 2]
    );
    assert_eq!(rig.offsets(), "");

    let asker = rig.send(rig.commit(nobody(), "t", &[0], 6));
    rig.wait(5_100);
    assert_eq!(rig.take(asker).err(), Some(CoordinatorNotAvailable));
    rig.fail_over(1);
    assert_eq!(
        rig.error(Request::Fetch(nobody(), None, false)),
        Some(CoordinatorLoadInProgress)
    );
    rig.is_prompt = true;
    rig.settle();
    assert_eq!(rig.offsets(), "t-0@6");
}

#[test]
fn a_log_that_cannot_commit_serves_reads_and_expires_nobody() {
    let mut rig = Rig::new(&[]);
    rig.ask(rig.commit(nobody(), "t", &[0], 5)).unwrap();
    rig.ask(Request::ConsumerHeartbeat(beat("a", 0, &Assignment::new())))
        .unwrap();
    rig.log.lacks_replicas = true;
    rig.refuses(
        rig.commit(claim("a", 2), "t", &[0], 6),
        CoordinatorNotAvailable,
    );
    rig.wait(10 * MINUTE_MS);
    assert_eq!(rig.offsets(), "t-0@5");
    rig.log.lacks_replicas = false;
    rig.wait(40_000);
    assert_eq!(rig.state(), "consumer Stable");
}

#[test]
fn a_commit_comes_back_as_it_was_sent() {
    let mut rig = Rig::new(&[]);
    for expire_ms in [None, Some(99_999_999)] {
        let Request::Commit(mut commit) = rig.commit(nobody(), "t", &[2], 5) else {
            unreachable!()
        };
        let sent = &mut commit.offsets[0].2;
        (sent.expire_ms, sent.leader_epoch) = (expire_ms, if expire_ms.is_some() { -1 } else { 3 });
        let expected = vec![("t".into(), vec![(1, Ok(None)), (2, Ok(Some(sent.clone())))])];
        rig.ask(Request::Commit(commit)).unwrap();
        rig.restart();
        let wanted = PartitionsByTopic::from([("t".into(), [1, 2].into())]);
        let found = rig.ask(Request::Fetch(nobody(), Some(wanted), false));
        assert!(matches!(found, Ok(Reply::Offsets(found)) if found == expected));
    }
}

#[test]
fn a_commit_that_is_too_large_or_finds_no_memory_changes_nothing() {
    let mut rig = Rig::within(100_000, &[]);
    let all = Vec::from_iter(0..600);
    rig.create("wide", all.len());
    rig.refuses(
        rig.commit(nobody(), "wide", &all[..300], 1),
        InvalidCommitOffsetSize,
    );
    let mut errors = all
        .chunks(100)
        .map(|some| rig.error(rig.commit(nobody(), "wide", some, 1)));
    assert_eq!(
        errors.position(|it| it == Some(InvalidCommitOffsetSize)),
        Some(4)
    );
    assert!(rig.coordinator.take_warning().unwrap().contains("--memory"));
    rig.restart();
    rig.ask(rig.commit(nobody(), "wide", &all[..100], 2))
        .expect("it takes no more room");
    rig.ask(Request::Delete).unwrap();
    rig.ask(rig.commit(nobody(), "wide", &all[500..], 2))
        .expect("the room is back");
}

#[test]
fn a_deleted_topics_offsets_go_with_it_also_while_nobody_coordinates() {
    for is_loaded in [true, false] {
        let mut rig = Rig::new(&[]);
        rig.create("other", 1);
        for topic in ["t", "other"] {
            rig.ask(rig.commit(nobody(), topic, &[0], 5)).unwrap();
        }
        if !is_loaded {
            rig.fail_over(0);
        }
        rig.delete("t");
        rig.create("t", 6);
        rig.settle();
        assert_eq!(rig.offsets(), "other-0@5");
        rig.log.compact();
        assert_eq!(rig.log.end, 1);
    }
}

#[test]
fn offsets_expire_once_nobody_reads_their_topic() {
    let settings = [
        ("offsets.retention.minutes", "10"),
        ("offsets.retention.check.interval.ms", "1000"),
    ];
    let mut rig = Rig::new(&settings);
    rig.create("other", 1);
    for topic in ["t", "other"] {
        rig.ask(rig.commit(nobody(), topic, &[0], 5)).unwrap();
    }
    let mut patient = join("");
    patient.session_ms = 20 * MINUTE_MS;
    let member = classic::settle(&mut rig, patient);
    rig.wait(9 * MINUTE_MS);
    assert_eq!(rig.offsets(), "other-0@5 t-0@5");
    rig.wait(2 * MINUTE_MS);
    assert_eq!(rig.offsets(), "t-0@5");

    rig.ask(Request::Leave(vec![member])).unwrap();
    rig.wait(9 * MINUTE_MS);
    rig.restart();
    assert_eq!(
        rig.offsets(),
        "t-0@5",
        "it counts from when the group became empty"
    );
    rig.wait(2 * MINUTE_MS);
    rig.restart();
    assert_eq!((rig.offsets(), rig.state()), ("".into(), "none".into()));
}

#[test]
fn only_what_nobody_uses_can_be_deleted_and_it_stays_deleted() {
    for is_classic in [true, false] {
        let mut rig = Rig::new(&[]);
        rig.refuses(Request::Delete, GroupIdNotFound);
        rig.refuses(rig.commit(claim("a", 1), "t", &[0], 5), GroupIdNotFound);
        rig.create("other", 2);
        for topic in ["t", "other"] {
            rig.ask(rig.commit(nobody(), topic, &[0, 1], 5)).unwrap();
        }
        let member = match is_classic {
            true => classic::settle(&mut rig, join("")),
            false => claim("a", consumer::enter(&mut rig, "a").0),
        };
        rig.refuses(Request::Delete, NonEmptyGroup);
        rig.refuses(rig.commit(nobody(), "t", &[0], 6), UnknownMemberId);
        let doomed = ["t", "other"].map(|topic| (topic.into(), [0].into()));
        let reply = rig.ask(Request::DeleteOffsets(doomed.into()));
        assert!(matches!(reply, Ok(Reply::Subscribed(kept)) if kept == ["t".into()].into()));
        assert_eq!(rig.offsets(), "other-1@5 t-0@5 t-1@5");

        rig.ask(Request::Leave(vec![member])).unwrap();
        rig.ask(Request::Delete).unwrap();
        rig.restart();
        assert_eq!((rig.offsets(), rig.state()), ("".into(), "none".into()));
        rig.log.compact();
        assert_eq!(rig.log.end, 0, "every key has its tombstone");
    }
}

#[test]
fn the_last_memory_is_kept_for_those_at_work_and_never_overdrawn() {
    let mut rig = Rig::within(60_000, &[]);
    let member = classic::settle(&mut rig, join(""));
    let mut errors = (0..100).map(|number| {
        let beat = Request::ConsumerHeartbeat(beat("a", 0, &Assignment::new()));
        let asker = rig.submit_to(&format!("group-{number}").into(), beat);
        rig.settle();
        rig.take(asker).err()
    });
    assert_eq!(errors.find_map(|error| error), Some(GroupMaxSizeReached));

    let all = Vec::from_iter(0..6);
    assert_eq!(rig.error(rig.commit(member.clone(), "t", &all, 1)), None);
    for (epoch, bytes, error) in [(2, 8_000, None), (3, 19_000, Some(UnknownServerError))] {
        let mut larger = join(&member.member);
        larger.protocols[0].metadata = vec![0; 500 * epoch as usize].into();
        larger.protocols.push(Protocol {
            name: "other".into(),
            metadata: vec![0; 5_000].into(),
        });
        rig.ask(Request::Join(larger)).unwrap();
        let assignments = [(member.member.clone(), vec![0; bytes].into())];
        assert_eq!(
            rig.error(sync(claim(&member.member, epoch), assignments.into())),
            error
        );
    }

    (0..400).for_each(|_| rig.grow("t"));
    let beat = Request::ConsumerHeartbeat(beat("a", 2, &Assignment::new()));
    let asker = rig.submit_to(&"group-0".into(), beat);
    rig.settle();
    let Ok(Reply::Beat(response)) = rig.take(asker) else {
        panic!("refused")
    };
    assert_eq!(
        assigned(&response).unwrap().len(),
        6,
        "it keeps what it has"
    );
}

#[test]
fn an_offset_of_a_transaction_counts_once_that_commits_unless_a_later_one_does() {
    enum Step {
        Plain(i64),
        /// By a producer.
        Pending(i64, i64),
        End(i64, bool),
    }
    use Step::*;
    let cases: [(&[Step], Option<&str>); 7] = [
        (&[Pending(1, 5)], None),
        (&[Pending(1, 5), End(1, true)], Some("t-0@5")),
        (&[Pending(1, 5), End(1, false), End(1, true)], Some("t-0@1")),
        (&[Pending(1, 5), End(2, true)], None),
        (&[Pending(1, 5), Plain(6), End(1, true)], Some("t-0@6")),
        (
            &[Pending(1, 5), Pending(2, 6), End(2, true), End(1, true)],
            Some("t-0@6"),
        ),
        (
            &[Pending(1, 5), Pending(2, 6), End(1, true), End(2, false)],
            Some("t-0@5"),
        ),
    ];
    for (number, (steps, expected)) in cases.into_iter().enumerate() {
        let mut rig = Rig::new(&[]);
        for step in [Plain(1)].iter().chain(steps) {
            let (offset, producer) = match *step {
                Plain(offset) => (offset, None),
                Pending(id, offset) => (offset, Some(Producer { id, epoch: 0 })),
                End(id, commits) => {
                    let stamp = Stamp {
                        coordinator_epoch: 0,
                        serial: 0,
                    };
                    rig.log.marker = Some(Marker {
                        producer: Producer { id, epoch: 0 },
                        commits,
                        stamp,
                    });
                    rig.coordinator.note_markers(LOG);
                    rig.settle();
                    continue;
                }
            };
            let Request::Commit(mut commit) = rig.commit(nobody(), "t", &[0], offset) else {
                unreachable!()
            };
            let claim = dhara_replication::partitions::Claim {
                id: "".into(),
                coordinator: LOG,
                may_add: true,
            };
            commit.transaction = producer.map(|it| (Arc::new(claim), it));
            rig.ask(Request::Commit(commit)).unwrap();
        }
        for _ in 0..2 {
            assert_eq!(rig.offsets(), expected.unwrap_or("t-0@1"), "case {number}");
            let stable = rig.ask(Request::Fetch(nobody(), None, true));
            let is_unstable = matches!(stable, Ok(Reply::Offsets(it)) if it[0].1[0].1.is_err());
            assert_eq!(is_unstable, expected.is_none(), "case {number}");
            rig.restart();
        }
    }
}
