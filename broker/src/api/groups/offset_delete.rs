//! OffsetDelete, v0.

use dhara_replication::metadata::Operation;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::{OffsetDeleteRequest, OffsetDeleteResponse};
use kafka_protocol::protocol::VersionRange;

use super::{Asker, by_topic};
use crate::access::On;
use crate::api::cluster::Cluster;
use crate::groups::{Reply, Request};

pub const VERSIONS: VersionRange = VersionRange { min: 0, max: 0 };

pub async fn handle(asker: Asker<'_>, request: OffsetDeleteRequest) -> OffsetDeleteResponse {
    let named = request.topics.into_iter();
    let doomed = by_topic(named.map(|it| {
        (
            it.name,
            it.partitions.iter().map(|it| it.partition_index).collect(),
        )
    }));
    let mut allowed = doomed.clone();
    allowed.retain(|name, _| asker.visit.check(Operation::Read, On::Topic(name)).is_ok());
    let answer = async {
        asker.check_named(Operation::Delete, &request.group_id)?;
        asker
            .ask(&request.group_id, Request::DeleteOffsets(allowed.clone()))
            .await
    };
    let subscribed = match answer.await {
        Ok(Reply::Subscribed(topics)) => topics,
        Ok(_) => unreachable!("a deletion's answer"),
        Err(denial) => return OffsetDeleteResponse::default().with_error_code(denial.error.code()),
    };
    let image = asker.visit.image();
    let topics = doomed.into_iter().map(|(name, partitions)| {
        let partitions = partitions.into_iter().map(|index| {
            let code = match image
                .topic_by_name(&name)
                .and_then(|topic| topic.partition(index))
            {
                _ if !allowed.contains_key(&name) => ResponseError::TopicAuthorizationFailed.code(),
                None => ResponseError::UnknownTopicOrPartition.code(),
                Some(_) if subscribed.contains(&name) => {
                    ResponseError::GroupSubscribedToTopic.code()
                }
                Some(_) => 0,
            };
            OffsetDeleteResponsePartition::default()
                .with_partition_index(index)
                .with_error_code(code)
        });
        OffsetDeleteResponseTopic::default()
            .with_partitions(partitions.collect())
            .with_name(name.into())
    });
    OffsetDeleteResponse::default().with_topics(topics.collect())
}
