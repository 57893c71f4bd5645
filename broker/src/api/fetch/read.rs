//! A fetch's second round: chooses the spans that fit, and has their owners copy or open them.

use bytes::Bytes;
use dhara_net::budget::Permit;
use dhara_net::server::{Part, Pipe};
use dhara_storage::batch::Aborted;
use dhara_storage::{BLOCK, FileRange, LogKey, Span, batch};
use futures_util::{StreamExt, stream};
use kafka_protocol::ResponseError;

use super::locate::Located;
use super::{Fetched, Limits, Wanted, aborted};
use crate::api::scatter::Scatter;
use crate::executor;
use crate::shard::{Shard, Visit};

/// Below this, a copy costs less than the trip through a pipe.
pub const MIN_SPLICED_BYTES: usize = 64 << 10;
/// A span ends at an index entry, so a run of small batches can overshoot a limit that some of them
/// would fit. Up to this much is read in vain to return those.
const MAX_TRIMMED_BYTES: usize = 2 * BLOCK;
/// The reads of one fetch that an owner has in flight.
const CONCURRENT_READS: usize = 8;

pub(super) struct Collected {
    pub partitions: Vec<Fetched>,
    pub memory: Option<Permit>,
    pub pipe: Option<Pipe>,
}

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

pub(super) async fn read(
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
        leader: None,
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
