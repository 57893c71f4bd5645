//! The controller's quorum: who is in it, and changing who votes.

use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::{
    AddRaftVoterRequest, DescribeQuorumRequest, RemoveRaftVoterRequest,
};

use super::{Connection, Error, host_and_port, topic_name};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Quorum {
    pub leader: i32,
    pub epoch: i32,
    /// The end of the committed metadata.
    pub committed: i64,
    /// In order of node.
    pub members: Vec<Member>,
}

/// A node that follows the metadata log.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Member {
    pub node: i32,
    pub is_voter: bool,
    /// `HOST:PORT`, for other nodes.
    pub peer_address: Option<String>,
    /// The committed entries that it is not known to have.
    pub lag: i64,
    /// How long ago the leader heard from it, if it has.
    pub silent_ms: Option<i64>,
}

impl Connection {
    /// With no quorum, the answer is a refusal.
    pub fn quorum(&mut self) -> Result<Quorum, Error> {
        let log = TopicData::default()
            .with_topic_name(topic_name("__cluster_metadata"))
            .with_partitions(vec![PartitionData::default()]);
        let reply = self.call(&DescribeQuorumRequest::default().with_topics(vec![log]))?;
        let action = || "describe the quorum".to_owned();
        Error::check(reply.error_code, reply.error_message.as_ref(), action)?;
        let Some(log) = reply
            .topics
            .first()
            .and_then(|topic| topic.partitions.first())
        else {
            return Err(self.malformed("it does not describe the metadata log"));
        };
        Error::check(log.error_code, log.error_message.as_ref(), action)?;

        let voters = log.current_voters.iter().map(|state| (state, true));
        let states = voters.chain(log.observers.iter().map(|state| (state, false)));
        // The leader's own time is the present, by the clock that gave the others.
        let now_ms = states
            .clone()
            .map(|(state, _)| state.last_fetch_timestamp)
            .max();
        let members = states.map(|(state, is_voter)| {
            let node = reply
                .nodes
                .iter()
                .find(|node| node.node_id == state.replica_id);
            let listener = node.and_then(|node| node.listeners.first());
            let heard_ms = state.last_fetch_timestamp;
            Member {
                node: state.replica_id.0,
                is_voter,
                peer_address: listener.map(|it| host_and_port(&it.host, it.port.into())),
                lag: log
                    .high_watermark
                    .saturating_sub(state.log_end_offset)
                    .max(0),
                silent_ms: now_ms
                    .filter(|_| heard_ms >= 0)
                    .map(|now_ms| now_ms - heard_ms),
            }
        });
        let mut members: Vec<_> = members.collect();
        members.sort_by_key(|member| member.node);
        Ok(Quorum {
            leader: log.leader_id.0,
            epoch: log.leader_epoch,
            committed: log.high_watermark,
            members,
        })
    }

    /// Gives a vote to a node that has joined. Apache Kafka would want its directory id too.
    pub fn add_voter(&mut self, node: i32) -> Result<(), Error> {
        let request = AddRaftVoterRequest::default()
            .with_cluster_id(None)
            .with_timeout_ms(self.timeout_ms())
            .with_voter_id(node);
        let reply = self.call(&request)?;
        Error::check(reply.error_code, reply.error_message.as_ref(), || {
            format!("add voter {node}")
        })
    }

    pub fn remove_voter(&mut self, node: i32) -> Result<(), Error> {
        let request = RemoveRaftVoterRequest::default()
            .with_cluster_id(None)
            .with_voter_id(node);
        let reply = self.call(&request)?;
        Error::check(reply.error_code, reply.error_message.as_ref(), || {
            format!("remove voter {node}")
        })
    }
}
