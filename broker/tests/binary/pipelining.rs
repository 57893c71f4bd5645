//! Requests that are sent without waiting for the replies before them.

use std::io::Write;
use std::net::Shutdown;

use bytes::BytesMut;
use dhara_net::client::wire;
use kafka_protocol::messages::{FetchRequest, ListOffsetsRequest, MetadataRequest, ProduceRequest};

use crate::requests::*;

#[test]
fn replies_keep_request_order_and_see_the_writes_before_them() {
    #[derive(Clone, Copy)]
    enum Expected {
        Written(i64),
        Refused,
        End(i64),
        Fetched(i64),
        Metadata,
    }
    let (_folder, _broker, mut client) = start(&["--shards", "4"]);
    let topics = ["sync", "relaxed"]
        .map(|durability| Topic::create(&mut client, 4, &[("durability", durability)]));
    let (mut random, mut ends, mut sent) = (fastrand::Rng::with_seed(1), [[0; 4]; 2], Vec::new());
    for _ in 0..400 {
        let (which, index) = (random.usize(..2), random.i32(0..4));
        let (topic, end) = (&topics[which], &mut ends[which][index as usize]);
        let write = topic.produce(&[(index, &sized(random.usize(..2_000)))]);
        let (id, expected) = match random.u8(..16) {
            0 => (
                client.send(&topic.list_offsets(index, LATEST), 7),
                Expected::End(*end),
            ),
            1 => (
                client.send(&topic.fetch(&[(index, *end)]), BY_ID),
                Expected::Fetched(*end),
            ),
            2 => (client.send(&topic.metadata(), 12), Expected::Metadata),
            3 => (
                client.send(&topic.produce(&[(9, &records(1))]), BY_ID),
                Expected::Refused,
            ),
            4 | 5 => {
                client.send(&write.with_acks(0), BY_ID).unwrap();
                *end += 1;
                continue;
            }
            _ => {
                *end += 1;
                (client.send(&write, BY_ID), Expected::Written(*end - 1))
            }
        };
        sent.push((id.unwrap(), expected));
    }
    for (id, expected) in sent {
        let mut write = || {
            written(&produced(
                client.receive::<ProduceRequest>(BY_ID, id).unwrap(),
            ))
        };
        match expected {
            Expected::Written(offset) => assert_eq!(write(), Ok(offset)),
            Expected::Refused => assert!(write().is_err()),
            Expected::End(end) => {
                let reply = client.receive::<ListOffsetsRequest>(7, id).unwrap();
                assert_eq!(reply.topics[0].partitions[0].offset, end);
            }
            Expected::Fetched(end) => {
                let reply = client.receive::<FetchRequest>(BY_ID, id).unwrap();
                assert_eq!(fetched(reply).high_watermark, end);
            }
            Expected::Metadata => {
                let reply = client.receive::<MetadataRequest>(12, id).unwrap();
                assert_eq!(reply.topics[0].partitions.len(), 4);
            }
        }
    }
}

#[test]
fn writes_are_answered_although_the_client_then_errs_or_stops_sending() {
    let (_folder, broker, mut client) = start(&[]);
    let topic = Topic::create(&mut client, 2, &[]);
    for (index, last_words) in [(0, framed(b"?")), (1, Vec::new())] {
        let mut frames = BytesMut::new();
        for id in 0..200 {
            wire::encode_request(
                &topic.produce(&[(index, &records(1))]),
                BY_ID,
                id,
                &mut frames,
            )
            .unwrap();
        }
        let mut stream = send_raw(&broker, &frames);
        stream.write_all(&last_words).unwrap();
        stream.shutdown(Shutdown::Write).unwrap();
        for id in 0..200 {
            let reply = wire::decode_reply::<ProduceRequest>(read_payload(&mut stream), BY_ID, id);
            assert_eq!(written(&produced(reply.unwrap())), Ok(id.into()));
        }
        assert_eq!(read_until_closed(stream), b"");
    }
}
