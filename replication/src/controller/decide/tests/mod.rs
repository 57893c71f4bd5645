//! Commands run against an image, with the rules that hold after any command checked each time.

mod brokers;
mod cluster;
mod elections;
mod isr;
mod moves;
mod placement;
mod random;
mod settings;
mod topics;
mod upkeep;

use std::collections::BTreeSet;

use dhara_storage::LogKey;
use fastrand::Rng;
use uuid::Uuid;

use super::decide;
use crate::controller::command::*;
use crate::metadata::Liveness::{Active, Fenced, Stopping};
use crate::metadata::*;
use cluster::Cluster;

/// The topic of the tests that need one partition.
const T: &str = "t";

const BALANCING: Policy = Policy {
    return_leaders: true,
    balance_replicas: true,
};

/// A node on its first disk.
fn profile(id: i32) -> Profile {
    Profile {
        id,
        disk_id: Uuid::from_u128(id as u128),
        host: "localhost".into(),
        port: 9092,
        rack: None,
        peer_address: None,
        shards: 1,
        max_partitions: 100_000,
        defaults: Defaults::default(),
        format_level: FORMAT_LEVEL,
        incarnation: 0,
    }
}

fn counts(partitions: i32, replication_factor: i16) -> Layout {
    Layout::Counts {
        partitions,
        replication_factor,
    }
}

fn named(topic: &str, partition: i32) -> PartitionRef {
    let topic = topic.into();
    PartitionRef { topic, partition }
}

fn sorted(nodes: &[i32]) -> Vec<i32> {
    let mut nodes = nodes.to_vec();
    nodes.sort_unstable();
    nodes
}

/// The result of a command about one thing.
fn only(outcome: Outcome) -> Result<(), Refusal> {
    let mut results = match outcome {
        Outcome::Done => vec![Ok(())],
        Outcome::Refused(refusal) => vec![Err(refusal)],
        Outcome::Each(results) => results,
        Outcome::Elected(results) => results.into_iter().map(|it| it.1).collect(),
        Outcome::CreatedTopics(results) => results.into_iter().map(|it| it.map(drop)).collect(),
        Outcome::DeletedTopics(results) => results.into_iter().map(|it| it.map(drop)).collect(),
        outcome => panic!("{outcome:?}"),
    };
    assert_eq!(results.len(), 1);
    results.remove(0)
}

/// How far the largest is from the smallest.
fn spread(counts: &[usize]) -> usize {
    counts.iter().max().unwrap() - counts.iter().min().unwrap()
}

/// Applies records as another node would, from their bytes.
fn replay(mut image: Image, records: &[Record]) -> Image {
    let bytes = Record::encode_all(records, FORMAT_LEVEL);
    for record in Record::decode_all(&bytes, FORMAT_LEVEL).unwrap() {
        image.apply(&record, &mut Vec::new());
    }
    image
}

fn check_partitions(before: &Image, after: &Image) {
    for topic in after.topics() {
        for (index, new) in (0..).zip(&topic.partitions) {
            let whole = sorted(&[&new.isr[..], &new.eligible, new.last_known()].concat());
            let may_be_in_isr = |&node: &i32| {
                let liveness = after.broker(node).unwrap().liveness;
                liveness == Active || (liveness == Stopping && new.isr[..] == [node])
            };
            let is_sound = sorted(&new.replicas).is_sorted_by(|a, b| a < b)
                && whole.is_sorted_by(|a, b| a < b)
                && whole.iter().all(|node| new.replicas.contains(node))
                && new.isr.iter().all(may_be_in_isr)
                && (new.isr.contains(&new.leader) || new.leader == NO_LEADER)
                && (new.leader != NO_LEADER || !new.eligible.iter().any(|it| after.is_active(*it)))
                && (new.isr.len() < new.min_isr.into() || whole.len() == new.isr.len());
            assert!(is_sound, "{new:?}");

            let old = before.topic_by_id(topic.id);
            if let Some(old) = old.and_then(|it| it.partition(index)) {
                let has_lost_one = old.replicas.iter().any(|it| !new.replicas.contains(it));
                let least = old.leader_epoch + i32::from(has_lost_one || new.leader != old.leader);
                let are_epochs_sound = new.epoch == old.epoch + i32::from(new != old)
                    && (least..=old.leader_epoch + 1).contains(&new.leader_epoch);
                assert!(are_epochs_sound, "{old:?} became {new:?}");
            }
        }
    }
}
