//! A cluster's nodes, and where its partitions are.

use std::collections::BTreeMap;
use std::sync::Arc;

use kafka_protocol::messages::{
    BrokerId, DescribeClusterRequest, ListPartitionReassignmentsRequest, MetadataRequest,
    UnregisterBrokerRequest,
};

use super::{Connection, Error, host_and_port};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    pub id: i32,
    /// `HOST:PORT`, as advertised to clients.
    pub address: String,
    pub rack: Option<String>,
    /// The controller has not heard from it.
    pub is_fenced: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Placement {
    pub topic: Arc<str>,
    pub partition: i32,
    pub leader: Option<i32>,
    /// With those that a move is adding or removing.
    pub replicas: Vec<i32>,
    pub isr: Vec<i32>,
    pub adding: Vec<i32>,
    pub removing: Vec<i32>,
}

impl Connection {
    /// The cluster's id and its registered nodes, in order of id.
    pub fn nodes(&mut self) -> Result<(String, Vec<Node>), Error> {
        let version = self.version::<DescribeClusterRequest>()?;
        let request = DescribeClusterRequest::default().with_include_fenced_brokers(version >= 2);
        let reply = self.call_at(&request, version)?;
        Error::check(reply.error_code, reply.error_message.as_ref(), || {
            "list the nodes".into()
        })?;
        let nodes = reply.brokers.iter().map(|broker| Node {
            id: broker.broker_id.0,
            address: host_and_port(&broker.host, broker.port),
            rack: broker.rack.as_deref().map(str::to_owned),
            is_fenced: broker.is_fenced,
        });
        let mut nodes: Vec<_> = nodes.collect();
        nodes.sort_by_key(|node| node.id);
        Ok((reply.cluster_id.to_string(), nodes))
    }

    /// Every partition. This takes two requests, and a move that begins between them is missed.
    pub fn placements(&mut self) -> Result<Vec<Placement>, Error> {
        let request = ListPartitionReassignmentsRequest::default()
            .with_topics(None)
            .with_timeout_ms(self.timeout_ms());
        let reply = self.call(&request)?;
        Error::check(reply.error_code, reply.error_message.as_ref(), || {
            "list the moves".into()
        })?;
        let moves = reply.topics.iter().flat_map(|topic| {
            let partitions = topic.partitions.iter();
            partitions.map(|moving| ((topic.name.as_str(), moving.partition_index), moving))
        });
        let moves: BTreeMap<_, _> = moves.collect();

        let ids = |ids: &[BrokerId]| Vec::from_iter(ids.iter().map(|id| id.0));
        let mut placements = Vec::new();
        for topic in self
            .call(&MetadataRequest::default().with_topics(None))?
            .topics
        {
            let name = Arc::<str>::from(topic.name.unwrap_or_default().as_str());
            placements.extend(topic.partitions.iter().map(|partition| {
                let moving = moves.get(&(&*name, partition.partition_index));
                // Otherwise the move has ended since.
                let moving = moving.filter(|moving| moving.replicas == partition.replica_nodes);
                Placement {
                    topic: Arc::clone(&name),
                    partition: partition.partition_index,
                    leader: Some(partition.leader_id.0).filter(|&leader| leader >= 0),
                    replicas: ids(&partition.replica_nodes),
                    isr: ids(&partition.isr_nodes),
                    adding: moving.map_or_else(Vec::new, |moving| ids(&moving.adding_replicas)),
                    removing: moving.map_or_else(Vec::new, |moving| ids(&moving.removing_replicas)),
                }
            }));
        }
        Ok(placements)
    }

    /// Has the cluster forget a node that has stopped.
    pub fn unregister(&mut self, node: i32) -> Result<(), Error> {
        let reply = self.call(&UnregisterBrokerRequest::default().with_broker_id(node.into()))?;
        Error::check(reply.error_code, reply.error_message.as_ref(), || {
            format!("unregister node {node}")
        })
    }
}
