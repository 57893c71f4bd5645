//! librdkafka, as the `rdkafka` crate ships it, writes and reads back in every codec.

#[expect(dead_code, reason = "`binary/` uses the rest")]
#[path = "binary/broker.rs"]
mod broker;

use std::sync::Mutex;
use std::time::SystemTime;

use dhara_net::client::NewTopic;
use dhara_storage::batch::{self, Codec};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::{BorrowedMessage, Header, Headers, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};

use crate::broker::{Broker, PATIENCE, scratch};

const PARTITIONS: i32 = 3;
const RECORDS_PER_PARTITION: i64 = 120;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Record {
    partition: i32,
    offset: i64,
    timestamp: i64,
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    headers: Vec<(String, Option<Vec<u8>>)>,
}

impl Record {
    /// Some field is always long and repetitive: librdkafka sends plainly what would not shrink.
    fn sample(partition: i32, offset: i64, first_timestamp: i64) -> Self {
        let text = |copies| Some(format!("{partition} {offset} ").repeat(copies).into_bytes());
        let headers = [
            ("twice", text(1)),
            ("twice", text(2)),
            ("empty", text(0)),
            ("null", None),
        ];
        let (key, value, header_count) = match offset % 6 {
            0 => (text(1), text(100), 0),
            1 => (None, text(100), 4),
            2 => (text(0), text(100), 1),
            3 => (text(100), None, 4),
            4 => (text(100), text(0), 0),
            _ => (text(1), text(3_000), 2),
        };
        let headers = headers.into_iter().take(header_count);
        Self {
            partition,
            offset,
            timestamp: first_timestamp + offset,
            key,
            value,
            headers: headers.map(|(key, value)| (key.into(), value)).collect(),
        }
    }

    fn from_message(message: &BorrowedMessage<'_>) -> Self {
        let headers = message.headers().into_iter().flat_map(Headers::iter);
        Self {
            partition: message.partition(),
            offset: message.offset(),
            timestamp: message.timestamp().to_millis().unwrap(),
            key: message.key().map(Vec::from),
            value: message.payload().map(Vec::from),
            headers: headers
                .map(|h| (h.key.into(), h.value.map(Vec::from)))
                .collect(),
        }
    }
}

/// The index of each record sent, with the offset or the error that it got.
#[derive(Default)]
struct Deliveries(Mutex<Vec<(usize, Result<i64, String>)>>);

impl ClientContext for Deliveries {}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, index: usize) {
        let offset = result.as_ref().map(Message::offset);
        let offset = offset.map_err(|(error, _)| error.to_string());
        self.0.lock().unwrap().push((index, offset));
    }
}

fn produce(broker: &Broker, codec: Codec, records: &[Record]) {
    let producer: BaseProducer<Deliveries> = ClientConfig::new()
        .set("bootstrap.servers", &broker.address)
        .set("enable.idempotence", "true")
        .set("compression.type", codec.name())
        .set("batch.num.messages", "25")
        .create_with_context(Deliveries::default())
        .unwrap();
    for (index, record) in records.iter().enumerate() {
        let headers = (record.headers.iter()).fold(OwnedHeaders::new(), |headers, (key, value)| {
            let value = value.as_deref();
            headers.insert(Header { key, value })
        });
        let mut message = BaseRecord::<[u8], [u8], _>::with_opaque_to(codec.name(), index)
            .partition(record.partition)
            .timestamp(record.timestamp)
            .headers(headers);
        (message.key, message.payload) = (record.key.as_deref(), record.value.as_deref());
        producer.send(message).map_err(|(error, _)| error).unwrap();
    }
    producer.flush(PATIENCE).unwrap();
    let mut deliveries = producer.context().0.lock().unwrap().clone();
    deliveries.sort();
    let expected = records.iter().map(|record| Ok(record.offset)).enumerate();
    assert_eq!(deliveries, expected.collect::<Vec<_>>(), "{codec}");
}

fn consume(broker: &Broker, topic: &str, count: usize) -> Vec<Record> {
    let consumer: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", &broker.address)
        // librdkafka wants a group's name even from a consumer that never joins it.
        .set("group.id", "unused")
        .set("enable.auto.commit", "false")
        .set("check.crcs", "true")
        .create()
        .unwrap();
    let mut assignment = TopicPartitionList::new();
    for partition in 0..PARTITIONS {
        (assignment.add_partition_offset(topic, partition, Offset::Beginning)).unwrap();
    }
    consumer.assign(&assignment).unwrap();
    let next = |_| Record::from_message(&consumer.poll(PATIENCE).expect("a record").unwrap());
    let mut records: Vec<_> = (0..count).map(next).collect();
    records.sort_by_key(|record| record.partition);
    records
}

#[test]
fn every_codec_is_stored_as_sent_and_read_back() {
    let folder = scratch();
    let first_timestamp = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    let records: Vec<_> = (0..PARTITIONS)
        .flat_map(|partition| (0..RECORDS_PER_PARTITION).map(move |offset| (partition, offset)))
        .map(|(partition, offset)| Record::sample(partition, offset, first_timestamp))
        .collect();
    let broker = Broker::start(folder.path(), &[]);
    for codec in Codec::ALL {
        let topic = NewTopic::new(codec.name(), PARTITIONS);
        broker.connect().create_topic(&topic).unwrap();
        produce(&broker, codec, &records);
        let read = consume(&broker, codec.name(), records.len());
        assert_eq!(
            read.iter().zip(&records).find(|(read, sent)| read != sent),
            None,
            "{codec}"
        );
    }
    assert!(broker.stop().success());

    let mut stored = 0;
    for partition in std::fs::read_dir(folder.path().join("partitions")).unwrap() {
        let partition = partition.unwrap();
        let name = partition.file_name().into_string().unwrap();
        let segment = std::fs::read(partition.path().join(format!("{:020}.log", 0))).unwrap();
        for (header, _) in batch::batches(&segment) {
            assert_eq!(header.codec().map(Codec::name), name.split('-').next());
            assert!(
                header.producer_id() >= 0,
                "{name} was not written idempotently"
            );
            stored += header.record_count() as usize;
        }
    }
    assert_eq!(stored, Codec::ALL.len() * records.len());
}
