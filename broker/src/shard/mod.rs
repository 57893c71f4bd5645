//! A shard: one pinned thread with its own rings, memory budgets, partitions and connections.
//!
//! Shards share nothing that they would have to lock. Work for another shard's partition crosses
//! the bus as a [call](calls). No borrow of a shard's state lives across an `.await`.

mod accept;
pub mod calls;
mod connection;
mod coordinators;
mod introduce;
mod link;
mod login;
mod message;
mod pulse;
mod reads;
mod run;
mod setup;
mod signal;
mod topics;
mod visit;
mod warnings;

use std::cell::{Cell, RefCell, RefMut};
use std::fmt;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use dhara_net::budget::Budget;
use dhara_net::bus::Endpoint;
use dhara_net::server::Pipes;
use dhara_replication::controller::{Command, Outcome};
use dhara_replication::metadata::Image;
use dhara_replication::partitions::{self, Partitions};
use dhara_storage::LogKey;
use dhara_storage::disk::{Ring, UringDisk};
use kafka_protocol::ResponseError;
use rustc_hash::FxHashMap;

pub use self::accept::HOST_SHARD;
use self::calls::Call;
pub use self::coordinators::Backoff;
pub use self::message::{Message, Places, ToConsensus, ToMain};
pub use self::pulse::Soundness;
pub use self::run::{Node, Start, run};
use self::signal::{Latch, Signal};
pub use self::topics::{Served, TopicId};
pub use self::visit::Visit;
use self::warnings::Warnings;
use crate::access::door::Ticket;
use crate::api::fetch::Sessions;
use crate::clock;
use crate::coordinator::Coordinators;
use crate::executor::Background;
use crate::inspect;

/// A shard's allowances, in the order in which a request takes them, so none can deadlock.
pub struct Budgets {
    /// Requests as they came off the wire.
    pub frames: Budget,
    /// Decoded requests, and replies until they are sent. Taken by overdraft.
    pub work: Budget,
    /// Batches that were recompressed, until they are answered. Taken by overdraft.
    pub recompressed: Budget,
    /// As `work`, for fetches, which wait, and must not make other requests wait with them.
    pub polls: Budget,
    /// The same for fetches of many partitions, which must not make small ones wait.
    pub wide_polls: Budget,
    /// Records copied for fetches, until they are sent.
    pub fetched: Budget,
    /// Turns at gathering a reply whose size follows the node's state, and not its request.
    pub listings: Budget,
    /// Disk reads in flight, each of which holds a descriptor.
    reads: Budget,
    /// Spliced reads that rest, one after another.
    rests: Budget,
    /// Jobs for the login thread.
    logins: Budget,
}

#[derive(Default)]
struct Counters {
    spliced_bytes: Cell<u64>,
    spliced_to_followers: Cell<u64>,
    bus_messages: Cell<u64>,
}

pub struct Shard {
    pub number: usize,
    pub node: Arc<Node>,
    pub budgets: Budgets,
    pub pipes: Pipes,
    pub sessions: RefCell<Sessions>,
    ring: Ring,
    disk: UringDisk,
    pub background: Background,
    bus: RefCell<Endpoint<Message>>,
    bus_signal: Signal,
    calls: RefCell<calls::Calls>,
    partitions: RefCell<Partitions<UringDisk, Call>>,
    /// Raised for the coordinators too.
    partitions_signal: Signal,
    coordinators: RefCell<Coordinators<Call>>,
    topics: RefCell<topics::Topics>,
    producer_ids: RefCell<Range<i64>>,
    /// Spliced since the last rest.
    unrested_bytes: Cell<usize>,
    is_stopping: Cell<bool>,
    counters: Counters,
    tally: RefCell<pulse::Tally>,
    /// Used only on [`HOST_SHARD`].
    pub inspection: inspect::Sockets,
    /// Used only on [`HOST_SHARD`].
    lobby: accept::Lobby,
    /// Each closes one of this shard's connections.
    evictions: RefCell<FxHashMap<Ticket, Rc<Latch>>>,
    complaints: Warnings,
    /// Apart, so that neither kind can crowd the other out of the log.
    refusals: Warnings,
}

impl Shard {
    pub fn owner(&self, key: LogKey) -> usize {
        partitions::owner(key, self.node.places.shards)
    }

    /// This shard's partitions. Whatever is done to them is followed up once the tasks that are
    /// runnable now have run, so their appends share one commit.
    pub fn partitions(&self) -> RefMut<'_, Partitions<UringDisk, Call>> {
        self.partitions_signal.raise();
        self.partitions.borrow_mut()
    }

    pub fn may_be_cut_off(&self) -> bool {
        self.node.may_be_cut_off.load(Ordering::Relaxed)
    }

    /// A node that is cut off may have been replaced, and a client that knows nothing of leader
    /// epochs may come back from its successor. Told that it is wrong, it would skip or repeat records.
    pub fn hedge(&self, error: ResponseError) -> ResponseError {
        use ResponseError::{NotLeaderOrFollower, OffsetOutOfRange, OutOfOrderSequenceNumber};
        match error {
            OffsetOutOfRange | OutOfOrderSequenceNumber if self.may_be_cut_off() => {
                NotLeaderOrFollower
            }
            error => error,
        }
    }

    /// Logs a warning that clients can cause, at a bounded rate.
    pub fn complain(&self, what: fmt::Arguments<'_>) {
        self.complaints.warn(what);
    }

    /// The same for a refused login or a denied request.
    pub fn note_refusal(&self, what: fmt::Arguments<'_>) {
        self.refusals.warn(what);
    }

    /// The newest metadata that this shard shows.
    pub fn image(&self) -> Arc<Image> {
        Arc::clone(&self.topics.borrow().image)
    }

    /// Hands a command to the controller. Resolves once this node's shards have applied the change.
    fn submit(self: &Rc<Self>, command: Command) -> calls::Answer<Outcome> {
        let (responder, answer) = self.open_call();
        self.tell_consensus(ToConsensus::Command(command, responder));
        answer
    }

    fn send(&self, to: usize, message: Message) {
        if to < self.node.places.shards {
            self.counters.bus_messages.update(|count| count + 1);
        }
        self.bus.borrow_mut().send(to, message);
        self.bus_signal.raise();
    }

    pub fn tell_consensus(&self, message: ToConsensus) {
        let (to, message) = self.node.places.to_consensus(message);
        self.send(to, message);
    }

    fn tell_main(&self, message: ToMain) {
        let (to, message) = self.node.places.to_main(message);
        self.send(to, message);
    }

    /// Takes no more requests, and puts the logs to rest.
    pub fn stop(&self) {
        self.is_stopping.set(true);
        self.partitions().close(clock::now());
    }

    pub fn log_counters(&self) {
        let store = self.partitions.borrow().counters();
        tracing::info!(
            direct_bytes = store.direct_bytes,
            drained_bytes = store.drained_bytes,
            journal_bytes = store.journal_bytes,
            journal_frames = store.journal_frames,
            journal_lengthenings = store.journal_lengthenings,
            checkpoints = store.checkpoints,
            cached_read_bytes = store.cached_read_bytes,
            disk_read_bytes = store.disk_read_bytes,
            expired_bytes = store.expired_bytes,
            cleaner_read_bytes = store.cleaner_read_bytes,
            cleaner_written_bytes = store.cleaner_written_bytes,
            spliced_bytes = self.counters.spliced_bytes.get(),
            spliced_to_followers = self.counters.spliced_to_followers.get(),
            bus_messages = self.counters.bus_messages.get(),
            "shard {} counters",
            self.number
        );
        self.tell_main(ToMain::Counted);
    }
}
