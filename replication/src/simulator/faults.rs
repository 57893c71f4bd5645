//! The storm: faults, and the admin commands that run into them. Each seed has only some kinds, so
//! that those meet often.

use std::sync::Arc;

use fastrand::Rng;

use super::network::Traffic;
use super::{TOPIC, World};
use crate::controller::{Command, Layout, NewTopic, PartitionRef, Resource, TopicRef};
use crate::metadata::{Image, Topic};

pub(super) const SCRATCH_TOPIC: &str = "scratch";

/// The topics that are never deleted.
pub(super) fn lasting_topics(image: &Image) -> impl Iterator<Item = &Arc<Topic>> {
    image.topics().filter(|topic| &*topic.name != SCRATCH_TOPIC)
}

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    KillAll,
    CutPower,
    CutAllPower,
    Stop,
    Pause,
    StallDisk,
    FailWrite,
    Wipe,
    LoseMetadata,
    Ambush,
    CutOneWay,
    Isolate,
    Loss,
    ResetLinks,
    Reassign,
    Elect,
    Drain,
    Throttle,
    ChangeMinIsr,
    Scratch,
}

const KINDS: [Fault; 21] = {
    use Fault::*;
    [
        Kill,
        KillAll,
        CutPower,
        CutAllPower,
        Stop,
        Pause,
        StallDisk,
        FailWrite,
        Wipe,
        LoseMetadata,
        Ambush,
        CutOneWay,
        Isolate,
        Loss,
        ResetLinks,
        Reassign,
        Elect,
        Drain,
        Throttle,
        ChangeMinIsr,
        Scratch,
    ]
};

pub(super) struct Faults {
    kinds: Vec<Fault>,
    next_ms: u64,
    longest_gap_ms: u64,
    has_slow_threads: bool,
    has_jerky_disks: bool,
    /// The next follower that is proposed for an ISR is struck while the proposal is on its way.
    is_ambush_set: bool,
    /// The leader and the follower.
    ambushed: Option<(usize, usize)>,
}

impl Faults {
    pub fn new(random: &mut Rng) -> Self {
        let mut kinds: Vec<_> = KINDS.into_iter().filter(|_| random.u8(..5) < 2).collect();
        kinds.push(Fault::Kill);
        Self {
            kinds,
            next_ms: 0,
            longest_gap_ms: random.u64(500..3_000),
            has_slow_threads: random.bool(),
            has_jerky_disks: random.u8(..3) == 0,
            is_ambush_set: false,
            ambushed: None,
        }
    }

    /// How long a message between the threads of one node takes.
    pub fn thread_delay_ms(&self, random: &mut Rng) -> u64 {
        let is_slow = self.has_slow_threads && random.u8(..6) == 0;
        random.u64(..if is_slow { 1_500 } else { 5 })
    }

    /// When a shard's command reaches the controller. One that was sent again does so twice.
    pub fn command_delays_ms(&self, random: &mut Rng) -> impl Iterator<Item = u64> + use<> {
        let again_ms = self.has_slow_threads.then(|| random.u64(..8_000));
        [Some(self.thread_delay_ms(random)), again_ms]
            .into_iter()
            .flatten()
    }

    /// Springs the ambush, if `command` walks into one.
    pub fn watch(&mut self, command: &Command, image: &Image) {
        let (true, Command::AlterIsr { node, changes, .. }) = (self.is_ambush_set, command) else {
            return;
        };
        let newcomer = changes.iter().find_map(|change| {
            let partition = image
                .topic_by_id(change.key.topic)?
                .partition(change.key.partition)?;
            (change.isr.iter()).find(|(member, _)| !partition.isr.contains(member))
        });
        self.ambushed = newcomer.map(|(follower, _)| (*node as usize, *follower as usize));
        self.is_ambush_set = newcomer.is_none();
    }
}

impl World {
    pub(super) fn disturb(&mut self) {
        if let Some((leader, follower)) = self.faults.ambushed.take() {
            tracing::debug!("{}: node {follower} is ambushed", self.now_ms);
            let until_ms = self.now_ms + self.random.u64(..4_000);
            self.hosts[leader].muted_until_ms = until_ms;
            (self.network).cut(leader, follower, Traffic::Replication, until_ms + 200);
            self.inflict(Fault::Wipe, follower, 100);
        }
        for host in self
            .hosts
            .iter_mut()
            .filter(|_| self.faults.has_jerky_disks)
        {
            if self.now_ms >= host.stalled_until_ms && self.random.u8(..48) == 0 {
                host.stalled_until_ms = self.now_ms + self.random.u64(..400);
            }
        }
        if self.scenario.has_rot && self.random.u8(..128) == 0 {
            let node = self.random.usize(..self.hosts.len());
            self.rot(node);
        }
        if self.now_ms < self.faults.next_ms {
            return;
        }
        // Some come in bursts.
        let longest_ms = if self.random.u8(..4) == 0 {
            100
        } else {
            self.faults.longest_gap_ms
        };
        self.faults.next_ms = self.now_ms + self.random.u64(..longest_ms);
        let fault = self.faults.kinds[self.random.usize(..self.faults.kinds.len())];
        let node = self.random.usize(..self.hosts.len());
        let longest_ms = if self.random.bool() { 500 } else { 4_000 };
        let lasts_ms = self.random.u64(..longest_ms);
        tracing::debug!(
            "{}: {fault:?} on node {node} for {lasts_ms} ms",
            self.now_ms
        );
        self.report.faults += 1;
        self.inflict(fault, node, lasts_ms);
    }

    fn inflict(&mut self, fault: Fault, node: usize, lasts_ms: u64) {
        let (scenario, until_ms) = (self.scenario, self.now_ms + lasts_ms);
        let (nodes, host) = (self.hosts.len(), &mut self.hosts[node]);
        match fault {
            Fault::Kill => self.kill(node, lasts_ms),
            Fault::KillAll => (0..nodes).for_each(|node| self.kill(node, lasts_ms)),
            Fault::CutAllPower if !scenario.is_relaxed => {
                (0..nodes).for_each(|node| self.cut_power(node, lasts_ms));
            }
            Fault::CutPower | Fault::CutAllPower | Fault::Wipe => {
                let is_wipe = matches!(fault, Fault::Wipe) && scenario.has_wipes;
                match (is_wipe || scenario.is_relaxed) && !self.can_spare(node) {
                    true => self.kill(node, lasts_ms),
                    false if is_wipe => self.wipe(node, lasts_ms),
                    false => self.cut_power(node, lasts_ms),
                }
            }
            Fault::LoseMetadata => match self.are_losses_known() {
                true => self.lose_metadata(node, lasts_ms),
                false => self.kill(node, lasts_ms),
            },
            Fault::Ambush => self.faults.is_ambush_set = true,
            Fault::Stop => {
                if let Some(process) = host.process.as_mut().filter(|p| !p.is_stopping) {
                    process.is_stopping = true;
                    process.controller().stop();
                }
            }
            Fault::Pause if host.process.is_some() => host.paused_until_ms = until_ms,
            Fault::Pause => {}
            Fault::StallDisk => host.stalled_until_ms = until_ms,
            Fault::FailWrite => host.disk.set_failing(host.process.is_some()),
            Fault::CutOneWay | Fault::Isolate => {
                let other = self.random.usize(..nodes);
                let others = if matches!(fault, Fault::Isolate) {
                    0..nodes
                } else {
                    other..other + 1
                };
                let kinds = [Traffic::Control, Traffic::Replication];
                let kinds = &kinds[[0..1, 1..2, 0..2][self.random.usize(..3)].clone()];
                let (outward, inward) =
                    [(true, false), (false, true), (true, true)][self.random.usize(..3)];
                for (other, &traffic) in
                    others.flat_map(|other| kinds.iter().map(move |kind| (other, kind)))
                {
                    let ways = [(outward, node, other), (inward, other, node)];
                    for (_, from, to) in ways.into_iter().filter(|way| way.0 && other != node) {
                        self.network.cut(from, to, traffic, until_ms + lasts_ms);
                    }
                }
            }
            Fault::Loss => self.network.lossy_until_ms = until_ms,
            Fault::ResetLinks => self.reset_links(),
            _ => {
                let command = self.command(fault, node as i32);
                self.administer(command);
            }
        }
    }

    fn command(&mut self, fault: Fault, node: i32) -> Command {
        let (random, is_careful) = (&mut self.random, self.scenario.needs_two_copies());
        let setting = |name: &str, value: Option<&str>| (name.to_owned(), value.map(str::to_owned));
        let alter = |changes| Command::AlterSettings {
            changes,
            validate_only: false,
        };
        match fault {
            Fault::Reassign => {
                let mut nodes: Vec<i32> = (0..self.hosts.len() as i32).collect();
                random.shuffle(&mut nodes);
                nodes.truncate(random.usize(if is_careful { 3..=4 } else { 1..=4 }));
                let topic = random
                    .choice(Vec::from_iter(lasting_topics(&self.ledger.image)))
                    .expect("created");
                let partition = PartitionRef {
                    topic: topic.name.to_string(),
                    partition: random.i32(0..topic.partitions.len() as i32),
                };
                Command::Reassign {
                    moves: vec![(partition, (random.u8(..5) > 0).then_some(nodes))],
                    may_change_factor: true,
                }
            }
            Fault::Drain => alter(vec![(
                Resource::Node(Some(node)),
                vec![setting("broker.drain", random.bool().then_some("true"))],
            )]),
            Fault::Throttle => {
                let side = if random.bool() { "leader" } else { "follower" };
                let rate = setting(
                    &format!("{side}.replication.throttled.rate"),
                    random.bool().then_some("100000"),
                );
                let replicas =
                    setting(&format!("{side}.replication.throttled.replicas"), Some("*"));
                alter(vec![
                    (Resource::Node(None), vec![rate]),
                    (Resource::Topic(TOPIC.into()), vec![replicas]),
                ])
            }
            Fault::ChangeMinIsr => {
                let count = random
                    .u8(if is_careful { 2..=3 } else { 1..=3 })
                    .to_string();
                let change = setting("min.insync.replicas", Some(&count));
                alter(vec![(Resource::Topic(TOPIC.into()), vec![change])])
            }
            Fault::Scratch if self.ledger.image.topic_by_name(SCRATCH_TOPIC).is_some() => {
                Command::DeleteTopics(vec![TopicRef::Name(SCRATCH_TOPIC.into())])
            }
            Fault::Scratch => Command::CreateTopics {
                topics: vec![NewTopic {
                    name: SCRATCH_TOPIC.into(),
                    layout: Layout::Counts {
                        partitions: 1,
                        replication_factor: 3,
                    },
                    overrides: Default::default(),
                }],
                validate_only: false,
            },
            _ => Command::Elect {
                unclean: false,
                partitions: None,
            },
        }
    }

    /// Whether every node has registered since it last lost anything.
    fn are_losses_known(&self) -> bool {
        (self.hosts.iter()).all(|host| !host.has_forgotten && !host.lacks_metadata)
            && self.ledger.image.brokers().count() == self.hosts.len()
    }

    /// Whether a node may lose its records: each partition has another replica that is known to be
    /// whole.
    fn can_spare(&self, node: usize) -> bool {
        self.are_losses_known()
            && lasting_topics(&self.ledger.image)
                .flat_map(|topic| &topic.partitions)
                .all(|partition| {
                    let mut whole = partition.isr.iter().chain(&partition.eligible);
                    whole.any(|other| *other != node as i32)
                })
    }

    pub(super) fn heal(&mut self) {
        tracing::debug!("{}: the storm ends", self.now_ms);
        self.is_calm = true;
        self.network.heal();
        self.faults.has_slow_threads = false;
        for host in &mut self.hosts {
            (host.start_ms, host.paused_until_ms, host.stalled_until_ms) = (0, 0, 0);
            host.disk.set_failing(false);
        }
    }
}
