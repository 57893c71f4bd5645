//! The flags that change a workload. A workload file has the same names as its keys.

use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::builder::BoolishValueParser;
use clap::{Args, value_parser};

use super::{Acks, Codec, Extent, Keys, Traffic, Workload};
use crate::cli::{count, positive_size, positive_time, setting, size, time};
use crate::groups::member::Protocol;

#[derive(Clone, Debug, Default, Args)]
pub struct Changes {
    /// How long to measure [default: 10s, or no limit with --bytes]
    #[arg(long, value_name = "TIME", value_parser = positive_time)]
    duration: Option<Duration>,
    /// Stop after writing this many bytes of values, such as 3GB
    #[arg(long, value_name = "SIZE", value_parser = positive_size)]
    bytes: Option<u64>,
    /// Unmeasured load to apply first [default: 1s, or 0s with --bytes]
    #[arg(long, value_name = "TIME", value_parser = time)]
    warm_up: Option<Duration>,
    /// Look for lost, repeated, reordered and damaged records, and fail on any
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    verify: Option<bool>,

    /// Partitions of the topic
    #[arg(long, value_name = "N", value_parser = count(), help_heading = "Topic")]
    partitions: Option<u32>,
    /// Copies of each partition of the topic to be created [default: the workload's, or the broker's]
    #[arg(long, value_name = "N", value_parser = value_parser!(i16).range(1..), help_heading = "Topic")]
    replication_factor: Option<i16>,
    /// A setting for the topic to be created; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = setting, help_heading = "Topic")]
    topic_config: Vec<(String, String)>,

    /// Producers, each with its own connections and five requests in flight
    #[arg(long, visible_alias = "producers", value_name = "N", value_parser = count(), help_heading = "Producers")]
    connections: Option<u32>,
    /// Requests a second over all producers; 0 is flat out
    #[arg(long, value_name = "N", help_heading = "Producers")]
    rate: Option<u32>,
    /// Records in each batch
    #[arg(long, value_name = "N", value_parser = count(), help_heading = "Producers")]
    records_per_batch: Option<u32>,
    /// Batches in each request, each for another partition
    #[arg(long, value_name = "N", value_parser = count(), help_heading = "Producers")]
    batches_per_request: Option<u32>,
    /// What an acknowledgement waits for
    #[arg(
        long,
        ignore_case = true,
        allow_negative_numbers = true,
        help_heading = "Producers"
    )]
    acks: Option<Acks>,
    /// Whether the broker is to drop a batch that is sent again [default: true with --acks all]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true, help_heading = "Producers")]
    idempotence: Option<bool>,
    /// Write in transactions, and commit after this many requests; 0 is none
    #[arg(long, value_name = "N", help_heading = "Producers")]
    requests_per_transaction: Option<u32>,

    /// The size of a value, such as 100 or 1KiB
    #[arg(long, value_name = "SIZE", value_parser = positive_size, help_heading = "Records")]
    record_size: Option<u64>,
    /// What to compress each batch with
    #[arg(
        long,
        value_name = "NAME",
        ignore_case = true,
        help_heading = "Records"
    )]
    codec: Option<Codec>,
    /// How much of each value compresses away, such as 0.75 or 75%
    #[arg(long, value_name = "SHARE", value_parser = share, help_heading = "Records")]
    compressibility: Option<f64>,
    /// How keys are drawn. A key's partition is its murmur2 hash, as in the Java producer
    #[arg(
        long,
        value_name = "KIND",
        ignore_case = true,
        help_heading = "Records"
    )]
    keys: Option<Keys>,
    /// Different keys
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), help_heading = "Records")]
    key_count: Option<u32>,
    /// How steeply Zipf keys fall off
    #[arg(long, value_name = "X", value_parser = exponent, help_heading = "Records")]
    zipf_exponent: Option<f64>,

    /// Consumers in each group. With no groups, they divide the partitions among themselves
    #[arg(long, value_name = "N", help_heading = "Consumers")]
    consumers: Option<u32>,
    /// Consumer groups, each of which reads every record
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(..=10_000), help_heading = "Consumers")]
    groups: Option<u32>,
    /// How members talk to their coordinator
    #[arg(
        long,
        value_name = "NAME",
        ignore_case = true,
        help_heading = "Consumers"
    )]
    group_protocol: Option<Protocol>,
    /// Write this much first, for the consumers to drain under the load
    #[arg(long, value_name = "SIZE", value_parser = size, help_heading = "Consumers")]
    backlog: Option<u64>,
    /// Start the groups at even steps through the backlog
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true, help_heading = "Consumers")]
    stagger: Option<bool>,
}

impl Changes {
    /// `base` with these changes, and with what they imply for the settings that they leave out.
    pub(super) fn apply(&self, base: Workload) -> Workload {
        let mut topic_configs = base.topic_configs;
        for setting in &self.topic_config {
            topic_configs.retain(|(name, _)| *name != setting.0);
            topic_configs.push(setting.clone());
        }
        let adds_readers = self.groups > Some(0) || self.backlog > Some(0);
        let consumers = (self.consumers).unwrap_or(base.consumers.max(adds_readers.into()));
        let idempotence = self.acks.map_or(base.idempotence, |acks| acks == Acks::All);
        Workload {
            name: base.name,
            traffic: match base.traffic {
                Traffic::Read | Traffic::FillAndRead => base.traffic,
                _ if consumers > 0 => Traffic::ProduceAndConsume,
                _ => Traffic::Produce,
            },
            partitions: self.partitions.unwrap_or(base.partitions),
            replication_factor: self.replication_factor.or(base.replication_factor),
            connections: self.connections.unwrap_or(base.connections),
            record_bytes: self.record_size.unwrap_or(base.record_bytes),
            records_per_batch: self.records_per_batch.unwrap_or(base.records_per_batch),
            batches_per_request: self.batches_per_request.unwrap_or(base.batches_per_request),
            requests_per_second: (self.rate.or(base.requests_per_second)).filter(|&rate| rate > 0),
            acks: self.acks.unwrap_or(base.acks),
            idempotence: self.idempotence.unwrap_or(idempotence),
            requests_per_transaction: (self.requests_per_transaction)
                .unwrap_or(base.requests_per_transaction),
            codec: self.codec.unwrap_or(base.codec),
            compressibility: self.compressibility.unwrap_or(base.compressibility),
            keys: self.keys.unwrap_or(base.keys),
            key_count: self.key_count.unwrap_or(base.key_count),
            zipf_exponent: self.zipf_exponent.unwrap_or(base.zipf_exponent),
            consumers,
            groups: self.groups.unwrap_or(base.groups),
            group_protocol: self.group_protocol.unwrap_or(base.group_protocol),
            backlog_bytes: self.backlog.unwrap_or(base.backlog_bytes),
            stagger: (self.stagger).unwrap_or(base.stagger && self.backlog != Some(0)),
            verify: self.verify.unwrap_or(base.verify),
            topic_configs,
            extent: self.extent(base.extent),
        }
    }

    /// Refuses a flag that only refines what `workload` does not do.
    pub fn check_takes_effect(&self, workload: &Workload) -> Result<()> {
        ensure!(
            self.key_count.is_none() || workload.keys != Keys::None,
            "--key-count has no effect without --keys"
        );
        ensure!(
            self.zipf_exponent.is_none() || workload.keys == Keys::Zipf,
            "--zipf-exponent has no effect without --keys zipf"
        );
        ensure!(
            self.group_protocol.is_none() || workload.groups > 0,
            "--group-protocol has no effect without --groups"
        );
        Ok(())
    }

    fn extent(&self, base: Extent) -> Extent {
        // A byte total replaces the times that came before it, or a warm-up could spend all of it.
        let base = if self.bytes.is_some() {
            Extent::default()
        } else {
            base
        };
        Extent {
            warm_up: self.warm_up.unwrap_or(base.warm_up),
            duration: self.duration.or(base.duration),
            bytes: self.bytes.or(base.bytes),
        }
    }
}

fn share(text: &str) -> Result<f64, &'static str> {
    let share = match text.strip_suffix('%') {
        Some(percent) => number(percent, 0.0..=100.0).map(|percent| percent / 100.0),
        None => number(text, 0.0..=1.0),
    };
    share.ok_or("write a share from 0 to 1, such as 0.75 or 75%")
}

fn exponent(text: &str) -> Result<f64, &'static str> {
    number(text, 0.0..=10.0).ok_or("write a number from 0 to 10, such as 1.1")
}

fn number(text: &str, range: RangeInclusive<f64>) -> Option<f64> {
    text.trim().parse().ok().filter(|it| range.contains(it))
}
