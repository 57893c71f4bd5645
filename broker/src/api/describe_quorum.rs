//! DescribeQuorum, v0-2.
//!
//! Offsets are Raft's indexes, the epoch is its term, a directory id is a data folder's id, and
//! the observers are the nodes that do not vote. The one listener of each node is its peer port.

use dhara_replication::controller::{Member, Quorum};
use dhara_replication::metadata::Operation;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_quorum_response::{
    Listener, Node, PartitionData, ReplicaState, TopicData,
};
use kafka_protocol::messages::{DescribeQuorumRequest, DescribeQuorumResponse};
use kafka_protocol::protocol::VersionRange;

use super::cluster::Cluster;
use super::create_topics::METADATA_TOPIC;
use super::listing::topic_name;
use super::quorum::quorum;
use super::refusal::permit;
use crate::access::On;
use crate::clock;

pub const VERSIONS: VersionRange = VersionRange { min: 0, max: 2 };

pub async fn handle(
    cluster: &impl Cluster,
    request: DescribeQuorumRequest,
    version: i16,
) -> DescribeQuorumResponse {
    let is_metadata_log = matches!(&request.topics[..], [topic]
        if topic.topic_name.as_str() == METADATA_TOPIC
            && matches!(&topic.partitions[..], [only] if only.partition_index == 0));
    let found = match permit(cluster, Operation::Describe, On::Cluster) {
        Ok(()) if !is_metadata_log => return unknown(request),
        Ok(()) => quorum(cluster).await,
        Err(failure) => Err(failure),
    };
    match found {
        Ok(quorum) => described(&quorum, clock::wall_ms(), version),
        Err(failure) => DescribeQuorumResponse::default()
            .with_error_code(failure.error.code())
            .with_error_message(Some(failure.message)),
    }
}

fn unknown(request: DescribeQuorumRequest) -> DescribeQuorumResponse {
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|partition| {
            PartitionData::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(ResponseError::UnknownTopicOrPartition.code())
                .with_error_message(Some(
                    "Ask for partition 0 of __cluster_metadata alone.".into(),
                ))
        });
        TopicData::default()
            .with_partitions(partitions.collect())
            .with_topic_name(topic.topic_name)
    });
    DescribeQuorumResponse::default()
        .with_error_message(None)
        .with_topics(topics.collect())
}

fn described(quorum: &Quorum, now_ms: i64, version: i16) -> DescribeQuorumResponse {
    let state = |member: &Member| {
        let silent_ms = if member.node == quorum.leader {
            Some(0)
        } else {
            member.silent_ms
        };
        let heard_ms = silent_ms.map(|silent_ms| now_ms - silent_ms as i64);
        let caught_up_ms = heard_ms.filter(|_| member.matched >= quorum.committed);
        let state = ReplicaState::default()
            .with_replica_id(member.node.into())
            .with_log_end_offset(member.matched as i64)
            .with_last_fetch_timestamp(heard_ms.unwrap_or(-1))
            .with_last_caught_up_timestamp(caught_up_ms.unwrap_or(-1));
        match version {
            ..2 => state,
            _ => state.with_replica_directory_id(member.disk_id),
        }
    };
    let states = |is_voter| {
        let members = quorum.members.iter();
        members
            .filter(|member| member.is_voter == is_voter)
            .map(state)
            .collect()
    };
    let partition = PartitionData::default()
        .with_error_message(None)
        .with_leader_id(quorum.leader.into())
        .with_leader_epoch(quorum.term.try_into().unwrap_or(i32::MAX))
        .with_high_watermark(quorum.committed as i64)
        .with_current_voters(states(true))
        .with_observers(states(false));
    let topic = TopicData::default()
        .with_topic_name(topic_name(METADATA_TOPIC))
        .with_partitions(vec![partition]);
    let mut nodes: Vec<_> = quorum
        .members
        .iter()
        .filter(|_| version >= 2)
        .map(node)
        .collect();
    // A node that is replacing its disk is a member twice, and Kafka's client allows it once.
    nodes.sort_by_key(|node| node.node_id);
    nodes.dedup_by_key(|node| node.node_id);
    DescribeQuorumResponse::default()
        .with_error_message(None)
        .with_topics(vec![topic])
        .with_nodes(nodes)
}

/// A lone node has no peer address, and so no listener.
fn node(member: &Member) -> Node {
    let listener = member.address.rsplit_once(':').and_then(|(host, port)| {
        let listener = Listener::default()
            .with_name("CONTROLLER".into())
            .with_host(host.trim_matches(['[', ']']).to_owned().into());
        Some(listener.with_port(port.parse().ok()?))
    });
    Node::default()
        .with_node_id(member.node.into())
        .with_listeners(Vec::from_iter(listener))
}

#[cfg(test)]
mod tests {
    use dhara_replication::controller::Refusal;
    use kafka_protocol::messages::describe_quorum_request as asked;
    use uuid::Uuid;

    use super::*;
    use crate::api::fake::{FakeCluster, NODE_ID, name, versions};
    use crate::api::scene::Scripted;

    fn request(topic: &str, partition: i32) -> DescribeQuorumRequest {
        let partition = asked::PartitionData::default().with_partition_index(partition);
        let topic = asked::TopicData::default()
            .with_topic_name(name(topic))
            .with_partitions(vec![partition]);
        DescribeQuorumRequest::default().with_topics(vec![topic])
    }

    #[test]
    fn every_version_describes_the_metadata_log_only() {
        let cluster = FakeCluster::new(&[]);
        for version in versions::<DescribeQuorumRequest>(VERSIONS) {
            let response = cluster.call(handle, request(METADATA_TOPIC, 0), version);
            let log = &response.topics[0].partitions[0];
            assert_eq!((log.error_code, log.leader_id.0), (0, NODE_ID));
            assert_eq!(log.current_voters[0].log_end_offset, log.high_watermark);
            for (topic, partition) in [(METADATA_TOPIC, 1), ("t", 0)] {
                let response = cluster.call(handle, request(topic, partition), version);
                assert_eq!(response.topics[0].partitions[0].error_code, 3);
            }
        }
    }

    #[test]
    fn members_show_their_role_progress_and_peer_port() {
        let member = |node, is_voter, matched, silent_ms| Member {
            node,
            disk_id: Uuid::from_u128(matched as u128),
            address: format!("[::1]:900{node}"),
            is_voter,
            matched,
            silent_ms,
        };
        let members = vec![
            member(1, true, 9, None),
            member(2, true, 7, Some(30)),
            member(2, false, 1, None),
        ];
        let quorum = Quorum {
            leader: 1,
            term: 4,
            committed: 9,
            members,
        };
        let response = described(&quorum, 1000, 2);
        let log = &response.topics[0].partitions[0];
        let states = log
            .current_voters
            .iter()
            .chain(&log.observers)
            .map(|state| {
                (
                    state.replica_id.0,
                    state.last_fetch_timestamp,
                    state.last_caught_up_timestamp,
                )
            });
        assert_eq!(
            Vec::from_iter(states),
            [(1, 1000, 1000), (2, 970, -1), (2, -1, -1)]
        );
        let listeners = response.nodes.iter().map(|node| &node.listeners[0]);
        assert_eq!(
            Vec::from_iter(listeners.map(|listener| (listener.host.as_str(), listener.port))),
            [("::1", 9001), ("::1", 9002)]
        );
    }

    #[test]
    fn no_quorum_is_a_timeout_that_says_so() {
        let response =
            Scripted::refusing(Refusal::NoQuorum).call(handle, request(METADATA_TOPIC, 0));
        assert_eq!(response.error_code, 7);
        assert!(response.error_message.unwrap().contains("no quorum"));
    }
}
