//! The subscriptions and assignments that consumers of the classic protocol pass through the
//! coordinator as bytes.

use std::collections::BTreeSet;

use bytes::Bytes;
use kafka_protocol::protocol::StrBytes;

use super::catalog::Catalog;
use super::record::{Assignment, by_topic};
use crate::coordinator::wire::{Put, Take};

/// The protocol type whose bytes these are.
pub(super) const CONSUMER: &str = "consumer";
const LAST_VERSION: i16 = 3;
const MAX_TOPICS: i32 = 50_000;
/// Some clients pass data with these too, but only to remember who had what.
const STOCK_ASSIGNORS: [&str; 4] = ["range", "roundrobin", "sticky", "cooperative-sticky"];

type Named = Vec<(StrBytes, Vec<i32>)>;

pub(super) struct Subscription {
    pub topics: BTreeSet<StrBytes>,
    /// What a cooperative member goes on reading while it joins.
    owned: Named,
    pub rack: Option<StrBytes>,
}

impl Subscription {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let take = &mut Take::new(bytes);
        let (version, topics) = (take.i16()?, few(take)?.array(Take::text)?);
        // Some clients state a version and then leave out its fields.
        let owned = take
            .bytes()
            .filter(|_| version >= 1)
            .and_then(|_| named(take));
        let generation = take.i32().filter(|_| owned.is_some() && version >= 3);
        Some(Self {
            topics,
            owned: owned.unwrap_or_default(),
            rack: generation.and_then(|_| take.maybe_text()?),
        })
    }

    pub fn owned(&self, catalog: &Catalog) -> Assignment {
        identified(&self.owned, catalog)
    }
}

/// Refuses a list of topics that is too long, since an empty name takes sixteen times its bytes.
fn few<'a, 'b>(take: &'a mut Take<'b>) -> Option<&'a mut Take<'b>> {
    (Take::new(take.rest).i32()? <= MAX_TOPICS).then_some(take)
}

fn named(take: &mut Take) -> Option<Named> {
    few(take)?.array(|take| Some((take.text()?, take.array(Take::i32)?)))
}

/// Leaves out the partitions that do not exist.
fn identified(named: &Named, catalog: &Catalog) -> Assignment {
    let mut all = Assignment::new();
    for (name, partitions) in named {
        if let Some(topic) = catalog.by_name(name) {
            let known = partitions
                .iter()
                .filter(|it| topic.partition(**it).is_some());
            all.extend(known.map(|partition| (topic.id, *partition)));
        }
    }
    all
}

pub(super) fn named_assignment(bytes: &[u8]) -> Option<Named> {
    let take = &mut Take::new(bytes);
    take.i16().and_then(|_version| named(take))
}

/// `None` also if it carries an assignor's own data, which nothing else could keep up.
pub(super) fn parse_assignment(
    bytes: &[u8],
    assignor: &str,
    catalog: &Catalog,
) -> Option<Assignment> {
    if bytes.is_empty() {
        return Some(Assignment::new());
    }
    let take = &mut Take::new(bytes);
    let (_version, partitions) = (take.i16()?, named(take)?);
    let is_plain =
        STOCK_ASSIGNORS.contains(&assignor) || take.bytes().is_none_or(|data| data.is_empty());
    is_plain.then(|| identified(&partitions, catalog))
}

/// In the version of the member's `subscription`.
pub(super) fn encode_assignment<'a>(
    partitions: impl Iterator<Item = &'a (uuid::Uuid, i32)>,
    subscription: &[u8],
    catalog: &Catalog,
) -> Bytes {
    let version = Take::new(subscription).i16().unwrap_or(0);
    let topics = by_topic(partitions.copied()).into_iter();
    let topics = topics.filter_map(|(id, partitions)| Some((catalog.by_id(id)?, partitions)));
    let mut bytes = Vec::new();
    let mut put = Put {
        out: &mut bytes,
        is_compact: false,
    };
    put.i16(version.clamp(0, LAST_VERSION))
        .array(Vec::from_iter(topics), |put, (topic, partitions)| {
            put.text(&topic.name).array(partitions, Put::i32)
        })
        // No data of the assignor's.
        .i32(-1);
    bytes.into()
}
