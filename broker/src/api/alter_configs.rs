//! AlterConfigs, v0-2.
//!
//! It replaces all that a topic, a group or a broker was given, so what it does not name is deleted.
//! Unlike Kafka, any node takes a change for any broker.

use kafka_protocol::messages::alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{AlterConfigsRequest, AlterConfigsResponse};
use kafka_protocol::protocol::VersionRange;

use super::alterations::{self, Altered};
use super::cluster::Cluster;
use super::refusal::{Failure, on_wire};
use crate::config::Edit;

pub const VERSIONS: VersionRange = VersionRange { min: 0, max: 2 };

pub async fn handle(
    cluster: &impl Cluster,
    request: AlterConfigsRequest,
    _version: i16,
) -> AlterConfigsResponse {
    let verdicts = alterations::alter(cluster, &request.resources, request.validate_only).await;
    let responses = verdicts.map(|(asked, verdict)| {
        let (code, message) = on_wire(verdict);
        AlterConfigsResourceResponse::default()
            .with_resource_type(asked.resource_type)
            .with_resource_name(asked.resource_name.clone())
            .with_error_code(code)
            .with_error_message(message)
    });
    AlterConfigsResponse::default().with_responses(responses.collect())
}

impl Altered for AlterConfigsResource {
    const REPLACES: bool = true;

    fn resource(&self) -> (i8, &str) {
        (self.resource_type, &self.resource_name)
    }

    fn edits(&self) -> Result<Vec<(&str, Edit<'_>)>, Failure> {
        self.configs.iter().map(edit).collect()
    }
}

fn edit(config: &AlterableConfig) -> Result<(&str, Edit<'_>), Failure> {
    match &config.value {
        Some(value) => Ok((&config.name, Edit::Set(value))),
        None => Err(Failure::invalid_request(
            "A value is null. To delete a setting, leave it out.",
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::config_resources::{BROKER, GROUP, TOPIC, resource};
    use crate::api::fake::{FakeCluster, versions};
    use crate::groups::OFFSETS_TOPIC;

    fn replacing(
        kind: i8,
        name: &'static str,
        values: &[(&'static str, Option<&'static str>)],
    ) -> AlterConfigsRequest {
        let configs = values.iter().map(|&(name, value)| {
            AlterableConfig::default()
                .with_name(name.into())
                .with_value(value.map(Into::into))
        });
        let resource = AlterConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(name.into())
            .with_configs(configs.collect());
        AlterConfigsRequest::default().with_resources(vec![resource])
    }

    #[test]
    fn every_version_replaces_all_that_a_resource_was_given() {
        for version in versions::<AlterConfigsRequest>(VERSIONS) {
            let cluster = FakeCluster::new(&[]).with_topic("t", 1);
            for (kind, name, first, second) in [
                (TOPIC, "t", "retention.ms", "segment.ms"),
                (BROKER, "5", "log.retention.ms", "num.io.threads"),
                (BROKER, "", "message.max.bytes", "log.roll.ms"),
                (
                    GROUP,
                    "g",
                    "share.session.timeout.ms",
                    "consumer.session.timeout.ms",
                ),
            ] {
                for names in [&[first, second][..], &[second], &[]] {
                    let values = Vec::from_iter(names.iter().map(|name| (*name, Some("50000"))));
                    let response = cluster.call(handle, replacing(kind, name, &values), version);
                    assert_eq!(response.responses[0].error_code, 0, "{response:?}");
                    let expected = names
                        .iter()
                        .map(|name| (name.to_string(), "50000".to_owned()));
                    assert_eq!(
                        resource(
                            &cluster,
                            dhara_replication::metadata::Operation::AlterConfigs,
                            kind,
                            name
                        )
                        .unwrap()
                        .overrides(&cluster.image()),
                        Some(&expected.collect())
                    );
                }
            }
        }
    }

    #[test]
    fn a_fault_or_a_trial_changes_nothing() {
        let cluster = FakeCluster::new(&[])
            .with_topic("t", 1)
            .with_topic(OFFSETS_TOPIC, 1);
        let (compact, good) = (
            ("cleanup.policy", Some("compact")),
            ("segment.ms", Some("1")),
        );
        for topic in ["t", OFFSETS_TOPIC] {
            cluster.call(handle, replacing(TOPIC, topic, &[compact]), 2);
        }
        let before = cluster.image();
        for (request, code, words) in [
            (
                replacing(TOPIC, "t", &[good]).with_validate_only(true),
                0,
                "",
            ),
            (replacing(TOPIC, "no", &[good]), 3, "No topic"),
            (replacing(TOPIC, "t", &[good, good]), 42, "more than once"),
            (
                replacing(TOPIC, "t", &[good, ("retention.ms", None)]),
                42,
                "null",
            ),
            (
                replacing(TOPIC, "t", &[good, ("retention.ms", Some("-2"))]),
                40,
                "retention.ms must be a 64-bit integer, -1 or more",
            ),
            (
                replacing(TOPIC, OFFSETS_TOPIC, &[good]),
                40,
                "cleanup.policy",
            ),
        ] {
            let response = cluster.call(handle, request, 2).responses.remove(0);
            let message = response.error_message.unwrap_or_default();
            assert!(
                response.error_code == code && message.contains(words),
                "{words}: {message}"
            );
        }
        assert_eq!(cluster.image(), before);
    }
}
