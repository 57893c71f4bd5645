//! The partitions that one shard owns: Kafka's rules for writing and reading them, over the shard's
//! [`Store`]. Only the owner ever touches them.
//!
//! This is a state machine. It is given requests and the time, and leaves its answers in an
//! [`Outbox`] for the shard to deliver, so tests run it on a simulated disk.

mod append;
mod producer_room;
mod read;
#[cfg(test)]
mod tests;
mod watch;

use std::collections::VecDeque;
use std::task::Context;

use dhara_replication::metadata::Topic;
use dhara_replication::replica::ReplicaState;
use dhara_storage::disk::Disk;
use dhara_storage::{Allowance, Counters, Error, Event, LogId, LogKey, Rolling, Store};
use kafka_protocol::ResponseError;
use rustc_hash::FxHashMap;
use slotmap::SecondaryMap;
use uuid::Uuid;

pub use self::append::{Append, AppendResult};
pub use self::producer_room::ProducerLimits;
pub use self::read::{Found, Position};
use crate::clock::Now;
use crate::config::TopicSettings;
use crate::shard::calls::Responder;

/// The shard that owns a partition. This is the node's private choice, made anew at each start.
pub fn owner(key: LogKey, shards: usize) -> usize {
    (key.topic.as_u128() as u32 as usize + key.partition.cast_unsigned() as usize) % shards
}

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

struct Partition {
    leader_epoch: i32,
    rolling: Rolling,
    log_append_time: bool,
    unacknowledged: VecDeque<append::Waiter>,
    watches: Vec<watch::WatchKey>,
    /// Until then a producer that is new here must start at sequence zero.
    strict_until_ms: u64,
}

/// Answers and news for the shard to pass on.
#[derive(Default)]
pub struct Outbox {
    pub produced: Vec<(Responder<Vec<AppendResult>>, Vec<AppendResult>)>,
    pub woken: Vec<Responder<()>>,
    /// Topics of which this shard has no files left.
    pub removed: Vec<Uuid>,
    pub shortage: Option<Error>,
}

pub struct Partitions<D: Disk> {
    store: Store<D, ReplicaState>,
    /// Also has the logs that no metadata mentions. Those are kept and not served.
    ids: FxHashMap<LogKey, LogId>,
    served: SecondaryMap<LogId, Partition>,
    /// How many logs of each deleted topic still have files.
    removing: FxHashMap<Uuid, usize>,
    allowance: Allowance,
    /// How many logs `allowance` knows to be awake.
    awake_logs: usize,
    produces: append::Produces,
    producers: producer_room::ProducerRoom,
    watches: watch::Watches,
    events: Vec<Event>,
    pub outbox: Outbox,
}

impl<D: Disk> Partitions<D> {
    pub fn new(
        store: Store<D, ReplicaState>,
        allowance: Allowance,
        limits: ProducerLimits,
    ) -> Self {
        Self {
            ids: store.logs().map(|(id, key)| (key, id)).collect(),
            producers: producer_room::ProducerRoom::new(&store, limits),
            store,
            served: SecondaryMap::new(),
            removing: FxHashMap::default(),
            allowance,
            awake_logs: 0,
            produces: append::Produces::default(),
            watches: watch::Watches::default(),
            events: Vec::new(),
            outbox: Outbox::default(),
        }
    }

    /// Serves a new or changed topic's partitions, those for which `is_ours` holds.
    pub fn serve(
        &mut self,
        topic: &Topic,
        settings: &TopicSettings,
        is_ours: impl Fn(LogKey) -> bool,
    ) {
        for (index, described) in (0..).zip(&topic.partitions) {
            let key = LogKey {
                topic: topic.id,
                partition: index,
            };
            if !is_ours(key) {
                continue;
            }
            let id = *(self.ids.entry(key)).or_insert_with(|| self.store.create(key, &topic.name));
            self.store.set_relaxed(id, settings.relaxed);
            let earlier = self.served.remove(id);
            let (unacknowledged, watches, strict_until_ms) = earlier
                .map(|old| (old.unacknowledged, old.watches, old.strict_until_ms))
                .unwrap_or_default();
            let partition = Partition {
                leader_epoch: described.leader_epoch,
                rolling: Rolling {
                    segment_bytes: settings.segment_bytes,
                    segment_ms: settings.segment_ms,
                },
                log_append_time: settings.log_append_time,
                unacknowledged,
                watches,
                strict_until_ms,
            };
            self.served.insert(id, partition);
        }
    }

    /// Deletes this shard's logs of a topic that had `partitions` of them on all shards.
    pub fn delete(&mut self, topic: Uuid, partitions: usize) {
        for partition in 0..partitions as i32 {
            let Some(id) = self.ids.remove(&LogKey { topic, partition }) else {
                continue;
            };
            self.fail_waiters(id);
            self.wake_watches(id);
            self.served.remove(id);
            self.producers
                .account(self.store.state(id).producers.memory_bytes(), 0);
            self.store.delete(id);
            *self.removing.entry(topic).or_default() += 1;
        }
        if !self.removing.contains_key(&topic) {
            self.outbox.removed.push(topic);
        }
    }

    /// How many logs there are that no metadata mentions.
    pub fn unserved(&self) -> usize {
        self.ids.len() - self.served.len()
    }

    fn find(&self, target: Target) -> Result<LogId, ResponseError> {
        let id = self.ids.get(&target.key).copied();
        // The client was told of this topic, so it is being created or deleted.
        let (id, partition) = (id.and_then(|id| Some((id, self.served.get(id)?))))
            .ok_or(ResponseError::NotLeaderOrFollower)?;
        match target.leader_epoch {
            -1 => Ok(id),
            epoch if epoch < partition.leader_epoch => Err(ResponseError::FencedLeaderEpoch),
            epoch if epoch > partition.leader_epoch => Err(ResponseError::UnknownLeaderEpoch),
            _ => Ok(id),
        }
    }

    /// Drives the disk and fills the outbox. An error is final, as for [`Store::poll`].
    pub fn poll(&mut self, cx: &mut Context<'_>, now: Now) -> Result<(), Error> {
        self.store.set_spare_bytes(self.allowance.spare_bytes());
        let mut events = std::mem::take(&mut self.events);
        loop {
            self.store.poll(cx, now.steady_ms, &mut events)?;
            for event in events.drain(..) {
                match event {
                    Event::Advanced(id) => {
                        self.acknowledge(id);
                        self.wake_watches(id);
                    }
                    Event::Truncated(_) => {}
                    Event::Deleted(key) => self.handle_removed(key.topic),
                    Event::Starved(error) => {
                        self.allowance.report_starved();
                        self.outbox.shortage = Some(error);
                    }
                }
            }
            if !self.release_held(now) {
                break;
            }
        }
        self.events = events;
        let before = std::mem::replace(&mut self.awake_logs, self.store.awake_logs());
        if before != self.awake_logs {
            self.allowance
                .count_awake(self.awake_logs as i64 - before as i64);
        }
        self.expire_produces(now);
        if self.producers.sweep(&mut self.store, now) {
            cx.waker().wake_by_ref();
        }
        Ok(())
    }

    fn handle_removed(&mut self, topic: Uuid) {
        let left = self.removing.get_mut(&topic).expect("being deleted");
        *left -= 1;
        if *left == 0 {
            self.removing.remove(&topic);
            self.outbox.removed.push(topic);
        }
    }

    /// When to call [`Partitions::poll`] at the latest.
    pub fn next_deadline_ms(&self) -> Option<u64> {
        let deadlines = [
            self.store.next_deadline_ms(),
            self.produces.next_deadline_ms(),
            self.producers.next_deadline_ms(),
        ];
        deadlines.into_iter().flatten().min()
    }

    pub fn close(&mut self) {
        self.store.close();
    }

    pub fn is_settled(&self) -> bool {
        self.produces.is_empty() && self.store.is_settled()
    }

    pub fn counters(&self) -> Counters {
        self.store.counters()
    }
}
