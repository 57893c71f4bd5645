//! WriteTxnMarkers, v1, by which an operator ends a transaction that no coordinator knows of. Our own
//! coordinators send [letters](dhara_replication::link::Letter).

use std::rc::Rc;

use dhara_replication::metadata::Operation;
use dhara_storage::batch::Producer;
use kafka_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use kafka_protocol::messages::{WriteTxnMarkersRequest, WriteTxnMarkersResponse};
use kafka_protocol::protocol::VersionRange;

use super::code_of;
use crate::access::On;
use crate::api::cluster::Cluster;
use crate::shard::{Shard, TopicId, Visit};
use crate::{clock, executor};

pub const VERSIONS: VersionRange = VersionRange { min: 1, max: 1 };

/// For the whole request.
const TIMEOUT_MS: u64 = 10_000;

pub async fn handle(
    visit: &Visit,
    request: WriteTxnMarkersRequest,
    _version: i16,
) -> WriteTxnMarkersResponse {
    let (mut response, deadline_ms) = (
        WriteTxnMarkersResponse::default(),
        clock::steady_ms() + TIMEOUT_MS,
    );
    let allowed = match visit.may(Operation::ClusterAction, On::Cluster) {
        true => Ok(()),
        false => visit.check(Operation::Alter, On::Cluster),
    };
    for marker in request.markers {
        let producer = Producer {
            id: marker.producer_id.0,
            epoch: marker.producer_epoch,
        };
        let (commits, epoch) = (marker.transaction_result, marker.coordinator_epoch);
        let mut result = WritableTxnMarkerResult::default().with_producer_id(marker.producer_id);
        for topic in marker.topics {
            let (served, mut partitions) = (
                allowed.and_then(|()| visit.topic(TopicId::Name(&topic.name))),
                Vec::new(),
            );
            for index in topic.partition_indexes {
                let written = async {
                    let key = served.clone()?.key(index)?;
                    let write = async move |owner: Rc<Shard>| {
                        let (target, from) = (owner.partitions()).force_marker(
                            key,
                            producer,
                            commits,
                            epoch,
                            clock::now(),
                        )?;
                        let has_marked = || {
                            Ok(owner
                                .partitions()
                                .has_marked(target, producer.id, from)?
                                .then_some(()))
                        };
                        crate::api::patience::until(deadline_ms, has_marked).await
                    };
                    visit.query_async(visit.owner(key), write).await
                };
                let own = WritableTxnMarkerPartitionResult::default().with_partition_index(index);
                partitions.push(own.with_error_code(code_of(&written.await)));
                executor::yield_if_needed().await;
            }
            (result.topics).push(
                WritableTxnMarkerTopicResult::default()
                    .with_name(topic.name)
                    .with_partitions(partitions),
            );
        }
        response.markers.push(result);
    }
    response
}
