//! AlterPartitionReassignments, v0-1.
//!
//! The reply says that the moves have begun, or are cancelled. Replicas that are assigned here are
//! left alone by automatic balancing.

use dhara_replication::controller::Command;
use dhara_replication::metadata::Operation;
use kafka_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse,
};
use kafka_protocol::protocol::VersionRange;

use super::cluster::Cluster;
use super::listing::node_ids;
use super::refusal::{on_wire, permit};
use super::verdicts::{self, partition_ref};
use crate::access::On;

pub const VERSIONS: VersionRange = VersionRange { min: 0, max: 1 };

pub async fn handle(
    cluster: &impl Cluster,
    request: AlterPartitionReassignmentsRequest,
    _version: i16,
) -> AlterPartitionReassignmentsResponse {
    let allowed = permit(cluster, Operation::Alter, On::Cluster);
    let moves = request.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|asked| {
            allowed.clone()?;
            let partition = partition_ref(&topic.name, asked.partition_index)?;
            Ok((partition, asked.replicas.as_deref().map(node_ids)))
        })
    });
    let may_change_factor = request.allow_replication_factor_change;
    let command = |moves| Command::Reassign {
        moves,
        may_change_factor,
    };
    let verdicts = verdicts::submit(cluster, moves.collect(), command).await;

    let mut each = verdicts.each.into_iter();
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic
            .partitions
            .iter()
            .zip(&mut each)
            .map(|(asked, verdict)| {
                let (code, message) = on_wire(verdict);
                ReassignablePartitionResponse::default()
                    .with_partition_index(asked.partition_index)
                    .with_error_code(code)
                    .with_error_message(message)
            });
        ReassignableTopicResponse::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
    });
    let (code, message) = on_wire(allowed.and(verdicts.whole));
    AlterPartitionReassignmentsResponse::default()
        .with_allow_replication_factor_change(may_change_factor)
        .with_error_code(code)
        .with_error_message(message)
        .with_responses(topics.collect())
}

#[cfg(test)]
mod tests {
    use dhara_replication::controller::Refusal;
    use kafka_protocol::messages::alter_partition_reassignments_request::{
        ReassignablePartition, ReassignableTopic,
    };

    use super::*;
    use crate::api::fake::{name, versions};
    use crate::api::listing::broker_ids;
    use crate::api::scene::{Scripted, four_nodes};

    type Move<'a> = (&'a str, i32, Option<&'a [i32]>);

    fn request(moves: &[Move]) -> AlterPartitionReassignmentsRequest {
        let topics = moves.iter().map(|&(topic, index, replicas)| {
            let partition = ReassignablePartition::default()
                .with_partition_index(index)
                .with_replicas(replicas.map(broker_ids));
            ReassignableTopic::default()
                .with_name(name(topic))
                .with_partitions(vec![partition])
        });
        AlterPartitionReassignmentsRequest::default().with_topics(topics.collect())
    }

    fn codes(response: &AlterPartitionReassignmentsResponse) -> Vec<i16> {
        let partitions = response
            .responses
            .iter()
            .flat_map(|topic| &topic.partitions);
        partitions.map(|partition| partition.error_code).collect()
    }

    #[test]
    fn every_version_starts_refuses_and_cancels() {
        for version in versions::<AlterPartitionReassignmentsRequest>(VERSIONS) {
            let cluster = four_nodes().with_replicas("t", &[&[5, 6], &[5, 6]]);
            let cases: [(&[Move], &[i16], &[i32]); 5] = [
                (
                    &[("x y", 0, None), ("no", 0, None), ("t", 2, None)],
                    &[3, 3, 3],
                    &[5, 6],
                ),
                (
                    &[("t", 0, Some(&[])), ("t", 1, Some(&[5, 5]))],
                    &[39, 39],
                    &[5, 6],
                ),
                (
                    &[("t", 0, Some(&[5, 99])), ("t", 1, None)],
                    &[39, 85],
                    &[5, 6],
                ),
                (
                    &[("x y", 0, None), ("t", 0, Some(&[7, 8, 5]))],
                    &[3, 0],
                    &[7, 8, 5, 6],
                ),
                (&[("t", 0, None)], &[0], &[5, 6]),
            ];
            for (moves, expected, replicas) in cases {
                let response = cluster.call(handle, request(moves), version);
                assert_eq!(
                    (response.error_code, &codes(&response)[..]),
                    (0, expected),
                    "{moves:?}"
                );
                assert_eq!(
                    &cluster.partition("t", 0).replicas[..],
                    replicas,
                    "{moves:?}"
                );
            }
        }
    }

    #[test]
    fn a_request_can_forbid_another_factor() {
        let cluster = four_nodes().with_replicas("t", &[&[5, 6], &[5, 6]]);
        let request = request(&[("t", 0, Some(&[5, 6, 7])), ("t", 1, Some(&[5, 7]))])
            .with_allow_replication_factor_change(false);
        let response = cluster.call(handle, request, 1);
        assert_eq!(codes(&response), [38, 0]);
        assert!(!response.allow_replication_factor_change);
    }

    #[test]
    fn without_a_quorum_the_request_and_each_partition_say_so() {
        let request = request(&[("t", 0, None), ("x y", 0, None)]);
        let response = Scripted::refusing(Refusal::NoQuorum).call(handle, request);
        assert_eq!((response.error_code, codes(&response)), (7, vec![7, 3]));
        assert!(
            response
                .error_message
                .unwrap()
                .contains("nothing was changed")
        );
    }
}
