//! Chooses the brokers of new partitions, or checks the client's choice.
//!
//! The result has at least one partition, and each has the same number of distinct, registered
//! brokers, of which one at least is active. The caller bounds the number of partitions.

use std::collections::BTreeMap;

use fastrand::Rng;

use crate::controller::command::{AssignmentFault, Layout, MAX_REPLICATION_FACTOR, Refusal};
use crate::metadata::{Image, Liveness, NodeIds, Partition};

/// The replicas of partitions that are to follow a topic's `existing` ones.
pub(super) fn place(
    image: &Image,
    existing: &[Partition],
    layout: &Layout,
    rng: &mut Rng,
) -> Result<Vec<NodeIds>, Refusal> {
    let (partitions, asked) = match layout {
        Layout::Assigned(partitions) => return as_assigned(image, existing, partitions),
        Layout::Counts {
            partitions,
            replication_factor,
        } => (*partitions, *replication_factor),
    };
    let (factor, brokers) = (usize::try_from(asked).unwrap_or(0), image.brokers().count());
    if !(1..=brokers).contains(&factor) {
        return Err(Refusal::InvalidReplicationFactor { asked, brokers });
    }
    check_factor(factor)?;
    if partitions < 1 {
        return Err(Refusal::InvalidPartitions(partitions));
    }
    if !image.brokers().any(|it| it.liveness == Liveness::Active) {
        return Err(Refusal::NoActiveBroker);
    }
    Ok(Dealer::new(image, existing, rng).deal(partitions as usize, factor))
}

/// Checks an operator's list of replicas for the partition with this number.
pub(super) fn check_replicas(
    image: &Image,
    partition: usize,
    nodes: &[i32],
) -> Result<NodeIds, Refusal> {
    let invalid = |reason| Err(Refusal::InvalidAssignment { partition, reason });
    if nodes.is_empty() {
        return invalid(AssignmentFault::Empty);
    }
    for (position, &node) in nodes.iter().enumerate() {
        if image.broker(node).is_none() {
            return invalid(AssignmentFault::Unregistered(node));
        }
        if nodes[..position].contains(&node) {
            return invalid(AssignmentFault::Repeated(node));
        }
        check_factor(position + 1)?;
    }
    Ok(NodeIds::from_slice(nodes))
}

/// A number for each broker's rack. A broker that names no rack shares one with nobody.
pub(super) fn racks(image: &Image) -> BTreeMap<i32, i32> {
    let mut first_of_rack = BTreeMap::new();
    let racks = image.brokers().map(|broker| {
        let node = broker.profile.id;
        let rack = broker.profile.rack.as_deref();
        (
            node,
            rack.map_or(node, |rack| *first_of_rack.entry(rack).or_insert(node)),
        )
    });
    racks.collect()
}

fn check_factor(factor: usize) -> Result<(), Refusal> {
    if factor > MAX_REPLICATION_FACTOR {
        return Err(Refusal::Invalid(format!(
            "A partition may have at most {MAX_REPLICATION_FACTOR} replicas."
        )));
    }
    Ok(())
}

fn as_assigned(
    image: &Image,
    existing: &[Partition],
    assigned: &[Vec<i32>],
) -> Result<Vec<NodeIds>, Refusal> {
    let first = assigned.first().ok_or(Refusal::InvalidPartitions(0))?;
    let expected = existing.first().map_or(first.len(), |it| it.target().len());
    let checked = (existing.len()..).zip(assigned).map(|(partition, nodes)| {
        let replicas = check_replicas(image, partition, nodes)?;
        let reason = match replicas.len() {
            found if found != expected => AssignmentFault::OtherFactor { found, expected },
            _ if !nodes.iter().any(|&node| image.is_active(node)) => AssignmentFault::NoneActive,
            _ => return Ok(replicas),
        };
        Err(Refusal::InvalidAssignment { partition, reason })
    });
    checked.collect()
}

/// Deals one topic's replicas. It spreads the topic first, since one topic may carry all the
/// traffic, and gives what does not divide evenly to the brokers that have the least.
struct Dealer {
    /// The welcome ones first, in a random order.
    seats: Vec<Seat>,
}

/// A broker, with what it has been dealt so far.
struct Seat {
    node: i32,
    rack: i32,
    is_active: bool,
    is_draining: bool,
    limit: usize,
    replicas: usize,
    preferred: usize,
    topic_replicas: usize,
    topic_preferred: usize,
}

impl Seat {
    /// Lower is better. A broker is used only when those before it are too few.
    fn reluctance(&self) -> (bool, bool, bool) {
        (
            self.replicas >= self.limit,
            self.is_draining,
            !self.is_active,
        )
    }
}

impl Dealer {
    fn new(image: &Image, existing: &[Partition], rng: &mut Rng) -> Self {
        let racks = racks(image);
        let seats = image.brokers().map(|broker| {
            let node = broker.profile.id;
            let targets = || existing.iter().map(Partition::target);
            Seat {
                node,
                rack: racks[&node],
                is_active: broker.liveness == Liveness::Active,
                is_draining: image.is_draining(node),
                limit: broker.profile.max_partitions,
                replicas: image.replica_count(node),
                preferred: image.preferred_count(node),
                topic_replicas: targets().filter(|it| it.contains(&node)).count(),
                topic_preferred: targets().filter(|it| it[0] == node).count(),
            }
        });
        let mut seats: Vec<Seat> = seats.collect();
        rng.shuffle(&mut seats);
        seats.sort_by_key(Seat::reluctance);
        Self { seats }
    }

    /// Deals in rounds of one partition for each welcome broker. In a full round every follower
    /// sits a fixed distance from its leader, which comes out exactly even, and the distance
    /// changes from round to round, so that a failed broker's work goes to all the others.
    fn deal(mut self, partitions: usize, factor: usize) -> Vec<NodeIds> {
        let best = self.seats[0].reluctance();
        let welcome = self.seats.partition_point(|seat| seat.reluctance() == best);
        let mut placed = Vec::with_capacity(partitions);
        for (round, first) in (0..partitions).step_by(welcome).enumerate() {
            let size = welcome.min(partitions - first);
            let mut hands: Vec<Vec<usize>> = (0..size).map(|_| vec![self.take_leader()]).collect();
            for follower in 0..factor - 1 {
                let distance = 1 + (round + follower) % (welcome - 1).max(1);
                for hand in &mut hands {
                    let favourite = (size == welcome).then(|| (hand[0] + distance) % welcome);
                    hand.push(self.take_follower(hand, favourite));
                }
            }
            let nodes =
                |hand: &Vec<usize>| hand.iter().map(|&seat| self.seats[seat].node).collect();
            placed.extend(hands.iter().map(nodes));
        }
        placed
    }

    fn take_leader(&mut self) -> usize {
        let chosen = self.take(|_, seat| {
            let load = (seat.topic_preferred, seat.preferred, seat.replicas);
            seat.is_active.then_some((seat.reluctance(), load))
        });
        self.seats[chosen].preferred += 1;
        self.seats[chosen].topic_preferred += 1;
        chosen
    }

    fn take_follower(&mut self, hand: &[usize], favourite: Option<usize>) -> usize {
        let racks: NodeIds = hand.iter().map(|&seat| self.seats[seat].rack).collect();
        self.take(|index, seat| {
            let in_rack = racks.iter().filter(|&&rack| rack == seat.rack).count();
            let load = (seat.topic_replicas, favourite != Some(index), seat.replicas);
            (!hand.contains(&index)).then_some((seat.reluctance(), in_rack, load))
        })
    }

    /// Gives a replica to the seat with the lowest cost, of those that have one.
    fn take<C: Ord>(&mut self, cost: impl Fn(usize, &Seat) -> Option<C>) -> usize {
        let seats = self.seats.iter().enumerate();
        let costs = seats.filter_map(|(index, seat)| Some((cost(index, seat)?, index)));
        let (_, chosen) = costs.min().expect("there are enough brokers");
        self.seats[chosen].replicas += 1;
        self.seats[chosen].topic_replicas += 1;
        chosen
    }
}
