//! InitProducerId, v0-5, for idempotent producers. A transactional id finds no coordinator.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};
use kafka_protocol::protocol::VersionRange;

use super::cluster::Cluster;

pub const VERSIONS: VersionRange = VersionRange { min: 0, max: 5 };

pub async fn handle(
    cluster: &impl Cluster,
    request: InitProducerIdRequest,
    _version: i16,
) -> InitProducerIdResponse {
    let response = InitProducerIdResponse::default();
    match producer_id(cluster, request).await {
        Ok(id) => response.with_producer_id(id.into()).with_producer_epoch(0),
        Err(error) => response
            .with_error_code(error.code())
            .with_producer_epoch(-1),
    }
}

async fn producer_id(
    cluster: &impl Cluster,
    request: InitProducerIdRequest,
) -> Result<i64, ResponseError> {
    if (request.producer_id == -1) != (request.producer_epoch == -1) {
        return Err(ResponseError::InvalidRequest);
    }
    match request.transactional_id {
        Some(id) if id.is_empty() => Err(ResponseError::InvalidRequest),
        Some(_) => Err(ResponseError::NotCoordinator),
        // As in Kafka, a producer that presents its old id gets a new one, not a new epoch.
        None => cluster
            .next_producer_id()
            .await
            .ok_or(ResponseError::CoordinatorLoadInProgress),
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::TransactionalId;

    use super::*;
    use crate::api::fake::{FakeCluster, versions};

    #[test]
    fn every_version_serves_idempotent_producers_only() {
        for version in versions::<InitProducerIdRequest>(VERSIONS) {
            let cluster = FakeCluster::new(&[]);
            cluster.producer_ids.replace(7..9);
            // Each case: the first version that can say it, the request, and the reply.
            for (since, transactional_id, old, expected) in [
                (0, Some("t"), (-1, -1), (16, -1, -1)),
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
