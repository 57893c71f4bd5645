//! ListGroups, v0-5. A node lists the groups that it coordinates.

use std::collections::BTreeSet;

use dhara_replication::metadata::Operation;
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{ListGroupsRequest, ListGroupsResponse};
use kafka_protocol::protocol::{StrBytes, VersionRange};

use super::Asker;
use crate::access::On;
use crate::api::cluster::Cluster;

pub const VERSIONS: VersionRange = VersionRange { min: 0, max: 5 };

pub async fn handle(asker: Asker<'_>, request: ListGroupsRequest) -> ListGroupsResponse {
    let listed = match asker.visit.list_groups().await {
        Ok(listed) => listed.into_iter(),
        Err(denial) => return ListGroupsResponse::default().with_error_code(denial.error.code()),
    };
    let (has_state, has_kind) = (
        filter(&request.states_filter),
        filter(&request.types_filter),
    );
    let sees_all = asker.visit.may(Operation::Describe, On::Cluster);
    let groups = listed
        .filter(|it| sees_all || asker.visit.may(Operation::Describe, On::Group(&it.id)))
        .filter(|it| has_state(it.state) && has_kind(it.kind))
        .map(|it| {
            ListedGroup::default()
                .with_group_id(it.id.into())
                .with_protocol_type(it.protocol_type)
                .with_group_state(it.state.into())
                .with_group_type(it.kind.into())
        });
    ListGroupsResponse::default().with_groups(groups.collect())
}

/// Lets through what is named, in any case, or everything if nothing is.
fn filter(names: &[StrBytes]) -> impl Fn(&str) -> bool {
    let names = BTreeSet::from_iter(names.iter().map(|name| name.trim().to_ascii_lowercase()));
    move |name| names.is_empty() || names.contains(&name.to_ascii_lowercase())
}
