//! OffsetFetch, v1-9. A group or a partition that is named twice is answered once.

use std::collections::{BTreeMap, BTreeSet};

use dhara_replication::metadata::Operation;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse};
use kafka_protocol::protocol::VersionRange;

use super::{Asker, by_topic};
use crate::access::On;
use crate::api::cluster::Cluster;
use crate::groups::{Answer, Claim, Reply, Request, TopicOffsets};

pub const VERSIONS: VersionRange = VersionRange { min: 1, max: 9 };

/// The two generations of this response have the same fields in different types.
macro_rules! topics {
    ($found:expr, $topic:ident, $partition:ident, $code:expr) => {
        Vec::from_iter($found.into_iter().map(|(name, partitions): TopicOffsets| {
            let partitions = partitions.into_iter().map(|(index, committed)| {
                let partition = $partition::default()
                    .with_partition_index(index)
                    .with_error_code($code);
                match committed {
                    Ok(Some(it)) => partition
                        .with_committed_offset(it.offset)
                        .with_committed_leader_epoch(it.leader_epoch)
                        .with_metadata(Some(it.metadata)),
                    Ok(None) => partition.with_committed_offset(-1),
                    Err(error) => partition
                        .with_committed_offset(-1)
                        .with_error_code(error.code()),
                }
            });
            $topic::default()
                .with_name(name.into())
                .with_partitions(partitions.collect())
        }))
    };
}

/// Whether it asks for all of some group's offsets, as tools do and consumers do not.
pub fn lists_all(request: &OffsetFetchRequest) -> bool {
    request.topics.is_none() || request.groups.iter().any(|group| group.topics.is_none())
}

pub async fn handle(asker: Asker<'_>, request: OffsetFetchRequest) -> OffsetFetchResponse {
    if asker.version() < 8 {
        return for_one_group(&asker, request).await;
    }
    // As in `ask_each`, the first mention of a group counts.
    let mentions = request.groups.iter().rev();
    let wants_all =
        BTreeMap::from_iter(mentions.map(|it| (it.group_id.0.clone(), it.topics.is_none())));
    let requests = request.groups.into_iter().map(|group| {
        let claim = Claim {
            member: group.member_id.unwrap_or_default(),
            instance: None,
            epoch: group.member_epoch,
        };
        let wanted = (group.topics)
            .map(|all| by_topic(all.into_iter().map(|it| (it.name, it.partition_indexes))));
        (
            group.group_id.0,
            Request::Fetch(claim, wanted, request.require_stable),
        )
    });
    let groups = asker
        .ask_each(requests)
        .await
        .into_iter()
        .map(|(id, answer)| {
            let wants_all = wants_all[&id];
            OffsetFetchResponseGroup::default()
                .with_group_id(id.into())
                .with_error_code(code_of(&answer))
                .with_topics(topics!(
                    found(&asker, answer, wants_all),
                    OffsetFetchResponseTopics,
                    OffsetFetchResponsePartitions,
                    0
                ))
        });
    OffsetFetchResponse::default().with_groups(groups.collect())
}

async fn for_one_group(asker: &Asker<'_>, request: OffsetFetchRequest) -> OffsetFetchResponse {
    let wanted = (request.topics)
        .map(|all| by_topic(all.into_iter().map(|it| (it.name, it.partition_indexes))));
    let nobody = Claim {
        epoch: -1,
        ..Claim::default()
    };
    let answer = asker
        .ask(
            &request.group_id,
            Request::Fetch(nobody, wanted.clone(), request.require_stable),
        )
        .await;
    let (code, response) = (code_of(&answer), OffsetFetchResponse::default());
    // The first version has an error only for each partition.
    if code != 0 && asker.version() < 2 {
        let none = |(name, all): (_, BTreeSet<_>)| {
            (name, all.into_iter().map(|it| (it, Ok(None))).collect())
        };
        let found = wanted.into_iter().flatten().map(none);
        return response.with_topics(topics!(
            found,
            OffsetFetchResponseTopic,
            OffsetFetchResponsePartition,
            code
        ));
    }
    let topics = topics!(
        found(asker, answer, wanted.is_none()),
        OffsetFetchResponseTopic,
        OffsetFetchResponsePartition,
        0
    );
    response.with_error_code(code).with_topics(topics)
}

fn code_of(answer: &Answer) -> i16 {
    match answer.as_ref().map_err(|denial| denial.error) {
        Ok(_) => 0,
        // Older Java consumers give up on it here.
        Err(ResponseError::CoordinatorNotAvailable) => ResponseError::NotCoordinator.code(),
        Err(error) => error.code(),
    }
}

/// A topic that the client may not describe is left out, or denied if the client has named it.
fn found(asker: &Asker<'_>, answer: Answer, wants_all: bool) -> Vec<TopicOffsets> {
    let mut found = match answer {
        Ok(Reply::Offsets(found)) => found,
        Ok(_) => unreachable!("a fetch's answer"),
        Err(_) => Vec::new(),
    };
    found.retain(|(name, _)| !wants_all || asker.visit.may(Operation::Describe, On::Topic(name)));
    for (name, partitions) in &mut found {
        if let Err(error) = asker.visit.check(Operation::Describe, On::Topic(name)) {
            partitions
                .iter_mut()
                .for_each(|(_, committed)| *committed = Err(error));
        }
    }
    found
}
