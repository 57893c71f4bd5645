use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::*;

use super::*;

pub fn ms(milliseconds: u64) -> Time {
    Time(milliseconds * 1_000_000)
}

/// Four partitions, and classic heartbeats every 100 ms.
pub fn terms(protocol: Protocol) -> Terms {
    Terms {
        protocol,
        group: GroupId("g".into()),
        topic: TopicName("t".into()),
        topic_id: Uuid::from_u128(7),
        partitions: 4,
        heartbeat: Duration::from_millis(100),
    }
}

/// A reply under the consumer protocol, which asks for the next heartbeat in five seconds.
pub fn beat(epoch: i32, assigned: Option<&[i32]>) -> Answer {
    let assignment = assigned.map(|partitions| {
        let topic = TopicPartitions::default()
            .with_topic_id(Uuid::from_u128(7))
            .with_partitions(partitions.to_vec());
        Assignment::default().with_topic_partitions(vec![topic])
    });
    let reply = ConsumerGroupHeartbeatResponse::default()
        .with_member_epoch(epoch)
        .with_heartbeat_interval_ms(5000)
        .with_assignment(assignment);
    Answer::ConsumerGroupHeartbeat(reply)
}

fn refusal(error: ResponseError) -> Answer {
    let reply = ConsumerGroupHeartbeatResponse::default().with_error_code(error.code());
    Answer::ConsumerGroupHeartbeat(reply)
}

fn joining(protocol: Protocol) -> Member {
    let mut member = Member::new(terms(protocol));
    member.join(ms(0), &mut fastrand::Rng::with_seed(1));
    member
}

/// The epoch of the member's next heartbeat, and the partitions that it lists, if it has a list.
fn claim(member: &Member) -> (i32, Option<Vec<i32>>) {
    let Ask::ConsumerGroupHeartbeat(request) = member.ask() else {
        panic!("it is a classic member");
    };
    let listed = (request.topic_partitions)
        .map(|topics| topics.into_iter().flat_map(|it| it.partitions).collect());
    (request.member_epoch, listed)
}

#[test]
fn only_a_new_assignment_is_acknowledged_and_that_at_once() {
    let mut member = joining(Protocol::Consumer);
    assert_eq!(claim(&member), (0, Some(vec![])));
    for (now, answer, due, expected) in [
        (1, beat(1, Some(&[])), 1, (1, Some(vec![]))),
        (2, beat(1, None), 5002, (1, None)),
        (5003, beat(2, Some(&[3, 1])), 5003, (2, Some(vec![1, 3]))),
        (5004, beat(2, Some(&[1, 3])), 10_004, (2, None)),
    ] {
        member.handle_answer(ms(now), answer).unwrap();
        assert_eq!((member.due, claim(&member)), (Some(ms(due)), expected));
    }
    member.leave(ms(6000));
    assert_eq!((claim(&member), member.owned.len()), ((-1, None), 0));
    member.handle_answer(ms(6001), beat(-1, None)).unwrap();
    assert_eq!(member.due, None);
}

#[test]
fn a_loading_coordinator_is_asked_again_but_fencing_is_a_failure() {
    let mut member = joining(Protocol::Consumer);
    let loading = refusal(CoordinatorLoadInProgress);
    member.handle_answer(ms(1), loading).unwrap();
    assert_eq!((member.due, member.retries), (Some(ms(21)), 1));
    assert_eq!(claim(&member), (0, Some(vec![])));
    let fenced = member.handle_answer(ms(22), refusal(FencedMemberEpoch));
    assert_eq!(
        fenced.unwrap_err().to_string(),
        "cannot join group g: FENCED_MEMBER_EPOCH"
    );
}

#[test]
fn a_classic_leader_assigns_and_gives_up_everything_to_join_again() {
    let mut member = joining(Protocol::Classic);
    let named = JoinGroupResponse::default().with_member_id("b".into());
    let required = named.clone().with_error_code(MemberIdRequired.code());
    (member.handle_answer(ms(1), Answer::JoinGroup(required))).unwrap();
    assert!(matches!(member.ask(), Ask::JoinGroup(it) if it.member_id.as_str() == "b"));

    let members = ["b", "a"].map(|id| JoinGroupResponseMember::default().with_member_id(id.into()));
    let joined = named.with_generation_id(5).with_members(members.into());
    (member.handle_answer(ms(2), Answer::JoinGroup(joined))).unwrap();
    let Ask::SyncGroup(sync) = member.ask() else {
        panic!("it does not sync");
    };
    assert_eq!(sync.generation_id, 5);
    let synced =
        SyncGroupResponse::default().with_assignment(sync.assignments[1].assignment.clone());
    (member.handle_answer(ms(3), Answer::SyncGroup(synced))).unwrap();
    assert_eq!(
        (&member.owned[..], member.due),
        (&[2, 3][..], Some(ms(103)))
    );

    let rebalancing = HeartbeatResponse::default().with_error_code(RebalanceInProgress.code());
    (member.handle_answer(ms(104), Answer::Heartbeat(rebalancing))).unwrap();
    assert_eq!((member.owned.len(), member.due), (0, Some(ms(104))));
    assert!(matches!(member.ask(), Ask::JoinGroup(_)));
}
