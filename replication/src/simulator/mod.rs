//! A whole cluster in one thread: the production controller, partitions and storage, on a network,
//! disks and a clock that a seed decides.
//!
//! A run forms a cluster, writes and reads through a storm of faults and admin commands, and then
//! lets it heal. It panics, naming the promise, if
//!
//! - a record that was acknowledged, or that a consumer saw, is ever different, or missing unless
//!   it was to go;
//! - a replica that may be elected, or is proposed for the ISR, lacks a committed record;
//! - an idempotent producer's batch is written twice, out of order, or refused for good;
//! - a key's latest value is lost, or a deleted key or record returns;
//! - a flipped bit reaches a consumer or another replica, or is never repaired;
//! - the end offset goes back, or two runs of a node lead in one epoch;
//! - the cluster does not come back to full ISRs, equal logs and new acknowledgements by itself.

mod clients;
mod faults;
mod guest;
mod host;
mod ledger;
mod links;
mod network;
mod process;
mod rot;
mod seeds;
mod upkeep;
mod verdict;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Wake, Waker};

use dhara_storage::LogKey;
use fastrand::Rng;

use self::clients::Clients;
use self::faults::Faults;
pub use self::guest::{FIRST_TICKET, Guest, Logs, Place, Stage};
use self::host::Host;
use self::ledger::Ledger;
use self::links::Links;
use self::network::Network;
pub use self::seeds::{for_each_seed, is_one_seed};
use self::upkeep::{Cleanup, Deletions};
use crate::controller::{Command, Layout, NewTopic};

const TOPIC: &str = "t";
const STORM_MS: u64 = 20_000;
const PATIENCE_MS: u64 = 120_000;

/// What a run did. Equal seeds give equal reports.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// Over every byte that crossed the network, and its time.
    pub digest: u32,
    pub acknowledged_batches: u64,
    pub leader_epochs: u64,
    pub spliced_chunks: u64,
    pub faults: u64,
    pub flipped_bits: u64,
    /// Tombstones that were committed, and that no replica has in the end.
    pub dropped_tombstones: u64,
}

/// What a seed fixes for its whole run.
#[derive(Clone, Copy, Debug)]
struct Scenario {
    voters: usize,
    nodes: usize,
    partitions: i32,
    has_wipes: bool,
    is_relaxed: bool,
    cleanup: Cleanup,
    has_deletions: bool,
    /// Stored bits flip. No node then loses anything else.
    has_rot: bool,
}

impl Scenario {
    /// Whether a node can lose what it has acknowledged. Records then survive only if two replicas
    /// have each, and the nodes lose theirs one at a time.
    fn needs_two_copies(self) -> bool {
        self.has_wipes || self.is_relaxed || self.has_rot
    }
}

struct World {
    scenario: Scenario,
    random: Rng,
    now_ms: u64,
    hosts: Vec<Host>,
    network: Network,
    links: Links,
    clients: Clients,
    faults: Faults,
    ledger: Ledger,
    deletions: BTreeMap<LogKey, Deletions>,
    /// The batches in which a bit has flipped on some node, each with its end.
    rotten: BTreeMap<(LogKey, i64), i64>,
    guest: Option<Box<dyn Guest>>,
    is_calm: bool,
    report: Report,
}

/// A task's wake-up. Nothing is polled without one, so a lost wake-up is a run that hangs.
struct Bell {
    rung: Arc<Rung>,
    waker: Waker,
}

struct Rung(AtomicBool);

impl Wake for Rung {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Default for Bell {
    fn default() -> Self {
        let rung = Arc::new(Rung(AtomicBool::new(true)));
        Self {
            waker: Arc::clone(&rung).into(),
            rung,
        }
    }
}

impl Bell {
    fn ring(&self) {
        self.rung.0.store(true, Ordering::Relaxed);
    }

    fn take(&self) -> bool {
        self.rung.0.load(Ordering::Relaxed) && self.rung.0.swap(false, Ordering::Relaxed)
    }
}

/// Runs one seed.
pub fn run(seed: u64) -> Report {
    run_with(seed, None)
}

/// The same, perhaps with a guest's clients in the place of its own.
pub fn run_with(seed: u64, guest: Option<Box<dyn Guest>>) -> Report {
    let mut world = World::new(seed);
    if guest.is_some() {
        (
            world.scenario.partitions,
            world.clients.is_quiet,
            world.guest,
        ) = (1, true, guest);
        world.scenario.has_rot = false;
    }
    world.create_topic();
    let calm_ms = world.now_ms + STORM_MS;
    while world.now_ms < calm_ms {
        world.disturb();
        world.step();
    }
    world.heal();
    world.judge();
    world.report
}

impl World {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let voters = if random.u8(..8) == 0 { 5 } else { 3 };
        let mut scenario = Scenario {
            voters,
            nodes: voters.max(random.usize(3..=4)),
            partitions: random.i32(1..=3),
            has_wipes: random.u8(..3) == 0,
            is_relaxed: random.u8(..4) == 0,
            cleanup: match random.u8(..6) {
                0 => Cleanup::Retention,
                1 | 2 => Cleanup::Compaction,
                _ => Cleanup::Never,
            },
            has_deletions: random.u8(..4) == 0,
            has_rot: false,
        };
        scenario.has_rot = !scenario.needs_two_copies() && random.bool();
        tracing::debug!("{scenario:?}");
        Self {
            hosts: (0..scenario.nodes)
                .map(|_| Host::new(&mut random))
                .collect(),
            network: Network::new(scenario.nodes),
            links: Links::default(),
            clients: Clients::default(),
            faults: Faults::new(&mut random),
            ledger: Ledger::default(),
            deletions: BTreeMap::new(),
            rotten: BTreeMap::new(),
            guest: None,
            is_calm: false,
            report: Report::default(),
            now_ms: 0,
            scenario,
            random,
        }
    }

    fn step(&mut self) {
        self.now_ms += self.random.u64(1..10);
        for node in 0..self.hosts.len() {
            self.step_host(node);
        }
        self.step_links();
        self.step_clients();
        self.with_guest(|guest, stage| guest.step(stage));
    }

    fn run_until(&mut self, goal: &str, mut check: impl FnMut(&mut Self) -> Result<(), String>) {
        let deadline_ms = self.now_ms + PATIENCE_MS;
        while let Err(obstacle) = check(self) {
            assert!(
                self.now_ms < deadline_ms,
                "no progress towards {goal}: {obstacle}"
            );
            (0..20).for_each(|_| self.step());
        }
    }

    fn create_topic(&mut self) {
        let is_careful = self.scenario.needs_two_copies();
        let mut overrides = BTreeMap::new();
        if self.scenario.is_relaxed {
            overrides.insert("durability".into(), "relaxed".into());
        }
        let topic = NewTopic {
            name: TOPIC.into(),
            layout: Layout::Counts {
                partitions: self.scenario.partitions,
                replication_factor: if is_careful || self.random.u8(..5) > 0 {
                    3
                } else {
                    2
                },
            },
            overrides,
        };
        let mut topics = self
            .guest
            .as_ref()
            .map_or(Vec::new(), |guest| guest.topics());
        topics.push(topic);
        self.run_until("a first topic", |world| {
            if (topics.iter()).all(|it| world.ledger.image.topic_by_name(&it.name).is_some()) {
                return Ok(());
            }
            // Crashes while the cluster is being founded.
            if world.now_ms < 2_000 && world.random.u8(..16) == 0 {
                let node = world.random.usize(..world.hosts.len());
                world.cut_power(node, 500);
            }
            world.administer(Command::CreateTopics {
                topics: topics.clone(),
                validate_only: false,
            });
            Err(format!("{} brokers", world.ledger.image.brokers().count()))
        });
    }

    fn digest(&mut self, bytes: &[u8]) {
        self.report.digest = crc32c::crc32c_append(self.report.digest ^ self.now_ms as u32, bytes);
    }
}
