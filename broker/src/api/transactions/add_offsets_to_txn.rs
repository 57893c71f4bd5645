//! AddOffsetsToTxn, v0-4: adds a group's partition of `__consumer_offsets`.

use dhara_replication::metadata::Operation;
use dhara_storage::batch::Producer;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};
use kafka_protocol::protocol::VersionRange;

use super::{ask, code_of, for_version};
use crate::access::On;
use crate::api::auto_creation::create_offsets_topic;
use crate::api::cluster::Cluster;
use crate::coordinator::log_of;
use crate::groups::OFFSETS_TOPIC;
use crate::shard::Visit;
use crate::transactions::{Request, one_partition};

pub const VERSIONS: VersionRange = VersionRange { min: 0, max: 4 };

pub async fn handle(
    visit: &Visit,
    request: AddOffsetsToTxnRequest,
    version: i16,
) -> AddOffsetsToTxnResponse {
    let added = async {
        visit.check(Operation::Write, On::Transaction(&request.transactional_id))?;
        visit.check(Operation::Read, On::Group(&request.group_id))?;
        create_offsets_topic(visit)
            .await
            .map_err(|failure| failure.error)?;
        let log = log_of(&visit.image(), OFFSETS_TOPIC, &request.group_id)
            .ok_or(ResponseError::CoordinatorNotAvailable)?;
        let add = Request::Add {
            producer: Producer {
                id: request.producer_id.0,
                epoch: request.producer_epoch,
            },
            partitions: one_partition(OFFSETS_TOPIC, log.partition),
            is_check: false,
        };
        ask(visit, &request.transactional_id, add, version >= 2).await
    };
    let added = added
        .await
        .map_err(|error| for_version(error, version >= 4));
    AddOffsetsToTxnResponse::default().with_error_code(code_of(&added))
}
