//! RemoveRaftVoter, v0.
//!
//! The node stays a broker. Unlike Kafka, a nil directory id stands for the voter's own.

use dhara_replication::controller::{Command, Member};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{RemoveRaftVoterRequest, RemoveRaftVoterResponse};
use kafka_protocol::protocol::VersionRange;

use super::cluster::Cluster;
use super::quorum::members_named;
use super::refusal::{Failure, on_wire};
use super::verdicts::{Verdict, submit_one};

pub const VERSIONS: VersionRange = VersionRange { min: 0, max: 0 };

pub async fn handle(
    cluster: &impl Cluster,
    request: RemoveRaftVoterRequest,
    _version: i16,
) -> RemoveRaftVoterResponse {
    let (code, message) = on_wire(remove(cluster, request).await);
    RemoveRaftVoterResponse::default()
        .with_error_code(code)
        .with_error_message(message)
}

async fn remove(cluster: &impl Cluster, request: RemoveRaftVoterRequest) -> Verdict {
    let (node, disk_id) = (request.voter_id, request.voter_directory_id);
    let members = members_named(cluster, request.cluster_id.as_deref(), node).await?;
    let is_meant =
        |member: &Member| member.is_voter && (disk_id.is_nil() || member.disk_id == disk_id);
    if !members.iter().any(is_meant) {
        let which = if disk_id.is_nil() {
            ""
        } else {
            " with this directory id"
        };
        let message = format!("Node {node} is not a voter{which}.");
        return Err(Failure::new(ResponseError::VoterNotFound, message));
    }
    submit_one(cluster, Command::RemoveVoter(node)).await
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;
    use crate::api::fake::versions;
    use crate::api::scene::Scripted;

    #[test]
    fn every_version_removes_only_a_voter() {
        for version in versions::<RemoveRaftVoterRequest>(VERSIONS) {
            for (cluster_id, node, disk_id, code) in [
                (None, 1, 0, 0),
                (None, 1, 1, 0),
                (None, 1, 9, 127),
                (None, 2, 0, 127),
                (Some("other".into()), 1, 0, 104),
            ] {
                let request = RemoveRaftVoterRequest::default()
                    .with_cluster_id(cluster_id)
                    .with_voter_id(node)
                    .with_voter_directory_id(Uuid::from_u128(disk_id));
                let cluster = Scripted::with_voter_1_and_learner_2();
                assert_eq!(cluster.call_at(handle, request, version).error_code, code);
                assert_eq!(cluster.was_asked(&Command::RemoveVoter(node)), code == 0);
            }
        }
    }
}
