//! The consensus shard: the thread that runs the controller and publishes its images.
//!
//! Outputs are carried out strictly in order. An image takes two steps, each of which every shard
//! must finish, so the replies behind it leave only when the whole node has applied it.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use dhara_net::bus::Endpoint;
use dhara_replication::controller::{
    Command, Controller, MAX_WAITING_COMMANDS, Outcome, Output, Refusal, TICK,
};
use dhara_replication::metadata::Image;
use dhara_storage::Allowance;
use uuid::Uuid;

use crate::shard::calls::Responder;
use crate::shard::{Message, Places, Shard, ToConsensus, ToMain};

/// How long a topic's creation may wait for deleted ones to be removed.
const DEFERRAL: Duration = Duration::from_secs(20);

enum Asker {
    Shard(Responder<Outcome>),
    /// This thread, to have a topic's tombstone dropped.
    Forgetting(Uuid),
    Nobody,
}

pub struct Consensus {
    controller: Controller,
    bus: Endpoint<Message>,
    places: Places,
    allowance: Allowance,
    askers: HashMap<u64, Asker>,
    next_ticket: u64,
    outputs: VecDeque<Output>,
    /// Shards that have yet to finish the current step.
    stepping: usize,
    has_unshown_image: bool,
    /// How many shards have removed their files of each deleted topic.
    removals: HashMap<Uuid, usize>,
    /// Topics with no files left, whose tombstones the next tick drops.
    removed: Vec<Uuid>,
    /// The image last published.
    image: Arc<Image>,
    /// The partitions of each deleted topic that still has a tombstone, and their sum. They hold
    /// memory too, so while there are more than `most_lingering`, topics are not created.
    lingering: (HashMap<Uuid, usize>, usize),
    most_lingering: usize,
    /// Creations that wait for that, each until its deadline. A connection has at most one.
    deferred: VecDeque<(Instant, Command, Responder<Outcome>)>,
}

impl Consensus {
    /// Call after recovery, which has removed the files of every deleted topic.
    pub fn new(
        controller: Controller,
        bus: Endpoint<Message>,
        places: Places,
        allowance: Allowance,
        max_partitions: usize,
    ) -> Self {
        Self {
            removed: controller.image().deleted_topics().collect(),
            image: controller.image(),
            lingering: Default::default(),
            most_lingering: max_partitions / 4,
            deferred: VecDeque::new(),
            controller,
            bus,
            places,
            allowance,
            askers: HashMap::new(),
            next_ticket: 0,
            outputs: VecDeque::new(),
            stepping: 0,
            has_unshown_image: false,
            removals: HashMap::new(),
        }
    }

    pub fn run(mut self) {
        let Err(error) = self.serve();
        let (to, message) = self.places.to_main(ToMain::Failed(error));
        self.bus.send(to, message);
        self.bus.flush();
    }

    fn serve(&mut self) -> Result<std::convert::Infallible> {
        let (mut messages, mut outputs) = (Vec::new(), Vec::new());
        let mut next_tick = Instant::now() + TICK;
        loop {
            self.bus.receive(&mut messages);
            for message in messages.drain(..) {
                let Message::Consensus(message) = message else {
                    unreachable!("not for the consensus shard");
                };
                self.handle(*message);
            }
            if Instant::now() >= next_tick {
                next_tick = Instant::now() + TICK;
                self.controller.tick();
                let first = self.removed.len().saturating_sub(MAX_WAITING_COMMANDS / 2);
                for id in self.removed.split_off(first) {
                    let node = self.image.brokers().next().map_or(0, |it| it.profile.id);
                    self.submit(
                        Command::ForgetTopics {
                            node,
                            topics: vec![id],
                        },
                        Asker::Forgetting(id),
                    );
                }
            }
            self.submit_deferred();
            self.controller.poll(&mut outputs)?;
            self.outputs.extend(outputs.drain(..));
            self.carry_out();
            (self.bus).wait(None, next_tick.saturating_duration_since(Instant::now()));
        }
    }

    fn handle(&mut self, message: ToConsensus) {
        match message {
            ToConsensus::Command(command @ Command::CreateTopics { .. }, responder) => {
                (self.deferred).push_back((Instant::now() + DEFERRAL, command, responder));
            }
            ToConsensus::Command(command, responder) => {
                self.submit(command, Asker::Shard(responder))
            }
            ToConsensus::Tell(command) => self.submit(command, Asker::Nobody),
            ToConsensus::Dial { responder, .. } => {
                let (to, message) = responder.answer(None);
                self.bus.send(to, message);
            }
            ToConsensus::Stepped => self.stepping -= 1,
            ToConsensus::Removed(id) => {
                let count = self.removals.entry(id).or_default();
                *count += 1;
                if *count == self.places.shards {
                    self.removals.remove(&id);
                    self.removed.push(id);
                }
            }
        }
    }

    fn submit_deferred(&mut self) {
        let has_room = self.lingering.1 <= self.most_lingering;
        let is_due = |(deadline, ..): &mut (Instant, _, _)| has_room || *deadline <= Instant::now();
        while let Some((_, command, responder)) = self.deferred.pop_front_if(is_due) {
            if has_room {
                self.submit(command, Asker::Shard(responder));
            } else {
                let (to, message) = responder.answer(Outcome::Refused(Refusal::Busy));
                self.bus.send(to, message);
            }
        }
    }

    fn note_deletions(&mut self, image: &Arc<Image>, changed: &[Uuid]) {
        let before = std::mem::replace(&mut self.image, Arc::clone(image));
        for &id in changed.iter().filter(|id| image.is_deleted(**id)) {
            let partitions = before
                .topic_by_id(id)
                .map_or(1, |topic| topic.partitions.len());
            self.lingering.0.insert(id, partitions);
            self.lingering.1 += partitions;
        }
    }

    fn submit(&mut self, command: Command, asker: Asker) {
        self.next_ticket += 1;
        self.askers.insert(self.next_ticket, asker);
        self.controller.submit(self.next_ticket, command);
    }

    fn carry_out(&mut self) {
        while self.stepping == 0 {
            if std::mem::take(&mut self.has_unshown_image) {
                return self.step(Shard::show_image);
            }
            match self.outputs.pop_front() {
                None => return,
                Some(Output::Reply { ticket, outcome }) => self.reply(ticket, outcome),
                Some(Output::Image { image, changed }) => {
                    self.note_deletions(&image, &changed);
                    let changed: Arc<[Uuid]> = changed.into();
                    self.has_unshown_image = true;
                    self.step(move |shard| shard.follow_image(image, changed));
                }
            }
        }
    }

    fn step(&mut self, step: impl FnOnce(&Shard) + Clone + Send + 'static) {
        self.stepping = self.places.shards;
        for to in 0..self.places.shards {
            let step = step.clone();
            let work = Message::run(|shard| {
                step(shard);
                shard.tell_consensus(ToConsensus::Stepped);
            });
            self.bus.send(to, work);
        }
    }

    fn reply(&mut self, ticket: u64, outcome: Outcome) {
        if outcome == Outcome::Refused(Refusal::DiskFull) {
            self.allowance.report_starved();
        }
        match self.askers.remove(&ticket).expect("one reply for each") {
            Asker::Shard(responder) => {
                let (to, message) = responder.answer(outcome);
                self.bus.send(to, message);
            }
            Asker::Nobody => {}
            Asker::Forgetting(id) if outcome != Outcome::Done => self.removed.push(id),
            Asker::Forgetting(id) => self.lingering.1 -= self.lingering.0.remove(&id).unwrap_or(0),
        }
    }
}
