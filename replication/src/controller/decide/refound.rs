//! Makes metadata that may be stale safe to go on from.
//!
//! The lost controller may have decided much that this image does not show:
//!
//! | It may have | So |
//! |---|---|
//! | Changed leaders and ISRs | No replica counts as whole. The best log leads once all have reported |
//! | Given out leader epochs, broker epochs and producer ids | Each leaps beyond any that can have been used |
//! | Placed logs on this disk, if the metadata is damaged | They become partitions again |
//!
//! The leap follows the clock, so that two refoundings from one old copy do not land on the same numbers.

use std::collections::BTreeMap;
use std::sync::Arc;

use dhara_storage::LogKey;
use fastrand::Rng;
use uuid::Uuid;

use super::{check_new_name, found_cluster};
use crate::controller::command::{MAX_PARTITIONS_PER_COMMAND, MAX_REPLICATION_FACTOR};
use crate::metadata::{
    Founding, Image, Liveness, NO_LEADER, NodeIds, Overrides, Partition, PastDurability, Record,
    Topic,
};

/// The least leap, for a clock that is wrong.
const LEAP: i32 = 10_000;
/// The start of 2026. An epoch a second from then on lasts for 34 years, and leaves half of them unused.
const CLOCK_ORIGIN_SECONDS: i64 = 1_767_225_600;
const MAX_CLOCK_EPOCH: i64 = 1 << 30;
const PRODUCER_IDS_PER_EPOCH: i64 = 1 << 20;

/// The default for both internal topics. Their keys are hashed by it, and an empty log leaves no trace.
const INTERNAL_PARTITIONS: usize = 50;
/// A higher number is not believed, since every partition below it would be made.
const MAX_PARTITION_NUMBER: i32 = 100 * MAX_PARTITIONS_PER_COMMAND as i32;

/// A log on the disk of the node that refounds.
#[derive(Clone, Debug)]
pub struct Holding {
    pub key: LogKey,
    /// As its folder has it.
    pub topic_name: Option<String>,
}

pub(in crate::controller) fn refound(
    old: &Image,
    node: i32,
    holdings: &[Holding],
    wall_ms: i64,
    rng: &mut Rng,
) -> Image {
    let mut image = old.clone();
    if image.cluster_id().is_empty() {
        apply(&mut image, found_cluster(rng));
    }
    adopt(&mut image, node, holdings);

    let epochs = (image.topics().flat_map(|topic| &topic.partitions)).map(|it| it.leader_epoch);
    let highest = epochs.fold(image.first_leader_epoch(), i32::max);
    let by_clock = (wall_ms / 1000 - CLOCK_ORIGIN_SECONDS).clamp(0, MAX_CLOCK_EPOCH) as i32;
    let epoch = highest.saturating_add(LEAP).max(by_clock);
    let leap = |last: i64, unit: i64| (last + i64::from(LEAP) * unit).max(i64::from(epoch) * unit);
    let founding = Founding {
        cluster_id: image.cluster_id(),
        epoch,
        nonce: rng.u32(..),
    };
    let mut records = vec![
        Record::FoundCluster {
            cluster_id: founding.name().into(),
        },
        Record::SpendBrokerEpochs {
            last: leap(image.last_broker_epoch(), 1),
        },
        Record::AllocateProducerIds {
            end: leap(image.next_producer_id(), PRODUCER_IDS_PER_EPOCH),
        },
    ];
    records.extend(image.brokers().map(|broker| Record::SetLiveness {
        node: broker.profile.id,
        liveness: Liveness::Fenced,
    }));
    records.extend(image.topics().map(|topic| {
        let doubted = topic.partitions.iter().map(|old| Partition {
            leader: NO_LEADER,
            leader_epoch: epoch,
            epoch: old.epoch.wrapping_add(1),
            isr: NodeIds::new(),
            eligible: NodeIds::new(),
            recovery: None,
            ..old.clone()
        });
        Record::SetPartitions {
            topic: topic.id,
            partitions: (0..).zip(doubted).collect(),
        }
    }));
    (records.into_iter()).for_each(|record| apply(&mut image, record));
    image
}

/// Gives each of `node`'s logs a partition that lists it. Nothing says where else such a partition
/// was, so every broker becomes a replica, and has its say in who leads.
fn adopt(image: &mut Image, node: i32, holdings: &[Holding]) {
    let others = (image.brokers().map(|it| it.profile.id)).filter(|id| *id != node);
    let everywhere = NodeIds::from_iter(
        [node]
            .into_iter()
            .chain(others)
            .take(MAX_REPLICATION_FACTOR),
    );
    let mut by_topic = BTreeMap::<Uuid, Vec<&Holding>>::new();
    for holding in holdings {
        let LogKey { topic, partition } = holding.key;
        if !image.is_deleted(topic) && (0..MAX_PARTITION_NUMBER).contains(&partition) {
            by_topic.entry(topic).or_default().push(holding);
        }
    }
    for (id, held) in by_topic {
        let mut topic = match image.topic_by_id(id) {
            Some(known) => Topic::clone(known),
            None => forgotten_topic(image, id, &held),
        };
        let is_new_and_internal = topic.partitions.is_empty() && topic.is_internal();
        let least = if is_new_and_internal {
            INTERNAL_PARTITIONS
        } else {
            topic.partitions.len()
        };
        let ends = held.iter().map(|it| it.key.partition as usize + 1);
        (topic.partitions).resize(
            ends.fold(least, usize::max),
            Partition::new(everywhere.clone()),
        );
        for holding in held {
            let replicas = &mut topic.partitions[holding.key.partition as usize].replicas;
            if !replicas.contains(&node) {
                replicas.insert(0, node);
            }
        }
        apply(image, Record::CreateTopic(Arc::new(topic)));
    }
}

/// Its settings are lost, so it gets those under which no record expires.
fn forgotten_topic(image: &Image, id: Uuid, held: &[&Holding]) -> Topic {
    let mut names = held.iter().filter_map(|it| it.topic_name.clone());
    let name = names.find(|name| check_new_name(image, name).is_ok());
    let name = name.unwrap_or_else(|| format!("recovered-{}", id.simple()));
    let policy = match Topic::is_internal_name(&name) {
        true => "compact",
        false => "delete",
    };
    let settings = [
        ("cleanup.policy", policy),
        ("retention.ms", "-1"),
        ("retention.bytes", "-1"),
    ];
    Topic {
        id,
        name: name.into(),
        partitions: Vec::new(),
        overrides: Overrides::from(settings.map(|(name, value)| (name.into(), value.into()))),
        past_durability: PastDurability::default(),
    }
}

fn apply(image: &mut Image, record: Record) {
    image.apply(&record, &mut Vec::new());
}
