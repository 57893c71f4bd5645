//! The APIs of transactions. Each checks what it can alone, takes the rest to the
//! [coordinator](crate::transactions) or to the partitions, and shapes the answer for its version.

pub(super) mod add_offsets_to_txn;
pub(super) mod add_partitions_to_txn;
pub(super) mod describe_producers;
pub(super) mod describe_transactions;
pub(super) mod end_txn;
pub(super) mod list_transactions;
pub(super) mod write_txn_markers;

use std::sync::Arc;

use dhara_replication::partitions::Claim;
use dhara_storage::batch::Producer;
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

use super::cluster::Cluster;
use crate::coordinator::log_of;
use crate::transactions::{MAX_ID_BYTES, Reply, Request, TRANSACTIONS_TOPIC};

fn check_id(id: &str) -> Result<(), ResponseError> {
    (1..=MAX_ID_BYTES)
        .contains(&id.len())
        .then_some(())
        .ok_or(ResponseError::InvalidRequest)
}

/// Gives the producer that the client goes on as. Old versions have another word for being fenced.
pub(super) async fn ask(
    cluster: &impl Cluster,
    id: &StrBytes,
    request: Request,
    knows_fenced: bool,
) -> Result<Producer, ResponseError> {
    check_id(id)?;
    match cluster
        .coordinate(id, request)
        .await
        .map_err(|denial| denial.error)
    {
        Ok(Reply::Granted(producer, _)) => Ok(producer),
        Ok(other) => unreachable!("a change was answered with {other:?}"),
        Err(ResponseError::ProducerFenced) if !knows_fenced => {
            Err(ResponseError::InvalidProducerEpoch)
        }
        Err(error) => Err(error),
    }
}

/// For a write to a transaction.
pub(super) fn claim(
    cluster: &impl Cluster,
    id: &str,
    may_add: bool,
) -> Result<Arc<Claim>, ResponseError> {
    check_id(id)?;
    let image = cluster.image();
    match log_of(&image, TRANSACTIONS_TOPIC, id) {
        Some(coordinator) => Ok(Arc::new(Claim {
            id: id.into(),
            coordinator,
            may_add,
        })),
        // Another node may have made the topic a moment ago.
        None if image.has_several_brokers() => Err(ResponseError::NotEnoughReplicas),
        None => Err(ResponseError::InvalidProducerIdMapping),
    }
}

/// An error, for a version that may be from before TRANSACTION_ABORTABLE.
pub(super) fn for_version(error: ResponseError, knows_abortable: bool) -> ResponseError {
    match error {
        ResponseError::TransactionAbortable if !knows_abortable => ResponseError::InvalidTxnState,
        error => error,
    }
}

fn code_of<T>(result: &Result<T, ResponseError>) -> i16 {
    result.as_ref().err().map_or(0, ResponseError::code)
}
