//! A whole broker in this process, through its ports on loopback: frames, every handler behind the
//! guard, the order of a login, and HTTP.
//!
//! The broker lives as long as the process, so a finding may need earlier inputs too.

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use dhara::config::{Config, Flags};
use dhara_net::client::{Connection, NewTopic, topic_name, wire};
use dhara_net::guard::sample::Sample;
use dhara_net::server::RequestHeader;
use dhara_storage::batch::{Builder, Codec};
use kafka_protocol::messages::alter_configs_request::AlterConfigsResource;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::*;
use nix::sys::signal::Signal;
use uuid::Uuid;

use crate::rigs::apis::{APIS, Api, FILLERS, ID, encoded};
use crate::{Probe, SEPARATOR, Target, find, pieces, seal, texts};

/// A request may rightly wait, as a long poll does.
const WAIT: Duration = Duration::from_millis(100);
const PATIENCE: Duration = Duration::from_secs(50);
/// After this many inputs, what they have made or changed is undone.
const INPUTS_PER_RESET: usize = 400;
/// Stands in records and queries, and must never reach a page as it is.
const MARKUP: &str = "<dh>";

pub const TARGET: Target = Target {
    name: "node",
    memory_bytes: 512 << 20,
    probes: &[
        Probe {
            name: "requests",
            run: requests,
            seeds: request_seeds,
        },
        Probe {
            name: "stream",
            run: |input| visit(Port::Plain, input).is_heard(),
            seeds: || {
                vec![framed([
                    api(ApiKey::Metadata).sample_request(12, FILLERS[0])
                ])]
            },
        },
        Probe {
            name: "login",
            run: login,
            seeds: login_seeds,
        },
        Probe {
            name: "http",
            run: http,
            seeds: http_seeds,
        },
    ],
};

#[derive(Clone, Copy)]
enum Port {
    Plain,
    Sasl,
    Http,
}

struct Node {
    addresses: [SocketAddr; 3],
    keeper: Connection,
    topic_id: Uuid,
    inputs: usize,
}

static NODE: LazyLock<Mutex<Node>> = LazyLock::new(|| Node::start().into());

impl Node {
    fn start() -> Self {
        // An address of this process's own, so that nobody takes the ports before the broker does.
        let host = Ipv4Addr::from_bits(127 << 24 | 1 << 23 | std::process::id());
        let free = [(); 3].map(|()| TcpListener::bind((host, 0)).unwrap());
        let addresses = free.map(|it| it.local_addr().unwrap());
        let [plain, sasl, http] = addresses;
        let folder = std::env::current_exe().unwrap().with_extension("data");
        let _ = std::fs::remove_dir_all(&folder);
        let flags = Flags {
            config: None,
            options: vec![
                ("data-dir", folder.to_str().unwrap().into()),
                ("listen", format!("{plain},SASL_PLAINTEXT://{sasl}")),
                ("http", http.to_string()),
                ("shards", "2".into()),
                ("memory", "256MiB".into()),
                ("profile", "shared".into()),
                ("log-level", "error".into()),
                ("authorize", "true".into()),
            ],
            set: Vec::from_iter(
                [
                    "super.users=User:ANONYMOUS",
                    "connection.failed.authentication.delay.ms=0",
                    "offsets.topic.num.partitions=2",
                    "transaction.state.log.num.partitions=2",
                ]
                .map(String::from),
            ),
        };
        let config = Config::resolve(flags, []).unwrap();
        std::thread::spawn(|| {
            // A broker is never sent libFuzzer's timer, and a `main` in Rust ignores a closed pipe.
            (Signal::SIGALRM | Signal::SIGPIPE).thread_block().unwrap();
            panic!("the broker has ended: {:?}", dhara::serve::run(config));
        });
        let began = Instant::now();
        let keeper = loop {
            match Connection::connect(&plain.to_string(), PATIENCE) {
                Ok(keeper) => break keeper,
                Err(error) => assert!(began.elapsed() < PATIENCE, "{error}"),
            }
            std::thread::sleep(Duration::from_millis(10));
        };
        Self {
            addresses,
            keeper,
            topic_id: Uuid::nil(),
            inputs: 0,
        }
    }

    /// It also shows that the broker still serves.
    fn reset(&mut self) {
        let keeper = &mut self.keeper;
        let blank = |name: &'static str| {
            (AlterConfigsResource::default().with_resource_type(4)).with_resource_name(name.into())
        };
        let request = AlterConfigsRequest::default().with_resources(vec![blank("1"), blank("")]);
        keeper.call(&request).unwrap();
        keeper.set_quota(("client-id", "id"), None).unwrap();
        let all = keeper.call(&MetadataRequest::default().with_topics(None));
        for topic in all.unwrap().topics.iter().filter(|it| !it.is_internal) {
            // It may have gone meanwhile, by a request whose sender did not wait.
            let _ = keeper.delete_topic(topic.name.as_ref().unwrap());
        }
        // Likewise it may have come.
        let _ = keeper.create_topic(&NewTopic::new(Sample::TEXT, 2));
        if let Ok(topic) = keeper.topic_metadata(Sample::TEXT) {
            self.topic_id = topic.id;
        }
        let mut batch = Builder::new(Codec::None);
        let markup = Some(MARKUP.as_bytes());
        batch.push_with_headers(1, markup, markup, &[(MARKUP.as_bytes(), markup)]);
        keeper.call_at(&produce(batch.finish()), 12).unwrap();
    }
}

/// What came back on one connection.
struct Heard {
    bytes: Vec<u8>,
    is_open: bool,
}

impl Heard {
    /// Whether the broker has answered or is about to.
    fn is_heard(&self) -> bool {
        self.is_open || !self.bytes.is_empty()
    }
}

fn visit(port: Port, sent: &[u8]) -> Heard {
    let (node, mut sent) = (&mut *NODE.lock().unwrap(), sent.to_vec());
    if node.inputs % INPUTS_PER_RESET == 0 {
        node.reset();
    }
    node.inputs += 1;
    while let Some(at) = find(&sent, ID) {
        sent[at..][..ID.len()].copy_from_slice(node.topic_id.as_bytes());
    }
    let mut socket = TcpStream::connect(node.addresses[port as usize]).unwrap();
    socket.set_read_timeout(Some(WAIT)).unwrap();
    // These fail if the broker has hung up already.
    let _ = socket.write_all(&sent);
    let _ = socket.shutdown(Shutdown::Write);
    let mut bytes = Vec::new();
    let read = socket.read_to_end(&mut bytes);
    let is_open = read.is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
    Heard { bytes, is_open }
}

fn api(key: ApiKey) -> &'static Api {
    Api::numbered(key as i16).unwrap()
}

fn framed(payloads: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    let frame = |payload: Vec<u8>| [(payload.len() as u32).to_be_bytes().into(), payload];
    Vec::from_iter(payloads.into_iter().flat_map(frame)).concat()
}

/// The payloads of requests. Whatever is answered is answered in order, in the version asked for.
fn requests(input: &[u8]) -> bool {
    let (mut payloads, mut headers) = (Vec::new(), Vec::new());
    for (number, piece) in (0i32..).zip(pieces(input)) {
        let mut payload = piece.to_vec();
        if let Some(correlation_id) = payload.get_mut(4..8) {
            correlation_id.copy_from_slice(&number.to_be_bytes());
        }
        let header = RequestHeader::take(&mut Bytes::copy_from_slice(&payload));
        if (header.as_ref()).is_some_and(|it| it.api_key == ApiKey::Produce as i16) {
            seal::batches_within(&mut payload);
        }
        payloads.push(payload);
        headers.push(header);
    }
    let heard = visit(Port::Plain, &framed(payloads));
    let (mut replies, mut answered) = (Bytes::copy_from_slice(&heard.bytes), None);
    while let Some(bytes) = (wire::frame_bytes(&replies).unwrap()).filter(|it| *it <= replies.len())
    {
        let payload = replies.split_to(bytes).slice(wire::LENGTH_BYTES..);
        let number = payload.clone().get_i32();
        assert!(answered.replace(number) < Some(number), "out of order");
        let header = headers[number as usize].as_ref().expect("it was whole");
        let api = Api::numbered(header.api_key).expect("it is served");
        // Only ApiVersions answers a version that it lacks.
        let version = Some(header.version).filter(|it| api.versions.contains(it));
        let recoded = (api.recode_reply)(payload, version.unwrap_or(0), number);
        recoded.unwrap_or_else(|error| panic!("{:?} v{version:?}: {error}", api.key));
    }
    heard.is_heard()
}

fn produce(batch: Vec<u8>) -> ProduceRequest {
    let partition = PartitionProduceData::default().with_records(Some(batch.into()));
    let topic = (TopicProduceData::default().with_name(topic_name(Sample::TEXT)))
        .with_partition_data(vec![partition]);
    (ProduceRequest::default().with_acks(-1)).with_topic_data(vec![topic])
}

fn request_seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for api in APIS.iter() {
        // Neither acks=0 nor an isolation level of -1 earns an answer.
        let fillers = match api.key {
            ApiKey::Produce => &FILLERS[1..],
            ApiKey::Fetch => &FILLERS[..2],
            _ => &FILLERS,
        };
        for (version, filler) in api.versions.clone().zip(fillers.iter().cycle()) {
            seeds.push(api.sample_request(version, *filler));
        }
        let newest = |filler: &_| api.sample_request(*api.versions.end(), *filler);
        seeds.extend(fillers.iter().map(newest));
    }
    for (codec, sequence) in Codec::ALL.into_iter().zip(0..) {
        let mut batch = Builder::new(codec);
        (batch.producer(1, 0, sequence)).push(1, Some(b"key"), Some(b"value"));
        seeds.push(api(ApiKey::Produce).request(12, &encoded(&produce(batch.finish()), 12)));
    }
    seeds
}

/// The payloads of frames to a listener that wants a login, and has no user to give one to.
fn login(input: &[u8]) -> bool {
    const LAST: i32 = 0x4c41_5354;
    let mut last = api(ApiKey::Metadata).request(1, &[0; 4]);
    last[4..8].copy_from_slice(&LAST.to_be_bytes());
    let payloads = pieces(input).into_iter().map(<[u8]>::to_vec);
    let heard = visit(Port::Sasl, &framed(payloads.chain([last])));
    // Its reply would begin with the number of brokers, and node 1.
    let reply = [LAST, 1, 1].map(i32::to_be_bytes);
    let is_served = find(&heard.bytes, reply.as_flattened()).is_some();
    assert!(!is_served, "a stranger was served");
    heard.is_heard()
}

fn login_seeds() -> Vec<Vec<u8>> {
    let handshake = |version, mechanism: &'static str| {
        let body = SaslHandshakeRequest::default().with_mechanism(mechanism.into());
        api(ApiKey::SaslHandshake).request(version, &encoded(&body, version))
    };
    let token = |text: &'static str| {
        let body = SaslAuthenticateRequest::default().with_auth_bytes(text.into());
        api(ApiKey::SaslAuthenticate).request(2, &encoded(&body, 2))
    };
    let versions = api(ApiKey::ApiVersions).sample_request(3, FILLERS[0]);
    let (first, last) = ("n,,n=user,r=mine", "c=biws,r=mine,p=AAAA");
    let conversations = [
        vec![
            versions,
            handshake(1, "SCRAM-SHA-256"),
            token(first),
            token(last),
        ],
        vec![handshake(0, "SCRAM-SHA-512"), first.into(), last.into()],
    ];
    conversations.map(|all| all.join(SEPARATOR)).into()
}

/// All that a client sends to the HTTP port.
fn http(input: &[u8]) -> bool {
    let heard = visit(Port::Http, input);
    let bytes = &heard.bytes;
    assert!(bytes.len() < 7 || bytes.starts_with(b"HTTP/1."));
    assert_eq!(find(bytes, MARKUP.as_bytes()), None, "text became markup");
    heard.is_heard() && !bytes.starts_with(b"HTTP/1.1 400")
}

fn http_seeds() -> Vec<Vec<u8>> {
    let get = |(path, header)| format!("GET {path} HTTP/1.1\r\nHost: localhost:1\r\n{header}\r\n");
    let requests = [
        ("/", ""),
        ("/metrics", ""),
        ("/readyz", "Connection: close\r\n"),
        ("/console.js", ""),
        ("/topics?find=%3Cdh%3E&by=name&page=2", ""),
        ("/topic?id=dhara&by=size", ""),
        ("/groups?find=d+h&by=lag", ""),
        ("/group?id=dhara", ""),
        ("/records?id=dhara&partition=0&offset=0", ""),
        ("/records?id=dhara&partition=0&time=2026-03-01+12:00", ""),
        ("/login", "Authorization: Basic dXNlcjpwYXNz\r\n"),
        ("/login", "Authorization: Bearer a.b.c\r\n"),
    ];
    texts(&requests.map(get).each_ref().map(String::as_str))
}
