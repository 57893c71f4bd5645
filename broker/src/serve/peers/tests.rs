//! Real sockets on the loopback interface, with a clock that the tests move.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use dhara_replication::controller::MAX_MESSAGE_BYTES;
use dhara_replication::link::Lane;

use super::*;

/// Reached only by a hang.
const PATIENCE: Duration = Duration::from_secs(60);
const SOCKETS: usize = 32;

struct Node {
    peers: Peers,
    address: Arc<str>,
    now_ms: u64,
}

impl Node {
    fn new(node: i32, cluster_id: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let identity = Identity {
            protocols: 1..=1,
            cluster_id: Some(cluster_id.into()),
            node,
            epoch: Some(7),
            shards: 1,
        };
        Self {
            address: listener.local_addr().unwrap().to_string().into(),
            peers: Peers::new(
                listener,
                identity,
                PeerTls {
                    keys: Default::default(),
                    mode: crate::config::PeerTlsMode::Require,
                },
                SOCKETS,
            )
            .unwrap(),
            now_ms: 0,
        }
    }

    fn send(&mut self, to: &Arc<str>, message: &[u8]) {
        (self.peers).send(Arc::clone(to), message.to_vec(), self.now_ms);
    }
}

/// Runs the nodes until they have had this many events between them.
fn events(nodes: &mut [&mut Node], count: usize) -> Vec<Event> {
    let (began, mut events) = (Instant::now(), Vec::new());
    while events.len() < count {
        assert!(began.elapsed() < PATIENCE, "only {} events", events.len());
        for node in nodes.iter_mut() {
            node.now_ms += 1;
            events.extend(node.peers.poll(node.now_ms));
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    events
}

fn messages(events: Vec<Event>) -> Vec<Vec<u8>> {
    let bytes = |event| match event {
        Event::Message(_, bytes) => bytes,
        _ => panic!("not a message"),
    };
    events.into_iter().map(bytes).collect()
}

#[test]
fn messages_arrive_whole_and_in_order_by_name_or_address() {
    let (mut a, mut b) = (Node::new(1, "c"), Node::new(2, "c"));
    let sent = [vec![], vec![1; 9], vec![2; MAX_MESSAGE_BYTES]];
    for to in [
        b.address.replace("127.0.0.1", "localhost").into(),
        Arc::clone(&b.address),
    ] {
        sent.iter().for_each(|message| a.send(&to, message));
        assert!(messages(events(&mut [&mut a, &mut b], 3)) == sent);
    }
}

#[test]
fn a_full_queue_drops_messages_and_leaves_room_for_other_peers() {
    let (mut a, mut b, mut c) = (Node::new(1, "c"), Node::new(2, "c"), Node::new(3, "c"));
    let large = vec![1; QUEUE_BYTES / 8];
    (0..100).for_each(|_| a.send(&b.address, &large));
    a.send(&c.address, &large);
    assert_eq!(events(&mut [&mut a, &mut c], 1).len(), 1);
    assert_eq!(events(&mut [&mut a, &mut b], 4).len(), 4);
    a.send(&b.address, b"last");
    assert_eq!(messages(events(&mut [&mut a, &mut b], 1)), [b"last"]);
}

#[test]
fn a_death_is_noticed_with_nothing_to_send() {
    let (mut a, mut b) = (Node::new(1, "c"), Node::new(2, "c"));
    let address = Arc::clone(&b.address);
    a.send(&address, b"hello");
    events(&mut [&mut a, &mut b], 1);
    drop(b);
    assert!(matches!(&events(&mut [&mut a], 1)[..], [Event::Absent(gone)] if *gone == address));
}

#[test]
fn another_cluster_is_rejected_with_the_reason() {
    let (mut a, mut b) = (Node::new(1, "c"), Node::new(2, "d"));
    a.send(&b.address, b"hello");
    assert!(matches!(
        &events(&mut [&mut a, &mut b], 1)[..],
        [Event::Rejected(_, reason)] if reason.contains("another cluster")
    ));
}

#[test]
fn silent_strangers_do_not_lock_a_peer_out_and_are_closed() {
    let (mut a, mut b) = (Node::new(1, "c"), Node::new(2, "c"));
    let connect = |_| TcpStream::connect(&*b.address).unwrap();
    let strangers: Vec<_> = (0..2 * SOCKETS).map(connect).collect();
    a.send(&b.address, b"hello");
    assert_eq!(messages(events(&mut [&mut a, &mut b], 1)), [b"hello"]);
    b.peers.poll(b.now_ms + 10_000);
    for mut stranger in strangers {
        stranger.set_read_timeout(Some(PATIENCE)).unwrap();
        assert_eq!(stranger.read(&mut [0]).unwrap(), 0);
    }
}

#[test]
fn replication_sockets_reach_only_the_present_registration() {
    let (mut a, mut b) = (Node::new(1, "c"), Node::new(2, "c"));
    let dial = |a: &mut Node, address: &str, node_epoch| {
        let route = Route {
            node: 2,
            node_epoch,
            shard: 0,
            lane: Lane::Live,
        };
        let responder = Responder::new(Default::default());
        a.peers.dial(
            address.into(),
            Purpose::Replication(route),
            responder,
            a.now_ms,
        );
    };
    dial(&mut a, &b.address, 6);
    let refused = events(&mut [&mut a, &mut b], 1);
    assert!(matches!(refused[..], [Event::Dialled(_, None)]));

    // More than may be dialled at once.
    (0..SOCKETS).for_each(|_| dial(&mut a, &b.address, 7));
    let (mut leaders, mut followers) = (Vec::new(), Vec::new());
    for event in events(&mut [&mut a, &mut b], 2 * SOCKETS) {
        match event {
            Event::Dialled(_, Some(stream)) => leaders.push(stream),
            Event::Link {
                stream,
                from_node: 1,
                ..
            } => followers.push(stream),
            _ => panic!("not a link"),
        }
    }
    (leaders.iter_mut()).for_each(|leader| leader.write_all(b"push").unwrap());
    assert!(b.peers.poll(b.now_ms).is_empty());
    for follower in &mut followers {
        let mut bytes = [0; 4];
        follower.tcp().set_nonblocking(false).unwrap();
        follower.read_exact(&mut bytes).unwrap();
        assert_eq!(&bytes, b"push");
    }
}
