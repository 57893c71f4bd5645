//! TxnOffsetCommit, v0-5. The offsets count once their transaction commits. From version 3 on the
//! member is checked (KIP-447), and from version 5 on this adds the group to the transaction (KIP-890).

use dhara_replication::metadata::Operation;
use dhara_storage::batch::Producer;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{TxnOffsetCommitRequest, TxnOffsetCommitResponse};
use kafka_protocol::protocol::VersionRange;

use super::Asker;
use super::offset_commit::{Offsets, submit};
use crate::access::On;
use crate::api::cluster::Cluster;
use crate::api::transactions::{claim, for_version};
use crate::groups::{Claim, Commit};

pub const VERSIONS: VersionRange = VersionRange { min: 0, max: 5 };

pub async fn handle(asker: Asker<'_>, request: TxnOffsetCommitRequest) -> TxnOffsetCommitResponse {
    let allowed = (asker
        .visit
        .check(Operation::Write, On::Transaction(&request.transactional_id)))
    .and_then(|()| asker.check(Operation::Read, &request.group_id));
    let (mut offsets, version) = (Offsets::new(&asker, allowed, None), asker.version());
    let mut topics = Vec::from_iter(request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.into_iter().map(|it| {
            let asked = (
                it.partition_index,
                it.committed_offset,
                it.committed_leader_epoch,
                it.committed_metadata,
            );
            TxnOffsetCommitResponsePartition::default()
                .with_partition_index(asked.0)
                .with_error_code(offsets.add(&topic.name, asked))
        });
        TxnOffsetCommitResponseTopic::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
    }));
    let stored = async {
        let producer = Producer {
            id: request.producer_id.0,
            epoch: request.producer_epoch,
        };
        let commit = Commit {
            claim: Claim {
                member: request.member_id,
                instance: request.group_instance_id,
                epoch: request.generation_id,
            },
            knows_epochs: true,
            offsets: offsets.valid,
            transaction: Some((
                claim(asker.visit, &request.transactional_id, version >= 5)?,
                producer,
            )),
        };
        submit(&asker, &request.group_id, commit)
            .await
            .map_err(|denial| denial.error)
    };
    let code = match stored.await {
        Ok(()) => 0,
        Err(ResponseError::NotEnoughReplicas) => ResponseError::CoordinatorNotAvailable.code(),
        // Some Java clients give up on it at these versions.
        Err(ResponseError::CoordinatorLoadInProgress) if version < 2 => {
            ResponseError::CoordinatorNotAvailable.code()
        }
        Err(error) => for_version(error, version >= 4).code(),
    };
    let all = topics.iter_mut().flat_map(|topic| &mut topic.partitions);
    all.filter(|it| it.error_code == 0)
        .for_each(|it| it.error_code = code);
    TxnOffsetCommitResponse::default().with_topics(topics)
}
