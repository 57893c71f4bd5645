//! ConsumerGroupDescribe, v0-1. A group that is named twice is answered once.

use kafka_protocol::messages::consumer_group_describe_response::DescribedGroup;
use kafka_protocol::messages::{ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse};
use kafka_protocol::protocol::VersionRange;

use super::{Asker, GROUP_OPERATIONS};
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
                Ok(Reply::Consumer(group)) if request.include_authorized_operations => {
                    group.with_authorized_operations(GROUP_OPERATIONS)
                }
                Ok(Reply::Consumer(group)) => *group,
                Ok(_) => unreachable!("a description"),
                Err(denial) => DescribedGroup::default()
                    .with_error_code(denial.error.code())
                    .with_error_message(denial.message),
            };
            group.with_group_id(id.into())
        });
    ConsumerGroupDescribeResponse::default().with_groups(groups.collect())
}
