//! The records of the metadata log, and their encoding.
//!
//! A log entry or a snapshot is a format level followed by a list of records, in postcard. Postcard
//! writes variants by position and fields in order, so a variant is never edited or moved: a new
//! shape is a new variant at the end, under a higher format level.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{
    AccessChange, Broker, Endpoint, Liveness, Overrides, Partition, PastDurability, Tombstone,
    Topic,
};

/// The newest encoding of records that this release reads. It writes the cluster's level.
pub const FORMAT_LEVEL: u32 = 4;

/// The level from which groups have settings, and the defaults for topics can change live.
pub const LIVE_SETTINGS_LEVEL: u32 = 2;

/// The level from which there are users, ACLs and quotas, and nodes tell of several listeners.
pub const ACCESS_LEVEL: u32 = 3;

/// One decided change. It carries its result, so applying it involves no choice.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Record {
    FoundCluster {
        cluster_id: Arc<str>,
    },
    /// Every registered broker reads this format level, so it may be written.
    RaiseFormatLevel(u32),
    /// A broker has started. It takes the place of any earlier registration of its id.
    RegisterBroker(Broker),
    SetLiveness {
        node: i32,
        liveness: Liveness,
    },
    UnregisterBroker(i32),
    /// Every broker epoch up to `last` has been given out.
    SpendBrokerEpochs {
        last: i64,
    },
    /// Replaces the live settings of one node, or the cluster-wide ones.
    SetNodeOverrides {
        node: Option<i32>,
        overrides: Overrides,
    },
    CreateTopic(Arc<Topic>),
    /// Replaces these partitions of a topic. The number after the last adds one.
    SetPartitions {
        topic: Uuid,
        partitions: Vec<(u32, Partition)>,
    },
    SetTopicOverrides {
        topic: Uuid,
        overrides: Overrides,
        past_durability: PastDurability,
    },
    /// Removes the topic and leaves a tombstone.
    DeleteTopic {
        topic: Uuid,
        tombstone: Tombstone,
    },
    /// Takes a node off the holders of these tombstones. A tombstone goes with its last holder.
    ForgetTopics {
        node: i32,
        topics: Vec<Uuid>,
    },
    /// Every producer id below `end` has been given out.
    AllocateProducerIds {
        end: i64,
    },
    /// Replaces the settings of a group, which need not exist. Since level 2.
    SetGroupOverrides {
        group: Arc<str>,
        overrides: Overrides,
    },
    /// Replaces a node's listeners. They outlast its registration. Since level 3.
    SetEndpoints {
        node: i32,
        endpoints: Vec<Endpoint>,
    },
    /// Since level 3.
    Access(AccessChange),
}

/// Why bytes could not be read as records.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("records of format level {0}, which is newer than this release reads")]
    Newer(u32),
    #[error("malformed records: {0}")]
    Malformed(#[from] postcard::Error),
}

impl Record {
    /// Encodes records that take effect together, at this format level.
    pub fn encode_all(records: &[Record], level: u32) -> Vec<u8> {
        postcard::to_stdvec(&(level, records)).expect("records have a known length")
    }

    /// The inverse of [`Record::encode_all`], for format levels up to `newest_level`.
    pub fn decode_all(bytes: &[u8], newest_level: u32) -> Result<Vec<Record>, DecodeError> {
        let (level, rest) = postcard::take_from_bytes::<u32>(bytes)?;
        if level > newest_level {
            return Err(DecodeError::Newer(level));
        }
        let records: Vec<Record> = postcard::from_bytes(rest)?;
        match records.iter().all(Record::is_sound) {
            true => Ok(records),
            false => Err(postcard::Error::DeserializeBadEncoding.into()),
        }
    }

    /// Asks only for what no decision can do without, since a refused record stops the node.
    fn is_sound(&self) -> bool {
        match self {
            Record::CreateTopic(topic) => {
                !topic.partitions.is_empty() && topic.partitions.iter().all(Partition::is_placed)
            }
            Record::SetPartitions { partitions, .. } => {
                partitions.iter().all(|it| it.1.is_placed())
            }
            Record::RegisterBroker(broker) => broker.profile.id >= 0,
            _ => true,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metadata::{Defaults, Move, NodeIds, Profile};

    fn is_read(record: Record) -> bool {
        Record::decode_all(&Record::encode_all(&[record], FORMAT_LEVEL), FORMAT_LEVEL).is_ok()
    }

    fn profile(id: i32) -> Profile {
        Profile {
            id,
            disk_id: Uuid::from_bytes([9; 16]),
            host: "h".into(),
            port: 80,
            rack: Some("r".into()),
            peer_address: None,
            shards: 2,
            max_partitions: 100,
            defaults: Defaults {
                min_isr: Some(2),
                unclean_election: false,
                relaxed: true,
            },
            format_level: 1,
            incarnation: 7,
        }
    }

    #[test]
    fn a_broker_id_is_never_negative() {
        let registered = |id| {
            Record::RegisterBroker(Broker {
                profile: profile(id),
                epoch: 3,
                liveness: Liveness::Fenced,
            })
        };
        assert_eq!([-1, 0].map(registered).map(is_read), [false, true]);
    }

    #[test]
    fn a_topic_needs_a_partition_and_that_a_replica_however_a_move_ends() {
        let created = |partitions| {
            Record::CreateTopic(Arc::new(Topic {
                id: Uuid::max(),
                name: "t".into(),
                partitions,
                overrides: Overrides::new(),
                past_durability: PastDurability::default(),
            }))
        };
        let moving = |lists: [&[i32]; 3]| {
            let [original, adding, removing] = lists.map(NodeIds::from_slice);
            Partition {
                moving: Some(Box::new(Move {
                    adding,
                    removing,
                    is_automatic: false,
                    original,
                    was_pinned: false,
                })),
                ..Partition::new(NodeIds::from_slice(&[2, 1]))
            }
        };
        assert!(!is_read(created(Vec::new())));
        for (partition, is_sound) in [
            (moving([&[1], &[2], &[1]]), true),
            (Partition::new(NodeIds::new()), false),
            (moving([&[], &[2], &[1]]), false),
            (moving([&[1], &[2, 1], &[1]]), false),
            (moving([&[1], &[2], &[2, 1]]), false),
        ] {
            let (topic, partitions) = (Uuid::max(), vec![(0, partition.clone())]);
            let changed = Record::SetPartitions { topic, partitions };
            let read = [changed, created(vec![partition.clone()])].map(is_read);
            assert_eq!(read, [is_sound; 2], "{partition:?}");
        }
    }

    #[test]
    fn every_record_of_level_3_keeps_its_bytes() {
        use crate::metadata::*;

        let acls = vec![Arc::new(Acl {
            principal: "p".into(),
            resource_type: ResourceType::Group,
            pattern_type: PatternType::Prefixed,
            name: "n".into(),
            host: "h".into(),
            operation: Operation::Write,
            permission: Permission::Allow,
        })];
        let acl_bytes = &b"\x01\x01p\x01\x01\x01n\x01h\x02\x01"[..];
        let credential = Credential {
            iterations: 5,
            salt: Hidden(vec![6]),
            stored_key: Hidden(vec![7]),
            server_key: Hidden(vec![8]),
        };
        let (user, client) = (Subject::Named("u".into()), Subject::Default);
        let (scheme, host, port) = (Scheme::SaslSsl, "h".into(), 80);
        #[rustfmt::skip]
        let cases: [(Record, &[&[u8]]); 6] = [
            (Record::SetEndpoints { node: 1, endpoints: vec![Endpoint { scheme, host, port }] }, &[&[14, 2, 1, 3, 1, b'h', 80]]),
            (Record::Access(AccessChange::AddAcls(acls.clone())), &[&[15, 0], acl_bytes]),
            (Record::Access(AccessChange::RemoveAcls(acls)), &[&[15, 1], acl_bytes]),
            (Record::Access(AccessChange::SetCredential(("u".into(), 2), Some(credential.into()))), &[&[15, 2, 1, b'u', 2, 1, 5, 1, 6, 1, 7, 1, 8]]),
            (Record::Access(AccessChange::SetDecoyKey(Hidden(vec![9]))), &[&[15, 3, 1, 9]]),
            (Record::Access(AccessChange::SetQuota((QuotaEntity { user, client }, Traffic::Fetch), Some(7))), &[&[15, 4, 2, 1, b'u', 1, 1, 1, 7]]),
        ];
        for (record, parts) in cases {
            let (records, bytes) = (vec![record], [vec![3, 1], parts.concat()].concat());
            assert_eq!(Record::encode_all(&records, 3), bytes, "{records:?}");
            assert_eq!(Record::decode_all(&bytes, FORMAT_LEVEL), Ok(records));
        }
    }

    #[test]
    fn every_record_of_level_1_keeps_its_bytes() {
        let id = Uuid::from_bytes([9; 16]);
        let id_bytes = &[&[16][..], id.as_bytes()].concat()[..];
        let overrides = Overrides::from([("a".into(), "b".into())]);
        let partition = Partition::new([1].into_iter().collect());
        let partition_bytes = &[2, 0, 0, 1, 2, 1, 2, 0, 1, 0, 0, 0][..];
        let past_durability = PastDurability {
            relaxed_until: 1,
            unset_until: 2,
        };
        let profile = profile(1);
        let topic = Topic {
            id,
            name: "t".into(),
            partitions: vec![partition.clone()],
            overrides: Overrides::new(),
            past_durability,
        };
        let tombstone = Tombstone {
            partitions: 1,
            holders: [1].into_iter().collect(),
            replica_counts: vec![1],
        };
        let (node, liveness) = (1, Liveness::Fenced);
        #[rustfmt::skip]
        let cases: [(Record, &[&[u8]]); 13] = [
            (Record::FoundCluster { cluster_id: "c".into() }, &[b"\0\x01c"]),
            (Record::RaiseFormatLevel(1), &[&[1, 1]]),
            (Record::RegisterBroker(Broker { profile, epoch: 3, liveness }),
                &[&[2, 2], id_bytes, &[1, b'h', 80, 1, 1, b'r', 0, 2, 100, 1, 4, 0, 1, 1, 7, 6, 1]]),
            (Record::SetLiveness { node, liveness }, &[&[3, 2, 1]]),
            (Record::UnregisterBroker(node), &[&[4, 2]]),
            (Record::SpendBrokerEpochs { last: 3 }, &[&[5, 6]]),
            (Record::SetNodeOverrides { node: None, overrides: overrides.clone() }, &[&[6, 0, 1, 1, b'a', 1, b'b']]),
            (Record::CreateTopic(topic.into()), &[&[7], id_bytes, &[1, b't', 1], partition_bytes, &[0, 2, 4]]),
            (Record::SetPartitions { topic: id, partitions: vec![(5, partition)] }, &[&[8], id_bytes, &[1, 5], partition_bytes]),
            (Record::SetTopicOverrides { topic: id, overrides, past_durability }, &[&[9], id_bytes, &[1, 1, b'a', 1, b'b', 2, 4]]),
            (Record::DeleteTopic { topic: id, tombstone }, &[&[10], id_bytes, &[1, 1, 2, 1, 1]]),
            (Record::ForgetTopics { node, topics: vec![id] }, &[&[11, 2, 1], id_bytes]),
            (Record::AllocateProducerIds { end: 10 }, &[&[12, 20]]),
        ];
        for (record, parts) in cases {
            let (records, bytes) = (vec![record], [vec![1, 1], parts.concat()].concat());
            assert_eq!(Record::encode_all(&records, 1), bytes, "{records:?}");
            assert_eq!(Record::decode_all(&bytes, FORMAT_LEVEL), Ok(records));
        }
    }
}
