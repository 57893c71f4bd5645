//! The controllers' network, which loses, delays, repeats and reorders, and the cuts that it shares
//! with the links.

use std::collections::BTreeMap;

use super::World;

/// What a paused node's sockets hold.
const MAX_WAITING: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Traffic {
    Control,
    Replication,
}

enum Arrival {
    Message(Vec<u8>),
    /// A connection to this node was refused.
    Absent(usize),
}

pub(super) struct Network {
    /// For each node, by time of arrival and order of sending.
    inboxes: Vec<BTreeMap<(u64, u64), Arrival>>,
    sent: u64,
    /// Until when nothing passes from one node to another, for each kind of traffic.
    cuts: Vec<Vec<[u64; 2]>>,
    pub lossy_until_ms: u64,
}

pub(super) fn address(node: usize) -> String {
    format!("{node}")
}

impl Network {
    pub fn new(nodes: usize) -> Self {
        Self {
            inboxes: (0..nodes).map(|_| BTreeMap::new()).collect(),
            sent: 0,
            cuts: vec![vec![[0; 2]; nodes]; nodes],
            lossy_until_ms: 0,
        }
    }

    pub fn cut(&mut self, from: usize, to: usize, traffic: Traffic, until_ms: u64) {
        self.cuts[from][to][traffic as usize] = until_ms;
    }

    pub fn is_cut(&self, from: usize, to: usize, traffic: Traffic, now_ms: u64) -> bool {
        now_ms < self.cuts[from][to][traffic as usize]
    }

    pub fn heal(&mut self) {
        self.cuts.iter_mut().for_each(|cuts| cuts.fill([0; 2]));
        self.lossy_until_ms = 0;
    }

    fn post(&mut self, to: usize, due_ms: u64, arrival: Arrival) {
        self.sent += 1;
        if self.inboxes[to].len() < MAX_WAITING {
            self.inboxes[to].insert((due_ms, self.sent), arrival);
        }
    }
}

impl World {
    pub(super) fn arrival_ms(&mut self) -> u64 {
        let is_late = self.now_ms < self.network.lossy_until_ms && self.random.u8(..4) == 0;
        self.now_ms + self.random.u64(..if is_late { 800 } else { 5 })
    }

    pub(super) fn send(&mut self, from: usize, to: &str, bytes: Vec<u8>) {
        let (to, now_ms): (usize, _) = (to.parse().expect("a node's address"), self.now_ms);
        self.digest(&bytes);
        let (is_lossy, due_ms) = (now_ms < self.network.lossy_until_ms, self.arrival_ms());
        if self.network.is_cut(from, to, Traffic::Control, now_ms)
            || !self.hosts[to].has_power
            || (is_lossy && self.random.u8(..5) == 0)
        {
            return;
        }
        if self.hosts[to].process.is_none() {
            if !self.network.is_cut(to, from, Traffic::Control, now_ms) {
                self.network.post(from, due_ms, Arrival::Absent(to));
            }
            return;
        }
        if is_lossy && self.random.u8(..10) == 0 {
            let again_ms = self.arrival_ms();
            self.network
                .post(to, again_ms, Arrival::Message(bytes.clone()));
        }
        self.network.post(to, due_ms, Arrival::Message(bytes));
    }

    pub(super) fn deliver(&mut self, node: usize) {
        let (inbox, host) = (&mut self.network.inboxes[node], &mut self.hosts[node]);
        while self.now_ms >= host.paused_until_ms
            && let Some(next) = inbox
                .first_entry()
                .filter(|next| next.key().0 <= self.now_ms)
        {
            let (arrival, Some(process)) = (next.remove(), &mut host.process) else {
                continue;
            };
            let now_ms = process.now(self.now_ms).steady_ms;
            match arrival {
                Arrival::Absent(other) => {
                    process.controller().handle_absent(&address(other), now_ms)
                }
                Arrival::Message(bytes) => {
                    let received = process.controller().receive(&bytes, now_ms);
                    received.expect("a peer sends no garbage");
                }
            }
        }
    }
}
