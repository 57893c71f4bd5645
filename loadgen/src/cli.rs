//! The command line, and how its flags change a named workload.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::builder::RangedI64ValueParser;
use clap::{Args, Parser, Subcommand, ValueEnum};

use crate::groups::{CommitsArgs, FirstRecordArgs, SettleArgs};
use crate::life::{ConfigureArgs, FillArgs, SeekArgs, TopicArgs};
use crate::topic::Target;
use crate::transactions::TransactionsArgs;
use crate::workload::{Extent, Name, Traffic, Workload};

/// A load generator for any Kafka broker.
#[derive(Debug, Parser)]
#[command(name = "dhara-loadgen", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Apply a workload, and report its rate and latency
    Run(Box<RunArgs>),
    /// Retry until one write is acknowledged, and print the Unix time of that
    FirstAck(FirstAckArgs),
    /// Print the brokers, and every partition's leader and replicas, as JSON
    Describe(DescribeArgs),
    /// Time new groups from subscribing to their first record
    FirstRecord(FirstRecordArgs),
    /// Time how long a group takes to settle after a member joins or leaves
    Settle(SettleArgs),
    /// Commit offsets for many groups, flat out, and report the rate and latency
    Commits(CommitsArgs),
    /// Commit transactions, flat out, and report the rate and latency
    Transactions(TransactionsArgs),
    /// Create a topic, and write records to it that `compact` and `seek` can check
    Fill(FillArgs),
    /// Change one setting of a topic
    Configure(ConfigureArgs),
    /// Have a filled topic compacted, time that, and check every record that is left
    Compact(TopicArgs),
    /// Time fetches at random offsets and searches for random times, in a filled topic
    Seek(SeekArgs),
}

#[derive(Debug, Args)]
pub struct ClusterArgs {
    /// Brokers of the cluster, of which one must answer
    #[arg(long, value_name = "HOST:PORT,...", value_parser = address, value_delimiter = ',', required = true)]
    pub bootstrap: Vec<String>,
}

#[derive(Debug, Args)]
pub struct RunArgs {
    #[command(flatten)]
    cluster: ClusterArgs,
    /// The workload to start from
    #[arg(long, value_name = "NAME", default_value = "bulk")]
    workload: Name,
    /// How long to measure [default: 10s, or no limit with --bytes]
    #[arg(long, value_name = "TIME", value_parser = positive_time)]
    duration: Option<Duration>,
    /// Stop after writing this many bytes of values, such as 3GB
    #[arg(long, value_name = "SIZE", value_parser = size)]
    bytes: Option<u64>,
    /// Unmeasured load to apply first [default: 1s, or 0s with --bytes]
    #[arg(long, value_name = "TIME", value_parser = time)]
    warm_up: Option<Duration>,
    /// Measure until standard input closes, and say on stderr when measuring begins
    #[arg(long, conflicts_with = "duration")]
    pub until_eof: bool,
    /// Give up on a write, a fetch or a step of the setup after this long
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = positive_time)]
    timeout: Duration,
    /// Print JSON in place of the table
    #[arg(long)]
    pub json: bool,
    /// Run one half of the `read` workload, on --topic
    #[arg(long, requires = "topic")]
    phase: Option<Phase>,

    /// The topic to use, created if absent [default: a new one]
    #[arg(long, value_name = "NAME", help_heading = "Topic")]
    topic: Option<String>,
    /// A setting for the topic to be created; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = setting, help_heading = "Topic")]
    topic_config: Vec<(String, String)>,
    /// Copies of each partition of the topic to be created [default: the workload's, or the broker's]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i16).range(1..), help_heading = "Topic")]
    replication_factor: Option<i16>,
    /// Do not delete the topic that this run creates
    #[arg(long, help_heading = "Topic")]
    keep_topic: bool,

    /// Partitions of the topic
    #[arg(long, value_name = "N", value_parser = count(), help_heading = "Shape")]
    partitions: Option<u32>,
    /// Connections, each a producer with five requests in flight
    #[arg(long, value_name = "N", value_parser = count(), help_heading = "Shape")]
    connections: Option<u32>,
    /// The size of a value, such as 100 or 1KiB
    #[arg(long, value_name = "SIZE", value_parser = size, help_heading = "Shape")]
    record_size: Option<u64>,
    /// Records in each batch
    #[arg(long, value_name = "N", value_parser = count(), help_heading = "Shape")]
    records_per_batch: Option<u32>,
    /// Batches in each request, each for another partition
    #[arg(long, value_name = "N", value_parser = count(), help_heading = "Shape")]
    batches_per_request: Option<u32>,
    /// Requests a second over all connections; 0 is flat out
    #[arg(long, value_name = "N", help_heading = "Shape")]
    rate: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Phase {
    /// Write the data, and keep the topic
    Fill,
    /// Fetch all that the topic holds
    Read,
}

#[derive(Debug, Args)]
pub struct FirstAckArgs {
    /// Any broker of the cluster. It need not be listening yet
    #[arg(long, value_name = "HOST:PORT", value_parser = address)]
    pub bootstrap: String,
    /// The topic whose partition 0 is written to. It is created if absent, and kept
    #[arg(long, value_name = "NAME")]
    pub topic: String,
    /// Give up after this long
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = positive_time)]
    pub timeout: Duration,
}

#[derive(Debug, Args)]
pub struct DescribeArgs {
    #[command(flatten)]
    pub cluster: ClusterArgs,
    /// Also ask which node leads the controller, which needs a quorum
    #[arg(long)]
    pub controller: bool,
    /// Give up on a question after this long
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = positive_time)]
    pub timeout: Duration,
}

impl RunArgs {
    pub fn target(&self) -> Target {
        Target {
            bootstrap: self.cluster.bootstrap.clone(),
            topic: self.topic.clone().unwrap_or_else(fresh_name),
            keep_topic: self.keep_topic || self.phase == Some(Phase::Fill),
            timeout: self.timeout,
        }
    }

    pub fn workload(&self) -> Result<Workload> {
        ensure!(
            self.phase.is_none() || self.workload == Name::Read,
            "--phase needs --workload read"
        );
        let base = Workload::named(self.workload);
        let mut topic_configs = base.topic_configs;
        for setting in &self.topic_config {
            topic_configs.retain(|(name, _)| *name != setting.0);
            topic_configs.push(setting.clone());
        }
        let workload = Workload {
            name: base.name,
            traffic: match self.phase {
                Some(Phase::Fill) => Traffic::Produce,
                Some(Phase::Read) => Traffic::Read,
                None => base.traffic,
            },
            partitions: self.partitions.unwrap_or(base.partitions),
            replication_factor: self.replication_factor.or(base.replication_factor),
            connections: self.connections.unwrap_or(base.connections),
            record_bytes: self.record_size.unwrap_or(base.record_bytes),
            records_per_batch: self.records_per_batch.unwrap_or(base.records_per_batch),
            batches_per_request: self.batches_per_request.unwrap_or(base.batches_per_request),
            requests_per_second: self
                .rate
                .or(base.requests_per_second)
                .filter(|&rate| rate > 0),
            topic_configs,
            extent: self.extent(base.extent),
        };
        workload.check()?;
        Ok(workload)
    }

    fn extent(&self, base: Extent) -> Extent {
        // A byte total replaces the default times, or a warm-up could spend all of it.
        let base = if self.bytes.is_some() {
            Extent::default()
        } else {
            base
        };
        Extent {
            warm_up: self.warm_up.unwrap_or(base.warm_up),
            duration: self.duration.or(base.duration).filter(|_| !self.until_eof),
            bytes: self.bytes.or(base.bytes),
        }
    }
}

/// For a topic or a group.
pub fn fresh_name() -> String {
    format!("dhara-loadgen-{:012x}", fastrand::u64(..1 << 48))
}

pub fn count() -> RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..=1_000_000)
}

fn address(text: &str) -> Result<String, &'static str> {
    match text.rsplit_once(':') {
        Some((host, port)) if !host.is_empty() && port.parse::<u16>().is_ok() => Ok(text.into()),
        _ => Err("write it as HOST:PORT, such as 127.0.0.1:9092"),
    }
}

pub fn time(text: &str) -> Result<Duration, String> {
    const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
    match humantime::parse_duration(text) {
        Ok(time) if time <= YEAR => Ok(time),
        Ok(_) => Err("it must not exceed a year".to_owned()),
        Err(error) => Err(error.to_string()),
    }
}

pub fn positive_time(text: &str) -> Result<Duration, String> {
    let time = Some(time(text)?).filter(|time| !time.is_zero());
    time.ok_or_else(|| "it must be more than zero".to_owned())
}

fn size(text: &str) -> Result<u64, &'static str> {
    match text.parse::<bytesize::ByteSize>() {
        Ok(size) if size.as_u64() > 0 => Ok(size.as_u64()),
        _ => Err("write a size above zero, such as 100, 1KiB or 3GB"),
    }
}

pub fn setting(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((name, value)) if !name.is_empty() => Ok((name.to_owned(), value.to_owned())),
        _ => Err("write it as NAME=VALUE, such as segment.bytes=16777216"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(flags: &str) -> Result<RunArgs> {
        let line = format!("dhara-loadgen run --bootstrap 127.0.0.1:1 {flags}");
        match Cli::try_parse_from(line.split_whitespace())?.command {
            Command::Run(args) => Ok(*args),
            other => panic!("parsed as {other:?}"),
        }
    }

    fn workload(flags: &str) -> Result<Workload> {
        parse(flags)?.workload()
    }

    #[test]
    fn flags_override_the_named_workload() {
        assert_eq!(workload("").unwrap(), Workload::named(Name::Bulk));
        let expected = Workload {
            record_bytes: 2048,
            requests_per_second: None,
            ..Workload::named(Name::Steady)
        };
        assert_eq!(
            workload("--workload steady --record-size 2KiB --rate 0").unwrap(),
            expected
        );
    }

    #[test]
    fn a_topic_setting_replaces_the_workloads_own() {
        let read = workload("--workload read --topic-config segment.bytes=9").unwrap();
        assert_eq!(
            read.topic_configs,
            [("segment.bytes".to_owned(), "9".to_owned())]
        );
    }

    #[test]
    fn a_byte_total_replaces_the_default_times() {
        let expected = Extent {
            bytes: Some(1_000_000),
            ..Extent::default()
        };
        assert_eq!(workload("--bytes 1MB").unwrap().extent, expected);
        let both = workload("--bytes 1MB --duration 2s").unwrap().extent;
        assert_eq!(
            (both.bytes, both.duration),
            (expected.bytes, Some(Duration::from_secs(2)))
        );
    }

    #[test]
    fn filling_keeps_the_topic() {
        assert!(
            parse("--workload read --phase fill --topic t")
                .unwrap()
                .target()
                .keep_topic
        );
        assert!(
            !parse("--workload read --topic t")
                .unwrap()
                .target()
                .keep_topic
        );
    }

    #[test]
    fn an_impossible_workload_is_refused_with_its_cure() {
        for (flags, expected) in [
            ("--partitions 0", "1..=1000000"),
            ("--duration 0s", "more than zero"),
            ("--timeout 900000years", "exceed a year"),
            ("--bootstrap a:1,b", "HOST:PORT"),
            ("--until-eof --duration 1s", "cannot be used with"),
            ("--bytes lots", "such as 100"),
            ("--record-size 7", "at least 8"),
            ("--record-size 18000PB", "100 MiB"),
            ("--workload keyed --partitions 31", "raise --partitions"),
            (
                "--connections 1000000 --partitions 1000000",
                "times --partitions",
            ),
            ("--topic-config retention.ms", "NAME=VALUE"),
            ("--phase fill --topic t", "--workload read"),
            ("--workload read --phase read", "--topic"),
        ] {
            let error = workload(flags).unwrap_err().to_string();
            assert!(error.contains(expected), "{flags}: {error}");
        }
    }
}
