//! Encodes a Fetch response. The library's encoder would copy every record, and cannot refer to a
//! file, so the fields are written here and the records attached between them.

use bytes::BufMut;
use dhara_net::server::Reply;
use kafka_protocol::ResponseError::{
    self, TopicAuthorizationFailed, UnknownTopicId, UnknownTopicOrPartition,
};

use super::{Fetched, Topic, Wanted};
use crate::api::leader_hints::Hints;
use crate::coordinator::wire::Put;

const FIRST_WITH_LOG_START: i16 = 5;
const FIRST_WITH_STORAGE_ERROR: i16 = 6;
const FIRST_WITH_SESSIONS: i16 = 7;
const FIRST_WITH_PREFERRED_REPLICA: i16 = 11;
const FIRST_FLEXIBLE: i16 = 12;

/// What a response says beside its partitions.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub version: i16,
    /// Only a reader of committed records gets the list of aborted transactions.
    pub lists_aborted: bool,
    pub error: Option<ResponseError>,
    pub session_id: i32,
    pub throttle_ms: i32,
}

fn compact(out: &mut Vec<u8>) -> Put<'_> {
    Put {
        out,
        is_compact: true,
    }
}

impl Shape {
    /// The length of an array or of records, or none for null.
    fn put_length(self, fields: &mut Vec<u8>, length: Option<usize>) {
        match self.version {
            FIRST_FLEXIBLE.. => _ = compact(fields).varint(length.map_or(0, |length| length + 1)),
            _ => fields.put_i32(length.map_or(-1, |length| length as i32)),
        }
    }

    fn put_no_tags(self, fields: &mut Vec<u8>) {
        if self.version >= FIRST_FLEXIBLE {
            fields.push(0);
        }
    }

    fn put_topic(self, fields: &mut Vec<u8>, topic: &Topic) {
        match topic {
            Topic::Id(id) => fields.put_slice(id.as_bytes()),
            Topic::Name(name) if self.version >= FIRST_FLEXIBLE => _ = compact(fields).text(name),
            Topic::Name(name) => {
                fields.put_i16(name.len() as i16);
                fields.put_slice(name.as_bytes());
            }
        }
    }

    fn put_partition(
        self,
        reply: &mut Reply,
        index: i32,
        Fetched {
            status,
            records,
            aborted,
            leader,
        }: &Fetched,
    ) {
        let fields = &mut reply.fields;
        fields.put_i32(index);
        fields.put_i16(match status.error {
            Some(ResponseError::KafkaStorageError) if self.version < FIRST_WITH_STORAGE_ERROR => {
                ResponseError::NotLeaderOrFollower.code()
            }
            error => error.map_or(0, |error| error.code()),
        });
        fields.put_i64(status.high_watermark);
        fields.put_i64(status.last_stable_offset);
        if self.version >= FIRST_WITH_LOG_START {
            fields.put_i64(status.log_start_offset);
        }
        let has_list = match status.error {
            None => self.lists_aborted && status.divergence.is_none(),
            // Kafka's is empty, and not null, where it never got as far as a log.
            Some(UnknownTopicOrPartition | UnknownTopicId | TopicAuthorizationFailed) => true,
            Some(_) => false,
        };
        self.put_length(fields, has_list.then_some(aborted.len()));
        for transaction in aborted {
            fields.put_i64(transaction.producer_id);
            fields.put_i64(transaction.first_offset);
            self.put_no_tags(fields);
        }
        if self.version >= FIRST_WITH_PREFERRED_REPLICA {
            fields.put_i32(status.nearer_replica.unwrap_or(-1));
        }
        // Empty and never null, which some clients cannot read.
        self.put_length(
            fields,
            Some(records.as_ref().map_or(0, |part| part.bytes())),
        );
        if let Some(part) = records {
            reply.attach(part.clone());
        }
        let fields = &mut reply.fields;
        let divergence = status.divergence.filter(|_| self.version >= FIRST_FLEXIBLE);
        match (divergence, leader) {
            (Some(position), _) => {
                // One tagged field: tag 0, of 13 bytes.
                fields.put_slice(&[1, 0, 13]);
                fields.put_i32(position.leader_epoch);
                fields.put_i64(position.offset);
                self.put_no_tags(fields);
            }
            (None, Some(leader)) => {
                // One tagged field: tag 1, of 9 bytes.
                fields.put_slice(&[1, 1, 9]);
                fields.put_i32(leader.node);
                fields.put_i32(leader.epoch);
                self.put_no_tags(fields);
            }
            (None, None) => self.put_no_tags(fields),
        }
    }

    /// The response's own tagged fields.
    fn put_hints(self, fields: &mut Vec<u8>, Hints(addresses): &Hints) {
        if addresses.is_empty() {
            return self.put_no_tags(fields);
        }
        compact(fields).only_tag(0, |put| {
            put.array(addresses, |put, (node, address)| {
                put.i32(*node)
                    .text(&address.host)
                    .i32(address.port)
                    .maybe_text(address.rack.as_deref())
                    .no_tags()
            });
        });
    }
}

pub(super) fn encode(shape: Shape, rows: &[(Wanted, Fetched)], hints: &Hints, reply: &mut Reply) {
    reply.fields.put_i32(shape.throttle_ms);
    if shape.version >= FIRST_WITH_SESSIONS {
        reply
            .fields
            .put_i16(shape.error.map_or(0, |error| error.code()));
        reply.fields.put_i32(shape.session_id);
    }
    let topics = || rows.chunk_by(|a, b| a.0.topic == b.0.topic);
    shape.put_length(&mut reply.fields, Some(topics().count()));
    for partitions in topics() {
        shape.put_topic(&mut reply.fields, &partitions[0].0.topic);
        shape.put_length(&mut reply.fields, Some(partitions.len()));
        for (wanted, fetched) in partitions {
            shape.put_partition(reply, wanted.partition, fetched);
        }
        shape.put_no_tags(&mut reply.fields);
    }
    shape.put_hints(&mut reply.fields, hints);
}
