//! Chooses the brokers of a new topic's partitions, or checks the client's choice.
//!
//! The result has at least one partition, and each has the same number of distinct, registered
//! brokers. The caller bounds the number of partitions.

use super::command::{Layout, Refusal};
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
    let mut brokers: Vec<i32> = image.brokers().map(|broker| broker.id).collect();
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
                return Err(invalid("it names a broker that is not registered"));
            }
            if replicas.contains(&id) {
                return Err(invalid("it names a broker twice"));
            }
            replicas.push(id);
        }
        match replicas.len() {
            0 => Err(invalid("it names no broker")),
            count if count != copies => {
                Err(invalid("its number of replicas differs from partition 0's"))
            }
            _ => Ok(Partition::new(replicas)),
        }
    });
    checked.collect()
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;
    use crate::metadata::{Broker, Record};

    #[test]
    fn layouts_are_placed_on_three_brokers_or_refused() {
        let mut image = Image::default();
        for id in 1..=3 {
            let broker = Broker {
                id,
                epoch: 0,
                disk_id: Uuid::nil(),
                host: "h".into(),
                port: 1,
                max_partitions: 9,
            };
            image.apply(&Record::RegisterBroker(broker), &mut Vec::new());
        }
        let counts = |partitions, replication_factor| Layout::Counts {
            partitions,
            replication_factor,
        };
        let assigned = |partitions: &[&[i32]]| {
            Layout::Assigned(partitions.iter().map(|p| p.to_vec()).collect())
        };
        for (layout, expected) in [
            (counts(4, 2), "[[1, 2], [2, 3], [3, 1], [1, 2]]"),
            (counts(0, 1), "at least 1 partition"),
            (counts(1, 0), "replication factor"),
            (counts(1, -2), "replication factor"),
            (counts(1, 4), "number of brokers (3), not 4"),
            (assigned(&[&[3, 1], &[1, 2]]), "[[3, 1], [1, 2]]"),
            (assigned(&[]), "at least 1 partition"),
            (assigned(&[&[]]), "no broker"),
            (assigned(&[&[1, 1]]), "twice"),
            (assigned(&[&[4]]), "not registered"),
            (assigned(&[&[1], &[1, 2]]), "partition 1 is not valid"),
        ] {
            let placed = match place(&image, &layout) {
                Ok(placed) => format!(
                    "{:?}",
                    placed.iter().map(|p| &p.replicas).collect::<Vec<_>>()
                ),
                Err(refusal) => refusal.to_string(),
            };
            assert!(placed.contains(expected), "{layout:?}: {placed}");
        }
    }
}
