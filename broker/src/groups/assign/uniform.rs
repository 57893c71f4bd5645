//! Members keep what they had, the rest goes to those with least, and then partitions move from
//! those with most for as long as that narrows a gap.
//!
//! With equal subscriptions the shares differ by one at most, and no fewer moves could do that.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use uuid::Uuid;

use super::Subscriber;
use crate::groups::record::Assignment;

/// Bounds the search for moves among members that have few topics in common. What it leaves is
/// uneven, but as valid as any.
const MAX_FUTILE_LOOKS: usize = 2_000_000;

#[derive(Clone, Default)]
struct Share {
    /// No entry is empty.
    by_topic: BTreeMap<usize, Vec<i32>>,
    size: usize,
}

impl Share {
    fn give(&mut self, topic: usize, partition: i32) {
        self.by_topic.entry(topic).or_default().push(partition);
        self.size += 1;
    }

    fn take(&mut self, topic: usize) -> i32 {
        let partitions = self.by_topic.get_mut(&topic).expect("held");
        let partition = partitions.pop().expect("not empty");
        if partitions.is_empty() {
            self.by_topic.remove(&topic);
        }
        self.size -= 1;
        partition
    }
}

pub(super) fn assign(
    topics: &[(Uuid, usize)],
    members: &[Subscriber],
    subscribers: &[Vec<usize>],
) -> Vec<Assignment> {
    let mut shares = vec![Share::default(); members.len()];
    let mut is_free = Vec::from_iter(topics.iter().map(|(_, size)| vec![true; *size]));
    for (member, share) in members.iter().zip(&mut shares) {
        for &(id, partition) in member.previous {
            if let Ok(topic) = topics.binary_search_by_key(&id, |(id, _)| *id)
                && member.topics.binary_search(&topic).is_ok()
                && (is_free[topic].get_mut(partition as usize)).is_some_and(std::mem::take)
            {
                share.give(topic, partition);
            }
        }
    }
    // Topics with little choice go first.
    let mut order = Vec::from_iter((0..topics.len()).filter(|it| is_free[*it].contains(&true)));
    order.sort_by_key(|topic| subscribers[*topic].len());
    for topic in order {
        let sizes = subscribers[topic]
            .iter()
            .map(|it| Reverse((shares[*it].size, *it)));
        let mut least = BinaryHeap::from_iter(sizes);
        for partition in (0..).zip(&is_free[topic]).filter(|(_, is_free)| **is_free) {
            if let Some(mut next) = least.peek_mut() {
                let Reverse((size, member)) = &mut *next;
                shares[*member].give(topic, partition.0);
                *size += 1;
            }
        }
    }
    even_out(&mut shares, members);
    let named = |(topic, partitions): (usize, Vec<i32>)| {
        (partitions.into_iter()).map(move |partition| (topics[topic].0, partition))
    };
    (shares
        .into_iter()
        .map(|share| share.by_topic.into_iter().flat_map(named).collect()))
    .collect()
}

fn even_out(shares: &mut [Share], members: &[Subscriber]) {
    let mut by_size = BTreeSet::from_iter(shares.iter().map(|share| share.size).zip(0..));
    let (mut futile_looks, mut has_moved) = (0, true);
    // A member that could give nothing may be able to once another has.
    while std::mem::take(&mut has_moved) {
        let mut givers: BTreeSet<(usize, usize)> = by_size.clone();
        while let Some((size, giver)) = givers
            .pop_last()
            .filter(|_| futile_looks < MAX_FUTILE_LOOKS)
        {
            let mut poorer = by_size.iter().take_while(|(other, _)| other + 2 <= size);
            let found = poorer.find_map(|&(other, taker)| {
                let held = &shares[giver].by_topic;
                let is_wanted = |topic: &&usize| members[taker].topics.binary_search(topic).is_ok();
                // Starting at a different topic each time spreads each over the members.
                let first = members[giver].topics[size % members[giver].topics.len()];
                let mut topics = held
                    .range(first..)
                    .chain(held.range(..first))
                    .map(|(topic, _)| topic);
                let topic = topics.find(is_wanted).copied();
                futile_looks += if topic.is_none() { held.len() } else { 0 };
                Some((other, taker, topic?))
            });
            let Some((other, taker, topic)) = found else {
                continue;
            };
            let partition = shares[giver].take(topic);
            shares[taker].give(topic, partition);
            for sizes in [&mut by_size, &mut givers] {
                sizes.remove(&(size, giver));
                sizes.remove(&(other, taker));
                sizes.extend([(size - 1, giver), (other + 1, taker)]);
            }
            has_moved = true;
        }
    }
}
