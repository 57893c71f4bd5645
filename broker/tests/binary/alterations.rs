//! Changing and reading one resource's settings.

use dhara_net::client::Connection;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{DescribeConfigsRequest, IncrementalAlterConfigsRequest};

pub const TOPIC: i8 = 2;
pub const BROKER: i8 = 4;
pub const GROUP: i8 = 32;

pub const SET: i8 = 0;
pub const DELETE: i8 = 1;

/// A type and a name.
pub type Resource<'a> = (i8, &'a str);

/// Each edit is a name, an operation and a value.
pub fn alter(
    client: &mut Connection,
    (kind, name): Resource<'_>,
    edits: &[(&str, i8, &str)],
) -> Result<(), ResponseError> {
    let configs = edits.iter().map(|&(name, operation, value)| {
        AlterableConfig::default()
            .with_name(name.to_owned().into())
            .with_config_operation(operation)
            .with_value(Some(value.to_owned().into()))
    });
    let resource = AlterConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(name.to_owned().into())
        .with_configs(configs.collect());
    let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
    let code = client.call(&request).unwrap().responses[0].error_code;
    ResponseError::try_from_code(code).map_or(Ok(()), Err)
}

pub fn value_of(client: &mut Connection, (kind, name): Resource<'_>, setting: &str) -> String {
    let resource = DescribeConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(name.to_owned().into())
        .with_configuration_keys(Some(vec![setting.to_owned().into()]));
    let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
    let reply = client.call(&request).unwrap();
    reply.results[0].configs[0]
        .value
        .as_deref()
        .unwrap()
        .to_owned()
}
