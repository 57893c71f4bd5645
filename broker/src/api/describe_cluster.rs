//! DescribeCluster, v0-2.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{DescribeClusterRequest, DescribeClusterResponse};
use kafka_protocol::protocol::VersionRange;

use super::cluster::Cluster;
use super::listing::{self, CLUSTER_OPERATIONS};

pub const VERSIONS: VersionRange = VersionRange { min: 0, max: 2 };

const BROKER_ENDPOINT: i8 = 1;
const CONTROLLER_ENDPOINT: i8 = 2;

pub async fn handle(
    cluster: &impl Cluster,
    request: DescribeClusterRequest,
    _version: i16,
) -> DescribeClusterResponse {
    if request.endpoint_type != BROKER_ENDPOINT {
        let error = match request.endpoint_type {
            CONTROLLER_ENDPOINT => ResponseError::MismatchedEndpointType,
            _ => ResponseError::UnsupportedEndpointType,
        };
        return DescribeClusterResponse::default()
            .with_error_code(error.code())
            .with_error_message(Some(
                "This is a broker's endpoint. Use it as a bootstrap server.".into(),
            ));
    }
    let image = cluster.image();
    let brokers = image.brokers().map(|broker| {
        DescribeClusterBroker::default()
            .with_broker_id(broker.profile.id.into())
            .with_host(broker.profile.host.clone().into())
            .with_port(broker.profile.port.into())
    });
    let mut response = DescribeClusterResponse::default()
        .with_cluster_id(listing::cluster_id(&image))
        .with_controller_id(cluster.node_id().into())
        .with_brokers(brokers.collect());
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = CLUSTER_OPERATIONS;
    }
    response
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::fake::{FakeCluster, versions};

    #[test]
    fn every_version_describes_the_brokers_only() {
        let cluster = FakeCluster::new(&[]);
        for version in versions::<DescribeClusterRequest>(VERSIONS) {
            for (asked, operations) in [(true, 8096), (false, i32::MIN)] {
                let request = DescribeClusterRequest::default()
                    .with_include_cluster_authorized_operations(asked);
                let response = cluster.call(handle, request, version);
                assert_eq!(response.cluster_id.as_str(), cluster.image().cluster_id());
                assert_eq!(
                    (response.controller_id, response.brokers[0].port),
                    (response.brokers[0].broker_id, 9092)
                );
                assert_eq!(response.cluster_authorized_operations, operations);
            }
            for (endpoint_type, code) in [(2, 114), (3, 115)].into_iter().filter(|_| version > 0) {
                let request = DescribeClusterRequest::default().with_endpoint_type(endpoint_type);
                assert_eq!(cluster.call(handle, request, version).error_code, code);
            }
        }
    }
}
