//! The command lines of the group measurements.

use std::time::Duration;

use clap::{Args, value_parser};
use dhara_net::client::TopicMetadata;

use super::member::{Protocol, Terms};
use crate::cli::{count, fresh_name, positive_time, time};
use crate::venue::VenueArgs;

#[derive(Debug, Args)]
pub struct GroupArgs {
    #[command(flatten)]
    pub venue: VenueArgs,
    /// How members talk to their coordinator
    #[arg(long, value_name = "NAME", default_value = "classic")]
    pub protocol: Protocol,
}

impl GroupArgs {
    /// The terms of a group that has never existed.
    pub fn new_group(&self, topic: &TopicMetadata) -> Terms {
        Terms::new(self.protocol, fresh_name(), topic)
    }
}

#[derive(Debug, Args)]
pub struct FirstRecordArgs {
    #[command(flatten)]
    pub group: GroupArgs,
    /// New groups to time after the first, which is timed apart
    #[arg(long, value_name = "N", default_value_t = 9, value_parser = value_parser!(u32).range(..=1000))]
    pub groups: u32,
    /// From the start of one of those groups to the start of the next
    #[arg(long, value_name = "TIME", default_value = "250ms", value_parser = time)]
    pub spacing: Duration,
}

#[derive(Debug, Args)]
pub struct SettleArgs {
    #[command(flatten)]
    pub group: GroupArgs,
    /// Members of the group, besides the one that joins and leaves
    #[arg(long, value_name = "N", default_value_t = 200, value_parser = count())]
    pub members: u32,
    /// Partitions of the topic
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = count())]
    pub partitions: u32,
    /// How many times a member joins and then leaves
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = count())]
    pub changes: u32,
    /// Between a classic member's heartbeats. Under the other protocol, the broker decides
    #[arg(long, value_name = "TIME", default_value = "100ms", value_parser = positive_time)]
    pub heartbeat: Duration,
    /// Decides the order of the members' heartbeats after each change
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub seed: u64,
}

#[derive(Debug, Args)]
pub struct CommitsArgs {
    #[command(flatten)]
    pub group: GroupArgs,
    /// Groups, each of one member with its own connection
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = count())]
    pub groups: u32,
    /// Partitions of the topic, all of which are in every commit
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = count())]
    pub partitions: u32,
    /// How long to measure
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = positive_time)]
    pub duration: Duration,
    /// Unmeasured commits to make first
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = time)]
    pub warm_up: Duration,
}
