//! CreatePartitions, v0-3.
//!
//! As with CreateTopics, the reply waits for the result whatever `timeout_ms` is.

use dhara_replication::controller::{Command, MorePartitions};
use dhara_replication::metadata::Operation;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::{CreatePartitionsRequest, CreatePartitionsResponse};
use kafka_protocol::protocol::VersionRange;

use super::cluster::Cluster;
use super::listing::node_ids;
use super::refusal::{Failure, on_wire, permit};
use super::verdicts::{self, first_mentions, known_name};
use crate::access::On;

pub const VERSIONS: VersionRange = VersionRange { min: 0, max: 3 };

pub async fn handle(
    cluster: &impl Cluster,
    request: CreatePartitionsRequest,
    _version: i16,
) -> CreatePartitionsResponse {
    let (names, checked): (Vec<_>, _) = first_mentions(&request.topics, |topic| &topic.name)
        .map(|(topic, once)| {
            let allowed =
                once.and_then(|()| permit(cluster, Operation::Alter, On::Topic(&topic.name)));
            (&topic.name, allowed.and_then(|()| more_partitions(topic)))
        })
        .unzip();
    let validate_only = request.validate_only;
    let command = |topics| Command::CreatePartitions {
        topics,
        validate_only,
    };
    let verdicts = verdicts::submit(cluster, checked, command).await;
    let results = names.into_iter().zip(verdicts.each).map(|(name, verdict)| {
        let (code, message) = on_wire(verdict);
        CreatePartitionsTopicResult::default()
            .with_name(name.clone())
            .with_error_code(code)
            .with_error_message(message)
    });
    CreatePartitionsResponse::default().with_results(results.collect())
}

fn more_partitions(topic: &CreatePartitionsTopic) -> Result<MorePartitions, Failure> {
    let assigned = topic.assignments.as_ref().map(|assignments| {
        assignments
            .iter()
            .map(|assignment| node_ids(&assignment.broker_ids))
            .collect()
    });
    Ok(MorePartitions {
        name: known_name(&topic.name)?,
        total: topic.count,
        assigned,
    })
}

#[cfg(test)]
mod tests {
    use dhara_replication::controller::Refusal;
    use kafka_protocol::messages::create_partitions_request::CreatePartitionsAssignment;

    use super::*;
    use crate::api::fake::{name, versions};
    use crate::api::listing::broker_ids;
    use crate::api::scene::{Scripted, four_nodes};

    fn topic(text: &str, count: i32, assigned: Option<&[&[i32]]>) -> CreatePartitionsTopic {
        let one =
            |ids: &&[i32]| CreatePartitionsAssignment::default().with_broker_ids(broker_ids(ids));
        CreatePartitionsTopic::default()
            .with_name(name(text))
            .with_count(count)
            .with_assignments(assigned.map(|assigned| assigned.iter().map(one).collect()))
    }

    fn request(topics: &[CreatePartitionsTopic]) -> CreatePartitionsRequest {
        CreatePartitionsRequest::default().with_topics(topics.to_vec())
    }

    fn codes(response: CreatePartitionsResponse) -> Vec<i16> {
        response
            .results
            .iter()
            .map(|result| result.error_code)
            .collect()
    }

    #[test]
    fn every_version_grows_a_topic_at_its_factor() {
        for version in versions::<CreatePartitionsRequest>(VERSIONS) {
            let cluster = four_nodes().with_replicas("t", &[&[5, 6]]);
            for topic in [topic("t", 3, None), topic("t", 4, Some(&[&[8, 7]]))] {
                assert_eq!(codes(cluster.call(handle, request(&[topic]), version)), [0]);
            }
            assert_eq!(cluster.partition("t", 2).replicas.len(), 2);
            assert_eq!(cluster.partition("t", 3).replicas[..], [8, 7]);
        }
    }

    #[test]
    fn faults_get_kafkas_codes_and_validation_changes_nothing() {
        let cluster = four_nodes().with_replicas("t", &[&[5, 6]]);
        let cases: &[(&[CreatePartitionsTopic], &[i16])] = &[
            (&[topic("t", 2, None)], &[0]),
            (
                &[
                    topic("t", 2, None),
                    topic("no", 2, None),
                    topic("t", 3, None),
                ],
                &[42, 3],
            ),
            (&[topic("x y", 2, None)], &[3]),
            (&[topic("t", 1, None)], &[37]),
            (&[topic("t", -1, None)], &[37]),
            (&[topic("t", i32::MAX, None)], &[44]),
            (&[topic("t", 3, Some(&[&[5, 6]]))], &[39]),
            (&[topic("t", 2, Some(&[&[5]]))], &[39]),
            (&[topic("t", 2, Some(&[&[5, 99]]))], &[39]),
        ];
        for (topics, expected) in cases {
            let request = request(topics).with_validate_only(true);
            assert_eq!(
                codes(cluster.call(handle, request, 3)),
                *expected,
                "{topics:?}"
            );
        }
        assert_eq!(
            cluster.image().topic_by_name("t").unwrap().partitions.len(),
            1
        );
    }

    #[test]
    fn an_unknown_outcome_is_reported_as_one() {
        let request = request(&[topic("t", 2, None)]);
        let result = &Scripted::refusing(Refusal::Unknown)
            .call(handle, request)
            .results[0];
        assert_eq!(result.error_code, 7);
        assert!(
            result
                .error_message
                .as_ref()
                .unwrap()
                .contains("may yet take effect")
        );
    }
}
