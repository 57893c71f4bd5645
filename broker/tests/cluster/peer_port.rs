//! Whatever comes to the peer port closes that connection at worst.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::ops::RangeInclusive;

use dhara_replication::hello::{Answer, Greeting, Parsed, Purpose};
use dhara_replication::release::Release;

use crate::broker::PATIENCE;
use crate::load::Load;
use crate::nodes::Cluster;

fn send(cluster: &Cluster, bytes: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(cluster.peer_address(1)).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(bytes).unwrap();
    stream
}

fn greet(cluster: &Cluster, protocols: RangeInclusive<u32>) -> (TcpStream, Answer) {
    let greeting = Greeting {
        protocols,
        cluster_id: None,
        node: 9,
        purpose: Purpose::Control,
    };
    let (stream, mut bytes) = (send(cluster, &greeting.encode()), Vec::new());
    loop {
        match Answer::parse(&bytes).unwrap() {
            Parsed::Whole(answer) => return (stream, answer),
            Parsed::Lacks(count) => {
                let read = (&stream).take(count as u64).read_to_end(&mut bytes);
                assert_eq!(read.unwrap(), count);
            }
        }
    }
}

fn assert_closed(mut stream: TcpStream) {
    match stream.read(&mut [0]) {
        Ok(count) => assert_eq!(count, 0),
        Err(error) => assert_eq!(error.kind(), ErrorKind::ConnectionReset),
    }
}

#[test]
fn garbage_and_other_versions_close_only_their_own_connections() {
    let mut cluster = Cluster::formed(&[]);
    let load = Load::start(&cluster, 3);
    let (ours, log) = (Release::THIS.protocols, cluster.node(1));
    let newest = *ours.end();

    assert_closed(send(&cluster, b"GET / HTTP/1.1\r\n\r\n"));
    log.await_line("does not speak Dhara's peer protocol");
    assert_closed(send(&cluster, &[&b"DHARAHI?"[..], &[0xff; 12]].concat()));
    log.await_line("its greeting claims");

    let (_, answer) = greet(&cluster, newest..=newest + 1);
    assert_eq!(answer, Answer::Welcome(newest));
    let (stream, answer) = greet(&cluster, newest + 1..=newest + 2);
    assert!(matches!(answer, Answer::Refused { is_final: true, .. }));
    assert_closed(stream);
    log.await_line("no protocol version in common");

    let noise = [&64u32.to_le_bytes()[..], &[0xff; 64]].concat();
    for message in [&noise[..], &[0; 4], &[0xff; 4]] {
        let (mut stream, _) = greet(&cluster, ours.clone());
        stream.write_all(message).unwrap();
        assert_closed(stream);
    }

    // A peer gets back in past connections that never finish their greetings.
    let strangers: Vec<_> = (0..100).map(|_| send(&cluster, b"DHARA")).collect();
    cluster.kill(2);
    cluster.start(&[2]);
    cluster.await_whole();
    strangers.into_iter().for_each(assert_closed);
    load.finish(&cluster);
}
