//! The transactional ids of one partition of `__transaction_state`, each with one alarm.
//!
//! An id's changes between two ticks become one record, so a request that writes to many partitions
//! costs one. A decision is named by its record's offset, and so that record is never written again.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use dhara_replication::link::{Envelope, Letter};
use dhara_replication::metadata::Image;
use dhara_replication::partitions::{Lead, Now};
use dhara_storage::LogKey;
use dhara_storage::batch::{Header, Marker, Producer, Record, Stamp};
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::state::Outcome;
use super::{Listed, Partitions, Reply, Request, State, Status, TRANSACTIONS_TOPIC, record};
use crate::coordinator::{Books, Surroundings, Table, Ticket, keep};

const ID_BYTES: usize = 448;
const TOPIC_BYTES: usize = 192;
const PARTITION_BYTES: usize = 48;
/// What those take in a record, beside their names.
const STORED_BYTES: [usize; 3] = [192, 8, 4];
const FIRST_RETRY_MS: u64 = 100;
const MAX_RETRY_MS: u64 = 1_000;
/// How long a request waits for a transaction to end, before its client is told to try again.
const PATIENCE_MS: u64 = 2_000;
const MAX_WAITING: usize = 4_096;
/// An alarm's cost, in the effort's units.
const ALARM_EFFORT: usize = 1_000;

pub struct Own {
    pub image: Arc<Image>,
    pub id_expiration_ms: i64,
    /// For the caller to post.
    pub letters: Vec<Envelope>,
}

type Around = Surroundings<Own>;

/// The markers of a decision that is committed.
struct Marking {
    unmarked: BTreeSet<LogKey>,
    retry_ms: u64,
}

#[derive(Default)]
struct Entry {
    state: Option<State>,
    /// The offset of its last record.
    serial: i64,
    bytes: usize,
    is_unwritten: bool,
    /// These wait for the next tick, which knows their record.
    verdicts: Vec<(Ticket, Result<Producer, ResponseError>)>,
    /// Each with its deadline.
    waiting: VecDeque<(u64, Ticket, Request)>,
    marking: Option<Marking>,
    /// When it times out, expires or sends its markers again, unless that has yet to be worked out.
    due_ms: Option<u64>,
    alarm_ms: Option<u64>,
}

#[derive(Default)]
pub struct Ids {
    entries: BTreeMap<StrBytes, Box<Entry>>,
    alarms: BTreeSet<(u64, StrBytes)>,
    /// Those that have something to write or to answer.
    touched: BTreeSet<StrBytes>,
    /// Decisions that are not committed yet, by offset.
    deciding: BTreeMap<i64, StrBytes>,
    waiting: usize,
    books: Books<Reply>,
}

fn size_of_partitions(
    partitions: &Partitions,
    topic_bytes: usize,
    partition_bytes: usize,
) -> usize {
    (partitions
        .iter()
        .map(|(topic, all)| topic_bytes + topic.len() + partition_bytes * all.len()))
    .sum()
}

impl Entry {
    fn status(&self) -> Option<Status> {
        self.state.as_ref().map(|state| state.status)
    }

    fn is_ending(&self) -> bool {
        self.status().is_some_and(Status::is_ending)
    }

    fn memory_bytes(&self, id: &str) -> usize {
        (self.state.as_ref()).map_or(0, |it| {
            ID_BYTES + id.len() + size_of_partitions(&it.partitions, TOPIC_BYTES, PARTITION_BYTES)
        })
    }

    /// Follows a change of the state, which had this status.
    fn note_change(&mut self, before: Option<Status>) {
        self.is_unwritten = true;
        if (before, self.status()) != (Some(Status::Ongoing), Some(Status::Ongoing)) {
            self.due_ms = None;
        }
    }

    /// By the wall clock, since it may have begun on another node.
    fn work_out_due(&mut self, own: &Own, now: Now) {
        let Some(state) = self
            .state
            .as_ref()
            .filter(|it| self.due_ms.is_none() && !it.status.is_ending())
        else {
            return;
        };
        let (since_ms, span_ms) = match state.status {
            Status::Ongoing => (state.started_ms, state.timeout_ms.into()),
            _ => (state.updated_ms, own.id_expiration_ms),
        };
        let passed_ms = now
            .wall_ms
            .saturating_sub(since_ms)
            .clamp(0, span_ms.max(0));
        self.due_ms = Some(now.steady_ms + (span_ms - passed_ms).max(0) as u64);
    }

    /// Whether a request may add to the memory, and to the record.
    fn check_room(
        &self,
        id: &str,
        request: &Request,
        max_batch_bytes: usize,
        around: &mut Around,
    ) -> Result<(), ResponseError> {
        let needed_bytes = match (request, &self.state) {
            (Request::Init { .. }, None) => ID_BYTES + around.reserve_bytes,
            (
                Request::Add {
                    partitions,
                    is_check: false,
                    ..
                },
                Some(state),
            ) if !state.status.is_ending() && state.count_missing(partitions) > 0 => {
                let [base, topic, partition] = STORED_BYTES;
                let stored = [&state.partitions, partitions]
                    .map(|it| size_of_partitions(it, topic, partition));
                if base + id.len() + stored[0] + stored[1] > max_batch_bytes {
                    around.warning = Some(format!(
                        "the transaction of {id:?} has more partitions than max.message.bytes of {TRANSACTIONS_TOPIC} allows"
                    ));
                    return Err(ResponseError::TransactionAbortable);
                }
                size_of_partitions(partitions, TOPIC_BYTES, PARTITION_BYTES)
            }
            _ => return Ok(()),
        };
        if needed_bytes as isize <= around.free_bytes {
            return Ok(());
        }
        around.warning = Some(format!(
            "a request of the transactional id {id:?} is refused, since its shard's memory for transactions is spent. \
             Reuse ids, lower transactional.id.expiration.ms, or raise --memory"
        ));
        Err(ResponseError::CoordinatorNotAvailable)
    }

    fn judge(&mut self, request: &Request, now: Now) -> Result<Outcome, ResponseError> {
        match (request, &mut self.state) {
            (
                &Request::Init {
                    timeout_ms,
                    former,
                    spare_id,
                },
                none @ None,
            ) => {
                none.insert(State::new(spare_id, timeout_ms)).former = former;
                Ok(Outcome::Granted(true))
            }
            (_, None) => Err(ResponseError::InvalidProducerIdMapping),
            (
                &Request::Init {
                    timeout_ms,
                    former,
                    spare_id,
                },
                Some(state),
            ) => state.init(timeout_ms, former, spare_id),
            (
                Request::Add {
                    producer,
                    partitions,
                    is_check,
                },
                Some(state),
            ) => match is_check {
                true => state.verify(*producer, partitions),
                false => state.add(*producer, partitions, now.wall_ms),
            },
            (
                &Request::End {
                    producer,
                    commits,
                    bumps,
                    spare_id,
                },
                Some(state),
            ) => match bumps {
                true => state.end_and_bump(producer, commits, spare_id, now.wall_ms),
                false => state.end(producer, commits),
            },
            (Request::Marked(..) | Request::Describe, _) => unreachable!("it changes no state"),
        }
    }
}

impl Ids {
    /// The entry, which the next tick then looks at.
    fn touch(&mut self, id: &StrBytes) -> &mut Entry {
        let id = self
            .entries
            .get_key_value(id)
            .map_or_else(|| keep(id), |(id, _)| id.clone());
        self.touched.insert(id.clone());
        self.entries.entry(id).or_default()
    }

    fn account(&mut self, id: &StrBytes, around: &mut Around) {
        let entry = self.entries.get_mut(id).expect("touched");
        let before = std::mem::replace(&mut entry.bytes, 0);
        entry.bytes = entry.memory_bytes(id);
        self.books.memory_bytes = self.books.memory_bytes - before + entry.bytes;
        around.free_bytes += before as isize - entry.bytes as isize;
    }

    fn try_request(
        &mut self,
        id: &StrBytes,
        (deadline_ms, ticket, request): (u64, Ticket, Request),
        around: &mut Around,
        now: Now,
    ) {
        let (may_wait, max_batch_bytes) = (
            self.waiting < MAX_WAITING,
            self.books.writer.max_batch_bytes,
        );
        let entry = self.touch(id);
        let before = entry.status();
        let outcome = (entry.check_room(id, &request, max_batch_bytes, around))
            .and_then(|()| entry.judge(&request, now));
        if let Ok(Outcome::Granted(true) | Outcome::Waits(true)) = outcome {
            entry.note_change(before);
        }
        let verdict = match outcome {
            Ok(Outcome::Granted(_)) => Ok(entry.state.as_ref().expect("granted").producer),
            Ok(Outcome::Waits(_)) if may_wait => {
                entry.waiting.push_back((deadline_ms, ticket, request));
                self.waiting += 1;
                return self.account(id, around);
            }
            Ok(Outcome::Waits(_)) => Err(ResponseError::ConcurrentTransactions),
            Err(
                error @ (ResponseError::CoordinatorNotAvailable
                | ResponseError::ConcurrentTransactions),
            ) => Err(error),
            // A coordinator that has been replaced would fence a producer that it has not heard of. It
            // cannot commit a record, so that goes before a refusal.
            Err(error) if !entry.is_ending() => {
                entry.is_unwritten = true;
                Err(error)
            }
            Err(_) if !is_known_to_be_late(&request, entry) && may_wait => {
                entry.waiting.push_back((deadline_ms, ticket, request));
                self.waiting += 1;
                return;
            }
            Err(error) => Err(error),
        };
        entry.verdicts.push((ticket, verdict));
        self.account(id, around);
    }

    /// Ends a transaction whose markers are all committed, and goes on with what has waited for that.
    fn complete_if_marked(&mut self, id: &StrBytes, around: &mut Around, now: Now) {
        if (self.entries.get_mut(id))
            .is_none_or(|it| it.marking.take_if(|it| it.unmarked.is_empty()).is_none())
        {
            return;
        }
        let entry = self.touch(id);
        entry.state.as_mut().expect("ending").complete();
        entry.note_change(None);
        let waiting = std::mem::take(&mut entry.waiting);
        self.waiting -= waiting.len();
        self.account(id, around);
        waiting
            .into_iter()
            .for_each(|it| self.try_request(id, it, around, now));
    }

    /// Sends a committed decision to the partitions that have not said that they have it. A topic that
    /// this node does not know is deleted: whoever added it led here before.
    fn send_markers(
        &mut self,
        id: &StrBytes,
        (from, lead): (LogKey, Lead),
        around: &mut Around,
        now: Now,
    ) {
        let (entry, own) = (self.touch(id), &mut around.own);
        let state = entry.state.as_ref().expect("ending");
        let marking = entry.marking.get_or_insert_with(|| {
            let topics = (state.partitions.iter())
                .filter_map(|(name, all)| Some((own.image.topic_by_name(name)?.id, all)));
            let keys = topics.flat_map(|(topic, all)| {
                all.iter()
                    .map(move |&partition| LogKey { topic, partition })
            });
            Marking {
                unmarked: keys.collect(),
                retry_ms: 0,
            }
        });
        (marking.unmarked).retain(|key| {
            own.image
                .topic_by_id(key.topic)
                .is_some_and(|it| it.partition(key.partition).is_some())
        });
        let marker = Marker {
            producer: state.producer,
            commits: state.status == Status::PrepareCommit,
            stamp: Stamp {
                coordinator_epoch: lead.epoch,
                serial: entry.serial,
            },
        };
        let letter = Letter::Mark {
            id: id.as_str().into(),
            marker,
        };
        own.letters
            .extend(marking.unmarked.iter().map(|&to| Envelope {
                from,
                to,
                letter: letter.clone(),
            }));
        marking.retry_ms = (2 * marking.retry_ms).clamp(FIRST_RETRY_MS, MAX_RETRY_MS);
        entry.due_ms = Some(now.steady_ms + marking.retry_ms);
        self.complete_if_marked(id, around, now);
    }

    fn handle_alarm(&mut self, id: &StrBytes, log: (LogKey, Lead), around: &mut Around, now: Now) {
        let entry = self.touch(id);
        let (before, count) = (entry.status(), entry.waiting.len());
        entry.alarm_ms = None;
        while let Some((_, ticket, _)) = entry.waiting.pop_front_if(|it| it.0 <= now.steady_ms) {
            entry
                .verdicts
                .push((ticket, Err(ResponseError::ConcurrentTransactions)));
        }
        let given_up = count - entry.waiting.len();
        match (
            entry.due_ms.is_some_and(|it| it <= now.steady_ms),
            &mut entry.state,
        ) {
            (false, _) | (_, None) => {}
            (_, Some(state)) if state.status.is_ending() => self.send_markers(id, log, around, now),
            (_, Some(state)) if state.status == Status::Ongoing => {
                tracing::info!(
                    "the transaction of {id:?} is aborted, after its timeout of {} ms",
                    state.timeout_ms
                );
                state.fence(Some(state.producer));
                entry.note_change(before);
            }
            (_, state) => {
                *state = None;
                entry.note_change(before);
            }
        }
        self.waiting -= given_up;
        self.account(id, around);
    }

    /// Writes an entry if it has changed, gives its answers, and sets its alarm.
    fn settle(&mut self, id: StrBytes, lead: Lead, own: &Own, now: Now) {
        let (entry, writer) = (
            self.entries.get_mut(&id).expect("touched"),
            &mut self.books.writer,
        );
        if std::mem::take(&mut entry.is_unwritten) {
            if let Some(state) = entry.state.as_mut().filter(|_| entry.due_ms.is_none()) {
                state.updated_ms = now.wall_ms;
            }
            entry.serial = writer.end;
            writer.stage(&id, &entry.state);
            writer.seal(now.wall_ms);
        }
        if entry.is_ending() && entry.marking.is_none() {
            self.deciding.insert(entry.serial, id.clone());
        }
        let stamp = Stamp {
            coordinator_epoch: lead.epoch,
            serial: entry.serial,
        };
        for (ticket, verdict) in std::mem::take(&mut entry.verdicts) {
            let answer = verdict.map(|producer| Reply::Granted(producer, stamp));
            self.books
                .answers
                .push((entry.serial + 1, ticket, answer.map_err(Into::into)));
        }
        entry.work_out_due(own, now);
        let alarm_ms = (entry
            .due_ms
            .into_iter()
            .chain(entry.waiting.front().map(|it| it.0)))
        .min();
        let old_ms = std::mem::replace(&mut entry.alarm_ms, alarm_ms);
        if old_ms != alarm_ms {
            old_ms.map(|due_ms| self.alarms.remove(&(due_ms, id.clone())));
            self.alarms
                .extend(alarm_ms.map(|due_ms| (due_ms, id.clone())));
        }
        if entry.state.is_none() {
            self.entries.remove(&id);
        }
    }
}

/// Whether a request is from an epoch that has ended, whatever has happened since.
fn is_known_to_be_late(request: &Request, entry: &Entry) -> bool {
    let (&Request::Add { producer, .. }
    | &Request::End { producer, .. }
    | &Request::Init {
        former: Some(producer),
        ..
    }) = request
    else {
        return false;
    };
    (entry.state.as_ref())
        .is_some_and(|it| it.producer.id == producer.id && it.producer.epoch > producer.epoch)
}

impl Table for Ids {
    const TOPIC: &'static str = TRANSACTIONS_TOPIC;
    type Request = Request;
    type Reply = Reply;
    type Listed = Listed;
    type Own = Own;

    fn is_read(request: &Request) -> bool {
        matches!(request, Request::Marked(..) | Request::Describe)
    }

    fn follow_image<'a>(
        own: &mut Own,
        image: Arc<Image>,
        _: &[Uuid],
        _: impl Iterator<Item = &'a mut Self>,
        _: Now,
    ) {
        own.image = image;
    }

    fn books(&self) -> &Books<Reply> {
        &self.books
    }

    fn books_mut(&mut self) -> &mut Books<Reply> {
        &mut self.books
    }

    fn replay(&mut self, _: &Header, stored: &Record<'_>) -> Option<()> {
        let (id, state) = record::decode(stored)?;
        let mut entry = Entry {
            state,
            serial: stored.offset,
            ..Entry::default()
        };
        entry.bytes = entry.memory_bytes(&id);
        self.books.memory_bytes += entry.bytes;
        let old = match entry.state {
            Some(_) => self.entries.insert(id, entry.into()),
            None => self.entries.remove(&id),
        };
        self.books.memory_bytes -= old.map_or(0, |old| old.bytes);
        Some(())
    }

    /// Only an operator can have one written here, and it ends nothing.
    fn end_transaction(&mut self, _: &Marker) {}

    fn renew(&mut self, now: Now) {
        for (id, entry) in self
            .entries
            .iter_mut()
            .filter(|(_, it)| it.alarm_ms.is_none())
        {
            entry.alarm_ms = Some(now.steady_ms);
            self.alarms.insert((now.steady_ms, id.clone()));
        }
    }

    fn handle(
        &mut self,
        id: &StrBytes,
        request: Request,
        ticket: Ticket,
        around: &mut Around,
        now: Now,
    ) {
        let entry = self.entries.get_mut(id);
        let answer = match request {
            Request::Describe => {
                let described = entry.and_then(|it| {
                    let mut state = it.state.clone()?;
                    if let Some(marking) = &it.marking {
                        for (name, partitions) in &mut state.partitions {
                            let topic = around
                                .own
                                .image
                                .topic_by_name(name)
                                .map_or(Uuid::nil(), |it| it.id);
                            partitions.retain(|&partition| {
                                marking.unmarked.contains(&LogKey { topic, partition })
                            });
                        }
                    }
                    Some(Reply::Described(state.into()))
                });
                described.ok_or(ResponseError::TransactionalIdNotFound.into())
            }
            Request::Marked(key, serial) => {
                if let Some(marking) = entry
                    .filter(|it| it.serial == serial)
                    .and_then(|it| it.marking.as_mut())
                {
                    marking.unmarked.remove(&key);
                    self.complete_if_marked(id, around, now);
                }
                Ok(Reply::Noted)
            }
            request => {
                return self.try_request(
                    id,
                    (now.steady_ms + PATIENCE_MS, ticket, request),
                    around,
                    now,
                );
            }
        };
        self.books.answers.push((0, ticket, answer));
    }

    /// It goes on while nothing can commit, so that a full disk leaves no transaction open. Each
    /// then writes two records at most.
    fn tick(&mut self, log: (LogKey, Lead), around: &mut Around, now: Now) {
        while let Some(decision) =
            (self.deciding.first_entry()).filter(|it| *it.key() < log.1.high_watermark)
        {
            let id = decision.remove();
            self.send_markers(&id, log, around, now);
        }
        while around.effort > 0
            && self
                .next_deadline_ms()
                .is_some_and(|it| it <= now.steady_ms)
        {
            let (_, id) = self.alarms.pop_first().expect("just seen");
            self.handle_alarm(&id, log, around, now);
            around.effort = around.effort.saturating_sub(ALARM_EFFORT);
        }
        while let Some(id) = self.touched.pop_first() {
            self.settle(id, log.1, &around.own, now);
        }
        // After a load, they are committed already.
        if (self.deciding.first_key_value())
            .is_some_and(|(serial, _)| *serial < log.1.high_watermark)
        {
            self.tick(log, around, now);
        }
    }

    fn next_deadline_ms(&self) -> Option<u64> {
        self.alarms.first().map(|(due_ms, _)| *due_ms)
    }

    fn is_watching(&self) -> bool {
        !self.touched.is_empty() || !self.deciding.is_empty()
    }

    fn list(&self) -> impl Iterator<Item = Listed> {
        self.entries.iter().filter_map(|(id, entry)| {
            let state = entry.state.as_ref()?;
            Some(Listed {
                id: id.clone(),
                producer_id: state.producer.id,
                status: state.status,
                started_ms: state.started_ms,
            })
        })
    }
}
