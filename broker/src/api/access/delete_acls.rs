//! DeleteAcls, v1-3. Unlike in Kafka, an entry that several filters pick is reported only under the first.

use std::sync::Arc;

use dhara_replication::controller::{Command, Outcome};
use dhara_replication::metadata::{Acl, Operation};
use kafka_protocol::messages::delete_acls_response::{
    DeleteAclsFilterResult, DeleteAclsMatchingAcl,
};
use kafka_protocol::messages::{DeleteAclsRequest, DeleteAclsResponse};
use kafka_protocol::protocol::VersionRange;

use super::acls::{check_enabled, filter, text};
use super::permit_change;
use crate::api::cluster::Cluster;
use crate::api::refusal::Failure;
use crate::shard::Visit;

pub const VERSIONS: VersionRange = VersionRange { min: 1, max: 3 };

pub async fn handle(
    visit: &Visit,
    request: DeleteAclsRequest,
    _version: i16,
) -> DeleteAclsResponse {
    let allowed = check_enabled(visit).and(permit_change(visit, Operation::Alter).await);
    let mut filters = Vec::new();
    let checked = Vec::from_iter(request.filters.iter().map(|it| {
        allowed.clone()?;
        filters.push(filter(
            [
                it.resource_type_filter,
                it.pattern_type_filter,
                it.operation,
                it.permission_type,
            ],
            [
                &it.resource_name_filter,
                &it.principal_filter,
                &it.host_filter,
            ],
        )?);
        Ok(())
    }));
    let outcome = match filters.is_empty() {
        true => Outcome::DeletedAcls(Vec::new()),
        false => visit.submit(Command::DeleteAcls(filters)).await,
    };
    let mut deleted = match outcome {
        Outcome::DeletedAcls(each) => Ok(each.into_iter()),
        Outcome::Refused(refusal) => Err(Failure::from(refusal)),
        other => unreachable!("DeleteAcls was answered with {other:?}"),
    };
    let results = checked.into_iter().map(|checked| {
        let result = DeleteAclsFilterResult::default().with_error_message(None);
        match checked.and_then(|()| {
            deleted
                .as_mut()
                .map(Iterator::next)
                .map_err(|it| it.clone())
        }) {
            Ok(own) => result.with_matching_acls(own.iter().flatten().map(reported).collect()),
            Err(failure) => result
                .with_error_code(failure.error.code())
                .with_error_message(Some(failure.message)),
        }
    });
    DeleteAclsResponse::default().with_filter_results(results.collect())
}

fn reported(acl: &Arc<Acl>) -> DeleteAclsMatchingAcl {
    DeleteAclsMatchingAcl::default()
        .with_error_message(None)
        .with_resource_type(acl.resource_type as i8)
        .with_resource_name(text(&acl.name))
        .with_pattern_type(acl.pattern_type as i8)
        .with_principal(text(&acl.principal))
        .with_host(text(&acl.host))
        .with_operation(acl.operation as i8)
        .with_permission_type(acl.permission as i8)
}
