//! The requests that go through the general encoder, and their replies, as one type each.

use anyhow::{Context, Result};
use bytes::{Bytes, BytesMut};
use dhara_net::client::wire::{self, WireError};
use dhara_net::client::{Connection, Error};
use kafka_protocol::ResponseError::OperationNotAttempted;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    AddPartitionsToTxnRequest, ConsumerGroupHeartbeatRequest, EndTxnRequest,
    FindCoordinatorRequest, HeartbeatRequest, JoinGroupRequest, LeaveGroupRequest,
    OffsetCommitRequest, ProduceRequest, SyncGroupRequest, TopicName,
};
use kafka_protocol::protocol::Request;

/// The last version of Produce that names a topic by its name.
pub const PRODUCE_BY_NAME: i16 = 12;

/// An acks=all write of a batch to each partition named.
pub fn produce_request(
    topic: TopicName,
    batches: impl IntoIterator<Item = (i32, Bytes)>,
    timeout_ms: i32,
) -> ProduceRequest {
    let partitions = batches.into_iter().map(|(partition, batch)| {
        PartitionProduceData::default()
            .with_index(partition)
            .with_records(Some(batch))
    });
    let topic = TopicProduceData::default()
        .with_name(topic)
        .with_partition_data(partitions.collect());
    ProduceRequest::default()
        .with_acks(-1)
        .with_timeout_ms(timeout_ms)
        .with_topic_data(vec![topic])
}

/// The version to use of each API that the broker serves, by the API's key.
pub struct Versions(Vec<(i16, i16)>);

impl Versions {
    fn get(&self, key: i16) -> Option<i16> {
        let found = self.0.iter().find(|(served, _)| *served == key);
        found.map(|&(_, version)| version)
    }

    /// Uses no later version of an API than `max`.
    pub fn limit(&mut self, key: i16, max: i16) {
        for (_, version) in self.0.iter_mut().filter(|(served, _)| *served == key) {
            *version = max.min(*version);
        }
    }
}

/// A request that has been sent.
pub struct Awaited {
    version: i16,
    correlation_id: i32,
    decode: fn(Bytes, i16, i32) -> Result<Answer, WireError>,
}

impl Awaited {
    pub fn decode(self, payload: Bytes) -> Result<Answer, WireError> {
        (self.decode)(payload, self.version, self.correlation_id)
    }
}

macro_rules! exchanges {
    ($($api:ident: $request:ty,)*) => {
        #[derive(Clone, Debug)]
        pub enum Ask {
            $($api($request),)*
        }

        #[derive(Debug)]
        pub enum Answer {
            $($api(<$request as Request>::Response),)*
        }

        impl Versions {
            pub fn of(connection: &Connection) -> Self {
                let all = [$((<$request>::KEY, connection.version::<$request>().ok()),)*];
                let served = all.into_iter().filter_map(|(key, version)| Some((key, version?)));
                let mut versions = Self(served.collect());
                // v4 only moves the key into a list.
                versions.limit(FindCoordinatorRequest::KEY, 3);
                versions
            }
        }

        impl Ask {
            /// Asks, and waits for the answer.
            pub fn call(&self, connection: &mut Connection) -> Result<Answer, Error> {
                match self {
                    $(Self::$api(request) => connection.call(request).map(Answer::$api),)*
                }
            }

            /// Appends the request to `out` as one frame.
            pub fn encode(
                &self,
                versions: &Versions,
                correlation_id: i32,
                out: &mut BytesMut,
            ) -> Result<Awaited> {
                match self {
                    $(Self::$api(request) => {
                        let version = versions
                            .get(<$request>::KEY)
                            .context(concat!("the broker does not serve ", stringify!($api)))?;
                        wire::encode_request(request, version, correlation_id, out)?;
                        Ok(Awaited {
                            version,
                            correlation_id,
                            decode: |payload, version, id| {
                                wire::decode_reply::<$request>(payload, version, id)
                                    .map(Answer::$api)
                            },
                        })
                    })*
                }
            }
        }
    };
}

exchanges! {
    FindCoordinator: FindCoordinatorRequest,
    JoinGroup: JoinGroupRequest,
    SyncGroup: SyncGroupRequest,
    Heartbeat: HeartbeatRequest,
    LeaveGroup: LeaveGroupRequest,
    ConsumerGroupHeartbeat: ConsumerGroupHeartbeatRequest,
    OffsetCommit: OffsetCommitRequest,
    AddPartitionsToTxn: AddPartitionsToTxnRequest,
    Produce: ProduceRequest,
    EndTxn: EndTxnRequest,
}

impl Answer {
    /// The answer's own error code, or else the first of its partitions'.
    pub fn error_code(&self) -> i16 {
        // That is said of the partitions beside the one whose error tells the cause.
        let is_cause = |code: &i16| ![0, OperationNotAttempted.code()].contains(code);
        match self {
            Self::FindCoordinator(reply) => reply.error_code,
            Self::JoinGroup(reply) => reply.error_code,
            Self::SyncGroup(reply) => reply.error_code,
            Self::Heartbeat(reply) => reply.error_code,
            Self::ConsumerGroupHeartbeat(reply) => reply.error_code,
            Self::EndTxn(reply) => reply.error_code,
            Self::LeaveGroup(reply) => (reply.members.iter().map(|it| it.error_code))
                .find(is_cause)
                .unwrap_or(reply.error_code),
            Self::OffsetCommit(reply) => (reply.topics.iter())
                .flat_map(|topic| topic.partitions.iter().map(|it| it.error_code))
                .find(is_cause)
                .unwrap_or(0),
            Self::AddPartitionsToTxn(reply) => (reply.results_by_topic_v3_and_below.iter())
                .flat_map(|topic| &topic.results_by_partition)
                .map(|it| it.partition_error_code)
                .find(is_cause)
                .unwrap_or(reply.error_code),
            Self::Produce(reply) => (reply.responses.iter())
                .flat_map(|topic| topic.partition_responses.iter().map(|it| it.error_code))
                .find(is_cause)
                .unwrap_or(0),
        }
    }
}
