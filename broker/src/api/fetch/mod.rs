//! Fetch, v4-18.
//!
//! Replies hold whole batches only, where Kafka may end with a part of one. Every fetcher is served
//! as a consumer, since replication has a protocol of its own. A consumer that names its rack
//! is sent to an in-sync replica there (KIP-392), and one that has the wrong node is told the leader
//! (KIP-951). One that is over its quota gets records with its throttle time, where Kafka sends none,
//! unless it is the first on its connection.

mod aborted;
mod collect;
mod locate;
mod read;
mod response;
mod session;

use std::sync::Arc;
use std::time::Duration;

use dhara_net::budget::{Budget, Permit};
use dhara_net::server::{Part, Reply, Socket};
use dhara_replication::metadata::Traffic;
use dhara_replication::partitions::Position;
use dhara_storage::batch::Aborted;
use futures_lite::FutureExt;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::protocol::VersionRange;
use uuid::Uuid;

pub use self::read::MIN_SPLICED_BYTES;
pub use self::session::Sessions;
use self::session::{Opened, Ticket, Update};
use super::leader_hints::{Hints, Leader};
use super::request::ELEMENT_BYTES;
use super::{Fault, Request};
use crate::shard::{TopicId, Visit};
use crate::{clock, executor};

pub const VERSIONS: VersionRange = VersionRange { min: 4, max: 18 };

const FIRST_WITH_TOPIC_IDS: i16 = 13;
const FIRST_WITH_LEADER_HINTS: i16 = 16;
/// A longer wait is cut short, since a waiting fetch holds memory.
const MAX_WAIT: Duration = Duration::from_secs(60);
/// A fetch that waits gives way this often to other fetches that lack memory.
const CROWDED_CHECK: Duration = Duration::from_millis(100);
/// Leaves room for the fields in a frame's 32-bit length.
const MAX_BYTES: usize = 1 << 30;

/// Whether an isolation level is for committed transactions only. `None` if there is no such level.
pub(super) fn is_stable(isolation_level: i8) -> Option<bool> {
    matches!(isolation_level, 0 | 1).then_some(isolation_level == 1)
}

/// A topic as the client names it. It holds nothing of the frame, so a session can keep it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Topic {
    Name(Arc<str>),
    Id(Uuid),
}

impl Topic {
    fn named(name: &str, id: Uuid, version: i16) -> Self {
        match version {
            FIRST_WITH_TOPIC_IDS.. => Self::Id(id),
            _ => Self::Name(name.into()),
        }
    }

    fn as_id(&self) -> TopicId<'_> {
        match self {
            Self::Name(name) => TopicId::Name(name),
            Self::Id(id) => TopicId::Id(*id),
        }
    }
}

#[derive(Clone, Copy)]
struct Limits {
    min_bytes: usize,
    max_bytes: usize,
    /// The reader wants only committed transactions.
    is_stable: bool,
    /// Its records cannot be spliced.
    is_encrypted: bool,
    /// It gives a replica's id, for which Kafka asks a broker's right in place of a reader's.
    claims_to_follow: bool,
}

/// One partition of a fetch.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Wanted {
    topic: Topic,
    partition: i32,
    /// The offset to read from, with the epoch of the record before it or -1.
    reader: Position,
    current_leader_epoch: i32,
    max_bytes: usize,
}

/// What a response says of a partition, but for its records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Status {
    error: Option<ResponseError>,
    high_watermark: i64,
    last_stable_offset: i64,
    log_start_offset: i64,
    divergence: Option<Position>,
    /// The replica that the consumer should read from instead.
    nearer_replica: Option<i32>,
}

impl From<ResponseError> for Status {
    fn from(error: ResponseError) -> Self {
        Self {
            error: Some(error),
            high_watermark: -1,
            last_stable_offset: -1,
            log_start_offset: -1,
            divergence: None,
            nearer_replica: None,
        }
    }
}

/// One partition of a response.
struct Fetched {
    status: Status,
    records: Option<Part>,
    /// Those that overlap the records, for a reader of committed ones.
    aborted: Vec<Aborted>,
    /// Whom to ask instead, beside an error.
    leader: Option<Leader>,
}

/// The wait ends if the client leaves.
pub async fn answer(
    visit: &Visit,
    request: Request,
    socket: &Socket,
) -> Result<(Reply, Vec<Permit>), Fault> {
    let bucket = visit.bucket(Traffic::Fetch, &request.client_id).await;
    let (body, mut work): (FetchRequest, _) = request.decode(visit).await?;
    let (envelope, budget) = (request.envelope.clone(), request.budget(visit));
    let update = Update::of(&body, envelope.version);
    let named: usize = body.topics.iter().map(|topic| topic.partitions.len()).sum();
    let wait = Duration::from_millis(body.max_wait_ms.max(0) as u64).min(MAX_WAIT);
    let portion_bytes = bucket
        .as_ref()
        .map_or(MAX_BYTES, |it| it.portion_bytes().min(MAX_BYTES));
    let limits = Limits {
        min_bytes: if wait.is_zero() {
            0
        } else {
            (body.min_bytes.max(0) as usize).min(portion_bytes)
        },
        max_bytes: (body.max_bytes.max(0) as usize)
            .min(visit.node.settings.fetch_max_bytes)
            .min(portion_bytes),
        is_encrypted: socket.is_encrypted(),
        claims_to_follow: body.replica_id.0 >= 0 || body.replica_state.replica_id.0 >= 0,
        is_stable: is_stable(body.isolation_level)
            .ok_or_else(|| envelope.fault("its isolation level is neither 0 nor 1"))?,
    };
    let mut shape = response::Shape {
        version: envelope.version,
        lists_aborted: limits.is_stable,
        error: None,
        session_id: 0,
        throttle_ms: visit.inherit_debt(Traffic::Fetch),
    };
    let mut hints = Hints::default();
    if shape.throttle_ms > 0 {
        let mut reply = Reply::default();
        envelope.respond(&mut reply, |reply| {
            response::encode(shape, &[], &hints, reply)
        });
        return Ok((reply, vec![work]));
    }
    let rack = body.rack_id.to_string();
    work.overdraw(
        rack.len()
            + body
                .topics
                .iter()
                .map(|topic| topic.topic.len())
                .sum::<usize>(),
    );
    drop((body, request));

    let home = Sessions::home(update.id, visit.node.places.shards).unwrap_or(visit.number);
    let opened = visit.query(home, |home| {
        home.sessions.borrow_mut().open(update, clock::steady_ms())
    });
    let (mut reply, mut permits, mut rows) = (Reply::default(), Vec::new(), Vec::new());
    match opened.await {
        Err(error) => shape.error = Some(error),
        Ok(Opened { wanted, ticket }) => {
            // This need not wait for what a session adds, since the sessions' memory bounds that.
            let added = wanted.len().saturating_sub(named) * ELEMENT_BYTES;
            permits.push(visit.budgets.wide_polls.take(added));
            let held = if added > 0 {
                &visit.budgets.wide_polls
            } else {
                budget
            };
            let over = executor::sleep(wait).or(socket.hung_up()).or(crowded(held));
            let collected = collect::collect(visit, &wanted, &rack, limits, over).await;
            reply.pipe = collected.pipe;
            permits.extend(collected.memory);
            rows.extend(wanted.into_iter().zip(collected.partitions));
            if let Some(ticket) = ticket {
                match keep_news(visit, ticket, &mut rows).await {
                    Ok(()) => shape.session_id = ticket.id,
                    Err(error) => (shape.error, rows) = (Some(error), Vec::new()),
                }
            }
        }
    }
    let records = rows
        .iter()
        .filter_map(|(_, fetched)| fetched.records.as_ref());
    shape.throttle_ms = visit.charge(Traffic::Fetch, records.map(Part::bytes).sum());
    let errors = rows.iter().filter_map(|(_, fetched)| fetched.status.error);
    visit.count_errors(envelope.api, errors.chain(shape.error).map(|it| it.code()));
    if envelope.version >= FIRST_WITH_LEADER_HINTS {
        for (wanted, fetched) in &mut rows {
            let partition = (wanted.topic.as_id(), wanted.partition);
            fetched.leader = hints.name(visit, partition, fetched.status.error);
        }
    }
    envelope.respond(&mut reply, |reply| {
        response::encode(shape, &rows, &hints, reply)
    });
    permits.push(work);
    Ok((reply, permits))
}

/// Tells a session what its fetch has found, and drops the partitions that its client knows all of.
async fn keep_news(
    visit: &Visit,
    ticket: Ticket,
    rows: &mut Vec<(Wanted, Fetched)>,
) -> Result<(), ResponseError> {
    let told = (rows.iter()).map(|(_, fetched)| (fetched.status, fetched.records.is_some()));
    let told: Vec<_> = told.collect();
    let home = Sessions::home(ticket.id, visit.node.places.shards).expect("a session");
    let closed = visit.query(home, move |home| {
        home.sessions.borrow_mut().close(ticket, &told)
    });
    let mut is_news = closed.await?.into_iter();
    rows.retain(|_| is_news.next().expect("one for each"));
    Ok(())
}

async fn crowded(budget: &Budget) {
    loop {
        executor::sleep(CROWDED_CHECK).await;
        if budget.is_contended() {
            return;
        }
    }
}
