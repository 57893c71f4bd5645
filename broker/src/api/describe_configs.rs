//! DescribeConfigs, v1-4.
//!
//! Topics, brokers and groups have settings; loggers and client metrics are INVALID_REQUEST.
//! Unlike Kafka, a resource that is repeated is answered once, and a reply has a limit. Another
//! broker is described too, by its live settings alone.

use std::collections::BTreeSet;

use dhara_net::client::host_and_port;
use dhara_replication::controller::{Refusal, Resource};
use dhara_replication::metadata::{Endpoint, Image, Operation};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult as Entry, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};
use kafka_protocol::protocol::VersionRange;

use super::cluster::Cluster;
use super::config_resources::{resource, wire_text};
use super::refusal::Failure;
use crate::access::Entrance;
use crate::config::{Described, InForce, Kind, Source, describe_live};

pub const VERSIONS: VersionRange = VersionRange { min: 1, max: 4 };

pub async fn handle(
    cluster: &impl Cluster,
    request: DescribeConfigsRequest,
    _version: i16,
) -> DescribeConfigsResponse {
    describe_all(cluster, &request, cluster.reply_bytes())
}

fn describe_all(
    cluster: &impl Cluster,
    request: &DescribeConfigsRequest,
    mut room_bytes: usize,
) -> DescribeConfigsResponse {
    let image = cluster.image();
    let for_topics = cluster.settings().in_cluster(&image);
    let for_topics = for_topics.live(&image, cluster.node_id());
    let mut seen = BTreeSet::new();
    let resources = request
        .resources
        .iter()
        .filter(|r| seen.insert((r.resource_type, &r.resource_name)));
    let results = resources.map(|resource| {
        let result = DescribeConfigsResult::default()
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name.clone());
        let described = match room_bytes {
            0 => Err(Failure::invalid_request(
                "The reply is full. Ask about fewer resources at a time.",
            )),
            _ => describe(cluster, &image, for_topics, request, resource),
        };
        match described {
            Ok(entries) => {
                room_bytes = room_bytes.saturating_sub(entries.iter().map(memory_bytes).sum());
                result.with_configs(entries)
            }
            Err(failure) => result
                .with_error_code(failure.error.code())
                .with_error_message(Some(failure.message)),
        }
    });
    DescribeConfigsResponse::default().with_results(results.collect())
}

fn describe(
    cluster: &impl Cluster,
    image: &Image,
    for_topics: InForce<'_>,
    request: &DescribeConfigsRequest,
    asked: &DescribeConfigsResource,
) -> Result<Vec<Entry>, Failure> {
    let entry = |described| entry(described, request);
    let mut entries: Vec<_> = match resource(
        cluster,
        Operation::DescribeConfigs,
        asked.resource_type,
        &asked.resource_name,
    )? {
        Resource::Topic(name) => {
            let topic = image
                .topic_by_name(&name)
                .ok_or(Refusal::UnknownTopicName)?;
            // Like Kafka's tools, take the first partition's factor for the topic's.
            let first = &topic.partitions[0];
            let adding = first
                .moving
                .as_ref()
                .map_or(0, |moving| moving.adding.len());
            let replicas = first.replicas.len() - adding;
            for_topics
                .describe_topic(&topic.overrides, replicas)
                .map(entry)
                .collect()
        }
        Resource::Group(group) => {
            let described = for_topics.describe_group(image.group_overrides(&group));
            described.map(entry).collect()
        }
        Resource::Node(Some(node)) if node == cluster.node_id() => {
            let described = cluster.settings().live(image, node).describe_broker();
            described
                .map(entry)
                .chain(identity(cluster.entrance()))
                .collect()
        }
        Resource::Node(Some(node)) if image.broker(node).is_none() => {
            return Err(Failure::invalid_request(
                Refusal::UnknownNode(node).to_string(),
            ));
        }
        Resource::Node(node) => describe_live(image, node).map(entry).collect(),
    };
    // An empty list means everything, as null does.
    if let Some(keys) = asked
        .configuration_keys
        .as_ref()
        .filter(|keys| !keys.is_empty())
    {
        entries.retain(|entry| keys.contains(&entry.name));
    }
    entries.shrink_to_fit();
    Ok(entries)
}

fn entry(described: Described, request: &DescribeConfigsRequest) -> Entry {
    let synonyms = described.synonyms.into_iter().map(|synonym| {
        DescribeConfigsSynonym::default()
            .with_name(synonym.name.into())
            .with_value(Some(wire_text(synonym.value)))
            .with_source(synonym.source as i8)
    });
    Entry::default()
        .with_name(described.name.into())
        .with_value(described.value.map(wire_text))
        .with_read_only(described.is_read_only)
        .with_config_source(described.source as i8)
        .with_config_type(described.kind.wire_type())
        .with_synonyms(if request.include_synonyms {
            synonyms.collect()
        } else {
            Vec::new()
        })
        .with_documentation(
            request
                .include_documentation
                .then(|| described.setting.documentation().into()),
        )
}

/// What Kafka has as settings and we have as options, under the names that tools look for.
fn identity(entrance: Entrance<'_>) -> impl Iterator<Item = Entry> {
    let spell = |it: &Endpoint| {
        format!(
            "{}://{}",
            it.scheme.name(),
            host_and_port(&it.host, it.port.into())
        )
    };
    let (listeners, node_id) = (
        Vec::from_iter(entrance.endpoints.iter().map(spell)),
        entrance.node,
    );
    let id = Kind::Int {
        min: 0,
        max: i32::MAX,
    };
    let entries = [
        (
            "advertised.listeners",
            Kind::ListOf(&[]),
            listeners.join(","),
        ),
        ("broker.id", id, node_id.to_string()),
        ("node.id", id, node_id.to_string()),
    ];
    entries.into_iter().map(|(name, kind, value)| {
        Entry::default()
            .with_name(name.into())
            .with_value(Some(value.into()))
            .with_read_only(true)
            .with_config_source(Source::Broker as i8)
            .with_config_type(kind.wire_type())
            .with_documentation(None)
    })
}

fn memory_bytes(entry: &Entry) -> usize {
    let synonyms = entry.synonyms.iter().map(|synonym| &synonym.value);
    let texts = synonyms
        .chain([&entry.value, &entry.documentation])
        .flatten();
    size_of::<Entry>()
        + size_of_val(&entry.synonyms[..])
        + texts.map(|text| text.len()).sum::<usize>()
}

#[cfg(test)]
mod tests {
    use dhara_replication::controller::Command;
    use dhara_replication::metadata::Defaults;

    use super::*;
    use crate::api::config_resources::{BROKER, GROUP, TOPIC};
    use crate::api::fake::{FakeCluster, versions};
    use crate::api::scene::four_nodes;

    fn resource(
        resource_type: i8,
        name: &'static str,
        keys: &[&'static str],
    ) -> DescribeConfigsResource {
        DescribeConfigsResource::default()
            .with_resource_type(resource_type)
            .with_resource_name(name.into())
            .with_configuration_keys(Some(keys.iter().map(|&key| key.into()).collect()))
    }

    /// Each entry as `value/source`, then its synonyms, or else the error code.
    fn summary(result: &DescribeConfigsResult) -> String {
        let entries = result.configs.iter().map(|entry| {
            let synonyms = entry
                .synonyms
                .iter()
                .map(|s| format!(" {}/{}", s.name, s.source));
            let value = entry.value.as_deref().unwrap_or("null");
            format!(
                "{value}/{}{}",
                entry.config_source,
                synonyms.collect::<String>()
            )
        });
        if result.error_code == 0 {
            entries.collect()
        } else {
            result.error_code.to_string()
        }
    }

    #[test]
    fn every_version_reports_values_sources_and_synonyms() {
        let cluster = FakeCluster::new(&[("message.max.bytes", "5")]).with_topic("t", 1);
        for version in versions::<DescribeConfigsRequest>(VERSIONS) {
            for (resource, expected) in [
                (
                    resource(TOPIC, "t", &["cleanup.policy", "nope"]),
                    "delete/5 log.cleanup.policy/5",
                ),
                (
                    resource(TOPIC, "t", &["max.message.bytes"]),
                    "5/4 message.max.bytes/4 message.max.bytes/5",
                ),
                (resource(TOPIC, "no", &[]), "3"),
                (resource(TOPIC, "x y", &[]), "17"),
                (resource(BROKER, "5", &["log.retention.ms"]), "null/5"),
                (
                    resource(BROKER, "5", &["log.retention.hours"]),
                    "168/5 log.retention.hours/5",
                ),
                (
                    resource(BROKER, "5", &["advertised.listeners"]),
                    "PLAINTEXT://host:9092/4",
                ),
                (resource(BROKER, "", &[]), ""),
                (resource(BROKER, "6", &[]), "42"),
                (
                    resource(GROUP, "g", &["consumer.session.timeout.ms"]),
                    "45000/5 group.consumer.session.timeout.ms/5",
                ),
                (resource(GROUP, "", &[]), "42"),
                (resource(8, "5", &[]), "42"),
            ] {
                let request = DescribeConfigsRequest::default()
                    .with_resources(vec![resource])
                    .with_include_synonyms(true)
                    .with_include_documentation(version >= 3);
                assert_eq!(
                    summary(&cluster.call(handle, request, version).results[0]),
                    expected
                );
            }
        }
    }

    #[test]
    fn repeats_are_answered_once_and_a_reply_has_a_limit() {
        let cluster = FakeCluster::new(&[]).with_topic("a", 1).with_topic("b", 1);
        let mut resources = vec![resource(TOPIC, "a", &[]); 1000];
        resources.push(resource(TOPIC, "b", &[]).with_configuration_keys(None));
        let request = DescribeConfigsRequest::default().with_resources(resources);
        for (room_bytes, expected) in [(8 << 10, [(0, 38), (0, 38)]), (1000, [(0, 38), (42, 0)])] {
            let results = describe_all(&cluster, &request, room_bytes).results;
            assert_eq!(
                Vec::from_iter(results.iter().map(|r| (r.error_code, r.configs.len()))),
                expected
            );
        }
    }

    fn ask(cluster: &FakeCluster, resource: DescribeConfigsResource) -> DescribeConfigsResult {
        let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
        cluster.call(handle, request, 4).results.remove(0)
    }

    #[test]
    fn a_topics_minimum_of_replicas_is_the_controllers() {
        let mut cluster = four_nodes()
            .with_replicas("two", &[&[5, 6]])
            .with_replicas("three", &[&[5, 6, 7]]);
        cluster.reassign("two", 0, &[5, 6, 7]);
        for (node, min_isr, expected) in [(9, None, ["1/5", "2/5"]), (10, Some(3), ["3/4", "3/4"])]
        {
            cluster = cluster.with_node(
                node,
                Defaults {
                    min_isr,
                    ..Defaults::default()
                },
            );
            let of = |topic| {
                summary(&ask(
                    &cluster,
                    resource(TOPIC, topic, &["min.insync.replicas"]),
                ))
            };
            assert_eq!(["two", "three"].map(of), expected);
        }
    }

    #[test]
    fn each_level_beats_those_below_and_lists_them() {
        const DEFAULT: &str = "log.retention.ms";
        let cluster = FakeCluster::new(&[("log.retention.minutes", "1")]).with_topic("t", 1);
        let of = |resource| {
            let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
            summary(
                &cluster
                    .call(handle, request.with_include_synonyms(true), 4)
                    .results[0],
            )
        };
        let mut synonyms = " log.retention.minutes/4 log.retention.hours/5".to_owned();
        let on_topic = || of(resource(TOPIC, "t", &["retention.ms"]));
        assert_eq!(on_topic(), format!("60000/4{synonyms}"));
        for (level, name, source) in [
            (Resource::Node(None), DEFAULT, 3),
            (Resource::Node(Some(5)), DEFAULT, 2),
            (Resource::Topic("t".into()), "retention.ms", 1),
        ] {
            cluster.must(Command::AlterSettings {
                changes: vec![(level, vec![(name.into(), Some(format!("{source}00")))])],
                validate_only: false,
            });
            synonyms.insert_str(0, &format!(" {name}/{source}"));
            assert_eq!(on_topic(), format!("{source}00/{source}{synonyms}"));
            if name == DEFAULT {
                assert_eq!(of(resource(BROKER, "5", &[DEFAULT])), on_topic());
            }
        }
        assert_eq!(of(resource(BROKER, "", &[])), "300/3 log.retention.ms/3");
        let names = ["log.durability", DEFAULT, "log.retention.minutes"];
        let entries = ask(&cluster, resource(BROKER, "5", &names)).configs;
        assert_eq!(
            Vec::from_iter(entries.iter().map(|it| it.read_only)),
            [true, false, true]
        );
    }

    #[test]
    fn live_settings_show_their_level() {
        const RATE: &str = "auto.replica.balance.bytes.per.second";
        let cluster = FakeCluster::new(&[(RATE, "1")]).with_node(6, Defaults::default());
        for (level, value, expected) in [
            (None, "2", ["2/3", "2/3", "2/3"]),
            (Some(5), "3", ["3/2", "2/3", "2/3"]),
            (Some(6), "4", ["3/2", "4/2", "2/3"]),
        ] {
            let changes = vec![(
                Resource::Node(level),
                vec![(RATE.into(), Some(value.into()))],
            )];
            cluster.must(Command::AlterSettings {
                changes,
                validate_only: false,
            });
            let of = |node| summary(&ask(&cluster, resource(BROKER, node, &[RATE])));
            assert_eq!(["5", "6", ""].map(of), expected);
        }
        let keys = [RATE, "broker.rack", "default.replication.factor"];
        let entries = ask(&cluster, resource(BROKER, "5", &keys)).configs;
        assert_eq!(
            Vec::from_iter(
                entries
                    .iter()
                    .map(|entry| (entry.value.as_deref(), entry.read_only))
            ),
            [(Some("3"), false), (None, true), (Some("1"), true)]
        );
    }
}
