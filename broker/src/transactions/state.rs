//! One transactional id, and what each request may do to it.
//!
//! Where Kafka answers CONCURRENT_TRANSACTIONS while a transaction's markers are being written, the
//! request waits here until they are.

use dhara_storage::batch::Producer;
use kafka_protocol::ResponseError::{self, *};

use super::Partitions;

/// Clients never get it, so there is always an epoch left to fence them with.
const LAST_EPOCH: i16 = i16::MAX;

/// With Kafka's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Empty = 0,
    Ongoing = 1,
    PrepareCommit = 2,
    PrepareAbort = 3,
    CompleteCommit = 4,
    CompleteAbort = 5,
}

impl Status {
    pub const ALL: [Self; 6] = [
        Self::Empty,
        Self::Ongoing,
        Self::PrepareCommit,
        Self::PrepareAbort,
        Self::CompleteCommit,
        Self::CompleteAbort,
    ];

    /// Kafka's.
    pub fn name(self) -> String {
        format!("{self:?}")
    }

    /// Whether it has been decided, and some markers may be missing.
    pub(super) fn is_ending(self) -> bool {
        matches!(self, Self::PrepareCommit | Self::PrepareAbort)
    }

    /// Whether the last transaction commits, if that has been decided.
    pub(super) fn decision(self) -> Option<bool> {
        match self {
            Self::Empty | Self::Ongoing => None,
            status => Some(matches!(status, Self::PrepareCommit | Self::CompleteCommit)),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct State {
    pub producer: Producer,
    /// What its owner still has, if it has yet to learn of the present one. A zombie's is never here.
    pub(super) former: Option<Producer>,
    pub timeout_ms: i32,
    pub status: Status,
    pub partitions: Partitions,
    /// -1 before the first transaction.
    pub started_ms: i64,
    pub(super) updated_ms: i64,
}

/// What comes of a request. Each says whether the state is to be written.
///
/// Under the old protocol a retry looks like the next transaction's request, of which a coordinator that
/// has been replaced knows nothing. So that is written too, which such a one cannot commit.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Granted(bool),
    /// It is to be tried again once the transaction has ended.
    Waits(bool),
}

type Verdict = Result<Outcome, ResponseError>;

impl State {
    pub(super) fn new(id: i64, timeout_ms: i32) -> Self {
        Self {
            producer: Producer { id, epoch: 0 },
            former: None,
            timeout_ms,
            status: Status::Empty,
            partitions: Partitions::new(),
            started_ms: -1,
            updated_ms: 0,
        }
    }

    /// Whether a producer needs a new id for its next epoch.
    pub fn may_run_out(producer: Producer) -> bool {
        producer.epoch >= LAST_EPOCH - 1
    }

    fn check(&self, producer: Producer) -> Result<(), ResponseError> {
        if producer == self.producer && producer.epoch < LAST_EPOCH {
            Ok(())
        } else if producer.id == self.producer.id || Some(producer) == self.former {
            Err(ProducerFenced)
        } else {
            Err(InvalidProducerIdMapping)
        }
    }

    fn bump(&mut self, former: Option<Producer>) {
        (self.producer.epoch, self.former) = (self.producer.epoch.saturating_add(1), former);
    }

    fn renew_id(&mut self, spare_id: i64) -> bool {
        let is_spent = self.producer.epoch == LAST_EPOCH;
        if is_spent {
            self.producer = Producer {
                id: spare_id,
                epoch: 0,
            };
        }
        is_spent
    }

    /// Aborts the open transaction, under an epoch that its producer does not have.
    pub(super) fn fence(&mut self, former: Option<Producer>) {
        self.bump(former);
        self.status = Status::PrepareAbort;
    }

    pub(super) fn complete(&mut self) {
        self.partitions.clear();
        self.status = match self.status.decision() {
            Some(true) => Status::CompleteCommit,
            _ => Status::CompleteAbort,
        };
    }

    pub(super) fn init(
        &mut self,
        timeout_ms: i32,
        former: Option<Producer>,
        spare_id: i64,
    ) -> Verdict {
        // It is a retry, or its epoch was raised by something that it has not heard of.
        let is_behind = former.is_some() && former == self.former;
        if !is_behind && former.is_some_and(|it| it != self.producer) {
            return Err(ProducerFenced);
        }
        match self.status {
            Status::Ongoing => {
                self.fence(former);
                return Ok(Outcome::Waits(true));
            }
            status if status.is_ending() => return Ok(Outcome::Waits(false)),
            _ if is_behind => {}
            _ => self.bump(former),
        }
        self.renew_id(spare_id);
        (self.status, self.timeout_ms, self.started_ms) = (Status::Empty, timeout_ms, -1);
        Ok(Outcome::Granted(true))
    }

    /// How many of some partitions the transaction lacks.
    pub(super) fn count_missing(&self, partitions: &Partitions) -> usize {
        let missing = |(topic, wanted): (_, &std::collections::BTreeSet<i32>)| {
            self.partitions.get(topic).map_or(wanted.len(), |own| {
                wanted.iter().filter(|it| !own.contains(it)).count()
            })
        };
        partitions.iter().map(missing).sum()
    }

    pub(super) fn verify(&self, producer: Producer, partitions: &Partitions) -> Verdict {
        self.check(producer)?;
        let is_there = self.status == Status::Ongoing && self.count_missing(partitions) == 0;
        is_there
            .then_some(Outcome::Granted(false))
            .ok_or(TransactionAbortable)
    }

    pub(super) fn add(
        &mut self,
        producer: Producer,
        partitions: &Partitions,
        now_ms: i64,
    ) -> Verdict {
        self.check(producer)?;
        match self.status {
            Status::Ongoing => {}
            status if status.is_ending() => return Ok(Outcome::Waits(false)),
            _ => (self.status, self.started_ms, self.former) = (Status::Ongoing, now_ms, None),
        }
        for (topic, added) in partitions {
            self.partitions
                .entry(topic.clone())
                .or_default()
                .extend(added);
        }
        Ok(Outcome::Granted(true))
    }

    fn decide(&mut self, commits: bool) {
        self.status = if commits {
            Status::PrepareCommit
        } else {
            Status::PrepareAbort
        };
    }

    /// For a client that keeps its epoch.
    pub(super) fn end(&mut self, producer: Producer, commits: bool) -> Verdict {
        self.check(producer)?;
        match self.status {
            Status::Ongoing => self.decide(commits),
            // If it waited, the next transaction might begin before it.
            status if status.is_ending() => return Err(ConcurrentTransactions),
            status if status.decision() == Some(commits) => {}
            _ => return Err(InvalidTxnState),
        }
        Ok(Outcome::Granted(true))
    }

    /// For a client that takes a new epoch, by which a retry differs from the next transaction's end.
    pub(super) fn end_and_bump(
        &mut self,
        producer: Producer,
        commits: bool,
        spare_id: Option<i64>,
        now_ms: i64,
    ) -> Verdict {
        let is_new = Some(producer) != self.former;
        if is_new {
            self.check(producer)?;
            match self.status {
                Status::Ongoing => {}
                status if status.is_ending() => return Ok(Outcome::Waits(false)),
                // The client cannot know whether any of its writes got as far as to begin it.
                _ if !commits => self.started_ms = now_ms,
                _ => return Err(InvalidTxnState),
            }
            self.bump(Some(producer));
            self.decide(commits);
        }
        match (self.status.decision(), spare_id) {
            (Some(true), _) if !commits => Err(InvalidTxnState),
            (decision, _) if decision != Some(commits) => Err(ProducerFenced),
            _ if self.producer.epoch < LAST_EPOCH => Ok(Outcome::Granted(is_new)),
            // The markers need the old id.
            (_, Some(id)) if !self.status.is_ending() => Ok(Outcome::Granted(self.renew_id(id))),
            _ => Ok(Outcome::Waits(is_new)),
        }
    }
}
