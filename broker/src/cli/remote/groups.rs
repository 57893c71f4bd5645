//! Groups as the commands need them, whichever protocol they have.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use dhara_net::client::{Connection, Error, topic_name};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, DescribeGroupsRequest, GroupId, ListGroupsRequest,
    OffsetCommitRequest, OffsetFetchRequest,
};

use super::Remote;
use crate::config::likely_meant;
use crate::groups::Attendee;

/// From v8 on, the group is in a list.
const OFFSET_FETCH_VERSION: i16 = 7;
/// From v10 on, topics are named by id.
const OFFSET_COMMIT_VERSION: i16 = 9;

/// By topic and partition.
pub type Offsets = BTreeMap<String, BTreeMap<i32, i64>>;

pub struct Group {
    pub id: String,
    /// Its address.
    pub coordinator: String,
    pub state: String,
    pub protocol: &'static str,
    pub members: Vec<Attendee>,
    pub offsets: Offsets,
}

fn group_id(id: &str) -> GroupId {
    GroupId(id.to_owned().into())
}

impl Remote {
    /// Every group's id, with its coordinator's address.
    pub fn group_ids(&mut self) -> Result<BTreeMap<String, String>> {
        let (_, nodes) = self.any()?.nodes()?;
        let mut all = BTreeMap::new();
        for node in nodes.into_iter().filter(|node| !node.is_fenced) {
            let reply = self
                .at(&node.address)?
                .call(&ListGroupsRequest::default())?;
            Error::check(reply.error_code, None, || {
                format!("list the groups of node {}", node.id)
            })?;
            all.extend(
                (reply.groups.iter()).map(|it| (it.group_id.to_string(), node.address.clone())),
            );
        }
        Ok(all)
    }

    pub fn group(&mut self, id: &str) -> Result<Group> {
        // Asking for a coordinator would have a new cluster create its topic of offsets.
        let all = self.group_ids()?;
        let found = all.get(id).map(|address| self.group_at(id, address));
        found.transpose()?.flatten().ok_or_else(|| {
            let others = all.keys().map(String::as_str).filter(|it| *it != id);
            let hint = likely_meant(id, others).map(|near| format!("; did you mean {near:?}?"));
            anyhow!(
                "there is no group {id:?} that you may see{}",
                hint.unwrap_or_default()
            )
        })
    }

    /// None if it has gone.
    pub fn group_at(&mut self, id: &str, coordinator: &str) -> Result<Option<Group>> {
        let connection = self.at(coordinator)?;
        let Some((protocol, state, members)) = describe(connection, id)? else {
            return Ok(None);
        };
        Ok(Some(Group {
            id: id.to_owned(),
            coordinator: coordinator.to_owned(),
            state,
            protocol,
            members,
            offsets: committed(connection, id)?,
        }))
    }

    /// `member` is an id and an epoch, or `("", -1)` for a group that has none.
    pub fn commit(
        &mut self,
        (coordinator, group): (&str, &str),
        (member, epoch): (&str, i32),
        offsets: &Offsets,
    ) -> Result<()> {
        let topics = offsets.iter().map(|(name, partitions)| {
            let partitions = partitions.iter().map(|(&index, &offset)| {
                (OffsetCommitRequestPartition::default().with_partition_index(index))
                    .with_committed_offset(offset)
            });
            (OffsetCommitRequestTopic::default().with_name(topic_name(name)))
                .with_partitions(partitions.collect())
        });
        let request = OffsetCommitRequest::default()
            .with_group_id(group_id(group))
            .with_member_id(member.to_owned().into())
            .with_generation_id_or_member_epoch(epoch)
            .with_topics(topics.collect());
        let connection = self.at(coordinator)?;
        let version = connection.version_up_to::<OffsetCommitRequest>(OFFSET_COMMIT_VERSION)?;
        for topic in connection.call_at(&request, version)?.topics {
            let action = || {
                format!(
                    "commit group {group:?}'s offsets in {}",
                    topic.name.as_str()
                )
            };
            (topic.partitions.iter())
                .try_for_each(|it| Error::check(it.error_code, None, action))?;
        }
        Ok(())
    }
}

type Described = (&'static str, String, Vec<Attendee>);

fn describe(connection: &mut Connection, id: &str) -> Result<Option<Described>> {
    let action = || format!("describe group {id:?}");
    let unknown = ResponseError::GroupIdNotFound.code();
    if connection
        .served::<ConsumerGroupDescribeRequest>()
        .is_some()
    {
        let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![group_id(id)]);
        if let Some(group) = connection
            .call(&request)?
            .groups
            .pop_if(|it| it.error_code != unknown)
        {
            Error::check(group.error_code, group.error_message.as_ref(), action)?;
            return Ok(Some((
                "consumer",
                group.group_state.to_string(),
                Attendee::of_consumer(&group),
            )));
        }
    }
    let request = DescribeGroupsRequest::default().with_groups(vec![group_id(id)]);
    let found = (connection.call(&request)?.groups)
        .pop_if(|it| it.error_code != unknown && &*it.group_state != "Dead");
    let Some(group) = found else { return Ok(None) };
    Error::check(group.error_code, group.error_message.as_ref(), action)?;
    Ok(Some((
        "classic",
        group.group_state.to_string(),
        Attendee::of_classic(&group),
    )))
}

fn committed(connection: &mut Connection, id: &str) -> Result<Offsets> {
    let request = OffsetFetchRequest::default()
        .with_group_id(group_id(id))
        .with_topics(None);
    let version = connection.version_up_to::<OffsetFetchRequest>(OFFSET_FETCH_VERSION)?;
    let (reply, mut offsets) = (connection.call_at(&request, version)?, Offsets::new());
    let action = || format!("fetch the offsets of group {id:?}");
    Error::check(reply.error_code, None, action)?;
    for topic in reply.topics {
        for it in topic.partitions {
            Error::check(it.error_code, None, action)?;
            if it.committed_offset >= 0 {
                (offsets.entry(topic.name.to_string()).or_default())
                    .insert(it.partition_index, it.committed_offset);
            }
        }
    }
    Ok(offsets)
}
