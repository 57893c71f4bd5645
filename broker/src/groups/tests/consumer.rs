use ResponseError::*;

use super::*;

const NONE: &Assignment = &Assignment::new();

/// The member's epoch and assignment.
fn ask(rig: &mut Rig, beat: Box<ConsumerHeartbeat>) -> (i32, Assignment) {
    match rig.ask(Request::ConsumerHeartbeat(beat)) {
        Ok(Reply::Beat(response)) => (
            response.member_epoch,
            assigned(&response).unwrap_or_default(),
        ),
        other => panic!("{:?}", other.err()),
    }
}

pub(super) fn enter(rig: &mut Rig, member: &str) -> (i32, Assignment) {
    ask(rig, beat(member, 0, NONE))
}

fn refuses(rig: &mut Rig, beat: Box<ConsumerHeartbeat>, error: ResponseError) {
    rig.refuses(Request::ConsumerHeartbeat(beat), error);
}

fn numbers(assignment: &Assignment) -> Vec<i32> {
    assignment.iter().map(|(_, number)| *number).collect()
}

#[test]
fn an_assignment_is_repeated_until_its_member_confirms_it() {
    let mut rig = Rig::new(&[]);
    let (epoch, all) = enter(&mut rig, "a");
    let told = |rig: &mut Rig, epoch, owned: Option<&Assignment>| {
        let brief = ConsumerHeartbeat {
            claim: claim("a", epoch),
            owned: owned.cloned(),
            ..ConsumerHeartbeat::default()
        };
        ask(rig, brief.into())
    };
    assert_eq!(told(&mut rig, epoch, None).1, all);
    assert!(told(&mut rig, epoch, Some(&all)).1.is_empty());
    assert!(told(&mut rig, epoch, None).1.is_empty());
    enter(&mut rig, "b");
    let (_, kept) = told(&mut rig, epoch, None);
    assert_eq!(kept.len(), 3);
    assert_eq!(told(&mut rig, epoch, None).1, kept);
    rig.restart();
    assert_eq!(told(&mut rig, epoch, None).1, kept);
    let (epoch, _) = told(&mut rig, epoch, Some(&kept));
    assert!(told(&mut rig, epoch, None).1.is_empty());
}

#[test]
fn named_topics_are_assigned_before_those_of_a_new_pattern() {
    let mut rig = Rig::new(&[]);
    let both = |epoch| ConsumerHeartbeat {
        topics: Some(["absent".into()].into()),
        pattern: Some("t".into()),
        ..*beat("a", epoch, NONE)
    };
    let (epoch, named) = ask(&mut rig, both(0).into());
    let (later, matched) = ask(&mut rig, both(epoch).into());
    assert_eq!((named.len(), matched.len(), later), (0, 6, epoch + 1));
}

#[test]
fn a_partition_moves_only_once_it_has_been_given_up() {
    let mut rig = Rig::new(&[]);
    let (first_epoch, all) = enter(&mut rig, "a");
    let (epoch, none) = enter(&mut rig, "b");
    let (same_epoch, kept) = ask(&mut rig, beat("a", first_epoch, &all));
    assert_eq!(
        (all.len(), none.len(), kept.len(), same_epoch),
        (6, 0, 3, first_epoch)
    );
    rig.restart();
    let waiting = rig.ask(Request::ConsumerHeartbeat(beat("b", epoch, NONE)));
    assert!(matches!(waiting, Ok(Reply::Beat(it)) if it.heartbeat_interval_ms == 100));
    let lost = numbers(&(&all - &kept));
    assert_eq!(
        rig.error(rig.commit(claim("a", first_epoch), "t", &lost, 1)),
        None
    );

    assert_eq!(
        ask(&mut rig, beat("a", first_epoch, &kept)),
        (epoch, kept.clone())
    );
    assert_eq!(ask(&mut rig, beat("b", epoch, NONE)), (epoch, &all - &kept));
    assert_eq!(rig.state(), "consumer Stable");
    rig.restart();
    assert_eq!(
        ask(&mut rig, beat("a", first_epoch, &kept)).0,
        epoch,
        "it missed an answer"
    );
    refuses(&mut rig, beat("a", first_epoch, &all), FencedMemberEpoch);
    assert_eq!(
        rig.error(rig.commit(claim("a", first_epoch), "t", &numbers(&kept), 2)),
        None
    );
    rig.refuses(
        rig.commit(claim("a", first_epoch), "t", &lost, 2),
        StaleMemberEpoch,
    );
    rig.refuses(
        rig.commit(claim("b", first_epoch), "t", &lost, 2),
        StaleMemberEpoch,
    );
    rig.refuses(
        rig.commit(claim("b", epoch + 1), "t", &lost, 2),
        StaleMemberEpoch,
    );
    rig.refuses(
        Request::Fetch(claim("a", first_epoch), None, false),
        StaleMemberEpoch,
    );
}

#[test]
fn a_member_that_does_not_let_go_is_removed() {
    let mut rig = Rig::new(&[]);
    let (first_epoch, all) = enter(&mut rig, "a");
    let (epoch, _) = enter(&mut rig, "b");
    for _ in 0..6 {
        ask(&mut rig, beat("a", first_epoch, &all));
        rig.wait(REBALANCE_MS / 6);
    }
    assert_eq!(ask(&mut rig, beat("b", epoch, NONE)).1, all);
    refuses(&mut rig, beat("a", first_epoch, &all), UnknownMemberId);
    rig.wait(45_000);
    assert_eq!(rig.state(), "consumer Empty");
}

#[test]
fn a_bad_heartbeat_gets_kafkas_error_and_changes_nothing() {
    let mut rig = Rig::new(&[("group.consumer.max.size", "1")]);
    let with_pattern = |beat: Box<_>| {
        Box::new(ConsumerHeartbeat {
            pattern: Some("(".into()),
            ..*beat
        })
    };
    refuses(&mut rig, beat("a", 1, NONE), GroupIdNotFound);
    refuses(
        &mut rig,
        with_pattern(beat("a", 0, NONE)),
        InvalidRegularExpression,
    );
    let greedy = |epoch| {
        let topics = Some((0..9_000).map(|it| it.to_string().into()).collect());
        Box::new(ConsumerHeartbeat {
            topics,
            ..*beat("a", epoch, NONE)
        })
    };
    refuses(&mut rig, greedy(0), InvalidRequest);
    let (epoch, all) = enter(&mut rig, "a");
    refuses(
        &mut rig,
        with_pattern(beat("a", epoch, &all)),
        InvalidRegularExpression,
    );
    refuses(&mut rig, beat("a", epoch + 1, &all), FencedMemberEpoch);
    refuses(&mut rig, beat("b", epoch, NONE), UnknownMemberId);
    refuses(&mut rig, beat("b", 0, NONE), GroupMaxSizeReached);
    rig.refuses(Request::Join(join("")), GroupMaxSizeReached);
    refuses(&mut rig, greedy(epoch), InvalidRequest);
}

#[test]
fn a_static_member_keeps_its_partitions_while_it_is_away() {
    let mut rig = Rig::new(&[]);
    let of_instance = |member, epoch| {
        let mut beat = beat(member, epoch, NONE);
        beat.claim.instance = Some("i".into());
        beat
    };
    let (epoch, all) = ask(&mut rig, of_instance("old", 0));
    refuses(&mut rig, of_instance("new", 0), UnreleasedInstanceId);
    assert_eq!(ask(&mut rig, of_instance("old", AWAY)).0, AWAY);
    rig.restart();
    assert_eq!(ask(&mut rig, of_instance("new", 0)), (epoch, all));
    refuses(&mut rig, of_instance("old", epoch), FencedInstanceId);
}

#[test]
fn new_partitions_and_matching_topics_are_picked_up() {
    let mut rig = Rig::new(&[]);
    let by_pattern = |epoch, owned: &_| {
        Box::new(ConsumerHeartbeat {
            pattern: Some("o.*|_.*".into()),
            ..*beat("a", epoch, owned)
        })
    };
    let mut state = ask(&mut rig, by_pattern(0, NONE));
    type Change = fn(&mut Rig);
    let changes: [(Change, usize, bool); 6] = [
        (|rig| rig.grow("t"), 7, true),
        (|rig| _ = rig.create("orders", 2), 9, true),
        (|rig| _ = rig.create("no", 2), 9, false),
        (Rig::restart, 9, false),
        (|rig| rig.grow("orders"), 10, true),
        (|rig| rig.delete("t"), 3, true),
    ];
    for (change, size, is_news) in changes {
        let before = state.0;
        change(&mut rig);
        (0..2).for_each(|_| state = ask(&mut rig, by_pattern(state.0, &state.1)));
        assert_eq!((state.1.len(), state.0 > before), (size, is_news));
    }
}

#[test]
fn a_costly_pattern_is_tried_a_slice_at_a_time() {
    let mut rig = Rig::new(&[]);
    (0..20).for_each(|number| _ = rig.create(&format!("{number:a>249}"), 1));
    let costly = |epoch| {
        let (pattern, topics) = (Some("(a?){300}a*1".into()), None);
        Box::new(ConsumerHeartbeat {
            pattern,
            topics,
            ..*beat("a", epoch, NONE)
        })
    };
    let (epoch, none) = ask(&mut rig, costly(0));
    assert_eq!(
        (epoch, none.len(), rig.state()),
        (1, 0, "consumer Assigning".into())
    );
    rig.wait(100);
    assert_eq!(ask(&mut rig, costly(epoch)).1.len(), 1);
}

#[test]
fn the_assignor_is_the_one_that_members_ask_for() {
    let mut rig = Rig::new(&[]);
    ask(
        &mut rig,
        Box::new(ConsumerHeartbeat {
            assignor: Some(Assignor::Range),
            ..*beat("a", 0, NONE)
        }),
    );
    rig.restart();
    let described = rig.ask(Request::DescribeConsumer);
    assert!(matches!(described, Ok(Reply::Consumer(it)) if it.assignor_name == *"range"));
    rig.refuses(Request::DescribeClassic, GroupIdNotFound);
}

#[test]
fn a_group_follows_its_own_settings_and_no_others() {
    let mut rig = Rig::new(&[]);
    for (group, expected_ms) in [("other", 5_000), ("g", 200)] {
        let overrides = [("heartbeat.interval", 200), ("session.timeout", 900)]
            .map(|(name, value)| (format!("consumer.{name}.ms"), value.to_string()));
        rig.change(metadata::Record::SetGroupOverrides {
            group: group.into(),
            overrides: overrides.into(),
        });
        let answer = rig.ask(Request::ConsumerHeartbeat(beat("a", 0, NONE)));
        assert!(matches!(answer, Ok(Reply::Beat(it)) if it.heartbeat_interval_ms == expected_ms));
    }
    rig.wait(899);
    assert_eq!(rig.state(), "consumer Stable");
    rig.wait(1);
    assert_ne!(rig.state(), "consumer Stable");
}
