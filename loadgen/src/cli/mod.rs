//! The commands, and the flags that they share.

pub mod notices;
mod values;

use std::time::Duration;

use clap::{Args, Parser, Subcommand};
use dhara_net::client::{Connection, SecurityArgs};

use values::address;
pub use values::{count, positive_size, positive_time, setting, size, time};

use crate::access::{AclsArgs, CrowdArgs, QuotaArgs};
use crate::groups::{CommitsArgs, FirstRecordArgs, SettleArgs};
use crate::life::{ConfigureArgs, FillArgs, SeekArgs, TopicArgs};
use crate::report::{CompareArgs, MergeArgs};
use crate::run::RunArgs;
use crate::topic::{Target, connect_to_any};
use crate::transactions::TransactionsArgs;

/// What the names that the generator makes up begin with.
pub const NAME_PREFIX: &str = "dhara-loadgen-";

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
    /// Set the results of runs side by side, in a table and as a web page
    Report(CompareArgs),
    /// Add up the results of runs that were made together, on several hosts
    Merge(MergeArgs),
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
    /// Create many ACLs, of which one lets a principal use the generator's topics
    Acls(AclsArgs),
    /// Give the generator's client id a quota
    Quota(QuotaArgs),
    /// Hold many idle and half-sent connections to one broker, until standard input closes
    Crowd(CrowdArgs),
}

#[derive(Debug, Args)]
pub struct ClusterArgs {
    /// Brokers of the cluster, of which one must answer
    #[arg(long, value_name = "HOST:PORT,...", value_parser = address, value_delimiter = ',', required = true)]
    pub bootstrap: Vec<String>,
    #[command(flatten)]
    pub security: SecurityArgs,
}

impl ClusterArgs {
    /// Without a `topic`, each call names another.
    pub fn target(
        &self,
        topic: Option<&str>,
        keep_topic: bool,
        timeout: Duration,
    ) -> anyhow::Result<Target> {
        Ok(Target {
            security: self.security.load()?,
            bootstrap: self.bootstrap.clone(),
            topic: topic.map_or_else(fresh_name, str::to_owned),
            keep_topic,
            timeout,
        })
    }

    pub fn connect(&self, timeout: Duration) -> anyhow::Result<Connection> {
        Ok(connect_to_any(
            &self.bootstrap,
            &self.security.load()?,
            timeout,
        )?)
    }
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
    #[command(flatten)]
    pub security: SecurityArgs,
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

/// For a topic or a group.
pub fn fresh_name() -> String {
    format!("{NAME_PREFIX}{:012x}", fastrand::u64(..1 << 48))
}
