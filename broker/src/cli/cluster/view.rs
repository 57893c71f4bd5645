//! The cluster as one node sees it. A node answers this from memory, also with no quorum.

use std::collections::BTreeSet;

use dhara_net::client::{Connection, Error, Node, Placement, Resource};

use crate::cli::remote::Remote;
use crate::config::DRAIN;
use crate::inspect::Copies;

#[derive(Default)]
pub(super) struct View {
    pub cluster_id: String,
    pub nodes: Vec<Node>,
    pub draining: BTreeSet<i32>,
    pub partitions: Vec<Placement>,
}

impl View {
    pub fn read(connection: &mut Connection) -> Result<Self, Error> {
        let (cluster_id, nodes) = connection.nodes()?;
        let resources: Vec<_> = nodes.iter().map(|node| Resource::Node(node.id)).collect();
        let drains = nodes
            .iter()
            .zip(connection.setting_of_each(&resources, DRAIN)?);
        let draining = drains.filter(|(_, drain)| drain.as_deref() == Some("true"));
        Ok(Self {
            cluster_id,
            draining: draining.map(|(node, _)| node.id).collect(),
            nodes,
            partitions: connection.placements()?,
        })
    }

    /// From a node that is in touch with the quorum. After a failure, the next call connects anew.
    pub fn current(remote: &mut Remote) -> anyhow::Result<Self> {
        let connection = remote.any()?;
        let view = connection.quorum().and_then(|_| Self::read(connection));
        Ok(view.inspect_err(|_| remote.hang_up())?)
    }

    pub fn replicas_on(&self, node: i32) -> impl Iterator<Item = &Placement> {
        self.partitions
            .iter()
            .filter(move |partition| partition.replicas.contains(&node))
    }

    pub fn leader_count(&self, node: i32) -> usize {
        self.partitions
            .iter()
            .filter(|partition| partition.leader == Some(node))
            .count()
    }
}

pub(super) fn is_moving(partition: &Placement) -> bool {
    Copies::from(partition).is_moving()
}

pub(super) fn name_of(partition: &Placement) -> String {
    format!("{}-{}", partition.topic, partition.partition)
}

#[cfg(test)]
impl View {
    /// Nodes 1 to `nodes`, and a topic `t` whose partitions have these replicas, all in sync.
    pub fn healthy(nodes: i32, replicas: &[&[i32]]) -> Self {
        let node = |id| Node {
            id,
            address: format!("host{id}:9092"),
            ..Node::default()
        };
        let partitions = replicas
            .iter()
            .zip(0..)
            .map(|(replicas, partition)| Placement {
                topic: "t".into(),
                partition,
                leader: Some(replicas[0]),
                replicas: replicas.to_vec(),
                isr: replicas.to_vec(),
                ..Placement::default()
            });
        Self {
            nodes: (1..=nodes).map(node).collect(),
            partitions: partitions.collect(),
            ..Self::default()
        }
    }
}
