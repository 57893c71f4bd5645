//! FindCoordinator, v0-6.
//!
//! There are no coordinators, so every key gets COORDINATOR_NOT_AVAILABLE. The API is served
//! because older librdkafka will not use lz4 with a broker that lacks it.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{BrokerId, FindCoordinatorRequest, FindCoordinatorResponse};
use kafka_protocol::protocol::VersionRange;

use super::cluster::Cluster;
use super::refusal::Failure;

pub const VERSIONS: VersionRange = VersionRange { min: 0, max: 6 };

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;
const SHARE: i8 = 2;

pub async fn handle(
    _cluster: &impl Cluster,
    request: FindCoordinatorRequest,
    version: i16,
) -> FindCoordinatorResponse {
    // Clients retry this error without a word, which looks like a hang.
    static EXPLANATION: std::sync::Once = std::sync::Once::new();
    EXPLANATION.call_once(|| {
        tracing::warn!("a client asked for a coordinator, and there are no consumer groups or transactions yet. Consumers must assign their partitions");
    });
    let unavailable = |message| Failure::new(ResponseError::CoordinatorNotAvailable, message);
    let failure = match request.key_type {
        GROUP => unavailable("Dhara has no consumer groups yet. Assign partitions instead."),
        TRANSACTION => unavailable("Dhara has no transactions yet."),
        SHARE if version >= 6 => unavailable("Dhara has no share groups."),
        _ => Failure::invalid_request("The key type is not known."),
    };
    if version < 4 {
        return FindCoordinatorResponse::default()
            .with_error_code(failure.error.code())
            .with_error_message(Some(failure.message))
            .with_node_id(BrokerId(-1))
            .with_port(-1);
    }
    // Only the first key carries the message, or a byte of request would buy eighty of reply.
    let mut message = Some(failure.message);
    let coordinators = request.coordinator_keys.into_iter().map(|key| {
        Coordinator::default()
            .with_key(key)
            .with_error_code(failure.error.code())
            .with_error_message(message.take())
            .with_node_id(BrokerId(-1))
            .with_port(-1)
    });
    FindCoordinatorResponse::default().with_coordinators(coordinators.collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::fake::{FakeCluster, versions};

    #[test]
    fn every_version_finds_no_coordinator() {
        let cluster = FakeCluster::new(&[]);
        for version in versions::<FindCoordinatorRequest>(VERSIONS) {
            let cases = [
                (GROUP, 15),
                (TRANSACTION, 15),
                (SHARE, if version < 6 { 42 } else { 15 }),
                (9, 42),
            ];
            for (key_type, code) in cases
                .into_iter()
                .filter(|case| version > 0 || case.0 == GROUP)
            {
                let request = FindCoordinatorRequest::default().with_key_type(key_type);
                if version < 4 {
                    let response = cluster.call(handle, request.with_key("a".into()), version);
                    assert_eq!(
                        (response.error_code, response.node_id.0, response.port),
                        (code, -1, -1)
                    );
                } else {
                    let request = request.with_coordinator_keys(vec!["a".into(), "b".into()]);
                    let found = cluster.call(handle, request, version).coordinators;
                    let found = found
                        .iter()
                        .map(|c| (c.key.as_str(), c.error_code, c.node_id.0));
                    assert_eq!(Vec::from_iter(found), [("a", code, -1), ("b", code, -1)]);
                }
            }
        }
    }
}
