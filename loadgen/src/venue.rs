//! What a measurement of coordinators starts from: a topic that serves, and a way to reach them.

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use dhara_net::client::{Connection, TopicMetadata};

use crate::cli::{ClusterArgs, positive_time};
use crate::clock::Clock;
use crate::driver::{Stops, Switchboard};
use crate::topic::{Target, retry};
use crate::workload::{Name, Workload};

#[derive(Debug, Args)]
pub struct VenueArgs {
    #[command(flatten)]
    cluster: ClusterArgs,
    /// The topic to use, created if absent [default: a new one]
    #[arg(long, value_name = "NAME")]
    topic: Option<String>,
    /// Do not delete the topic that this run creates
    #[arg(long)]
    keep_topic: bool,
    /// Give up on a request, a transaction, or a group that does not settle, after this long
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = positive_time)]
    timeout: Duration,
    /// Print JSON in place of the text
    #[arg(long)]
    pub json: bool,
}

impl VenueArgs {
    fn target(&self) -> Result<Target> {
        (self.cluster).target(self.topic.as_deref(), self.keep_topic, self.timeout)
    }
}

pub struct Venue<'a> {
    pub target: &'a Target,
    pub topic: TopicMetadata,
    pub clock: Clock,
    pub stops: Stops,
}

impl Venue<'_> {
    /// Runs `measure` on a topic of `partitions`, which is then deleted if it was made for that.
    pub fn host<T>(
        args: &VenueArgs,
        partitions: u32,
        topic_configs: &[(String, String)],
        measure: impl FnOnce(&Venue) -> Result<T>,
    ) -> Result<T> {
        let stops = Stops::watch(false)?;
        let shape = Workload {
            partitions,
            topic_configs: topic_configs.to_vec(),
            ..Workload::named(Name::Single)
        };
        args.target()?.with_topic(&shape, |target, topic, _| {
            measure(&Venue {
                target,
                topic,
                clock: Clock::start(),
                stops,
            })
        })
    }

    /// For the choices that no flag gives a seed.
    pub fn random(&self) -> fastrand::Rng {
        fastrand::Rng::new()
    }

    /// The address of a group's coordinator, once it has one.
    pub fn coordinator(&self, bootstrap: &mut Connection, group: &str) -> Result<String> {
        let find = || bootstrap.find_coordinator(group);
        Ok(retry(self.target.timeout, find)?)
    }

    /// Opens a connection to each of `addresses`.
    pub fn dial(&self, addresses: &[String]) -> Result<Switchboard<'_>> {
        let mut board = Switchboard::new(&self.clock, &self.stops, self.target.timeout)?;
        for address in addresses {
            board.add(self.target.connect(address)?)?;
        }
        Ok(board)
    }
}
