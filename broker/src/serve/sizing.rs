//! Divides `--memory` and the descriptor limit among the shards and their uses.
//!
//! Each share is a ceiling that is taken on demand. The lasting ones add up to 90%, or 94% in a
//! cluster. The rest, with what the cautious costs for each item leave unused, is scratch, a compaction's keys and the allocator's slack.

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use dhara_replication::metadata::Scheme;

use super::peers;

const MIB: usize = 1 << 20;
/// The program, the consensus shard and the allocator's own needs.
const BASE_BYTES: usize = 20 * MIB;
/// A shard's stack, rings and journal frame.
const SHARD_BASE_BYTES: usize = 4 * MIB;
/// Lets a request of the largest default size through.
const MIN_SHARD_BYTES: usize = 14 * MIB;
/// A partition's log, newest index entries and metadata.
const PARTITION_BYTES: usize = 2_560;
const CONNECTION_BYTES: usize = 2_560;
/// With a session, and the record that it may hold.
const TLS_CONNECTION_BYTES: usize = 24 << 10;
pub const MAX_SCRATCH_BYTES: usize = 256 * MIB;
/// A log bypasses the journal long before this, so more would only lengthen queues.
const MAX_FRAME_BYTES: usize = 128 * MIB;

const BASE_DESCRIPTORS: usize = 32;
/// Rings, doorbells, the journal and the checkpoint.
const SHARD_BASE_DESCRIPTORS: usize = 14;
const MIN_SHARD_DESCRIPTORS: usize = 24;
/// The consensus shard's sockets. As many again are left for replication.
const PEER_SOCKETS: std::ops::RangeInclusive<usize> = 32..=8192;
const MAX_HTTP_CONNECTIONS: usize = 32;
/// The port, a connection that has just come, and what the thread waits on.
const HTTP_DESCRIPTORS: usize = 5;
/// Of the 64 large pipes that an unprivileged user gets.
const NODE_PIPES: usize = 32;

/// What one shard may use, unless it says that it is the node's.
#[derive(Clone, Copy, Debug)]
pub struct Sizing {
    pub tail_bytes: usize,
    /// Also the largest request.
    pub frame_bytes: usize,
    pub work_bytes: usize,
    /// For fetches of few partitions, and as much again for those of many.
    pub poll_bytes: usize,
    pub fetched_bytes: usize,
    pub producer_bytes: usize,
    pub session_bytes: usize,
    pub group_bytes: usize,
    pub transaction_bytes: usize,
    /// For what leaders have pushed, until it is appended.
    pub link_bytes: usize,
    /// For work that never waits: one inflated batch, or one large reply while it is built.
    pub scratch_bytes: usize,
    pub open_files: usize,
    pub reads: usize,
    pub pipes: usize,
    pub files_per_reply: usize,
    /// The node's.
    pub partitions: usize,
    /// The node's.
    pub connections: usize,
    /// The node's, for its connections.
    pub connection_bytes: usize,
    /// The consensus shard's.
    pub peer_sockets: usize,
    pub http_connections: usize,
}

/// What the node takes before any shard does.
struct Base {
    bytes: usize,
    descriptors: usize,
    peer_sockets: usize,
}

impl Base {
    fn new(descriptors: usize, has_peers: bool) -> Self {
        let (peer_bytes, peer_sockets) = match has_peers {
            true => (
                2 * peers::QUEUE_BYTES,
                (descriptors / 8).clamp(*PEER_SOCKETS.start(), *PEER_SOCKETS.end()),
            ),
            false => (0, 0),
        };
        Self {
            bytes: BASE_BYTES + peer_bytes,
            descriptors: BASE_DESCRIPTORS + 2 * peer_sockets,
            peer_sockets,
        }
    }
}

impl Sizing {
    /// The most shards that fit, and at least one.
    pub fn most_shards(memory_bytes: usize, descriptors: usize, has_peers: bool) -> usize {
        let base = Base::new(descriptors, has_peers);
        let by_memory =
            memory_bytes.saturating_sub(base.bytes) / (SHARD_BASE_BYTES + MIN_SHARD_BYTES);
        let by_descriptors = descriptors.saturating_sub(base.descriptors)
            / (SHARD_BASE_DESCRIPTORS + MIN_SHARD_DESCRIPTORS);
        by_memory.min(by_descriptors).max(1)
    }

    pub fn new(
        memory_bytes: usize,
        descriptors: usize,
        shards: usize,
        has_peers: bool,
    ) -> Result<Self> {
        let base = Base::new(descriptors, has_peers);
        let least = base.bytes + shards * (SHARD_BASE_BYTES + MIN_SHARD_BYTES);
        ensure!(
            memory_bytes >= least,
            "--memory {} is too little for {shards} shard(s). Give at least {}MiB, or use fewer --shards",
            ByteSize(memory_bytes as u64),
            least / MIB
        );
        let for_shards = shards * (SHARD_BASE_DESCRIPTORS + MIN_SHARD_DESCRIPTORS);
        // The peers' part grows with the whole.
        let is_enough = |all: &usize| *all >= Base::new(*all, has_peers).descriptors + for_shards;
        let least = (for_shards..).find(is_enough).expect("some number is");
        ensure!(
            is_enough(&descriptors),
            "{descriptors} file descriptors are too few for {shards} shard(s). \
             Raise `ulimit -n` to at least {least}, or use fewer --shards"
        );
        let memory = (memory_bytes - base.bytes) / shards - SHARD_BASE_BYTES;
        let percent = |share: usize| memory / 100 * share;
        let descriptors = (descriptors - base.descriptors) / shards - SHARD_BASE_DESCRIPTORS;
        let open_files = (descriptors / 4).min(1 << 16);
        let reads = (descriptors / 64).clamp(1, 64);
        let pipes = (NODE_PIPES / shards).min(descriptors / 64).clamp(1, 8);
        let files_per_reply = (descriptors / 8 / pipes).clamp(1, 64);
        let sockets = descriptors - open_files - 2 * reads - pipes * (2 + files_per_reply);
        let frame_bytes = percent(9).min(MAX_FRAME_BYTES);
        Ok(Self {
            tail_bytes: percent(22),
            frame_bytes,
            work_bytes: percent(4),
            poll_bytes: percent(3),
            fetched_bytes: percent(7),
            producer_bytes: percent(15),
            group_bytes: percent(5),
            transaction_bytes: percent(2),
            session_bytes: percent(2),
            link_bytes: percent(4),
            scratch_bytes: percent(12).min(MAX_SCRATCH_BYTES),
            open_files,
            reads,
            pipes,
            files_per_reply,
            partitions: shards * percent(14) / PARTITION_BYTES,
            connections: shards * sockets.min(percent(4) / CONNECTION_BYTES),
            connection_bytes: shards * percent(4),
            peer_sockets: base.peer_sockets,
            http_connections: 0,
        })
    }

    /// Gives six of the tails' 22% to connections, each of which now takes ten times as much.
    pub fn with_tls(mut self, shards: usize) -> Self {
        let moved_bytes = self.tail_bytes / 22 * 6;
        self.tail_bytes -= moved_bytes;
        self.connection_bytes += shards * moved_bytes;
        self
    }

    /// Gives the HTTP port some of the clients' descriptors.
    pub fn with_http(mut self) -> Self {
        self.http_connections = (self.connections / 8).clamp(2, MAX_HTTP_CONNECTIONS);
        self.connections -= (self.http_connections + HTTP_DESCRIPTORS).min(self.connections / 2);
        self
    }

    pub fn bytes_of_connection(&self, scheme: Scheme) -> usize {
        match scheme.has_tls() {
            true => TLS_CONNECTION_BYTES,
            false => CONNECTION_BYTES,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stated_hosts_get_what_the_manual_promises() {
        for shards in 1..=4 {
            let sizing = Sizing::new(256 * MIB, 4096, shards, false).unwrap();
            assert!(
                sizing.partitions >= 12_000 && sizing.connections >= 2_000,
                "{sizing:?}"
            );
        }
        let most = Sizing::most_shards(100 * MIB, 1024, false);
        assert!(
            Sizing::new(100 * MIB, 1024, most, false)
                .unwrap()
                .frame_bytes
                > 1_048_588 + 4096
        );
        let refusal = Sizing::new(100 * MIB, 1024, most + 1, false)
            .unwrap_err()
            .to_string();
        assert!(refusal.contains("at least 110MiB"), "{refusal}");
        for has_peers in [false, true] {
            let most = Sizing::most_shards(1 << 40, 256, has_peers);
            let sizing = |shards| Sizing::new(1 << 40, 256, shards, has_peers);
            assert!(sizing(most).unwrap().connections > 0 && sizing(most + 1).is_err());
        }
    }
}
