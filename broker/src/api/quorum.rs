//! What the three requests about the controller's voters share.

use dhara_replication::controller::{Command, Member, Outcome, Quorum, Refusal};
use dhara_replication::metadata::Operation;
use kafka_protocol::ResponseError;

use super::cluster::Cluster;
use super::refusal::{Failure, permit};
use crate::access::On;

/// The state of Raft, from its leader.
pub(super) async fn quorum(cluster: &impl Cluster) -> Result<Quorum, Failure> {
    match cluster.submit(Command::DescribeQuorum).await {
        Outcome::Quorum(quorum) => Ok(quorum),
        // Their own words are about a change.
        Outcome::Refused(Refusal::NoQuorum | Refusal::Unknown) => Err(Failure::new(
            ResponseError::RequestTimedOut,
            "There is no quorum: this node cannot reach most of the cluster's voters.",
        )),
        Outcome::Refused(refusal) => Err(refusal.into()),
        other => unreachable!("DescribeQuorum was answered with {other:?}"),
    }
}

/// The members of Raft that have this node id, if the request is allowed and meant for this cluster.
pub(super) async fn members_named(
    cluster: &impl Cluster,
    cluster_id: Option<&str>,
    node: i32,
) -> Result<Vec<Member>, Failure> {
    permit(cluster, Operation::Alter, On::Cluster)?;
    let ours = cluster.image().cluster_id().to_owned();
    if cluster_id.is_some_and(|id| id != ours) {
        let message = format!("This is cluster {ours}, and the request is for another.");
        return Err(Failure::new(ResponseError::InconsistentClusterId, message));
    }
    let mut members = quorum(cluster).await?.members;
    members.retain(|member| member.node == node);
    Ok(members)
}
