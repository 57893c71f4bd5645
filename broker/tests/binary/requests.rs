//! Raw requests for the tests of the protocol, and their replies boiled down to what is compared.

use std::fmt::Debug;
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use dhara_net::client::{Connection, Error, NewTopic, topic_name};
use dhara_storage::batch::{self, Builder, Codec, Header};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::list_offsets_response::ListOffsetsPartitionResponse;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::{
    DeleteRecordsRequest, FetchRequest, FetchResponse, ListOffsetsRequest, MetadataRequest,
    OffsetForLeaderEpochRequest, ProduceRequest, ProduceResponse, TopicName,
};
use tempfile::TempDir;
use uuid::Uuid;

pub use crate::broker::eventually as until;
use crate::broker::{Broker, PATIENCE, scratch};
use crate::traffic;
pub use crate::traffic::now_ms;

pub type Outcome<T> = Result<T, ResponseError>;

/// The last version of Produce and of Fetch that names topics, and the first that gives their ids.
pub const BY_NAME: i16 = 12;
pub const BY_ID: i16 = 13;
pub const LATEST: i64 = -1;
pub const EARLIEST: i64 = -2;

/// A broker on a folder of its own, and a connection to it.
pub fn start(flags: &[&str]) -> (TempDir, Broker, Connection) {
    let folder = scratch();
    let broker = Broker::start(folder.path(), flags);
    let client = broker.connect();
    (folder, broker, client)
}

/// Kills a broker with SIGKILL, and starts another on its folder.
pub fn crash(broker: Broker, flags: &[&str]) -> (Broker, Connection) {
    let folder = broker.folder.clone();
    drop(broker);
    let broker = Broker::start(&folder, flags);
    let client = broker.connect();
    (broker, client)
}

pub fn outcome<T>(code: i16, value: T) -> Outcome<T> {
    ResponseError::try_from_code(code).map_or(Ok(value), Err)
}

/// A batch with a record for each timestamp.
pub fn timed(codec: Codec, timestamps: &[i64]) -> Vec<u8> {
    let mut builder = Builder::new(codec);
    for &timestamp in timestamps {
        builder.push(timestamp, None, Some(b"value"));
    }
    builder.finish()
}

pub fn records(count: usize) -> Vec<u8> {
    timed(Codec::None, &vec![now_ms(); count])
}

/// A batch of one record, with a value of this size.
pub fn sized(bytes: usize) -> Vec<u8> {
    let mut builder = Builder::new(Codec::None);
    builder.push(now_ms(), None, Some(&vec![7; bytes])).finish()
}

#[derive(Clone)]
pub struct Topic {
    pub name: TopicName,
    pub id: Uuid,
}

impl Topic {
    pub fn create(client: &mut Connection, partitions: i32, configs: &[(&str, &str)]) -> Self {
        static CREATED: AtomicUsize = AtomicUsize::new(0);
        let name = format!("topic-{:04}", CREATED.fetch_add(1, Ordering::Relaxed));
        Self::create_as(client, &name, partitions, configs)
    }

    pub fn create_as(
        client: &mut Connection,
        name: &str,
        partitions: i32,
        configs: &[(&str, &str)],
    ) -> Self {
        let configure =
            |topic: NewTopic, (name, value): &(&str, &str)| topic.with_config(name, value);
        let new = configs
            .iter()
            .fold(NewTopic::new(name, partitions), configure);
        client.create_topic(&new).unwrap();
        let mut topic = Self {
            name: topic_name(name),
            id: Uuid::nil(),
        };
        topic.id = client.call(&topic.metadata()).unwrap().topics[0].topic_id;
        topic
    }

    pub fn missing() -> Self {
        Self {
            name: topic_name("missing"),
            id: Uuid::from_u128(77),
        }
    }

    pub fn metadata(&self) -> MetadataRequest {
        let topic = MetadataRequestTopic::default().with_name(Some(self.name.clone()));
        MetadataRequest::default().with_topics(Some(vec![topic]))
    }

    /// Writes a batch to each partition named, with acks=all.
    pub fn produce(&self, batches: &[(i32, &[u8])]) -> ProduceRequest {
        let partition = |&(index, batch): &(i32, &[u8])| {
            PartitionProduceData::default()
                .with_index(index)
                .with_records(Some(Bytes::copy_from_slice(batch)))
        };
        let topic = TopicProduceData::default()
            .with_name(self.name.clone())
            .with_topic_id(self.id)
            .with_partition_data(batches.iter().map(partition).collect());
        ProduceRequest::default()
            .with_acks(-1)
            .with_timeout_ms(PATIENCE.as_millis() as i32)
            .with_topic_data(vec![topic])
    }

    /// Reads each partition named from an offset, without a session, a limit or a wait.
    pub fn fetch(&self, offsets: &[(i32, i64)]) -> FetchRequest {
        let partition = |&(index, offset): &(i32, i64)| {
            FetchPartition::default()
                .with_partition(index)
                .with_fetch_offset(offset)
                .with_partition_max_bytes(i32::MAX)
        };
        let topic = FetchTopic::default()
            .with_topic(self.name.clone())
            .with_topic_id(self.id)
            .with_partitions(offsets.iter().map(partition).collect());
        let topics = Vec::from_iter((!offsets.is_empty()).then_some(topic));
        FetchRequest::default()
            .with_min_bytes(1)
            .with_topics(topics)
    }

    pub fn list_offsets(&self, index: i32, timestamp: i64) -> ListOffsetsRequest {
        let partition = ListOffsetsPartition::default()
            .with_partition_index(index)
            .with_timestamp(timestamp);
        let topic = ListOffsetsTopic::default()
            .with_name(self.name.clone())
            .with_partitions(vec![partition]);
        ListOffsetsRequest::default()
            .with_replica_id((-1).into())
            .with_topics(vec![topic])
    }

    pub fn delete_records(&self, index: i32, before: i64) -> DeleteRecordsRequest {
        traffic::deletion((&self.name, index), before)
    }

    /// Asks where an epoch of partition 0 ends.
    pub fn end_of_epoch(&self, epoch: i32) -> OffsetForLeaderEpochRequest {
        let partition = OffsetForLeaderPartition::default().with_leader_epoch(epoch);
        let topic = OffsetForLeaderTopic::default()
            .with_topic(self.name.clone())
            .with_partitions(vec![partition]);
        OffsetForLeaderEpochRequest::default()
            .with_replica_id((-1).into())
            .with_topics(vec![topic])
    }

    /// Writes a batch, and gives its offset.
    pub fn write(&self, client: &mut Connection, index: i32, batch: &[u8]) -> Outcome<i64> {
        written(&produced(
            client.call(&self.produce(&[(index, batch)])).unwrap(),
        ))
    }

    pub fn read(&self, client: &mut Connection, index: i32, offset: i64) -> PartitionData {
        fetched(client.call(&self.fetch(&[(index, offset)])).unwrap())
    }

    pub fn look_up(
        &self,
        client: &mut Connection,
        index: i32,
        timestamp: i64,
    ) -> ListOffsetsPartitionResponse {
        let mut response = client.call(&self.list_offsets(index, timestamp)).unwrap();
        only(only(std::mem::take(&mut response.topics)).partitions)
    }

    pub fn end(&self, client: &mut Connection, index: i32) -> i64 {
        let found = self.look_up(client, index, LATEST);
        outcome(found.error_code, found.offset).unwrap()
    }
}

pub fn only<T: Debug>(items: Vec<T>) -> T {
    let [item] = items.try_into().expect("exactly one");
    item
}

pub fn produced(response: ProduceResponse) -> PartitionProduceResponse {
    only(only(response.responses).partition_responses)
}

/// The offset of a write. Checks that a refusal has none.
pub fn written(partition: &PartitionProduceResponse) -> Outcome<i64> {
    if partition.error_code != 0 {
        assert_eq!(
            (partition.base_offset, partition.log_append_time_ms),
            (-1, -1)
        );
    }
    outcome(partition.error_code, partition.base_offset)
}

pub fn fetched(response: FetchResponse) -> PartitionData {
    only(only(response.responses).partitions)
}

/// The headers of a partition's batches. Checks that the records are there, and undamaged.
pub fn headers(partition: &PartitionData) -> Vec<Header> {
    let records = partition.records.as_ref().expect("records are never null");
    let checked = |(header, batch): (&Header, &[u8])| {
        assert!(batch::checksum_holds(batch));
        *header
    };
    batch::batches(records).map(checked).collect()
}

/// The base offsets of a partition's batches. Checks that an error comes with no offsets at all.
pub fn bases(partition: &PartitionData) -> Outcome<Vec<i64>> {
    let bases: Vec<_> = headers(partition).iter().map(Header::base_offset).collect();
    if partition.error_code != 0 {
        let offsets = [
            partition.high_watermark,
            partition.last_stable_offset,
            partition.log_start_offset,
        ];
        assert_eq!((offsets, bases.len()), ([-1; 3], 0));
    }
    outcome(partition.error_code, bases)
}

/// Each partition of a response, with the base offsets of its batches.
pub fn rows(response: &FetchResponse) -> Vec<(i32, Outcome<Vec<i64>>)> {
    let partitions = response
        .responses
        .iter()
        .flat_map(|topic| &topic.partitions);
    partitions
        .map(|partition| (partition.partition_index, bases(partition)))
        .collect()
}

pub fn is_closed<T>(result: Result<T, Error>) -> bool {
    matches!(result, Err(Error::Closed { .. }))
}

pub fn framed(payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as i32).to_be_bytes(), payload].concat()
}

/// A request with correlation id 1. The tagged fields of a flexible header count as `body`.
pub fn raw_request(key: i16, version: i16, client_id: &[u8], body: &[u8]) -> Vec<u8> {
    let fields = [key, version, 0, 1, client_id.len() as i16].map(i16::to_be_bytes);
    framed(&[fields.as_flattened(), client_id, body].concat())
}

/// A new connection on which these bytes were sent.
pub fn send_raw(broker: &Broker, bytes: &[u8]) -> TcpStream {
    send_raw_to(&broker.address, bytes)
}

pub fn send_raw_to(address: &str, bytes: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(bytes).unwrap();
    stream
}

/// The next frame, without its length.
pub fn read_payload(stream: &mut TcpStream) -> Bytes {
    let mut length = [0; 4];
    stream.read_exact(&mut length).unwrap();
    let mut payload = vec![0; u32::from_be_bytes(length) as usize];
    stream.read_exact(&mut payload).unwrap();
    payload.into()
}

/// All that arrives until the broker closes the connection.
pub fn read_until_closed(mut stream: TcpStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    if let Err(error) = stream.read_to_end(&mut bytes) {
        assert_eq!(error.kind(), ErrorKind::ConnectionReset);
    }
    bytes
}
