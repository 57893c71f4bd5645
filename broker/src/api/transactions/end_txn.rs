//! EndTxn, v0-5. It is answered once the decision is committed, and the markers follow. From version 5
//! on, each transaction ends its producer's epoch (KIP-890).

use dhara_replication::metadata::Operation;
use dhara_storage::batch::Producer;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{EndTxnRequest, EndTxnResponse};
use kafka_protocol::protocol::VersionRange;

use super::ask;
use crate::access::On;
use crate::api::cluster::Cluster;
use crate::shard::Visit;
use crate::transactions::{Request, State};

pub const VERSIONS: VersionRange = VersionRange { min: 0, max: 5 };

pub async fn handle(visit: &Visit, request: EndTxnRequest, version: i16) -> EndTxnResponse {
    let producer = Producer {
        id: request.producer_id.0,
        epoch: request.producer_epoch,
    };
    let (commits, bumps) = (request.committed, version >= 5);
    let ended = async {
        visit.check(Operation::Write, On::Transaction(&request.transactional_id))?;
        let spare_id = match bumps && State::may_run_out(producer) {
            true => Some(
                visit
                    .next_producer_id()
                    .await
                    .ok_or(ResponseError::CoordinatorLoadInProgress)?,
            ),
            false => None,
        };
        let end = Request::End {
            producer,
            commits,
            bumps,
            spare_id,
        };
        ask(visit, &request.transactional_id, end, version >= 2).await
    };
    let response = EndTxnResponse::default();
    match ended.await {
        Ok(next) if bumps => response
            .with_producer_id(next.id.into())
            .with_producer_epoch(next.epoch),
        Ok(_) => response,
        Err(error) => response.with_error_code(error.code()),
    }
}
