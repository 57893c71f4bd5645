//! Where partitions begin and end, and where a time falls in them.

use std::collections::BTreeMap;

use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{BrokerId, ListOffsetsRequest};

use super::{Connection, Error, topic_name};

const READ_UNCOMMITTED: i8 = 0;
const READ_COMMITTED: i8 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogEdge {
    /// The first offset that is still kept.
    Start,
    /// The offset after the last committed record.
    End,
}

impl Connection {
    /// The `edge` of each of `partitions`, in their order. This broker must lead them all.
    pub fn list_offsets(
        &mut self,
        topic: &str,
        partitions: &[i32],
        edge: LogEdge,
    ) -> Result<Vec<i64>, Error> {
        let timestamp = match edge {
            LogEdge::Start => -2,
            LogEdge::End => -1,
        };
        self.offsets_at(topic, partitions, timestamp)
    }

    /// The same for the first record whose timestamp is `timestamp` or later, or -1 if none is.
    pub fn offsets_at(
        &mut self,
        topic: &str,
        partitions: &[i32],
        timestamp: i64,
    ) -> Result<Vec<i64>, Error> {
        self.search(topic, partitions, timestamp, READ_UNCOMMITTED)
    }

    /// The same for the end that a `read_committed` consumer sees.
    pub fn last_stable_offsets(
        &mut self,
        topic: &str,
        partitions: &[i32],
    ) -> Result<Vec<i64>, Error> {
        self.search(topic, partitions, -1, READ_COMMITTED)
    }

    fn search(
        &mut self,
        topic: &str,
        partitions: &[i32],
        timestamp: i64,
        isolation_level: i8,
    ) -> Result<Vec<i64>, Error> {
        let wanted = partitions.iter().map(|&partition| {
            ListOffsetsPartition::default()
                .with_partition_index(partition)
                .with_timestamp(timestamp)
        });
        let wanted = ListOffsetsTopic::default()
            .with_name(topic_name(topic))
            .with_partitions(wanted.collect());
        let request = ListOffsetsRequest::default()
            .with_replica_id(BrokerId(-1))
            .with_isolation_level(isolation_level)
            .with_topics(vec![wanted]);
        let reply = self.call(&request)?;

        let mut offsets = BTreeMap::new();
        for answer in reply.topics.iter().flat_map(|topic| &topic.partitions) {
            Error::check(answer.error_code, None, || {
                format!("list the offsets of {topic}-{}", answer.partition_index)
            })?;
            offsets.insert(answer.partition_index, answer.offset);
        }
        self.in_order_of(partitions, &offsets)
    }

    /// A reply's answers for `partitions`, of which it must leave out none.
    pub(super) fn in_order_of<T: Copy>(
        &self,
        partitions: &[i32],
        answers: &BTreeMap<i32, T>,
    ) -> Result<Vec<T>, Error> {
        let answer = |partition| {
            let missing = || self.malformed(format!("it leaves out partition {partition}"));
            answers.get(partition).copied().ok_or_else(missing)
        };
        partitions.iter().map(answer).collect()
    }
}
