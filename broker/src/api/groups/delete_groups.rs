//! DeleteGroups, v0-2.

use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::{DeleteGroupsRequest, DeleteGroupsResponse};
use kafka_protocol::protocol::VersionRange;

use super::{Asker, code_of};
use crate::groups::Request;

pub const VERSIONS: VersionRange = VersionRange { min: 0, max: 2 };

pub async fn handle(asker: Asker<'_>, request: DeleteGroupsRequest) -> DeleteGroupsResponse {
    let requests = request
        .groups_names
        .into_iter()
        .map(|id| (id.0, Request::Delete));
    let results = asker
        .ask_each(requests)
        .await
        .into_iter()
        .map(|(id, answer)| {
            DeletableGroupResult::default()
                .with_group_id(id.into())
                .with_error_code(code_of(&answer))
        });
    DeleteGroupsResponse::default().with_results(results.collect())
}
