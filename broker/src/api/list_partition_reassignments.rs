//! ListPartitionReassignments, v0.
//!
//! On one node no replica can move, so the list is empty. `kafka-topics --describe` asks anyway.
//! As in Kafka, naming an unknown topic is no error.

use kafka_protocol::messages::{
    ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse,
};
use kafka_protocol::protocol::VersionRange;

use super::cluster::Cluster;

pub const VERSIONS: VersionRange = VersionRange { min: 0, max: 0 };

pub async fn handle(
    _cluster: &impl Cluster,
    _request: ListPartitionReassignmentsRequest,
    _version: i16,
) -> ListPartitionReassignmentsResponse {
    ListPartitionReassignmentsResponse::default().with_error_message(None)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::fake::{FakeCluster, versions};

    #[test]
    fn nothing_is_being_reassigned() {
        for version in versions::<ListPartitionReassignmentsRequest>(VERSIONS) {
            let response =
                FakeCluster::new(&[])
                    .with_topic("t", 1)
                    .call(handle, Default::default(), version);
            assert_eq!(
                (response.error_code, response.error_message, response.topics),
                (0, None, vec![])
            );
        }
    }
}
