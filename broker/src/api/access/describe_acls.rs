//! DescribeAcls, v1-3.

use std::collections::BTreeMap;

use dhara_replication::metadata::Operation;
use kafka_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use kafka_protocol::messages::{DescribeAclsRequest, DescribeAclsResponse};
use kafka_protocol::protocol::VersionRange;

use super::acls::{check_enabled, filter, text};
use crate::access::On;
use crate::api::refusal::{Failure, permit};
use crate::shard::Visit;

pub const VERSIONS: VersionRange = VersionRange { min: 1, max: 3 };

pub async fn handle(
    visit: &Visit,
    request: DescribeAclsRequest,
    _version: i16,
) -> DescribeAclsResponse {
    let response = DescribeAclsResponse::default();
    match describe(visit, &request) {
        Ok(resources) => response.with_error_message(None).with_resources(resources),
        Err(failure) => response
            .with_error_code(failure.error.code())
            .with_error_message(Some(failure.message)),
    }
}

fn describe(
    visit: &Visit,
    asked: &DescribeAclsRequest,
) -> Result<Vec<DescribeAclsResource>, Failure> {
    check_enabled(visit)?;
    permit(visit, Operation::Describe, On::Cluster)?;
    let filter = filter(
        [
            asked.resource_type_filter,
            asked.pattern_type_filter,
            asked.operation,
            asked.permission_type,
        ],
        [
            &asked.resource_name_filter,
            &asked.principal_filter,
            &asked.host_filter,
        ],
    )?;
    let (image, mut by_pattern) = (visit.image(), BTreeMap::<_, Vec<_>>::new());
    for acl in (image.access().acls.candidates(&filter).flatten()).filter(|acl| filter.picks(acl)) {
        let described = AclDescription::default()
            .with_principal(text(&acl.principal))
            .with_host(text(&acl.host))
            .with_operation(acl.operation as i8)
            .with_permission_type(acl.permission as i8);
        by_pattern
            .entry((acl.resource_type, &acl.name, acl.pattern_type))
            .or_default()
            .push(described);
    }
    let resources = by_pattern
        .into_iter()
        .map(|((resource_type, name, pattern_type), acls)| {
            DescribeAclsResource::default()
                .with_resource_type(resource_type as i8)
                .with_resource_name(text(name))
                .with_pattern_type(pattern_type as i8)
                .with_acls(acls)
        });
    Ok(resources.collect())
}
