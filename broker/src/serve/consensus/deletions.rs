//! Follows each deleted topic until this node has none of its files, and has told the controller.
//!
//! Until then its partitions hold memory too, so while there are too many, creations wait.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use dhara_replication::controller::{Command, Outcome};
use dhara_replication::metadata::Image;
use uuid::Uuid;

/// How long a creation may wait.
const DEFERRAL_MS: u64 = 20_000;
/// Between reports, so that many deletions share a commit.
const REPORT_PAUSE_MS: u64 = 100;
const MAX_REPORTED_TOPICS: usize = 4096;

struct Removal {
    partitions: usize,
    shards_left: usize,
}

pub struct Deletions<A> {
    node: i32,
    shards: usize,
    /// The one that the shards last got.
    image: Arc<Image>,
    removals: HashMap<Uuid, Removal>,
    /// The partitions of those.
    lingering: usize,
    most_lingering: usize,
    /// Topics with no files left.
    unreported: Vec<Uuid>,
    /// Those that the report under way names.
    reported: Vec<Uuid>,
    next_report_ms: u64,
    /// Creations with their deadlines and askers. A connection has at most one.
    deferred: VecDeque<(u64, Command, A)>,
}

impl<A> Deletions<A> {
    pub fn new(node: i32, shards: usize, most_lingering: usize) -> Self {
        Self {
            node,
            shards,
            image: Arc::default(),
            removals: HashMap::new(),
            lingering: 0,
            most_lingering,
            unreported: Vec::new(),
            reported: Vec::new(),
            next_report_ms: 0,
            deferred: VecDeque::new(),
        }
    }

    /// Notes the new tombstones, and takes older ones out of `changed`, so that a shard hears of
    /// each deletion once.
    pub fn handle_image(&mut self, image: &Arc<Image>, changed: &mut Vec<Uuid>) {
        let before = std::mem::replace(&mut self.image, Arc::clone(image));
        changed.retain(|id| !before.is_deleted(*id));
        for &id in changed.iter() {
            if let Some(tombstone) = image.tombstone(id) {
                let removal = Removal {
                    partitions: tombstone.partitions as usize,
                    shards_left: self.shards,
                };
                self.lingering += removal.partitions;
                self.removals.insert(id, removal);
            }
        }
    }

    /// One shard has removed its files of a topic.
    pub fn handle_removed(&mut self, id: Uuid) {
        let Some(removal) = self.removals.get_mut(&id) else {
            return;
        };
        removal.shards_left -= 1;
        if removal.shards_left == 0 {
            self.lingering -= removal.partitions;
            self.removals.remove(&id);
            let tombstone = self.image.tombstone(id);
            if tombstone.is_some_and(|tombstone| tombstone.holders.contains(&self.node)) {
                self.unreported.push(id);
            }
        }
    }

    /// A command to submit. Its answer goes to [`Deletions::handle_reply`].
    pub fn next_report(&mut self, now_ms: u64) -> Option<Command> {
        if !self.has_report() || now_ms < self.next_report_ms {
            return None;
        }
        let first = self.unreported.len().saturating_sub(MAX_REPORTED_TOPICS);
        self.reported = self.unreported.split_off(first);
        Some(Command::ForgetTopics {
            node: self.node,
            topics: self.reported.clone(),
        })
    }

    pub fn handle_reply(&mut self, outcome: &Outcome, now_ms: u64) {
        let reported = std::mem::take(&mut self.reported);
        if *outcome != Outcome::Done {
            self.unreported.extend(reported);
        }
        self.next_report_ms = now_ms + REPORT_PAUSE_MS;
    }

    pub fn defer(&mut self, creation: Command, asker: A, now_ms: u64) {
        (self.deferred).push_back((now_ms + DEFERRAL_MS, creation, asker));
    }

    /// A creation that may go ahead, or `None` in place of one that has waited too long.
    pub fn next_deferred(&mut self, now_ms: u64) -> Option<(Option<Command>, A)> {
        let has_room = self.lingering <= self.most_lingering;
        let due = (self.deferred).pop_front_if(|(due_ms, ..)| has_room || *due_ms <= now_ms);
        due.map(|(_, command, asker)| (has_room.then_some(command), asker))
    }

    pub fn next_deadline_ms(&self) -> u64 {
        let deferred = self.deferred.front().map(|(due_ms, ..)| *due_ms);
        let report = self.has_report().then_some(self.next_report_ms);
        deferred.into_iter().chain(report).min().unwrap_or(u64::MAX)
    }

    fn has_report(&self) -> bool {
        self.reported.is_empty() && !self.unreported.is_empty()
    }
}
