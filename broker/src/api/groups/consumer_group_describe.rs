//! ConsumerGroupDescribe, v0-1. A group that is named twice is answered once.

use dhara_replication::metadata::Operation;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_describe_response::DescribedGroup;
use kafka_protocol::messages::{ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse};
use kafka_protocol::protocol::VersionRange;

use super::Asker;
use crate::access::On;
use crate::api::cluster::Cluster;
use crate::groups::{Reply, Request};

pub const VERSIONS: VersionRange = VersionRange { min: 0, max: 1 };

pub async fn handle(
    asker: Asker<'_>,
    request: ConsumerGroupDescribeRequest,
) -> ConsumerGroupDescribeResponse {
    let requests = request
        .group_ids
        .into_iter()
        .map(|id| (id.0, Request::DescribeConsumer));
    let groups = asker
        .ask_each(requests)
        .await
        .into_iter()
        .map(|(id, answer)| {
            let group = match answer {
                Ok(Reply::Consumer(group)) if !may_see_topics(&asker, &group) => {
                    DescribedGroup::default()
                        .with_error_code(ResponseError::TopicAuthorizationFailed.code())
                        .with_error_message(Some(
                            "The group reads a topic that the client may not describe.".into(),
                        ))
                }
                Ok(Reply::Consumer(group)) if request.include_authorized_operations => {
                    group.with_authorized_operations(asker.visit.operations(On::Group(&id)))
                }
                Ok(Reply::Consumer(group)) => *group,
                Ok(_) => unreachable!("a description"),
                Err(denial) if id.is_empty() && denial.error == ResponseError::GroupIdNotFound => {
                    DescribedGroup::default().with_error_code(ResponseError::InvalidGroupId.code())
                }
                Err(denial) => DescribedGroup::default()
                    .with_error_code(denial.error.code())
                    .with_error_message(denial.message),
            };
            group.with_group_id(id.into())
        });
    ConsumerGroupDescribeResponse::default().with_groups(groups.collect())
}

fn may_see_topics(asker: &Asker<'_>, group: &DescribedGroup) -> bool {
    let assignments = group
        .members
        .iter()
        .flat_map(|it| [&it.assignment, &it.target_assignment]);
    let mut topics = assignments.flat_map(|it| &it.topic_partitions);
    topics.all(|topic| {
        asker
            .visit
            .may(Operation::Describe, On::Topic(&topic.topic_name))
    })
}
