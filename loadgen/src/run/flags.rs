//! The command line of `run`.

use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum, value_parser};
use dhara_tuning::{Host, Profile};

use crate::cli::{ClusterArgs, positive_time};
use crate::clock::Time;
use crate::report::OutputArgs;
use crate::topic::Target;
use crate::workload::{self, Changes, Traffic, Workload};

/// How far off `--start-at` may be. Brokers close a connection that is idle for ten minutes.
const LONGEST_WAIT: Duration = Duration::from_secs(300);

#[derive(Debug, Args)]
pub struct RunArgs {
    #[command(flatten)]
    cluster: ClusterArgs,
    /// The workload to start from: a TOML file, or bulk, keyed, single, steady, replicated,
    /// steady3, read, hot, backlog or fan-out
    #[arg(long, value_name = "NAME|FILE", default_value = "bulk")]
    workload: String,
    /// Search for the highest rate at which the p99 latency is within this
    #[arg(long, value_name = "TIME", value_parser = positive_time, conflicts_with_all = ["rate", "until_eof", "start_at", "keep_topic"])]
    pub max_p99: Option<Duration>,
    /// Measure until standard input closes, and say on stderr when measuring begins
    #[arg(long, conflicts_with = "duration")]
    pub until_eof: bool,
    /// Start at this Unix time, as other hosts do
    #[arg(long, value_name = "SECONDS", value_parser = moment)]
    pub start_at: Option<Time>,
    /// Give up on a write, a fetch or a step of the setup after this long
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = positive_time)]
    timeout: Duration,
    /// Fetch a batch whose checksum fails again, until it comes whole, as from a broker that repairs it
    #[arg(long)]
    pub refetch: bool,
    /// Run one half of the `read` workload, on --topic
    #[arg(long, requires = "topic")]
    phase: Option<Phase>,
    /// Threads to divide the producers and consumers among [default: one for each CPU]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// The pinning profile that chooses the threads' CPUs; `shared` pins none
    #[arg(long, value_name = "NAME|FILE", default_value = Profile::DEFAULT)]
    profile: String,
    #[command(flatten)]
    pub output: OutputArgs,

    /// The topic to use, created if absent [default: a new one]
    #[arg(long, value_name = "NAME", help_heading = "Topic")]
    topic: Option<String>,
    /// Do not delete the topic that this run creates
    #[arg(long, help_heading = "Topic")]
    keep_topic: bool,
    #[command(flatten)]
    changes: Changes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Phase {
    /// Write the data, and keep the topic
    Fill,
    /// Fetch all that the topic holds
    Read,
}

impl RunArgs {
    /// Without `--topic`, each call names another.
    pub fn target(&self) -> Result<Target> {
        let keep_topic = self.keep_topic || self.phase == Some(Phase::Fill);
        (self.cluster).target(self.topic.as_deref(), keep_topic, self.timeout)
    }

    pub fn workload(&self) -> Result<Workload> {
        let mut workload = workload::resolve(&self.workload, &self.changes)?;
        self.changes.check_takes_effect(&workload)?;
        let is_read = workload.traffic == Traffic::FillAndRead;
        ensure!(
            self.phase.is_none() || is_read,
            "--phase needs --workload read"
        );
        ensure!(
            self.max_p99.is_none() || (!is_read && workload.backlog_bytes == 0),
            "--max-p99 needs a workload that produces, and has no backlog"
        );
        ensure!(
            !self.refetch || is_read || workload.consumers > 0 || workload.verify,
            "--refetch has no effect without --consumers or --verify"
        );
        workload.traffic = match self.phase {
            Some(Phase::Fill) => Traffic::Produce,
            Some(Phase::Read) => Traffic::Read,
            None => workload.traffic,
        };
        workload.extent.duration.take_if(|_| self.until_eof);
        Ok(workload)
    }

    /// The CPU of each thread. A broker takes CPUs from the first on, so these begin with the last.
    pub fn cpus(&self) -> Result<Vec<Option<usize>>> {
        let all = Profile::load(&self.profile)?.plan(&Host::read()?, None)?;
        let threads = self.threads.map_or(all.shards.len(), usize::from);
        Ok(all.shards.into_iter().rev().cycle().take(threads).collect())
    }
}

fn moment(text: &str) -> Result<Time, &'static str> {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let at = (text.parse().ok()).and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    at.filter(|at| (now..now + LONGEST_WAIT).contains(at))
        .map(|at| Time(0) + at)
        .ok_or("write a Unix time in the next five minutes, such as $(date -d 30sec +%s)")
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::cli::{Cli, Command};
    use crate::workload::{Extent, Name};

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
                .unwrap()
                .keep_topic
        );
        assert!(
            !parse("--workload read --topic t")
                .unwrap()
                .target()
                .unwrap()
                .keep_topic
        );
    }

    #[test]
    fn an_impossible_workload_is_refused_with_its_cure() {
        for (flags, expected) in [
            ("--partitions 0", "1..=1000000"),
            ("--duration 0s", "more than zero"),
            ("--timeout 2years", "exceed a year"),
            ("--timeout 900000years", "too long"),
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
            ("--refetch", "without --consumers"),
            ("--key-count 5", "without --keys"),
            ("--group-protocol consumer", "without --groups"),
            ("--topic-config retention.ms", "NAME=VALUE"),
            ("--phase fill --topic t", "--workload read"),
            ("--workload read --phase read", "--topic"),
        ] {
            let error = workload(flags).unwrap_err().to_string();
            assert!(error.contains(expected), "{flags}: {error}");
        }
    }
}
