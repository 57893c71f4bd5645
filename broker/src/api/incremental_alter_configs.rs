//! IncrementalAlterConfigs, v0-1.
//!
//! A topic or a group takes any of its settings. A broker, or with an empty name every broker, takes
//! the live ones. Unlike Kafka, any node takes a change for any broker.

use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::incremental_alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse};
use kafka_protocol::protocol::VersionRange;

use super::alterations::{self, Altered};
use super::cluster::Cluster;
use super::refusal::{Failure, on_wire};
use crate::config::Edit;

pub const VERSIONS: VersionRange = VersionRange { min: 0, max: 1 };

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

pub async fn handle(
    cluster: &impl Cluster,
    request: IncrementalAlterConfigsRequest,
    _version: i16,
) -> IncrementalAlterConfigsResponse {
    let verdicts = alterations::alter(cluster, &request.resources, request.validate_only).await;
    let responses = verdicts.map(|(asked, verdict)| {
        let (code, message) = on_wire(verdict);
        AlterConfigsResourceResponse::default()
            .with_resource_type(asked.resource_type)
            .with_resource_name(asked.resource_name.clone())
            .with_error_code(code)
            .with_error_message(message)
    });
    IncrementalAlterConfigsResponse::default().with_responses(responses.collect())
}

impl Altered for AlterConfigsResource {
    const REPLACES: bool = false;

    fn resource(&self) -> (i8, &str) {
        (self.resource_type, &self.resource_name)
    }

    fn edits(&self) -> Result<Vec<(&str, Edit<'_>)>, Failure> {
        self.configs.iter().map(edit).collect()
    }
}

fn edit(config: &AlterableConfig) -> Result<(&str, Edit<'_>), Failure> {
    let edit = match (config.config_operation, config.value.as_deref()) {
        (DELETE, _) => Edit::Delete,
        (SET, Some(value)) => Edit::Set(value),
        (APPEND, Some(items)) => Edit::Append(items),
        (SUBTRACT, Some(items)) => Edit::Subtract(items),
        (SET | APPEND | SUBTRACT, None) => {
            return Err(Failure::invalid_request("Only DELETE takes a null value."));
        }
        _ => {
            let message = "An operation is SET (0), DELETE (1), APPEND (2) or SUBTRACT (3).";
            return Err(Failure::invalid_request(message));
        }
    };
    Ok((&config.name, edit))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::config_resources::{BROKER, GROUP, TOPIC};
    use crate::api::fake::{FakeCluster, versions};
    use crate::api::scene::four_nodes;

    const POLICY: &str = "cleanup.policy";
    const THROTTLED: &str = "leader.replication.throttled.replicas";
    const RATE: &str = "leader.replication.throttled.rate";
    const SESSION: &str = "consumer.session.timeout.ms";

    type Change = (&'static str, i8, Option<&'static str>);

    fn altering(kind: i8, name: &'static str, changes: &[Change]) -> AlterConfigsResource {
        let configs = changes.iter().map(|&(name, operation, value)| {
            AlterableConfig::default()
                .with_name(name.into())
                .with_config_operation(operation)
                .with_value(value.map(Into::into))
        });
        AlterConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(name.into())
            .with_configs(configs.collect())
    }

    fn request(resources: &[AlterConfigsResource]) -> IncrementalAlterConfigsRequest {
        IncrementalAlterConfigsRequest::default().with_resources(resources.to_vec())
    }

    fn codes(response: IncrementalAlterConfigsResponse) -> Vec<i16> {
        response
            .responses
            .iter()
            .map(|response| response.error_code)
            .collect()
    }

    #[test]
    fn every_version_applies_all_four_operations_to_a_topic() {
        for version in versions::<IncrementalAlterConfigsRequest>(VERSIONS) {
            let cluster = four_nodes().with_topic("t", 1);
            for (change, expected) in [
                (
                    (POLICY, APPEND, Some("compact, delete")),
                    Some("delete,compact"),
                ),
                ((POLICY, SUBTRACT, Some("delete")), Some("compact")),
                ((POLICY, DELETE, None), None),
                ((THROTTLED, APPEND, Some("0:5")), Some("0:5")),
                ((THROTTLED, SUBTRACT, Some("0:5,0:6")), Some("")),
                (("retention.ms", SET, Some(" +5")), Some("5")),
                (("never.was", DELETE, Some("")), None),
            ] {
                let request = request(&[altering(TOPIC, "t", &[change])]);
                assert_eq!(
                    codes(cluster.call(handle, request, version)),
                    [0],
                    "{change:?}"
                );
                let image = cluster.image();
                let stored = image.topic_by_name("t").unwrap().overrides.get(change.0);
                assert_eq!(stored.map(String::as_str), expected, "{change:?}");
            }
        }
    }

    #[test]
    fn a_node_or_the_whole_cluster_takes_live_settings() {
        let cluster = four_nodes();
        let set = [
            altering(BROKER, "", &[(RATE, SET, Some("10"))]),
            altering(
                BROKER,
                "6",
                &[(RATE, SET, Some("20")), ("broker.drain", SET, Some("TRUE"))],
            ),
        ];
        assert_eq!(codes(cluster.call(handle, request(&set), 1)), [0, 0]);
        let image = cluster.image();
        assert_eq!(
            [5, 6].map(|node| image.node_setting(node, RATE)),
            [Some("10"), Some("20")]
        );
        assert!(image.is_draining(6));

        let delete = [altering(BROKER, "6", &[(RATE, DELETE, None)])];
        assert_eq!(codes(cluster.call(handle, request(&delete), 1)), [0]);
        assert_eq!(cluster.image().node_setting(6, RATE), Some("10"));
    }

    #[test]
    fn a_list_is_added_to_as_it_stands_at_the_level_below() {
        let cluster = four_nodes().with_topic("t", 1);
        for (kind, name, change, expected) in [
            (
                BROKER,
                "",
                ("log.cleanup.policy", APPEND, Some("compact")),
                (true, true),
            ),
            (
                BROKER,
                "5",
                ("log.cleanup.policy", SUBTRACT, Some("delete")),
                (true, false),
            ),
            (TOPIC, "t", (POLICY, APPEND, Some("delete")), (true, true)),
        ] {
            let request = request(&[altering(kind, name, &[change])]);
            assert_eq!(codes(cluster.call(handle, request, 1)), [0]);
            let image = cluster.image();
            let overrides = &image.topic_by_name("t").unwrap().overrides;
            let settings = cluster.settings().live(&image, 5).topic(overrides);
            assert_eq!((settings.compacted, settings.deletes), expected, "{name}");
        }
    }

    #[test]
    fn a_groups_bounds_stretch_to_the_brokers_own_value() {
        let cluster = FakeCluster::new(&[("group.consumer.session.timeout.ms", "6000")]);
        for (change, code) in [
            ((SESSION, SET, Some("5999")), 40),
            ((SESSION, SET, Some("7000")), 0),
            (("consumer.heartbeat.interval.ms", SET, Some("7000")), 40),
            (("consumer.heartbeat.interval.ms", SET, Some("6999")), 0),
            ((SESSION, DELETE, None), 40),
        ] {
            let request = request(&[altering(GROUP, "g", &[change])]);
            assert_eq!(
                codes(cluster.call(handle, request, 1)),
                [code],
                "{change:?}"
            );
        }
        assert_eq!(cluster.image().group_overrides("g")[SESSION], "7000");
    }

    #[test]
    fn at_the_first_format_level_only_what_every_release_obeys_can_change() {
        let cluster = FakeCluster::at_level(1, &[]).with_topic("t", 1);
        let request = request(&[
            altering(TOPIC, "t", &[(POLICY, APPEND, Some("compact"))]),
            altering(TOPIC, "no", &[(POLICY, APPEND, Some("compact"))]),
            altering(BROKER, "5", &[(RATE, SET, Some("1"))]),
            altering(BROKER, "", &[("message.max.bytes", SET, Some("1"))]),
            altering(GROUP, "g", &[(SESSION, SET, Some("50000"))]),
        ]);
        let response = cluster.call(handle, request, 1);
        for refused in &response.responses[3..] {
            let message = refused.error_message.as_ref().unwrap();
            assert!(message.contains("Upgrade every node"), "{message}");
        }
        assert_eq!(codes(response), [0, 3, 0, 42, 42]);
    }

    #[test]
    fn faults_get_kafkas_codes_and_validation_changes_nothing() {
        let cluster = four_nodes().with_topic("t", 1);
        let good = (POLICY, SET, Some("compact"));
        let lags = [
            ("min.compaction.lag.ms", SET, Some("2")),
            ("max.compaction.lag.ms", SET, Some("1")),
        ];
        let default_lags = [
            ("log.cleaner.min.compaction.lag.ms", SET, Some("2")),
            ("log.cleaner.max.compaction.lag.ms", SET, Some("1")),
        ];
        let before = cluster.image();
        for (resource, code, words) in [
            (altering(TOPIC, "t", &[good]), 0, ""),
            (altering(TOPIC, "no", &[good]), 3, "No topic"),
            (
                altering(TOPIC, "no", &[(POLICY, APPEND, Some("compact"))]),
                3,
                "No topic",
            ),
            (altering(TOPIC, "", &[good]), 42, "empty"),
            (altering(TOPIC, "x y", &[good]), 17, "name"),
            (altering(TOPIC, "t", &[good, good]), 42, "more than once"),
            (altering(TOPIC, "t", &[(POLICY, SET, None)]), 42, "null"),
            (
                altering(TOPIC, "t", &[(POLICY, 4, Some("x"))]),
                42,
                "operation",
            ),
            (
                altering(TOPIC, "t", &[(POLICY, APPEND, Some("x"))]),
                40,
                "any of compact",
            ),
            (
                altering(TOPIC, "t", &[("segment.ms", APPEND, Some("1"))]),
                40,
                "not a list",
            ),
            (
                altering(TOPIC, "t", &[("retention", SET, Some("1"))]),
                40,
                "retention.ms?",
            ),
            (altering(TOPIC, "t", &lags), 40, "above"),
            (
                altering(BROKER, "5", &[("num.partitions", SET, Some("2"))]),
                42,
                "--set",
            ),
            (
                altering(BROKER, "5", &[(RATE, SET, Some("-1"))]),
                40,
                "0 or more",
            ),
            (
                altering(BROKER, "5", &[(RATE, APPEND, Some("1"))]),
                40,
                "not a list",
            ),
            (
                altering(BROKER, "", &[("broker.drain", SET, Some("true"))]),
                42,
                "one node",
            ),
            (
                altering(
                    BROKER,
                    "5",
                    &[("auto.replica.balance.enable", SET, Some("false"))],
                ),
                42,
                "whole cluster",
            ),
            (altering(BROKER, "five", &[]), 42, "id"),
            (altering(8, "5", &[]), 42, "Only topics, brokers and groups"),
            (
                altering(BROKER, "", &[("log.retention.hours", SET, Some("1"))]),
                42,
                "Set log.retention.ms",
            ),
            (
                altering(BROKER, "", &[("log.durability", SET, Some("relaxed"))]),
                42,
                "--set",
            ),
            (
                altering(BROKER, "", &[("compression.type", SET, Some("xz"))]),
                40,
                "compression.type must be one of producer",
            ),
            (altering(BROKER, "", &default_lags), 40, "above"),
            (altering(BROKER, "6", &default_lags), 40, "above"),
            (altering(BROKER, "6", &default_lags[..1]), 0, ""),
            (
                altering(GROUP, "g", &[(SESSION, SET, Some("60000"))]),
                0,
                "",
            ),
            (
                altering(GROUP, "g", &[(SESSION, SET, Some("60001"))]),
                40,
                "consumer.session.timeout.ms must be from 45000 to 60000",
            ),
            (
                altering(GROUP, "g", &[("session.timeout.ms", SET, Some("1"))]),
                40,
                "session.timeout.ms?",
            ),
            (altering(GROUP, "", &[]), 42, "Name a group"),
        ] {
            let request = request(&[resource]).with_validate_only(true);
            let response = cluster.call(handle, request.clone(), 1).responses.remove(0);
            let message = response.error_message.unwrap_or_default();
            assert!(
                response.error_code == code && message.contains(words),
                "{request:?}: {message}"
            );
        }
        let twice = [altering(TOPIC, "t", &[good]), altering(TOPIC, "t", &[])];
        assert_eq!(codes(cluster.call(handle, request(&twice), 1)), [42]);
        assert_eq!(cluster.image(), before);
    }
}
