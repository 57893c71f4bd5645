//! `kill -9` under load, round after round, with the shard count changing.
//!
//! After each restart every log is read whole and held against all that clients were ever told.
//! `CRASH_ROUNDS` sets the number of rounds. `CRASH_SEED` repeats a run's choices, though not its
//! threads' timing.

mod history;
mod producer;

use std::collections::BTreeMap;
use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use dhara_net::client::{Error, NewTopic};
use fastrand::Rng;
use rustix::process::Signal;
use tempfile::TempDir;

use self::history::{Entry, History, Violation, entry};
use self::producer::Producer;
use crate::broker::{Broker, scratch};
use crate::traffic::{Place, read_on};

const DEFAULT_ROUNDS: u64 = 6;
/// Bounds the disk that a long run takes, and what each round has to read.
const ROUNDS_PER_FOLDER: u64 = 10;
const PRODUCERS: usize = 4;
/// Enough, at about 60 kB each, to lap a journal and to pass a checkpoint.
const MAX_REQUESTS_PER_ROUND: usize = 900;

/// Names, partition counts and settings.
const TOPICS: [(&str, i32, (&str, &str)); 3] = [
    ("sync", 24, ("durability", "sync")),
    ("relaxed", 24, ("durability", "relaxed")),
    ("short-segments", 3, ("segment.ms", "50")),
];

struct Histories(BTreeMap<Place, Mutex<History>>);

impl Histories {
    fn of(&self, place: Place) -> MutexGuard<'_, History> {
        self.0[&place].lock().unwrap()
    }
}

/// A data folder, and the clients that stay with it from one broker to the next.
struct Campaign {
    folder: TempDir,
    rng: Rng,
    shards: usize,
    /// How long the last start took.
    start_time: Duration,
    histories: Histories,
    producers: Vec<Producer>,
    /// Where the consumer reads next.
    positions: Vec<(Place, i64)>,
}

impl Campaign {
    fn begin(rng: Rng) -> (Self, Broker) {
        let places = TOPICS
            .iter()
            .flat_map(|&(topic, count, _)| (0..count).map(move |n| (topic, n)));
        let mut campaign = Self {
            folder: scratch(),
            rng,
            shards: 0,
            start_time: Duration::ZERO,
            histories: Histories(
                places
                    .clone()
                    .map(|place| (place, Mutex::default()))
                    .collect(),
            ),
            producers: Vec::new(),
            positions: places.map(|place| (place, 0)).collect(),
        };
        let broker = campaign.start();
        let mut connection = broker.connect();
        for (name, partitions, (setting, value)) in TOPICS {
            let topic = NewTopic::new(name, partitions).with_config("segment.bytes", "1048576");
            (connection.create_topic(&topic.with_config(setting, value))).unwrap();
        }
        for _ in 0..PRODUCERS {
            let identity = connection.init_producer_id().unwrap();
            (campaign.producers).push(Producer::new(identity, campaign.rng.fork()));
        }
        (campaign, broker)
    }

    /// Launches with another shard count, and with little memory, which keeps the journals short.
    fn launch(&mut self, launch: fn(&std::path::Path, &[&str]) -> Broker) -> Broker {
        self.shards = (self.shards + self.rng.usize(0..4)) % 5 + 1;
        let memory = format!("{}MiB", 20 + self.shards * self.rng.usize(18..30));
        let flags = ["--shards", &self.shards.to_string(), "--memory", &memory];
        launch(self.folder.path(), &flags)
    }

    fn start(&mut self) -> Broker {
        let began = Instant::now();
        let broker = self.launch(Broker::start);
        self.start_time = began.elapsed();
        broker
    }

    /// Kills a broker as it starts, and says whether that was before it served.
    fn kill_during_recovery(&mut self) -> bool {
        let broker = self.launch(Broker::spawn);
        broker.await_line("memory is limited");
        std::thread::sleep(self.start_time.mul_f64(self.rng.f64()));
        broker.signal(Signal::KILL);
        !await_death(broker).contains("listening on")
    }

    /// Produces and consumes, and kills the broker after a random number of requests.
    fn kill_under_load(&mut self, broker: Broker) {
        let (fatal, drawn) = (
            self.rng.usize(..MAX_REQUESTS_PER_ROUND),
            AtomicUsize::new(0),
        );
        let (pid, delay) = (broker.pid(), Duration::from_micros(self.rng.u64(..3_000)));
        let pid = rustix::process::Pid::from_raw(pid.cast_signed()).unwrap();
        let kill = || rustix::process::kill_process(pid, Signal::KILL).unwrap();
        // Whichever client ends first, and for whatever reason, the others must not run on.
        let finish = |client: &mut dyn FnMut() -> Result<(), Error>| {
            let ending = std::panic::catch_unwind(std::panic::AssertUnwindSafe(client));
            let was_due = drawn.load(Ordering::Relaxed) > fatal;
            kill();
            let ending = ending.expect("a client failed");
            let is_cut = matches!(ending, Err(Error::Closed { .. } | Error::Io { .. }));
            assert!(was_due && is_cut, "a client ended with {ending:?}");
        };
        let wants_more = || {
            if drawn.fetch_add(1, Ordering::Relaxed) == fatal {
                std::thread::sleep(delay);
                kill();
            }
            true
        };
        let (histories, finish) = (&self.histories, &finish);
        let connections: Vec<_> = self.producers.iter().map(|_| broker.connect()).collect();
        let mut consumer = broker.connect();
        std::thread::scope(|scope| {
            for (producer, mut connection) in self.producers.iter_mut().zip(connections) {
                scope.spawn(move || {
                    finish(&mut || producer.run(&mut connection, histories, wants_more))
                });
            }
            let note = |place, batch: &[u8]| histories.of(place).read.push(entry(batch));
            finish(&mut || loop {
                read_on(&mut consumer, &mut self.positions, 500, note)?;
            });
        });
        await_death(broker);
    }

    /// Reads every log whole, and checks it. From then on, all of it counts as read.
    fn audit(&mut self, broker: &Broker) -> Result<(), (Place, Violation)> {
        let (mut connection, mut logs) = (broker.connect(), BTreeMap::<Place, Vec<Entry>>::new());
        (self.positions.iter_mut()).for_each(|(_, offset)| *offset = 0);
        let mut note = |place, batch: &[u8]| logs.entry(place).or_default().push(entry(batch));
        while !read_on(&mut connection, &mut self.positions, 0, &mut note).unwrap() {}
        for &(place, _) in &self.positions {
            let (mut history, log) = (
                self.histories.of(place),
                logs.remove(&place).unwrap_or_default(),
            );
            history
                .check(&log)
                .map_err(|violation| (place, violation))?;
            history.read = log;
        }
        Ok(())
    }

    /// Has every request answered, and checks that each batch ever sent is then stored once. Gives
    /// their number.
    fn settle(&mut self, broker: &Broker) -> usize {
        for producer in &mut self.producers {
            (producer.run(&mut broker.connect(), &self.histories, || false)).unwrap();
        }
        self.audit(broker).unwrap();
        let count = |&(place, _): &(Place, i64)| {
            let history = self.histories.of(place);
            assert_eq!(history.acknowledged.len(), history.sent.len(), "{place:?}");
            assert_eq!(history.read.len(), history.sent.len(), "{place:?}");
            history.sent.len()
        };
        self.positions.iter().map(count).sum()
    }
}

/// Gives the rest of the log of a broker that was sent SIGKILL, and must have died of nothing else.
fn await_death(broker: Broker) -> String {
    let (status, log) = broker.ending();
    assert_eq!(status.signal(), Some(libc::SIGKILL), "{status}");
    assert!(!log.contains("ERROR"), "{log}");
    log
}

fn number_from(variable: &str) -> Option<u64> {
    Some(std::env::var(variable).ok()?.parse().expect(variable))
}

#[test]
fn kill_9_loses_and_repeats_nothing() {
    let rounds = number_from("CRASH_ROUNDS").unwrap_or(DEFAULT_ROUNDS);
    let seed = number_from("CRASH_SEED").unwrap_or_else(|| fastrand::u64(..));
    let (mut rng, mut batches, mut recoveries) = (Rng::with_seed(seed), 0, 0);
    for first in (0..rounds).step_by(ROUNDS_PER_FOLDER as usize) {
        let (mut campaign, mut broker) = Campaign::begin(rng.fork());
        for round in first..rounds.min(first + ROUNDS_PER_FOLDER) {
            eprintln!("round {round} of CRASH_SEED={seed}");
            campaign.kill_under_load(broker);
            for _ in 0..[0, 1, 0, 2][round as usize % 4] {
                recoveries += usize::from(campaign.kill_during_recovery());
            }
            broker = campaign.start();
            campaign.audit(&broker).unwrap();
        }
        batches += campaign.settle(&broker);
    }
    assert!(batches > 0);
    eprintln!(
        "{rounds} kills under load and {recoveries} during recovery kept all {batches} batches"
    );
}

#[test]
fn the_audit_notices_lost_records() {
    let (mut campaign, broker) = Campaign::begin(Rng::with_seed(1));
    let mut requests = 0..20;
    let wants_more = || requests.next().is_some();
    (campaign.producers[0].run(&mut broker.connect(), &campaign.histories, wants_more)).unwrap();
    broker.signal(Signal::KILL);
    await_death(broker);
    // Without these, the topics come back empty.
    for name in ["journals", "partitions"] {
        std::fs::remove_dir_all(campaign.folder.path().join(name)).unwrap();
    }
    let broker = campaign.start();
    assert!(matches!(
        campaign.audit(&broker),
        Err((_, Violation::Lost(_)))
    ));
}
