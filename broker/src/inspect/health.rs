//! How far partitions are from what they should be, by the metadata.

use dhara_replication::metadata::{NO_LEADER, Partition};

/// Counts of partitions. One that is offline is counted as nothing else.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Health {
    pub total: usize,
    pub offline: usize,
    pub under_min_isr: usize,
    pub under_replicated: usize,
    pub moving: usize,
}

impl Health {
    pub fn of<'a>(partitions: impl IntoIterator<Item = &'a Partition>) -> Self {
        let mut health = Self::default();
        for partition in partitions {
            health.total += 1;
            if partition.leader == NO_LEADER {
                health.offline += 1;
                continue;
            }
            // A replica that is being added may take its time.
            let adding = partition.moving.as_ref().map_or(&[][..], |it| &it.adding);
            let is_missing = |node| !partition.isr.contains(node) && !adding.contains(node);
            let is_short = partition.replicas.iter().any(is_missing);
            health.under_replicated += usize::from(is_short);
            health.under_min_isr +=
                usize::from(is_short && partition.isr.len() < partition.min_isr.into());
            health.moving += usize::from(partition.moving.is_some());
        }
        health
    }
}
