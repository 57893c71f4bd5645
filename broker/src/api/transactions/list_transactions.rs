//! ListTransactions, v0-2: the transactional ids that this node coordinates. A pattern has the syntax
//! of a group's subscription.

use std::collections::BTreeSet;

use dhara_replication::metadata::Operation;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_transactions_response::TransactionState;
use kafka_protocol::messages::{ListTransactionsRequest, ListTransactionsResponse};
use kafka_protocol::protocol::VersionRange;

use crate::access::On;
use crate::api::cluster::Cluster;
use crate::groups::compile_pattern;
use crate::shard::Visit;
use crate::transactions::Status;
use crate::{clock, executor};

pub const VERSIONS: VersionRange = VersionRange { min: 0, max: 2 };

/// Kafka knows these too. No id is ever in one here.
const UNUSED_STATES: [&str; 2] = ["Dead", "PrepareEpochFence"];

pub async fn handle(
    visit: &Visit,
    request: ListTransactionsRequest,
    _version: i16,
) -> ListTransactionsResponse {
    let mut response = ListTransactionsResponse::default();
    let pattern = request.transactional_id_pattern.filter(|it| !it.is_empty());
    let Ok(pattern) = pattern.map(|it| compile_pattern(&it)).transpose() else {
        return response.with_error_code(ResponseError::InvalidRegularExpression.code());
    };
    let all = match visit.list_transactions().await {
        Ok(all) => all,
        Err(denial) => return response.with_error_code(denial.error.code()),
    };
    let names = Status::ALL.map(Status::name);
    let states = BTreeSet::from_iter(request.state_filters.iter().map(|it| it.as_str()));
    let is_unknown =
        |it: &&str| !UNUSED_STATES.contains(it) && !names.iter().any(|name| name == it);
    response.unknown_state_filters = (states.iter().copied().filter(is_unknown))
        .map(|it| it.to_owned().into())
        .collect();
    let producers = BTreeSet::from_iter(request.producer_id_filters.iter().map(|it| it.0));
    let (mut matcher, now_ms) = (pattern.map(|it| (it.create_cache(), it)), clock::wall_ms());
    for listed in all {
        let name = &names[listed.status as usize];
        if (states.is_empty() || states.contains(name.as_str()))
            && (producers.is_empty() || producers.contains(&listed.producer_id))
            && (request.duration_filter < 0 || now_ms - listed.started_ms > request.duration_filter)
            && visit.may(Operation::Describe, On::Transaction(&listed.id))
            && matcher
                .as_mut()
                .is_none_or(|(cache, it)| it.is_match(cache, listed.id.as_str()))
        {
            let state = TransactionState::default()
                .with_transactional_id(listed.id.into())
                .with_producer_id(listed.producer_id.into())
                .with_transaction_state(name.clone().into());
            response.transaction_states.push(state);
        }
        executor::yield_if_needed().await;
    }
    response
}
