//! Groups over the wire: each version, what is refused before a group sees it, and a crash.

use std::io::Write;

use bytes::BytesMut;
use dhara_net::client::wire;
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use crate::group_requests::{find_coordinator, offsets};
use crate::requests::*;

fn codes(reply: OffsetCommitResponse) -> Vec<i16> {
    only(reply.topics)
        .partitions
        .iter()
        .map(|it| it.error_code)
        .collect()
}

#[test]
fn a_classic_group_goes_through_its_life_at_every_version() {
    let (_folder, _broker, mut client) = start(&[]);
    for v in 0..=9 {
        let (group, at_most) = (
            find_coordinator(&mut client, format!("at-{v}")),
            |last: i16| v.min(last),
        );
        let mut joined = client.call_at(&group.join(&StrBytes::new()), v).unwrap();
        if v >= 4 {
            assert_eq!(joined.error_code, MemberIdRequired.code());
            joined = client.call_at(&group.join(&joined.member_id), v).unwrap();
        }
        let id = &joined.member_id;
        assert_eq!(
            (joined.error_code, joined.generation_id, &joined.leader),
            (0, 1, id)
        );
        assert_eq!(joined.members[0].metadata, "wishes");
        assert_eq!(
            client
                .call_at(&group.sync(id, v), at_most(5))
                .unwrap()
                .assignment,
            "tasks"
        );
        assert_eq!(
            client
                .call_at(&group.heartbeat(id), at_most(4))
                .unwrap()
                .error_code,
            0
        );

        let described = only(
            client
                .call_at(&group.describe(), at_most(6))
                .unwrap()
                .groups,
        );
        let member = only(described.members);
        assert_eq!(
            (&*described.group_state, &*described.protocol_data),
            ("Stable", "plan")
        );
        assert_eq!(
            (&*member.client_host, &*member.member_assignment),
            ("/127.0.0.1", &b"tasks"[..])
        );
        let listed = only(
            client
                .call_at(&ListGroupsRequest::default(), at_most(5))
                .unwrap()
                .groups,
        );
        assert_eq!(
            (&listed.group_id, &*listed.protocol_type),
            (&group.0, "connect")
        );

        assert_eq!(
            client
                .call_at(&group.leave(id, v), at_most(5))
                .unwrap()
                .error_code,
            0
        );
        assert_eq!(
            only(client.call_at(&group.delete(), at_most(2)).unwrap().results).error_code,
            0
        );
        let gone = only(
            client
                .call_at(&group.describe(), at_most(6))
                .unwrap()
                .groups,
        );
        let code = if v < 6 { 0 } else { GroupIdNotFound.code() };
        assert_eq!((gone.error_code, &*gone.group_state), (code, "Dead"));
    }
}

#[test]
fn groups_and_offsets_outlast_a_crash_and_a_change_of_shards() {
    let (_folder, broker, mut client) = start(&[]);
    let topic = Topic::create(&mut client, 2, &[]);
    let groups = Vec::from_iter(
        (0..40).map(|number| find_coordinator(&mut client, format!("group-{number}"))),
    );
    for (offset, group) in (0..).zip(&groups) {
        assert_eq!(
            codes(
                client
                    .call(&group.commit(&topic, offset, &[(0, "")]))
                    .unwrap()
            ),
            [0]
        );
    }
    let first = client.call(&groups[0].subscribe(&topic)).unwrap();
    assert_eq!(
        only(client.call(&groups[1].delete()).unwrap().results).error_code,
        0
    );

    let (_broker, mut client) = crash(broker, &["--shards", "3"]);
    until("the groups are loaded", || {
        client
            .call(&ListGroupsRequest::default())
            .unwrap()
            .error_code
            == 0
    });
    for (offset, group) in (0..).zip(&groups) {
        let expected = [if offset == 1 { -1 } else { offset }, -1];
        assert_eq!(
            offsets(&client.call_at(&group.fetch(&topic, 9), 9).unwrap()),
            expected
        );
    }
    let again = groups[0]
        .subscribe(&topic)
        .with_member_epoch(first.member_epoch);
    assert_eq!(client.call(&again).unwrap(), first);
    let listing = ListGroupsRequest::default().with_states_filter(vec!["STABLE".into()]);
    assert_eq!(
        &*only(client.call(&listing).unwrap().groups).group_type,
        "consumer"
    );
}

#[test]
fn a_bad_request_gets_kafkas_error_and_leaves_no_group() {
    let (_folder, _broker, mut client) = start(&[]);
    let (topic, group) = (
        Topic::create(&mut client, 2, &[]),
        find_coordinator(&mut client, "group"),
    );
    let (join, long) = (group.join(&StrBytes::new()), || {
        StrBytes::from("x".repeat(40_000))
    });
    for (request, error) in [
        (
            join.clone().with_group_id(GroupId::default()),
            InvalidGroupId,
        ),
        (join.clone().with_group_id(long().into()), InvalidGroupId),
        (
            join.clone().with_session_timeout_ms(5_999),
            InvalidSessionTimeout,
        ),
        (
            join.clone().with_session_timeout_ms(1_800_001),
            InvalidSessionTimeout,
        ),
        (
            join.clone().with_protocols(Vec::new()),
            InconsistentGroupProtocol,
        ),
        (join.clone().with_protocol_type(long()), InvalidRequest),
        (
            join.clone().with_group_instance_id(Some(long())),
            InvalidRequest,
        ),
        (join.with_member_id("stranger".into()), UnknownMemberId),
    ] {
        assert_eq!(client.call(&request).unwrap().error_code, error.code());
    }
    let beat = group.subscribe(&topic);
    for (request, error) in [
        (beat.clone().with_member_id(StrBytes::new()), InvalidRequest),
        (beat.clone().with_rack_id(Some(long())), InvalidRequest),
        (beat.clone().with_member_epoch(-2), InvalidRequest),
        (beat.clone().with_rebalance_timeout_ms(-1), InvalidRequest),
        (
            beat.clone().with_subscribed_topic_names(None),
            InvalidRequest,
        ),
        (
            beat.clone().with_server_assignor(Some("sticky".into())),
            UnsupportedAssignor,
        ),
        (
            beat.clone().with_subscribed_topic_regex(Some("[".into())),
            InvalidRegularExpression,
        ),
        (beat.with_member_epoch(5), GroupIdNotFound),
    ] {
        let reply = client.call(&request).unwrap();
        assert_eq!(
            (reply.error_code, reply.error_message.is_some()),
            (error.code(), true)
        );
    }
    let commit = group
        .commit(&topic, 7, &[(0, "")])
        .with_group_id(long().into());
    assert_eq!(
        codes(client.call(&commit).unwrap()),
        [InvalidGroupId.code()]
    );
    assert_eq!(
        client.call(&ListGroupsRequest::default()).unwrap().groups,
        []
    );

    let mixed = group.commit(
        &topic,
        7,
        &[(0, &"x".repeat(4_097)), (1, &"x".repeat(4_096)), (2, "")],
    );
    let expected = [
        OffsetMetadataTooLarge.code(),
        0,
        UnknownTopicOrPartition.code(),
    ];
    assert_eq!(codes(client.call(&mixed).unwrap()), expected);
    assert_eq!(
        offsets(&client.call_at(&group.fetch(&topic, 9), 9).unwrap()),
        [-1, 7]
    );
}

#[test]
fn joins_that_wait_hold_up_no_other_request() {
    let (_folder, broker, mut client) = start(&["--shards", "1", "--memory", "64MiB"]);
    let group = find_coordinator(&mut client, "group");
    let first = client.call_at(&group.join(&StrBytes::new()), 3).unwrap();
    // Together they are several times the shard's memory for requests.
    let join = group.join(&StrBytes::new());
    let streams = Vec::from_iter((0..20).map(|number| {
        let mut request = join
            .clone()
            .with_group_instance_id(Some(format!("i{number}").into()));
        request
            .unknown_tagged_fields
            .insert(9, vec![0; 1 << 20].into());
        let (mut frame, mut stream) = (BytesMut::new(), send_raw(&broker, &[]));
        wire::encode_request(&request, 9, 1, &mut frame).unwrap();
        stream.write_all(&frame).unwrap();
        stream
    }));
    until("all wait", || {
        only(client.call(&group.describe()).unwrap().groups)
            .members
            .len()
            == 21
    });
    client
        .call_at(&group.leave(&first.member_id, 3), 3)
        .unwrap();
    for mut stream in streams {
        let reply =
            wire::decode_reply::<JoinGroupRequest>(read_payload(&mut stream), 9, 1).unwrap();
        assert_eq!((reply.error_code, reply.generation_id), (0, 2));
    }
}
