//! Holds a transaction's first batch for a partition until its coordinator has said that the partition
//! is part of it (KIP-890). Otherwise a late batch would open a transaction that nobody ends.
//!
//! The coordinator's word names the record that it rests on, and counts only if the producer has no
//! later marker here. So it cannot be taken for the next transaction, however late it comes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Poll;

use dhara_storage::batch::{Producer, Stamp};
use dhara_storage::disk::Disk;
use dhara_storage::{LogId, LogKey};
use kafka_protocol::ResponseError;

use super::append::Held;
use super::{Now, Partitions, Ticket};
use crate::link::{Envelope, Letter};
use crate::replica::Verdict;

const RESEND_MS: u64 = 250;
/// The batches that wait hold their requests' memory.
const PATIENCE_MS: u64 = 2_500;
const MAX_ENROLMENTS: usize = 16_384;
/// Every client tries again after this, and it says that nothing was written.
const TRY_AGAIN: ResponseError = ResponseError::NotEnoughReplicas;

/// The transaction that a request says its batches are part of.
#[derive(Debug)]
pub struct Claim {
    pub id: Arc<str>,
    pub coordinator: LogKey,
    /// The client does not add its partitions itself.
    pub may_add: bool,
}

struct Enrolment {
    epoch: i16,
    nonce: u64,
    question: Envelope,
    verdict: Poll<Result<(), ResponseError>>,
    waiting: Vec<Held>,
    asked_ms: u64,
    deadline_ms: u64,
}

#[derive(Default)]
pub(super) struct Enrolments {
    /// By log and producer id.
    all: BTreeMap<(LogId, i64), Enrolment>,
    last_nonce: u32,
    review_ms: u64,
}

impl Enrolments {
    pub fn next_deadline_ms(&self) -> Option<u64> {
        (!self.all.is_empty()).then_some(self.review_ms)
    }

    /// Follows a producer's batch or marker, after which the log itself has the answer.
    pub fn forget_verdict(&mut self, id: LogId, producer_id: i64) {
        if (self.all.get(&(id, producer_id))).is_some_and(|it| it.verdict.is_ready()) {
            self.all.remove(&(id, producer_id));
        }
    }
}

impl<D: Disk, T: Ticket> Partitions<D, T> {
    /// Whether a producer may now write to its transaction in a log. While that is pending, ask again.
    pub fn enrol(
        &mut self,
        key: LogKey,
        claim: &Claim,
        producer: Producer,
        now: Now,
    ) -> Poll<Result<(), ResponseError>> {
        let (id, _) = self.find_leader(key.into())?;
        let open = self.store.state(id).transactions.party(producer.id).open;
        match open.map(|open| open.epoch) {
            Some(epoch) if epoch == producer.epoch => return Poll::Ready(Ok(())),
            Some(epoch) if epoch > producer.epoch => {
                return Poll::Ready(Err(ResponseError::InvalidProducerEpoch));
            }
            _ => {}
        }
        let Enrolments {
            all, last_nonce, ..
        } = &mut self.enrolments;
        match all
            .get(&(id, producer.id))
            .map(|it| (it.epoch == producer.epoch, it.verdict))
        {
            // Its last transaction has ended, so this is no longer the leader.
            Some((true, Poll::Ready(Ok(())))) if open.is_some() => {
                return Poll::Ready(Err(TRY_AGAIN));
            }
            Some((true, Poll::Ready(Err(error)))) => {
                all.remove(&(id, producer.id));
                return Poll::Ready(Err(error));
            }
            Some((true, verdict)) => return verdict,
            Some((false, Poll::Pending)) => return Poll::Ready(Err(TRY_AGAIN)),
            None if all.len() >= MAX_ENROLMENTS => return Poll::Ready(Err(TRY_AGAIN)),
            _ => {}
        }
        *last_nonce = last_nonce.wrapping_add(1);
        let nonce =
            u64::from(self.served[id].leader_epoch.cast_unsigned()) << 32 | u64::from(*last_nonce);
        let question = Envelope {
            from: key,
            to: claim.coordinator,
            letter: Letter::Enrol {
                id: Arc::clone(&claim.id),
                producer,
                may_add: claim.may_add,
                nonce,
            },
        };
        let enrolment = Enrolment {
            epoch: producer.epoch,
            nonce,
            question: question.clone(),
            verdict: Poll::Pending,
            waiting: Vec::new(),
            asked_ms: now.steady_ms,
            deadline_ms: now.steady_ms + PATIENCE_MS,
        };
        all.insert((id, producer.id), enrolment);
        self.post(question, now);
        Poll::Pending
    }

    /// Gives an append back, unless it has to wait for its coordinator or has been refused.
    pub(super) fn await_enrolment(&mut self, held: Held, now: Now) -> Option<Held> {
        let (key, header) = (held.append.key, &held.append.batch.header);
        let Some((claim, (id, _))) = (held.append.claim.as_ref())
            .and_then(|it| Some((it, self.find_leader(key.into()).ok()?)))
        else {
            return Some(held);
        };
        // One that seems out of order may follow one that waits here.
        if let Verdict::Duplicate(_) | Verdict::CondensedDuplicate | Verdict::StaleEpoch =
            self.store.state(id).producers.judge(header)
        {
            return Some(held);
        }
        let producer = header.producer();
        match self.enrol(key, claim, producer, now) {
            Poll::Ready(Ok(())) => return Some(held),
            Poll::Ready(Err(error)) => self.refuse_held(id, held, error, now),
            Poll::Pending => {
                let enrolment = self.enrolments.all.get_mut(&(id, producer.id));
                enrolment.expect("just asked").waiting.push(held);
            }
        }
        None
    }

    pub(super) fn handle_enrolled(
        &mut self,
        (id, producer_id): (LogId, i64),
        nonce: u64,
        verdict: Result<Stamp, i16>,
        now: Now,
    ) {
        let mark = self.store.state(id).transactions.party(producer_id).mark;
        let is_it = |it: &&mut Enrolment| it.nonce == nonce && it.verdict.is_pending();
        let Some(enrolment) = self
            .enrolments
            .all
            .get_mut(&(id, producer_id))
            .filter(is_it)
        else {
            return;
        };
        match verdict.map_err(ResponseError::try_from_code) {
            Ok(stamp) if mark.is_none_or(|mark| stamp.follows(mark.stamp)) => {
                enrolment.verdict = Poll::Ready(Ok(()));
                self.produces
                    .put_back(std::mem::take(&mut enrolment.waiting));
            }
            Ok(_) | Err(None) => {}
            Err(Some(error)) if enrolment.waiting.is_empty() => {
                enrolment.verdict = Poll::Ready(Err(error))
            }
            Err(Some(error)) => self.end_enrolment((id, producer_id), error, now),
        }
    }

    fn end_enrolment(&mut self, key: (LogId, i64), error: ResponseError, now: Now) {
        for held in self.enrolments.all.remove(&key).expect("just seen").waiting {
            self.refuse_held(key.0, held, error, now);
        }
    }

    pub(super) fn end_enrolments(&mut self, id: LogId, now: Now) {
        while let Some((&key, _)) = self
            .enrolments
            .all
            .range((id, i64::MIN)..=(id, i64::MAX))
            .next()
        {
            self.end_enrolment(key, ResponseError::NotLeaderOrFollower, now);
        }
    }

    /// Asks again where there has been no answer, and gives up where that has lasted.
    pub(super) fn review_enrolments(&mut self, now: Now) {
        if now.steady_ms < self.enrolments.review_ms {
            return;
        }
        self.enrolments.review_ms = now.steady_ms + RESEND_MS / 2;
        let (mut late, mut questions) = (Vec::new(), Vec::new());
        for (key, enrolment) in &mut self.enrolments.all {
            if now.steady_ms >= enrolment.deadline_ms {
                late.push(*key);
            } else if enrolment.verdict.is_pending()
                && now.steady_ms >= enrolment.asked_ms + RESEND_MS
            {
                enrolment.asked_ms = now.steady_ms;
                questions.push(enrolment.question.clone());
            }
        }
        late.into_iter()
            .for_each(|key| self.end_enrolment(key, TRY_AGAIN, now));
        questions
            .into_iter()
            .for_each(|question| self.post(question, now));
    }
}
