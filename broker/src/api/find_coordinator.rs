//! FindCoordinator, v0-6. The first request for a group creates `__consumer_offsets`, and the first
//! for a transactional id `__transaction_state`.
//!
//! There are no share groups, so their keys get COORDINATOR_NOT_AVAILABLE.

use dhara_replication::metadata::{Image, Operation};
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{BrokerId, FindCoordinatorRequest, FindCoordinatorResponse};
use kafka_protocol::protocol::{StrBytes, VersionRange};

use super::auto_creation::{create_offsets_topic, create_transactions_topic, unavailable};
use super::cluster::Cluster;
use super::refusal::{Failure, permit};
use crate::access::On;
use crate::coordinator::partition_of;
use crate::groups::OFFSETS_TOPIC;
use crate::transactions::TRANSACTIONS_TOPIC;

pub const VERSIONS: VersionRange = VersionRange { min: 0, max: 6 };

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;
const SHARE: i8 = 2;

pub async fn handle(
    cluster: &impl Cluster,
    request: FindCoordinatorRequest,
    version: i16,
) -> FindCoordinatorResponse {
    let allow = |key: &str| match request.key_type {
        GROUP => permit(cluster, Operation::Describe, On::Group(key)),
        TRANSACTION => permit(cluster, Operation::Describe, On::Transaction(key)),
        _ => Ok(()),
    };
    let keys = if version >= 4 {
        request.coordinator_keys
    } else {
        vec![request.key]
    };
    let allowed = Vec::from_iter(keys.iter().map(|key| allow(key)));
    let prepared = match request.key_type {
        // A client with no right makes no topic.
        _ if !allowed.is_empty() && allowed.iter().all(Result::is_err) => Ok(""),
        GROUP => create_offsets_topic(cluster).await.map(|()| OFFSETS_TOPIC),
        TRANSACTION => create_transactions_topic(cluster)
            .await
            .map(|()| TRANSACTIONS_TOPIC),
        SHARE if version >= 6 => Err(unavailable("Dhara has no share groups.")),
        _ => Err(Failure::invalid_request("The key type is not known.")),
    };
    let (image, mut is_first_failure) = (cluster.image(), true);
    let find = |(key, allowed): (StrBytes, Result<(), Failure>)| {
        let topic = allowed.and_then(|()| prepared.clone());
        let found = match topic.and_then(|topic| coordinator_of(cluster, &image, topic, &key)) {
            Ok(found) => found,
            // Only one key has the message, or a byte of request would buy eighty of reply.
            Err(failure) => Coordinator::default()
                .with_error_code(failure.error.code())
                .with_error_message(
                    std::mem::take(&mut is_first_failure).then_some(failure.message),
                )
                .with_node_id(BrokerId(-1))
                .with_port(-1),
        };
        found.with_key(key)
    };
    let mut coordinators = keys.into_iter().zip(allowed).map(find);
    if version >= 4 {
        return FindCoordinatorResponse::default().with_coordinators(coordinators.collect());
    }
    let found = coordinators.next().expect("there is one key");
    FindCoordinatorResponse::default()
        .with_error_code(found.error_code)
        .with_error_message(found.error_message)
        .with_node_id(found.node_id)
        .with_host(found.host)
        .with_port(found.port)
}

fn coordinator_of(
    cluster: &impl Cluster,
    image: &Image,
    topic: &str,
    id: &str,
) -> Result<Coordinator, Failure> {
    let partitions = image.topic_by_name(topic).map(|topic| &topic.partitions);
    let leader = partitions.map(|all| all[partition_of(id, all.len()) as usize].leader);
    let found = leader.and_then(|node| Some((node, cluster.entrance().address_of(image, node)?)));
    let (node, (host, port)) = found.ok_or_else(|| {
        unavailable("The coordinator's log has no leader that has this listener.")
    })?;
    Ok(Coordinator::default()
        .with_node_id(BrokerId(node))
        .with_host(host.to_owned().into())
        .with_port(port.into())
        .with_error_message(None))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::fake::{FakeCluster, NODE_ID, versions};

    #[test]
    fn every_version_finds_a_coordinator_or_says_why_not() {
        let (usual, too_many) = (
            FakeCluster::new(&[]),
            FakeCluster::new(&[("offsets.topic.replication.factor", "2")]),
        );
        for version in versions::<FindCoordinatorRequest>(VERSIONS) {
            let cases = [
                (&usual, GROUP, (0, NODE_ID, 9092)),
                (&too_many, GROUP, (15, -1, -1)),
                (&usual, TRANSACTION, (0, NODE_ID, 9092)),
                (&usual, SHARE, (if version < 6 { 42 } else { 15 }, -1, -1)),
                (&usual, 9, (42, -1, -1)),
            ];
            for (cluster, key_type, expected) in cases
                .into_iter()
                .filter(|case| version > 0 || case.1 == GROUP)
            {
                let request = FindCoordinatorRequest::default().with_key_type(key_type);
                if version < 4 {
                    let found = cluster.call(handle, request.with_key("a".into()), version);
                    assert_eq!((found.error_code, found.node_id.0, found.port), expected);
                } else {
                    let request = request.with_coordinator_keys(vec!["a".into(), "b".into()]);
                    let found = cluster.call(handle, request, version).coordinators;
                    let found = found
                        .iter()
                        .map(|it| (it.key.as_str(), (it.error_code, it.node_id.0, it.port)));
                    assert_eq!(Vec::from_iter(found), [("a", expected), ("b", expected)]);
                }
            }
        }
        let topic = usual.image().topic_by_name(OFFSETS_TOPIC).unwrap().clone();
        assert_eq!(
            (topic.partitions.len(), &*topic.overrides["cleanup.policy"]),
            (50, "compact")
        );
    }
}
