//! The command line of the measurement of transactions.

use std::time::Duration;

use clap::{Args, value_parser};

use crate::cli::{positive_time, setting, time};
use crate::venue::VenueArgs;

/// Keeps a batch under a broker's default limit of 1 MiB.
const MAX_RECORDS: i64 = 5000;

#[derive(Debug, Args)]
pub struct TransactionsArgs {
    #[command(flatten)]
    pub venue: VenueArgs,
    /// A setting for the topic to be created; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = setting)]
    pub topic_config: Vec<(String, String)>,
    /// Producers, each with its own transactional id and connection
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=10_000))]
    pub producers: u32,
    /// Records of 100 bytes in each transaction
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = value_parser!(u32).range(1..=MAX_RECORDS))]
    pub records: u32,
    /// Partitions of the topic, all of which are in every transaction
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u32).range(1..=MAX_RECORDS))]
    pub partitions: u32,
    /// Use AddPartitionsToTxn and EndTxn v4, even if the broker has transaction.version 2
    #[arg(long)]
    pub old_protocol: bool,
    /// How long to measure
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = positive_time)]
    pub duration: Duration,
    /// Unmeasured transactions to make first
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = time)]
    pub warm_up: Duration,
}
