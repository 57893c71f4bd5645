//! Takes requests to the shard that coordinates their group.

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
use crate::groups::{Answer, Coordinator, Denial, Listed, OFFSETS_TOPIC, Request, partition_of};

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

impl Shard {
    /// This shard's coordinator, which is polled with its partitions.
    pub(super) fn groups(&self) -> RefMut<'_, Coordinator<Call>> {
        self.partitions_signal.raise();
        self.groups.borrow_mut()
    }

    /// Polls the coordinator, delivers its answers, and says when it is next due.
    pub(super) fn poll_groups(
        &self,
        logs: &mut Partitions<UringDisk, Call>,
        cx: &mut Context<'_>,
        now: Now,
    ) -> Option<u64> {
        let mut groups = self.groups.borrow_mut();
        groups.poll(logs, cx, now);
        for (call, answer) in groups.answers.drain(..) {
            self.respond(Responder::new(call), answer);
        }
        if let Some(warning) = groups.take_warning() {
            self.complain(format_args!("{warning}"));
        }
        groups.next_deadline_ms()
    }

    /// The log that a group lives in, unless this node has yet to hear of the topic.
    fn group_log(&self, group: &str) -> Option<LogKey> {
        let topics = self.topics.borrow();
        let topic = topics.image.topic_by_name(OFFSETS_TOPIC)?;
        let partition = partition_of(group, topic.partitions.len());
        Some(LogKey {
            topic: topic.id,
            partition,
        })
    }

    /// Resolves once the coordinator has taken the request, and so holds nothing of its frame.
    pub async fn submit_to_group(
        self: &Rc<Self>,
        group: &StrBytes,
        mut request: Request,
        backoff: Backoff,
    ) -> Result<calls::Answer<Answer>, Denial> {
        loop {
            let Some(key) = self.group_log(group) else {
                let waited = backoff.after(ResponseError::CoordinatorLoadInProgress.into());
                waited.await.map_err(|_| ResponseError::NotCoordinator)?;
                continue;
            };
            let ((responder, answer), group) = (self.open_call::<Answer>(), group.clone());
            let submit = move |owner: &Self| {
                let (logs, asker) = (owner.partitions.borrow(), responder.call());
                (owner.groups()).submit((key, &group), request, asker, &*logs, clock::now())
            };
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

    /// The groups that this node coordinates.
    pub async fn list_groups(self: &Rc<Self>) -> Result<Vec<Listed>, Denial> {
        let (backoff, mut all) = (Backoff::start(), Vec::new());
        for number in 0..self.node.places.shards {
            let list = |owner: &Self| {
                owner
                    .groups()
                    .list(&*owner.partitions.borrow(), clock::now())
            };
            loop {
                match self.query(number, list).await {
                    Ok(listed) => break all.extend(listed),
                    Err(denial) => backoff.after(denial).await?,
                }
            }
        }
        Ok(all)
    }
}
