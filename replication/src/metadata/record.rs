//! The records of the metadata log, and their encoding.
//!
//! A log entry or a snapshot is a format level followed by a list of records, in postcard. Postcard
//! writes variants by position and fields in order, so a variant is never edited or moved: a new
//! shape is a new variant at the end, under a higher format level.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Broker, Topic};

/// The newest encoding of records that this release reads, and the one that it writes.
pub const FORMAT_LEVEL: u32 = 1;

/// One decided change. It carries its result, so applying it involves no choice.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Record {
    FoundCluster {
        cluster_id: Arc<str>,
    },
    /// A broker has started. Every partition that it leads enters a new leader epoch, because
    /// the broker may have lost writes that it had already shown to others.
    RegisterBroker(Broker),
    CreateTopic(Arc<Topic>),
    /// Removes the topic and leaves a tombstone, the only licence to delete its data.
    DeleteTopic(Uuid),
    /// Drops a tombstone.
    ForgetTopic(Uuid),
    /// Every producer id below `end` has been given out.
    AllocateProducerIds {
        end: i64,
    },
}

/// Why bytes could not be read as records.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("records of format level {0}, and this release reads up to {FORMAT_LEVEL}")]
    Newer(u32),
    #[error("malformed records: {0}")]
    Malformed(#[from] postcard::Error),
}

impl Record {
    /// Encodes records that take effect together.
    pub fn encode_all(records: &[Record]) -> Vec<u8> {
        postcard::to_stdvec(&(FORMAT_LEVEL, records)).expect("records have a known length")
    }

    /// The inverse of [`Record::encode_all`].
    pub fn decode_all(bytes: &[u8]) -> Result<Vec<Record>, DecodeError> {
        match postcard::take_from_bytes::<u32>(bytes)? {
            (level, _) if level > FORMAT_LEVEL => Err(DecodeError::Newer(level)),
            (_, records) => Ok(postcard::from_bytes(records)?),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metadata::Partition;

    #[test]
    fn level_one_keeps_its_bytes() {
        let id = Uuid::from_bytes([7; 16]);
        let id_bytes = [&[16][..], &[7; 16]].concat();
        let broker = Broker {
            id: 1,
            epoch: 2,
            disk_id: id,
            host: "h".into(),
            port: 3,
            max_partitions: 4,
        };
        let topic = Topic {
            id,
            name: "t".into(),
            partitions: vec![Partition::new([1].into_iter().collect())],
            overrides: [("k".into(), "v".into())].into(),
        };
        let cases: [(Record, &[&[u8]]); 6] = [
            (
                Record::FoundCluster {
                    cluster_id: "c".into(),
                },
                &[b"\0\x01c"],
            ),
            (
                Record::RegisterBroker(broker),
                &[&[1, 2, 4], &id_bytes, b"\x01h\x03\x04"],
            ),
            (
                Record::CreateTopic(topic.into()),
                &[
                    &[2],
                    &id_bytes,
                    b"\x01t",
                    &[1, 2, 0, 1, 2, 1, 2],
                    b"\x01\x01k\x01v",
                ],
            ),
            (Record::DeleteTopic(id), &[&[3], &id_bytes]),
            (Record::ForgetTopic(id), &[&[4], &id_bytes]),
            (Record::AllocateProducerIds { end: 5 }, &[&[5, 10]]),
        ];
        for (record, parts) in cases {
            let bytes = [vec![1, 1], parts.concat()].concat();
            let records = vec![record];
            assert_eq!(Record::encode_all(&records), bytes, "{records:?}");
            assert_eq!(Record::decode_all(&bytes), Ok(records));
        }
    }

    #[test]
    fn a_newer_level_is_told_apart_from_garbage() {
        assert_eq!(Record::decode_all(&[2, 1, 99]), Err(DecodeError::Newer(2)));
        assert!(matches!(
            Record::decode_all(&[1, 1, 99]),
            Err(DecodeError::Malformed(_))
        ));
    }
}
