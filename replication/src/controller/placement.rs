//! Chooses the brokers of a new topic's partitions, or checks the client's choice.
//!
//! The result has at least one partition, and each has the same number of distinct, registered
//! brokers. The caller bounds the number of partitions.

use super::command::{AssignmentFault, Layout, Refusal};
use crate::metadata::{Image, NodeIds, Partition};

pub(super) fn place(image: &Image, layout: &Layout) -> Result<Vec<Partition>, Refusal> {
    match *layout {
        Layout::Counts {
            partitions,
            replication_factor,
        } => spread(image, partitions, replication_factor),
        Layout::Assigned(ref partitions) => as_assigned(image, partitions),
    }
}

/// Deals replicas round the brokers, starting with the one that holds the fewest.
fn spread(
    image: &Image,
    partitions: i32,
    replication_factor: i16,
) -> Result<Vec<Partition>, Refusal> {
    let mut brokers: Vec<i32> = image.brokers().map(|broker| broker.profile.id).collect();
    brokers.sort_by_key(|&id| image.replica_count(id));
    let copies = usize::try_from(replication_factor).unwrap_or(0);
    if !(1..=brokers.len()).contains(&copies) {
        return Err(Refusal::InvalidReplicationFactor {
            asked: replication_factor,
            brokers: brokers.len(),
        });
    }
    if partitions < 1 {
        return Err(Refusal::InvalidPartitions(partitions));
    }
    let replicas = |first: usize| {
        (first..first + copies)
            .map(|n| brokers[n % brokers.len()])
            .collect()
    };
    Ok((0..partitions as usize)
        .map(replicas)
        .map(Partition::new)
        .collect())
}

fn as_assigned(image: &Image, partitions: &[Vec<i32>]) -> Result<Vec<Partition>, Refusal> {
    let copies = partitions
        .first()
        .ok_or(Refusal::InvalidPartitions(0))?
        .len();
    let checked = partitions.iter().enumerate().map(|(partition, brokers)| {
        let invalid = |reason| Refusal::InvalidAssignment { partition, reason };
        let mut replicas = NodeIds::new();
        for &id in brokers {
            if image.broker(id).is_none() {
                return Err(invalid(AssignmentFault::Unregistered(id)));
            }
            if replicas.contains(&id) {
                return Err(invalid(AssignmentFault::Repeated(id)));
            }
            replicas.push(id);
        }
        match replicas.len() {
            0 => Err(invalid(AssignmentFault::Empty)),
            count if count != copies => Err(invalid(AssignmentFault::OtherFactor {
                found: count,
                expected: copies,
            })),
            _ => Ok(Partition::new(replicas)),
        }
    });
    checked.collect()
}
