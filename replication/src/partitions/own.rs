//! The logs that a coordinator on this shard keeps its state in. It alone writes to them, so it
//! knows its offsets and needs no answers: it watches the high watermark.

use std::collections::BTreeMap;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use dhara_storage::batch::{HEADER_BYTES, Header, Marker};
use dhara_storage::disk::Disk;
use dhara_storage::{Error, LogId, LogKey};
use uuid::Uuid;

use super::reading::Reading;
use super::{Acks, Now, Partitions, Ticket};

const READ_BYTES: usize = 256 << 10;

/// A log that is led here.
#[derive(Clone, Copy, Debug)]
pub struct Lead {
    pub epoch: i32,
    pub start: i64,
    /// Tombstones and markers before this may be gone.
    pub purged: i64,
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

    /// Appends the next marker that waits for a log that is led here, if there is one and room for it.
    fn append_marker(&mut self, key: LogKey, now: Now) -> Option<Marker>;

    /// Committed batches from about the one that holds `offset`, of a log that is led here and starts
    /// no later. Asking for others of its topic abandons the read.
    fn poll_read(
        &mut self,
        key: LogKey,
        offset: i64,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Bytes, Error>>;
}

#[derive(Default)]
pub(super) struct Own {
    /// The size of a batch that waits for room.
    wanted_bytes: Option<usize>,
    /// One for each topic, and so for each coordinator, with its log, leader epoch and offset.
    reads: BTreeMap<Uuid, ((LogKey, i32, i64), Reading)>,
}

impl<D: Disk, T: Ticket> Partitions<D, T> {
    /// Appends a batch of this node's own making, which the store has just admitted.
    pub(super) fn append_own(&mut self, id: LogId, batch: &[u8], now: Now) {
        self.setup.allowance.take(batch.len());
        let (mut header, body) = (
            *Header::peek(batch).expect("a batch"),
            &batch[HEADER_BYTES..],
        );
        header.set_base_offset(self.store.offsets(id).end);
        header.set_leader_epoch(self.served[id].leader_epoch);
        self.append_to_log(id, header, body, now);
        self.push_appended(id, &header, body, now);
    }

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
            purged: self.store.purged(id),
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
        self.append_own(id, batch, now);
        true
    }

    fn append_marker(&mut self, key: LogKey, now: Now) -> Option<Marker> {
        let (id, _) = self.find_leader(key.into()).expect("led here");
        self.append_next_marker(id, now)
    }

    fn poll_read(
        &mut self,
        key: LogKey,
        offset: i64,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Bytes, Error>> {
        let (id, _) = self.find_leader(key.into()).expect("led here");
        let wanted = (key, self.served[id].leader_epoch, offset);
        let reads = &mut self.own.reads;
        if (reads.get(&key.topic)).is_none_or(|(running, _)| *running != wanted) {
            let reading = Reading::new(&self.store, id, offset, READ_BYTES);
            reads.insert(key.topic, (wanted, reading));
        }
        let (_, reading) = reads.get_mut(&key.topic).expect("just started");
        let outcome = ready!(reading.poll(&mut self.store, cx));
        reads.remove(&key.topic);
        // The store has to check what a read has failed on.
        if outcome.is_err() {
            cx.waker().wake_by_ref();
        }
        match outcome {
            // The caller asks again, perhaps from a later start.
            Err(Error::Moved) => Poll::Pending,
            outcome => Poll::Ready(outcome),
        }
    }
}
