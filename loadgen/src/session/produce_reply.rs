//! Produce replies, v3-13, read without allocating.
//!
//! The general decoder builds vectors and maps for every reply, and a flat-out run takes
//! hundreds of thousands a second. No length here is trusted: a loop ends when the bytes do.

use dhara_net::varint;

use super::produce_request::{FLEXIBLE_FROM, TOPIC_ID_FROM};

const LOG_START_OFFSET_FROM: i16 = 5;
const RECORD_ERRORS_FROM: i16 = 8;

#[derive(Debug, PartialEq, Eq)]
pub struct ProduceReply {
    pub correlation_id: i32,
    /// How many partitions it answers for.
    pub partitions: usize,
    /// Each partition that failed, and its code.
    pub errors: Vec<(i32, i16)>,
}

/// `None` if the payload is malformed.
pub fn parse(payload: &[u8], version: i16) -> Option<ProduceReply> {
    let mut reader = Reader {
        rest: payload,
        flexible: version >= FLEXIBLE_FROM,
    };
    let mut reply = ProduceReply {
        correlation_id: i32::from_be_bytes(reader.take()?),
        partitions: 0,
        errors: Vec::new(),
    };
    reader.skip_tags()?;
    for _ in 0..reader.array_length()? {
        if version >= TOPIC_ID_FROM {
            reader.skip(size_of::<uuid::Uuid>())?;
        } else {
            reader.skip_string()?;
        }
        for _ in 0..reader.array_length()? {
            reply.partitions += 1;
            match partition_error(&mut reader, version)? {
                (_, 0) => {}
                error => reply.errors.push(error),
            }
        }
        reader.skip_tags()?;
    }
    let _throttle_time_ms = reader.take::<4>()?;
    reader.skip_tags()?;
    reader.rest.is_empty().then_some(reply)
}

fn partition_error(reader: &mut Reader, version: i16) -> Option<(i32, i16)> {
    let index = i32::from_be_bytes(reader.take()?);
    let code = i16::from_be_bytes(reader.take()?);
    let _base_offset_and_append_time = reader.take::<16>()?;
    if version >= LOG_START_OFFSET_FROM {
        reader.skip(size_of::<i64>())?;
    }
    if version >= RECORD_ERRORS_FROM {
        for _ in 0..reader.array_length()? {
            let _batch_index = reader.take::<4>()?;
            reader.skip_string()?;
            reader.skip_tags()?;
        }
        reader.skip_string()?;
    }
    reader.skip_tags()?;
    Some((index, code))
}

struct Reader<'a> {
    rest: &'a [u8],
    flexible: bool,
}

impl Reader<'_> {
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (field, rest) = self.rest.split_first_chunk()?;
        self.rest = rest;
        Some(*field)
    }

    fn skip(&mut self, bytes: usize) -> Option<()> {
        self.rest = self.rest.get(bytes..)?;
        Some(())
    }

    fn varint(&mut self) -> Option<usize> {
        Some(varint::take(&mut self.rest).ok()? as usize)
    }

    /// Null counts as empty.
    fn array_length(&mut self) -> Option<usize> {
        Some(if self.flexible {
            self.varint()?.saturating_sub(1)
        } else {
            i32::from_be_bytes(self.take()?).max(0) as usize
        })
    }

    fn skip_string(&mut self) -> Option<()> {
        let length = if self.flexible {
            self.varint()?.saturating_sub(1)
        } else {
            i16::from_be_bytes(self.take()?).max(0) as usize
        };
        self.skip(length)
    }

    fn skip_tags(&mut self) -> Option<()> {
        if self.flexible {
            for _ in 0..self.varint()? {
                let _tag = self.varint()?;
                let length = self.varint()?;
                self.skip(length)?;
            }
        }
        Some(())
    }
}

#[cfg(test)]
pub mod tests {
    use kafka_protocol::messages::produce_response::{
        BatchIndexAndErrorMessage, LeaderIdAndEpoch, PartitionProduceResponse, TopicProduceResponse,
    };
    use kafka_protocol::messages::{ProduceResponse, ResponseHeader};
    use kafka_protocol::protocol::{Encodable, HeaderVersion};

    use super::*;
    use crate::session::MAX_PRODUCE_VERSION;

    /// A reply with each partition's code, and every optional field on a failure.
    pub fn encode(correlation_id: i32, codes: &[(i32, i16)], version: i16) -> Vec<u8> {
        let partitions = codes.iter().map(|&(index, code)| {
            let mut partition = PartitionProduceResponse::default()
                .with_index(index)
                .with_error_code(code);
            if code != 0 && version >= 8 {
                partition.error_message = Some("why".repeat(60).into());
                partition.record_errors = vec![BatchIndexAndErrorMessage::default()];
            }
            if code != 0 && version >= 10 {
                partition.current_leader = LeaderIdAndEpoch::default().with_leader_epoch(4);
            }
            partition
        });
        let mut topic = TopicProduceResponse::default();
        topic.partition_responses = partitions.collect();
        if version < 13 {
            topic.name = dhara_net::client::topic_name("topic");
        }
        let mut payload = Vec::new();
        let header = ResponseHeader::default().with_correlation_id(correlation_id);
        header
            .encode(&mut payload, ProduceResponse::header_version(version))
            .unwrap();
        let body = ProduceResponse::default().with_responses(vec![topic]);
        body.encode(&mut payload, version).unwrap();
        payload
    }

    #[test]
    fn every_version_is_read_whole_or_not_at_all() {
        for version in 3..=MAX_PRODUCE_VERSION {
            let payload = encode(9, &[(0, 0), (5, 6), (2, 0), (3, 87)], version);
            let expected = ProduceReply {
                correlation_id: 9,
                partitions: 4,
                errors: vec![(5, 6), (3, 87)],
            };
            assert_eq!(parse(&payload, version), Some(expected), "v{version}");
            for cut in 0..payload.len() {
                assert_eq!(
                    parse(&payload[..cut], version),
                    None,
                    "v{version} cut at {cut}"
                );
            }
            assert_eq!(parse(&[&payload[..], &[0]].concat(), version), None);
        }
    }

    #[test]
    fn a_lying_count_is_malformed() {
        assert_eq!(parse(&[0, 0, 0, 1, 0x7f, 0xff, 0xff, 0xff], 3), None);
        assert_eq!(
            parse(&[0, 0, 0, 1, 0, 0xff, 0xff, 0xff, 0xff, 0x07], 13),
            None
        );
    }
}
