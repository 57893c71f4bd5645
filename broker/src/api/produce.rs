//! Produce, v3-13.
//!
//! Batches are validated here, on the connection's shard, and each owner gets one message with its
//! batches. A client that has the wrong node is told the leader (KIP-951), and need not ask for it.
//!
//! Recompression can make a request a thousand times larger. So when the memory for that is spent,
//! the batches so far go ahead, and the rest wait until some have been answered.

use std::any::Any;
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;
use dhara_net::budget::Permit;
use dhara_net::server::Reply;
use dhara_replication::metadata::{Operation, Traffic};
use dhara_replication::partitions::{Acks, Append, AppendResult};
use dhara_storage::batch::{self, Batch, Codec, Header, Refusal, RefusalKind, Rules};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_response::{
    BatchIndexAndErrorMessage, NodeEndpoint, PartitionProduceResponse, TopicProduceResponse,
};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse, TopicName};
use kafka_protocol::protocol::{StrBytes, VersionRange};
use uuid::Uuid;

use super::cluster::Cluster;
use super::leader_hints::Hints;
use super::request::{ELEMENT_BYTES, Envelope};
use super::scatter::{Gather, Scatter};
use super::{Fault, Request, transactions};
use crate::access::On;
use crate::shard::{Served, Shard, TopicId, Visit};
use crate::{clock, executor};

pub const VERSIONS: VersionRange = VersionRange { min: 3, max: 13 };

const FIRST_WITH_STORAGE_ERROR: i16 = 4;
const FIRST_WITH_ZSTD: i16 = 7;
const FIRST_WITH_LEADER_HINTS: i16 = 10;
const FIRST_WITH_ABORTABLE: i16 = 11;
const FIRST_THAT_ADDS_PARTITIONS: i16 = 12;
const FIRST_WITH_TOPIC_IDS: i16 = 13;
/// The refusals in one response that say more than their code.
const MAX_EXPLAINED: usize = 100;

/// A request whose batches are with their owners.
pub struct Pending {
    envelope: Envelope,
    /// Each topic, with how many of `partitions` are its own.
    topics: Vec<(TopicProduceResponse, usize)>,
    partitions: Vec<PartitionProduceResponse>,
    answers: Gather<AppendResult>,
    wants_reply: bool,
    throttle_ms: i32,
    permit: Permit,
}

enum Rejection {
    Code(ResponseError),
    Batch(Refusal),
}

impl From<ResponseError> for Rejection {
    fn from(error: ResponseError) -> Self {
        Self::Code(error)
    }
}

/// A request's batches on their way to their owners.
struct Dispatch<'a> {
    visit: &'a Visit,
    frame_permit: &'a Rc<Permit>,
    acks: Acks,
    timeout_ms: u64,
    unsent: Scatter<Append>,
    /// For those of them that were recompressed.
    recompressed: Option<Permit>,
    answers: Gather<AppendResult>,
}

impl Dispatch<'_> {
    /// Waits until one more batch may be recompressed. It keeps no batch back while it waits.
    async fn make_room(&mut self) {
        let budget = &self.visit.budgets.recompressed;
        if budget.try_acquire(0).is_none() {
            self.send();
            budget.acquire(0).await;
        }
    }

    fn push(&mut self, place: usize, append: Append, is_recompressed: bool) {
        if is_recompressed {
            let budget = &self.visit.budgets.recompressed;
            let permit = self.recompressed.get_or_insert_with(|| budget.take(0));
            permit.overdraw(append.batch.body.len());
        }
        (self.unsent).push(self.visit.owner(append.key), place, append);
    }

    fn send(&mut self) {
        let (visit, acks, timeout_ms) = (self.visit, self.acks, self.timeout_ms);
        let frame_permit = Rc::clone(self.frame_permit);
        let permits: Rc<dyn Any> = match self.recompressed.take() {
            Some(recompressed) => Rc::new((frame_permit, recompressed)),
            None => frame_permit,
        };
        let appends = std::mem::replace(&mut self.unsent, Scatter::new(0, 1));
        self.answers.add(appends.send(|owner, appends| {
            let answer = visit.ask(owner, move |owner, responder| {
                (owner.partitions()).produce(
                    appends,
                    acks,
                    timeout_ms,
                    responder.call(),
                    clock::now(),
                );
            });
            answer.lending(&permits)
        }));
    }
}

/// Sends a request's batches to their owners. Once this returns, their place in each log's order is
/// fixed, so the connection may go on to its next request.
pub async fn begin(visit: &Visit, request: Request) -> Result<Pending, Fault> {
    visit.bucket(Traffic::Produce, &request.client_id).await;
    let throttle_ms = visit.charge(Traffic::Produce, request.bytes());
    let (mut body, mut permit): (ProduceRequest, _) = request.decode(visit).await?;
    let (version, now_ms) = (request.envelope.version, clock::wall_ms());
    let count = body
        .topic_data
        .iter()
        .map(|topic| topic.partition_data.len())
        .sum();
    let mut dispatch = Dispatch {
        visit,
        frame_permit: &request.frame_permit,
        acks: if body.acks == -1 {
            Acks::All
        } else {
            Acks::Leader
        },
        timeout_ms: body.timeout_ms.max(0) as u64,
        unsent: Scatter::new(count, visit.node.places.shards),
        recompressed: None,
        answers: Gather::default(),
    };
    let (mut topics, mut partitions, mut explained) = (Vec::new(), Vec::with_capacity(count), 0);
    let admitted = check_transaction(visit, &body);
    let may_add = version >= FIRST_THAT_ADDS_PARTITIONS;
    let claim = (body.transactional_id.as_ref()).map(|id| transactions::claim(visit, id, may_add));
    for topic in std::mem::take(&mut body.topic_data) {
        let served = admitted.and_then(|()| {
            visit.topic_for(
                Operation::Write,
                topic_id(&topic.name, topic.topic_id, version),
            )
        });
        // A copy, so that the frame's memory is free as soon as its batches are appended.
        let name = TopicName(StrBytes::from_string(topic.name.to_string()));
        permit.overdraw(name.len());
        let named = TopicProduceResponse::default()
            .with_name(name)
            .with_topic_id(topic.topic_id);
        topics.push((named, topic.partition_data.len()));
        for data in topic.partition_data {
            let mut response = PartitionProduceResponse::default()
                .with_index(data.index)
                .with_base_offset(-1);
            let is_recompressed =
                (served.as_ref()).is_ok_and(|it| recompresses(it, data.records.as_ref()));
            if is_recompressed {
                dispatch.make_room().await;
            }
            let append = served
                .as_ref()
                .map_err(|error| Rejection::from(*error))
                .and_then(|served| {
                    let key = served.key(data.index)?;
                    if !(-1..=1).contains(&body.acks) {
                        return Err(ResponseError::InvalidRequiredAcks.into());
                    }
                    let batch = check(visit, served, data.records, version, now_ms)?;
                    let claim = claim
                        .clone()
                        .filter(|_| batch.header.is_transactional())
                        .transpose()?;
                    Ok(Append { key, batch, claim })
                });
            let may_have_inflated = match append {
                Ok(append) => {
                    let codec = append.batch.header.codec();
                    dispatch.push(partitions.len(), append, is_recompressed);
                    is_recompressed || codec != Some(Codec::None)
                }
                Err(Rejection::Code(error)) => {
                    response.error_code = error.code();
                    false
                }
                Err(Rejection::Batch(refusal)) => {
                    explained += 1;
                    refuse(&mut response, refusal, explained <= MAX_EXPLAINED);
                    permit.overdraw(response.record_errors.len() * ELEMENT_BYTES);
                    true
                }
            };
            partitions.push(response);
            if may_have_inflated {
                executor::yield_if_needed().await;
            }
        }
    }
    dispatch.send();
    let answers = dispatch.answers;
    Ok(Pending {
        envelope: request.envelope,
        topics,
        partitions,
        answers,
        wants_reply: body.acks != 0,
        throttle_ms,
        permit,
    })
}

fn topic_id(name: &str, id: Uuid, version: i16) -> TopicId<'_> {
    match version {
        FIRST_WITH_TOPIC_IDS.. => TopicId::Id(id),
        _ => TopicId::Name(name),
    }
}

/// Without the right to its transaction, every partition of a request is refused.
fn check_transaction(visit: &Visit, request: &ProduceRequest) -> Result<(), ResponseError> {
    let partitions = (request.topic_data.iter()).flat_map(|topic| &topic.partition_data);
    let mut headers = partitions.filter_map(|data| Header::peek(data.records.as_ref()?));
    if headers.any(Header::is_transactional) {
        let id = (request.transactional_id.as_ref())
            .ok_or(ResponseError::TransactionalIdAuthorizationFailed)?;
        visit.check(Operation::Write, On::Transaction(id))?;
    }
    Ok(())
}

fn recompresses(topic: &Served, records: Option<&Bytes>) -> bool {
    topic.settings.compression.is_some_and(|target| {
        let header = records.and_then(|records| Header::peek(records));
        header.is_some_and(|header| header.codec() != Some(target.codec))
    })
}

fn check(
    shard: &Shard,
    topic: &Served,
    records: Option<Bytes>,
    version: i16,
    now_ms: i64,
) -> Result<Batch, Rejection> {
    if topic.is_internal() {
        return Err(ResponseError::InvalidTopicException.into());
    }
    let (settings, sizing) = (&topic.settings, &shard.node.sizing);
    let rules = Rules {
        // Followers take no batch that could not have been sent.
        max_batch_bytes: settings.max_message_bytes.min(sizing.frame_bytes),
        max_inflated_bytes: sizing.scratch_bytes,
        require_keys: settings.compacted,
        log_append_time: settings.log_append_time,
        timestamp_before_max_ms: settings.timestamp_before_max_ms,
        timestamp_after_max_ms: settings.timestamp_after_max_ms,
        allow_zstd: version >= FIRST_WITH_ZSTD,
        compression: settings.compression,
    };
    let batch =
        batch::validate(records.unwrap_or_default(), &rules, now_ms).map_err(Rejection::Batch)?;
    if batch.header.is_transactional() && batch.header.producer_id() < 0 {
        Err(ResponseError::InvalidProducerIdMapping.into())
    } else if batch.header.total_bytes() > settings.segment_bytes as usize {
        Err(ResponseError::RecordListTooLarge.into())
    } else {
        Ok(batch)
    }
}

fn refuse(response: &mut PartitionProduceResponse, refusal: Refusal, explain: bool) {
    let error = match refusal.kind {
        RefusalKind::Corrupt => ResponseError::CorruptMessage,
        RefusalKind::InvalidRecord => ResponseError::InvalidRecord,
        RefusalKind::TooLarge => ResponseError::MessageTooLarge,
        RefusalKind::InvalidTimestamp => ResponseError::InvalidTimestamp,
        RefusalKind::UnsupportedCodec => ResponseError::UnsupportedCompressionType,
    };
    response.error_code = error.code();
    if explain {
        let record_error = |(index, message): (i32, String)| {
            BatchIndexAndErrorMessage::default()
                .with_batch_index(index)
                .with_batch_index_error_message(Some(message.into()))
        };
        response.error_message = Some(refusal.message.into());
        response.record_errors = refusal.records.into_iter().map(record_error).collect();
    }
}

impl Pending {
    /// Ready once every owner has answered.
    pub fn poll(&mut self, shard: &Shard, cx: &mut Context<'_>) -> Poll<()> {
        let knows_storage_error = self.envelope.version >= FIRST_WITH_STORAGE_ERROR;
        let knows_abortable = self.envelope.version >= FIRST_WITH_ABORTABLE;
        self.answers.poll(cx, |place, result| {
            let response = &mut self.partitions[place];
            match result {
                Ok(appended) => {
                    response.base_offset = appended.base_offset;
                    response.log_append_time_ms = appended.append_time_ms;
                    response.log_start_offset = appended.log_start_offset;
                }
                Err(ResponseError::KafkaStorageError) if !knows_storage_error => {
                    response.error_code = ResponseError::NotLeaderOrFollower.code();
                }
                Err(error) => {
                    response.error_code =
                        transactions::for_version(shard.hedge(error), knows_abortable).code()
                }
            }
        })
    }

    /// Adds the response to `reply`, and gives the permit for its memory. With acks=0 there is no
    /// response, and closing the connection is the only way to report a failure.
    pub fn finish(mut self, visit: &Visit, reply: &mut Reply) -> (Permit, Result<(), Fault>) {
        let codes = self.partitions.iter().map(|it| it.error_code);
        visit.count_errors(self.envelope.api, codes);
        if !self.wants_reply {
            let error =
                (self.partitions.iter()).find_map(|p| ResponseError::try_from_code(p.error_code));
            let fault = |error| {
                self.envelope
                    .fault(format_args!("an acks=0 write failed with {error}"))
            };
            return (self.permit, error.map(fault).map_or(Ok(()), Err));
        }
        let mut response = ProduceResponse::default().with_throttle_time_ms(self.throttle_ms);
        for (topic, count) in self.topics.into_iter().rev() {
            let own = match self.partitions.len() - count {
                0 => std::mem::take(&mut self.partitions),
                first => self.partitions.split_off(first),
            };
            response.responses.push(topic.with_partition_responses(own));
        }
        response.responses.reverse();
        if self.envelope.version >= FIRST_WITH_LEADER_HINTS {
            name_leaders(visit, &mut response, self.envelope.version);
        }
        (self.permit, self.envelope.encode(&response, reply))
    }
}

fn name_leaders(visit: &Visit, response: &mut ProduceResponse, version: i16) {
    let mut hints = Hints::default();
    for topic in &mut response.responses {
        let named = topic_id(&topic.name, topic.topic_id, version);
        for partition in &mut topic.partition_responses {
            let error = ResponseError::try_from_code(partition.error_code);
            if let Some(leader) = hints.name(visit, (named, partition.index), error) {
                partition.current_leader.leader_id = leader.node.into();
                partition.current_leader.leader_epoch = leader.epoch;
            }
        }
    }
    let endpoints = hints.0.into_iter().map(|(node, address)| {
        NodeEndpoint::default()
            .with_node_id(node.into())
            .with_host(address.host)
            .with_port(address.port)
            .with_rack(address.rack)
    });
    response.node_endpoints = endpoints.collect();
}
