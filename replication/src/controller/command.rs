//! What the controller can be asked, and what it answers.

use std::ops::Range;
use std::sync::Arc;

use dhara_storage::LogKey;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub use super::refusal::{AssignmentFault, Refusal};
use crate::metadata::{
    Acl, AclFilter, Credential, Endpoint, Hidden, Image, Liveness, Overrides, Profile, QuotaEntity,
    Traffic,
};

/// The most partitions that one command may create or reassign, as in Kafka.
pub const MAX_PARTITIONS_PER_COMMAND: usize = 10_000;

/// The most memory that the setting overrides of all topics, nodes and groups may take.
pub const MAX_OVERRIDE_BYTES: usize = 8 << 20;

/// The most memory that all users, ACLs and quotas may take.
pub const MAX_ACCESS_BYTES: usize = 12 << 20;

/// The most changes to those in one command, as in Kafka.
pub const MAX_ACCESS_CHANGES: usize = 10_000;

/// The most listeners that a node may have.
pub const MAX_ENDPOINTS: usize = 8;

/// The most replicas that a partition may be given.
pub const MAX_REPLICATION_FACTOR: usize = 32;

/// The most brokers that may be registered.
pub const MAX_BROKERS: usize = 1000;

/// The most deleted topics whose files may remain on some node.
pub const MAX_TOMBSTONES: usize = 50_000;

/// A request to change the cluster's metadata. Any node takes it, and forwards it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Command {
    /// Answered by [`Outcome::CreatedTopics`]. With `validate_only`, nothing changes.
    CreateTopics {
        topics: Vec<NewTopic>,
        validate_only: bool,
    },
    /// Answered by [`Outcome::DeletedTopics`].
    DeleteTopics(Vec<TopicRef>),
    /// Answered by [`Outcome::ProducerIds`].
    AllocateProducerIds,
    /// Answered by [`Outcome::Each`].
    CreatePartitions {
        topics: Vec<MorePartitions>,
        validate_only: bool,
    },
    /// Gives partitions new replicas, or with `None` cancels their moves. Answered by
    /// [`Outcome::Each`].
    Reassign {
        moves: Vec<(PartitionRef, Option<Vec<i32>>)>,
        may_change_factor: bool,
    },
    /// Elects the preferred leaders, or if `unclean` any active replica where there is no leader.
    /// Answered by [`Outcome::Elected`]. `None` is every partition, and the answer then lists only
    /// those that needed an election.
    Elect {
        unclean: bool,
        partitions: Option<Vec<PartitionRef>>,
    },
    /// The caller has validated names and values. Answered by [`Outcome::Each`].
    AlterSettings {
        changes: Vec<(Resource, Vec<SettingChange>)>,
        validate_only: bool,
    },
    /// Removes a fenced broker. Replicas that it still has stop counting as whole, and upkeep
    /// replaces them. Answered by [`Outcome::Done`], as is every command below but one.
    Unregister(i32),
    AddVoter(i32),
    RemoveVoter(i32),
    /// Answered by [`Outcome::Quorum`].
    DescribeQuorum,
    /// A leader's proposals. It learns the result from the image.
    AlterIsr {
        node: i32,
        node_epoch: i64,
        changes: Vec<IsrChange>,
    },
    /// Where this node's logs end, for partitions that await reports.
    ReportLogs {
        node: i32,
        node_epoch: i64,
        logs: Vec<LogReport>,
    },
    /// This node has no files left of these deleted topics.
    ForgetTopics {
        node: i32,
        topics: Vec<Uuid>,
    },
    /// A node has started. `clean_epoch` is the broker epoch in which it last stopped cleanly.
    Register {
        profile: Profile,
        clean_epoch: Option<i64>,
    },
    SetLiveness {
        node: i32,
        node_epoch: i64,
        liveness: Liveness,
    },
    /// The controller's own periodic work. `steady` has the brokers that have been active for
    /// some seconds.
    Upkeep {
        policy: Policy,
        steady: Vec<i32>,
        voters: usize,
    },
    /// [`Command::AlterSettings`] for changes that were worked out from the present settings. Since
    /// format level 2.
    AlterSettingsIf {
        alterations: Vec<Alteration>,
        validate_only: bool,
    },
    /// This and those below are since format level 3.
    SetEndpoints {
        node: i32,
        endpoints: Vec<Endpoint>,
    },
    /// Answered by [`Outcome::Each`].
    CreateAcls(Vec<Arc<Acl>>),
    /// Answered by [`Outcome::DeletedAcls`].
    DeleteAcls(Vec<AclFilter>),
    /// Answered by [`Outcome::Each`]. `decoy_key` is random, and kept if the cluster has none.
    AlterUsers {
        changes: Vec<UserChange>,
        decoy_key: Hidden,
        /// Nothing changes if there is any user already.
        only_if_first: bool,
    },
    /// Answered by [`Outcome::Each`].
    AlterQuotas {
        changes: Vec<QuotaChange>,
        validate_only: bool,
    },
}

/// A user, with each hash whose credential is to be set or, with `None`, deleted.
pub type UserChange = (Arc<str>, Vec<(i8, Option<Arc<Credential>>)>);

/// An entity, with each of its rates that is to be set or, with `None`, removed.
pub type QuotaChange = (QuotaEntity, Vec<(Traffic, Option<u64>)>);

/// Changes to the settings of one resource.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Alteration {
    pub resource: Resource,
    /// If given, any other overrides than these earn [`Refusal::SettingsChanged`].
    pub expected: Option<Overrides>,
    pub changes: Vec<SettingChange>,
}

/// A setting's name and its new value. `None` removes the override.
pub type SettingChange = (String, Option<String>);

/// What upkeep does, unless the live cluster-wide settings say otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    /// `auto.leader.rebalance.enable`.
    pub return_leaders: bool,
    /// `auto.replica.balance.enable`.
    pub balance_replicas: bool,
}

/// A topic to grow.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MorePartitions {
    pub name: String,
    /// How many partitions it is to have.
    pub total: i32,
    /// The brokers of each new partition, unless the controller is to choose.
    pub assigned: Option<Vec<Vec<i32>>>,
}

/// A partition, as a client names it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionRef {
    pub topic: String,
    pub partition: i32,
}

/// Something that has settings.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Resource {
    Topic(String),
    /// One node, or with `None` every node.
    Node(Option<i32>),
    /// Since format level 2.
    Group(String),
}

impl Resource {
    /// The settings that were given for it. `None` for a topic that does not exist.
    pub fn overrides<'a>(&self, image: &'a Image) -> Option<&'a Overrides> {
        match self {
            Self::Topic(name) => image.topic_by_name(name).map(|topic| &topic.overrides),
            Self::Node(node) => Some(image.node_overrides(*node)),
            Self::Group(group) => Some(image.group_overrides(group)),
        }
    }
}

/// The ISR that a leader wants, if the partition is still in these epochs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IsrChange {
    pub key: LogKey,
    pub leader_epoch: i32,
    pub epoch: i32,
    /// The members, with their broker epochs.
    pub isr: Vec<(i32, i64)>,
}

/// Where one replica's log ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogReport {
    pub key: LogKey,
    /// The partition's, as the reporter's image has it.
    pub leader_epoch: i32,
    /// The leader epoch of the log's last batch.
    pub last_epoch: i32,
    pub end: i64,
}

/// A topic to create.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NewTopic {
    pub name: String,
    pub layout: Layout,
    /// The caller has validated these: the controller does not know the settings.
    pub overrides: Overrides,
}

/// How a new topic's replicas are placed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Layout {
    /// The controller chooses the brokers. The caller has filled in any defaults.
    Counts {
        partitions: i32,
        replication_factor: i16,
    },
    /// The brokers of each partition, in order of partition.
    Assigned(Vec<Vec<i32>>),
}

/// A topic, as a client names it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TopicRef {
    Name(String),
    Id(Uuid),
}

/// The answer to a [`Command`]. Lists follow the order of the command's list.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    CreatedTopics(Vec<Result<CreatedTopic, Refusal>>),
    DeletedTopics(Vec<Result<DeletedTopic, Refusal>>),
    /// Ids that no other block has held or will hold.
    ProducerIds(Range<i64>),
    Each(Vec<Result<(), Refusal>>),
    Elected(Vec<(PartitionRef, Result<(), Refusal>)>),
    Quorum(Quorum),
    Done,
    /// The whole command was refused. Any command can get this. Nothing changed, unless it is
    /// [`Refusal::Unknown`].
    Refused(Refusal),
    /// What each filter removed. An entry that several pick is under the first.
    DeletedAcls(Vec<Vec<Arc<Acl>>>),
}

/// A topic that was created, or would have been but for `validate_only`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CreatedTopic {
    pub id: Uuid,
    pub partitions: i32,
    pub replication_factor: i16,
}

/// A topic that was deleted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeletedTopic {
    pub id: Uuid,
    pub name: Arc<str>,
}

/// The state of Raft, as its leader sees it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quorum {
    pub leader: i32,
    pub term: u64,
    pub committed: u64,
    pub members: Vec<Member>,
}

/// A voter or a learner.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub node: i32,
    pub disk_id: Uuid,
    pub address: String,
    pub is_voter: bool,
    /// The last index at which its log is known to match the leader's.
    pub matched: u64,
    /// How long ago the leader last heard from it, if it has.
    pub silent_ms: Option<u64>,
}
