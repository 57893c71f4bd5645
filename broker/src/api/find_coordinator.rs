//! FindCoordinator, v0-6. The first request for a group creates `__consumer_offsets`, and the first
//! for a transactional id `__transaction_state`.
//!
//! There are no share groups, so their keys get COORDINATOR_NOT_AVAILABLE.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use dhara_replication::controller::{Command, Layout, NewTopic, Outcome, Refusal};
use dhara_replication::metadata::{Image, Operation};
use futures_lite::future;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{BrokerId, FindCoordinatorRequest, FindCoordinatorResponse};
use kafka_protocol::protocol::{StrBytes, VersionRange};

use super::cluster::Cluster;
use super::refusal::{Failure, permit};
use crate::access::On;
use crate::coordinator::partition_of;
use crate::groups::OFFSETS_TOPIC;
use crate::transactions::{TRANSACTIONS_LEVEL, TRANSACTIONS_TOPIC};

pub const VERSIONS: VersionRange = VersionRange { min: 0, max: 6 };

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;
const SHARE: i8 = 2;
/// The connection's later requests wait too.
const MAX_CREATION_WAIT: Duration = Duration::from_millis(750);

fn unavailable(message: impl Into<StrBytes>) -> Failure {
    Failure::new(ResponseError::CoordinatorNotAvailable, message)
}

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

pub(super) async fn create_offsets_topic(cluster: &impl Cluster) -> Result<(), Failure> {
    let it = cluster.settings().groups;
    create(
        cluster,
        OFFSETS_TOPIC,
        (it.topic_partitions, it.topic_replication_factor),
        it.topic_segment_bytes,
        None,
    )
    .await
}

async fn create_transactions_topic(cluster: &impl Cluster) -> Result<(), Failure> {
    if cluster.image().format_level() < TRANSACTIONS_LEVEL {
        return Err(unavailable(
            "There are no transactions until every node has been upgraded.",
        ));
    }
    let it = cluster.settings().transactions;
    let min_isr = Some(it.topic_min_isr.min(it.topic_replication_factor))
        .filter(|_| it.topic_replication_factor > 1);
    create(
        cluster,
        TRANSACTIONS_TOPIC,
        (it.topic_partitions, it.topic_replication_factor),
        it.topic_segment_bytes,
        min_isr,
    )
    .await
}

async fn create(
    cluster: &impl Cluster,
    name: &str,
    (partitions, replication_factor): (i32, i16),
    segment_bytes: u32,
    min_isr: Option<i16>,
) -> Result<(), Failure> {
    if cluster.image().topic_by_name(name).is_some() {
        return Ok(());
    }
    let overrides = [
        ("cleanup.policy", "compact".to_owned()),
        ("compression.type", "producer".to_owned()),
        ("durability", "sync".to_owned()),
        ("segment.bytes", segment_bytes.to_string()),
    ];
    let overrides = overrides
        .into_iter()
        .chain(min_isr.map(|it| ("min.insync.replicas", it.to_string())));
    let topic = NewTopic {
        name: name.into(),
        layout: Layout::Counts {
            partitions,
            replication_factor,
        },
        overrides: overrides
            .map(|(name, value)| (name.to_owned(), value))
            .collect(),
    };
    let outcome = cluster.submit(Command::CreateTopics {
        topics: vec![topic],
        validate_only: false,
    });
    let gave_up = async {
        cluster.sleep(MAX_CREATION_WAIT).await;
        Outcome::Refused(Refusal::Unknown)
    };
    let refusal = match future::or(outcome, gave_up).await {
        Outcome::CreatedTopics(mut results) => match results.remove(0) {
            Ok(_) | Err(Refusal::TopicExists(_)) => return Ok(()),
            Err(refusal) => refusal,
        },
        Outcome::Refused(refusal) => refusal,
        other => unreachable!("CreateTopics was answered with {other:?}"),
    };
    let message = format!("{name} cannot be created, so it has no coordinators. {refusal}");
    // Clients do not show it, and ask again and again.
    static REFUSALS: AtomicU64 = AtomicU64::new(0);
    if (REFUSALS.fetch_add(1, Ordering::Relaxed) + 1).is_power_of_two() {
        tracing::warn!("{message}");
    }
    Err(unavailable(message))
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
