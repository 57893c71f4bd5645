//! Starts, stops and watches the nodes of one cluster.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use dhara_net::client::{Connection, NewTopic, Placement};
use tempfile::TempDir;

use crate::admin;
use crate::broker::{Broker, PATIENCE, scratch};

pub const VOTERS: [i32; 3] = [1, 2, 3];
/// For tests that need leaders to stay where they are, even on a host that stalls.
pub const PATIENT: &[&str] = &[
    "broker.session.timeout.ms=30000",
    "replica.lag.time.max.ms=30000",
];
/// Below the ports that the kernel hands out. A node's own are these plus its id.
const CLAIM_PORT: u16 = 21_000;
const CLIENT_PORTS: u16 = 21_100;
const PEER_PORTS: u16 = 21_200;

/// A cluster has a loopback address to itself, so its nodes keep their ports across restarts.
/// Node N is in rack `rackN`, and nodes 1, 2 and 3 have that many shards.
pub struct Cluster {
    running: BTreeMap<i32, Broker>,
    /// More flags, for each node that starts from now on.
    pub flags: Vec<String>,
    pub host: Ipv4Addr,
    _claim: TcpListener,
    folder: TempDir,
}

impl Cluster {
    /// With no node started.
    pub fn empty(settings: &[&str]) -> Self {
        let claim = |_| {
            let host = Ipv4Addr::new(127, 77, fastrand::u8(..), fastrand::u8(1..255));
            Some((host, TcpListener::bind((host, CLAIM_PORT)).ok()?))
        };
        let (host, claim) = (0..100).find_map(claim).expect("a free loopback address");
        Self {
            running: BTreeMap::new(),
            flags: settings.iter().map(|it| format!("--set={it}")).collect(),
            host,
            _claim: claim,
            folder: scratch(),
        }
    }

    /// Three voters that serve.
    pub fn formed(settings: &[&str]) -> Self {
        let mut cluster = Self::empty(settings);
        cluster.start(&VOTERS);
        cluster.await_whole();
        cluster
    }

    pub fn address(&self, id: i32) -> String {
        format!("{}:{}", self.host, CLIENT_PORTS + id as u16)
    }

    pub fn peer_address(&self, id: i32) -> String {
        format!("{}:{}", self.host, PEER_PORTS + id as u16)
    }

    pub fn bootstrap(&self) -> String {
        VOTERS.map(|id| self.address(id)).join(",")
    }

    pub fn folder(&self, id: i32) -> PathBuf {
        self.folder.path().join(id.to_string())
    }

    pub fn shards(id: i32) -> usize {
        (id as usize - 1) % 3 + 1
    }

    /// A process that claims to be node `id`, with the folder and the ports of node `place`.
    pub fn spawn_as(&self, id: i32, place: i32) -> Broker {
        let voters = VOTERS.map(|id| format!("{id}@{}", self.peer_address(id)));
        let mut flags = format!(
            "--node-id {id} --voters {} --listen {} --shards {} --profile shared \
             --set broker.rack=rack{id}",
            voters.join(","),
            self.address(place),
            Self::shards(id)
        );
        if !VOTERS.contains(&place) {
            flags += &format!(" --peer-listen {}", self.peer_address(place));
        }
        let more = self.flags.iter().map(String::as_str);
        let flags: Vec<_> = flags.split(' ').chain(more).collect();
        let mut broker = Broker::spawn(&self.folder(place), &flags);
        broker.address = self.address(place);
        broker
    }

    /// Returns before the node serves.
    pub fn spawn(&mut self, id: i32) -> &Broker {
        assert!(!self.running.contains_key(&id), "node {id} is running");
        self.running.insert(id, self.spawn_as(id, id));
        self.node(id)
    }

    /// Returns once they all serve.
    pub fn start(&mut self, ids: &[i32]) {
        ids.iter().for_each(|id| _ = self.spawn(*id));
        ids.iter().for_each(|id| self.await_serving(*id));
    }

    pub fn await_serving(&self, id: i32) {
        self.node(id).await_line("is listening on");
    }

    pub fn node(&self, id: i32) -> &Broker {
        &self.running[&id]
    }

    pub fn connect(&self, id: i32) -> Connection {
        self.node(id).connect()
    }

    pub fn take(&mut self, id: i32) -> Broker {
        self.running.remove(&id).expect("it is running")
    }

    /// With SIGKILL.
    pub fn kill(&mut self, id: i32) {
        eprintln!("--- killing node {id}");
        drop(self.take(id));
    }

    /// Creates a topic with a replica on every voter, and waits until they are all in sync.
    pub fn create(&self, topic: &NewTopic) {
        let id = *self.running.keys().next().expect("a running node");
        admin::create(&mut self.connect(id), topic);
        self.await_whole();
    }

    /// Waits until a node's view of the live brokers and of all partitions satisfies `holds`.
    pub fn await_view(
        &self,
        id: i32,
        what: &str,
        holds: impl Fn(&[i32], &[Placement]) -> bool,
    ) -> Vec<Placement> {
        let (mut connection, deadline) = (self.connect(id), Instant::now() + PATIENCE);
        loop {
            let (_, nodes) = connection.nodes().unwrap();
            let brokers = Vec::from_iter(nodes.iter().filter(|it| !it.is_fenced).map(|it| it.id));
            let placements = admin::insist(|| connection.placements());
            if holds(&brokers, &placements) {
                return placements;
            }
            assert!(
                Instant::now() < deadline,
                "node {id} never showed {what}: {brokers:?} {placements:?}"
            );
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    /// Waits until each running node shows them all, and a leader and a full ISR everywhere.
    pub fn await_whole(&self) {
        for &id in self.running.keys() {
            self.await_view(id, "a whole cluster", |brokers, placements| {
                brokers.iter().eq(self.running.keys()) && placements.iter().all(admin::is_whole)
            });
        }
    }

    /// Waits until another node shows that `gone` neither leads nor is in sync.
    pub fn await_without(&self, gone: i32) {
        let id = *self.running.keys().find(|id| **id != gone).unwrap();
        self.await_view(id, "a failover", |_, placements| {
            (placements.iter())
                .all(|it| it.leader.is_some_and(|id| id != gone) && !it.isr.contains(&gone))
        });
    }

    /// Who leads the first partition, once that node knows it too.
    pub fn leader(&self) -> i32 {
        let id = *self.running.keys().next().expect("a running node");
        let placements = self.await_view(id, "a leader", |_, it| it[0].leader.is_some());
        let leader = placements[0].leader.unwrap();
        self.await_view(leader, "its lead", |_, it| it[0].leader == Some(leader));
        leader
    }

    /// The voters, with the controller's leader first.
    pub fn leader_first(&self) -> [i32; 3] {
        let leader = admin::insist(|| self.connect(1).quorum()).leader;
        let mut voters = VOTERS;
        voters.sort_by_key(|id| *id != leader);
        voters
    }
}
