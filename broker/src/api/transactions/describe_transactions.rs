//! DescribeTransactions, v0. An id that is named twice is answered once.

use std::collections::BTreeSet;

use dhara_replication::metadata::Operation;
use kafka_protocol::messages::describe_transactions_response::{TopicData, TransactionState};
use kafka_protocol::messages::{DescribeTransactionsRequest, DescribeTransactionsResponse};
use kafka_protocol::protocol::VersionRange;

use super::check_id;
use crate::access::On;
use crate::api::cluster::Cluster;
use crate::executor;
use crate::shard::{Backoff, Visit};
use crate::transactions::{Reply, Request};

pub const VERSIONS: VersionRange = VersionRange { min: 0, max: 0 };

pub async fn handle(
    visit: &Visit,
    request: DescribeTransactionsRequest,
    _version: i16,
) -> DescribeTransactionsResponse {
    let (mut seen, mut states, backoff) = (BTreeSet::new(), Vec::new(), Backoff::start());
    for id in request
        .transactional_ids
        .into_iter()
        .filter(|id| seen.insert(id.clone()))
    {
        let answer = async {
            visit.check(Operation::Describe, On::Transaction(&id))?;
            check_id(&id)?;
            visit
                .ask_of_transaction(&id, Request::Describe, backoff)
                .await
        };
        let described = match answer.await {
            Ok(Reply::Described(state)) => {
                let topics = (state.partitions.into_iter()).filter(|(name, all)| {
                    !all.is_empty() && visit.may(Operation::Describe, On::Topic(name))
                });
                let topics = topics.map(|(name, all)| {
                    TopicData::default()
                        .with_topic(name.into())
                        .with_partitions(Vec::from_iter(all))
                });
                TransactionState::default()
                    .with_transaction_state(state.status.name().into())
                    .with_transaction_timeout_ms(state.timeout_ms)
                    .with_transaction_start_time_ms(state.started_ms)
                    .with_producer_id(state.producer.id.into())
                    .with_producer_epoch(state.producer.epoch)
                    .with_topics(topics.collect())
            }
            Ok(other) => unreachable!("a description was answered with {other:?}"),
            Err(denial) => TransactionState::default().with_error_code(denial.error.code()),
        };
        states.push(described.with_transactional_id(id));
        executor::yield_if_needed().await;
    }
    DescribeTransactionsResponse::default().with_transaction_states(states)
}
