//! ConsumerGroupHeartbeat, v0-1. Unlike in Kafka, a pattern never matches an internal topic.

use dhara_replication::metadata::Operation;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};
use kafka_protocol::protocol::VersionRange;

use super::{Asker, check_lengths};
use crate::access::On;
use crate::api::cluster::Cluster;
use crate::groups::{AWAY, Answer, Assignor, Claim, ConsumerHeartbeat, Denial, Reply, Request};

pub const VERSIONS: VersionRange = VersionRange { min: 0, max: 1 };

/// The clients' default for `max.poll.interval.ms`.
const USUAL_REBALANCE_MS: i32 = 300_000;

pub async fn handle(
    asker: Asker<'_>,
    request: ConsumerGroupHeartbeatRequest,
) -> ConsumerGroupHeartbeatResponse {
    match beat(&asker, request).await {
        Ok(Reply::Beat(response)) => *response,
        Ok(_) => unreachable!("a heartbeat's answer"),
        Err(denial) => ConsumerGroupHeartbeatResponse::default()
            .with_error_code(denial.error.code())
            .with_error_message(denial.message),
    }
}

/// What is wrong with the request, whatever the group.
fn flaw(request: &ConsumerGroupHeartbeatRequest, version: i16) -> Option<&'static str> {
    let (epoch, is_joining) = (request.member_epoch, request.member_epoch == 0);
    let is_blank = |text: &str| text.trim().is_empty();
    let flaws = [
        (is_blank(&request.group_id), "The group id is empty."),
        (
            is_blank(&request.member_id) && (version > 0 || !is_joining),
            "The member id is empty.",
        ),
        (
            request.instance_id.as_deref().is_some_and(is_blank),
            "The instance id is empty.",
        ),
        (
            request.rack_id.as_deref().is_some_and(is_blank),
            "The rack id is empty.",
        ),
        (epoch < AWAY, "The member epoch is below -2."),
        (
            epoch == AWAY && request.instance_id.is_none(),
            "Only a static member can leave for a while.",
        ),
        (
            is_joining && request.rebalance_timeout_ms < 0,
            "A member that joins must give its rebalance timeout.",
        ),
        (
            is_joining
                && request
                    .topic_partitions
                    .as_ref()
                    .is_none_or(|owned| !owned.is_empty()),
            "A member that joins must give an empty list of partitions.",
        ),
        (
            is_joining
                && request.subscribed_topic_names.is_none()
                && request.subscribed_topic_regex.is_none(),
            "A member that joins must give its topics or a pattern.",
        ),
    ];
    flaws
        .into_iter()
        .find(|(is_so, _)| *is_so)
        .map(|(_, flaw)| flaw)
}

/// librdkafka leaves both of these out if it subscribes again just after an interrupted assignment, and
/// would take a refusal for fatal.
fn complete_brief_join(request: &mut ConsumerGroupHeartbeatRequest) {
    if request.member_epoch == 0
        && request.rebalance_timeout_ms < 0
        && request.topic_partitions.is_none()
    {
        request.rebalance_timeout_ms = USUAL_REBALANCE_MS;
        request.topic_partitions = Some(Vec::new());
    }
}

async fn beat(asker: &Asker<'_>, mut request: ConsumerGroupHeartbeatRequest) -> Answer {
    complete_brief_join(&mut request);
    asker.check(Operation::Read, &request.group_id)?;
    for name in request.subscribed_topic_names.iter().flatten() {
        asker.visit.check(Operation::Describe, On::Topic(name))?;
    }
    if let Some(flaw) = flaw(&request, asker.version()) {
        return Err(Denial::new(ResponseError::InvalidRequest, flaw));
    }
    let ids = [&request.group_id.0, &request.member_id].into_iter();
    check_lengths(ids.chain(&request.instance_id).chain(&request.rack_id))?;
    let unknown = || {
        Denial::new(
            ResponseError::UnsupportedAssignor,
            "The assignors are uniform and range.",
        )
    };
    let assignor = request
        .server_assignor
        .map(|name| Assignor::named(&name).ok_or_else(unknown));
    let owned = request.topic_partitions.map(|topics| {
        let topics = topics.into_iter();
        topics
            .flat_map(|it| it.partitions.into_iter().map(move |at| (it.topic_id, at)))
            .collect()
    });
    let beat = ConsumerHeartbeat {
        claim: Claim {
            member: request.member_id,
            instance: request.instance_id,
            epoch: request.member_epoch,
        },
        client: asker.client(),
        rack: request.rack_id,
        rebalance_ms: Some(request.rebalance_timeout_ms).filter(|it| *it >= 0),
        topics: (request.subscribed_topic_names)
            .map(|names| names.into_iter().map(|it| it.0).collect()),
        pattern: request.subscribed_topic_regex,
        assignor: assignor.transpose()?,
        owned,
        caller: asker.visit.restricted(),
    };
    asker
        .ask(&request.group_id, Request::ConsumerHeartbeat(beat.into()))
        .await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_join_may_lack_its_timeout_and_its_partitions_only_together() {
        for (timeout_ms, owned, is_sound) in [
            (-1, None, true),
            (-1, Some(Vec::new()), false),
            (5, None, false),
        ] {
            let mut request = ConsumerGroupHeartbeatRequest::default()
                .with_group_id(kafka_protocol::messages::GroupId("g".into()))
                .with_subscribed_topic_regex(Some("t".into()))
                .with_rebalance_timeout_ms(timeout_ms)
                .with_topic_partitions(owned);
            complete_brief_join(&mut request);
            assert_eq!(flaw(&request, 0).is_none(), is_sound, "{timeout_ms}");
        }
    }
}
