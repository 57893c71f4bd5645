//! AddPartitionsToTxn, v0-5. A transaction's partitions are added together or not at all.
//!
//! Versions 4 and 5 are what Kafka's brokers send each other. They are served, and our own nodes use
//! [letters](dhara_replication::link::Letter).

use dhara_replication::metadata::Operation;
use dhara_storage::batch::Producer;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTransaction;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse};
use kafka_protocol::protocol::VersionRange;

use super::{ask, code_of, for_version};
use crate::access::On;
use crate::api::cluster::Cluster;
use crate::coordinator::keep;
use crate::groups::OFFSETS_TOPIC;
use crate::shard::{TopicId, Visit};
use crate::transactions::{Partitions, Request, one_partition};

pub const VERSIONS: VersionRange = VersionRange { min: 0, max: 5 };

pub async fn handle(
    visit: &Visit,
    request: AddPartitionsToTxnRequest,
    version: i16,
) -> AddPartitionsToTxnResponse {
    let mut response = AddPartitionsToTxnResponse::default();
    if version < 4 {
        let only = AddPartitionsToTxnTransaction::default()
            .with_transactional_id(request.v3_and_below_transactional_id)
            .with_producer_id(request.v3_and_below_producer_id)
            .with_producer_epoch(request.v3_and_below_producer_epoch)
            .with_topics(request.v3_and_below_topics);
        return response.with_results_by_topic_v3_and_below(add(visit, &only, version).await);
    }
    if let Err(error) = visit.check(Operation::ClusterAction, On::Cluster) {
        return response.with_error_code(error.code());
    }
    for transaction in request.transactions {
        let result = AddPartitionsToTxnResult::default()
            .with_topic_results(add(visit, &transaction, version).await);
        (response.results_by_transaction)
            .push(result.with_transactional_id(transaction.transactional_id));
    }
    response
}

async fn add(
    visit: &Visit,
    asked: &AddPartitionsToTxnTransaction,
    version: i16,
) -> Vec<AddPartitionsToTxnTopicResult> {
    let producer = Producer {
        id: asked.producer_id.0,
        epoch: asked.producer_epoch,
    };
    let submit = async |partitions| {
        let add = Request::Add {
            producer,
            partitions,
            is_check: asked.verify_only,
        };
        let added = ask(visit, &asked.transactional_id, add, version >= 2).await;
        code_of(&added.map_err(|error| for_version(error, version >= 4)))
    };
    let (mut partitions, mut results, mut is_sound) = (Partitions::new(), Vec::new(), true);
    let find = |name| match version {
        ..4 => (visit.check(Operation::Write, On::Transaction(&asked.transactional_id)))
            .and_then(|()| visit.topic_for(Operation::Write, TopicId::Name(name))),
        _ => visit.topic(TopicId::Name(name)),
    };
    for topic in &asked.topics {
        let served = find(&topic.name).and_then(|served| {
            let is_closed = served.is_internal() && topic.name.as_str() != OFFSETS_TOPIC;
            if is_closed {
                Err(ResponseError::InvalidTopicException)
            } else {
                Ok(served)
            }
        });
        let mut result = AddPartitionsToTxnTopicResult::default().with_name(topic.name.clone());
        for &index in &topic.partitions {
            let code = code_of(&served.clone().and_then(|served| served.key(index)));
            is_sound &= code == 0;
            let own = AddPartitionsToTxnPartitionResult::default().with_partition_index(index);
            result
                .results_by_partition
                .push(own.with_partition_error_code(code));
        }
        if is_sound && !topic.partitions.is_empty() {
            partitions
                .entry(keep(&topic.name))
                .or_default()
                .extend(&topic.partitions);
        }
        results.push(result);
    }
    let shared = match is_sound {
        false => Some(ResponseError::OperationNotAttempted.code()),
        true if asked.verify_only || partitions.is_empty() => None,
        true => Some(submit(partitions).await),
    };
    for topic in &mut results {
        for result in
            (topic.results_by_partition.iter_mut()).filter(|it| it.partition_error_code == 0)
        {
            result.partition_error_code = match shared {
                Some(code) => code,
                None => submit(one_partition(&topic.name, result.partition_index)).await,
            };
        }
    }
    results
}
