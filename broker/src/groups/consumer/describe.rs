//! A group of the new protocol, as admin clients see it.

use std::collections::BTreeSet;

use kafka_protocol::messages::consumer_group_describe_response::{
    Assignment, DescribedGroup, Member, TopicPartitions,
};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::Consumer;
use crate::groups::catalog::Catalog;
use crate::groups::record::{Current, Progress, by_topic};

impl Consumer {
    pub fn state_name(&self) -> &'static str {
        let has_arrived = |it: &Current| (it.epoch, it.progress) == (self.epoch, Progress::Stable);
        if self.is_empty() {
            "Empty"
        } else if self.epoch > self.target_epoch {
            "Assigning"
        } else if self
            .members
            .values()
            .all(|member| has_arrived(&member.current))
        {
            "Stable"
        } else {
            "Reconciling"
        }
    }

    pub fn describe(&self, catalog: &Catalog) -> DescribedGroup {
        let members = self.members.iter().map(|(id, member)| {
            let profile = &member.profile;
            Member::default()
                .with_member_id(id.clone())
                .with_instance_id(profile.instance.clone())
                .with_rack_id(profile.rack.clone())
                .with_member_epoch(member.current.epoch)
                .with_client_id(profile.client.id.clone())
                .with_client_host(profile.client.host.clone())
                .with_subscribed_topic_names(
                    profile.topics.iter().cloned().map(Into::into).collect(),
                )
                .with_subscribed_topic_regex(Some(profile.pattern.clone().unwrap_or_default()))
                .with_assignment(named(
                    BTreeSet::from_iter(member.current.held()).into_iter(),
                    catalog,
                ))
                .with_target_assignment(named(member.target.iter(), catalog))
                .with_member_type(profile.classic.is_none().into())
        });
        DescribedGroup::default()
            .with_group_state(self.state_name().into())
            .with_group_epoch(self.epoch)
            .with_assignment_epoch(self.target_epoch)
            .with_assignor_name(self.assignor().name().into())
            .with_members(members.collect())
    }
}

fn named<'a>(partitions: impl Iterator<Item = &'a (Uuid, i32)>, catalog: &Catalog) -> Assignment {
    let topics = by_topic(partitions.copied())
        .into_iter()
        .filter_map(|(id, partitions)| {
            let name = StrBytes::from(catalog.by_id(id)?.name.to_string());
            let topic = TopicPartitions::default()
                .with_topic_id(id)
                .with_topic_name(name.into());
            Some(topic.with_partitions(partitions))
        });
    Assignment::default().with_topic_partitions(topics.collect())
}
