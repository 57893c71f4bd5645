//! Bytes that no client should send. They cost their sender an error or its connection, and the
//! broker goes on serving the others.

use std::net::Shutdown;

use dhara_storage::batch::{Builder, Codec};
use kafka_protocol::ResponseError::MessageTooLarge;
use kafka_protocol::messages::ApiKey;

use crate::broker::{Broker, proc_field};
use crate::requests::*;
use crate::versions::{ADVERTISED, Sample, answered};

/// Sends bytes and then nothing more, and gives what came back.
fn send_last(broker: &Broker, bytes: &[u8]) -> Vec<u8> {
    let stream = send_raw(broker, bytes);
    // This fails if the broker has reset the connection already.
    let _ = stream.shutdown(Shutdown::Write);
    read_until_closed(stream)
}

#[test]
fn a_malformed_frame_closes_its_connection() {
    let (_folder, broker, mut client) = start(&[]);
    let topic = Topic::create(&mut client, 1, &[]);
    let metadata = |version, body: &[u8]| raw_request(3, version, b"bad", body);
    let lying_records =
        b"\xff\xff\0\x01\0\0\0\0\0\0\0\x01\0\x01t\0\0\0\x01\0\0\0\0\x7f\xff\xff\xff";
    let cases = [
        ("an empty frame", framed(b"")),
        ("a negative length", vec![0xff; 4]),
        ("the least length", i32::MIN.to_be_bytes().to_vec()),
        ("the greatest length", i32::MAX.to_be_bytes().to_vec()),
        ("HTTP", b"GET / HTTP/1.1\r\n\r\n".to_vec()),
        ("TLS", b"\x16\x03\x01\x02\0\x01\0\x01\xfc\x03\x03".to_vec()),
        ("half a header", framed(b"\0\x03\0\x01\0")),
        (
            "a lying client id",
            framed(b"\0\x03\0\x01\0\0\0\x01\x7f\xffid"),
        ),
        ("lying header tags", metadata(12, b"\xff\xff\xff\xff\x07")),
        ("no body", metadata(1, b"")),
        ("a lying array", metadata(1, b"\x7f\xff\xff\xff")),
        (
            "a lying compact array",
            metadata(12, b"\0\xff\xff\xff\xff\x07"),
        ),
        (
            "an endless varint",
            metadata(12, b"\0\xff\xff\xff\xff\xff\xff\xff"),
        ),
        ("a lying string", metadata(1, b"\0\0\0\x01\x7f\xfft")),
        (
            "a null name",
            raw_request(2, 1, b"bad", b"\0\0\0\0\0\0\0\x01\xff\xff\0\0\0\0"),
        ),
        ("lying records", raw_request(0, 3, b"bad", lying_records)),
    ];
    for (offset, (name, bytes)) in (0..).zip(cases) {
        assert_eq!(read_until_closed(send_raw(&broker, &bytes)), b"", "{name}");
        assert_eq!(
            topic.write(&mut client, 0, &records(1)),
            Ok(offset),
            "{name}"
        );
    }
}

#[test]
fn lengths_with_nothing_behind_them_hold_up_nobody() {
    let (_folder, broker, mut client) = start(&[]);
    let topic = Topic::create(&mut client, 1, &[]);
    // Together they claim more than the broker's memory.
    let liars: Vec<_> = (0..100)
        .map(|_| send_raw(&broker, b"\0\x40\0\0\0\0\0\x09"))
        .collect();
    assert_eq!(
        topic.write(&mut broker.connect(), 0, &sized(900_000)),
        Ok(0)
    );
    for liar in liars {
        liar.shutdown(Shutdown::Write).unwrap();
        assert_eq!(read_until_closed(liar), b"");
    }
}

#[test]
fn a_write_that_is_cut_anywhere_takes_no_offset() {
    let (_folder, broker, mut client) = start(&[]);
    let topic = Topic::create(&mut client, 1, &[]);
    let whole = Sample::of(ApiKey::Produce, BY_NAME, &topic).frame;
    for len in 4..whole.len() {
        assert_eq!(
            send_last(&broker, &whole[..len]),
            b"",
            "{len} bytes of a frame"
        );
        assert_eq!(
            send_last(&broker, &framed(&whole[4..len])),
            b"",
            "a frame of {len} bytes"
        );
    }
    assert_ne!(send_last(&broker, &whole), b"");
    assert_eq!(topic.end(&mut client, 0), 1);
}

#[test]
fn a_refusal_is_logged_as_one_line_of_plain_text() {
    let (_folder, broker, _client) = start(&[]);
    let request = raw_request(3, 1, b"a\n\x1b[2J\"\xff", b"\x7f\xff\xff\xff");
    assert_eq!(send_last(&broker, &request), b"");
    let line = broker.await_line("closed the connection from 127.0.0.1:");
    assert!(
        line.contains(r#"Metadata v1 from client "a\n\x1b[2J\"\xff": "#),
        "{line}"
    );
}

#[test]
fn the_broker_survives_mutations_of_every_request() {
    const EXTREMES: [i64; 5] = [0, -1, i64::MAX, i64::MIN, -2 << 32];
    let (_folder, broker, mut client) = start(&[]);
    let topic = Topic::create(&mut client, 1, &[]);
    let witness = Topic::create_as(&mut client, "witness", 2, &[]);
    crate::group_requests::find_coordinator(&mut client, "group");
    crate::transaction_requests::Transactor::start(&mut client, "known", 1_000);
    let (mut random, mut counts, mut offset) = (fastrand::Rng::with_seed(1), [0; 2], 0);
    for (api, min, max) in ADVERTISED {
        for version in answered(api, min, max) {
            let sample = Sample::of(api, version, &topic);
            for _ in 0..30 {
                let mut payload = sample.frame[4..].to_vec();
                for _ in 0..random.usize(1..3) {
                    let at = random.usize(..payload.len());
                    match random.u8(..4) {
                        0 => payload[at] ^= 1 << random.u8(..8),
                        1 => payload.insert(at, random.u8(..)),
                        2 => drop(payload.remove(at)),
                        _ => {
                            let extreme = random.choice(EXTREMES).unwrap().to_be_bytes();
                            let extreme = &extreme[..1 << random.u8(..4)];
                            payload[at..]
                                .iter_mut()
                                .zip(extreme)
                                .for_each(|(old, new)| *old = *new);
                        }
                    }
                }
                counts[usize::from(send_last(&broker, &framed(&payload)).is_empty())] += 1;
            }
            assert_eq!(
                witness.write(&mut client, 0, &records(1)),
                Ok(offset),
                "{api:?} v{version}"
            );
            offset += 1;
        }
    }
    assert!(
        counts.iter().all(|count| *count > 500),
        "answered and closed: {counts:?}"
    );
    let peak = proc_field(format!("/proc/{}/status", broker.pid()), "VmHWM").unwrap();
    let peak_kib: u64 = peak.strip_suffix(" kB").unwrap().parse().unwrap();
    assert!(peak_kib < 256 << 10, "{peak_kib} KiB is more than --memory");
    assert!(broker.stop().success());
}

#[test]
fn a_compression_bomb_is_too_large() {
    let (_folder, _broker, mut client) = start(&["--memory", "64MiB"]);
    let (topic, zeros) = (Topic::create(&mut client, 1, &[]), vec![0; 4 << 20]);
    let compressed = Codec::ALL.into_iter().filter(|codec| *codec != Codec::None);
    for (offset, codec) in (0..).zip(compressed) {
        let of = |value| {
            Builder::new(codec)
                .push(now_ms(), None, Some(value))
                .finish()
        };
        let bomb = of(&zeros);
        assert!(
            bomb.len() < 500_000,
            "{codec:?} must pass max.message.bytes"
        );
        assert_eq!(
            topic.write(&mut client, 0, &bomb),
            Err(MessageTooLarge),
            "{codec:?}"
        );
        assert_eq!(
            topic.write(&mut client, 0, &of(&zeros[..1 << 20])),
            Ok(offset),
            "{codec:?}"
        );
    }
}
