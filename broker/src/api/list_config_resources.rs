//! ListConfigResources, v0-1.
//!
//! It lists every topic and broker, and the groups that have settings of their own. There are no
//! loggers, and no subscriptions to client metrics, which are all that v0 asks for.

use dhara_replication::metadata::Operation;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_config_resources_response::ConfigResource;
use kafka_protocol::messages::{ListConfigResourcesRequest, ListConfigResourcesResponse};
use kafka_protocol::protocol::VersionRange;

use super::cluster::Cluster;
use super::config_resources::{BROKER, BROKER_LOGGER, CLIENT_METRICS, GROUP, TOPIC};
use crate::access::On;

pub const VERSIONS: VersionRange = VersionRange { min: 0, max: 1 };

const KNOWN: [i8; 5] = [TOPIC, BROKER, BROKER_LOGGER, CLIENT_METRICS, GROUP];

pub async fn handle(
    cluster: &impl Cluster,
    request: ListConfigResourcesRequest,
    version: i16,
) -> ListConfigResourcesResponse {
    let wanted: &[i8] = match (version, &request.resource_types[..]) {
        (0, _) => &[CLIENT_METRICS],
        (_, []) => &KNOWN,
        (_, types) => types,
    };
    let mut response = ListConfigResourcesResponse::default();
    if let Err(error) = cluster.check(Operation::DescribeConfigs, On::Cluster) {
        return response.with_error_code(error.code());
    }
    if !wanted.iter().all(|kind| KNOWN.contains(kind)) {
        return response.with_error_code(ResponseError::UnsupportedVersion.code());
    }
    let mut list = |kind: i8, names: &mut dyn Iterator<Item = String>| {
        if wanted.contains(&kind) {
            let resource = ConfigResource::default().with_resource_type(kind);
            let resources = names.map(|name| resource.clone().with_resource_name(name.into()));
            response.config_resources.extend(resources);
        }
    };
    let image = cluster.image();
    let is_shown = |name: &str| {
        [Operation::Describe, Operation::DescribeConfigs]
            .iter()
            .any(|it| cluster.may(*it, On::Topic(name)))
    };
    list(
        GROUP,
        &mut image.configured_groups().map(ToString::to_string),
    );
    list(
        BROKER,
        &mut image.brokers().map(|it| it.profile.id.to_string()),
    );
    list(
        TOPIC,
        &mut image
            .topics()
            .map(|it| it.name.to_string())
            .filter(|name| is_shown(name)),
    );
    response
}

#[cfg(test)]
mod tests {
    use dhara_replication::controller::{Command, Resource};

    use super::*;
    use crate::api::fake::{FakeCluster, versions};

    #[test]
    fn each_type_is_listed_once_and_an_unknown_one_is_refused() {
        assert_eq!(versions::<ListConfigResourcesRequest>(VERSIONS), 0..=1);
        let cluster = FakeCluster::new(&[]).with_topic("t", 1);
        let change = ("consumer.session.timeout.ms".into(), Some("50000".into()));
        cluster.must(Command::AlterSettings {
            changes: vec![(Resource::Group("g".into()), vec![change])],
            validate_only: false,
        });
        for (version, types, code, expected) in [
            (0, vec![], 0, ""),
            (1, vec![], 0, "32:g 4:5 2:t"),
            (1, vec![TOPIC, TOPIC, CLIENT_METRICS], 0, "2:t"),
            (1, vec![TOPIC, 3], 35, ""),
        ] {
            let request = ListConfigResourcesRequest::default().with_resource_types(types);
            let response = cluster.call(handle, request, version);
            let listed = response.config_resources.iter();
            let listed = Vec::from_iter(
                listed.map(|it| format!("{}:{}", it.resource_type, it.resource_name)),
            );
            assert_eq!((response.error_code, &*listed.join(" ")), (code, expected));
        }
    }
}
