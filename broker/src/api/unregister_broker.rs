//! UnregisterBroker, v0.
//!
//! Unlike Kafka, which would let it register again at once, a node that is running is refused.

use dhara_replication::controller::Command;
use dhara_replication::metadata::Operation;
use kafka_protocol::messages::{UnregisterBrokerRequest, UnregisterBrokerResponse};
use kafka_protocol::protocol::VersionRange;

use super::cluster::Cluster;
use super::refusal::{on_wire, permit};
use super::verdicts::submit_one;
use crate::access::On;

pub const VERSIONS: VersionRange = VersionRange { min: 0, max: 0 };

pub async fn handle(
    cluster: &impl Cluster,
    request: UnregisterBrokerRequest,
    _version: i16,
) -> UnregisterBrokerResponse {
    let unregistered = async {
        permit(cluster, Operation::Alter, On::Cluster)?;
        submit_one(cluster, Command::Unregister(request.broker_id.0)).await
    };
    let (code, message) = on_wire(unregistered.await);
    UnregisterBrokerResponse::default()
        .with_error_code(code)
        .with_error_message(message)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::fake::versions;
    use crate::api::scene::four_nodes;

    #[test]
    fn every_version_removes_only_a_fenced_node() {
        for version in versions::<UnregisterBrokerRequest>(VERSIONS) {
            let cluster = four_nodes();
            cluster.fence(8);
            for (node, code) in [(7, 42), (8, 0), (8, 102), (-1, 102)] {
                let request = UnregisterBrokerRequest::default().with_broker_id(node.into());
                assert_eq!(
                    cluster.call(handle, request, version).error_code,
                    code,
                    "{node}"
                );
            }
            assert_eq!(cluster.image().brokers().count(), 3);
        }
    }
}
