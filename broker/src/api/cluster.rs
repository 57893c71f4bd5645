//! What the admin and metadata handlers need from the node that they run on, and know of their client.

use std::sync::Arc;
use std::time::Duration;

use dhara_replication::controller::{Command, Outcome};
use dhara_replication::metadata::{Image, Operation};
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

use crate::access::{Caller, Entrance, On};
use crate::config::Settings;
use crate::transactions;

/// A handler's view of the cluster. A connection's visit implements it, and so does a fake in tests.
pub trait Cluster {
    fn entrance(&self) -> Entrance<'_>;

    fn node_id(&self) -> i32 {
        self.entrance().node
    }

    /// The client, if ACLs bind it.
    fn restricted(&self) -> Option<Arc<Caller>>;

    /// For what is left out of a reply, or has a second way to be allowed.
    fn may(&self, operation: Operation, on: On<'_>) -> bool {
        (self.restricted()).is_none_or(|it| it.may(&self.image().access().acls, operation, on))
    }

    /// For what the client has asked for. A denial is logged.
    fn check(&self, operation: Operation, on: On<'_>) -> Result<(), ResponseError> {
        if self.may(operation, on) {
            return Ok(());
        }
        self.log_denial(operation, on);
        Err(on.denial())
    }

    fn log_denial(&self, _: Operation, _: On<'_>) {}

    /// A bit for each operation that the client may do, as replies report them.
    fn operations(&self, on: On<'_>) -> i32 {
        let allowed = on.operations().iter().filter(|it| self.may(**it, on));
        allowed.fold(0, |bits, operation| bits | 1 << *operation as i32)
    }

    /// The newest metadata that this shard has applied.
    fn image(&self) -> Arc<Image>;

    /// Those that the node was started with. [`Settings::live`] adds the live ones.
    fn settings(&self) -> &Settings;

    /// The memory that a reply may take while it is built, if it can be far larger than its request.
    fn reply_bytes(&self) -> usize;

    /// Hands a command to the controller. Resolves once this node's shards have applied the change.
    fn submit(&self, command: Command) -> impl Future<Output = Outcome>;

    /// For a handler that will not wait long for the controller.
    fn sleep(&self, duration: Duration) -> impl Future<Output = ()>;

    /// Asks this node's transaction coordinator.
    fn coordinate(
        &self,
        id: &StrBytes,
        request: transactions::Request,
    ) -> impl Future<Output = transactions::Answer>;

    /// A producer id that was never given out. `None` if no block of ids is to be had now.
    fn next_producer_id(&self) -> impl Future<Output = Option<i64>>;
}
