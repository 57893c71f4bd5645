//! The space that a partition takes.

use kafka_protocol::messages::DescribeLogDirsRequest;
use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;

use super::{Connection, Error, topic_name};

impl Connection {
    /// The size of the segments of this broker's replica of a partition.
    pub fn log_bytes(&mut self, topic: &str, partition: i32) -> Result<i64, Error> {
        let wanted = DescribableLogDirTopic::default()
            .with_topic(topic_name(topic))
            .with_partitions(vec![partition]);
        let request = DescribeLogDirsRequest::default().with_topics(Some(vec![wanted]));
        let reply = self.call(&request)?;
        let action = || format!("find the size of {topic}-{partition}");
        Error::check(reply.error_code, None, action)?;
        for folder in &reply.results {
            Error::check(folder.error_code, None, action)?;
        }
        (reply.results.iter().flat_map(|folder| &folder.topics))
            .filter(|answer| answer.name.as_str() == topic)
            .flat_map(|answer| &answer.partitions)
            .find(|answer| answer.partition_index == partition && !answer.is_future_key)
            .map(|answer| answer.partition_size)
            .ok_or_else(|| self.malformed(format!("it leaves out {topic}-{partition}")))
    }
}
