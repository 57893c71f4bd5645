//! Accepts connections, and deals them out to the shards in turn.

use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use dhara_net::server::Listener;

use super::{Shard, connection};
use crate::{clock, executor};

/// After a failed accept, which a lack of descriptors would repeat at once.
const PAUSE: Duration = Duration::from_millis(100);
/// Clients wait this long for a node that is about to serve. Then they are turned away, to try
/// another.
const START_GRACE_MS: u64 = 500;

pub(super) async fn run(shard: Rc<Shard>, listener: Listener) {
    let (connections, most) = (&shard.node.connections, shard.node.sizing.connections);
    let is_serving = || shard.node.is_serving.load(Ordering::Acquire);
    let grace_ends_ms = clock::steady_ms() + START_GRACE_MS;
    while !is_serving() && clock::steady_ms() < grace_ends_ms {
        executor::sleep(Duration::from_millis(1)).await;
    }
    for to in (0..shard.node.places.shards).cycle() {
        match listener.accept().await {
            _ if shard.is_stopping.get() => return,
            Err(error) => {
                shard.complain(format_args!("cannot accept a connection: {error}"));
                executor::sleep(PAUSE).await;
            }
            Ok(_) if !is_serving() => {}
            Ok(_) if connections.load(Ordering::Relaxed) >= most => shard.complain(format_args!(
                "refused a connection: {most} are open. Raise `ulimit -n` and --memory for more"
            )),
            Ok(fd) => {
                connections.fetch_add(1, Ordering::Relaxed);
                shard.tell(to, |shard| {
                    let shard = Rc::clone(shard);
                    executor::spawn(async move {
                        connection::serve(&shard, fd).await;
                        shard.node.connections.fetch_sub(1, Ordering::Relaxed);
                    });
                });
            }
        }
        executor::yield_if_needed().await;
    }
}
