//! A topic, what is left of a deleted one, and the rules for a topic's name.
//!
//! These types are stored inside metadata records: changing a field changes the format level.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{NodeIds, Partition};

/// Kafka's limit, which clients check too.
const MAX_NAME_BYTES: usize = 249;

/// Settings under Kafka's names, already validated.
pub type Overrides = BTreeMap<String, String>;

/// One incarnation of a topic. A topic created again under the same name has a new id.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topic {
    pub id: Uuid,
    pub name: Arc<str>,
    /// Indexed by partition number. A persistent vector would cost kilobytes for each small
    /// topic, so a changed topic is copied whole, once for each published image.
    pub partitions: Vec<Partition>,
    /// The settings given for this topic.
    pub overrides: Overrides,
    pub past_durability: PastDurability,
}

/// What a topic's `durability` override used to be. Each field is the last broker epoch that had
/// been given out when that state ended, or 0, so registrations up to it have lived through it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PastDurability {
    pub(crate) relaxed_until: i64,
    pub(crate) unset_until: i64,
}

/// A deleted topic whose files may remain. It is the only licence to delete them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tombstone {
    pub partitions: u32,
    /// The brokers that have not yet said that they have none of its files.
    pub holders: NodeIds,
    /// How many replicas each of the `holders` had, in the same order.
    pub replica_counts: Vec<u32>,
}

/// What is wrong with a topic's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum NameFault {
    #[error("it is empty")]
    Empty,
    #[error("'.' and '..' are reserved")]
    Reserved,
    #[error("it is longer than {MAX_NAME_BYTES} characters")]
    TooLong,
    #[error("use only ASCII letters, digits, '.', '_' and '-'")]
    BadCharacter,
}

impl Topic {
    /// The topics of Kafka's coordinators.
    pub const INTERNAL_NAMES: [&str; 3] = [
        "__consumer_offsets",
        "__transaction_state",
        "__share_group_state",
    ];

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
        Self::INTERNAL_NAMES.contains(&name)
    }
}

impl Tombstone {
    /// Each holder, with how many replicas it had.
    pub(crate) fn held(&self) -> impl Iterator<Item = (i32, usize)> {
        let counts = self.replica_counts.iter().map(|&count| count as usize);
        self.holders.iter().copied().zip(counts)
    }
}

/// Checks that Kafka would accept `name` for a topic, or says what is wrong with it.
pub fn check_topic_name(name: &str) -> Result<(), NameFault> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    match name {
        "" => Err(NameFault::Empty),
        "." | ".." => Err(NameFault::Reserved),
        _ if name.len() > MAX_NAME_BYTES => Err(NameFault::TooLong),
        _ if !name.bytes().all(allowed) => Err(NameFault::BadCharacter),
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
