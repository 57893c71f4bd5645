//! The APIs of consumer groups. Each checks what it can without the group, takes the rest to the
//! [coordinator](crate::groups), and shapes the answer for its version.

mod asker;
mod commits;
pub(super) mod consumer_group_describe;
pub(super) mod consumer_group_heartbeat;
pub(super) mod delete_groups;
pub(super) mod describe_groups;
pub(super) mod heartbeat;
pub(super) mod join_group;
pub(super) mod leave_group;
pub(super) mod list_groups;
pub(super) mod offset_commit;
pub(super) mod offset_delete;
pub(super) mod offset_fetch;
pub(super) mod sync_group;
pub(super) mod txn_offset_commit;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::TopicName;
use kafka_protocol::protocol::StrBytes;

pub(super) use self::asker::Asker;
use crate::groups::{Denial, MAX_ID_BYTES, PartitionsByTopic};

/// Offsets may also be kept under the empty id.
fn check_group_id(id: &str) -> Result<(), Denial> {
    (!id.is_empty())
        .then_some(())
        .ok_or(ResponseError::InvalidGroupId)?;
    check_id_length(id)
}

fn check_id_length(id: &str) -> Result<(), Denial> {
    let too_long = || {
        let message = format!("A group's id has at most {MAX_ID_BYTES} bytes.");
        Denial::new(ResponseError::InvalidGroupId, message)
    };
    (id.len() <= MAX_ID_BYTES)
        .then_some(())
        .ok_or_else(too_long)
}

fn check_lengths<'a>(names: impl IntoIterator<Item = &'a StrBytes>) -> Result<(), Denial> {
    let too_long = || {
        let message = format!("An id or a name is longer than {MAX_ID_BYTES} bytes.");
        Denial::new(ResponseError::InvalidRequest, message)
    };
    (names.into_iter().all(|name| name.len() <= MAX_ID_BYTES))
        .then_some(())
        .ok_or_else(too_long)
}

fn by_topic(named: impl Iterator<Item = (TopicName, Vec<i32>)>) -> PartitionsByTopic {
    let mut topics = PartitionsByTopic::new();
    named.for_each(|(name, partitions)| topics.entry(name.0).or_default().extend(partitions));
    topics
}

fn code_of<T>(answer: &Result<T, Denial>) -> i16 {
    answer
        .as_ref()
        .err()
        .map_or(0, |denial| denial.error.code())
}
