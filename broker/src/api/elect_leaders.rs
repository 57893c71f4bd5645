//! ElectLeaders, v0-2.
//!
//! As in Kafka, a request for every partition lists only those that needed an election.

use dhara_replication::controller::{Command, Outcome};
use dhara_replication::metadata::Operation;
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::{ElectLeadersRequest, ElectLeadersResponse};
use kafka_protocol::protocol::VersionRange;

use super::cluster::Cluster;
use super::listing::topic_name;
use super::refusal::{Failure, on_wire, permit};
use super::verdicts::{self, Verdict, partition_ref};
use crate::access::On;

pub const VERSIONS: VersionRange = VersionRange { min: 0, max: 2 };

const PREFERRED: i8 = 0;
const UNCLEAN: i8 = 1;

pub async fn handle(
    cluster: &impl Cluster,
    request: ElectLeadersRequest,
    version: i16,
) -> ElectLeadersResponse {
    let unclean = match request.election_type {
        PREFERRED => Ok(false),
        UNCLEAN => Ok(true),
        _ => Err(Failure::invalid_request(
            "An election is preferred (0) or unclean (1).",
        )),
    };
    let unclean = permit(cluster, Operation::Alter, On::Cluster).and(unclean);
    let (whole, results) = match (request.topic_partitions, unclean) {
        (Some(topics), unclean) => elect_named(cluster, topics, unclean).await,
        (None, Ok(unclean)) => elect_all(cluster, unclean).await,
        (None, Err(failure)) => (Err(failure), Vec::new()),
    };
    let mut response = ElectLeadersResponse::default().with_replica_election_results(results);
    match (whole, version) {
        (Ok(()), _) => {}
        (Err(failure), 1..) => response.error_code = failure.error.code(),
        // v0 has no code for the whole request, and an empty list would read as success.
        (Err(failure), _) if response.replica_election_results.is_empty() => {
            response.replica_election_results = all_failed(cluster, &failure);
        }
        (Err(_), _) => {}
    }
    response
}

async fn elect_named(
    cluster: &impl Cluster,
    topics: Vec<TopicPartitions>,
    unclean: Result<bool, Failure>,
) -> (Verdict, Vec<ReplicaElectionResult>) {
    let checked = topics.iter().flat_map(|topic| {
        let indexes = topic.partitions.iter();
        indexes.map(|&index| unclean.clone().and(partition_ref(&topic.topic, index)))
    });
    let command = |partitions| Command::Elect {
        unclean: matches!(unclean, Ok(true)),
        partitions: Some(partitions),
    };
    let verdicts = verdicts::submit(cluster, checked.collect(), command).await;
    let mut each = verdicts.each.into_iter();
    let results = topics.into_iter().map(|topic| {
        let partitions = topic.partitions.into_iter().zip(&mut each);
        ReplicaElectionResult::default()
            .with_topic(topic.topic)
            .with_partition_result(
                partitions
                    .map(|(index, verdict)| result(index, verdict))
                    .collect(),
            )
    });
    (unclean.and(verdicts.whole), results.collect())
}

async fn elect_all(cluster: &impl Cluster, unclean: bool) -> (Verdict, Vec<ReplicaElectionResult>) {
    let elected = match cluster
        .submit(Command::Elect {
            unclean,
            partitions: None,
        })
        .await
    {
        Outcome::Elected(elected) => elected,
        Outcome::Refused(refusal) => return (Err(refusal.into()), Vec::new()),
        other => unreachable!("Elect was answered with {other:?}"),
    };
    let topics = elected
        .chunk_by(|(a, _), (b, _)| a.topic == b.topic)
        .map(|topic| {
            let partitions = topic.iter().map(|(partition, verdict)| {
                result(partition.partition, verdict.clone().map_err(Failure::from))
            });
            ReplicaElectionResult::default()
                .with_topic(topic_name(&topic[0].0.topic))
                .with_partition_result(partitions.collect())
        });
    (Ok(()), topics.collect())
}

fn all_failed(cluster: &impl Cluster, failure: &Failure) -> Vec<ReplicaElectionResult> {
    let image = cluster.image();
    let shown = image
        .topics()
        .filter(|topic| cluster.may(Operation::Describe, On::Topic(&topic.name)));
    let topics = shown.map(|topic| {
        let indexes = 0..topic.partitions.len() as i32;
        ReplicaElectionResult::default()
            .with_topic(topic_name(&topic.name))
            .with_partition_result(
                indexes
                    .map(|index| result(index, Err(failure.clone())))
                    .collect(),
            )
    });
    topics.collect()
}

fn result(index: i32, verdict: Verdict) -> PartitionResult {
    let (code, message) = on_wire(verdict);
    PartitionResult::default()
        .with_partition_id(index)
        .with_error_code(code)
        .with_error_message(message)
}

#[cfg(test)]
mod tests {
    use dhara_replication::controller::Refusal;

    use super::*;
    use crate::api::fake::{name, versions};
    use crate::api::scene::{Scripted, four_nodes};

    fn request(election_type: i8, topics: Option<&[(&str, &[i32])]>) -> ElectLeadersRequest {
        let topic = |&(topic, partitions): &(&str, &[i32])| {
            TopicPartitions::default()
                .with_topic(name(topic))
                .with_partitions(partitions.to_vec())
        };
        ElectLeadersRequest::default()
            .with_election_type(election_type)
            .with_topic_partitions(topics.map(|topics| topics.iter().map(topic).collect()))
    }

    /// The whole request's code, then each partition as `topic-index:code`.
    fn summary(response: ElectLeadersResponse) -> String {
        let partitions = response.replica_election_results.iter().flat_map(|topic| {
            let results = topic.partition_result.iter();
            results.map(|p| format!(" {}-{}:{}", topic.topic.0, p.partition_id, p.error_code))
        });
        format!("{}{}", response.error_code, partitions.collect::<String>())
    }

    #[test]
    fn every_version_elects_the_preferred_leaders() {
        for version in versions::<ElectLeadersRequest>(VERSIONS) {
            let cluster = four_nodes().with_replicas("t", &[&[5, 6], &[5, 6], &[5, 6], &[7, 5]]);
            cluster.reassign("t", 1, &[6, 5]);
            cluster.reassign("t", 2, &[6, 5]);
            cluster.fence(7);
            let named = request(PREFERRED, Some(&[("t", &[0, 1, 3, 9]), ("x y", &[0])]));
            assert_eq!(
                summary(cluster.call(handle, named, version)),
                "0 t-0:84 t-1:0 t-3:80 t-9:3 x y-0:3"
            );
            let all = request(PREFERRED, None);
            assert_eq!(
                summary(cluster.call(handle, all, version)),
                "0 t-2:0 t-3:80"
            );
            assert_eq!(
                [0, 1, 2, 3].map(|index| cluster.partition("t", index).leader),
                [5, 6, 6, 5]
            );
        }
    }

    #[test]
    fn an_unclean_election_takes_any_active_replica_where_there_is_no_leader() {
        let cluster = four_nodes().with_replicas("t", &[&[5], &[6], &[6]]);
        cluster.reassign("t", 1, &[6, 7]);
        cluster.fence(6);
        let response = cluster.call(handle, request(UNCLEAN, Some(&[("t", &[0, 1, 2])])), 2);
        assert_eq!(summary(response), "0 t-0:84 t-1:0 t-2:83");
        assert_eq!(cluster.partition("t", 1).leader, 7);
    }

    #[test]
    fn a_refused_request_never_reads_as_success() {
        let stuck = Scripted::refusing(Refusal::NoQuorum);
        for (request, version, expected) in [
            (request(PREFERRED, None), 2, "7"),
            (request(PREFERRED, None), 0, "0 t-0:7"),
            (request(PREFERRED, Some(&[("t", &[0])])), 1, "7 t-0:7"),
            (request(2, Some(&[("t", &[0])])), 1, "42 t-0:42"),
            (request(2, None), 1, "42"),
        ] {
            assert_eq!(summary(stuck.call_at(handle, request, version)), expected);
        }
    }
}
