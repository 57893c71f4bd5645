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
use super::commits::{Offsets, asked, results};
use crate::access::On;
use crate::api::cluster::Cluster;
use crate::api::transactions::{claim, for_version};
use crate::groups::Claim;

pub const VERSIONS: VersionRange = VersionRange { min: 0, max: 5 };

pub async fn handle(asker: Asker<'_>, request: TxnOffsetCommitRequest) -> TxnOffsetCommitResponse {
    let allowed = (asker
        .visit
        .check(Operation::Write, On::Transaction(&request.transactional_id)))
    .and_then(|()| asker.check(Operation::Read, &request.group_id));
    let mut offsets = Offsets::check(&asker, allowed, None, asked!(request));
    let member = Claim {
        member: request.member_id,
        instance: request.group_instance_id,
        epoch: request.generation_id,
    };
    let producer = Producer {
        id: request.producer_id.0,
        epoch: request.producer_epoch,
    };
    let version = asker.version();
    let stored = match claim(asker.visit, &request.transactional_id, version >= 5) {
        Ok(claim) => {
            let transaction = Some((claim, producer));
            (offsets.submit(&asker, &request.group_id, member, true, transaction)).await
        }
        Err(error) => Err(error),
    };
    let stored = stored.map_err(|error| match error {
        ResponseError::NotEnoughReplicas => ResponseError::CoordinatorNotAvailable,
        // Some Java clients give up on it at these versions.
        ResponseError::CoordinatorLoadInProgress if version < 2 => {
            ResponseError::CoordinatorNotAvailable
        }
        error => for_version(error, version >= 4),
    });
    TxnOffsetCommitResponse::default().with_topics(results!(
        request,
        offsets.codes(stored),
        TxnOffsetCommitResponseTopic,
        TxnOffsetCommitResponsePartition
    ))
}
