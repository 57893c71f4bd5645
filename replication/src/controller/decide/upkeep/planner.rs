//! Starts automatic moves, and the ones among them that are not optional.
//!
//! Loads are counted as they will be once every running move has ended, so a later round never
//! repeats or undoes an earlier one's work.

use std::collections::BTreeMap;

use super::super::draft::Draft;
use super::super::placement;
use crate::metadata::{Image, NO_LEADER, NodeIds, Partition, Topic};

/// The most automatic moves that may be adding replicas to one node or removing them from it.
const MAX_MOVES_PER_NODE: usize = 32;

/// A count for each node.
#[derive(Default)]
pub(super) struct Counts(BTreeMap<i32, isize>);

impl Counts {
    pub fn of(&self, node: i32) -> isize {
        self.0.get(&node).copied().unwrap_or(0)
    }

    pub fn add(&mut self, nodes: &[i32], step: isize) {
        for &node in nodes {
            *self.0.entry(node).or_default() += step;
        }
    }
}

/// How many replicas and preferred leaders each node has of some partitions.
#[derive(Default)]
pub(super) struct Shares {
    pub replicas: Counts,
    pub preferred: Counts,
}

impl Shares {
    pub fn add(&mut self, replicas: &[i32], step: isize) {
        self.replicas.add(replicas, step);
        self.preferred.add(&replicas[..1], step);
    }
}

pub(super) struct Planner<'a> {
    pub draft: &'a mut Draft,
    /// As it was before this round.
    pub image: &'a Image,
    /// The nodes that may be given work: steady, and not draining. In order.
    pub usable: Vec<i32>,
    pub shares: Shares,
    racks: BTreeMap<i32, i32>,
    moves: Counts,
}

impl<'a> Planner<'a> {
    pub fn new(draft: &'a mut Draft, image: &'a Image, steady: &[i32]) -> Self {
        let mut usable =
            Vec::from_iter(steady.iter().copied().filter(|&it| !image.is_draining(it)));
        usable.dedup();
        let (mut shares, mut moves) = (Shares::default(), Counts::default());
        for (topic, index) in partitions(image) {
            let partition = draft.partition(topic, index);
            shares.add(partition.target(), 1);
            if let Some(moving) = partition.moving.as_ref().filter(|it| it.is_automatic) {
                moves.add(&moving.adding, 1);
                moves.add(&moving.removing, 1);
            }
        }
        Self {
            draft,
            image,
            usable,
            shares,
            racks: placement::racks(image),
            moves,
        }
    }

    /// Replaces replicas on nodes that are draining or unregistered, pinned or not.
    pub fn evacuate(&mut self) {
        let image = self.image;
        let mut leaving = Vec::from_iter(self.shares.replicas.0.keys().copied());
        leaving.retain(|&node| image.broker(node).is_none() || image.is_draining(node));
        if leaving.is_empty() {
            return;
        }
        for topic in image.topics() {
            let mut topic_shares = self.shares_of(topic);
            for index in 0..topic.partitions.len() as i32 {
                let Some(partition) = self.movable(topic, index) else {
                    continue;
                };
                // All at once, since with two gone the rest may never make up `min_isr`.
                let mut target = partition.replicas.clone();
                for position in 0..target.len() {
                    let source = target[position];
                    if leaving.contains(&source) && self.has_slot(source) {
                        let mut staying = target.clone();
                        staying.retain(|node| !leaving.contains(node));
                        target[position] =
                            self.destination(&staying, &topic_shares).unwrap_or(source);
                    }
                }
                if target != partition.replicas {
                    self.start(topic, index, target, &mut topic_shares);
                }
            }
        }
    }

    /// Gives the internal topics, which a lone node made with one replica, `factor` replicas.
    pub fn grow_internal_topics(&mut self, factor: usize) {
        let image = self.image;
        for topic in Topic::INTERNAL_NAMES
            .iter()
            .filter_map(|name| image.topic_by_name(name))
        {
            let mut topic_shares = self.shares_of(topic);
            for index in 0..topic.partitions.len() as i32 {
                let Some(partition) = self.movable(topic, index).filter(|it| !it.pinned) else {
                    continue;
                };
                let mut target = partition.replicas.clone();
                while target.len() < factor
                    && let Some(node) = self.destination(&target, &topic_shares)
                {
                    target.push(node);
                }
                if target != partition.replicas {
                    self.start(topic, index, target, &mut topic_shares);
                }
            }
        }
    }

    /// The partition, if it has a leader to copy from, and neither is on the move nor was when
    /// this round began.
    pub fn movable<'b>(&'b self, topic: &'b Topic, index: i32) -> Option<&'b Partition> {
        let partition = self.draft.partition(topic, index);
        let is_still =
            partition.moving.is_none() && topic.partitions[index as usize].moving.is_none();
        (is_still && partition.leader != NO_LEADER).then_some(partition)
    }

    /// The best node to join `replicas`: in the rack that they use least, then with the least
    /// load. If that node is busy there is none, as waiting costs less than moving twice.
    pub fn destination(&self, replicas: &[i32], topic_shares: &Shares) -> Option<i32> {
        let candidates = self.usable.iter().copied();
        candidates
            .filter(|&node| !replicas.contains(&node) && self.has_room(node))
            .min_by_key(|&node| {
                let load = (
                    self.shares.replicas.of(node),
                    topic_shares.replicas.of(node),
                );
                (self.rack_mates(node, replicas), load)
            })
            .filter(|&node| self.has_slot(node))
    }

    /// How many of `replicas`, other than `node` itself, are in its rack.
    pub fn rack_mates(&self, node: i32, replicas: &[i32]) -> usize {
        let rack = |node| self.racks.get(&node).copied().unwrap_or(node);
        let own = rack(node);
        replicas
            .iter()
            .filter(|&&it| it != node && rack(it) == own)
            .count()
    }

    pub fn has_shared_racks(&self) -> bool {
        self.racks.iter().any(|(node, rack)| node != rack)
    }

    pub fn is_usable(&self, node: i32) -> bool {
        self.usable.binary_search(&node).is_ok()
    }

    pub fn has_room(&self, node: i32) -> bool {
        self.draft.check_room(node, 1).is_ok()
    }

    pub fn has_slot(&self, node: i32) -> bool {
        self.moves.of(node) < MAX_MOVES_PER_NODE as isize
    }

    pub fn shares_of(&self, topic: &Topic) -> Shares {
        let mut shares = Shares::default();
        for index in 0..topic.partitions.len() as i32 {
            shares.add(self.draft.partition(topic, index).target(), 1);
        }
        shares
    }

    /// Moves a [`Planner::movable`] partition to `target`, and counts it there.
    pub fn start(&mut self, topic: &Topic, index: i32, target: NodeIds, topic_shares: &mut Shares) {
        let old = self.draft.partition(topic, index).replicas.clone();
        for shares in [&mut self.shares, topic_shares] {
            shares.add(&old, -1);
            shares.add(&target, 1);
        }
        for &node in old.iter().chain(&target) {
            if old.contains(&node) != target.contains(&node) {
                self.moves.add(&[node], 1);
            }
        }
        let started = self
            .draft
            .edit(topic, index, |edit| edit.start_move(target, true));
        started.expect("only a move that replaces another drops replicas");
    }
}

fn partitions(image: &Image) -> impl Iterator<Item = (&Topic, i32)> {
    let topics = image.topics();
    topics.flat_map(|topic| (0..topic.partitions.len() as i32).map(move |index| (&**topic, index)))
}
