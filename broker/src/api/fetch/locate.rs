//! A fetch's first round: where each partition's records lie, or where else its reader should go.

use dhara_replication::partitions::{Found, Position, Reach, Target};
use dhara_storage::{BLOCK, LogKey, Span, batch};
use kafka_protocol::ResponseError;

use super::{Status, Wanted};
use crate::api::cluster::Cluster;
use crate::api::scatter::Scatter;
use crate::executor;
use crate::shard::{Shard, Visit};

/// A span up to this size is looked into for whether it has a record.
const MAX_HOLLOW_BYTES: usize = 3 * BLOCK;

pub(super) type Located = (Status, Option<Span>);

/// Sends the consumer to its own rack for each partition that is led here and has an in-sync replica
/// there. Such a replica has all that a consumer may read.
pub(super) fn redirect(visit: &Visit, wanted: &[Wanted], rack: &str, located: &mut [Located]) {
    let (image, node) = (visit.image(), visit.node.id);
    let is_near =
        |id: &i32| (image.broker(*id)).is_some_and(|it| it.profile.rack.as_deref() == Some(rack));
    if is_near(&node) {
        return;
    }
    for (wanted, (status, span)) in wanted.iter().zip(located) {
        if let (Ok(served), None, None) = (
            visit.topic(wanted.topic.as_id()),
            status.error,
            status.divergence,
        ) && let Some(partition) = served
            .partition(wanted.partition)
            .filter(|it| it.leader == node)
            && let Some(nearer) = partition.isr.iter().copied().find(is_near)
        {
            (status.nearer_replica, *span) = (Some(nearer), None);
        }
    }
}

pub(super) async fn locate(
    visit: &Visit,
    wanted: &[Wanted],
    keys: &[Result<LogKey, ResponseError>],
    max_bytes: usize,
    reach: Reach,
) -> Vec<Located> {
    let mut queries = Scatter::new(wanted.len(), visit.node.places.shards);
    let mut located = Vec::with_capacity(wanted.len());
    for (wanted, key) in wanted.iter().zip(keys) {
        if let &Ok(key) = key {
            let leader_epoch = wanted.current_leader_epoch;
            let query = (
                Target { key, leader_epoch },
                wanted.reader,
                wanted.max_bytes,
            );
            queries.push(visit.owner(key), located.len(), query);
        }
        located.push((
            key.err()
                .unwrap_or(ResponseError::UnknownServerError)
                .into(),
            None,
        ));
    }
    let answers = queries.send(|owner, queries| {
        visit.query_async(owner, async move |owner| {
            let (mut answers, mut left) = (Vec::with_capacity(queries.len()), Some(max_bytes));
            for (target, reader, max_bytes) in queries {
                let found = locate_one(
                    &owner,
                    target,
                    reader,
                    left.map(|left| left.min(max_bytes)),
                    reach,
                )
                .await;
                let found = found.unwrap_or_else(|error| (owner.hedge(error).into(), None));
                // Once the response is full, the rest are only checked.
                let taken = found
                    .1
                    .as_ref()
                    .map_or(0, Span::wanted_bytes)
                    .min(max_bytes);
                left = left.and_then(|left| left.checked_sub(taken));
                answers.push(found);
            }
            answers
        })
    });
    answers.each(|place, answer| located[place] = answer).await;
    located
}

async fn locate_one(
    owner: &Shard,
    target: Target,
    mut reader: Position,
    max_bytes: Option<usize>,
    reach: Reach,
) -> Result<Located, ResponseError> {
    loop {
        let (bounds, found) = (owner.partitions()).locate(target, reader, max_bytes, reach)?;
        let mut status = Status {
            error: None,
            high_watermark: bounds.high_watermark,
            last_stable_offset: bounds.last_stable,
            log_start_offset: bounds.start,
            divergence: None,
            nearer_replica: None,
        };
        let step = match found {
            Found::Records(step) => step,
            Found::Divergence(position) => {
                status.divergence = Some(position);
                return Ok((status, None));
            }
            Found::Nothing => return Ok((status, None)),
        };
        let Some(span) = owner.finish(step).await? else {
            continue;
        };
        // Compaction ends many segments with a batch of no records, and KafkaJS cannot get past a
        // reply that has only those.
        let may_be_hollow =
            span.has_more && span.bytes() < MAX_HOLLOW_BYTES.min(max_bytes.unwrap_or(0));
        if !may_be_hollow || !Box::pin(is_hollow(owner, target.key, &span, reader.offset)).await? {
            return Ok((status, Some(span)));
        }
        reader = Position {
            offset: span.next_offset,
            leader_epoch: -1,
        };
        executor::yield_if_needed().await;
    }
}

/// Whether a span's batches from an offset on reach its end, and have no record.
async fn is_hollow(
    owner: &Shard,
    key: LogKey,
    span: &Span,
    offset: i64,
) -> Result<bool, ResponseError> {
    let step = owner.partitions().copy(key, span)?;
    let bytes = owner.finish(step).await?.unwrap_or_default();
    let mut headers = batch::batches(&bytes).map(|(header, _)| header);
    let last = headers.find(|it| {
        it.next_offset() == span.next_offset
            || (it.last_offset() >= offset && it.record_count() > 0)
    });
    Ok(last.is_some_and(|it| it.record_count() == 0))
}
