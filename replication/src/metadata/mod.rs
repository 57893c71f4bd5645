//! What the cluster has agreed on: its brokers, topics, partitions, settings, producer ids and access.
//!
//! An [`Image`] is that state at one point of the metadata log. It changes only by applying a
//! [`Record`], the same way for live traffic, log replay and snapshots. Nothing here does I/O.

mod access;
mod acl;
mod broker;
mod founding;
mod image;
mod partition;
mod record;
mod topic;

pub use access::{
    Access, AccessChange, Credential, CredentialKey, Hidden, QuotaEntity, QuotaKey, Quotas,
    Subject, Traffic,
};
pub use acl::{Acl, AclFilter, Acls, Operation, PatternType, Permission, ResourceType, WILDCARD};
pub use broker::{Broker, Defaults, Endpoint, Liveness, Profile, Scheme};
pub(crate) use founding::Founding;
pub use image::{DRAIN_SETTING, Image};
pub(crate) use partition::Report;
pub use partition::{Move, NO_LEADER, NodeIds, Partition};
pub use record::{ACCESS_LEVEL, DecodeError, FORMAT_LEVEL, LIVE_SETTINGS_LEVEL, Record};
pub use topic::{NameFault, Overrides, PastDurability, Tombstone, Topic, check_topic_name};
