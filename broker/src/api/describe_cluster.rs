//! DescribeCluster, v0-2.

use dhara_replication::metadata::{Broker, Liveness};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{DescribeClusterRequest, DescribeClusterResponse};
use kafka_protocol::protocol::VersionRange;

use super::cluster::Cluster;
use super::listing;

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
    let brokers = image.brokers().filter_map(
        |Broker {
             profile, liveness, ..
         }| {
            let (host, port) = cluster.entrance().address_of(&image, profile.id)?;
            let broker = DescribeClusterBroker::default()
                .with_broker_id(profile.id.into())
                .with_host(host.to_owned().into())
                .with_port(port.into())
                .with_rack(profile.rack.clone().map(Into::into));
            Some(broker.with_is_fenced(*liveness == Liveness::Fenced))
        },
    );
    let brokers = brokers.filter(|broker| request.include_fenced_brokers || !broker.is_fenced);
    let mut response = DescribeClusterResponse::default()
        .with_cluster_id(listing::cluster_id(&image))
        .with_controller_id(listing::controller_id(&image, cluster.node_id()))
        .with_brokers(brokers.collect());
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = listing::cluster_operations(cluster);
    }
    response
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::fake::{FakeCluster, versions};
    use crate::api::scene::four_nodes;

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

    #[test]
    fn fenced_brokers_are_listed_only_on_request() {
        let cluster = four_nodes();
        cluster.fence(7);
        for (asked, expected) in [(false, "5 6r6 8r8"), (true, "5 6r6 7r7! 8r8")] {
            let request = DescribeClusterRequest::default().with_include_fenced_brokers(asked);
            let brokers = cluster
                .call(handle, request, 2)
                .brokers
                .into_iter()
                .map(|broker| {
                    let mark = if broker.is_fenced { "!" } else { "" };
                    format!(
                        "{}{}{mark}",
                        broker.broker_id.0,
                        broker.rack.unwrap_or_default()
                    )
                });
            assert_eq!(Vec::from_iter(brokers).join(" "), expected);
        }
    }
}
