//! Changing ACLs and quotas.

use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::{AlterClientQuotasRequest, CreateAclsRequest, DeleteAclsRequest};

use super::{Connection, Error};

/// Few enough for a broker with little memory.
const ACLS_PER_REQUEST: usize = 1000;

impl Connection {
    pub fn create_acls(&mut self, acls: &[AclCreation]) -> Result<(), Error> {
        for some in acls.chunks(ACLS_PER_REQUEST) {
            for result in self
                .call(&CreateAclsRequest::default().with_creations(some.to_vec()))?
                .results
            {
                Error::check(result.error_code, result.error_message.as_ref(), || {
                    "create an ACL".into()
                })?;
            }
        }
        Ok(())
    }

    /// Deletes exactly these.
    pub fn delete_acls(&mut self, acls: &[AclCreation]) -> Result<(), Error> {
        let filter = |acl: &AclCreation| {
            DeleteAclsFilter::default()
                .with_resource_type_filter(acl.resource_type)
                .with_resource_name_filter(Some(acl.resource_name.clone()))
                .with_pattern_type_filter(acl.resource_pattern_type)
                .with_principal_filter(Some(acl.principal.clone()))
                .with_host_filter(Some(acl.host.clone()))
                .with_operation(acl.operation)
                .with_permission_type(acl.permission_type)
        };
        for some in acls.chunks(ACLS_PER_REQUEST) {
            let request =
                DeleteAclsRequest::default().with_filters(some.iter().map(filter).collect());
            for result in self.call(&request)?.filter_results {
                Error::check(result.error_code, result.error_message.as_ref(), || {
                    "delete an ACL".into()
                })?;
            }
        }
        Ok(())
    }

    /// Sets both byte rates of a `user` or a `client-id`, or with `None` removes them.
    pub fn set_quota(
        &mut self,
        (kind, name): (&str, &str),
        bytes_per_second: Option<u64>,
    ) -> Result<(), Error> {
        let entity = EntityData::default()
            .with_entity_type(kind.to_owned().into())
            .with_entity_name(Some(name.to_owned().into()));
        let ops = ["producer_byte_rate", "consumer_byte_rate"].map(|key| {
            OpData::default()
                .with_key(key.into())
                .with_value(bytes_per_second.unwrap_or(0) as f64)
                .with_remove(bytes_per_second.is_none())
        });
        let entry = EntryData::default()
            .with_entity(vec![entity])
            .with_ops(ops.into());
        let reply = self.call(&AlterClientQuotasRequest::default().with_entries(vec![entry]))?;
        (reply.entries.iter()).try_for_each(|it| {
            Error::check(it.error_code, it.error_message.as_ref(), || {
                format!("change the quota of {name}")
            })
        })
    }
}
