//! Follows the metadata: makes and deletes logs, and leads or follows each.
//!
//! A log is deleted only for a tombstone, because its topic is there and lists other replicas, or
//! because its leader has it [begin again](super::start).
//! The first image is newer than any that an earlier run acted on, and removing a replica starts a
//! new leader epoch, so that is never a log which a leader still counts on.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use dhara_storage::disk::Disk;
use dhara_storage::{LogId, LogKey};
use kafka_protocol::ResponseError;
use rustc_hash::{FxHashMap, FxHashSet};
use uuid::Uuid;

use super::follow::Following;
use super::throttle::{self, Rates, Throttles};
use super::{Leading, LogSettings, Now, Partition, Partitions, Role, Ticket, owner};
use crate::metadata::{self, Image, NO_LEADER, Topic};
use crate::replica::Leader;

/// A new leader may get a producer's second batch while its first is still on its way to the last
/// leader. This covers a client's request timeout.
const STRICT_AFTER_FAILOVER_MS: u64 = 30_000;
/// A new partition's first batch may have been refused by a node that did not know it yet.
const STRICT_AFTER_CREATION_MS: u64 = 5_000;

struct TopicRules {
    settings: LogSettings,
    throttles: Throttles,
}

#[derive(Default)]
pub(super) struct Roles {
    rules: FxHashMap<Uuid, TopicRules>,
    /// Deleted logs that still have files. None of them can be made again until those are gone.
    removing: BTreeSet<LogKey>,
    /// Deleted topics that have been reported as removed.
    reported: FxHashSet<Uuid>,
    pub is_closed: bool,
    /// The store was given work after it was last polled.
    is_unpolled: bool,
}

impl Roles {
    pub fn note_unpolled(&mut self) {
        self.is_unpolled = true;
    }

    pub fn take_is_unpolled(&mut self) -> bool {
        std::mem::take(&mut self.is_unpolled)
    }
}

/// All that sessions depend on, beside their own topic.
fn peers(image: &Image) -> impl Iterator<Item = impl PartialEq> {
    image.brokers().map(|broker| {
        let id = broker.profile.id;
        let is_throttled = throttle::is_throttled(image, id);
        (id, broker.epoch, image.is_active(id), is_throttled)
    })
}

impl<D: Disk, T: Ticket> Partitions<D, T> {
    /// Takes in new metadata, in which the topics in `changed` differ from the last.
    pub fn follow_image(&mut self, image: Arc<Image>, changed: &[Uuid], now: Now) {
        let before = std::mem::replace(&mut self.image, Arc::clone(&image));
        self.rates = Rates::of(&image, self.setup.node, self.setup.move_bytes_per_second);
        self.roles.reported.retain(|id| image.is_deleted(*id));
        let peers_have_changed = !peers(&before).eq(peers(&image));
        let is_reconfigured = !image.has_same_settings(&before, self.setup.node);
        for &id in changed {
            let Some(topic) = image.topic_by_id(id) else {
                self.drop_topic(id, before.topic_by_id(id), now);
                continue;
            };
            let rules = TopicRules {
                settings: (self.setup.settings_of)(&image, topic),
                throttles: Throttles::of(topic),
            };
            self.roles.rules.insert(id, rules);
            if !peers_have_changed && !is_reconfigured {
                self.assume_topic(topic, now);
            }
        }
        if is_reconfigured {
            (self.producers).follow_settings(&image, self.setup.node);
            for topic in image.topics() {
                let rules = self.roles.rules.get_mut(&topic.id).expect("followed");
                rules.settings = (self.setup.settings_of)(&image, topic);
            }
        }
        if peers_have_changed {
            self.drop_stale_links();
        }
        if peers_have_changed || is_reconfigured {
            (image.topics()).for_each(|topic| self.assume_topic(topic, now));
        }
        self.review_upkeep();
    }

    fn assume_topic(&mut self, topic: &Topic, now: Now) {
        for partition in 0..topic.partitions.len() as i32 {
            let key = LogKey {
                topic: topic.id,
                partition,
            };
            if owner(key, self.setup.shards) == self.setup.shard {
                self.assume(topic, key, now);
            }
        }
    }

    /// Goes on with a partition that was waiting for the store.
    pub(super) fn assume_again(&mut self, key: LogKey, now: Now) {
        if let Some(topic) = self.image.topic_by_id(key.topic).cloned() {
            self.assume(&topic, key, now);
            self.roles.is_unpolled = true;
        }
    }

    fn assume(&mut self, topic: &Topic, key: LogKey, now: Now) {
        let (node, known) = (self.setup.node, self.ids.get(&key).copied());
        let Some(described) = topic.partition(key.partition) else {
            return;
        };
        if self.roles.is_closed || (known.is_none() && self.roles.removing.contains(&key)) {
            return;
        }
        if !described.replicas.contains(&node) {
            if known.is_some_and(|id| self.is_unaccounted_for(id)) {
                let name = format!("{}-{}", topic.name, key.partition);
                return self.outbox.warning = Some(format!(
                    "this node has records of {name} from before the cluster was refounded, and is \
                     not one of its replicas. They are kept, and not served"
                ));
            }
            return self.delete_log(key, now);
        }
        let id = known.unwrap_or_else(|| {
            let id = self.store.create(key, &topic.name);
            *self.ids.entry(key).or_insert(id)
        });
        let settings = self.roles.rules[&key.topic].settings;
        self.store.set_relaxed(id, settings.relaxed);
        let entry = self.served.entry(id).expect("a live log");
        let partition = entry.or_insert_with(|| Partition {
            key,
            leader_epoch: -1,
            role: Role::Follower(Following::of(NO_LEADER)),
            settings,
            watches: Vec::new(),
            is_truncating: false,
            is_own: topic.is_internal(),
            volume: Default::default(),
        });
        partition.settings = settings;
        // A salvaged log is copied again only from a leader that is known to have all of it. Otherwise
        // it may have the only good copy of some records.
        if described.awaits_reports() || described.is_whole(node) {
            self.store.state_mut(id).may_lack_batches = false;
        }
        if partition.leader_epoch != described.leader_epoch {
            self.enter_epoch(id, described, now);
        }
        match &mut self.served[id].role {
            Role::Leader(leading) => {
                let log_end = self.store.offsets(id).end;
                leading.replicas.follow(described, log_end, now.steady_ms);
                let throttles = &self.roles.rules[&key.topic].throttles;
                for follower in &mut leading.replicas.followers {
                    let pace = throttles.pace(&self.image, key.partition, described, follower.node);
                    follower.stream.set_pace(pace, log_end);
                }
                self.tend_sessions(id, now);
                self.commit(id, now);
            }
            Role::Follower(following) => {
                let is_in_sync = described.isr.contains(&node);
                if std::mem::replace(&mut following.is_in_sync, is_in_sync) != is_in_sync {
                    self.wake_watches(id);
                }
            }
        }
        self.commits.set_reporting(id, described.awaits_reports());
    }

    /// Whether a log may be here by a move that the metadata has lost, and so be the only copy.
    fn is_unaccounted_for(&self, id: LogId) -> bool {
        let before_refounding = 0..self.image.first_leader_epoch();
        !self.served.contains_key(id)
            && before_refounding.contains(&self.store.state(id).epochs.last())
    }

    fn enter_epoch(&mut self, id: LogId, described: &metadata::Partition, now: Now) {
        self.resign(id, described.leader, now);
        let partition = &mut self.served[id];
        if described.leader != self.setup.node {
            partition.leader_epoch = described.leader_epoch;
        } else if !partition.is_truncating {
            let strict_ms = match described.leader_epoch {
                _ if !self.image.has_several_brokers() => 0,
                0 => STRICT_AFTER_CREATION_MS,
                _ => STRICT_AFTER_FAILOVER_MS,
            };
            partition.leader_epoch = described.leader_epoch;
            self.store.end_copying(id);
            let offsets = self.store.offsets(id);
            partition.role = Role::Leader(Box::new(Leading {
                replicas: Leader::new(offsets.start..offsets.end),
                unacknowledged: VecDeque::new(),
                uncommitted: VecDeque::new(),
                strict_until_ms: now.steady_ms + strict_ms,
                gaps: Default::default(),
                receipts: Vec::new(),
                place: Default::default(),
            }));
        }
    }

    /// Ends whatever a partition was doing in its epoch, and has it follow `leader`. An append that
    /// is not committed by now is never acknowledged: another leader may put something else there.
    pub(super) fn resign(&mut self, id: LogId, leader: i32, now: Now) {
        self.end_following(id);
        self.end_sessions(id, now);
        self.end_enrolments(id, now);
        self.markers.drop_all(id);
        self.fail_waiters(id, ResponseError::NotLeaderOrFollower);
        self.wake_watches(id);
        self.served[id].role = Role::Follower(Following::of(leader));
    }

    fn stop_serving(&mut self, id: LogId, now: Now) {
        if self.served.contains_key(id) {
            self.resign(id, NO_LEADER, now);
            self.commits.set_reporting(id, false);
            self.served.remove(id);
        }
    }

    pub(super) fn delete_log(&mut self, key: LogKey, now: Now) {
        if let Some(id) = self.ids.remove(&key) {
            self.stop_serving(id, now);
            (self.producers).account(self.store.state(id).memory_bytes(), 0);
            self.store.delete(id);
            self.roles.removing.insert(key);
        }
    }

    fn drop_topic(&mut self, topic: Uuid, before: Option<&Arc<Topic>>, now: Now) {
        self.roles.rules.remove(&topic);
        let deleted = self
            .image
            .tombstone(topic)
            .map(|tombstone| tombstone.partitions as usize);
        let count = deleted
            .unwrap_or(0)
            .max(before.map_or(0, |topic| topic.partitions.len()));
        for key in (0..count as i32).map(|partition| LogKey { topic, partition }) {
            if deleted.is_some() {
                self.delete_log(key, now);
            } else if let Some(&id) = self.ids.get(&key) {
                self.stop_serving(id, now);
            }
        }
        self.report_if_removed(topic);
    }

    pub(super) fn handle_removed(&mut self, key: LogKey, now: Now) {
        self.roles.removing.remove(&key);
        self.report_if_removed(key.topic);
        self.assume_again(key, now);
    }

    fn report_if_removed(&mut self, topic: Uuid) {
        let [first, last] = [0, i32::MAX].map(|partition| LogKey { topic, partition });
        if self.image.is_deleted(topic)
            && self.roles.removing.range(first..=last).next().is_none()
            && self.roles.reported.insert(topic)
        {
            self.outbox.removed.push(topic);
        }
    }

    /// For a stop. A sole replica goes on leading, so that its last appends are answered.
    pub(super) fn give_up_roles(&mut self, now: Now) {
        self.roles.is_closed = true;
        let is_shared = |partition: &Partition| match &partition.role {
            Role::Leader(leading) => !leading.replicas.followers.is_empty(),
            Role::Follower(_) => true,
        };
        let shared = (self.served.iter()).filter(|(_, partition)| is_shared(partition));
        for id in shared.map(|(id, _)| id).collect::<Vec<_>>() {
            self.resign(id, NO_LEADER, now);
        }
    }
}
