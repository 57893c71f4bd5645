//! The requests that most tests start from.

use super::*;
use crate::coordinator::wire::Put;

pub(super) fn nobody() -> Claim {
    claim("", -1)
}

pub(super) fn claim(member: &str, epoch: i32) -> Claim {
    Claim {
        member: member.to_owned().into(),
        instance: None,
        epoch,
    }
}

/// A consumer's subscription, of version 1.
pub(super) fn subscription(topics: &[&str], owned: &Assignment, image: &Image) -> Bytes {
    let owned = record::by_topic(owned.iter().copied()).into_iter();
    let owned = Vec::from_iter(owned.filter_map(|(id, all)| Some((image.topic_by_id(id)?, all))));
    let out = &mut Vec::new();
    (Put {
        out,
        is_compact: false,
    })
    .i16(1)
    .array(topics, |put, topic| put.text(topic))
    .i32(-1)
    .array(owned, |put, (topic, all)| {
        put.text(&topic.name).array(all, Put::i32)
    });
    Bytes::copy_from_slice(out)
}

/// Of a classic consumer of `t`.
pub(super) fn join(member: &str) -> Box<Join> {
    let metadata = subscription(&["t"], &Assignment::new(), &Image::default());
    Box::new(Join {
        member: member.to_owned().into(),
        instance: None,
        client: Client {
            id: "client".into(),
            host: "/host".into(),
        },
        session_ms: SESSION_MS,
        rebalance_ms: REBALANCE_MS,
        protocol_type: "consumer".into(),
        protocols: vec![Protocol {
            name: "range".into(),
            metadata,
        }],
        takes_id_first: false,
        can_skip_assignment: false,
    })
}

pub(super) fn sync(claim: Claim, assignments: BTreeMap<StrBytes, Bytes>) -> Request {
    Request::Sync(Box::new(Sync {
        claim,
        protocol_type: None,
        protocol: None,
        assignments,
    }))
}

/// A full heartbeat of a consumer of `t`.
pub(super) fn beat(member: &str, epoch: i32, owned: &Assignment) -> Box<ConsumerHeartbeat> {
    Box::new(ConsumerHeartbeat {
        claim: claim(member, epoch),
        rebalance_ms: Some(REBALANCE_MS),
        topics: Some(BTreeSet::from(["t".into()])),
        owned: Some(owned.clone()),
        ..ConsumerHeartbeat::default()
    })
}

pub(super) fn assigned(
    response: &kafka_protocol::messages::ConsumerGroupHeartbeatResponse,
) -> Option<Assignment> {
    let topics = response.assignment.as_ref()?.topic_partitions.iter();
    Some(
        topics
            .flat_map(|it| it.partitions.iter().map(|at| (it.topic_id, *at)))
            .collect(),
    )
}
