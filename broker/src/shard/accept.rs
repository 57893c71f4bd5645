//! Accepts connections that the [door](crate::access::door) lets in, and deals them out to the shards
//! in turn. All of this runs on one shard.

use std::cell::{Cell, RefCell};
use std::net::{IpAddr, TcpStream};
use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use dhara_net::server::Listener;

use super::connection::{self, Arrival};
use super::signal::Latch;
use super::{Node, Shard};
use crate::access::door::{Door, Ticket, Verdict};
use crate::access::quota::Buckets;
use crate::{clock, executor};

/// The shard that has the [`Lobby`].
pub const HOST_SHARD: usize = 0;
/// After a failed accept, which a lack of descriptors would repeat at once.
const PAUSE: Duration = Duration::from_millis(100);
const SHORT_PAUSE: Duration = Duration::from_millis(1);
/// Clients wait this long for a node that is about to serve. Then they are turned away, to try
/// another.
const START_GRACE_MS: u64 = 500;

/// What is kept for all of a node's connections.
pub(super) struct Lobby {
    pub door: RefCell<Door>,
    pub buckets: RefCell<Buckets>,
    /// Whether the cluster has what the first client needs, or has been waited for long enough.
    pub is_open: Cell<bool>,
    next_shard: Cell<usize>,
}

impl Lobby {
    pub fn new(node: &Node) -> Self {
        Self {
            door: Door::new(node.sizing.connections, node.sizing.connection_bytes).into(),
            buckets: RefCell::default(),
            is_open: Cell::new(false),
            next_shard: Cell::new(0),
        }
    }
}

/// Serves the listener that has this place among the node's.
pub(super) async fn run(shard: Rc<Shard>, listener: Listener, place: usize) {
    let is_serving = || shard.node.is_serving.load(Ordering::Acquire);
    let grace_ends_ms = clock::steady_ms() + START_GRACE_MS;
    while !is_serving() && clock::steady_ms() < grace_ends_ms {
        executor::sleep(SHORT_PAUSE).await;
    }
    loop {
        match listener.accept().await {
            _ if shard.is_stopping.get() => return,
            Err(error) => {
                shard.complain(format_args!("cannot accept a connection: {error}"));
                executor::sleep(PAUSE).await;
            }
            Ok(_) if !is_serving() => {}
            Ok((stream, address)) => admit(&shard, stream, address, place).await,
        }
        executor::yield_if_needed().await;
    }
}

async fn admit(shard: &Rc<Shard>, stream: TcpStream, address: IpAddr, place: usize) {
    let (node, lobby) = (&shard.node, &shard.lobby);
    while !lobby.is_open.get() {
        executor::sleep(SHORT_PAUSE).await;
    }
    let scheme = node.endpoints[place].scheme;
    let login_bytes = usize::from(scheme.has_sasl()) * node.settings.security.max_login_bytes;
    let bytes = node.sizing.bytes_of_connection(scheme) + login_bytes;
    let limits = node
        .settings
        .live(&shard.image(), node.id)
        .connection_limits(address);
    loop {
        let verdict = (lobby.door.borrow_mut()).judge(address, bytes, limits, clock::steady_ms());
        match verdict {
            Verdict::Admit => break,
            Verdict::Evict(ticket, owner) => {
                shard.query(owner, move |owner| owner.evict(ticket)).await;
                // Its descriptor is closed before the next is taken.
                futures_lite::future::yield_now().await;
            }
            Verdict::Wait => executor::sleep(5 * SHORT_PAUSE).await,
            Verdict::Refuse(why) => {
                return shard.complain(format_args!("refused a connection from {address}: {why}"));
            }
        }
    }
    let to = (lobby.next_shard).replace((lobby.next_shard.get() + 1) % node.places.shards);
    let (ticket, presence) =
        (lobby.door.borrow_mut()).enter(address, bytes, to, clock::steady_ms());
    let arrival = Arrival {
        stream,
        place,
        ticket,
        presence,
    };
    shard.tell(to, move |shard| {
        let (shard, eviction) = (Rc::clone(shard), Rc::<Latch>::default());
        (shard.evictions.borrow_mut()).insert(ticket, Rc::clone(&eviction));
        executor::spawn(async move {
            connection::serve(&shard, arrival, &eviction).await;
            shard.evictions.borrow_mut().remove(&ticket);
            shard.tell(HOST_SHARD, move |host| {
                _ = host.lobby.door.borrow_mut().leave(ticket)
            });
        });
    });
}

impl Shard {
    fn evict(&self, ticket: Ticket) {
        if let Some(eviction) = self.evictions.borrow_mut().remove(&ticket) {
            eviction.raise();
        }
    }
}
