//! Valid requests of consumer groups, to be sent as they are or spoilt.

use bytes::Bytes;
use dhara_net::client::Connection;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use crate::requests::{Topic, until};

pub struct Group(pub GroupId);

impl Group {
    pub fn named(name: impl Into<String>) -> Self {
        Self(StrBytes::from(name.into()).into())
    }

    pub fn find(&self, version: i16) -> FindCoordinatorRequest {
        match version {
            ..4 => FindCoordinatorRequest::default().with_key(self.0.0.clone()),
            _ => FindCoordinatorRequest::default().with_coordinator_keys(vec![self.0.0.clone()]),
        }
    }

    /// Of a worker, whose metadata means nothing to the broker.
    pub fn join(&self, member: &StrBytes) -> JoinGroupRequest {
        let protocol = JoinGroupRequestProtocol::default().with_name("plan".into());
        JoinGroupRequest::default()
            .with_group_id(self.0.clone())
            .with_member_id(member.clone())
            .with_session_timeout_ms(300_000)
            .with_protocol_type("connect".into())
            .with_protocols(vec![protocol.with_metadata("wishes".into())])
    }

    pub fn sync(&self, member: &StrBytes, version: i16) -> SyncGroupRequest {
        let own = SyncGroupRequestAssignment::default().with_member_id(member.clone());
        SyncGroupRequest::default()
            .with_group_id(self.0.clone())
            .with_member_id(member.clone())
            .with_generation_id(1)
            .with_protocol_type((version >= 5).then(|| "connect".into()))
            .with_protocol_name((version >= 5).then(|| "plan".into()))
            .with_assignments(vec![own.with_assignment(Bytes::from("tasks"))])
    }

    pub fn heartbeat(&self, member: &StrBytes) -> HeartbeatRequest {
        let request = HeartbeatRequest::default().with_group_id(self.0.clone());
        request.with_member_id(member.clone()).with_generation_id(1)
    }

    pub fn leave(&self, member: &StrBytes, version: i16) -> LeaveGroupRequest {
        let request = LeaveGroupRequest::default().with_group_id(self.0.clone());
        let identity =
            leave_group_request::MemberIdentity::default().with_member_id(member.clone());
        match version {
            ..3 => request.with_member_id(member.clone()),
            _ => request.with_members(vec![identity]),
        }
    }

    /// The first heartbeat of the new protocol.
    pub fn subscribe(&self, topic: &Topic) -> ConsumerGroupHeartbeatRequest {
        ConsumerGroupHeartbeatRequest::default()
            .with_group_id(self.0.clone())
            .with_member_id("member".into())
            .with_rebalance_timeout_ms(60_000)
            .with_subscribed_topic_names(Some(vec![topic.name.clone()]))
            .with_topic_partitions(Some(Vec::new()))
    }

    /// From somebody who is no member, with metadata for each partition.
    pub fn commit(
        &self,
        topic: &Topic,
        offset: i64,
        partitions: &[(i32, &str)],
    ) -> OffsetCommitRequest {
        let partitions = partitions.iter().map(|(index, metadata)| {
            OffsetCommitRequestPartition::default()
                .with_partition_index(*index)
                .with_committed_offset(offset)
                .with_committed_metadata(Some(metadata.to_string().into()))
        });
        let topic = OffsetCommitRequestTopic::default().with_name(topic.name.clone());
        let request = OffsetCommitRequest::default().with_group_id(self.0.clone());
        request.with_topics(vec![topic.with_partitions(partitions.collect())])
    }

    /// For the first two partitions.
    pub fn fetch(&self, topic: &Topic, version: i16) -> OffsetFetchRequest {
        let (request, name) = (OffsetFetchRequest::default(), topic.name.clone());
        if version < 8 {
            let topic = OffsetFetchRequestTopic::default()
                .with_name(name)
                .with_partition_indexes(vec![0, 1]);
            return request
                .with_group_id(self.0.clone())
                .with_topics(Some(vec![topic]));
        }
        let topic = OffsetFetchRequestTopics::default()
            .with_name(name)
            .with_partition_indexes(vec![0, 1]);
        let group = OffsetFetchRequestGroup::default().with_group_id(self.0.clone());
        request.with_groups(vec![group.with_topics(Some(vec![topic]))])
    }

    pub fn delete_offset(&self, topic: &Topic) -> OffsetDeleteRequest {
        let topic = OffsetDeleteRequestTopic::default().with_name(topic.name.clone());
        let request = OffsetDeleteRequest::default().with_group_id(self.0.clone());
        request.with_topics(vec![
            topic.with_partitions(vec![OffsetDeleteRequestPartition::default()]),
        ])
    }

    pub fn describe(&self) -> DescribeGroupsRequest {
        DescribeGroupsRequest::default().with_groups(vec![self.0.clone()])
    }

    pub fn delete(&self) -> DeleteGroupsRequest {
        DeleteGroupsRequest::default().with_groups_names(vec![self.0.clone()])
    }
}

/// Waits until there is one, as clients do.
pub fn find_coordinator(client: &mut Connection, name: impl Into<String>) -> Group {
    let group = Group::named(name);
    until("a coordinator", || {
        client.call_at(&group.find(0), 0).unwrap().error_code == 0
    });
    group
}

/// The offsets in a reply of any version, none of which has an error.
pub fn offsets(reply: &OffsetFetchResponse) -> Vec<i64> {
    let old = reply
        .topics
        .iter()
        .flat_map(|it| &it.partitions)
        .map(|it| (it.error_code, it.committed_offset));
    let topics = reply.groups.iter().flat_map(|it| &it.topics);
    let new = topics
        .flat_map(|it| &it.partitions)
        .map(|it| (it.error_code, it.committed_offset));
    let (codes, offsets): (Vec<_>, _) = old.chain(new).unzip();
    assert!(codes.iter().all(|code| *code == 0), "{reply:?}");
    offsets
}
