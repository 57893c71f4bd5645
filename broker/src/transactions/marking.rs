//! The partitions that have yet to say that they have the marker of a committed decision.
//!
//! A topic that this node does not know is deleted: whoever added it led here before.

use std::collections::BTreeSet;

use dhara_replication::metadata::Image;
use dhara_storage::LogKey;
use uuid::Uuid;

use super::Partitions;

const FIRST_RETRY_MS: u64 = 100;
const MAX_RETRY_MS: u64 = 1_000;

pub(super) struct Marking {
    unmarked: BTreeSet<LogKey>,
    retry_ms: u64,
}

impl Marking {
    pub fn new(partitions: &Partitions, image: &Image) -> Self {
        let topics = (partitions.iter())
            .filter_map(|(name, all)| Some((image.topic_by_name(name)?.id, all)));
        let keys = topics.flat_map(|(topic, all)| {
            all.iter()
                .map(move |&partition| LogKey { topic, partition })
        });
        Self {
            unmarked: keys.collect(),
            retry_ms: 0,
        }
    }

    /// Forgets the partitions that have gone, and says how long the rest have to answer.
    pub fn start_round(&mut self, image: &Image) -> u64 {
        self.unmarked.retain(|key| {
            (image.topic_by_id(key.topic)).is_some_and(|it| it.partition(key.partition).is_some())
        });
        self.retry_ms = (2 * self.retry_ms).clamp(FIRST_RETRY_MS, MAX_RETRY_MS);
        self.retry_ms
    }

    pub fn unmarked(&self) -> impl Iterator<Item = LogKey> {
        self.unmarked.iter().copied()
    }

    pub fn note_marked(&mut self, key: LogKey) {
        self.unmarked.remove(&key);
    }

    pub fn is_done(&self) -> bool {
        self.unmarked.is_empty()
    }

    pub fn retain_unmarked(&self, partitions: &mut Partitions, image: &Image) {
        for (name, all) in partitions {
            let topic = image.topic_by_name(name).map_or(Uuid::nil(), |it| it.id);
            all.retain(|&partition| self.unmarked.contains(&LogKey { topic, partition }));
        }
    }
}
