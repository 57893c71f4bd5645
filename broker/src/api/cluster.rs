//! What the admin and metadata handlers need from the node that they run on.

use std::sync::Arc;
use std::time::Duration;

use dhara_replication::controller::{Command, Outcome};
use dhara_replication::metadata::Image;
use kafka_protocol::protocol::StrBytes;

use crate::config::Settings;
use crate::transactions;

/// A handler's view of the cluster. A shard implements it, and so does a fake in tests.
pub trait Cluster {
    fn node_id(&self) -> i32;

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
