//! Where coordinators are, and the offsets that a group's holds.

use std::collections::BTreeMap;

use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{FindCoordinatorRequest, GroupId, OffsetFetchRequest};

use super::{Connection, Error, host_and_port, topic_name};

impl Connection {
    /// The `HOST:PORT` of `group`'s coordinator. While the offsets topic is being created, the
    /// answer may be a retriable refusal.
    pub fn find_coordinator(&mut self, group: &str) -> Result<String, Error> {
        self.locate(0, "group", group)
    }

    /// The same for a transactional id.
    pub fn find_transaction_coordinator(&mut self, id: &str) -> Result<String, Error> {
        self.locate(1, "transactional id", id)
    }

    fn locate(&mut self, key_type: i8, kind: &str, key: &str) -> Result<String, Error> {
        let request = FindCoordinatorRequest::default()
            .with_key_type(key_type)
            .with_key(key.to_owned().into());
        // v4 only moves the key into a list.
        let version = self.version_up_to::<FindCoordinatorRequest>(3)?;
        let reply = self.call_at(&request, version)?;
        Error::check(reply.error_code, reply.error_message.as_ref(), || {
            format!("find the coordinator of {kind} {key:?}")
        })?;
        Ok(host_and_port(&reply.host, reply.port))
    }

    /// What `group` has committed for each of `partitions`, in their order. This broker must be
    /// its coordinator.
    pub fn committed_offsets(
        &mut self,
        group: &str,
        topic: &str,
        partitions: &[i32],
    ) -> Result<Vec<Option<i64>>, Error> {
        let wanted = OffsetFetchRequestTopic::default()
            .with_name(topic_name(topic))
            .with_partition_indexes(partitions.to_vec());
        let request = OffsetFetchRequest::default()
            .with_group_id(GroupId(group.to_owned().into()))
            .with_topics(Some(vec![wanted]));
        // v8 moves the group into a list.
        let version = self.version_up_to::<OffsetFetchRequest>(7)?;
        let reply = self.call_at(&request, version)?;
        let action = || format!("fetch the offsets of group {group}");
        Error::check(reply.error_code, None, action)?;

        let mut offsets = BTreeMap::new();
        for answer in reply.topics.iter().flat_map(|topic| &topic.partitions) {
            Error::check(answer.error_code, None, action)?;
            let offset = Some(answer.committed_offset).filter(|&offset| offset >= 0);
            offsets.insert(answer.partition_index, offset);
        }
        self.in_order_of(partitions, &offsets)
    }
}
