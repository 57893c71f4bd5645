//! The partitions that one shard owns: Kafka's rules for writing and reading them, and their
//! replication, over the shard's [`Store`]. Only the owner ever touches them.
//!
//! This is a state machine. It is given metadata, requests, bytes from peers and the time, and leaves
//! its answers in an [`Outbox`] for the shard to deliver, so the simulator runs it too.
//!
//! | File | Does |
//! |---|---|
//! | `roles` | Follows the metadata: which logs there are, and which are led here |
//! | `append`, `read`, `watch` | Serves clients |
//! | `own` | Serves this shard's coordinators |
//! | `commit` | Moves the high watermark, and asks for changes of the ISR |
//! | `outbound`, `sessions`, `catch_up` | A leader's side of its links |
//! | `inbound`, `follow` | A follower's side |
//! | `enrolment`, `markers`, `post` | Begins and ends transactions, on their coordinators' word |
//! | `upkeep` | Decides when logs expire and are compacted |
//! | `scrub` | Paces the check of stored batches |
//! | `borrow`, `lend` | Gets a damaged range from another replica, and gives one |
//! | `traffic` | Counts what clients write and read |
//! | `start` | Replicates a log's start, and has a follower begin again |

mod append;
mod borrow;
mod catch_up;
mod commit;
mod enrolment;
mod follow;
mod inbound;
mod lend;
mod markers;
mod outbound;
mod own;
mod post;
mod producer_room;
mod read;
mod reading;
mod roles;
mod scrub;
mod sessions;
mod start;
#[cfg(test)]
mod tests;
mod throttle;
mod traffic;
mod upkeep;
mod watch;

use std::collections::VecDeque;
use std::hash::Hash;
use std::sync::Arc;
use std::task::{Context, Poll};

use dhara_storage::disk::Disk;
use dhara_storage::{
    Allowance, Compaction, Counters, Error, Event, LogId, LogKey, Offsets, Retention, Rolling,
    Store,
};
use kafka_protocol::ResponseError;
use rustc_hash::FxHashMap;
use slotmap::SecondaryMap;
use uuid::Uuid;

pub use self::append::{Acks, Append, AppendResult, Appended};
pub use self::enrolment::Claim;
pub use self::outbound::Dial;
pub use self::own::{Lead, OwnLogs};
pub use self::producer_room::ProducerLimits;
pub use self::read::{Bounds, Found, Position, Reach};
pub use self::scrub::Scrubbing;
pub use self::throttle::Pacers;
pub use self::traffic::{Led, Volume};
pub use self::upkeep::Intervals;
use crate::controller::Command;
use crate::link::{Envelope, LinkError, Output};
use crate::metadata::{Image, Topic};
use crate::replica::{Gaps, Leader, ReplicaState};

/// The shard that owns a partition. A node registers how many it has, so that a leader's shard can
/// dial the right one of a follower's.
pub fn owner(key: LogKey, shards: usize) -> usize {
    (key.topic.as_u128() as u32 as usize + key.partition.cast_unsigned() as usize) % shards
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    /// Never goes back. For deadlines.
    pub steady_ms: u64,
    /// Since the Unix epoch. For what is stored or sent.
    pub wall_ms: i64,
}

/// What the caller names a request by, to know its answer in the [`Outbox`].
pub trait Ticket: Copy + Eq + Hash {}

impl<T: Copy + Eq + Hash> Ticket for T {}

/// A partition, as a request names it.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub key: LogKey,
    /// The leader epoch that the client believes in, or -1.
    pub leader_epoch: i32,
}

impl From<LogKey> for Target {
    fn from(key: LogKey) -> Self {
        Self {
            key,
            leader_epoch: -1,
        }
    }
}

/// The settings of a topic that its logs act on.
#[derive(Clone, Copy, Debug)]
pub struct LogSettings {
    pub relaxed: bool,
    pub rolling: Rolling,
    pub log_append_time: bool,
    /// Each of these is there if `cleanup.policy` names it.
    pub retention: Option<Retention>,
    pub compaction: Option<Compaction>,
}

/// Works out a topic's settings. It is asked again when the topic or the node's live settings change.
pub type SettingsOf = Box<dyn Fn(&Image, &Topic) -> LogSettings>;

/// Who a shard is, and what it may use.
pub struct Setup {
    pub node: i32,
    pub shard: usize,
    pub shards: usize,
    pub settings_of: SettingsOf,
    pub allowance: Allowance,
    pub producers: ProducerLimits,
    pub intervals: Intervals,
    pub scrubbing: Scrubbing,
    /// The fewest aborted transactions that are moved from memory into a log together.
    pub aborts_per_page: usize,
    /// A follower that has lacked a record for this long leaves the ISR.
    pub max_lag_ms: u64,
    /// For what all links buffer.
    pub link_bytes: usize,
    /// The largest batch that the store has room for.
    pub max_batch_bytes: usize,
    /// A smaller chunk of a backlog is copied.
    pub min_spliced_bytes: usize,
    /// Disk reads in flight for followers that are behind.
    pub reads: usize,
    /// The rate of automatic moves, unless the metadata has another.
    pub move_bytes_per_second: u64,
    pub pacers: Pacers,
}

/// One connection to another node's shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LinkId {
    /// This shard leads, and dialled.
    Outbound(outbound::OutboundId),
    Inbound(inbound::InboundId),
}

/// One replica, as its own node sees it.
#[derive(Clone, Copy, Debug)]
pub struct Replica {
    pub offsets: Offsets,
    pub high_watermark: i64,
    /// The leader epoch, if it is the leader.
    pub leads_in: Option<i32>,
    pub is_in_sync: bool,
}

struct Partition {
    key: LogKey,
    leader_epoch: i32,
    role: Role,
    settings: LogSettings,
    watches: Vec<watch::WatchKey>,
    is_truncating: bool,
    /// Only a coordinator writes to it.
    is_own: bool,
    volume: Volume,
}

enum Role {
    Leader(Box<Leading>),
    /// Also while there is no leader.
    Follower(follow::Following),
}

struct Leading {
    replicas: Leader<sessions::Stream>,
    /// Appends that wait for the leader's own disk.
    unacknowledged: VecDeque<append::Waiter>,
    /// Appends that wait for the high watermark.
    uncommitted: VecDeque<append::Waiter>,
    /// Until then a producer that is new here must start at sequence zero.
    strict_until_ms: u64,
    gaps: Gaps,
    /// For markers, each with the offset that the high watermark must reach.
    receipts: Vec<(i64, Envelope)>,
    place: commit::Place,
}

impl Partition {
    fn leading(&mut self) -> Option<&mut Leading> {
        match &mut self.role {
            Role::Leader(leading) => Some(leading),
            Role::Follower(_) => None,
        }
    }
}

/// Answers and news for the shard to pass on.
pub struct Outbox<T> {
    pub produced: Vec<(T, Vec<AppendResult>)>,
    pub woken: Vec<T>,
    /// Deleted topics of which this shard has no files left, once each.
    pub removed: Vec<Uuid>,
    /// For the controller. Each is sent again until the metadata shows that it is not needed.
    pub commands: Vec<Command>,
    pub dials: Vec<Dial>,
    /// Each for one of this node's shards to [receive](Partitions::receive), perhaps this one.
    pub letters: Vec<(usize, Envelope)>,
    /// For this shard's transaction coordinator.
    pub for_coordinator: Vec<Envelope>,
    /// The latest trouble that an operator should know of.
    pub warning: Option<String>,
    pub shortage: Option<Error>,
}

pub struct Partitions<D: Disk, T> {
    setup: Setup,
    image: Arc<Image>,
    store: Store<D, ReplicaState>,
    /// Also has the logs that no metadata mentions. Those are kept and not served.
    ids: FxHashMap<LogKey, LogId>,
    served: SecondaryMap<LogId, Partition>,
    roles: roles::Roles,
    /// What the allowance knows of the store.
    awake_logs: usize,
    journal_growth_bytes: u64,
    produces: append::Produces<T>,
    producers: producer_room::ProducerRoom,
    watches: watch::Watches<T>,
    own: own::Own,
    commits: commit::Commits,
    outbound: outbound::Links<D::Handle>,
    reads: catch_up::Reads<D::Handle>,
    inbound: inbound::Links,
    rates: throttle::Rates,
    upkeep: upkeep::Upkeep,
    scrub: scrub::Scrub,
    borrowing: borrow::Borrowing,
    lending: lend::Lending,
    enrolments: enrolment::Enrolments,
    markers: markers::Markers,
    /// Of all partitions, also those that are gone.
    volume: Volume,
    events: Vec<Event>,
    pub outbox: Outbox<T>,
}

impl<D: Disk, T: Ticket> Partitions<D, T> {
    /// Nothing is served until [`Partitions::follow_image`].
    pub fn new(mut store: Store<D, ReplicaState>, setup: Setup) -> Self {
        if setup.scrubbing.bytes_per_second > 0 {
            store.begin_scrub();
        }
        Self {
            scrub: scrub::Scrub::new(setup.scrubbing),
            borrowing: Default::default(),
            lending: Default::default(),
            ids: store.logs().map(|(id, key)| (key, id)).collect(),
            producers: producer_room::ProducerRoom::new(&store, setup.producers),
            setup,
            image: Arc::default(),
            store,
            served: SecondaryMap::new(),
            roles: Default::default(),
            awake_logs: 0,
            journal_growth_bytes: 0,
            produces: Default::default(),
            watches: Default::default(),
            own: Default::default(),
            commits: Default::default(),
            outbound: Default::default(),
            reads: Default::default(),
            inbound: Default::default(),
            rates: Default::default(),
            upkeep: Default::default(),
            enrolments: Default::default(),
            markers: Default::default(),
            volume: Volume::default(),
            events: Vec::new(),
            outbox: Outbox {
                produced: Vec::new(),
                woken: Vec::new(),
                removed: Vec::new(),
                commands: Vec::new(),
                dials: Vec::new(),
                letters: Vec::new(),
                for_coordinator: Vec::new(),
                warning: None,
                shortage: None,
            },
        }
    }

    /// How many logs there are that no metadata mentions.
    pub fn unserved(&self) -> usize {
        self.ids.len() - self.served.len()
    }

    /// Finds a replica that can be read, in the epoch that the client believes in.
    fn find_replica(&self, target: Target) -> Result<(LogId, &Partition), ResponseError> {
        let id = self.ids.get(&target.key).copied();
        let (id, partition) = (id.and_then(|id| Some((id, self.served.get(id)?))))
            .filter(|(_, partition)| !partition.is_truncating)
            .ok_or(ResponseError::NotLeaderOrFollower)?;
        match target.leader_epoch {
            -1 => Ok((id, partition)),
            epoch if epoch < partition.leader_epoch => Err(ResponseError::FencedLeaderEpoch),
            epoch if epoch > partition.leader_epoch => Err(ResponseError::UnknownLeaderEpoch),
            _ => Ok((id, partition)),
        }
    }

    fn find_leader(&self, target: Target) -> Result<(LogId, &Leading), ResponseError> {
        let (id, partition) = self.find_replica(target)?;
        match &partition.role {
            Role::Leader(leading) => Ok((id, leading)),
            Role::Follower(_) => Err(ResponseError::NotLeaderOrFollower),
        }
    }

    fn tell_allowance(&mut self) {
        let allowance = &self.setup.allowance;
        let before = std::mem::replace(&mut self.awake_logs, self.store.awake_logs());
        if before != self.awake_logs {
            allowance.count_awake(self.awake_logs as i64 - before as i64);
        }
        let growth = self.store.journal_growth_bytes();
        let before = std::mem::replace(&mut self.journal_growth_bytes, growth);
        if before != growth {
            allowance.count_journal_growth(growth - before);
        }
    }

    /// Drives the disk and the links, and fills the outbox. Call it after any other call. An error
    /// is final, as for [`Store::poll`].
    pub fn poll(&mut self, cx: &mut Context<'_>, now: Now) -> Result<(), Error> {
        (self.store).set_spare_bytes(self.setup.allowance.spare_bytes());
        self.expire_produces(now);
        self.review_replicas(now);
        self.review_enrolments(now);
        self.review_borrowing(now);
        self.pace_scrub(now);
        if self.keep_up(cx, now) {
            cx.waker().wake_by_ref();
        }
        let mut events = std::mem::take(&mut self.events);
        loop {
            self.store.poll(cx, now.steady_ms, &mut events)?;
            (events.drain(..)).for_each(|event| self.handle_event(event, now));
            if self.keeps_room_for_own(cx) || !(self.release_markers(now) || self.share_room(now)) {
                break;
            }
        }
        self.events = events;
        self.catch_up(cx, now);
        self.lend(cx, now);
        self.tend_links(now);
        self.tell_allowance();
        if self.producers.sweep(&mut self.store, now) || self.roles.take_is_unpolled() {
            cx.waker().wake_by_ref();
        }
        Ok(())
    }

    fn handle_event(&mut self, event: Event, now: Now) {
        match event {
            Event::Advanced(id) => self.handle_advanced(id, now),
            Event::Truncated(id) => self.handle_truncated(id, now),
            Event::Trimmed(id) => self.report_start(id),
            Event::Purged(id) => self.handle_purged(id, now),
            Event::Compacted(id, outcome) => self.handle_compacted(id, outcome, now),
            Event::Wanted(id, want) => self.handle_wanted(id, want, now),
            Event::Deleted(key) => self.handle_removed(key, now),
            Event::Starved(error) => {
                self.setup.allowance.report_starved();
                self.outbox.shortage = Some(error);
            }
        }
    }

    /// Gives the room that the store has made to clients and to leaders in turn, and says whether
    /// anything was appended.
    fn share_room(&mut self, now: Now) -> bool {
        let peers_first = self.inbound.has_first_turn;
        let has_appended = !(peers_first && self.release_inbound(now)) && self.release_held(now);
        if !peers_first {
            self.release_inbound(now);
        }
        self.inbound.has_first_turn |= has_appended;
        has_appended
    }

    /// When to call [`Partitions::poll`] at the latest.
    pub fn next_deadline_ms(&self) -> Option<u64> {
        let deadlines = [
            self.store.next_deadline_ms(),
            self.produces.next_deadline_ms(),
            self.producers.next_deadline_ms(),
            self.commits.next_deadline_ms(),
            self.outbound.next_deadline_ms(),
            self.reads.next_deadline_ms(),
            self.inbound.next_deadline_ms(),
            self.upkeep.next_deadline_ms(),
            self.enrolments.next_deadline_ms(),
            self.scrub.next_deadline_ms(),
            self.borrowing.next_deadline_ms(),
        ];
        deadlines.into_iter().flatten().min()
    }

    /// What to send on a link next, or none once it is to be closed. Ask again only when the last
    /// has been sent: that is what bounds it.
    pub fn poll_output(
        &mut self,
        link: LinkId,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Output<D::Handle>>> {
        match link {
            LinkId::Outbound(link) => self.poll_pushes(link, cx),
            LinkId::Inbound(link) => self.poll_replies(link, cx),
        }
    }

    /// Takes whole messages off the front of `input`. Ready, with the least that `input` must then
    /// hold, when it needs more. While it is pending, nothing more should be read from the link.
    pub fn poll_input(
        &mut self,
        link: LinkId,
        cx: &mut Context<'_>,
        input: &mut &[u8],
        now: Now,
    ) -> Poll<Result<usize, LinkError>> {
        match link {
            LinkId::Outbound(link) => Poll::Ready(self.take_replies(link, input, now)),
            LinkId::Inbound(link) => self.take_pushes(link, cx, input, now),
        }
    }

    /// Takes in that a link's connection has ended, or could not be made.
    pub fn handle_broken(&mut self, link: LinkId, now: Now) {
        match link {
            LinkId::Outbound(link) => self.break_outbound(link, now),
            LinkId::Inbound(link) => self.break_inbound(link),
        }
    }

    /// Gives up every role, and puts the logs to rest.
    pub fn close(&mut self, now: Now) {
        self.give_up_roles(now);
        self.store.close();
    }

    pub fn is_settled(&self) -> bool {
        self.produces.is_empty() && self.store.is_settled()
    }

    /// The size of this shard's replica of a partition, if it has one.
    pub fn log_bytes(&self, key: LogKey) -> Option<u64> {
        Some(self.store.log_bytes(*self.ids.get(&key)?))
    }

    /// How this shard's replica of a partition stands, if it has one.
    pub fn describe(&self, key: LogKey) -> Option<Replica> {
        let id = *self.ids.get(&key)?;
        let (leads_in, is_in_sync) = match self.served.get(id).map(|it| (&it.role, it.leader_epoch))
        {
            Some((Role::Leader(_), epoch)) => (Some(epoch), true),
            Some((Role::Follower(following), _)) => (None, following.is_in_sync),
            None => (None, false),
        };
        Some(Replica {
            offsets: self.store.offsets(id),
            high_watermark: self.store.state(id).high_watermark,
            leads_in,
            is_in_sync,
        })
    }

    /// See [`Store::memory_bytes`].
    pub fn tail_bytes(&self) -> usize {
        self.store.memory_bytes()
    }

    pub fn counters(&self) -> Counters {
        self.store.counters()
    }
}
