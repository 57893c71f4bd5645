//! A group as operators are shown it, whichever protocol it has.
//!
//! These types travel between nodes: changing a field changes the peer protocol.

use std::collections::BTreeMap;

use dhara_storage::LogKey;
use kafka_protocol::messages::{consumer_group_describe_response, describe_groups_response};
use serde::{Deserialize, Serialize};

use super::embedded::{CONSUMER, named_assignment};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Standing {
    pub id: String,
    pub state: String,
    /// `classic` or `consumer`.
    pub protocol: String,
    pub members: usize,
    /// Those that count, and none that waits for a transaction.
    pub offsets: Vec<(LogKey, i64)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attendee {
    pub id: String,
    pub client_id: String,
    pub host: String,
    /// Each list is ascending.
    pub partitions: BTreeMap<String, Vec<i32>>,
}

impl Attendee {
    pub fn of_classic(group: &describe_groups_response::DescribedGroup) -> Vec<Self> {
        let members = group.members.iter().map(|member| {
            let assigned = named_assignment(&member.member_assignment)
                .filter(|_| group.protocol_type.as_str() == CONSUMER);
            let assigned = assigned.into_iter().flatten();
            Self::new(
                [&member.member_id, &member.client_id, &member.client_host].map(|it| it.as_str()),
                assigned.map(|(topic, partitions)| (topic.to_string(), partitions)),
            )
        });
        members.collect()
    }

    pub fn of_consumer(group: &consumer_group_describe_response::DescribedGroup) -> Vec<Self> {
        let members = group.members.iter().map(|member| {
            let assigned = member.assignment.topic_partitions.iter();
            Self::new(
                [&member.member_id, &member.client_id, &member.client_host].map(|it| it.as_str()),
                assigned.map(|it| (it.topic_name.to_string(), it.partitions.clone())),
            )
        });
        members.collect()
    }

    fn new(
        [id, client_id, host]: [&str; 3],
        assigned: impl Iterator<Item = (String, Vec<i32>)>,
    ) -> Self {
        let mut partitions = BTreeMap::from_iter(assigned.filter(|(_, all)| !all.is_empty()));
        partitions.values_mut().for_each(|all| all.sort_unstable());
        Self {
            id: id.to_owned(),
            client_id: client_id.to_owned(),
            host: host.trim_start_matches('/').to_owned(),
            partitions,
        }
    }

    pub fn reads(&self, topic: &str, partition: i32) -> bool {
        (self.partitions.get(topic)).is_some_and(|all| all.binary_search(&partition).is_ok())
    }
}
