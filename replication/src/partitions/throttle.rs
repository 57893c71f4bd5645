//! Which followers are sent their backlog at a limited rate, and what the rates are.
//!
//! Only a follower outside the ISR is ever held back. A node has one rate for all that it sends in
//! this way, and one for all that it receives.

use std::collections::BTreeSet;

use crate::link::Pacer;
use crate::metadata::{Image, Partition, Topic};

const LEADER_RATE: &str = "leader.replication.throttled.rate";
const FOLLOWER_RATE: &str = "follower.replication.throttled.rate";
const MOVE_RATE: &str = "auto.replica.balance.bytes.per.second";

/// What the shards of one node share.
#[derive(Clone, Debug, Default)]
pub struct Pacers {
    pub(super) sending: Pacer,
    pub(super) receiving: Pacer,
    pub(super) scrubbing: Pacer,
}

/// In bytes a second.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Rates {
    pub sending: u64,
    pub receiving: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Pace {
    #[default]
    Free,
    /// An operator's throttle, which covers every byte, as in Kafka.
    Throttled,
    /// An automatic move. It covers only what the log held at first, or a partition that is written
    /// faster than the rate would never arrive.
    Backlog,
}

fn rate(image: &Image, node: i32, name: &str) -> Option<u64> {
    image.node_setting(node, name)?.parse().ok()
}

impl Rates {
    pub fn of(image: &Image, node: i32, move_bytes_per_second: u64) -> Self {
        let otherwise = rate(image, node, MOVE_RATE).unwrap_or(move_bytes_per_second);
        Self {
            sending: rate(image, node, LEADER_RATE).unwrap_or(otherwise),
            receiving: rate(image, node, FOLLOWER_RATE).unwrap_or(otherwise),
        }
    }
}

/// Whether an operator has given a node a rate as a leader, and as a follower.
pub(super) fn is_throttled(image: &Image, node: i32) -> [bool; 2] {
    [LEADER_RATE, FOLLOWER_RATE].map(|name| rate(image, node, name).is_some())
}

/// The replicas of one topic that an operator has listed, as partition and node.
#[derive(Debug)]
enum Listed {
    All,
    Some(BTreeSet<(i32, i32)>),
}

impl Listed {
    fn parse(text: Option<&String>) -> Self {
        let pair = |item: &str| {
            let (partition, node) = item.trim().split_once(':')?;
            Some((partition.parse().ok()?, node.parse().ok()?))
        };
        match text.map_or("", |text| text.trim()) {
            "*" => Self::All,
            list => Self::Some(list.split(',').filter_map(pair).collect()),
        }
    }

    fn has(&self, partition: i32, node: i32) -> bool {
        match self {
            Self::All => true,
            Self::Some(replicas) => replicas.contains(&(partition, node)),
        }
    }
}

#[derive(Debug)]
pub(super) struct Throttles {
    leaders: Listed,
    followers: Listed,
}

impl Throttles {
    pub fn of(topic: &Topic) -> Self {
        let listed = |name| Listed::parse(topic.overrides.get(name));
        Self {
            leaders: listed("leader.replication.throttled.replicas"),
            followers: listed("follower.replication.throttled.replicas"),
        }
    }

    pub fn pace(&self, image: &Image, index: i32, partition: &Partition, follower: i32) -> Pace {
        let leader = partition.leader;
        let is_automatic = (partition.moving.as_ref())
            .is_some_and(|moving| moving.is_automatic && moving.adding.contains(&follower));
        if (self.leaders.has(index, leader) && is_throttled(image, leader)[0])
            || (self.followers.has(index, follower) && is_throttled(image, follower)[1])
        {
            Pace::Throttled
        } else if is_automatic {
            Pace::Backlog
        } else {
            Pace::Free
        }
    }
}
