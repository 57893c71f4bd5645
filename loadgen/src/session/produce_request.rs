//! Produce requests, v3-13, put together from bytes that were encoded once.
//!
//! The general encoder would copy every batch. Here a request is a fixed opening, with its
//! length and correlation id patched in, and a stamped batch for each partition.

use std::rc::Rc;

use bytes::BufMut;
use dhara_net::client::wire::{CLIENT_ID, LENGTH_BYTES};
use dhara_net::client::{ProducerIdentity, TopicMetadata};
use kafka_protocol::messages::ApiKey;

use super::{BatchTemplate, Outbox};
use crate::clock::Time;
use crate::ledger::Volume;

pub const MAX_PRODUCE_VERSION: i16 = 13;
pub(super) const FLEXIBLE_FROM: i16 = 9;
pub(super) const TOPIC_ID_FROM: i16 = 13;

const CORRELATION_ID_AT: usize = 8;
const ACKS_ALL: i16 = -1;
const TIMEOUT_MS: i32 = 30_000;

pub struct RequestTemplate {
    pub(super) version: i16,
    batch: Rc<BatchTemplate>,
    /// From the frame's length to the topic's name or id.
    opening: Vec<u8>,
    batch_length: Vec<u8>,
    /// What each batch adds to a request.
    partition_bytes: usize,
}

impl RequestTemplate {
    /// Requests for copies of `batch`, to be acknowledged by all replicas.
    pub fn new(topic: &TopicMetadata, version: i16, batch: Rc<BatchTemplate>) -> Self {
        let flexible = version >= FLEXIBLE_FROM;

        let mut opening = vec![0; LENGTH_BYTES];
        opening.put_i16(ApiKey::Produce as i16);
        opening.put_i16(version);
        opening.put_i32(0);
        opening.put_i16(CLIENT_ID.len() as i16);
        opening.put_slice(CLIENT_ID.as_bytes());
        // A null transactional id, after the header's empty tags where there are tags.
        opening.put_slice(if flexible { &[0, 0] } else { &[0xff, 0xff] });
        opening.put_i16(ACKS_ALL);
        opening.put_i32(TIMEOUT_MS);
        put_length(&mut opening, 1, flexible);
        if version >= TOPIC_ID_FROM {
            opening.put_slice(topic.id.as_bytes());
        } else {
            if flexible {
                put_length(&mut opening, topic.name.len(), flexible);
            } else {
                opening.put_i16(topic.name.len() as i16);
            }
            opening.put_slice(topic.name.as_bytes());
        }

        let mut batch_length = Vec::new();
        put_length(&mut batch_length, batch.batch_bytes(), flexible);
        let tags = usize::from(flexible);
        Self {
            version,
            partition_bytes: size_of::<i32>() + batch_length.len() + batch.batch_bytes() + tags,
            batch,
            opening,
            batch_length,
        }
    }

    pub fn volume(&self, batches: usize) -> Volume {
        let Volume { records, bytes } = self.batch.volume();
        Volume {
            records: records * batches as u64,
            bytes: bytes * batches as u64,
        }
    }

    /// Queues one request. `batches` gives `count` partitions, each with a first sequence number.
    pub fn write(
        &self,
        correlation_id: i32,
        producer: ProducerIdentity,
        due: Time,
        count: usize,
        batches: impl Iterator<Item = (i32, i32)>,
        out: &mut Outbox,
    ) {
        let flexible = self.version >= FLEXIBLE_FROM;
        let buffer = out.buffer();
        let start = buffer.len();
        buffer.extend_from_slice(&self.opening);
        put_length(buffer, count, flexible);
        let opening = &mut buffer[start..];
        let rest = count * self.partition_bytes + 2 * usize::from(flexible);
        let payload_bytes = (opening.len() - LENGTH_BYTES + rest) as u32;
        opening[..LENGTH_BYTES].copy_from_slice(&payload_bytes.to_be_bytes());
        opening[CORRELATION_ID_AT..][..4].copy_from_slice(&correlation_id.to_be_bytes());
        for (partition, sequence) in batches {
            out.buffer().put_i32(partition);
            out.buffer().extend_from_slice(&self.batch_length);
            self.batch.stamp(producer, sequence, due, out);
            if flexible {
                out.buffer().put_u8(0);
            }
        }
        if flexible {
            // The empty tags of the topic and of the request.
            out.buffer().put_slice(&[0, 0]);
        }
    }
}

fn put_length(out: &mut impl BufMut, length: usize, flexible: bool) {
    if !flexible {
        return out.put_u32(length as u32);
    }
    let mut rest = length + 1;
    while rest >= 0x80 {
        out.put_u8(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.put_u8(rest as u8);
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::ProduceRequest;
    use kafka_protocol::records::RecordBatchDecoder;

    use super::*;

    #[test]
    fn every_version_decodes_to_what_was_meant() {
        let topic = TopicMetadata {
            name: "t".repeat(200),
            id: uuid::Uuid::from_u128(7),
            leaders: Vec::new(),
        };
        let batch = Rc::new(BatchTemplate::new(3, 500, &mut fastrand::Rng::with_seed(1)));
        let producer = ProducerIdentity { id: 1, epoch: 0 };
        for version in 3..=MAX_PRODUCE_VERSION {
            let template = RequestTemplate::new(&topic, version, batch.clone());
            let mut out = Outbox::default();
            let batches = (0..130).map(|index| (index, index * 10));
            template.write(42, producer, Time(0), 130, batches, &mut out);

            let [(42, request)] = &out.take_requests::<ProduceRequest>(version)[..] else {
                panic!("v{version} is not one request with its correlation id");
            };
            assert_eq!((request.acks, &request.transactional_id), (-1, &None));
            let sent = &request.topic_data[0];
            if version >= 13 {
                assert_eq!(sent.topic_id, topic.id);
            } else {
                assert_eq!(sent.name.as_str(), topic.name);
            }
            assert_eq!(sent.partition_data.len(), 130);
            for (index, partition) in (0..).zip(&sent.partition_data) {
                let batch = RecordBatchDecoder::decode(&mut partition.records.clone().unwrap());
                assert_eq!(partition.index, index);
                assert_eq!(batch.unwrap().records[0].sequence, index * 10);
            }
        }
    }
}
