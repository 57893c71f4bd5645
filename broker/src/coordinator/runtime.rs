//! One coordinator on one shard: a seat for each partition of its topic that the shard leads.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Poll};

use dhara_replication::metadata::{Image, Topic};
use dhara_replication::partitions::{Lead, Now, OwnLogs, owner};
use dhara_storage::LogKey;
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::seat::{Answers, Seat};
use super::{Denial, Surroundings, Table};

/// About two milliseconds of work.
const EFFORT: usize = 300_000;
/// After a read that failed, or while a log that is to be led here is still being cut.
const RETRY_MS: u64 = 100;

/// A request that was not taken, and why.
pub type Returned<R> = (Denial, Box<R>);

type BatchLimit = Box<dyn Fn(&Image, &Topic) -> usize>;

pub struct Setup {
    pub node: i32,
    pub shard: usize,
    pub shards: usize,
    /// How long an answer waits for its records to commit.
    pub commit_timeout_ms: u64,
    pub memory_bytes: usize,
    /// The largest batch that a topic takes.
    pub max_batch_bytes: BatchLimit,
}

/// `T` is what the caller names a request by.
pub struct Runtime<B: Table, T> {
    setup: Setup,
    pub around: Surroundings<B::Own>,
    /// The partitions that the metadata has this shard lead.
    appointed: Vec<LogKey>,
    max_batch_bytes: usize,
    seats: BTreeMap<LogKey, Seat<B, T>>,
    /// The seat that was read for last, and whether that read is still under way.
    reading: Option<(LogKey, bool)>,
    read_again_ms: u64,
    /// Something may be waiting for a log, so every poll has to look.
    is_watching: bool,
    due_ms: Option<u64>,
    /// For the caller to deliver.
    pub answers: Answers<B, T>,
}

/// Where a group or a transactional id lives, by the hash that Kafka uses, which is Java's for a string.
pub fn partition_of(id: &str, partitions: usize) -> i32 {
    let hash = (id.encode_utf16()).fold(0_i32, |hash, unit| {
        hash.wrapping_mul(31).wrapping_add(unit.into())
    });
    (hash.checked_abs().unwrap_or(0) as usize % partitions) as i32
}

/// The same as a log of a coordinator's topic, unless this node has yet to hear of that.
pub fn log_of(image: &Image, topic: &str, id: &str) -> Option<LogKey> {
    let topic = image.topic_by_name(topic)?;
    Some(LogKey {
        topic: topic.id,
        partition: partition_of(id, topic.partitions.len()),
    })
}

impl<B: Table, T> Runtime<B, T> {
    pub fn new(setup: Setup, own: B::Own) -> Self {
        Self {
            around: Surroundings {
                own,
                free_bytes: setup.memory_bytes as isize,
                reserve_bytes: setup.memory_bytes / 3,
                effort: EFFORT,
                warning: None,
            },
            setup,
            appointed: Vec::new(),
            max_batch_bytes: 0,
            seats: BTreeMap::new(),
            reading: None,
            read_again_ms: 0,
            is_watching: false,
            due_ms: None,
            answers: Vec::new(),
        }
    }

    /// Takes in new metadata, in which the topics in `changed` differ from the last.
    pub fn follow_image(&mut self, image: Arc<Image>, changed: &[Uuid], now: Now) {
        let Setup {
            node,
            shard,
            shards,
            ..
        } = self.setup;
        self.appointed.clear();
        if let Some(topic) = image.topic_by_name(B::TOPIC) {
            let led = (0..)
                .zip(&topic.partitions)
                .filter(|(_, it)| it.leader == node);
            let keys = led.map(|(partition, _)| LogKey {
                topic: topic.id,
                partition,
            });
            (self.appointed).extend(keys.filter(|key| owner(*key, shards) == shard));
            self.max_batch_bytes = (self.setup.max_batch_bytes)(&image, topic);
        }
        let tables = self.seats.values_mut().map(|seat| &mut seat.table);
        B::follow_image(&mut self.around.own, image, changed, tables, now);
        (self.is_watching, self.due_ms) = (true, Some(now.steady_ms));
    }

    /// The seat for the epoch in which a log is led here now, if it is.
    fn seat(&mut self, key: LogKey, logs: &impl OwnLogs, now: Now) -> Option<Lead> {
        let lead = logs.lead(key);
        if (self.seats.get(&key)).is_some_and(|seat| lead.is_none_or(|it| !seat.holds(it, now))) {
            let seat = self.seats.remove(&key).expect("just seen");
            seat.vacate(&mut self.around, &mut self.answers);
        }
        let lead = lead?;
        let seat = self
            .seats
            .entry(key)
            .or_insert_with(|| Seat::new(key, lead));
        seat.table.books_mut().writer.max_batch_bytes = self.max_batch_bytes;
        Some(lead)
    }

    /// Takes a request for an id that lives in `key`, to answer it later, or gives it back.
    pub fn submit(
        &mut self,
        (key, id): (LogKey, &StrBytes),
        request: B::Request,
        asker: T,
        logs: &impl OwnLogs,
        now: Now,
    ) -> Result<(), Returned<B::Request>> {
        self.is_watching = true;
        let Some(lead) = self.seat(key, logs, now) else {
            return Err((ResponseError::NotCoordinator.into(), request.into()));
        };
        let seat = self.seats.get_mut(&key).expect("led here");
        if let Err(denial) = seat.check(B::is_read(&request), lead, now) {
            return Err((denial, request.into()));
        }
        seat.handle(id, request, asker, &mut self.around, now);
        Ok(())
    }

    /// Takes in that markers wait for a log, which may be another coordinator's.
    pub fn note_markers(&mut self, key: LogKey) {
        if let Some(seat) = self.seats.get_mut(&key) {
            (seat.has_markers, self.is_watching) = (true, true);
        }
    }

    pub fn list(&mut self, logs: &impl OwnLogs, now: Now) -> Result<Vec<B::Listed>, Denial> {
        self.is_watching = true;
        let mut listed = Vec::new();
        for key in self.appointed.clone() {
            let lead = self
                .seat(key, logs, now)
                .ok_or(ResponseError::CoordinatorLoadInProgress)?;
            let seat = self.seats.get_mut(&key).expect("led here");
            seat.check(true, lead, now)?;
            listed.extend(seat.table.list());
        }
        Ok(listed)
    }

    /// Those that are loaded, with changes that may not have committed yet.
    pub fn tables(&self) -> impl Iterator<Item = &B> {
        let loaded = self.seats.values().filter(|seat| seat.is_loaded());
        loaded.map(|seat| &seat.table)
    }

    /// Call it after any other call, and whenever the logs may have moved.
    pub fn poll(&mut self, logs: &mut impl OwnLogs, cx: &mut Context<'_>, now: Now) {
        let is_due = self.due_ms.is_some_and(|due_ms| due_ms <= now.steady_ms);
        if !is_due && !self.is_watching {
            return;
        }
        self.around.effort = EFFORT;
        let mut retry_ms = self.due_ms.filter(|_| !is_due);
        if is_due {
            for key in Vec::from_iter(self.seats.keys().chain(&self.appointed).copied()) {
                if self.seat(key, logs, now).is_none() && self.appointed.contains(&key) {
                    retry_ms = Some(now.steady_ms + RETRY_MS);
                }
            }
        }
        self.load(logs, cx, now);
        let mut lost = Vec::new();
        for (&key, seat) in &mut self.seats {
            let has_alarm = (seat.table.books().alarms.next_ms())
                .is_some_and(|it| seat.due_ms.is_none_or(|set| it < set));
            if is_due || has_alarm || seat.is_watching() {
                match logs.lead(key).filter(|lead| seat.holds(*lead, now)) {
                    Some(lead) => seat.poll(
                        (logs, lead),
                        (&mut self.around, self.setup.commit_timeout_ms),
                        &mut self.answers,
                        cx,
                        now,
                    ),
                    None => lost.push(key),
                }
            }
        }
        for key in lost {
            self.seat(key, logs, now);
            retry_ms = Some(now.steady_ms);
        }
        self.is_watching = self.seats.values().any(Seat::is_watching);
        self.due_ms = self
            .seats
            .values()
            .filter_map(|seat| seat.due_ms)
            .chain(retry_ms)
            .min();
        self.around.effort = EFFORT;
    }

    /// Replays a chunk of one log. The logs take turns, so that a long one holds up no other.
    fn load(&mut self, logs: &mut impl OwnLogs, cx: &mut Context<'_>, now: Now) {
        if now.steady_ms < self.read_again_ms {
            return;
        }
        let wanted = |(key, seat): (&LogKey, &Seat<B, T>)| {
            let lead = seat.is_loading().then(|| logs.lead(*key))??;
            Some((
                *key,
                seat.wanted_offset(lead).filter(|_| seat.holds(lead, now))?,
            ))
        };
        let is_next = |(key, _): &(&LogKey, &Seat<B, T>)| {
            (self.reading).is_none_or(|(last, goes_on)| **key > last || (**key == last && goes_on))
        };
        let mut in_turn = self.seats.iter().filter(is_next).chain(&self.seats);
        let Some((key, offset)) = in_turn.find_map(wanted) else {
            return;
        };
        let read = logs.poll_read(key, offset, cx);
        self.reading = Some((key, read.is_pending()));
        match read {
            Poll::Pending => return,
            Poll::Ready(Ok(bytes)) => {
                (self.seats.get_mut(&key).expect("just seen")).load(&bytes, &mut self.around, now)
            }
            Poll::Ready(Err(error)) => {
                self.read_again_ms = now.steady_ms + RETRY_MS;
                self.around.warning = Some(format!(
                    "cannot load {}-{}: {error}",
                    B::TOPIC,
                    key.partition
                ));
            }
        }
        cx.waker().wake_by_ref();
    }

    /// When to call [`Runtime::poll`] at the latest.
    pub fn next_deadline_ms(&self) -> Option<u64> {
        self.due_ms
    }

    /// The latest trouble that an operator should know of.
    pub fn take_warning(&mut self) -> Option<String> {
        self.around.warning.take()
    }
}
