//! What the coordinator is asked about one group, whatever the version, and what it answers.
//!
//! Text in a request points into its frame. Whatever outlives the request is [kept](keep).

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use dhara_replication::metadata::Operation;
use dhara_replication::partitions;
use dhara_storage::batch::Producer;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatResponse, JoinGroupResponse, SyncGroupResponse,
    consumer_group_describe_response, describe_groups_response,
};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::{Assignor, Client, Committed, Denial, Protocol};
use crate::access::Caller;

/// The longest id of a group, member, instance or rack, and the longest name of a protocol.
pub const MAX_ID_BYTES: usize = 2048;
/// The epoch with which a member of the new protocol leaves.
pub const LEAVING: i32 = -1;
/// The same for a static member that will be back, and keeps its partitions meanwhile.
pub const AWAY: i32 = -2;

pub enum Request {
    Join(Box<Join>),
    Sync(Box<Sync>),
    Heartbeat(Claim),
    /// The epochs are not looked at.
    Leave(Vec<Claim>),
    ConsumerHeartbeat(Box<ConsumerHeartbeat>),
    Commit(Commit),
    /// Without topics, it is for all that have offsets. If it says so, one that a transaction may yet
    /// change is not given (KIP-447).
    Fetch(Claim, Option<PartitionsByTopic>, bool),
    DeleteOffsets(PartitionsByTopic),
    Delete,
    DescribeClassic,
    DescribeConsumer,
}

pub enum Reply {
    Done,
    Joined(Box<JoinGroupResponse>),
    Synced(Box<SyncGroupResponse>),
    Left(Vec<Result<(), ResponseError>>),
    Beat(Box<ConsumerGroupHeartbeatResponse>),
    Offsets(Vec<TopicOffsets>),
    /// The topics whose offsets stay, because the group reads them.
    Subscribed(BTreeSet<StrBytes>),
    Classic(Box<describe_groups_response::DescribedGroup>),
    Consumer(Box<consumer_group_describe_response::DescribedGroup>),
}

pub type Answer = Result<Reply, Denial>;
pub type PartitionsByTopic = BTreeMap<StrBytes, BTreeSet<i32>>;
pub type TopicOffsets = (
    StrBytes,
    Vec<(i32, Result<Option<Committed>, ResponseError>)>,
);

/// Who a request says that it is from.
#[derive(Clone, Debug, Default)]
pub struct Claim {
    /// Empty for somebody who is no member.
    pub member: StrBytes,
    pub instance: Option<StrBytes>,
    /// A generation, or a member epoch. Negative for somebody who is no member.
    pub epoch: i32,
}

pub struct Join {
    pub member: StrBytes,
    pub instance: Option<StrBytes>,
    pub client: Client,
    pub session_ms: i32,
    pub rebalance_ms: i32,
    pub protocol_type: StrBytes,
    /// In the member's order of preference.
    pub protocols: Vec<Protocol>,
    /// The client can be given an id first, and asked to join again with it (KIP-394).
    pub takes_id_first: bool,
    /// The client can be told that it leads and need not assign (KIP-814).
    pub can_skip_assignment: bool,
}

pub struct Sync {
    pub claim: Claim,
    pub protocol_type: Option<StrBytes>,
    pub protocol: Option<StrBytes>,
    pub assignments: BTreeMap<StrBytes, Bytes>,
}

/// What is `None` has not changed since the member's last heartbeat.
#[derive(Default)]
pub struct ConsumerHeartbeat {
    pub claim: Claim,
    pub client: Client,
    pub rack: Option<StrBytes>,
    pub rebalance_ms: Option<i32>,
    pub topics: Option<BTreeSet<StrBytes>>,
    /// Empty for none.
    pub pattern: Option<StrBytes>,
    pub assignor: Option<Assignor>,
    pub owned: Option<BTreeSet<(Uuid, i32)>>,
    /// If ACLs bind it, its pattern matches only the topics that it may describe.
    pub caller: Option<Arc<Caller>>,
}

pub struct Commit {
    pub claim: Claim,
    /// The request's version knows of member epochs.
    pub knows_epochs: bool,
    pub offsets: Vec<(StrBytes, i32, Committed)>,
    /// The offsets count only if this commits.
    pub transaction: Option<(Arc<partitions::Claim>, Producer)>,
}

/// A line of ListGroups.
pub struct Listed {
    pub id: StrBytes,
    pub protocol_type: StrBytes,
    pub state: &'static str,
    pub kind: &'static str,
}

impl Request {
    /// What its client must be allowed to do to the group.
    pub fn operation(&self) -> Operation {
        match self {
            Self::Fetch(..) | Self::DescribeClassic | Self::DescribeConsumer => Operation::Describe,
            Self::Delete | Self::DeleteOffsets(_) => Operation::Delete,
            Self::Join(_)
            | Self::Sync(_)
            | Self::Heartbeat(_)
            | Self::Leave(_)
            | Self::ConsumerHeartbeat(_)
            | Self::Commit(_) => Operation::Read,
        }
    }

    /// Whether it can be answered while nothing can be written.
    pub(super) fn is_read(&self) -> bool {
        use Request::{DescribeClassic, DescribeConsumer, Fetch, Heartbeat};
        matches!(
            self,
            Heartbeat(_) | Fetch(..) | DescribeClassic | DescribeConsumer
        )
    }
}
