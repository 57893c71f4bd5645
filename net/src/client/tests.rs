//! The client against a scripted peer.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::thread;
use std::time::Duration;

use bytes::BufMut;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::create_topics_response::CreatableTopicResult;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{
    ApiKey, ApiVersionsResponse, BrokerId, CreateTopicsResponse, FetchRequest, MetadataRequest,
    MetadataResponse, ProduceRequest, ResponseHeader,
};
use kafka_protocol::protocol::{Encodable, HeaderVersion, Message};

use super::*;

const PATIENT: Duration = Duration::from_secs(60);

fn framed(payload: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    frame.put_u32(payload.len() as u32);
    frame.put_slice(payload);
    frame
}

fn reply<R: Encodable + HeaderVersion>(correlation_id: i32, version: i16, body: &R) -> Vec<u8> {
    let mut payload = Vec::new();
    let header = ResponseHeader::default().with_correlation_id(correlation_id);
    header
        .encode(&mut payload, R::header_version(version))
        .unwrap();
    body.encode(&mut payload, version).unwrap();
    framed(&payload)
}

fn versions() -> Vec<u8> {
    let served = [
        (ApiKey::Metadata, 9),
        (ApiKey::CreateTopics, 7),
        (ApiKey::Produce, 99),
    ];
    let api_keys = served.map(|(key, max)| {
        ApiVersion::default()
            .with_api_key(key as i16)
            .with_max_version(max)
    });
    reply(
        1,
        0,
        &ApiVersionsResponse::default().with_api_keys(api_keys.into()),
    )
}

/// Answers each request with the next of `replies`, then hangs up.
fn peer(replies: Vec<Vec<u8>>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || -> std::io::Result<()> {
        let (mut stream, _) = listener.accept()?;
        for reply in replies {
            let mut length = [0; 4];
            stream.read_exact(&mut length)?;
            stream.read_exact(&mut vec![0; u32::from_be_bytes(length) as usize])?;
            stream.write_all(&reply)?;
        }
        Ok(())
    });
    address
}

fn connect_expecting(second_reply: Vec<u8>) -> Connection {
    Connection::connect(&peer(vec![versions(), second_reply]), PATIENT).unwrap()
}

fn metadata(leader_ids: &[i32]) -> Vec<u8> {
    let brokers = [(1, "one"), (2, "::1")].map(|(id, host)| {
        MetadataResponseBroker::default()
            .with_node_id(BrokerId(id))
            .with_host(host.into())
            .with_port(9092)
    });
    let partitions = leader_ids.iter().enumerate().rev().map(|(index, &leader)| {
        MetadataResponsePartition::default()
            .with_partition_index(index as i32)
            .with_leader_id(BrokerId(leader))
    });
    let topic = MetadataResponseTopic::default().with_partitions(partitions.collect());
    let body = MetadataResponse::default()
        .with_brokers(brokers.into())
        .with_topics(vec![topic]);
    reply(2, 9, &body)
}

#[test]
fn picks_the_highest_shared_version() {
    let connection = connect_expecting(Vec::new());
    assert_eq!(connection.version::<MetadataRequest>().unwrap(), 9);
    assert_eq!(
        connection.version::<ProduceRequest>().unwrap(),
        ProduceRequest::VERSIONS.max
    );
    assert_eq!(connection.version_up_to::<ProduceRequest>(8).unwrap(), 8);
    let error = connection.version::<FetchRequest>().unwrap_err();
    assert!(error.to_string().contains("no version of Fetch"), "{error}");
}

#[test]
fn a_bad_reply_is_a_plain_error() {
    let no_apis = ApiVersionsResponse::default();
    for (answer, expected) in [
        (Vec::new(), "closed the connection"),
        (versions()[..9].to_vec(), "closed the connection"),
        (b"HTTP/1.1 400".to_vec(), "plaintext Kafka port"),
        (vec![0xff; 4], "-1 bytes long"),
        (reply(7, 0, &no_apis), "got the reply to 7"),
        (framed(&[0, 0, 0, 1, 0]), "malformed reply"),
        (
            framed(&[0, 0, 0, 1, 0, 0, 0x7f, 0xff, 0xff, 0xff]),
            "malformed reply",
        ),
        (framed(&[0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 9]), "follow its end"),
    ] {
        let error = Connection::connect(&peer(vec![answer]), PATIENT).unwrap_err();
        assert!(error.to_string().contains(expected), "{expected}: {error}");
    }
}

#[test]
fn a_silent_peer_times_out() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let error = Connection::connect(&address, Duration::from_millis(200)).unwrap_err();
    assert!(matches!(error, Error::TimedOut { .. }), "{error}");
}

#[test]
fn partitions_are_grouped_by_leader() {
    let topic = connect_expecting(metadata(&[2, 1, 2]))
        .topic_metadata("t")
        .unwrap();
    assert_eq!(topic.partition_count(), 3);
    assert_eq!(topic.leader_of(1).unwrap().address, "one:9092");
    assert_eq!(topic.leader_of(2).unwrap().address, "[::1]:9092");
    assert_eq!(topic.leader_of(2).unwrap().partitions, [0, 2]);
}

#[test]
fn a_partition_without_a_leader_is_a_retriable_refusal() {
    let error = connect_expecting(metadata(&[1, -1]))
        .topic_metadata("t")
        .unwrap_err();
    assert_eq!(error.code(), Some(ResponseError::LeaderNotAvailable));
    assert!(error.is_retriable());
}

#[test]
fn a_refusal_names_the_action_the_code_and_the_reason() {
    let result = CreatableTopicResult::default()
        .with_error_code(ResponseError::InvalidConfig.code())
        .with_error_message(Some("no such setting".into()));
    let answer = reply(
        2,
        7,
        &CreateTopicsResponse::default().with_topics(vec![result]),
    );
    let error = connect_expecting(answer)
        .create_topic(&NewTopic::new("t", 1))
        .unwrap_err();
    assert_eq!(
        error.to_string(),
        "cannot create topic t: INVALID_CONFIG (no such setting)"
    );
    assert!(!error.is_retriable());
}
