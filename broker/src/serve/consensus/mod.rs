//! The consensus shard: the thread that drives the controller, with its peers and its images.
//!
//! It waits for neither shards nor disks, so its heartbeats leave however busy the node is.

mod deletions;
mod publisher;

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use dhara_net::bus::Endpoint;
use dhara_replication::controller::{
    Command, Controller, Error, Job, Outcome, Output, Refusal, Store,
};
use dhara_replication::metadata::Image;
use uuid::Uuid;

use self::deletions::Deletions;
use self::publisher::{Publisher, Step};
use super::peers::{Event, Peers};
use crate::clock::steady_ms;
use crate::inspect;
use crate::shard::calls::Responder;
use crate::shard::{HOST_SHARD, Message, Node, Shard, ToConsensus, ToMain};

const MAX_WAIT_MS: u64 = 60_000;

enum Asker {
    Shard(Responder<Outcome>),
    Deletions,
}

pub struct Consensus {
    node: Arc<Node>,
    controller: Controller,
    bus: Endpoint<Message>,
    /// A lone node has none.
    peers: Option<Peers>,
    jobs: Sender<Job>,
    askers: HashMap<u64, Asker>,
    next_ticket: u64,
    publisher: Publisher<(usize, Message)>,
    deletions: Deletions<Responder<Outcome>>,
    /// Tells this start's registration from any other.
    incarnation: u64,
    /// Its broker epoch, once there is one.
    epoch: Option<i64>,
}

impl Consensus {
    /// The jobs are for [`run_store`].
    pub fn new(
        node: Arc<Node>,
        controller: Controller,
        incarnation: u64,
        bus: Endpoint<Message>,
        peers: Option<Peers>,
    ) -> (Self, Receiver<Job>) {
        let (jobs, receiver) = mpsc::channel();
        let consensus = Self {
            publisher: Publisher::new(node.places.shards),
            deletions: Deletions::new(node.id, node.places.shards, node.sizing.partitions / 4),
            node,
            controller,
            bus,
            peers,
            jobs,
            askers: HashMap::new(),
            next_ticket: 0,
            incarnation,
            epoch: None,
        };
        (consensus, receiver)
    }

    pub fn run(mut self) {
        let Err(error) = self.serve();
        let (to, message) = self.node.places.to_main(match error {
            Error::Io { .. } => ToMain::Failed(error.into()),
            _ => ToMain::Refused(error.into()),
        });
        self.bus.send(to, message);
        self.bus.flush();
    }

    fn serve(&mut self) -> Result<Infallible, Error> {
        let (mut messages, mut outputs) = (Vec::new(), Vec::new());
        loop {
            let now_ms = steady_ms();
            self.bus.receive(&mut messages);
            for message in messages.drain(..) {
                let Message::Consensus(message) = message else {
                    unreachable!("not for the consensus shard");
                };
                self.handle(*message, now_ms);
            }
            self.hear_peers(now_ms);
            self.submit_due(now_ms);
            self.controller.poll(now_ms, &mut outputs)?;
            self.node.vitals.set_controller(self.controller.leader());
            let may_be_cut_off = self.controller.may_be_cut_off();
            // Every shard reads this cache line, so it is written only for a change.
            if self.node.may_be_cut_off.load(Ordering::Relaxed) != may_be_cut_off {
                (self.node.may_be_cut_off).store(may_be_cut_off, Ordering::Relaxed);
            }
            for output in outputs.drain(..) {
                self.carry_out(output, now_ms);
            }
            while let Some(step) = self.publisher.next_step() {
                self.take_step(step);
            }
            let peers = self.peers.as_ref();
            let deadline_ms = (self.controller.next_deadline_ms())
                .min(self.deletions.next_deadline_ms())
                .min(peers.map_or(u64::MAX, Peers::next_deadline_ms));
            let wait_ms = deadline_ms.saturating_sub(steady_ms()).min(MAX_WAIT_MS);
            (self.bus).wait(peers.map(Peers::readiness), Duration::from_millis(wait_ms));
        }
    }

    fn handle(&mut self, message: ToConsensus, now_ms: u64) {
        match message {
            ToConsensus::Command(command, responder) => match command {
                Command::CreateTopics { .. } | Command::CreatePartitions { .. } => {
                    self.deletions.defer(command, responder, now_ms);
                }
                _ => self.submit(command, Some(Asker::Shard(responder))),
            },
            ToConsensus::Tell(command) => self.submit(command, None),
            ToConsensus::Dial {
                address,
                purpose,
                responder,
            } => match &mut self.peers {
                Some(peers) => peers.dial(address, purpose, responder, now_ms),
                None => self.send(responder.answer(None)),
            },
            ToConsensus::Stepped => self.publisher.handle_stepped(),
            ToConsensus::Removed(id) => self.deletions.handle_removed(id),
            ToConsensus::Stored(done) => self.controller.handle_stored(done),
            ToConsensus::HandOver => self.controller.stop(),
        }
    }

    fn hear_peers(&mut self, now_ms: u64) {
        let Some(peers) = &mut self.peers else {
            return;
        };
        let cluster_id = &mut peers.identity().cluster_id;
        if cluster_id.as_deref() != self.controller.founding_name() {
            *cluster_id = self.controller.founding_name().map(String::from);
        }
        for event in peers.poll(now_ms) {
            match event {
                Event::Message(connection, bytes) => {
                    if let Err(garbage) = self.controller.receive(&bytes, now_ms) {
                        peers.expel(connection, garbage);
                    }
                }
                Event::Absent(address) => self.controller.handle_absent(&address, now_ms),
                Event::Rejected(address, reason) => {
                    self.controller.handle_rejected(&address, &reason);
                }
                Event::Link {
                    stream,
                    from_node,
                    route,
                } => {
                    let adopt =
                        Message::run(move |to| to.adopt_link(stream, from_node, route.lane));
                    self.bus.send(route.shard as usize, adopt);
                }
                Event::Inspector(stream) => {
                    let adopt = Message::run(|host| inspect::adopt(host, stream));
                    self.bus.send(HOST_SHARD, adopt);
                }
                Event::Dialled(responder, stream) => {
                    let (to, message) = responder.answer(stream);
                    self.bus.send(to, message);
                }
            }
        }
    }

    fn submit_due(&mut self, now_ms: u64) {
        if let Some(command) = self.deletions.next_report(now_ms) {
            self.submit(command, Some(Asker::Deletions));
        }
        while let Some((command, responder)) = self.deletions.next_deferred(now_ms) {
            match command {
                Some(command) => self.submit(command, Some(Asker::Shard(responder))),
                None => self.send(responder.answer(Outcome::Refused(Refusal::Busy))),
            }
        }
    }

    fn submit(&mut self, command: Command, asker: Option<Asker>) {
        self.next_ticket += 1;
        (self.askers).extend(asker.map(|asker| (self.next_ticket, asker)));
        self.controller.submit(self.next_ticket, command);
    }

    fn carry_out(&mut self, output: Output, now_ms: u64) {
        match output {
            Output::Image { image, changed } => self.publisher.publish(image, changed),
            Output::Reply { ticket, outcome } => self.reply(ticket, outcome, now_ms),
            Output::Send { to, bytes } => {
                if let Some(peers) = &mut self.peers {
                    peers.send(to, bytes, now_ms);
                }
            }
            Output::Store(job) => self.jobs.send(job).expect("its thread outlasts this one"),
            Output::HandedOver => {
                (self.publisher).hold(self.node.places.to_main(ToMain::HandedOver));
            }
        }
    }

    fn reply(&mut self, ticket: u64, outcome: Outcome, now_ms: u64) {
        if outcome == Outcome::Refused(Refusal::DiskFull) {
            self.node.allowance.report_starved();
        }
        match self.askers.remove(&ticket) {
            Some(Asker::Shard(responder)) => self.publisher.hold(responder.answer(outcome)),
            Some(Asker::Deletions) => (self.deletions).handle_reply(&outcome, now_ms),
            None => {}
        }
    }

    fn take_step(&mut self, step: Step<(usize, Message)>) {
        match step {
            Step::Follow { image, mut changed } => {
                self.note_registration(&image);
                self.deletions.handle_image(&image, &mut changed);
                let changed: Arc<[Uuid]> = changed.into();
                self.tell_shards(move |shard| shard.follow_image(image, changed));
            }
            Step::Show => self.tell_shards(Shard::show_image),
            Step::Release(message) => self.send(message),
        }
    }

    /// The bus keeps its order, so a shard follows this image before it gets a link of this epoch.
    fn note_registration(&mut self, image: &Image) {
        let own = image.broker(self.node.id);
        let Some(own) = own.filter(|own| own.profile.incarnation == self.incarnation) else {
            return;
        };
        if self.epoch.replace(own.epoch) == Some(own.epoch) {
            return;
        }
        if let Some(peers) = &mut self.peers {
            peers.identity().epoch = self.epoch;
        }
        let held = image.replica_count(self.node.id);
        if held > self.node.sizing.partitions {
            tracing::warn!(
                "the node has {held} partitions, more than --memory allows, so it may use more memory than that"
            );
        }
        (self.publisher).hold(self.node.places.to_main(ToMain::Registered(own.epoch)));
    }

    fn tell_shards(&mut self, step: impl FnOnce(&Shard) + Clone + Send + 'static) {
        for to in 0..self.node.places.shards {
            let step = step.clone();
            let work = Message::run(|shard| {
                step(shard);
                shard.tell_consensus(ToConsensus::Stepped);
            });
            self.bus.send(to, work);
        }
    }

    fn send(&mut self, (to, message): (usize, Message)) {
        self.bus.send(to, message);
    }
}

/// Does the controller's disk work on this thread, one job at a time.
pub fn run_store(mut store: Store, jobs: Receiver<Job>, node: &Node, mut bus: Endpoint<Message>) {
    for job in jobs {
        let (to, message) = (node.places).to_consensus(ToConsensus::Stored(store.run(job)));
        bus.send(to, message);
        bus.flush();
    }
}
