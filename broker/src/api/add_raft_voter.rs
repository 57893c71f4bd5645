//! AddRaftVoter, v0.
//!
//! The node must have joined the cluster, which therefore knows its peer address: the request's
//! listeners are ignored. Unlike Kafka, a nil directory id stands for the node's present one.

use dhara_replication::controller::Command;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{AddRaftVoterRequest, AddRaftVoterResponse};
use kafka_protocol::protocol::VersionRange;

use super::cluster::Cluster;
use super::quorum::members_named;
use super::refusal::{Failure, on_wire};
use super::verdicts::{Verdict, submit_one};

pub const VERSIONS: VersionRange = VersionRange { min: 0, max: 0 };

pub async fn handle(
    cluster: &impl Cluster,
    request: AddRaftVoterRequest,
    _version: i16,
) -> AddRaftVoterResponse {
    let (code, message) = on_wire(add(cluster, request).await);
    AddRaftVoterResponse::default()
        .with_error_code(code)
        .with_error_message(message)
}

async fn add(cluster: &impl Cluster, request: AddRaftVoterRequest) -> Verdict {
    let (node, disk_id) = (request.voter_id, request.voter_directory_id);
    let members = members_named(cluster, request.cluster_id.as_deref(), node).await?;
    if members.iter().any(|member| member.is_voter) {
        let message = format!("Node {node} is a voter already.");
        return Err(Failure::new(ResponseError::DuplicateVoter, message));
    }
    if !members
        .iter()
        .any(|member| disk_id.is_nil() || member.disk_id == disk_id)
    {
        let which = if members.is_empty() {
            ""
        } else {
            " with this directory id"
        };
        let message = format!("No node {node}{which} has joined the cluster. Start it first.");
        return Err(Failure::invalid_request(message));
    }
    submit_one(cluster, Command::AddVoter(node)).await
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;
    use crate::api::fake::versions;
    use crate::api::scene::Scripted;

    #[test]
    fn every_version_adds_only_a_node_that_has_joined() {
        for version in versions::<AddRaftVoterRequest>(VERSIONS) {
            for (cluster_id, node, disk_id, code) in [
                (None, 2, 0, 0),
                (None, 2, 2, 0),
                (None, 2, 9, 42),
                (None, 3, 0, 42),
                (None, 1, 0, 126),
                (Some("other".into()), 2, 0, 104),
            ] {
                let request = AddRaftVoterRequest::default()
                    .with_cluster_id(cluster_id)
                    .with_voter_id(node)
                    .with_voter_directory_id(Uuid::from_u128(disk_id));
                let cluster = Scripted::with_voter_1_and_learner_2();
                assert_eq!(cluster.call_at(handle, request, version).error_code, code);
                assert_eq!(cluster.was_asked(&Command::AddVoter(node)), code == 0);
            }
        }
    }
}
