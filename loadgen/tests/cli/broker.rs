//! A two-node cluster in memory: just enough of Kafka to hold the generator to its promises.
//!
//! Node `n` leads the partitions whose index is `n` modulo 2, until node 0 fails. Batches are
//! checked by a decoder that is not ours. A write that is misdirected or out of sequence is
//! refused, and one of a producer's last five is acknowledged again without being stored.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use bytes::Bytes;
use dhara_storage::batch::{Codec, Header, checksum_holds};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Encodable, Request, decode_request_header_from_buffer};
use kafka_protocol::records::RecordBatchDecoder;

fn unknown() -> i16 {
    ResponseError::UnknownTopicOrPartition.code()
}

/// What the cluster does with a Produce request.
#[derive(Clone, Copy, Default)]
pub enum Conduct {
    #[default]
    Serve,
    Refuse(ResponseError),
    Ignore,
    HangUp,
    /// Node 0 stores its tenth request, and then fails before it answers.
    FailOver(Failure),
    /// It acknowledges every batch, but mishandles the one that would be partition 0's `nth`.
    Mishandle(Mishap, usize),
    /// It acknowledges the batches of even partitions, and loses them. It stores those of odd
    /// ones, and answers that they failed.
    Muddle,
    /// The first batch that it sends has a bit flipped.
    GarbleOnce,
    /// It answers after this long.
    Dawdle(Duration),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    Loses,
    Repeats,
    /// It goes before the last one.
    Swaps,
    Damages,
}

/// How node 0 behaves once it has failed. Node 1 takes over on the third Metadata request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    Dies,
    Freezes,
    /// It refuses writes and fetches, but its metadata still names it as leader.
    Resigns,
}

#[derive(Default)]
pub struct Partition {
    /// Each with the offset that follows it.
    batches: Vec<(i64, Vec<u8>)>,
    pub end: i64,
    /// The next sequence number of each producer that has written here.
    pub sequences: BTreeMap<i64, i32>,
}

#[derive(Default)]
pub struct State {
    ports: Vec<u16>,
    conduct: Conduct,
    producers: i64,
    requests_to_node_0: usize,
    failure: Option<Failure>,
    questions_since_failure: usize,
    pub replication_factor: i16,
    /// The cluster holds one topic at most, whatever its name.
    pub partitions: Vec<Partition>,
}

pub struct Cluster(Arc<Mutex<State>>);

impl Cluster {
    pub fn start(conduct: Conduct) -> Self {
        let state = Arc::new(Mutex::new(State {
            conduct,
            ..State::default()
        }));
        for node in 0..2 {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            state
                .lock()
                .unwrap()
                .ports
                .push(listener.local_addr().unwrap().port());
            let state = state.clone();
            thread::spawn(move || {
                for stream in listener.incoming().flatten() {
                    let state = state.clone();
                    thread::spawn(move || serve(stream, node, &state));
                }
            });
        }
        Self(state)
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.state().ports[0])
    }

    /// Node 1's.
    pub fn other_address(&self) -> String {
        format!("127.0.0.1:{}", self.state().ports[1])
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }
}

fn serve(mut stream: TcpStream, node: i32, state: &Mutex<State>) -> io::Result<()> {
    stream.set_nodelay(true)?;
    loop {
        let mut length = [0; 4];
        stream.read_exact(&mut length)?;
        let mut body = vec![0; u32::from_be_bytes(length) as usize];
        stream.read_exact(&mut body)?;
        let mut body = Bytes::from(body);
        let header = decode_request_header_from_buffer(&mut body).unwrap();
        let call = Call { header, body };

        let mut state = state.lock().unwrap();
        let mut is_awaited = true;
        let reply = match ApiKey::try_from(call.header.request_api_key).unwrap() {
            ApiKey::ApiVersions => call.answer(|_: ApiVersionsRequest| versions()),
            ApiKey::Metadata => call.answer(|_: MetadataRequest| state.metadata(node)),
            ApiKey::CreateTopics => call.answer(|request| state.create(request)),
            ApiKey::DeleteTopics => call.answer(|_: DeleteTopicsRequest| state.delete()),
            ApiKey::InitProducerId => call.answer(|_: InitProducerIdRequest| state.producer_id()),
            ApiKey::ListOffsets => call.answer(|request| state.list_offsets(request)),
            ApiKey::Fetch => call.answer(|request| state.fetch(node, request)),
            ApiKey::DescribeQuorum => call.answer(|_: DescribeQuorumRequest| quorum()),
            ApiKey::Produce => match state.conduct {
                Conduct::Ignore => continue,
                Conduct::HangUp => return Ok(()),
                _ => call.answer(|request: ProduceRequest| {
                    is_awaited = request.acks != 0;
                    state.produce(node, request)
                }),
            },
            other => panic!("{other:?} was not advertised"),
        };
        let conduct = state.conduct;
        match state.failure.filter(|_| node == 0) {
            Some(Failure::Dies) => return Ok(()),
            Some(Failure::Freezes) => continue,
            Some(Failure::Resigns) | None => drop(state),
        }
        if let Conduct::Dawdle(pause) = conduct {
            thread::sleep(pause);
        }
        if is_awaited {
            stream.write_all(&reply)?;
        }
    }
}

struct Call {
    header: RequestHeader,
    body: Bytes,
}

impl Call {
    fn answer<R: Request>(mut self, handle: impl FnOnce(R) -> R::Response) -> Vec<u8> {
        use kafka_protocol::protocol::HeaderVersion;

        let version = self.header.request_api_version;
        let response = handle(R::decode(&mut self.body, version).unwrap());
        let header = ResponseHeader::default().with_correlation_id(self.header.correlation_id);
        let mut payload = Vec::new();
        header
            .encode(&mut payload, R::Response::header_version(version))
            .unwrap();
        response.encode(&mut payload, version).unwrap();
        [&(payload.len() as u32).to_be_bytes(), &payload[..]].concat()
    }
}

fn versions() -> ApiVersionsResponse {
    use ApiKey::*;
    let served = [
        ApiVersions,
        Metadata,
        CreateTopics,
        DeleteTopics,
        InitProducerId,
        ListOffsets,
        Fetch,
        Produce,
        DescribeQuorum,
    ];
    let api_keys = served.map(|key| {
        api_versions_response::ApiVersion::default()
            .with_api_key(key as i16)
            .with_max_version(key.valid_versions().max)
    });
    ApiVersionsResponse::default().with_api_keys(api_keys.into())
}

fn quorum() -> DescribeQuorumResponse {
    use describe_quorum_response::*;
    let log = PartitionData::default()
        .with_leader_id(BrokerId(1))
        .with_leader_epoch(7);
    DescribeQuorumResponse::default()
        .with_topics(vec![TopicData::default().with_partitions(vec![log])])
}

impl State {
    fn has_failed_over(&self) -> bool {
        self.questions_since_failure >= 3
    }

    fn leads(&self, node: i32, partition: i32) -> bool {
        match node {
            0 => partition % 2 == 0 && self.failure.is_none(),
            _ => partition % 2 == 1 || self.has_failed_over(),
        }
    }

    fn metadata(&mut self, node: i32) -> MetadataResponse {
        use metadata_response::*;
        self.questions_since_failure += usize::from(node == 1 && self.failure.is_some());
        let knows_of_failover = node == 1 && self.has_failed_over();
        let brokers = (0..).zip(&self.ports).map(|(node, &port)| {
            MetadataResponseBroker::default()
                .with_node_id(BrokerId(node))
                .with_host("127.0.0.1".into())
                .with_port(port.into())
        });
        let partitions = (0..self.partitions.len() as i32).map(|index| {
            MetadataResponsePartition::default()
                .with_partition_index(index)
                .with_leader_id(BrokerId(if knows_of_failover { 1 } else { index % 2 }))
                .with_leader_epoch(i32::from(knows_of_failover && index % 2 == 0))
                .with_replica_nodes(vec![BrokerId(index % 2)])
        });
        let mut topic = MetadataResponseTopic::default()
            .with_name(Some(dhara_net::client::topic_name("t")))
            .with_partitions(partitions.collect());
        if self.partitions.is_empty() {
            topic.error_code = unknown();
        }
        MetadataResponse::default()
            .with_brokers(brokers.collect())
            .with_topics(vec![topic])
    }

    fn create(&mut self, request: CreateTopicsRequest) -> CreateTopicsResponse {
        let count = request.topics[0].num_partitions as usize;
        self.replication_factor = request.topics[0].replication_factor;
        self.partitions.resize_with(count, Partition::default);
        CreateTopicsResponse::default().with_topics(vec![Default::default()])
    }

    fn delete(&mut self) -> DeleteTopicsResponse {
        self.partitions.clear();
        DeleteTopicsResponse::default().with_responses(vec![Default::default()])
    }

    fn producer_id(&mut self) -> InitProducerIdResponse {
        self.producers += 1;
        InitProducerIdResponse::default().with_producer_id(ProducerId(self.producers))
    }

    fn list_offsets(&self, request: ListOffsetsRequest) -> ListOffsetsResponse {
        use list_offsets_response::*;
        let answers = request.topics[0].partitions.iter().map(|wanted| {
            let index = wanted.partition_index;
            let answer = ListOffsetsPartitionResponse::default().with_partition_index(index);
            match self.partitions.get(index as usize) {
                Some(it) => answer.with_offset(if wanted.timestamp == -1 { it.end } else { 0 }),
                None => answer.with_error_code(unknown()),
            }
        });
        let topic = ListOffsetsTopicResponse::default().with_partitions(answers.collect());
        ListOffsetsResponse::default().with_topics(vec![topic])
    }

    /// Answers at once, with one batch a partition, and grants no session.
    fn fetch(&mut self, node: i32, request: FetchRequest) -> FetchResponse {
        use fetch_response::*;
        let answers = request.topics[0].partitions.iter().map(|wanted| {
            let answer = PartitionData::default().with_partition_index(wanted.partition);
            let Some(Partition { batches, .. }) = self.partitions.get(wanted.partition as usize)
            else {
                return answer.with_error_code(unknown());
            };
            let batch = batches.iter().find(|(next, _)| *next > wanted.fetch_offset);
            if self.leads(node, wanted.partition) {
                let mut batch = batch.map(|(_, batch)| batch.clone());
                if let (Conduct::GarbleOnce, Some(batch)) = (self.conduct, &mut batch) {
                    batch[100] ^= 1;
                    self.conduct = Conduct::Serve;
                }
                answer.with_records(batch.map(Bytes::from))
            } else {
                answer.with_error_code(ResponseError::NotLeaderOrFollower.code())
            }
        });
        let topic = FetchableTopicResponse::default().with_partitions(answers.collect());
        FetchResponse::default().with_responses(vec![topic])
    }

    fn produce(&mut self, node: i32, request: ProduceRequest) -> ProduceResponse {
        use produce_response::*;
        let answers = request.topic_data[0].partition_data.iter().map(|data| {
            let answer = PartitionProduceResponse::default().with_index(data.index);
            // An interrupted run removes its topic while writes are still on their way.
            let Some(&Partition { end, .. }) = self.partitions.get(data.index as usize) else {
                return answer.with_error_code(unknown());
            };
            let mut outcome = match self.conduct {
                Conduct::Refuse(error) => Err(error),
                _ if !self.leads(node, data.index) => Err(ResponseError::NotLeaderOrFollower),
                _ => self.partitions[data.index as usize].append(data.records.as_ref().unwrap()),
            };
            if let (Conduct::Mishandle(mishap, nth), 0) = (self.conduct, data.index)
                && self.partitions[0].batches.len() == nth
            {
                self.partitions[0].suffer(mishap);
                self.conduct = Conduct::Serve;
            }
            match (self.conduct, data.index % 2) {
                (Conduct::Muddle, 0) => self.partitions[data.index as usize].suffer(Mishap::Loses),
                (Conduct::Muddle, 1) => outcome = Err(ResponseError::UnknownServerError),
                _ => {}
            }
            answer
                .with_base_offset(end)
                .with_error_code(outcome.map_or_else(|error| error.code(), |()| 0))
        });
        let topic = TopicProduceResponse::default().with_partition_responses(answers.collect());
        self.requests_to_node_0 += usize::from(node == 0);
        if let (Conduct::FailOver(failure), 10) = (self.conduct, self.requests_to_node_0) {
            self.failure = Some(failure);
        }
        ProduceResponse::default().with_responses(vec![topic])
    }
}

impl Partition {
    fn append(&mut self, batch: &Bytes) -> Result<(), ResponseError> {
        let header = Header::peek(batch).unwrap();
        // That decoder is built without codecs.
        let is_whole = match header.codec().unwrap() {
            Codec::None => RecordBatchDecoder::decode(&mut batch.clone()).is_ok(),
            _ => checksum_holds(batch),
        };
        if !is_whole {
            return Err(ResponseError::CorruptMessage);
        }
        if header.producer_id() >= 0 {
            let sequence = self.sequences.entry(header.producer_id()).or_default();
            if (1..=5 * header.record_count()).contains(&(*sequence - header.base_sequence())) {
                return Ok(());
            }
            if header.base_sequence() != *sequence {
                return Err(ResponseError::OutOfOrderSequenceNumber);
            }
            *sequence += header.record_count();
        }
        self.push(batch);
        Ok(())
    }

    fn push(&mut self, batch: &[u8]) {
        let placed = [&self.end.to_be_bytes(), &batch[8..]].concat();
        self.end += i64::from(Header::peek(batch).unwrap().record_count());
        self.batches.push((self.end, placed));
    }

    fn pop(&mut self) -> Vec<u8> {
        let (_, batch) = self.batches.pop().unwrap();
        self.end = Header::peek(&batch).unwrap().base_offset();
        batch
    }

    /// Of the last batch.
    fn suffer(&mut self, mishap: Mishap) {
        let mut last = self.pop();
        let stored = match mishap {
            Mishap::Loses => vec![],
            Mishap::Repeats => vec![last.clone(), last],
            Mishap::Swaps => vec![last, self.pop()],
            Mishap::Damages => {
                last[100] ^= 1;
                vec![last]
            }
        };
        stored.iter().for_each(|batch| self.push(batch));
    }
}
