//! Lets clients' reads and splices have the disk, as far as its small commits can spare it.

use std::io;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use dhara_net::budget::Permit;
use dhara_net::server::SpliceRing;
use dhara_storage::{Error, Step};
use kafka_protocol::ResponseError;

use super::Shard;
use crate::clock;

const USUAL_READ_BYTES: usize = 1 << 20;
/// While small commits starve, this holds a shard's reads of old segments to about 200 MB/s.
const READ_REST: Duration = Duration::from_millis(4);

impl Shard {
    /// Finishes a step of a read, or gives none if its segment has been compacted or has expired. The
    /// log has the cause of a failure, and the client gets a code.
    pub async fn finish<T>(&self, step: Step<T>) -> Result<Option<T>, ResponseError> {
        let io = match step {
            Step::Ready(value) => return Ok(Some(value)),
            Step::Later(io) => io,
        };
        let _reading = self.admit_read().await;
        let result = io.await;
        // The store closes the files that this opened, in time.
        self.partitions_signal.raise();
        match result {
            Ok(value) => Ok(Some(value)),
            Err(Error::Moved) => Ok(None),
            Err(Error::Stale) => Err(ResponseError::NotLeaderOrFollower),
            Err(error) => {
                self.complain(format_args!("a read failed: {error}"));
                Err(ResponseError::KafkaStorageError)
            }
        }
    }

    /// Waits until the disk may be given one more read, which counts as a consumer's usual one.
    async fn admit_read(&self) -> Permit {
        let reads = &self.budgets.reads;
        let window = self.node.courtesy.window_bytes(clock::steady_ms());
        let at_once = window.map_or(usize::MAX, |bytes| (bytes / USUAL_READ_BYTES).max(1));
        reads.acquire((reads.capacity() / at_once).max(1)).await
    }

    /// Waits for a spliced read's turn. The kernel reads ahead of it, so even one at a time keeps the disk
    /// busy. If the window has no room for one, the disk is given a rest for each usual read's worth.
    async fn admit_splice(&self, bytes: usize) -> Permit {
        let _turn = self.budgets.rests.acquire(1).await;
        let window = self.node.courtesy.window_bytes(clock::steady_ms());
        if window.is_some_and(|window| window < USUAL_READ_BYTES) {
            let unrested = self.unrested_bytes.get() + bytes;
            self.unrested_bytes.set(unrested % USUAL_READ_BYTES);
            if unrested >= USUAL_READ_BYTES {
                crate::executor::sleep(READ_REST).await;
            }
        }
        self.admit_read().await
    }
}

impl SpliceRing for Shard {
    async fn fill(
        &self,
        pipe: &Arc<OwnedFd>,
        file: &Arc<OwnedFd>,
        range: Range<u64>,
    ) -> io::Result<usize> {
        let len = (range.end - range.start) as u32;
        let _reading = self.admit_splice(len as usize).await;
        self.ring.splice(file, Some(range.start), pipe, len).await
    }
}
