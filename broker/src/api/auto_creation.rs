//! Creates the topics that a client needs and did not ask to create: those that it names in
//! Metadata, and the coordinators' own.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use dhara_replication::controller::{Command, Layout, NewTopic, Outcome, Refusal};
use futures_lite::future;
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

use super::cluster::Cluster;
use super::refusal::Failure;
use crate::groups::OFFSETS_TOPIC;
use crate::transactions::{TRANSACTIONS_LEVEL, TRANSACTIONS_TOPIC};

/// The connection's later requests wait too, and the client may need this reply to find a leader.
const MAX_WAIT: Duration = Duration::from_millis(750);

/// Gives the first refusal. Losing a race to another client is success.
pub(super) async fn create(cluster: &impl Cluster, topics: Vec<NewTopic>) -> Result<(), Refusal> {
    let names = Vec::from_iter(topics.iter().map(|topic| topic.name.clone()));
    let outcome = cluster.submit(Command::CreateTopics {
        topics,
        validate_only: false,
    });
    let gave_up = async {
        cluster.sleep(MAX_WAIT).await;
        Outcome::Refused(Refusal::Unknown)
    };
    let refusals = match future::or(outcome, gave_up).await {
        Outcome::CreatedTopics(results) => Vec::from_iter(results.into_iter().map(Result::err)),
        Outcome::Refused(refusal) => vec![Some(refusal)],
        other => unreachable!("CreateTopics was answered with {other:?}"),
    };
    let first = names.iter().zip(refusals).find_map(|(name, refusal)| {
        let refusal = refusal.filter(|it| !matches!(it, Refusal::TopicExists(_)))?;
        Some((name, refusal))
    });
    let Some((name, refusal)) = first else {
        return Ok(());
    };
    // Clients show no reason, and ask again and again.
    static REFUSALS: AtomicU64 = AtomicU64::new(0);
    let times = REFUSALS.fetch_add(1, Ordering::Relaxed) + 1;
    if times.is_power_of_two() {
        tracing::warn!(times, "could not auto-create the topic {name}: {refusal}");
    }
    Err(refusal)
}

pub(super) fn unavailable(message: impl Into<StrBytes>) -> Failure {
    Failure::new(ResponseError::CoordinatorNotAvailable, message)
}

pub(super) async fn create_offsets_topic(cluster: &impl Cluster) -> Result<(), Failure> {
    let it = cluster.settings().groups;
    create_internal(
        cluster,
        OFFSETS_TOPIC,
        (it.topic_partitions, it.topic_replication_factor),
        it.topic_segment_bytes,
        None,
    )
    .await
}

pub(super) async fn create_transactions_topic(cluster: &impl Cluster) -> Result<(), Failure> {
    if cluster.image().format_level() < TRANSACTIONS_LEVEL {
        return Err(unavailable(
            "There are no transactions until every node has been upgraded.",
        ));
    }
    let it = cluster.settings().transactions;
    let min_isr = Some(it.topic_min_isr.min(it.topic_replication_factor))
        .filter(|_| it.topic_replication_factor > 1);
    create_internal(
        cluster,
        TRANSACTIONS_TOPIC,
        (it.topic_partitions, it.topic_replication_factor),
        it.topic_segment_bytes,
        min_isr,
    )
    .await
}

async fn create_internal(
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
    create(cluster, vec![topic]).await.map_err(|refusal| {
        unavailable(format!(
            "{name} cannot be created, so it has no coordinators. {refusal}"
        ))
    })
}
