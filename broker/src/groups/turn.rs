//! What a group has to hand during one step: the world outside it, and where its records, answers
//! and wishes to be woken go.

use dhara_replication::partitions::Now;
use fastrand::Rng;
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

use super::catalog::Catalog;
use super::record::Record;
use super::{Answer, Denial};
use crate::config::GroupSettings;
pub(super) use crate::coordinator::Ticket;
use crate::coordinator::{self, writer::Writer};

/// A member id starts with this much of a client's or an instance's id.
const MAX_PREFIX_BYTES: usize = 512;

/// Who wants memory. A client takes a refusal as fatal, so those at work must get none while any is left.
#[derive(Clone, Copy)]
pub(super) enum Need {
    Newcomer,
    Incumbent,
}

impl Need {
    pub fn of(is_known: bool) -> Self {
        if is_known {
            Self::Incumbent
        } else {
            Self::Newcomer
        }
    }
}

/// What all of a shard's groups share.
pub struct Own {
    pub(super) catalog: Catalog,
    pub(super) settings: GroupSettings,
    pub(super) random: Rng,
}

pub(super) type Surroundings = coordinator::Surroundings<Own>;

pub(super) struct Turn<'a> {
    pub group: &'a StrBytes,
    pub now: Now,
    pub around: &'a mut Surroundings,
    pub writer: &'a mut Writer,
    pub answers: &'a mut Vec<(Ticket, Answer)>,
    /// When the group next has something to do by itself, if that is sooner than it had said.
    pub wake_ms: u64,
}

impl Turn<'_> {
    pub fn catalog(&self) -> &Catalog {
        &self.around.own.catalog
    }

    /// The node's, under the group's own.
    pub fn settings(&self) -> GroupSettings {
        (self.around.own.settings).of_group(self.catalog().settings_of(self.group))
    }

    /// Adds a record to the log. The caller applies it.
    pub fn log(&mut self, record: &Record) {
        self.writer.stage(self.group, record);
    }

    /// The same for records that must commit together. It fails if they are too large.
    #[must_use]
    pub fn log_whole(&mut self, records: &[Record]) -> bool {
        self.writer.stage_whole(self.group, records)
    }

    /// Whether [`Turn::log_whole`] would take them.
    pub fn fits(&self, records: &[Record]) -> bool {
        let mut trial = Writer::default();
        trial.max_batch_bytes = self.writer.max_batch_bytes;
        trial.stage_whole(self.group, records)
    }

    /// Answers a request that was waiting, if there is one.
    pub fn answer(&mut self, ticket: Option<Ticket>, answer: Answer) {
        self.answers.extend(ticket.map(|ticket| (ticket, answer)));
    }

    pub fn wake_at(&mut self, due_ms: u64) {
        self.wake_ms = self.wake_ms.min(due_ms);
    }

    /// Has the group woken after a client's timeout, and says when that is.
    pub fn wake_in(&mut self, timeout_ms: i32) -> u64 {
        let due_ms = after(self.now.steady_ms, timeout_ms);
        self.wake_at(due_ms);
        due_ms
    }

    pub fn new_member_id(&mut self, prefix: &str) -> StrBytes {
        let prefix = &prefix[..prefix.floor_char_boundary(MAX_PREFIX_BYTES)];
        let id = uuid::Builder::from_random_bytes(self.around.own.random.u128(..).to_be_bytes());
        format!("{prefix}-{}", id.into_uuid()).into()
    }

    /// Refuses with `error` unless the groups may grow by this much.
    pub fn check_room(
        &mut self,
        bytes: usize,
        need: Need,
        error: ResponseError,
    ) -> Result<(), Denial> {
        let kept_bytes = match need {
            Need::Newcomer => self.around.reserve_bytes,
            Need::Incumbent => 0,
        };
        match bytes == 0 || (bytes + kept_bytes) as isize <= self.around.free_bytes {
            true => Ok(()),
            false => Err(self.deny_aloud(
                error,
                "A shard's memory for groups is spent. Delete unused groups, or raise --memory.",
            )),
        }
    }

    pub fn deny_as_too_large(&mut self, error: ResponseError) -> Denial {
        self.deny_aloud(
            error,
            "What it must store is larger than max.message.bytes of __consumer_offsets.",
        )
    }

    /// Many replies have no room for a reason, so it goes to the log as well.
    fn deny_aloud(&mut self, error: ResponseError, why: &'static str) -> Denial {
        self.around.warning = Some(format!(
            "a request of group {:?} is refused. {why}",
            self.group
        ));
        Denial::new(error, why)
    }
}

pub(super) fn after(start_ms: u64, timeout_ms: i32) -> u64 {
    start_ms + timeout_ms.max(0) as u64
}
