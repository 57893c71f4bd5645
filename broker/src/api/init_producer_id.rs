//! InitProducerId, v0-5. With a transactional id it fences every earlier instance, and is answered
//! once that one's transaction has ended.

use dhara_replication::metadata::Operation;
use dhara_storage::batch::Producer;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};
use kafka_protocol::protocol::VersionRange;

use super::cluster::Cluster;
use super::transactions;
use crate::access::On;
use crate::transactions::Request;

pub const VERSIONS: VersionRange = VersionRange { min: 0, max: 5 };

pub async fn handle(
    cluster: &impl Cluster,
    request: InitProducerIdRequest,
    version: i16,
) -> InitProducerIdResponse {
    let response = InitProducerIdResponse::default();
    match producer(cluster, request, version).await {
        Ok(it) => response
            .with_producer_id(it.id.into())
            .with_producer_epoch(it.epoch),
        Err(error) => response
            .with_error_code(error.code())
            .with_producer_epoch(-1),
    }
}

async fn producer(
    cluster: &impl Cluster,
    request: InitProducerIdRequest,
    version: i16,
) -> Result<Producer, ResponseError> {
    match (&request.transactional_id, cluster.restricted()) {
        (Some(name), _) => cluster.check(Operation::Write, On::Transaction(name))?,
        (None, Some(caller)) if caller.may_write_somewhere(&cluster.image().access().acls) => {}
        (None, _) => cluster.check(Operation::IdempotentWrite, On::Cluster)?,
    }
    let (id, epoch, timeout_ms) = (
        request.producer_id.0,
        request.producer_epoch,
        request.transaction_timeout_ms,
    );
    let timeouts = 1..=cluster.settings().transactions.max_timeout_ms;
    match &request.transactional_id {
        _ if (id == -1) != (epoch == -1) => return Err(ResponseError::InvalidRequest),
        Some(name) if name.is_empty() => return Err(ResponseError::InvalidRequest),
        Some(_) if !timeouts.contains(&timeout_ms) => {
            return Err(ResponseError::InvalidTransactionTimeout);
        }
        _ => {}
    }
    let spare_id = cluster
        .next_producer_id()
        .await
        .ok_or(ResponseError::CoordinatorLoadInProgress)?;
    // As in Kafka, an idempotent producer that presents its old id gets a new one, not a new epoch.
    let Some(name) = &request.transactional_id else {
        return Ok(Producer {
            id: spare_id,
            epoch: 0,
        });
    };
    let former = (id != -1).then_some(Producer { id, epoch });
    transactions::ask(
        cluster,
        name,
        Request::Init {
            timeout_ms,
            former,
            spare_id,
        },
        version >= 4,
    )
    .await
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::TransactionalId;

    use super::*;
    use crate::api::fake::{FakeCluster, versions};

    #[test]
    fn every_version_serves_idempotent_producers_and_refuses_bad_requests() {
        for version in versions::<InitProducerIdRequest>(VERSIONS) {
            let cluster = FakeCluster::new(&[]);
            cluster.producer_ids.replace(7..9);
            // Each case: the first version that can say it, the request, and the reply.
            for (since, transactional_id, old, expected) in [
                (0, Some("no timeout"), (-1, -1), (50, -1, -1)),
                (0, Some(""), (-1, -1), (42, -1, -1)),
                (0, None, (-1, -1), (0, 7, 0)),
                (3, None, (7, -1), (42, -1, -1)),
                (
                    0,
                    None,
                    if version < 3 { (-1, -1) } else { (7, 0) },
                    (0, 8, 0),
                ),
                (0, None, (-1, -1), (14, -1, -1)),
            ] {
                if version >= since {
                    let request = InitProducerIdRequest::default()
                        .with_transactional_id(
                            transactional_id.map(|id| TransactionalId(id.into())),
                        )
                        .with_producer_id(old.0.into())
                        .with_producer_epoch(old.1);
                    let response = cluster.call(handle, request, version);
                    assert_eq!(
                        (
                            response.error_code,
                            response.producer_id.0,
                            response.producer_epoch
                        ),
                        expected
                    );
                }
            }
        }
    }
}
