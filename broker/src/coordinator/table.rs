//! The state of one partition of a coordinator's topic, as its seat drives it.

use std::collections::BTreeMap;
use std::sync::Arc;

use dhara_replication::metadata::Image;
use dhara_replication::partitions::{Lead, Now};
use dhara_storage::LogKey;
use dhara_storage::batch::{Header, Marker, Record};
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::Alarms;
use super::writer::Writer;

slotmap::new_key_type! {
    /// A request that has yet to be answered.
    pub struct Ticket;
}

#[derive(Clone, Debug, PartialEq)]
pub struct Denial {
    pub error: ResponseError,
    pub message: Option<StrBytes>,
}

impl Denial {
    pub fn new(error: ResponseError, message: impl Into<StrBytes>) -> Self {
        Self {
            error,
            message: Some(message.into()),
        }
    }
}

impl From<ResponseError> for Denial {
    fn from(error: ResponseError) -> Self {
        Self {
            error,
            message: None,
        }
    }
}

/// A copy that holds nothing of the frame.
pub fn keep(text: &StrBytes) -> StrBytes {
    text.to_string().into()
}

/// The same for an id, which shares the bytes of a table's key if that has it.
pub fn kept_key<V>(entries: &BTreeMap<StrBytes, V>, id: &StrBytes) -> StrBytes {
    (entries.get_key_value(id)).map_or_else(|| keep(id), |(key, _)| key.clone())
}

/// What all of a coordinator's tables on one shard share.
pub struct Surroundings<X> {
    pub own: X,
    /// What the tables may grow by. Loading can take it below zero.
    pub free_bytes: isize,
    /// The last of that, which no newcomer gets.
    pub reserve_bytes: usize,
    /// The work that may be done before the shard's other tasks run, in steps of a regex.
    pub effort: usize,
    /// For the log.
    pub warning: Option<String>,
}

/// What a table keeps for its seat.
pub struct Books<R> {
    pub writer: Writer,
    pub alarms: Alarms,
    pub memory_bytes: usize,
    /// Each may leave once the log is committed up to its offset.
    pub answers: Vec<(i64, Ticket, Result<R, Denial>)>,
}

impl<R> Default for Books<R> {
    fn default() -> Self {
        Self {
            writer: Writer::default(),
            alarms: Alarms::default(),
            memory_bytes: 0,
            answers: Vec::new(),
        }
    }
}

impl<R> Books<R> {
    /// Takes in the new size of an entry that has its last in `counted_bytes`, and gives its growth.
    pub fn resize(&mut self, counted_bytes: &mut usize, bytes: usize) -> isize {
        let before = std::mem::replace(counted_bytes, bytes);
        self.memory_bytes = self.memory_bytes - before + bytes;
        bytes as isize - before as isize
    }
}

pub trait Table: Default {
    const TOPIC: &'static str;
    type Request;
    type Reply;
    /// One line of a listing.
    type Listed;
    /// Its part of the `Surroundings`.
    type Own;

    /// Whether a request can be taken while nothing can be committed.
    fn is_read(request: &Self::Request) -> bool;

    fn follow_image<'a>(
        own: &mut Self::Own,
        image: Arc<Image>,
        changed: &[Uuid],
        tables: impl Iterator<Item = &'a mut Self>,
        now: Now,
    ) where
        Self: 'a;

    fn books(&self) -> &Books<Self::Reply>;

    fn books_mut(&mut self) -> &mut Books<Self::Reply>;

    /// Takes in a stored record, unless it cannot be read.
    fn replay(&mut self, batch: &Header, record: &Record<'_>) -> Option<()>;

    /// Takes in a marker, which is the last of the writer's records.
    fn end_transaction(&mut self, marker: &Marker);

    /// Sets every alarm afresh, after loading or a time in which nobody could be heard.
    fn renew(&mut self, now: Now);

    /// Answers through the books, now or in a later call.
    fn handle(
        &mut self,
        id: &StrBytes,
        request: Self::Request,
        ticket: Ticket,
        around: &mut Surroundings<Self::Own>,
        now: Now,
    );

    /// Does what is due. It follows any other call, once the log is loaded.
    fn tick(&mut self, log: (LogKey, Lead), around: &mut Surroundings<Self::Own>, now: Now);

    /// Whether it needs a tick whenever the log may have moved.
    fn is_watching(&self) -> bool {
        false
    }

    fn list(&self) -> impl Iterator<Item = Self::Listed>;
}
