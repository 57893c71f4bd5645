//! Finds the aborted transactions among a fetch's records, reading pages of the log where it must.

use std::ops::Range;

use bytes::Bytes;
use dhara_replication::partitions::{Found, Position, Reach};
use dhara_storage::LogKey;
use dhara_storage::batch::Aborted;
use kafka_protocol::ResponseError;

use crate::shard::Shard;

/// Runs on the partition's owner.
pub(super) async fn among(
    owner: &Shard,
    key: LogKey,
    offsets: Range<i64>,
) -> Result<Vec<Aborted>, ResponseError> {
    let mut lookup = owner.partitions().aborted(key, offsets.clone())?;
    let mut missed = None;
    while let Some(offset) = lookup.wanted() {
        if let Some(bytes) = Box::pin(read(owner, key, offset)).await?
            && !lookup.take(&bytes)
        {
            // Compaction may have just dropped it, and then it is no longer wanted.
            if missed.replace(offset) != Some(offset) {
                lookup = owner.partitions().aborted(key, offsets.clone())?;
                continue;
            }
            owner.complain(format_args!(
                "the marker at offset {offset} of {key:?} is damaged"
            ));
            return Err(ResponseError::KafkaStorageError);
        }
    }
    Ok(lookup.finish())
}

/// Gives none if it is to be tried again.
async fn read(owner: &Shard, key: LogKey, offset: i64) -> Result<Option<Bytes>, ResponseError> {
    let reader = Position {
        offset,
        leader_epoch: -1,
    };
    let reach = Reach {
        may_follow: true,
        is_stable: false,
    };
    let (_, Found::Records(step)) =
        owner
            .partitions()
            .locate(key.into(), reader, Some(1), reach)?
    else {
        return Err(ResponseError::NotLeaderOrFollower);
    };
    let Some(span) = owner.finish(step).await? else {
        return Ok(None);
    };
    let step = owner.partitions().copy(key, &span)?;
    owner.finish(step).await
}
