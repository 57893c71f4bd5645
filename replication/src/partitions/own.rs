//! The logs that a coordinator on this shard keeps its state in. It alone writes to them, so it
//! knows its offsets and needs no answers: it watches the high watermark.

use std::task::{Context, Poll, ready};

use bytes::Bytes;
use dhara_storage::batch::{HEADER_BYTES, Header};
use dhara_storage::disk::Disk;
use dhara_storage::{Error, LogKey, Span, Step};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use super::{Acks, Now, Partitions, Ticket};

const READ_BYTES: usize = 256 << 10;

/// A log that is led here.
#[derive(Clone, Copy, Debug)]
pub struct Lead {
    pub epoch: i32,
    pub start: i64,
    pub end: i64,
    pub high_watermark: i64,
    /// Whether a client's acks=all write would be taken now.
    pub can_commit: bool,
}

pub trait OwnLogs {
    fn lead(&self, key: LogKey) -> Option<Lead>;

    /// Appends a batch to a log that is led here, unless there is no room yet. It goes before any
    /// client's. A caller that finds that it cannot commit must soon stop, since this overdraws the
    /// disk's allowance.
    fn append(&mut self, key: LogKey, batch: &[u8], now: Now) -> bool;

    /// Committed batches from about the one that holds `offset`, of a log that is led here and starts
    /// no later. Asking for others abandons the read.
    fn poll_read(
        &mut self,
        key: LogKey,
        offset: i64,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Bytes, Error>>;
}

enum Stage {
    Located(Span),
    Copied(Bytes),
}

#[derive(Default)]
pub(super) struct Own {
    /// The size of a batch that waits for room.
    wanted_bytes: Option<usize>,
    /// With its log, leader epoch and offset.
    read: Option<((LogKey, i32, i64), Read)>,
}

type Read = LocalBoxFuture<'static, Result<Stage, Error>>;

fn start<V: 'static>(step: Step<V>, stage: fn(V) -> Stage) -> Read {
    match step {
        Step::Ready(value) => Box::pin(std::future::ready(Ok(stage(value)))),
        Step::Later(io) => Box::pin(io.map(move |result| result.map(stage))),
    }
}

impl<D: Disk, T: Ticket> Partitions<D, T> {
    /// Whether the store's room must be left until the coordinator has had its next turn.
    pub(super) fn keeps_room_for_own(&mut self, cx: &mut Context<'_>) -> bool {
        let Some(bytes) = self.own.wanted_bytes else {
            return false;
        };
        if self.store.admits(bytes) {
            self.own.wanted_bytes = None;
            cx.waker().wake_by_ref();
        }
        true
    }
}

impl<D: Disk, T: Ticket> OwnLogs for Partitions<D, T> {
    fn lead(&self, key: LogKey) -> Option<Lead> {
        let (id, leading) = self.find_leader(key.into()).ok()?;
        let offsets = self.store.offsets(id);
        Some(Lead {
            epoch: self.served[id].leader_epoch,
            start: offsets.start,
            end: offsets.end,
            high_watermark: self.store.state(id).high_watermark,
            can_commit: leading.obstacle(Acks::All).is_none()
                && self.setup.allowance.spare_bytes() > 0,
        })
    }

    fn append(&mut self, key: LogKey, batch: &[u8], now: Now) -> bool {
        let (id, _) = self.find_leader(key.into()).expect("led here");
        if self.roles.is_closed {
            return false;
        }
        if !self.store.admits(batch.len()) {
            self.own.wanted_bytes = Some(batch.len());
            return false;
        }
        self.setup.allowance.take(batch.len());
        let (mut header, body) = (
            *Header::peek(batch).expect("a batch"),
            &batch[HEADER_BYTES..],
        );
        header.set_base_offset(self.store.offsets(id).end);
        header.set_leader_epoch(self.served[id].leader_epoch);
        self.append_to_log(id, header, body, now);
        self.push_appended(id, &header, body, now);
        true
    }

    fn poll_read(
        &mut self,
        key: LogKey,
        offset: i64,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Bytes, Error>> {
        let (id, _) = self.find_leader(key.into()).expect("led here");
        let wanted = (key, self.served[id].leader_epoch, offset);
        if (self.own.read.as_ref()).is_none_or(|(running, _)| *running != wanted) {
            let until = self.store.state(id).high_watermark;
            let step = self.store.locate(id, offset, until, READ_BYTES);
            self.own.read = Some((wanted, start(step, Stage::Located)));
        }
        loop {
            let (_, read) = self.own.read.as_mut().expect("just started");
            let outcome = match ready!(read.poll_unpin(cx)) {
                Ok(Stage::Located(span)) => {
                    *read = start(self.store.read(id, &span), Stage::Copied);
                    continue;
                }
                Ok(Stage::Copied(bytes)) => Ok(bytes),
                // The caller asks again, perhaps from a later start.
                Err(Error::Moved) => {
                    self.own.read = None;
                    cx.waker().wake_by_ref();
                    return Poll::Pending;
                }
                Err(error) => Err(error),
            };
            self.own.read = None;
            return Poll::Ready(outcome);
        }
    }
}
