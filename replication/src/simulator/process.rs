//! One run of a node: what the broker's threads do around the controller and the partitions.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Context;

use dhara_storage::disk::SimDisk;
use dhara_storage::{Allowance, BLOCK, Limits, LogKey, Plan, Store, Thresholds, recover};
use uuid::Uuid;

use super::network::address;
use super::upkeep::Cleanup;
use super::{Bell, FIRST_TICKET, Place, Scenario, TOPIC, World};
use crate::controller::{self, Bootstrap, Command, Controller, Job, Output, Policy};
use crate::link::Envelope;
use crate::metadata::{Defaults, Image, Profile};
use crate::partitions::{
    Intervals, Now, Pacers, Partitions, ProducerLimits, Scrubbing, Setup, owner,
};
use crate::release::Release;

/// Small, so that a few kilobytes roll segments, lap journals and fill links.
const LIMITS: Limits = Limits {
    memory_bytes: 300_000,
    cleaner_bytes: 100_000,
    open_files: 24,
    thresholds: Thresholds {
        direct_bytes: 3 * BLOCK as u32,
        drain_bytes: 8 * BLOCK as u32,
        index_entries: 4,
        ahead_bytes: 1 << 16,
    },
    unchecked_bytes: 100_000,
    checkpoint_file_bytes: 12 * BLOCK as u64,
    journal_bytes_per_log: 40 * BLOCK as u64,
    longest_journal_bytes: 300 * BLOCK as u64,
    idle_ms: 1_500,
};
/// As in the broker.
const STOP_PATIENCE_MS: u64 = 5_000;

pub(super) struct Shard {
    partitions: Partitions<SimDisk, u64>,
    bell: Bell,
    background_bell: Bell,
    deadline_ms: Option<u64>,
    /// Letters on their way to it, each with its time, and whether it is a copy that is posted anew.
    letters: Vec<(u64, Envelope, bool)>,
    /// Images that it has yet to see, each with its time.
    images: VecDeque<(u64, Arc<Image>, Vec<Uuid>)>,
}

pub(super) struct Process {
    pub incarnation: u64,
    pub controller: Controller,
    store: controller::Store,
    job: Option<(u64, Job)>,
    has_input: bool,
    /// The newest that the controller has given out, and this run's broker epoch in it.
    pub image: Option<(Arc<Image>, i64)>,
    pub shards: Vec<Shard>,
    /// Commands on their way from the shards, each with its time.
    commands: Vec<(u64, Command)>,
    /// How many shards have removed each deleted topic.
    removals: std::collections::BTreeMap<Uuid, usize>,
    started_ms: u64,
    pub is_stopping: bool,
    /// When it gives up waiting for its logs to come to rest.
    exit_ms: Option<u64>,
}

impl Shard {
    /// The partitions, which are then polled.
    pub fn partitions(&mut self) -> &mut Partitions<SimDisk, u64> {
        self.bell.ring();
        &mut self.partitions
    }

    pub fn quietly(&mut self) -> &mut Partitions<SimDisk, u64> {
        &mut self.partitions
    }
}

impl Process {
    pub fn now(&self, now_ms: u64) -> Now {
        Now {
            steady_ms: now_ms - self.started_ms,
            wall_ms: now_ms as i64,
        }
    }

    pub fn place(&self, node: usize, shard: usize) -> Place {
        Place {
            node,
            incarnation: self.incarnation,
            shard,
            shards: self.shards.len(),
        }
    }

    pub fn owner(&mut self, key: LogKey) -> &mut Shard {
        let number = owner(key, self.shards.len());
        &mut self.shards[number]
    }

    /// The controller, which is then polled.
    pub fn controller(&mut self) -> &mut Controller {
        self.has_input = true;
        &mut self.controller
    }
}

impl World {
    pub(super) fn start(&mut self, node: usize) {
        let (shards, incarnation) = (self.random.usize(1..=2), self.random.u64(..));
        tracing::debug!("{}: node {node} starts with {shards} shard(s)", self.now_ms);
        let host = &mut self.hosts[node];
        let bootstrap = Bootstrap {
            profile: Profile {
                id: node as i32,
                disk_id: host.disk_id,
                host: address(node),
                port: 9092,
                rack: None,
                peer_address: Some(address(node)),
                shards: shards as u32,
                max_partitions: 1_000,
                defaults: Defaults::default(),
                format_level: Release::THIS.format_level,
                incarnation,
            },
            voters: (0..self.scenario.voters)
                .map(|id| (id as i32, address(id)))
                .collect(),
            clean_epoch: host.clean_epoch,
            policy: Policy {
                return_leaders: true,
                balance_replicas: true,
            },
            session_timeout_ms: 1_500,
            release: Release::THIS,
        };
        let opened = Controller::open_in(
            Box::new(host.folder.clone()),
            bootstrap,
            self.random.u64(..),
        );
        let (controller, store) = opened.expect("the metadata opens");
        let handovers = {
            let plan = Plan {
                root: "/".into(),
                shards,
                journal_bytes: 64 * BLOCK as u64,
                memory_bytes: 50_000,
                concurrency: 4,
                owner: &|key| owner(key, shards),
                topic: &controller.stored_topics(),
                seed: self.random.u64(..),
                now_ms: self.now_ms as i64,
            };
            let recovered = host.disk.run(recover(&host.disk, &plan));
            recovered.expect("the logs are recovered").0
        };
        let pacers = Pacers::default();
        let open = |(shard, handover)| {
            let store = host
                .disk
                .run(Store::open(host.disk.clone(), handover, LIMITS));
            let setup = setup(
                self.scenario,
                node,
                (shard, shards),
                &pacers,
                &mut self.random,
            );
            Shard {
                partitions: Partitions::new(store.expect("the store opens"), setup),
                bell: Bell::default(),
                background_bell: Bell::default(),
                deadline_ms: None,
                letters: Vec::new(),
                images: VecDeque::new(),
            }
        };
        host.process = Some(Process {
            shards: handovers.into_iter().enumerate().map(open).collect(),
            incarnation,
            controller,
            store,
            job: None,
            has_input: true,
            image: None,
            commands: Vec::new(),
            removals: Default::default(),
            started_ms: self.now_ms,
            is_stopping: false,
            exit_ms: None,
        });
        host.has_power = true;
    }

    pub(super) fn step_host(&mut self, node: usize) {
        let (host, now_ms) = (&mut self.hosts[node], self.now_ms);
        if host.process.is_none() && now_ms >= host.start_ms {
            self.start(node);
        }
        self.deliver(node);
        if self.hosts[node].running(now_ms).is_none() {
            return;
        }
        self.step_controller(node);
        let disk_steps = self.random.usize(..16);
        for round in 0..=disk_steps {
            if let Err(error) = self.step_shards(node) {
                tracing::debug!("{now_ms}: node {node} restarts: {error}");
                return self.kill(node, 1_000);
            }
            let host = &self.hosts[node];
            if round == disk_steps || now_ms < host.stalled_until_ms || host.disk.is_idle() {
                break;
            }
            host.disk.step();
        }
        self.exit_if_stopped(node);
    }

    fn step_controller(&mut self, node: usize) {
        let (host, now_ms) = (&mut self.hosts[node], self.now_ms);
        let process = host.process.as_mut().expect("running");
        let is_done = |(due_ms, _): &mut (u64, Job)| now_ms >= host.stalled_until_ms.max(*due_ms);
        if let Some((_, job)) = process.job.take_if(is_done) {
            let stored = process.store.run(job);
            process.controller().handle_stored(stored);
        }
        for (_, command) in process
            .commands
            .extract_if(.., |(due_ms, _)| now_ms >= host.muted_until_ms.max(*due_ms))
        {
            process.controller.submit(0, command);
            process.has_input = true;
        }
        let (now, mut outputs) = (process.now(now_ms), Vec::new());
        if std::mem::take(&mut process.has_input)
            || now.steady_ms >= process.controller.next_deadline_ms()
        {
            let polled = process.controller.poll(now.steady_ms, &mut outputs);
            polled.unwrap_or_else(|error| panic!("the controller of node {node} gave up: {error}"));
        }
        for output in outputs {
            let host = &mut self.hosts[node];
            let process = host.process.as_mut().expect("running");
            match output {
                Output::Send { to, bytes } => self.send(node, &to, bytes),
                Output::Store(job) => process.job = Some((now_ms + self.random.u64(..15), job)),
                Output::Reply { .. } => {}
                Output::HandedOver => {
                    process.exit_ms = Some(now_ms + STOP_PATIENCE_MS);
                    (process.shards.iter_mut()).for_each(|shard| shard.partitions().close(now));
                }
                Output::Image { image, changed } => {
                    for shard in &mut process.shards {
                        let due_ms = now_ms + self.faults.thread_delay_ms(&mut self.random);
                        shard
                            .images
                            .push_back((due_ms, Arc::clone(&image), changed.clone()));
                    }
                    let epoch = image.broker(node as i32).expect("registered").epoch;
                    process.image = Some((Arc::clone(&image), epoch));
                    (host.has_forgotten, host.lacks_metadata) = (false, false);
                    self.note_image(image);
                }
            }
        }
    }

    fn step_shards(&mut self, node: usize) -> Result<(), dhara_storage::Error> {
        let now_ms = self.now_ms;
        let count = self.hosts[node]
            .process
            .as_ref()
            .map_or(0, |p| p.shards.len());
        for number in 0..count {
            let process = self.hosts[node].process.as_mut().expect("running");
            let (now, place) = (process.now(now_ms), process.place(node, number));
            let shard = &mut process.shards[number];
            for (_, envelope, is_copy) in shard.letters.extract_if(.., |it| it.0 <= now_ms) {
                match is_copy {
                    true => shard.partitions.post(envelope, now),
                    false => shard.partitions.receive(envelope, now),
                }
                shard.bell.ring();
            }
            while let Some((_, image, changed)) = shard.images.pop_front_if(|next| next.0 <= now_ms)
            {
                shard
                    .partitions()
                    .follow_image(Arc::clone(&image), &changed, now);
                if let Some(guest) = &mut self.guest {
                    guest.follow_image(place, &image, &changed, now);
                }
            }
            let cx = &mut Context::from_waker(&shard.background_bell.waker);
            if shard.background_bell.take() && shard.partitions.poll_background(cx, now) {
                shard.bell.ring();
            }
            if !shard.bell.take()
                && shard
                    .deadline_ms
                    .is_none_or(|due_ms| now.steady_ms < due_ms)
            {
                continue;
            }
            let cx = &mut Context::from_waker(&shard.bell.waker);
            shard.partitions.poll(cx, now)?;
            let guest_due_ms =
                (self.guest.as_mut()).and_then(|it| it.poll(place, &mut shard.partitions, cx, now));
            shard.deadline_ms = shard
                .partitions
                .next_deadline_ms()
                .into_iter()
                .chain(guest_due_ms)
                .min();
            let outbox = &mut shard.partitions.outbox;
            if let Some(warning) = outbox.warning.take() {
                tracing::debug!("{now_ms}: node {node}: {warning}");
            }
            let commands = std::mem::take(&mut outbox.commands);
            for topic in outbox.removed.drain(..) {
                *process.removals.entry(topic).or_default() += 1;
            }
            let (produced, dials) = (
                std::mem::take(&mut outbox.produced),
                std::mem::take(&mut outbox.dials),
            );
            for (to, envelope) in std::mem::take(&mut outbox.letters) {
                let letters = &mut process.shards[to].letters;
                if !self.is_calm && self.random.u8(..4) == 0 {
                    let most_ms = if self.random.bool() { 300 } else { 5_000 };
                    letters.push((now_ms + self.random.u64(..most_ms), envelope.clone(), true));
                }
                letters.push((
                    now_ms + self.faults.thread_delay_ms(&mut self.random),
                    envelope,
                    false,
                ));
            }
            let incarnation = process.incarnation;
            for command in commands {
                self.pass_on(node, command);
            }
            for dial in dials {
                self.dial(node, incarnation, number, dial);
            }
            for (ticket, results) in produced {
                match self.guest.as_mut().filter(|_| ticket >= FIRST_TICKET) {
                    Some(guest) => guest.handle_produced(ticket, results[0]),
                    None => self.handle_produced(ticket, results[0]),
                }
            }
        }
        self.forget_topics(node);
        Ok(())
    }

    /// Starts a shard's command on its way to its node's controller.
    fn pass_on(&mut self, node: usize, command: Command) {
        tracing::debug!("{}: {command:?}", self.now_ms);
        if let Command::AlterIsr { changes, .. } = &command {
            changes
                .iter()
                .for_each(|change| self.check_proposal(change));
        }
        self.faults.watch(&command, &self.ledger.image);
        let process = self.hosts[node].process.as_mut().expect("running");
        let delays = self.faults.command_delays_ms(&mut self.random);
        (process.commands).extend(delays.map(|ms| (self.now_ms + ms, command.clone())));
    }

    /// Keeps telling the controller of the topics that every shard has removed, until it has heard.
    fn forget_topics(&mut self, node: usize) {
        let process = self.hosts[node].process.as_mut().expect("running");
        if process.removals.is_empty() || self.random.u8(..) > 2 {
            return;
        }
        let (image, _) = process.image.as_ref().expect("it has followed one");
        process.removals.retain(|topic, _| image.is_deleted(*topic));
        let removed =
            (process.removals.iter()).filter(|(_, count)| **count == process.shards.len());
        let command = Command::ForgetTopics {
            node: node as i32,
            topics: removed.map(|(topic, _)| *topic).collect(),
        };
        process.controller().submit(0, command);
    }

    fn exit_if_stopped(&mut self, node: usize) {
        let host = &mut self.hosts[node];
        let Some((process, exit_ms)) = host.process.as_ref().and_then(|p| Some((p, p.exit_ms?)))
        else {
            return;
        };
        let is_clean = process
            .shards
            .iter()
            .all(|shard| shard.partitions.is_settled());
        if is_clean || self.now_ms >= exit_ms {
            host.clean_epoch = (process.image.as_ref())
                .map(|(_, epoch)| *epoch)
                .filter(|_| is_clean);
            self.kill(node, 2_000);
        }
    }

    /// Gives an admin command to any node that runs.
    pub(super) fn administer(&mut self, command: Command) {
        let node = self.random.usize(..self.hosts.len());
        if let Some(process) = self.hosts[node]
            .running(self.now_ms)
            .filter(|p| p.image.is_some())
        {
            tracing::debug!("{}: node {node} is asked {command:?}", self.now_ms);
            process.controller().submit(0, command);
        }
    }
}

fn setup(
    scenario: Scenario,
    node: usize,
    (shard, shards): (usize, usize),
    pacers: &Pacers,
    random: &mut fastrand::Rng,
) -> Setup {
    Setup {
        node: node as i32,
        shard,
        shards,
        settings_of: Box::new(move |_, topic| {
            let cleanup = match topic.overrides.contains_key("cleanup.policy") {
                true => Cleanup::Compaction,
                false if &*topic.name == TOPIC => scenario.cleanup,
                false => Cleanup::Never,
            };
            Scenario {
                cleanup,
                ..scenario
            }
            .log_settings(topic.overrides.contains_key("durability"))
        }),
        intervals: Intervals {
            retention_ms: random.u64(100..600),
            compaction_ms: Some(random.u64(100..600)),
        },
        scrubbing: Scrubbing {
            bytes_per_second: [0, 100_000, 10_000_000][random.usize(..3)],
            interval_ms: random.u64(2_000..20_000),
        },
        aborts_per_page: 2,
        allowance: Allowance::of(i64::MAX),
        producers: ProducerLimits {
            memory_bytes: 1 << 20,
            expiration_ms: 86_400_000,
            check_interval_ms: 600_000,
        },
        max_lag_ms: random.u64(300..2_000),
        link_bytes: if random.bool() { 0 } else { 16 << 20 },
        max_batch_bytes: 250_000,
        min_spliced_bytes: 500,
        reads: 2,
        move_bytes_per_second: 500_000,
        pacers: pacers.clone(),
    }
}
