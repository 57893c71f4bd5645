//! What load to apply: the named workloads, and the bounds that any workload must keep.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Serialize;

/// Requests that a producer keeps unsettled: the most that idempotence allows.
pub const IN_FLIGHT: usize = 5;

/// A batch's first value opens with the time at which it was due.
pub const MIN_RECORD_BYTES: u64 = 8;

/// Kafka's default `socket.request.max.bytes`.
const MAX_REQUEST_BYTES: u64 = 100 << 20;

/// More than the framing that Kafka's format adds to a record, and to a batch in a request.
const RECORD_OVERHEAD_BYTES: u64 = 20;
const BATCH_OVERHEAD_BYTES: u64 = 80;

/// Each connection keeps a few bytes for each partition, and for each batch in flight.
const MAX_CONNECTION_PARTITIONS: u64 = 50_000_000;
const MAX_BATCHES_IN_FLIGHT: u64 = 5_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Name {
    /// Large batches, flat out
    Bulk,
    /// Many one-record batches over 1,000 partitions, flat out
    Keyed,
    /// One small record a request, flat out
    Single,
    /// 2,000 requests a second, with a consumer
    Steady,
    /// As `keyed`, over 300 partitions with three copies
    Replicated,
    /// 250 requests a second to partitions with three copies, with a consumer
    Steady3,
    /// Write 3 GB as `bulk` does, then fetch it flat out
    Read,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Traffic {
    Produce,
    /// Produce, while a consumer on each leader follows.
    ProduceAndConsume,
    /// Fetch all that the topic holds.
    Read,
    /// `Produce`, unreported, and then `Read`.
    FillAndRead,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Workload {
    pub name: Name,
    pub traffic: Traffic,
    pub partitions: u32,
    /// `None` is the broker's default.
    pub replication_factor: Option<i16>,
    pub connections: u32,
    /// The size of a value. Records have no key and no headers.
    pub record_bytes: u64,
    pub records_per_batch: u32,
    pub batches_per_request: u32,
    /// Over all connections. `None` is flat out.
    pub requests_per_second: Option<u32>,
    pub topic_configs: Vec<(String, String)>,
    #[serde(skip)]
    pub extent: Extent,
}

/// How long producers go on: to the first limit that they reach.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extent {
    pub warm_up: Duration,
    /// Counted from the end of the warm-up.
    pub duration: Option<Duration>,
    /// Bytes of values, those of the warm-up among them, so that it bounds the disk used.
    pub bytes: Option<u64>,
}

impl Workload {
    pub fn named(name: Name) -> Self {
        let bulk = Self {
            name,
            traffic: Traffic::Produce,
            partitions: 16,
            replication_factor: None,
            connections: 4,
            record_bytes: 1024,
            records_per_batch: 256,
            batches_per_request: 1,
            requests_per_second: None,
            topic_configs: Vec::new(),
            extent: Extent {
                warm_up: Duration::from_secs(1),
                duration: Some(Duration::from_secs(10)),
                bytes: None,
            },
        };
        match name {
            Name::Bulk => bulk,
            Name::Keyed => Self {
                partitions: 1000,
                connections: 20,
                records_per_batch: 1,
                batches_per_request: 32,
                ..bulk
            },
            Name::Single => Self {
                connections: 64,
                record_bytes: 100,
                records_per_batch: 1,
                ..bulk
            },
            Name::Steady => Self {
                traffic: Traffic::ProduceAndConsume,
                partitions: 100,
                records_per_batch: 10,
                requests_per_second: Some(2000),
                ..bulk
            },
            Name::Replicated => Self {
                partitions: 300,
                connections: 21,
                ..Self::named(Name::Keyed).with_three_copies(name)
            },
            Name::Steady3 => Self {
                partitions: 99,
                connections: 6,
                requests_per_second: Some(250),
                ..Self::named(Name::Steady).with_three_copies(name)
            },
            Name::Read => Self {
                traffic: Traffic::FillAndRead,
                topic_configs: vec![("segment.bytes".to_owned(), (32 << 20).to_string())],
                extent: Extent {
                    bytes: Some(3_000_000_000),
                    ..Extent::default()
                },
                ..bulk
            },
        }
    }

    fn with_three_copies(self, name: Name) -> Self {
        Self {
            name,
            replication_factor: Some(3),
            topic_configs: vec![("min.insync.replicas".to_owned(), "2".to_owned())],
            ..self
        }
    }

    /// Refuses a workload that cannot run, or that would take unreasonable memory.
    pub fn check(&self) -> Result<()> {
        let connections = u64::from(self.connections);
        let batches = u64::from(self.batches_per_request);
        ensure!(
            self.record_bytes >= MIN_RECORD_BYTES,
            "a record carries a time, so --record-size must be at least {MIN_RECORD_BYTES}"
        );
        ensure!(
            self.batches_per_request <= self.partitions,
            "each of a request's {batches} batches needs a partition of its own, but there are \
             {}: lower --batches-per-request or raise --partitions",
            self.partitions
        );
        let request_bytes = (self.record_bytes.saturating_add(RECORD_OVERHEAD_BYTES))
            .saturating_mul(self.records_per_batch.into())
            .saturating_add(BATCH_OVERHEAD_BYTES)
            .saturating_mul(batches);
        ensure!(
            request_bytes <= MAX_REQUEST_BYTES,
            "a request would exceed 100 MiB: lower --record-size, --records-per-batch or \
             --batches-per-request"
        );
        ensure!(
            connections * u64::from(self.partitions) <= MAX_CONNECTION_PARTITIONS,
            "--connections times --partitions must not exceed {MAX_CONNECTION_PARTITIONS}"
        );
        let limit = MAX_BATCHES_IN_FLIGHT / IN_FLIGHT as u64;
        ensure!(
            connections * batches <= limit,
            "--connections times --batches-per-request must not exceed {limit}"
        );
        Ok(())
    }
}
