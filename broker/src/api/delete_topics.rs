//! DeleteTopics, v1-6.
//!
//! As with CreateTopics, the reply waits for the result whatever `timeout_ms` is.

use std::collections::BTreeMap;

use dhara_replication::controller::{Command, DeletedTopic, Outcome, Refusal, TopicRef};
use dhara_replication::metadata::{Image, Operation};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{DeleteTopicsRequest, DeleteTopicsResponse, TopicName};
use kafka_protocol::protocol::VersionRange;
use uuid::Uuid;

use super::cluster::Cluster;
use super::listing::topic_name;
use super::refusal::{Failure, permit};
use crate::access::On;

pub const VERSIONS: VersionRange = VersionRange { min: 1, max: 6 };

/// A topic as the request gives it: a name or null, and an id or nil.
type Target = (Option<TopicName>, Uuid);

pub async fn handle(
    cluster: &impl Cluster,
    request: DeleteTopicsRequest,
    version: i16,
) -> DeleteTopicsResponse {
    // A version has one of these lists, not both.
    let by_name = request
        .topic_names
        .into_iter()
        .map(|name| (Some(name), Uuid::nil()));
    let mut mentions = BTreeMap::<Target, usize>::new();
    for target in by_name.chain(
        request
            .topics
            .into_iter()
            .map(|topic| (topic.name, topic.topic_id)),
    ) {
        *mentions.entry(target).or_default() += 1;
    }

    if !cluster.settings().delete_topic_enable {
        // Clients before v3 do not know the specific code.
        let error = if version < 3 {
            ResponseError::InvalidRequest
        } else {
            ResponseError::TopicDeletionDisabled
        };
        let failure = Failure::new(error, "The broker has delete.topic.enable=false.");
        let results = mentions
            .into_keys()
            .map(|target| failed(target, failure.clone()));
        return DeleteTopicsResponse::default().with_responses(results.collect());
    }

    let image = cluster.image();
    let (mut targets, mut topics, mut results) = (Vec::new(), Vec::new(), Vec::new());
    for target in mentions.keys() {
        match check(cluster, target, &mentions, &image) {
            Ok(topic) => {
                targets.push(target.clone());
                topics.push(topic);
            }
            Err(failure) => results.push(failed(target.clone(), failure)),
        }
    }
    drop(image);

    let outcomes = match cluster.submit(Command::DeleteTopics(topics)).await {
        Outcome::DeletedTopics(outcomes) => outcomes,
        Outcome::Refused(refusal) => vec![Err(refusal); targets.len()],
        other => unreachable!("DeleteTopics was answered with {other:?}"),
    };
    results.extend(targets.into_iter().zip(outcomes).map(|(target, outcome)| {
        match outcome {
            Ok(DeletedTopic { id, name }) => DeletableTopicResult::default()
                .with_name(Some(topic_name(&name)))
                .with_topic_id(id),
            Err(refusal) => failed(target, refusal.into()),
        }
    }));
    DeleteTopicsResponse::default().with_responses(results)
}

/// Whether a topic exists is told only to one that may describe it.
fn may_delete(cluster: &impl Cluster, target: &Target, image: &Image) -> Result<(), Failure> {
    let name: &str = match target {
        _ if cluster.may(Operation::Delete, On::Cluster) => return Ok(()),
        (Some(name), _) => name,
        (None, id) => &image.topic_by_id(*id).ok_or(Refusal::UnknownTopicId)?.name,
    };
    permit(cluster, Operation::Describe, On::Topic(name))?;
    match image.topic_by_name(name) {
        None if !cluster.may(Operation::Delete, On::Topic(name)) => {
            Err(Refusal::UnknownTopicName.into())
        }
        _ => permit(cluster, Operation::Delete, On::Topic(name)),
    }
}

/// Like Kafka, deletes nothing that a request mentions twice, even once by name and once by id.
fn check(
    cluster: &impl Cluster,
    target: &Target,
    mentions: &BTreeMap<Target, usize>,
    image: &Image,
) -> Result<TopicRef, Failure> {
    let (topic, alias) = match target {
        (Some(name), id) if id.is_nil() => (
            TopicRef::Name(name.to_string()),
            image.topic_by_name(name).map(|topic| (None, topic.id)),
        ),
        (None, id) if !id.is_nil() => {
            let name = image.topic_by_id(*id).map(|topic| topic_name(&topic.name));
            (
                TopicRef::Id(*id),
                name.map(|name| (Some(name), Uuid::nil())),
            )
        }
        _ => {
            return Err(Failure::invalid_request(
                "Give either the topic's name or its id.",
            ));
        }
    };
    let repeated = || Failure::invalid_request("The request names this topic more than once.");
    if mentions[target] > 1 {
        return Err(repeated());
    }
    // Which id a name has is told only to one that may delete it.
    may_delete(cluster, target, image)?;
    match alias.is_some_and(|alias| mentions.contains_key(&alias)) {
        true => Err(repeated()),
        false => Ok(topic),
    }
}

fn failed((name, id): Target, failure: Failure) -> DeletableTopicResult {
    DeletableTopicResult::default()
        .with_name(name)
        .with_topic_id(id)
        .with_error_code(failure.error.code())
        .with_error_message(Some(failure.message))
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::delete_topics_request::DeleteTopicState;

    use super::*;
    use crate::api::fake::{FakeCluster, name, versions};

    /// Deletes the targets, and returns each result as `name:error`.
    fn delete(cluster: &FakeCluster, targets: &[(Option<&str>, Uuid)], version: i16) -> String {
        let mut request = DeleteTopicsRequest::default();
        for &(text, id) in targets {
            match version {
                6.. => request.topics.push(
                    DeleteTopicState::default()
                        .with_name(text.map(name))
                        .with_topic_id(id),
                ),
                _ => request.topic_names.extend(text.map(name)),
            }
        }
        let results = cluster.call(handle, request, version).responses.into_iter();
        let results = results.map(|result| {
            format!(
                "{}:{}",
                result.name.unwrap_or_default().0,
                result.error_code
            )
        });
        results.collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn every_version_deletes_by_name_unless_deletion_is_off() {
        let targets = ["a", "b", "b", "no", "x y"].map(|text| (Some(text), Uuid::nil()));
        for version in versions::<DeleteTopicsRequest>(VERSIONS) {
            let cluster = FakeCluster::new(&[]).with_topic("a", 1).with_topic("b", 1);
            let id = cluster.topic_id("a");
            assert_eq!(delete(&cluster, &targets, version), "b:42 a:0 no:3 x y:3");
            assert_eq!(Vec::from_iter(cluster.image().deleted_topics()), [id]);

            let cluster = FakeCluster::new(&[("delete.topic.enable", "false")]).with_topic("a", 1);
            assert_eq!(
                delete(&cluster, &targets[..1], version),
                if version < 3 { "a:42" } else { "a:73" }
            );
            assert_eq!(cluster.image().topics().count(), 1);
        }
    }

    #[test]
    fn an_id_must_stand_alone() {
        let cluster = FakeCluster::new(&[]).with_topic("a", 1);
        let (id, nil) = (cluster.topic_id("a"), Uuid::nil());
        for (targets, expected) in [
            (vec![(None, nil)], ":42"),
            (vec![(Some("a"), id)], "a:42"),
            (vec![(None, id), (None, id)], ":42"),
            (vec![(None, id), (Some("a"), nil)], ":42 a:42"),
            (vec![(None, id)], "a:0"),
            (vec![(None, id)], ":100"),
        ] {
            assert_eq!(delete(&cluster, &targets, 6), expected);
        }
    }
}
