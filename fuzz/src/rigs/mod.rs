//! What several targets set up alike.

pub mod apis;
pub mod shard;

use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::sync::Arc;

use dhara_replication::metadata::{Partition, Profile, Record, Topic};
use dhara_replication::release::Release;
use uuid::Uuid;

/// A file with no name, which leaves nothing behind when a target aborts.
pub struct Scratch(std::fs::File);

impl Scratch {
    pub fn holding(bytes: &[u8]) -> Self {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(bytes).unwrap();
        Self(file)
    }

    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }
}

/// Its peer address is its id.
pub fn profile(node: i32) -> Profile {
    Profile {
        id: node,
        disk_id: Uuid::from_u128(node as u128),
        host: "host".into(),
        port: 9092,
        rack: None,
        peer_address: Some(node.to_string()),
        shards: 1,
        max_partitions: 200,
        defaults: Default::default(),
        format_level: Release::THIS.format_level,
        incarnation: node as u64,
    }
}

/// With a partition for each list of replicas.
pub fn create_topic(id: Uuid, name: &str, replicas: &[&[i32]]) -> Record {
    let partition = |nodes: &&[i32]| Partition::new((*nodes).into());
    Record::CreateTopic(Arc::new(Topic {
        id,
        name: name.into(),
        partitions: replicas.iter().map(partition).collect(),
        overrides: Default::default(),
        past_durability: Default::default(),
    }))
}
