//! A topic and its partitions, and the rules for a topic's name.
//!
//! These types are stored inside metadata records: changing a field changes the format level.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use uuid::Uuid;

/// Kafka's limit, which clients check too.
const MAX_NAME_BYTES: usize = 249;

/// The brokers of one partition. The usual three need no allocation.
pub type NodeIds = SmallVec<[i32; 4]>;

/// One incarnation of a topic. A topic created again under the same name has a new id.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topic {
    pub id: Uuid,
    pub name: Arc<str>,
    /// Indexed by partition number. A persistent vector would cost kilobytes for each small
    /// topic, so a changed topic is copied whole, once for each published image.
    pub partitions: Vec<Partition>,
    /// The settings given for this topic, under Kafka's names, already validated.
    pub overrides: BTreeMap<String, String>,
}

/// Where a partition lives and who leads it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partition {
    pub leader: i32,
    /// Rises whenever the leader changes or restarts.
    pub leader_epoch: i32,
    /// The preferred leader comes first.
    pub replicas: NodeIds,
    pub isr: NodeIds,
}

impl Topic {
    /// The partition with this number, which may come straight from a request.
    pub fn partition(&self, index: i32) -> Option<&Partition> {
        self.partitions.get(usize::try_from(index).ok()?)
    }

    /// Whether clients hide this topic from listings and pattern subscriptions.
    pub fn is_internal(&self) -> bool {
        Self::is_internal_name(&self.name)
    }

    /// Whether `name` belongs to one of Kafka's coordinators.
    pub fn is_internal_name(name: &str) -> bool {
        matches!(
            name,
            "__consumer_offsets" | "__transaction_state" | "__share_group_state"
        )
    }

    /// Roughly the memory that the overrides take.
    pub(crate) fn override_bytes(&self) -> usize {
        const ENTRY_OVERHEAD_BYTES: usize = 64;
        let entries = self.overrides.iter();
        entries
            .map(|(name, value)| name.len() + value.len() + ENTRY_OVERHEAD_BYTES)
            .sum()
    }
}

impl Partition {
    /// A new partition: every replica is in sync with an empty log, and the first one leads.
    pub fn new(replicas: NodeIds) -> Self {
        Self {
            leader: replicas[0],
            leader_epoch: 0,
            isr: replicas.clone(),
            replicas,
        }
    }
}

/// Checks that Kafka would accept `name` for a topic, or says what is wrong with it.
pub fn check_topic_name(name: &str) -> Result<(), &'static str> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    match name {
        "" => Err("it is empty"),
        "." | ".." => Err("'.' and '..' are reserved"),
        _ if name.len() > MAX_NAME_BYTES => Err("it is longer than 249 characters"),
        _ if !name.bytes().all(allowed) => Err("use only ASCII letters, digits, '.', '_' and '-'"),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_follow_kafkas_rules() {
        for (name, valid) in [
            ("Orders_2.eu-west", true),
            ("...", true),
            (&"a".repeat(249), true),
            (&"a".repeat(250), false),
            ("", false),
            (".", false),
            ("..", false),
            ("a b", false),
            ("a/b", false),
            ("ধারা", false),
        ] {
            assert_eq!(check_topic_name(name).is_ok(), valid, "{name:?}");
        }
    }
}
