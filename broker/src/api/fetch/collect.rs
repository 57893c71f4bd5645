//! Gathers a fetch's records from their owners, in two rounds.
//!
//! The first finds where each partition's records lie, from indexes alone. The fetch then chooses
//! what fits, in the order of its partitions, and waits if that is too little. The second round
//! reads only what was chosen, into memory that was granted beforehand, or opens it to be spliced.

use std::pin::{Pin, pin};
use std::task::Poll;

use bytes::Bytes;
use dhara_net::budget::Permit;
use dhara_net::server::{Part, Pipe};
use dhara_replication::metadata::Operation;
use dhara_replication::partitions::{Found, Position, Reach, Target};
use dhara_storage::batch::Aborted;
use dhara_storage::{BLOCK, FileRange, LogKey, Span, batch};
use futures_lite::FutureExt;
use futures_util::{StreamExt, stream};
use kafka_protocol::ResponseError;

use super::{Fetched, Status, Wanted, aborted};
use crate::access::On;
use crate::api::cluster::Cluster;
use crate::api::scatter::Scatter;
use crate::executor;
use crate::shard::calls::Answer;
use crate::shard::{Shard, Visit};

/// Below this, a copy costs less than the trip through a pipe.
const MIN_SPLICED_BYTES: usize = 64 << 10;
/// A span ends at an index entry, so a run of small batches can overshoot a limit that some of them
/// would fit. Up to this much is read in vain to return those.
const MAX_TRIMMED_BYTES: usize = 2 * BLOCK;
/// A span up to this size is looked into for whether it has a record.
const MAX_HOLLOW_BYTES: usize = 3 * BLOCK;
/// The reads of one fetch that an owner has in flight.
const CONCURRENT_READS: usize = 8;

#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub min_bytes: usize,
    pub max_bytes: usize,
    /// The reader wants only committed transactions.
    pub is_stable: bool,
    /// Its records cannot be spliced.
    pub is_encrypted: bool,
    /// It gives a replica's id, for which Kafka asks a broker's right in place of a reader's.
    pub claims_to_follow: bool,
}

pub(super) struct Collected {
    pub partitions: Vec<Fetched>,
    pub memory: Option<Permit>,
    pub pipe: Option<Pipe>,
}

type Located = (Status, Option<Span>);

/// The records to get from one partition.
struct Read {
    key: LogKey,
    span: Span,
    offset: i64,
    max_bytes: usize,
    /// The response's first batch is returned whole, whatever the limits.
    is_first: bool,
    splices: bool,
    is_stable: bool,
}

/// Collects records, waiting for `limits.min_bytes` of them until `over` resolves. `rack` is the
/// consumer's, or empty.
pub(super) async fn collect(
    visit: &Visit,
    wanted: &[Wanted],
    rack: &str,
    mut limits: Limits,
    over: impl Future<Output = ()>,
) -> Collected {
    let mut over = pin!(over);
    let key = move |wanted: &Wanted| {
        let topic = match limits.claims_to_follow {
            false => visit.topic_for(Operation::Read, wanted.topic.as_id()),
            true => (visit.check(Operation::ClusterAction, On::Cluster))
                .map_err(|_| ResponseError::TopicAuthorizationFailed)
                .and_then(|()| visit.topic(wanted.topic.as_id())),
        };
        topic?.key(wanted.partition)
    };
    let mut keys: Vec<_> = wanted.iter().map(key).collect();
    // As in Kafka, a partition that is missing from the start is reported, and the others are still
    // waited for. A consumer that lists a deleted topic would otherwise ask without a pause.
    let was_known: Vec<_> = keys.iter().map(Result::is_ok).collect();
    let reach = Reach {
        may_follow: !rack.is_empty(),
        is_stable: limits.is_stable,
    };
    loop {
        let mut located = locate(visit, wanted, &keys, limits.max_bytes, reach).await;
        if !rack.is_empty() {
            redirect(visit, wanted, rack, &mut located);
        }
        let is_urgent = |((status, span), was_known): (&Located, &bool)| {
            (status.error.is_some() && *was_known)
                || status.divergence.is_some()
                || status.nearer_replica.is_some()
                || span.as_ref().is_some_and(|s| s.has_more)
        };
        let must_answer =
            !was_known.contains(&true) || located.iter().zip(&was_known).any(is_urgent);
        let spans = located.iter().filter_map(|(_, span)| span.as_ref());
        let at_most: usize = spans.map(Span::bytes).sum();
        if must_answer || at_most >= limits.min_bytes {
            let collected = read(visit, wanted, &keys, &located, limits).await;
            let parts = collected
                .partitions
                .iter()
                .filter_map(|p| p.records.as_ref());
            let bytes: usize = parts.map(Part::bytes).sum();
            // A span may begin with a few batches from before the offset, which don't count.
            if must_answer || bytes >= limits.min_bytes || at_most - bytes > wanted.len() * BLOCK {
                return collected;
            }
        }
        if !wait_for_more(visit, &keys, &located, over.as_mut()).await {
            limits.min_bytes = 0;
        }
        keys = wanted.iter().map(key).collect();
    }
}

/// Sends the consumer to its own rack for each partition that is led here and has an in-sync replica
/// there. Such a replica has all that a consumer may read.
fn redirect(visit: &Visit, wanted: &[Wanted], rack: &str, located: &mut [Located]) {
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

async fn locate(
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

async fn read(
    visit: &Visit,
    wanted: &[Wanted],
    keys: &[Result<LogKey, ResponseError>],
    located: &[Located],
    Limits {
        max_bytes,
        is_stable,
        is_encrypted,
        ..
    }: Limits,
) -> Collected {
    let (mut reads, mut pipe) = (Scatter::new(0, visit.node.places.shards), None);
    let (mut left, mut is_first) = (max_bytes, true);
    let (mut copied_bytes, mut files) = (0, 0);
    // Replies shrink as memory runs short, so readers that dawdle cannot take all of it.
    let copy_limit = visit.budgets.fetched.available() / 2;
    // A client rotates its partitions for its own limit, but knows nothing of that one.
    let spans = located.iter().filter_map(|(_, span)| span.as_ref());
    let is_cut =
        spans.map(Span::memory_bytes).sum::<usize>() > copy_limit && copy_limit < max_bytes;
    let first = if is_cut {
        fastrand::usize(..located.len())
    } else {
        0
    };
    for place in (first..located.len()).chain(0..first) {
        let (Some(span), Ok(key)) = (&located[place].1, keys[place]) else {
            continue;
        };
        let max_bytes = wanted[place].max_bytes.min(left);
        let may_fit = span.wanted_bytes() <= max_bytes
            || (max_bytes > batch::HEADER_BYTES && span.bytes() <= max_bytes + MAX_TRIMMED_BYTES);
        if !is_first && !may_fit {
            continue;
        }
        let may_splice = span.is_sealed
            && !is_encrypted
            && (MIN_SPLICED_BYTES..=max_bytes).contains(&span.bytes())
            && files < visit.node.sizing.files_per_reply;
        if may_splice && pipe.is_none() {
            pipe = visit.pipes.take();
        }
        let splices = may_splice && pipe.is_some();
        if splices {
            files += 1;
        } else if is_first || copied_bytes + span.memory_bytes() <= copy_limit {
            copied_bytes += span.memory_bytes();
        } else {
            continue;
        }
        let read = Read {
            key,
            span: span.clone(),
            offset: wanted[place].reader.offset,
            max_bytes,
            is_first,
            splices,
            is_stable,
        };
        reads.push(visit.owner(key), place, read);
        let most = if is_first { usize::MAX } else { max_bytes };
        (left, is_first) = (left.saturating_sub(span.bytes().min(most)), false);
    }

    let memory = match copied_bytes {
        0 => None,
        bytes => Some(visit.budgets.fetched.acquire(bytes).await),
    };
    let answers = reads.send(|owner, reads| {
        visit.query_async(owner, async |owner| {
            let parts = stream::iter(reads).map(|read| read.run(&owner));
            parts.buffered(CONCURRENT_READS).collect().await
        })
    });
    let empty = |(status, _): &Located| Fetched {
        status: *status,
        records: None,
        aborted: Vec::new(),
    };
    let mut partitions: Vec<_> = located.iter().map(empty).collect();
    let take = |place: usize, found: Result<Option<(Part, _)>, ResponseError>| match found {
        Ok(Some((part, aborted))) if part.bytes() > 0 => {
            (partitions[place].records, partitions[place].aborted) = (Some(part), aborted)
        }
        Ok(_) => {}
        Err(error) => partitions[place].status = error.into(),
    };
    answers.each(take).await;
    Collected {
        partitions,
        memory,
        pipe,
    }
}

impl Read {
    /// Runs on the partition's owner. If the segment has gone, the client gets nothing and asks again.
    async fn run(self, owner: &Shard) -> Result<Option<(Part, Vec<Aborted>)>, ResponseError> {
        let mut aborted = Vec::new();
        if self.is_stable {
            aborted = aborted::among(owner, self.key, self.offset..self.span.next_offset).await?;
        }
        let (key, found) = (self.key, self.records(owner).await?);
        (owner.partitions()).count_fetched(key, found.as_ref().map_or(0, Part::bytes));
        Ok(found.map(|part| (part, aborted)))
    }

    async fn records(self, owner: &Shard) -> Result<Option<Part>, ResponseError> {
        if self.splices {
            let step = (owner.partitions()).open_sealed(self.key, &self.span, self.offset)?;
            let found = owner.finish(step).await?;
            return Ok(found.map(|FileRange { file, range }| Part::File { file, range }));
        }
        executor::take_turn(self.span.bytes()).await;
        let step = owner.partitions().copy(self.key, &self.span)?;
        let Some(bytes) = owner.finish(step).await? else {
            return Ok(None);
        };
        self.trim(&bytes)
            .map(|it| Some(Part::Memory(it)))
            .ok_or_else(|| {
                let (key, offset) = (self.key, self.offset);
                owner.complain(format_args!(
                    "the stored batch at offset {offset} of {key:?} is damaged"
                ));
                ResponseError::KafkaStorageError
            })
    }

    /// Drops the batches before the offset and past the limit. Gives none if the offset's is missing.
    fn trim(&self, bytes: &Bytes) -> Option<Bytes> {
        let (mut batches, mut start) = (batch::batches(bytes).peekable(), 0);
        while let Some((_, batch)) =
            batches.next_if(|(header, _)| header.last_offset() < self.offset)
        {
            start += batch.len();
        }
        batches.peek()?;
        let mut end = start;
        for (_, batch) in batches {
            if end - start + batch.len() > self.max_bytes && !(self.is_first && end == start) {
                break;
            }
            end += batch.len();
        }
        Some(bytes.slice(start..end))
    }
}

/// Calls off a watch that is still open.
struct Watch<'a> {
    visit: &'a Visit,
    owner: usize,
    answer: Answer<()>,
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        let call = self.answer.call();
        (self.visit).tell(self.owner, move |owner| {
            owner.partitions().cancel_watch(call)
        });
    }
}

/// Waits for one of the partitions to change, and says whether one did before `over` resolved.
async fn wait_for_more(
    visit: &Visit,
    keys: &[Result<LogKey, ResponseError>],
    located: &[Located],
    mut over: Pin<&mut impl Future<Output = ()>>,
) -> bool {
    let mut seen = Scatter::new(keys.len(), visit.node.places.shards);
    for (place, (key, (status, _))) in keys.iter().zip(located).enumerate() {
        if let (&Ok(key), None) = (key, status.error) {
            seen.push(visit.owner(key), place, (key, status.high_watermark));
        }
    }
    let watch = |(owner, seen): (usize, Vec<_>)| Watch {
        visit,
        owner,
        answer: visit.ask(owner, move |owner, responder| {
            owner.partitions().watch(&seen, responder.call())
        }),
    };
    let mut watches: Vec<_> = seen.groups().map(watch).collect();
    std::future::poll_fn(|cx| {
        if over.as_mut().poll(cx).is_ready() {
            return Poll::Ready(false);
        }
        match watches
            .iter_mut()
            .any(|watch| watch.answer.poll(cx).is_ready())
        {
            true => Poll::Ready(true),
            false => Poll::Pending,
        }
    })
    .await
}
