//! Gathers the answer to a question from this node's shards.

use std::rc::Rc;

use dhara_replication::partitions::{Found, Position, Reach};
use dhara_storage::LogKey;
use kafka_protocol::ResponseError;
use serde::Serialize;

use super::{Page, Question, Report, Seek};
use crate::api::list_offsets;
use crate::executor;
use crate::groups::{Attendee, Reply, Request};
use crate::shard::{Backoff, Shard};

/// Unless one batch is larger.
const PAGE_BYTES: usize = 256 << 10;

pub(super) async fn answer(host: &Rc<Shard>, question: Question) -> Vec<u8> {
    match question {
        Question::Report { with_groups } => encode(&report(host, with_groups).await),
        Question::Members(group) => encode(&members(host, group).await),
        Question::Records(key, seek) => {
            let page = host.query_async(host.owner(key), async move |owner| {
                page(&owner, key, seek).await.map_err(|error| error.code())
            });
            encode(&page.await)
        }
    }
}

pub(super) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("plain data")
}

async fn report(host: &Rc<Shard>, with_groups: bool) -> Report {
    let asked = (0..host.node.places.shards).map(|number| {
        host.query(number, move |shard| {
            let groups = with_groups.then(|| shard.standings());
            (shard.pulse(), shard.led(), groups)
        })
    });
    let (mut shards, mut led, mut groups) = (Vec::new(), Vec::new(), Vec::new());
    for answer in Vec::from_iter(asked) {
        let own = answer.await;
        shards.push(own.0);
        led.extend(own.1);
        groups.extend(own.2.into_iter().flatten());
        executor::yield_if_needed().await;
    }
    let pulse = host.node.pulse(shards);
    Report { pulse, led, groups }
}

async fn members(host: &Rc<Shard>, group: String) -> Vec<Attendee> {
    let group = group.into();
    for request in [Request::DescribeConsumer, Request::DescribeClassic] {
        if let Ok(answer) = (host.submit_to_group(&group, request, Backoff::start())).await {
            match answer.await {
                Ok(Reply::Consumer(group)) => return Attendee::of_consumer(&group),
                Ok(Reply::Classic(group)) => return Attendee::of_classic(&group),
                _ => {}
            }
        }
    }
    Vec::new()
}

async fn page(owner: &Shard, key: LogKey, seek: Seek) -> Result<Page, ResponseError> {
    let target = key.into();
    let high_watermark = owner.partitions().end(target, false)?.offset;
    let wanted = match seek {
        Seek::Offset(offset) => offset,
        Seek::Last(count) => high_watermark.saturating_sub(count),
        Seek::Time(ms) => (list_offsets::search(owner, target, Some(ms)).await?)
            .map_or(high_watermark, |(found, _)| found.offset),
    };
    loop {
        let start = owner.partitions().start(target)?.offset;
        let offset = wanted.min(high_watermark).max(start);
        let reader = Position {
            offset,
            leader_epoch: -1,
        };
        let located =
            (owner.partitions()).locate(target, reader, Some(PAGE_BYTES), Reach::default());
        let (bounds, found) = located?;
        let batches = match found {
            Found::Records(step) => match owner.finish(step).await? {
                Some(span) => {
                    let _memory = owner.budgets.fetched.acquire(span.memory_bytes()).await;
                    let step = owner.partitions().copy(key, &span)?;
                    owner.finish(step).await?.map(|bytes| bytes.to_vec())
                }
                None => None,
            },
            Found::Nothing | Found::Divergence(_) => Some(Vec::new()),
        };
        // Without any, the segment has gone meanwhile.
        if let Some(batches) = batches {
            return Ok(Page {
                start,
                high_watermark: bounds.high_watermark,
                offset,
                batches,
            });
        }
    }
}
