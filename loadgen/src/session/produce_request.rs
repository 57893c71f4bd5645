//! Produce requests, v3-13, put together from bytes that were encoded once.
//!
//! The general encoder would copy every batch. Here a request is a fixed opening, with its
//! length and correlation id patched in, and a batch for each partition.

use bytes::BufMut;
use dhara_net::client::TopicMetadata;
use dhara_net::client::wire::{CLIENT_ID, LENGTH_BYTES};
use kafka_protocol::messages::ApiKey;

use super::window::Batch;
use super::{Outbox, Source};
use crate::clock::Time;
use crate::workload::Acks;

pub const MAX_PRODUCE_VERSION: i16 = 13;
pub(super) const FLEXIBLE_FROM: i16 = 9;
pub(super) const TOPIC_ID_FROM: i16 = 13;

const CORRELATION_ID_AT: usize = 8;
const TIMEOUT_MS: i32 = 30_000;

pub struct RequestTemplate {
    pub(super) version: i16,
    pub(super) acks: Acks,
    /// From the frame's length to the topic's name or id.
    opening: Vec<u8>,
}

impl RequestTemplate {
    pub fn new(
        topic: &TopicMetadata,
        version: i16,
        acks: Acks,
        transactional_id: Option<&str>,
    ) -> Self {
        let flexible = version >= FLEXIBLE_FROM;

        let mut opening = vec![0; LENGTH_BYTES];
        opening.put_i16(ApiKey::Produce as i16);
        opening.put_i16(version);
        opening.put_i32(0);
        opening.put_i16(CLIENT_ID.len() as i16);
        opening.put_slice(CLIENT_ID.as_bytes());
        if flexible {
            // The header's empty tags.
            opening.put_u8(0);
        }
        put_string(&mut opening, transactional_id, flexible);
        opening.put_i16(acks as i16);
        opening.put_i32(TIMEOUT_MS);
        put_length(&mut opening, 1, flexible);
        if version >= TOPIC_ID_FROM {
            opening.put_slice(topic.id.as_bytes());
        } else {
            put_string(&mut opening, Some(&topic.name), flexible);
        }
        Self {
            version,
            acks,
            opening,
        }
    }

    /// Queues one request, of `count` of `source`'s batches that were due at `due`.
    pub(super) fn write<'a>(
        &self,
        correlation_id: i32,
        source: &Source,
        due: Time,
        count: usize,
        batches: impl Iterator<Item = &'a Batch> + Clone,
        out: &mut Outbox,
    ) {
        let flexible = self.version >= FLEXIBLE_FROM;
        let buffer = out.buffer();
        let start = buffer.len();
        buffer.extend_from_slice(&self.opening);
        put_length(buffer, count, flexible);
        let opening = &mut buffer[start..];
        let tags = usize::from(flexible);
        let sizes = batches.clone().map(|batch| source.batch_bytes(batch));
        let framed = |bytes| size_of::<i32>() + length_bytes(bytes, flexible) + bytes + tags;
        let rest = sizes.map(framed).sum::<usize>() + 2 * tags;
        let payload_bytes = (opening.len() - LENGTH_BYTES + rest) as u32;
        opening[..LENGTH_BYTES].copy_from_slice(&payload_bytes.to_be_bytes());
        opening[CORRELATION_ID_AT..][..4].copy_from_slice(&correlation_id.to_be_bytes());
        for batch in batches {
            out.buffer().put_i32(batch.partition);
            put_length(out.buffer(), source.batch_bytes(batch), flexible);
            source.put(batch, due, out);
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

fn put_string(out: &mut Vec<u8>, text: Option<&str>, flexible: bool) {
    match (text, flexible) {
        (None, true) => out.put_u8(0),
        (None, false) => out.put_i16(-1),
        (Some(text), true) => put_length(out, text.len(), flexible),
        (Some(text), false) => out.put_i16(text.len() as i16),
    }
    out.put_slice(text.unwrap_or_default().as_bytes());
}

fn length_bytes(length: usize, flexible: bool) -> usize {
    match flexible {
        true => 1 + (length + 1).ilog2() as usize / 7,
        false => size_of::<u32>(),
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
    use crate::session::producer::tests::copying_source;
    use crate::workload::{Name, Workload};

    #[test]
    fn every_version_decodes_to_what_was_meant() {
        let topic = TopicMetadata {
            name: "t".repeat(200),
            id: uuid::Uuid::from_u128(7),
            leaders: Vec::new(),
        };
        let workload = Workload {
            batches_per_request: 130,
            records_per_batch: 3,
            record_bytes: 500,
            ..Workload::named(Name::Bulk)
        };
        for version in 3..=MAX_PRODUCE_VERSION {
            let id = (version % 2 == 0).then_some("ours");
            let template = RequestTemplate::new(&topic, version, Acks::Leader, id);
            let (mut out, mut batches) = (Outbox::default(), Vec::new());
            let mut source = copying_source(&workload, 130);
            source.make(Time(0), &mut Vec::new());
            source.make(Time(0), &mut batches);
            template.write(42, &source, Time(0), 130, batches.iter(), &mut out);

            let [(42, request)] = &out.take_requests::<ProduceRequest>(version)[..] else {
                panic!("v{version} is not one request with its correlation id");
            };
            let sent_id = request.transactional_id.as_ref().map(|id| id.as_str());
            assert_eq!((request.acks, sent_id), (1, id));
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
                assert_eq!(batch.unwrap().records[0].sequence, 3);
            }
        }
    }
}
