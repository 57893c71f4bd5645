use ResponseError::*;
use kafka_protocol::messages::JoinGroupResponse;

use super::*;

fn joined(rig: &mut Rig, asker: u64) -> JoinGroupResponse {
    match rig.take(asker) {
        Ok(Reply::Joined(response)) => *response,
        other => panic!("{:?}", other.err()),
    }
}

fn ask_join(rig: &mut Rig, join: Box<Join>) -> JoinGroupResponse {
    let asker = rig.send(Request::Join(join));
    joined(rig, asker)
}

fn claim_of(response: &JoinGroupResponse) -> Claim {
    claim(&response.member_id, response.generation_id)
}

/// Has a first member join and sync.
pub(super) fn settle(rig: &mut Rig, join: Box<Join>) -> Claim {
    let instance = join.instance.clone();
    let member = Claim {
        instance,
        ..claim_of(&ask_join(rig, join))
    };
    rig.ask(sync(member.clone(), BTreeMap::new())).unwrap();
    member
}

fn with_instance(instance: &'static str, mut join: Box<Join>) -> Box<Join> {
    join.instance = Some(instance.into());
    join
}

/// A stable group of a leader and the member of `second`, whose assignment is `mine`.
fn pair(rig: &mut Rig, second: Box<Join>) -> [Claim; 2] {
    let first = settle(rig, join(""));
    let asker = rig.send(Request::Join(second));
    assert_eq!(
        rig.error(Request::Heartbeat(first.clone())),
        Some(RebalanceInProgress)
    );
    let both = [ask_join(rig, join(&first.member)), joined(rig, asker)];
    assert_eq!(both.each_ref().map(|it| it.members.len()), [2, 0]);
    let [first, second] = both.each_ref().map(claim_of);
    rig.ask(sync(
        first.clone(),
        [(second.member.clone(), "mine".into())].into(),
    ))
    .unwrap();
    assert_eq!(assignment(rig, &second), "mine");
    [first, second]
}

fn assignment(rig: &mut Rig, member: &Claim) -> Bytes {
    match rig.ask(sync(member.clone(), BTreeMap::new())) {
        Ok(Reply::Synced(response)) => response.assignment,
        other => panic!("{:?}", other.err()),
    }
}

#[test]
fn members_carry_on_under_a_new_coordinator() {
    let mut rig = Rig::new(&[]);
    let [first, second] = pair(&mut rig, join(""));
    rig.wait(SESSION_MS - 1);
    rig.restart();
    rig.wait(SESSION_MS - 1);
    assert_eq!(rig.error(Request::Heartbeat(first)), None);
    assert_eq!(assignment(&mut rig, &second), "mine");
    assert_eq!(rig.error(rig.commit(second, "t", &[0], 1)), None);
    rig.wait(SESSION_MS);
    assert_eq!(rig.state(), "classic Empty");
}

#[test]
fn a_bad_request_gets_kafkas_error_and_changes_nothing() {
    let mut rig = Rig::new(&[("group.max.size", "2")]);
    rig.refuses(Request::Join(join("stranger")), UnknownMemberId);
    let [first, second] = pair(&mut rig, with_instance("i", join("")));
    let impostor = Claim {
        instance: Some("i".into()),
        ..first.clone()
    };
    for (claim, error) in [
        (Claim { epoch: 1, ..first }, IllegalGeneration),
        (claim("stranger", second.epoch), UnknownMemberId),
        (
            Claim {
                instance: Some("j".into()),
                ..second
            },
            UnknownMemberId,
        ),
        (impostor, FencedInstanceId),
    ] {
        rig.refuses(Request::Heartbeat(claim.clone()), error);
        rig.refuses(sync(claim.clone(), BTreeMap::new()), error);
        rig.refuses(rig.commit(claim, "t", &[0], 1), error);
    }
    let (mut other_type, mut other_protocol) = (join(""), join(""));
    (other_type.protocol_type, other_protocol.protocols[0].name) =
        ("connect".into(), "sticky".into());
    rig.refuses(Request::Join(other_type), InconsistentGroupProtocol);
    rig.refuses(Request::Join(other_protocol), InconsistentGroupProtocol);
    rig.refuses(Request::Join(join("")), GroupMaxSizeReached);
}

#[test]
fn a_pending_join_ends_when_the_member_that_it_waits_for_goes() {
    for way in ["leaves", "dies", "only sends heartbeats"] {
        let mut rig = Rig::new(&[]);
        let first = settle(&mut rig, join(""));
        let asker = rig.send(Request::Join(join("")));
        match way {
            "leaves" => _ = rig.ask(Request::Leave(vec![first])),
            "dies" => rig.wait(SESSION_MS),
            // The other waits for three sessions, and does not expire.
            _ => (0..6).for_each(|_| {
                assert_eq!(
                    rig.error(Request::Heartbeat(first.clone())),
                    Some(RebalanceInProgress)
                );
                rig.wait(REBALANCE_MS / 6);
            }),
        }
        let response = joined(&mut rig, asker);
        assert_eq!(
            (response.members.len(), response.leader),
            (1, response.member_id),
            "{way}"
        );
    }
}

#[test]
fn a_leader_that_never_assigns_is_removed() {
    let mut rig = Rig::new(&[]);
    let first = settle(&mut rig, join(""));
    let asker = rig.send(Request::Join(join("")));
    let leader = claim_of(&ask_join(&mut rig, join(&first.member)));
    let second = claim_of(&joined(&mut rig, asker));
    rig.refuses(
        rig.commit(second.clone(), "t", &[0], 1),
        RebalanceInProgress,
    );
    let asker = rig.send(sync(second, BTreeMap::new()));
    for _ in 0..6 {
        assert_eq!(rig.error(Request::Heartbeat(leader.clone())), None);
        rig.wait(REBALANCE_MS / 6);
    }
    assert_eq!(rig.take(asker).err(), Some(RebalanceInProgress));
    assert_eq!(rig.error(Request::Heartbeat(leader)), Some(UnknownMemberId));
}

#[test]
fn an_id_that_was_given_out_is_waited_for_until_it_lapses() {
    let mut rig = Rig::new(&[]);
    let ids = [(); 2].map(|()| {
        let response = ask_join(
            &mut rig,
            Box::new(Join {
                takes_id_first: true,
                ..*join("")
            }),
        );
        assert_eq!(response.error_code, MemberIdRequired.code());
        response.member_id
    });
    let asker = rig.send(Request::Join(join(&ids[0])));
    assert!(rig.answers.is_empty());
    rig.wait(SESSION_MS);
    assert_eq!(joined(&mut rig, asker).generation_id, 1);
    rig.refuses(Request::Join(join(&ids[1])), UnknownMemberId);
}

#[test]
fn a_new_group_can_be_set_to_wait_for_more_members() {
    let mut rig = Rig::new(&[("group.initial.rebalance.delay.ms", "3000")]);
    let askers = [(); 3].map(|()| {
        let asker = rig.send(Request::Join(join("")));
        rig.wait(2_000);
        asker
    });
    assert!(rig.answers.is_empty());
    rig.wait(1_000);
    assert_eq!(askers.map(|it| joined(&mut rig, it).generation_id), [1; 3]);
}

#[test]
fn a_static_member_is_replaced_without_a_rebalance_unless_it_must_have_one() {
    let mut rig = Rig::new(&[]);
    let [first, old] = pair(&mut rig, with_instance("i", join("")));
    let new = claim_of(&ask_join(&mut rig, with_instance("i", join(""))));
    rig.restart();
    assert_eq!(
        (new.epoch, assignment(&mut rig, &new)),
        (old.epoch, "mine".into())
    );
    rig.refuses(
        Request::Heartbeat(Claim {
            instance: Some("i".into()),
            ..old
        }),
        FencedInstanceId,
    );

    let mut other_topics = with_instance("i", join(""));
    other_topics.protocols[0].metadata = subscription(&["u"], &Assignment::new(), &rig.image);
    rig.send(Request::Join(other_topics));
    assert_eq!(rig.state(), "classic PreparingRebalance");
    ask_join(&mut rig, join(&first.member));
    assert_eq!(rig.state(), "classic CompletingRebalance");
    rig.send(Request::Join(with_instance("i", join(""))));
    assert_eq!(
        rig.state(),
        "classic PreparingRebalance",
        "the leader assigns to the old id"
    );
}

#[test]
fn a_static_leader_that_returns_is_kept_from_assigning() {
    for can_skip_assignment in [false, true] {
        let mut rig = Rig::new(&[]);
        settle(&mut rig, with_instance("i", join("")));
        let again = Join {
            can_skip_assignment,
            ..*with_instance("i", join(""))
        };
        let response = ask_join(&mut rig, again.into());
        let leads = response.leader == response.member_id;
        assert_eq!([leads, response.skip_assignment], [can_skip_assignment; 2]);
        assert_eq!(rig.state(), "classic Stable");
    }
}

#[test]
fn the_protocol_is_the_common_one_that_most_prefer() {
    let mut rig = Rig::new(&[("group.initial.rebalance.delay.ms", "1")]);
    let askers = [&["a", "b", "c"][..], &["x", "c", "b", "a"], &["c", "b"]].map(|names| {
        let protocols = names.iter().map(|name| Protocol {
            name: (*name).into(),
            metadata: Bytes::new(),
        });
        let join = Join {
            protocol_type: "connect".into(),
            protocols: protocols.collect(),
            ..*join("")
        };
        rig.send(Request::Join(join.into()))
    });
    rig.wait(1);
    assert_eq!(joined(&mut rig, askers[0]).protocol_name, Some("c".into()));
    rig.refuses(
        Request::ConsumerHeartbeat(beat("new", 0, &Assignment::new())),
        GroupIdNotFound,
    );
    rig.refuses(
        Request::DeleteOffsets(PartitionsByTopic::new()),
        NonEmptyGroup,
    );
}

#[test]
fn an_assignment_that_cannot_be_stored_is_given_to_nobody() {
    let mut rig = Rig::new(&[]);
    let member = claim_of(&ask_join(&mut rig, join("")));
    let assignments = [(member.member.clone(), vec![0; 30_000].into())];
    assert_eq!(
        rig.error(sync(member, assignments.into())),
        Some(UnknownServerError)
    );
    assert_eq!(
        (rig.log.end, rig.state()),
        (0, "classic PreparingRebalance".into())
    );
}

#[test]
fn a_custom_assignors_data_keeps_its_group_classic() {
    for (assignor, error) in [
        ("cooperative-sticky", None),
        ("stream", Some(GroupIdNotFound)),
    ] {
        let (mut rig, mut first) = (Rig::new(&[]), join(""));
        first.protocols[0].name = assignor.into();
        let member = claim_of(&ask_join(&mut rig, first));
        let with_data = [(
            member.member.clone(),
            Bytes::from_static(b"\0\0\0\0\0\0\0\0\0\x01x"),
        )];
        rig.ask(sync(member, with_data.into())).unwrap();
        assert_eq!(
            rig.error(Request::ConsumerHeartbeat(beat(
                "new",
                0,
                &Assignment::new()
            ))),
            error
        );
    }
}
