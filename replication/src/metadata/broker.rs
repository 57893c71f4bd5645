//! A registered broker.
//!
//! These types are stored inside metadata records: changing a field changes the format level.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// One start of a node, as the cluster knows it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Broker {
    pub profile: Profile,
    /// Names this registration. It rises over the whole cluster, from 1, and is never reused.
    pub epoch: i64,
    pub liveness: Liveness,
}

/// Whether a broker may lead and be in sync.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Liveness {
    Active,
    /// Not heard from in time. It leads nothing and is in no ISR.
    Fenced,
    /// Shutting down. It leads only what nobody else can, and never becomes active again.
    Stopping,
}

/// What a node says of itself at each start.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    pub id: i32,
    /// The random id of its data folder, which tells a restart from a wiped disk.
    pub disk_id: Uuid,
    /// With `port`, the address of its main listener: the first in plain text, or else the first.
    pub host: String,
    pub port: u16,
    pub rack: Option<String>,
    /// Where other nodes reach it. A lone node has none.
    pub peer_address: Option<String>,
    pub shards: u32,
    /// How many replicas it has memory for. Those that it has are kept if this shrinks.
    pub max_partitions: usize,
    pub defaults: Defaults,
    /// The newest format level that it reads.
    pub format_level: u32,
    /// Random at each start, which tells a repeated registration from a new one.
    pub incarnation: u64,
}

/// A node's own settings, for topics that do not override them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Defaults {
    /// `min.insync.replicas`, if it was given.
    pub min_isr: Option<i32>,
    /// `unclean.leader.election.enable`.
    pub unclean_election: bool,
    /// `log.durability=relaxed`.
    pub relaxed: bool,
}

/// How a listener protects its connections. The names are Kafka's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Scheme {
    Plaintext,
    Ssl,
    SaslPlaintext,
    SaslSsl,
}

impl Scheme {
    pub const ALL: [Self; 4] = [
        Self::Plaintext,
        Self::Ssl,
        Self::SaslPlaintext,
        Self::SaslSsl,
    ];

    pub fn name(self) -> &'static str {
        ["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"][self as usize]
    }

    pub fn has_tls(self) -> bool {
        matches!(self, Self::Ssl | Self::SaslSsl)
    }

    pub fn has_sasl(self) -> bool {
        matches!(self, Self::SaslPlaintext | Self::SaslSsl)
    }
}

/// One of a node's listeners, as clients are told of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    pub scheme: Scheme,
    pub host: String,
    pub port: u16,
}
