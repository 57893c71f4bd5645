//! The cluster's metadata at one point of the log.
//!
//! An image is built from persistent maps. A clone shares everything, and a change copies only the
//! topics that it touches, so shards hold an `Arc<Image>` and read it without a lock.

mod apply;

use std::sync::Arc;

use imbl::{HashMap, OrdMap, OrdSet};
use uuid::Uuid;

use super::{Access, Broker, Endpoint, Founding, Liveness, Overrides, Tombstone, Topic};

/// The live setting that empties a node.
pub const DRAIN_SETTING: &str = "broker.drain";

/// The level of a new cluster, which every release reads.
const FIRST_FORMAT_LEVEL: u32 = 1;

static NO_OVERRIDES: Overrides = Overrides::new();

/// The cluster's metadata. The default is the state before the first record.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Image {
    /// The name of a [`Founding`].
    founding: Arc<str>,
    raised_format_level: Option<u32>,
    brokers: OrdMap<i32, Broker>,
    /// The brokers whose registration is or has been stopping.
    stopped: OrdSet<i32>,
    last_broker_epoch: i64,
    /// `None` has the cluster-wide ones. No entry is empty.
    node_overrides: OrdMap<Option<i32>, Arc<Overrides>>,
    /// No entry is empty.
    group_overrides: OrdMap<Arc<str>, Arc<Overrides>>,
    topics: OrdMap<Arc<str>, Arc<Topic>>,
    tombstones: OrdMap<Uuid, Arc<Tombstone>>,
    next_producer_id: i64,
    /// No entry is empty.
    endpoints: OrdMap<i32, Arc<[Endpoint]>>,
    access: Access,

    // The rest is derived from the above.
    by_name: HashMap<Arc<str>, Arc<Topic>>,
    by_id: HashMap<Uuid, Arc<Topic>>,
    /// Names that hold '.' or '_', by their [`collision_key`].
    by_collision_key: HashMap<String, Arc<str>>,
    /// No entry is all zeros.
    loads: OrdMap<i32, Load>,
    override_bytes: usize,
}

/// Counts of one node's partitions. They are signed so that a difference is a `Load` too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Load {
    replicas: isize,
    leaders: isize,
    preferred: isize,
    deleted: isize,
}

impl Image {
    pub fn cluster_id(&self) -> &str {
        Founding::parse(&self.founding).cluster_id
    }

    /// What nodes call the cluster among themselves. Unlike its id, it changes at a refounding.
    pub(crate) fn founding(&self) -> &str {
        &self.founding
    }

    /// The lowest that a partition can have. A batch of a lower one is from before the last refounding.
    pub(crate) fn first_leader_epoch(&self) -> i32 {
        Founding::parse(&self.founding).epoch
    }

    /// The format level that nodes write. Every registered broker reads it.
    pub fn format_level(&self) -> u32 {
        self.raised_format_level.unwrap_or(FIRST_FORMAT_LEVEL)
    }

    /// The registered brokers, in order of id.
    pub fn brokers(&self) -> impl Iterator<Item = &Broker> {
        self.brokers.values()
    }

    /// Whether more than one broker is registered, so that a client can have come from another.
    pub fn has_several_brokers(&self) -> bool {
        self.brokers.len() > 1
    }

    pub fn broker(&self, id: i32) -> Option<&Broker> {
        self.brokers.get(&id)
    }

    /// A node's listeners. None if it has only one in plain text, or has yet to tell of them.
    pub fn endpoints(&self, node: i32) -> &[Endpoint] {
        self.endpoints.get(&node).map_or(&[], |all| all)
    }

    pub fn access(&self) -> &Access {
        &self.access
    }

    /// Whether this node is registered, and neither fenced nor stopping.
    pub fn is_active(&self, id: i32) -> bool {
        self.broker(id)
            .is_some_and(|broker| broker.liveness == Liveness::Active)
    }

    /// Whether this node's registration has begun to stop, even if it was fenced since.
    pub fn has_stopped(&self, id: i32) -> bool {
        self.stopped.contains(&id)
    }

    /// Whether the two are known, in constant time, to have the same brokers, live settings, topics
    /// and format level. It holds for a clone until one of those changes.
    pub(crate) fn shares_layout_with(&self, other: &Self) -> bool {
        self.raised_format_level == other.raised_format_level
            && self.brokers.ptr_eq(&other.brokers)
            && self.node_overrides.ptr_eq(&other.node_overrides)
            && self.topics.ptr_eq(&other.topics)
    }

    /// The highest broker epoch that has been given out, or 0.
    pub fn last_broker_epoch(&self) -> i64 {
        self.last_broker_epoch
    }

    /// The live setting of one node, or else the cluster-wide one.
    pub fn node_setting(&self, node: i32, name: &str) -> Option<&str> {
        self.node_override(Some(node), name)
            .or_else(|| self.node_override(None, name))
    }

    /// A live setting that was given for exactly this node, or with `None` for the whole cluster.
    pub fn node_override(&self, node: Option<i32>, name: &str) -> Option<&str> {
        Some(self.node_overrides(node).get(name)?)
    }

    /// All that [`Image::node_override`] has for `node`.
    pub fn node_overrides(&self, node: Option<i32>) -> &Overrides {
        (self.node_overrides.get(&node)).map_or(&NO_OVERRIDES, Arc::as_ref)
    }

    /// Whether the two give this node the same live settings, its own and the cluster's.
    pub fn has_same_settings(&self, other: &Self, node: i32) -> bool {
        let is_same = |level| self.node_overrides.get(&level) == other.node_overrides.get(&level);
        is_same(Some(node)) && is_same(None)
    }

    /// The settings that were given for a group.
    pub fn group_overrides(&self, group: &str) -> &Overrides {
        (self.group_overrides.get(group)).map_or(&NO_OVERRIDES, Arc::as_ref)
    }

    /// The groups that have settings of their own, in order of name.
    pub fn configured_groups(&self) -> impl Iterator<Item = &Arc<str>> {
        self.group_overrides.keys()
    }

    /// Whether an operator has asked for this node to be emptied.
    pub fn is_draining(&self, node: i32) -> bool {
        self.node_override(Some(node), DRAIN_SETTING)
            .is_some_and(|value| value.trim().eq_ignore_ascii_case("true"))
    }

    pub fn topic_by_name(&self, name: &str) -> Option<&Arc<Topic>> {
        self.by_name.get(name)
    }

    pub fn topic_by_id(&self, id: Uuid) -> Option<&Arc<Topic>> {
        self.by_id.get(&id)
    }

    /// The topics, in order of name.
    pub fn topics(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.topics.values()
    }

    /// The topics whose names are `first` or later, in order of name.
    pub fn topics_from(&self, first: &str) -> impl Iterator<Item = &Arc<Topic>> + use<'_> {
        self.topics
            .range(Arc::<str>::from(first)..)
            .map(|(_, topic)| topic)
    }

    /// Topics that were deleted and whose files may remain. A node deletes data only for these,
    /// never because a topic is absent.
    pub fn deleted_topics(&self) -> impl Iterator<Item = Uuid> {
        self.tombstones.keys().copied()
    }

    /// Whether `id` is among [`Image::deleted_topics`].
    pub fn is_deleted(&self, id: Uuid) -> bool {
        self.tombstones.contains_key(&id)
    }

    pub fn tombstone(&self, id: Uuid) -> Option<&Tombstone> {
        self.tombstones.get(&id).map(Arc::as_ref)
    }

    pub fn tombstone_count(&self) -> usize {
        self.tombstones.len()
    }

    /// How many partitions have a replica on this node, counting those on the move.
    pub fn replica_count(&self, node: i32) -> usize {
        self.load(node).replicas as usize
    }

    /// How many partitions this node leads.
    pub fn leader_count(&self, node: i32) -> usize {
        self.load(node).leaders as usize
    }

    /// Of how many partitions this node is the preferred leader.
    pub fn preferred_count(&self, node: i32) -> usize {
        self.load(node).preferred as usize
    }

    /// How many replicas of deleted topics this node may still have.
    pub fn deleted_replica_count(&self, node: i32) -> usize {
        self.load(node).deleted as usize
    }

    fn load(&self, node: i32) -> Load {
        self.loads.get(&node).copied().unwrap_or_default()
    }

    /// The topic whose name equals `name` when '.' and '_' count as the same character.
    pub fn colliding_topic(&self, name: &str) -> Option<&Arc<str>> {
        self.by_collision_key.get(&collision_key(name)?)
    }

    /// The lowest producer id that has not been given out.
    pub fn next_producer_id(&self) -> i64 {
        self.next_producer_id
    }

    /// Roughly the memory that the overrides of all topics, nodes and groups take.
    pub fn override_bytes(&self) -> usize {
        self.override_bytes
    }
}

/// Kafka refuses names that differ only in '.' and '_', as they would share metric names.
fn collision_key(name: &str) -> Option<String> {
    name.contains(['.', '_']).then(|| name.replace('.', "_"))
}
