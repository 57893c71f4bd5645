//! What load to apply, and the bounds that any workload must keep.
//!
//! A workload begins as a [`named`] one, which a [`mod@file`] and then the [`flags`] change.

mod file;
mod flags;
mod named;

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use dhara_storage::batch;
use serde::{Deserialize, Serialize};

pub use file::resolve;
pub use flags::Changes;
pub use named::Name;

use crate::groups::member::Protocol;
use crate::verify::SEAL_BYTES;

/// Requests that a producer keeps unsettled: the most that idempotence allows.
pub const IN_FLIGHT: usize = 5;

/// A value opens with the time at which it was due.
pub const DUE_BYTES: usize = 8;

/// Kafka's default `socket.request.max.bytes`.
const MAX_REQUEST_BYTES: u64 = 100 << 20;

/// More than the framing and the key that go with a value, and than a batch adds to a request.
const RECORD_OVERHEAD_BYTES: u64 = 20;
const KEY_BYTES: u64 = 16;
const BATCH_OVERHEAD_BYTES: u64 = 80;

/// Each connection keeps a few bytes for each partition, and for each batch in flight.
const MAX_CONNECTION_PARTITIONS: u64 = 50_000_000;
const MAX_BATCHES_IN_FLIGHT: u64 = 5_000_000;

/// Of the batches that are not copies of one template.
const MAX_BYTES_IN_FLIGHT: u64 = 4 << 30;

/// A reader keeps a place in each partition, and when it verifies, one for each producer there.
const MAX_PLACES: u64 = 10_000_000;
const MAX_CONSUMERS: u64 = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Traffic {
    Produce,
    /// Produce, while consumers follow.
    ProduceAndConsume,
    /// Fetch all that the topic holds.
    Read,
    /// `Produce`, unreported, and then `Read`.
    FillAndRead,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
pub enum Acks {
    /// Wait for every in-sync replica
    #[serde(rename = "all")]
    #[value(alias = "-1")]
    All = -1,
    /// Wait for the leader
    #[serde(rename = "1")]
    #[value(name = "1")]
    Leader = 1,
    /// Wait for nothing: a request counts once the socket has taken it
    #[serde(rename = "0")]
    #[value(name = "0")]
    None = 0,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Keys {
    /// Each batch sticks to one partition, and the next takes another
    #[value(alias = "absent", alias = "sticky")]
    None,
    /// Every key is as likely as another
    Uniform,
    /// The nth key is n to the power of --zipf-exponent times rarer than the first
    Zipf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Codec {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

impl From<Codec> for batch::Codec {
    fn from(codec: Codec) -> Self {
        match codec {
            Codec::None => Self::None,
            Codec::Gzip => Self::Gzip,
            Codec::Snappy => Self::Snappy,
            Codec::Lz4 => Self::Lz4,
            Codec::Zstd => Self::Zstd,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Workload {
    pub name: String,
    pub traffic: Traffic,
    pub partitions: u32,
    /// `None` is the broker's default.
    pub replication_factor: Option<i16>,
    /// Producers, or the readers of `read`.
    pub connections: u32,
    /// The size of a value.
    pub record_bytes: u64,
    /// With keys, only the product of these two holds: the keys decide the batches.
    pub records_per_batch: u32,
    pub batches_per_request: u32,
    /// Over all connections. `None` is flat out.
    pub requests_per_second: Option<u32>,
    pub acks: Acks,
    pub idempotence: bool,
    /// Zero is no transactions.
    pub requests_per_transaction: u32,
    pub codec: Codec,
    /// The share of each value that is zeroes, and not random.
    pub compressibility: f64,
    pub keys: Keys,
    pub key_count: u32,
    pub zipf_exponent: f64,
    /// In each group. With no groups, they divide the partitions among themselves.
    pub consumers: u32,
    pub groups: u32,
    pub group_protocol: Protocol,
    /// Of values, written before the run for its consumers to catch up on.
    pub backlog_bytes: u64,
    /// Whether the groups begin at even steps through the backlog.
    pub stagger: bool,
    pub verify: bool,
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
    pub fn records_per_request(&self) -> u64 {
        u64::from(self.records_per_batch) * u64::from(self.batches_per_request)
    }

    /// Whether every batch can be a copy of one, which costs the generator far less.
    pub fn repeats_one_batch(&self) -> bool {
        // A consumer needs each batch's due time, which compression would seal in.
        let hides_due_time = self.codec != Codec::None && self.consumers > 0;
        self.keys == Keys::None && !self.verify && !hides_due_time
    }

    /// The flat-out run that writes the backlog.
    pub fn backlog(&self) -> Self {
        Self {
            requests_per_second: None,
            requests_per_transaction: 0,
            // Or the backlog's end could not be asked for as soon as it is written.
            acks: Acks::All,
            idempotence: true,
            consumers: 0,
            backlog_bytes: 0,
            extent: Extent {
                bytes: Some(self.backlog_bytes),
                ..Extent::default()
            },
            ..self.clone()
        }
    }

    /// Refuses a workload that cannot run, or that would take unreasonable memory. An error names
    /// the flags that would cure it, the likeliest first.
    fn check(&self) -> Result<()> {
        self.check_producers()?;
        self.check_sizes()?;
        self.check_consumers()
    }

    fn check_producers(&self) -> Result<()> {
        ensure!(
            self.acks == Acks::All || !self.idempotence,
            "--idempotence needs --acks all: change one of them"
        );
        ensure!(
            self.requests_per_transaction == 0 || self.idempotence,
            "--requests-per-transaction needs --idempotence and --acks all: change one of them"
        );
        ensure!(
            self.keys != Keys::None || self.batches_per_request <= self.partitions,
            "each of a request's {} batches needs a partition of its own, but there are {}: \
             lower --batches-per-request or raise --partitions",
            self.batches_per_request,
            self.partitions
        );
        Ok(())
    }

    fn check_sizes(&self) -> Result<()> {
        ensure!(
            self.record_bytes >= DUE_BYTES as u64,
            "a record carries a time, so --record-size must be at least {DUE_BYTES}"
        );
        ensure!(
            !self.verify || self.record_bytes >= SEAL_BYTES as u64,
            "--record-size must be at least {SEAL_BYTES} to hold what --verify checks"
        );
        let (batches, key_bytes) = match self.keys {
            Keys::None => (self.batches_per_request.into(), 0),
            _ => (
                self.records_per_request().min(self.partitions.into()),
                KEY_BYTES,
            ),
        };
        let request_bytes = (self.record_bytes)
            .saturating_add(RECORD_OVERHEAD_BYTES + key_bytes)
            .saturating_mul(self.records_per_request())
            .saturating_add(BATCH_OVERHEAD_BYTES * batches);
        ensure!(
            request_bytes <= MAX_REQUEST_BYTES,
            "a request would exceed 100 MiB: lower --record-size, --records-per-batch or \
             --batches-per-request"
        );
        let connections = u64::from(self.connections);
        ensure!(
            connections * u64::from(self.partitions) <= MAX_CONNECTION_PARTITIONS,
            "--connections times --partitions must not exceed {MAX_CONNECTION_PARTITIONS}"
        );
        let limit = MAX_BATCHES_IN_FLIGHT / IN_FLIGHT as u64;
        ensure!(
            connections * batches <= limit,
            "--connections times --batches-per-request must not exceed {limit}"
        );
        ensure!(
            self.repeats_one_batch()
                || connections * IN_FLIGHT as u64 * request_bytes <= MAX_BYTES_IN_FLIGHT,
            "the requests in flight would exceed 4 GiB: lower --connections, --record-size or \
             --records-per-batch"
        );
        Ok(())
    }

    fn check_consumers(&self) -> Result<()> {
        let is_read = matches!(self.traffic, Traffic::Read | Traffic::FillAndRead);
        ensure!(
            !is_read || self.consumers == 0,
            "the `read` workload has readers of its own: leave out --consumers, --groups and \
             --backlog"
        );
        ensure!(
            self.consumers > 0 || (self.groups == 0 && self.backlog_bytes == 0),
            "a group or a backlog needs a consumer: raise --consumers, or set --groups and \
             --backlog to 0"
        );
        ensure!(
            self.consumers <= self.partitions,
            "each consumer needs a partition: lower --consumers or raise --partitions"
        );
        ensure!(
            !self.stagger || self.backlog_bytes > 0,
            "--stagger spreads the groups over a backlog: give --backlog a size"
        );
        let readers = u64::from(self.groups.max(1));
        ensure!(
            readers * u64::from(self.consumers) <= MAX_CONSUMERS,
            "--groups times --consumers must not exceed {MAX_CONSUMERS}"
        );
        let writers = if self.verify { self.connections } else { 1 };
        ensure!(
            readers * u64::from(self.partitions) * u64::from(writers) <= MAX_PLACES,
            "--groups times --partitions, and with --verify times --connections, must not exceed \
             {MAX_PLACES}"
        );
        Ok(())
    }
}
