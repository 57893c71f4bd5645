//! Reading and changing the settings of topics and nodes.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{DescribeConfigsRequest, IncrementalAlterConfigsRequest};
use kafka_protocol::protocol::StrBytes;

use super::{Connection, Error};

/// Few enough for a broker with little memory.
const RESOURCES_PER_REQUEST: usize = 1000;

const SET: i8 = 0;
const DELETE: i8 = 1;
const FROM_TOPIC: i8 = 1;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicSetting {
    pub name: String,
    pub value: String,
    /// It was given for this topic, and is no default.
    pub is_own: bool,
}

/// Something that has settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource<'a> {
    Topic(&'a str),
    Node(i32),
    /// The live settings that hold for every node without its own.
    Cluster,
}

impl Resource<'_> {
    fn on_wire(self) -> (i8, StrBytes) {
        match self {
            Self::Topic(name) => (2, name.to_owned().into()),
            Self::Node(id) => (4, id.to_string().into()),
            Self::Cluster => (4, StrBytes::new()),
        }
    }
}

impl Connection {
    /// The value of one setting on each of some distinct resources. It is `None` where it is
    /// unset, or the topic has gone.
    pub fn setting_of_each(
        &mut self,
        resources: &[Resource<'_>],
        name: &'static str,
    ) -> Result<Vec<Option<String>>, Error> {
        let mut values = Vec::new();
        for resources in resources.chunks(RESOURCES_PER_REQUEST) {
            let asked = resources.iter().map(|resource| {
                let (kind, resource) = resource.on_wire();
                DescribeConfigsResource::default()
                    .with_resource_type(kind)
                    .with_resource_name(resource)
                    .with_configuration_keys(Some(vec![name.into()]))
            });
            let request = DescribeConfigsRequest::default().with_resources(asked.collect());
            let results = self.call(&request)?.results;
            let answered = results.iter().map(|result| &result.resource_name);
            if !answered.eq(request.resources.iter().map(|asked| &asked.resource_name)) {
                return Err(self.malformed("it does not describe the resources asked for"));
            }
            for result in results {
                if result.error_code != ResponseError::UnknownTopicOrPartition.code() {
                    Error::check(result.error_code, result.error_message.as_ref(), || {
                        format!("read {name} of {}", result.resource_name)
                    })?;
                }
                let entry = result.configs.first();
                values.push(
                    entry
                        .and_then(|entry| entry.value.as_deref())
                        .map(str::to_owned),
                );
            }
        }
        Ok(values)
    }

    /// Every setting of a topic.
    pub fn topic_settings(&mut self, topic: &str) -> Result<Vec<TopicSetting>, Error> {
        let (kind, name) = Resource::Topic(topic).on_wire();
        let asked = DescribeConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(name)
            .with_configuration_keys(None);
        let reply = self.call(&DescribeConfigsRequest::default().with_resources(vec![asked]))?;
        let [result] = &reply.results[..] else {
            return Err(self.malformed("it does not describe the one topic asked for"));
        };
        Error::check(result.error_code, result.error_message.as_ref(), || {
            format!("read the settings of topic {topic}")
        })?;
        let settings = result.configs.iter().map(|it| TopicSetting {
            name: it.name.to_string(),
            value: it.value.as_deref().unwrap_or_default().to_owned(),
            is_own: it.config_source == FROM_TOPIC,
        });
        Ok(settings.collect())
    }

    /// Changes one setting. `None` deletes it.
    pub fn alter_setting(
        &mut self,
        resource: Resource<'_>,
        name: &str,
        value: Option<&str>,
    ) -> Result<(), Error> {
        self.alter_settings(resource, &[(name, value)])
    }

    /// Changes all of these, or none.
    pub fn alter_settings(
        &mut self,
        resource: Resource<'_>,
        changes: &[(&str, Option<&str>)],
    ) -> Result<(), Error> {
        let configs = changes.iter().map(|&(name, value)| {
            AlterableConfig::default()
                .with_name(name.to_owned().into())
                .with_config_operation(if value.is_some() { SET } else { DELETE })
                .with_value(value.map(|value| value.to_owned().into()))
        });
        let (kind, resource) = resource.on_wire();
        let resource = AlterConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(resource)
            .with_configs(configs.collect());
        let reply =
            self.call(&IncrementalAlterConfigsRequest::default().with_resources(vec![resource]))?;
        let [result] = &reply.responses[..] else {
            return Err(self.malformed("it does not answer for the one resource to change"));
        };
        Error::check(result.error_code, result.error_message.as_ref(), || {
            let names = Vec::from_iter(
                changes
                    .iter()
                    .map(|(name, _)| name.escape_debug().to_string()),
            )
            .join(", ");
            let of = Some(&*result.resource_name).filter(|it| !it.is_empty());
            format!("change {names} of {}", of.unwrap_or("the cluster"))
        })
    }
}
