//! CreateAcls, v1-3.
//!
//! A host is `*`, an address, or a range such as `10.0.0.0/8`. As in Kafka, a name is taken too and
//! matches nobody.

use std::sync::Arc;

use dhara_replication::controller::Command;
use dhara_replication::metadata::{Acl, Operation, PatternType, Permission, ResourceType};
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::{CreateAclsRequest, CreateAclsResponse};
use kafka_protocol::protocol::VersionRange;

use super::acls::{check_enabled, known};
use super::{check_name, permit_change};
use crate::access::{On, address_range};
use crate::api::refusal::{Failure, on_wire};
use crate::api::verdicts;
use crate::shard::Visit;

pub const VERSIONS: VersionRange = VersionRange { min: 1, max: 3 };

pub async fn handle(
    visit: &Visit,
    request: CreateAclsRequest,
    _version: i16,
) -> CreateAclsResponse {
    let allowed = check_enabled(visit).and(permit_change(visit, Operation::Alter).await);
    let checked = request
        .creations
        .iter()
        .map(|it| allowed.clone().and_then(|()| acl(it)));
    let verdicts = verdicts::submit(visit, checked.collect(), Command::CreateAcls).await;
    let results = verdicts
        .each
        .into_iter()
        .map(on_wire)
        .map(|(code, message)| {
            AclCreationResult::default()
                .with_error_code(code)
                .with_error_message(message)
        });
    CreateAclsResponse::default().with_results(results.collect())
}

fn acl(asked: &AclCreation) -> Result<Arc<Acl>, Failure> {
    check_name("A resource's name", &asked.resource_name)?;
    check_name("A principal", &asked.principal)?;
    check_name("A host", &asked.host)?;
    let acl = Acl {
        principal: asked.principal.as_str().into(),
        resource_type: known("resource type", asked.resource_type, ResourceType::numbered)?,
        pattern_type: known(
            "pattern type",
            asked.resource_pattern_type,
            PatternType::numbered,
        )?,
        name: asked.resource_name.as_str().into(),
        host: asked.host.as_str().into(),
        operation: known("operation", asked.operation, Operation::numbered)?,
        permission: known("permission", asked.permission_type, Permission::numbered)?,
    };
    let flaw = if acl.resource_type == ResourceType::Cluster && *acl.name != *On::CLUSTER_NAME {
        "The cluster's name in an ACL is kafka-cluster."
    } else if !acl.principal.contains(':') {
        "A principal has a type and a name, as User:alice has."
    } else if acl.host.contains('/') && address_range(&acl.host).is_none() {
        "A range of hosts is written as 10.0.0.0/8 is."
    } else {
        return Ok(acl.into());
    };
    Err(Failure::invalid_request(flaw))
}
