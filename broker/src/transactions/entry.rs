//! One transactional id as its coordinator holds it: its state, what that costs in memory, the
//! requests that wait for it, and when it next has something to do by itself.

use std::collections::VecDeque;

use dhara_replication::metadata::Image;
use dhara_replication::partitions::{Lead, Now};
use dhara_storage::batch::{Producer, Stamp};
use kafka_protocol::ResponseError::{self, ConcurrentTransactions, CoordinatorNotAvailable};

use super::marking::Marking;
use super::state::Outcome;
use super::{Around, Partitions, Request, State, Status, TRANSACTIONS_TOPIC};
use crate::coordinator::Ticket;
use crate::coordinator::writer::Writer;

/// What an id and each of its topics and partitions take, beside their names.
struct Sizes {
    id_bytes: usize,
    topic_bytes: usize,
    partition_bytes: usize,
}

const IN_MEMORY: Sizes = Sizes {
    id_bytes: 448,
    topic_bytes: 192,
    partition_bytes: 48,
};
const IN_A_RECORD: Sizes = Sizes {
    id_bytes: 192,
    topic_bytes: 8,
    partition_bytes: 4,
};

impl Sizes {
    fn of_id(&self, id: &str, partitions: &Partitions) -> usize {
        self.id_bytes + id.len() + self.of_partitions(partitions)
    }

    fn of_partitions(&self, partitions: &Partitions) -> usize {
        let topics = partitions.iter();
        topics
            .map(|(topic, all)| self.topic_bytes + topic.len() + self.partition_bytes * all.len())
            .sum()
    }
}

/// A request that may change the state.
pub(super) struct Asked {
    /// It waits for a transaction to end until then.
    pub deadline_ms: u64,
    pub ticket: Ticket,
    pub request: Request,
}

/// The producer that a client goes on as, or why not.
type Verdict = Result<Producer, ResponseError>;

#[derive(Default)]
pub(super) struct Entry {
    pub state: Option<State>,
    /// The offset of its last record.
    pub serial: i64,
    pub bytes: usize,
    is_unwritten: bool,
    /// These wait for the next tick, which knows their record.
    pub verdicts: Vec<(Ticket, Verdict)>,
    pub waiting: VecDeque<Asked>,
    pub marking: Option<Marking>,
    /// When it times out, expires or sends its markers again, unless that has yet to be worked out.
    pub due_ms: Option<u64>,
    pub alarm_ms: Option<u64>,
}

impl Entry {
    fn status(&self) -> Option<Status> {
        self.state.as_ref().map(|state| state.status)
    }

    pub fn is_ending(&self) -> bool {
        self.status().is_some_and(Status::is_ending)
    }

    pub fn memory_bytes(&self, id: &str) -> usize {
        (self.state.as_ref()).map_or(0, |it| IN_MEMORY.of_id(id, &it.partitions))
    }

    /// Names its last record.
    pub fn stamp(&self, lead: Lead) -> Stamp {
        Stamp {
            coordinator_epoch: lead.epoch,
            serial: self.serial,
        }
    }

    /// As in Kafka, a partition is left out once it has its marker.
    pub fn describe(&self, image: &Image) -> Option<State> {
        let mut state = self.state.clone()?;
        if let Some(marking) = &self.marking {
            marking.retain_unmarked(&mut state.partitions, image);
        }
        Some(state)
    }

    /// Whether a request may add to the memory, and to the record.
    pub fn check_room(
        &self,
        id: &str,
        request: &Request,
        max_batch_bytes: usize,
        around: &mut Around,
    ) -> Result<(), ResponseError> {
        let needed_bytes = match (request, &self.state) {
            (Request::Init { .. }, None) => IN_MEMORY.id_bytes + around.reserve_bytes,
            (
                Request::Add {
                    partitions,
                    is_check: false,
                    ..
                },
                Some(state),
            ) if !state.status.is_ending() && state.count_missing(partitions) > 0 => {
                let stored_bytes = IN_A_RECORD.of_id(id, &state.partitions);
                if stored_bytes + IN_A_RECORD.of_partitions(partitions) > max_batch_bytes {
                    around.warning = Some(format!(
                        "the transaction of {id:?} has more partitions than max.message.bytes of {TRANSACTIONS_TOPIC} allows"
                    ));
                    return Err(ResponseError::TransactionAbortable);
                }
                IN_MEMORY.of_partitions(partitions)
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
        Err(CoordinatorNotAvailable)
    }

    /// Carries out a request if there is `room`. `None` has it wait until the transaction has ended.
    pub fn rule(
        &mut self,
        request: &Request,
        room: Result<(), ResponseError>,
        may_wait: bool,
        now: Now,
    ) -> Option<Verdict> {
        let before = self.status();
        let outcome = room.and_then(|()| self.judge(request, now));
        if let Ok(Outcome::Granted(true) | Outcome::Waits(true)) = outcome {
            self.note_change(before);
        }
        Some(match outcome {
            Ok(Outcome::Granted(_)) => Ok(self.state.as_ref().expect("granted").producer),
            Ok(Outcome::Waits(_)) if may_wait => return None,
            Ok(Outcome::Waits(_)) => Err(ConcurrentTransactions),
            Err(error @ (CoordinatorNotAvailable | ConcurrentTransactions)) => Err(error),
            // A coordinator that has been replaced would fence a producer that it has not heard of. It
            // cannot commit a record, so that goes before a refusal.
            Err(error) if !self.is_ending() => {
                self.is_unwritten = true;
                Err(error)
            }
            Err(_) if may_wait && !self.is_known_to_be_late(request) => return None,
            Err(error) => Err(error),
        })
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

    /// Whether a request is from an epoch that has ended, whatever has happened since.
    fn is_known_to_be_late(&self, request: &Request) -> bool {
        let (&Request::Add { producer, .. }
        | &Request::End { producer, .. }
        | &Request::Init {
            former: Some(producer),
            ..
        }) = request
        else {
            return false;
        };
        (self.state.as_ref())
            .is_some_and(|it| it.producer.id == producer.id && it.producer.epoch > producer.epoch)
    }

    /// Refuses the requests that have waited long enough, and gives their number.
    pub fn give_up_waiting(&mut self, now: Now) -> usize {
        let before = self.waiting.len();
        while let Some(asked) = self
            .waiting
            .pop_front_if(|it| it.deadline_ms <= now.steady_ms)
        {
            self.verdicts
                .push((asked.ticket, Err(ConcurrentTransactions)));
        }
        before - self.waiting.len()
    }

    /// Aborts the open transaction, or forgets an id that has none.
    pub fn time_out(&mut self, id: &str) {
        let before = self.status();
        match &mut self.state {
            None => return,
            Some(state) if state.status == Status::Ongoing => {
                tracing::info!(
                    "the transaction of {id:?} is aborted, after its timeout of {} ms",
                    state.timeout_ms
                );
                state.fence(Some(state.producer));
            }
            idle => *idle = None,
        }
        self.note_change(before);
    }

    /// Follows a change of the state, which had this status.
    pub fn note_change(&mut self, before: Option<Status>) {
        self.is_unwritten = true;
        if (before, self.status()) != (Some(Status::Ongoing), Some(Status::Ongoing)) {
            self.due_ms = None;
        }
    }

    pub fn write_if_changed(&mut self, id: &str, writer: &mut Writer, now: Now) {
        if !std::mem::take(&mut self.is_unwritten) {
            return;
        }
        if let Some(state) = self.state.as_mut().filter(|_| self.due_ms.is_none()) {
            state.updated_ms = now.wall_ms;
        }
        self.serial = writer.end;
        writer.stage(id, &self.state);
        writer.seal(now.wall_ms);
    }

    /// A timeout or an expiry counts by the wall clock, since it may have begun on another node.
    pub fn next_alarm_ms(&mut self, id_expiration_ms: i64, now: Now) -> Option<u64> {
        if let Some(state) = &self.state
            && self.due_ms.is_none()
            && !state.status.is_ending()
        {
            let (since_ms, span_ms) = match state.status {
                Status::Ongoing => (state.started_ms, state.timeout_ms.into()),
                _ => (state.updated_ms, id_expiration_ms),
            };
            let passed_ms = now
                .wall_ms
                .saturating_sub(since_ms)
                .clamp(0, span_ms.max(0));
            self.due_ms = Some(now.steady_ms + (span_ms - passed_ms).max(0) as u64);
        }
        let patience_ms = self.waiting.front().map(|it| it.deadline_ms);
        self.due_ms.into_iter().chain(patience_ms).min()
    }
}
