//! DescribeGroups, v0-6, for classic groups. A group that is named twice is answered once.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_groups_response::DescribedGroup;
use kafka_protocol::messages::{DescribeGroupsRequest, DescribeGroupsResponse};
use kafka_protocol::protocol::VersionRange;

use super::Asker;
use crate::access::On;
use crate::api::cluster::Cluster;
use crate::groups::{Reply, Request};

pub const VERSIONS: VersionRange = VersionRange { min: 0, max: 6 };

pub async fn handle(asker: Asker<'_>, request: DescribeGroupsRequest) -> DescribeGroupsResponse {
    let version = asker.version();
    let requests = request
        .groups
        .into_iter()
        .map(|id| (id.0, Request::DescribeClassic));
    let groups = asker
        .ask_each(requests)
        .await
        .into_iter()
        .map(|(id, answer)| {
            let mut group = match answer {
                Ok(Reply::Classic(group)) => *group,
                Ok(_) => unreachable!("a description"),
                Err(denial) => {
                    let is_dead = denial.error == ResponseError::GroupIdNotFound;
                    DescribedGroup::default()
                        .with_group_state(if is_dead { "Dead" } else { "" }.into())
                        .with_error_code(if is_dead && version < 6 {
                            0
                        } else {
                            denial.error.code()
                        })
                        .with_error_message(denial.message.filter(|_| version >= 6))
                }
            };
            if request.include_authorized_operations && group.error_code == 0 {
                group.authorized_operations = asker.visit.operations(On::Group(&id));
            }
            group.with_group_id(id.into())
        });
    DescribeGroupsResponse::default().with_groups(groups.collect())
}
