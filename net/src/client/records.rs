//! Reading one partition's records.

use bytes::Bytes;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};

use super::{Connection, Error, topic_name};

/// The last version that names a topic by its name.
const FETCH_VERSION: i16 = 12;

impl Connection {
    /// Batches from the one that holds `offset` on. The first may exceed `max_bytes`, and the last
    /// may be cut short. At the log's end this waits for half a second, and may return none.
    pub fn fetch(
        &mut self,
        topic: &str,
        partition: i32,
        offset: i64,
        max_bytes: i32,
    ) -> Result<Bytes, Error> {
        let wanted = FetchPartition::default()
            .with_partition(partition)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(max_bytes);
        let wanted = FetchTopic::default()
            .with_topic(topic_name(topic))
            .with_partitions(vec![wanted]);
        let request = FetchRequest::default()
            .with_max_wait_ms(500)
            .with_min_bytes(1)
            .with_topics(vec![wanted]);
        let version = self.version_up_to::<FetchRequest>(FETCH_VERSION)?;
        let reply = self.call_at(&request, version)?;
        let action = || format!("fetch from {topic}-{partition}");
        Error::check(reply.error_code, None, action)?;
        let mut answers = reply.responses.into_iter().flat_map(|it| it.partitions);
        let Some(answer) = answers.find(|answer| answer.partition_index == partition) else {
            return Err(self.malformed(format!("it leaves out partition {partition}")));
        };
        Error::check(answer.error_code, None, action)?;
        Ok(answer.records.unwrap_or_default())
    }
}
