//! Takes requests to the shard that coordinates their group or their transactional id.

use std::cell::RefMut;
use std::rc::Rc;
use std::task::Context;
use std::time::Duration;

use dhara_replication::partitions::{Now, Partitions};
use dhara_storage::LogKey;
use dhara_storage::disk::UringDisk;
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

use super::Shard;
use super::calls::{self, Call, Responder};
use crate::clock;
use crate::coordinator::{Asker, Coordinators, Denial, Returned, log_of};
use crate::groups::{self, OFFSETS_TOPIC};
use crate::transactions::{self, TRANSACTIONS_LEVEL, TRANSACTIONS_TOPIC};

/// Clients pause for 100 ms or more after being told that a coordinator is loading, and most loads
/// take a few. So a request waits here for this long first.
const PATIENCE_MS: u64 = 2_000;

/// The pauses of one request, each a little longer than the last.
#[derive(Clone, Copy)]
pub struct Backoff {
    started_ms: u64,
}

impl Backoff {
    pub fn start() -> Self {
        Self {
            started_ms: clock::steady_ms(),
        }
    }

    /// Gives the denial back if there is no point in trying again.
    async fn after(self, denial: Denial) -> Result<(), Denial> {
        let waited_ms = clock::steady_ms() - self.started_ms;
        if denial.error != ResponseError::CoordinatorLoadInProgress || waited_ms >= PATIENCE_MS {
            return Err(denial);
        }
        dhara_net::timer::sleep(Duration::from_millis(1 + waited_ms / 4)).await;
        Ok(())
    }
}

/// Gives a request to a coordinator on its owner.
type Submit<R> = fn(&Shard, (LogKey, &StrBytes), R, Call) -> Result<(), Returned<R>>;

impl Shard {
    /// This shard's coordinators, which are polled with its partitions.
    pub(super) fn coordinators(&self) -> RefMut<'_, Coordinators<Call>> {
        self.partitions_signal.raise();
        self.coordinators.borrow_mut()
    }

    /// Polls the coordinators, delivers their answers, and says when they are next due.
    pub(super) fn poll_coordinators(
        &self,
        logs: &mut Partitions<UringDisk, Call>,
        cx: &mut Context<'_>,
        now: Now,
    ) -> Option<u64> {
        let mut coordinators = self.coordinators.borrow_mut();
        coordinators.poll(logs, cx, now);
        for (call, answer) in coordinators.groups.answers.drain(..) {
            self.respond(Responder::new(call), answer);
        }
        for (call, answer) in coordinators.answers.drain(..) {
            self.respond(Responder::new(call), answer);
        }
        if let Some(warning) = coordinators.take_warning() {
            self.complain(format_args!("{warning}"));
        }
        coordinators.next_deadline_ms()
    }

    /// Resolves once the coordinator has taken the request, and so holds nothing of its frame.
    async fn hand_over<R: Send + 'static, A: Send + 'static>(
        self: &Rc<Self>,
        (topic, id): (&str, &StrBytes),
        mut request: R,
        backoff: Backoff,
        submit: Submit<R>,
    ) -> Result<calls::Answer<A>, Denial> {
        loop {
            let key = log_of(&self.topics.borrow().image, topic, id);
            let Some(key) = key else {
                let waited = backoff.after(ResponseError::CoordinatorLoadInProgress.into());
                waited.await.map_err(|_| ResponseError::NotCoordinator)?;
                continue;
            };
            let ((responder, answer), id) = (self.open_call::<A>(), id.clone());
            let submit = move |owner: &Self| submit(owner, (key, &id), request, responder.call());
            let taken = match self.owner(key) {
                owner if owner == self.number => submit(self),
                owner => self.query(owner, submit).await,
            };
            match taken {
                Ok(()) => return Ok(answer),
                Err((denial, returned)) => {
                    request = *returned;
                    backoff.after(denial).await?;
                }
            }
        }
    }

    /// Resolves once the coordinator has taken the request.
    pub fn submit_to_group(
        self: &Rc<Self>,
        group: &StrBytes,
        request: groups::Request,
        backoff: Backoff,
    ) -> impl Future<Output = Result<calls::Answer<groups::Answer>, Denial>> {
        self.hand_over(
            (OFFSETS_TOPIC, group),
            request,
            backoff,
            |owner, place, request, asker| {
                let logs = &mut *owner.partitions.borrow_mut();
                (owner.coordinators()).submit_to_group(place, request, asker, logs, clock::now())
            },
        )
    }

    pub async fn ask_of_transaction(
        self: &Rc<Self>,
        id: &StrBytes,
        request: transactions::Request,
        backoff: Backoff,
    ) -> transactions::Answer {
        if self.topics.borrow().image.format_level() < TRANSACTIONS_LEVEL {
            return Err(ResponseError::NotCoordinator.into());
        }
        let submit: Submit<_> = |owner, place, request, asker| {
            let logs = &*owner.partitions.borrow();
            (owner.coordinators().transactions).submit(
                place,
                request,
                Asker::Client(asker),
                logs,
                clock::now(),
            )
        };
        let answer = self.hand_over::<_, transactions::Answer>(
            (TRANSACTIONS_TOPIC, id),
            request,
            backoff,
            submit,
        );
        answer.await?.await
    }

    async fn list<L: Send + 'static>(
        self: &Rc<Self>,
        list: fn(&Self) -> Result<Vec<L>, Denial>,
    ) -> Result<Vec<L>, Denial> {
        let (backoff, mut all) = (Backoff::start(), Vec::new());
        for number in 0..self.node.places.shards {
            loop {
                match self.query(number, list).await {
                    Ok(listed) => break all.extend(listed),
                    Err(denial) => backoff.after(denial).await?,
                }
            }
        }
        Ok(all)
    }

    /// The groups that this node coordinates.
    pub async fn list_groups(self: &Rc<Self>) -> Result<Vec<groups::Listed>, Denial> {
        self.list(|owner| {
            (owner.coordinators().groups).list(&*owner.partitions.borrow(), clock::now())
        })
        .await
    }

    /// The transactional ids that this node coordinates.
    pub async fn list_transactions(self: &Rc<Self>) -> Result<Vec<transactions::Listed>, Denial> {
        self.list(|owner| {
            (owner.coordinators().transactions).list(&*owner.partitions.borrow(), clock::now())
        })
        .await
    }
}
