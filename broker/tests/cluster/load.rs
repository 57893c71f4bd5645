//! librdkafka writes numbered records, idempotently with acks=all, and reads them as they commit.
//!
//! No write may fail, so each record's number must be its offset. Whatever is lost, repeated,
//! reordered or taken back breaks that, in a delivery report or before a reader.

use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::JoinHandle;
use std::time::Duration;

use dhara_net::client::NewTopic;
use dhara_storage::batch;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};

use crate::admin;
use crate::broker::eventually;
use crate::nodes::Cluster;
use crate::traffic::{VERSION, fetch_request};

pub const TOPIC: &str = "load";
/// Between rounds of one record for each partition.
const PAUSE: Duration = Duration::from_millis(20);

#[derive(Default)]
struct Tally {
    /// To each partition.
    sent: i64,
    acknowledged: Vec<i64>,
    consumed: Vec<i64>,
    faults: Vec<String>,
    is_sending: bool,
    is_reading: bool,
}

#[derive(Clone)]
struct Shared(Arc<Mutex<Tally>>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Tally> {
        self.0.lock().unwrap()
    }
}

impl ClientContext for Shared {}

impl ProducerContext for Shared {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, number: usize) {
        let mut tally = self.lock();
        match result {
            // librdkafka has no offset for a batch that a later one's answer vouches for.
            Ok(record) if record.offset() < 0 || record.offset() == number as i64 => {
                tally.acknowledged[record.partition() as usize] += 1;
            }
            _ => tally.faults.push(format!("record {number}: {result:?}")),
        }
    }
}

pub struct Load {
    tally: Shared,
    threads: Vec<JoinHandle<()>>,
}

impl Load {
    /// Creates the topic, and returns once every partition has taken writes.
    pub fn start(cluster: &Cluster, partitions: i32) -> Self {
        cluster.create(&NewTopic::new(TOPIC, partitions));
        let tally = Shared(Arc::new(Mutex::new(Tally {
            acknowledged: vec![0; partitions as usize],
            consumed: vec![0; partitions as usize],
            is_sending: true,
            is_reading: true,
            ..Tally::default()
        })));
        let threads = [produce, consume].map(|work| {
            let (config, tally) = (client(cluster), tally.clone());
            std::thread::spawn(move || work(config, partitions, &tally))
        });
        let threads = threads.into();
        let load = Self { tally, threads };
        load.await_progress();
        load
    }

    /// Waits until records that are yet to be sent are acknowledged and read, on every partition.
    pub fn await_progress(&self) {
        let sent = self.tally.lock().sent;
        self.await_count(sent + 5);
    }

    fn await_count(&self, count: i64) {
        eventually("the load gets on", || {
            let tally = self.tally.lock();
            assert!(tally.faults.is_empty(), "{:#?}", tally.faults.first());
            (tally.acknowledged.iter().chain(&tally.consumed)).all(|done| *done >= count)
        });
    }

    /// Ends the load, and checks that every replica holds exactly what was sent.
    pub fn finish(mut self, cluster: &Cluster) {
        self.await_progress();
        self.tally.lock().is_sending = false;
        let sent = self.tally.lock().sent;
        self.await_count(sent);
        self.tally.lock().is_reading = false;
        (self.threads.drain(..)).for_each(|thread| thread.join().unwrap());
        self.await_count(sent);
        cluster.await_whole();
        let mut placements = admin::insist(|| cluster.connect(1).placements());
        placements.retain(|it| &*it.topic == TOPIC);
        assert_eq!(placements.len(), self.tally.lock().consumed.len());
        for (partition, placement) in (0..).zip(placements) {
            for node in placement.replicas {
                assert_replica_holds(cluster, node, partition, sent);
            }
        }
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        if let Ok(mut tally) = self.tally.0.lock() {
            (tally.is_sending, tally.is_reading) = (false, false);
        }
    }
}

fn value(partition: i32, number: i64) -> String {
    format!("<{partition} {number}>")
}

fn client(cluster: &Cluster) -> ClientConfig {
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", cluster.bootstrap())
        .set("reconnect.backoff.max.ms", "200")
        .set("retry.backoff.max.ms", "200")
        // A frozen node neither answers nor closes its connections.
        .set("socket.timeout.ms", "3000")
        .set("topic.metadata.refresh.interval.ms", "1000")
        .set("metadata.max.age.ms", "900000");
    config
}

fn produce(mut config: ClientConfig, partitions: i32, tally: &Shared) {
    let producer: BaseProducer<Shared> = config
        .set("enable.idempotence", "true")
        .set("acks", "all")
        .create_with_context(tally.clone())
        .unwrap();
    loop {
        let mut locked = tally.lock();
        if !locked.is_reading {
            return producer.purge(rdkafka::producer::PurgeConfig::default().queue().inflight());
        }
        if locked.is_sending {
            for partition in 0..partitions {
                let value = value(partition, locked.sent);
                let record = BaseRecord::<(), _, _>::with_opaque_to(TOPIC, locked.sent as usize);
                if let Err((error, _)) = producer.send(record.partition(partition).payload(&value))
                {
                    locked.faults.push(format!("{value}: {error}"));
                }
            }
            locked.sent += 1;
        }
        drop(locked);
        producer.poll(PAUSE);
    }
}

fn consume(mut config: ClientConfig, partitions: i32, tally: &Shared) {
    let consumer: BaseConsumer = config
        // librdkafka wants a group's name even from a consumer that never joins it. It looks
        // for that group's coordinator, so the cluster gets a `__consumer_offsets`.
        .set("group.id", "unused")
        .set("enable.auto.commit", "false")
        .set("auto.offset.reset", "error")
        .set("check.crcs", "true")
        .set("fetch.error.backoff.ms", "100")
        .create()
        .unwrap();
    let mut assignment = TopicPartitionList::new();
    for partition in 0..partitions {
        (assignment.add_partition_offset(TOPIC, partition, Offset::Offset(0))).unwrap();
    }
    consumer.assign(&assignment).unwrap();
    while tally.lock().is_reading {
        match consumer.poll(PAUSE) {
            Some(Ok(record)) => {
                let (mut tally, partition) = (tally.lock(), record.partition());
                let next = tally.consumed[partition as usize];
                let expected = value(partition, next);
                if (record.offset(), record.payload()) != (next, Some(expected.as_bytes())) {
                    tally.faults.push(format!("not {expected}: {record:?}"));
                }
                tally.consumed[partition as usize] += 1;
            }
            None
            | Some(Err(KafkaError::MessageConsumption(
                RDKafkaErrorCode::BrokerTransportFailure
                | RDKafkaErrorCode::AllBrokersDown
                | RDKafkaErrorCode::OperationTimedOut,
            ))) => {}
            Some(Err(error)) => tally.lock().faults.push(format!("a read: {error}")),
        }
    }
}

/// Reads one node's own copy, as a consumer in its rack would.
fn assert_replica_holds(cluster: &Cluster, node: i32, partition: i32, count: i64) {
    let (mut connection, mut next) = (cluster.connect(node), 0);
    eventually("a replica shows all that was written", || {
        let request = fetch_request(&[((TOPIC, partition), next)], 1_000)
            .with_rack_id(format!("rack{node}").into());
        let reply = connection.call_at(&request, VERSION).unwrap();
        let records = reply.responses[0].partitions[0].records.clone();
        for (header, batch) in batch::batches(&records.unwrap_or_default()) {
            let text = String::from_utf8_lossy(batch);
            let mut rest = &*text;
            for number in next..header.next_offset() {
                let value = value(partition, number);
                let found = rest.split_once(&value);
                rest = found
                    .unwrap_or_else(|| panic!("node {node} lacks {value}"))
                    .1;
            }
            next = header.next_offset();
        }
        next >= count
    });
    assert_eq!(next, count, "partition {partition} on node {node}");
}
