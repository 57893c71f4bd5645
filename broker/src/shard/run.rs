//! A shard's thread: sets the shard up, and runs the tasks that drive its bus, its disk and its upkeep.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::net::TcpListener;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::task::Poll;
use std::time::Duration;

use anyhow::Result;
use dhara_net::budget::Budget;
use dhara_net::bus::Endpoint;
use dhara_net::reactor::Registered;
use dhara_net::server::{Listener, Pipes};
use dhara_replication::controller::UserChange;
use dhara_replication::link::Envelope;
use dhara_replication::metadata::Endpoint as ClientEndpoint;
use dhara_replication::partitions::{Outbox, Pacers, Partitions};
use dhara_replication::replica::ReplicaState;
use dhara_storage::disk::UringDisk;
use dhara_storage::{Allowance, Courtesy, DataFolder, Handover, Limits, Store};

use super::calls::{Call, Responder};
use super::{
    Budgets, HOST_SHARD, Message, Places, Shard, ToConsensus, ToMain, accept, introduce, setup,
};
use crate::api::fetch::Sessions;
use crate::clock;
use crate::config::Settings;
use crate::coordinator::Coordinators;
use crate::executor::{self, Background, Sleep};
use crate::inspect::Vitals;
use crate::serve::{Keyring, Sizing};

/// Enough to keep the login thread busy while a shard takes its turn.
const LOGIN_JOBS: usize = 16;
/// Each may hold a copy of much of the node's state, and one may be waiting for a coordinator.
const LISTINGS: usize = 4;

/// What all shards know. Only the keyring has locks, which no request takes.
pub struct Node {
    pub id: i32,
    pub settings: Settings,
    pub sizing: Sizing,
    pub places: Places,
    pub folder: DataFolder,
    pub allowance: Allowance,
    pub courtesy: Courtesy,
    pub pacers: Pacers,
    /// Whether every shard shows an image, and so can answer clients.
    pub is_serving: AtomicBool,
    /// Whether the node may have been replaced as a leader without hearing of it.
    pub may_be_cut_off: AtomicBool,
    /// Its listeners, as clients are told of them.
    pub endpoints: Vec<ClientEndpoint>,
    /// Whether ACLs are in force.
    pub authorizes: bool,
    pub keyring: Keyring,
    pub vitals: Vitals,
}

/// All that a shard starts from.
pub struct Start {
    pub number: usize,
    pub node: Arc<Node>,
    pub spin: Duration,
    /// The CPUs of its io_uring workers, if they are not its own.
    pub workers: Option<Vec<usize>>,
    pub bus: Endpoint<Message>,
    pub logs: Handover<ReplicaState>,
    /// This and the next are for [`HOST_SHARD`], which accepts connections for all.
    pub listeners: Vec<TcpListener>,
    pub first_user: Option<UserChange>,
}

/// Runs a shard on this thread until the process ends. It returns only if the shard cannot start.
pub fn run(start: Start) -> Result<()> {
    let host = Arc::clone(&start.node);
    executor::run_shard(start.spin, host.folder.ring_guard(), async |ring| {
        let Start { number, node, .. } = start;
        let sizing = node.sizing;
        if let Some(Err(error)) = start.workers.map(|cpus| ring.move_workers(&cpus)) {
            tracing::warn!("`io_workers` needs Linux 5.14, and has no effect here: {error}");
        }
        let disk = UringDisk::new(ring.clone(), node.folder.direct);
        let limits = Limits::within(sizing.tail_bytes, sizing.open_files);
        let mut store = Store::open(disk.clone(), start.logs, limits).await?;
        store.share_disk(node.courtesy.clone());
        let slots = node.settings.fetch_session_slots;
        let shard = Rc::new(Shard {
            number,
            budgets: Budgets {
                frames: Budget::new(sizing.frame_bytes),
                work: Budget::new(sizing.work_bytes),
                recompressed: Budget::new(sizing.work_bytes / 2),
                polls: Budget::new(sizing.poll_bytes),
                wide_polls: Budget::new(sizing.poll_bytes),
                fetched: Budget::new(sizing.fetched_bytes),
                listings: Budget::new(LISTINGS),
                reads: Budget::new(sizing.reads),
                rests: Budget::new(1),
                logins: Budget::new(LOGIN_JOBS),
            },
            pipes: Pipes::new(sizing.pipes),
            sessions: RefCell::new(Sessions::new(
                number,
                node.places.shards,
                slots,
                sizing.session_bytes,
                fastrand::u64(..),
            )),
            ring,
            disk,
            background: Background::create(),
            bus: RefCell::new(start.bus),
            bus_signal: Default::default(),
            calls: RefCell::default(),
            partitions: RefCell::new(Partitions::new(store, setup::of_partitions(&node, number))),
            partitions_signal: Default::default(),
            coordinators: RefCell::new(Coordinators::new(
                [sizing.group_bytes, sizing.transaction_bytes]
                    .map(|bytes| setup::of_coordinator(&node, number, bytes)),
                &node.settings,
                fastrand::u64(..),
            )),
            topics: RefCell::default(),
            producer_ids: RefCell::new(0..0),
            unrested_bytes: Cell::new(0),
            is_stopping: Cell::new(false),
            counters: Default::default(),
            tally: RefCell::default(),
            inspection: Default::default(),
            lobby: accept::Lobby::new(&node),
            evictions: RefCell::default(),
            complaints: Default::default(),
            refusals: Default::default(),
            node,
        });

        for (place, listener) in start.listeners.into_iter().enumerate() {
            executor::spawn(accept::run(
                Rc::clone(&shard),
                Listener::new(listener)?,
                place,
            ));
        }
        if number == HOST_SHARD {
            executor::spawn(introduce::run(Rc::clone(&shard), start.first_user));
        }
        executor::spawn(drive_partitions(Rc::clone(&shard)));
        shard.background.spawn(drive_background(Rc::clone(&shard)));
        drive_bus(&shard).await
    })
}

async fn drive_bus(shard: &Rc<Shard>) -> Result<()> {
    let doorbell = shard.bus.borrow().doorbell().try_clone_to_owned()?;
    let doorbell = Registered::doorbell(doorbell)?;
    let mut messages = Vec::new();
    loop {
        shard.bus.borrow_mut().receive(&mut messages);
        let is_busy = !messages.is_empty();
        for message in messages.drain(..) {
            match message {
                Message::Run(work) => work(shard),
                Message::Answer(key, value) => shard.calls.borrow_mut().deliver(key, value),
                Message::Consensus(_) | Message::Main(_) | Message::Login(_) => {
                    unreachable!("not for a shard")
                }
            }
        }
        shard.bus.borrow_mut().flush();
        // The tasks that those messages woke run first, so that what they send leaves together.
        if is_busy {
            futures_lite::future::yield_now().await;
            executor::yield_if_needed().await;
            continue;
        }
        let has_work = poll_fn(|cx| {
            shard.bus_signal.arm(cx);
            match shard.bus.borrow().prepare_to_wait() {
                true => Poll::Pending,
                false => Poll::Ready(()),
            }
        });
        futures_lite::future::or(doorbell.readable(), has_work).await;
    }
}

async fn drive_partitions(shard: Rc<Shard>) {
    let mut alarm: Option<(u64, Sleep)> = None;
    let mut has_stopped = false;
    let error = poll_fn(|cx| {
        let (mut partitions, now) = (shard.partitions.borrow_mut(), clock::now());
        if let Err(error) = partitions.poll(cx, now) {
            return Poll::Ready(error);
        }
        deliver(&shard, &mut partitions.outbox);
        let coordinators_due_ms = shard.poll_coordinators(&mut partitions, cx, now);
        if shard.is_stopping.get() && !has_stopped && partitions.is_settled() {
            has_stopped = true;
            shard.tell_main(ToMain::Stopped);
        }

        shard.partitions_signal.arm(cx);
        // An alarm that is too early is harmless, so it is set again only for an earlier deadline.
        if let Some(due_ms) = partitions
            .next_deadline_ms()
            .into_iter()
            .chain(coordinators_due_ms)
            .min()
            && alarm.as_ref().is_none_or(|(set_ms, _)| due_ms < *set_ms)
        {
            let wait = Duration::from_millis(due_ms.saturating_sub(now.steady_ms));
            alarm = Some((due_ms, executor::sleep(wait)));
        }
        if (alarm.take_if(|(_, timer)| Pin::new(timer).poll(cx).is_ready())).is_some() {
            cx.waker().wake_by_ref();
        }
        let dials = std::mem::take(&mut partitions.outbox.dials);
        let letters = std::mem::take(&mut partitions.outbox.letters);
        drop(partitions);
        pass_on(&shard, letters);
        dials.into_iter().for_each(|dial| shard.dial(dial));
        Poll::Pending
    })
    .await;
    shard.is_stopping.set(true);
    shard.tell_main(ToMain::Failed(error.into()));
}

/// Sockets and the disk are looked at after every slice, so a request waits for one at most.
async fn drive_background(shard: Rc<Shard>) {
    loop {
        let mut is_woken = false;
        poll_fn(|cx| {
            if std::mem::replace(&mut is_woken, true) {
                return Poll::Ready(());
            }
            if (shard.partitions.borrow_mut()).poll_background(cx, clock::now()) {
                shard.partitions_signal.raise();
            }
            Poll::Pending
        })
        .await;
        executor::give_way().await;
    }
}

/// Sends each of this node's shards its letters, in one message.
fn pass_on(shard: &Rc<Shard>, mut letters: Vec<(usize, Envelope)>) {
    letters.sort_by_key(|(to, _)| *to);
    while let Some(&(to, _)) = letters.last() {
        let own = letters.split_off(letters.partition_point(|(other, _)| *other < to));
        shard.tell(to, |owner| {
            let (mut partitions, now) = (owner.partitions(), clock::now());
            own.into_iter()
                .for_each(|(_, envelope)| partitions.receive(envelope, now));
        });
    }
}

fn deliver(shard: &Shard, outbox: &mut Outbox<Call>) {
    for (call, results) in outbox.produced.drain(..) {
        shard.respond(Responder::new(call), results);
    }
    (outbox.woken.drain(..)).for_each(|call| shard.respond(Responder::new(call), ()));
    (outbox.removed.drain(..)).for_each(|id| shard.tell_consensus(ToConsensus::Removed(id)));
    (outbox.commands.drain(..))
        .for_each(|command| shard.tell_consensus(ToConsensus::Tell(command)));
    if let Some(warning) = outbox.warning.take() {
        shard.complain(format_args!("{warning}"));
    }
    if let Some(error) = outbox.shortage.take() {
        tracing::debug!("a write waits: {error}");
    }
}
