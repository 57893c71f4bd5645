//! CreateTopics, v2-7.
//!
//! The reply waits until the topics are usable and tells what happened, whatever `timeout_ms` is.
//! Kafka answers a timeout of zero or less with REQUEST_TIMED_OUT, and creates nothing.

use dhara_replication::controller::{
    Command, CreatedTopic, Layout, MAX_PARTITIONS_PER_COMMAND, NewTopic, Outcome, Refusal,
    check_new_name,
};
use dhara_replication::metadata::{Image, Operation, Overrides};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{
    CreatableTopicConfigs, CreatableTopicResult,
};
use kafka_protocol::messages::{CreateTopicsRequest, CreateTopicsResponse, TopicName};
use kafka_protocol::protocol::VersionRange;

use super::cluster::Cluster;
use super::config_resources::wire_text;
use super::listing::node_ids;
use super::refusal::{BadSettings, Failure, permit};
use super::verdicts::first_mentions;
use crate::access::On;
use crate::config::{InForce, Settings};

pub const VERSIONS: VersionRange = VersionRange { min: 2, max: 7 };

/// The name that Kafka keeps for its metadata log.
pub(super) const METADATA_TOPIC: &str = "__cluster_metadata";

/// The most topics whose settings one reply lists. Each list is a hundred times its request.
const MAX_TOPICS_WITH_SETTINGS: usize = 1000;

/// A count that leaves the choice to the broker.
const DEFAULT: i16 = -1;

pub async fn handle(
    cluster: &impl Cluster,
    request: CreateTopicsRequest,
    version: i16,
) -> CreateTopicsResponse {
    if request.topics.len() > MAX_PARTITIONS_PER_COMMAND {
        return all_failed(request.topics, Refusal::TooManyPartitions);
    }
    let (topics, mut results) = check_all(&request.topics, cluster);
    if topics.is_empty() {
        return CreateTopicsResponse::default().with_topics(results);
    }

    let command = Command::CreateTopics {
        topics: topics.clone(),
        validate_only: request.validate_only,
    };
    let outcomes = match cluster.submit(command).await {
        Outcome::CreatedTopics(outcomes) => outcomes,
        Outcome::Refused(refusal) => return all_failed(request.topics, refusal),
        other => unreachable!("CreateTopics was answered with {other:?}"),
    };
    let image = cluster.image();
    let settings = cluster.settings().in_cluster(&image);
    let settings = settings.live(&image, cluster.node_id());
    for (position, (topic, outcome)) in topics.into_iter().zip(outcomes).enumerate() {
        let name = TopicName(topic.name.into());
        results.push(match outcome {
            Err(refusal) => failed(name, discreet(cluster, refusal)),
            Ok(new) if version < 5 => created(name, new),
            Ok(new) if !cluster.may(Operation::DescribeConfigs, On::Topic(&name)) => {
                created(name, new)
                    .with_num_partitions(-1)
                    .with_replication_factor(-1)
                    .with_topic_config_error_code(ResponseError::TopicAuthorizationFailed.code())
            }
            Ok(new) if position >= MAX_TOPICS_WITH_SETTINGS => created(name, new)
                .with_topic_config_error_code(ResponseError::PolicyViolation.code()),
            Ok(new) => {
                created(name, new).with_configs(Some(configs(settings, &topic.overrides, new)))
            }
        });
    }
    CreateTopicsResponse::default().with_topics(results)
}

/// Splits the topics into those to put to the controller, and results for the rest.
fn check_all(
    asked: &[CreatableTopic],
    cluster: &impl Cluster,
) -> (Vec<NewTopic>, Vec<CreatableTopicResult>) {
    let image = cluster.image();
    let (mut topics, mut failures) = (Vec::new(), Vec::new());
    let mut bad_settings = BadSettings::default();
    for (topic, once) in first_mentions(asked, |topic| &topic.name) {
        let checked = once.and_then(|()| check(topic, &image, cluster, &mut bad_settings));
        match checked {
            Ok(topic) => topics.push(topic),
            Err(failure) => failures.push(failed(topic.name.clone(), failure)),
        }
    }
    (topics, failures)
}

/// The checks are in Kafka's order, which decides the error of a topic with several faults.
fn check(
    topic: &CreatableTopic,
    image: &Image,
    cluster: &impl Cluster,
    bad_settings: &mut BadSettings,
) -> Result<NewTopic, Failure> {
    let name = topic.name.as_str();
    if name == METADATA_TOPIC {
        return Err(Failure::invalid_request("This name is reserved."));
    }
    may_create(cluster, name)?;
    check_new_name(image, name).map_err(|refusal| discreet(cluster, refusal))?;
    let given = topic
        .configs
        .iter()
        .map(|config| (config.name.as_str(), config.value.as_deref()));
    let settings = cluster.settings();
    let overrides = settings
        .live(image, cluster.node_id())
        .check_overrides(given)
        .map_err(|error| bad_settings.explain(&error))?;
    Ok(NewTopic {
        name: name.to_owned(),
        layout: layout(topic, settings)?,
        overrides,
    })
}

pub(super) fn may_create(cluster: &impl Cluster, name: &str) -> Result<(), Failure> {
    match cluster.may(Operation::Create, On::Cluster) {
        true => Ok(()),
        false => permit(cluster, Operation::Create, On::Topic(name)),
    }
}

/// Keeps the name of a topic that the client may not describe out of a refusal.
fn discreet(cluster: &impl Cluster, refusal: Refusal) -> Failure {
    match &refusal {
        Refusal::NameCollision(other) if !cluster.may(Operation::Describe, On::Topic(other)) => {
            Failure::new(
                ResponseError::InvalidTopicException,
                "This name cannot be used.",
            )
        }
        _ => refusal.into(),
    }
}

fn layout(topic: &CreatableTopic, settings: &Settings) -> Result<Layout, Failure> {
    let partitions = Some(topic.num_partitions).filter(|&count| count != i32::from(DEFAULT));
    let replication_factor = Some(topic.replication_factor).filter(|&count| count != DEFAULT);
    if topic.assignments.is_empty() {
        return Ok(Layout::Counts {
            partitions: partitions.unwrap_or(settings.num_partitions),
            replication_factor: replication_factor.unwrap_or(settings.default_replication_factor),
        });
    }
    if partitions.is_some() || replication_factor.is_some() {
        return Err(Failure::invalid_request(
            "With an assignment, the partition count and replication factor must be -1.",
        ));
    }
    let mut assignments: Vec<_> = topic.assignments.iter().collect();
    assignments.sort_by_key(|assignment| assignment.partition_index);
    if !assignments
        .iter()
        .zip(0..)
        .all(|(assignment, index)| assignment.partition_index == index)
    {
        let message = "Number the partitions from 0, with no gap and no repeat.";
        return Err(Failure::new(
            ResponseError::InvalidReplicaAssignment,
            message,
        ));
    }
    let brokers = assignments
        .iter()
        .map(|assignment| node_ids(&assignment.broker_ids));
    Ok(Layout::Assigned(brokers.collect()))
}

fn configs(
    settings: InForce<'_>,
    overrides: &Overrides,
    topic: CreatedTopic,
) -> Vec<CreatableTopicConfigs> {
    let configs = settings
        .describe_topic(overrides, topic.replication_factor as usize)
        .map(|described| {
            CreatableTopicConfigs::default()
                .with_name(described.name.into())
                .with_value(described.value.map(wire_text))
                .with_config_source(described.source as i8)
        });
    configs.collect()
}

fn created(name: TopicName, topic: CreatedTopic) -> CreatableTopicResult {
    CreatableTopicResult::default()
        .with_name(name)
        .with_error_message(None)
        .with_topic_id(topic.id)
        .with_num_partitions(topic.partitions)
        .with_replication_factor(topic.replication_factor)
}

fn failed(name: TopicName, failure: Failure) -> CreatableTopicResult {
    CreatableTopicResult::default()
        .with_name(name)
        .with_error_code(failure.error.code())
        .with_error_message(Some(failure.message))
}

fn all_failed(topics: Vec<CreatableTopic>, refusal: Refusal) -> CreateTopicsResponse {
    let failure = Failure::from(refusal);
    let results = topics
        .into_iter()
        .map(|topic| failed(topic.name, failure.clone()));
    CreateTopicsResponse::default().with_topics(results.collect())
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::create_topics_request::{
        CreatableReplicaAssignment, CreatableTopicConfig,
    };

    use super::*;
    use crate::api::fake::{FakeCluster, MAX_PARTITIONS, NODE_ID, name, versions};
    use crate::api::listing::broker_ids;
    use crate::api::refusal::MAX_EXPLAINED_SETTINGS;
    use crate::api::scene::{Scripted, four_nodes};

    fn topic(text: &str, partitions: i32, replication_factor: i16) -> CreatableTopic {
        CreatableTopic::default()
            .with_name(name(text))
            .with_num_partitions(partitions)
            .with_replication_factor(replication_factor)
    }

    fn set(
        topic: CreatableTopic,
        name: &'static str,
        value: Option<&'static str>,
    ) -> CreatableTopic {
        let config = CreatableTopicConfig::default()
            .with_name(name.into())
            .with_value(value.map(Into::into));
        topic.with_configs(vec![config])
    }

    fn assigned(partitions: &[(i32, &[i32])]) -> CreatableTopic {
        let assignments = partitions.iter().map(|&(index, brokers)| {
            CreatableReplicaAssignment::default()
                .with_partition_index(index)
                .with_broker_ids(broker_ids(brokers))
        });
        topic("t", -1, -1).with_assignments(assignments.collect())
    }

    fn request(topics: Vec<CreatableTopic>) -> CreateTopicsRequest {
        CreateTopicsRequest::default().with_topics(topics)
    }

    #[test]
    fn every_version_creates_a_topic_with_its_settings() {
        for version in versions::<CreateTopicsRequest>(VERSIONS) {
            let cluster = FakeCluster::new(&[("num.partitions", "3")]);
            let topic = set(topic("t", -1, -1), "cleanup.policy", Some(" compact"));
            let response = cluster.call(handle, request(vec![topic]).with_timeout_ms(0), version);
            let (result, image) = (&response.topics[0], cluster.image());
            let stored = image.topic_by_name("t").unwrap();
            assert_eq!((result.error_code, &result.error_message), (0, &None));
            assert_eq!(
                (
                    stored.partitions.len(),
                    &*stored.overrides["cleanup.policy"]
                ),
                (3, "compact")
            );
            assert_eq!(result.topic_id == stored.id, version >= 7);
            if version >= 5 {
                let config = &result.configs.as_ref().unwrap()[0];
                assert_eq!((result.num_partitions, result.replication_factor), (3, 1));
                assert_eq!(
                    (config.value.as_deref(), config.config_source),
                    (Some("compact"), 1)
                );
            }
        }
    }

    #[test]
    fn faults_get_kafkas_codes_and_validation_changes_nothing() {
        let cluster = FakeCluster::new(&[]).with_topic("a.b", 1);
        let here: &[i32] = &[NODE_ID];
        let cases: &[(&[CreatableTopic], &[i16])] = &[
            (&[topic("t", 1, 1)], &[0]),
            (
                &[topic("d", 1, 1), topic("t", 1, 1), topic("d", 1, 1)],
                &[42, 0],
            ),
            (&[topic("__cluster_metadata", 1, 1)], &[42]),
            (&[topic("a_b", 1, 1)], &[17]),
            (&[set(topic("x y", 1, 1), "x", Some("1"))], &[17]),
            (&[set(topic("a.b", 1, 1), "x", Some("1"))], &[36]),
            (&[set(topic("t", 0, 1), "x", Some("1"))], &[40]),
            (&[set(topic("t", 1, 1), "retention.ms", None)], &[40]),
            (
                &[set(topic("t", 1, 1), "remote.storage.enable", Some("true"))],
                &[40],
            ),
            (&[topic("t", 0, 1)], &[37]),
            (&[topic("t", -2, 1)], &[37]),
            (&[topic("t", 0, 0)], &[38]),
            (&[topic("t", 1, 2)], &[38]),
            (&[topic("t", MAX_PARTITIONS as i32, 1)], &[44]),
            (&[topic("t", i32::MAX, 1), topic("u", 1, 1)], &[44, 44]),
            (&[assigned(&[(1, here), (0, here)])], &[0]),
            (&[assigned(&[(0, here)]).with_num_partitions(1)], &[42]),
            (&[assigned(&[(0, here)]).with_replication_factor(1)], &[42]),
            (&[assigned(&[(1, here)])], &[39]),
            (&[assigned(&[(0, here), (0, here)])], &[39]),
            (&[assigned(&[(0, &[NODE_ID + 1])])], &[39]),
        ];
        for version in versions::<CreateTopicsRequest>(VERSIONS) {
            for (topics, expected) in cases {
                let response = cluster.call(
                    handle,
                    request(topics.to_vec()).with_validate_only(true),
                    version,
                );
                assert_eq!(
                    Vec::from_iter(response.topics.iter().map(|t| t.error_code)),
                    *expected,
                    "{topics:?}"
                );
            }
        }
        assert_eq!(cluster.image().topics().count(), 1);
    }

    #[test]
    fn a_reply_to_many_topics_limits_its_detail() {
        let cluster = FakeCluster::new(&[]);
        let topics = (0..=MAX_TOPICS_WITH_SETTINGS).map(|n| topic(&n.to_string(), 1, 1));

        let misspelled = topics
            .clone()
            .map(|topic| set(topic, "retention", Some("1")));
        let results = cluster
            .call(handle, request(misspelled.collect()), 7)
            .topics;
        let explained = results
            .iter()
            .filter(|r| r.error_message.as_ref().unwrap().contains("retention.ms?"));
        assert_eq!(explained.count(), MAX_EXPLAINED_SETTINGS);

        let results = cluster.call(handle, request(topics.collect()), 7).topics;
        assert_eq!(
            results
                .iter()
                .filter(|r| r.topic_config_error_code != 0)
                .count(),
            1
        );
        assert_eq!(cluster.image().topics().count(), results.len());
    }

    #[test]
    fn the_reported_minimum_of_replicas_follows_the_factor() {
        let request = request(vec![topic("two", 1, 2), topic("three", 1, 3)]);
        let results = four_nodes().call(handle, request, 7).topics;
        let configs = results
            .iter()
            .flat_map(|result| result.configs.iter().flatten());
        let minimums = configs.filter(|config| config.name.as_str() == "min.insync.replicas");
        assert_eq!(
            Vec::from_iter(minimums.map(|config| config.value.as_deref())),
            [Some("1"), Some("2")]
        );
    }

    #[test]
    fn no_quorum_and_an_unknown_outcome_are_told_apart() {
        for (refusal, words) in [
            (Refusal::NoQuorum, "nothing was changed"),
            (Refusal::Unknown, "may yet"),
        ] {
            let request = request(vec![topic("new", 1, 1)]);
            let result = &Scripted::refusing(refusal).call(handle, request).topics[0];
            assert_eq!(result.error_code, 7);
            assert!(result.error_message.as_ref().unwrap().contains(words));
        }
    }
}
