//! Whatever clients do, resident memory stays within `--memory`, and a modest client is served.

use std::io::{ErrorKind, Write};

use bytes::Bytes;
use dhara_net::client::{Connection, NewTopic, ProducerIdentity, Resource};
use dhara_storage::batch::{Builder, Codec};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ProduceRequest;
use rustix::process::Signal;
use tempfile::TempDir;

use crate::broker::{Broker, PATIENCE, proc_field, scratch};
use crate::group_requests::find_coordinator;
use crate::requests::Topic;
use crate::traffic::{
    VERSION, assert_holds, fetch_request, filler, now_ms, offset_in, outcomes, produce_request,
    write,
};

const MEMORY_MIB: usize = 64;
/// More than a release build maps of its code. A debug build maps more than the whole allowance for it.
const PROGRAM_MIB: usize = 16;
const PARTITIONS: i32 = 100;

/// A broker with little memory, a topic to burden it through, and a modest idempotent client.
struct Burdened {
    broker: Broker,
    modest: Connection,
    identity: ProducerIdentity,
    written: i32,
    _folder: TempDir,
}

impl Burdened {
    fn start() -> Self {
        let folder = scratch();
        let broker = Broker::start(folder.path(), &["--memory", &format!("{MEMORY_MIB}MiB")]);
        let mut modest = broker.connect();
        for (name, partitions) in [("modest", 1), ("burden", PARTITIONS)] {
            (modest.create_topic(&NewTopic::new(name, partitions))).unwrap();
        }
        let mut burdened = Self {
            broker,
            identity: modest.init_producer_id().unwrap(),
            modest,
            written: 0,
            _folder: folder,
        };
        burdened.assert_serves();
        burdened
    }

    fn assert_serves(&mut self) {
        let (place, batch) = (("modest", 0), idempotent(self.identity, self.written));
        let offset = write(&mut self.modest, place, &batch);
        assert_eq!(offset, i64::from(self.written));
        assert_holds(&mut self.modest, place, offset, &[batch]);
        self.written += 1;
    }

    fn assert_stayed_within_memory(&self) {
        let kib = |field| -> usize {
            let size = proc_field(format!("/proc/{}/status", self.broker.pid()), field).unwrap();
            size.strip_suffix(" kB").unwrap().parse().unwrap()
        };
        let peak_kib = kib("VmHWM") - kib("RssFile").saturating_sub(PROGRAM_MIB << 10);
        eprintln!("resident memory peaked at {peak_kib} KiB");
        assert!(peak_kib <= MEMORY_MIB << 10, "{peak_kib} KiB");
    }
}

fn idempotent(identity: ProducerIdentity, sequence: i32) -> Bytes {
    let mut batch = Builder::new(Codec::None);
    batch.producer(identity.id, identity.epoch, sequence);
    batch.push(now_ms(), None, Some(b"value")).finish().into()
}

#[test]
fn many_connections_pipeline_large_requests() {
    let (mut node, batch) = (Burdened::start(), filler(900 << 10));
    let connections: Vec<_> = (0..PARTITIONS).map(|_| node.broker.connect()).collect();
    std::thread::scope(|scope| {
        let clients = connections
            .into_iter()
            .zip(0..)
            .map(|(mut connection, partition)| {
                let place = ("burden", partition);
                let request = produce_request(&[(place, batch.clone())]);
                scope.spawn(move || {
                    let sent = [(); 5].map(|()| connection.send(&request, VERSION).unwrap());
                    for (id, offset) in sent.into_iter().zip(0..) {
                        let reply = connection.receive::<ProduceRequest>(VERSION, id).unwrap();
                        assert_eq!(offset_in(&reply, place), offset);
                    }
                })
            });
        let clients: Vec<_> = clients.collect();
        while !clients.iter().all(|client| client.is_finished()) {
            node.assert_serves();
        }
    });
    node.assert_stayed_within_memory();
}

#[test]
fn small_requests_are_recompressed_into_huge_ones() {
    let mut node = Burdened::start();
    let uncompressed = Some("uncompressed");
    (node
        .modest
        .alter_setting(Resource::Topic("burden"), "compression.type", uncompressed))
    .unwrap();
    let mut builder = Builder::new(Codec::Zstd);
    let batch = Bytes::from(
        builder
            .push(now_ms(), None, Some(&vec![0; 900 << 10]))
            .finish(),
    );
    // Each request comes to more than all the memory, and names each of its partitions many times.
    let clients = [0, 1, 2].map(|first| {
        let places = (0..PARTITIONS).map(|n| ("burden", 4 * first + n % 4));
        let request = produce_request(&Vec::from_iter(places.map(|it| (it, batch.clone()))));
        let mut connection = node.broker.connect();
        std::thread::spawn(move || connection.call_at(&request, VERSION).unwrap())
    });
    while !clients.iter().all(|client| client.is_finished()) {
        node.assert_serves();
    }
    for client in clients {
        let reply = client.join().unwrap();
        let offsets = outcomes(&reply).map(|it| (it.error_code, it.base_offset));
        assert!(
            offsets.eq((0..PARTITIONS).map(|n| (0, i64::from(n / 4)))),
            "{reply:?}"
        );
    }
    node.assert_stayed_within_memory();
}

#[test]
fn clients_stall_in_the_middle_of_frames() {
    let mut node = Burdened::start();
    let stall = |(claimed, sent): (i32, usize)| {
        let mut stream = node.broker.connect().into_stream();
        stream.write_all(&claimed.to_be_bytes()).unwrap();
        stream.write_all(&vec![0; sent]).unwrap();
        stream
    };
    let frames = [
        (1 << 20, 0),
        (1 << 20, 30_000),
        (16_000, 15_999),
        (16_000, 1),
    ];
    let _stalled: Vec<_> = frames.into_iter().cycle().take(480).map(stall).collect();
    node.assert_serves();
    node.assert_stayed_within_memory();
}

#[test]
fn clients_never_read_their_large_fetches() {
    let (mut node, batch) = (Burdened::start(), filler(500_000));
    let positions: Vec<_> = (0..64)
        .map(|partition| (("burden", partition), 0))
        .collect();
    for &(place, _) in &positions {
        write(&mut node.modest, place, &batch);
    }
    let request = fetch_request(&positions, 0);
    let mut deaf: Vec<_> = (0..16).map(|_| node.broker.connect()).collect();
    for connection in &mut deaf {
        // More replies than the kernel's socket buffers take.
        for _ in 0..30 {
            connection.send(&request, VERSION).unwrap();
        }
    }
    // Each is sent the start of a reply, whether or not others are cut off to make room for it.
    let deaf: Vec<_> = deaf.into_iter().map(Connection::into_stream).collect();
    for stream in &deaf {
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let waited = stream.peek(&mut [0]).map_err(|error| error.kind());
        assert!(
            matches!(waited, Ok(1) | Err(ErrorKind::ConnectionReset)),
            "{waited:?}"
        );
        node.assert_serves();
    }
    node.assert_stayed_within_memory();
}

#[test]
fn many_clients_ask_for_all_of_a_large_groups_offsets() {
    const OFFSETS: i32 = 1_500;
    let mut node = Burdened::start();
    let topic = Topic::create(&mut node.modest, OFFSETS, &[]);
    let group = find_coordinator(&mut node.modest, "large");
    let partitions = Vec::from_iter((0..OFFSETS).map(|index| (index, "")));
    let commit = group.commit(&topic, 1, &partitions);
    let committed = node.modest.call_at(&commit, 2).unwrap();
    assert_eq!(committed.topics[0].partitions[0].error_code, 0);

    let request = group.fetch(&topic, 2).with_topics(None);
    let mut clients: Vec<_> = (0..400).map(|_| node.broker.connect()).collect();
    // The broker then finds all the requests waiting at once.
    node.broker.signal(Signal::STOP);
    for connection in &mut clients {
        connection.send(&request, 2).unwrap();
    }
    node.broker.signal(Signal::CONT);
    for stream in clients.into_iter().map(Connection::into_stream) {
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        assert_eq!(stream.peek(&mut [0]).unwrap(), 1);
    }
    node.assert_serves();
    node.assert_stayed_within_memory();
}

#[test]
fn producer_ids_flood_in() {
    let mut node = Burdened::start();
    let (mut flood, mut refused) = (node.broker.connect(), 0);
    // More producers, counted by partition, than there is memory for.
    for _ in 0..4_000 {
        let batch = idempotent(flood.init_producer_id().unwrap(), 0);
        let batches: Vec<_> = (0..PARTITIONS)
            .map(|n| (("burden", n), batch.clone()))
            .collect();
        let reply = flood.call_at(&produce_request(&batches), VERSION).unwrap();
        for error in outcomes(&reply).filter_map(|o| ResponseError::try_from_code(o.error_code)) {
            assert!(error.is_retriable(), "{error}");
            refused += 1;
        }
    }
    assert!(refused > 0, "the flood never reached the limit");
    node.assert_serves();
    node.assert_stayed_within_memory();
}
