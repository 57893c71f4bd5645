//! The command lines that fill, configure, compact and search a topic.

use std::time::Duration;

use clap::{Args, value_parser};

use crate::cli::{ClusterArgs, positive_time, setting, time};
use crate::topic::Target;

#[derive(Debug, Args)]
pub struct TopicArgs {
    #[command(flatten)]
    cluster: ClusterArgs,
    /// The topic, which is kept
    #[arg(long, value_name = "NAME")]
    topic: String,
    /// Give up on a request, or on a log that does not shrink, after this long
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = positive_time)]
    timeout: Duration,
}

impl TopicArgs {
    pub fn target(&self) -> anyhow::Result<Target> {
        self.cluster.target(Some(&self.topic), true, self.timeout)
    }
}

#[derive(Debug, Args)]
pub struct FillArgs {
    #[command(flatten)]
    pub topic: TopicArgs,
    /// Records for each partition, of half as many keys
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1_000_000_000))]
    pub records: u32,
    /// Partitions, which all get the same records
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=100))]
    pub partitions: u32,
    /// Records in each batch, which share one timestamp
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u32).range(1..=4000))]
    pub records_per_batch: u32,
    /// From one batch's timestamp to the next. The last is the time at which the fill began
    #[arg(long, value_name = "TIME", default_value = "1ms", value_parser = time)]
    pub step: Duration,
    /// Date the records this much earlier, and add one that is not. With a shorter segment.ms, that
    /// starts a new segment
    #[arg(long, value_name = "TIME", value_parser = positive_time)]
    pub seal: Option<Duration>,
    /// Wait this long between batches, and stop early if standard input closes
    #[arg(long, value_name = "TIME", value_parser = time, conflicts_with = "seal")]
    pub trickle: Option<Duration>,
    /// A setting for the new topic; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = setting)]
    pub topic_config: Vec<(String, String)>,
}

#[derive(Debug, Args)]
pub struct ConfigureArgs {
    #[command(flatten)]
    pub topic: TopicArgs,
    /// The setting to change
    #[arg(long, value_name = "NAME=VALUE", value_parser = setting)]
    pub topic_config: (String, String),
}

#[derive(Debug, Args)]
pub struct SeekArgs {
    #[command(flatten)]
    pub topic: TopicArgs,
    /// Another topic, whose seeks alternate with the first one's
    #[arg(long, value_name = "NAME")]
    pub beside: Option<String>,
    /// Seeks of each kind in each topic
    #[arg(long, value_name = "N", default_value_t = 2000, value_parser = crate::cli::count())]
    pub seeks: u32,
    /// Leave out this offset and those after it, which something other than `fill` has written
    #[arg(long, value_name = "OFFSET", value_parser = value_parser!(i64).range(1..))]
    pub below: Option<i64>,
    /// Decides the offsets and times
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub seed: u64,
}
