//! Gathers a fetch's records from their owners, in two rounds.
//!
//! The first finds where each partition's records lie, from indexes alone. The fetch then chooses
//! what fits, in the order of its partitions, and waits if that is too little. The second round
//! reads only what was chosen, into memory that was granted beforehand, or opens it to be spliced.

use std::pin::{Pin, pin};
use std::task::Poll;

use dhara_net::server::Part;
use dhara_replication::metadata::Operation;
use dhara_replication::partitions::Reach;
use dhara_storage::{BLOCK, LogKey, Span};
use futures_lite::FutureExt;
use kafka_protocol::ResponseError;

use super::locate::{Located, locate, redirect};
use super::read::{Collected, read};
use super::{Limits, Wanted};
use crate::access::On;
use crate::api::cluster::Cluster;
use crate::api::scatter::Scatter;
use crate::shard::Visit;
use crate::shard::calls::Answer;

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
