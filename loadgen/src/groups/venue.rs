//! What every group measurement starts from: a topic that serves, and a way to its coordinators.

use std::time::Duration;

use anyhow::Result;
use dhara_net::client::{Connection, TopicMetadata, topic_name};
use kafka_protocol::messages::GroupId;

use super::flags::GroupArgs;
use super::member::{Protocol, Terms};
use crate::cli::fresh_name;
use crate::clock::Clock;
use crate::driver::{Stops, Switchboard};
use crate::run::allow_all_descriptors;
use crate::topic::{Origin, Target, retry};
use crate::workload::{Name, Workload};

/// The Java client's `heartbeat.interval.ms`.
const USUAL_HEARTBEAT: Duration = Duration::from_secs(3);

pub struct Venue<'a> {
    pub target: &'a Target,
    pub topic: TopicMetadata,
    pub clock: Clock,
    pub stops: Stops,
    protocol: Protocol,
}

impl Venue<'_> {
    /// Runs `measure` on a topic of `partitions`, which is then deleted if it was made for that.
    pub fn host<T>(
        args: &GroupArgs,
        partitions: u32,
        measure: impl FnOnce(&Venue) -> Result<T>,
    ) -> Result<T> {
        allow_all_descriptors();
        let stops = Stops::watch(false)?;
        let target = &args.target();
        let shape = Workload {
            partitions,
            ..Workload::named(Name::Single)
        };
        let origin = target.ensure_topic(&shape)?;
        let outcome = target.await_leaders(&shape, origin).and_then(|topic| {
            measure(&Venue {
                target,
                topic,
                clock: Clock::start(),
                stops,
                protocol: args.protocol,
            })
        });
        if origin == Origin::Created
            && !target.keep_topic
            && let Err(error) = target.remove_topic(&shape)
        {
            eprintln!("warning: {error:#}");
        }
        outcome
    }

    /// The terms of a group that has never existed.
    pub fn new_group(&self) -> Terms {
        Terms {
            protocol: self.protocol,
            group: GroupId(fresh_name().into()),
            topic: topic_name(&self.topic.name),
            topic_id: self.topic.id,
            partitions: self.topic.partition_count(),
            heartbeat: USUAL_HEARTBEAT,
        }
    }

    /// The address of a group's coordinator, once it has one.
    pub fn coordinator(&self, bootstrap: &mut Connection, terms: &Terms) -> Result<String> {
        let find = || bootstrap.find_coordinator(&terms.group);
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
