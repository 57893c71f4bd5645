//! What OffsetCommit and TxnOffsetCommit share: each offset's own checks, and its error code.

use std::sync::Arc;

use dhara_replication::metadata::Operation;
use dhara_replication::partitions;
use dhara_storage::batch::Producer;
use kafka_protocol::ResponseError::{self, OffsetMetadataTooLarge, UnknownTopicOrPartition};
use kafka_protocol::protocol::StrBytes;

use super::{Asker, check_group_id, check_id_length};
use crate::access::On;
use crate::api::cluster::Cluster;
use crate::clock;
use crate::groups::{Claim, Commit, Committed, Request};

type Verdict = Result<(), ResponseError>;

/// One partition's offset as a request has it.
pub(super) struct Asked {
    pub index: i32,
    pub offset: i64,
    pub leader_epoch: i32,
    pub metadata: StrBytes,
}

/// Each topic of either request, with its offsets. The two have the same fields in different types.
macro_rules! asked {
    ($request:ident) => {
        $request.topics.iter().map(|topic| {
            let offsets = topic.partitions.iter().map(|it| super::commits::Asked {
                index: it.partition_index,
                offset: it.committed_offset,
                leader_epoch: it.committed_leader_epoch,
                metadata: it.committed_metadata.clone().unwrap_or_default(),
            });
            (&topic.name.0, offsets)
        })
    };
}

/// The topics of either response, from the codes in the order of the request.
macro_rules! results {
    ($request:ident, $codes:expr, $topic:ident, $partition:ident) => {{
        let mut codes = $codes;
        Vec::from_iter($request.topics.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().zip(&mut codes).map(|(it, code)| {
                $partition::default()
                    .with_partition_index(it.partition_index)
                    .with_error_code(code)
            });
            $topic::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name)
        }))
    }};
}

pub(super) use {asked, results};

/// The offsets of a request.
#[derive(Default)]
pub(super) struct Offsets {
    valid: Vec<(StrBytes, i32, Committed)>,
    /// In the order of the request.
    verdicts: Vec<Verdict>,
}

impl Offsets {
    /// `allowed` is whether the client may commit for the group at all.
    pub fn check<'a>(
        asker: &Asker<'_>,
        allowed: Verdict,
        retention_ms: Option<i64>,
        topics: impl Iterator<Item = (&'a StrBytes, impl Iterator<Item = Asked>)>,
    ) -> Self {
        let (visit, commit_ms, mut all) = (asker.visit, clock::wall_ms(), Self::default());
        let image = visit.image();
        for (name, offsets) in topics {
            let topic = allowed
                .and_then(|()| visit.check(Operation::Read, On::Topic(name)))
                .and_then(|()| image.topic_by_name(name).ok_or(UnknownTopicOrPartition));
            for asked in offsets {
                let verdict = topic.and_then(|topic| {
                    (topic.partition(asked.index)).ok_or(UnknownTopicOrPartition)?;
                    if asked.metadata.len() > visit.node.settings.groups.max_metadata_bytes {
                        return Err(OffsetMetadataTooLarge);
                    }
                    let committed = Committed {
                        offset: asked.offset,
                        leader_epoch: asked.leader_epoch,
                        metadata: asked.metadata,
                        commit_ms,
                        expire_ms: retention_ms.map(|it| commit_ms.saturating_add(it)),
                        topic_id: topic.id,
                    };
                    all.valid.push((name.clone(), asked.index, committed));
                    Ok(())
                });
                all.verdicts.push(verdict);
            }
        }
        all
    }

    /// Takes those that are valid to the group, which stores them together or not at all.
    pub async fn submit(
        &mut self,
        asker: &Asker<'_>,
        group: &StrBytes,
        claim: Claim,
        knows_epochs: bool,
        transaction: Option<(Arc<partitions::Claim>, Producer)>,
    ) -> Verdict {
        if self.valid.is_empty() {
            return Ok(());
        }
        let commit = Commit {
            claim,
            knows_epochs,
            offsets: std::mem::take(&mut self.valid),
            transaction,
        };
        let stored = async {
            match commit.transaction {
                Some(_) => check_group_id(group)?,
                None => check_id_length(group)?,
            }
            asker.ask(group, Request::Commit(commit)).await
        };
        stored.await.map(drop).map_err(|denial| denial.error)
    }

    /// As in Kafka, the group's refusal comes before a complaint about metadata.
    pub fn codes(self, stored: Verdict) -> impl Iterator<Item = i16> {
        let verdicts = self.verdicts.into_iter().map(move |own| match own {
            Ok(()) | Err(OffsetMetadataTooLarge) => stored.and(own),
            Err(_) => own,
        });
        verdicts.map(|verdict| verdict.map_or_else(|error| error.code(), |()| 0))
    }
}
