//! Tells a client that has the wrong leader, or an old epoch, of the right one (KIP-951). It then need
//! not ask for metadata before it tries again.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

use super::cluster::Cluster;
use crate::shard::{TopicId, Visit};

#[derive(Clone, Copy)]
pub(super) struct Leader {
    pub node: i32,
    pub epoch: i32,
}

pub(super) struct Address {
    pub host: StrBytes,
    pub port: i32,
    pub rack: Option<StrBytes>,
}

/// Where the leaders are that one response names.
#[derive(Default)]
pub(super) struct Hints(pub BTreeMap<i32, Address>);

impl Hints {
    /// The leader to name beside a partition's error, if the client can reach it.
    pub fn name(
        &mut self,
        visit: &Visit,
        (topic, index): (TopicId<'_>, i32),
        error: Option<ResponseError>,
    ) -> Option<Leader> {
        let may_be_this_node = match error? {
            ResponseError::NotLeaderOrFollower => false,
            ResponseError::FencedLeaderEpoch => true,
            _ => return None,
        };
        let (served, image) = (visit.topic(topic).ok()?, visit.image());
        let partition = served.partition(index)?;
        let node = Some(partition.leader).filter(|it| may_be_this_node || *it != visit.node.id)?;
        let rack = &image.broker(node)?.profile.rack;
        let (host, port) = visit.entrance().address_of(&image, node)?;
        self.0.entry(node).or_insert_with(|| Address {
            host: host.to_owned().into(),
            port: port.into(),
            rack: rack.clone().map(StrBytes::from),
        });
        Some(Leader {
            node,
            epoch: partition.leader_epoch,
        })
    }
}
