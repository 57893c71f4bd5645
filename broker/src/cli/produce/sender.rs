//! An idempotent producer with one request in flight to each leader.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::Bytes;
use dhara_net::client::{Error, ProducerIdentity, Resource, partition_of_key, topic_name};
use dhara_storage::batch::{Builder, Codec};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};

use super::input::Entry;
use crate::cli::remote::{Remote, Topic, code_of};

/// The last that names a topic by its name.
const VERSION: i16 = 12;
const TIMEOUT_MS: i32 = 20_000;
/// About the default of `max.message.bytes`.
const USUAL_BATCH_BYTES: usize = 1 << 20;
/// As often as Kafka's Java client looks for new partitions.
const METADATA_AGE: Duration = Duration::from_secs(300);

pub(super) struct Sender {
    pub acknowledged: usize,
    topic: Topic,
    described: Instant,
    partition: Option<i32>,
    codec: Codec,
    identity: ProducerIdentity,
    sequences: BTreeMap<i32, i32>,
    /// It is halved whenever a topic finds a batch too large.
    max_batch_bytes: usize,
    /// Where the next parcel's records without keys go.
    turn: usize,
}

/// A batch that is sent as it is until its fate is known, with how many records it has.
type Sealed = BTreeMap<i32, (Bytes, usize)>;

impl Sender {
    pub fn start(
        remote: &mut Remote,
        name: &str,
        partition: Option<i32>,
        codec: Codec,
    ) -> Result<Self> {
        // A new topic may have no other partition, and a failure should leave none behind.
        let may_create = partition.is_none_or(|it| it == 0);
        let topic = remote.patiently(|remote| remote.find_topic(name, may_create))?;
        topic.choose(partition.as_slice())?;
        let identity = remote.patiently(|remote| Ok(remote.any()?.init_producer_id()?));
        let denied = Some(ResponseError::ClusterAuthorizationFailed);
        ensure!(
            identity.as_ref().err().and_then(code_of) != denied,
            "cannot write to {name}: no ACL lets you write to any topic"
        );
        Ok(Self {
            acknowledged: 0,
            topic,
            described: Instant::now(),
            partition,
            codec,
            identity: identity?,
            sequences: BTreeMap::new(),
            max_batch_bytes: USUAL_BATCH_BYTES / 2,
            turn: fastrand::u32(..) as usize,
        })
    }

    /// Returns once every record is acknowledged.
    pub fn send(&mut self, remote: &mut Remote, parcel: &[Entry]) -> Result<()> {
        if self.described.elapsed() > METADATA_AGE {
            self.topic = remote.patiently(|remote| remote.topic(&self.topic.name))?;
            self.described = Instant::now();
        }
        let count = self.topic.partitions.len();
        let mut queues = BTreeMap::<i32, VecDeque<&Entry>>::new();
        self.turn += 1;
        let led = self.topic.led(0..count as i32);
        let sticky = led.get(self.turn % led.len().max(1)).copied().unwrap_or(0);
        for entry in parcel {
            let keyed = entry
                .key
                .as_ref()
                .map(|key| partition_of_key(key, count) as i32);
            (queues
                .entry(self.partition.or(keyed).unwrap_or(sticky))
                .or_default())
            .push_back(entry);
        }
        while !queues.is_empty() {
            let mut sealed = Sealed::from_iter(
                queues
                    .iter()
                    .map(|(index, queue)| (*index, self.seal(*index, queue))),
            );
            let largest = sealed.values().map(|it| it.0.len()).max().unwrap_or(0);
            if largest > USUAL_BATCH_BYTES {
                self.check_size(remote, largest)?;
            }
            let mut is_retry = false;
            remote.patiently(|remote| {
                if std::mem::replace(&mut is_retry, true) {
                    self.topic = remote.topic(&self.topic.name)?;
                }
                self.attempt(remote, &mut sealed, &mut queues)
            })?;
            queues.retain(|_, queue| !queue.is_empty());
        }
        Ok(())
    }

    /// A node that is sent far too much closes the connection, and cannot say why.
    fn check_size(&self, remote: &mut Remote, bytes: usize) -> Result<()> {
        let topic = [Resource::Topic(&self.topic.name)];
        // The node has the last word, so a setting that cannot be read is no obstacle.
        let found = remote
            .any()
            .ok()
            .and_then(|it| it.setting_of_each(&topic, "max.message.bytes").ok());
        let limit = found
            .and_then(|mut it| it.pop()??.parse().ok())
            .unwrap_or(usize::MAX);
        ensure!(
            bytes <= limit,
            "a record takes {bytes} bytes, and the topic's max.message.bytes is {limit}"
        );
        Ok(())
    }

    fn seal(&self, partition: i32, queue: &VecDeque<&Entry>) -> (Bytes, usize) {
        let (mut builder, mut bytes, mut count) = (Builder::new(self.codec), 0, 0);
        let sequence = self.sequences.get(&partition).copied().unwrap_or(0);
        builder.producer(self.identity.id, self.identity.epoch, sequence);
        for entry in queue {
            bytes += entry.bytes();
            if count > 0 && bytes > self.max_batch_bytes {
                break;
            }
            let headers = Vec::from_iter(
                entry
                    .headers
                    .iter()
                    .map(|(name, value)| (&**name, value.as_deref())),
            );
            builder.push_with_headers(
                entry.timestamp_ms,
                entry.key.as_deref(),
                entry.value.as_deref(),
                &headers,
            );
            count += 1;
        }
        (builder.finish().into(), count)
    }

    /// Takes what is settled out of `sealed`, and what is acknowledged out of `queues`.
    fn attempt(
        &mut self,
        remote: &mut Remote,
        sealed: &mut Sealed,
        queues: &mut BTreeMap<i32, VecDeque<&Entry>>,
    ) -> Result<()> {
        let (name, mut sent, mut failure) = (&self.topic.name, Vec::new(), None);
        for (address, own) in self.topic.by_leader(sealed.keys().copied())? {
            let each = |index| {
                (PartitionProduceData::default().with_index(index))
                    .with_records(Some(sealed[&index].0.clone()))
            };
            let data = (TopicProduceData::default().with_name(topic_name(name)))
                .with_partition_data(own.into_iter().map(each).collect());
            let request = (ProduceRequest::default()
                .with_acks(-1)
                .with_timeout_ms(TIMEOUT_MS))
            .with_topic_data(vec![data]);
            let connection = remote.at(address)?;
            let version = connection.version_up_to::<ProduceRequest>(VERSION)?;
            sent.push((address, version, connection.send(&request, version)?));
        }
        for (address, version, id) in sent {
            let reply = remote.at(address)?.receive::<ProduceRequest>(version, id)?;
            for it in reply
                .responses
                .iter()
                .flat_map(|it| &it.partition_responses)
            {
                let Some((batch, count)) = sealed.get(&it.index) else {
                    continue;
                };
                match ResponseError::try_from_code(it.error_code) {
                    None | Some(ResponseError::DuplicateSequenceNumber) => {
                        let sequence = self.sequences.entry(it.index).or_default();
                        *sequence = sequence.wrapping_add(*count as i32) & i32::MAX;
                        queues
                            .get_mut(&it.index)
                            .expect("it was sealed")
                            .drain(..count);
                        self.acknowledged += count;
                    }
                    Some(ResponseError::MessageTooLarge | ResponseError::RecordListTooLarge)
                        if *count > 1 =>
                    {
                        self.max_batch_bytes = self
                            .max_batch_bytes
                            .min(batch.len().max(self.max_batch_bytes / 4) / 2);
                    }
                    Some(_) => {
                        let action = || format!("write to {name}-{}", it.index);
                        let refusal =
                            Error::check(it.error_code, it.error_message.as_ref(), action).err();
                        // One that will not pass is the one to tell.
                        failure = failure.filter(|it: &Error| !it.is_retriable()).or(refusal);
                        continue;
                    }
                }
                sealed.remove(&it.index);
            }
        }
        failure.map_or(Ok(()), |it| Err(it.into()))
    }
}
