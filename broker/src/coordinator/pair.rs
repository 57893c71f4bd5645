//! One shard's group and transaction coordinators, joined to its partitions.

use std::sync::Arc;
use std::task::{Context, Poll};

use dhara_replication::link::{Envelope, Letter};
use dhara_replication::metadata::Image;
use dhara_replication::partitions::{Now, Partitions};
use dhara_storage::LogKey;
use dhara_storage::disk::Disk;
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::{Returned, Setup};
use crate::config::Settings;
use crate::{groups, transactions};

/// Who waits for the transaction coordinator.
pub enum Asker<T> {
    Client(T),
    /// With the letter that it sent.
    Partition(Box<Envelope>),
}

/// `T` is what the caller names a request by.
pub struct Coordinators<T> {
    pub groups: groups::Coordinator<T>,
    pub transactions: transactions::Coordinator<Asker<T>>,
    /// The transaction coordinator's answers to clients, for the caller to deliver.
    pub answers: Vec<(T, transactions::Answer)>,
}

impl<T> Coordinators<T> {
    pub fn new([groups, transactions]: [Setup; 2], settings: &Settings, seed: u64) -> Self {
        Self {
            groups: groups::coordinator(groups, settings.groups, seed),
            transactions: transactions::coordinator(transactions, settings),
            answers: Vec::new(),
        }
    }

    /// Takes in new metadata, in which the topics in `changed` differ from the last.
    pub fn follow_image(&mut self, image: &Arc<Image>, changed: &[Uuid], now: Now) {
        self.groups.follow_image(Arc::clone(image), changed, now);
        self.transactions
            .follow_image(Arc::clone(image), changed, now);
    }

    /// As [`super::Runtime::submit`]. Offsets join a transaction on the same terms as any batch, and until
    /// their log has its coordinator's word they are given back to be tried again.
    pub fn submit_to_group<D: Disk, U: dhara_replication::partitions::Ticket>(
        &mut self,
        (key, group): (LogKey, &StrBytes),
        request: groups::Request,
        asker: T,
        logs: &mut Partitions<D, U>,
        now: Now,
    ) -> Result<(), Returned<groups::Request>> {
        if let groups::Request::Commit(commit) = &request
            && let Some((claim, producer)) = &commit.transaction
        {
            let refusal = match logs.enrol(key, claim, *producer, now) {
                Poll::Ready(Ok(())) => None,
                Poll::Ready(Err(ResponseError::NotLeaderOrFollower)) => {
                    Some(ResponseError::NotCoordinator)
                }
                Poll::Ready(Err(ResponseError::NotEnoughReplicas)) | Poll::Pending => {
                    Some(ResponseError::CoordinatorLoadInProgress)
                }
                Poll::Ready(Err(error)) => Some(error),
            };
            if let Some(error) = refusal {
                return Err((error.into(), request.into()));
            }
        }
        self.groups.submit((key, group), request, asker, logs, now)
    }

    /// Call it after any other call, and after each poll of the logs.
    pub fn poll<D: Disk, U: dhara_replication::partitions::Ticket>(
        &mut self,
        logs: &mut Partitions<D, U>,
        cx: &mut Context<'_>,
        now: Now,
    ) {
        for envelope in std::mem::take(&mut logs.outbox.for_coordinator) {
            let (key, image) = (envelope.to, &self.transactions.around.own.image);
            if let Some((id, request)) = transactions::Request::of_letter(&envelope, image) {
                // A partition that hears nothing asks again.
                let _ = self.transactions.submit(
                    (key, &id),
                    request,
                    Asker::Partition(envelope.into()),
                    logs,
                    now,
                );
            }
        }
        for key in logs.own_logs_to_mark() {
            self.groups.note_markers(key);
            self.transactions.note_markers(key);
        }
        self.groups.poll(logs, cx, now);
        self.transactions.poll(logs, cx, now);
        for (asker, answer) in self.transactions.answers.drain(..) {
            match asker {
                Asker::Client(client) => self.answers.push((client, answer)),
                Asker::Partition(question) => reply_to(&question, answer)
                    .into_iter()
                    .for_each(|it| logs.post(it, now)),
            }
        }
        (self.transactions.around.own.letters.drain(..)).for_each(|it| logs.post(it, now));
    }

    /// When to call [`Coordinators::poll`] at the latest.
    pub fn next_deadline_ms(&self) -> Option<u64> {
        (self
            .groups
            .next_deadline_ms()
            .into_iter()
            .chain(self.transactions.next_deadline_ms()))
        .min()
    }

    /// A coordinator's latest trouble that an operator should know of. The other's waits for the next call.
    pub fn take_warning(&mut self) -> Option<String> {
        self.groups
            .take_warning()
            .or_else(|| self.transactions.take_warning())
    }
}

/// Only a verdict that will not change is sent.
fn reply_to(question: &Envelope, answer: transactions::Answer) -> Option<Envelope> {
    use ResponseError::*;
    let &Letter::Enrol {
        producer, nonce, ..
    } = &question.letter
    else {
        return None;
    };
    let verdict = match answer.map_err(|denial| denial.error) {
        Ok(transactions::Reply::Granted(_, stamp)) => Ok(stamp),
        Err(ProducerFenced) => Err(InvalidProducerEpoch.code()),
        Err(error @ (InvalidProducerIdMapping | TransactionAbortable)) => Err(error.code()),
        _ => return None,
    };
    Some(question.reply(Letter::Enrolled {
        producer_id: producer.id,
        nonce,
        verdict,
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_coordinators_warning_hides_the_others() {
        let setup = |()| Setup {
            node: 1,
            shard: 0,
            shards: 1,
            commit_timeout_ms: 1,
            memory_bytes: 0,
            max_batch_bytes: Box::new(|_, _| 0),
        };
        let mut both = Coordinators::<()>::new([(); 2].map(setup), &Settings::default(), 0);
        both.groups.around.warning = Some("groups".into());
        both.transactions.around.warning = Some("transactions".into());
        let warnings = Vec::from_iter(std::iter::from_fn(|| both.take_warning()));
        assert_eq!(warnings, ["groups", "transactions"]);
    }
}
