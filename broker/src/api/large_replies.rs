//! Has the requests whose replies follow the node's state, and not their own size, take turns.
//!
//! A reply is charged to the shard only once it is complete. These are gathered from other shards, so
//! many clients could each hold a copy of that state before the first was charged. A coordinator that
//! is slow to answer holds up the other turns, so nothing that a consumer needs takes one.

use dhara_net::budget::Permit;
use kafka_protocol::messages::ApiKey;

use super::groups::offset_fetch;
use super::{Fault, Request};
use crate::shard::Shard;

/// Gives none to a request that needs none.
pub(super) async fn take_turn(shard: &Shard, request: &Request) -> Result<Option<Permit>, Fault> {
    let needs_one = match request.envelope.api {
        ApiKey::ListGroups
        | ApiKey::DescribeGroups
        | ApiKey::ConsumerGroupDescribe
        | ApiKey::ListTransactions
        | ApiKey::DescribeTransactions
        | ApiKey::DescribeProducers
        | ApiKey::DescribeLogDirs => true,
        // It is decoded again in its turn, so that it holds none of the memory that turns wait for.
        ApiKey::OffsetFetch => offset_fetch::lists_all(&request.decode(shard).await?.0),
        _ => false,
    };
    Ok(match needs_one {
        true => Some(shard.budgets.listings.acquire(1).await),
        false => None,
    })
}
